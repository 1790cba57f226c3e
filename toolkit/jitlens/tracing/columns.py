"""How a growing list lies in memory, and how it becomes a real list again.

Each number that `merging.flatten` gives for an item has an array of its own, a *column*. What fits no column,
an array or an integer beyond 64 bits, is put on a *shelf*, and the column says where.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np

from jitlens.ir.graph import INT, Value
from jitlens.ir.sizes import INT64_MIN
from jitlens.tracing import merging
from jitlens.tracing.merging import Buffer, Form, Kept, Number, Options, Parts
from jitlens.tracing.values import Items, Wrapper, assemble

LARGEST = 2**62  # integers beyond this go on the shelf, which leaves the lowest ones free to point there
MAX_EXAMPLES = 256


class Shelf(np.ndarray):
    """It poses as an array because compiled code counts the uses of arrays, and so frees it in time."""

    things: list[Any]

    @staticmethod
    def make() -> Shelf:
        shelf = Shelf(1, np.uint8)
        shelf.things = []
        return shelf

    def deposit(self, thing: Any) -> int:
        self.things.append(thing)
        return INT64_MIN + len(self.things) - 1

    def fetch(self, code: int) -> Any:
        return self.things[code - INT64_MIN]


class Inner(tuple[Any, ...]):
    """A list, dict or instance that is an item of a growing list: its class and its contents."""


def slots(form: Form) -> list[Value]:
    """One value for each column, of the type that it stands for."""
    return merging.flatten(form)


def dtype_for(slot: Value) -> np.dtype:
    return INT.dtype if slot.is_array else slot.dtype


def needs_shelf(form: Form) -> bool:
    return any(leaf == Number(INT) or isinstance(leaf, Buffer) for leaf in merging.leaves(form))


def doubled(column: np.ndarray) -> np.ndarray:
    larger = np.empty(2 * len(column), column.dtype)
    larger[: len(column)] = column
    return larger


def real_list(form: Form, length: int, shelf: Any, *columns: np.ndarray) -> list[Any]:
    return _decode(form, iter([column[:length] for column in columns]), shelf, length)


def _decode(form: Form, columns: Iterator[np.ndarray], shelf: Any, length: int) -> list[Any]:
    match form:
        case Kept(value):
            return [value] * length
        case Number(type):
            column = next(columns)
            if type == INT and shelf.things:
                return [shelf.fetch(n) if n < -LARGEST else n for n in column.tolist()]
            return column.tolist() if type.python else list(column)
        case Buffer():
            *_, codes = (next(columns) for _ in slots(form))
            return [shelf.fetch(code) for code in codes.tolist()]
        case Options(options):
            tags, result = next(columns), np.empty(length, object)
            for tag, option in enumerate(options):
                places = np.flatnonzero(tags == tag)
                own = iter([next(columns)[places] for _ in slots(option)])
                result[places] = np.fromiter(_decode(option, own, shelf, len(places)), object, len(places))
            return result.tolist()
    assert isinstance(form, Parts)
    parts = [_decode(part, columns, shelf, length) for part in form.parts]
    return [_whole(form.kind, row) for row in (zip(*parts) if parts else [()] * length)]


def _whole(kind: Any, parts: tuple[Any, ...]) -> Any:
    if kind[0] is Inner:
        cls, contents = parts
        return list(contents) if cls is list else assemble(cls, tuple(contents), tuple(contents.values()))
    if kind[0] is Items:
        length, _, shelf, columns = parts
        return real_list(kind[1], length, shelf, *columns)
    if kind[0] is dict:
        return dict(zip(kind[1], parts))
    if issubclass(kind[0], Wrapper):
        return kind[0].real(kind[1], parts)
    if issubclass(kind[0], tuple):
        return tuple.__new__(kind[0], parts)
    return slice(*parts) if kind[0] is slice else range(*parts)


def examples(form: Form) -> list[Any]:
    """An item of each type that `form` allows, to ask NumPy what it would make of them."""
    match form:
        case Kept(value):
            return [value]
        case Number(type):
            one = type.dtype.type(1)
            return [one.item() if type.python else one]
        case Buffer(type, shape):
            sizes = [1 if shape[axis] == 1 else 2 for axis in type.order]
            return [np.ones(sizes, type.dtype).transpose(np.argsort(type.order))]
        case Options(options):
            return [example for option in options for example in examples(option)]
    assert isinstance(form, Parts)
    kind: Any = form.kind
    if kind[0] is Items:
        return [[example] * 2 for example in examples(kind[1])] + [[]]
    rows: list[tuple[Any, ...]] = [()]
    for part in form.parts:
        rows = [(*row, example) for row in rows for example in examples(part)][:MAX_EXAMPLES]
    return [_whole(kind, row) for row in rows]
