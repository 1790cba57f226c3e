"""The speed-up of one region against the size of its inputs."""

from __future__ import annotations

import itertools
import math
import operator
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

from jitlens import settings
from jitlens.records import budget, profile, replay
from jitlens.records.measurement import Measurement
from jitlens.records.replay import CannotReplay, Replay

if TYPE_CHECKING:
    from jitlens.records.trace import Region, Trace

_FIRST, _LAST = 4, 2**24
_SECONDS, _LIMIT = 0.05, 2.0  # for each size
# Without given sizes, it ends before the size at which NumPy's time or memory would pass these.
_MOST_SECONDS, _MOST_BYTES = 0.5, 192 * 2**20


@dataclass(frozen=True)
class Sweep:
    traces: dict[int, Trace]  # by size, each with its own copy of the inputs
    measurements: dict[int, Measurement]
    skipped: dict[int, str]  # with the reason

    @property
    def speedups(self) -> dict[int, float]:
        return {size: m.speedup for size, m in self.measurements.items() if m.timings}

    @property
    def crossovers(self) -> list[float]:
        """The sizes at which the lead changes between NumPy and jitlens, interpolated on log scales."""
        points = [(math.log(size), math.log(speedup)) for size, speedup in self.speedups.items()]
        return [
            math.exp(a + (b - a) * before / (before - after))
            for (a, before), (b, after) in itertools.pairwise(points)
            if (before < 0) != (after < 0)
        ]

    @property
    def snapshot_bytes(self) -> int:
        return sum(trace.snapshot_bytes for trace in self.traces.values())

    def with_options(self, **changes: Any) -> Sweep:
        """Measured again on the same copies. The function that made the inputs is not called again."""
        traces = {size: trace.with_options(**changes) for size, trace in self.traces.items()}
        return Sweep(traces, {size: _measure(size, trace) for size, trace in traces.items()}, self.skipped)

    def __repr__(self) -> str:
        return f"<Sweep: {', '.join(f'{size:,}: {speedup:.3g}x' for size, speedup in self.speedups.items())}>"


def _measure(size: int, trace: Trace) -> Measurement:
    budget.begin(f"Measuring size {size:,}")
    return trace.measure(_SECONDS, _LIMIT)


def _bytes(found: Sweep, size: int) -> int:
    """The inputs and their copy, and NumPy's temporaries, which broadcasting can make far larger."""
    temporaries = profile.peak_bytes(found.measurements[size], _LIMIT, of_numpy=True) or 0
    return 2 * found.traces[size].snapshot_bytes + temporaries


def _growing(found: Sweep) -> Iterator[int]:
    """Each size follows from how the last step made time and memory grow, since it may be the edge of a cube."""
    size = _FIRST
    while size <= _LAST:
        yield size
        if size not in found.traces and (found.traces or len(found.skipped) > 3):
            return
        recent, step = list(found.traces)[-2:], 4
        if len(recent) == 2:
            times = [found.measurements[n].numpy_seconds / _MOST_SECONDS for n in recent]
            memory = [_bytes(found, n) / _MOST_BYTES for n in recent]
            powers = [math.log(max(b / (a or 1), 1), recent[1] / recent[0]) for a, b in (times, memory)]
            step = 2 if max(powers) > 1.5 else 4
            if any(costs[1] * step**power > 1 for costs, power in zip((times, memory), powers)):
                return
        size *= step


def sweep(trace: Trace, region: Region, make: Callable[[int], Any], sizes: Iterable[int] | None) -> Sweep:
    if not callable(make):
        raise TypeError(
            f"A sweep needs a function that makes the inputs for a size, not {type(make).__name__}."
        )
    if not isinstance(region.replay, Replay):
        raise ValueError(f"This code cannot be measured at other sizes, because {region.replay}.")
    given = None if sizes is None else sorted(set(map(operator.index, sizes)))
    if given is not None and min(given, default=0) < 1:
        raise ValueError(f"The sizes of a sweep have to be positive integers, not {given}.")
    found = Sweep({}, {}, {})
    for size in given or _growing(found):
        with settings.watching(None, {}):
            inputs = make(size)
        try:
            room = replay.SNAPSHOT_BYTES - found.snapshot_bytes
            variant, copies = region.replay.with_inputs(inputs, region.variant.options, room)
        except CannotReplay as reason:
            found.skipped[size] = str(reason)
            continue
        one = replace(region, variant=variant, replay=copies, recompiles=[], calls=1, seconds=0.0)
        found.traces[size] = replace(trace, result=None, regions=[one], python_lines=[], python_seconds=0.0)
        found.measurements[size] = measured = _measure(size, found.traces[size])
        found.skipped.update((size, why) for _, why in measured.unmeasured)
    return found
