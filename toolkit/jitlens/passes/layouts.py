"""Copy each operand of an outside call into C order, unless its producer has laid it out that way."""

from __future__ import annotations

from jitlens.ir import layout
from jitlens.ir.graph import Graph, Op, Value
from jitlens.ops import memory
from jitlens.passes.log import PassRecord

REQUIRED = True


def run(graph: Graph, log: PassRecord) -> None:
    for block in {op.parent: None for op in graph.walk() if op.attrs.get("laid_out") and op.parent}:
        block.set_ops([new for op in block.ops for new in (*_copies(op, log), op)])


def _copies(call: Op, log: PassRecord) -> list[Op]:
    copies: dict[Value, Op] = {}
    for at, value in enumerate(call.operands[: call.attrs.get("laid_out", 0)]):
        if value.is_array and not layout.is_c_contiguous(value.array):
            type = layout.fresh(value.dtype, value.shape)
            copy = copies.setdefault(value, Op(memory.COPY, [value], [type], location=call.location))
            call.operands[at] = copy.result
            log.rewrite(call, f"`{call.attrs['name']}` needs operand {at} in C order, so it gets a copy")
    return list(copies.values())
