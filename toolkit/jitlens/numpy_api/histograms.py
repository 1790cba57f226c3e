"""Counting into bins, as one pass that scatters."""

from __future__ import annotations

from typing import Any

import numpy as np

from jitlens.ir.graph import Value
from jitlens.numpy_api.arguments import constant, decline, size
from jitlens.numpy_api.library import called
from jitlens.numpy_api.searching import as_table, count_before, is_sorted, picked, require_table
from jitlens.ops import effects, indexing, numbers
from jitlens.tracing import operators
from jitlens.tracing.rules import composite, intrinsic
from jitlens.tracing.tracer import Tracer

_UNSIGNED = (None, np.uint8, np.uint16, None, np.uint32, None, None, None, np.uint64)  # by size
_NO_WEIGHTS = np.bincount(np.zeros(0, int), np.zeros(0)).dtype  # NumPy sums no weights as integers


def add_at(array: Any, positions: Any, values: Any) -> None:
    """For composites: `np.add.at`, where the positions are known to be in bounds."""
    np.add.at(array, positions, values)


def require(holds: Any, message: str) -> None:
    """For composites: a check, which unlike a branch can move out of a loop."""
    if not holds:
        raise ValueError(message)


@intrinsic(add_at)
def _add_at(t: Tracer, array: Value, positions: Value, values: Any) -> None:
    indexing.write(indexing.Selection(array, None, {0: positions}), values, np.add)


@intrinsic(require)
def _require(t: Tracer, holds: Any, message: str) -> None:
    effects.check(numbers.convert(bool, operators.truth(t, holds)), lambda: ValueError(message))


def _count(counts: Any, positions: Any, weights: Any) -> None:
    if weights is None:
        add_at(counts, positions, 1)
    else:
        with np.errstate(all="ignore"):  # NumPy sums weights outside of any ufunc, so it gives no warnings
            add_at(counts, positions, weights.reshape(-1))


@composite(np.bincount)
def _bincount(x: Any, /, weights: Any = None, minlength: Any = 0) -> Any:
    x = np.asarray(x)
    if (
        x.ndim != 1
        or x.dtype.kind not in "biu"
        or x.dtype == np.uint64
        or not isinstance(minlength, (int, np.integer))
    ):
        decline()
    if weights is not None:
        weights = np.asarray(weights)
        if weights.ndim != 1 or weights.dtype.kind == "c":
            decline()
        require(len(weights) == len(x), "The weights and list don't have the same length.")
    require(minlength >= 0, "'minlength' must not be negative")
    if weights is not None and len(x) == 0:
        return np.zeros(size(int(minlength)), _NO_WEIGHTS)
    x, length = x.astype(np.uint8) if x.dtype.kind == "b" else x, size(int(minlength))
    if x.dtype.kind == "i" or length <= np.iinfo(x.dtype).max:
        # Seen as unsigned, a negative element is the largest, so one pass finds both.
        largest = x.astype(_UNSIGNED[x.itemsize]).max(initial=0).astype(x.dtype)
        require(largest >= 0, "'list' argument must have no negative elements")
        length = max(int(largest) + (len(x) > 0), length)
    counts = np.zeros(length, np.intp if weights is None else float)
    _count(counts, x, weights)
    return counts


def _normalized(counts: Any, edges: Any, density: Any) -> Any:
    return counts / np.diff(edges).astype(float) / counts.sum() if constant(density) else counts.copy()


def _bin_of(a: Any, edges: Any) -> Any:
    """One more than the bin, so that the first and the last position are for what lies outside."""
    return count_before(edges, a, "right") - (a == edges[-1])


@composite(np.histogram)
def _histogram_by_edges(a: Any, bins: Any, range: Any = None, density: Any = None) -> Any:
    require_table(edges := as_table(bins), a)
    if not is_sorted(edges):
        return called(np.histogram, a, edges, None, constant(density))
    counts = np.zeros(len(edges) + 1, np.intp)
    _count(counts, _bin_of(a.reshape(-1), edges), None)
    return _normalized(counts[1:-1], edges, density), edges


@composite(np.histogram2d)
def _histogram2d(x: Any, y: Any, bins: Any = 10, range: Any = None, *, weights: Any = None) -> Any:
    counts = (bins, bins) if type(bins) is int else bins
    given = (x, y) if weights is None else (x, y, weights)
    if not all(isinstance(a, np.ndarray) and a.ndim == 1 and a.dtype == np.float64 for a in given):
        decline()
    if not isinstance(counts, (tuple, list)) or len(counts) != 2 or not all(type(n) is int for n in counts):
        decline()
    if range is not None and (not isinstance(range, (tuple, list)) or len(range) != 2):
        decline()
    require(all([len(a) == len(x) for a in given]), "x, y and the weights must have the same length.")
    edges = [
        _even_edges(a, size(n), None if range is None else range[k])
        for k, (a, n) in enumerate(zip((x, y), counts))
    ]
    for a, own in zip((x, y), edges):
        require_table(own, a)
    totals = np.zeros((len(edges[0]) + 1, len(edges[1]) + 1), np.intp if weights is None else float)
    _count(totals.reshape(-1), _bin_of(x, edges[0]) * totals.shape[1] + _bin_of(y, edges[1]), weights)
    return totals[1:-1, 1:-1].astype(float), edges[0], edges[1]


def _limits(a: Any, range: Any) -> Any:
    if range is not None:
        if len(range) != 2 or not all(isinstance(end, (int, float)) for end in range):
            decline()
        low, high = np.float64(range[0]), np.float64(range[1])
        require(not low > high, "max must be larger than min in range parameter.")
    else:
        low, high = (a.min(), a.max()) if a.size else (np.float64(0), np.float64(1))
    require(np.isfinite(low) & np.isfinite(high), "the range of the histogram is not finite")
    if low == high:
        low, high = low - 0.5, high + 0.5
    return low, high


def _even_edges(a: Any, bins: Any, range: Any) -> Any:
    require(bins >= 1, "`bins` must be positive, when an integer")
    low, high = _limits(a, range)
    return np.linspace(low, high, bins + 1)


@composite(np.histogram)
def _histogram(a: Any, bins: Any = 10, range: Any = None, density: Any = None, weights: Any = None) -> Any:
    """Equal bins: a guess by division, corrected against the edges because it can be off by one."""
    a = np.asarray(a)
    if (
        type(bins) is not int
        or (a.dtype != np.float64 and a.dtype.itemsize > 4)
        or a.dtype.kind in "bc"
        or a.dtype == np.float32
    ):
        decline()
    if weights is not None:
        weights = np.asarray(weights)
        if weights.dtype != np.float64 or weights.ndim != a.ndim:
            decline()
        require(weights.shape == a.shape, "weights should have the same shape as a.")
    bins, a = size(bins), a.reshape(-1).astype(float)
    require(bins >= 1, "`bins` must be positive, when an integer")
    low, high = _limits(a, range)
    edges = np.linspace(low, high, bins + 1)
    require((edges[:-1] < edges[1:]).all(), "Too many bins for data range. Cannot create finite-sized bins.")
    inside = (a >= low) & (a <= high)
    a = np.where(inside, a, low)
    guess = np.clip(
        ((a - low) / (high - low) * bins).astype(np.int32 if bins < 2**31 else np.intp), 0, bins - 1
    )
    position = guess - (a < picked(edges, guess)) + ((a >= picked(edges[1:], guess)) & (guess != bins - 1))
    counts = np.zeros(bins + 1, np.intp if weights is None else float)  # the last is for what lies outside
    _count(counts, np.where(inside, position, bins), weights)
    return _normalized(counts[:-1], edges, density), edges
