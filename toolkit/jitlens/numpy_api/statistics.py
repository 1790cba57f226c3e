"""Reductions, written as NumPy writes them so that they round in the same way."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from jitlens.numpy_api import ufuncs
from jitlens.numpy_api.arguments import constant, constant_or_none, decline
from jitlens.numpy_api.ufuncs import deliver
from jitlens.tracing.rules import composite, intrinsic
from jitlens.tracing.tracer import Tracer

_LONG, _BLOCK = 1 << 17, 1024  # elements
_ufunc: np.ufunc
for _name, _ufunc in {"sum": np.add, "prod": np.multiply}.items():

    @intrinsic(getattr(np, _name), f"ndarray.{_name}")
    def _arithmetic(
        t: Tracer,
        a: Any,
        axis: Any = None,
        dtype: Any = None,
        out: Any = None,
        keepdims: Any = False,
        initial: Any = None,
        where: Any = True,
        *,
        _ufunc: np.ufunc = _ufunc,
    ) -> Any:
        is_shape = isinstance(a, tuple) and all(type(n) is int for n in a)
        if is_shape and axis is dtype is out is initial is None and keepdims is False and where is True:
            return _ufunc.reduce(a)  # a constant, since it often becomes a length
        return ufuncs.reduce(t, _ufunc, a, axis, dtype, out, keepdims, initial, where)


for _name, _ufunc in {
    "max": np.maximum,
    "min": np.minimum,
    "any": np.logical_or,
    "all": np.logical_and,
}.items():

    @intrinsic(
        getattr(np, _name), f"ndarray.{_name}", *([getattr(np, f"a{_name}")] if _name[0] == "m" else [])
    )
    def _selection(
        t: Tracer,
        a: Any,
        axis: Any = None,
        out: Any = None,
        keepdims: Any = False,
        initial: Any = None,
        where: Any = True,
        *,
        _ufunc: np.ufunc = _ufunc,
    ) -> Any:
        return ufuncs.reduce(t, _ufunc, a, axis, None, out, keepdims, initial, where)


def _count(a: Any, axis: Any) -> Any:
    return (
        a.size
        if axis is None
        else math.prod([a.shape[k] for k in normalize_axis_tuple(constant(axis), a.ndim)])
    )


def _inexact(a: Any, dtype: Any) -> Any:
    """The dtype in which a mean is taken."""
    if dtype is not None and np.dtype(dtype).kind not in "fc":
        decline()
    return np.float64 if dtype is None and a.dtype.kind in "biu" else dtype


def _squared_size(x: Any) -> Any:
    return np.square(x.real) + np.square(x.imag) if x.dtype.kind == "c" else x * x


@composite(np.mean, "ndarray.mean")
def _mean(a: Any, axis: Any = None, dtype: Any = None, out: Any = None, keepdims: Any = False) -> Any:
    a = np.asarray(a)
    return deliver(a.sum(axis, _inexact(a, dtype), None, keepdims) / _count(a, axis), out)


@composite(np.var, "ndarray.var")
def _var(
    a: Any, axis: Any = None, dtype: Any = None, out: Any = None, ddof: Any = 0, keepdims: Any = False
) -> Any:
    a = np.asarray(a)
    spread = _squared_size(a - a.mean(axis, dtype, None, axis is not None and a.ndim > 1))
    return deliver(np.sum(spread, axis, dtype, None, keepdims) / max(_count(a, axis) - ddof, 0), out)


@composite(np.std, "ndarray.std")
def _std(
    a: Any, axis: Any = None, dtype: Any = None, out: Any = None, ddof: Any = 0, keepdims: Any = False
) -> Any:
    return deliver(np.sqrt(np.var(a, axis, dtype, None, ddof, keepdims)), out)


@composite(np.ptp)
def _ptp(a: Any, axis: Any = None, out: Any = None, keepdims: Any = False) -> Any:
    return np.subtract(np.max(a, axis, None, keepdims), np.min(a, axis, None, keepdims), out)


@composite(np.average)
def _average(a: Any, axis: Any = None, weights: Any = None, *, keepdims: Any = False) -> Any:
    a = np.asarray(a)
    if weights is None:
        mean = a.mean(axis, keepdims=keepdims)
        if mean.size == 0:
            raise ZeroDivisionError("division by zero")
        return mean
    weights = np.asarray(weights)
    if weights.ndim != a.ndim or weights.dtype != np.float64 or a.dtype != np.float64:
        decline()
    if weights.shape != a.shape:
        raise TypeError("Axis must be specified when shapes of a and weights differ.")
    scale = weights.sum(axis, keepdims=keepdims)
    if np.any(scale == 0.0):
        raise ZeroDivisionError("Weights sum to zero, can't be normalized")
    return (a * weights).sum(axis, keepdims=keepdims) / scale


@composite(np.count_nonzero)
def _count_nonzero(a: Any, axis: Any = None, *, keepdims: Any = False) -> Any:
    return np.asarray(a, bool).sum(axis, np.intp, keepdims=keepdims)


def _first_position(a: Any, extremum: Any, axis: Any, keepdims: Any) -> Any:
    """Two passes that vectorize: find the extreme value, then the first place that holds it or a NaN."""
    a = np.asarray(a)
    if a.dtype.kind == "c" or a.ndim == 0:
        decline()
    if axis is None:
        position = _first_position(a.reshape(-1) if a.ndim > 1 else a, extremum, 0, False)
        return np.full((1,) * a.ndim, position) if constant(keepdims) else position
    axis = normalize_axis_index(constant(axis), a.ndim)
    if a.ndim == 1 and (constant_or_none(len(a)) or 0) >= _LONG and not constant(keepdims):
        return _first_in_blocks(a, extremum)
    positions = np.arange(a.shape[axis]).reshape((a.shape[axis],) + (1,) * (a.ndim - 1 - axis))
    found = (a == extremum(a, axis, None, a.ndim > 1)) | (a != a)
    first = np.where(found, positions, a.shape[axis]).min(axis, keepdims=keepdims)
    return np.ascontiguousarray(first) if first.ndim > 1 else first


def _first_in_blocks(a: Any, extremum: Any) -> Any:
    """One pass finds the best block, so that the second has only that and the remainder to go through."""
    whole = len(a) // _BLOCK * _BLOCK
    blocks = a[:whole].reshape(-1, _BLOCK)
    best = _first_position(extremum(blocks, 1), extremum, 0, False)
    at = _first_position(np.concatenate((blocks[best], a[whole:])), extremum, 0, False)
    return best * _BLOCK + at if at < _BLOCK else at + (whole - _BLOCK)


@composite(np.argmax, "ndarray.argmax")
def _argmax(a: Any, axis: Any = None, out: Any = None, *, keepdims: Any = False) -> Any:
    return deliver(_first_position(a, np.max, axis, keepdims), out)


@composite(np.argmin, "ndarray.argmin")
def _argmin(a: Any, axis: Any = None, out: Any = None, *, keepdims: Any = False) -> Any:
    return deliver(_first_position(a, np.min, axis, keepdims), out)


def _without_nan(a: Any, value: Any) -> Any:
    a = np.asarray(a)
    return np.where(np.isnan(a), value, a) if a.dtype.kind in "fc" else a


def _real_floats(a: Any) -> Any:
    a = np.asarray(a)
    if a.dtype.kind != "f":
        decline()
    return a


@composite(np.nansum)
def _nansum(a: Any, axis: Any = None, dtype: Any = None, out: Any = None, keepdims: Any = False) -> Any:
    return _without_nan(a, 0).sum(axis, dtype, out, keepdims)


@composite(np.nanprod)
def _nanprod(a: Any, axis: Any = None, dtype: Any = None, out: Any = None, keepdims: Any = False) -> Any:
    return _without_nan(a, 1).prod(axis, dtype, out, keepdims)


@composite(np.nanmax)
def _nanmax(a: Any, axis: Any = None, *, keepdims: Any = False) -> Any:
    a = _real_floats(a)
    return _or_nan(_without_nan(a, -np.inf).max(axis, None, keepdims), np.isnan(a).all(axis, None, keepdims))


@composite(np.nanmin)
def _nanmin(a: Any, axis: Any = None, *, keepdims: Any = False) -> Any:
    a = _real_floats(a)
    return _or_nan(_without_nan(a, np.inf).min(axis, None, keepdims), np.isnan(a).all(axis, None, keepdims))


def _or_nan(result: Any, missing: Any) -> Any:
    marked = np.where(missing, np.nan, result)
    return marked if marked.ndim else marked[()]


@composite(np.nanmean)
def _nanmean(a: Any, axis: Any = None, *, keepdims: Any = False) -> Any:
    a = _real_floats(a)
    total, count = np.nansum(a, axis, None, None, keepdims), (a == a).sum(axis, None, None, keepdims)
    with np.errstate(invalid="ignore", divide="ignore"):
        return total / count.astype(a.dtype)


@composite(np.nanvar)
def _nanvar(a: Any, axis: Any = None, *, ddof: Any = 0, keepdims: Any = False) -> Any:
    a = _real_floats(a)
    deviation = np.where(np.isnan(a), 0, a - np.nanmean(a, axis, keepdims=True))
    total, freedom = (
        (deviation * deviation).sum(axis, keepdims=keepdims),
        (a == a).sum(axis, None, None, keepdims) - ddof,
    )
    with np.errstate(invalid="ignore", divide="ignore"):
        return _or_nan(total / freedom.astype(a.dtype), freedom <= 0)


@composite(np.nanstd)
def _nanstd(a: Any, axis: Any = None, *, ddof: Any = 0, keepdims: Any = False) -> Any:
    return np.sqrt(np.nanvar(_real_floats(a), axis, ddof=ddof, keepdims=keepdims))


@composite(np.linalg.norm)
def _norm(x: Any, ord: Any = None, axis: Any = None, keepdims: Any = False) -> Any:
    x, ord, axis = np.asarray(x), constant(ord), constant(axis)
    x = x if x.dtype.kind in "fc" else x.astype(float)
    axes = x.ndim if axis is None else len(axis) if isinstance(axis, tuple) else 1
    if (ord is None and (axis is None or axes <= 2)) or (ord, axes) in (("fro", 2), (2, 1)):
        squares = _squared_size(x) if axis is None else (x.conj() * x).real
        return np.sqrt(np.sum(squares, axis, None, None, keepdims))
    if axes != 1 or ord not in (1, np.inf):
        decline()
    return np.abs(x).sum(axis, None, None, keepdims) if ord == 1 else np.abs(x).max(axis, None, keepdims, 0)


@composite(np.cumsum, "ndarray.cumsum")
def _cumsum(a: Any, axis: Any = None, dtype: Any = None, out: Any = None) -> Any:
    return np.add.accumulate(
        np.reshape(a, -1) if axis is None else a, 0 if axis is None else axis, dtype, out
    )


@composite(np.cumprod, "ndarray.cumprod")
def _cumprod(a: Any, axis: Any = None, dtype: Any = None, out: Any = None) -> Any:
    return np.multiply.accumulate(
        np.reshape(a, -1) if axis is None else a, 0 if axis is None else axis, dtype, out
    )


def along(a: Any, axis: Any, part: Any) -> Any:
    return a[(slice(None),) * axis + (part,)]


@composite(np.diff)
def _diff(a: Any, n: Any = 1, axis: Any = -1) -> Any:
    a, n = np.asarray(a), constant(n)
    if not 1 <= n <= 8 or a.ndim == 0:
        decline()
    axis = normalize_axis_index(constant(axis), a.ndim)
    for _ in (0,) * n:
        later, earlier = along(a, axis, slice(1, None)), along(a, axis, slice(None, -1))
        a = later != earlier if a.dtype.kind == "b" else later - earlier
    return a


@composite(np.gradient)
def _gradient(f: Any, *spacing: Any, axis: Any = None, edge_order: Any = 1) -> Any:
    f = np.asarray(f)
    axes = tuple(range(f.ndim)) if axis is None else normalize_axis_tuple(constant(axis), f.ndim)
    spacing = spacing * len(axes) if len(spacing) == 1 else spacing or (1.0,) * len(axes)
    if (
        len(spacing) != len(axes)
        or any(np.ndim(step) != 0 for step in spacing)
        or f.dtype.kind == "b"
        or not axes
    ):
        decline()
    if constant(edge_order) != 1:
        decline()
    f = f.astype(np.float64) if f.dtype.kind in "iu" else f
    slopes = []
    for k, step in zip(axes, spacing):
        if f.shape[k] < 2:
            raise ValueError(
                "Shape of array too small to calculate a numerical gradient, "
                "at least (edge_order + 1) elements are required."
            )
        slope, front = np.empty_like(f), (slice(None),) * k
        slope[(*front, slice(1, -1))] = (along(f, k, slice(2, None)) - along(f, k, slice(None, -2))) / (
            2.0 * step
        )
        slope[(*front, 0)] = (along(f, k, 1) - along(f, k, 0)) / step
        slope[(*front, -1)] = (along(f, k, -1) - along(f, k, -2)) / step
        slopes.append(slope)
    return slopes[0] if len(axes) == 1 else tuple(slopes)


@composite(np.trapezoid)
def _trapezoid(y: Any, x: Any = None, dx: Any = 1.0, axis: Any = -1) -> Any:
    y = np.asarray(y)
    axis = normalize_axis_index(constant(axis), y.ndim)
    if x is not None:
        if np.ndim(x) != 1:
            decline()
        dx = np.diff(x)[(..., *[None] * (y.ndim - 1 - axis))]
    return (dx * (along(y, axis, slice(1, None)) + along(y, axis, slice(None, -1))) / 2.0).sum(axis)


@composite(np.trace, "ndarray.trace")
def _trace(a: Any, offset: Any = 0, axis1: Any = 0, axis2: Any = 1, dtype: Any = None) -> Any:
    return np.diagonal(a, offset, axis1, axis2).sum(-1, dtype)


def _variables(m: Any, rowvar: Any) -> Any:
    if not isinstance(m, np.ndarray) or m.dtype.kind not in "iuf" or m.ndim not in (1, 2):
        decline()
    if any(constant_or_none(n) is None or n < 2 for n in m.shape):
        decline()
    return m[None] if m.ndim == 1 else m if constant(rowvar) else m.T


@composite(np.cov)
def _cov(m: Any, y: Any = None, rowvar: Any = True, bias: Any = False) -> Any:
    x = _variables(m, rowvar).astype(float)
    if y is not None:
        if _variables(y, rowvar).shape[1] != x.shape[1]:
            decline()
        x = np.concatenate((x, _variables(y, rowvar)))
    if len(x) == 1:
        decline()
    centred = x - x.mean(axis=1)[:, None]
    return (centred @ centred.T) * (1 / (x.shape[1] - (0 if constant(bias) else 1)))


@composite(np.corrcoef)
def _corrcoef(x: Any, y: Any = None, rowvar: Any = True) -> Any:
    covariance = _cov(x, y, rowvar)
    spread = np.sqrt(np.diag(covariance))
    return np.clip(covariance / spread[:, None] / spread, -1, 1)
