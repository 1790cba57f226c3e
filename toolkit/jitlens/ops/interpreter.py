"""Runs a graph op by op with NumPy. It is the reference for native code, and takes over where that gives up."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from jitlens.errors import locate
from jitlens.ir import template
from jitlens.ir.graph import FOR, FUSED, IF, JUMP, LOOP, RAISE, RETURN, Block, Const, Op, Trait, Value
from jitlens.ops import effects

Jump = tuple[Op | None, Any]  # a target with its values, or no target with the result of the region
_SHAPED, _SPECIAL = int(Trait.SHAPED), int(Trait.CONTROL | Trait.TERMINATOR)


class OutOfBudget(Exception):
    pass


class Values(dict[Any, Any]):
    def __missing__(self, key: Any) -> Any:
        return key.value if isinstance(key, Const) else int(key)  # a constant, or a static size


class Interpreter:
    def __init__(self, values: dict[Value, Any], budget: float = math.inf) -> None:
        self.values, self.budget = Values(values), budget
        self.ignored: tuple[str, ...] = ()
        self.current: Op | None = None

    def run_from(self, op: Op) -> Any:
        """Run from `op`, which may be deep inside loops, to the end of the region."""
        try:
            block = op.parent
            assert block is not None
            jump = self._block(block, block.ops.index(op))
            while (owner := block.owner) is not None and (block := owner.parent) is not None:
                jump = self._finish(owner, jump) or self._block(block, block.ops.index(owner) + 1)
            return jump[1]
        except BaseException as error:
            raise locate(error, (self.current or op).location) from None

    def run_op(self, op: Op) -> Jump | None:
        """Run a control op. Gives the jump that leaves it for somewhere further out, if there is one."""
        values = self.values
        operands = [values[v] for v in op.operands]
        if op.kind is FOR:
            values[op.body.params[0]] = operands[0] - operands[2]
        if op.kind is FOR or op.kind is LOOP:
            return self._finish(op, (op, operands[op.first_carried :]))
        if op.kind is FUSED:  # no `free` op tells when its temporaries have served
            made = {value for inner in op.body.ops for value in inner.results if value.is_array}
            last = {value: inner for inner in op.body.ops for value in inner.operands if value in made}
            return self._finish(op, self._block(op.body, 0, last))
        return self._finish(op, self._block(op.blocks[op.kind is IF and not operands[0]]))

    def _finish(self, op: Op, jump: Jump) -> Jump | None:
        values = self.values
        if op.kind is LOOP:
            while jump[0] is op:
                values.update(zip(op.body.params, jump[1]))
                jump = self._block(op.body)
        elif op.kind is FOR and jump[0] is op:
            index, carried, step = op.body.params[0], op.carried, values[op.operands[2]]
            for position in range(values[index] + step, values[op.operands[1]], step):
                values[index] = position
                values.update(zip(carried, jump[1]))
                if (jump := self._block(op.body))[0] is not op:
                    break
        if jump[0] is not op:
            return jump
        values.update(zip(op.results, jump[1]))
        if op.kind is FUSED:
            for inner in op.body.ops:
                for value in inner.results:
                    values.pop(value, None)
        return None

    def _block(self, block: Block, start: int = 0, last_users: dict[Value, Op] | None = None) -> Jump:
        values = self.values
        self.budget -= len(block.ops)
        if self.budget < 0:
            raise OutOfBudget
        for op in block.ops[start:] if start else block.ops:
            self.current, kind = op, op.kind
            if kind.traits & _SPECIAL:
                if (jump := self.run_op(op) if op.blocks else self._terminate(op)) is not None:
                    return jump
            elif kind.evaluate is not None:
                operands = [values[v] for v in op.operands]
                if kind.traits & _SHAPED:
                    operands.insert(0, tuple([values[n] for n in op.results[0].shape]))
                if len(op.results) == 1:
                    values[op.results[0]] = kind.evaluate(op, *operands)
                else:
                    values.update(zip(op.results, kind.evaluate(op, *operands) or ()))
                del operands
                if last_users:
                    for value in op.operands:
                        if last_users.get(value) is op:
                            values.pop(value, None)
            elif kind is effects.FREE:
                for value in op.operands:
                    values.pop(value, None)
            else:
                self.ignored = op.attrs["ignored"]
        raise AssertionError("a block has no terminator")

    def _terminate(self, op: Op) -> Jump:
        operands: Sequence[Any] = [self.values[v] for v in op.operands]
        if op.kind is JUMP:
            return op.target, operands
        if op.kind is RETURN:
            return None, template.fill(op.attrs["template"], operands)
        raise (
            op.attrs["error"](*operands)
            if op.kind is RAISE
            else AssertionError("unreachable code was reached")
        )
