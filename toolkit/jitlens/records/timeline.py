"""When each kernel, loop and transfer of a region runs. The times come from clocks in the region's own code."""

from __future__ import annotations

import itertools
import time
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

from jitlens.cpu import instruments
from jitlens.cpu.instruments import Log
from jitlens.cuda import timing as gpu_timing
from jitlens.ir.graph import Graph, Op, Trait
from jitlens.ops import effects
from jitlens.placement.devices import HOST
from jitlens.placement.execution import Event
from jitlens.records import budget, work
from jitlens.records.replay import CannotReplay, Replay
from jitlens.records.work import SourceLine
from jitlens.runtime.variant import Variant
from jitlens.settings import Options

TRANSFERS = "transfers"  # in place of a device
_RUNS, _SECONDS = 15, 0.1  # at most, of which the run of median length is kept


@dataclass(frozen=True)
class Task:
    """All runs of one kernel, routine, loop or transfer. A loop has only the time that its kernels leave."""

    name: str
    kind: str  # kernel, routine, loop or transfer
    device: str
    seconds: float
    count: int
    spans: list[tuple[float, float]]  # start and end, in seconds from the start of the call
    shares: dict[SourceLine, float]  # estimated
    position: int | None = None  # of its op, in a walk of the optimized graph
    bytes: int | None = None


@dataclass(frozen=True)
class Timeline:
    """One call of a region."""

    tasks: list[Task]  # in the order of their first start
    seconds: float
    end: float  # of the spans. A call with very many has only the first

    @property
    def is_cut(self) -> bool:
        return self.end < self.seconds


def _task(name: str, kind: str, device: str, spans: list[tuple[float, float]], *rest: Any) -> Task:
    seconds = sum(end - start for start, end in spans)
    return Task(name, kind, device, seconds, len(spans), spans[: instruments.MAX_MARKS], *rest)


def _with_marks(graph: Graph) -> tuple[Graph, Log]:
    """For the op-by-op executor, the clocks are ops."""
    marked = graph.copy()
    log = Log(work.timed_ops(marked.body))

    def mark(number: int | None) -> list[Op]:
        if number is None:
            return []
        return [Op(effects.EFFECT_CALL, attrs={"name": "mark", "function": partial(log.mark, number)})]

    for block in marked.body.blocks():
        marks = [log.around(op) for op in block.ops]
        block.set_ops(o for op, (a, b) in zip(block.ops, marks) for o in (*mark(a), op, *mark(b)))
    return marked, log


