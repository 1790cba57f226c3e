"""Functions that give another view of an array, or rearrange its elements."""

from __future__ import annotations

import math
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
from jitlens.numpy_api.picking import unraveled
from jitlens.ops import effects, indexing, memory, numbers, reshaping, views
from jitlens.tracing.containers import as_array
from jitlens.tracing.rules import NotHandled, composite, intrinsic
from jitlens.tracing.tracer import Tracer


def _reversed_axes(a: Value) -> Value:
    return views.rearrange(a, range(a.ndim)[::-1])


def _is_numpy_scalar(a: Any) -> bool:
    """These have methods of their own, which give a scalar again where no axis is added."""
    return isinstance(a, np.generic) or (isinstance(a, Value) and not a.is_array and not a.is_python)


@intrinsic(np.reshape)
def _reshape(t: Tracer, a: Any, /, shape: Any, order: Any = "C") -> Value:
    shape = shape_of(t, shape)
    if _is_numpy_scalar(a) and not shape:
        return a
    a = as_array(t, a)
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
    return np.ravel(np.array(a, order=order), order)


@intrinsic(np.transpose, np.permute_dims)
def _transpose(t: Tracer, a: Any, axes: Any = None) -> Value:
    if _is_numpy_scalar(a) and axes is None:
        return a
    a = as_array(t, a)
    if axes is not None and len(axes := axes_of(t, axes, a.ndim)) != a.ndim:
        raise WouldRaise(ValueError("axes don't match array"))
    return _reversed_axes(a) if axes is None else views.rearrange(a, axes)


intrinsic("ndarray.transpose")(
    lambda t, a, *axes: _transpose(t, a, axes if len(axes) > 1 else axes[0] if axes else None)
)


@intrinsic(np.swapaxes, "ndarray.swapaxes")
def _swapaxes(t: Tracer, a: Any, axis1: Any, axis2: Any) -> Value:
    a = as_array(t, a)
    first, second = axis_of(t, axis1, a.ndim), axis_of(t, axis2, a.ndim)
    return views.rearrange(a, [{first: second, second: first}.get(axis, axis) for axis in range(a.ndim)])


intrinsic("property.mT", np.matrix_transpose, np.linalg.matrix_transpose)(
    lambda t, a: _swapaxes(t, a, -1, -2)
)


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
    if _is_numpy_scalar(a) and axis is None:
        return a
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


def _one_or_all(arrays: Any) -> Any:
    return arrays[0] if len(arrays) == 1 else tuple(arrays)


composite(np.atleast_1d)(lambda *arys: _one_or_all([np.array(a, copy=None, ndmin=1) for a in arys]))
composite(np.atleast_2d)(lambda *arys: _one_or_all([np.array(a, copy=None, ndmin=2) for a in arys]))


@composite(np.atleast_3d)
def _atleast_3d(a: Any, /) -> Any:
    a = np.atleast_2d(a)
    return a[:, :, None] if a.ndim == 2 else a


@composite(np.rollaxis)
def _rollaxis(a: Any, axis: Any, start: Any = 0) -> Any:
    axis, start = normalize_axis_index(constant(axis), a.ndim), constant(start)
    if not 0 <= start <= a.ndim:
        decline()
    return np.moveaxis(a, axis, start - (axis < start))


@intrinsic("ndarray.view")
def _view(t: Tracer, a: Value, dtype: Any = ...) -> Value:
    if not a.is_array or dtype is None:
        raise NotHandled
    dtype = a.dtype if dtype is ... else dtype_of(t, dtype)
    return views.rearrange(a, range(a.ndim)) if dtype == a.dtype else views.reinterpret(a, dtype)


intrinsic(np.broadcast_to)(lambda t, array, shape: views.broadcast_to(as_array(t, array), shape_of(t, shape)))


@intrinsic(np.broadcast_arrays)
def _broadcast_arrays(t: Tracer, *args: Any) -> tuple[Value, ...]:
    arrays = [as_array(t, a) for a in args]
    shape = views.broadcast(arrays)[0]
    return tuple(a if list(a.shape) == shape else views.broadcast_to(a, shape) for a in arrays)


