"""Groups of ops that have to share a device, and the constraints that say which."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import dataclass, field

from jitlens.errors import InvalidArgumentError, Location
from jitlens.ir.alias import storage
from jitlens.ir.graph import FUSED, Const, Graph, Op, Trait, Value, jumps_by_target
from jitlens.placement import kinds
from jitlens.placement.devices import HOST


@dataclass(frozen=True)
class Constraint:
    device: str
    location: Location
    cause: str


@dataclass(eq=False)
class Group:
    number: int
    ops: list[Op] = field(default_factory=list)
    constraint: Constraint | None = None


def groups(graph: Graph) -> dict[Op, Group]:
    """The group of each op that is in one."""
    ops = list(graph.walk())
    members = [op for op in ops if _is_member(op)]
    if not members:
        return {}
    links, inputs = _Links(), {value: at for at, value in enumerate(graph.body.params)}
    constraints: list[tuple[Hashable, Constraint]] = []
    jumps = jumps_by_target(ops)
    for op in (op for op in ops if op.blocks and op.kind is not FUSED):
        passed = [jump.operands for jump in jumps.get(op, ())]
        if op.kind.has(Trait.LOOP):
            passed += [op.operands[op.first_carried :], op.results]
        for slot, value in (pair for values in passed for pair in zip(op.slots, values)):
            if kinds.is_handle(slot):
                links.join(slot, value)
    for op in members:
        for number in (op.location.group, op.attrs.get("anchor")):
            if number is not None:
                links.join(op, number)
        tied = (
            [v for v in op.operands + op.results if kinds.is_handle(v)] if op.attrs.get("colocated") else []
        )
        if device := op.attrs.get("constraint"):
            constraints.append((op, Constraint(device, op.location, f"`{kinds.name_of(op)}` is tied to")))
        for value in tied + [storage(v) for v in op.operands[:1] if op.attrs.get("anchor") is not None]:
            home = graph.homes.get(inputs.get(value, -1))
            if kinds.is_handle(value):
                links.join(op, value)
            elif value.op is not None and kinds.is_data(value) and not kinds.is_small(value):
                links.join(op, value.op)
            elif value.block is None or value in inputs:
                home = home or HOST
            if home is not None:
                what = f"`{value.name}`" if value.name else "its operand"
                constraints.append((op, Constraint(home, op.location, f"{what} is on")))
    made: dict[Hashable, Group] = {}
    found = {}
    for op in ops:
        if _is_member(op) or op in links.parents:
            found[op] = made.setdefault(links.root(op), Group(len(made)))
            found[op].ops.append(op)
    for key, constraint in constraints:
        group = made[links.root(key)]
        group.constraint = group.constraint or constraint
        if group.constraint.device != constraint.device:
            raise _conflict(group.constraint, constraint)
    return found


def _is_member(op: Op) -> bool:
    attrs = op.attrs
    tied = attrs.get("colocated") or attrs.get("constraint") or attrs.get("anchor") is not None
    return bool(tied) or op.location.group is not None


def _conflict(first: Constraint, second: Constraint) -> InvalidArgumentError:
    sides = [
        f"  {c.location}: {c.cause} {c.device}\n      {c.location.text}".rstrip() for c in (first, second)
    ]
    return InvalidArgumentError(
        "Two device constraints conflict, because these ops have to run together:\n"
        + "\n".join(sides)
        + "\nDatasets and iterators are never copied between devices. "
        "Make them on one device, or drop a `colocate_with`."
    )


class _Links:
    """Disjoint sets of ops, handles and the numbers of `colocate_with` blocks."""

    def __init__(self) -> None:
        self.parents: dict[Hashable, Hashable] = {}

    def root(self, key: Hashable) -> Hashable:
        root = self.parents.setdefault(key, key)
        while (parent := self.parents[root]) != root:
            root = parent
        self.parents[key] = root
        return root

    def join(self, a: Hashable, b: Hashable | Value) -> None:
        if not isinstance(b, Const) or b.value is not None:
            self.parents[self.root(b)] = self.root(a)
