"""A single random number, which native code draws through NumPy's own C routines."""

from __future__ import annotations

from typing import Any

import numpy as np

from jitlens.ir.builder import bind
from jitlens.ir.graph import FLOAT, OpDef, Scalar, Trait, Value

ROUTINES = {
    "random": "random_standard_uniform",
    "standard_normal": "random_standard_normal",
    "standard_exponential": "random_standard_exponential",
    "integers": "random_bounded_uint64",
}
DRAW = OpDef(
    "draw",
    Trait.EFFECT,
    lambda op, generator, capsule, *bounds: getattr(generator, op.attrs["name"])(*bounds),
)


def draw(name: str, generator: Value, capsule: Value, *bounds: Any) -> Value:
    """`capsule` is that of the generator's bit generator."""
    return bind(
        DRAW, [generator, capsule, *bounds], [Scalar(np.dtype(np.int64)) if bounds else FLOAT], name=name
    ).result
