"""Plans the launches for a running total such as `cumsum`, and for `nonzero`, which is one over a mask.

A line is scanned in NumPy's order by one thread or one warp. A few long lines are cut into pieces instead: one
kernel totals the pieces, those totals are scanned, and the last kernel starts each piece from there.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from jitlens.cuda.points import Point, Total, assign, unravel, variables
from jitlens.cuda.source import WARP, Context, Plan, Writer
from jitlens.cuda.stages import Bound, Stage
from jitlens.cuda.teams import FULL, Team
from jitlens.ir import access, layout
from jitlens.ir.graph import Op, Value
from jitlens.ir.sizes import ZERO, poly
from jitlens.loops import expr, lowering
from jitlens.loops.lowering import Address, Loop, Nest
from jitlens.ops import indexing

LONG = 16384  # elements, beyond which a line may be cut into pieces
_PIECE, _MANY_LINES = 1024, 4096


def plan(op: Op, context: Context, bound: Bound) -> Plan:
    source, result = op.operands[0], op.result
    along = op.attrs.get("axis", 0)
    order = [axis for axis in source.array.order if axis != along] + [along]
    loops = {axis: Loop(poly(source.shape[axis])) for axis in order}

    def address(array: Value) -> Address:
        base, start = access.through_views(array, (ZERO,) * array.ndim)
        offset = sum((at * stride for at, stride in zip(start, layout.strides(base))), ZERO)
        steps = {loops[axis]: stride for axis, stride in enumerate(layout.strides(array))}
        return Address(base, offset, steps, array.dtype)

    value = expr.convert(lowering.load(address(source)), result.dtype)
    nest = Nest(op, list(loops.values()), address(result), value, ufunc=op.attrs.get("ufunc", np.add))
    planned, stage = Plan(), Stage([nest], [bound(loop.extent) for loop in nest.loops])
    across = along != layout.fastest_axis(source.array)
    _scan(planned, context, stage, across, op.kind is indexing.NONZERO)
    return planned


def _scan(plan: Plan, context: Context, stage: Stage, across: bool, compacts: bool) -> None:
    [nest], lines, length = stage.nests, stage.bound(stage.axes[:-1]), stage.most[-1]
    dtype = nest.target.dtype
    rounds = dtype.kind in "fc" and nest.ufunc in (np.add, np.multiply)
    size = 1 if length < WARP or (across and lines >= _MANY_LINES) else WARP
    may_cut = not rounds or (nest.ufunc is np.add and (lines == 1 or not across or context.regroups))
    pieces = min(length // _PIECE, FULL // (size * max(lines, 1))) if may_cut and length > LONG else 1
    if pieces <= 1:
        return _kernel(plan, context, stage, size, rounds, compacts=compacts)
    loops = [*nest.loops[:-1], Loop(poly(pieces))]
    totals, step = Address(stage, ZERO, {}, dtype), poly(dtype.itemsize)
    for loop in reversed(loops):
        totals.steps[loop], step = step, step * loop.extent
    plan.temporaries[stage] = step
    _kernel(plan, context, stage, size, rounds, pieces, only_totals=True)
    between = replace(nest, loops=loops, target=totals, value=lowering.load(totals))
    _scan(plan, context, Stage([between], [*stage.most[:-1], pieces]), False, False)
    _kernel(plan, context, stage, size, rounds, pieces, compacts=compacts)


def _kernel(
    plan: Plan,
    context: Context,
    stage: Stage,
    size: int,
    rounds: bool,
    pieces: int = 1,
    *,
    only_totals: bool = False,
    compacts: bool = False,
) -> None:
    [nest], outer, last = stage.nests, stage.axes[:-1], stage.axes[-1]
    f, dtype, count = Writer(nest.op, context), nest.target.dtype, stage.extent(outer) * pieces
    team = Team(f, size, f.size(count), stage.bound(outer) * pieces)
    line, total = unravel(f, stage, outer, f"{team.number} / {pieces}"), Total(f, nest)
    start, stop = "0", f.size(stage.extent([last]))
    own = Address(stage, ZERO, {}, dtype), f"(long long){team.number} * {dtype.itemsize}"
    if pieces > 1:
        each = f.define("long long", "each", f"({stop} + {pieces * WARP - 1}LL) / {pieces * WARP} * {WARP}")
        start = f.define("long long", "start", f"{team.number} % {pieces} * {each}")
        stop = f.define("long long", "stop", f"{start} + {each} < {stop} ? {start} + {each} : {stop}")
        if not only_totals:
            with f.block(f"if ({start} > 0)"):
                point = Point(f)
                before = point.given([f"{own[1]} - {dtype.itemsize}"], expr.I64)
                assign(f, total.names, point.number(lowering.load(own[0], expr.parts(before)[0]), nest))

    def term(index: str) -> list[str]:
        assert nest.value is not None
        return Point(f, {**line, last: index}).number(nest.value, nest)

    def combine(terms: Sequence[str], base: str) -> None:
        mine = (_in_order if rounds or size == 1 else _by_doubling)(team, total, terms, base, stop)
        index = f"({base} + {team.lane})"
        if compacts:
            # The mask has as many true elements as the result has room for, unless another thread changes it.
            room = f.size(poly(nest.op.result.shape[0]))
            with f.block(f"if ({index} < {stop} && {terms[0]} && {mine[0]} <= {room})"):
                Point(f, {last: f"({mine[0]} - 1)"}).store(nest, [index])
        elif not only_totals:
            with f.block(f"if ({index} < {stop})"):
                Point(f, {**line, last: index}).store(nest, mine)

    team.walk(total, ("long long", start, stop), term, combine)
    if only_totals:
        with f.block(f"if ({team.lane} == 0)"):
            Point(f).store(nest, total.names, own[1], address=own[0])
    what = "the totals of a scan's pieces" if only_totals else "the true positions" if compacts else "a scan"
    plan.kernels.append(f.finish(what, count, team.per_block))


def _in_order(team: Team, total: Total, terms: Sequence[str], base: str, stop: str) -> list[str]:
    """Add the team's terms to the total. Gives what it was after this thread's."""
    f = team.f
    mine = variables(f, "mine", total.dtype, total.names)

    def add(term: Sequence[str], lane: str) -> None:
        with f.block(f"if ({base} + {lane} == 0)"):  # a first element of -0.0 stays what it is
            assign(f, total.names, term)
        with f.block("else"):
            total.add(term)
        with f.block(f"if ({team.lane} == {lane})"):
            assign(f, mine, total.names)

    team.in_order(total, terms, base, stop, add)
    return mine


def _by_doubling(team: Team, total: Total, terms: Sequence[str], base: str, stop: str) -> list[str]:
    """The same in five steps, where the order makes no difference."""
    f, mine = team.f, Total(team.f, total.nest)
    with f.block(f"if ({base} + {team.lane} < {stop})"):
        assign(f, mine.names, terms)
    with f.block(f"for (int distance = 1; distance < {WARP}; distance *= 2)", unroll=True):
        earlier = mine.shuffled(mine.names, "_up", "distance")
        with f.block(f"if ({team.lane} >= distance)"):
            mine.add(earlier, before=True)
    mine.add(total.names, before=True)
    assign(f, total.names, mine.shuffled(mine.names, "", str(WARP - 1)))
    return mine.names
