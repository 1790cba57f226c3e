"""Traces, replays and measurements."""

import gc
import itertools
import linecache
import math
import re
import sys
import textwrap
import time
import types
import weakref

import numpy as np
import pytest

import jitlens as jl
from jitlens.records import agreement, profile, recorder, replay
from jitlens.records.trace import STAGES

_names = (f"<cell {n}>" for n in itertools.count())


def run_cell(text, namespace=None, **keywords):
    text, file = textwrap.dedent(text).lstrip("\n"), next(_names)
    linecache.cache[file] = len(text), None, text.splitlines(True), file
    namespace = {"np": np, "jl": jl, "__name__": "cell"} if namespace is None else namespace
    return recorder.record_cell(text, file, namespace, {}, **keywords), namespace


def measure(trace):
    return trace.measure(0.005)


def state_of(thing, seen):
    """Everything that a replay might disturb, as something that can be compared."""
    if id(thing) in seen:
        return id(thing)
    seen[id(thing)] = thing
    if isinstance(thing, np.ndarray):
        return id(thing), thing.tobytes()
    if isinstance(thing, np.random.Generator):
        return repr(thing.bit_generator.state)
    if isinstance(thing, np.random.RandomState):
        return repr(thing.get_state()[1].tolist()), thing.get_state()[2:]
    if isinstance(thing, dict):
        return [(key, state_of(value, seen)) for key, value in thing.items() if key != "__builtins__"]
    if isinstance(thing, (list, tuple)):
        return [state_of(item, seen) for item in thing]
    if isinstance(thing, types.FunctionType):
        return state_of([[cell.cell_contents for cell in thing.__closure__ or ()], thing.__defaults__], seen)
    if isinstance(thing, type) and thing.__module__ == "cell":
        return state_of(dict(vars(thing)), seen)
    is_users = type(thing).__module__ == "cell" or getattr(thing, "__name__", "") == "mine"
    if is_users or isinstance(thing, types.SimpleNamespace):
        slots = [getattr(thing, name) for name in getattr(thing, "__slots__", ())]
        return state_of([slots, getattr(thing, "__dict__", None)], seen)
    return id(thing)


def everything(namespace):
    return state_of([namespace, np.random.mtrand._rand], {})


