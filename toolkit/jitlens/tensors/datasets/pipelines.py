"""Datasets in traced code. The tracer keeps the recipe, and makes a real dataset only where Python needs one."""

from __future__ import annotations

import operator
from collections.abc import Hashable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from jitlens import settings
from jitlens.errors import InvalidArgumentError, Location, Untraceable, WouldRaise
from jitlens.ir import builder, template
from jitlens.ir.graph import HANDLE, INT, Value, fresh_id
from jitlens.ops import effects, memory
from jitlens.placement.devices import HOST
from jitlens.tensors import nests, traced
from jitlens.tensors.datasets import dataset, elements, loops, outlining, signatures
from jitlens.tensors.datasets.dataset import Dataset
from jitlens.tensors.graphs import Callback, graph_of
from jitlens.tensors.specs import Spec, bounded
from jitlens.tracing import calls, closures, guards, operators, rules, scopes
from jitlens.tracing.boxes import Boxed
from jitlens.tracing.flow import loop_of
from jitlens.tracing.inputs import Inputs, reads
from jitlens.tracing.rules import composite, intrinsic
from jitlens.tracing.tracer import Tracer
from jitlens.tracing.values import (
    UNBOUND,
    Deferred,
    Either,
    External,
    Method,
    Stream,
    Symbolic,
    Wrapper,
    evaluate,
    retuple,
)

_PURE_STAGES = ("range", "from_slices", "zip", "batch", "take", "repeat", "prefetch")
_SHAPING_PARTS = {"batch": (1, 2), "range": (2,)}  # these are compiled in, as shapes are


@dataclass(eq=False)
class Pipeline(Wrapper):
    """Its stage and parts are those of a `Dataset`. The stage "handle" has a real one, and its `Signature`."""

    stage: str
    device: str
    parts: tuple[Any, ...]
    _where: Location
    tracer: Tracer | None = None  # if it is made here
    origin: External | None = field(default=None, kw_only=True)  # if it is the user's own
    kind = Dataset

    def take_apart(self) -> tuple[Hashable, tuple[Any, ...]]:
        if self.origin is not None:
            return self, ()
        if self.stage == "handle":
            return (self.stage, self.device, self.tracer, self.parts[1:]), self.parts[:1]
        return (self.stage, self.device, self.tracer, ()), self.parts

    @classmethod
    def put_together(cls, key: Any, parts: list[Any]) -> Pipeline:
        if isinstance(key, Pipeline):
            return key
        stage, device, tracer, more = key
        return cls(stage, device, (*parts, *more), replace(builder.current().location, device=device), tracer)

    def exported(self, copied: closures.Copied | None = None) -> Any:
        if self.origin is not None or self.stage == "handle":
            return self.origin or self.parts[0]
        t, notes = self.tracer, [] if copied is None else copied
        assert t is not None
        parts = [_exported(t, part, notes) for part in self.parts]
        if graph_of(t) is not None and self.stage in ("map", "filter"):
            parts[1] = outlining.compiled(t, self)
        head = self.stage, self.device, self._where
        return Deferred(lambda real: dataset.assemble(*head, real), tuple(parts))

    def attribute(self, t: Tracer, name: str) -> Any:
        if name == "device":
            return self.device
        if not rules.lookup(method := getattr(Dataset, name, UNBOUND)):
            if method is UNBOUND:
                return UNBOUND
            raise Untraceable(f"it reads `.{name}` of a dataset")
        return method if isinstance(vars(Dataset)[name], staticmethod) else Method(self, method)

    def stream(self, t: Tracer) -> Stream:
        return loops.stream(t, self)

    def function(self, t: Tracer) -> Any:
        """That of a `map` or `filter`. A graph runs the user's functions instead of reading their source."""
        function, graph = self.parts[1], graph_of(t)
        real = function.example if isinstance(function, External) else function
        if graph is None or isinstance(real, Symbolic) or isinstance(real, np.ufunc) or rules.lookup(real):
            return function
        return found if isinstance(found := graph.inward(real), Callback) else Callback(real, graph)

    def apply(self, t: Tracer, element: Any) -> Any:
        return calls.call(t, self.function(t), element if type(element) is tuple else (element,), {})

    @property
    def is_repeatable(self) -> bool:
        """Whether a pass over the real dataset leaves no trace, so that measuring may make more."""
        sources = (part for part in self.parts if isinstance(part, Pipeline))
        # Measuring copies the seeds of the user's own dataset. One that is made here may have fresh ones each time.
        is_pure = self.stage in _PURE_STAGES or self.stage == "shuffle" and self.origin is not None
        return is_pure and all(source.is_repeatable for source in sources)

    def names_read(self, t: Tracer) -> frozenset[str]:
        """What the functions of all its stages may read."""
        found = (
            p.names_read(t) if isinstance(p, Pipeline) else closures.names_read(t, p, set())
            for p in self.parts
        )
        return frozenset().union(*found)

    @contextmanager
    def placing(self, t: Tracer) -> Iterator[None]:
        """Keep the ops of the body with this dataset."""
        where = t.builder.location
        dataset.use(self, where)
        asked = where.device or settings.scope().options["device"] or HOST
        if asked == self.device and (asked == HOST or where.group is not None):
            yield
            return
        with scopes.placing(t, device=self.device, group=(group := fresh_id())):
            tie: dict[str, Any] = {"anchor": group, "constraint": self.device}
            with t.builder.inside(t.builder.graph.body):  # ahead of all loops, which then call nothing
                effects.custom_call("Dataset", None, [], [], on_device=lambda device: tuple, **tie)
            yield


