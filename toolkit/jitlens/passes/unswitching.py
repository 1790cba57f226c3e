"""Test a condition that a loop never changes once, before the loop, and keep one copy of the loop for each answer."""

from __future__ import annotations

from jitlens.ir import rewrite
from jitlens.ir.graph import IF, Block, Graph, Op, Trait, Value, copy_op, jump
from jitlens.passes.log import PassRecord

MAX_OPS = 80  # in a loop that gets copied


def run(graph: Graph, log: PassRecord) -> None:
    for block in reversed(graph.body.blocks()):
        block.set_ops([_unswitch(op, log) if op.kind.has(Trait.LOOP) else op for op in block.ops])


def _unswitch(loop: Op, log: PassRecord) -> Op:
    inside = {*loop.body.params, *(v for op in loop.body.ops for v in op.results)}
    switch = next((op for op in loop.body.ops if op.kind is IF and op.operands[0] not in inside), None)
    if switch is None:
        return loop
    if sum(1 for _ in loop.walk()) > MAX_OPS:
        log.decline(switch, f"not unswitched: the loop has more than {MAX_OPS} ops")
        return loop
    log.rewrite(switch, f"the test is made once, before the loop on line {loop.location.line}")
    test, other = switch.operands[0], copy_op(loop, {}, {})
    branch = rewrite.branch_around(loop, test)
    branch.add_block().set_ops([other, jump(branch, other.results)])
    for arm, copy in enumerate((loop, other)):
        _take_arm(copy.body, test, arm, {})
    return branch


def _take_arm(block: Block, test: Value, arm: int, mapping: dict[Value, Value]) -> None:
    """Replace every branch on `test` by one of its arms."""

    def edit(op: Op) -> list[Op] | None:
        op.substitute(mapping)
        if op.kind is IF and op.operands[0] is test:
            return rewrite.splice(op, op.blocks[arm], mapping)
        for inner in op.blocks:
            _take_arm(inner, test, arm, mapping)
        return None

    rewrite.expand(block, edit)
