"""Compute now what depends only on constants: ops, branches, and whole loops that are short enough."""

from __future__ import annotations

from typing import Any

import numpy as np

from jitlens.ir import access, layout, rewrite
from jitlens.ir.alias import Aliases, storage, written_by
from jitlens.ir.builder import scalar_type
from jitlens.ir.dependence import defined_in
from jitlens.ir.graph import (
    FOR,
    IF,
    RAISE,
    SCOPE,
    Block,
    Const,
    Graph,
    Op,
    Trait,
    Value,
    free_values,
    jump,
    leaves_early,
)
from jitlens.ir.sizes import at_most, poly, product
from jitlens.ops import effects, memory
from jitlens.ops.interpreter import Interpreter, OutOfBudget
from jitlens.passes.log import PassRecord

MAX_ELEMENTS = 4096
LOOP_BUDGET = 20_000  # ops that may be evaluated for the loops of one graph
_LOOP_ELEMENTS, _MAX_HISTORY = 64, 100  # in the arrays of a loop that is folded, and the ops that made them
_NEVER_FOLDED = (memory.EMPTY, effects.CUSTOM_CALL)
_CHEAPER_THAN_A_LOAD = (memory.FILL, memory.IOTA)


def run(graph: Graph, log: PassRecord) -> None:
    Folder(graph, log).block(graph.body)


def _constant(like: Value, contents: np.ndarray) -> Const:
    array = memory.allocate(like.array, contents.shape)
    array[...] = contents
    return Const(array, layout.fresh(like.dtype, contents.shape, like.array.order))


def _is_small_and_pure(op: Op) -> bool:
    if op.kind.has(Trait.EFFECT) or op.kind.name == "custom_call":
        return False
    return all(at_most(product(v.shape), _LOOP_ELEMENTS) for v in op.defined() if v.is_array)


class Folder:
    """Walks a graph in order. `mapping` holds what stands for the results of the ops that are gone."""

    def __init__(self, graph: Graph, log: PassRecord) -> None:
        self.log, self.aliases = log, Aliases(graph)
        self.mapping: dict[Value, Value] = {}
        self.arrays: dict[Value, np.ndarray] = {}  # known, but left in the graph
        self.budget: float = LOOP_BUDGET
        self.kept: list[Op] = []  # the ops of the current block so far

    def block(self, block: Block) -> None:
        outer, self.kept = self.kept, []

        def edit(op: Op) -> list[Op] | None:
            if (others := self.edit(op)) is None:
                self.kept.append(op)
            return others

        rewrite.expand(block, edit)
        self.kept = outer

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
        if op.kind is SCOPE and [o for o in op.body.walk() if o.target is op] == op.body.ops[-1:]:
            self.log.rewrite(op, "nothing leaves this part early")
            return rewrite.splice(op, op.body, self.mapping)
        return self._fold_control(op) if op.blocks else [] if self._fold(op) else None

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
        return self._replace(
            op, [_constant(op.result, result).value], f"`{op.kind.name}` gives a constant array"
        )

    def _is_foldable(self, op: Op) -> bool:
        if len(op.results) != 1 or op.kind in _NEVER_FOLDED or op.kind.has(Trait.EFFECT):
            return False
        if not all(isinstance(n, int) for n in op.result.shape) or self.aliases.may_change(op.result):
            return False
        work = product(access.domain(op) if access.is_kernel(op) else op.result.shape).constant
        return work is not None and work <= MAX_ELEMENTS

    def _history(self, loop: Op) -> list[Op] | None:
        """The ops that make what `loop` uses, if they and `loop` compute small things from nothing but constants."""
        if not any(o.kind.has(Trait.LOOP) for o in loop.walk()) or not all(
            map(_is_small_and_pure, loop.walk())
        ):
            return None
        needed, history = set(free_values(loop)), []
        if leaves_early(loop) or any(v.op is None or not v.is_array for v in needed):
            return None
        for op in reversed(self.kept[-_MAX_HISTORY:]):
            changes = any(self.aliases.may_alias(a, b) for a in written_by(op) for b in needed if b.is_array)
            if changes or not needed.isdisjoint(op.results):
                if op.blocks or not _is_small_and_pure(op):
                    return None
                needed.update(free_values(op))
                history.append(op)
        return history[::-1] if needed <= {v for op in history for v in op.results} else None

    def _fold_control(self, op: Op) -> list[Op] | None:
        if (history := self._history(op)) is None:
            return None
        written = [v for v in dict.fromkeys(map(storage, written_by(op))) if v.op in history]
        sources = [storage(v).op for v in written_by(op)]
        if any(source is None or source.blocks for source in sources) or not (op.results or written):
            return None
        if self._least_work(op) > self.budget:
            self.log.decline(op, "not folded: the loop is too long to run while compiling")
            return None
        machine, prelude = Interpreter({}, self.budget), Op(SCOPE)
        prelude.add_block().ops = [*history, op, jump(prelude, [])]
        try:
            with np.errstate(all="raise", under="ignore"):
                machine.run_op(prelude)
        except OutOfBudget:
            self.log.decline(op, "not folded: the loop is too long to run while compiling")
            return None
        except Exception:  # whatever it is, it has to happen at run time
            self.log.decline(op, "not folded: the loop raises an error or gives a warning")
            return None
        finally:
            self.budget = machine.budget
        return self._outcome(op, written, machine.values)

    def _outcome(self, loop: Op, written: list[Value], values: dict[Value, Any]) -> list[Op] | None:
        """Ops that leave behind what `loop` did."""
        arrays = [v for v in loop.results if v.is_array]
        others = [a for v, a in values.items() if v.is_array and v not in defined_in(loop)]
        if not all(type(values[v]) is np.ndarray and values[v].shape == v.shape for v in (*arrays, *written)):
            return None
        if any(sum(np.may_share_memory(values[v], a) for a in others) != 1 for v in arrays):
            return None  # a result is an older array, or a view of one
        if not all(v.array.dense and values[v].base is None for v in arrays):
            return None
        numbers = [v for v in loop.results if not v.is_array]
        if any(scalar_type(values[v]) != v.type for v in numbers):
            return None
        self.mapping.update({v: Const(values[v], v.type) for v in numbers})
        self.log.rewrite(loop, "the loop's result is a constant")
        ops = [Op(memory.ASSIGN, [v, _constant(v, values[v])], location=loop.location) for v in written]
        for value in arrays:
            ops.append(Op(memory.COPY, [_constant(value, values[value])], location=loop.location))
            ops[-1].add_result(value)
        return ops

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
