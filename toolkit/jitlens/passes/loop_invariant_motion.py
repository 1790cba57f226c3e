"""Move work that is the same on every trip out of its loop."""

from __future__ import annotations

from jitlens.ir import access, rewrite
from jitlens.ir.alias import Aliases, written_by
from jitlens.ir.graph import BOOL, FOR, INT, Graph, Op, Trait, Value, jump, leaves_early
from jitlens.ir.sizes import at_most, poly, same_shape
from jitlens.ops import effects, indexing, memory, numbers, reductions
from jitlens.passes.log import PassRecord

_CHECKS = (effects.CHECK, effects.EXPECT, memory.INDEX)
_STAY = (memory.EMPTY, memory.FILL, effects.CUSTOM_CALL)  # filling is free once it is fused
_CAN_WARN = ("floor_divide", "remainder", "fmod", "reciprocal")  # on arrays of integers


def run(graph: Graph, log: PassRecord) -> None:
    aliases = Aliases(graph)
    for block in reversed(graph.body.blocks()):
        ops = []
        for op in block.ops:
            ops += _Hoister(op, aliases, log).run() if op.kind.has(Trait.LOOP) else [op]
        block.set_ops(ops)


def _always_runs(loop: Op) -> bool:
    if loop.kind is not FOR:
        return True
    start, stop, step = loop.operands[:3]
    upwards = at_most(1, step) and at_most(poly(start) + 1, stop)
    return upwards or (at_most(step, -1) and at_most(poly(stop) + 1, start))


def _is_silent_kernel(op: Op) -> bool:
    """Whether `op` is one pass over arrays of integers, which needs no check and gives no warning."""
    arrays = [v for v in op.operands if v.is_array]
    if not arrays or not access.is_kernel(op) or any(v.dtype.kind in "fc" for v in op.operands + op.results):
        return False
    if op.kind is reductions.REDUCE:
        return True
    plain = op.kind.has(Trait.ELEMENTWISE) and op.kind is not indexing.GATHER
    fits = all(same_shape(v.shape, op.result.shape) for v in arrays)
    in_range = all(v.type != INT or d == INT.dtype for v, d in zip(op.operands, op.attrs.get("loop", ())))
    return plain and fits and in_range and op.kind.name not in (*_CAN_WARN, "power")


class _Hoister:
    """Goes down the body of one loop, and keeps track of what the ops that stay there mean for later ones."""

    def __init__(self, loop: Op, aliases: Aliases, log: PassRecord) -> None:
        self.loop, self.aliases, self.log = loop, aliases, log
        self.written: dict[Value, list[Value]] = {}
        for array in written_by(loop):
            self.written.setdefault(aliases.family(array), []).append(array)
        self.varying = set(loop.body.params)
        self.runs = _always_runs(loop)
        self.checked = True  # no check has stayed, on which a later op might rely
        self.reached = self.runs or poly(loop.operands[2]).constant is not None  # a first trip gets here
        self.unseen = True  # nothing has stayed that would have to happen before an error

    def run(self) -> list[Op]:
        harmless: list[Op] = []  # these may run even if the loop does not
        guarded: list[Op] = []
        kept: list[Op] = []
        for op in self.loop.body.ops:
            if not self._is_invariant(op):
                self._keep(op, kept)
            elif self._is_harmless(op):
                (guarded or harmless).append(op)
            elif self.reached and self.checked and (self.unseen or not op.may_raise):
                guarded.append(op)
            elif _is_silent_kernel(op):
                (guarded or harmless).append(op)
            else:
                why = "it may never be reached" if not op.may_raise else "an error has to come in its turn"
                self.log.decline(op, f"not moved out of the loop: {why}")
                self._keep(op, kept)
        line = self.loop.location.line
        for op in harmless + guarded:
            self.log.rewrite(op, f"`{op.kind.name}` is the same on every trip of the loop on line {line}")
        self.loop.body.set_ops(kept)
        return harmless + ([*guarded, self.loop] if self.runs or not guarded else self._if_it_runs(guarded))

    def _is_invariant(self, op: Op) -> bool:
        if op.kind.has(Trait.CONTROL | Trait.TERMINATOR | Trait.EFFECT | Trait.WRITES) or op.kind in _STAY:
            return False
        if not self.varying.isdisjoint(op.uses()):
            return False
        if op.kind.has(Trait.VIEW):
            return True
        aliases, arrays = self.aliases, [v for v in op.operands if v.is_array]
        if any(aliases.may_alias(v, w) for v in arrays for w in self.written.get(aliases.family(v), ())):
            return False
        return all(not v.is_array or aliases.is_private(v) for v in op.results)

    def _is_harmless(self, op: Op) -> bool:
        """Whether it makes no difference if `op` runs when it should not have."""
        if op.kind.has(Trait.VIEW):
            return self.checked
        return not op.may_fail and all(v.type in (INT, BOOL) for v in op.operands + op.results)

    def _keep(self, op: Op, kept: list[Op]) -> None:
        kept.append(op)
        self.varying.update(op.results)
        if op.kind in _CHECKS and not (op.kind is memory.INDEX and op.operands[0] in self.varying):
            self.checked = False
        if (op.blocks and leaves_early(op)) or op.kind is effects.ERRSTATE:
            self.reached = False
        if op.may_raise or op.kind.has(Trait.CONTROL | Trait.EFFECT | Trait.WRITES):
            self.unseen = False

    def _if_it_runs(self, guarded: list[Op]) -> list[Op]:
        loop = self.loop
        start, stop, step = loop.operands[:3]
        compare = numbers.PYTHON_OPS["lt" if at_most(1, step) else "gt"]
        test = Op(compare, [start, stop], [BOOL], {"safe": True}, loop.location)
        branch = rewrite.branch_around(loop, test.result)
        branch.body.set_ops([*guarded, *branch.body.ops])
        branch.add_block().append(jump(branch, loop.operands[3:]))
        return [test, branch]
