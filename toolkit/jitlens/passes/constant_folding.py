"""Compute now what depends only on constants: ops, branches, and whole loops that are short enough."""

from __future__ import annotations

from typing import Any

import numpy as np

from jitlens.ir import access, rewrite
from jitlens.ir.alias import Aliases
from jitlens.ir.builder import scalar_type
from jitlens.ir.graph import FOR, IF, Block, Const, Graph, Op, Trait, Value, free_values, leaves_early
from jitlens.ir.sizes import product
from jitlens.ops import effects, memory
from jitlens.ops.interpreter import Interpreter, OutOfBudget
from jitlens.passes.log import PassRecord

MAX_ELEMENTS = 4096
LOOP_BUDGET = 20_000  # ops that may be evaluated for the loops of one graph
_CHEAPER_THAN_A_LOAD = (memory.FILL, memory.IOTA)


def run(graph: Graph, log: PassRecord) -> None:
    _Folder(graph, log).block(graph.body)


class _Folder:
    def __init__(self, graph: Graph, log: PassRecord) -> None:
        self.log, self.aliases = log, Aliases(graph)
        self.mapping: dict[Value, Value] = {}
        self.arrays: dict[Value, np.ndarray] = {}  # known, but left in the graph
        self.budget: float = LOOP_BUDGET

    def block(self, block: Block) -> None:
        ops: list[Op] = []
        pending = block.ops[::-1]
        while pending and not (ops and ops[-1].kind.has(Trait.TERMINATOR)):
            op = pending.pop()
            op.substitute(self.mapping)
            if op.kind is IF and isinstance(test := op.operands[0], Const):
                self.log.rewrite(op, f"the branch always goes {'this way' if test.value else 'to `else`'}")
                pending += reversed(rewrite.splice(op, op.blocks[not test.value], self.mapping))
                continue
            for inner in op.blocks:
                self.block(inner)
            if not (self._fold_control(op) if op.blocks else self._fold(op)):
                ops.append(op)
        block.set_ops(ops)

    def _fold(self, op: Op) -> bool:
        if op.kind in (effects.CHECK, effects.EXPECT):
            passes = isinstance(op.operands[0], Const) and op.operands[0].value
            if passes:
                self.log.rewrite(op, "the check always holds")
            return bool(passes)
        if (
            len(op.results) != 1
            or op.kind in (memory.EMPTY, effects.CUSTOM_CALL)
            or op.kind.has(Trait.EFFECT)
        ):
            return False
        operands = [v.value if isinstance(v, Const) else self.arrays.get(v) for v in op.operands]
        work = product(access.domain(op) if access.is_kernel(op) else op.result.shape).constant
        if any(v is None for v in operands) or work is None or work > MAX_ELEMENTS:
            return False
        if not all(isinstance(n, int) for n in op.result.shape) or (
            op.result.is_array and self.aliases.may_change(op.result)
        ):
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

    def _fold_control(self, op: Op) -> bool:
        if (
            not op.results
            or any(v.is_array for v in op.results)
            or not any(o.kind.has(Trait.LOOP) for o in op.walk())
        ):
            return False
        if op.kind is FOR and not all(isinstance(v, Const) for v in op.operands):
            return False
        inner = list(op.walk())
        if (
            free_values(op)
            or leaves_early(op)
            or any(o.kind.has(Trait.EFFECT) or any(v.is_array for v in o.results) for o in inner)
        ):
            return False
        if (
            op.kind is FOR
            and len(range(*(v.value for v in op.operands[:3] if isinstance(v, Const)))) * len(op.body.ops)
            > self.budget
        ):
            self.log.decline(op, "not folded: the loop is too long to run while compiling")
            return False
        machine = Interpreter({}, self.budget)
        try:
            with np.errstate(all="raise", under="ignore"):
                machine.run_op(op)
        except (OutOfBudget, ArithmeticError, ValueError, IndexError, NameError):
            self.log.decline(
                op, "not folded: the loop is too long to run while compiling, or does not end cleanly"
            )
            return False
        finally:
            self.budget = machine.budget
        return self._replace(op, [machine.values[v] for v in op.results], "the loop's result is a constant")

    def _replace(self, op: Op, results: list[Any], text: str) -> bool:
        if any(not v.is_array and scalar_type(result) != v.type for v, result in zip(op.results, results)):
            return False
        self.mapping.update({v: Const(result, v.type) for v, result in zip(op.results, results)})
        self.log.rewrite(op, text)
        return True
