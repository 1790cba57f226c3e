"""Every benchmark workload compiles whole and agrees with NumPy."""

import numpy as np
import pytest

import jitlens as jl
from benchmarks.compare import Mismatch, Reference, differences
from benchmarks.runner import checked_call
from benchmarks.workloads import WORKLOADS


@pytest.mark.parametrize("workload", WORKLOADS.values(), ids=lambda w: f"{w.field}-{w.name}")
def test_workload_compiles_whole_and_agrees_with_numpy(workload):
    inputs = workload.inputs("tiny")
    reference = Reference(workload.function, inputs)
    compiled = jl.function(workload.function, strict=True)
    # The first call traces; the second goes through the guards.
    for _ in range(2):
        checked_call(compiled, inputs, reference)


@pytest.mark.parametrize(
    ("actual", "expected"),
    [
        (1.0, np.float64(1.0)),
        (np.array(1.0), np.float64(1.0)),
        (np.ones(2, np.float32), np.ones(2)),
        (np.ones((1, 2)), np.ones(2)),
        (np.array([2**60 + 1]), np.array([2**60])),
        (1 + 1e-10, 1.0),
        (np.float32(1.0001), np.float32(1)),
        (np.array([2e-30]), np.array([1e-30])),
        (np.array([1.0, np.nan]), np.ones(2)),
        (np.ones(2), np.array([1.0, np.inf])),
        ((1,), (1, 2)),
        ({"a": 1}, {"a": 2}),
        (np.random.default_rng(0), np.random.default_rng(1)),
    ],
)
def test_comparison_notices(actual, expected):
    assert list(differences(actual, expected))


def test_comparison_allows_rounding():
    expected = np.array([1.0, 0.0, np.nan, -np.inf])
    assert not list(differences(expected + 1e-15, expected))


def test_comparison_covers_arguments():
    def accumulate(total, x):
        total += x

    reference = Reference(accumulate, (np.zeros(2), np.ones(2)))
    reference.check(None, (np.ones(2), np.ones(2)))
    with pytest.raises(Mismatch, match=r"args\[0\]"):
        reference.check(None, (np.zeros(2), np.ones(2)))
    with pytest.raises(Mismatch, match=r"args\[1\]"):
        reference.check(None, (np.ones(2), np.ones(2) + 1e-15))
