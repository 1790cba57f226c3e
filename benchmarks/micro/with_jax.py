"""JAX on the CPU. Each call waits for its result."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp

from benchmarks.micro import Case, fresh_trips, operands


def _brancher(trips: int) -> Any:
    return jax.jit(
        lambda flag: jax.lax.fori_loop(0, trips, lambda _, x: x + jnp.where(flag, 1, 2), jnp.int32(1))
    )


def _waiting(function: Any, *args: Any) -> Any:
    return function(*args).block_until_ready()


def cases() -> Iterator[Case]:
    jax.config.update("jax_platforms", "cpu")
    for name, op, a in operands():
        x = jnp.asarray(a)
        yield Case(f"{name}, eager", partial(_waiting, op, x, x), op(a, a))
        yield Case(f"{name}, compiled", partial(_waiting, jax.jit(op), x, x), op(a, a))
    shape, key = jnp.array([3]), jax.random.key(0)
    yield Case(
        "normal with a computed shape", lambda: _waiting(jax.random.normal, key, (shape + shape).tolist())
    )
    yield Case("brancher, first call", lambda: _waiting(_brancher(fresh_trips()), True))
    yield Case("brancher, warm", partial(_waiting, _brancher(1000), jnp.asarray(True)), 1001)
