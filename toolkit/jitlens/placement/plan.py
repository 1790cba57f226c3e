"""Places a graph, and holds the outcome: what runs where and why, what crosses, and how to run it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from jitlens import counters
from jitlens.ir import pins
from jitlens.ir.alias import Aliases
from jitlens.ir.graph import Graph, Op, Trait, Value
from jitlens.placement import kinds, partitions, transfers
from jitlens.placement.devices import AUTO, HOST, named
from jitlens.placement.execution import Observer, Run
from jitlens.placement.partitions import PARTITION, Cutter
from jitlens.placement.pieces import Piece, bind_calls, viewed
from jitlens.placement.placer import Choice, Placer
from jitlens.placement.transfers import RECV, SEND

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


def place(graph: Graph, options: Mapping[str, Any], *, inter_op_threads: int | None = None) -> Plan:
    """Plan an optimized graph. This compiles nothing, and needs no hardware.

    `inter_op_threads` bounds the threads, with zero for as many as there are cores. Without it, only different
    devices work at the same time, since the kernels of one already use all of it.
    """
    return Plan(graph, options, inter_op_threads)


class Plan:
    def __init__(
        self, graph: Graph, options: Mapping[str, Any], threads: int | None, auto: Choice | None = None
    ) -> None:
        self.graph = graph = graph.copy()
        pins.apply(graph, options["pins"])
        self._named = _devices_named(graph, options) - {AUTO}
        aliases = Aliases(graph)
        self._placer = placer = Placer(graph, options, aliases, auto)
        self.pieces = Cutter(graph, placer.choices, options, aliases, lambda op: False).pieces
        self.transfers = transfers.insert(graph, aliases)
        self.partitions = self._partitions()
        self.is_threaded = False
        self.on_host = not self.is_threaded and all(part.device == HOST for part in self.partitions)
        self.dying = partitions.last_uses(graph.body)
        self.inputs_by_home: dict[str, list[Value]] = {}
        for at, value in enumerate(graph.body.params):
            if kinds.is_data(value):
                self.inputs_by_home.setdefault(graph.homes.get(at, HOST), []).append(value)
        self.direct = {piece for piece in self.pieces if piece.call is not None and _is_direct(piece.call)}
        keeping = [op for op in graph.walk() if _may_keep_arrays(op)]
        families = {aliases.family(v) for op in keeping for v in op.operands + op.results}
        self.shown = {v for piece in self.pieces for v in piece.writes if aliases.family(v) in families}
        self.calling_python = {piece for piece in self.pieces if any(map(_may_keep_arrays, piece.inside))}
        self._is_prepared = False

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

    @cached_property
    def placements(self) -> list[Placement]:
        held = {op: piece.device for piece in self.pieces for op in piece.inside}
        found = []
        for op in self.graph.walk():
            if not kinds.is_bookkeeping(op) and op.kind not in (PARTITION, SEND, RECV):
                choice, group = self._placer.explain(op, held.get(op, HOST)), self._placer.groups.get(op)
                where, name, number = op.location, kinds.name_of(op), group.number if group else None
                found.append(
                    Placement(name, where.line, choice.device, choice.reason, where.file, op.uid, number)
                )
        return found

    def prepare(self) -> None:
        """Check that the devices exist, and compile the pieces. The first run does this otherwise."""
        for device in self._named:
            named(device).check_present()
        for piece in self.pieces:
            bind_calls(piece.inside, piece.device)
            if piece not in self.direct:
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
        return Run(self, values, observe).run()


def _is_direct(call: Op) -> bool:
    """Whether a piece of this one call can do without a graph of its own."""
    return not call.attrs.get("aliases") and all(viewed(value) is value for value in call.operands)


def _may_keep_arrays(op: Op) -> bool:
    """A list that grows in a loop is such a call: it holds arrays, and has to see later writes to them."""
    return kinds.is_call(op) and op.kind.has(Trait.EFFECT) and any(value.is_array for value in op.operands)
