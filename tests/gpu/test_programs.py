"""Whole programs on the GPU: every benchmark workload, and some of the fuzzer's."""

import os
from dataclasses import replace

import pytest

from benchmarks.compare import Reference
from benchmarks.runner import checked_call
from benchmarks.workloads import WORKLOADS
from fuzz import comparison
from fuzz.generator import generate

from .agreement import on_gpu

SIZE = os.environ.get("JITLENS_GPU_SIZE", "tiny")


@pytest.mark.parametrize("workload", WORKLOADS.values(), ids=lambda w: w.name)
def test_workload_agrees_with_numpy(workload, gpu):
    if workload.name == "hillshade":
        pytest.importorskip("matplotlib")  # which has its terrain
    inputs, compiled = workload.inputs(SIZE), on_gpu(workload.function)
    checked_call(compiled, inputs, Reference(workload.function, inputs))
    assert workload.scalar_loop or any(p.device == "gpu:0" for p in compiled.lower(*inputs).placements)


@pytest.mark.parametrize("seed", range(12))
def test_random_program_agrees_with_numpy(seed, gpu):
    program = generate(seed)
    verdict = comparison.check(replace(program, options=program.options | {"device": "gpu:0"}))
    assert not verdict.difference, str(program)
