"""Allow other rounding for speed: fused multiply-add, and multiplying by a reciprocal instead of dividing."""

from __future__ import annotations

import numpy as np

from jitlens.ir import layout
from jitlens.ir.graph import Const, Graph, Op, Scalar, Value
from jitlens.ops import elementwise
from jitlens.passes.log import PassRecord

DEFAULT = False


def run(graph: Graph, log: PassRecord) -> None:
    for block in graph.body.blocks():
        ops = []
        for op in block.ops:
            if op.results and op.result.dtype.kind == "f":
                if op.kind.name in ("add", "subtract") and any(
                    v.op and v.op.kind.name in ("multiply", "square") for v in op.operands
                ):
                    op.attrs["contract"] = True
                    log.rewrite(op, "the product is not rounded before it is added")
                elif (
                    op.kind.name == "divide"
                    and op.result.is_array
                    and _is_broadcast(op.operands[1], op.result)
                ):
                    ops.append(_reciprocal(op))
                    log.rewrite(op, "multiplies by the reciprocal")
            ops.append(op)
        block.set_ops(ops)


def _is_broadcast(divisor: Value, result: Value) -> bool:
    return divisor.ndim - divisor.shape.count(1) < result.ndim - result.shape.count(1)


def _reciprocal(division: Op) -> Op:
    divisor, dtype = division.operands[1], division.result.dtype
    type = layout.fresh(dtype, divisor.shape, divisor.array.order) if divisor.is_array else Scalar(dtype)
    one = Const(dtype.type(1), Scalar(dtype))
    reciprocal = Op(division.kind, [one, divisor], [type], dict(division.attrs), division.location)
    division.kind, division.attrs["callable"] = elementwise.definition(np.multiply), np.multiply
    division.operands[1] = reciprocal.result
    return reciprocal
