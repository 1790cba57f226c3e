"""How the flat values of a graph make up a Python object such as a tuple of results."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Leaf:
    """The operand at a position."""

    at: int


@dataclass(frozen=True, eq=False)
class Literal:
    value: Any


@dataclass(frozen=True)
class Group:
    """A tuple of the items, or what `make` builds from that tuple."""

    items: tuple[Template, ...]
    make: Callable[[tuple[Any, ...]], Any] | None = None


@dataclass(frozen=True)
class Choice:
    """The item that the integer operand at `tag` selects."""

    tag: int
    items: tuple[Template, ...]


Template = Leaf | Literal | Group | Choice


def fill(template: Template, values: Sequence[Any]) -> Any:
    match template:
        case Leaf(at):
            return values[at]
        case Literal(value):
            return value
        case Choice(tag, items):
            return fill(items[values[tag]], values)
    filled = tuple(fill(item, values) for item in template.items)
    return template.make(filled) if template.make else filled