SETUP = """
import types
u = np.linspace(0.0, 1.0, 4000)
grid = np.arange(1200.0).reshape(30, 40)
rng = np.random.default_rng(1)
"""
CELLS = {
    "write in a loop": ("", "for _ in range(5):\n    u[1:-1] += 0.1 * (u[2:] - u[:-2])"),
    "rebinding": ("total = 0", "u = u * 2 + 1\ntotal += u.max()"),
    "views of one array": ("a, b = grid[1:], grid[:-1]", "a += b * 2\nc = a[::-1, ::2] + 1"),
    "two names for one array": ("v = u", "v *= 2\nw = u + v"),
    "helper that writes a global": (
        "count = 0\ndef bump():\n    global count\n    count += 1\n    u[:] = u * 2 + count",
        "bump()\nbump()",
    ),
    "closure": (
        "def make():\n    acc, n = np.zeros(4000), 0\n    def add(x):\n        nonlocal n\n"
        "        n += 1\n        acc[:] += x * n\n    return add\nadd = make()",
        "add(u)\nadd(u + 1)",
    ),
    "default argument": ("def f(x, acc=np.zeros(4000)):\n    acc += x * 2", "f(u)"),
    "object": (
        "class Body:\n    def step(self):\n        self.x += self.v * 0.1\n        self.t += 1\n"
        "body = Body()\nbody.x, body.v, body.t = u, u * 2, 0",
        "for _ in range(3):\n    body.step()",
    ),
    "slots": (
        "class P:\n    __slots__ = ('x', 'n')\np = P()\np.x, p.n = u, 1",
        "p.x = p.x * 2 + 1\np.n += 1",
    ),
    "namespace object": ("s = types.SimpleNamespace(x=u)", "s.x = s.x * 2 + 1\ns.x[0] = 5"),
    "dict and list": ("d = {'w': u}\nparts = [grid, u * 1]", "d['w'] -= 0.1 * parts[1]\nparts[0][0] += 1"),
    "module": (
        "mine = types.ModuleType('mine')\nmine.x, mine.n = u, 0",
        "mine.x += mine.x * 2\nmine.n = mine.n + 1",
    ),
    "generator": ("", "u += rng.normal(size=4000) * 2\nfor i in range(9):\n    u[i] = rng.random()"),
    "generator made in the cell": ("", "own = np.random.default_rng(3)\nx = own.random(4000) * 2 + u"),
    "legacy draws": ("np.random.seed(2)", "u += np.random.randn(4000) * 2\nk = np.random.rand()"),
    "legacy seed": ("", "np.random.seed(5)\nu += np.random.rand(4000) * 2"),
    "RandomState": ("old = np.random.RandomState(4)", "u += old.normal(size=4000) * 2"),
    "prints in a loop": ("", "for i in range(4):\n    u[:] = u * 0.5 + i\n    print(i, u.max())"),
    "appends in a loop": ("log = []", "for i in range(4):\n    u[:] = u * 0.5 + i\n    log.append(u.max())"),
    "break in a Python loop": (
        "",
        "while True:\n    print('trip')\n    u[:] = u * 2 + 1\n    if u.max() > 20:\n        break",
    ),
    "helper that prints": (
        "def f(x):\n    y = x * 2 + 1\n    print('in f')\n    x += y * y\n    return (x - y).max()",
        "a = f(u)\nb = f(u)",
    ),
    "annotations": (
        "Array = list[float]\ndef f(x):\n    def g(y: Array) -> np.ndarray:\n        return y * 2\n    return g(x) + 1",
        "v = f(u)",
    ),
    "decorated helper": ("@jl.function\ndef f(x):\n    x += x * 2", "f(u)\nprint('done')"),
    "dynamic sizes": ("", "for n in range(5, 400, 50):\n    print(n)\n    u[:n] = u[:n] * 2 + 1"),
    "mask": ("", "big = u[u > 0.5] * 2\nu[u < 0.1] = 0"),
    "last expression": ("", "(u * 2 + 1).max()"),
}


@pytest.mark.parametrize("name", CELLS)
def test_replays_agree_with_numpy_and_leave_no_mark(name, capsys):
    setup, cell = CELLS[name]
    plain = {"np": np, "jl": jl, "__name__": "cell"}
    exec(SETUP + setup + "\n" + cell, plain)
    printed = capsys.readouterr().out

    _, namespace = run_cell(SETUP + setup, snapshots=False)
    trace, _ = run_cell(cell, namespace)
    assert capsys.readouterr().out == printed
    np.testing.assert_array_equal(namespace["u"], plain["u"])
    before = everything(namespace)
    for measurement in (measure(trace), measure(trace.with_options(fusion=False, jit_compile=False))):
        assert measurement.timings and not measurement.unmeasured
        assert measurement.max_ulp == 0
    assert everything(namespace) == before
    assert capsys.readouterr() == ("", "")


@pytest.mark.parametrize(
    "setup, cell",
    [
        (
            "class C:\n    shared = u\n    def go(self):\n        C.shared += u * 2\nc = C()",
            "c.go()\nv = u * 2 + 1",
        ),
        ("class C:\n    def go(self):\n        u[:] = u * 2 + 1\nc = C()", "c.go()"),
        ("class C:\n    def go(self):\n        return rng.random(4000) * 2 + u\nc = C()", "x = c.go()"),
        (
            "class C:\n    def go(self):\n        for i in range(9):\n            u[i] = rng.random()\nc = C()",
            "c.go()",
        ),
        (
            "gone = []\nclass C:\n    def __del__(self):\n        gone.append(1)\nc = C()\nc.x = u",
            "c.x = c.x * 2 + 1",
        ),
        ("draw = rng.normal", "x = draw(size=4000) * 2 + u\nv = x * x + 1"),
        ("class D(dict):\n    pass\nd = D(k=1)\nd.x = u", "d.x = d.x * 2 + 1\nv = u * 2 + 1"),
        ("things = np.array([[], 'a'], object)", "v = u * 2 + len(things)\nw = u * u + 1"),
    ],
)
def test_state_that_is_hard_to_copy_is_never_touched(setup, cell, capsys):
    _, namespace = run_cell(SETUP + setup, snapshots=False)
    trace, _ = run_cell(cell, namespace)
    before = everything(namespace)
    measurement = measure(trace)
    assert trace.regions and measurement.agrees is not False
    del trace, measurement
    gc.collect()
    assert everything(namespace) == before
    assert capsys.readouterr().out == ""


