"""Runs a function on the GPU and in NumPy, and compares the results and the arguments afterwards."""

import copy

import numpy as np

import jitlens as jl
from benchmarks.compare import differences


def numbers(shape, dtype="f8", seed=0):
    rng, dtype = np.random.default_rng(seed), np.dtype(dtype)
    if dtype.kind in "biu":
        return rng.integers(0, 2 if dtype.kind == "b" else 100, shape).astype(dtype)
    values = rng.standard_normal(shape)
    return (values + 1j * rng.standard_normal(shape) if dtype.kind == "c" else values).astype(dtype)


def on_gpu(function, **options):
    return jl.function(function, strict=True, device="gpu:0", **options)


def agree(function, *args, exact=True, compiled=None, **options):
    """Gives the CUDA source, having checked that no array op ran anywhere else."""
    compiled = compiled or on_gpu(function, **options)
    theirs, ours = copy.deepcopy(args), copy.deepcopy(args)
    with np.errstate(all="ignore"):
        expected = function(*theirs), theirs
    assert not list(differences((compiled(*ours), ours), expected, exact=exact))
    lowered = compiled.lower(*args)
    text = lowered.ir("cuda")
    assert "runs on the host" not in text and any(p.device == "gpu:0" for p in lowered.placements)
    return text
