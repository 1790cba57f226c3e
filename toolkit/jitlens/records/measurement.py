"""Times the regions of a Trace against plain NumPy, and compares their results."""

from __future__ import annotations

import ctypes
import math
import statistics
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from jitlens.records.replay import Replay

if TYPE_CHECKING:
    from jitlens.records.trace import Region, Trace

_MAX_RUNS = 200


@dataclass(frozen=True)
class RegionTiming:
    """Seconds for one call, in each of several runs."""

    region: Region
    numpy: list[float]
    compiled: list[float]
    max_ulp: float | None
    stopped: bool = False  # plain NumPy did not finish in time


@dataclass(frozen=True)
class Measurement:
    """Medians, weighted by each region's number of calls. Time in Python counts on both sides."""

    timings: list[RegionTiming]
    unmeasured: list[
        tuple[Region, str]
    ]  # with the reason; each counts on both sides with its time in the run
    python_seconds: float
    compile_seconds: float

    def _total(self, side: str) -> float:
        measured = sum(statistics.median(getattr(t, side)) * t.region.calls for t in self.timings)
        return measured + self.python_seconds + sum(region.seconds for region, _ in self.unmeasured)

    @property
    def numpy_seconds(self) -> float:
        return self._total("numpy")

    @property
    def seconds(self) -> float:
        return self._total("compiled")

    @property
    def speedup(self) -> float:
        return self.numpy_seconds / self.seconds if self.seconds else 1.0

    @property
    def is_lower_bound(self) -> bool:
        """Whether plain NumPy was stopped, so that the true speed-up is greater."""
        return any(timing.stopped for timing in self.timings)

    @property
    def max_ulp(self) -> float | None:
        """The largest difference from NumPy's results in units in the last place. None if nothing was compared."""
        return max((t.max_ulp for t in self.timings if t.max_ulp is not None), default=None)

    def __repr__(self) -> str:
        return f"<Measurement: {'at least ' * self.is_lower_bound}{self.speedup:.3g}x NumPy, max_ulp={self.max_ulp}>"


class _TimeIsUp(BaseException):
    pass


@contextmanager
def _time_limit(seconds: float) -> Iterator[None]:
    thread, lock = ctypes.c_ulong(threading.get_ident()), threading.Lock()
    interrupt = ctypes.pythonapi.PyThreadState_SetAsyncExc
    timer = threading.Timer(
        seconds, lambda: lock.acquire(blocking=False) and interrupt(thread, ctypes.py_object(_TimeIsUp))
    )
    timer.start()
    try:
        yield
    finally:
        timer.cancel()
        if not lock.acquire(blocking=False):  # the exception is on its way, and has to arrive here
            timer.join()
            interrupt(thread, None)


def _time(
    replay: Replay, run: Callable[[], Any], seconds: float, is_plain: bool
) -> tuple[list[float], dict[Any, Any]]:
    times: list[float] = []
    deadline = time.perf_counter() + seconds
    while not times or (time.perf_counter() < deadline and len(times) < _MAX_RUNS):
        replay.reset()
        started = time.perf_counter()
        result = run()
        times.append(time.perf_counter() - started)
        if len(times) == 1:
            outcome = _frozen(replay.outcome(result, is_plain))
        del result
    return times[1:] or times, outcome


def _frozen(thing: Any) -> Any:
    if isinstance(thing, dict):
        return {key: _frozen(value) for key, value in thing.items()}
    if isinstance(thing, (tuple, list)):
        return [_frozen(item) for item in thing]
    return thing.copy() if isinstance(thing, np.ndarray) else thing


def ulp_distance(a: Any, b: Any) -> float:
    """How many floating-point numbers apart two results are, at worst. Any other difference is infinite."""
    if isinstance(a, dict) and isinstance(b, dict):
        return max((ulp_distance(a[key], b[key]) for key in a.keys() & b.keys()), default=0)
    if isinstance(a, list) and isinstance(b, list):
        return max(map(ulp_distance, a, b), default=0) if len(a) == len(b) else math.inf
    if not isinstance(a, (np.ndarray, np.generic, int, float, complex)):
        return 0
    a, b = np.asarray(a), np.asarray(b)
    if (a.dtype, a.shape) != (b.dtype, b.shape):
        return math.inf
    if a.dtype.kind not in "fc":
        return 0 if np.array_equal(a, b) else math.inf
    differ = (a != b) & ~(np.isnan(a) & np.isnan(b))
    a, b = a[differ], b[differ]
    steps = np.abs(a - b) / np.spacing(np.maximum(np.abs(a), np.abs(b)))
    return float(np.max(np.nan_to_num(steps, nan=math.inf, posinf=math.inf), initial=0))


def _measure_region(region: Region, seconds: float, limit: float) -> RegionTiming | str:
    replay = region.replay
    if isinstance(replay, str):
        return replay
    if (variant := replay.variant(region.variant.options)) is None:
        return "it changes an object that cannot be copied"
    with replay.isolated():
        if replay.baseline is None:
            plain = replay.plain()
            try:
                with _time_limit(limit + seconds):
                    replay.baseline = _time(replay, plain, seconds, True)
            except _TimeIsUp:
                replay.baseline = [limit], None
        replay.reset()
        before = replay.outcome(None, False)
        times, outcome = _time(replay, replay.compiled(variant), seconds, False)
        baseline, expected = replay.baseline
        # A variable that nothing reads later is not assigned by compiled code.
        assigned = {
            key: value
            for key, value in outcome.items()
            if not isinstance(key, tuple) or not _is_same(value, before[key])
        }
        return RegionTiming(
            region,
            baseline,
            times,
            None if expected is None else ulp_distance(assigned, expected),
            expected is None,
        )


def _is_same(after: Any, before: Any) -> bool:
    return after is before or (isinstance(after, np.ndarray) and ulp_distance(after, before) == 0)


def measure(trace: Trace, seconds: float, limit: float) -> Measurement:
    share = seconds / max(2 * len(trace.regions), 1)
    results = [(region, _measure_region(region, share, limit)) for region in trace.regions]
    timings = [result for _, result in results if isinstance(result, RegionTiming)]
    unmeasured = [(region, result) for region, result in results if isinstance(result, str)]
    return Measurement(timings, unmeasured, trace.python_seconds, trace.compile_seconds)
