"""`jl.Graph`: the tracer's rules, driven by running Python code instead of by its syntax."""

from __future__ import annotations

import operator
import re
import threading
from collections.abc import Callable, Hashable, Sequence
from contextvars import Context, Token
from dataclasses import dataclass, field, replace
from functools import cached_property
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

Build = Callable[[Tracer], Any]
_NO_NAMES = names.Scope(frozenset())
_types: dict[Hashable, Hashable] = {}
_MAX_TYPES = 4096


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
        self.steps: list[Step] = []
        self.placeholders: dict[Value, Node] = {}
        self.plans: dict[Hashable, Any] = {}
        self._step: Step | None = None
        self._start = 0  # the position of the open step's first op
        self.lock = threading.RLock()
        self._tokens: list[Token[Any]] = []
        self._waiting: list[tuple[Node, Build]] = []  # see `add_typed`

    @cached_property
    def tracer(self) -> Tracer:
        t = _GraphTracer(ir.Graph("graph"), (), inputs.History(), inputs.Plan(), None)
        t.graph = self
        t.frames.append(Frame(_NO_NAMES, {}, "<graph>", "graph", trusted=True))
        return t

    @cached_property
    def state(self) -> Value:
        """The input for a dict that each session has."""
        return self.tracer.builder.graph.body.add_param(Value(HANDLE, "session"))

    def __enter__(self) -> Graph:
        self._tokens.append(OPEN_GRAPH.set(self))
        return self

    def __exit__(self, *error: object) -> None:
        OPEN_GRAPH.reset(self._tokens.pop())

    def __repr__(self) -> str:
        return f"<Graph of {len(self.steps) + len(self._waiting)} ops>"

    def call(self, function: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        """Add a call of a function that has a rule."""
        __tracebackhide__ = True
        key = None
        if function is operations.constant and args and not isinstance(args[0], Tensor):
            if not operations.has_symbols(args[:1]):
                args, kwargs = [array := operations.numeric(*args, **kwargs)], {}
                key = array.dtype, array.shape
        elif isinstance(function, np.ufunc) and not kwargs:
            key = self._key(function, args)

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

        return self.add(build) if key is None else self.add_typed(key, build)

    def _key(self, ufunc: np.ufunc, args: Sequence[Any]) -> Any:
        """All that decides the type of a ufunc's result and whether it is refused, if that is known."""
        key: list[Any] = [ufunc]
        for arg in args:
            if type(arg) in (bool, int, float, complex):
                key.append((type(arg), arg))
            elif type(arg) is Node and arg.graph is self and arg._type is not None:
                key.append(arg._type)
            else:
                return None
        return tuple(key)

    def add_typed(self, key: Hashable, build: Build) -> Any:
        """`add`, for a tensor whose type follows from `key`.

        Once a key is known to be sound, tracing waits until something needs it, which makes building quick.
        """
        __tracebackhide__ = True
        with self.lock:
            if self._step is not None or settings.COLOCATED.get() is not None:
                return self.add(build)
            if (known := _types.get(key := (key, device := settings.scope().options["device"]))) is None:
                made = self.add(build)
                if type(made) is Node and made._type is not None:
                    if len(_types) >= _MAX_TYPES:
                        _types.clear()
                    _types[key] = made._type
                return made
            node = object.__new__(Node)
            node.graph, node._type, node.location = self, known, operations.caller(device)
            self._waiting.append((node, build))
            return node

    def catch_up(self) -> None:
        """Trace the calls that wait."""
        with self.lock:
            waiting, self._waiting = self._waiting, []
            for node, build in waiting:
                made = Context().run(self._unscoped, build, node.location)
                vars(node).update(vars(made))
                node._data = made._data
                if self.placeholders and self.placeholders[last := next(reversed(self.placeholders))] is made:
                    self.placeholders[last] = node

    def _unscoped(self, build: Build, where: Location) -> Any:
        with settings.options(device=None):
            return self.add(build, where)

    def add(self, build: Build, where: Location | None = None) -> Any:
        """Trace `build` as one step, or as a part of the step that is open. A failure leaves nothing behind."""
        __tracebackhide__ = True
        t = self.tracer
        with self.lock, t.builder.opened():
            self.catch_up()
            outer, ops = t.builder.location, t.builder.graph.body.ops
            if is_first := self._step is None:
                self._start, t.inputs.plan.steps = len(ops), 0
            step = self._step = self._step or Step()
            t.builder.location = where = where or _here(outer)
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
                    return self.add(build, where)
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
        if isinstance(value, Boxed) and builder.block.owner is None and type(held := value.value) is Value:
            if all(isinstance(size, int) for size in held.shape):  # a constant's value could matter too
                vars(symbol)["_type"] = held.dtype, held.shape, value.device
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
    if constraint is not None:
        return replace(operations.caller(constraint.device), group=hash(constraint))
    return operations.caller(device)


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
    _type: Hashable = None  # its dtype, shape and device, if they are all fixed
    __hash__ = object.__hash__  # type: ignore[assignment]

    def __getattr__(self, name: str) -> Any:
        if name in ("_data", "_step", "_block"):
            self.graph.catch_up()
        return object.__getattribute__(self, name)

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
        typed = "" if isinstance(self._data.value, Either) else f" {self.dtype}{list(self.shape)}"
        what = f"placeholder {self.name!r}" if self.name else "symbolic tensor"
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

    return graph.add_typed((placeholder, np.dtype(dtype), *sizes), build)


def new_size() -> Value:
    size = Value(INT, "n")
    size.limits = 0, MAX_SIZE
    return size


def _assigned_name(where: Location) -> str | None:
    found = re.findall(r"(?:^|;)\s*(\w+)\s*=\s*[\w.]*placeholder\(", where.text)
    return found[0] if len(found) == 1 else None
