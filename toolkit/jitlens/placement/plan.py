"""Places a graph, and holds the outcome: what runs where and why, what crosses, and how to run it."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from jitlens import counters
from jitlens.ir import pins
from jitlens.ir.alias import Aliases
from jitlens.ir.graph import INT, Graph, Op, Trait, Value
from jitlens.placement import devices, kinds, partitions, threaded, transfers
from jitlens.placement.costs import Estimate, Model
from jitlens.placement.devices import AUTO, HOST, named
from jitlens.placement.execution import Observer, Run, shortcut
from jitlens.placement.partitions import PARTITION, Cutter
from jitlens.placement.pieces import Piece, bind_calls
from jitlens.placement.placer import Choice, Placer
from jitlens.placement.transfers import RECV, SEND

_VERDICT = "auto chose it"
_HUGE = 10**8
_KINDS = {(False, False): "safe_for_sync", (True, False): "send_only", (False, True): "recv_only"}


@dataclass(frozen=True)
class Placement:
    op: str
    line: int
    device: str
    reason: str
    file: str
    uid: int
    group: int | None  # ops of one colocation group have the same number


@dataclass(frozen=True)
class Partition:
    """All that one device does. Its kind says whether it sends, receives, or both."""

    device: str
    kind: str  # "safe_for_sync", "send_only", "recv_only" or "other"
    pieces: tuple[Piece, ...]


def _devices_named(graph: Graph, options: Mapping[str, Any]) -> set[str]:
    found = {options["device"], *(device for _, device in options["pins"]), *graph.homes.values()}
    found.update(name for op in graph.walk() for name in (op.location.device, op.attrs.get("constraint")))
    return found - {None}


def is_plain(graph: Graph, options: Mapping[str, Any]) -> bool:
    """Whether nothing in the graph or the options speaks of any device but the host."""
    return _devices_named(graph, options) <= {HOST}


def may_leave_host(graph: Graph, options: Mapping[str, Any]) -> bool:
    """Whether an accelerator may get some of the graph, so that passes should not shape it for the CPU's caches."""
    asked = _devices_named(graph, options) - {HOST}
    return bool(asked - {AUTO} or asked and devices.gpus())


def place(graph: Graph, options: Mapping[str, Any], *, inter_op_threads: int | None = None) -> Plan:
    """Plan an optimized graph. This compiles nothing, and needs no hardware.

    `inter_op_threads` bounds how many pieces run at once, with zero for as many as there are cores. Without it only
    different devices work at the same time, since a kernel already uses all of its own.
    """
    bound = 0 if inter_op_threads is None else inter_op_threads or os.cpu_count() or 1

    def planned(auto: str | None) -> Plan:
        plan = Plan(graph, options, bound, auto)
        return plan if plan.is_threaded or not plan.is_split else Plan(graph, options, 1, auto)

    if AUTO not in _devices_named(graph, options):
        return planned(None)
    gpus = devices.gpus()
    candidates = dict.fromkeys([HOST, *graph.homes.values(), *(gpus[:1] or ["virtual:0"])])
    choice = _AutoPlan({device: planned(device) for device in candidates}, bool(gpus))
    return choice if choice.depends_on_sizes() else choice.choose(None)


