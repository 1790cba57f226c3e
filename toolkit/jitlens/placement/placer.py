"""Chooses a device for each op, and says why."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from jitlens.ir import pins
from jitlens.ir.alias import Aliases, storage
from jitlens.ir.graph import FUSED, Block, Graph, Op, Trait, Value
from jitlens.ops import effects
from jitlens.placement import colocation, kinds
from jitlens.placement.colocation import Group
from jitlens.placement.devices import AUTO, HOST, SMALL, named


@dataclass(frozen=True)
class Choice:
    device: str
    reason: str


_SCALAR = Choice(HOST, "scalars, sizes and checks stay on the host")
_CONTROL = Choice(HOST, "the host drives loops and branches")
_SMALL = Choice(HOST, f"int32 arrays of at most {SMALL} elements stay in host memory")
_SCALAR_LOOP = Choice(HOST, "a loop over single elements stays on the host")
_DEFAULT = Choice(HOST, "no device was asked for, and its data is on the host")


class Placer:
    """`choices` has the ops that are bound to a device. The others go with their neighbours.

    `auto` is what stands for the device "auto".
    """

    def __init__(
        self, graph: Graph, options: Mapping[str, Any], aliases: Aliases, auto: Choice | None = None
    ) -> None:
        self.graph, self.aliases, self.auto = graph, aliases, auto
        self.preferred: str | None = options["device"]
        self.pins = pins.by_line(graph, options["pins"])
        self.groups = colocation.groups(graph)
        self.choices: dict[Op, Choice] = {}
        self._of_group: dict[Group, Choice] = {}
        inputs = [
            (v, graph.homes.get(at, HOST)) for at, v in enumerate(graph.body.params) if kinds.is_data(v)
        ]
        self._where: dict[Value, str] = dict(inputs)  # by storage: where it was last made or written
        self._region_home = next((home for _, home in inputs if home != HOST), HOST)
        self._block(graph.body)
        self._place_single_elements(graph.body, None)

    def _block(self, block: Block) -> None:
        for op in block.ops:
            if op.blocks and op.kind is not FUSED:
                self._pass(op.operands[op.first_carried :] if op.kind.has(Trait.LOOP) else [], op)
                for inner in op.blocks:
                    self._block(inner)
            elif op.target is not None:
                self._pass(op.operands, op.target)
            elif kinds.is_single_element(op):
                self.choices[op] = self._single_element(op)
            elif _is_bound(op):
                self.choices[op] = choice = self._choose(op)
                written = [o.operands[0] for o in op.walk() if o.kind.has(Trait.WRITES)]
                self._where.update(
                    {storage(v): choice.device for v in op.results + written if kinds.is_data(v)}
                )

    def _pass(self, values: list[Value], target: Op) -> None:
        for at, value in enumerate(values):
            if (device := self._home(value)) != HOST:
                self._where.update(dict.fromkeys([target.slots[at], *target.results[at : at + 1]], device))

    def _home(self, value: Value) -> str:
        return self._where.get(storage(value), HOST)

    def _choose(self, op: Op) -> Choice:
        group = self.groups.get(op)
        if group is not None and group not in self._of_group:
            self._of_group[group] = self._for_group(group, op)
        wish = self._of_group[group] if group else self._preference(op) or self._follow_data(op)
        if op.attrs.get("constraint") and not op.attrs.get("colocated"):
            return Choice(wish.device, f"it is tied to {wish.device}")
        if wish.device == HOST or op.attrs.get("constraint") or op.attrs.get("anchor") is not None:
            return wish
        data = [v for o in op.walk() for v in o.operands + o.results if kinds.is_data(v)]
        if (
            data
            and all(map(kinds.is_small, data))
            and not (group and group.constraint or op.attrs.get("colocated"))
        ):
            return _SMALL
        return _without_kernel(op, wish.device) or wish

    def _for_group(self, group: Group, first: Op) -> Choice:
        if (tie := group.constraint) is not None:
            return Choice(
                tie.device, f"colocated with line {tie.location.line}, where {tie.cause} {tie.device}"
            )
        asking = next((op for op in group.ops if op.location.device and _is_bound(op)), first)
        wish = self._preference(asking) or self._follow_data(first)
        for op in group.ops:  # a handle is never copied, so its users move together
            if (
                wish.device != HOST
                and op.attrs.get("colocated")
                and (moved := _without_kernel(op, wish.device))
            ):
                return Choice(HOST, f"colocated with line {op.location.line}, where {moved.reason}")
        return Choice(wish.device, f"colocated with line {asking.location.line}: {wish.reason}")

    def _preference(self, op: Op) -> Choice | None:
        device = op.location.device or self.preferred
        if device is None or device == AUTO:
            return self.auto if device else None
        if op.location.device is None:
            return Choice(device, f"{device} was asked for")
        if pins.pinned(op.location, self.pins) == device:
            return Choice(device, f"line {op.location.line} is pinned to {device}")
        return Choice(device, f"a `jl.device` block asks for {device}")

    def _follow_data(self, op: Op) -> Choice:
        made = {v for inner in op.walk() for v in inner.results}
        read = [v for inner in op.walk() for v in kinds.data_operands(inner) if storage(v) not in made]
        for value in read:
            if (device := self._home(value)) != HOST:
                return Choice(device, f"its data is on {device}")
        if not read and not kinds.is_call(op) and self._region_home != HOST:
            return Choice(self._region_home, f"the region's data is on {self._region_home}")
        return _DEFAULT

    def _single_element(self, op: Op) -> Choice:
        """For an op outside all loops. The others have to wait until their loop's kernels are placed."""
        device = self._home(op.operands[0])
        if op.location.device not in (None, AUTO):
            device = op.location.device
        elif op in self.groups:
            return self._choose(op)
        if device != HOST and kinds.is_small(op.operands[0]):
            return _SMALL
        wish = op.location.device == device and self._preference(op)
        return (
            _without_kernel(op, device)
            or wish
            or Choice(device, f"it touches one element of an array on {device}")
        )

    def _place_single_elements(self, block: Block, loop: tuple[str, set[Value]] | None) -> None:
        """`loop` has the device of the kernels in the innermost loop, and the arrays that the host uses there."""
        for op in block.ops:
            if op.kind.has(Trait.LOOP):
                work = [o for o in op.walk() if o in self.choices and not kinds.is_single_element(o)]
                device = next((d for o in work if (d := self.choices[o].device) != HOST), HOST)
                if device == HOST:
                    self.choices[op] = _CONTROL
                on_host = [o for o in work if self.choices[o].device == HOST]
                used = {
                    self.aliases.family(v) for w in on_host for o in w.walk() for v in o.operands + o.results
                }
                self._place_single_elements(op.body, (device, used))
            elif op.blocks and op.kind is not FUSED:
                for inner in op.blocks:
                    self._place_single_elements(inner, loop)
            elif loop is not None and kinds.is_single_element(op):
                self.choices[op] = self._single_element_in_loop(op, *loop)

    def _single_element_in_loop(self, op: Op, device: str, used_by_host: set[Value]) -> Choice:
        if device == HOST:
            return _SCALAR_LOOP
        if op.location.device not in (None, AUTO, device):
            return self.choices[op]
        if self.aliases.family(op.operands[0]) in used_by_host:
            return Choice(HOST, "it touches one element of an array that the host uses in this loop")
        return _without_kernel(op, device) or Choice(device, f"it stays with its loop's kernels, on {device}")

    def explain(self, op: Op, piece: str) -> Choice:
        """The choice for any op, given the device of the piece that holds it."""
        if op in self.choices:
            return self.choices[op]
        if op.parent is not None and op.parent.owner is not None and op.parent.owner.kind is FUSED:
            return self.choices[op.parent.owner]
        if op.kind.has(Trait.VIEW):
            return Choice(piece, "a view copies nothing, and is made where it is used")
        return _CONTROL if op.blocks else _SCALAR


def _is_bound(op: Op) -> bool:
    if kinds.is_call(op) and any(op.attrs.get(key) is not None for key in _CALL_ATTRS):
        return True
    if kinds.is_bookkeeping(op) or op.kind.has(Trait.VIEW) or op.kind is effects.CHECK:
        return False
    return op.kind is FUSED or any(map(kinds.is_data, op.operands + op.results))


_CALL_ATTRS = ("on_device", "constraint", "colocated", "anchor")


def _without_kernel(op: Op, device: str) -> Choice | None:
    if device == HOST:
        return None
    for inner in op.walk():
        if kinds.is_call(inner):
            cause = None if inner.attrs.get("on_device") else ""
        else:
            cause = None if kinds.is_bookkeeping(inner) else named(device).lacks_kernel(inner)
        if cause is not None:
            name, detail = kinds.name_of(inner), f" ({cause})" if cause else ""
            return Choice(HOST, f"`{name}` has no kernel on {device}{detail}, so it runs on the CPU")
    return None