def test_a_helper_redefined_since_the_run_is_not_called(capsys):
    _, namespace = run_cell(
        SETUP + "def g(x): return x * 2\nclass C:\n    def go(self, x): return g(x) + 1\nc = C()"
    )
    trace, _ = run_cell("v = c.go(u)", namespace)
    measure(trace)
    run_cell("def g(x):\n    print('new')\n    return x", namespace)
    measure(trace.with_options(fusion=False))
    assert capsys.readouterr().out == ""


def test_later_changes_to_the_inputs_do_not_reach_the_snapshot():
    trace, namespace = run_cell("v = u * 2 + 1", {"u": np.ones(100)})
    namespace["u"].fill(np.nan)
    del namespace["u"]
    assert measure(trace).max_ulp == 0
    assert [array.max() for array in trace.regions[0].replay.arrays] == [1]


def scale(x, factor=2.0, *, into):
    into[:] = x * factor + 1
    return into.sum(), {"doubled": x * 2}


def test_a_call_with_keywords_and_nested_results():
    x, into = np.arange(50.0), np.zeros(50)
    trace = jl.trace(scale, x, into=into)
    assert trace.result[0] == into.sum() == 2500 and not trace.python_lines
    assert {d.name for d in measure(trace).differences} == {"into", "result[0]", "result[1]['doubled']"}
    assert all(trace.ir(stage).strip() for stage in STAGES)
    with pytest.raises(ValueError, match="traced, optimized, placed, loops, llvm, asm, "):
        trace.ir("lvm")


def test_other_options_give_a_new_trace():
    trace = jl.trace(scale, np.arange(50.0), into=np.zeros(50))
    text = trace.ir()
    other = trace.with_options(fusion=False)
    assert "fused" in text and "fused" not in other.ir()
    assert trace.ir() == text and trace.options["fusion"] and not other.options["fusion"]
    assert "fused" in other.with_options(fusion=True).ir()
    with pytest.raises(ValueError, match="Did you mean 'fusion'"):
        trace.with_options(fusoin=False)


def test_python_time_counts_on_both_sides():
    trace, _ = run_cell("time.sleep(0.05)\nv = u * 2 + 1", {"u": np.ones(100), "time": time})
    measurement = measure(trace)
    [timing] = measurement.timings
    assert measurement.python_seconds >= 0.05
    assert measurement.speedup == pytest.approx(
        (timing.numpy_seconds + measurement.python_seconds) / (timing.seconds + measurement.python_seconds)
    )


def test_equal_calls_are_counted():
    trace, _ = run_cell("for i in range(7):\n    print(i)\n    u[:] = u * 0.5 + 1", {"u": np.ones(100)})
    [timing] = measure(trace).timings
    assert timing.region.calls == timing.weight == 7


def test_calls_of_growing_size_are_represented_by_a_large_one():
    arrays = [np.ones(n) for n in (3, 4, 5, 6, 7, *[2_000_000] * 4)]
    trace, _ = run_cell(
        "for a in arrays:\n    print()\n    b = np.sin(a) * 2 + 1", {"arrays": arrays, "np": np}
    )
    assert sum(region.calls for region in trace.regions) == len(arrays)
    last = measure(trace).timings[-1]
    assert max(array.size for array in last.region.replay.arrays) == 2_000_000
    assert last.seconds >= last.region.seconds * 0.999
    assert any("`a` changed" in reason for reason in last.region.recompiles)


