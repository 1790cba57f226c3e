"""Scalars that stay in device memory, and the one-thread kernels that compute with them.

Reading a sum or an element back costs a wait for the GPU. So it stays there, with whatever is computed from it,
until host code needs it. A check on such a scalar does not wait either: it sets a flag that stops all later kernels.
"""

from __future__ import annotations

from collections.abc import Container, Sequence

from jitlens.cuda import forms as cuda_forms
from jitlens.cuda.points import Point
from jitlens.cuda.source import Context, Plan, Writer
from jitlens.ir import access, layout
from jitlens.ir.graph import FUSED, INT, Graph, Op, Scalar, Trait, Value, jumps_by_target
from jitlens.ir.sizes import ZERO, poly
from jitlens.loops import expr, forms, lowering, python_forms
from jitlens.loops.expr import Number
from jitlens.loops.lowering import Address, Nest
from jitlens.ops import effects, memory


def _form(op: Op, operands: Sequence[Number]) -> Number | None:
    """None where Python might raise or need a big integer, which only the host can do."""
    if not op.kind.name.startswith("py."):
        return None if cuda_forms.lacks_kernel(op) else forms.expand(op, operands)
    form = python_forms.expand(op, operands)
    return form.value if not op.may_fail or (form.before.is_false and form.after.is_false) else None


def runs_on_device(op: Op, resident: Container[Value]) -> bool:
    """Whether `op`, which is no array kernel, is for a one-thread kernel."""
    if op.kind in (memory.LOAD, memory.STORE):
        return True
    if op.kind is effects.CHECK:
        return op.operands[0] in resident
    if (
        not op.kind.has(Trait.ELEMENTWISE)
        or op.result.type == INT
        or not any(v in resident for v in op.operands)
    ):
        return False
    return _form(op, [lowering.scalar(v) for v in op.operands]) is not None


def residents(graph: Graph) -> set[Value]:
    """The scalars that may be in device memory. Python integers never are, since they may be sizes."""
    ops = [op for op in graph.walk() if not any(outer.kind is FUSED for outer in op.ancestors())]
    jumps, found, count = jumps_by_target(ops), set[Value](), -1
    while count < len(found):
        count = len(found)
        for op in ops:
            if op.kind is FUSED or access.is_kernel(op):
                found.update(v for v in op.results if isinstance(v.type, Scalar))
            elif op.blocks:
                passed = [jump.operands for jump in jumps.get(op, ())]
                passed += [op.operands[op.first_carried :]] * op.kind.has(Trait.LOOP)
                found.update(slot for values in passed for slot, v in zip(op.slots, values) if v in found)
                found.update(result for slot, result in zip(op.slots, op.results) if slot in found)
            elif op.results and op.result not in found and runs_on_device(op, found):
                found.add(op.result)
    return found


def plan(ops: Sequence[Op], outputs: Container[Value], context: Context) -> Plan:
    """The checks among `ops` report their position there, added to the ticket."""
    f = Writer(ops[-1], context)
    known: dict[Value, list[str]] = {}
    for position, op in enumerate(ops):
        point = Point(f)  # of its own, since a store may change what a load gives
        operands = [
            point.given(known[v], v.dtype) if v in known else lowering.scalar(v)
            for v in op.operands
            if not v.is_array
        ]
        if op.kind is effects.CHECK:
            holds = point.number(operands[0])[0]
            f.line(f"if (!{holds}) {{ *failure = ticket + {position}; return; }}", op)
            continue
        if op.kind is memory.STORE:
            point.store(Nest(op, [], _element(op.operands[0], op.operands[2:])), point.number(operands[0]))
            continue
        nest = Nest(op, [], Address(op.result, ZERO, {}, op.result.dtype))
        value = (
            lowering.load(_element(op.operands[0], op.operands[1:]))
            if op.kind is memory.LOAD
            else _form(op, operands)
        )
        assert value is not None
        known[op.result] = point.number(expr.convert(value, op.result.dtype), nest)
        if op.result in outputs:
            point.store(nest, known[op.result])
    checks = any(op.kind is effects.CHECK for op in ops)
    summary = (
        "a check, which stops all later kernels if it fails" if checks else "scalars that stay on the GPU"
    )
    return Plan([f.finish(summary, 1, 1, threads=1, ticket=checks)])


def _element(array: Value, position: Sequence[Value]) -> Address:
    base, index = access.through_views(array, tuple(map(poly, position)))
    return Address(
        base, sum((at * stride for at, stride in zip(index, layout.strides(base))), ZERO), {}, array.dtype
    )
