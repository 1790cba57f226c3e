"""Loops over datasets in traced code. The stages after the last one that needs Python become part of the loop."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from jitlens.ir import layout
from jitlens.ops import indexing, memory
from jitlens.placement.devices import HOST
from jitlens.tensors import nests, traced
from jitlens.tensors.datasets import cursors, dataset, pipelines, signatures, stages
from jitlens.tensors.datasets.dataset import require
from jitlens.tensors.datasets.elements import UNEQUAL_SHAPES
from jitlens.tracing import calls, iteration
from jitlens.tracing.boxes import Boxed
from jitlens.tracing.rules import intrinsic
from jitlens.tracing.tracer import Tracer
from jitlens.tracing.values import Stream

_ROOM = (
    1024  # rows that a batch has at first, so that a size meant as "all" takes only the memory that it needs
)


@intrinsic(stages.elements)
def stream(t: Tracer, pipeline: pipelines.Pipeline) -> Stream:
    def drive(consume: Callable[[Any], None]) -> None:
        outer = t.builder.location

        def give(element: Any, end: Any) -> None:
            inner, t.builder.location = t.builder.location, outer
            consume(element)
            t.builder.location = inner

        if not _is_native(pipeline):
            return iteration.for_each(t, cursors.start(t, pipeline), give)
        with pipeline.placing(t):
            iteration.for_each(t, _native(t, pipeline), give)

    return Stream(None, None, drive, home=t.builder.block)


def _is_native(pipeline: pipelines.Pipeline) -> bool:
    """Rows that Python makes anyway are better batched there than fetched one by one."""
    if pipeline.stage != "batch":
        return pipeline.stage in (*stages.TRACED, "from_slices")
    source = pipeline.parts[0]
    while isinstance(source, pipelines.Pipeline) and source.stage in ("take", "repeat"):
        source = source.parts[0]
    return not isinstance(source, pipelines.Pipeline) or _is_native(source)


def _native(t: Tracer, pipeline: pipelines.Pipeline) -> Any:
    stage, parts = pipeline.stage, pipeline.parts
    if stage == "from_slices":
        return t.flow.dispatch(
            lambda *leaves: _rows(t, parts[0], leaves), *(leaf.value for leaf in parts[1:])
        )
    if stage == "batch":
        signature, size = signatures.of(t, parts[0]), t.size(parts[1])
        room = calls.call(t, min, (size, _ROOM), {})
        blanks = (layout.fresh(dtype, [room, *(n or 0 for n in shape)]) for dtype, shape in signature.leaves)
        args = parts[0], size, parts[2], signature.structure, room, tuple(map(memory.empty, blanks))
        return calls.call_own(t, _batch, args, {})
    if stage in ("map", "filter"):
        parts = parts[0], pipeline.function(t)
    return calls.call_own(t, stages.TRACED[stage], parts, {})


def _rows(t: Tracer, structure: nests.Structure, arrays: tuple[Any, ...]) -> Stream:
    def row(at: Any) -> Any:
        return _element(t, structure, [indexing.read(indexing.select(array, at)) for array in arrays], HOST)

    return Stream(arrays[0].shape[0], row, home=t.builder.block)


def _batch(source: Any, size: Any, drop_remainder: Any, structure: Any, room: Any, stores: Any) -> Any:
    """Traced code. Unlike the eager stage it fills arrays, since a list of arrays would need Python."""
    count = 0
    for element in stages.elements(source):
        leaves = nests.leaves_as(structure, element, "The elements of a batch")
        if count == 0:
            stores = tuple(np.empty((room, *leaf.shape), leaf.dtype) for leaf in leaves)
        elif size > _ROOM and count == len(stores[0]):
            stores = tuple(np.concatenate((store, store)) for store in stores)
        for store, leaf in zip(stores, leaves):
            require(leaf.shape == store.shape[1:], UNEQUAL_SHAPES)
            store[count] = leaf
        count += 1
        if count == size:
            count = 0
            yield _wrapped(structure, tuple(store[:size] for store in stores), source.device)
    if not drop_remainder and count > 0:
        yield _wrapped(structure, tuple(store[:count] for store in stores), source.device)


_wrapped: Any = "Dataset.element"  # the name of the rule below


@intrinsic(_wrapped)
def _element(t: Tracer, structure: nests.Structure, arrays: Any, device: str) -> Any:
    """An element around arrays that nothing will write to."""
    return nests.unflatten_traced(t, structure, [Boxed(array, device, traced.TENSOR) for array in arrays])


@intrinsic(dataset.fold)
def _fold(t: Tracer, pipeline: pipelines.Pipeline, initial: Any, function: Any) -> Any:
    with pipeline.placing(t):
        return calls.call_own(t, stages.fold, (pipeline, initial, function), {})
