"""Check one workload against NumPy, then time it."""

import copy
import statistics
import time
import traceback
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

import jitlens

from .compare import Reference
from .workloads import Workload
from .workloads.registry import Args

SECONDS_PER_SIDE = 0.3
MIN_RUNS = 3
# BLAS threads keep spinning for a while after a product, and would take cores from whoever is timed next.
WARM_UP_SECONDS = 0.15


@dataclass
class Row:
    """One workload's figures, in seconds; None where a failure came first."""

    name: str
    field: str
    scalar_loop: bool
    whole: bool | None = None
    why_not_whole: str | None = None
    first_call: float | None = None
    numpy: float | None = None
    jitlens: float | None = None
    speedup: float | None = None
    error: str | None = None
    traceback: str | None = None


def checked_call(function: Callable[..., Any], inputs: Args, reference: Reference) -> float:
    """Call on a fresh copy of the inputs, compare with NumPy, and return the time of the call."""
    args = copy.deepcopy(inputs)
    start = time.perf_counter()
    result = function(*args)
    elapsed = time.perf_counter() - start
    reference.check(result, args)
    return elapsed


def call_times(
    function: Callable[..., Any], arguments: Callable[[], Args], seconds: float, min_runs: int
) -> list[float]:
    """Call again and again for about this long. Getting the arguments is not timed."""
    times: list[float] = []
    deadline = time.perf_counter() + seconds
    while len(times) < min_runs or time.perf_counter() < deadline:
        args = arguments()
        start = time.perf_counter()
        function(*args)
        times.append(time.perf_counter() - start)
    return times


def median_time(function: Callable[..., Any], inputs: Args, mutates: bool) -> float:
    def arguments() -> Args:
        return copy.deepcopy(inputs) if mutates else inputs

    call_times(function, arguments, WARM_UP_SECONDS, 1)
    return statistics.median(call_times(function, arguments, SECONDS_PER_SIDE, MIN_RUNS))


def measure(workload: Workload, size: str) -> Row:
    """A failure is recorded in the row, so that the workloads after it still run."""
    row = Row(workload.name, workload.field, workload.scalar_loop)
    try:
        inputs = workload.inputs(size)
        reference = Reference(workload.function, inputs)

        # Before the strict call, which might otherwise leave compiled code in a cache.
        compiled = jitlens.function(workload.function)
        row.first_call = checked_call(compiled, inputs, reference)
        # Warm calls are the ones timed, and they take another path than the call that traces.
        checked_call(compiled, inputs, reference)

        try:
            checked_call(jitlens.function(workload.function, strict=True), inputs, reference)
            row.whole = True
        except jitlens.TraceError as error:
            row.whole, row.why_not_whole = False, str(error)

        row.numpy = median_time(workload.function, inputs, reference.mutates)
        row.jitlens = median_time(compiled, inputs, reference.mutates)
        row.speedup = row.numpy / row.jitlens
    except Exception as error:
        row.error = f"{type(error).__name__}: {error}"
        row.traceback = traceback.format_exc()
    return row


def warm_up_compiler() -> None:
    """Keep the one-off start of LLVM out of the first workload's first-call time."""

    def increment(x: Any) -> Any:
        return x + 1.0

    jitlens.function(increment)(np.zeros(4))
    warm_up_heap()


def warm_up_heap() -> None:
    # Until glibc has seen a large block freed, it returns temporaries to the system, and NumPy pays for fresh
    # pages in every call. That would flatter jitlens, which makes few temporaries.
    np.empty(30 * 2**20, np.uint8)
