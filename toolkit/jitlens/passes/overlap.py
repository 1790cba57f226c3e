"""Copy the right-hand side of an assignment first, where writing in place could change what is still to be read."""

from __future__ import annotations

from jitlens.ir import access, layout
from jitlens.ir.alias import Aliases
from jitlens.ir.graph import Graph, Op, Trait
from jitlens.ops import memory
from jitlens.passes.log import PassRecord

REQUIRED = True


def run(graph: Graph, log: PassRecord) -> None:
    aliases = Aliases(graph)
    for block in graph.body.blocks():
        ops = []
        for op in block.ops:
            if op.kind.has(Trait.WRITES) and access.is_kernel(op):
                ops += _copies(op, aliases, log)
            ops.append(op)
        block.set_ops(ops)


def _copies(op: Op, aliases: Aliases, log: PassRecord) -> list[Op]:
    made, _ = access.counters(op)
    written, index, copies = access.write(op, made), tuple(c.poly for c in made), []
    for at, value in enumerate(op.operands[1:], 1):
        if value.is_array:
            read = access.Access(*access.through_views(value, access.broadcast(value, index)))
            if access.interferes(written, read, aliases):
                type = layout.fresh(value.dtype, value.shape, value.array.order)
                copies.append(Op(memory.COPY, [value], [type], location=op.location))
                op.operands[at] = copies[-1].result
                log.rewrite(op, "the source may overlap the destination, so it is copied first")
    return copies
