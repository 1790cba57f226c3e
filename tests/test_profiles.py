"""Timelines, times by line, memory, sweeps, and the first line at which options change the numbers."""

import re

import numpy as np
import pytest

import jitlens as jl
from jitlens.cpu import instruments
from jitlens.records import profile, sweep
from jitlens.records.measurement import Measurement, RegionTiming
from test_records import run_cell

RELAX = """
for step in range(6):
    v = u[1:] * 0.5 + u[:-1]
    u[1:] = np.sort(v)
    if step == 4:
        break
total = 0.0
for i in range(3000):
    total += u[i]
"""


def relaxing():
    return run_cell(RELAX, {"np": np, "u": np.random.default_rng(0).random(20_000)})[0]


def profile_of(trace):
    measurement = trace.measure(0.005)
    return profile.profile(measurement, 60), measurement


@pytest.mark.parametrize("options", [{}, {"jit_compile": False}, {"device": "virtual:0"}], ids=str)
def test_the_timeline_has_each_run_of_each_kernel_in_order(options):
    [line] = profile_of(relaxing().with_options(**options))[0].timelines.values()
    by_lines = {
        tuple(sorted(n for _, n in task.shares)): task for task in line.tasks if task.kind == "kernel"
    }
    assert by_lines[2,].count == len(by_lines[2,].spans) == 5
    assert by_lines[2,].device == options.get("device", "cpu:0")
    spans = sorted(span for task in line.tasks for span in task.spans)
    assert 0 <= spans[0][0] and spans[-1][1] <= line.seconds and not line.is_cut
    assert all(end <= start + 1e-7 for (_, end), (start, _) in zip(spans, spans[1:]))
    assert any(task.bytes for task in line.tasks) == ("device" in options)


def test_totals_cover_the_calls_that_the_timeline_has_no_room_for(monkeypatch):
    monkeypatch.setattr(instruments, "MAX_MARKS", 8)
    [line] = profile_of(relaxing())[0].timelines.values()
    [sort] = [task for task in line.tasks if task.name.startswith("sort")]
    assert line.is_cut and sort.count == 5 > len(sort.spans)


def test_the_times_of_the_lines_add_up_to_the_measurement():
    found, measurement = profile_of(relaxing())
    assert sum(time.numpy or 0 for time in found.lines.values()) == pytest.approx(measurement.numpy_seconds)
    assert sum(time.compiled or 0 for time in found.lines.values()) == pytest.approx(measurement.seconds)
    assert {n for (_, n), time in found.lines.items() if time.numpy and time.compiled} >= {2, 3, 8}


def test_a_shared_kernel_is_marked_as_an_estimate():
    trace, _ = run_cell("a = u * 2\nb = a + 1", {"u": np.ones(999)})
    for fusion in (True, False):
        found, _ = profile_of(trace.with_options(fusion=fusion))
        assert [time.is_estimate for time in found.lines.values()] == [fusion] * 2


def test_peak_memory_shows_the_temporaries_that_fusion_saves():
    u = np.ones(100_000)
    measurement = run_cell("v = (u * 2) * (u + 1) - (u * 3) * (u + 4)", {"u": u})[0].measure(0.005)
    assert u.nbytes <= profile.peak_bytes(measurement, 60) < 1.2 * u.nbytes
    assert profile.peak_bytes(measurement, 60, of_numpy=True) >= 3 * u.nbytes


@pytest.mark.parametrize("stage, word", [("loops", "sqrt"), ("llvm", "call.*sqrt"), ("asm", "sqrt")])
def test_each_instruction_of_a_fused_kernel_knows_its_own_line(stage, word):
    trace, _ = run_cell("a = u * 2\nb = np.sqrt(a)\nc = b + u", {"np": np, "u": np.ones(9999)})
    lines = trace.regions[0].listing(stage)
    assert "fused" in trace.ir() and not any(re.search(r"!dbg|\.loc\b", line.text) for line in lines)
    assert {line.op.location.line for line in lines if line.op and re.search(word, line.text)} == {2}


@pytest.mark.parametrize(
    "cell, line, visit",
    [
        ("a = u + 1\nb = a / 3.0\nc = b / 7.0", 2, 1),
        ("for k in (2.0, 4.0, 3.0):\n    a = u + k\n    u = a / k", 3, 3),
        ("a = u - 1\nu[1:] = a[1:] * u[:-1] + a[:-1]", 2, 1),
    ],
)
def test_the_first_line_that_diverges(cell, line, visit):
    trace, _ = run_cell(cell, {"u": np.random.default_rng(0).random(999)})
    found = trace.with_options(fast_math=True).divergence()
    assert (found.location.line, found.visit) == (line, visit) and found.value.ulp > 0
    assert trace.divergence() is None and trace.with_options(fusion=False).divergence() is None


def test_a_sweep_of_a_cell_takes_variables_and_leaves_the_first_copy_alone(monkeypatch):
    monkeypatch.setattr(sweep, "_SECONDS", 0.001)
    trace, _ = run_cell("v = u * k + u[20]", {"u": np.ones(99), "k": 2.0})
    found = trace.sweep(lambda n: {"u": np.ones(n)}, [300, 5])
    assert list(found.speedups) == [300] and "IndexError" in found.skipped[5]
    assert "f64[300]" in found.traces[300].ir() and "f64[99]" in trace.with_options(fusion=False).ir()
    assert trace.measure(0.001).max_ulp == 0
    for make, message in ((lambda n: {"w": 1}, "no variable called 'w'"), (np.ones, "a dict of variables")):
        with pytest.raises(ValueError, match=message):
            trace.sweep(make)


def test_a_sweep_stops_before_its_inputs_get_large(monkeypatch):
    monkeypatch.setattr(sweep, "_SECONDS", 0.001)
    monkeypatch.setattr(sweep, "_MOST_SECONDS", 1e9)
    monkeypatch.setattr(sweep, "_MOST_BYTES", 3 * 8 * 40**3)

    def double(x):
        return x * 2

    assert list(jl.trace(double, np.ones((2, 2, 2))).sweep(lambda n: np.ones((n, n, n))).traces) == [
        4,
        16,
        32,
    ]


def test_the_crossover_is_interpolated():
    times = {10: 4.0, 1000: 0.25, 10_000: 0.1}
    measured = {
        n: Measurement([RegionTiming(None, [1.0], [ours], 1, [])], [], 0, 0) for n, ours in times.items()
    }
    assert sweep.Sweep({}, measured, {}).crossovers == pytest.approx([100])
