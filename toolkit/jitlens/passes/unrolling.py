"""Write out short loops over the offsets of a window, so that their trips can fuse into one kernel."""

from __future__ import annotations

from jitlens.ir import access
from jitlens.ir.graph import (
    FOR,
    INT,
    SCOPE,
    Const,
    Graph,
    Op,
    Trait,
    Value,
    copy_op,
    copy_values,
    leaves_early,
)
from jitlens.ir.sizes import poly
from jitlens.loops import schedule
from jitlens.ops import indexing, views
from jitlens.passes.log import PassRecord

MAX_TRIPS, MAX_OPS = 9, 500
_LARGE = 1024  # elements; smaller arrays stay in cache from one trip to the next anyway


def run(graph: Graph, log: PassRecord) -> None:
    mapping: dict[Value, Value] = {}
    unrolled: set[int] = set()
    for block in reversed(graph.body.blocks()):
        ops = []
        for op in block.ops:
            trips = _trips(op) if op.kind is FOR else None
            if trips is None:
                ops.append(op)
                continue
            for inner in op.walk():
                inner.substitute(mapping)
            ops += _unrolled(op, trips, mapping)
            unrolled.add(op.uid)
            log.rewrite(op, f"the {len(trips)} trips of the loop are written out")
        block.set_ops(ops)
    if unrolled:
        graph.substitute(mapping)


def _trips(loop: Op) -> range | None:
    start, stop, step = (poly(bound).constant for bound in loop.operands[:3])
    if (
        start is None
        or stop is None
        or not step
        or not 0 < len(trips := range(start, stop, step)) <= MAX_TRIPS
    ):
        return None
    inner = list(loop.body.walk())
    if not all(isinstance(n, int) or n not in loop.carried for v in loop.carried for n in v.shape):
        return None
    if (
        len(inner) * len(trips) > MAX_OPS
        or any(op.kind.has(Trait.LOOP) for op in inner)
        or leaves_early(loop)
    ):
        return None
    index = loop.body.params[0]
    shifts = [
        start
        for op in inner
        if op.kind in (views.VIEW, indexing.ROLL) and op.result.ndim == op.operands[0].ndim
        for start in op.operands[1:]
    ]
    slides = any(_depends(start, index) for start in shifts)
    is_large = any(access.is_kernel(op) and schedule.work(op) >= _LARGE for op in inner)
    return trips if slides and is_large else None


def _depends(number: Value, index: Value) -> bool:
    """Whether `number` moves with `index`, directly or wrapped around."""
    symbols = poly(number).symbols()
    wrapped = (s.op.operands[0] for s in symbols if s.op is not None and s.op.kind.name == "py.mod")
    return index in symbols or any(index in poly(value).symbols() for value in wrapped)


def _unrolled(loop: Op, trips: range, results: dict[Value, Value]) -> list[Op]:
    ops: list[Op] = []
    carried = loop.operands[3:]
    continues = any(op.target is loop and op.parent is not loop.body for op in loop.body.walk())
    for index in trips:
        mapping = dict(zip(loop.body.params, [Const(index, INT), *carried]))
        if continues:  # a `continue` leaves a scope around this trip
            trip = Op(SCOPE, location=loop.location)
            trip.add_block().set_ops([copy_op(op, mapping, {loop: trip}) for op in loop.body.ops])
            carried = [trip.add_result(value) for value in copy_values(loop.results, {})]
            ops.append(trip)
        else:
            ops += (copy_op(op, mapping, {}) for op in loop.body.ops[:-1])
            carried = [mapping.get(value, value) for value in loop.body.ops[-1].operands]
    results.update(zip(loop.results, carried))
    return ops
