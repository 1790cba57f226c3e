"""Functions that join, split, pad and repeat arrays."""

from __future__ import annotations

import operator
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from jitlens.errors import WouldRaise
from jitlens.ir import layout
from jitlens.ir.graph import Value
from jitlens.ir.sizes import poly
from jitlens.numpy_api.arguments import (
    axis_of,
    constant,
    decline,
    dtype_of,
    fixed_items,
    items_of,
    size,
)
from jitlens.numpy_api.statistics import along
from jitlens.numpy_api.ufuncs import deliver
from jitlens.ops import memory, numbers, reshaping, views
from jitlens.tracing.containers import as_array
from jitlens.tracing.rules import NotHandled, composite, intrinsic
from jitlens.tracing.tracer import Tracer


def _joined_order(parts: list[Value]) -> list[int]:
    """As for a ufunc, the order that the parts agree on. But here NumPy sorts from the slowest axis."""
    ranks = [[axis for axis in a.array.order if a.shape[axis] != 1] for a in parts]
    order: list[int] = []
    for axis in range(parts[0].ndim):
        place = len(order)
        for at, other in reversed(list(enumerate(order))):
            votes = [r.index(axis) < r.index(other) for r in ranks if axis in r and other in r]
            if not all(votes):
                break
            place = at if votes else place
        order.insert(place, axis)
    return order


@intrinsic(np.concatenate)
def _concatenate(t: Tracer, arrays: Any, /, axis: Any = 0, out: Any = None, *, dtype: Any = None) -> Value:
    if out is not None and dtype is not None:
        raise NotHandled
    parts = [as_array(t, a) for a in items_of(t, arrays)]
    if axis is None:
        parts, axis = [reshaping.flatten(a) for a in parts], 0
    if not parts or not parts[0].ndim or any(a.ndim != parts[0].ndim for a in parts):
        raise WouldRaise(
            ValueError("all the input arrays must have the same number of dimensions, and at least one")
        )
    axis, shape = axis_of(t, axis, parts[0].ndim), list(parts[0].shape)
    dtype = dtype_of(t, dtype, np.result_type(*(a.dtype for a in parts)))
    if not all(np.can_cast(a.dtype, dtype, "same_kind") for a in parts):
        raise NotHandled
    message = "all the input array dimensions except for the concatenation axis must match exactly: {} and {}"
    for a in parts[1:]:
        views.require_equal(
            shape[:axis] + shape[axis + 1 :], a.shape[:axis] + a.shape[axis + 1 :], ValueError, message
        )
    shape[axis] = numbers.dim(sum((poly(a.shape[axis]) for a in parts), poly(0)))
    result, start = memory.empty(layout.fresh(dtype, shape, _joined_order(parts))), poly(0)
    for a in parts:
        starts = [start if k == axis else 0 for k in range(a.ndim)]
        memory.assign(views.view(result, starts, a.shape, [(k, k, 1) for k in range(a.ndim)]), a)
        start += a.shape[axis]
    return deliver(result, out)


def _each(function: Any, arrays: Any) -> Any:
    return [function(a) for a in fixed_items(arrays)]


@composite(np.stack)
def _stack(arrays: Any, axis: Any = 0, *, dtype: Any = None) -> Any:
    return np.concatenate(_each(lambda a: np.expand_dims(a, axis), arrays), axis, dtype=dtype)


@composite(np.vstack)
def _vstack(tup: Any, *, dtype: Any = None) -> Any:
    return np.concatenate(_each(np.atleast_2d, tup), 0, dtype=dtype)


@composite(np.hstack)
def _hstack(tup: Any, *, dtype: Any = None) -> Any:
    parts = _each(np.atleast_1d, tup)
    return np.concatenate(parts, 0 if parts[0].ndim == 1 else 1, dtype=dtype)


composite(np.dstack)(lambda tup: np.concatenate(_each(np.atleast_3d, tup), 2))
composite(np.column_stack)(
    lambda tup: np.concatenate(_each(lambda a: np.atleast_2d(a).T if np.ndim(a) < 2 else a, tup), 1)
)
composite(np.append)(lambda arr, values, axis=None: np.concatenate((arr, values), axis))


@composite("RClass.__getitem__")
def _row_wise(self: Any, key: Any) -> Any:
    parts: Any = key if isinstance(key, tuple) else (key,)
    if any(
        isinstance(part, str) or isinstance(part, slice) and isinstance(part.step, complex) for part in parts
    ):
        decline()
    parts = [np.mgrid[part] if isinstance(part, slice) else part for part in parts]
    kind = np.result_type(*[part if np.isscalar(part) else np.asarray(part) for part in parts])
    return np.concatenate([np.array(part, kind, copy=None, ndmin=1) for part in parts])


@composite("CClass.__getitem__")
def _column_wise(self: Any, key: Any) -> Any:
    if not isinstance(key, tuple) or not all(
        isinstance(part, np.ndarray) and 1 <= part.ndim <= 2 for part in key
    ):
        decline()
    return np.column_stack(key)


@composite(np.array_split)
def _array_split(ary: Any, indices_or_sections: Any, axis: Any = 0) -> Any:
    axis, cuts = normalize_axis_index(constant(axis), ary.ndim), indices_or_sections
    if np.ndim(cuts) == 0:
        count = int(constant(cuts))
        if count <= 0:
            raise ValueError("number sections must be larger than 0.")
        each, extra = divmod(ary.shape[axis], count)
        cuts = [k * each + min(k, extra) for k in tuple(range(1, count))]
    return [along(ary, axis, slice(start, stop)) for start, stop in zip((0, *cuts), (*cuts, None))]