def test_variants_that_take_turns_are_all_counted():
    arrays = [np.ones(9), np.ones(9, np.float32)] * 5
    trace, _ = run_cell("for a in arrays:\n    print()\n    b = a * 2 + 1", {"arrays": arrays})
    assert [region.calls for region in trace.regions] == [5, 5]


def test_numpy_is_stopped_when_it_takes_too_long():
    def count(x):
        for i in range(3 * 10**7):
            x[i % 8] += 1.0

    measurement = jl.trace(count, np.zeros(8)).measure(0.005, limit=0.5)
    assert measurement.is_lower_bound and measurement.max_ulp is None
    assert "at least" in repr(measurement)


def test_a_region_that_raises_is_reported_not_measured():
    cell = "try:\n    v = u * 2 + 1\n    w = v[at] * v\nexcept IndexError:\n    w = None"
    trace, namespace = run_cell(cell, {"u": np.ones(9), "at": np.arange(9) * 2})
    assert namespace["w"] is None
    assert "IndexError" in measure(trace).unmeasured[0][1]


def test_the_snapshot_budget(monkeypatch):
    monkeypatch.setattr(replay, "SNAPSHOT_BYTES", 3 * 2**20)
    cell = "a = u * 2 + 1\nprint()\nb = u * 3 + 1"
    trace, namespace = run_cell(cell, {"u": np.ones(2**18)})
    measurement = measure(trace)
    assert trace.snapshot_bytes == 2**21 and namespace["b"][0] == 4
    assert len(measurement.timings) == 1 and "would take 2 MiB" in measurement.unmeasured[0][1]
    assert "fused" not in trace.with_options(fusion=False).ir()


def test_no_speedup_is_claimed_without_a_measurement():
    trace, _ = run_cell("a = u * 2 + 1", {"u": np.ones(9)}, snapshots=False)
    assert trace.snapshot_bytes == 0
    assert math.isnan(measure(trace).speedup)


def test_a_second_run_reuses_the_code_and_the_first_trace_can_be_freed():
    namespace = {"u": np.ones(9)}
    first, _ = run_cell("u += u * 2", namespace)
    second, _ = run_cell("u += u * 2", namespace)
    assert second.regions[0].variant is first.regions[0].variant
    assert (first.regions[0].was_cached, second.regions[0].was_cached) == (False, True)
    measure(first)
    copy = weakref.ref(first.regions[0].replay.arrays[0])
    del first
    gc.collect()
    assert copy() is None


def test_a_sum_near_zero_is_many_ulp_off_and_still_agrees():
    def balance(x):
        return (x * 3).sum()

    x = np.random.default_rng(0).normal(size=50_001)
    measurement = measure(jl.trace(balance, x - x.mean()))
    assert measurement.max_ulp > 1e6 and measurement.agrees


@pytest.mark.parametrize(
    "ours, numpys, ulp, is_rounding",
    [
        ([1.0, np.nan, np.inf], [1.0, np.nan, np.inf], 0, True),
        ([np.nextafter(1, 2)], [1.0], 1, True),
        ([1.0, 2.0**-60], [1.0, 2.0**-61], 2.0**51, True),
        ([1.5], [1.0], 2.0**51, False),
        ([np.nan], [1.0], math.inf, False),
        ([np.inf], [1.0], math.inf, False),
        ([1], [2], math.inf, False),
        ([1], [1.0], math.inf, False),
        ([1.0], [1.0, 1.0], math.inf, False),
        (2**80, 2**80, 0, True),
        (1 + 1j, 1 + 1j + sys.float_info.epsilon, 1, True),
    ],
)
def test_differences(ours, numpys, ulp, is_rounding):
    [difference] = agreement.compare("x", np.array(ours), np.array(numpys))
    assert (difference.ulp, difference.is_rounding) == (ulp, is_rounding)


def advance(x, y):
    x += y * 2
    return x.sum(axis=0), y + 1


