"""Folding of loops, and variants for the values of boolean arguments."""

import itertools

import numpy as np
import pytest

import jitlens as jl
from jitlens.runtime.site import MAX_VARIANTS


def brancher(flag):
    x = np.int32(1)
    for _ in range(1000):
        if flag:
            x += 1
        else:
            x += 2
    return x


def tensor_brancher(flag):
    x = jl.constant(1, "int32")
    for _ in range(jl.constant(1000)):
        x = x + 1 if flag else x + 2
    return x


FLAGS = [bool, np.bool, np.array, lambda v: np.array([v]), jl.constant, lambda v: jl.constant([[v]])]


def loops(trace):
    return [op for op in trace.regions[0].optimized.walk() if op.kind.name in ("for", "loop", "if")]


@pytest.mark.parametrize("jit_compile", [True, False])
@pytest.mark.parametrize("make", FLAGS)
@pytest.mark.parametrize("function", [brancher, tensor_brancher])
def test_the_brancher(function, make, jit_compile):
    compiled = jl.function(function, strict=True, jit_compile=jit_compile)
    results = [compiled(make(flag)) for flag in (True, False)]
    assert results == [1001, 2001] and results[0].dtype == np.int32


@pytest.mark.parametrize("function", [brancher, tensor_brancher])
@pytest.mark.parametrize("flag", [lambda: True, lambda: jl.constant(True), lambda: np.array([True])])
def test_a_constant_flag_folds_to_one_constant(function, flag):
    trace = jl.trace(lambda: function(flag()))
    assert trace.result == 1001 and not loops(trace) and "1001" in trace.ir()


@pytest.mark.parametrize("disabled", [False, True])
@pytest.mark.parametrize("jit_compile", [True, False])
@pytest.mark.parametrize("make", FLAGS)
def test_each_value_gets_a_folded_variant(make, jit_compile, disabled):
    options = {"jit_compile": jit_compile, "disable_meta_optimizer": disabled}
    compiled = jl.function(brancher, strict=True, runtime_constant_optimization=True, **options)
    with jl.counting() as counts:
        assert [compiled(make(flag)) for flag in (True, True, False, True, False)] == [
            1001,
            1001,
            2001,
            1001,
            2001,
        ]
    assert (counts["cache/miss"], counts["cache/hit"]) == (2, 3)
    assert [compiled(make(flag)) for flag in (True, False, True, False)] == [1001, 2001] * 2
    assert not loops(jl.trace(compiled, make(False)))


def test_a_captured_trip_count_folds_until_it_changes():
    trips = 1000

    @jl.function(strict=True)
    def count():
        x = np.int32(1)
        for _ in range(trips):
            x += 1
        return x

    assert not loops(jl.trace(count))
    with jl.counting() as counts:
        for trips in range(20):
            assert count() == trips + 1
    assert counts["cache/miss"] <= 2


def test_past_the_bound_on_variants_the_flags_are_inputs():
    @jl.function(strict=True, runtime_constant_optimization=True, jit_compile=False)
    def number(*bits):
        return sum(2**at if bit else 0 for at, bit in enumerate(bits))

    with jl.counting() as counts:
        assert [number(*bits[::-1]) for bits in itertools.product([False, True], repeat=6)] == list(range(64))
    assert counts["cache/miss"] == MAX_VARIANTS + 1


def test_several_booleans_are_an_ordinary_input():
    count = jl.function(lambda flags: flags.sum(), strict=True, runtime_constant_optimization=True)
    with jl.counting() as counts:
        assert [count(np.array([True, flag])) for flag in (False, True)] == [1, 2]
    assert counts["cache/miss"] == 1


def test_a_flag_that_is_written_is_read_afresh():
    @jl.function(strict=True, runtime_constant_optimization=True)
    def toggle(flag):
        flag[0] = not flag[0]
        return 1 if flag else 0

    flag = np.array([True])
    assert [toggle(flag) for _ in range(4)] == [0, 1, 0, 1]


def test_the_flag_has_to_be_on_the_host(acc):
    with jl.device(acc):
        flag = jl.constant(True)
    with pytest.raises(jl.InvalidArgumentError, match="must be on the host"):
        jl.function(brancher, runtime_constant_optimization=True)(flag)
    assert jl.function(brancher, strict=True)(flag) == 1001
    assert issubclass(jl.InvalidArgumentError, ValueError)
