"""How far the results of compiled code are from NumPy's."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

ROUNDING_ULP = 1024  # errors of a few ULP in each op add up to this over a long computation
_NUMBERS = (np.ndarray, np.generic, int, float, complex)


@dataclass(frozen=True)
class Difference:
    """The worst difference in one result. Any difference in type, shape or integers is infinitely many ULP."""

    name: str
    ulp: float = 0.0  # at the size of each element, so huge for one that is nearly zero
    absolute: float = 0.0
    relative: float = 0.0  # to the largest element
    is_rounding: bool = True  # whether rounding in another order explains it


def _magnitudes(array: np.ndarray) -> np.ndarray:
    return np.abs(array[np.isfinite(array)])


def sum_of_magnitudes(thing: Any) -> float:
    """The error bound of a sum is in proportion to this, however small the sum itself comes out."""
    if isinstance(thing, (dict, list)):
        items = thing.values() if isinstance(thing, dict) else thing
        return max(map(sum_of_magnitudes, items), default=0.0)
    is_inexact = isinstance(thing, np.ndarray) and thing.dtype.kind in "fc"
    return float(_magnitudes(thing).sum(dtype=np.float64)) if is_inexact else 0.0


def compare(name: str, ours: Any, numpys: Any, summed: float = 0.0) -> Iterator[Difference]:
    """One record for each number or array in a result. `summed` is the size of what may have been added up."""
    if isinstance(ours, dict) and isinstance(numpys, dict) and ours.keys() == numpys.keys():
        for key in ours:
            yield from compare(f"{name}[{key!r}]", ours[key], numpys[key], summed)
    elif isinstance(ours, list) and isinstance(numpys, list) and len(ours) == len(numpys):
        for at, pair in enumerate(zip(ours, numpys)):
            yield from compare(f"{name}[{at}]", *pair, summed)
    elif isinstance(ours, _NUMBERS) and isinstance(numpys, _NUMBERS):
        with np.errstate(all="ignore"):
            difference = _compare_arrays(name, np.asarray(ours), np.asarray(numpys), summed)
        yield difference
    elif any(isinstance(thing, (dict, list, *_NUMBERS)) for thing in (ours, numpys)):
        yield Difference(name, math.inf, math.inf, math.inf, False)


def compare_all(ours: dict[Any, Any], numpys: dict[Any, Any], summed: float = 0.0) -> Iterator[Difference]:
    """The results that two runs both have. Each key ends in the result's name."""
    return (d for key in ours if key in numpys for d in compare(key[-1], ours[key], numpys[key], summed))


def _compare_arrays(name: str, ours: np.ndarray, numpys: np.ndarray, summed: float) -> Difference:
    unlike = Difference(name, math.inf, math.inf, math.inf, False)
    if (ours.dtype, ours.shape) != (numpys.dtype, numpys.shape):
        return unlike
    differ = (ours != numpys) & ((ours == ours) | (numpys == numpys))
    if not np.any(differ):
        return Difference(name)
    a, b = ours[differ], numpys[differ]
    if ours.dtype.kind not in "fc" or not np.isfinite(gaps := np.abs(a - b)).all():
        return unlike
    absolute, largest = float(gaps.max()), float(_magnitudes(numpys).max())
    ulp = float(np.max(gaps / np.spacing(np.maximum(np.abs(a), np.abs(b)))))
    allowed = float(np.finfo(ours.dtype).eps) * max(ROUNDING_ULP * largest, summed)
    return Difference(name, ulp, absolute, absolute / largest if largest else math.inf, absolute <= allowed)
