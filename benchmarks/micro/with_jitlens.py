"""jitlens on each kind of device. A virtual device's times are those of the CPU's kernels and the runtime."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

import jitlens as jl
from benchmarks.micro import ELEMENTS, MATRIX, Case, brancher, fresh_trips, operands, sum_of_squares
from jitlens.placement import devices


def _on(device: str, function: Any, *args: Any) -> Any:
    """A call that waits until a GPU has finished."""
    if not device.startswith("gpu"):
        return partial(function, *args)
    wait = devices.named(device).xp.cuda.runtime.deviceSynchronize
    return lambda: (function(*args), wait())[0]


def _ops() -> Iterator[Case]:
    for device in [name for name in jl.devices() if name.endswith(":0")]:
        for name, op, a in operands():
            x, suffix = jl.constant(a).to(device), "" if device == "cpu:0" else f", {device}"
            given = x if suffix else a
            yield Case(f"{name}, eager{suffix}", _on(device, op, x, x), op(a, a))
            yield Case(
                f"{name}, compiled{suffix}", _on(device, jl.function(op, strict=True), given, given), op(a, a)
            )


def _branchers() -> Iterator[Case]:
    yield Case("brancher, first call", lambda: jl.function(brancher(fresh_trips()), strict=True)(True))
    yield Case("brancher, warm", partial(jl.function(brancher(), strict=True), True), 1001)
    plain, op_by_op = brancher(), partial(jl.function, strict=True, jit_compile=False)
    yield Case(
        "brancher op by op, baseline", partial(op_by_op(plain, disable_meta_optimizer=True), True), 1001
    )
    yield Case("brancher op by op, folded", op_by_op(lambda: plain(True)), 1001)
    for suffix, disabled in (("", False), (", optimizer off", True)):
        special = op_by_op(plain, runtime_constant_optimization=True, disable_meta_optimizer=disabled)
        yield Case(f"brancher op by op, specialized{suffix}", partial(special, True), 1001)


def _build() -> tuple[Any, Any]:
    with jl.Graph() as graph:
        c = jl.constant(MATRIX)
        return graph, c @ c


def _sessions() -> Iterator[Case]:
    graph, product = _build()
    a, squared = np.array(MATRIX, np.float32), [[7, 10], [15, 22]]
    make_kernel = partial(
        jl.Kernel, "matmul", "float32", device="cpu:0", transpose_a=False, transpose_b=False
    )
    yield Case("build a graph", _build)
    yield Case("open and close a session", lambda: jl.Session(graph, 1, 1).close())
    with jl.Session(graph, 1, 1) as session:
        yield Case("run a session", partial(session.run, product), squared)
    yield Case("make a kernel", make_kernel)
    yield Case("run a kernel", partial(make_kernel().run, a, a), squared)


def _datasets() -> Iterator[Case]:
    squares = jl.Dataset.range(ELEMENTS).map(lambda x: x * x)

    @jl.function(strict=True)
    def total() -> Any:
        result = 0
        for square in squares:
            result += square
        return result

    yield Case("dataset element, eager", lambda: [*squares][-1], (ELEMENTS - 1) ** 2, ELEMENTS)
    yield Case("dataset element, compiled", total, sum_of_squares(ELEMENTS), ELEMENTS)


def cases() -> Iterator[Case]:
    yield from _ops()
    yield from _branchers()
    yield from _sessions()
    shape = jl.constant([3], "int32")
    yield Case("normal with a computed shape", lambda: jl.random.normal(shape + shape))
    yield from _datasets()
