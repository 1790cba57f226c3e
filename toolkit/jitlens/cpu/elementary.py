"""Elementary functions of vectors that have the bits of a good C library.

Such a library is wrong by little more than half a unit in the last place. So it rounds correctly unless the true value
lies very near the middle between two floats. Each function here works out about ten more bits than fit, as a sum
`high + low`, and marks as *hard* the few lanes that are that near, and those with unusual arguments. NumPy's own loop
does the hard lanes, which also leaves it every warning: nothing here raises a flag.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Sequence
from fractions import Fraction
from functools import cache, reduce
from typing import Any, Protocol

import numpy as np

from jitlens.loops.expr import F64, I64, U64, Expr, call, const, fma, select

_ONE = 1 << 140  # the tables are worked out in fixed point
_SHIFT = 1.5 * 2.0**52  # adding this rounds to an integer, which is then in the low bits
_LOG_FROM = (
    0.70703125  # mantissas are taken from here up to twice this, so that 1 is on a border of the table
)
Pair = tuple[Expr, Expr]


class Lanes(Protocol):
    def keep(self, *values: Expr) -> None:
        """End a stage: these are stored for the whole tile, and what follows starts from them."""

    def row(self, table: np.ndarray, index: Expr, *values: Expr) -> list[Expr]:
        """The columns of a table at `index`. This ends a stage too."""

    def require(self, condition: Expr) -> Expr:
        """Lanes in which `condition` is false are hard. Gives it back."""


def _series(first: int, ratio: Callable[[int], Fraction]) -> int:
    total, term, n = 0, first, 0
    while abs(term) > 1:
        factor, total, n = ratio(n + 1), total + term, n + 1
        term = term * factor.numerator // factor.denominator
    return total


def _arctan(p: int, q: int) -> int:
    """Euler's series."""
    norm = p * p + q * q
    return _series(_ONE * p * q // norm, lambda n: Fraction(2 * n * p * p, (2 * n + 1) * norm))


def _log(p: int, q: int) -> int:
    a, b = abs(p - q), p + q
    size = _series(2 * _ONE * a // b, lambda n: Fraction((2 * n - 1) * a * a, (2 * n + 1) * b * b))
    return size if p > q else -size


_PI, _LN2 = 4 * _arctan(1, 1), _log(2, 1)


def _split(number: int, unit: int = 0) -> tuple[float, float]:
    """A fixed-point number as two floats. With a `unit`, the first is a multiple of two to the minus that."""
    high = round(Fraction(number << unit, _ONE)) / 2**unit if unit else number / _ONE
    return high, (number - int(high * _ONE)) / _ONE


def _table(rows: Iterable[Sequence[float]]) -> np.ndarray:
    return np.array(list(rows), F64)


@cache
def _powers() -> np.ndarray:
    step, powers = _series(_ONE, lambda n: Fraction(_LN2, 128 * n * _ONE)), [_ONE]
    while len(powers) < 128:
        powers.append(powers[-1] * step // _ONE)
    return _table(map(_split, powers))


@cache
def _logarithms() -> np.ndarray:
    """For each stretch of mantissas, a reciprocal so short that `mantissa * it - 1` is exact, and minus its logarithm."""
    borders = (np.float64(_LOG_FROM).view(I64) + (np.arange(129) << 45)).view(F64).tolist()
    rows = []
    for low, high in zip(borders, borders[1:]):
        scale = 128 if low < 1 else 256
        count = scale if 1 in (low, high) else round(2 * scale / (low + high))
        rows.append([*_split(_log(scale, count), 42), count / scale, 0])
    return _table(rows)


@cache
def _circle() -> np.ndarray:
    step = _series(_PI // 128, lambda n: Fraction(-_PI * _PI, (128 * _ONE) ** 2 * 2 * n * (2 * n + 1)))
    cosine, sines = math.isqrt(_ONE * _ONE - step * step), [0, step]
    while len(sines) < 64:
        sines.append(2 * cosine * sines[-1] // _ONE - sines[-2])
    half = [*sines, _ONE, *sines[:0:-1]]
    whole = [_split(sign * sine) for sign in (1, -1) for sine in half]
    return _table(whole[at] + whole[(at + 64) % 256] for at in range(256))


@cache
def _angles() -> np.ndarray:
    """The angles of the slopes k / 64 in the first four octants, in the order 0, 1, 3, 2."""
    angles = [0]
    for k in range(64):
        angles.append(angles[-1] + _arctan(64, 4096 + k * (k + 1)))
    octants = ((0, 1), (_PI // 2, -1), (_PI, -1), (_PI // 2, 1))
    return _table(_split(start + sign * angle) for start, sign in octants for angle in angles)


def _bits(x: Expr) -> Expr:
    return Expr("bits", U64, (x,))


def _float(bits: Expr) -> Expr:
    return Expr("bits", F64, (bits,))


def _signed(x: Expr) -> Expr:
    return Expr("bits", np.dtype(f"i{x.dtype.itemsize}"), (x,))


def _pattern(number: float, like: Expr) -> Any:
    return like.dtype.type(number).view(_signed(like).dtype)


def _abs(x: Expr) -> Expr:
    return call("fabs", x)


def _fma(a: Expr, b: Any, c: Any) -> Expr:
    return fma(a, a.like(b), a.like(c))


def _polynomial(x: Expr, *coefficients: float) -> Expr:
    """In pairs, which do not wait for each other."""
    terms = [x.like(coefficient) for coefficient in coefficients]
    while len(terms) > 1:
        pairs = [fma(x, high, low) for low, high in zip(terms[::2], terms[1::2])]
        terms, x = pairs + terms[2 * len(pairs) :], x * x
    return terms[0]


def _within(lanes: Lanes, x: Expr, low: float, high: float) -> Expr:
    """`x` where its size is in this range, and a harmless number in the other lanes, which are hard."""
    size = _signed(_abs(x))  # comparing floats would raise a flag for a signalling NaN
    above, below = size >= _pattern(low, x), size < _pattern(high, x)
    return select(lanes.require(above & below if low else below), x, 0.5)


def _sum(large: Expr, small: Expr) -> Pair:
    """A sum and its rounding error."""
    total = large + small
    return total, (large - total) + small


def _product(a: Expr, b: Expr) -> Pair:
    return (product := a * b), fma(a, b, -product)


def _rounded(lanes: Lanes, value: Pair, margin: float) -> Expr:
    """`margin` is, in units of the last place, by how much the library and we may be off together before rounding."""
    result, error = _sum(*value)
    lanes.require(_fma(error, 1 / (1 - 2 * margin), result).eq(result))
    return result


def _nearest(x: Expr, scale: float) -> Pair:
    """The integer nearest to `x * scale`: as a float, and in the low bits of an integer."""
    shifted = _fma(x, scale, _SHIFT)
    return shifted - _SHIFT, _bits(shifted)


def _exp(lanes: Lanes, x: Expr, extra: Expr | None, margin: float) -> Expr:
    count, whole = _nearest(x, 128 * _ONE / _LN2)
    high, low = _split(_LN2 // 128)
    tail = count * -low if extra is None else _fma(count, -low, extra)
    rest = _fma(count, -high, x) + tail
    power, power_low = lanes.row(_powers(), whole & 127, rest, scale := whole >> 7 << 52)
    growth = fma(rest * rest, _polynomial(rest, 1 / 2, 1 / 6, 1 / 24, 1 / 120, 1 / 720), rest)
    return _float(_bits(_rounded(lanes, (power, fma(power, growth, power_low)), margin)) + scale)


def exp(lanes: Lanes, x: Expr) -> list[Expr]:
    is_masked, x = _masked(lanes, x, 707)
    return [select(is_masked, 0, _exp(lanes, select(_abs(x) < 2.0**-70, 0, x), None, 0.022))]


def _masked(lanes: Lanes, x: Expr, limit: float) -> Pair:
    """Where `x` is minus infinity, which is how a softmax masks its terms, and `x` for the other lanes."""
    is_masked = _signed(x).eq(_pattern(-np.inf, x))
    return is_masked, _within(lanes, select(is_masked, 0, x), 0, limit)


def single_exp(lanes: Lanes, x: Expr) -> list[Expr]:
    """NumPy has a vector loop for this, which spends most of its time on rare cases.

    Its bits take its approximation: these are the coefficients that NumPy publishes in `npy_simd_data.h`.
    """
    is_masked, x = _masked(lanes, x, 87)
    x = select(_abs(x) < 2.0**-40, 0, x)
    shifted = _fma(x, math.log2(math.e), 1.5 * 2**23)
    count = shifted - 1.5 * 2**23
    rest = _fma(count, -1.42860677e-6, _fma(count, -6.93145752e-1, x))
    above = (5.0827625e-4, 6.757897e-3, 5.114512e-2, 2.4736154e-1, 7.2576646e-1, 1)
    below = (2.1595094e-2, -2.7423354e-1, 1)
    top, bottom = (
        reduce(lambda total, c: _fma(total, rest, c), map(x.like, side)) for side in (above, below)
    )
    return [select(is_masked, 0, Expr("bits", x.dtype, (_signed(top / bottom) + (_signed(shifted) << 23),)))]


def _logarithm(lanes: Lanes, x: Expr) -> Pair:
    moved = _bits(x) + ((1024 << 52) - int(np.float64(_LOG_FROM).view(U64)))
    exponent = _float(moved >> 52 | int(np.float64(2.0**52).view(U64))) - (2.0**52 + 1024)
    mantissa = _float((moved & (1 << 52) - 1) + int(np.float64(_LOG_FROM).view(U64)))
    base, base_low, reciprocal, _ = lanes.row(_logarithms(), moved >> 45 & 127, exponent, mantissa)
    rest, (two, two_low) = _fma(mantissa, reciprocal, -1), _split(_LN2, 42)
    linear, first_error = _sum(_fma(exponent, two, base), rest)
    square, square_error = _product(rest, rest * -0.5)
    high, second_error = _sum(linear, square)
    errors = (_fma(exponent, two_low, base_low) + first_error) + (square_error + second_error)
    lanes.keep(rest, high, errors)
    series = _polynomial(rest, *((-1) ** (n + 1) / n for n in range(3, 11)))
    return high, fma(rest * rest * rest, series, errors)


def _positive(lanes: Lanes, x: Expr) -> Expr:
    x = _within(lanes, x, 2.0**-1022, np.inf)
    lanes.require(x > 0)
    return _abs(x)


def log(lanes: Lanes, x: Expr) -> list[Expr]:
    return [_rounded(lanes, _logarithm(lanes, _positive(lanes, x)), 0.022)]


def power(lanes: Lanes, x: Expr, y: Expr) -> list[Expr]:
    x, y = _within(lanes, x, 2.0**-1022, np.inf), _within(lanes, y, 2.0**-60, 2.0**30)
    whole, parity = _nearest(y, 1)
    lanes.require((x > 0) | whole.eq(y))
    lanes.keep(y, base := _abs(x), sign := _bits(x) & parity << 63)
    high, low = _sum(*_logarithm(lanes, base))
    exponent, error = _product(y, high)
    is_moderate = lanes.require(_abs(exponent) < 64)
    exponent, error = select(is_moderate, exponent, 0), select(is_moderate, fma(y, low, error), 0)
    lanes.keep(exponent, error)
    return [_float(_bits(_exp(lanes, exponent, error, 0.032)) | sign)]


def _sine(lanes: Lanes, x: Expr, quarter_turns: int) -> Expr:
    count, whole = _nearest(x, 128 * _ONE / _PI)
    step, step_low = _split(_PI // 128)
    near = _fma(count, -step, x)
    rest = _fma(count, -step_low, near)
    rest_low, square = _fma(count, -step_low, near - rest), rest * rest
    odd = fma(square * rest, _polynomial(square, -1 / 6, 1 / 120, -1 / 5040), rest_low)
    even = square * _polynomial(square, -1 / 2, 1 / 24, -1 / 720)
    least = _abs(x) * 2.0**-40  # nearer to a zero, pi has too few digits
    sine, sine_low, cosine, cosine_low = lanes.row(
        _circle(), whole + 64 * quarter_turns & 255, rest, rest_low, least
    )
    linear, linear_error = _product(cosine, rest)
    high, error = _sum(sine, linear)
    low = fma(sine, even, fma(cosine, odd, fma(cosine_low, rest, sine_low) + linear_error)) + error
    lanes.require(_abs(high) > least)
    lanes.keep(high, low)
    return _rounded(lanes, (high, low), 0.052)


def _angle(lanes: Lanes, x: Expr) -> Expr:
    return _within(lanes, x, 2.0**-60, 2.0**20)


def sin(lanes: Lanes, x: Expr) -> list[Expr]:
    return [_sine(lanes, _angle(lanes, x), 0)]


def cos(lanes: Lanes, x: Expr) -> list[Expr]:
    return [_sine(lanes, _angle(lanes, x), 1)]


def complex_exp(lanes: Lanes, real: Expr, imag: Expr) -> list[Expr]:
    lanes.keep(size := exp(lanes, _within(lanes, real, 0, 600))[0])
    lanes.keep(angle := _angle(lanes, imag))
    return [size * _sine(lanes, angle, 1), size * _sine(lanes, angle, 0)]


def _direction(lanes: Lanes, y: Expr, x: Expr) -> Pair:
    """The angle of the point (x, |y|)."""
    rise, run = _abs(y), _abs(x)
    is_steep, is_left = rise > run, x < 0
    small, large = select(is_steep, run, rise), select(is_steep, rise, run)
    count, whole = _nearest(small / large, 64)
    octant = select(is_steep, const(65, U64), 0) + select(is_left, const(130, U64), 0)
    slope, sign = count * (1 / 64), select(is_steep ^ is_left, const(-1, F64), 1)
    angle, angle_low = lanes.row(_angles(), (whole & 127) + octant, slope, sign, small, large)
    # The tangent of what is left of the angle is (small - slope * large) / (large + slope * small).
    taken, taken_error = _product(slope, large)
    above, below = small - taken, fma(slope, small, large)
    below_error, inverse = fma(slope, small, large - below), below.like(1) / below
    rest = above * inverse
    rest_low = fma(-rest, below_error, fma(-rest, below, above) - taken_error) * inverse
    lanes.keep(rest, rest_low)
    square = rest * rest
    rest_low = fma(square * rest, _polynomial(square, -1 / 3, 1 / 5, -1 / 7, 1 / 9), rest_low)
    high, error = _sum(angle, rest * sign)
    return high, fma(rest_low, sign, angle_low) + error


def arctan2(lanes: Lanes, y: Expr, x: Expr) -> list[Expr]:
    y, x = (_within(lanes, side, 2.0**-100, 2.0**100) for side in (y, x))
    return [call("copysign", _rounded(lanes, _direction(lanes, y, x), 0.03), y)]


def arctan(lanes: Lanes, x: Expr) -> list[Expr]:
    x = _within(lanes, x, 2.0**-100, 2.0**100)
    return [call("copysign", _rounded(lanes, _direction(lanes, x, x.like(1)), 0.03), x)]


def _other_side(lanes: Lanes, x: Expr) -> Pair:
    square, square_error = _product(x, x)
    rest, rest_error = _sum(x.like(1), -square)
    rest, rest_error = _sum(rest, rest_error - square_error)
    side = call("sqrt", rest)
    lanes.keep(x, side, side_low := (fma(-side, side, rest) + rest_error) / (side + side))
    return side, side_low


def arcsin(lanes: Lanes, x: Expr) -> list[Expr]:
    side, side_low = _other_side(lanes, x := _within(lanes, x, 2.0**-100, 1))
    high, low = _direction(lanes, x, side)
    return [call("copysign", _rounded(lanes, (high, fma(-_abs(x), side_low, low)), 0.03), x)]


def arccos(lanes: Lanes, x: Expr) -> list[Expr]:
    side, side_low = _other_side(lanes, x := _within(lanes, x, 2.0**-100, 1))
    high, low = _direction(lanes, side, x)
    return [_rounded(lanes, (high, fma(x, side_low, low)), 0.03)]


def remainder(lanes: Lanes, a: Expr, b: Expr) -> list[Expr]:
    """Exact but for one rounding, which is NumPy's too, unless the quotient was rounded up to an integer."""
    is_zero, b = _signed(_abs(a)).eq(0), _within(lanes, b, 2.0**-40, 2.0**40)
    a = select(is_zero, 0, _within(lanes, select(is_zero, 1, a), 2.0**-60, 2.0**60))
    quotient = call("floor", a / b)
    rest = fma(-quotient, b, a)
    lanes.require((_abs(quotient) < 0.25 / np.finfo(a.dtype).eps) & (rest.eq(0) | ((rest < 0) ^ (b > 0))))
    return [call("copysign", rest, b)]


# By the ufunc's name and the type of its result.
FUNCTIONS: dict[tuple[str, str], Callable[..., list[Expr]]] = {
    (function.__name__, "d"): function
    for function in (exp, log, power, sin, cos, arctan, arctan2, arcsin, arccos)
} | {("exp", "D"): complex_exp, ("exp", "f"): single_exp}
FUNCTIONS |= {("remainder", char): remainder for char in "fd"}
