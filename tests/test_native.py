"""The native code generator: kernel edges, sums, threads, buffers and other processors."""

import dataclasses
import gc
import os
import pickle
import threading
import time
import tracemalloc
import warnings

import llvmlite.binding as llvm
import numpy as np
import pytest

import jitlens as jl
from jitlens.cpu import abi, machine
from jitlens.records.recorder import record_cell

RNG = np.random.default_rng(5)


def whole_numbers(*shape, dtype=float):
    """Sums of these are exact in any order."""
    return RNG.integers(-9, 10, shape).astype(dtype)


def assert_same(fn, *args, **options):
    trace = jl.trace(jl.function(fn, strict=True, **options), *(np.copy(a) for a in args))
    assert all(region.is_native for region in trace.regions)
    expected = fn(*(np.copy(a) for a in args))
    for got, want in zip(trace.result, expected, strict=True):
        np.testing.assert_array_equal(got, want, strict=True)
    return trace


def test_the_assumed_struct_layouts_hold_here():
    assert abi.holds()


def kernels(a, b):
    return (
        a * b + a[::-1],
        a[:, ::2] - b[:, ::2],
        (a * b).sum(),
        (a + b).sum(axis=0),
        (a - b).max(axis=1),
        a @ b[0],
        b[:, 0] @ a,
        np.roll(a, 1, 1) + np.roll(b, -2, 0) + np.roll(np.roll(a, 3, 1), -1, 1),
        (np.roll(a, 2, 1)[:, ::-1] * b).sum(axis=1),
        np.cumsum(a, axis=1),
        np.cumsum(a, axis=0),
    )


@pytest.mark.parametrize("shape", [(3, 5), (67, 131), (9, 4099), (5000, 3)])
@pytest.mark.parametrize("dtype", [np.float32, np.int64])
def test_kernels_at_sizes_that_fit_no_vector_or_block(shape, dtype):
    assert_same(kernels, whole_numbers(*shape, dtype=dtype), whole_numbers(*shape, dtype=dtype))


def test_kernels_with_dynamic_sizes():
    compiled = jl.function(kernels, strict=True)
    for shape in [(9, 12), (10, 17), (1, 1), (2, 3), (300, 301), (4, 9001), (7000, 2)]:
        a, b = whole_numbers(*shape), whole_numbers(*shape)
        for got, want in zip(compiled(a, b), kernels(a, b), strict=True):
            np.testing.assert_array_equal(got, want, strict=True)


@pytest.mark.parametrize("vector_bytes", [16, 64])
def test_other_vector_widths(vector_bytes, monkeypatch):
    host = dataclasses.replace(machine.host(), vector_bytes=vector_bytes)
    monkeypatch.setattr(machine, "host", lambda: host)
    trace = assert_same(kernels, whole_numbers(37, 203), whole_numbers(37, 203))
    assert f"<{vector_bytes // 8} x double>" in trace.ir("llvm")


@pytest.mark.parametrize("target", [("aarch64-linux-gnu", "generic"), ("x86_64-linux-gnu", "skylake-avx512")])
def test_the_code_compiles_for_other_processors(target):
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    a = whole_numbers(37, 203)
    module = jl.function(kernels).lower(a, a + 1).regions[0].variant.code.module
    other = llvm.Target.from_triple(target[0]).create_target_machine(target[1])
    assert other.emit_object(llvm.parse_assembly(str(module))).startswith(b"\x7fELF")


@pytest.mark.parametrize("options", [{}, {"vectorize": False}, {"fusion": False}])
def test_long_sums_stay_within_the_pairwise_bound(options):
    def sums(x):
        return x.sum(), x[:, :2].sum(), x.reshape(2, -1).sum(axis=1)[0] * 2

    x = np.full((400_000, 4), 0.1, np.float32)
    exact = float(x[0, 0]) * x.size
    total, half, doubled = jl.function(sums, strict=True, **options)(x)
    np.testing.assert_allclose([total, half * 2, doubled], exact, rtol=16 * np.finfo(np.float32).eps)


def test_short_sums_have_numpys_bits():
    assert_same(
        lambda a, b, c: (a.sum(), b.sum(axis=1), c.sum(axis=0)),
        *map(RNG.normal, [0] * 3, [1] * 3, [101, (9, 37), (500, 7)]),
    )