def _exported(t: Tracer, part: Any, copied: closures.Copied) -> Any:
    if isinstance(part, Either):
        return Either(part.tag, {tag: _exported(t, option, copied) for tag, option in part.options.items()})
    return part.exported(copied) if isinstance(part, Pipeline) else closures.exported(t, part, copied)


def handle(t: Tracer, pipeline: Pipeline, copied: closures.Copied) -> Value:
    """The real dataset."""
    real = pipeline.exported(copied)
    if not isinstance(real, Deferred):
        return t.inputs.handle(real) if isinstance(real, External) else real
    shape, operands = t.flatten(real)

    is_fed = graph_of(t) is not None  # a session's tensors may be the very arrays that its caller feeds

    def make(*values: Any) -> list[Dataset]:
        own = [np.array(v) if is_fed and isinstance(v, np.ndarray) else v for v in values]
        return [template.fill(shape, own)]

    attrs: dict[str, Any] = {"colocated": False}  # it has only a CPU kernel, and the placer says so
    if pipeline.device != HOST and not any(
        value.is_array for value in operands
    ):  # a source's arrays are the host's
        attrs = {"on_device": lambda device: make, "constraint": pipeline.device}
    return effects.custom_call(f"Dataset.{pipeline.stage}", make, operands, [HANDLE], effect=True, **attrs)[0]


def opaque(t: Tracer, pipeline: Pipeline) -> Pipeline:
    """The same dataset in a form that stays the same however many stages a loop adds."""
    parts = handle(t, pipeline, []), signatures.of(t, pipeline)
    return Pipeline("handle", pipeline.device, parts, pipeline._where, t)


def field_of(given: External, name: str) -> guards.Source:
    return guards.Attribute(given.source.label, given.source, name)


@reads("jitlens", "Dataset")
def _read(inputs: Inputs, given: External) -> Pipeline:
    stage, device = (inputs.read(field_of(given, name)) for name in ("_stage", "device"))
    parts = field_of(given, "_parts")
    inputs.plan.constants.update(guards.Element("", parts, at) for at in _SHAPING_PARTS.get(stage, ()))
    inputs.guard(guards.HasType(parts, tuple))
    read = inputs.elements(External(given.example._parts, parts))
    return Pipeline(stage, device, tuple(read), given.example._where, origin=given)


for _name in vars(Dataset):
    if not _name.startswith("_") and callable(_method := getattr(Dataset, _name)):
        composite(_method)(getattr(_method, "__wrapped__", _method))


@intrinsic(dataset.make, splits=False)
def _make(t: Tracer, stage: str, device: str, *parts: Any) -> Pipeline:
    return Pipeline(stage, device, tuple(map(t.known, parts)), replace(t.builder.location, device=device), t)


@intrinsic(dataset.require)
def _require(t: Tracer, holds: Any, message: str, *numbers: Any) -> None:
    effects.check(t.known(holds), lambda *values: InvalidArgumentError(message.format(*values)), *numbers)


@intrinsic(dataset.seeds)
def _seeds(t: Tracer, seed: Any) -> Value:
    given = [] if seed is None else [calls.call(t, operator.index, (seed,), {})]
    if (graph := graph_of(t)) is None or loop_of(t.builder.block) is not None:
        make = lambda number=None: [dataset.seeds(number)]  # noqa: E731
        return effects.custom_call("seed", make, given, [HANDLE], effect=True)[0]
    key = fresh_id()

    def kept(state: dict[Any, Any], number: int | None = None) -> list[Any]:
        """All runs of a session see one dataset, so each pass has another order."""
        return [state.setdefault((key, number), dataset.seeds(number))]

    return effects.custom_call("seed", kept, [graph.state, *given], [HANDLE], effect=True)[0]


intrinsic(dataset.one_device)(lambda t, name: evaluate(dataset.one_device, t.constant(name, "the device")))
intrinsic(dataset.common_device)(lambda t, datasets: dataset.common_device(datasets))


rules.pure(Spec, bounded)


@intrinsic(elements.declared)
def _declared(t: Tracer, specs: Any) -> Any:
    def constant(thing: Any) -> Any:
        if isinstance(thing, tuple):
            return retuple(thing, map(constant, thing))
        return t.constant(thing, "the output signature")

    structure, leaves = nests.flatten_traced(t, specs)
    real = map(constant, leaves)
    return evaluate(elements.declared, nests.unflatten(structure, real))


@intrinsic(elements.number)
def _number(t: Tracer, value: Any) -> Boxed:
    return Boxed(memory.cast(value, INT.dtype), HOST, traced.TENSOR)


@intrinsic(elements.tensors)
def tensors_of(t: Tracer, value: Any, device: str) -> Any:
    structure, leaves = nests.flatten_traced(t, value)
    return nests.unflatten_traced(
        t, structure, [t.flow.dispatch(lambda v: _tensor(t, v, device), v) for v in leaves]
    )


def _tensor(t: Tracer, value: Any, device: str) -> Boxed:
    if value is None or isinstance(value, (str, Wrapper)) and not isinstance(value, Boxed):
        raise WouldRaise(TypeError("An element of a dataset holds only numbers and arrays."))
    if (number := operators.scalar_of(value)) is not None:
        return Boxed(memory.cast(value, number.dtype), device, traced.TENSOR)
    plain = t.flow.dispatch(lambda array: memory.unwrap(builder.as_value(array)), traced.contents(t, value))
    return Boxed(plain, device, traced.TENSOR)
