"""Compiled code in a living process: interrupts, threads, recursion, forks, memory and huge arrays."""

import gc
import linecache
import os
import signal
import subprocess
import sys
import threading
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import jitlens as jl
from jitlens.runtime import cell
from promise import agree, picture, run_cell

X = np.arange(1.0, 7.0)


def interrupt_once(started):
    """Send Ctrl-C from another thread when `started[0]` is set, which that thread needs the GIL to see."""

    def watch():
        while not started[0]:
            pass
        signal.raise_signal(signal.SIGINT)

    threading.Thread(target=watch, daemon=True).start()


def spins(started):
    n = 0
    while True:
        started[0] = 1
        n = (n * 5 + 1) % 1024


def nested_counts(started):
    total = 0.0
    for i in range(10**9):
        for j in range(1000):
            started[0] = 1
            total += (i ^ j) * 0.5
    return total


def sweeps(started):
    grid = np.ones((300, 300))
    while grid[5, 5] > 0:
        started[0] = 1
        grid[1:] = (grid[:-1] + grid[1:]) / 2


def calls_numpy(started):
    x = np.arange(100.0)
    while x[0] >= 0:
        started[0] = 1
        x = np.sort(x)


@pytest.mark.parametrize("native", [True, False])
@pytest.mark.parametrize("endless", [spins, nested_counts, sweeps, calls_numpy])
def test_ctrl_c_ends_a_compiled_loop(endless, native):
    compiled, started = jl.function(endless, strict=True, jit_compile=native), np.zeros(1)
    compiled.lower(started)
    with pytest.raises(KeyboardInterrupt):
        interrupt_once(started)
        compiled(started)


def test_an_interrupted_cell_keeps_its_latest_values():
    namespace = {"started": np.zeros(1), "x": X}
    with pytest.raises(KeyboardInterrupt):
        interrupt_once(namespace["started"])
        run_cell(
            "n = 0\nwhile True:\n    n += 1\n    y = x * n\n    started[0] = n\n", namespace, strict=True
        )
    assert namespace["n"] == namespace["started"][0] > 0
    assert picture(namespace["y"]) == picture(X * namespace["n"])


def work(x, n):
    for _ in range(n):
        x = (x * 3 + 1) % 1000
    return x


def in_part(x, n):
    y = x * 2 + n
    print(end="")
    return work(y, n)


@pytest.mark.parametrize("function", [work, in_part])
def test_threads_compile_and_call_at_once(function):
    compiled = jl.function(function)
    jobs = [(np.arange(size, dtype=dtype), 3) for size in (10, 50_000, 70_001) for dtype in "ld"] * 20
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda job: compiled(*job), jobs))
    assert all(np.array_equal(result, function(*job)) for result, job in zip(results, jobs))
    assert jl.trace(compiled, *jobs[0]).regions


@jl.function
def halving(x):
    if len(x) == 1:
        return x * 2 + 1
    return np.concatenate([halving(x[: len(x) // 2]), halving(x[len(x) // 2 :])]) * 2 - 1


@jl.function
def descend(x, depth):
    if depth == 0:
        return x
    y = x * 1.0 + 1
    return descend(y, depth - 1)


def test_recursion():
    assert picture(halving(np.arange(64.0))) == picture((np.arange(64.0) * 2) * 64 + 1)
    deep = sys.getrecursionlimit() - 200
    for _ in range(2):
        assert picture(descend(X, deep)) == picture(X + deep)
    with pytest.raises(RecursionError):
        descend(X, -1)
    assert jl.trace(descend, X, 20).regions

    def power(x, n):
        return x if n == 1 else x * power(x, n - 1)

    agree(lambda x: power(x, 3), (X,))


FORKS = """
import os, threading, numpy as np, jitlens as jl
@jl.function(strict=True, threads=2)
def scale(x, k):
    return x * k + 1
x = np.ones(400_000)
scale(x, 2.0)
busy = threading.Thread(target=lambda: [scale(x.astype(d), 2) for d in "bhilf"])
busy.start()
for _ in range(2):
    if not (child := os.fork()):
        os._exit(int(scale(x, 2.0).sum() + scale(x.astype("D"), 2).real.sum() != 2_400_000))
    assert os.waitpid(child, 0)[1] == 0
busy.join()
assert scale(x, 3.0).sum() == 1_600_000
"""


@pytest.mark.skipif(not hasattr(os, "fork"), reason="there is no fork")
def test_a_forked_child_calls_and_compiles(tmp_path):
    (script := tmp_path / "forks.py").write_text(FORKS)
    assert subprocess.run([sys.executable, script], timeout=120).returncode == 0


class Holder:
    gain = 2.5


def every_exit(x, holder, at):
    holder.last = y = x * holder.gain
    big = [int(v) << at for v in np.sort(y)]
    return {"view": y[1:], "same": x, "one": y[at % 50], "big": big, "text": f"{at}"}


def growth(run, count):
    """How many bytes stay allocated after `count` more runs."""
    tracemalloc.start()
    try:
        sizes = []
        for _ in range(2):
            for _ in range(count):
                run()
            sys._clear_type_cache()  # it holds on to a few thousand strings
            gc.collect()
            sizes.append(tracemalloc.get_traced_memory()[0])
    finally:
        tracemalloc.stop()
    return sizes[1] - sizes[0]


def test_calls_leak_nothing():
    compiled, holder, x = jl.function(every_exit, strict=True), Holder(), np.arange(20.0)

    def run():
        compiled(x, holder, 1)
        compiled(x, holder, 65)  # hands over to the op-by-op executor
        with pytest.raises(IndexError):
            compiled(x, holder, 30)

    for _ in range(3):
        run()
    gc.collect()
    watched = x, holder, Holder.gain, x.dtype, vars(holder)
    counts = list(map(sys.getrefcount, watched))
    assert growth(run, 100) < 3000
    assert list(map(sys.getrefcount, watched)) == counts


def test_runs_of_an_edited_cell_leak_nothing(monkeypatch):
    monkeypatch.setattr(cell, "MAX_CELLS", 2)
    namespace, edits = {"x": X}, iter(range(1000))

    def run():
        trace = run_cell(f"y = x * {next(edits)} + 1", namespace)
        del linecache.cache[trace.regions[0].location.file]

    for _ in range(2):  # until the cells of other tests have left the cache
        run()
    gc.collect()
    count = sys.getrefcount(X)
    assert growth(run, 10) < 10_000
    assert sys.getrefcount(X) == count


@pytest.mark.skipif(not os.environ.get("JITLENS_HUGE"), reason="needs 3 GB; set JITLENS_HUGE=1")
def test_more_than_two_to_the_31_elements():
    @jl.function(strict=True)
    def mark(x, places):
        x += 1
        x[-1] = 5
        x[places] += 2
        for i in range(len(x) - 3, len(x) - 1):
            x[i] += 1
        rows = x.reshape(-1, 8)
        return (
            x.sum(),
            x.argmax(),
            (x[2**31 :] * 2)[::-1],
            rows[-1] + 0,
            rows[:, 7].sum(),
            np.count_nonzero(x > 1),
        )

    size = 2**31 + 16
    total, top, tail, row, column, count = mark(np.zeros(size, np.int8), np.array([2**31 + 1]))
    assert (total, top, column, count) == (size + 8, size - 1, size // 8 + 4, 4)
    assert tail.tolist() == [10, 4, 4, *[2] * 11, 6, 2] and row.tolist() == [1] * 5 + [2, 2, 5]
