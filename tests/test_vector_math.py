"""The vector loops that stand in for NumPy's."""

import platform
import warnings

import numpy as np
import pytest

import jitlens as jl
from jitlens.cpu import elementary, machine, vector_math

RNG = np.random.default_rng(3)
COUNT = 20_003
EDGES = [
    0.0,
    -0.0,
    1.0,
    -1.0,
    2.0,
    np.inf,
    -np.inf,
    np.nan,
    5e-324,
    1e-310,
    1e-200,
    1e200,
    709.9,
    -745.0,
    -720.0,
    np.pi,
]


@pytest.fixture(autouse=True)
def small_arrays_get_vector_math(monkeypatch):
    monkeypatch.setattr("jitlens.cpu.nests._MUCH_MATH", 1000)


def outcome(function, *args):
    with warnings.catch_warnings(record=True, action="always") as seen, np.errstate(all="warn"):
        result = function(*args)
    return result, {str(w.message).partition(" encountered")[0] for w in seen}


def samples(char):
    def real():
        sign = RNG.choice([-1, 1], COUNT)
        yield RNG.uniform(0, 1, COUNT)
        yield RNG.uniform(-9, 9, COUNT).round(RNG.integers(0, 2))
        yield sign * np.exp(RNG.uniform(-45, 15, COUNT))
        yield 1 + sign * np.exp(RNG.uniform(-36, -2, COUNT))
        yield RNG.integers(0, 999, COUNT) * np.pi / 2 + sign * np.exp(RNG.uniform(-30, -1, COUNT))
        yield np.where(RNG.random(COUNT) < 0.1, RNG.choice(EDGES, COUNT), RNG.uniform(-1, 1, COUNT))

    if char != "D":
        with np.errstate(all="ignore"):
            return [x.astype(char) for x in real()]
    return [np.stack(parts, 1).view(complex)[:, 0].copy() for parts in zip(real(), real())]


@pytest.mark.parametrize("name, char", elementary.FUNCTIONS)
def test_results_and_warnings_are_numpys(name, char):
    ufunc = getattr(np, name)
    if vector_math.loop_for(ufunc, [np.dtype(char)], False) is None:
        host = machine.host()
        assert host.has_avx512 or not host.has_fma or platform.libc_ver()[0] != "glibc"
        pytest.skip("NumPy's own loop serves here")
    compiled = jl.function(lambda *args: ufunc(*args), strict=True, threads=3)
    cases = list(zip(*(samples(char) for _ in range(ufunc.nin))))
    cases += [(cases[0][0][::-3], *[np.float64(-1.5)] * (ufunc.nin - 1))]
    cases += [(cases[5][0], cases[5][0].dtype.type(e)) for e in (-1, 0, 0.5, 1, 2) if name == "power"]
    for args in cases:
        (got, kinds), (want, expected) = outcome(compiled, *args), outcome(ufunc, *args)
        np.testing.assert_array_equal(got, want, strict=True)
        assert np.array_equal(np.signbit(got.real), np.signbit(want.real)) and kinds == expected


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("ufunc", [np.exp, np.tanh, np.log1p, np.arctan2])
def test_fast_math_is_within_a_few_units_and_warns_as_numpy_does(ufunc, dtype):
    compiled = jl.function(lambda *args: ufunc(*args), strict=True, fast_math=True)
    plain = RNG.uniform(0, 3, (ufunc.nin, 5003)).astype(dtype)
    odd = plain.copy()
    odd[0, 1000:1005] = np.inf, np.nan, -1, 1000, -np.inf
    for args in (plain, odd):
        (got, kinds), (want, expected) = outcome(compiled, *args), outcome(ufunc, *args)
        np.testing.assert_allclose(got, want, rtol=6 * np.finfo(dtype).eps)
        assert kinds == expected
