"""One way to run a workload in some framework, and the check of its answers."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..compare import Mismatch, Reference
from ..workloads import Workload
from ..workloads.registry import Args, Array, Rng

# Looser than what jitlens is held to: the peers have their own `exp`, and may sum in any order.
RELATIVE_ERROR = {np.dtype(np.float32): 1e-4, np.dtype(np.float64): 1e-9}
# Such rounding now and then moves a truncated value or a nearest neighbour.
SHARE_OF_INTEGERS = 1e-3
SEEDS = 8
DEVIATIONS = 6
# Starts the name of a form written by hand for a peer that also takes the source as it is.
REWRITTEN = "rewritten"


@dataclass(frozen=True)
class Form:
    name: str
    call: Callable[..., Any]
    # Turns NumPy's arguments into the framework's own, outside the timed call.
    prepare: Callable[[Args], Args] = tuple
    # Without mutable arrays, the call returns its result followed by the arguments that NumPy writes to.
    functional: bool = False
    own_random_stream: bool = False


def leaves(value: Any) -> Iterator[Array]:
    """The numbers in a value, whatever holds them."""
    if isinstance(value, tuple | list):
        for item in value:
            yield from leaves(item)
    elif isinstance(value, dict):
        yield from leaves([value[key] for key in sorted(value)])
    elif hasattr(value, "__array__") or np.isscalar(value):
        yield np.asarray(value)
    elif value is not None and not isinstance(value, Rng):
        yield from leaves(vars(value))


def _check_leaf(actual: Array, expected: Array, place: int) -> None:
    if actual.shape != expected.shape or (expected.ndim and actual.dtype != expected.dtype):
        shown = f"{actual.dtype}{list(actual.shape)}, expected {expected.dtype}{list(expected.shape)}"
        raise Mismatch(f"value {place} is {shown}")
    if expected.dtype.kind in "fc":
        error = RELATIVE_ERROR[np.finfo(expected.dtype).dtype]
        typical = np.sqrt(np.mean(np.abs(expected[np.isfinite(expected)]) ** 2))
        wrong, allowed = ~np.isclose(actual, expected, error, error * typical, equal_nan=True), 0.0
    else:
        wrong, allowed = actual != expected, SHARE_OF_INTEGERS * expected.size
    if wrong.sum() > allowed:
        raise Mismatch(f"value {place}: {wrong.sum()} of {wrong.size} elements differ")


def check_values(form: Form, result: Any, args: Args, reference: Reference) -> None:
    """Compare the result and the written arguments with NumPy's, by value, shape and dtype."""

    def written(values: Args) -> list[Any]:
        return [value for value, changed in zip(values, reference.written) if changed]

    actual = list(leaves(result if form.functional else (result, written(args))))
    expected = list(leaves((reference.result, written(reference.args))))
    if len(actual) != len(expected):
        raise Mismatch(f"{len(actual)} values, expected {len(expected)}")
    for place, pair in enumerate(zip(actual, expected)):
        _check_leaf(*pair, place)


def check_distribution(result: Any, workload: Workload, size: str) -> None:
    """With other random numbers, a result has to lie within the spread of NumPy's over several seeds."""

    def sample(seed: int) -> list[Array]:
        args = [np.random.default_rng(seed) if isinstance(a, Rng) else a for a in workload.inputs(size)]
        return list(leaves(workload.function(*args)))

    for actual, samples in zip(leaves(result), zip(*map(sample, range(SEEDS)))):
        mean, deviation = np.mean(samples, axis=0), np.std(samples, axis=0, ddof=1)
        if not np.all(np.abs(actual - mean) <= DEVIATIONS * deviation):
            raise Mismatch(f"{actual} is too far from NumPy's {mean} ± {deviation}")
