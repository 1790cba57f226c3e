"""How much of a device copy's bandwidth the memory-bound kernels reach."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np

import jitlens
from jitlens.placement import devices

from ..compare import Mismatch
from ..workloads.core import softmax
from .forms import DEVICE

ROWS = {"tiny": 4, "small": 1 << 14, "large": 1 << 18}  # of float32, so that a large array has a gigabyte
COLUMNS, CALLS = 1024, 10


def triad(a: Any, b: Any) -> Any:
    return a + 3 * b


def stencil(a: Any) -> Any:
    return a[2:, 1:-1] + a[:-2, 1:-1] + a[1:-1, 2:] + a[1:-1, :-2] - 4 * a[1:-1, 1:-1]


def total(a: Any) -> Any:
    return a.sum()


def row_sums(a: Any) -> Any:
    return a.sum(axis=1)


# Each with the number of arrays that it reads, and the number that it writes.
KERNELS: list[tuple[Callable[..., Any], int, int]] = [
    (triad, 2, 1),
    (stencil, 1, 1),
    (total, 1, 0),
    (row_sums, 1, 0),
    (softmax, 1, 1),
]


def measure(size: str) -> Iterator[tuple[str, float]]:
    """Bytes read and written in a second, by CUDA events around several calls in a row."""
    cupy = devices.named(DEVICE).xp
    a, b = (
        cupy.sin(cupy.arange(ROWS[size] * COLUMNS, dtype=np.float32) + k).reshape(-1, COLUMNS) + 2
        for k in (0, 1)
    )

    def rate(call: Callable[[], Any], arrays: int) -> float:
        times = []
        for _ in range(3):
            start, end = cupy.cuda.Event(), cupy.cuda.Event()
            call()
            start.record()
            for _ in range(CALLS):
                call()
            end.record()
            end.synchronize()
            times.append(cupy.cuda.get_elapsed_time(start, end) / 1000 / CALLS)
        return arrays * a.nbytes / min(times)

    yield "device copy", rate(partial(cupy.copyto, cupy.empty_like(a), a), 2)
    for function, reads, writes in KERNELS:
        call = partial(jitlens.function(function, strict=True), *(a, b)[:reads])
        if not cupy.allclose(call(), function(*(a, b)[:reads]), rtol=1e-4, atol=1e-5):
            raise Mismatch(f"{function.__name__} differs from CuPy's")
        yield f"bandwidth: {function.__name__}", rate(call, reads + writes)
