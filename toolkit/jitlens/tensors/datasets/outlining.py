"""Traces a function of an element apart from the region: to learn its types, or to make a real function of it."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from functools import cached_property, partial
from typing import Any

import numpy as np

from jitlens import settings
from jitlens.ir import graph as ir
from jitlens.ir import layout
from jitlens.ir.graph import RETURN, SCOPE, Block, Op, Scalar, Value
from jitlens.ops import executor, memory
from jitlens.placement import devices
from jitlens.runtime import site
from jitlens.runtime.variant import Variant
from jitlens.tensors import nests, traced
from jitlens.tensors.datasets import pipelines, signatures
from jitlens.tensors.datasets.elements import Signature
from jitlens.tensors.graphs import new_size
from jitlens.tracing import guards, operators, scopes
from jitlens.tracing.boxes import Boxed
from jitlens.tracing.flow import Diverted
from jitlens.tracing.regions import Traced
from jitlens.tracing.state import State
from jitlens.tracing.tracer import Tracer
from jitlens.tracing.values import Deferred


def aside(t: Tracer, signature: Signature, device: str, body: Callable[[Any], Any]) -> Block:
    """Trace `body` of an element into a block that is no part of the graph, and forget what it assigns.

    The parameters of the block are, for each tensor, the sizes that vary and then its data.
    """
    scope = Op(SCOPE, location=t.builder.location)
    scope.parent, block, leaves = t.builder.block, scope.add_block(), []
    for dtype, shape in signature.leaves:
        sizes = [block.add_param(new_size()) if n is None else n for n in shape]
        type = layout.fresh(memory.supported(dtype), sizes) if sizes else Scalar(memory.supported(dtype))
        leaves.append(Boxed(block.add_param(Value(type)), device, traced.TENSOR))
    state, ignored, assigned = t.flow.state, t.flow.ignored, dict(t.assigned)
    t.flow.state, roles, t.section_roles = State(state), t.section_roles, set()
    try:
        with t.builder.inside(block), scopes.placing(t, device=device, group=None), suppress(Diverted):
            body(nests.unflatten_traced(t, signature.structure, leaves))
    finally:
        t.flow.state, t.flow.ignored, t.assigned, t.section_roles = state, ignored, assigned, roles
    return block


def compiled(t: Tracer, pipeline: pipelines.Pipeline) -> Deferred:
    """The function of a graph's `map` or `filter`, which gets the values of the symbols that it has captured."""

    def body(element: Any) -> None:
        result = pipeline.apply(t, element)
        if pipeline.stage == "map":
            result = pipelines.tensors_of(t, result, pipeline.device)
        shape, operands = t.flatten(result if pipeline.stage == "map" else operators.truth(t, result), set())
        t.flow.terminate(RETURN, operands, template=shape)

    signature = signatures.of(t, pipeline.parts[0])
    block = aside(t, signature, pipeline.device, body)
    assert block.owner is not None
    used = [value for value in ir.free_values(block.owner) if value.block is not block]
    sizes = [n for value in used for n in value.shape if isinstance(n, Value)]
    captured = tuple(dict.fromkeys([*sizes, *used]))
    graph, mapping = ir.Graph(pipeline.stage, pipeline._where), dict[Value, Value]()
    for param in ir.copy_values([*captured, *block.params], mapping):
        graph.body.add_param(param)
    graph.body.set_ops(ir.copy_op(op, mapping, {}) for op in block.ops)
    if pipeline.device != devices.HOST:
        graph.homes = {at: pipeline.device for at, v in enumerate(block.params, len(captured)) if v.is_array}
    return Deferred(partial(partial, _Function(graph, signature, pipeline.device)), captured)


class _Function:
    def __init__(self, graph: ir.Graph, signature: Signature, device: str) -> None:
        self._graph, self._signature, self._device = graph, signature, device

    @cached_property
    def _entry(self) -> Callable[..., Any]:
        inputs: list[guards.Source] = [guards.Argument("", at) for at in range(len(self._graph.body.params))]
        with site.LOCK:
            variant = Variant(Traced([], self._graph, inputs), (len(inputs), ()), settings.scope().options)
            return variant.entry(None, self._op_by_op)

    def _op_by_op(self, *values: Any) -> Any:
        """For an `np.errstate` that asks for more than a warning."""
        return executor.as_function(self._graph)(*values)

    def __call__(self, captured: tuple[Any, ...], *args: Any) -> Any:
        signature, xp, values = self._signature, devices.named(self._device).xp, list(captured)
        element = args if signature.structure.kind is tuple else args[0]
        for leaf, (_, shape) in zip(signature.leaves_of(element), signature.leaves):
            values += [size for size, known in zip(leaf.shape, shape) if known is None]
            values.append(xp.ascontiguousarray(leaf._data) if shape else np.asarray(leaf)[()])
        return self._entry(*values)
