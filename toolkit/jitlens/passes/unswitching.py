"""Test a condition that a loop never changes once, before the loop, and keep one copy of the loop for each answer."""

from __future__ import annotations

from jitlens.ir import rewrite
from jitlens.ir.graph import IF, Graph, Op, Trait, Value, copy_op, jump
from jitlens.passes.log import PassRecord

MAX_OPS = 80  # in a loop that gets copied


def run(graph: Graph, log: PassRecord) -> None:
    for block in reversed(graph.body.blocks()):
        block.set_ops([_unswitch(op, log) if op.kind.has(Trait.LOOP) else op for op in block.ops])


def _unswitch(loop: Op, log: PassRecord) -> Op:
    inside = {*loop.body.params, *(v for op in loop.body.ops for v in op.results)}
    at = next(
        (at for at, op in enumerate(loop.body.ops) if op.kind is IF and op.operands[0] not in inside), None
    )
    if at is None:
        return loop
    switch = loop.body.ops[at]
    if sum(1 for _ in loop.walk()) > MAX_OPS:
        log.decline(switch, f"not unswitched: the loop has more than {MAX_OPS} ops")
        return loop
    log.rewrite(switch, f"the test is made once, before the loop on line {loop.location.line}")
    other = copy_op(loop, {}, {})
    branch = rewrite.branch_around(loop, switch.operands[0])
    branch.add_block().set_ops([other, jump(branch, other.results)])
    for arm, copy in enumerate((loop, other)):
        ops = copy.body.ops
        mapping: dict[Value, Value] = {}
        taken = rewrite.splice(ops[at], ops[at].blocks[arm], mapping)
        copy.body.set_ops(
            ops[:at] + taken + ([] if taken and taken[-1].kind.has(Trait.TERMINATOR) else ops[at + 1 :])
        )
        for op in copy.body.walk():
            op.substitute(mapping)
    return branch
