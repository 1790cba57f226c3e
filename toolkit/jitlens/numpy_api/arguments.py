"""Reading the arguments that many NumPy functions share."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from jitlens.ir.graph import Dim, Value
from jitlens.ops import indexing, memory
from jitlens.tracing import containers, operators
from jitlens.tracing.rules import NotHandled, intrinsic, pure
from jitlens.tracing.tracer import Tracer

pure(normalize_axis_index, normalize_axis_tuple)


def dtype_of(t: Tracer, dtype: Any, default: Any = None) -> Any:
    chosen = default if dtype is None else operators.evaluate(np.dtype, t.constant(dtype, "the dtype"))
    return None if chosen is None else memory.supported(chosen)


def shape_of(t: Tracer, shape: Any) -> list[Dim]:
    is_sequence = containers.is_sequence(shape) or (isinstance(shape, Value) and shape.ndim > 0)
    sizes = containers.items(t, shape) if is_sequence else [shape]
    return [t.size(t.flow.dispatch(indexing.as_index, size)) for size in sizes]


def axis_of(t: Tracer, axis: Any, ndim: int) -> int:
    return operators.evaluate(normalize_axis_index, t.constant(axis, "the axis"), ndim)


def axes_of(t: Tracer, axis: Any, ndim: int) -> tuple[int, ...]:
    return (
        tuple(range(ndim))
        if axis is None
        else operators.evaluate(normalize_axis_tuple, t.constant(axis, "the axis"), ndim)
    )


def order_of(t: Tracer, order: Any, ndim: int, like: Value | None = None) -> tuple[int, ...]:
    order = t.constant(order, "the order") or ("K" if like is not None else "C")
    forwards = tuple(range(ndim))
    if order == "A" and like is not None:
        order = "F" if like.array.dense and like.array.order == forwards[::-1] else "C"
    if order == "K" and like is not None:
        return like.array.order if like.ndim == ndim else forwards
    if order not in ("C", "F"):
        raise NotHandled
    return forwards if order == "C" else forwards[::-1]


def constant(value: Any) -> Any:
    """For composites: `value`, which has to be known when compiling."""
    return value


def constant_or_none(value: Any) -> Any:
    """For composites: `value` if it is known when compiling."""
    return value


def size(value: Any) -> Any:
    """For composites: `value`, compiled in for as long as it has not varied."""
    return value


def items_of(t: Tracer, sequence: Any) -> tuple[Any, ...]:
    is_long = (
        isinstance(sequence, Value)
        and sequence.ndim
        and sequence.shape[0] not in range(containers.MAX_UNROLLED)
    )
    if is_long or containers.is_dynamic_list(sequence):
        raise NotHandled
    return tuple(containers.items(t, sequence))


def fixed_items(sequence: Any) -> Any:
    """For composites: the items of a sequence whose length is known when compiling."""
    return tuple(sequence)


def decline() -> Any:
    """For composites: leave this call to the next rule."""
    raise NotHandled


intrinsic(constant)(lambda t, value: t.constant(value, "this argument"))
intrinsic(size)(lambda t, value: t.size(value))
intrinsic(decline)(lambda t: decline())
intrinsic(fixed_items)(items_of)
intrinsic(constant_or_none)(lambda t, value: None if isinstance(value, Value) else value)
