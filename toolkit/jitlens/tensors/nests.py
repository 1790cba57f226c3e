"""Tuples, lists and dicts of tensors, as a structure and its leaves."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

from jitlens.errors import InvalidArgumentError, WouldRaise
from jitlens.tensors.specs import Spec
from jitlens.tensors.tensor import Tensor
from jitlens.tracing import containers, guards, iteration
from jitlens.tracing.inputs import Inputs, reads
from jitlens.tracing.rules import intrinsic
from jitlens.tracing.tracer import Tracer
from jitlens.tracing.values import External, kind_of

Entries = Callable[[Any], "tuple[type, dict[Any, Any]] | None"]


@dataclass(frozen=True)
class Structure:
    """A container's class, with the key or position and the structure of each part. A leaf has no class."""

    kind: type | None = None
    parts: tuple[tuple[Any, Structure], ...] = ()

    def __str__(self) -> str:
        if self.kind is dict:
            return "{" + ", ".join(f"{key!r}: {part}" for key, part in self.parts) + "}"
        return "value" if self.kind is None else "(" + ", ".join(str(part) for _, part in self.parts) + ")"


LEAF = Structure()


def flatten(value: Any, lists: bool = False) -> tuple[Structure, tuple[Any, ...]]:
    """A `Spec` is a leaf, and without `lists` so is a list."""
    return _flatten(_entries, value, lists)


def leaves_as(structure: Structure, value: Any, what: str) -> tuple[Any, ...]:
    """The leaves of a value that has to have `structure`. A list will do for a tuple, and keys may come in any order."""
    if structure.kind is None and type(value) is Tensor:
        return (value,)
    return _leaves_as(_entries, structure, value, what)


def unflatten(structure: Structure, leaves: Iterable[Any]) -> Any:
    if structure.kind is None:
        return next(iter(leaves))
    return _build(lambda kind, contents: kind(contents), structure, iter(leaves))


def _entries(value: Any) -> tuple[type, dict[Any, Any]] | None:
    if isinstance(value, dict):
        return dict, value
    return (type(value), dict(enumerate(value))) if isinstance(value, (tuple, list)) else None


def _flatten(entries: Entries, value: Any, lists: bool) -> tuple[Structure, tuple[Any, ...]]:
    if kind_of(value) in (Spec, None if lists else list) or (found := entries(value)) is None:
        return LEAF, (value,)
    parts = {key: _flatten(entries, part, lists) for key, part in found[1].items()}
    structure = Structure(found[0], tuple((key, part[0]) for key, part in parts.items()))
    return structure, tuple(leaf for part in parts.values() for leaf in part[1])


def _leaves_as(entries: Entries, whole: Structure, value: Any, what: str) -> tuple[Any, ...]:
    def visit(structure: Structure, thing: Any) -> Iterator[Any]:
        found = None if structure.kind is None and kind_of(thing) is list else entries(thing)
        if structure.kind is None and found is None:
            yield thing
        elif structure.kind is None or found is None or found[1].keys() != dict(structure.parts).keys():
            other = _flatten(entries, value, True)[0]
            raise InvalidArgumentError(f"{what} must keep one structure, but {whole} became {other}.")
        else:
            for key, part in structure.parts:
                yield from visit(part, found[1][key])

    return tuple(visit(whole, value))


def _build(make: Callable[[type, Any], Any], structure: Structure, leaves: Iterator[Any]) -> Any:
    if (kind := structure.kind) is None:
        return next(leaves)
    parts = {key: _build(make, part, leaves) for key, part in structure.parts}
    if issubclass(kind, tuple):
        return tuple.__new__(kind, parts.values())
    return make(kind, parts if kind is dict else tuple(parts.values()))


def _traced_entries(t: Tracer, value: Any) -> tuple[type, dict[Any, Any]] | None:
    if iteration.is_mapping(value):
        return dict, {key: containers.lookup(t, value, key) for key in iteration.keys(t, value)}
    return (
        (kind_of(value), dict(enumerate(iteration.items(t, value)))) if iteration.is_sequence(value) else None
    )


@intrinsic(flatten)
def flatten_traced(t: Tracer, value: Any, lists: bool = False) -> tuple[Structure, tuple[Any, ...]]:
    return _flatten(partial(_traced_entries, t), value, lists)


@intrinsic(leaves_as, splits=False)
def leaves_as_traced(t: Tracer, structure: Structure, value: Any, what: str) -> Any:
    try:
        return t.flow.dispatch(
            lambda plain: _leaves_as(partial(_traced_entries, t), structure, plain, what), value
        )
    except InvalidArgumentError as error:
        raise WouldRaise(error) from None


@intrinsic(unflatten, splits=False)
def unflatten_traced(t: Tracer, structure: Structure, leaves: Iterable[Any]) -> Any:
    return _build(t.new_local, structure, iter(leaves))


@reads("jitlens", "Structure", "Signature")
def _read(inputs: Inputs, given: External) -> Any:
    inputs.guard(guards.Equals(given.source, given.example))
    return given.example
