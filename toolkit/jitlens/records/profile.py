"""Where the time and the memory go: by line of source, for plain NumPy and for compiled code."""

from __future__ import annotations

import sys
import time
import tracemalloc
from collections import Counter, defaultdict
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from statistics import median
from types import FrameType
from typing import TYPE_CHECKING, Any

from jitlens.ir.graph import Op
from jitlens.records import budget, timeline, work
from jitlens.records.measurement import Measurement, RegionTiming
from jitlens.records.replay import CannotReplay, Replay
from jitlens.records.timeline import Timeline
from jitlens.records.work import SourceLine

if TYPE_CHECKING:
    from jitlens.records.trace import Region

_RUNS, _SECONDS = 7, 0.1
_MOST_OVERHEAD = 4e-7  # seconds that watching one line of Python can add


@dataclass
class LineTime:
    """Seconds in the whole run. A line that calls a helper does not have the time of the helper's lines."""

    numpy: float | None = None
    compiled: float | None = None
    is_estimate: bool = False  # `compiled` has a share of a kernel or loop that runs other lines too


@dataclass(frozen=True)
class Profile:
    lines: dict[SourceLine, LineTime]
    timelines: dict[Region, Timeline]
    is_complete: bool  # nothing ran out of time

    def by_op(self, region: Region) -> dict[Op, float]:
        """The seconds of the timed ops of a region's optimized graph, in one call."""
        ops, tasks = (
            list(region.optimized.walk()),
            self.timelines[region].tasks if region in self.timelines else [],
        )
        return {ops[t.position]: t.seconds for t in tasks if t.position is not None and t.position < len(ops)}

    def chrome_trace(self) -> dict[str, Any]:
        """One call of each region, in the JSON format of Perfetto and `chrome://tracing`."""
        events: list[dict[str, Any]] = []
        lanes: dict[str, int] = {}
        offset = 0.0

        def add(lane: str, name: str, kind: str, start: float, end: float, **details: Any) -> None:
            where = {"pid": 1, "tid": lanes.setdefault(lane, len(lanes))}
            times = {"ts": (offset + start) * 1e6, "dur": (end - start) * 1e6}
            events.append({"name": name, "cat": kind, "ph": "X", **where, **times, "args": details})

        for region, line in self.timelines.items():
            add("regions", region.name, "region", 0, line.seconds, line=region.location.line)
            for task in line.tasks:
                details = {"lines": sorted({n for _, n in task.shares})} | (
                    {} if task.bytes is None else {"bytes": task.bytes}
                )
                for start, end in task.spans:
                    add(task.device, task.name, task.kind, start, end, **details)
            offset += line.seconds
        names = [
            {"name": "thread_name", "ph": "M", "pid": 1, "tid": at, "args": {"name": lane}}
            for lane, at in lanes.items()
        ]
        return {"traceEvents": names + events, "displayTimeUnit": "ns"}


def _watched(run: Callable[[], Any], files: set[str]) -> tuple[dict[Any, float], Counter[Any]]:
    """The seconds on each line in one run of plain Python, and how often each was entered."""
    totals: dict[Any, float] = defaultdict(float)
    hits: Counter[Any] = Counter()
    clock, current, since = time.perf_counter, None, 0.0

    def on_line(frame: Any, event: str, _: Any) -> Any:
        nonlocal current, since
        totals[current] += clock() - since
        hits[current] += 1
        frame = frame.f_back if event == "return" else frame
        current, since = (frame.f_code.co_filename, frame.f_lineno), clock()
        return on_line

    def on_call(frame: FrameType, event: str, _: Any) -> Any:
        return on_line if frame.f_code.co_filename in files else None

    other = sys.gettrace()
    try:
        sys.settrace(on_call)
        run()
    finally:
        sys.settrace(other)
    return {line: seconds for line, seconds in totals.items() if line and line[0] in files}, hits


