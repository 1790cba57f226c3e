"""Convolutions as sums of products over a sliding window, and medians of a few numbers by comparisons alone."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple
from numpy.lib.stride_tricks import sliding_window_view

from jitlens.numpy_api.arguments import constant, constant_or_none, decline
from jitlens.numpy_api.library import called
from jitlens.numpy_api.searching import as_table
from jitlens.ops import elementwise
from jitlens.tracing.rules import composite, intrinsic
from jitlens.tracing.tracer import Tracer

_LONGEST_WINDOW = 256  # from here on, NumPy's call of BLAS for each result is as good
_FEW = 25


def _slide(routine: Any, a: Any, v: Any, mode: Any) -> Any:
    a, v = as_table(a), as_table(v)
    if not all(isinstance(x, np.ndarray) and x.ndim == 1 and x.dtype.kind in "if" for x in (a, v)):
        decline()
    width, kind = constant_or_none(len(v)), np.result_type(a.dtype, v.dtype)
    if width is None or not 0 < width <= _LONGEST_WINDOW or mode not in ("valid", "same", "full"):
        decline()
    if len(a) < width or not np.isfinite(v).all():  # padding times infinity would be NaN
        return called(routine, a, v, mode)
    ends = {"valid": (0, 0), "same": (width // 2, (width - 1) // 2), "full": (width - 1, width - 1)}[mode]
    padded = np.asarray(a, kind) if mode == "valid" else np.pad(np.asarray(a, kind), ends)
    weights = np.asarray(v[::-1] if routine is np.convolve else v, kind)
    with np.errstate(all="ignore"):  # NumPy sums outside of any ufunc, so it gives no warnings
        return weights @ sliding_window_view(padded, len(padded) - width + 1)


composite(np.convolve)(lambda a, v, mode="full": _slide(np.convolve, a, v, mode))
composite(np.correlate)(lambda a, v, mode="valid": _slide(np.correlate, a, v, mode))


def in_order(items: Any) -> Any:
    """For composites: the items sorted element by element. A NaN among them spreads to all."""
    return tuple(np.sort(items, axis=0))


@intrinsic(in_order)
def _sorting_network(t: Tracer, items: tuple[Any, ...]) -> tuple[Any, ...]:
    """Batcher's merge exchange."""
    values, count = list(items), len(items)
    top = p = 1 << max((count - 1).bit_length() - 1, 0)
    while p:
        q, r, distance = top, 0, p
        while distance:
            for i in (i for i in range(count - distance) if i & p == r):
                pair = values[i], values[i + distance]
                values[i], values[i + distance] = (
                    elementwise.apply(f, *pair) for f in (np.minimum, np.maximum)
                )
            distance, q, r = q - p, q // 2, p
        p //= 2
    return tuple(values)


@composite(np.median)
def _median(a: Any, axis: Any = None) -> Any:
    a = np.asarray(a)
    axes = tuple(range(a.ndim)) if axis is None else normalize_axis_tuple(constant(axis), a.ndim)
    if (
        a.dtype.kind not in "iuf"
        or not 0 < len(axes) <= 2
        or any(constant_or_none(a.shape[k]) is None for k in axes)
    ):
        decline()
    front = np.moveaxis(a, axes, tuple(range(len(axes))))
    rows, columns = front.shape[0], front.shape[1] if len(axes) == 2 else 1
    if not 2 <= rows * columns <= _FEW:
        decline()
    items = in_order(tuple(_items(front, len(axes))))
    kind, middle = a.dtype if a.dtype.kind == "f" else np.dtype(float), len(items) // 2
    upper = items[middle].astype(kind) + 0
    return upper if len(items) % 2 else (items[middle - 1].astype(kind) + upper) / 2


def _items(front: Any, depth: Any) -> Any:
    rows = [front[k] for k in tuple(range(front.shape[0]))]
    return rows if depth == 1 else [item for row in rows for item in _items(row, 1)]
