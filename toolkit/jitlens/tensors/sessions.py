"""Runs the part of a `jl.Graph` that some fetches need."""

from __future__ import annotations

import threading
from collections.abc import Hashable, Mapping
from typing import Any

import numpy as np

from jitlens import counters, settings
from jitlens.errors import InvalidArgumentError
from jitlens.ir import graph as ir
from jitlens.ir.alias import storage
from jitlens.ir.builder import bind
from jitlens.ir.graph import RETURN, Value
from jitlens.ops import memory
from jitlens.ops.interpreter import Interpreter
from jitlens.runtime import site
from jitlens.runtime.variant import Variant
from jitlens.settings import Options
from jitlens.tensors.eager import OPEN_GRAPH
from jitlens.tensors.graphs import Graph, Node, Proxy, Step
from jitlens.tensors.tensor import Tensor
from jitlens.tracing import guards
from jitlens.tracing.boxes import Boxed
from jitlens.tracing.regions import Traced
from jitlens.tracing.tracer import Tracer
from jitlens.tracing.values import Local, retuple

MAX_PLANS = 256  # for each graph
_STARTING = threading.RLock()  # so that two threads do not both start an iterator
_NO_FEEDS: Mapping[Any, Any] = {}


class Session:
    """Runs a graph. `inter_op_threads` bounds the branches that run at once, `intra_op_threads` each kernel's threads.

    Zero lets jitlens choose.
    """

    def __init__(
        self, graph: Graph | None = None, inter_op_threads: int = 0, intra_op_threads: int = 0
    ) -> None:
        self.graph = graph or OPEN_GRAPH.get()
        if not isinstance(self.graph, Graph):
            raise TypeError(f"A session needs a `jl.Graph`, not {graph!r:.60}.")
        self._threads = inter_op_threads, intra_op_threads
        for count in self._threads:
            if type(count) is not int or not 0 <= count <= settings.MAX_THREADS:
                raise ValueError(
                    f"A number of threads is an integer from 0 to {settings.MAX_THREADS}, not {count!r}."
                )
        self._state: dict[Any, Any] | None = {}  # what ops keep between runs, such as iterators

    def __enter__(self) -> Session:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    def close(self) -> None:
        """Free what the session holds. Closing it again does nothing."""
        self._state = None

    def run(self, fetches: Any, feed_dict: Mapping[Any, Any] | None = None) -> Any:
        """Compute a tensor, or lists, tuples and dicts of them, as NumPy values. `feed_dict` fills placeholders."""
        __tracebackhide__ = True
        if (state := self._state) is None:
            raise RuntimeError("This session is closed. Open a new one with `jl.Session(graph)`.")
        feeds, plans, options = feed_dict or _NO_FEEDS, self.graph.plans, settings.scope().options
        key = (
            options,
            self._threads,
            id(fetches) if type(fetches) is Node else _key(fetches),
            *map(id, feeds),
        )
        if (plan := plans.get(key)) is None:
            counters.count("cache/miss")
            if len(plans) >= MAX_PLANS:
                plans.clear()
            with self.graph.lock:
                plan = plans[key] = Plan(self.graph, fetches, list(feeds), options, *self._threads)
            plan.variant.count()
        elif counters.OPEN.get():
            counters.count("cache/hit")
            plan.variant.count()
        for name, start in plan.once:
            if name not in state:
                with _STARTING:
                    if name not in state:
                        self.run(start, feeds)
        return plan.entry(state, *feeds.values())


def _key(fetches: Any) -> Hashable:
    if isinstance(fetches, (Proxy, Tensor)):
        return id(fetches)
    if isinstance(fetches, (tuple, list)):
        return type(fetches), *map(_key, fetches)
    if isinstance(fetches, dict):
        return dict, *((name, _key(fetch)) for name, fetch in fetches.items())
    raise TypeError(f"A session fetches what its graph computes, not {fetches!r:.60}.")


def _leaves(fetches: Any) -> list[Any]:
    if isinstance(fetches, (Proxy, Tensor)):
        return [fetches]
    return [
        leaf
        for part in (fetches.values() if isinstance(fetches, dict) else fetches)
        for leaf in _leaves(part)
    ]


class Plan:
    """The compiled code for one set of fetches and feeds."""

    def __init__(
        self, graph: Graph, fetches: Any, feeds: list[Any], options: Options, inter_op: int, intra_op: int
    ) -> None:
        self._kept, self._feeds = _leaves(fetches), feeds  # the key holds only their ids
        graph.catch_up()
        fed = {id(node): value for value, node in graph.placeholders.items()}
        for feed in feeds:
            if id(feed) not in fed:
                raise InvalidArgumentError(
                    f"Only a placeholder of this graph can be fed, and {feed!r:.80} is none."
                )
        graph.add(lambda t: _return(t, _as_numpy(t, graph.inward(fetches))))
        last = graph.steps.pop()
        del graph.tracer.builder.graph.body.ops[-len(last.ops) :]
        steps = _needed(graph, last)
        self.once = [step.once for step in steps if step.once is not None]
        traced = _extract(graph, steps, [fed[id(feed)] for feed in feeds])
        self.variant = Variant(
            traced, (1 + len(feeds), ()), options.changed({"threads": intra_op} if intra_op else {})
        )
        self.variant.inter_op_threads = inter_op
        with site.LOCK:
            self.entry = self.variant.entry(None, self._convert)
            self._converted = self.variant.entry(None, self._under_errstate)

    def _convert(self, state: Any, *values: Any) -> Any:
        __tracebackhide__ = True
        return self._converted(state, *map(_checked, self._feeds, values))

    def _under_errstate(self, *args: Any) -> Any:
        """NumPy itself has to raise the floating-point errors that the caller asks for."""
        graph = self.variant.graph
        values = {
            param: source.load(args) for param, source in zip(graph.body.params, self.variant.traced.inputs)
        }
        return Interpreter(values).run_from(graph.body.ops[0])


