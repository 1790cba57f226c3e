"""Placed code keeps the promise, on the single-threaded and on the threaded executor."""

import signal
import threading
import tracemalloc
import warnings
from contextlib import ExitStack

import numpy as np
import pytest

import jitlens as jl
from benchmarks.compare import Reference
from benchmarks.runner import checked_call
from benchmarks.workloads import WORKLOADS
from fuzz import comparison
from fuzz.placed import placed
from jitlens.placement import threaded
from promise import agree, cell_agrees, run_cell
from test_placement import line_of, run


@pytest.mark.parametrize("seed", [*range(12), 194])
def test_random_programs_with_random_pins(acc, seed):
    assert comparison.check(placed(seed, acc)).difference is None


def test_random_programs_on_the_threaded_executor(monkeypatch):
    monkeypatch.setattr(threaded, "HEAVY", 1e-12)
    with jl.counting() as counts:
        for seed in range(24, 44):
            assert comparison.check(placed(seed, "virtual:0")).difference is None
    assert counts["executor/threaded"]


@pytest.mark.parametrize("name", ["heat_equation", "kruskal", "split_step", "asian_option", "viterbi"])
def test_workloads(acc, name):
    workload = WORKLOADS[name]
    inputs, compiled = workload.inputs("tiny"), jl.function(workload.function, strict=True, device=acc)
    with jl.counting() as counts:
        checked_call(compiled, inputs, Reference(workload.function, inputs))
    assert counts["transfer/count"]


def test_inputs_and_views_come_back_as_they_are(acc):
    def pick(x, swaps):
        x += 1
        a, b = x, x[::-1] * 2
        for _ in range(swaps):
            a, b = b + 0, a
        return x, x[1:], a, b, b[::2]

    x = np.arange(6.0)
    same, view, new, old, part = run(pick, x, 1, device=acc)[0]
    assert same is x is old and view.base is x and part.base is x and new.flags.owndata
    np.testing.assert_array_equal(x, np.arange(1.0, 7))


def test_overlapping_inputs_share_their_memory_on_the_device_too(acc):
    def mix(a, b):
        a += 1
        b *= a

    for parts in (lambda x: (x[:-1], x[1:]), lambda x: (x, x), lambda x: (x[::2], x[:4][::-1])):
        x, expected = np.arange(8.0), np.arange(8.0)
        mix(*parts(expected))
        run(mix, *parts(x), device=acc)
        np.testing.assert_array_equal(x, expected)


def test_a_view_of_a_read_only_input_stays_read_only(acc):
    def shift(a, b):
        a += 1
        return a[1:], b[1:]

    x = np.arange(6.0)
    own, locked = run(shift, x[1:], np.broadcast_to(x[:-1], 5), device=acc)[0]
    assert own.flags.writeable and not locked.flags.writeable and locked.tolist() == [2, 3, 4, 5]


def test_writes_before_an_error_are_copied_back(acc):
    def fail(x, at):
        for i in range(at):
            x += 1
            x[i] = 0

    agree(fail, (np.ones(3), 2), (np.ones(3), 5), device=acc)


def test_each_kind_of_warning_comes_once_for_all_pieces(acc):
    def divide(x):
        with np.errstate(over="ignore"):
            return 1 / np.sort(1 / x * 0 + x) + np.sort(x) * 1e308

    with warnings.catch_warnings(record=True, action="always") as caught:
        run(lambda x: 1 / x + 1 / np.sort(x * 2), np.zeros(3), device=acc)
        run(divide, np.full(3, 10.0), device=acc)
    assert len(caught) == (not acc.startswith("gpu"))


def test_a_big_integer_passes_from_piece_to_piece(acc):
    def grow(x, n):
        big = n * n
        x = np.sort(x * 2)
        return (x + 1) * float(big - n), big

    agree(grow, (np.ones(3), 3), (np.ones(3), 2**40), device=acc)


def test_a_list_sees_later_writes_to_its_arrays(acc):
    def history(x, n):
        kept = []
        for _ in range(n):
            y = x * 2
            kept.append(y)
            y += 1
            x = y - 3
        return kept, np.stack(kept)

    agree(history, (np.ones(3), 4), device=acc)


def test_a_cell_keeps_its_assignments_after_an_error(acc):
    with jl.device(acc), jl.counting() as counts:
        cell_agrees("for i in range(9):\n    u = u * 2\n    v = u[1:]\n    w = v[i]\n", u=np.ones(5))
    assert counts["transfer/count"] == 2