@composite(np.split)
def _split(ary: Any, indices_or_sections: Any, axis: Any = 0) -> Any:
    if np.ndim(indices_or_sections) == 0 and ary.shape[constant(axis)] % constant(indices_or_sections):
        raise ValueError("array split does not result in an equal division")
    return np.array_split(ary, indices_or_sections, axis)


def _split_along(ary: Any, indices_or_sections: Any, axis: Any, least: Any) -> Any:
    if np.ndim(ary) < least:
        decline()
    return np.split(ary, indices_or_sections, axis)


composite(np.hsplit)(lambda ary, sections, /: _split_along(ary, sections, min(np.ndim(ary) - 1, 1), 1))
composite(np.vsplit)(lambda ary, sections, /: _split_along(ary, sections, 0, 2))
composite(np.dsplit)(lambda ary, sections, /: _split_along(ary, sections, 2, 3))
composite(np.unstack)(lambda x, /, *, axis=0: tuple(np.moveaxis(x, axis, 0)))


def _pad_widths(widths: Any, ndim: Any) -> Any:
    if np.isscalar(widths):
        return ((widths, widths),) * ndim
    if isinstance(widths, np.ndarray) or len(widths) == 0:
        decline()
    pairs = (widths,) * ndim if np.isscalar(widths[0]) else tuple(widths) * (ndim if len(widths) == 1 else 1)
    if len(pairs) != ndim or any(len(pair) not in (1, 2) for pair in pairs):
        decline()
    return [(pair[0], pair[-1]) for pair in pairs]


def _source_of_padding(positions: Any, length: Any, mode: Any) -> Any:
    """Which element each position outside an axis repeats."""
    if mode == "edge":
        return np.clip(positions, 0, length - 1)
    if mode == "wrap":
        return positions % length
    period = 2 * length if mode == "symmetric" else max(2 * length - 2, 1)
    return np.minimum(positions % period, period - (mode == "symmetric") - positions % period)


@composite(np.pad)
def _pad(array: Any, pad_width: Any, mode: Any = "constant", *, constant_values: Any = None) -> Any:
    array = np.asarray(array)
    if mode not in ("constant", "edge", "wrap", "reflect", "symmetric") or not array.ndim:
        decline()
    if constant_values is not None and (mode != "constant" or np.ndim(constant_values)):
        decline()
    widths = [
        (size(operator.index(low)), size(operator.index(high)))
        for low, high in _pad_widths(pad_width, array.ndim)
    ]
    if any(low < 0 or high < 0 for low, high in widths):
        raise ValueError("index can't contain negative values")
    inner = tuple([slice(low, low + n) for (low, _), n in zip(widths, array.shape)])
    padded = np.empty_like(
        array, order="A", shape=tuple([low + n + high for (low, high), n in zip(widths, array.shape)])
    )
    padded[inner] = array
    for k, (low, high) in enumerate(widths):
        n, region = array.shape[k], padded[(slice(None),) * (k + 1) + inner[k + 1 :]]
        if mode != "constant" and n == 0 and low + high > 0:
            raise ValueError(f"can't extend empty axis {k} using modes other than 'constant' or 'empty'")
        for start, count in ((0, low), (low + n, high)):
            side = along(region, k, slice(start, start + count))
            if mode == "constant":
                side[...] = 0 if constant_values is None else np.asarray(constant_values)[()]
            else:
                side[...] = along(
                    region, k, _source_of_padding(np.arange(count) + (start - low), max(n, 1), mode) + low
                )
    return padded


@composite(np.repeat, "ndarray.repeat")
def _repeat(a: Any, repeats: Any, axis: Any = None) -> Any:
    if np.ndim(repeats):
        decline()
    a = np.reshape(a, -1) if axis is None else np.asarray(a)
    axis, repeats = (
        0 if axis is None else normalize_axis_index(constant(axis), a.ndim),
        size(operator.index(repeats)),
    )
    before, length, after = a.shape[:axis], a.shape[axis], a.shape[axis + 1 :]
    result = np.empty((*before, length * repeats, *after), a.dtype)
    result.reshape((*before, length, repeats, *after))[...] = np.expand_dims(a, axis + 1)
    return result


@composite(np.tile)
def _tile(A: Any, reps: Any) -> Any:
    reps = [size(operator.index(n)) for n in (reps if np.ndim(reps) else (reps,))]
    A = np.array(A, copy=None, ndmin=len(reps))
    pairs = list(zip([1] * (A.ndim - len(reps)) + reps, A.shape))
    result = np.empty([count * n for count, n in pairs], A.dtype)
    result.reshape([n for pair in pairs for n in pair])[...] = np.expand_dims(
        A, tuple(range(0, 2 * A.ndim, 2))
    )
    return result


@composite(np.kron)
def _kron(a: Any, b: Any) -> Any:
    ndim = max(np.ndim(a), np.ndim(b))
    if np.ndim(a) == 0 or np.ndim(b) == 0:
        decline()
    a, b = np.array(a, copy=None, ndmin=ndim), np.array(b, copy=None, ndmin=ndim)
    left, right = (
        np.expand_dims(a, tuple(range(1, 2 * ndim, 2))),
        np.expand_dims(b, tuple(range(0, 2 * ndim, 2))),
    )
    return (left * right).reshape([m * n for m, n in zip(a.shape, b.shape)])