def _checked(node: Node, value: Any) -> np.ndarray:
    array = np.asarray(value)
    fits = array.ndim == node.ndim and all(
        want in (None, size) for want, size in zip(node.shape, array.shape)
    )
    is_python = (
        not hasattr(value, "dtype") and np.result_type(node.dtype, array.dtype.type(0).item()) == node.dtype
    )
    if not fits or not (is_python or not array.size or np.can_cast(array.dtype, node.dtype, "same_kind")):
        raise InvalidArgumentError(f"{node!r} cannot be fed {array.dtype}{list(array.shape)}.")
    return np.require(np.asarray(value, node.dtype), requirements=["C", "A"])


def _as_numpy(t: Tracer, thing: Any) -> Any:
    def own(value: Value) -> Value:
        """A result must not be the memory of a constant or a feed."""
        is_borrowed = value.is_array and (storage(value).op is None or storage(value).op.blocks)  # type: ignore[union-attr]
        return (
            memory.cast(value, value.dtype)
            if is_borrowed or value.is_array and value.array.readonly
            else value
        )

    if isinstance(thing, Boxed):
        return t.flow.dispatch(own, thing.value)
    if isinstance(thing, tuple):
        return retuple(thing, [_as_numpy(t, item) for item in thing])
    if isinstance(thing, Local):
        items = t.get(thing)
        if thing.kind is dict:
            return t.new_local(dict, {name: _as_numpy(t, item) for name, item in items.items()})
        return t.new_local(list, _as_numpy(t, items))
    return thing


def _return(t: Tracer, value: Any) -> None:
    shape, operands = t.flatten(value, set())
    bind(RETURN, operands, template=shape)


def _needed(graph: Graph, last: Step) -> list[Step]:
    """The steps that `last` needs, in order, and itself."""
    makers = {value: step for step in graph.steps for op in step.ops for value in op.results}
    needed, pending = {last}, [last]
    while pending:
        step = pending.pop()
        more = (step.needs | {makers[value] for value in _used([step]) if value in makers}) - needed
        needed |= more
        pending += more
    return [step for step in (*graph.steps, last) if step in needed]


def _used(steps: list[Step]) -> set[Value]:
    return {value for step in steps for op in step.ops for value in ir.free_values(op)}


def _extract(graph: Graph, steps: list[Step], feeds: list[Value]) -> Traced:
    """A graph of these steps. Its arguments are the session's state and the feeds."""
    used = _used(steps)
    sources, checks = _inputs(graph, feeds)
    whole = graph.tracer.builder.graph
    for value, node in graph.placeholders.items():
        if value not in sources and used & {value, *(n for n in value.shape if isinstance(n, Value))}:
            raise InvalidArgumentError(
                f"The fetches need a value for {node!r}:\n    {node.location.text}\n"
                f"Feed it, as in `session.run(fetches, {{{node.name}: value}})`."
            )
    used |= {size for value in used for size in value.shape if isinstance(size, Value)}
    params = [param for param in whole.body.params if param in used or param in feeds]
    params = [p for p in whole.body.params if p in params or any(p in other.shape for other in params)]
    part, mapping = ir.Graph("graph", steps[-1].ops[-1].location), dict[Value, Value]()
    for param in ir.copy_values(params, mapping):
        part.body.add_param(param)
    homes = {whole.body.params[at]: device for at, device in whole.homes.items()}
    part.homes = {at: homes[param] for at, param in enumerate(params) if param in homes}
    for step in steps:
        for op in step.ops:
            part.body.append(ir.copy_op(op, mapping, {}))
    return Traced(checks, part, [sources[param] for param in params])


def _inputs(graph: Graph, feeds: list[Value]) -> tuple[dict[Value, guards.Source], list[guards.Guard]]:
    captured = graph.tracer.inputs
    sources = dict(zip(captured.sources, captured.loaders())) | {graph.state: guards.Argument("session", 0)}
    checks: list[guards.Guard] = []
    for at, value in enumerate(feeds, 1):
        where = sources[value] = guards.Argument(value.name, at)
        checks.append(guards.IsArray(where, value.array))
        sources |= {
            n: guards.Size("", where, axis) for axis, n in enumerate(value.shape) if isinstance(n, Value)
        }
    return sources, checks
