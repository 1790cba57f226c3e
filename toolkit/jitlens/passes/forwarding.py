"""Use a value that was just assigned, instead of reading it back from where it went."""

from __future__ import annotations

from jitlens.ir import access, dependence, layout, pins
from jitlens.ir.alias import Aliases, written_by
from jitlens.ir.graph import Block, Graph, Op, Trait, Value
from jitlens.ir.sizes import product, same_shape
from jitlens.ops import indexing, memory
from jitlens.passes.log import PassRecord

_MAX_KNOWN, _REPEATS, _CACHE_LINE = 16, 8, 64


def run(graph: Graph, log: PassRecord) -> None:
    blocks = [block for block in graph.body.blocks() if any(map(_is_worth_keeping, block.ops))]
    aliases = Aliases(graph) if blocks else None
    for block in blocks:
        assert aliases is not None
        _forward(block, aliases, log)


def _is_worth_keeping(op: Op) -> bool:
    """Whether `op` assigns what is cheaper to have at hand: a few numbers many times, or elements far apart."""
    if op.kind is not memory.ASSIGN or len(op.operands) != 2:
        return False
    target, value = op.operands
    if not value.is_array or value.dtype != target.dtype:
        return False
    if _REPEATS * _size(access.base_of(value)) <= _size(target):
        return True
    is_computed = value.op is not None and value.op.kind.has(Trait.ELEMENTWISE)
    axis = layout.fastest_axis(target.array)
    is_far = axis is not None and access.estimate(layout.strides(target)[axis]) >= _CACHE_LINE
    return is_computed and is_far and same_shape(value.shape, target.shape)


def _size(array: Value) -> int:
    return access.estimate(product(array.shape))


def _forward(block: Block, aliases: Aliases, log: PassRecord) -> None:
    known: dict[Value, Op] = {}  # views, with the assignment whose value they still hold
    ops = []
    for op in block.ops:
        if access.is_kernel(op):
            first = int(op.kind.has(Trait.WRITES) or op.kind is indexing.GATHER)
            for at, operand in enumerate(op.operands[first:], first):
                if (
                    operand in known
                    and op.kind is memory.ASSIGN
                    and aliases.may_alias(operand, op.operands[0])
                ):
                    continue  # what NumPy does for an overlap depends on where the source is
                if operand in known and pins.wish(op) == pins.wish(known[operand]):
                    value = known[operand].operands[1]
                    if (
                        value.op is None
                        or layout.is_view(value)
                        or not same_shape(value.shape, operand.shape)
                    ):
                        type = layout.fresh(operand.dtype, operand.shape, operand.array.order)
                        ops.append(Op(memory.FILL, [value], [type], location=op.location))
                        value = ops[-1].result
                    if op.kind.has(Trait.REDUCTION) and value.array.order != operand.array.order:
                        continue  # the order in memory decides that of a sum
                    op.operands[at] = value
                    log.rewrite(op, f"uses what line {known[operand].location.line} assigned")
        ops.append(op)
        for written in written_by(op) if known else ():
            known = {
                view: k for view, k in known.items() if not dependence.may_overlap(view, written, aliases)
            }
        if _is_worth_keeping(op) and not aliases.may_change(op.operands[1]) and len(known) < _MAX_KNOWN:
            known[op.operands[0]] = op
    block.set_ops(ops)
