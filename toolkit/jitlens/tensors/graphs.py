"""`jl.Graph`: the tracer's rules, driven by running Python code instead of by its syntax."""

from __future__ import annotations

import operator
import re
import threading
from collections.abc import Callable, Hashable, Sequence
from contextvars import Token
from dataclasses import dataclass, field, replace
from types import FunctionType, MethodType
from typing import Any

import numpy as np

from jitlens import settings
from jitlens.decorator import Function
from jitlens.errors import Location, TraceError, Untraceable, WouldRaise
from jitlens.ir import graph as ir
from jitlens.ir import layout
from jitlens.ir.builder import NUMERIC, as_value
from jitlens.ir.graph import HANDLE, INT, Const, Op, Value
from jitlens.ir.sizes import MAX_SIZE
from jitlens.ops import memory
from jitlens.placement.devices import HOST
from jitlens.tensors import operations, traced
from jitlens.tensors.eager import OPEN_GRAPH, Symbol
from jitlens.tensors.tensor import Tensor
from jitlens.tracing import attributes, boxes, calls, expressions, guards, inputs, names, operators, rules
from jitlens.tracing.boxes import Boxed
from jitlens.tracing.flow import Diverted
from jitlens.tracing.growing import Grows
from jitlens.tracing.tracer import Tracer
from jitlens.tracing.values import UNBOUND, Either, Frame, Local, Made, Symbolic, Wrapper, retuple

_NO_NAMES = names.Scope(frozenset())


@dataclass(eq=False)
class Step:
    """What one call has added to a graph. A session runs all of a step or none of it."""

    ops: list[Op] = field(default_factory=list)
    needs: set[Step] = field(default_factory=set)  # the steps that made its arguments
    once: tuple[Hashable, Proxy] | None = None  # what a session runs first, unless its state has this key


@dataclass(eq=False)
class Callback(Wrapper):
    """A function of the user's that an op calls while the graph is built, such as a branch of `cond`."""

    function: Callable[..., Any]
    graph: Graph
    kind = FunctionType

    def take_apart(self) -> tuple[Hashable, tuple[Any, ...]]:
        return (self.function, self.graph), ()

    @classmethod
    def put_together(cls, key: Any, parts: list[Any]) -> Callback:
        return cls(*key)

    def exported(self) -> Any:
        return self.function


@rules.intrinsic("Callback.__call__", splits=False)
def _call_back(t: Tracer, callback: Callback, /, *args: Any) -> Any:
    graph, token = callback.graph, OPEN_GRAPH.set(callback.graph)
    try:
        return graph.inward(callback.function(*graph.outward(args)))
    finally:
        OPEN_GRAPH.reset(token)


class _GraphTracer(Tracer):
    graph: Graph


def graph_of(t: Tracer) -> Graph | None:
    """The `jl.Graph` that a rule is adding to, if it is one."""
    return t.graph if isinstance(t, _GraphTracer) else None


