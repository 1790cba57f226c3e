"""Functions that rearrange, join, repeat and pick elements."""

from __future__ import annotations

import operator
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple
from numpy.lib.stride_tricks import sliding_window_view

from jitlens.errors import WouldRaise
from jitlens.ir import layout
from jitlens.ir.graph import Value
from jitlens.ir.sizes import poly, product
from jitlens.numpy_api.arguments import axes_of, axis_of, constant, decline, dtype_of, shape_of, size
from jitlens.numpy_api.statistics import along
from jitlens.ops import effects, indexing, memory, numbers, reshaping, views
from jitlens.tracing import containers
from jitlens.tracing.containers import as_array
from jitlens.tracing.rules import NotHandled, composite, intrinsic
from jitlens.tracing.tracer import Tracer


def _reversed_axes(a: Value) -> Value:
    return views.rearrange(a, range(a.ndim)[::-1])


@intrinsic(np.reshape)
def _reshape(t: Tracer, a: Any, /, shape: Any, order: Any = "C") -> Value:
    a, shape = as_array(t, a), shape_of(t, shape)
    if t.constant(order, "the order") not in ("C", "F"):
        raise NotHandled
    return (
        reshaping.reshape(a, shape)
        if order == "C"
        else _reversed_axes(reshaping.reshape(_reversed_axes(a), shape[::-1]))
    )


intrinsic("ndarray.reshape")(
    lambda t, a, first, /, *rest, order="C": _reshape(t, a, (first, *rest) if rest else first, order)
)


@intrinsic(np.ravel, "ndarray.ravel")
def _ravel(t: Tracer, a: Any, order: Any = "C") -> Value:
    a = as_array(t, a)
    if t.constant(order, "the order") not in ("C", "F"):
        raise NotHandled
    a = a if order == "C" else _reversed_axes(a)
    if not layout.is_c_contiguous(a.array):
        if views.known_layout(a) is None:
            return views.ask_numpy(
                "ravel", lambda array, *_: array.ravel(), a, [numbers.dim(product(a.shape))], [0]
            )
        a = memory.cast(a, a.dtype, range(a.ndim))
    return reshaping.reshape(a, [numbers.dim(product(a.shape))])


@composite("ndarray.flatten")
def _flatten(a: Any, order: Any = "C") -> Any:
    return np.ravel(np.array(a, order=order), order).copy()


@intrinsic(np.transpose, np.permute_dims)
def _transpose(t: Tracer, a: Any, axes: Any = None) -> Value:
    a = as_array(t, a)
    if axes is not None and len(axes := axes_of(t, axes, a.ndim)) != a.ndim:
        raise WouldRaise(ValueError("axes don't match array"))
    return _reversed_axes(a) if axes is None else views.rearrange(a, axes)


intrinsic("ndarray.transpose")(
    lambda t, a, *axes: _transpose(t, a, axes if len(axes) > 1 else axes[0] if axes else None)
)
intrinsic("property.mT", np.matrix_transpose)(lambda t, a: _swapaxes(t, a, -1, -2))


@intrinsic(np.swapaxes, "ndarray.swapaxes")
def _swapaxes(t: Tracer, a: Any, axis1: Any, axis2: Any) -> Value:
    a = as_array(t, a)
    first, second = axis_of(t, axis1, a.ndim), axis_of(t, axis2, a.ndim)
    return views.rearrange(a, [{first: second, second: first}.get(axis, axis) for axis in range(a.ndim)])


@intrinsic(np.moveaxis)
def _moveaxis(t: Tracer, a: Any, source: Any, destination: Any) -> Value:
    a = as_array(t, a)
    old, new = axes_of(t, source, a.ndim), axes_of(t, destination, a.ndim)
    if len(old) != len(new):
        raise NotHandled
    rest = (axis for axis in range(a.ndim) if axis not in old)
    return views.rearrange(a, [old[new.index(axis)] if axis in new else next(rest) for axis in range(a.ndim)])


@intrinsic(np.expand_dims)
def _expand_dims(t: Tracer, a: Any, axis: Any) -> Value:
    a, axis = as_array(t, a), t.constant(axis, "the axis")
    ndim = a.ndim + (len(axis) if isinstance(axis, tuple) else 1)
    new, rest = axes_of(t, axis, ndim), iter(range(a.ndim))
    return views.rearrange(a, [None if k in new else next(rest) for k in range(ndim)])