def test_an_interrupted_cell_gets_its_arrays_back(acc):
    space = {"np": np, "u": np.zeros(50), "v": np.zeros(50), "started": np.zeros(1)}
    ended = threading.Event()

    def interrupt():
        """Python drops an interrupt that lands in a finalizer, so this tries again."""
        while not ended.wait(0.05):
            if space["started"][0]:
                signal.raise_signal(signal.SIGINT)
                ended.wait(10)

    with ExitStack() as stack, pytest.raises(KeyboardInterrupt), jl.options(device=acc, pins={3: "cpu"}):
        stack.callback(ended.set)
        threading.Thread(target=interrupt, daemon=True).start()
        run_cell("u += 1\nv = u * 2\nstarted[0] = 1\nwhile True:\n    u += 1\n    v = u * 2\n", space)
    assert space["u"][0] > 0 and 2 * space["u"][0] - space["v"][0] in (0, 2)


def test_a_loop_across_devices_holds_no_more_than_it_needs():
    def churn(x, n):
        for _ in range(n):
            x = np.sort(x + 1)
        return x

    compiled, x = jl.function(churn, strict=True, device="virtual:0"), np.ones(100_000)
    compiled(x, 2)
    tracemalloc.start()
    compiled(x, 40)
    left, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 7 * x.nbytes and left < 0.1 * x.nbytes


def test_op_by_op_a_fused_kernel_drops_each_temporary_after_its_last_use():
    compiled, x = (
        jl.function(lambda x: ((x + 1) * 2 - 3) / 4 + 5, strict=True, jit_compile=False),
        np.ones(100_000),
    )
    compiled(x)
    tracemalloc.start()
    compiled(x)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 2.5 * x.nbytes


def branches(a, b):
    left = a @ a
    right = b @ b
    return left + right


A, B = np.random.default_rng(0).integers(0, 9, (2, 300, 300)).astype(float)


def workers():
    return [thread for thread in threading.enumerate() if thread.name.startswith("jitlens-partition")]


def test_heavy_branches_on_two_devices_use_threads(acc, monkeypatch):
    monkeypatch.setattr(threaded, "HEAVY", 1e-7)
    result, plan, counts = run(branches, A, B, device="cpu", pins={line_of(branches, "a @ a"): acc})
    np.testing.assert_array_equal(result, branches(A, B))
    assert counts["run/async"] == counts["executor/threaded"] == 1 and "run/sync" not in counts
    assert counts["transfer/count"] == 2 and not workers()
    both = threading.Barrier(2, timeout=20)  # it breaks unless the two branches are under way at once
    plan.run(
        [A, B],
        observe=lambda e: e.kind == "partition" and e.line < line_of(branches, "return") and both.wait(),
    )


def test_light_or_dependent_pieces_need_no_threads(acc):
    def chain(a):
        left = a @ a
        return left @ left

    assert run(branches, A[:9, :9], B[:9, :9], pins={line_of(branches, "a @ a"): acc})[2]["run/sync"]
    assert run(chain, A, device="cpu", pins={line_of(chain, "a @ a"): acc})[2]["run/sync"]


@pytest.mark.parametrize(("threads", "executor"), [(1, "single_threaded"), (2, "threaded")])
def test_a_session_bounds_the_threads(threads, executor):
    with jl.Graph() as graph:
        a, b = jl.placeholder(A.shape), jl.placeholder(B.shape)
        total = branches(a, b)
    with jl.Session(graph, inter_op_threads=threads) as session, jl.counting() as counts:
        np.testing.assert_array_equal(session.run(total, {a: A, b: B}), branches(A, B))
    assert counts[f"executor/{executor}"] == 1


def test_an_error_in_one_partition_reaches_the_caller_and_stops_later_writes(acc, monkeypatch):
    def solve(a, b, out):
        left = np.linalg.inv(a)
        right = b @ b
        out[...] = left + right

    monkeypatch.setattr(threaded, "HEAVY", 1e-7)
    options = {"device": acc, "pins": {line_of(solve, "inv"): "cpu", line_of(solve, "out[...]"): "cpu"}}
    compiled, out = jl.function(solve, strict=True, **options), np.ones_like(B)
    with jl.counting() as counts, pytest.raises(np.linalg.LinAlgError):
        compiled(np.zeros((300, 300)), B, out)
    assert counts["run/async"] == 1 and (out == 1).all() and not workers()
    compiled(np.eye(300), B, out)
    np.testing.assert_array_equal(out, np.eye(300) + B @ B)