class Graph:
    """Inside `with Graph() as g`, ops are recorded instead of run. A `Session` runs them."""

    def __init__(self) -> None:
        self.tracer = _GraphTracer(ir.Graph("graph"), (), inputs.History(), inputs.Plan(), None)
        self.tracer.graph = self
        self.tracer.frames.append(Frame(_NO_NAMES, {}, "<graph>", "graph", trusted=True))
        self.state = self.tracer.builder.graph.body.add_param(
            Value(HANDLE, "session")
        )  # a dict for each session
        self.steps: list[Step] = []
        self.placeholders: dict[Value, Node] = {}
        self.plans: dict[Hashable, Any] = {}
        self._step: Step | None = None
        self._start = 0  # the position of the open step's first op
        self._lock = threading.RLock()
        self._tokens: list[Token[Any]] = []

    def __enter__(self) -> Graph:
        self._tokens.append(OPEN_GRAPH.set(self))
        return self

    def __exit__(self, *error: object) -> None:
        OPEN_GRAPH.reset(self._tokens.pop())

    def __repr__(self) -> str:
        return f"<Graph of {sum(len(step.ops) for step in self.steps)} ops>"

    def call(self, function: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        """Add a call of a function that has a rule."""
        __tracebackhide__ = True

        def build(t: Tracer) -> Any:
            given, named = self.inward(tuple(args)), {name: self.inward(v) for name, v in kwargs.items()}
            if function is operator.getitem:
                return self.outward(expressions.subscript(t, *given))
            if function is operator.pow:
                return self.outward(expressions.operate(t, "pow", *given))
            if isinstance(owner := getattr(function, "__self__", None), np.ufunc):
                return self.outward(calls.call(t, attributes.get(t, owner, function.__name__), given, named))
            return self.outward(
                calls.call(
                    t, self.inward(function) if isinstance(function, Symbol) else function, given, named
                )
            )

        return self.add(build)

    def add(self, build: Callable[[Tracer], Any]) -> Any:
        """Trace `build` as one step, or as a part of the step that is open. A failure leaves nothing behind."""
        __tracebackhide__ = True
        t = self.tracer
        with self._lock, t.builder.opened():
            outer, ops = t.builder.location, t.builder.graph.body.ops
            if is_first := self._step is None:
                self._start, t.inputs.plan.steps = len(ops), 0
            step = self._step = self._step or Step()
            t.builder.location = where = _here(outer)
            try:
                with t.flow.attempt((Exception,)):
                    if where.group is not None and where.group != outer.group:
                        traced.anchor(t)
                    result = build(t)
                if is_first:
                    step.ops = ops[self._start :]
                    self.steps.append(step)
                return result
            except Untraceable as refusal:
                if isinstance(refusal, Grows) and t.inputs.plan.learn(refusal.local.sites, refusal.form):
                    self._step = None if is_first else step
                    return self.add(build)
                error = refusal.error if isinstance(refusal, WouldRaise) else None
                raise error or TraceError(where, refusal.cause, _REMEDY) from None
            except Diverted:
                raise TraceError(
                    where, "it never ends, or always raises an error", "Correct the line."
                ) from None
            except inputs.Retrace:
                raise TraceError(where, "it needs a constant in place of a tensor", _REMEDY) from None
            finally:
                t.builder.location, self._step = outer, None if is_first else step

    def run_once(self, key: Hashable, value: Any) -> None:
        """Make a step of its own of what has been added so far, which gives `value` and puts `key` into the state.

        A session runs it before the first fetch that needs the rest of the open step.
        """
        rest, ops = self._step, self.tracer.builder.graph.body.ops
        assert rest is not None
        self.steps.append(first := Step(ops[self._start :], rest.needs - {rest}))
        rest.once, rest.needs, self._start = (key, symbol := self.outward(value)), set(), len(ops)
        symbol._step = first

    def inward(self, thing: Any) -> Any:
        """The tracer's value for an argument."""
        t = self.tracer
        if isinstance(thing, Proxy):
            return self._value_of(thing)
        if isinstance(thing, Tensor) and thing.device == HOST:
            return Boxed(memory.unwrap(self.inward(np.asarray(thing))), HOST, traced.TENSOR)
        if type(thing) is np.ndarray and thing.dtype.char in NUMERIC:
            array = np.array(thing, thing.dtype.newbyteorder("="), order="C")
            return Const(array, replace(layout.fresh(array.dtype, array.shape), readonly=True))
        if isinstance(thing, tuple):
            return retuple(thing, map(self.inward, thing))
        if isinstance(thing, slice):
            return slice(*self.inward((thing.start, thing.stop, thing.step)))
        if isinstance(thing, list):
            if not operations.has_symbols(thing) and len(thing) > inputs.MAX_ITEMS:
                return self.inward(operations.numeric(thing))
            return t.new_local(list, tuple(map(self.inward, thing)))
        if isinstance(thing, dict):
            return t.new_local(dict, {key: self.inward(item) for key, item in thing.items()})
        if inputs.reader_of(type(thing)) is not None:
            return t.inputs.read(guards.fixed(type(thing).__name__, thing))
        if isinstance(thing, (FunctionType, MethodType, Function)) and not rules.lookup(thing):
            return Callback(thing.__wrapped__ if isinstance(thing, Function) else thing, self)
        return thing

    def _value_of(self, symbol: Proxy) -> Any:
        if symbol.graph is not self:
            raise ValueError(f"{symbol!r} belongs to another graph.")
        block: ir.Block | None = self.tracer.builder.block
        while block is not None and block is not symbol._block:
            block = block.owner.parent if block.owner else None
        if block is None:
            raise ValueError(
                f"{symbol!r} was made inside a branch or loop. Return it from there to use it outside."
            )
        assert self._step is not None
        self._step.needs.add(symbol._step)
        return symbol._data

    def outward(self, value: Any) -> Any:
        """What the user gets for one of the tracer's values."""
        if isinstance(value, tuple):
            return retuple(value, map(self.outward, value))
        if isinstance(value, Local) and value.kind in (list, dict) and not value.growing:
            contents = self.tracer.get(value)
            if value.kind is list:
                return [*map(self.outward, contents)]
            return {key: self.outward(item) for key, item in contents.items()}
        if isinstance(value, Either) and all(map(is_tensor_like, value.options.values())):
            value = self.as_tensor(value)
        if isinstance(value, Value) and value.dtype.kind != "O":
            value = traced.as_tensor(
                self.tracer, memory.cast(value, value.dtype) if value.is_python else value
            )
        if not isinstance(value, (Symbolic, Value)):
            return value
        assert self._step is not None
        symbol: Proxy = object.__new__(Node if isinstance(value, Boxed) else Handle)
        builder = self.tracer.builder
        symbol.graph, symbol._data, symbol._step = self, value, self._step
        symbol._block, symbol.location = builder.block, builder.location
        return symbol

    def as_tensor(self, value: Any) -> Any:
        """One tensor for numbers or tensors, on whichever devices they are."""
        t = self.tracer
        plain = t.flow.dispatch(lambda option: traced.contents(t, option), value)
        return Boxed(t.flow.dispatch(as_value, plain), boxes.device_for(t, value), traced.TENSOR)


def is_tensor_like(thing: Any) -> bool:
    return isinstance(thing, Boxed) or operators.is_array(thing) or operators.scalar_of(thing) is not None


_REMEDY = "A graph holds only ops that compile: see the table of supported NumPy."


def _here(outer: Location) -> Location:
    constraint = settings.COLOCATED.get()
    device = settings.scope().options["device"] or outer.device
    where = operations.caller()
    if constraint is not None:
        return replace(where, device=constraint.device, group=hash(constraint))
    return where if device is None else replace(where, device=device)


class Proxy(Symbol):
    _data: Any
    _step: Step
    _block: ir.Block
    location: Location
    __hash__ = object.__hash__


class Handle(Proxy):
    """Anything but a tensor that a graph computes, such as a dataset. Its attributes and methods are ops."""

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)

        def find(t: Tracer) -> Any:
            found = t.flow.dispatch(lambda plain: attributes.find(t, plain, name), self.graph.inward(self))
            if found is UNBOUND:
                raise AttributeError(f"{self!r} has no attribute {name!r}")
            return self.graph.outward(found)

        return self.graph.add(find)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self.graph.call(self, args, kwargs)

    def __iter__(self) -> Any:
        return self.graph.call(iter, (self,), {})

    def __next__(self) -> Any:
        return self.graph.call(next, (self,), {})

    def __repr__(self) -> str:
        kind = self._data.kind.__name__ if isinstance(self._data, (Wrapper, Made)) else "op"
        return f"<symbolic {kind} from line {self.location.line}>"


