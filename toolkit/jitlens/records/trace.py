"""The record of one run."""

from __future__ import annotations

import linecache
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

from jitlens import cuda, settings
from jitlens.cpu import instruments, machine
from jitlens.errors import Location
from jitlens.ir import printer
from jitlens.ir.graph import Graph, Trait, Value
from jitlens.ir.printer import Line
from jitlens.loops import printer as loop_printer
from jitlens.passes import pipeline
from jitlens.passes.log import PassRecord
from jitlens.placement.plan import Placement, Plan
from jitlens.records import divergence, dot, measurement, profile, sweep, work
from jitlens.records.replay import CannotReplay, Replay
from jitlens.runtime.variant import Variant

STAGES = ("traced", "optimized", "placed", "loops", "llvm", "asm", "cuda", "dot")
_SEEDING = ("random.default_rng", "random.RandomState", "random.seed")


@dataclass(frozen=True)
class PythonLine:
    """A line that ran in Python."""

    file: str
    line: int
    reason: str
    remedy: str

    @property
    def text(self) -> str:
        return linecache.getline(self.file, self.line).strip()


@dataclass(eq=False)
class Region:
    """A run of statements that was compiled."""

    variant: Variant = field(repr=False)
    location: Location
    last_line: int
    recompiles: list[str]  # why it had to be compiled again, each time
    replay: Replay | str = field(repr=False)  # or why there is none
    was_cached: bool = False  # an earlier run had compiled it
    calls: int = 0
    seconds: float = 0.0  # in all those calls

    @property
    def name(self) -> str:
        return self.location.function

    @property
    def traced(self) -> Graph:
        assert self.variant.traced.graph is not None
        return self.variant.traced.graph

    @property
    def optimized(self) -> Graph:
        return self.variant.graph

    @property
    def plan(self) -> Plan:
        return self.variant.plan

    @property
    def placed(self) -> Graph:
        return self.plan.graph

    @property
    def placements(self) -> list[Placement]:
        return self.plan.placements

    @property
    def is_native(self) -> bool:
        return self.variant.is_native

    @property
    def compile_seconds(self) -> float:
        return self.variant.seconds

    @property
    def guards(self) -> list[str]:
        return list(dict.fromkeys(map(str, self.variant.traced.guards)))

    @cached_property
    def lines(self) -> set[work.SourceLine]:
        """The lines of source that it covers, those of helpers too."""
        own = {(self.location.file, line) for line in range(self.location.line, self.last_line + 1)}
        return own | work.compiled_lines(self.traced)

    @cached_property
    def is_unseeded(self) -> bool:
        """Whether it seeds a generator from the system, so that no two runs give the same numbers."""
        return any(
            op.attrs.get("name") in _SEEDING and "function" in op.attrs and not op.operands
            for op in self.traced.walk()
        )

    @cached_property
    def work_varies(self) -> bool:
        """Whether one call may do much more than another."""
        return any(
            op.kind.has(Trait.LOOP)
            or any(isinstance(size, Value) for value in (*op.operands, *op.results) for size in value.shape)
            or len(op.blocks) > 1
            for op in self.traced.walk()
        )

    def with_options(self, changes: dict[str, Any]) -> Region:
        old = self.variant
        if (chosen := old.options.changed(changes)) is old.options:
            return self
        if isinstance(self.replay, Replay):
            with suppress(CannotReplay):  # measuring will say why
                return replace(self, variant=self.replay.variant(chosen), was_cached=False)
        return replace(self, variant=Variant(old.traced, old.signature, chosen), was_cached=False)

    @cached_property
    def notes(self) -> list[PassRecord]:
        """What `passes` has, but for the graphs, which take long to copy."""
        return pipeline.optimize(self.traced, self.variant.options)[1]

    @cached_property
    def passes(self) -> list[PassRecord]:
        """The pipeline runs again for this, so that compiling need not copy the graph after each pass."""
        return pipeline.optimize(self.traced, self.variant.options, keep_graphs=True)[1]

    def listing(self, stage: str) -> list[Line]:
        """The text of a stage, each line with the op that it comes from."""
        if stage in ("traced", "optimized", "placed"):
            return printer.Printer(getattr(self, stage)).lines
        if stage == "loops":
            return loop_printer.lines(self.optimized)
        if stage == "cuda":
            return cuda.lines(self.optimized, self.variant.options)
        again = Variant(self.variant.traced, self.variant.signature, self.variant.options)
        again.graph, origins = self.optimized, instruments.Origins()
        with instruments.observing(origins):
            if again.is_placed:
                again.plan.prepare()
            else:
                _ = again.code
        return origins.listing(stage)

    def ir(self, stage: str = "optimized") -> str:
        _check_stage(stage)
        if stage in ("llvm", "asm"):
            if self.variant.is_placed:
                return "".join(f"{line.text}\n" for line in self.listing(stage))
            return machine.listing(self.variant.code.module, stage)
        if stage == "cuda":
            return cuda.to_text(self.optimized, self.variant.options)
        if stage == "dot":
            return dot.to_dot([self.optimized])
        return (
            loop_printer.to_text(self.optimized)
            if stage == "loops"
            else printer.to_text(getattr(self, stage))
        )


