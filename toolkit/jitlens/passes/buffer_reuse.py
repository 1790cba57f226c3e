"""Give each buffer back after its last use so that the next one can take its memory, and keep tiny ones on the stack."""

from __future__ import annotations

from jitlens.ir.alias import Aliases, is_borrowed, storage
from jitlens.ir.graph import FUSED, Block, Graph, Op, Value, free_values
from jitlens.ir.sizes import product
from jitlens.ops import effects
from jitlens.passes.log import PassRecord

STACK_BYTES, STACK_TOTAL = 2048, 64 * 1024


def run(graph: Graph, log: PassRecord) -> None:
    aliases, room = Aliases(graph), STACK_TOTAL
    seen_by_python = {
        storage(v) for op in graph.walk() if op.kind is effects.CUSTOM_CALL for v in op.operands
    }
    blocks = [block for block in graph.body.blocks() if block.owner is None or block.owner.kind is not FUSED]
    for op in (
        op for block in blocks for op in block.ops if op.kind is FUSED or not (op.blocks or op.may_fail)
    ):
        for at, value in enumerate(op.results):
            size = (product(value.shape) * value.dtype.itemsize).constant
            if (
                value.is_array
                and not is_borrowed(value)
                and size is not None
                and size <= min(STACK_BYTES, room)
            ):
                if not (aliases.escapes(value) or aliases.is_passed_on(value) or value in seen_by_python):
                    op.attrs["stack"] = (*op.attrs.get("stack", ()), at)
                    room -= size
                    log.rewrite(op, f"{size} bytes live on the stack")
    for block in blocks:
        _free_after_last_use(block, log)


def _free_after_last_use(block: Block, log: PassRecord) -> None:
    last: dict[Value, Op | None] = {v: None for v in block.params if v.is_array and block.owner is not None}
    views: dict[Value, list[Value]] = {}
    for op in block.ops:
        for value in filter(last.__contains__, map(storage, free_values(op))):
            last[value] = op
        for at, value in enumerate(op.results):
            if value.is_array and is_borrowed(value):
                views.setdefault(storage(value), []).append(value)
            elif value.is_array and at not in op.attrs.get("stack", ()):
                last[value] = op
    dying: dict[Op | None, list[Value]] = {}
    for value, user in last.items():
        dying.setdefault(user, []).extend([value, *views.get(value, ())])
    ops = []
    for at, done in enumerate([None, *block.ops[:-1]]):
        ops += [done] if done else []
        if done in dying and at < len(block.ops) - 1:
            ops.append(Op(effects.FREE, dying[done], location=(done or block.ops[0]).location))
            log.rewrite(ops[-1], "a buffer is free for reuse from here on")
    block.set_ops([*ops, block.ops[-1]])
