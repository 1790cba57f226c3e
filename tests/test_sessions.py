"""Graphs, sessions and kernels."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import jitlens as jl

C = np.array([[1.0, 2.0], [3.0, 4.0]])


@pytest.mark.parametrize("jit_compile", [True, False])
def test_building_opening_running_and_closing_are_separate_steps(jit_compile, acc):
    for device in ("cpu", acc):
        with jl.counting() as counts, jl.Graph() as g, jl.device(device):
            c = jl.constant(C.tolist())
            x = jl.placeholder((2, 2), "float64")
            m, where = c @ c + x, jl.current_device()
        assert not counts and (m.shape, m.dtype) == ((2, 2), np.float64)
        with jl.options(jit_compile=jit_compile), jl.Session(g, inter_op_threads=1, intra_op_threads=1) as s:
            result = s.run(m, {x: np.zeros((2, 2))})
            assert type(result) is np.ndarray and result.tolist() == [[7, 10], [15, 22]]
            assert s.run(where) == m.device == (acc if device == acc else "cpu:0")
        with pytest.raises(RuntimeError, match="closed"):
            s.run(m, {x: C})


def test_a_session_runs_only_what_is_fetched_and_keeps_its_plan():
    with jl.Graph() as g:
        values = jl.placeholder((3,))
        index = jl.placeholder((), "int64")
        picked, total = values[index], values.sum()
    with jl.Session(g) as s, jl.counting() as counts:
        assert s.run(total, {values: [1, 2, 3]}) == s.run(total, {values: np.array([3.0, 2, 1])}) == 6
        assert (counts["cache/miss"], counts["cache/hit"], counts["run/sync"]) == (1, 1, 2)
        assert s.run(total, {values: [1, 2, 3], index: 99}) == 6
        with pytest.raises(IndexError, match="99"):
            s.run(picked, {values: [1, 2, 3], index: 99})
        with pytest.raises(jl.InvalidArgumentError, match="placeholder 'index'"):
            s.run(picked, {values: [1, 2, 3]})


def test_fetches_nest_and_sizes_may_vary():
    weights = jl.constant(C)
    with jl.Graph() as g:
        x = jl.placeholder((None, 2), name="batch")
        y = np.concatenate([np.tanh(x @ weights), C])
        count = np.shape(x)[0]
    assert y.shape == (None, 2)
    with jl.Session(g) as s:
        for rows in (0, 1, 5):
            batch = np.ones((rows, 2), order="F")
            found = s.run({"y": y, "rest": [count, (x, y.max())]}, {x: jl.constant(batch)})
            assert_allclose(found["y"], np.concatenate([np.tanh(batch @ C), C]))
            assert found["rest"][0] == rows and found["rest"][1][1] == 4


def test_building_again_keeps_values_names_lines_and_devices(acc):
    for scale in (1.0, 2.0, 3.0):
        values = C * scale
        with jl.Graph() as g:
            x = jl.placeholder((2, 2))
            with jl.device(acc):
                there = jl.constant(values) @ x
            here = -x
        values[:] = 0
        with jl.device("virtual:1"):
            assert (there.device, here.device, there.shape) == (acc, "cpu:0", (2, 2))
        assert_array_equal(jl.Session(g).run(there, {x: np.eye(2)}), C * scale)
        with pytest.raises(jl.InvalidArgumentError, match="'x'(?s:.*)x = jl.placeholder"):
            jl.Session(g).run(here)


def test_a_compiled_function_adds_to_the_graph():
    double = jl.function(lambda x: x * 2, strict=True)
    with jl.Graph() as g:
        y = double(jl.constant(C))
    assert_array_equal(jl.Session(g).run(y), double(C))


def test_results_own_their_memory():
    with jl.Graph() as g:
        c, x = jl.constant(C), jl.placeholder((2, 2))
    with jl.Session(g) as s:
        feed = C.copy()
        for result in s.run([c, x, c.T], {x: feed}):
            result[:] = 0
        assert_array_equal(s.run(c), C)
        assert_array_equal(feed, C)


def test_mistakes_show_where_they_are_made():
    with jl.Graph() as g:
        x = jl.placeholder((2, 2), "int32")
        with pytest.raises(ValueError, match="broadcast"):
            x + jl.constant([1, 2, 3])
        with pytest.raises(TypeError, match="jl.cond"):
            bool(x.sum() > 0)
        y = x + 1
    with jl.Graph():
        other = jl.constant(1)
        with pytest.raises(ValueError, match="another graph"):
            other + x
    with pytest.raises(RuntimeError, match="jl.Graph"):
        jl.placeholder((2,))
    with jl.Session(g) as s:
        for feed in (np.zeros((3, 2), "int32"), C):
            with pytest.raises(jl.InvalidArgumentError, match=r"'x' int32\[2, 2\].*cannot be fed"):
                s.run(y, {x: feed})
        with pytest.raises(jl.InvalidArgumentError, match="Only a placeholder"):
            s.run(y, {y: C})
        with pytest.raises(ValueError, match="another graph"):
            s.run(other)
        assert s.run(y, {x: [[0, 1], [2, 3]]}).tolist() == C.tolist()


def test_a_session_heeds_errstate():
    with jl.Graph() as g:
        x = jl.placeholder((2,))
        y = 1 / x
    with jl.Session(g) as s, np.errstate(divide="raise"), pytest.raises(FloatingPointError):
        s.run(y, {x: np.zeros(2)})


def test_threads_share_a_session():
    with jl.Graph() as g:
        x = jl.placeholder(())
        outputs = [x * k for k in range(4)]
    with jl.Session(g) as s, ThreadPoolExecutor(4) as pool:
        assert list(pool.map(lambda k: s.run(outputs[k % 4], {x: k}), range(40))) == [
            k * (k % 4) for k in range(40)
        ]


@pytest.mark.parametrize("transpose_a", [False, True])
def test_a_kernel(transpose_a, acc):
    a = C.astype("float32")
    for device in ("cpu:0", acc):
        kernel = jl.Kernel("matmul", "float32", device=device, transpose_a=transpose_a, transpose_b=False)
        with jl.options(strict=True):
            assert_array_equal(kernel.run(a, a), (a.T if transpose_a else a) @ a, strict=True)
            assert kernel.run(jl.constant(a), C.tolist()).device == device
    assert jl.Kernel("sum", "int64", axis=0).run([[1, 2], [3, 4]]).tolist() == [4, 6]


def test_bad_kernels():
    with pytest.raises(ValueError, match="Did you mean 'matmul'"):
        jl.Kernel("matmull", "float32")
    with pytest.raises(TypeError, match="transposed"):
        jl.Kernel("matmul", "float32", transposed=True)
    with pytest.raises(jl.InvalidArgumentError, match="float64"):
        jl.Kernel("add", "float32").run(C, C)
