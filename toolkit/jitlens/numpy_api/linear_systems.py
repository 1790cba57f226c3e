"""`inv`, `solve` and `cholesky` of one matrix. For a small one, the Python around LAPACK costs the most."""

from __future__ import annotations

from typing import Any

import numpy as np

from jitlens.ir.graph import Value
from jitlens.ops import lapack, reductions, views
from jitlens.tracing.rules import NotHandled, intrinsic
from jitlens.tracing.tracer import Tracer


def _square(a: Any) -> Value:
    if not isinstance(a, Value) or a.ndim != 2 or a.dtype.char not in "dD":
        raise NotHandled
    message = "Last 2 dimensions of the array must be square, but they are {} and {}"
    views.require_equal(a.shape[:1], a.shape[1:], np.linalg.LinAlgError, message)
    return reductions.resize(a, 1, a.shape[0])


@intrinsic(np.linalg.solve)
def _solve(t: Tracer, a: Any, b: Any) -> Value:
    a = _square(a)
    if not isinstance(b, Value) or b.ndim not in (1, 2) or b.dtype != a.dtype:
        raise NotHandled
    message = "solve: Input operand 1 has a mismatch in its core dimension 0 (size {} is different from {})"
    views.require_equal(b.shape[:1], a.shape[:1], ValueError, message)
    b = reductions.resize(b, 0, a.shape[0])
    return lapack.call("solve", [a, b], b.shape)


intrinsic(np.linalg.inv)(lambda t, a: lapack.call("inv", [a := _square(a)], a.shape))
intrinsic(np.linalg.cholesky)(lambda t, a, /: lapack.call("cholesky", [a := _square(a)], a.shape))
