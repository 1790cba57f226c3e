"""Matrix products on tiles of registers."""

import dataclasses
import warnings

import numpy as np
import pytest

import jitlens as jl
from jitlens.cpu import machine

RNG = np.random.default_rng(8)
SHAPES = [(13, 14, 15), (7, 531, 5), (67, 259, 149), (5, 301, 1111), (2, 999, 2), (301, 5, 33), (19, 70, 17)]


def numbers(*shape, dtype=float):
    """Sums of their products are exact in any order."""
    return RNG.integers(-9, 10, shape).astype(dtype)


def layouts(a, b):
    yield a, b
    yield np.asfortranarray(a), np.asfortranarray(b)
    yield np.repeat(a, 2, 1)[::-1, ::2], np.repeat(b, 3, 1)[:, ::-3]


def multiply(a, b):
    return a @ b


@pytest.mark.parametrize("m, k, n", SHAPES)
def test_sizes_that_fit_no_tile(m, k, n):
    dtype = (np.float32, np.float64)[SHAPES.index((m, k, n)) % 2]
    for a, b in layouts(numbers(m, k, dtype=dtype), numbers(k, n, dtype=dtype)):
        trace = jl.trace(jl.function(multiply, strict=True, threads=3), a, b)
        assert "@product" in trace.ir("llvm")
        np.testing.assert_array_equal(trace.result, a @ b, strict=True)


@pytest.mark.parametrize("registers", [16, 32])
@pytest.mark.parametrize("order", "CF")
def test_dynamic_sizes(order, registers, monkeypatch):
    host = dataclasses.replace(machine.host(), registers=registers, vector_bytes=2 * registers)
    monkeypatch.setattr(machine, "host", lambda: host)
    compiled = jl.function(multiply, strict=True, threads=3)
    for m, k, n in [*SHAPES, (0, 9, 9), (9, 0, 9), (9, 9, 0), (1, 300, 1), (6, 256, 8)]:
        a, b = (np.asarray(x, np.float32, order) for x in (numbers(m, k), numbers(k, n)))
        np.testing.assert_array_equal(compiled(a, b), a @ b, strict=True)


def test_stacks_broadcast():
    def fn(a, b):
        return a @ b, a[:, 0] @ b[0].T.copy().T, b.mT @ b

    a, b = numbers(5, 1, 14, 21), numbers(3, 21, 19)
    for got, want in zip(jl.function(fn, strict=True, threads=3)(a, b), fn(a, b)):
        np.testing.assert_array_equal(got, want, strict=True)


def test_the_bits_do_not_depend_on_the_threads():
    for m, k, n in ((150, 700, 170), (6, 400, 900)):
        a, b = RNG.random((m, k)), RNG.random((k, n))
        first, *others = (jl.function(multiply, strict=True, threads=count)(a, b) for count in (1, 2, 5))
        assert all(np.array_equal(first, other) for other in others)
        np.testing.assert_allclose(first, a @ b, rtol=1e-14)


def test_spare_lanes_give_no_warning():
    a, b = RNG.random((13, 300)) + 1, RNG.random((300, 13)) + 1
    a[3, 3] = b[5, 12] = np.inf
    with warnings.catch_warnings(action="error"):
        for right in (b, np.asfortranarray(b)):
            assert np.isinf(jl.function(multiply, strict=True)(a, right)).sum() == 25
    with pytest.warns(RuntimeWarning, match="invalid"):
        jl.function(multiply, strict=True)(a, b * (b > 1.5))
