"""Ragged tensors and `map_fn`. The tracer reads this file as it does a user's, so it has no rules for most of it."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from jitlens.tensors import operations
from jitlens.tensors.operations import constant, operation
from jitlens.tensors.tensor import Tensor
from jitlens.tracing import calls, containers
from jitlens.tracing.operators import UFUNCS
from jitlens.tracing.rules import composite, intrinsic
from jitlens.tracing.tracer import Tracer

TRACED_INTO = True  # see `source.is_library`


class Ragged:
    """Rows of different lengths. Row `i` is `values[row_offsets[i] : row_offsets[i + 1]]`."""

    def __init__(self, values: Any, row_offsets: Any) -> None:
        self.values, self.row_offsets = values, row_offsets

    @property
    def device(self) -> str:
        return self.values.device

    @property
    def dtype(self) -> np.dtype:
        return self.values.dtype

    @property
    def shape(self) -> tuple[int, None]:
        return len(self), None

    def row_lengths(self) -> Any:
        return self.row_offsets[1:] - self.row_offsets[:-1]

    def to(self, device: str) -> Ragged:
        return Ragged(self.values.to(device), self.row_offsets.to(device))

    def to_list(self) -> list[list[Any]]:
        values = self.values.tolist()
        return [values[start:stop] for start, stop in itertools.pairwise(self.row_offsets.tolist())]

    def __len__(self) -> int:
        return len(self.row_offsets) - 1

    def __getitem__(self, row: Any) -> Tensor:
        return self.values[int(self.row_offsets[:-1][row]) : int(self.row_offsets[1:][row])]

    def __iter__(self) -> Iterator[Tensor]:
        for row in range(len(self)):
            yield self[row]

    def __bool__(self) -> bool:
        raise ValueError("The truth value of a ragged tensor is ambiguous. Use its `.values`.")

    def __repr__(self) -> str:
        return f"Ragged({self.to_list()}, dtype={self.dtype}, device={self.device!r})"

    def _aligned(self, operand: Any) -> Any:
        """An operand's element for each of the values."""
        if isinstance(operand, Ragged):
            if not np.array_equal(operand.row_offsets, self.row_offsets):
                raise ValueError("The rows of two ragged tensors differ in number or length.")
            return operand.values
        if np.ndim(operand) == 0:
            return operand
        if np.shape(operand) != (len(self), 1):
            raise ValueError(
                "A ragged tensor combines with a scalar, a column of shape (rows, 1), or its like."
            )
        return np.repeat(constant(operand)[:, 0], self.row_lengths())

    def __array_ufunc__(self, ufunc: Any, method: str, *inputs: Any, **kwargs: Any) -> Any:
        if method != "__call__" or kwargs or ufunc.signature is not None or ufunc.nout != 1:
            return NotImplemented
        return Ragged(ufunc(*[self._aligned(operand) for operand in inputs]), self.row_offsets)

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        if function.__name__ not in ("sum", "prod", "max", "min", "mean") or args[0] is not self:
            return NotImplemented
        return getattr(self, function.__name__)(*args[1:], **kwargs)

    def _reduce(self, ufunc: Any, identity: Any, axis: Any) -> Tensor:
        if axis is None:
            return ufunc.reduce(self.values, initial=identity)
        if axis not in (1, -1):
            raise ValueError("A ragged tensor reduces along its rows, with axis=1, or as a whole.")
        # The extra element lets an empty last row start inside the array.
        padded = np.concatenate([self.values, np.full(1, identity, self.dtype)])
        reduced = ufunc.reduceat(padded, self.row_offsets[:-1])
        return np.where(self.row_lengths() > 0, reduced, identity)

    def _limit(self, upper: bool) -> Any:
        if self.dtype.kind in "iu":
            return np.iinfo(self.dtype).max if upper else np.iinfo(self.dtype).min
        return upper if self.dtype.kind == "b" else np.inf if upper else -np.inf

    def sum(self, axis: Any = None) -> Any:
        return self._reduce(np.add, 0, axis)

    def prod(self, axis: Any = None) -> Tensor:
        return self._reduce(np.multiply, 1, axis)

    def max(self, axis: Any = None) -> Tensor:
        """An empty row gives the lowest value of the dtype."""
        return self._reduce(np.maximum, self._limit(False), axis)

    def min(self, axis: Any = None) -> Tensor:
        return self._reduce(np.minimum, self._limit(True), axis)

    def mean(self, axis: Any = None) -> Tensor:
        count = self.values.size if axis is None else self.row_lengths()
        return (self.sum(axis) / count).astype(self.dtype if self.dtype.kind in "fc" else np.float64)


def _operator(ufunc: np.ufunc, reflected: bool) -> Callable[..., Any]:
    if reflected:
        return lambda self, other: self.__array_ufunc__(ufunc, "__call__", other, self)
    return lambda self, *others: self.__array_ufunc__(ufunc, "__call__", self, *others)


for _name, _ufunc in UFUNCS.items():
    for _prefix in ("", "r"):
        if hasattr(np.ndarray, _special := f"__{_prefix}{_name.rstrip('_')}__") and _name != "matmul":
            setattr(Ragged, _special, _operator(_ufunc, bool(_prefix)))
Ragged.__hash__ = None  # type: ignore[assignment]


def ragged(rows: Any, dtype: Any = None) -> Ragged:
    """A ragged tensor on the current device, from rows of numbers."""
    if not all(np.ndim(row) == 1 for row in rows):
        raise ValueError("A ragged tensor is made of rows of numbers, such as [[7], [1, 2]].")
    filled = [operations.numeric(row, dtype) for row in rows if len(row)]
    values = np.concatenate(filled) if filled else np.empty(0, dtype)
    return Ragged(constant(values), constant(np.cumsum([0, *map(len, rows)])))


@intrinsic(ragged)
def _ragged_rule(t: Tracer, rows: Any, dtype: Any = None) -> Any:
    parts = [containers.items(t, row) for row in containers.items(t, rows)]
    values = calls.call(t, constant, (tuple(itertools.chain(*parts)), dtype), {})
    offsets = calls.call(t, constant, ((0, *itertools.accumulate(map(len, parts))),), {})
    return t.new_local(Ragged, {"values": values, "row_offsets": offsets})


def _joined(results: Any, is_ragged: bool) -> Any:
    if not results:
        raise ValueError("map_fn needs at least one row, to learn the type of its result.")
    if not is_ragged or np.ndim(results[0]) != 1:
        return np.stack(results), None
    return np.concatenate(results), constant(np.cumsum(np.array([0] + [len(row) for row in results])))


def _mapped(function: Any, values: Any, offsets: Any) -> Any:
    if offsets is not None:
        bounds = offsets.numpy() if isinstance(offsets, Tensor) else offsets
        rows = range(len(bounds) - 1)
        return _joined([constant(function(values[bounds[at] : bounds[at + 1]])) for at in rows], True)
    if isinstance(values, np.ndarray):
        return _joined([function(row) for row in values], False)
    return _joined([constant(function(row)) for row in constant(values)], False)


_map_rows = operation(_mapped)
composite(_map_rows)(_mapped)


def map_fn(fn: Callable[[Any], Any], elems: Any) -> Any:
    """Stack `fn(row)` for each row of a dense or ragged tensor. Vectors from ragged rows give a ragged result."""
    if isinstance(elems, Ragged):
        values, offsets = _map_rows(fn, elems.values, elems.row_offsets)
    else:
        values, offsets = _map_rows(fn, elems, None)
    return values if offsets is None else Ragged(values, offsets)
