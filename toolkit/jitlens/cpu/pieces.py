"""One piece of a placed region as a function, for the devices that use the CPU's kernels."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from jitlens.cpu import abi, machine
from jitlens.cpu.native import NativeCode
from jitlens.ir import access
from jitlens.ir.graph import Graph, Scalar, Trait
from jitlens.ops import executor
from jitlens.tracing import guards


def compile(graph: Graph, options: Mapping[str, Any]) -> Callable[..., Any]:
    op_by_op = executor.as_function(graph)
    gains = any(op.kind.has(Trait.LOOP) or access.is_kernel(op) for op in graph.walk())
    if not (gains and options["jit_compile"] and abi.holds()):
        return op_by_op
    sources = [guards.Argument(value.name, at) for at, value in enumerate(graph.body.params)]
    # An earlier piece may have ended op by op, where NumPy picks the layouts and Python the types of numbers.
    checks: list[guards.Guard] = []
    for value, source in zip(graph.body.params, sources):
        if isinstance(value.type, Scalar):
            zero = np.zeros((), value.dtype)
            checks.append(guards.HasType(source, type(zero.item() if value.is_python else zero[()])))
        elif value.ndim > 1 and (value.array.dense or value.array.unit):
            checks.append(guards.IsArray(source, value.array))
    threads = options["threads"] or machine.available_threads()
    return NativeCode(graph, checks, sources, (len(sources), ()), threads).callable(None, op_by_op)
