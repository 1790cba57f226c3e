"""Copy the right-hand side of an assignment first, where writing in place could change what is still to be read."""

from __future__ import annotations

import numpy as np

from jitlens.ir import access, layout
from jitlens.ir.alias import Aliases
from jitlens.ir.graph import Graph, Op, OpDef, Trait
from jitlens.ops import effects, memory
from jitlens.passes.log import PassRecord

REQUIRED = True
_ASSIGN_IN_NUMPY = OpDef("custom_call", Trait.WRITES | Trait.FAILS, effects.CUSTOM_CALL.evaluate)


def run(graph: Graph, log: PassRecord) -> None:
    aliases = Aliases(graph)
    for block in graph.body.blocks():
        ops = []
        for op in block.ops:
            if op.kind.has(Trait.WRITES) and access.is_kernel(op):
                if is_left_to_numpy(op, aliases):
                    op.kind, op.attrs = _ASSIGN_IN_NUMPY, {"name": "copyto", "function": _copy}
                    log.rewrite(op, "NumPy makes no copy for an overlap like this one, so NumPy assigns it")
                else:
                    ops += _copies(op, aliases, log)
            ops.append(op)
        block.set_ops(ops)


def _copy(target: np.ndarray, source: np.ndarray) -> tuple[()]:
    np.copyto(target, source, casting="unsafe")
    return ()


def is_left_to_numpy(op: Op, aliases: Aliases) -> bool:
    """In one dimension NumPy only picks a direction, so `a[::2] = a[:n]` reads elements that it has written."""
    if op.kind is not memory.ASSIGN or [v.ndim for v in op.operands] != [1, 1] or 1 in op.operands[1].shape:
        return False
    (target_step,), (source_step,) = map(layout.strides, op.operands)
    if target_step == source_step or ((target_step * source_step).constant or 0) < 0:
        return False
    made, _ = access.counters(op)
    read = access.Access(*access.through_views(op.operands[1], (made[0].poly,)))
    return access.interferes(access.write(op, made), read, aliases)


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
