"""Changing sizes and numbers cause few compilations, and each says why."""

import random

import numpy as np
import pytest
import scipy.optimize

import jitlens as jl
from jitlens.runtime.site import MAX_VARIANTS
from promise import compilations, observe, require_same


def ramp(*shape):
    return np.arange(float(np.prod(shape))).reshape(shape)


def smooth(x):
    y = x.copy()
    y[1:-1] = (x[:-2] + x[2:]) / 2
    return y, y.sum()


def window(x, n):
    return x[:n] * 2, x[n:].sum(), np.zeros(n), x[n - 1]


def steps(x, n):
    for i in range(n):
        x = x + i
    return x, [k * 2 for k in range(n)]


def total(values):
    return sum(v * v for v in values), len(values)


CASES = {
    "length": (smooth, lambda a, b: (ramp(a),)),
    "two lengths": (lambda x, y: x[:, None] * y + 1, lambda a, b: (ramp(a), ramp(b))),
    "equal lengths": (lambda x, y: x * y + 1, lambda a, b: (ramp(a), ramp(a))),
    "matrix": (lambda m: (m - m.sum(axis=0)).sum(axis=1), lambda a, b: (ramp(a, b),)),
    "square": (lambda m: m @ m.T + m, lambda a, b: (ramp(a % 20, a % 20),)),
    "transposed": (lambda m: m * 2 + 1, lambda a, b: (ramp(a, b).T,)),
    "stepped": (lambda x: x * 2 + 1, lambda a, b: (ramp(2 * a)[::2],)),
    "three axes": (lambda m: m * 2 + m[..., :1], lambda a, b: (ramp(a % 7, b % 11, (a + b) % 5),)),
    "float": (lambda x, k: x * k + k, lambda a, b: (ramp(9), a / 7)),
    "integer": (lambda x, k: x * k + k**2, lambda a, b: (ramp(9), (a - 50) * 3 ** (a % 18))),
    "bound": (window, lambda a, b: (ramp(200), a)),
    "bound and length": (window, lambda a, b: (ramp(a + b + 1), a)),
    "negative bound": (lambda x, n: x[n:] + 1, lambda a, b: (ramp(200), a - 50)),
    "shape": (lambda shape: np.ones(shape) * 2, lambda a, b: ((a, b),)),
    "exponent": (lambda x, n: x**n, lambda a, b: (np.array([1, -1, 0]), a)),
    "trips": (steps, lambda a, b: (ramp(9), a)),
    "list": (total, lambda a, b: (ramp(a).tolist(),)),
}


@pytest.mark.parametrize("order", ["rising", "shuffled"])
@pytest.mark.parametrize(("function", "arguments"), CASES.values(), ids=CASES)
def test_a_hundred_sizes_compile_at_most_three_times(function, arguments, order):
    compiled, pairs = jl.function(function, strict=True), [(n, n * 37 % 100) for n in range(100)]
    if order == "shuffled":
        random.Random(0).shuffle(pairs)
    for pair in pairs:
        args = arguments(*pair)
        require_same(observe(lambda: compiled(*args)), observe(lambda: function(*args)))  # noqa: B023
    first, *reasons = compilations(compiled)
    assert len(reasons) <= 2, "\n".join(reasons)
    assert first is None and all("changed: it is now" in reason for reason in reasons)


def test_the_reason_names_what_changed():
    compiled = jl.function(window)
    compiled(ramp(20), 10)
    compiled(ramp(20), 11)
    compiled(ramp(20).astype("f4"), 11)
    size, dtype = jl.trace(compiled, ramp(20), 10).regions[0].recompiles
    assert size.startswith("`n` changed: it is now 11") and dtype.startswith(
        "`x` changed: it is now float32[20]"
    )


def test_past_the_limit_of_variants_new_inputs_run_in_python():
    def labelled(x, label):
        return x + len(label)

    compiled = jl.function(labelled, jit_compile=False)
    assert [compiled(ramp(1), "a" * n)[0] for n in range(100)] == list(range(100))
    assert len(compilations(compiled)) == MAX_VARIANTS
    [line] = jl.trace(compiled, ramp(1), "b").python_lines
    assert f"compiled {MAX_VARIANTS} times, and `label` changed" in line.reason
    assert not jl.trace(compiled, ramp(1), "a").python_lines


def test_a_librarys_callback_comes_with_a_remedy():
    def fit(cost):
        return scipy.optimize.minimize_scalar(cost)

    [line] = jl.trace(fit, lambda x: (x - 1) ** 2).python_lines
    assert "`scipy.optimize.minimize_scalar`" in line.reason and "jl.function(cost)" in line.remedy
