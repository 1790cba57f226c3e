"""JAX, with 64-bit types: a workload's own source on `jax.numpy` where that works, else a port to lax loops.

A port returns the result and then the arguments that NumPy writes to. Arguments are on the device before the
clock starts, the written ones are donated, and every Python number is a constant of the compiled code.
"""

from typing import Any

import jax
import numpy as np

from ...compare import Reference
from ...workloads import Workload, physics, sparse
from ...workloads.registry import Args, Rng
from ...workloads.signals import Biquad
from ..forms import Form
from ..sources import Function, ports_of, stays_in_python
from . import discrete, learning, new, numerics, signals, statistics, stencils
from .helpers import on_jax

MODULES = (discrete, learning, new, numerics, signals, statistics, stencils)

jax.config.update("jax_enable_x64", True)
jax.tree_util.register_dataclass(physics.Fluid, ["positions"], ["box", "cutoff"])
jax.tree_util.register_dataclass(sparse.EllMatrix, ["columns", "values"], [])


def _as_dictionary(_: None, children: Any) -> Any:
    return children[0]


jax.tree_util.register_pytree_node(Biquad, lambda section: ([vars(section)], None), _as_dictionary)


def _on_device(value: Any) -> Any:
    if isinstance(value, Rng):
        return jax.random.key(0)
    return jax.numpy.array(value) if isinstance(value, np.ndarray) else value


def _is_constant(value: Any) -> bool:
    return isinstance(value, int | float | tuple)


def _form(source: Function, inputs: Args, written: list[bool]) -> Form:
    constants = [i for i, value in enumerate(inputs) if _is_constant(value)]
    donated = [i for i, value in enumerate(inputs) if written[i] and isinstance(value, np.ndarray)]
    compiled = (
        source
        if stays_in_python(source)
        else jax.jit(source, static_argnums=constants, donate_argnums=donated)
    )
    return Form(
        source.__name__.partition("_by_")[2] or "jit",
        lambda *args: jax.block_until_ready(compiled(*args)),
        lambda args: jax.block_until_ready(jax.tree.map(_on_device, args)),
        functional=True,
        own_random_stream=any(isinstance(value, Rng) for value in inputs),
    )


def forms(workload: Workload) -> list[Form]:
    inputs = workload.inputs("tiny")
    written = Reference(workload.function, inputs).written
    sources = ports_of(workload.name, MODULES) or [on_jax(workload.function)]
    return [_form(source, inputs, written) for source in sources]
