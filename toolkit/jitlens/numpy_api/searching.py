"""Looking numbers up in a sorted table, as a binary search without branches that fuses with what follows.

A table that turns out not to be sorted is left to NumPy, whose answer then depends on its own way of searching.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from jitlens.ir import access
from jitlens.ir.sizes import product
from jitlens.numpy_api.arguments import constant_or_none, decline
from jitlens.numpy_api.library import called
from jitlens.ops import indexing
from jitlens.tracing.rules import composite, intrinsic, pure

_LONGEST = 1 << 14  # a longer table leaves the cache, and NumPy gains more from keys that are in order


def picked(array: Any, positions: Any) -> Any:
    """For composites: `array[positions]`, where the positions are known to be in bounds."""
    return array[positions]


def likely_size(array: Any) -> int:
    """For composites: the size, or a guess at it if it is not known when compiling."""
    return array.size


def _halves(length: int) -> tuple[int, ...]:
    return (length // 2, *_halves(length - length // 2)) if length > 1 else ()


intrinsic(picked)(lambda t, array, positions: indexing.read(indexing.Selection(array, None, {0: positions})))
intrinsic(likely_size)(lambda t, array: access.estimate(product(array.shape)))
pure(_halves)


def require_table(table: Any, keys: Any) -> None:
    """Decline unless the table has a fixed length, and there are enough keys to repay checking its order."""
    if (
        not isinstance(table, np.ndarray)
        or table.ndim != 1
        or not isinstance(keys, np.ndarray)
        or not keys.ndim
    ):
        decline()
    if table.dtype.kind not in "iuf" or keys.dtype.kind not in "iuf" or constant_or_none(len(table)) is None:
        decline()
    if not 2 <= len(table) <= min(_LONGEST, 4 * likely_size(keys)):
        decline()


def as_table(table: Any) -> Any:
    return np.asarray(table) if isinstance(table, (list, tuple)) else table


def is_sorted(table: Any) -> Any:
    return (table[:-1] <= table[1:]).all()


def _is_before(item: Any, keys: Any, side: Any) -> Any:
    """NaN sorts last."""
    return ~(item >= keys) if side == "left" else ~(item > keys)


def last_before(table: Any, keys: Any, side: Any) -> Any:
    """The position of the last item that sorts before each key, or zero."""
    first, *halves = _halves(len(table))
    position = np.where(_is_before(table[first], keys, side), first, 0)
    for half in halves:
        position = np.where(_is_before(picked(table[half:], position), keys, side), position + half, position)
    return position


def count_before(table: Any, keys: Any, side: Any) -> Any:
    kind = np.result_type(table.dtype, keys.dtype)
    table, keys = np.asarray(table, kind), np.asarray(keys, kind, order="C")
    position = last_before(table, keys, side)
    return position + _is_before(picked(table, position), keys, side)


@composite(np.searchsorted, "ndarray.searchsorted")
def _searchsorted(a: Any, v: Any, side: Any = "left") -> Any:
    require_table(a := as_table(a), v)
    if side not in ("left", "right"):
        decline()
    return count_before(a, v, side) if is_sorted(a) else called(np.searchsorted, a, v, side)


@composite(np.digitize)
def _digitize(x: Any, bins: Any, right: Any = False) -> Any:
    require_table(bins := as_table(bins), x)
    if constant_or_none(right) is None:
        decline()
    return (
        count_before(bins, x, "left" if right else "right")
        if is_sorted(bins)
        else called(np.digitize, x, bins, right)
    )


@composite(np.interp)
def _interp(x: Any, xp: Any, fp: Any, left: Any = None, right: Any = None) -> Any:
    require_table(xp := as_table(xp), x)
    require_table(fp := as_table(fp), x)
    if len(xp) != len(fp) or not all(
        end is None or isinstance(end, float) or type(end) is int for end in (left, right)
    ):
        decline()
    x, xp, fp = np.asarray(x, float, order="C"), np.asarray(xp, float), np.asarray(fp, float)
    with np.errstate(all="ignore"):
        gaps = xp[1:] - xp[:-1]
        slopes = (fp[1:] - fp[:-1]) / gaps
        is_tame = (
            (gaps > 0) & (gaps < 1e300) & (np.abs(slopes) < 1e300) & (np.abs(fp[1:] - fp[:-1]) < 1e300)
        ).all()
    if not (is_tame & (np.abs(fp) < 1e300).all()):
        return called(np.interp, x, xp, fp, left, right)
    inside = np.clip(x, xp[0], xp[-1])
    at = last_before(xp, inside, "right")
    offset, start = inside - picked(xp, at), picked(fp, at)
    result = np.where(offset == 0, start, picked(np.append(slopes, 0.0), at) * offset + start)
    result = result if left is None else np.where(x < xp[0], float(left), result)
    return result if right is None else np.where(x > xp[-1], float(right), result)
