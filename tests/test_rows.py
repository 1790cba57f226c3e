"""Ragged tensors, `map_fn` and critical sections."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import jitlens as jl

ROWS = [[7], [], [1, 2], []]
WAYS = [lambda f: f, jl.function(strict=True), jl.function(strict=True, jit_compile=False)]


def test_a_ragged_tensor_stores_values_and_offsets(acc):
    with jl.device(acc):
        r = jl.ragged(ROWS)
    assert (r.values.tolist(), r.row_offsets.tolist(), r.to_list()) == ([7, 1, 2], [0, 1, 1, 3, 3], ROWS)
    assert (r.device, r.dtype, r.shape, r[-2].tolist()) == (acc, np.int64, (4, None), [1, 2])
    with pytest.raises(ValueError, match="differ"):
        r + jl.ragged([[1], [2], [3], []])
    with pytest.raises(ValueError, match="rows of numbers"):
        jl.ragged([1, [2]])


@pytest.mark.parametrize("wrap", WAYS)
def test_elementwise_ops_and_row_reductions(wrap, acc):
    @wrap
    def compute(r):
        column = np.arange(4).reshape(4, 1)
        made = jl.ragged([[1.0, 3.0], [4.0]])
        return (
            1 + r * r,
            np.maximum(-r + column, 0),
            r.sum(axis=1),
            np.max(r, axis=1),
            r.prod(),
            made.mean(axis=1),
        )

    for device in ("cpu", acc):
        squares, clipped, sums, largest, product, means = compute(jl.ragged(ROWS).to(device))
        assert (squares.to_list(), clipped.to_list()) == ([[50], [], [2, 5], []], [[0], [], [1, 0], []])
        assert (sums.tolist(), largest.tolist()[::2], product, means.tolist()) == (
            [7, 0, 3, 0],
            [7, 2],
            14,
            [2, 4],
        )


@pytest.mark.parametrize("wrap", WAYS)
def test_map_fn(wrap, acc):
    @wrap
    def compute(r, dense):
        return (
            jl.map_fn(lambda row: row * 2, r),
            jl.map_fn(np.sum, r),
            jl.map_fn(lambda row: row - row[0], dense),
        )

    for device in ("cpu:0", acc):
        with jl.device(device):
            doubled, sums, shifted = compute(jl.ragged(ROWS), jl.constant(np.arange(40).reshape(20, 2)))
        assert (doubled.to_list(), sums.tolist()) == ([[14], [], [2, 4], []], [7, 0, 3, 0])
        assert (shifted.tolist(), shifted.device) == ([[0, 1]] * 20, device)


def test_map_fn_is_a_loop_in_a_graph():
    with jl.Graph() as g:
        x = jl.placeholder((None, 2))
        y = jl.map_fn(lambda row: row @ row, x)
        lengths = jl.map_fn(lambda row: row.sum(), jl.ragged(ROWS))
    assert jl.Session(g).run(y, {x: np.ones((3, 2))}).tolist() == [2, 2, 2]
    assert jl.Session(g).run(lengths).tolist() == [7, 0, 3, 0]


@jl.outside(result=lambda x: x)
def slowly(x):
    time.sleep(0.001)
    return x


def test_sections_of_one_name_exclude_each_other():
    state = {"count": np.int64(0)}

    def add():
        state["count"] = slowly(state["count"]) + 1
        return state["count"]

    section = jl.CriticalSection(shared_name="cs")
    calls = [wrap(lambda: section.execute(add)) for wrap in WAYS]
    calls += [wrap(lambda: jl.CriticalSection(shared_name="cs").execute(add)) for wrap in WAYS]
    with ThreadPoolExecutor(6) as pool:
        seen = list(pool.map(lambda at: calls[at % 6](), range(60)))
    assert sorted(seen) == list(range(1, 61))


@pytest.mark.parametrize("outer", WAYS)
@pytest.mark.parametrize("inner", WAYS)
def test_entering_again_is_an_error_that_frees_the_section(outer, inner):
    section, twin = jl.CriticalSection("again"), jl.CriticalSection("again")
    nested = inner(lambda: twin.execute(lambda: jl.constant(1) + 1))
    assert nested() == 2
    with pytest.raises(ValueError, match="already inside the critical section 'again'"):
        outer(lambda: section.execute(nested))()
    thread = threading.Thread(target=nested, daemon=True)
    thread.start()
    thread.join(10)
    assert not thread.is_alive()
    assert jl.CriticalSection().execute(lambda: jl.CriticalSection().execute(nested)) == 2
