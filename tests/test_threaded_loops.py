"""Loops whose trips run on several threads."""

import math
import signal

import numpy as np
import pytest

import jitlens as jl
from jitlens.cpu import rounds
from jitlens.loops import schedule
from promise import agree, cell_agrees

RNG = np.random.default_rng(11)


@pytest.fixture(autouse=True)
def small_rounds(monkeypatch):
    """So that loops short enough for Python take several rounds."""
    monkeypatch.setattr(schedule, "ROUND_PAYS", 16)
    for name, value in {"_SAMPLE": 0, "_ROUND": 1, "_SHORT_ROUND": 1, "_COLUMN_GRAIN": 2}.items():
        monkeypatch.setattr(rounds, name, value)


def numbers(*shape):
    return RNG.integers(-9, 10, shape).astype(float)


def is_threaded(function, *args):
    return "@trips" in jl.function(function, threads=3).lower(*args).ir("llvm")


def threaded(function, *calls):
    assert is_threaded(function, *calls[0])
    agree(function, *calls, threads=3)


def escape_times(out, limit):
    for i in range(out.shape[0]):
        for j in range(out.shape[1]):
            z, c, k = 0j, complex(j / 4 - 2, i / 30 - 1), 0
            while k < limit and abs(z) < 2:
                z, k = z * z + c, k + 1
            out[i, j] += k


def triangle(c, a):
    for i in range(len(a)):
        c[i, : i + 1] *= 2
        for k in range(a.shape[1]):
            c[i, : i + 1] += a[i, k] * a[: i + 1, k]


def columns(a):
    for k in range(3):
        for j in range(k + 1, a.shape[1]):
            if a[k, j] > -5:
                a[:, j] -= (a[:, k] @ a[:, j]) % 3 * a[:, k]


def flat_rows(out, a, width):
    for i in range(0, len(a), 2):
        for j in range(2 * width):
            out[i * width + j] += a[i, j % 3] - j


def temporaries(a, pick):
    out = np.zeros((len(a), 2))
    for i in range(len(a)):
        row = a[i]
        for _ in range(pick[i]):
            row = np.roll(row, 1) + a[i]
        out[i] = row[row > 0].sum(), row[pick[i]]
    return out


def test_independent_trips_give_what_python_gives():
    threaded(escape_times, (np.ones((61, 7), int), 20), (np.ones((5, 9), int), 9), (np.ones((1, 1), int), 3))
    threaded(triangle, (numbers(59, 59), numbers(59, 3)), (numbers(4, 4), numbers(4, 2)))
    threaded(columns, (numbers(11, 67),))
    threaded(flat_rows, (numbers(70 * 5), numbers(70, 3), 5))
    threaded(temporaries, (numbers(57, 301), RNG.integers(0, 4, 57)))


def gathering(out, table, where):
    for i in range(len(out)):
        for j in range(out.shape[1]):
            out[i, j] += table[where[i, j]] / table[j]
        if out[i, 0] > 1000:
            raise ValueError("too large")


@pytest.mark.parametrize("row", [0, 1, 2, 17, 40, 76])
def test_an_error_leaves_later_trips_undone_and_silent(row):
    out, table, where = numbers(77, 9), np.r_[np.arange(1.0, 10.0), np.inf], RNG.integers(0, 9, (77, 9))
    out[row + 1 :, 2], where[row + 1 :, 2] = -np.inf, 9  # these would warn
    large, outside = out.copy(), where.copy()
    large[row, 0], outside[row, 4] = 5000, 10
    threaded(gathering, (out, table, outside), (large, table, where), (out, table, where))


def test_an_index_past_the_written_array_is_an_error():
    def fn(out, a):
        for i in range(len(a)):
            out[i + 1] += math.sqrt(a[i].max() + 9)

    threaded(fn, *((numbers(n), numbers(m, 30)) for n, m in ((40, 70), (81, 80), (50, 90), (2, 99))))


def test_an_integer_that_outgrows_64_bits_goes_on_exactly():
    def fn(out, seeds):
        for i in range(len(out)):
            n = int(seeds[i])
            for _ in range(30):
                n = 3 * n + 1
            out[i] += n % 1000

    threaded(fn, (np.ones(60, int), np.where(np.arange(60) == 33, 2**40, 5)))


