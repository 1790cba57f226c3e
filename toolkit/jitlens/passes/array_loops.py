"""Turn a loop over elements or columns, whose trips are independent, into array ops that get SIMD and threads."""

from __future__ import annotations

from itertools import islice

from jitlens.ir import access, dependence
from jitlens.ir.alias import Aliases, storage
from jitlens.ir.builder import Builder, as_value
from jitlens.ir.dependence import Touch
from jitlens.ir.graph import FOR, Dim, Graph, Op, Trait, Value, free_values
from jitlens.ir.sizes import ZERO, Poly, at_most, poly, product
from jitlens.loops import schedule
from jitlens.ops import numbers
from jitlens.passes import stretches
from jitlens.passes.batching import Batch
from jitlens.passes.log import PassRecord

_SHORT, _MAX_OPS = 8, 200
_UNKNOWN_COST, _ROOM = 10_000, 16  # of a kernel, and of holding one element


def run(graph: Graph, log: PassRecord) -> None:
    aliases = None
    for block in reversed(graph.body.blocks()):
        for loop in [op for op in block.ops if _is_candidate(op)]:
            aliases = aliases or Aliases(graph)
            if obstacle := Batch(loop, aliases).obstacle() or _dependence(loop, aliases) or _own_power(loop):
                log.decline(loop, f"left as a loop: {obstacle}")
                continue
            at = block.ops.index(loop)
            block.ops, later = block.ops[:at], block.ops[at + 1 :]
            with Builder(graph).opened() as builder:
                builder.block, builder.location = block, loop.location
                _emit(loop, aliases)
            block.ops, aliases = block.ops + later, None
            log.rewrite(loop, "the loop became array ops")


def _emit(loop: Op, aliases: Aliases) -> None:
    """No interrupt ends a kernel and each trip adds to the temporaries, so a long loop goes stretch by stretch."""
    batch, step, cost = Batch(loop, aliases), loop.operands[2], _load_of_a_trip(loop)
    trips = numbers.trips(*loop.operands[:3])
    if any(op.attrs.get("atomic") for op in (loop, *loop.ancestors())) or stretches.is_short(trips * cost):
        return batch.emit(numbers.dim(trips))

    def stretch(first: Dim, count: Dim, _: list[Value]) -> list[Value]:
        loop.operands[:2] = as_value(first), as_value(numbers.dim(poly(count) * step + first))
        batch.emit(count)
        return []

    stretches.in_stretches(loop, cost, stretch)


def _load_of_a_trip(loop: Op) -> Poly:
    """Inner loops stay, and look for an interrupt after each of their own trips."""
    inside, total = dependence.defined_in(loop), ZERO
    rank = max(storage(v).ndim for v in (*free_values(loop), loop.body.params[0]))
    for op in loop.body.walk():
        if access.is_kernel(op):
            sizes = (
                product(v.shape) for v in op.results if v.ndim >= rank
            )  # these outgrow the user's arrays
            cost = sum(sizes, ZERO) * _ROOM + schedule.cost(op)
            total += dependence.bound(cost, False, inside) or _UNKNOWN_COST
        elif op.kind.has(Trait.ELEMENTWISE):
            total += schedule.weight(op)
    return total


def would_gain(loop: Op, aliases: Aliases) -> bool:
    return _is_candidate(loop) and not _dependence(loop, aliases)


def _dependence(loop: Op, aliases: Aliases) -> str | None:
    return "a trip may need what another one wrote" if dependence.meeting_place(loop, aliases) else None


def _own_power(loop: Op) -> str | None:
    """With one exponent for a whole array NumPy takes shortcuts, such as a square root, that give other results."""
    inside = dependence.defined_in(loop)
    for op in loop.body.walk():
        if op.kind.name == "power" and op.result.is_array and op.result.dtype.kind in "fc":
            if (exponent := op.operands[1]) in inside and not exponent.ndim:
                return "each trip raises an array to a power of its own"
    return None


def _is_candidate(loop: Op) -> bool:
    if loop.kind is not FOR or loop.carried or not (step := poly(loop.operands[2]).constant):
        return False
    ops = list(islice(loop.body.walk(), _MAX_OPS + 1))
    if len(ops) > _MAX_OPS or not any(op.kind.has(Trait.WRITES) for op in ops):
        return False
    return not at_most(stretches.span(loop), _SHORT * abs(step)) and _runs_along_memory(loop, ops, step)


def _runs_along_memory(loop: Op, ops: list[Op], step: int) -> bool:
    """Whether neighbouring trips touch neighbouring elements, where each trip by itself does not."""
    inside, index, gain, loss = dependence.defined_in(loop), loop.body.params[0], 0, 0
    is_flat = not any(op.kind is FOR or access.is_kernel(op) for op in ops)
    for touch in (touch for op in ops for touch in dependence.touches(op)):
        stride = touch.step(index)
        if storage(touch.access.base) in inside or stride is None or stride == 0:
            continue
        work = schedule.work(touch.op) if touch.counters else 1
        work *= _SHORT ** sum(outer.kind is FOR and outer in ops for outer in touch.op.ancestors())
        apart = abs((stride * step).constant or 0) / touch.access.base.dtype.itemsize
        if apart != 1 and (is_flat or apart != 2):
            loss += work * (_MAX_OPS if touch.writes else 0) if is_flat else work
        elif not _is_contiguous(touch):
            gain += work
    largest = max(map(schedule.work, filter(access.is_kernel, ops)), default=0)
    return gain > 2 * loss and _SHORT * gain >= largest


def _is_contiguous(touch: Touch) -> bool:
    if not touch.loops or at_most(touch.loops[-1].extent, _SHORT - 1):
        return False
    stride = touch.step(touch.loops[-1])
    return (
        stride is not None
        and stride.constant is not None
        and abs(stride.constant) <= touch.access.base.dtype.itemsize
    )
