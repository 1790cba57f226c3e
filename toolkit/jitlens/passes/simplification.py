"""Apply the algebraic identities that are exact in floating point, such as `x * 1` and `x / 4 = x * 0.25`."""

from __future__ import annotations

import math

import numpy as np

from jitlens.ir.alias import Aliases
from jitlens.ir.graph import BOOL, FOR, INT, Const, Graph, Op, Scalar, Trait, Value, jumps_by_target, resolve
from jitlens.ir.sizes import decide
from jitlens.ops import elementwise, memory, numbers
from jitlens.passes.constant_folding import Folder
from jitlens.passes.log import PassRecord

# For each op: the neutral operand, and whether it is neutral on the left too.
_NEUTRAL = {"multiply": (1, True), "divide": (1, False), "add": (0, True), "subtract": (0, False)}
_NEUTRAL |= {"py.mul": (1, True), "py.add": (0, True), "py.sub": (0, False), "py.floordiv": (1, False)}


def run(graph: Graph, log: PassRecord) -> None:
    _Simplifier(graph, log).block(graph.body)


class _Simplifier(Folder):
    """An identity often uncovers a constant, so the users of whatever is replaced are folded too."""

    def __init__(self, graph: Graph, log: PassRecord) -> None:
        super().__init__(graph, log)
        self.jumps = jumps_by_target(graph.walk())

    def edit(self, op: Op) -> list[Op] | None:
        uncovered = any(v in self.mapping for v in op.operands)
        op.substitute(self.mapping)
        if op.kind.has(Trait.LOOP):
            _unchanged_carries(op, self.jumps.get(op, []), self.mapping, self.log)
        elif op.kind.has(Trait.ELEMENTWISE) and self._simplify(op):
            return []
        if uncovered:
            return super().edit(op)
        for inner in op.blocks:
            self.block(inner)
        return None

    def _simplify(self, op: Op) -> bool:
        """Gives whether `op` is no longer needed."""
        equal = _equal_operand(op, self.aliases)
        if equal is not None and equal.type == op.result.type and _can_share(op.result, equal, self.aliases):
            self.mapping[op.result] = equal
            self.log.rewrite(op, f"`{op.kind.name}` leaves its operand as it is")
        elif (answer := _proved_comparison(op)) is not None:
            self.mapping[op.result] = Const(answer, BOOL)
            self.log.rewrite(op, f"`{op.kind.name}` is always {answer}")
        elif op.kind.name == "divide":
            _divide_by_power_of_two(op, self.log)
        return op.result in self.mapping


def _proved_comparison(op: Op) -> bool | None:
    name = op.kind.name.removeprefix("py.")
    if name in numbers.COMPARISONS and all(v.type == INT for v in op.operands):
        return decide(name, *op.operands)
    return None


def _can_share(result: Value, operand: Value, aliases: Aliases) -> bool:
    """NumPy makes a new array even for `x * 1`, which shows if either one is written or the new one is kept."""
    return not result.is_array or (aliases.is_private(result) and not aliases.may_change(operand))


def _equal_operand(op: Op, aliases: Aliases) -> Value | None:
    name, operands, kind = op.kind.name, op.operands, op.result.dtype.kind
    if op.kind in (memory.COPY, memory.FILL) or name == "positive":
        return operands[0]
    if name in ("negative", "invert") and operands[0].op is not None and operands[0].op.kind is op.kind:
        return None if aliases.may_change(operands[0]) else operands[0].op.operands[0]
    if op.kind is numbers.WHERE and isinstance(operands[0], Const) and not operands[0].is_array:
        return operands[1 if operands[0].value else 2]
    if op.kind is numbers.WHERE and operands[1] is operands[2]:
        return operands[1]
    if name in ("py.and_", "py.or_") and op.result.type == BOOL:
        for constant, other in (operands, operands[::-1]):
            if isinstance(constant, Const):
                return constant if constant.value == (name == "py.or_") else other
    if name in _NEUTRAL and (kind in "iu" or (kind == "f" and name != "py.floordiv")):
        neutral, commutes = _NEUTRAL[name]
        for other, constant in (operands, operands[::-1])[: 1 + commutes]:
            if isinstance(constant, Const) and not constant.is_array and constant.value == neutral:
                # Adding 0.0 turns -0.0 into 0.0, so only the zero of the other sign is neutral.
                negative = math.copysign(1, constant.value) < 0
                if kind != "f" or neutral or negative == name.endswith("add"):
                    return other
    return None


def _divide_by_power_of_two(op: Op, log: PassRecord) -> None:
    divisor = op.operands[1]
    if op.result.dtype.kind == "f" and isinstance(divisor, Const) and not divisor.is_array:
        mantissa, exponent = math.frexp(divisor.value)
        if abs(mantissa) == 0.5 and abs(exponent) < 100:
            op.kind = elementwise.definition(np.multiply)
            op.attrs["callable"] = np.multiply
            op.operands[1] = Const(op.result.dtype.type(1 / float(divisor.value)), Scalar(op.result.dtype))
            log.rewrite(op, f"dividing by {divisor.value} is exactly multiplying by {1 / divisor.value}")


def _unchanged_carries(loop: Op, jumps: list[Op], mapping: dict[Value, Value], log: PassRecord) -> None:
    for at, param in enumerate(loop.carried):
        first = loop.operands[loop.first_carried + at]
        if (first.type == param.type) and all(
            resolve(j.operands[at], mapping) in (param, first) for j in jumps
        ):
            mapping[param] = first
            if loop.kind is FOR:
                mapping[loop.results[at]] = first
            log.rewrite(loop, "the loop never changes a value that it carries")
