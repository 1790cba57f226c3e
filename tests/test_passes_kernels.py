"""The passes that make kernels and plan their memory."""

import tracemalloc

import numpy as np
import pytest

import jitlens as jl
from pass_tools import (
    GRID,
    X,
    Y,
    chain,
    doubles,
    names,
    reasons,
    record,
    region,
)


def test_an_overlapping_source_is_copied_even_with_the_optimizer_off():
    def f(x):
        x[1:] = x[:-1]

    assert "copy" in names(record("overlap", f, X, disable_meta_optimizer=True).after)


def test_disjoint_parts_of_one_array_need_no_copy():
    def f(grid):
        grid[:20] = grid[20:]
        grid[::2] = grid[1::2]
        for i in range(1, 40):
            grid[i] = grid[i - 1]

    assert not record("overlap", f, GRID).rewrites


def test_fusion_makes_one_kernel_of_a_chain():
    assert [op.kind.name for op in record("fusion", chain, X, Y).after.body.ops] == ["fused", "return"]


def test_fusion_joins_a_row_reduction_with_its_users():
    def f(grid):
        return grid - grid.max(axis=1, keepdims=True)

    assert [op.kind.name for op in record("fusion", f, GRID).after.body.ops] == ["fused", "return"]


def test_fusion_says_which_write_stops_it():
    def f(x):
        t = x * 2
        x[0] = 9
        return t + x

    assert f"line {f.__code__.co_firstlineno + 2} overwrites `x`" in reasons(record("fusion", f, X))


def test_a_stencil_that_writes_in_place_reads_the_old_values():
    def f(u):
        u[1:-1] = (u[:-2] + u[2:]) * 0.5

    assert "overwrites `u`" in reasons(record("fusion", f, GRID))


def stencil(u, _):
    return (u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:]) * 0.25 - u[1:-1, 1:-1]


def peak_in_results(function, *args):
    function(*args)
    tracemalloc.start()
    try:
        result = function(*args)
        return tracemalloc.get_traced_memory()[1] / result.nbytes
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("function", [stencil, chain])
def test_a_fused_kernel_allocates_only_its_result(function):
    args = np.ones((700, 700)), np.ones((700, 700))
    assert 1 <= peak_in_results(jl.function(function, strict=True), *args) < 1.05
    assert peak_in_results(jl.function(function, strict=True, fusion=False), *args) >= 2


def kernels(found, attribute):
    return [op for op in found.after.walk() if op.attrs.get(attribute)]


def test_vector_code_is_emitted_only_when_asked_for():
    assert " x double>" in region(doubles, X).ir("llvm")
    assert " x double>" not in region(doubles, X, vectorize=False).ir("llvm")


@pytest.mark.parametrize(("name", "reason"), [("vectorize", "the one before"), ("parallel", "NumPy's order")])
def test_a_scatter_keeps_its_order(name, reason):
    def f(counts, where):
        np.add.at(counts, where, 1.0)

    assert reason in reasons(record(name, f, X, np.arange(60) % 24))


def test_a_small_kernel_is_not_threaded():
    found = record("parallel", doubles, X)
    assert not kernels(found, "threads") and "too little work" in reasons(found)


def test_kernels_give_the_same_bits_for_any_number_of_threads():
    def f(a, v):
        centred = a - a.mean(axis=1, keepdims=True)
        return a.sum(), (a * a).sum(axis=0), a @ v, v @ a, np.exp(centred), a.ravel() @ a.ravel(), a.argmax()

    rng = np.random.default_rng(2)
    args = rng.normal(size=(601, 601)).astype(np.float32), rng.normal(size=601).astype(np.float32)
    options = [{"threads": 1}, {"threads": 2}, {"threads": 5}, {"parallel": False}]
    traces = [jl.trace(jl.function(f, strict=True, **chosen), *args) for chosen in options]
    assert "threads" in traces[1].ir()
    assert len({b"".join(part.tobytes() for part in trace.result) for trace in traces}) == 1
    for ours, theirs in zip(traces[0].result, f(*args)):
        np.testing.assert_allclose(ours, theirs, rtol=1e-4, atol=1e-3)


def test_buffers_are_given_back_after_their_last_use():
    def f(x):
        a = np.cumsum(x)
        b = np.cumsum(a)
        c = np.cumsum(b)
        d = np.cumsum(c)
        return np.cumsum(d)

    big = np.ones(500_000)
    assert peak_in_results(jl.function(f, strict=True), big) < 2.1
    assert peak_in_results(jl.function(f, strict=True, buffer_reuse=False), big) > 4.9


def test_only_a_small_array_that_stays_inside_lives_on_the_stack():
    def inside(x):
        return np.cumsum(x)[::-1] + 1

    def returned(x):
        return np.cumsum(x)[::-1]

    assert kernels(record("buffer_reuse", inside, X), "stack")
    assert not kernels(record("buffer_reuse", returned, X), "stack")
    assert not kernels(record("buffer_reuse", inside, np.ones(1000)), "stack")
