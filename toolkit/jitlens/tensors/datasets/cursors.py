"""Iterators and optionals in traced code. An iterator is a real one, which custom calls drive on its device."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from dataclasses import dataclass, field, replace
from types import NoneType
from typing import Any

import numpy as np

from jitlens.errors import TraceError, Untraceable
from jitlens.ir import layout
from jitlens.ir.graph import BOOL, HANDLE, Scalar, Type, Value, fresh_id
from jitlens.ops import effects, memory
from jitlens.placement.devices import HOST, Device
from jitlens.tensors import nests, sections, traced
from jitlens.tensors.datasets import dataset, pipelines, signatures
from jitlens.tensors.datasets.dataset import Iterator, Optional
from jitlens.tensors.datasets.elements import SCALAR, Signature
from jitlens.tensors.graphs import Graph, graph_of
from jitlens.tracing import calls, closures, iteration, operators
from jitlens.tracing.boxes import Boxed
from jitlens.tracing.flow import Assigned, Join
from jitlens.tracing.inputs import Inputs, reads
from jitlens.tracing.rules import NotHandled, intrinsic
from jitlens.tracing.tracer import Tracer
from jitlens.tracing.values import UNBOUND, Deferred, Either, External, Made, Method, Stream, Wrapper

_MOST_STEPS = 1000  # of one iterator in a graph, where a Python loop over it would never end
_NOTHING: Any = object()


@dataclass(eq=False)
class Cursor(Wrapper):
    """An iterator. That of the user has an `origin` and a `source`, from which the rest follows when it is needed."""

    device: str
    signature: Signature | None
    handle: Value | None
    origin: External | None = None
    source: pipelines.Pipeline | None = None
    copied: closures.Copied = field(default_factory=list)
    names: frozenset[str] = frozenset()  # that its functions may read
    initializer: Made | None = None  # in a graph
    steps: int = 0
    kind = Iterator

    def take_apart(self) -> tuple[Hashable, tuple[Any, ...]]:
        return (
            (self, ()) if self.handle is None else ((self.device, self.signature, self.names), (self.handle,))
        )

    @classmethod
    def put_together(cls, key: Any, parts: list[Any]) -> Cursor:
        return key if isinstance(key, Cursor) else cls(key[0], key[1], parts[0], names=key[2])

    def exported(self) -> Any:
        return self.origin or self.handle

    def attribute(self, t: Tracer, name: str) -> Any:
        if name == "initializer" and graph_of(t) is not None:
            return self.initializer or Made(NoneType, _restart(t, self))
        if name == "__next__":
            return Method(self, next)
        return _attribute(self, name, ("get_next_as_optional", "initializer"))

    def stream(self, t: Tracer) -> Stream:
        def trips(consume: Callable[[Any], None], end: Join) -> None:
            def trip(index: Any, head: Join) -> None:
                found = advance(t, self)
                t.flow.branch(found.has_value, lambda: None, lambda: t.flow.leave(end))
                consume(found.element(t))

            t.flow.loop([], trip, Assigned())

        def drive(consume: Callable[[Any], None]) -> None:
            t.flow.scope(lambda end: trips(consume, end))

        return Stream(None, None, drive, home=t.builder.block)

    def call(
        self, t: Tracer, name: str, on_device: Callable[[Device], Any], types: list[Type]
    ) -> list[Value]:
        real = self.handle if self.origin is None else t.inputs.handle(self.origin)
        dataset.use(self, t.builder.location)
        return _tied(name, self.device, on_device, [real], types)


def _tied(name: str, device: str, on_device: Any, operands: Any, types: Any, **more: Any) -> list[Value]:
    attrs = {"on_device": on_device, "constraint": device, "colocated": True, **more}
    return effects.custom_call(name, None, operands, types, effect=True, **attrs)


def _attribute(thing: Wrapper, name: str, methods: tuple[str, ...]) -> Any:
    if name in methods:
        return Method(thing, getattr(thing.kind, name))
    if name != "device" and hasattr(thing.kind, name):
        raise Untraceable(f"it reads `.{name}` of an {thing.kind.__name__.lower()}")
    return thing.device if name == "device" else UNBOUND


@dataclass(eq=False)
class Maybe(Wrapper):
    """An optional. If it is empty, its leaves are blanks."""

    device: str
    structure: nests.Structure
    has_value: Any
    leaves: tuple[Any, ...]
    kind = Optional

    def take_apart(self) -> tuple[Hashable, tuple[Any, ...]]:
        return (self.device, self.structure), (self.has_value, *self.leaves)

    @classmethod
    def put_together(cls, key: Any, parts: list[Any]) -> Maybe:
        return cls(key[0], key[1], parts[0], tuple(parts[1:]))

    @classmethod
    def real(cls, key: Any, parts: tuple[Any, ...]) -> Optional:
        return Optional(nests.unflatten(key[1], parts[1:]) if parts[0] else None, key[0])

    def exported(self) -> Deferred:
        key, parts = self.take_apart()
        return Deferred(lambda real: Maybe.real(key, real), parts)

    def attribute(self, t: Tracer, name: str) -> Any:
        return _attribute(self, name, ("has_value", "get_value"))

    def element(self, t: Tracer) -> Any:
        return nests.unflatten_traced(t, self.structure, self.leaves)


@reads("jitlens", "Iterator")
def _read_iterator(inputs: Inputs, given: External) -> Cursor:
    source = inputs.read(pipelines.field_of(given, "_dataset"))
    return Cursor(source.device, None, None, given, source)


@reads("jitlens", "Optional")
def _read_optional(inputs: Inputs, given: External) -> Maybe:
    names = "device", "_structure", "_leaves"
    device, structure, leaves = (inputs.read(pipelines.field_of(given, name)) for name in names)
    return Maybe(device, structure or SCALAR.structure, structure is not None, leaves or (None,))


def start(t: Tracer, pipeline: pipelines.Pipeline) -> Cursor:
    dataset.use(pipeline, t.builder.location)
    cursor = Cursor(pipeline.device, signatures.of(t, pipeline), None, names=pipeline.names_read(t))
    real = pipelines.handle(t, pipeline, cursor.copied)
    why = (
        {}
        if pipeline.is_repeatable
        else {"unrepeatable": "its dataset calls Python code, or is shuffled in the traced code"}
    )
    [cursor.handle] = _tied(
        "iter", cursor.device, lambda _: lambda ds: [Iterator(ds)], [real], [HANDLE], **why
    )
    return cursor


def _start_in_session(t: Tracer, graph: Graph, pipeline: Any) -> Cursor:
    """The session keeps it between runs. Only the op that starts it needs the dataset, and what that is fed."""
    options = list(pipeline.options.values()) if isinstance(pipeline, Either) else [pipeline]
    device, key, signature = dataset.common_device(options), fresh_id(), signatures.of(t, pipeline)
    dataset.use(options[0], t.builder.location)

    def restart(state: dict[int, Iterator], real: dataset.Dataset) -> list[None]:
        state[key] = Iterator(real)
        return [None]

    # The session's state is a handle too, but it ties nothing together.
    operands = [graph.state, t.flow.dispatch(lambda plain: pipelines.handle(t, plain, []), pipeline)]
    started = Made(
        NoneType, _tied("initializer", device, lambda _: restart, operands, [HANDLE], colocated=False)[0]
    )
    graph.run_once(key, started)
    [handle] = _tied(
        "iter", device, lambda _: lambda state: [state[key]], [graph.state], [HANDLE], colocated=False
    )
    return Cursor(device, signature, handle, initializer=started)


def advance(t: Tracer, cursor: Cursor) -> Maybe:
    names = cursor.source.names_read(t) if cursor.source else cursor.names
    closures.require_current(t, cursor.copied, names)
    if "execute" in names and graph_of(t) is None:
        sections.note_role(t, "waits")
    if (signature := cursor.signature) is None:
        find = lambda: signatures.of(t, cursor.source, may_look=False)  # noqa: E731
        signature = signatures.or_look(t, find, cursor.origin)
    types: list[Type] = []
    on_host = cursor.device == HOST  # `fetch` must not keep the cursor, and with it the user's iterator
    for dtype, shape in signature.leaves:
        array = layout.fresh(memory.supported(dtype), [effects.UNKNOWN if n is None else n for n in shape])
        types.append(replace(array, readonly=True) if shape or not on_host else Scalar(dtype))

    def on_device(device: Device) -> Callable[[Iterator], list[Any]]:
        def fetch(iterator: Iterator) -> list[Any]:
            __tracebackhide__ = True
            try:
                data = [leaf.to(device.name)._data for leaf in signature.leaves_of(iterator._next())]
            except StopIteration:
                blanks = [
                    device.xp.zeros([n or 0 for n in shape], dtype) for dtype, shape in signature.leaves
                ]
                return [False, *(b[()] if isinstance(type, Scalar) else b for b, type in zip(blanks, types))]
            return [True, *(data if on_host else map(device.xp.asarray, data))]

        return fetch

    has_value, *values = cursor.call(t, "next", on_device, [BOOL, *types])
    leaves = tuple(Boxed(memory.unwrap(value), cursor.device, traced.TENSOR) for value in values)
    return Maybe(cursor.device, signature.structure, has_value, leaves)


def _all_are(kinds: Any, thing: Any) -> bool:
    return all(
        isinstance(one, kinds) for one in (thing.options.values() if isinstance(thing, Either) else [thing])
    )


@intrinsic(iter, splits=False, first=True)
def _iter(t: Tracer, thing: Any, /) -> Any:
    graph = graph_of(t)
    if graph is not None and t.builder.block is t.builder.graph.body and _all_are(pipelines.Pipeline, thing):
        return _start_in_session(t, graph, thing)
    if not _all_are((pipelines.Pipeline, Cursor), thing):
        raise NotHandled
    return t.flow.dispatch(lambda plain: plain if isinstance(plain, Cursor) else start(t, plain), thing)


@intrinsic(next, first=True)
def _next(t: Tracer, cursor: Any, default: Any = _NOTHING, /) -> Any:
    if not isinstance(cursor, Cursor):
        raise NotHandled
    cursor.steps += 1
    if graph_of(t) is not None and cursor.steps > _MOST_STEPS:
        remedy = "Run one `next(iterator)` many times in a session, or use `Dataset.reduce`."
        raise TraceError(t.builder.location, "a Python loop over a dataset never ends in a graph", remedy)
    found = advance(t, cursor)
    if default is not _NOTHING:
        return t.flow.branch(found.has_value, lambda: found.element(t), lambda: default)
    effects.check(found.has_value, StopIteration)
    return found.element(t)


intrinsic(Iterator.get_next_as_optional)(advance)


def _restart(t: Tracer, cursor: Cursor) -> Value:
    return cursor.call(t, "initializer", lambda _: lambda iterator: [iterator.initializer()], [HANDLE])[0]


@intrinsic(Iterator.initializer)
def _initializer(t: Tracer, cursor: Cursor) -> None:
    _restart(t, cursor)


@intrinsic(Optional.has_value)
def _has_value(t: Tracer, optional: Maybe) -> Boxed:
    return Boxed(memory.cast(optional.has_value, np.bool), optional.device, traced.TENSOR)


@intrinsic(Optional.get_value)
def _get_value(t: Tracer, optional: Maybe) -> Any:
    effects.check(optional.has_value, dataset.empty_optional)
    return optional.element(t)


@intrinsic(zip, first=True)
def _zip(t: Tracer, first: Any, /, *others: Any) -> Any:
    """Python's own `zip` with a dataset or iterator. The first drives the loop, and the others are asked in turn."""
    ours = pipelines.Pipeline, Cursor
    if not any(isinstance(one, ours) for one in (first, *others)) or not all(
        isinstance(other, (*ours, Boxed)) or operators.is_array(other) or iteration.as_range(other)
        for other in others
    ):
        raise NotHandled
    sources = tuple(_iter(t, other) if isinstance(other, ours) else other for other in others)
    return calls.call_own(t, _side_by_side, (first, sources), {})


def _side_by_side(first: Any, others: Any) -> Any:
    for at, item in enumerate(first):
        row: Any = (item,)
        for other in others:
            if isinstance(other, Iterator):
                found = other.get_next_as_optional()
                if not found.has_value():
                    return
                row = (*row, found.get_value())
            elif at < len(other):
                row = (*row, other[at])
            else:
                return
        yield row