@intrinsic(np.squeeze, "ndarray.squeeze")
def _squeeze(t: Tracer, a: Any, axis: Any = None) -> Value:
    a = as_array(t, a)
    ones = [numbers.apply("eq", n, 1) for n in a.shape]
    if axis is None and not all(isinstance(one, bool) for one in ones):
        raise NotHandled
    gone = [k for k in range(a.ndim) if ones[k]] if axis is None else axes_of(t, axis, a.ndim)
    for k in gone:
        effects.check(
            ones[k],
            lambda: ValueError("cannot select an axis to squeeze out which has size not equal to one"),
        )
    return views.rearrange(a, [k for k in range(a.ndim) if k not in gone]) if gone else a


@composite(np.atleast_1d)
def _atleast_1d(a: Any, /) -> Any:
    return np.array(a, copy=None, ndmin=1)


@composite(np.atleast_2d)
def _atleast_2d(a: Any, /) -> Any:
    return np.array(a, copy=None, ndmin=2)


@composite(np.atleast_3d)
def _atleast_3d(a: Any, /) -> Any:
    a = np.atleast_2d(a)
    return a[:, :, None] if a.ndim == 2 else a


intrinsic(np.broadcast_to)(lambda t, array, shape: views.broadcast_to(as_array(t, array), shape_of(t, shape)))


@intrinsic(np.broadcast_arrays)
def _broadcast_arrays(t: Tracer, *args: Any) -> tuple[Value, ...]:
    arrays = [as_array(t, a) for a in args]
    shape = views.broadcast(arrays)[0]
    return tuple(a if list(a.shape) == shape else views.broadcast_to(a, shape) for a in arrays)


@intrinsic(sliding_window_view)
def _windows(t: Tracer, x: Any, window_shape: Any, axis: Any = None) -> Value:
    x, window = as_array(t, x), shape_of(t, window_shape)
    axes = axes_of(t, axis, x.ndim)
    if len(axes) != len(window):
        raise NotHandled
    shape = [poly(n) for n in x.shape]
    for k, n in zip(axes, window):
        fits = numbers.both(numbers.apply("ge", n, 0), numbers.apply("le", n, x.shape[k]))
        effects.check(
            fits, lambda: ValueError("window shape cannot be negative or larger than input array shape")
        )
        shape[k] = shape[k] - n + 1
    links = [(k, source, 1) for k, source in enumerate([*range(x.ndim), *axes])]
    return views.view(x, [0] * x.ndim, [*shape, *window], links, readonly=True)


@intrinsic(np.diagonal, "ndarray.diagonal")
def _diagonal(t: Tracer, a: Any, offset: Any = 0, axis1: Any = 0, axis2: Any = 1) -> Value:
    a, offset = as_array(t, a), t.size(indexing.as_index(offset))
    rows, columns = axes_of(t, (axis1, axis2), a.ndim)
    starts = {rows: numbers.maximum(-poly(offset), 0), columns: numbers.maximum(offset, 0)}
    length = numbers.maximum(numbers.minimum(*(poly(a.shape[k]) - start for k, start in starts.items())), 0)
    rest = [k for k in range(a.ndim) if k not in starts]
    links = [*((at, k, 1) for at, k in enumerate(rest)), *((len(rest), k, 1) for k in starts)]
    return views.view(
        a,
        [starts.get(k, 0) for k in range(a.ndim)],
        [*(a.shape[k] for k in rest), length],
        links,
        readonly=True,
    )


@composite(np.diag)
def _diag(v: Any, k: Any = 0) -> Any:
    v = np.asarray(v)
    if v.ndim == 2:
        return v.diagonal(k)
    if v.ndim != 1:
        decline()
    matrix, at = np.zeros((len(v) + abs(k),) * 2, v.dtype), np.arange(len(v))
    matrix[at + max(-k, 0), at + max(k, 0)] = v
    return matrix


@composite(np.fill_diagonal)
def _fill_diagonal(a: Any, val: Any) -> Any:
    if a.ndim != 2 or np.ndim(val) > 1:
        decline()
    at = np.arange(min(a.shape))
    a[at, at] = val if np.ndim(val) == 0 else np.asarray(val)[at % len(val)]


