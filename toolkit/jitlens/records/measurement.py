"""Times the regions of a Trace against plain NumPy, and compares their results."""

from __future__ import annotations

import math
import time
from collections.abc import Callable
from dataclasses import dataclass
from statistics import median
from typing import TYPE_CHECKING, Any

import numpy as np

from jitlens.ir.graph import Trait
from jitlens.records import agreement, budget, uninitialized
from jitlens.records.agreement import Difference
from jitlens.records.replay import CannotReplay, Outcome, Replay

if TYPE_CHECKING:
    from jitlens.records.trace import Region, Trace

_MAX_RUNS = 200
_TOO_SLOW = "one call takes more than"
_TOO_LARGE = "it has so many ops that compiling it for the copies would take"
_MANY_OPS = 2000
_LEAST_LIMIT = 0.05  # seconds that plain NumPy gets for a region, after others have used up the time


@dataclass(frozen=True)
class RegionTiming:
    """Seconds for one call, in each of several runs."""

    region: Region
    numpy: list[float]
    compiled: list[float]
    weight: float  # how many such calls the run amounts to
    differences: list[Difference]
    stopped: bool = False  # plain NumPy did not finish in time

    @property
    def numpy_seconds(self) -> float:
        return median(self.numpy) * self.weight

    @property
    def seconds(self) -> float:
        return median(self.compiled) * self.weight


