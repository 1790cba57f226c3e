"""Loops that replay as CUDA graphs, checks that report through a flag, and what happens around the kernels."""

import traceback

import numpy as np
import pytest

import jitlens as jl
from jitlens.cuda import timing

from .agreement import agree, numbers, on_gpu

pytestmark = pytest.mark.usefixtures("gpu")


def diffuse(u, steps):
    for _ in range(steps):
        u[1:-1] += 0.25 * (u[2:] - 2 * u[1:-1] + u[:-2])


def three_buffers(u, steps):
    before = u * 0.5
    for _ in range(steps):
        u, before = 0.75 * u - before * 0.5, u
    return u, before


def by_index(u, steps):
    history = np.zeros((steps, 2))
    for step in range(steps - 1, -1, -1):
        u[step % 7] += u[-1] * 0.5
        history[step] = u[:2] + step
        history[step, 0] = u.max()
    return history


def until_time(u, steps):
    time, z, count = 0.0, 1j, 0
    while time < steps / 8:
        u = u * 0.5 + time + (u + z).imag
        time, z, count = time + 0.125, z * 1j, count + 1
    return u, time, count


def with_snapshots(u, steps):
    snapshots, taken = np.zeros((steps // 97 + 1, len(u))), 0
    for step in range(steps):
        u += 1
        if step % 97 == 0:
            snapshots[taken] = u
            taken += 1
        if step % 211 == 210:
            continue
        u *= 0.75
    return snapshots, taken


def nested(u, steps):
    for outer in range(steps // 10):
        for _ in range(10):
            u[1:] = u[:-1] * 0.5 + outer
        u[0] = -u[-1]


def carried_scalar(u, steps):
    peak = np.float64(0)
    for _ in range(steps):
        peak = peak * 0.5 + u.max()
        u = u * 0.5 + peak * 0.125
    return u, peak


def alternating(u, steps):
    a, b, total = np.float64(1), np.float64(2), 0
    for step in range(steps):
        if step == 9999:
            a = u.max()
        a, b, total = b, a, total + int(a) * step
        u = u * 0.5 + total
    return u, total


def with_gathers(u, steps):
    positions = np.arange(len(u))
    for _ in range(steps):
        positions = (positions * 5 + 1) % len(u)
        u = u[positions] + 1
    return u


LOOPS = [diffuse, three_buffers, by_index, until_time, with_snapshots, nested, carried_scalar, with_gathers]


@pytest.mark.parametrize("loop", [*LOOPS, alternating])
def test_replayed_loops_agree_with_numpy(loop):
    compiled = on_gpu(loop)
    for steps in (600, 601, 13, 1, 0):
        agree(loop, numbers(33, seed=steps), steps, compiled=compiled)


@pytest.mark.parametrize("loop", LOOPS)
def test_python_launches_few_of_a_long_loops_kernels(loop, counts):
    compiled = on_gpu(loop)
    for _ in range(3):
        counts.clear()
        compiled(numbers(33), 600)
    assert counts["graph launches"] and counts["launches"] < counts["kernels"] / 5 and counts["waits"] < 12
    assert counts["bytes in use"] == 0


def test_a_stencil_in_place_takes_one_kernel_a_step(counts):
    on_gpu(diffuse)(numbers(33), 101)
    assert (
        counts["kernels"] == 101 + 2
    )  # the second buffer is filled first, and copied back after an odd step


def test_a_loop_copies_its_data_once_each_way():
    with jl.counting() as counted:
        on_gpu(diffuse)(numbers(33), 50)
    assert counted["transfer/count"] == 2


def test_loops_that_the_data_ends():
    def halve(u):
        trips = 0
        while abs(u).max() > 1e-6:
            u, trips = u * 0.5, trips + 1
        return u, trips

    agree(halve, numbers(33))


def fails_like_numpy(function, *args, error=IndexError):
    theirs, ours = ([np.copy(a) if np.ndim(a) else a for a in args] for _ in range(2))
    with pytest.raises(error) as expected:
        function(*theirs)
    with pytest.raises(error) as actual:
        on_gpu(function)(*ours)
    lines = [traceback.extract_tb(caught.tb)[-1].lineno for caught in (actual, expected)]
    assert (str(actual.value), lines[0]) == (str(expected.value), lines[1])
    np.testing.assert_equal(ours, theirs)


@pytest.mark.parametrize("room", [0, 3, 400])
def test_an_index_out_of_bounds_stops_all_later_writes(room):
    def walk(a, visits, start):
        positions = start + 0
        while True:
            visits += 1
            a[positions] += 1
            positions = positions + 1

    fails_like_numpy(walk, np.zeros(room + 5), np.zeros(3), np.array([-2, 5, 1]))


def test_a_failed_check_comes_before_a_later_error_on_the_host():
    def both(a, positions, divisor):
        b = a[positions]
        return b * (1 // divisor)

    fails_like_numpy(both, np.zeros(4), np.array([9]), 0)
    fails_like_numpy(both, np.zeros(4), np.array([1]), 0, error=ZeroDivisionError)


def test_a_host_error_in_a_replayed_loop_comes_at_its_trip():
    def overrun(a, steps):
        for step in range(steps):
            a *= 0.5
            a[step] = step

    fails_like_numpy(overrun, numbers(300), 1000)


def test_bounds_checks_do_not_wait(counts):
    on_gpu(lambda a, k: a[k[k[k]]] + a[k])(numbers(100), numbers(100, "i8"))
    assert counts["downloads"] == 2  # the flag and the result


def test_integers_beyond_64_bits_are_numpys_to_decide():
    def grow(u):
        factor = 1
        for _ in range(80):
            factor *= 2
            u[1:] = u[:-1] * 0.5 + factor
        return u, factor

    agree(grow, numbers(9))


def test_overlapping_arguments_and_views():
    def shift(a, b):
        a += b
        a[::2] = a[:10]
        return a[3:], b.reshape(4, 5).T.reshape(-1)

    theirs, ours = numbers(21), numbers(21)
    expected, actual = shift(theirs[1:], theirs[:-1]), on_gpu(shift)(ours[1:], ours[:-1])
    np.testing.assert_equal((actual, ours), (expected, theirs))
    assert np.shares_memory(actual[0], ours)


def test_matrix_products_go_to_cublas():
    text = agree(lambda a, b: np.tanh(a @ b.T) @ b, numbers((2, 31, 17)), numbers((23, 17)), exact=False)
    assert text.count("cuBLAS") == 2


def test_an_op_with_no_kernel_moves_to_the_host_with_its_reason():
    with jl.device("gpu:0"):
        trace = jl.trace(lambda z: np.sort(abs(np.log(z))) + 1, z := numbers(9, "c16"))
    np.testing.assert_allclose(trace.result, np.sort(abs(np.log(z))) + 1)
    placed = {p.op: p for p in trace.placements}
    assert placed["add"].device == "gpu:0" and placed["log"].device == "cpu:0"
    assert "no CUDA form of log for complex128" in placed["log"].reason


def test_kernels_are_timed_by_events():
    compiled = on_gpu(diffuse)
    with timing.recording() as timed:
        compiled(numbers(33), 2 * timing.LIMIT)
    assert len(timed) == timing.LIMIT and timed[-1].line == diffuse.__code__.co_firstlineno + 2
    assert all(0 <= a.start <= a.end <= b.start for a, b in zip(timed, timed[1:]))
