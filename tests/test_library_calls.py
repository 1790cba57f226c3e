"""Library calls that are shared among threads, cut short, or made by code of our own. All keep NumPy's bits."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import jitlens as jl
from jitlens.cpu import generators
from jitlens.numpy_api import sharing

RNG = np.random.default_rng(0)
CUBE, MATRICES = RNG.normal(size=(37, 141, 41)), RNG.normal(size=(2101, 4, 4))

SHARED = [
    lambda a: np.sort(a, axis=1),
    lambda a: a.T.argsort(kind="stable"),
    lambda a: np.round(a).argsort(0),
    lambda a: np.partition(a, 3),
    lambda a: np.fft.fft(a, 50, axis=0),
    lambda a: np.fft.irfft(np.fft.rfft(a.astype(np.float32), norm="ortho")),
    lambda a: np.fft.ifft2(np.fft.fftn(a)),
    lambda a: np.fft.irfftn(np.fft.rfftn(a.T)),
    lambda a: np.fft.rfft2(a, axes=(2, 0)),
    lambda a: np.median(a, axis=0),
    lambda a: np.percentile(a, [5, 50], axis=1, keepdims=True),
    lambda a: np.quantile(a.T, 0.3, axis=-1),
    lambda a: np.linalg.svd(MATRICES, compute_uv=False),
    lambda a: np.linalg.eigh(MATRICES),
    lambda a: np.linalg.qr(MATRICES),
]


@pytest.mark.parametrize("call", SHARED)
def test_threads_share_a_routine(call, monkeypatch):
    shared, in_slices = [], sharing._in_slices
    monkeypatch.setattr(sharing, "_in_slices", lambda *args: shared.append(args) or in_slices(*args))
    found, expected = jl.function(call, strict=True, threads=3)(CUBE), call(CUBE)
    assert shared and type(found) is type(expected)
    for ours, theirs in zip(*(v if isinstance(v, tuple) else [v] for v in (found, expected))):
        assert_array_equal(ours, theirs, strict=True)
        assert ours.squeeze().strides == theirs.squeeze().strides


def test_an_error_in_one_slice_is_numpys():
    matrices = MATRICES.copy()
    matrices[-1] = np.nan
    with pytest.raises(np.linalg.LinAlgError, match="converge"):
        jl.function(lambda a: np.linalg.svd(a), strict=True, threads=2)(matrices)


def partly_sorted(trace):
    return [
        note for step in trace.regions[0].passes if step.name == "partial_sorts" for note in step.rewrites
    ]


@pytest.mark.parametrize(
    "pick",
    [
        lambda a: np.argsort(a, axis=1)[:, :5],
        lambda a: a.argsort(kind="stable")[:, 1:6:2],
        lambda a: np.argsort(a.ravel())[::-1][:10],
        lambda a: np.sort(a.T, axis=0)[-3:] + 0,
        lambda a: np.sort(a)[:, 2],
    ],
)
def test_only_the_part_that_is_read_is_sorted(pick):
    plain = np.random.default_rng(1).normal(size=(60, 300))
    awkward = plain.copy()
    awkward[::7], awkward[1, ::50], awkward[2, :2] = np.round(plain[::7]), np.nan, -9
    compiled = jl.function(pick, strict=True)
    assert partly_sorted(jl.trace(compiled, plain))
    for array in (
        plain,
        awkward,
        np.round(plain),
        plain,
        (plain * 99).astype(int),
        plain[:, :50],
        plain[1:, 1:],
    ):
        assert_array_equal(compiled(array), pick(array), strict=True)


def test_a_sort_that_is_read_elsewhere_stays_whole():
    def both_ends(a):
        order = np.argsort(a)
        return order[:3], order[-3:], np.sort(a)

    assert not partly_sorted(jl.trace(both_ends, CUBE.ravel()))


@pytest.mark.parametrize("size", [5000, 5001, 20_003])
def test_bulk_legacy_draws_follow_numpys_stream(size, monkeypatch):
    def draws():
        np.random.seed(size)
        first = (
            np.random.randn(size),
            np.random.rand(size, 2),
            np.random.randint(9),
            np.random.normal(1, 3, size),
        )
        return *first, np.random.uniform(-2, 0.1, size), np.random.randn(3, size), np.random.random(size)

    monkeypatch.setattr(generators, "WORTH_COMPILING", 0)
    found, state = jl.function(draws, strict=True)(), str(np.random.get_state())
    for ours, theirs in zip(found, draws()):
        assert_array_equal(ours, theirs, strict=True)
    assert state == str(np.random.get_state()) and generators.filler(np.random.RandomState)


@pytest.mark.parametrize("size", [750, 1501, 20_002])
def test_bulk_draws_follow_numpys_stream(size, monkeypatch):
    monkeypatch.setattr(generators, "WORTH_COMPILING", 0)

    def draws(rng, low):
        return [
            rng.integers(7, size=size),
            rng.standard_normal((size, 2)),
            rng.integers(low, 2**31 + 2**29, size),
            rng.random(3, dtype=np.float32),
            rng.integers(-(2**40), 2**40, size),
            rng.uniform(low, 0.3, size),
            rng.normal(low, np.float32(0.1), size),
            rng.integers(low, low + 1, size),
            rng.random(size),
            rng.integers(2**32 - 1, size=size),
        ]

    compiled = jl.function(draws, strict=True)
    assert generators.filler(np.random.Generator)
    for kind in (np.random.PCG64, np.random.Philox):
        ours, theirs = np.random.Generator(kind(size)), np.random.Generator(kind(size))
        for low in (-3, 0, -1):
            for found, expected in zip(compiled(ours, low), draws(theirs, low)):
                assert_array_equal(found, expected, strict=True)
            assert str(ours.bit_generator.state) == str(theirs.bit_generator.state)
