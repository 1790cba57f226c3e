"""`cond` and `while_loop`. The tracer follows the same code that runs eagerly, so they become its `if` and `loop`."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from jitlens.tensors import nests
from jitlens.tensors.operations import operation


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