def test_tensors_are_measured_against_eager_ops(acc):
    with jl.device(acc):
        x = jl.constant(np.arange(600.0).reshape(20, 30))
    trace = jl.trace(advance, x, x)
    with jl.counting() as counts:
        measurement = measure(trace)
    assert (measurement.baseline, measurement.max_ulp, len(measurement.differences)) == ("eager ops", 0, 2)
    assert not counts and acc in {placement.device for placement in trace.placements}
    np.testing.assert_array_equal(x.numpy().ravel(), np.arange(600.0))


def test_overlapping_arrays_on_a_gpu_are_copied_there(gpu):
    whole = gpu.asarray(np.arange(600.0).reshape(20, 30))
    trace = jl.trace(advance, whole[1:, ::-2], whole[:-1, ::2])
    after, measurement = whole.get(), measure(trace)
    assert not measurement.unmeasured and not trace.python_lines
    assert (measurement.baseline, measurement.max_ulp, len(measurement.differences)) == ("CuPy", 0, 3)
    [timeline] = profile.profile(measurement, 60).timelines.values()
    assert {task.device for task in timeline.tasks} == {"gpu:0"}
    np.testing.assert_array_equal(whole.get(), after)


def test_draws_of_tensors_agree_and_leave_the_users_stream_alone():
    def noisy(x):
        return x + jl.random.normal((9,))

    jl.random.seed(3)
    expected = [jl.random.normal((9,)).numpy() for _ in range(2)]
    jl.random.seed(3)
    trace = jl.trace(noisy, np.zeros(9))
    assert measure(trace).max_ulp == measure(trace.with_options(fusion=False)).max_ulp == 0
    np.testing.assert_array_equal([trace.result.numpy(), jl.random.normal((9,)).numpy()], expected)


def test_what_an_empty_array_happens_to_hold_is_no_difference():
    trace, _ = run_cell("out = np.empty((450, 9))\nout[0] = u * 2 + 1", {"u": np.arange(1.0, 10), "np": np})
    measure(trace)
    copies = trace.regions[0].replay
    [garbage] = copies.baseline[1].values()
    garbage[1:] = 7.0  # as if NumPy had been given other memory
    assert measure(trace).max_ulp == 0
    garbage[0] = 7.0
    assert measure(trace).agrees is False


def test_ragged_results_are_compared():
    measurement = measure(jl.trace(lambda rows: rows * 2 + 1, jl.ragged([[1.0, 2.0], [3.0]])))
    assert measurement.max_ulp == 0 and "result['values']" in {d.name for d in measurement.differences}


def test_an_iterator_is_never_advanced():
    numbers = iter(jl.Dataset.range(10))
    trace = jl.trace(lambda numbers: next(numbers) * 2 + 1, numbers)
    assert "iterator" in measure(trace).unmeasured[0][1] and int(next(numbers)) == 1


def test_a_shuffled_dataset_is_measured_and_keeps_its_order_of_passes():
    def epoch(batches):
        total = np.zeros(2)
        for batch in batches:
            total = total * 0.5 + batch[0]
        return total

    def shuffled():
        return jl.Dataset.from_slices(np.arange(40.0).reshape(20, 2)).shuffle(20, seed=1).batch(4)

    plain, traced = shuffled(), shuffled()
    expected = [np.asarray(epoch(plain)) for _ in range(2)]
    trace = jl.trace(epoch, traced)
    assert not trace.python_lines and measure(trace).max_ulp == 0
    np.testing.assert_array_equal([np.asarray(trace.result), np.asarray(epoch(traced))], expected)


def test_the_cuda_of_several_regions_is_one_translation_unit():
    trace, _ = run_cell("a = u * 2 + 1\nprint()\nb = u * u - 1", {"u": np.ones(9)})
    names = re.findall(r"__global__.* (\w+)\(", trace.ir("cuda"))
    assert len(set(names)) == len(names) == len(trace.regions) == 2


def test_an_option_that_the_tracer_reads_takes_effect():
    def choose(x, up):
        return x + 1 if up else x - 1

    trace = jl.trace(choose, np.ones(9), np.array(True))
    special = trace.with_options(runtime_constant_optimization=True)
    assert "subtract" in trace.ir() and "subtract" not in special.ir() and measure(special).max_ulp == 0