def _numpy_shares(timing: RegionTiming, replay: Replay, limit: float) -> dict[SourceLine, float] | None:
    if timing.stopped:
        return None
    files = {timing.region.location.file, *(file for file, _ in timing.region.lines)}
    runs: list[tuple[dict[Any, float], Counter[Any]]] = []
    run, deadline = replay.plain(), time.perf_counter() + _SECONDS
    budget.begin(f"Timing {replay.baseline_name} line by line", limit)
    with replay.isolated(), budget.time_limit(limit):
        while len(runs) < _RUNS and (not runs or time.perf_counter() < deadline):
            replay.reset()
            runs.append(_watched(run, files))
    if not runs:
        return None
    first, hits = runs[0]
    times = {line: min(totals.get(line, 0) for totals, _ in runs) for line in first}
    overhead = min(max(sum(times.values()) - median(timing.numpy), 0) / max(hits.total(), 1), _MOST_OVERHEAD)
    times = {line: max(seconds - overhead * hits[line], seconds / 20) for line, seconds in times.items()}
    total = sum(times.values())
    return {line: seconds / total for line, seconds in times.items()}


def _remembered(replay: Replay, key: Any, limit: float, find: Callable[[], Any]) -> Any:
    """None stands for running out of time, which only a higher limit can mend."""
    found, tried = replay.findings.get(key, (None, 0))
    if found is None and tried < limit:
        with suppress(CannotReplay):
            found = find()
        replay.findings[key] = found, limit
    return found


def _add_region(timing: RegionTiming, limit: float, lines: dict[SourceLine, LineTime]) -> tuple[Any, bool]:
    replay, options = timing.region.replay, timing.region.variant.options
    assert isinstance(replay, Replay)
    shares = _remembered(replay, "lines", limit, lambda: _numpy_shares(timing, replay, limit))
    for line, share in (shares or {}).items():
        lines[line].numpy = (lines[line].numpy or 0) + share * timing.numpy_seconds
    budget.begin("Timing each kernel")
    recorded = _remembered(
        replay, ("timeline", options), limit, lambda: timeline.record(replay, options, limit)
    )
    tasks = recorded.tasks if recorded else []
    busy = sum(task.seconds for task in tasks)
    # Without kernels or loops, all that is known is the time of the whole call.
    parts = (
        [(t.shares, t.seconds / busy) for t in tasks]
        if busy
        else [(work.shares(timing.region.optimized.body.ops), 1)]
    )
    for shared, part in parts:
        for line, share in shared.items():
            lines[line].compiled = (lines[line].compiled or 0) + share * part * timing.seconds
            lines[line].is_estimate |= len(shared) > 1 and part > 0.01
    return recorded, shares is not None and recorded is not None


def profile(measurement: Measurement, limit: float) -> Profile:
    """Clocks take time themselves, so what they show is scaled to the totals that `measurement` has."""
    lines: dict[SourceLine, LineTime] = defaultdict(LineTime)
    found = {timing.region: _add_region(timing, limit, lines) for timing in measurement.timings}
    timelines = {region: recorded for region, (recorded, _) in found.items() if recorded}
    return Profile(dict(lines), timelines, all(is_complete for _, is_complete in found.values()))


def _peak(replay: Replay, run: Callable[[], Any], limit: float) -> int | None:
    if tracemalloc.is_tracing():  # the user's own figures would be lost
        return None
    peak = None
    with replay.isolated():
        replay.reset()
        tracemalloc.start()
        try:
            with budget.time_limit(limit):
                before = tracemalloc.get_traced_memory()[0]
                run()
                peak = tracemalloc.get_traced_memory()[1] - before
        finally:
            tracemalloc.stop()
    return peak


def peak_bytes(measurement: Measurement, limit: float, *, of_numpy: bool = False) -> int | None:
    """The most host memory that any measured region holds at once, beside its inputs. None if that is not known."""
    budget.begin("Measuring memory")

    def of(timing: RegionTiming) -> int | None:
        replay, options = timing.region.replay, timing.region.variant.options
        assert isinstance(replay, Replay)
        if of_numpy and timing.stopped:
            return None
        key, run = (None, replay.plain()) if of_numpy else (options, replay.compiled(options))
        return _remembered(replay, ("peak", key), limit, lambda: _peak(replay, run, limit))

    peaks = [of(timing) for timing in measurement.timings]
    return None if None in peaks else max(filter(None, peaks), default=0)