def test_window_loops_fuse_into_one_kernel():
    def blur(image, weights):
        out = np.zeros((98, 98))
        for i in range(3):
            for j in range(3):
                out += weights[i, j] * image[i : i + 98, j : j + 98]
        return (out,)

    args = RNG.random((100, 100)), RNG.random((3, 3))
    assert assert_same(blur, *args).ir("loops").count("kernel ") == 1
    assert "for %i" in assert_same(blur, *args, unrolling=False).ir()
    assert "assign" in assert_same(blur, *args, renaming=False).ir()


def test_a_temporary_with_a_live_view_is_still_updated_in_place():
    def fn(x):
        t = x * 2.0
        head = t[:3]
        t += 1.0
        return t, head

    assert "assign" in assert_same(fn, RNG.random(9)).ir()


def test_a_broadcast_row_is_read_before_it_is_overwritten():
    def fn(a):
        for k in range(len(a)):
            a[...] = a - a[k] + a[:, k, None]
        return (a,)

    assert_same(fn, whole_numbers(20, 20) / 8)


def test_a_mask_that_changes_is_searched_again():
    def fn(x):
        mask = x > 0
        first = x[mask]
        mask[:5] = True
        return first, x[mask]

    assert_same(fn, whole_numbers(30))


def test_a_warning_raised_on_a_worker_thread_arrives_once():
    compiled = jl.function(lambda x: np.exp(1.0 / x), strict=True, threads=2)
    x = np.ones(400_000)
    x[-1] = 0
    for _ in range(5):
        with warnings.catch_warnings(record=True, action="always") as seen:
            compiled(x)
            compiled(x + 1)
        assert [str(w.message)[:14] for w in seen] == ["divide by zero"]


def test_idle_workers_go_to_sleep():
    jl.function(lambda x: np.exp(x), strict=True, threads=2)(np.ones(400_000))
    if not os.path.isdir("/proc/self/task"):
        pytest.skip("needs Linux to see the threads")

    def running():
        stats = [open(f"/proc/self/task/{task}/stat").read() for task in os.listdir("/proc/self/task")]
        return sum(stat.rpartition(")")[2].split()[0] == "R" for stat in stats)

    for _ in range(400):
        time.sleep(0.01)
        if running() == 1:
            break
    assert running() == 1


def test_results_behave_like_arrays_from_numpy():
    result, view = jl.function(lambda x: ((y := x + 1.0), y[1:]), strict=True)(np.arange(5.0))
    assert result.flags.owndata and view.base is result
    del view
    result.resize(100_000, refcheck=False)
    assert list(result[:6]) == [1, 2, 3, 4, 5, 0]
    assert np.array_equal(pickle.loads(pickle.dumps(result)), result)


def test_a_view_outlives_the_temporary_behind_it():
    compiled = jl.function(lambda x: (x * 2.0)[::2], strict=True)
    view = compiled(np.arange(6.0))
    compiled(np.zeros(6))
    gc.collect()
    assert list(view) == [0, 4, 8]


def test_a_loop_recycles_its_buffers_and_an_error_leaks_none():
    def fn(x, where):
        for i in where:
            x = np.roll(x, 1) + x[i]
        return x

    compiled, x = jl.function(fn, strict=True), np.zeros(100_000)
    fine, bad = np.zeros(50, int), np.r_[np.zeros(49, int), len(x)]
    compiled(x, fine)
    tracemalloc.start()
    compiled(x, fine)
    with pytest.raises(IndexError):
        compiled(x, bad)
    left, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 2.2 * x.nbytes and left < 0.1 * x.nbytes


def test_an_allocation_that_fails_is_a_memory_error():
    compiled = jl.function(lambda x: np.ones(int(x[0])), strict=True)
    assert len(compiled(np.array([3]))) == 3
    with pytest.raises(MemoryError):
        compiled(np.array([2**55]))


def test_two_names_for_one_view_are_one_object():
    namespace = {"a": np.zeros(4)}
    trace = record_cell("b = a[1:]\nc = b\nd = a * 2 + 1\n", "<cell>", namespace, {"strict": True})
    assert len(trace.regions) == 1 and namespace["b"] is namespace["c"]


