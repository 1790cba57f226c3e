"""Cutting a loop into stretches of trips that are short enough for an interrupt to wait for their end.

Inside a stretch nobody can see the order of the work, so passes may change it. Such a loop is marked `atomic`.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

from jitlens.ir import access, dependence
from jitlens.ir.builder import bind, current
from jitlens.ir.graph import FOR, IF, INT, JUMP, Dim, Op, Trait, Value, copy_values, jump
from jitlens.ir.sizes import ZERO, Poly, at_most, poly
from jitlens.loops import schedule
from jitlens.ops import effects, numbers

_BUDGET = 100_000_000  # in the units of `schedule.cost`: about 10 ms, or twenty times that if caches miss
_SCALAR_OP = 10
Body = Callable[[Value, list[Value]], Sequence[Value]]


def for_loop(
    start: Dim, stop: Dim, step: Dim, carried: Sequence[Value], slots: Sequence[Value], body: Body
) -> Op:
    """Append a loop that starts with `carried` in values like `slots`. `body` gives what goes to the next trip."""
    loop = bind(FOR, [start, stop, step, *carried])
    with current().inside(loop.add_block()) as block:
        index, *params = map(block.add_param, [Value(INT), *copy_values(slots, {})])
        block.append(jump(loop, body(index, params)))
    for result in copy_values(slots, {}):
        loop.add_result(result)
    return loop


def span(loop: Op) -> Poly:
    """How far a loop with a step of known sign goes."""
    return (poly(loop.operands[1]) - loop.operands[0]) * (1 if at_most(1, loop.operands[2]) else -1)


def trip_cost(loop: Op) -> Poly | None:
    """What one trip costs at most, if the loop is a plain one: nothing in it fails, leaves it or calls Python."""
    if loop.kind is not FOR or not poly(loop.operands[2]).constant:
        return None
    if any(isinstance(n, Value) and n in loop.carried for v in loop.carried for n in v.shape):
        return None
    inside, total = dependence.defined_in(loop), ZERO
    for op in loop.body.walk():
        if op.kind is JUMP:
            if op.parent is None or op.parent.owner is not op.target:
                return None
            continue
        if op.may_raise or op.kind.has(Trait.EFFECT | Trait.TERMINATOR) and op.kind is not effects.PUBLISH:
            return None
        if op.blocks and op.kind not in (FOR, IF):
            return None
        is_other = not (access.is_kernel(op) or op.blocks or op.kind.has(Trait.VIEW | Trait.SHAPED))
        if is_other and any(v.is_array for v in op.results):
            return None
        cost = schedule.cost(op) + _SCALAR_OP if access.is_kernel(op) else poly(_SCALAR_OP)
        for outer in op.ancestors():
            if outer is loop:
                break
            if outer.kind is FOR:
                trips = dependence.bound(span(outer), False, inside)
                if not poly(outer.operands[2]).constant or trips is None or trips.constant is None:
                    return None
                cost *= max(trips.constant, 0)
        if (most := dependence.bound(cost, False, inside)) is None:
            return None
        total += most
    has_loops = any(op.kind is FOR for op in loop.body.walk())
    return total if not has_loops or is_short(total) else None


def is_short(cost: Poly) -> bool:
    return at_most(cost, _BUDGET)


def in_stretches(
    loop: Op, cost: Poly, run: Callable[[Dim, Dim, list[Value]], Sequence[Value]]
) -> list[Value]:
    """Append what stands for `loop`. `run(first, count, carried)` appends one stretch of at least one trip."""
    start, stop, step = loop.operands[:3]
    stride, trips = poly(step).constant or 1, numbers.trips(start, stop, step)
    if at_most(1, trips) and (loop.attrs.get("atomic") or is_short(trips * cost)):
        return list(run(start, numbers.dim(trips), loop.operands[3:]))
    length = trips if loop.attrs.get("atomic") else numbers.floor_divide(_BUDGET, numbers.maximum(cost, 1))
    length = numbers.maximum(length, 1)

    def stretch(done: Value, carried: list[Value]) -> Sequence[Value]:
        count = numbers.dim(numbers.maximum(numbers.minimum(length, trips - done), 1))
        return run(numbers.dim(poly(done) * stride + start), count, carried)

    outer = for_loop(0, numbers.dim(trips), numbers.dim(length), loop.operands[3:], loop.carried, stretch)
    outer.attrs.update(loop.attrs)
    return outer.results
