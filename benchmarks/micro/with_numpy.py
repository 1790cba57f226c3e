"""Plain NumPy, which stands in both the eager and the compiled rows."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial

import numpy as np

from benchmarks.micro import Case, brancher, operands


def cases() -> Iterator[Case]:
    for name, op, a in operands():
        for way in ("eager", "compiled"):
            yield Case(f"{name}, {way}", partial(op, a, a))
    shape, generator = np.array([3], np.int32), np.random.default_rng(0)
    yield Case("normal with a computed shape", lambda: generator.normal(size=shape + shape))
    yield Case("brancher, warm", partial(brancher(), True), 1001)
