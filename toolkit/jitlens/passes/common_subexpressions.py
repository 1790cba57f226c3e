"""Compute a repeated expression once, unless its operands are written in between."""

from __future__ import annotations

from collections.abc import Hashable
from typing import Any

from jitlens.ir import pins
from jitlens.ir.alias import Aliases, storage, written_by
from jitlens.ir.graph import IF, Block, Const, Graph, Op, Trait, Value, free_values
from jitlens.ops import effects, memory
from jitlens.passes.log import PassRecord

_SHORT_ARM = 8  # ops
_UNIQUE = Trait.EFFECT | Trait.WRITES | Trait.CONTROL | Trait.TERMINATOR


def run(graph: Graph, log: PassRecord) -> None:
    _Merger(graph, log).block(graph.body)


def _frozen(thing: Any) -> Hashable:
    if isinstance(thing, Const):
        return id(thing.value) if thing.is_array else (thing.type, repr(thing.value))
    return tuple(map(_frozen, thing)) if isinstance(thing, (list, tuple)) else thing


def _is_pure(op: Op) -> bool:
    return not (op.kind.has(_UNIQUE) or op.kind in (memory.EMPTY, effects.CUSTOM_CALL))


def _is_pure_branch(op: Op) -> bool:
    """A short branch whose arms only compute. An array that it gives has to be new in either arm."""
    if op.kind is not IF or not op.results or any(len(arm.ops) > _SHORT_ARM for arm in op.blocks):
        return False
    for *ops, last in (arm.ops for arm in op.blocks):
        arrays = [v for v in last.operands if v.is_array]
        if last.target is not op or not all(map(_is_pure, ops)):
            return False
        if not all(v.op in ops and storage(v) is v for v in arrays):
            return False
    return True


def _branch_key(branch: Op) -> Hashable:
    ops = list(branch.walk())
    numbers = {value: at for at, value in enumerate(v for op in ops for v in op.results)}
    return tuple(_key(op, [numbers.get(v, v) for v in op.operands]) for op in ops)


def _key(op: Op, operands: list[Any] | None = None) -> Hashable:
    attrs = [(name, value) for name, value in op.attrs.items() if name not in ("safe", "wraps", "error")]
    return (
        op.kind,
        _frozen(operands or op.operands),
        _frozen(attrs),
        tuple(v.type for v in op.results),
        _place(op),
    )


def _place(op: Op) -> Hashable:
    """Python's numbers are always on the host, and merging them is how two sizes are seen to be equal."""
    return None if all(v.is_python for v in op.operands + op.results) else pins.wish(op)


class _Merger:
    def __init__(self, graph: Graph, log: PassRecord) -> None:
        self.log, self.aliases = log, Aliases(graph)
        self.ignored: tuple[str, ...] = ()  # the floating-point errors that give no warning here
        self.mapping: dict[Value, Value] = {}
        self.available: dict[Hashable, Op] = {}
        self.readers: dict[Value, list[tuple[Value, Hashable]]] = {}  # by family of the memory that is read
        leaving = (op for op in graph.walk() if op.kind.has(Trait.EFFECT | Trait.LOOP) or op.target)
        self.handed_on = {v for op in leaving for v in op.operands}

    def block(self, block: Block) -> None:
        ops, added = [], []
        for op in block.ops:
            op.substitute(self.mapping)
            if op.kind.has(Trait.LOOP | Trait.WRITES):
                self._forget(written_by(op))
            elif op.kind is effects.ERRSTATE:  # a repeat may now have a warning to give
                self.ignored = op.attrs["ignored"]
            ignored = self.ignored
            for inner in op.blocks:
                self.block(inner)
                self.ignored = ignored
            if _is_pure(op) or _is_pure_branch(op):
                key = _branch_key(op) if op.blocks else _key(op), ignored
                if (earlier := self.available.get(key)) is not None and self._may_share(op):
                    self.mapping.update(zip(op.results, earlier.results))
                    self.log.rewrite(op, f"`{op.kind.name}` repeats line {earlier.location.line}")
                    continue
                self._remember(op, key)
                added.append(key)
            ops.append(op)
        block.set_ops(ops)
        for key in added:
            self.available.pop(key, None)

    def _may_share(self, op: Op) -> bool:
        if op.kind.has(Trait.VIEW):
            return op.result not in self.handed_on
        return all(not v.is_array or self.aliases.is_private(v) for v in op.results)

    def _remember(self, op: Op, key: Hashable) -> None:
        if not op.kind.has(Trait.VIEW):
            if any(v.is_array and self.aliases.may_change(v) for v in op.results):
                return
            for operand in free_values(op):
                if operand.is_array:
                    self.readers.setdefault(self.aliases.family(operand), []).append((operand, key))
        self.available[key] = op

    def _forget(self, written: list[Value]) -> None:
        for array in written:
            readers = self.readers.pop(family := self.aliases.family(array), [])
            for operand, key in readers:
                if self.aliases.may_alias(operand, array):
                    self.available.pop(key, None)
                elif key in self.available:
                    self.readers.setdefault(family, []).append((operand, key))
