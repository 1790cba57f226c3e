"""The op-by-op executor, and the floating-point warnings of both executors."""

from __future__ import annotations

import warnings
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any

import numpy as np

from jitlens.errors import Location
from jitlens.ir.graph import Graph, Op, Value
from jitlens.ops.interpreter import Interpreter

_MESSAGES = {"divide": "divide by zero", "over": "overflow", "under": "underflow", "invalid": "invalid value"}
_KINDS = {message: kind for kind, message in _MESSAGES.items()}
_registries: dict[str, dict[Any, Any]] = {}
# A region that runs in pieces gathers their floating-point errors here, so as to warn of each kind once.
GATHERED: ContextVar[tuple[Location | None, set[str]]] = ContextVar("jitlens.gathered")


def run(
    graph: Graph, values: dict[Value, Any], start: Op, raised: set[str], ignored: tuple[str, ...] = ()
) -> Any:
    """Run `graph` from `start`. `raised` has the floating-point errors that native code met before."""
    __tracebackhide__ = True
    machine = Interpreter(values)
    machine.ignored = ignored

    def note(message: str, _: int) -> None:
        if _KINDS[message] not in machine.ignored:
            raised.add(_KINDS[message])

    try:
        with np.errstate(all="call", call=note):
            return machine.run_from(start)
    finally:
        warn(graph, raised)


def as_function(graph: Graph) -> Callable[..., Any]:
    """A function of the graph's inputs that runs it op by op."""
    params, first = graph.body.params, graph.body.ops[0]

    def function(*values: Any) -> Any:
        __tracebackhide__ = True
        return run(graph, dict(zip(params, values)), first, set())

    return function


def warn(graph: Graph, raised: set[str]) -> None:
    """Give each kind of warning once. Fused code cannot tell which op it came from, so it names the region."""
    if not raised:
        return
    region, gathered = GATHERED.get((None, raised))
    if region is graph.location:
        return gathered.update(raised)
    modes, where = np.geterr(), graph.location
    for kind, message in _MESSAGES.items():
        if kind in raised and modes.get(kind) == "warn":
            text = f"{message} encountered in compiled code ({graph.name})"
            warnings.warn_explicit(
                text, RuntimeWarning, where.file, where.line, registry=_registries.setdefault(where.file, {})
            )


def errstate_allows_compiled_code() -> bool:
    return all(mode in ("warn", "ignore") for mode in np.geterr().values())