def test_transposing_counting_and_stopping_early():
    def fn(a, flags):
        return (
            a + a.T,
            (a > 0).sum(),
            (a > 0).sum(axis=1),
            flags.any(),
            flags.all(),
            (~flags).any(),
            (a > 99).any(),
        )

    for flags in (np.zeros(70_001, bool), np.ones(70_001, bool), np.arange(70_001) == 70_000):
        assert_same(fn, whole_numbers(301, 301), flags)


def test_large_zeros_are_clean_on_every_trip():
    def fn(sizes):
        total = 0.0
        for n in sizes:
            z = np.zeros(n)
            total += z.sum()
            z[::3] = 1.0
            total += z.sum()
        return (total,)

    assert_same(fn, np.array([600_000, 600_000, 100, 100, 0, 700_000]))


def test_fast_math_stays_close():
    def fn(x):
        return x**3 * 0.5 + x**-1.5 + x**12 / 3.0 - x / x.sum()

    x = RNG.random(1000) + 1
    trace = jl.trace(jl.function(fn, strict=True, fast_math=True), x)
    assert "power" not in trace.ir() and "fma" in trace.ir("loops")
    np.testing.assert_allclose(trace.result, fn(x), rtol=1e-14)


def test_independent_scalar_loops_become_array_ops():
    def fn(a, b, c):
        n = len(a)
        for i in range(n):
            for k in range(n):
                for j in range(i, n):
                    c[i, j] += a[i, k] * b[k, j] + (2 * j - k)
        for j in range(n):
            a[0, j], b[1, j] = b[1, j], np.sqrt(abs(a[0, j]))
        return a, b, c

    args = [whole_numbers(21, 21) for _ in range(3)]
    assert "store" not in assert_same(fn, *args).ir()
    assert "store" in assert_same(fn, *args, array_loops=False).ir()


def test_dependent_scalar_loops_stay_loops():
    def fn(a, b):
        for i in range(1, len(a)):
            a[i] += a[i - 1]
        for i in range(len(b)):
            b[i] = b[len(b) - 1 - i] + b[3]
        return a, b

    assert assert_same(fn, whole_numbers(40), whole_numbers(40)).ir().count("store") == 2


@pytest.mark.parametrize("dtype", [float, complex])
def test_linear_systems_use_lapack_and_fail_as_numpy_does(dtype):
    def fn(a, b):
        return (
            np.linalg.inv(a.T),
            np.linalg.solve(a, b),
            np.linalg.solve(a, b[::-1, 1]),
            np.linalg.cholesky(a),
        )

    a, b = (RNG.random((5, 5)) + 5 * np.eye(5)).astype(dtype), RNG.random((5, 3)).astype(dtype)
    assert assert_same(fn, a, b).ir().count("lapack") == 4
    compiled = jl.function(fn, strict=True)
    for bad, message in ((0 * a, "Singular"), (-a, "positive definite"), (a[:4], "square")):
        with pytest.raises(np.linalg.LinAlgError, match=message):
            compiled(bad, b)
    assert compiled(a[:0, :0], b[:0])[1].shape == (0, 3)


@pytest.mark.parametrize("native", [True, False])
def test_one_dimensional_overlaps_come_out_as_in_numpy(native):
    def fn(a, b, c):
        a[:-1:2] = a[:4]
        b[:4] = b[1::2]
        c[2, :] = c[:, 1]
        return a, b, c

    args = np.arange(9.0), np.arange(9), np.arange(16.0).reshape(4, 4)
    got = jl.function(fn, strict=True, jit_compile=native)(*(x.copy() for x in args))
    np.testing.assert_equal(got, fn(*args))


def test_einsum_follows_the_order_of_its_operands():
    def fn(t, w):
        return np.einsum("...j,j", t, w), np.einsum("ijk->ji", t), np.einsum("ijk,k->kij", t, w)

    for t in (whole_numbers(2, 3, 5), np.asfortranarray(whole_numbers(2, 3, 5))):
        got, want = (f(t, np.ones(5)) for f in (jl.function(fn, strict=True), fn))
        assert [x.strides for x in got] == [x.strides for x in want]
        np.testing.assert_equal(got, want)


