"""Finds where an array may have to cross between devices, and puts a `send` and a `recv` there.

At run time a `send` copies only what is out of date, so one in a loop may copy on the first trip alone.
"""

from __future__ import annotations

from dataclasses import dataclass, field

from jitlens.ir.alias import Aliases, storage
from jitlens.ir.graph import RETURN, Block, Const, Graph, Op, OpDef, Trait, Unranked, Value
from jitlens.ir.sizes import product
from jitlens.placement import kinds
from jitlens.placement.devices import HOST
from jitlens.placement.partitions import PARTITION
from jitlens.placement.pieces import Piece, variable_of

SEND, RECV = OpDef("send", Trait.CONTROL), OpDef("recv", Trait.CONTROL)


@dataclass
class Transfer:
    source: str
    target: str
    bytes: int | None  # None if the size is known only at run time
    line: int
    uid: int  # of the op that needs the array
    name: str
    value: Value = field(repr=False)
    before: Op = field(repr=False)  # the piece or terminator
    repeats: bool = False  # on each trip of a loop


@dataclass(frozen=True)
class _Copies:
    sure: frozenset[str]  # where it is up to date on every path
    origins: frozenset[str]  # where it may have been written last

    @staticmethod
    def only(device: str) -> _Copies:
        return _Copies(frozenset([device]), frozenset([device]))

    def meet(self, other: _Copies) -> _Copies:
        return _Copies(self.sure & other.sure, self.origins | other.origins)


_ON_HOST = _Copies.only(HOST)


@dataclass
class _State:
    copies: dict[Value, _Copies]  # by storage
    published: dict[str, list[Value]]  # by variable

    def copy(self) -> _State:
        return _State(dict(self.copies), dict(self.published))

    def of(self, value: Value) -> _Copies:
        return self.copies.get(storage(value), _ON_HOST)


def _meet(states: list[_State]) -> _State | None:
    if not states:
        return None
    met = states[0].copy()
    for state in states[1:]:
        met.copies.update({v: c.meet(met.copies.get(v, c)) for v, c in state.copies.items()})
        met.published |= state.published
    return met


class _Flow:
    def __init__(self, graph: Graph, aliases: Aliases) -> None:
        self.aliases = aliases
        self.homes = {
            v: graph.homes.get(at, HOST) for at, v in enumerate(graph.body.params) if kinds.is_data(v)
        }
        self.found: dict[tuple[Op, Value, str], Transfer] = {}
        self.arriving: dict[Op, list[_State]] = {}
        self.repeating = False
        self.block(graph.body, _State({v: _Copies.only(home) for v, home in self.homes.items()}, {}))

    def block(self, block: Block, state: _State | None) -> None:
        for op in block.ops:
            if state is None:
                return
            if op.kind is PARTITION:
                self._piece(op, op.attrs["piece"], state)
            elif op.blocks:
                state = self._loop(op, state) if op.kind.has(Trait.LOOP) else self._branch(op, state)
            else:
                self._leave(op, state)

    def _branch(self, op: Op, state: _State) -> _State | None:
        for block in op.blocks:
            self.block(block, state.copy())
        return _meet(self.arriving.pop(op, []))

    def _loop(self, op: Op, state: _State) -> _State | None:
        first = self._passing(state, op.operands[op.first_carried :], op.carried)
        after = self._branch(op, first)
        if after is not None and not self.repeating:
            self.repeating = True
            after = self._branch(op, after)
            self.repeating = False
        # Like the cost model, this takes a loop to run at least once.
        return self._passing(after or first, op.carried, op.results)

    def _passing(self, state: _State, values: list[Value], slots: list[Value]) -> _State:
        passed = state.copy()
        passed.copies.update({slot: state.of(v) for v, slot in zip(values, slots) if kinds.is_data(slot)})
        for name, held in state.published.items():
            standing = {storage(value): slot for value, slot in zip(values, slots)}
            passed.published[name] = [standing.get(storage(value), value) for value in held]
        return passed

    def _leave(self, op: Op, state: _State) -> None:
        if op.target is not None:
            self.arriving.setdefault(op.target, []).append(self._passing(state, op.operands, op.target.slots))
        elif op.kind is RETURN:
            state, published = state.copy(), [v for values in state.published.values() for v in values]
            for value in (*op.operands, *published, *self.homes):
                if kinds.is_data(value) and not isinstance(value.type, Unranked):
                    self._need(state, value, self.homes.get(storage(value), HOST), op, op)

    def _piece(self, op: Op, piece: Piece, state: _State) -> None:
        for (value, device), user in piece.reads.items():
            self._need(state, value, device, user, op)
        here = _Copies.only(piece.device)
        for written in piece.writes:
            for value, copies in state.copies.items():
                if value is storage(written):
                    state.copies[value] = here
                elif value.is_array and self.aliases.may_alias(value, written):
                    state.copies[value] = copies.meet(here)
        for inner in piece.inside:
            state.copies.update({v: here for v in inner.defined() if kinds.is_data(v) and storage(v) is v})
        for publish in piece.publishes:
            state.published[variable_of(publish)] = [_after_loop(v, piece) for v in publish.operands[1:]]
        for leaving in piece.exits:
            self._leave(leaving, state)

    def _need(self, state: _State, value: Value, device: str, user: Op, before: Op) -> None:
        copies, whole = state.of(value), storage(value)
        if device in copies.sure or isinstance(whole, Const) or copies.origins == {device}:
            return
        state.copies[whole] = _Copies(copies.sure | {device}, copies.origins)
        source = HOST if HOST in copies.sure else min(copies.origins - {device})
        size = (product(whole.shape) * whole.dtype.itemsize).constant if whole.is_array else None
        name = value.name or whole.name
        transfer = Transfer(source, device, size, user.location.line, user.uid, name, value, before)
        transfer = self.found.setdefault((before, whole, device), transfer)
        transfer.repeats |= self.repeating and before.kind is not RETURN


def _after_loop(value: Value, piece: Piece) -> Value:
    """The value that stands for `value` once the loops and branches around it have ended, if one does."""
    for op in piece.inside:
        if op.target is not None and value in op.operands and op.target.results and op not in piece.exits:
            value = op.target.results[op.operands.index(value)]
    return value


def insert(graph: Graph, aliases: Aliases) -> list[Transfer]:
    """Put a `send` before each piece or `return` that needs an array, and a `recv` at the start of it."""
    transfers = list(_Flow(graph, aliases).found.values())
    for transfer in transfers:
        before, value = transfer.before, transfer.value
        if any(op.kind is PARTITION for op in before.ancestors()):
            continue  # a `return` in the middle of a piece fetches what it needs by itself
        attrs = {"source": transfer.source, "target": transfer.target}
        send, recv = (Op(kind, [value], (), dict(attrs), before.location) for kind in (SEND, RECV))
        block = before.parent
        assert block is not None
        at = block.ops.index(before)
        block.set_ops([*block.ops[:at], send, *([] if before.blocks else [recv]), *block.ops[at:]])
        if before.blocks:
            at = sum(op.kind is RECV for op in before.body.ops)
            before.body.set_ops([*before.body.ops[:at], recv, *before.body.ops[at:]])
    return transfers
