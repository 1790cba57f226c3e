"""Share the rows of large kernels, and independent trips of loops, among threads. Their number changes no result."""

from __future__ import annotations

import math

from jitlens.ir import access, layout
from jitlens.ir.alias import Aliases, written_by
from jitlens.ir.graph import FOR, FUSED, LOOP, Block, Graph, Op, Trait, Value
from jitlens.ir.sizes import Poly, at_most, poly, product
from jitlens.loops import schedule
from jitlens.loops.independence import Dependent, Trips
from jitlens.ops import numbers, reductions
from jitlens.passes.log import PassRecord

_FEW_TRIPS, _LONG_COLUMN = 4, 128
_ALONE = 5  # how much more work it takes to pay for threads, beside a serial kernel that moves the data back


def run(graph: Graph, log: PassRecord) -> None:
    for block in graph.body.blocks():
        if block.owner is None or block.owner.kind is not FUSED:
            teams: dict[int, list[Op]] = {}
            for op in block.ops:
                if size := _elements(op):
                    teams.setdefault(next((n for n in teams if n <= 2 * size <= 4 * n), size), []).append(op)
            for team in teams.values():
                _decide(team, log)
            if block.owner is not None:
                _follow(block, log)
    for op in graph.walk():
        if (
            op.kind is reductions.MATMUL
            and op.attrs.get("simd")
            and not at_most(schedule.product_cost(op), schedule.THREADS_PAY)
        ):
            op.attrs["threads"] = True
            log.rewrite(op, "threaded")
    if any(op.kind is FOR for op in graph.walk()):
        _thread_loops(graph.body, Aliases(graph), log)


def _thread_loops(block: Block, aliases: Aliases, log: PassRecord) -> None:
    """Marks the outermost loops that may repay it. Whether they do shows when they run."""
    for op in block.ops:
        if (
            op.kind is FOR
            and _likely_cost(op) > 2 * schedule.ROUND_PAYS * schedule.FUEL
            and _trips(op) >= _FEW_TRIPS
        ):
            try:
                if 4 * sum(map(_likely_cost, Trips(op, aliases).in_order)) * _trips(op) > _likely_cost(op):
                    raise Dependent("most of its work needs what the trip before hands on")
            except Dependent as reason:
                log.decline(op, f"the loop is not threaded: {reason}")
            else:
                op.attrs["threads"] = True
                log.rewrite(op, "the loop's trips are independent, and are threaded")
                continue
        for inner in op.blocks:
            _thread_loops(inner, aliases, log)