@composite(np.flip)
def _flip(m: Any, axis: Any = None) -> Any:
    m = np.asarray(m)
    axes = range(m.ndim) if axis is None else normalize_axis_tuple(constant(axis), m.ndim)
    return m[tuple([slice(None, None, -1 if k in axes else 1) for k in tuple(range(m.ndim))])]


composite(np.flipud)(lambda m: np.flip(m, 0))
composite(np.fliplr)(lambda m: np.flip(m, 1))


@composite(np.rot90)
def _rot90(m: Any, k: Any = 1) -> Any:
    k = constant(k) % 4
    return (
        np.asarray(m)[:, :]
        if k == 0
        else np.flip(m, (0, 1))
        if k == 2
        else np.flip(m, 1).swapaxes(0, 1)
        if k == 1
        else np.flip(np.swapaxes(m, 0, 1), 1)
    )


@intrinsic(np.concatenate)
def _concatenate(t: Tracer, arrays: Any, /, axis: Any = 0, *, dtype: Any = None) -> Value:
    if containers.is_dynamic_list(arrays):
        raise NotHandled
    parts = [as_array(t, a) for a in containers.items(t, arrays)]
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
    message = "all the input array dimensions except for the concatenation axis must match exactly, but they are {} and {}"
    for a in parts[1:]:
        views.require_equal(
            shape[:axis] + shape[axis + 1 :], a.shape[:axis] + a.shape[axis + 1 :], ValueError, message
        )
    shape[axis] = numbers.dim(sum((poly(a.shape[axis]) for a in parts), poly(0)))
    result, start = memory.empty(layout.fresh(dtype, shape, layout.common_order(parts, len(shape)))), poly(0)
    for a in parts:
        starts = [start if k == axis else 0 for k in range(a.ndim)]
        memory.assign(views.view(result, starts, a.shape, [(k, k, 1) for k in range(a.ndim)]), a)
        start += a.shape[axis]
    return result


def _each(function: Any, arrays: Any) -> Any:
    return [function(a) for a in fixed_items(arrays)]


def fixed_items(arrays: Any) -> Any:
    """For composites: the items of a sequence whose length is known when compiling."""
    return tuple(arrays)


@intrinsic(fixed_items)
def _fixed_items(t: Tracer, arrays: Any) -> tuple[Any, ...]:
    if containers.is_dynamic_list(arrays):
        raise NotHandled
    return tuple(containers.items(t, arrays))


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
    parts = key if isinstance(key, tuple) else (key,)
    if any(isinstance(part, (str, slice)) for part in parts):
        decline()
    kind = np.result_type(*[part if np.isscalar(part) else np.asarray(part) for part in parts])
    return np.concatenate([np.array(part, kind, copy=None, ndmin=1) for part in parts])


@composite("CClass.__getitem__")
def _column_wise(self: Any, key: Any) -> Any:
    if not isinstance(key, tuple) or not all(
        isinstance(part, np.ndarray) and 1 <= part.ndim <= 2 for part in key
    ):
        decline()
    return np.column_stack(key)