@intrinsic(sliding_window_view)
def _windows(t: Tracer, x: Any, window_shape: Any, axis: Any = None) -> Value:
    x, window = as_array(t, x), shape_of(t, window_shape)
    axis = t.constant(axis, "the axis")  # which may be named twice
    axes = [axis_of(t, k, x.ndim) for k in axis] if isinstance(axis, tuple) else axes_of(t, axis, x.ndim)
    if len(axes) != len(window):
        raise NotHandled
    shape = [poly(n) for n in x.shape]
    for k, n in zip(axes, window):
        fits = numbers.both(numbers.apply("ge", n, 0), numbers.apply("le", n, numbers.dim(shape[k])))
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


composite(np.linalg.diagonal)(lambda x, /, *, offset=0: np.diagonal(x, offset, -2, -1))
composite(np.diagflat)(lambda v, k=0: np.diag(np.ravel(v), k))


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
    at, values = np.arange(min(a.shape)), np.asarray(val, a.dtype)
    if values.size:
        a[at, at] = values[at % len(values)] if values.ndim else values


@composite(np.flip)
def _flip(m: Any, axis: Any = None) -> Any:
    m = np.asarray(m)
    axes = range(m.ndim) if axis is None else normalize_axis_tuple(constant(axis), m.ndim)
    return m[tuple([slice(None, None, -1 if k in axes else 1) for k in tuple(range(m.ndim))])]


composite(np.flipud)(lambda m: np.flip(m, 0))
composite(np.fliplr)(lambda m: np.flip(m, 1))


@composite(np.rot90)
def _rot90(m: Any, k: Any = 1, axes: Any = (0, 1)) -> Any:
    k, (first, second) = constant(k) % 4, constant(axes)
    if np.ndim(m) < 2 or first == second or not (0 <= first < np.ndim(m) and 0 <= second < np.ndim(m)):
        decline()
    if k == 1:
        return np.flip(m, second).swapaxes(first, second)
    if k == 3:
        return np.flip(np.swapaxes(m, first, second), second)
    return np.flip(m, (first, second)) if k else np.asarray(m)[:]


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


intrinsic(rolled)(lambda t, a, shift, axis: indexing.roll(a, shift, axis))


@composite(np.fft.fftshift)
def _fftshift(x: Any, axes: Any = None) -> Any:
    axes = normalize_axis_tuple(tuple(range(np.ndim(x))) if axes is None else constant(axes), np.ndim(x))
    return np.roll(x, [np.shape(x)[k] // 2 for k in axes], axes)


@composite(np.fft.ifftshift)
def _ifftshift(x: Any, axes: Any = None) -> Any:
    axes = normalize_axis_tuple(tuple(range(np.ndim(x))) if axes is None else constant(axes), np.ndim(x))
    return np.roll(x, [-(np.shape(x)[k] // 2) for k in axes], axes)


@composite(np.apply_along_axis)
def _apply_along_axis(func1d: Any, axis: Any, arr: Any, *args: Any, **kwargs: Any) -> Any:
    axis = normalize_axis_index(constant(axis), np.ndim(arr))
    lines = np.moveaxis(arr, axis, -1)
    outer = lines.shape[:-1]
    if math.prod(outer) == 0:
        raise ValueError("Cannot apply_along_axis when any iteration dimensions are 0")
    first = np.asarray(func1d(lines[(0,) * len(outer) + (...,)], *args, **kwargs))
    results = np.empty(outer + first.shape, first.dtype)
    results[(0,) * len(outer)] = first
    for number in range(1, math.prod(outer)):
        position = unraveled(number, outer)
        results[position] = np.asarray(func1d(lines[position], *args, **kwargs))
    own = tuple(range(len(outer), results.ndim))
    return np.moveaxis(results, own, tuple(range(axis, axis + first.ndim)))
