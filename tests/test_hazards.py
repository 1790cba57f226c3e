"""Programs that stand just outside the conditions of an optimization."""

import tracemalloc

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

import jitlens as jl
from promise import agree, interrupted_once


def numbers(*shape):
    return np.random.default_rng(0).normal(size=shape)


def rewritten_by(function, *arguments):
    return {record.name for record in jl.trace(function, *arguments).regions[0].notes if record.rewrites}


def test_columns_with_an_exponent_each_keep_numpys_shortcuts():
    def powers(a, exponents):
        out = np.empty_like(a)
        for j in range(a.shape[1]):
            out[:, j] = a[:, j] ** exponents[j]
        return out

    agree(powers, (np.tile([[-0.0], [4.0], [0.0]], (20, 40)), np.full(40, 0.5)))


def test_an_assignment_from_its_own_target_is_not_cut_down_to_a_frame():
    def flipped(a):
        np.copyto(a, a[::-1])
        a[1:-1, 1:-1] = 0

    def copied(a, b):
        np.copyto(a, b[::-1])
        a[1:-1, 1:-1] = 0

    agree(flipped, (numbers(100, 90),))
    assert "dead_stores" in rewritten_by(copied, numbers(100, 90), numbers(100, 90))


def test_a_recurrence_forgets_what_it_stored_in_a_freed_array():
    def smoothed(x):
        for i in range(1, len(x)):
            x[i] = x[i - 1] * 0.5 + 1
            x = np.cumsum(np.roll(x, 1) * 0.01)
        return x

    agree(smoothed, (numbers(150),))


def test_a_constant_warns_only_if_a_trip_gets_to_it():
    def capped(a):
        for i in range(len(a)):
            if a[i] > 100:
                a[i] = np.log(0)

    def narrowed(a):
        for i in range(len(a)):
            if a[i] > 100:
                a[i] = 1e300

    agree(capped, (numbers(100),), (numbers(100) * 100,))
    agree(narrowed, (numbers(100).astype(np.float32),))


@pytest.mark.parametrize("is_warm", [False, True])
def test_writes_through_windows_that_overlap_keep_their_order(is_warm):
    def damp(windows):
        for j in range(windows.shape[1]):
            windows[:, j] = windows[:, j] * 0.5 + j

    compiled, own, plain = jl.function(damp), numbers(79), numbers(79)
    if is_warm:
        compiled(numbers(40, 50)[:, :40])
    compiled(sliding_window_view(own, 40, writeable=True))
    damp(sliding_window_view(plain, 40, writeable=True))
    np.testing.assert_array_equal(own, plain)


def test_an_interrupt_ends_a_loop_that_became_array_ops():
    def widest_gaps(a, gaps):
        for j in range(a.shape[1]):
            gaps[j] = np.abs(a[:, j][:, None] - a[:, j]).max()

    a, gaps = numbers(2000, 1000), np.zeros(1000)
    compiled = jl.function(widest_gaps, strict=True)
    assert "array_loops" in rewritten_by(widest_gaps, a[:20], gaps.copy())

    with interrupted_once(gaps.any):
        compiled(a, gaps)
    done = np.count_nonzero(gaps)
    assert 0 < done < len(gaps)
    np.testing.assert_array_equal(gaps[:done], np.ptp(a[:, :done], axis=0))


def test_array_ops_do_not_hold_the_temporaries_of_all_trips():
    def spreads(a, out):
        for j in range(a.shape[1]):
            gaps = a[:, j][:, None] / a[:, j]
            out[:, j] = (gaps / gaps.max()).max(axis=0) + gaps.T.min(axis=0)

    a, own, plain = numbers(200, 500), np.zeros((200, 500)), np.zeros((200, 500))
    compiled = jl.function(spreads, strict=True)
    assert "array_loops" in rewritten_by(compiled, a, own)
    tracemalloc.start()
    try:
        compiled(a, own)
        assert tracemalloc.get_traced_memory()[1] < 200 * 200 * 500 * 8 / 2
    finally:
        tracemalloc.stop()
    spreads(a, plain)
    np.testing.assert_array_equal(own, plain)


def test_an_interrupt_ends_a_stencil_beside_an_accelerator():
    def climb(a, steps):
        with jl.device("virtual:0"):
            start = a.sum()
        for _ in range(steps):
            a[1:-1, 1:-1] = np.maximum(a[2:, 1:-1], a[1:-1, 1:-1]) + 1
        return start

    a, compiled = np.zeros((100, 100)), jl.function(climb, strict=True)
    assert "double_buffering" in rewritten_by(compiled, a.copy(), 5)
    with interrupted_once(a.any):
        compiled(a, 10**6)
    assert 0 < a[1, 1] < 10**6 and np.all(a[1:-1, 1:-1] == a[1, 1])
