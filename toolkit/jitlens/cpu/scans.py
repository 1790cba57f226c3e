"""Prints a running total along one axis, such as `cumsum`, in NumPy's order."""

from __future__ import annotations

from jitlens.cpu.kernels import Inline
from jitlens.cpu.nests import NestPrinter
from jitlens.cpu.state import State
from jitlens.ir import layout
from jitlens.ir.graph import Op, Value
from jitlens.ir.sizes import ZERO, Poly, poly, product
from jitlens.loops import expr, forms, lowering
from jitlens.loops.lowering import Address, Loop, Nest


def print_scan(state: State, op: Op) -> None:
    source, result, axis, f = op.operands[0], op.result, op.attrs["axis"], state.f
    order = [k for k in result.array.order if result.shape[k] != 1 or k == axis]
    outer, inner = order[: order.index(axis)], order[order.index(axis) + 1 :]
    loops = {k: Loop(poly(result.shape[k])) for k in inner}
    starts = Inline(state, {value: state.data(value) for value in (source, result)})
    running = Address(op, ZERO, {}, result.dtype)  # along the fastest axis, the total stays in a register
    starts.buffers[op] = f.stack(result.dtype.itemsize)

    def address(array: Value, offsets: dict[int, Poly]) -> Address:
        strides = layout.strides(array)
        offset = sum((at * strides[k] for k, at in offsets.items()), ZERO)
        return Address(array, offset, {loop: strides[k] for k, loop in loops.items()}, array.dtype)

    def store(target: Address, value: expr.Number, *read: Address) -> None:
        NestPrinter(
            starts, Nest(op, list(loops.values()), target, value, addresses=[*read, target]), None, True
        ).print()

    def step(offsets: dict[int, Poly], is_first: bool) -> None:
        read, target = address(source, offsets), address(result, offsets)
        before = address(result, offsets | {axis: offsets[axis] - 1}) if inner else running
        value = expr.convert(lowering.load(read), result.dtype)
        value = value if is_first else forms.combine(op.attrs["ufunc"], lowering.load(before), value)
        store(target if inner else running, value, read, before)
        if not inner:
            store(target, lowering.load(running), running)

    def along(offsets: dict[int, Poly]) -> None:
        if len(offsets) < len(outer):
            with f.count(0, state.size(result.shape[outer[len(offsets)]])) as at:
                return along(offsets | {outer[len(offsets)]: state.name_size(at)})
        length = state.size(result.shape[axis])
        with f.when(f.compare("sgt", length, 0)):
            step(offsets | {axis: ZERO}, True)
            with f.count(1, length) as at:
                step(offsets | {axis: state.name_size(at)}, False)

    along({})
    state.spend(state.size(product(result.shape)))