class Node(Proxy, Tensor):
    """A tensor of a graph. It has a type, and gets values only in `Session.run`."""

    name = ""
    __hash__ = object.__hash__  # type: ignore[assignment]

    @property
    def _value(self) -> Value:
        if isinstance(value := self._data.value, Either):
            raise TypeError(f"The type of the tensor from line {self.location.line} depends on a branch.")
        return value

    @property
    def device(self) -> str:
        return self._data.device

    @property
    def shape(self) -> tuple[Any, ...]:
        """With None for each size that only a run tells."""
        return tuple(size if isinstance(size, int) else None for size in self._value.shape)

    @property
    def dtype(self) -> np.dtype:
        return self._value.dtype

    @property
    def size(self) -> Any:
        return np.size(self)

    def to(self, device: str) -> Any:
        return self.graph.call("Tensor.to", (self, device), {})

    def __len__(self) -> int:
        if self.shape[:1] == (None,):
            raise TypeError(f"The length of {self!r} shows only in a run. Use `jl.map_fn`, or `np.shape`.")
        return super().__len__()

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        raise TypeError(
            f"{self!r} has no values yet. Fetch it with `Session.run`, or branch on it with `jl.cond`."
        )

    def _on_host(self) -> Any:
        return self.__array__()

    def __repr__(self) -> str:
        what = f"placeholder {self.name!r}" if self.name else "symbolic tensor"
        typed = "" if isinstance(self._data.value, Either) else f" {self.dtype}{list(self.shape)}"
        return f"<{what}{typed} from line {self.location.line}>"


def placeholder(shape: Any, dtype: Any = "float64", name: str | None = None) -> Tensor:
    """An input of the open graph, which `Session.run` has to be fed. None in `shape` allows any size."""
    if (graph := OPEN_GRAPH.get()) is None:
        raise RuntimeError("A placeholder belongs to a graph. Make it inside `with jl.Graph() as g:`.")
    if shape is None:
        raise ValueError("A placeholder needs a rank. Give a shape, with None for each size that may vary.")
    sizes = [None if n is None else operator.index(n) for n in (shape if np.iterable(shape) else [shape])]
    if any(size is not None and size < 0 for size in sizes):
        raise ValueError(f"The sizes of a placeholder are None or at least zero, unlike those of {shape!r}.")

    def build(t: Tracer) -> Node:
        body = t.builder.graph.body
        dims = [body.add_param(new_size()) if size is None else size for size in sizes]
        value = body.add_param(Value(layout.fresh(memory.supported(dtype), dims)))
        node = graph.placeholders[value] = graph.outward(value)
        node.name = name or _assigned_name(node.location) or f"placeholder_{len(graph.placeholders) - 1}"
        value.name = node.name if node.name.isidentifier() else ""
        return node

    return graph.add(build)


def new_size() -> Value:
    size = Value(INT, "n")
    size.limits = 0, MAX_SIZE
    return size


def _assigned_name(where: Location) -> str | None:
    found = re.findall(r"(?:^|;)\s*(\w+)\s*=\s*[\w.]*placeholder\(", where.text)
    return found[0] if len(found) == 1 else None
