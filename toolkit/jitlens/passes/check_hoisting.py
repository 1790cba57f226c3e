"""Test once, before a loop, that its indices stay in bounds and its divisors are not zero.

If that test fails, the loop as it was runs instead, so that its error comes in its turn.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

from jitlens.ir import dependence, rewrite
from jitlens.ir.builder import Builder, as_value, bind, current
from jitlens.ir.graph import (
    FLOAT,
    FOR,
    INT,
    Block,
    Const,
    Graph,
    Op,
    Trait,
    Value,
    copy_op,
    jump,
    leaves_early,
)
from jitlens.ir.sizes import Poly, at_most, poly
from jitlens.ops import effects, memory, numbers
from jitlens.passes import loop_invariant_motion, stretches
from jitlens.passes.log import PassRecord

HOST_ONLY = True
_MAX_OPS, _MAX_COMPILED_TWICE = 400, 60
_DIVISIONS = ("py.truediv", "py.floordiv", "py.mod")


def run(graph: Graph, log: PassRecord) -> None:
    with Builder(graph).opened():
        _visit(graph.body, log)
    if log.rewrites:
        loop_invariant_motion.run(graph, PassRecord(log.name))


def _visit(block: Block, log: PassRecord) -> None:
    old, block.ops = block.ops, []
    for op in old:
        builder, count = current(), len(block.ops)
        builder.block, builder.location = block, op.location
        guard = _Guard(op) if _is_candidate(op) else None
        if guard and guard.gone:
            for gone in (o for o in guard.gone if o.may_raise):
                log.rewrite(gone, f"this is tested once, before the loop on line {op.location.line}")
            guard.emit()
        else:
            rewrite.drop_from(block, count)
            block.append(op)
        for inner in op.blocks:
            _visit(inner, log)


def _is_candidate(op: Op) -> bool:
    if op.kind is not FOR or not poly(op.operands[2]).constant or at_most(stretches.span(op), 2):
        return False
    ops = list(op.walk())
    if len(ops) > _MAX_OPS or not any(o.may_raise for o in ops) or leaves_early(op):
        return False
    return not any(n in op.results for v in op.results for n in v.shape)


class _Guard:
    """Appends the test. `gone` has the ops that it makes needless, with what stands for their results."""

    def __init__(self, loop: Op) -> None:
        self.loop, self.inside = loop, dependence.defined_in(loop)
        self.gone: dict[Op, list[Value]] = {}
        self.known: dict[Value, Value] = {}  # numbers of the loop that are now computed before it
        self.holds: Any = True
        self.is_error_sure = True  # if the test fails
        for op, loops in self._always_reached(loop, [loop]):
            if op.kind is memory.INDEX:
                self._index(op, loops)
            elif all(self._is_known(v) and v.is_python for v in op.operands):
                self._number(op)
        if not any(op.may_raise for op in self.gone):
            self.gone.clear()

    def _is_known(self, value: Value) -> bool:
        return value not in self.inside or value in self.known

    def _always_reached(self, loop: Op, loops: list[Op]) -> Iterator[tuple[Op, list[Op]]]:
        """The ops that run on every trip of loops with fixed bounds, each with those loops."""
        for op in loop.body.ops:
            if op.blocks and leaves_early(op):
                return
            if op.kind is FOR and self.inside.isdisjoint(op.operands[:3]) and poly(op.operands[2]).constant:
                if not any(leaves_early(o) for o in op.body.ops if o.blocks):
                    yield from self._always_reached(op, [*loops, op])
            elif not op.blocks:
                yield op, loops

    def _require(self, condition: Any, loops: Sequence[Op] = ()) -> None:
        """It need not hold if one of `loops` has no trips."""
        for loop in loops:
            condition = numbers.either(condition, numbers.apply("le", numbers.dim(stretches.span(loop)), 0))
        self.holds = numbers.both(self.holds, condition)

    def _index(self, op: Op, loops: list[Op]) -> None:
        position, size = op.operands
        indices = {loop.body.params[0] for loop in loops}
        if size in self.inside or not poly(position).symbols() & self.inside <= indices:
            return
        low, high = (_extreme(poly(position), lower, loops) for lower in (True, False))
        if low is None or high is None or at_most(low, -1) or at_most(size, high):
            return
        if not at_most(0, low):  # a negative index is no error, so the other loop has to be fast too
            if sum(1 for _ in self.loop.walk()) > _MAX_COMPILED_TWICE:
                return
            self.is_error_sure = False
        fits = numbers.apply("ge", numbers.dim(low), 0), numbers.apply("lt", numbers.dim(high), size)
        # Whatever uses the index may move out of the loops that it does not depend on.
        depth = max(
            (at + 1 for at, o in enumerate(loops) if o.body.params[0] in poly(position).symbols()), default=0
        )
        self._require(numbers.both(*fits), loops[:depth])
        self.gone[op] = [position]

    def _number(self, op: Op) -> None:
        operands = [self.known.get(v, v) for v in op.operands]
        if op.kind is effects.CHECK:
            self._require(operands[0])
            self.gone[op] = []
            return
        if not op.kind.has(Trait.ELEMENTWISE) or not op.result.is_python:
            return
        if op.may_raise:
            if (found := _precondition(op, operands)) is None:
                return
            at, condition = found
            self._require(condition)
            operands[at] = as_value(
                numbers.select(condition, operands[at], 1 if operands[at].type == INT else 1.0)
            )
        copy = bind(op.kind, operands, [op.result.type], **op.attrs)
        self.known[op.result], copy.result.name, copy.location = copy.result, op.result.name, op.location
        copy.result.limits = op.result.limits
        self.gone[op] = [copy.result]

    def emit(self) -> None:
        loop, block = self.loop, current().block
        original = copy_op(loop, {}, {})
        mapping = {old: new for op, values in self.gone.items() for old, new in zip(op.results, values)}
        for inner in loop.body.blocks():
            inner.set_ops(op for op in inner.ops if op not in self.gone)
        for op in loop.walk():
            op.substitute(mapping)
        if self.holds is True:
            block.append(loop)
            return
        branch = block.append(rewrite.branch_around(loop, as_value(self.holds)))
        with current().inside(branch.add_block()) as other:
            if self.is_error_sure:
                effects.expect(False)  # so this need not be compiled
            other.append(original)
            other.append(jump(branch, original.results))


def _extreme(position: Poly, lower: bool, loops: list[Op]) -> Poly | None:
    """The least or greatest value that `position` takes."""
    for loop in loops:
        start, stop, step = map(poly, loop.operands[:3])
        slope, rest = position.split(loop.body.params[0])
        if slope.constant is None or step.constant is None:
            return None
        is_first = slope == 0 or lower == (slope.constant * step.constant > 0)
        if is_first or abs(step.constant) == 1:
            position = rest + slope * (start if is_first else stop - step)
        else:
            position = rest + slope * (start + (numbers.trips(start, stop, step) - 1) * step)
    return position


def _precondition(op: Op, operands: list[Value]) -> tuple[int, Any] | None:
    """The operand that can make `op` raise, and the test that it will not."""
    name, first = op.kind.name, operands[0]
    if name in _DIVISIONS and operands[1].type in (INT, FLOAT):
        return 1, numbers.apply("ne", operands[1], 0 if operands[1].type == INT else 0.0)
    if name == "py.sqrt":
        return 0, numbers.apply("not_", numbers.apply("lt", first, 0.0))
    if (
        name == "py.pow"
        and first.type == FLOAT
        and isinstance(operands[1], Const)
        and operands[1].value in (2, 3, 4)
    ):
        limit = 1e308 ** (1 / operands[1].value)
        return 0, numbers.apply("not_", numbers.apply("gt", numbers.apply("abs", first), limit))
    return None