def _likely(size: Poly, otherwise: int = 1000) -> int:
    """A size that depends on a loop's index is taken to be half of its bound."""
    if size.constant is not None:
        return size.constant
    return next((bound // 2 for bound in (8, 32, 128, 512) if at_most(size, bound)), otherwise)


def _trips(loop: Op) -> int:
    start, stop, step = map(poly, loop.operands[:3])
    is_outermost = not any(op.kind.has(Trait.LOOP) for op in loop.ancestors())
    span = start - stop if at_most(step, 0) else stop - start
    return _likely(span, 10_000 if is_outermost else 1000) // abs(step.constant or 1)


def _likely_cost(op: Op) -> int:
    if _is_kernel(op):
        parts = (o for o in op.walk() if access.is_kernel(o))
        return sum(
            math.prod(_likely(poly(n)) for n in access.domain(o)) * (1 + schedule.weight(o)) for o in parts
        )
    if op.kind is reductions.MATMUL:
        return _likely(schedule.product_cost(op))
    is_call = op.kind.name.removeprefix("py.") in numbers.LIBM
    trips = _trips(op) if op.kind is FOR else 100 if op.kind is LOOP else 1
    own = _elements(op) * schedule.FUEL + 2 * schedule.FUEL * (20 if is_call else schedule.weight(op))
    return own + trips * sum(_likely_cost(inner) for block in op.blocks for inner in block.ops)


def _is_kernel(op: Op) -> bool:
    return op.kind is FUSED or access.is_kernel(op)


def _elements(op: Op) -> int:
    """How many elements a kernel goes through, or another op such as a library call produces."""
    if _is_kernel(op):
        return max(map(schedule.work, schedule.roots_of(op)))
    produces = not (op.blocks or op.kind.has(Trait.VIEW | Trait.SHAPED))
    return max((access.estimate(product(v.shape)) for v in op.results if v.is_array and produces), default=0)


def _is_serial(op: Op) -> bool:
    if op.kind is reductions.MATMUL:
        return at_most(schedule.product_cost(op), schedule.THREADS_PAY)
    if _is_kernel(op) and schedule.is_tally(op):
        return False
    roots = schedule.roots_of(op)
    return not _is_kernel(op) or any(schedule.rows_of(r).sharing is schedule.Sharing.SERIAL for r in roots)


def _follow(block: Block, log: PassRecord) -> None:
    """A column of a matrix that threads write is cheap only for the threads that have its rows in their caches."""
    owners: dict[Value, Op] = {}
    for op in (op for op in block.ops if _is_kernel(op) and op.attrs.get("threads")):
        owners |= {access.base_of(array): op for array in written_by(op)}
    for op in (op for op in block.ops if _is_kernel(op) and not op.attrs.get("threads")):
        columns = [
            v for o in op.walk() if access.is_kernel(o) for v in o.operands if v.is_array and _skips_lines(v)
        ]
        leader = next((owners[base] for base in map(access.base_of, columns) if base in owners), None)
        is_by_rows = all(
            schedule.rows_of(root).sharing is schedule.Sharing.ROWS for root in schedule.roots_of(op)
        )
        if (
            leader is not None
            and is_by_rows
            and _elements(op) >= _LONG_COLUMN
            and (whole := schedule.cost(leader).constant)
        ):
            share = access.estimate(schedule.cost(op)) / whole
            op.attrs |= {
                "threads": True,
                "follows": True,
                "threads_from": int(leader.attrs["threads_from"] * share),
            }
            log.declined[:] = [note for note in log.declined if note.op != op.uid]
            log.rewrite(op, f"threaded like line {leader.location.line}, whose rows it touches")


def _skips_lines(array: Value) -> bool:
    """Whether each element has a cache line of its own, as in a column."""
    axis = layout.fastest_axis(array.array)
    return axis is not None and (layout.strides(array)[axis].constant or 0) >= 512


def _lanes(kernel: Op) -> float:
    """Costs are those of 64-bit elements. Narrower ones go through a vector op several for the price of one."""
    ops = list(filter(access.is_kernel, kernel.walk()))
    if any(_skips_lines(v) for op in ops for v in op.operands if v.is_array):
        return 1 / 8
    if any(schedule.weight(op) > 1 for op in ops):
        return 1
    return max(8 // max(v.dtype.itemsize for op in ops for v in (*op.operands, *op.results) if v.is_array), 1)


def _decide(team: list[Op], log: PassRecord) -> None:
    """Kernels of one size tend to share arrays. Threading only some would move those between cores each time.

    A kernel's `threads_from` is the cost from which it uses them, which for dynamic sizes is tested at run time.
    """
    costs = {op: max(access.estimate(schedule.cost(op)), 1) for op in filter(_is_kernel, team)}
    mean, mixed = sum(costs.values()) / max(len(costs), 1), any(map(_is_serial, team))
    for op in costs:
        least = schedule.THREADS_PAY * (_ALONE if mixed else min(costs[op] / mean, _ALONE)) * _lanes(op)
        if schedule.cost(op).constant is None:  # its team is only a guess, so it has to pay for itself
            least = max(least, 3 * schedule.THREADS_PAY)
        if _is_serial(op):
            log.decline(op, "not threaded: it has to keep NumPy's order of operations")
        elif at_most(schedule.cost(op), int(least)):
            log.decline(op, "not threaded: too little work to repay waking a thread")
        else:
            op.attrs["threads"], op.attrs["threads_from"] = True, int(least)
            log.rewrite(op, "threaded")
