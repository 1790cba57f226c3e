"""What the printer of a region wants to know of a loop or a branch before it chooses how to print it."""

from __future__ import annotations

from jitlens.ir import access
from jitlens.ir.graph import FUSED, IF, Block, Graph, Op, Trait
from jitlens.loops import forms, schedule
from jitlens.ops import numbers

CALL_FUEL = 30
_HARMLESS = (
    "less less_equal greater greater_equal negative absolute py.lt py.le py.gt py.ge py.neg py.bool".split()
)
_LONG_KERNEL = 50_000


def calls_a_library(op: Op) -> bool:
    return forms.is_library(op) or op.kind.name.removeprefix("py.") in (*numbers.LIBM, "pow", "draw")


def is_choice(op: Op) -> bool:
    """Whether `op` is an `if` that only compares and picks numbers, floats among them."""
    if op.kind is not IF or any(v.is_array or v.dtype.kind == "O" for v in op.results):
        return False
    return any(v.dtype.kind == "f" for v in op.results) and all(
        block.ops[-1].target is op and len(block.ops) <= 4 and all(map(_is_harmless, block.ops[:-1]))
        for block in op.blocks
    )


def _is_harmless(op: Op) -> bool:
    if op.kind.name not in _HARMLESS or op.may_fail or op.result.is_array:
        return is_choice(op)
    return len({v.dtype for v in op.operands}) == 1 and not forms.is_library(op)


def has_inner_loops(loop: Op) -> bool:
    return any(
        op.kind.has(Trait.LOOP)
        or any(v.is_array for v in op.results)
        and not op.kind.has(Trait.VIEW)
        or access.is_kernel(op)
        for op in loop.body.walk()
    )


def is_scalar_code(loop: Op) -> bool:
    return any(op.kind.name in ("load", "store") for op in loop.body.ops) or not has_inner_loops(loop)


def only_launches(graph: Graph) -> bool:
    """Whether the region, and each of its loops, has a kernel that takes far longer than the code around it."""

    def is_long(op: Op) -> bool:
        if op.blocks and op.kind not in (FUSED, IF):
            return any(map(is_long, op.body.ops))
        is_product = op.kind.name == "matmul"
        if not (is_product or op.kind is FUSED or access.is_kernel(op)):
            return False
        cost = schedule.product_cost(op) if is_product else schedule.cost(op)
        return (cost.constant or 0) >= _LONG_KERNEL

    bodies = [graph.body, *(op.body for op in graph.walk() if op.kind.has(Trait.LOOP))]
    has_own_loops = any(op.kind.name == "scan" for op in graph.walk())
    return not has_own_loops and all(any(map(is_long, body.ops)) for body in bodies)


def trip_fuel(loop: Op) -> int:
    """Without that of inner loops, which count their own."""

    def fuel(block: Block) -> int:
        own = (op for op in block.ops if not op.kind.has(Trait.LOOP))
        return sum(1 + CALL_FUEL * calls_a_library(op) + sum(map(fuel, op.blocks)) for op in own)

    return fuel(loop.body)