@dataclass(frozen=True)
class Measurement:
    """The time of the whole run, with NumPy and compiled. Time in Python counts on both sides."""

    timings: list[RegionTiming]
    unmeasured: list[tuple[Region, str]]  # with the reason
    python_seconds: float
    compile_seconds: float

    @property
    def shared_seconds(self) -> float:
        """What counts on both sides: Python, and the time that unmeasured regions took in the run."""
        return self.python_seconds + sum(region.seconds for region, _ in self.unmeasured)

    @property
    def numpy_seconds(self) -> float:
        return sum(timing.numpy_seconds for timing in self.timings) + self.shared_seconds

    @property
    def seconds(self) -> float:
        return sum(timing.seconds for timing in self.timings) + self.shared_seconds

    @property
    def baseline(self) -> str:
        """What the uncompiled code runs on: "NumPy", or for other arrays "eager ops" or "CuPy"."""
        replays = (timing.region.replay for timing in self.timings)
        return min(
            (replay.baseline_name for replay in replays if isinstance(replay, Replay)),
            key="NumPy".__eq__,
            default="NumPy",
        )

    def quartiles(self, side: str) -> tuple[float, float]:
        """The total for "numpy" or "compiled", with the lower and the upper quartile of each region's runs."""
        runs = [(sorted(getattr(timing, side)), timing.weight) for timing in self.timings]
        low, high = (sum(times[len(times) * k // 4] * weight for times, weight in runs) for k in (1, 3))
        return self.shared_seconds + low, self.shared_seconds + high

    @property
    def speedup(self) -> float:
        """NaN if there is compiled code, but none of it could be measured."""
        if not self.timings:
            return math.nan if self.unmeasured else 1.0
        return self.numpy_seconds / self.seconds

    @property
    def compiled_speedup(self) -> float:
        """The speed-up of the measured regions alone."""
        seconds = sum(timing.seconds for timing in self.timings)
        return sum(timing.numpy_seconds for timing in self.timings) / seconds if seconds else math.nan

    @property
    def runs_to_repay(self) -> int | None:
        """After how many runs the time saved exceeds the time spent on compiling. None if it never does."""
        saved = self.numpy_seconds - self.seconds
        return max(math.ceil(self.compile_seconds / saved), 1) if saved > 0 else None

    @property
    def is_lower_bound(self) -> bool:
        """Whether plain NumPy was stopped, so that the true speed-up is greater."""
        return any(timing.stopped for timing in self.timings)

    @property
    def ran_out_of_time(self) -> bool:
        """Whether a higher limit would tell more."""
        return self.is_lower_bound or any(
            why.startswith((_TOO_SLOW, _TOO_LARGE)) for _, why in self.unmeasured
        )

    @property
    def differences(self) -> list[Difference]:
        """One record for each result that was compared with NumPy's."""
        return [difference for timing in self.timings for difference in timing.differences]

    @property
    def max_ulp(self) -> float | None:
        """The largest difference from NumPy in units in the last place. None if nothing was compared."""
        return max((difference.ulp for difference in self.differences), default=None)

    @property
    def agrees(self) -> bool | None:
        """Whether rounding explains every difference from NumPy. None if nothing was compared."""
        return all(difference.is_rounding for difference in self.differences) if self.differences else None

    def __repr__(self) -> str:
        if self.unmeasured and not self.timings:
            return f"<Measurement: none, because {self.unmeasured[0][1]}>"
        bound = "at least " * self.is_lower_bound
        return f"<Measurement: {bound}{self.speedup:.3g}x {self.baseline}, max_ulp={self.max_ulp}>"


def _time(
    replay: Replay, run: Callable[[], Any], seconds: float, limit: float, is_plain: bool = False
) -> tuple[list[float], Outcome | None]:
    """The times of several runs, and what the first one produced: None if it was stopped."""
    times: list[float] = []
    outcome = None
    deadline = time.perf_counter() + seconds
    with budget.time_limit(limit + seconds):
        # The first run finds caches and the allocator cold, so it counts only if another is too dear.
        while not times or (
            len(times) < _MAX_RUNS
            and (time.perf_counter() < deadline or (len(times) < 3 and sum(times) < limit / 8))
        ):
            replay.reset()
            started = time.perf_counter()
            result = run()
            times.append(time.perf_counter() - started)
            if outcome is None:
                outcome = replay.outcome(result, is_plain)
            del result
    return times[1:] or times or [limit], outcome


def _differences(
    region: Region, replay: Replay, ours: Outcome, numpys: Outcome, limit: float
) -> list[Difference]:
    def compare(summed: float) -> list[Difference]:
        return list(agreement.compare_all(ours, numpys, summed))

    found = compare(0.0)
    if any(d.ulp > agreement.ROUNDING_ULP for d in found):
        ours = uninitialized.ignoring(replay, ours, numpys, limit)
        found = compare(0.0)
    if all(d.is_rounding for d in found) or not any(
        op.kind.has(Trait.REDUCTION) for op in region.traced.walk()
    ):
        return found
    replay.reset()
    return compare(agreement.sum_of_magnitudes([replay.arrays, numpys]))


def _is_huge(region: Region) -> bool:
    return sum(1 for _ in region.traced.walk()) > _MANY_OPS


def _measure_region(
    region: Region, replay: Replay, seconds: float, limit: float, left: float
) -> RegionTiming:
    if region.seconds > limit * region.calls:
        raise CannotReplay(f"{_TOO_SLOW} {limit:g} s even when compiled")
    budget.begin("Compiling")
    compiled = replay.compiled(region.variant.options)
    with replay.isolated():
        if replay.baseline is None or (replay.baseline[1] is None and replay.baseline[0][0] < left / 2):
            budget.begin(f"Timing {replay.baseline_name}", left)
            replay.baseline = _time(replay, replay.plain(), seconds, left, is_plain=True)
        baseline, expected = replay.baseline
        budget.begin("Timing the compiled code", seconds)
        times, outcome = _time(replay, compiled, seconds, limit)
        if outcome is None:
            raise CannotReplay(f"{_TOO_SLOW} {limit:g} s with these options")
        weight: float = region.calls
        if region.calls > 1 and region.work_varies:
            if replay.seconds is None:  # the run's own time is known only for the run's own options
                is_own = region.variant.options is replay.options
                own = times if is_own else _time(replay, replay.compiled(replay.options), seconds, limit)[0]
                replay.seconds = median(own)
            weight = max(region.seconds / replay.seconds, 1)
        differences = []
        if expected is not None and not region.is_unseeded:
            differences = _differences(region, replay, outcome, expected, limit)
    return RegionTiming(region, baseline, times, weight, differences, expected is None)


def _settle_the_heap() -> None:
    """Until glibc has seen a large block freed, it returns memory to the system early.

    Then either side may pay for fresh pages in every run, by the luck of the heap, which can triple its time.
    """
    np.empty(30 * 2**20, np.uint8)


def measure(trace: Trace, seconds: float, limit: float, compiling: float = math.inf) -> Measurement:
    """A huge region is left out if compiling it for the copies would take more than `compiling` seconds."""
    _settle_the_heap()
    timings, unmeasured = [], []
    share, deadline = seconds / max(2 * len(trace.regions), 1), time.perf_counter() + limit
    for region in trace.regions:
        if isinstance(region.replay, str):
            unmeasured.append((region, region.replay))
            continue
        if not region.replay.has_compiled and region.compile_seconds > compiling and _is_huge(region):
            unmeasured.append((region, f"{_TOO_LARGE} about {region.compile_seconds:.2g} s more"))
            continue
        left = max(deadline - time.perf_counter(), min(_LEAST_LIMIT, limit))
        try:
            timings.append(_measure_region(region, region.replay, share, limit, left))
        except CannotReplay as reason:
            unmeasured.append((region, str(reason)))
        except Exception as error:  # the user's code may have caught this in the real run
            unmeasured.append((region, f"running it again raised {type(error).__name__}: {error}"))
    return Measurement(timings, unmeasured, trace.python_seconds, trace.compile_seconds)
