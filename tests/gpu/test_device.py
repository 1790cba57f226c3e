"""The GPU as a device: transfers, CuPy's arrays, prefetching, and what happens without one."""

import sys
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import pytest

import jitlens as jl
from jitlens.cuda import baseline, driver
from jitlens.placement import devices

from . import emulation
from .agreement import numbers, on_gpu

LAYOUTS = {
    "C": lambda a: a,
    "transposed": lambda a: a.transpose(1, 2, 0),
    "strided": lambda a: a[::-1, 1:, ::2],
    "no axes": lambda a: a[0, 0, 0, ...],
    "empty": lambda a: a[:, :0],
}


@pytest.fixture
def fresh_names():
    devices.resolve.cache_clear()


def test_without_cupy_the_error_says_what_to_install(monkeypatch, fresh_names):
    monkeypatch.setitem(sys.modules, "cupy", None)
    assert "gpu:0" not in jl.devices()
    with pytest.raises(ValueError, match=r"needs CuPy: pip install .*cuda13.*cuda12"):
        jl.device("gpu")
    assert "__global__" in jl.trace(lambda a: a + 1, np.zeros(3)).ir("cuda")


def test_without_a_gpu_the_error_says_what_to_install(gpu, monkeypatch, fresh_names):
    with pytest.raises(ValueError, match="The devices are: .*gpu:0"):
        jl.device("gpu:99")
    monkeypatch.setattr(gpu.cuda, "is_available", lambda: False)
    with pytest.raises(ValueError, match="finds no GPU. Install NVIDIA's driver"):
        jl.device("cuda:0")


@pytest.mark.parametrize("layout", LAYOUTS.values(), ids=LAYOUTS)
def test_transfers_of_any_layout(layout, gpu):
    device, array = devices.named("gpu:0"), layout(numbers((3, 4, 5)))
    back = device.download(device.upload(array))
    np.testing.assert_array_equal(back, array, strict=True)
    assert back.flags.owndata and (not array.size or back.strides == np.array(array).strides)
    target = layout(np.zeros((3, 4, 5)))
    device.download(device.upload(array, layout(gpu.zeros((3, 4, 5)))), target)
    np.testing.assert_array_equal(target, array)


def test_cupy_arrays_run_on_the_gpu_by_themselves(gpu):
    @jl.function(strict=True)
    def step(u, v):
        u[1:] += gpu.sqrt(abs(v[:-1]))
        return u, u[::2], np.maximum(u, v) + gpu.ones(len(u)), u.max()

    u, v = numbers(9), numbers(9, seed=1)
    ours, other = gpu.asarray(u), gpu.asarray(v)
    with jl.counting() as counted:
        results = step(ours, other)
    u[1:] += np.sqrt(abs(v[:-1]))
    assert all(type(result) is gpu.ndarray for result in results) and not counted["transfer/count"]
    assert results[0] is ours and gpu.may_share_memory(results[1], ours)
    np.testing.assert_equal([r.get() for r in results], [u, u[::2], np.maximum(u, v) + 1, u.max()])


def test_overlapping_cupy_arrays(gpu):
    def add(a, b):
        a += b

    compiled, theirs = jl.function(add, strict=True), numbers(700)
    ours = gpu.asarray(theirs)
    compiled(gpu.zeros(699), gpu.zeros(699))
    compiled(ours[1:], ours[:-1])
    add(theirs[1:], theirs[:-1])
    np.testing.assert_array_equal(ours.get(), theirs)


def test_work_goes_to_the_current_stream(gpu):
    double, a = jl.function(lambda a: a + a, strict=True), numbers(700)
    with gpu.cuda.Stream(non_blocking=True):
        np.testing.assert_array_equal(double(gpu.asarray(a) + 1).get(), 2 * (a + 1))


def test_threads_can_share_a_function(gpu):
    def decay(u):
        for _ in range(40):
            u = u * 0.5 + 1
        return u

    arrays = [numbers(33, seed=seed) for seed in range(8)]
    with ThreadPoolExecutor(4) as pool:
        np.testing.assert_equal(list(pool.map(on_gpu(decay), arrays)), list(map(decay, arrays)))


