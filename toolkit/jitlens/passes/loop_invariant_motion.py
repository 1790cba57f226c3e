"""Move work that is the same on every trip out of its loop."""

from __future__ import annotations

from jitlens.ir import rewrite
from jitlens.ir.alias import Aliases, written_by
from jitlens.ir.graph import BOOL, FOR, INT, Graph, Op, Trait, Value, jump, leaves_early
from jitlens.ir.sizes import at_most, poly
from jitlens.ops import effects, memory, numbers
from jitlens.passes.log import PassRecord


def run(graph: Graph, log: PassRecord) -> None:
    aliases = Aliases(graph)
    for block in reversed(graph.body.blocks()):
        block.set_ops(
            [
                new
                for op in block.ops
                for new in (_hoist(op, aliases, log) if op.kind.has(Trait.LOOP) else [op])
            ]
        )


def _is_harmless(op: Op) -> bool:
    """Whether it makes no difference if `op` runs when it should not have."""
    return op.kind.has(Trait.VIEW) or all(v.type in (INT, BOOL) for v in op.operands + op.results)


def _always_runs(loop: Op) -> bool:
    if loop.kind is not FOR:
        return True
    start, stop, step = loop.operands[:3]
    return (
        at_most(1, step)
        and at_most(poly(start) + 1, stop)
        or at_most(step, -1)
        and at_most(poly(stop) + 1, start)
    )


def _hoist(loop: Op, aliases: Aliases, log: PassRecord) -> list[Op]:
    written: dict[Value, list[Value]] = {}
    for array in written_by(loop):
        written.setdefault(aliases.family(array), []).append(array)
    varying, runs = set(loop.body.params), _always_runs(loop)
    can_test = runs or poly(loop.operands[2]).constant is not None
    reached = True  # whether a trip surely gets here, with every invariant check before it already made
    harmless: list[Op] = []
    guarded: list[Op] = []
    for op in loop.body.ops[:-1]:
        invariant = not op.blocks and varying.isdisjoint(op.uses())
        if (
            invariant
            and not op.may_fail
            and not op.kind.has(Trait.EFFECT | Trait.WRITES)
            and op.kind is not memory.EMPTY
        ):
            arrays = [] if op.kind.has(Trait.VIEW) else [v for v in op.operands if v.is_array]
            overwritten = any(
                aliases.may_alias(v, w) for v in arrays for w in written.get(aliases.family(v), ())
            )
            if _is_harmless(op):
                (guarded if guarded else harmless).append(op)
                continue
            if (
                not overwritten
                and all(not v.is_array or aliases.is_private(v) for v in op.results)
                and op.kind is not memory.FILL
            ):
                if reached and can_test:
                    guarded.append(op)
                    continue
                log.decline(op, "not moved out of the loop: it may never be reached")
        varying.update(op.results)
        if (
            (op.may_fail and (invariant or op.kind is effects.CHECK))
            or (op.blocks and leaves_early(op))
            or op.kind is effects.ERRSTATE
        ):
            reached = False
    moved = dict.fromkeys(harmless + guarded)
    for op in moved:
        log.rewrite(
            op, f"`{op.kind.name}` is the same on every trip of the loop on line {loop.location.line}"
        )
    loop.body.set_ops(op for op in loop.body.ops if op not in moved)
    if runs or not guarded:
        return [*moved, loop]
    start, stop, step = loop.operands[:3]
    test = Op(
        numbers.PYTHON_OPS["lt" if at_most(1, step) else "gt"],
        [start, stop],
        [BOOL],
        {"safe": True},
        loop.location,
    )
    branch = rewrite.branch_around(loop, test.result)
    branch.body.set_ops([*guarded, *branch.body.ops])
    branch.add_block().append(jump(branch, loop.operands[3:]))
    return [*harmless, test, branch]
