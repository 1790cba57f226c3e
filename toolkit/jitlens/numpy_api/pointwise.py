"""Elementwise functions that are no ufuncs."""

from __future__ import annotations

from typing import Any

import numpy as np

from jitlens.numpy_api.arguments import constant, constant_or_none, decline, fixed_items
from jitlens.ops import elementwise
from jitlens.tracing.rules import composite


@composite(np.clip, "ndarray.clip")
def _clip(
    a: Any, a_min: Any = None, a_max: Any = None, out: Any = None, *, min: Any = None, max: Any = None
) -> Any:
    a = np.asarray(a)
    low, high = a_min if min is None else min, a_max if max is None else max
    if a.dtype.kind in "iu":  # a Python integer beyond the dtype is no bound at all
        limits = np.iinfo(a.dtype)
        if type(low) is int and low < limits.min:
            low = limits.min
        if type(high) is int and limits.bits < 64 and high > limits.max:
            high = limits.max
    if low is None:
        return np.positive(a, out=out) if high is None else np.minimum(a, high, out=out)
    return np.maximum(a, low, out=out) if high is None else elementwise.CLIP(a, low, high, out=out)


@composite(np.round, np.around, "ndarray.round")
def _round(a: Any, decimals: Any = 0) -> Any:
    a, decimals = np.asarray(a), constant(decimals)
    if a.dtype.kind != "f" or abs(decimals) > 22:
        decline()
    if decimals == 0:
        return np.rint(a)
    scale = 10.0 ** abs(decimals)
    return np.rint(a * scale) / scale if decimals > 0 else np.rint(a / scale) * scale


@composite(np.angle)
def _angle(z: Any, deg: Any = False) -> Any:
    z = np.asarray(z)
    angle = np.arctan2(z.imag, z.real) if z.dtype.kind == "c" else np.arctan2(0, z)
    return angle * (180 / np.pi) if constant(deg) else angle


@composite(np.isclose)
def _isclose(a: Any, b: Any, rtol: Any = 1e-5, atol: Any = 1e-8, equal_nan: Any = False) -> Any:
    a = a if isinstance(a, (int, float, complex)) else np.asarray(a)
    if isinstance(b, int):
        b = float(b)
    elif not isinstance(b, (float, complex)):
        b = np.asarray(b, np.result_type(np.asarray(b), 1.0))
    with np.errstate(invalid="ignore"):
        close = np.less_equal(abs(a - b), atol + rtol * abs(b)) & np.isfinite(b) | np.equal(a, b)
    return close | np.isnan(a) & np.isnan(b) if constant(equal_nan) else close


@composite(np.allclose)
def _allclose(a: Any, b: Any, rtol: Any = 1e-5, atol: Any = 1e-8, equal_nan: Any = False) -> Any:
    return bool(np.all(np.isclose(a, b, rtol, atol, equal_nan)))


@composite(np.array_equal)
def _array_equal(a1: Any, a2: Any) -> Any:
    a1, a2 = np.asarray(a1), np.asarray(a2)
    return a1.shape == a2.shape and bool((a1 == a2).all())


@composite(np.nan_to_num)
def _nan_to_num(x: Any, copy: Any = True, nan: Any = 0.0, posinf: Any = None, neginf: Any = None) -> Any:
    if any(isinstance(value, np.ndarray) for value in (nan, posinf, neginf)):
        decline()
    x = np.asarray(x)
    if x.dtype.kind == "f" and constant(copy):
        x = _finite(x, nan, posinf, neginf)
    else:
        x = x.copy("K") if constant(copy) else x
        for part in (x.real, x.imag) if x.dtype.kind == "c" else (x,) if x.dtype.kind == "f" else ():
            part[...] = _finite(part, nan, posinf, neginf)
    return x if x.ndim else x[()]


def _finite(x: Any, nan: Any, posinf: Any, neginf: Any) -> Any:
    kind, limits = x.dtype.type, np.finfo(x.dtype)
    high, low = limits.max if posinf is None else kind(posinf), limits.min if neginf is None else kind(neginf)
    return np.where(np.isnan(x), kind(nan), np.where(x == np.inf, high, np.where(x == -np.inf, low, x)))


@composite(np.polyval)
def _polyval(p: Any, x: Any) -> Any:
    p, x = np.asarray(p), np.asarray(x)
    y = np.zeros_like(x)
    if not isinstance(constant_or_none(len(p)), int) or len(p) > 16 or p.ndim != 1:
        decline()
    for coefficient in tuple(p):
        y = y * x + coefficient
    return y


@composite(np.sinc)
def _sinc(x: Any) -> Any:
    x = np.pi * np.asarray(x)
    y = np.where(x, x, np.finfo(x.dtype).eps if x.dtype.kind == "f" else 1e-20)
    return np.sin(y) / y


composite(np.isreal)(lambda x: np.imag(x) == 0)
composite(np.iscomplex)(
    lambda x: np.asarray(x).imag != 0 if np.iscomplexobj(x) else np.zeros(np.shape(x), bool)[()]
)


@composite(np.select)
def _select(condlist: Any, choicelist: Any, default: Any = 0) -> Any:
    conditions, choices = [np.asarray(c) for c in fixed_items(condlist)], fixed_items(choicelist)
    dtype = np.result_type(*[c if np.isscalar(c) else np.asarray(c) for c in (*choices, default)])
    if not conditions or len(conditions) != len(choices) or any(c.dtype != bool for c in conditions):
        decline()
    if not all(np.can_cast(np.asarray(choice).dtype, dtype, "same_kind") for choice in choices):
        decline()
    result = np.asarray(default).astype(dtype)
    for condition, choice in zip(conditions[::-1], choices[::-1]):
        result = np.where(condition, np.asarray(choice).astype(dtype), result)
    return np.asarray(result, order="C")


@composite(np.piecewise)
def _piecewise(x: Any, condlist: Any, funclist: Any) -> Any:
    if not isinstance(x, np.ndarray) or not x.ndim or not isinstance(condlist, (list, tuple)) or not condlist:
        decline()
    if not all(isinstance(condition, np.ndarray) and condition.ndim == x.ndim for condition in condlist):
        decline()
    masks, pieces = list(fixed_items(np.array(condlist, bool))), fixed_items(funclist)
    if len(pieces) == len(masks) + 1:
        masks.append(~np.any(masks, axis=0))
    if len(pieces) != len(masks):
        decline()
    y = np.zeros_like(x)
    for mask, piece in zip(masks, pieces):
        if not callable(piece):
            y[mask] = piece
        elif mask.any():
            y[mask] = piece(x[mask])
    return y