def test_uploads_ahead_are_pinned_and_safe_to_use(gpu):
    arrays, before = [numbers(50, seed=seed) for seed in range(4)], emulation.cuda.counts["pinned uploads"]
    with ThreadPoolExecutor(1) as producer:
        taken = [take() for take in producer.map(devices.named("gpu:0").upload_ahead, arrays)]
    np.testing.assert_equal([array.get() for array in taken], arrays)
    assert gpu is not emulation.cupy or emulation.cuda.counts["pinned uploads"] == before + 4


def test_a_cell_runs_on_the_gpu(gpu):
    from jitlens.records.recorder import record_cell

    source = "for step in range(50):\n    u = u * 0.5 + step\n    peak = u.max()\n"
    theirs, ours = ({"u": numbers(33)} for _ in range(2))
    exec(source, theirs)
    trace = record_cell(source, "<cell>", ours, {"device": "gpu:0"}, snapshots=False)
    assert not trace.python_lines and any(p.device == "gpu:0" for p in trace.placements)
    for name in ("u", "step", "peak"):
        assert type(ours[name]) is type(theirs[name]) and np.array_equal(ours[name], theirs[name])


WEIGHTS = np.arange(3.0)


def weighted(a):
    return a * WEIGHTS + np.ones(3)


def test_the_baseline_runs_the_same_code_on_plain_cupy(gpu):
    a = numbers(3)
    result = baseline.prepared(partial(lambda a: weighted(a), a), "gpu:0")()
    np.testing.assert_array_equal(result.get(), weighted(a))
    names = {"np": np, "a": a}
    baseline.prepared(partial(exec, compile("a += np.ones(3)", "<cell>", "exec"), names), "gpu:0")()
    assert names["np"] is np and np.array_equal(a, numbers(3))


def test_the_source_of_several_regions_is_one_unit_that_nvrtc_compiles(nvrtc):
    def two_regions(größe):
        int = np.exp(größe) * 2
        print(end="")
        return np.sort(int).sum(axis=0) + int @ int

    trace = jl.trace(two_regions, numbers((40, 40)))
    assert len(trace.regions) > 1 and "#include" not in trace.ir("cuda")
    assert driver.compile_source(nvrtc, trace.ir("cuda"), "90", False).startswith(b"\x7fELF")


def test_eager_ops_keep_numpys_meaning_where_cupy_does_not(gpu):
    tiny = np.float32([[1e-44, 2e-39, 1], [3, 4, 5]])
    with jl.device("gpu:0"):
        t, k = jl.constant(tiny), jl.constant([0, 3, -1])
        results = t + t, t * 0.5, t.T / t[:, 0], t > 0, np.maximum.accumulate(t), t[k % 2, 1:], k**2
    assert {result.device for result in results} == {"gpu:0"}
    with np.errstate(over="ignore"):
        expected = tiny + tiny, tiny * 0.5, tiny.T / tiny[:, 0], tiny > 0, np.maximum.accumulate(tiny)
    np.testing.assert_equal([r.numpy() for r in results], [*expected, tiny[[0, 1, 1], 1:], [0, 9, 1]])
    for wrong in (
        lambda: t[:, k],
        lambda: t[[0, -3]],
        lambda: np.take(t, k * 2),
        lambda: np.take(t, k, axis=1),
    ):
        with pytest.raises(IndexError, match="out of bounds"):
            wrong()
    with pytest.raises(ValueError, match="negative integer powers"):
        k**k


def test_each_cupy_argument_is_its_own_input(gpu):
    arrays = [numbers(shape, seed=at) for at, shape in enumerate([(3, 4), 4, 3, 3, 3, 3])]
    combine = jl.function(lambda a, x, *rest: a @ x + sum(rest), strict=True)
    expected = arrays[0] @ arrays[1] + sum(arrays[2:])
    np.testing.assert_allclose(combine(*map(gpu.asarray, arrays)).get(), expected)
