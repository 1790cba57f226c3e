"""All that one explorer has measured so far. The measuring itself is in `jitlens.records`."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

from jitlens.records import plain_cupy, profile
from jitlens.records.divergence import Divergence
from jitlens.records.measurement import Measurement, measure
from jitlens.records.sweep import Sweep
from jitlens.records.trace import Trace, defaults
from jitlens_widgets import naming

CUPY = "CuPy, data already on the GPU"
_SECONDS = 0.3  # less than `Trace.measure` takes by default, since the user is waiting
LIMIT, LONG_LIMIT = 2.0, 120.0  # seconds for which one run may go on: at first, and when the user asks


@dataclass(eq=False)
class Trial:
    """One set of options. What is None has not been asked for yet."""

    trace: Trace
    label: str
    measurement: Measurement | None = None
    divergence: Divergence | None = None
    diverges_from_numpy: bool = False  # rather than from the default options
    profile: profile.Profile | None = None
    peaks: tuple[int | None, int | None] | None = None  # bytes: NumPy's, and its own
    sweep: Sweep | None = None
    without: dict[str, Measurement] = field(default_factory=dict)  # by the pass that was left out
    drawings: dict[Any, str] = field(default_factory=dict)  # graphs in the DOT language

    @property
    def is_timed(self) -> bool:
        return self.measurement is not None and bool(self.measurement.timings)


class Study:
    def __init__(self, trace: Trace) -> None:
        self.limit = LIMIT
        self.tried: dict[str, Trial] = {}  # by label, in the order of trying
        self._sweep: Sweep | None = None
        self.switch_to(trace)

    @property
    def snapshot_bytes(self) -> int:
        return self.now.trace.snapshot_bytes + (self._sweep.snapshot_bytes if self._sweep else 0)

    @property
    def baseline(self) -> str:
        return self.now.measurement.baseline if self.now.measurement else "NumPy"

    @property
    def has_sweep(self) -> bool:
        return self._sweep is not None

    def switch_to(self, trace: Trace) -> None:
        self.now = Trial(trace, naming.label_of(trace))

    def release(self) -> None:
        """Let go of all snapshots."""
        self.now = Trial(Trace(None, [], [], self.now.trace.options), self.now.label)
        self.tried, self._sweep = {}, None

    def _measured(self, trace: Trace) -> Measurement:
        return measure(trace, _SECONDS, self.limit, compiling=self.limit / 2)

    def measure(self) -> None:
        now = self.now
        now.measurement, now.profile, now.peaks = self._measured(now.trace), None, None
        self.tried = self.tried | {now.label: now}  # a new dict, since another thread may be drawing the old
        if now.is_timed:
            now.divergence, now.diverges_from_numpy = now.trace.divergence(self.limit), False
            if now.divergence is None and now.measurement.agrees is False:
                now.diverges_from_numpy = True  # whose own ops the op-by-op executor runs
                now.divergence = now.trace.divergence(
                    self.limit, jit_compile=False, disable_meta_optimizer=True
                )

    def lengthen(self) -> None:
        """The longer limit stays only if this is not cancelled. Other options were set against a stopped NumPy."""
        limit, self.limit = self.limit, LONG_LIMIT
        try:
            self.measure()
        except BaseException:
            self.limit = limit
            raise
        self.tried = {self.now.label: self.now}

    def add_profile(self) -> Iterator[None]:
        """Like the other `add_` methods, this yields whenever it has something new to draw."""
        if self.now.profile is None and self.now.measurement is not None and self.now.is_timed:
            self.now.profile = profile.profile(self.now.measurement, self.limit)
            yield

    def add_op_by_op(self) -> Iterator[None]:
        """The bars for both executors, under the defaults."""
        if self.now.measurement is None or not self.now.is_timed or self.now.measurement.is_lower_bound:
            return
        usual = defaults(self.now.trace.options)
        for label, changes in ((naming.DEFAULT, {}), ("op by op", {"jit_compile": False})):
            if label not in self.tried:
                trace = self.now.trace.with_options(**usual | changes)
                self.tried = self.tried | {label: Trial(trace, label, self._measured(trace))}
                yield

    def add_cupy(self) -> Iterator[None]:
        measurement = self.now.measurement
        if measurement is not None and CUPY not in self.tried and (gpu := plain_cupy.gpu_of(measurement)):
            measured = plain_cupy.measure(measurement, gpu, self.limit)
            self.tried = self.tried | {CUPY: Trial(self.now.trace, CUPY, measured, peaks=(None, None))}
            yield

    def add_peaks(self) -> Iterator[None]:
        missing = [trial for trial in self.tried.values() if trial.is_timed and trial.peaks is None]
        for trial in missing:
            assert trial.measurement is not None
            of_numpy = profile.peak_bytes(trial.measurement, self.limit, of_numpy=True)
            trial.peaks = of_numpy, profile.peak_bytes(trial.measurement, self.limit)
        if missing:
            yield

    def add_sweep(self) -> Iterator[None]:
        if self._sweep is not None and self.now.sweep is None:
            self.now.sweep = self._sweep.with_options(**self.now.trace.options)
            yield

    def sweep(self, make_inputs: Callable[[int], Any], sizes: Iterable[int] | None) -> Sweep:
        self._sweep = self.now.trace.sweep(make_inputs, sizes)
        for trial in self.tried.values():
            trial.sweep = None
        self.now.sweep = self._sweep
        return self._sweep

    def passes_to_weigh(self) -> list[str]:
        """The optional passes that changed something."""
        trace = self.now.trace
        used = (record.name for region in trace.regions for record in region.notes if record.rewrites)
        return [name for name in dict.fromkeys(used) if name in defaults(trace.options)]

    def weigh(self, name: str) -> None:
        measured = self._measured(self.now.trace.with_options(**{name: False}))
        self.now.without = self.now.without | {name: measured}