def test_an_empty_array_gives_no_warning():
    compiled = jl.function(lambda a: a.T // 0, strict=True)
    with warnings.catch_warnings(action="error"):
        assert compiled(np.ones((0, 3), int)).shape == (3, 0)
    with pytest.warns(RuntimeWarning, match="divide by zero"):
        assert not compiled(np.ones((40, 3), int)).any()


@pytest.mark.parametrize("make", [np.random.default_rng, np.random.RandomState])
def test_draws_wait_for_a_thread_that_fills_an_array(make):
    @jl.function(strict=True)
    def draw(rng, out):
        for at in range(len(out)):
            out[at] = rng.random()

    rng, drawn = make(0), np.empty((2, 1_000_000))
    draw(make(0), drawn[0])
    other = threading.Thread(target=lambda: np.copyto(drawn[1], rng.random(drawn.shape[1])))
    other.start()
    draw(rng, drawn[0])
    other.join()
    assert np.array_equal(np.sort(drawn, axis=None), np.sort(make(0).random(drawn.size)))


@pytest.mark.skipif(not os.path.exists("/proc/self/statm"), reason="needs Linux to see the memory")
def test_a_freed_result_is_used_again_and_soon_given_back():
    def resident():
        with open("/proc/self/statm") as file:
            return int(file.read().split()[1]) * os.sysconf("SC_PAGE_SIZE")

    compiled, x = jl.function(lambda x: x + 1, strict=True), np.ones(6_000_000)
    kept, freed = compiled(x), compiled(x)
    address, before = freed.ctypes.data, resident()
    del freed
    again = compiled(kept)
    assert again.ctypes.data == address and (kept == 2).all() and (again == 3).all()
    del again
    for _ in range(500):
        if resident() < before - x.nbytes / 2:
            break
        time.sleep(0.01)
    assert resident() < before - x.nbytes / 2


@pytest.mark.parametrize(
    "dtype, length", [(np.float64, 3), (np.float32, 2), (np.uint8, 3), (np.int16, 4), (np.float32, 7)]
)
def test_short_rows(dtype, length):
    def fn(a, weights):
        sizes = (a * a).sum(axis=1, dtype=a.dtype)[:, None]
        return (
            a * weights + sizes,
            a / np.sqrt(sizes + 1.0),
            a[:, 0] + a[:, -1],
            a[:40, None] - a,
            (a > weights) & (sizes > 9),
        )

    assert_same(fn, abs(whole_numbers(1013, length)).astype(dtype), np.arange(length, dtype=dtype))


@pytest.mark.parametrize("dtype", [np.uint8, np.int16, np.float32, np.float64])
def test_transposing_in_registers(dtype):
    a = abs(whole_numbers(301, 263)).astype(dtype)
    assert_same(lambda a, b: (a.T.copy(), b + a.T * a[0, :, None]), a, a.T.copy())


@pytest.mark.parametrize("dtype", [np.int8, np.uint16, np.int32, np.uint32, np.int64, np.uint64])
def test_vectors_of_integers_divide_and_convert_exactly(dtype):
    info = np.iinfo(dtype)
    a, b = RNG.integers(info.min, info.max, (2, 4001), dtype, True)
    a[:2000] >>= info.bits // 3
    b = np.where(b == -1, 5, b >> RNG.integers(0, info.bits, 4001).astype(dtype)) | 2
    b[:1000] = b[:1000] % 100 + 2
    b[(a == info.min) | (np.arange(4001) == 4000)] = 7
    a[-2:], a[:500] = (info.max, info.min), a[:500] // b[:500] * b[:500]
    assert_same(lambda a, b: (a // b, a % b, np.fmod(a, b), a * 1.0, (a * 0.3).astype(np.int64)), a, b)


def test_the_first_extreme_is_found_wherever_it_is():
    def fn(a):
        return a.argmax(), a.argmin(), a[:-1].reshape(-1, 100).argmax(axis=1)

    compiled = jl.function(fn, strict=True, threads=3)
    for size in (70_001, 90_001):
        for at in (0, 37, size // 2, size - 1):
            for value in (20, np.nan):
                a = whole_numbers(size)
                a[[at, -1]] = value
                np.testing.assert_equal(compiled(a), fn(a))


def test_counts_on_threads_and_rows_that_are_scattered():
    def fn(places, table, rows):
        np.add.at(table, places, 2)
        sums = np.zeros((50, rows.shape[1]))
        np.add.at(sums, places[: len(rows)], rows)
        return np.bincount(places), table, sums

    args = RNG.integers(0, 50, 400_003), np.arange(50, dtype=np.int32), RNG.random((999, 19))
    assert "threads" in assert_same(fn, *args, threads=3).ir("loops")


def test_a_recurrence_sees_every_store():
    def fn(a, jumps):
        for i in range(1, len(a)):
            if jumps[i]:
                a[i - jumps[i]] = 0.5
            if jumps[i] != 2:
                a[i] = a[i - 1] * 0.5 + a[i]
        return (a,)

    assert_same(fn, RNG.random(200), RNG.integers(0, 4, 200))


@pytest.mark.parametrize("dtype", [np.complex64, np.complex128])
def test_complex_kernels(dtype):
    def fn(a, b, x):
        return a * b[::-1] + x, a @ b[0], b[:, 0] @ a, (a * x).sum(), a[:, :7].sum(axis=0), a[:, ::2] - 1j

    a, b = (whole_numbers(2, 37, 203) + 1j * whole_numbers(2, 37, 203)).astype(dtype)
    assert_same(fn, a, b, whole_numbers(203, dtype=a.real.dtype))


@pytest.mark.parametrize("channels", [1, 6, 16, 37])
def test_rows_of_totals_stay_in_registers_and_keep_numpys_order(channels):
    def fn(x, w):
        return (x[..., None] * w).sum(axis=(1, 2)), (x[..., None] + w).max(axis=(0, 1, 2))

    x, w = RNG.random((11, 9, 5), np.float32), RNG.random((9, 5, channels), np.float32)
    assert_same(fn, *((x, w) if channels > 1 else (x.round(), w.round())))


def test_large_results_go_past_the_caches(monkeypatch):
    monkeypatch.setattr("jitlens.cpu.kernels._UNCACHED", 1000)
    for shape in ((9, 1004), (37, 520)):
        trace = assert_same(
            lambda a: (a * 2, a + a[0], (a[1:] * 3).astype(np.int16), a * 1j), whole_numbers(*shape)
        )
        assert "nontemporal" in trace.ir("llvm")


def test_a_column_is_threaded_with_the_rows_around_it():
    def fn(a):
        for k in range(3):
            a[1:-1] = a[1:-1] * 0.5 + a[0] - k
            a[:, 0] = a[:, 1]
        return (a,)

    trace = assert_same(fn, whole_numbers(203, 301), threads=3)
    assert trace.ir("loops").count("threads") >= 2


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_picking_floats_without_a_branch_is_silent_about_nan(dtype):
    def fn(a, low, high):
        out = np.empty((len(a), 3), a.dtype)
        for i in range(1, len(a)):
            x = out[i - 1, 0] = min(a[i], a[i - 1])
            if x > high:
                x = high
            elif x <= low:
                x = -low
            out[i - 1, 1], out[i - 1, 2] = x, np.maximum(a[i], x)
        return (out[:-1],)

    a = RNG.choice([np.nan, np.inf, 0.0, -1.0, 0.5, 2.0, 0.25], 300).astype(dtype)
    with warnings.catch_warnings(action="error"):
        assert_same(lambda a, ends: fn(a, ends[0], ends[1]), a, np.array([0.25, 1], dtype))


@pytest.mark.parametrize("wanted, vector_bytes", [("native", 64), ("avx2", 32)])
def test_code_can_be_held_to_avx2(wanted, vector_bytes, monkeypatch):
    if not machine.host().machine.triple.startswith("x86"):
        pytest.skip("needs an x86 processor")
    names = "avx avx2 fma avx512f avx512vl".split()
    monkeypatch.setattr(llvm, "get_host_cpu_features", lambda: llvm.FeatureMap(dict.fromkeys(names, True)))
    monkeypatch.setattr(llvm, "get_host_cpu_name", lambda: "skylake-avx512")
    monkeypatch.setenv("JITLENS_CPU", wanted)
    host = machine.host.__wrapped__()
    monkeypatch.setattr(machine, "host", lambda: host)
    assembly = jl.function(lambda x: np.maximum(x * 2, 1)).lower(np.ones(9999)).ir("asm")
    assert host.vector_bytes == vector_bytes and ("zmm" in assembly or "%k1" in assembly) == (
        wanted == "native"
    )
