"""Each kind of kernel against NumPy, at sizes that are no multiple of a warp, a vector or a block."""

import math

import numpy as np
import pytest

from jitlens.cuda import kernels

from .agreement import agree, numbers, on_gpu

pytestmark = pytest.mark.usefixtures("checked_gpu")
LARGE = 270_001  # enough for threads to take several elements
EDGES = [
    0.0,
    -0.0,
    1.0,
    -1.0,
    0.5,
    -2.5,
    3.0,
    1e-40,
    5e-324,
    88.9,
    710.0,
    -746.0,
    3e38,
    np.inf,
    -np.inf,
    np.nan,
]


def pairs(values, dtype):
    with np.errstate(all="ignore"):
        return [grid.astype(dtype) for grid in np.meshgrid(values, values)]


def bits(*arrays):
    return [np.where(np.isnan(a), 0, a).view(f"u{a.itemsize}") for a in arrays]


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_ieee_arithmetic_has_numpys_bits(dtype):
    def arithmetic(a, b):
        return a * b + a, a / b, np.sqrt(a), a - b, -a, np.floor(a), np.rint(b), a // b, a % b, a.astype("f4")

    for a, b in (pairs(EDGES, dtype), (numbers(1001, dtype), numbers(1001, dtype, 1))):
        agree(arithmetic, a, b)
        with np.errstate(all="ignore"):
            np.testing.assert_equal(bits(*on_gpu(arithmetic)(a, b)), bits(*arithmetic(a, b)))


@pytest.mark.parametrize("dtype", ["i1", "u2", "i4", "i8", "u8"])
def test_integers_wrap_and_divide_as_in_numpy(dtype):
    limits = np.iinfo(dtype)
    values = np.array([limits.min, limits.max, 0, 1, 2, 7, 63, 64, -1 if limits.min else 3], dtype)

    def arithmetic(a, b):
        return a + b, a * b, -a, a // b, a % b, a << b, a >> b, a ** (b & 15), a < b, np.bitwise_count(a)

    agree(arithmetic, *pairs(values, dtype))


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_math_functions_are_within_the_stated_tolerance(dtype):
    def math_functions(a, b):
        growing = np.exp(a), np.exp2(a), np.expm1(a), np.sinh(a), np.cosh(a), np.tanh(a), np.cbrt(a)
        logs = np.log(a), np.log2(a), np.log10(a), np.log1p(a), np.arcsinh(a), np.arccosh(a), np.arctanh(a)
        angles = np.sin(a), np.cos(a), np.tan(a), np.arcsin(a), np.arccos(a), np.arctan(a), np.arctan2(a, b)
        others = a**b, np.power(a, 0.5), np.hypot(a, b), np.fmod(a, b), np.heaviside(a, b), np.ldexp(a, 3)
        return *growing, *logs, *angles, *others, np.nextafter(a, b), np.logaddexp(abs(a), b)

    a, b = pairs([*EDGES, *numbers(15)], dtype)
    with np.errstate(all="ignore"):
        expected, limits = math_functions(a, b), np.finfo(dtype)
    for at, (ours, theirs) in enumerate(zip(on_gpu(math_functions)(a, b), expected, strict=True)):
        np.testing.assert_allclose(ours, theirs, 8 * limits.eps, limits.tiny, err_msg=str(at), strict=True)


@pytest.mark.parametrize("dtype", ["c8", "c16"])
def test_complex_numbers(dtype):
    def arithmetic(a, b):
        return a * b, a / b, abs(a), np.exp(a), a.real + b.imag, a.sum(), (a * b).sum(axis=1), a.sum(axis=0)

    agree(arithmetic, numbers((37, 41), dtype), numbers((37, 41), dtype, 1), exact=False)


@pytest.mark.parametrize("dtype", ["f4", "f8", "i2", "c8"])
def test_dense_arrays_move_as_vectors(dtype):
    def update(a, b):
        a += b
        return a == b

    assert "moved as one vector" in agree(update, numbers(LARGE, dtype), numbers(LARGE, dtype, 1))


def test_vectors_do_not_need_aligned_arrays(checked_gpu):
    a = numbers(LARGE, "f4")
    result = on_gpu(lambda a: a + a)(checked_gpu.asarray(a)[1:])
    np.testing.assert_array_equal(result.get(), a[1:] + a[1:])


def test_stencils_strides_and_rolls():
    def smooth(u):
        u[1:-1, 1:-1] = 0.25 * (u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2])
        return u.T[::-2] * 2, np.roll(u, 3, 1) - u[0], np.ascontiguousarray(u.T)

    text = agree(smooth, numbers((523, 531), "f4"))
    assert "elements a thread" in text and "in tiles" in text


def test_transpositions_in_three_dimensions():
    compiled = on_gpu(lambda a, b: a + b.T)
    for n, m in [(33, 47), (35, 50), (40, 0)]:
        agree(lambda a, b: a + b.T, numbers((n, 3, m)), numbers((m, 3, n)), compiled=compiled)


