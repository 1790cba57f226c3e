"""Runs ops with NumPy, on host copies of their device arrays.

This is for the rare op that NumPy has to decide, such as one on an integer beyond 64 bits. It is right but slow.
"""

from __future__ import annotations

from collections.abc import Container, Sequence
from typing import Any

import numpy as np

from jitlens.cuda.memory import Span, packed
from jitlens.cuda.run import Run
from jitlens.ir.alias import written_by
from jitlens.ir.graph import Block, Op, Value, free_values, jump
from jitlens.ops.interpreter import Interpreter

_BYTE = np.dtype(np.uint8)


def run_in_numpy(run: Run, ops: Sequence[Op], results: Sequence[Value], unmade: Container[Op]) -> None:
    """`unmade` are the views that the run has not made, since only kernels use them."""
    run.settle()
    block = Block()
    block.ops = [*_with_views(ops, unmade), jump(ops[-1], results)]
    defined = {value for op in block.ops for value in op.results}
    given = {v: run.values[v] for op in block.ops for v in _needs(op) if v not in defined}
    spans = {v: item for v, item in given.items() if v.is_array and type(item) is Span}
    mirrors = [(stretch, run.read(stretch)) for stretch in _stretches(list(spans.values()))]

    def mirrored(span: Span) -> np.ndarray:
        for stretch, data in mirrors if 0 not in span.shape else ():
            if 0 <= (offset := span.pointer - stretch.pointer) < data.size:
                return np.ndarray(span.shape, span.dtype, data, offset, span.strides)
        return np.empty(span.shape, span.dtype)

    def on_device(value: Value, array: Any) -> Any:
        if not isinstance(array, np.ndarray):
            return array
        for source, span in spans.items():
            if array is copies[source]:
                return span
        for stretch, data in mirrors:
            if np.may_share_memory(array, data):
                return stretch.view(
                    array.ctypes.data - data.ctypes.data, array.shape, array.strides, array.dtype
                )
        order = value.array.order if value.is_array and value.ndim == array.ndim else range(array.ndim)
        strides, size = packed(array.shape, order, array.itemsize)
        span = run.allocate(size, array.shape, strides, array.dtype)
        run.write(span, np.ascontiguousarray(array.transpose(order)))
        return span

    copies = {v: mirrored(item) if v in spans else run.to_numpy(v, item) for v, item in given.items()}
    machine = Interpreter(copies)
    try:
        _, items = machine._block(block)
    finally:
        run.current = machine.current
        for stretch, data in mirrors if any(map(written_by, ops)) else ():
            run.write(stretch, data)
    run.values.update(zip(results, map(on_device, results, items)))


def _needs(op: Op) -> list[Value]:
    return [
        *free_values(op),
        *(v for inner in op.walk() for v in inner.operands if v.is_array and not v.owner),
    ]


def _with_views(ops: Sequence[Op], unmade: Container[Op]) -> list[Op]:
    found: dict[Op, None] = {}

    def add(op: Op) -> None:
        for value in free_values(op):
            if value.op is not None and value.op in unmade and value.op not in found:
                add(value.op)
        found[op] = None

    for op in ops:
        add(op)
    return list(found)


def _stretches(spans: list[Span]) -> list[Span]:
    """Runs of bytes that cover the spans, such that spans which overlap are in one."""
    found: list[Span] = []
    for span in sorted((span for span in spans if 0 not in span.shape), key=lambda span: span.bounds):
        low, high = span.bounds
        if found and low < found[-1].bounds[1]:
            low, high = found[-1].pointer, max(high, found.pop().bounds[1])
        found.append(span.view(low - span.pointer, (high - low,), (1,), _BYTE))
    return found