class Plan:
    def __init__(self, graph: Graph, options: Mapping[str, Any], threads: int, auto: str | None) -> None:
        self.graph = graph = graph.copy()
        pins.apply(graph, options["pins"])
        self._named = _devices_named(graph, options) - {AUTO}
        self.verdict = _VERDICT  # why "auto" came to this plan
        aliases = Aliases(graph)
        self._placer = placer = Placer(graph, options, aliases, Choice(auto, _VERDICT) if auto else None)
        alone = threaded.heavy_ops(graph, placer.choices, threads > 1) if threads != 1 else set()
        self.is_split = bool(alone)  # into more pieces than the devices call for
        self.pieces = Cutter(graph, placer.choices, options, aliases, alone).pieces
        self.transfers = transfers.insert(graph, aliases)
        self.partitions = self._partitions()
        steps = threaded.schedule(graph, alone, aliases, threads > 1) if alone else None
        self._drive = partial(threaded.drive, steps, threads or len(self.partitions)) if steps else None
        self.is_threaded = steps is not None
        self.on_host = not self.is_threaded and all(part.device == HOST for part in self.partitions)
        self.dying = partitions.last_uses(graph.body)
        self.inputs_by_home: dict[str, list[Value]] = {}
        for at, value in enumerate(graph.body.params):
            if kinds.is_data(value):
                self.inputs_by_home.setdefault(graph.homes.get(at, HOST), []).append(value)
        keeping = [op for op in graph.walk() if _may_keep_arrays(op)]
        families = {aliases.family(v) for op in keeping for v in op.operands + op.results}
        self.shown = {v for piece in self.pieces for v in piece.writes if aliases.family(v) in families}
        self.calling_python = {piece for piece in self.pieces if any(map(_may_keep_arrays, piece.inside))}
        self._shortcut, self._is_prepared = shortcut(self), False

    def _partitions(self) -> list[Partition]:
        senders, receivers = {t.source for t in self.transfers}, {t.target for t in self.transfers}
        devices = dict.fromkeys(
            [*(t.source for t in self.transfers), *(p.device for p in self.pieces), *receivers]
        )
        found = {
            device: Partition(
                device,
                _KINDS.get((device in senders, device in receivers), "other"),
                tuple(piece for piece in self.pieces if piece.device == device),
            )
            for device in devices or [HOST]
        }
        for op in partitions.outer_ops(self.graph.body):
            if op.kind is PARTITION:
                op.attrs["kind"] = found[op.attrs["device"]].kind
        return list(found.values())

    @property
    def placements(self) -> list[Placement]:
        held = {op: piece.device for piece in self.pieces for op in piece.inside}
        found = []
        for op in self.graph.walk():
            if not kinds.is_bookkeeping(op) and op.kind not in (PARTITION, SEND, RECV):
                choice, group = self._placer.explain(op, held.get(op, HOST)), self._placer.groups.get(op)
                where, name, number = op.location, kinds.name_of(op), group.number if group else None
                reason = choice.reason.replace(_VERDICT, self.verdict)
                found.append(Placement(name, where.line, choice.device, reason, where.file, op.uid, number))
        return found

    def prepare(self) -> None:
        """Check that the devices exist, and compile the pieces. The first run does this otherwise."""
        for device in self._named:
            named(device).check_present()
        for piece in self.pieces:
            bind_calls(piece.inside, piece.device)
            if piece.call is None:
                _ = piece.function
        self._is_prepared = True

    def count(self) -> None:
        """Tick the counters for one run."""
        if counters.OPEN.get():
            counters.count("run/async" if self.is_threaded else "run/sync")
            counters.count("executor/threaded" if self.is_threaded else "executor/single_threaded")
            for partition in self.partitions:
                counters.count(f"partition/{partition.kind}")

    def run(self, values: Sequence[Any], observe: Observer | None = None) -> Any:
        """Run the graph on its inputs, in order. `observe` hears of each piece and transfer as it ends."""
        __tracebackhide__ = True
        if not self._is_prepared:
            self.prepare()
        self.count()
        if self._shortcut is not None and observe is None:
            return self._shortcut(values)
        return Run(self, values, observe).run(self._drive)

    def estimate(self, inputs: Sequence[Any] | None = None) -> Estimate:
        """How long a run may take, given the inputs or with guesses for their sizes."""
        pairs = zip(self.graph.body.params, inputs or ())
        known = {value: min(abs(number), 2**47) for value, number in pairs if value.type == INT}
        return Model(known).estimate(self._placer.choices, self.transfers)


class _AutoPlan(Plan):
    """A plan for each device that "auto" may mean. It stands for the one that was chosen last."""

    on_host = False

    def __init__(self, plans: dict[str, Plan], has_gpu: bool) -> None:
        self._plans, self._has_gpu = plans, has_gpu
        self._integers = [at for at, v in enumerate(plans[HOST].graph.body.params) if v.type == INT]
        self._chosen: dict[tuple[int, ...], tuple[Plan, str]] = {}
        self._latest = self.choose(None)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._latest, name)

    def choose(self, inputs: Sequence[Any] | None) -> Plan:
        estimates = {device: plan.estimate(inputs) for device, plan in self._plans.items()}
        best, *others = sorted(estimates, key=lambda device: estimates[device].total)
        against = " and ".join(f"{estimates[device]} on {device}" for device in others)
        remark = (
            "" if inputs or not self._integers else ", with guesses for the numbers that only a call tells"
        )
        remark += "" if self._has_gpu else "; this machine has no GPU"
        plan = self._plans[best]
        plan.verdict = (
            f"auto chose {best}, at an estimated cost of {estimates[best]} against {against}{remark}"
        )
        return plan

    def depends_on_sizes(self) -> bool:
        count = len(self._latest.graph.body.params)
        extremes = [[n] * count for n in (1, _HUGE)] if self._integers else []
        return len({self.choose(inputs) for inputs in (*extremes, None)}) > 1

    def prepare(self) -> None:
        """Each plan is compiled when a call first needs it."""

    def run(self, values: Sequence[Any], observe: Observer | None = None) -> Any:
        __tracebackhide__ = True
        magnitudes = tuple(values[at].bit_length() for at in self._integers)
        if magnitudes not in self._chosen:
            self._chosen[magnitudes] = (plan := self.choose(values)), plan.verdict
        plan, plan.verdict = self._chosen[magnitudes]
        self._latest = plan
        return plan.run(values, observe)


def _may_keep_arrays(op: Op) -> bool:
    """A list that grows in a loop is such a call: it holds arrays, and has to see later writes to them."""
    return kinds.is_call(op) and op.kind.has(Trait.EFFECT) and any(value.is_array for value in op.operands)
