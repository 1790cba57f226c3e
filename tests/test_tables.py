"""Searches in tables, convolutions and short medians compile to kernels, and keep NumPy's answers at the edges."""

import numpy as np
import pytest

import jitlens as jl
from promise import agree

RNG = np.random.default_rng(0)
TABLE = np.array([-3.0, -1, -0.0, 0.5, 2, 2.5, 7])
KEYS = np.concatenate([RNG.normal(0, 4, 39), TABLE, [np.nan, np.inf, -np.inf, 0.0]])
TABLES = [
    TABLE,
    np.repeat(TABLE, 2),
    TABLE[::-1],
    RNG.permutation(TABLE),
    np.append(TABLE, np.nan),
    np.arange(2),
]


def compiles(function, *args):
    """It agrees with NumPy, and has kernels beside whatever call stands by for odd inputs."""
    agree(function, args, jit_compile=False)
    assert "fused" in agree(function, args).lower(*args).ir()


@pytest.mark.parametrize("table", TABLES, ids=range(len(TABLES)))
@pytest.mark.parametrize(
    "function",
    [
        lambda x, t: (np.searchsorted(t, x), t.searchsorted(x.reshape(5, 10).T, side="right")),
        lambda x, t: (np.digitize(x, t), np.digitize(x, t, right=True)),
        lambda x, t: (np.interp(x, t, t * t), np.interp(x, t, -t, -9, 9.5)),
        lambda x, t: (np.histogram(x, t), np.histogram(x, bins=t, density=True)),
    ],
    ids=["searchsorted", "digitize", "interp", "histogram"],
)
def test_lookups(function, table):
    compiles(function, KEYS, table)


def test_histograms_in_two_dimensions_and_as_densities():
    def f(x, y):
        whole = np.histogram2d(x, y, (3, 4), [[-1, 2], [0, 2.5]], weights=np.floor(x))
        return whole, np.histogram2d(x, y, bins=5), np.histogram(x, 6, density=True)

    compiles(f, KEYS[:46], KEYS[45::-1])


@pytest.mark.parametrize("mode", ["valid", "same", "full"])
@pytest.mark.parametrize("window", [[2.0], [1, -2, 3, 5], np.arange(11.0), [1, np.inf, 1], np.arange(70.0)])
def test_convolutions(mode, window):
    def f(x, window):
        return np.convolve(x, window, mode) + 0, np.correlate(x, window, mode) + 0

    agree(f, (np.floor(KEYS[:46]), np.array(window)))


@pytest.mark.parametrize("count", [2, 3, 6, 9, 25])
def test_short_medians(count):
    stack = RNG.normal(size=(count, 200))
    stack[1, 7] = np.nan
    compiled = agree(
        lambda a: (np.median(a, axis=0), np.median(a[:, 3]), np.median((a[:, 8:] * 9).astype(int), 0)),
        (stack,),
    )
    assert "custom_call" not in compiled.lower(stack).ir()


def test_a_median_filter_needs_no_call():
    def f(image):
        return np.median(np.lib.stride_tricks.sliding_window_view(image, (3, 3)), axis=(2, 3))

    image = RNG.normal(size=(9, 12))
    assert "custom_call" not in jl.trace(agree(f, (image,)), image).ir()


@pytest.mark.parametrize("places", [[0], [5000, 90_000], [140_002], [131_000, 140_000]])
@pytest.mark.parametrize("extreme", [9.0, np.nan])
def test_the_first_extreme_of_a_long_array(places, extreme):
    x = RNG.random(140_003)
    x[places] = extreme
    found = jl.function(lambda x: (x.argmax(), (-x).argmin()), strict=True)(x)
    assert found == (places[0], places[0]) and type(found[0]) is np.intp


def test_covariances_need_no_call():
    def f(a):
        return np.cov(a), np.cov(a, rowvar=False, bias=True), np.corrcoef(a[0], a[1]), np.corrcoef(a.T)

    a = RNG.normal(size=(20, 50))
    trace = jl.trace(jl.function(f, strict=True), a)
    assert "custom_call" not in trace.ir()
    for ours, theirs in zip(trace.result, f(a)):
        np.testing.assert_allclose(ours, theirs, atol=1e-14, strict=True)
