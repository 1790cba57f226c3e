"""Times the user's statements with CuPy in place of NumPy, which is what they could do without a compiler."""

from __future__ import annotations

import time
from dataclasses import replace

from jitlens.cuda import baseline
from jitlens.records import budget
from jitlens.records.measurement import Measurement, RegionTiming
from jitlens.records.replay import CannotReplay, Replay

_RUNS, _SECONDS = 20, 0.3
_COMPILING = 20.0  # seconds that CuPy gets on top, to build its kernels in the first run


def gpu_of(measurement: Measurement) -> str | None:
    """The GPU to compare on. None if the code uses none, or does not start from NumPy's arrays."""
    placed = (timing.region for timing in measurement.timings if timing.region.variant.is_placed)
    used = (
        part.device for region in placed for part in region.plan.partitions if part.device.startswith("gpu")
    )
    return next(used, None) if measurement.baseline == "NumPy" else None


def _timed(timing: RegionTiming, gpu: str, limit: float) -> RegionTiming:
    replay = timing.region.replay
    assert isinstance(replay, Replay)
    if replay.may_draw:
        raise CannotReplay("it could advance CuPy's own generator")
    times: list[float] = []
    with replay.isolated(), budget.time_limit(limit + _COMPILING):
        while len(times) < 2 or len(times) < _RUNS and sum(times[1:]) < _SECONDS:
            replay.reset()
            run, started = baseline.prepared(replay.plain(), gpu), time.perf_counter()
            run()
            times.append(time.perf_counter() - started)
    if len(times) < 2:
        raise CannotReplay("it takes too long")
    return replace(timing, compiled=times[1:], differences=[])


def measure(measurement: Measurement, gpu: str, limit: float) -> Measurement:
    """The same measurement, with CuPy in the place of compiled code. Its data is on the GPU beforehand."""
    budget.begin("Timing plain CuPy")
    try:
        return replace(measurement, timings=[_timed(timing, gpu, limit) for timing in measurement.timings])
    except Exception as error:
        why = str(error) if isinstance(error, CannotReplay) else f"it raises {type(error).__name__}: {error}"
        return replace(measurement, timings=[], unmeasured=[(measurement.timings[0].region, why)])
