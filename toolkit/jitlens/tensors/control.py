"""`cond` and `while_loop`. The tracer follows the same code that runs eagerly, so they become its `if` and `loop`."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from typing import Any

from jitlens.tensors import nests
from jitlens.tensors.datasets import pipelines
from jitlens.tensors.graphs import Graph, graph_of, is_tensor_like
from jitlens.tensors.operations import operation
from jitlens.tracing import calls, operators
from jitlens.tracing.boxes import Boxed
from jitlens.tracing.rules import NotHandled, composite, intrinsic
from jitlens.tracing.tracer import Tracer


@operation
def cond(pred: Any, true_fn: Callable[[], Any], false_fn: Callable[[], Any]) -> Any:
    """`true_fn() if pred else false_fn()`, in a form that a `jl.Graph` can hold."""
    return true_fn() if pred else false_fn()


@operation
def while_loop(cond: Callable[..., Any], body: Callable[..., Any], loop_vars: Any) -> Any:
    """Replace `loop_vars` by `body(*loop_vars)` for as long as `cond(*loop_vars)` holds, and give the last ones.

    Anything but a tuple or list is one variable. The variables keep their structure of tuples, lists and dicts.
    """
    is_single = not isinstance(loop_vars, (tuple, list))
    structure, leaves = nests.flatten((loop_vars,) if is_single else loop_vars, True)
    leaves = carried(leaves)
    while cond(*nests.unflatten(structure, leaves)):
        state = body(*nests.unflatten(structure, leaves))
        if not isinstance(state, (tuple, list)):
            state = (state,)
        leaves = carried(nests.leaves_as(structure, state, "The variables of `while_loop`"))
    state = nests.unflatten(structure, leaves)
    return state[0] if is_single else state


def carried(leaves: tuple[Any, ...]) -> tuple[Any, ...]:
    """The variables as a loop carries them, which differs only in traced code."""
    return leaves


@intrinsic(carried)
def _carried(t: Tracer, leaves: tuple[Any, ...]) -> tuple[Any, ...]:
    leaves = tuple(pipelines.opaque(t, v) if isinstance(v, pipelines.Pipeline) else v for v in leaves)
    return leaves if (graph := graph_of(t)) is None else _as_tensors(graph, leaves)


def _as_tensors(graph: Graph, leaves: tuple[Any, ...]) -> tuple[Any, ...]:
    """A session fetches only tensors, and a branch must not make one of a number on one path alone."""
    return tuple(graph.as_tensor(v) if is_tensor_like(v) and not isinstance(v, Boxed) else v for v in leaves)


@intrinsic(cond)
def _cond_in_graph(t: Tracer, pred: Any, true_fn: Any, false_fn: Any) -> Any:
    """The user gets one list or dict of symbols, so both branches have to give the same structure."""
    if (graph := graph_of(t)) is None:
        raise NotHandled
    structures: list[nests.Structure] = []

    def branch(function: Any) -> tuple[Any, ...]:
        result = calls.call(t, function, (), {})
        structures.append(nests.flatten_traced(t, result, True)[0])
        return _as_tensors(graph, nests.leaves_as_traced(t, structures[0], result, "The branches of `cond`"))

    leaves = t.flow.branch(operators.truth(t, pred), lambda: branch(true_fn), lambda: branch(false_fn))
    return nests.unflatten_traced(t, structures[0], leaves)


for _function in (cond, while_loop):
    composite(_function)(inspect.unwrap(_function))