def test_trips_that_depend_on_each_other_stay_in_order():
    def neighbour(a):
        for i in range(1, len(a)):
            a[i] = a[i - 1] + a[i, ::-1]

    def shared_scratch(a):
        scratch = np.zeros(a.shape[1])
        for i in range(len(a)):
            scratch += a[i]
            a[i] = scratch

    def mirrored(a):
        for i in range(len(a)):
            a[i] = a[:, i] + 1

    def overlapping_windows(a):
        for i in range(len(a) - 1):
            a[i : i + 2] += a[i, 0]

    def through_a_reshape(a):
        flat = a.reshape(-1)
        for i in range(len(a)):
            a[i] += flat[i]

    def ends_early(a):
        for i in range(len(a)):
            if a[i].sum() > 40:
                break
            a[i] = 0

    for function in (neighbour, shared_scratch, mirrored, overlapping_windows, through_a_reshape, ends_early):
        assert not is_threaded(function, numbers(40, 40))
        agree(function, (numbers(40, 40),), threads=3)


@pytest.mark.parametrize("bad", [None, *range(23, 30)])
def test_a_cells_variables_are_those_of_the_last_trip(bad):
    where = np.where(np.arange(50) == bad, 99, RNG.integers(0, 9, 50))
    cell = """
        for i in range(len(a)):
            x = a[i, where[i]]
            for j in range(20):
                y = x + a[i, j] * j
                a[i, j] = y if y > 0 else abs(x)
        """
    with jl.options(threads=3):
        trace = cell_agrees(cell, a=numbers(50, 20), where=where)
    assert bad or "@trips" in trace.ir("llvm")


def test_a_signal_ends_a_trip_that_never_would(monkeypatch):
    def fn(out, steps):
        for i in range(len(out)):
            x = 0.0
            while x < 50:
                x += steps[i]
            out[i] = x

    def stop(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr(rounds, "_DEADLINE", 5_000_000)
    out, steps, compiled = np.zeros(40), np.ones(40), jl.function(fn, strict=True, threads=3)
    compiled(out.copy(), steps)
    steps[9] = 0
    previous = signal.signal(signal.SIGVTALRM, stop)
    signal.setitimer(signal.ITIMER_VIRTUAL, 0.05)
    try:
        with pytest.raises(KeyboardInterrupt):
            compiled(out, steps)
    finally:
        signal.signal(signal.SIGVTALRM, previous)
    assert set(out[1:9]) <= {0, 50} and not out[9:].any() and list(out) == sorted(out, reverse=True)


def test_totals_are_carried_in_order_while_threads_compute_their_terms():
    def fn(a, out, factor):
        total, best, where, product = 0, -np.inf, -1, 1
        for i in range(len(a)):
            term = 0.0
            for j in range(i % 7, a.shape[1]):
                term += a[i, j] / 7 + math.sqrt(j)
            out[i] += term
            total += term
            product *= factor
            if term > best:
                best, where = term, i
        return total, best, where, product

    calls = [(numbers(83, 40), numbers(83), factor) for factor in (1, 3)]
    threaded(fn, *calls, (numbers(83, 40), numbers(50), 1))


def test_a_total_that_a_trip_reads_back_keeps_the_loop_in_order():
    def fn(a):
        total = 0.0
        for i in range(len(a)):
            total += float(a[i].max())
            a[i] -= total
        return total

    assert not is_threaded(fn, numbers(40, 400))


def test_counts_in_inner_loops_are_added_up():
    def fn(a, step):
        near = far = 0
        for i in range(len(a)):
            for j in range(i):
                if abs(a[i] - a[j]) < 3:
                    near += step
                else:
                    far = 2 + far
        return near, far

    def reset(a):
        count = 0
        for i in range(len(a)):
            for j in range(i):
                count = count + 1 if a[i] != a[j] else 0
        return count

    def doubled(a):
        count = 1
        for i in range(len(a)):
            for j in range(i):
                count += count if a[i] + a[j] > 16 else 1
        return count

    threaded(fn, (numbers(90), 1), (numbers(90), 2**54))
    assert not is_threaded(reset, numbers(90)) and not is_threaded(doubled, numbers(90))
