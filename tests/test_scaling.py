"""Compiled functions under Dask, joblib and multiprocessing, and with pandas and xarray."""

import os
import subprocess
import sys
import time

import dask.array as da
import joblib
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from dask.base import tokenize
from distributed import Client, LocalCluster, wait

import jitlens as jl
from test_pickling import notebook

FIELD = np.random.default_rng(0).random((96, 80))
CELL = """
import os, time
RATE = 0.2
def laplacian(u):
    return u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:] - 4 * u[1:-1, 1:-1]
def diffuse(u, steps=2):
    u = u.copy()
    for _ in range(steps):
        u[1:-1, 1:-1] += RATE * laplacian(u)
    return u
fast = jl.function(diffuse, strict=True)

@jl.function(strict=True)
def labelled(x, block_id=None):
    return x * 2 + block_id[0]

@jl.outside(result=lambda x: x)
def in_order(x):
    return np.array([sorted(row) for row in x])

@jl.function(strict=True)
def ranked(x):
    return in_order(x * 2) + 1

def stalling(u, folder, block_id=None):
    if block_id == (2, 1) and not (folder / "stalled").exists():
        (folder / "pid").write_text(str(os.getpid()))
        (folder / "pid").rename(folder / "stalled")
        time.sleep(120)
    return fast(u)

def report(function):
    from jitlens.cpu import machine
    from jitlens.runtime.variant import Variant
    import gc
    function(np.ones((20, 20)))
    return os.getpid(), machine.available_threads(), sum(type(x) is Variant for x in gc.get_objects())
"""


@pytest.fixture(scope="module")
def cell():
    return notebook(CELL)


@pytest.fixture(scope="module")
def client():
    settings = {"n_workers": 2, "threads_per_worker": 2, "host": "127.0.0.1", "dashboard_address": None}
    with LocalCluster(**settings, scheduler_kwargs={"dashboard_address": "127.0.0.1:0"}) as cluster:
        with Client(cluster) as client:
            yield client


def in_chunks(function, **more):
    chunks = da.from_array(FIELD, chunks=(24, 20))
    return chunks.map_overlap(function, depth=2, boundary="none", meta=FIELD[:0, :0], **more)


def test_workers_compile_once_and_take_one_core_each(client, cell):
    tasks = [
        client.submit(cell["report"], cell["fast"], pure=False, workers=w) for w in [*client.nthreads()] * 4
    ]
    reports = set(client.gather(tasks))
    assert len(reports) == 2 and {report[1:] for report in reports} == {(1, 1)}


@pytest.mark.parametrize("scheduler", ["cluster", "threads"])
def test_map_overlap_and_map_blocks(client, cell, scheduler):
    where = {"scheduler": client if scheduler == "cluster" else scheduler}
    assert np.array_equal(in_chunks(cell["fast"]).compute(**where), cell["diffuse"](FIELD))
    found = da.from_array(FIELD, chunks=(48, 80)).map_blocks(cell["labelled"], dtype=float)
    assert found.name.startswith("labelled")
    assert np.array_equal(found.compute(**where), FIELD * 2 + (np.arange(96) >= 48)[:, None])


def test_outside_functions_on_the_cluster(client, cell):
    rows = da.from_array(FIELD, chunks=(24, 80))
    assert np.array_equal(rows.map_blocks(cell["ranked"], meta=rows).compute(), np.sort(FIELD * 2) + 1)
    assert np.array_equal(rows.map_blocks(cell["in_order"], meta=rows).compute(), np.sort(FIELD))


def test_a_worker_that_dies_midway_changes_nothing(client, cell, tmp_path):
    result = in_chunks(cell["stalling"], folder=tmp_path).persist()
    deadline = time.monotonic() + 100
    while not (tmp_path / "stalled").exists() and time.monotonic() < deadline:
        time.sleep(0.02)
    pid = int((tmp_path / "stalled").read_text())
    [nanny] = [nanny for nanny in client.cluster.workers.values() if nanny.pid == pid]
    client.sync(nanny.process.process.kill)
    wait(result, timeout=100)
    assert np.array_equal(result.compute(), cell["diffuse"](FIELD))
    assert pid not in client.run(os.getpid).values()


def test_dask_tells_functions_apart_by_code_state_and_options():
    def make(gain, **options):
        return jl.function(lambda x: x * gain + 1, **options)

    first = make(2.0)
    before = tokenize(first, ensure_deterministic=True)
    first(FIELD)
    assert before == tokenize(first) == tokenize(make(2.0))
    assert len({before, tokenize(make(3.0)), tokenize(make(2.0, fast_math=True))}) == 3


