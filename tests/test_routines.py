"""The type of a call into NumPy is found by trial, and must hold for whatever arrives later."""

import numpy as np
import pytest
import scipy.special

import jitlens as jl

both_executors = pytest.mark.parametrize("native", [True, False])


def assert_same(actual, expected):
    assert type(actual) is type(expected)
    np.testing.assert_array_equal(actual, expected, strict=True)


@both_executors
def test_out_is_written_and_returned_even_when_positional(native):
    def medians(a, first, second):
        return np.median(a, 0, first), np.percentile(a, 50, axis=0, out=second)

    a, outputs = np.arange(12.0).reshape(3, 4), np.zeros((2, 4), np.float32)
    first, second = outputs
    results = jl.function(medians, strict=True, jit_compile=native)(a, first, second)
    assert results[0] is first and results[1] is second
    assert outputs.tolist() == [[4, 5, 6, 7]] * 2


def test_a_routine_that_reorders_its_input_runs_in_python():
    def middle(a):
        return np.median(a, None, None, True)

    ours, theirs = np.arange(9.0)[::-1].copy(), np.arange(9.0)[::-1].copy()
    trace = jl.trace(middle, ours)
    assert trace.result == middle(theirs) and trace.python_lines
    assert_same(ours, theirs)


@both_executors
@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_a_rank_that_depends_on_a_dynamic_length(native):
    def spread(a, limit):
        return np.cov(a[a[:, 0] < limit])

    a, compiled = np.arange(20.0).reshape(5, 4) ** 2, jl.function(spread, strict=True, jit_compile=native)
    for limit in (500.0, 1.0, -1.0, 20.0):
        assert_same(compiled(a, limit), spread(a, limit))


@both_executors
def test_lengths_that_depend_on_which_argument_is_longer(native):
    def lengths(a, b):
        return np.convolve(a[a > 0], b, "same"), np.convolve(b, [1.0] * 20, "same"), np.diff(b, 30)

    compiled, b = jl.function(lengths, strict=True, jit_compile=native), np.arange(5000.0)
    for count in (3, 6000):
        a = (np.arange(6000) < count).astype(float)
        for actual, expected in zip(compiled(a, b), lengths(a, b), strict=True):
            assert_same(actual, expected)


def test_a_length_that_no_trial_could_vary_is_not_taken_for_a_constant():
    def joined(a, limit):
        kept = a[a < limit]
        return np.concatenate((a[:1], kept), out=np.empty(len(kept) + 1, complex))

    a, compiled = np.arange(30.0), jl.function(joined)
    for limit in (9.0, 20.0):
        assert_same(compiled(a, limit), joined(a, limit))


def test_a_switch_that_is_computed_does_not_fix_the_type():
    def total(a):
        return np.median(a, keepdims=a[0] > 0)

    compiled = jl.function(total)
    for a in (np.ones(3), -np.ones(3)):
        assert_same(compiled(a), total(a))


def test_an_argument_that_is_handed_back_stays_that_object():
    def count(a, edges):
        return np.histogram(a, edges)

    edges = np.array([0.0, 1.0, 5.0])
    counts, returned = jl.function(count, strict=True)(np.arange(4.0), edges)
    assert counts.tolist() == [1, 3] and returned is edges


def test_a_trial_never_runs_the_users_code():
    seen = []
    noting = np.frompyfunc(lambda a, b: seen.append(b) or a + b, 2, 1)

    def total(a):
        return noting.reduce(a)

    assert jl.function(total)(np.array([5, 6, 7])) == 18
    assert seen == [6, 7]


@both_executors
def test_scipys_own_errstate_is_followed(native):
    compiled, x = (
        jl.function(lambda x: scipy.special.gamma(x) * 2 + 1, jit_compile=native),
        np.arange(-1.0, 2),
    )
    for _ in range(2):
        with scipy.special.errstate(all="raise"), pytest.raises(scipy.special.SpecialFunctionError):
            compiled(x)
        assert compiled(x)[2] == 3 and not jl.trace(compiled, x).python_lines
