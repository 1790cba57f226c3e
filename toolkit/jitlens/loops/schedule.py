"""How the loops of a kernel can be cut into blocks, and roughly what they cost."""

from __future__ import annotations

import enum
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from jitlens.ir import access
from jitlens.ir.access import Counter, Index, estimate
from jitlens.ir.graph import FUSED, Block, Const, Op, Trait
from jitlens.ir.sizes import ZERO, Poly, product
from jitlens.loops import forms
from jitlens.ops import indexing, memory

# Costs are in vector operations per element, each about a thirtieth of a nanosecond.
THREADS_PAY = 120_000
FUEL = 4  # the cost of one scalar op, in which loops count their work
ROUND_PAYS = 60_000  # the fuel from which a loop's trips repay threads
_LIBRARY_CALL, _DIVISION, _MEMORY, _GATHER = 40, 6, 2, 6
WIDE = 2048  # columns in a block
NARROW = 128  # the fewest columns that two threads share
LAZY_ZEROS = 1 << 22  # bytes


class Sharing(enum.Enum):
    ROWS = "blocks of rows are independent"
    PARTIAL = "blocks of rows give partial results, which are combined in a fixed order"
    COLUMNS = "rows are combined in order, but blocks of columns are independent"
    SERIAL = "one thread does everything in order"


@dataclass
class Rows:
    counters: list[Counter]  # by axis of the op's domain
    loops: list[Counter]  # outermost first
    counter: Counter | None  # the loop that is cut into blocks
    sharing: Sharing

    @property
    def index(self) -> Index:
        return tuple(counter.poly for counter in self.counters)


def kernels_of(block: Block) -> Iterator[Op]:
    for op in block.ops:
        if op.kind is FUSED or access.is_kernel(op):
            yield op
        else:
            for inner in op.blocks:
                yield from kernels_of(inner)


def roots_of(kernel: Op) -> list[Op]:
    return [op for op in kernel.body.ops if op.attrs.get("root")] if kernel.kind is FUSED else [kernel]


def is_sequential(op: Op) -> bool:
    """Scatters may hit one element twice, and regrouping a floating-point product would change it."""
    is_product = (
        op.attrs.get("ufunc") is np.multiply and op.kind.has(Trait.REDUCTION) and op.result.dtype.kind in "fc"
    )
    return op.kind is indexing.SCATTER or is_product


def is_tally(kernel: Op) -> bool:
    """Whether a kernel only adds integers at computed places, as a histogram does. That works in any order."""
    root, *others = roots_of(kernel)
    if others or root.kind is not indexing.SCATTER or root.attrs["ufunc"] is not np.add:
        return False
    table = access.base_of(root.operands[0])
    is_read = sum(access.base_of(v) is table for op in kernel.walk() for v in op.operands if v.is_array) > 1
    return table.dtype.kind in "iu" and table.array.dense and not is_read


def is_plain_zeros(op: Op) -> bool:
    """Whether `op` makes zeros that the allocator can give, and enough of them to matter."""
    if op.kind is not memory.FILL or not isinstance(value := op.operands[0], Const) or value.is_array:
        return False
    size = (product(op.result.shape) * op.result.dtype.itemsize).constant
    return not any(np.asarray(value.value).tobytes()) and (size is None or size >= LAZY_ZEROS)


def rows_of(op: Op) -> Rows:
    counters, loops = access.counters(op)
    kept = [counter for counter in loops if not counter.reduced]
    if not loops or op.kind is indexing.SCATTER:
        return Rows(counters, loops, None, Sharing.SERIAL)
    if not loops[0].reduced:
        return Rows(counters, loops, loops[0], Sharing.ROWS)
    keeps_order = is_sequential(op) or (
        bool(kept) and op.attrs.get("ufunc") is np.add and op.result.dtype.kind in "fc"
    )
    outputs = estimate(product(counter.extent for counter in kept))
    if not keeps_order and (not kept or (outputs <= 16 * WIDE and estimate(loops[0].extent) >= 64)):
        return Rows(counters, loops, loops[0], Sharing.PARTIAL)
    if kept and (kept[0] is not loops[-1] or outputs >= NARROW):
        return Rows(counters, loops, kept[0], Sharing.COLUMNS)
    return Rows(counters, loops, None, Sharing.SERIAL)


def weight(op: Op) -> int:
    """The cost of one element of the result of an op that can be inlined."""
    if forms.is_library(op):
        return _LIBRARY_CALL
    if op.kind in (memory.IOTA, memory.FILL, memory.COPY, indexing.ROLL):
        return 0
    if op.kind is indexing.GATHER:
        return _GATHER
    if access.is_unrolled(op):
        return 2 * access.UNROLLED_TERMS
    return (
        _DIVISION
        if op.kind.name in ("divide", "sqrt", "reciprocal", "floor_divide", "remainder", "fmod")
        else 1
    )


def work(op: Op) -> int:
    return estimate(product(access.domain(op)))


def cost(kernel: Op) -> Poly:
    total = ZERO
    for op in filter(access.is_kernel, kernel.walk()):
        stores = op is kernel or op.attrs.get("root", False)
        total += product(access.domain(op)) * (
            (1 if access.is_unrolled(op) else weight(op)) + _MEMORY * stores
        )
    return total


def product_cost(matmul: Op) -> Poly:
    return product(matmul.result.shape) * matmul.operands[0].shape[-1] * (matmul.result.dtype.itemsize // 4)
