"""Decide whether another implementation of a workload did what NumPy does."""

import copy
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from .workloads.registry import Args, Array

# In units of the dtype's epsilon: about 1e-5 and 1e-12. Regrouped sums and the last bits of `exp` feed
# back through iterations; double precision can afford the margin that the longest of those need.
TOLERANCE = {np.dtype(np.float32): 100, np.dtype(np.float64): 4000}


class Mismatch(AssertionError):
    """A result or an argument differs from NumPy's."""


def _array_difference(actual: Array, expected: Array, exact: bool) -> str | None:
    if actual.dtype != expected.dtype:
        return f"dtype {actual.dtype}, expected {expected.dtype}"
    if actual.shape != expected.shape:
        return f"shape {actual.shape}, expected {expected.shape}"
    wrong = np.asarray(actual != expected)
    if expected.dtype.kind in "fc" and wrong.any():
        wrong &= ~(np.isnan(actual) & np.isnan(expected))
        finite = np.isfinite(expected)
        if not exact and finite.any():
            info = np.finfo(expected.dtype)
            size = np.abs(expected)
            # A sum that cancels keeps the error of its terms, for which the typical element stands in.
            # The largest element would be too lenient: it would hide errors in all the small ones.
            allowed = TOLERANCE.get(info.dtype, 4) * info.eps * (size + size[finite].mean(dtype=np.float64))
            with np.errstate(all="ignore"):
                wrong &= ~(finite & (np.abs(actual - expected) <= allowed))
    if not wrong.any():
        return None
    first = tuple(int(i) for i in np.unravel_index(wrong.argmax(), wrong.shape))
    values = f"{actual[first].item()!r}, expected {expected[first].item()!r}"
    return f"{wrong.sum()} of {wrong.size} differ, first at {first}: {values}" if first else values


def differences(actual: Any, expected: Any, path: str = "value", *, exact: bool = False) -> Iterator[str]:
    """Describe each place where two values differ, looking into containers, objects and generators."""
    if type(actual) is not type(expected):
        yield f"{path}: type {type(actual).__name__}, expected {type(expected).__name__}"
    elif isinstance(expected, np.ndarray | np.generic | float | complex):
        if problem := _array_difference(np.asarray(actual), np.asarray(expected), exact):
            yield f"{path}: {problem}"
    elif isinstance(expected, tuple | list):
        if len(actual) != len(expected):
            yield f"{path}: length {len(actual)}, expected {len(expected)}"
        for i, (a, e) in enumerate(zip(actual, expected)):
            yield from differences(a, e, f"{path}[{i}]", exact=exact)
    elif isinstance(expected, dict):
        if list(actual) != list(expected):
            yield f"{path}: keys {list(actual)}, expected {list(expected)}"
        else:
            for key in expected:
                yield from differences(actual[key], expected[key], f"{path}[{key!r}]", exact=exact)
    elif isinstance(expected, np.random.Generator):
        yield from differences(actual.bit_generator.state, expected.bit_generator.state, f"{path}.state")
    elif hasattr(expected, "__dict__"):
        yield from differences(vars(actual), vars(expected), f"vars({path})", exact=exact)
    elif actual != expected:
        yield f"{path}: {actual!r}, expected {expected!r}"


def identical(a: Any, b: Any) -> bool:
    return next(differences(a, b, exact=True), None) is None


class Reference:
    """What plain NumPy returns for some inputs, and what it leaves in them."""

    def __init__(self, function: Callable[..., Any], inputs: Args) -> None:
        self.args = copy.deepcopy(inputs)
        self.result = function(*self.args)
        self.written = [not identical(after, before) for after, before in zip(self.args, inputs)]

    @property
    def mutates(self) -> bool:
        return any(self.written)

    def check(self, result: Any, args: Args) -> None:
        """Raise `Mismatch` unless another call's result, and its arguments afterwards, agree."""
        problems = list(differences(result, self.result, "result"))
        for i, (actual, expected, written) in enumerate(zip(args, self.args, self.written, strict=True)):
            # Rounding excuses nothing in an argument that NumPy left alone.
            problems += differences(actual, expected, f"args[{i}]", exact=not written)
        if problems:
            raise Mismatch("; ".join(problems))
