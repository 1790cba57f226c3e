"""Assign a cell's variables only on the trips of a loop after which someone can see them."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial

from jitlens.ir import access, dependence, rewrite
from jitlens.ir.alias import Aliases, storage
from jitlens.ir.builder import as_value, current
from jitlens.ir.graph import FOR, Block, Dim, Graph, Op, Value, copy_op
from jitlens.ir.sizes import Poly, at_most, poly, product
from jitlens.ops import effects, numbers
from jitlens.passes import array_loops, dead_code, double_buffering, stretches, tiling
from jitlens.passes.log import PassRecord

_MAX_OPS = 300  # in a loop whose last trip is written out
_LARGE = 256  # elements; storing a smaller array costs next to nothing


def run(graph: Graph, log: PassRecord) -> None:
    if not any(op.kind is effects.PUBLISH and op.parent is not graph.body for op in graph.walk()):
        return
    aliases, costs = Aliases(graph), dict[Op, Poly]()

    def search(block: Block) -> None:
        for op in block.ops:
            if op.kind is FOR and _gains(op, aliases) and (cost := stretches.trip_cost(op)) is not None:
                costs[op] = cost
            else:
                for inner in op.blocks:
                    search(inner)

    def edit(loop: Op) -> list[Value] | None:
        if loop not in costs:
            return None
        log.rewrite(
            loop, "variables are assigned at the end of the loop, and before it looks for an interrupt"
        )
        return stretches.in_stretches(loop, costs[loop], lambda *stretch: _stretch(loop, *stretch))

    search(graph.body)
    if costs:
        rewrite.replace_ops(graph, edit)
        dead_code.run(graph, PassRecord(log.name))


def _assignments(loop: Op) -> list[Op]:
    return [op for op in loop.body.walk() if op.kind is effects.PUBLISH]


def _gains(loop: Op, aliases: Aliases) -> bool:
    """Whether the last trip repeats all assignments, and the other trips are faster without them."""
    assignments, inside = _assignments(loop), dependence.defined_in(loop)
    if not assignments or sum(1 for _ in loop.walk()) > _MAX_OPS:
        return False
    for op in assignments:
        for outer in op.ancestors():
            if outer is loop:
                break
            if outer.kind is not FOR or not inside.isdisjoint(outer.operands[:3]):
                return False
        if op.operands[0] in inside:
            return False
    if at_most(stretches.span(loop), 3):
        return False
    kept = {storage(v) for v in loop.body.ops[-1].operands}
    made = {storage(v) for op in assignments for v in op.operands if v.is_array} & inside - kept
    if any(v.op and access.is_kernel(v.op) and access.estimate(product(v.shape)) >= _LARGE for v in made):
        return True
    loops = (op for op in loop.walk() if op.kind is FOR)
    return any(
        array_loops.would_gain(op, aliases) or double_buffering.find(op, aliases) or tiling.plan(op, aliases)
        for op in loops
    )


def _stretch(loop: Op, first: Dim, count: Dim, carried: list[Value]) -> Sequence[Value]:
    index, step = loop.body.params[0], loop.operands[2]
    last = numbers.dim((poly(count) - 1) * step + first)
    assignments = _assignments(loop)
    only_index = all(op.parent is loop.body and op.operands[1:] == [index] for op in assignments)

    def trip(position: Value, values: Sequence[Value], assigns: bool = False) -> list[Value]:
        mapping = dict(zip(loop.body.params, [position, *values]))
        for op in loop.body.ops[:-1]:
            if assigns or op.kind is not effects.PUBLISH:
                copy = current().block.append(copy_op(op, mapping, {}))
                for block in (block for inner in copy.walk() for block in inner.blocks if not assigns):
                    block.set_ops(o for o in block.ops if o.kind is not effects.PUBLISH)
        return [mapping.get(v, v) for v in loop.body.ops[-1].operands]

    end = numbers.dim(poly(last) + step)
    stop = end if only_index else last
    silent = stretches.for_loop(first, stop, step, carried, loop.carried, trip)
    silent.attrs["atomic"], silent.body.params[0].name = True, index.name
    if not only_index:
        return stretches.for_loop(
            last, end, step, silent.results, loop.carried, partial(trip, assigns=True)
        ).results
    for op in assignments:
        current().block.append(copy_op(op, {index: as_value(last)}, {}))
    return silent.results