class _Recording:
    """A region compiled once more, with clocks."""

    def __init__(self, replay: Replay, options: Options) -> None:
        usual = replay.variant(options)
        variant, clocks = Variant(usual.traced, usual.signature, options), instruments.Clocks(work.timed_ops)
        variant.graph = usual.graph
        self.positions = {op.uid: at for at, op in enumerate(usual.graph.walk())}
        self.logs: list[Log] = []
        self.events: list[Event] = []
        self.devices: dict[int, str] = {}
        self.ops: dict[int, Op] = {}
        with instruments.observing(clocks):
            if usual.is_placed:
                plan: Any = variant.plan
                plan.prepare()
                self.ops = {op.uid: op for op in plan.graph.walk()}
                plan.run = partial(plan.run, observe=self.events.append)
                self.devices = {op.uid: piece.device for piece in plan.pieces for op in piece.inside}
            elif not usual.has_native_entry:
                variant.graph, log = _with_marks(usual.graph)
                self.logs.append(log)
            self.function = replay.running(variant)
        self.logs += clocks.logs

    def run(self) -> Timeline:
        self.events.clear()
        for log in self.logs:
            log.clear()
        started = instruments.clock()
        with gpu_timing.recording() as on_gpu:
            self.function()
            seconds = (instruments.clock() - started) / 1e9
        tasks = [task for log in self.logs for task in self._kernels(log, started)]
        tasks += self._crossings(started / 1e9, {kernel.uid for kernel in on_gpu})
        tasks += self._gpu_kernels(on_gpu, started / 1e9)
        tasks.sort(key=lambda task: task.spans[:1] or [(seconds, 0)])
        full = [log.marks[-1][1] - started for log in self.logs if len(log.marks) == instruments.MAX_MARKS]
        return Timeline(tasks, seconds, min(full) / 1e9 if full else seconds)

    def _kernels(self, log: Log, started: int) -> Iterator[Task]:
        spans: dict[int, list[tuple[float, float]]] = {}
        for (number, start), (_, end) in itertools.pairwise(log.marks):
            spans.setdefault(number, []).append(((start - started) / 1e9, (end - started) / 1e9))
        for op, number in log.numbers.items():
            nanoseconds, count = log.totals[number].tolist()
            if not count:
                continue
            kind = "loop" if op.kind.has(Trait.LOOP) else "routine" if work.is_routine(op) else "kernel"
            if kind == "loop" and any(inner in log.numbers for inner in op.body.walk()):
                count = 0  # it is entered anew after each of its kernels
            device, own = self.devices.get(op.uid, HOST), spans.get(number, [])
            shares, position = work.shares([op], log.numbers), self.positions.get(op.uid)
            yield Task(work.name_of(op), kind, device, nanoseconds / 1e9, count, own, shares, position)

    def _gpu_kernels(self, timed: list[gpu_timing.Timed], started: float) -> Iterator[Task]:
        """Their times are from CUDA events, counted from when the host entered the first partition on that GPU."""
        groups: dict[tuple[str, int], list[gpu_timing.Timed]] = {}
        for kernel in timed:
            groups.setdefault((kernel.device, kernel.uid), []).append(kernel)
        pieces = [event for event in self.events if event.kind == "partition"]
        entered = {event.device: event.start - started for event in reversed(pieces)}
        for (device, uid), kernels in groups.items():
            op, spans = self.ops[uid], [(entered[device] + k.start, entered[device] + k.end) for k in kernels]
            yield _task(work.name_of(op), "kernel", device, spans, work.shares([op]), self.positions.get(uid))
        if len(timed) >= gpu_timing.LIMIT:
            device, last = timed[-1].device, entered[timed[-1].device] + timed[-1].end
            rest = [event for event in pieces if event.device == device and event.end - started > last]
            if rest:
                spans = [(max(event.start - started, last), event.end - started) for event in rest]
                shares = work.shares(self._outermost({uid: None for event in rest for uid in event.uids}))
                yield _task("later kernels, timed together", "loop", device, spans, shares)

    def _outermost(self, uids: Iterable[int]) -> list[Op]:
        ops = [self.ops[uid] for uid in uids]
        inside = set(ops)
        return [op for op in ops if inside.isdisjoint(op.ancestors())]

    def _crossings(self, started: float, timed: set[int]) -> Iterator[Task]:
        """The transfers, and the partitions that have no clocks inside: single calls, or those run op by op."""
        timed = timed | {op.uid for log in self.logs for op in log.numbers}
        groups: dict[Any, list[Event]] = {}
        for event in self.events:
            if event.kind == "transfer" or timed.isdisjoint(event.uids):
                groups.setdefault(
                    (event.kind, event.source, event.device, event.uids, event.name), []
                ).append(event)
        for events in groups.values():
            first, spans = events[0], [(event.start - started, event.end - started) for event in events]
            outer = self._outermost(first.uids)
            if first.kind == "transfer":
                name, shares = (
                    f"copy {first.name or 'an array'} to {first.device}",
                    {work.line_of(outer[0]): 1.0},
                )
                yield _task(
                    name, "transfer", TRANSFERS, spans, shares, None, sum(event.bytes for event in events)
                )
            elif main := [op for op in outer if op.blocks or work.computes(op)]:
                name = work.name_of(main[-1]) + f" and {len(main) - 1} more" * (len(main) > 1)
                yield _task(
                    name, "kernel", first.device, spans, work.shares(outer), self.positions.get(main[-1].uid)
                )


def record(replay: Replay, options: Options, limit: float) -> Timeline:
    recording, deadline = _Recording(replay, options), time.perf_counter() + _SECONDS
    runs: list[Timeline] = []
    with replay.isolated(), budget.time_limit(limit):
        while len(runs) < _RUNS and (not runs or time.perf_counter() < deadline):
            replay.reset()
            if (
                runs and runs[0].seconds < _SECONDS / 4
            ):  # wakes the threads, as the run before does in a timing
                recording.function()
                replay.reset()
            runs.append(recording.run())
    if not runs:
        raise CannotReplay(f"one call takes more than {limit:g} s")
    return sorted(runs, key=lambda timeline: timeline.seconds)[(len(runs) - 1) // 2]
