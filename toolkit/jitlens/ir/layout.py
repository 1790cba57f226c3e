"""Where the elements of an array lie in memory."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from jitlens.ir.graph import Array, Dim, Op, Value
from jitlens.ir.sizes import ZERO, Poly, poly


@dataclass(frozen=True)
class Stride:
    """The symbol for a stride, in bytes, that is known only at run time."""

    array: Value
    axis: int
    limits = None

    @property
    def id(self) -> float:
        return self.array.id + self.axis / 100


def fresh(dtype: np.dtype, shape: Sequence[Dim], order: Sequence[int] | None = None) -> Array:
    """The type of a newly allocated array, in C order unless another is given."""
    return Array(dtype, tuple(shape), tidy(shape, range(len(shape)) if order is None else order))


def tidy(shape: Sequence[Dim], order: Sequence[int]) -> tuple[int, ...]:
    """Axes of length one can stand anywhere: prefer C order, then Fortran order."""
    long = [axis for axis in order if shape[axis] != 1]
    if long == sorted(long) or 0 in shape:
        return tuple(range(len(shape)))
    return tuple(reversed(range(len(shape)))) if long == sorted(long, reverse=True) else tuple(order)


def fastest_axis(type: Array) -> int | None:
    return next((axis for axis in reversed(type.order) if type.shape[axis] != 1), None)


def is_c_contiguous(type: Array) -> bool:
    return type.dense and type.order == tuple(range(len(type.shape)))


def dense_strides(dtype: np.dtype, shape: Sequence[Dim | Poly], order: Sequence[int]) -> list[Poly]:
    result, step = [ZERO] * len(shape), poly(dtype.itemsize)
    for axis in reversed(order):
        result[axis], step = step, step * shape[axis]
    return result


def is_view(value: Value) -> bool:
    return value.op is not None and value.op.kind.name == "view"


def view_parts(op: Op) -> tuple[Value, list[Value], list[tuple[int, int, Value]]]:
    """A view's source, its start along each source axis, and links `(axis, source axis, step)`."""
    source, *rest = op.operands
    links = [(axis, linked, step) for (axis, linked), step in zip(op.attrs["axes"], rest[source.ndim :])]
    return source, rest[: source.ndim], links


def view_strides(source: Value, links: Sequence[tuple[int, int, Dim]], ndim: int) -> list[Poly]:
    result, inner = [ZERO] * ndim, strides(source)
    for axis, source_axis, step in links:
        result[axis] += inner[source_axis] * step
    return result


def strides(value: Value) -> list[Poly]:
    """The strides in bytes."""
    type = value.array
    if value.op is not None and is_view(value):
        source, _, links = view_parts(value.op)
        return view_strides(source, links, value.ndim)
    if value.op is not None and value.op.kind.name in ("view_real", "view_imag"):
        return strides(value.op.operands[0])
    if type.dense:
        return dense_strides(type.dtype, type.shape, type.order)
    unit = fastest_axis(type) if type.unit else None
    return [
        poly(type.dtype.itemsize) if axis == unit else Poly.symbol(Stride(value, axis))
        for axis in range(value.ndim)
    ]


def common_order(operands: Sequence[Value], ndim: int) -> list[int]:
    """The order that NumPy gives an elementwise result: the operands', and C's where they disagree."""
    ranks = []
    for value in operands:
        if value.is_array:
            steps, shift = strides(value), ndim - value.ndim
            moving = [a for a in value.array.order if value.shape[a] != 1 and steps[a] != 0]
            ranks.append({axis + shift: rank for rank, axis in enumerate(moving)})
    order: list[int] = []  # fastest first
    for axis in reversed(range(ndim)):
        place = len(order)
        for at in reversed(range(len(order))):
            votes = [rank[axis] > rank[order[at]] for rank in ranks if axis in rank and order[at] in rank]
            if not all(votes):
                break
            place = at if votes else place
        order.insert(place, axis)
    return order[::-1]


def type_of_array(array: np.ndarray) -> Array:
    """The most precise type of a real array."""
    dtype, shape = np.dtype(array.dtype.char), array.shape
    if array.flags.c_contiguous:
        return fresh(dtype, shape)
    moving = [axis for axis in range(array.ndim) if array.strides[axis] and shape[axis] != 1]
    by_stride = iter(sorted(moving, key=lambda axis: -abs(array.strides[axis])))
    order = tidy(shape, [next(by_stride) if axis in moving else axis for axis in range(array.ndim)])
    dense = array.transpose(order).flags.c_contiguous
    last = fastest_axis(Array(dtype, shape, order))
    return Array(dtype, shape, order, dense, last is None or array.strides[last] == dtype.itemsize)
