"""Write out short loops over the offsets of a window, so that their trips can fuse into one kernel."""

from __future__ import annotations

from jitlens.ir import access
from jitlens.ir.graph import FOR, INT, Const, Graph, Op, Trait, Value, copy_op, leaves_early
from jitlens.ir.sizes import poly
from jitlens.loops import schedule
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
    if (
        len(inner) * len(trips) > MAX_OPS
        or any(op.kind.has(Trait.LOOP) for op in inner)
        or leaves_early(loop)
    ):
        return None
    if [op for op in inner if op.target is loop] != [loop.body.ops[-1]]:
        return None
    index = loop.body.params[0]
    views = [op for op in inner if op.kind.name == "view"]
    slides = any(
        index in poly(start).symbols()
        for op in views
        for start in op.operands[1:]
        if op.result.ndim == op.operands[0].ndim
    )
    return (
        trips
        if slides and any(access.is_kernel(op) and schedule.work(op) >= _LARGE for op in inner)
        else None
    )


def _unrolled(loop: Op, trips: range, results: dict[Value, Value]) -> list[Op]:
    ops: list[Op] = []
    carried = loop.operands[3:]
    for index in trips:
        mapping = dict(zip(loop.body.params, [Const(index, INT), *carried]))
        ops += (copy_op(op, mapping, {}) for op in loop.body.ops[:-1])
        carried = [mapping.get(value, value) for value in loop.body.ops[-1].operands]
    results.update(zip(loop.results, carried))
    return ops
