"""Remove what nothing uses. Checks stay, because an unused result can still raise."""

from __future__ import annotations

from jitlens.ir.graph import FOR, JUMP, LOOP, Block, Const, Graph, Op, Trait, Value, jumps_by_target
from jitlens.ops import effects
from jitlens.passes.log import PassRecord


def run(graph: Graph, log: PassRecord) -> None:
    for block in graph.body.blocks():
        _drop_overwritten_assignments(block, log)
    ops, values = _mark(graph)
    kept = {op: [v in values for v in op.slots] for op in ops if op.blocks}
    for block in graph.body.blocks():
        for op in block.ops:
            if op not in ops and not op.kind.has(Trait.TERMINATOR):
                if block.owner is None or block.owner in ops:
                    log.rewrite(op, f"the result of `{op.kind.name}` is never used")
            elif op.target in kept:
                op.operands = [v for v, keep in zip(op.operands, kept[op.target]) if keep]
        block.set_ops(op for op in block.ops if op in ops or op.kind.has(Trait.TERMINATOR))
    for op, keeps in kept.items():
        if not all(keeps):
            log.rewrite(op, f"`{op.kind.name}` passes on a value that is never used")
            _drop_slots(op, keeps)


def _drop_slots(op: Op, keeps: list[bool]) -> None:
    def some(values: list[Value], first: int = 0) -> list[Value]:
        return values[:first] + [v for v, keep in zip(values[first:], keeps) if keep]

    op.results = some(op.results)
    if op.kind.has(Trait.LOOP):
        op.operands, op.body.params = (
            some(op.operands, op.first_carried),
            some(op.body.params, op.kind is FOR),
        )


def _is_needed(op: Op) -> bool:
    if op.kind is JUMP:
        return op.parent is not None and op.parent.owner is not op.target
    return op.may_raise or op.kind is LOOP or op.kind.has(Trait.EFFECT | Trait.WRITES)


def _mark(graph: Graph) -> tuple[set[Op], set[Value]]:
    everything = list(graph.walk())
    jumps = jumps_by_target(everything)
    ops: set[Op] = set()
    values: set[Value] = set()
    pending: list[Op | Value] = [op for op in everything if _is_needed(op)]
    while pending:
        item = pending.pop()
        if isinstance(item, Op):
            if item not in ops:
                ops.add(item)
                pending += _always_used(item)
                pending += [item.parent.owner] if item.parent and item.parent.owner else []
        elif item not in values and not isinstance(item, Const):
            values.add(item)
            pending += (n for n in item.shape if isinstance(n, Value))
            if (owner := item.owner) is not None:
                pending += [owner, *_sources(item, owner, jumps.get(owner, []))]
    return ops, values


def _always_used(op: Op) -> list[Value]:
    """What a live op keeps alive. Values that are only passed on live or die with the slot that they go to."""
    if op.kind.has(Trait.LOOP):
        return op.operands[: op.first_carried]
    return [] if op.target else op.operands if op.blocks else op.operands + op.results


def _sources(value: Value, owner: Op, jumps: list[Op]) -> list[Value]:
    if not owner.blocks or (owner.kind is FOR and value is owner.body.params[0]):
        return []
    at = (owner.results if value.op else owner.carried).index(value)
    sources = [jump.operands[at] for jump in jumps]
    if owner.kind.has(Trait.LOOP):
        sources += [owner.operands[owner.first_carried + at], owner.carried[at], *owner.results[at : at + 1]]
    return sources


def _drop_overwritten_assignments(block: Block, log: PassRecord) -> None:
    """An assignment to a cell's variable cannot be seen if another follows before anything can fail."""
    later: set[object] = set()
    ops = []
    for op in reversed(block.ops):
        if op.kind is effects.PUBLISH:
            owner = op.operands[0]
            key = id(owner.value) if isinstance(owner, Const) else owner, op.attrs["name"]
            if key in later:
                log.rewrite(op, f"`{op.attrs['name']}` is assigned again before it can be seen")
                continue
            later.add(key)
        elif op.may_fail or op.blocks:
            later.clear()
        ops.append(op)
    block.set_ops(reversed(ops))