def defaults(options: Iterable[str]) -> dict[str, Any]:
    """The defaults of those options that shape the code. A user's pass may have been unregistered since."""
    described = settings.describe_options()
    return {name: described[name][0] for name in options if name in described and name != "strict"}


def _check_stage(stage: str) -> None:
    if stage not in STAGES:
        raise ValueError(f"Unknown stage {stage!r}. The stages are: {', '.join(STAGES)}.")


@dataclass(eq=False)
class Trace:
    """One call or cell: its result, the regions that were compiled, and the lines that were not."""

    result: Any = field(repr=False)
    regions: list[Region]
    python_lines: list[PythonLine]
    options: dict[str, Any] = field(repr=False)
    python_seconds: float = 0.0

    def __repr__(self) -> str:
        return f"<Trace: compiled regions {len(self.regions)}, lines in Python {len(self.python_lines)}>"

    @property
    def compile_seconds(self) -> float:
        return sum(region.compile_seconds for region in self.regions)

    @property
    def snapshot_bytes(self) -> int:
        """The memory that copies of the regions' inputs take."""
        return sum(region.replay.size for region in self.regions if isinstance(region.replay, Replay))

    @property
    def placements(self) -> list[Placement]:
        """One record for each op: its `op` name, `line`, `device` and the `reason` for that."""
        return [placement for region in self.regions for placement in region.placements]

    @property
    def slowest(self) -> Region:
        """The region that took longest."""
        if not self.regions:
            raise ValueError("Nothing was compiled. `python_lines` says why.")
        return max(self.regions, key=lambda region: region.seconds)

    def ir(self, stage: str = "optimized") -> str:
        """The text of all regions at one of the `STAGES`."""
        _check_stage(stage)
        if stage == "dot":
            return dot.to_dot([region.optimized for region in self.regions])
        if stage == "cuda" and self.regions:
            first, *more = ((region.optimized, region.variant.options) for region in self.regions)
            return cuda.to_text(*first, *more)
        return "\n".join(region.ir(stage) for region in self.regions)

    def with_options(self, **changes: Any) -> Trace:
        """The same run compiled with other options. Nothing runs, and this Trace stays as it is."""
        changes = settings.validate(changes)
        regions = [region.with_options(changes) for region in self.regions]
        return replace(self, regions=regions, options=self.options | changes)

    def measure(self, seconds: float = 0.4, limit: float = 5.0) -> measurement.Measurement:
        """Time the regions against plain NumPy, on copies of their inputs.

        Repeats take about `seconds` in all. Plain NumPy is stopped after `limit` seconds.
        """
        return measurement.measure(self, seconds, limit)

    def profile(self, limit: float = 5.0) -> profile.Profile:
        """NumPy's time and ours for each line, and a timeline of the kernels and transfers of each region."""
        return profile.profile(self.measure(limit=limit), limit)

    def sweep(self, make_inputs: Callable[[int], Any], sizes: Iterable[int] | None = None) -> sweep.Sweep:
        """The speed-up of the slowest region at each size.

        `make_inputs(size)` gives the leading arguments of the traced call, or a dict of variables by name.
        Without `sizes`, they are powers of two, up to where time or memory gets large.
        """
        return sweep.sweep(self, self.slowest, make_inputs, sizes)

    def divergence(self, limit: float = 5.0, **reference: Any) -> divergence.Divergence | None:
        """Where the numbers first differ from those of the default options, or of the defaults with `reference`."""
        for region in self.regions:
            options = region.variant.options
            other = options.changed(defaults(options) | settings.validate(reference))
            if other is not options and not region.is_unseeded and isinstance(region.replay, Replay):
                with suppress(CannotReplay):
                    if (found := divergence.find(region.replay, options, other, limit)) is not None:
                        return found
        return None
