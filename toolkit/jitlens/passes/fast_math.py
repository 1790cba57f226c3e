"""Allow other rounding for speed: fused multiply-add, reciprocals, regrouped products, and powers by multiplying."""

from __future__ import annotations

import numpy as np

from jitlens.ir import layout
from jitlens.ir.builder import Builder
from jitlens.ir.graph import Const, Graph, Op, Scalar, Value
from jitlens.loops import forms
from jitlens.ops import elementwise, memory
from jitlens.passes import dead_code, regrouping
from jitlens.passes.log import PassRecord

DEFAULT = False
_MAX_EXPONENT = 16


def run(graph: Graph, log: PassRecord) -> None:
    _multiply_out_powers(graph, log)
    regrouping.regroup(graph, log)
    dead_code.run(graph, PassRecord(log.name))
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
                elif op.result.is_array and forms.is_library(op):
                    op.attrs["approximate"] = True
                    log.rewrite(op, "may use the platform's vector math")
            ops.append(op)
        block.set_ops(ops)


def _multiply_out_powers(graph: Graph, log: PassRecord) -> None:
    mapping: dict[Value, Value] = {}
    with Builder(graph).opened() as builder:
        for builder.block in graph.body.blocks():
            old, builder.block.ops = builder.block.ops, []
            for op in old:
                op.substitute(mapping)
                exponent = (
                    op.operands[-1] if op.kind.name == "power" and op.result.dtype.kind == "f" else None
                )
                halves = (
                    2 * float(exponent.value)
                    if isinstance(exponent, Const) and not exponent.is_array
                    else 0.0
                )
                if not (halves.is_integer() and 3 <= abs(halves) <= 2 * _MAX_EXPONENT):
                    builder.block.append(op)
                    continue
                builder.location = op.location
                base = (
                    memory.as_dtype(op.operands[0], op.result.dtype)
                    if op.operands[0].is_array
                    else memory.cast(op.operands[0], op.result.dtype)
                )
                power = _power(base, int(abs(halves)) // 2)
                power = (
                    elementwise.apply(np.multiply, power, elementwise.apply(np.sqrt, base))
                    if halves % 2
                    else power
                )
                mapping[op.result] = elementwise.apply(np.reciprocal, power) if halves < 0 else power
                log.rewrite(op, f"the power {halves / 2:g} is multiplied out")


def _power(base: Value, exponent: int) -> Value:
    if exponent == 1:
        return base
    square = elementwise.apply(np.square, _power(base, exponent // 2))
    return elementwise.apply(np.multiply, square, base) if exponent % 2 else square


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
