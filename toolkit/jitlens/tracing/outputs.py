"""Turns the tracer's values into templates, from which the runtime makes the objects that leave a region."""

from __future__ import annotations

from collections.abc import Iterable
from functools import partial
from typing import Any

from jitlens.errors import Untraceable
from jitlens.ir.graph import Value
from jitlens.ir.template import Choice, Group, Leaf, Literal, Template, fill
from jitlens.tracing import growing
from jitlens.tracing.flow import Flow
from jitlens.tracing.inputs import Inputs
from jitlens.tracing.values import (
    Deferred,
    Either,
    External,
    Items,
    Local,
    Lost,
    Made,
    Range,
    Symbolic,
    Wrapper,
    assemble,
    describe,
)


class Flattener:
    def __init__(self, flow: Flow, inputs: Inputs, seen: set[Local] | None) -> None:
        self._flow, self._inputs, self._seen = flow, inputs, seen
        self._operands: dict[Value, int] = {}
        self._made: dict[Local, Template] = {}
        self._exported: dict[Wrapper, Any] = {}
        self._shares = False

    def flatten(self, value: Any) -> tuple[Template, list[Value]]:
        shape = self._visit(value)
        if self._shares:
            leaves = tuple(map(Leaf, self._operands.values()))
            shape = Group(leaves, partial(_fill_sharing, shape))
        return shape, list(self._operands)

    def _position(self, operand: Value) -> int:
        return self._operands.setdefault(operand, len(self._operands))

    def _group(self, items: Iterable[Any], make: Any = None) -> Group:
        return Group(tuple(map(self._visit, items)), make)

    def _visit(self, thing: Any) -> Template:
        match thing:
            case Value():
                return Leaf(self._position(thing))
            case Made():
                return self._visit(thing.value)
            case Wrapper():
                if thing not in self._exported:
                    self._exported[thing] = thing.exported()
                return self._visit(self._exported[thing])
            case External():
                return self._visit(self._inputs.handle(thing))
            case tuple():
                return self._group(
                    thing, None if type(thing) is tuple else partial(tuple.__new__, type(thing))
                )
            case slice() | Range():
                kind = slice if isinstance(thing, slice) else range
                return self._group((thing.start, thing.stop, thing.step), lambda parts: kind(*parts))
            case Deferred():
                return self._group(thing.parts, thing.make)
            case Either():
                options = [thing.options.get(tag) for tag in range(max(thing.options) + 1)]
                return Choice(self._position(thing.tag), tuple(map(self._visit, options)))
            case Local() if thing in self._made:
                self._shares = True
                return self._made[thing]
            case Local() if self._seen is not None and thing not in self._seen and not thing.frozen:
                self._seen.add(thing)
                return self._made.setdefault(thing, self._container(thing))
            case Lost(reason=str(reason)):
                raise Untraceable(f"a value {reason}")
            case Symbolic():
                raise Untraceable(f"{describe(thing)} is made here and lives on, so Python has to make it")
        return Literal(thing)

    def _container(self, local: Local) -> Template:
        contents = self._flow.read(local)
        if isinstance(contents, Items):
            return self._visit(growing.as_deferred(contents))
        if local.kind is list:
            return self._group(contents, list)
        return self._group(contents.values(), partial(assemble, local.kind, tuple(contents)))


def _fill_sharing(shape: Template, values: tuple[Any, ...], made: dict[int, Any] | None = None) -> Any:
    """Like `fill`, but a group that occurs twice gives one object."""
    made = {} if made is None else made
    if isinstance(shape, Choice):
        return _fill_sharing(shape.items[values[shape.tag]], values, made)
    if not isinstance(shape, Group):
        return fill(shape, values)
    if id(shape) not in made:
        parts = tuple(_fill_sharing(item, values, made) for item in shape.items)
        made[id(shape)] = shape.make(parts) if shape.make else parts
    return made[id(shape)]