@composite(np.split)
def _split(ary: Any, indices_or_sections: Any, axis: Any = 0) -> Any:
    axis, cuts = normalize_axis_index(constant(axis), ary.ndim), indices_or_sections
    if np.isscalar(cuts):
        if ary.shape[axis] % constant(cuts):
            raise ValueError("array split does not result in an equal division")
        cuts = [k * (ary.shape[axis] // cuts) for k in tuple(range(1, cuts))]
    return [along(ary, axis, slice(start, stop)) for start, stop in zip((0, *cuts), (*cuts, None))]


@composite(np.roll)
def _roll(a: Any, shift: Any, axis: Any = None) -> Any:
    a = np.asarray(a)
    if axis is None:
        return np.roll(a, shift, 0) if a.ndim == 1 else np.roll(a.ravel(), shift, 0).reshape(a.shape)
    axis = constant(axis)
    if isinstance(axis, tuple):
        shifts = (shift,) * len(axis) if np.ndim(shift) == 0 else tuple(shift)
        if len(shifts) != len(axis) or not axis:
            decline()
        for one, k in zip(shifts, axis):
            a = np.roll(a, one, k)
        return a
    if np.ndim(shift):
        decline()
    return rolled(a, size(operator.index(shift)), normalize_axis_index(axis, a.ndim))


def rolled(a: Any, shift: Any, axis: Any) -> Any:
    """For composites: `np.roll` along one axis."""
    return np.roll(a, shift, axis)


@intrinsic(rolled)
def _rolled(t: Tracer, a: Value, shift: Any, axis: int) -> Value:
    length = a.shape[axis]
    moved = numbers.apply("mod", shift, numbers.dim(numbers.maximum(length, 1)))
    result, rest = memory.empty(layout.fresh(a.dtype, a.shape, a.array.order)), poly(length) - moved

    def piece(array: Value, start: Any, count: Any) -> Value:
        starts, shape = (
            [new if k == axis else old for k, old in enumerate(olds)]
            for new, olds in ((start, [0] * a.ndim), (count, a.shape))
        )
        return views.view(array, starts, shape, [(k, k, 1) for k in range(a.ndim)])

    memory.assign(piece(result, moved, rest), piece(a, 0, rest))
    memory.assign(piece(result, 0, moved), piece(a, rest, moved))
    return result


@composite(np.fft.fftshift)
def _fftshift(x: Any, axes: Any = None) -> Any:
    axes = normalize_axis_tuple(tuple(range(np.ndim(x))) if axes is None else constant(axes), np.ndim(x))
    return np.roll(x, [np.shape(x)[k] // 2 for k in axes], axes)


@composite(np.fft.ifftshift)
def _ifftshift(x: Any, axes: Any = None) -> Any:
    axes = normalize_axis_tuple(tuple(range(np.ndim(x))) if axes is None else constant(axes), np.ndim(x))
    return np.roll(x, [-(np.shape(x)[k] // 2) for k in axes], axes)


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
    reps = [size(operator.index(n)) for n in ((reps,) if np.isscalar(reps) else reps)]
    A = np.array(A, copy=None, ndmin=len(reps))
    pairs = list(zip([1] * (A.ndim - len(reps)) + reps, A.shape))
    result = np.empty([count * n for count, n in pairs], A.dtype)
    result.reshape([n for pair in pairs for n in pair])[...] = np.expand_dims(
        A, tuple(range(0, 2 * A.ndim, 2))
    )
    return result


@composite(np.take, "ndarray.take")
def _take(a: Any, indices: Any, axis: Any = None) -> Any:
    a, indices = np.reshape(a, -1) if axis is None else np.asarray(a), np.asarray(indices)
    if indices.dtype.kind not in "iu" or not indices.ndim:
        decline()
    return np.asarray(
        along(a, 0 if axis is None else normalize_axis_index(constant(axis), a.ndim), indices), order="C"
    )


def _along_key(arr: Any, indices: Any, axis: Any) -> Any:
    if axis is None or indices.ndim != arr.ndim or indices.dtype.kind not in "iu":
        decline()
    axis = normalize_axis_index(constant(axis), arr.ndim)
    lines = np.indices(arr.shape, sparse=True)
    return (*lines[:axis], indices, *lines[axis + 1 :])


composite(np.take_along_axis)(lambda arr, indices, axis=-1: arr[_along_key(arr, indices, axis)])


@composite(np.put_along_axis)
def _put_along_axis(arr: Any, indices: Any, values: Any, axis: Any) -> None:
    arr[_along_key(arr, indices, axis)] = values


@composite(np.ix_)
def _ix(*args: Any) -> Any:
    if any(np.ndim(a) != 1 or np.asarray(a).dtype.kind not in "iu" for a in args):
        decline()
    return tuple(
        [np.reshape(a, (1,) * k + (len(a),) + (1,) * (len(args) - k - 1)) for k, a in enumerate(args)]
    )


@intrinsic(np.nonzero, "ndarray.nonzero", np.where)
def _nonzero(t: Tracer, a: Any, /) -> tuple[Value, ...]:
    if not (a := as_array(t, a)).ndim:
        raise NotHandled
    return tuple(indexing.nonzero(a))


intrinsic(np.flatnonzero)(lambda t, a: indexing.flat_nonzero(as_array(t, a)))