def test_joblib(cell, tmp_path):
    with joblib.Parallel(2, batch_size=1) as parallel:
        results = parallel(joblib.delayed(cell["fast"])(FIELD, steps) for steps in (1, 2, 3))
        reports = parallel(joblib.delayed(cell["report"])(cell["fast"]) for _ in range(6))
    joblib.externals.loky.get_reusable_executor().shutdown()
    assert np.array_equal(results, [cell["diffuse"](FIELD, steps) for steps in (1, 2, 3)])
    assert all(threads <= max(joblib.cpu_count() // 2, 1) and count <= 2 for _, threads, count in reports)
    cached = joblib.Memory(tmp_path, verbose=0).cache(normalized)
    assert np.array_equal(cached(FIELD), normalized(FIELD)) and cached.check_call_in_cache(FIELD)


POOL = """
import multiprocessing, sys, threading, numpy as np, jitlens as jl
from jitlens.cpu import machine
GAIN, LOCK = 1.0, threading.Lock()
def start(gain):
    global GAIN
    GAIN = gain
@jl.function(strict=True)
def scale(x):
    return x * GAIN + (LOCK is not None)
def make(shift):
    return jl.function(lambda x: x * x + shift, strict=True)
if __name__ == "__main__":
    x = np.ones(300_000)
    scale(x)
    with multiprocessing.get_context(sys.argv[1]).Pool(1, start, (3.0,)) as pool:
        assert np.array_equal(pool.apply(scale, (x,)), x * 4)
        assert np.array_equal(pool.map(make(2.0), [x, x], 1), [x * 3] * 2)
        assert pool.apply(machine.available_threads) == 1
"""


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_a_scripts_pool(method, tmp_path):
    (script := tmp_path / "pool.py").write_text(POOL)
    environment = {name: value for name, value in os.environ.items() if name != "OMP_NUM_THREADS"}
    subprocess.run([sys.executable, script, method], check=True, timeout=120, env=environment)


NOTEBOOK_POOL = """
import linecache, multiprocessing, sys, numpy as np, jitlens as jl
text = "@jl.function(strict=True)\\ndef square(x):\\n    return x * x + 1\\n"
linecache.cache["<cell>"] = len(text), None, text.splitlines(True), "<cell>"
exec(compile(text, "<cell>", "exec"))
for method in ("fork", "spawn"):
    with multiprocessing.get_context(method).Pool(1) as pool:
        assert pool.apply(square, (np.arange(3.0),)).tolist() == [1, 2, 5]
"""


def test_a_notebooks_pool():
    subprocess.run([sys.executable, "-c", NOTEBOOK_POOL], check=True, timeout=120)


@jl.function
def normalized(x):
    centred = x - x.mean(axis=0)
    return np.sqrt(centred * centred + 1) / x.std()


def pandas_objects():
    frame = pd.DataFrame(FIELD[:6, :3], columns=list("abc"), index=list("uvwxyz"))
    frame.iloc[1, 1] = np.nan
    return frame, frame["b"], frame["b"].astype("Float64"), frame.assign(a=range(6))


@pytest.mark.parametrize("thing", pandas_objects(), ids=["frame", "series", "nullable", "mixed"])
def test_pandas_objects_keep_their_own_meaning(thing):
    same = pd.testing.assert_frame_equal if thing.ndim == 2 else pd.testing.assert_series_equal
    for _ in range(2):
        same(normalized(thing), normalized.__wrapped__(thing), check_exact=True)
        same(thing.pipe(normalized), normalized.__wrapped__(thing), check_exact=True)
        assert not jl.trace(normalized, FIELD).python_lines


def test_array_work_inside_pandas_code_compiles():
    def enrich(frame):
        a, b = frame["a"].to_numpy(), frame["c"].values
        size = np.sqrt(a * a + b * b) * 2 + a
        frame["size"] = size
        frame.loc[frame.a > 0.5, "c"] *= 2
        return frame["a"] + frame["c"][::-1], frame.groupby(frame.a > 0.5).transform(normalized)

    plain, own = pandas_objects()[0], pandas_objects()[0]
    expected, trace = enrich(plain), jl.trace(enrich, own)
    pd.testing.assert_frame_equal(own, plain, check_exact=True)
    pd.testing.assert_series_equal(trace.result[0], expected[0], check_exact=True)
    pd.testing.assert_frame_equal(trace.result[1], expected[1], check_exact=True)
    assert trace.regions


def test_xarray(client):
    def spread(x):
        return (x.max(axis=-1) - x.min(axis=-1)) * 2

    data = xr.DataArray(FIELD, dims=("y", "x"), coords={"x": np.arange(80)}, attrs={"unit": "K"})
    xr.testing.assert_identical(normalized(data), normalized.__wrapped__(data))
    expected, compiled = (
        xr.apply_ufunc(spread, data, input_core_dims=[["y"]]),
        jl.function(spread, strict=True),
    )
    for given, how in [(data, {}), (data, {"vectorize": True}), (data.chunk(x=20), {"dask": "parallelized"})]:
        found = xr.apply_ufunc(compiled, given, input_core_dims=[["y"]], **how)
        xr.testing.assert_identical(found.compute(), expected)
