"""Finds the types of a dataset's elements, which compiled code has to know before it gets one from Python."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial, reduce
from typing import Any

from jitlens import settings
from jitlens.errors import Untraceable
from jitlens.ir.alias import storage
from jitlens.ir.graph import Block, Trait
from jitlens.ops import effects
from jitlens.placement.devices import HOST
from jitlens.runtime import site
from jitlens.tensors import nests
from jitlens.tensors.datasets import outlining, pipelines
from jitlens.tensors.datasets.elements import SCALAR, Signature
from jitlens.tensors.graphs import graph_of
from jitlens.tracing import calls, guards, iteration
from jitlens.tracing.growing import Grows
from jitlens.tracing.tracer import Tracer
from jitlens.tracing.values import Either, External

_VARYING = "the elements of a dataset differ in dtype or structure", "Give them one type."


def of(t: Tracer, pipeline: Any, may_look: bool = True) -> Signature:
    """With `may_look`, a stage that does not trace is asked for its first element, if Python is no way out."""
    if isinstance(pipeline, Either):
        return _merged([of(t, option, may_look) for option in pipeline.options.values()])
    stage, parts = pipeline.stage, pipeline.parts
    if stage in ("map", "from_generator"):
        return or_look(t, lambda: _traced(t, pipeline, may_look), pipeline.origin if may_look else None)
    if stage in ("range", "handle"):
        return SCALAR if stage == "range" else parts[1]
    if stage == "from_slices":
        whole = _of_element(t, parts[1:])
        return Signature(parts[0], tuple((dtype, shape[1:]) for dtype, shape in whole.leaves))
    if stage == "zip":
        sources = [of(t, source, may_look) for source in parts[1:]]
        blanks = [nests.unflatten(one.structure, [None] * len(one.leaves)) for one in sources]
        structure = nests.flatten(nests.unflatten(parts[0], blanks))[0]
        return Signature(structure, tuple(leaf for one in sources for leaf in one.leaves))
    if stage == "batch":
        is_fixed = isinstance(parts[1], int) and parts[2] is True
        return of(t, parts[0], may_look).batched(parts[1] if is_fixed else None)
    source = of(t, parts[0], may_look)
    if stage == "filter" and _may_run_in_python(t):
        _require_pure(t, outlining.aside(t, source, pipeline.device, partial(pipeline.apply, t)))
    return source


def or_look(t: Tracer, find: Callable[[], Signature], real: External | None) -> Signature:
    """Looking runs the user's code ahead of its time, so it is kept for code that must not run in Python."""
    is_graph = graph_of(t) is not None
    if real is None or _may_run_in_python(t):
        return find()
    try:
        return find()
    except Exception as refusal:  # a graph has run the function on symbols, which it may reject in any way
        if isinstance(refusal, Grows) or not (is_graph or isinstance(refusal, Untraceable)):
            raise
    seen = _look(real.example)
    t.inputs.guard(guards.Satisfies(real.source, lambda thing: _look(thing) == seen, f"gives {seen}"))
    return seen


def _look(thing: Any) -> Signature:
    """A prefetching thread may have to compile something before there is an element, so the lock is let go."""
    lock: Any = site.LOCK
    if not lock._is_owned():
        return thing._learn()
    held = lock._release_save()
    try:
        return thing._learn()
    finally:
        lock._acquire_restore(held)


def _traced(t: Tracer, pipeline: pipelines.Pipeline, may_look: bool) -> Signature:
    found: list[Signature] = []

    def note(value: Any, end: Any = None) -> None:
        t.flow.dispatch(lambda one: found.append(_of_element(t, one)), pipelines.tensors_of(t, value, HOST))

    declared = None
    if pipeline.stage == "map":
        source = of(t, pipeline.parts[0], may_look)
        block = outlining.aside(t, source, pipeline.device, lambda element: note(pipeline.apply(t, element)))
    else:
        function, declared, *args = pipeline.parts
        if declared is not None and declared.is_ranked:
            return declared
        if graph_of(t) is not None:
            raise Untraceable("the types of a generator's elements are unknown")
        try:
            run = lambda _: iteration.for_each(t, calls.call(t, function, tuple(args), {}), note)  # noqa: E731
            block = outlining.aside(t, SCALAR, HOST, run)
            found[:] = [_merged(found or [SCALAR])]
        except Untraceable as refusal:
            refusal.remedy = "Give `from_generator` an `output_signature` of `jl.Spec`s."
            raise
    _require_pure(t, block)
    signature = _merged(found or [SCALAR])
    if declared is None or declared.structure != signature.structure:
        return signature
    leaves = ((dtype, shape) for (dtype, _), (_, shape) in zip(declared.leaves, signature.leaves))
    return Signature(signature.structure, tuple(leaves))


def _may_run_in_python(t: Tracer) -> bool:
    return graph_of(t) is None and not settings.scope().options["strict"]


def _require_pure(t: Tracer, block: Block) -> None:
    """The region would not see what a function changes when Python runs it for an iterator."""
    own = {value for op in block.walk() for value in op.defined()}
    if _may_run_in_python(t) and any(
        op.kind is effects.PUBLISH or op.kind.has(Trait.WRITES) and storage(op.operands[0]) not in own
        for op in block.walk()
    ):
        raise Untraceable(
            "a function of a dataset changes a variable or an array", "Return the result instead."
        )


def _of_element(t: Tracer, element: Any) -> Signature:
    structure, leaves = nests.flatten_traced(t, element)
    if any(isinstance(leaf, Either) for leaf in leaves):
        raise Untraceable(*_VARYING)
    types: list[Any] = []
    for leaf in leaves:
        options = leaf.value.options.values() if isinstance(leaf.value, Either) else [leaf.value]
        kinds = [(v.dtype, tuple(n if isinstance(n, int) else None for n in v.shape)) for v in options]
        types += _merged([Signature(nests.LEAF, (kind,)) for kind in kinds]).leaves
    return Signature(structure, tuple(types))


def _merged(signatures: list[Signature]) -> Signature:
    def merge(first: Signature, second: Signature) -> Signature:
        if (both := first.merged(second)) is None:
            raise Untraceable(*_VARYING)
        return both

    return reduce(merge, signatures)
