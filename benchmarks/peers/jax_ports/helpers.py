"""What the ports share."""

from typing import Any

import jax.numpy as jnp
from jax import lax

from ..sources import Function, converted, replacing

# A traced array or scalar, or a pytree of them.
Value = Any


def on_jax(function: Function) -> Function:
    """A workload's function, with `jax.numpy` in the place of NumPy."""
    return converted(function, lambda copy: replacing(copy, np=jnp))


def short_sum(terms: Value) -> Value:
    """The sum over a short last axis. Written out it fuses, and can be ten times as fast as a reduction."""
    return sum(terms[..., k] for k in range(terms.shape[-1]))


def repeat(times: Value, step: Function, state: Value, unroll: int | None = None) -> Value:
    return lax.fori_loop(0, times, lambda _, state: step(state), state, unroll=unroll)
