"""Which ops are worth a clock, what to call them, and how to share one's time among the user's lines."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator

from jitlens.errors import NOWHERE, Location
from jitlens.ir import access
from jitlens.ir.graph import FOR, FUSED, Block, Graph, Op, Trait
from jitlens.ir.sizes import poly, product
from jitlens.loops import schedule
from jitlens.ops import effects, memory

SourceLine = tuple[str, int]
# In the units of `schedule.cost`, each about a tenth of a nanosecond.
_SCALAR_OP, _CALL, _WORTH_A_CLOCK = 4, 3000, 3000
_UNKNOWN_TRIPS = 100


def line_of(op: Op) -> SourceLine:
    return op.location.file, op.location.line


def callers(location: Location) -> Iterator[Location]:
    """The calls that led to a location, innermost first."""
    while location.caller is not None:
        yield (location := location.caller)


def is_routine(op: Op) -> bool:
    """Whether `op` does array work outside a kernel: a library call, a matrix product or a scan."""
    if op.blocks or access.is_kernel(op) or op.kind is memory.EMPTY or op.kind.has(Trait.VIEW):
        return False
    return "function" in op.attrs or any(value.is_array for value in op.results)


def computes(op: Op) -> bool:
    """Whether `op` makes or writes data by itself."""
    makes = bool(op.results) and not op.results[-1].is_python or op.kind.has(Trait.WRITES)
    return makes and not op.blocks and not op.kind.has(Trait.VIEW)


def _trips(op: Op) -> int:
    if op.kind is FOR:
        return max(access.estimate(poly(op.operands[1]) - op.operands[0]), 1)
    return _UNKNOWN_TRIPS if op.kind.has(Trait.LOOP) else 1


def _costs(op: Op, apart: Iterable[Op] = ()) -> Iterator[tuple[Op, int]]:
    """The estimated cost of each op in one run of `op`, leaving out those that are timed `apart`."""
    if op.blocks:
        trips = _trips(op)
        for inner in (inner for block in op.blocks for inner in block.ops if inner not in apart):
            yield from ((leaf, cost * trips) for leaf, cost in _costs(inner, apart))
    elif access.is_kernel(op):
        yield op, schedule.work(op) * (schedule.weight(op) + 1)
    elif is_routine(op):
        yield op, _CALL + sum(access.estimate(product(value.shape)) for value in op.operands)
    elif not op.kind.has(Trait.VIEW | Trait.TERMINATOR) and op.kind not in (effects.FREE, effects.PUBLISH):
        yield op, _SCALAR_OP


def timed_ops(block: Block, in_loop: bool = False) -> Iterator[Op]:
    """Kernels, routines and loops.

    Inside a loop, not those that take little longer than reading the clock, nor an inner loop that is all its work.
    """
    timed = [
        op
        for op in block.ops
        if (op.kind.has(Trait.LOOP) or op.kind is FUSED or access.is_kernel(op) or is_routine(op))
        and (not in_loop or sum(cost for _, cost in _costs(op)) >= _WORTH_A_CLOCK)
    ]
    if not (in_loop and len(timed) == 1 and timed[0].kind.has(Trait.LOOP)):
        yield from timed
    for op in block.ops:
        if op.kind is not FUSED and not op.attrs.get("threads"):
            for inner in op.blocks:
                yield from timed_ops(inner, in_loop or op.kind.has(Trait.LOOP))


def shares(ops: Iterable[Op], apart: Iterable[Op] = ()) -> dict[SourceLine, float]:
    """The part of the time of `ops` that each line is estimated to take."""
    costs: Counter[SourceLine] = Counter()
    for op in ops:
        for leaf, cost in list(_costs(op, apart)) or [(op, 1)]:
            costs[line_of(leaf)] += max(cost, 1)
    total = costs.total()
    return {line: cost / total for line, cost in costs.items()}


def name_of(op: Op) -> str:
    """What it is, with the variables that it makes or writes."""
    if op.kind.has(Trait.LOOP):
        return f"loop over {op.body.params[0].name or 'i'}" if op.kind is FOR else "while loop"
    stored = [*op.results, *(access.base_of(o.operands[0]) for o in op.walk() if o.kind.has(Trait.WRITES))]
    names = ", ".join(dict.fromkeys(value.name for value in stored if value.name))
    kind = "kernel" if op.kind is FUSED else op.attrs.get("name") or op.kind.name
    return f"{kind} → {names}" if names else str(kind)


def compiled_lines(graph: Graph) -> set[SourceLine]:
    """The lines that a graph's ops come from, and those of the calls that led there."""
    places = {op.location for op in graph.walk()} - {NOWHERE}
    return {
        (where.file, line)
        for place in places
        for where in (place, *callers(place))
        for line in range(where.line, max(where.end_line, where.line) + 1)
    }


def kernel_counts(graph: Graph) -> tuple[int, int]:
    """The number of whole-array ops, and of the kernels that run them."""
    ops = [op for op in graph.walk() if op.kind is not FUSED and (access.is_kernel(op) or is_routine(op))]
    return len(ops), len({next((o for o in op.ancestors() if o.kind is FUSED), op) for op in ops})
