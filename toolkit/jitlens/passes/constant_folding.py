"""Compute now what depends only on constants: ops, branches, and whole loops that are short enough."""

from __future__ import annotations

from typing import Any

import numpy as np

from jitlens.ir import access, rewrite
from jitlens.ir.alias import Aliases
from jitlens.ir.builder import scalar_type
from jitlens.ir.graph import FOR, IF, RAISE, Block, Const, Graph, Op, Trait, Value, free_values, leaves_early
from jitlens.ir.sizes import poly, product
from jitlens.ops import effects, memory
from jitlens.ops.interpreter import Interpreter, OutOfBudget
from jitlens.passes.log import PassRecord

MAX_ELEMENTS = 4096
LOOP_BUDGET = 20_000  # ops that may be evaluated for the loops of one graph
_NEVER_FOLDED = (memory.EMPTY, effects.CUSTOM_CALL)
_CHEAPER_THAN_A_LOAD = (memory.FILL, memory.IOTA)


def run(graph: Graph, log: PassRecord) -> None:
    Folder(graph, log).block(graph.body)


def _is_closed_scalar_loop(op: Op) -> bool:
    """Whether `op` is or holds a loop, and computes scalars from nothing but constants."""
    if not op.results or any(not isinstance(v, Const) for v in op.operands):
        return False
    inner = list(op.walk())
    if any(o.kind.has(Trait.EFFECT) or any(v.is_array for v in o.results) for o in inner):
        return False
    return any(o.kind.has(Trait.LOOP) for o in inner) and not free_values(op) and not leaves_early(op)


class Folder:
    """Walks a graph in order. `mapping` holds what stands for the results of the ops that are gone."""

    def __init__(self, graph: Graph, log: PassRecord) -> None:
        self.log, self.aliases = log, Aliases(graph)
        self.mapping: dict[Value, Value] = {}
        self.arrays: dict[Value, np.ndarray] = {}  # known, but left in the graph
        self.budget: float = LOOP_BUDGET

    def block(self, block: Block) -> None:
        rewrite.expand(block, self.edit)

    def edit(self, op: Op) -> list[Op] | None:
        op.substitute(self.mapping)
        test = op.operands[0] if op.operands else None
        if isinstance(test, Const) and op.kind is IF:
            self.log.rewrite(op, f"the branch always goes {'this way' if test.value else 'to `else`'}")
            return rewrite.splice(op, op.blocks[not test.value], self.mapping)
        if isinstance(test, Const) and op.kind in (effects.CHECK, effects.EXPECT) and test.value:
            self.log.rewrite(op, "the check always holds")
            return []
        if isinstance(test, Const) and op.kind is effects.CHECK:
            self.log.rewrite(op, "the check never holds, so nothing after it runs")
            return [Op(RAISE, op.operands[1:], attrs=op.attrs, location=op.location)]
        for inner in op.blocks:
            self.block(inner)
        return [] if (self._fold_control(op) if op.blocks else self._fold(op)) else None

    def _fold(self, op: Op) -> bool:
        operands = [v.value if isinstance(v, Const) else self.arrays.get(v) for v in op.operands]
        if any(v is None for v in operands) or not self._is_foldable(op):
            return False
        if (result := effects.try_evaluate(op, operands)) is None:
            return False
        if not op.result.is_array:
            return self._replace(op, [result], f"`{op.kind.name}` is always {result}")
        self.arrays[op.result] = result
        if op.kind.has(Trait.VIEW) or op.kind in _CHEAPER_THAN_A_LOAD or self.aliases.escapes(op.result):
            return False
        constant = memory.allocate(op.result.array, result.shape)
        constant[...] = result
        return self._replace(op, [constant], f"`{op.kind.name}` gives a constant array")

    def _is_foldable(self, op: Op) -> bool:
        if len(op.results) != 1 or op.kind in _NEVER_FOLDED or op.kind.has(Trait.EFFECT):
            return False
        if not all(isinstance(n, int) for n in op.result.shape) or self.aliases.may_change(op.result):
            return False
        work = product(access.domain(op) if access.is_kernel(op) else op.result.shape).constant
        return work is not None and work <= MAX_ELEMENTS

    def _fold_control(self, op: Op) -> bool:
        if not _is_closed_scalar_loop(op):
            return False
        if self._least_work(op) > self.budget:
            self.log.decline(op, "not folded: the loop is too long to run while compiling")
            return False
        machine = Interpreter({}, self.budget)
        try:
            with np.errstate(all="raise", under="ignore"):
                machine.run_op(op)
        except OutOfBudget:
            self.log.decline(op, "not folded: the loop is too long to run while compiling")
            return False
        except Exception:  # whatever it is, it has to happen at run time
            self.log.decline(op, "not folded: the loop raises an error or gives a warning")
            return False
        finally:
            self.budget = machine.budget
        return self._replace(op, [machine.values[v] for v in op.results], "the loop's result is a constant")

    @staticmethod
    def _least_work(op: Op) -> int:
        if op.kind is not FOR:
            return 0
        start, stop, step = (poly(v).constant or 0 for v in op.operands[:3])
        return (stop - start) // (step or 1) * len(op.body.ops)

    def _replace(self, op: Op, results: list[Any], text: str) -> bool:
        if any(not v.is_array and scalar_type(result) != v.type for v, result in zip(op.results, results)):
            return False
        self.mapping.update({v: Const(result, v.type) for v, result in zip(op.results, results)})
        self.log.rewrite(op, text)
        return True
