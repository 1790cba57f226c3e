"""Numba."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial

import numba

from benchmarks.micro import Case, brancher, fresh_trips, operands


def cases() -> Iterator[Case]:
    for name, op, a in operands():
        yield Case(f"{name}, compiled", partial(numba.njit(op), a, a), op(a, a))
    yield Case("brancher, first call", lambda: numba.njit(brancher(fresh_trips()))(True))
    yield Case("brancher, warm", partial(numba.njit(brancher()), True), 1001)