@pytest.mark.parametrize(
    "shape", [(1, 1), (300, 9), (70, 61), (1031, 132), (3, 1027), (2, 40_003), (20_011, 3)]
)
def test_reductions(shape):
    def totals(a, k):
        rows = a.sum(axis=1), a.min(axis=1), k.argmax(axis=1), a @ a[0]
        return *rows, a.max(axis=0), k.sum(axis=0), a[:, 0] @ a, a.sum(), (k > 98).any(), k.prod()

    agree(totals, abs(numbers(shape)), numbers(shape, "i4"), exact=False)


@pytest.mark.parametrize("shape", [(1003, 3), (37, 4099), (5, 131, 3)])
def test_sums_across_rows_and_products_keep_numpys_order(shape):
    text = agree(lambda a: (a.sum(axis=-2), (1 + a / 64).prod()), numbers(shape, "f4"))
    assert "in NumPy's order" in text


def test_a_long_sum_is_within_its_bound_and_the_same_every_time():
    a = np.full(600_011, 0.1, np.float32)
    total, exact = on_gpu(lambda a: a.sum()), math.fsum(a.tolist())
    assert abs(total(a) - exact) <= kernels.RUN * np.finfo(np.float32).eps * exact
    assert total(a) == total(a)


@pytest.mark.parametrize("shape", [(301, 10), (9, 37), (1030, 132), (3, 5, 1100), (2, 4097)])
def test_a_chain_within_rows_is_one_kernel(shape):
    def softmax(x):
        e = np.exp(x - x.max(axis=-1, keepdims=True))
        return e / e.sum(axis=-1, keepdims=True)

    text = agree(softmax, numbers(shape, "f4"), exact=False)
    assert (text.count("__global__") == 1) == (
        shape != (2, 4097)
    )  # a few long rows need more than a team each


def test_lengths_that_vary():
    def spread(a, b):
        c = a - a.mean(axis=1, keepdims=True)
        return c * b, (c * c).sum(), a.sum(axis=0), np.cumsum(b), a[a > 1]

    compiled = on_gpu(spread)
    for shape in [(3, 9), (5, 70), (6, 65), (300, 2), (0, 9)]:
        agree(spread, numbers(shape), numbers(shape[1]), exact=False, compiled=compiled)


@pytest.mark.parametrize("shape", [(5,), (1001,), (3, 77), (9, 4099)])
def test_scans_keep_numpys_order(shape):
    def scans(a, k):
        return (
            a.cumsum(axis=0),
            a.cumsum(axis=-1),
            a.cumprod(axis=-1),
            np.maximum.accumulate(a),
            k.cumsum(axis=-1),
        )

    agree(scans, numbers(shape, "f4"), numbers(shape, "i1"))


def test_long_scans_and_masks_are_cut_into_pieces():
    def scans(a, k):
        return a.cumsum(), k.cumsum(axis=1), np.nonzero(k > 50), a[a > 1]

    assert "the totals of a scan's pieces" in agree(
        scans, abs(numbers(20_011)), numbers((2, 17_001), "u1"), exact=False
    )


def test_of_equal_indices_the_last_wins():
    def scatter(a, rows, positions, values):
        a[::-1][positions] = values
        rows[positions, 1:] = values[:, None]
        return a[positions - 100]

    agree(scatter, numbers(100), numbers((100, 3), "f4"), numbers(777, "i8"), numbers(777, seed=1))


@pytest.mark.parametrize("dtype", ["?", "i1", "u2", "i4", "i8", "f4", "f8"])
def test_scatters_that_combine(dtype):
    def combine(a, b, positions, values):
        np.add.at(a, positions, values)
        np.maximum.at(b, positions, values)

    targets = (numbers(101, "i8", seed).astype(dtype) for seed in (1, 2))
    agree(combine, *targets, numbers(777, "i4"), numbers(777, "i8", 3).astype(dtype))


def test_a_scatter_keeps_subnormal_numbers():
    agree(
        lambda a, at, x: np.add.at(a, at, x),
        np.zeros(100, "f4"),
        numbers(301, "i8"),
        np.full(301, 1e-44, "f4"),
    )


def test_scalars_that_stay_on_the_gpu():
    def rescale(a, z):
        a[0] = a.max() - a[1]
        z[2] = z[0] - z[1]
        return a / np.sqrt(abs(a).max()), float(a[0]) * 2 > 1, z + z[2], a[3].astype(np.int8)

    assert "scalars that stay on the GPU" in agree(rescale, numbers(77), numbers(5, "c16"))


def test_fast_math_may_regroup_sums_across_rows():
    text = agree(lambda a: (a * a + 1).sum(axis=0), numbers((1003, 3)), exact=False, fast_math=True)
    assert "in NumPy's order" not in text
