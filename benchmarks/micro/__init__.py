"""Micro-benchmarks of the device runtime. Each framework's module has `cases()`, which yields `Case`s."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

SIZES = (2, 100, 1000)
ELEMENTS = 2000  # of a dataset
MATRIX = [[1.0, 2.0], [3.0, 4.0]]
_trips = itertools.count(1001)


class Case(NamedTuple):
    name: str
    run: Callable[[], Any]
    expected: Any = None  # what `run` has to give, if that is known
    units: int = 1  # how many of the things that are timed one run does


def operands() -> Iterator[tuple[str, Callable[[Any, Any], Any], np.ndarray]]:
    """The name, function and operand of each op that is timed at each size."""
    for size in SIZES:
        values = np.random.default_rng(0).integers(0, 8, (size, size))
        yield f"matmul f32 {size}x{size}", lambda a, b: a @ b, values.astype(np.float32)
        yield f"and i32 {size}x{size}", lambda a, b: a & b, values.astype(np.int32)


def brancher(trips: int = 1000) -> Callable[[Any], Any]:
    def branch(flag: Any) -> Any:
        x = np.int32(1)
        for _ in range(trips):
            if flag:
                x += np.int32(1)
            else:
                x += np.int32(2)
        return x

    return branch


def fresh_trips() -> int:
    """A length that no brancher has had, so that no cache knows its code."""
    return next(_trips)


def sum_of_squares(count: int) -> int:
    return sum(n * n for n in range(count))
