"""Linear algebra through NumPy's own inner loops, which signal failure by the invalid flag."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from jitlens.ir import layout
from jitlens.ir.builder import bind
from jitlens.ir.graph import Dim, Op, OpDef, Trait, Value

LAPACK = OpDef("lapack", Trait.FAILS, lambda op, *arrays: getattr(np.linalg, op.attrs["name"])(*arrays))


def call(name: str, arrays: Sequence[Value], shape: Sequence[Dim]) -> Value:
    """`np.linalg.<name>(*arrays)`, for a square matrix of float64 or complex128."""
    return bind(LAPACK, arrays, [layout.fresh(arrays[0].dtype, shape)], name=name).result


def gufunc(op: Op) -> np.ufunc:
    name = {"cholesky": "cholesky_lo", "solve": "solve1" if op.result.ndim == 1 else "solve"}
    return getattr(np.linalg._umath_linalg, name.get(op.attrs["name"], op.attrs["name"]))  # type: ignore[attr-defined]
