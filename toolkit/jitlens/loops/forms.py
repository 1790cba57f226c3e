"""The scalar form of each elementwise op, with NumPy's edge cases spelled out once.

An op with no form here is a *library* op: it calls NumPy's own inner loop on a block of elements.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from jitlens.ir.graph import INT, Op
from jitlens.loops.expr import (
    BOOL,
    F64,
    I64,
    U64,
    Complex,
    Expr,
    Number,
    call,
    const,
    constant,
    convert,
    flag,
    fma,
    parts,
    select,
)
from jitlens.ops import reductions

_FORMS: dict[tuple[str, str], Callable[..., Number]] = {}
INTEGER, REAL = "biu", "biuf"


def form(name: str, kinds: str, function: Callable[..., Any]) -> None:
    _FORMS.update({(name, kind): function for kind in kinds})


def _isnan(x: Number) -> Expr:
    return (
        _isnan(x.real) | _isnan(x.imag)
        if isinstance(x, Complex)
        else x.ne(x)
        if x.dtype.kind == "f"
        else const(False, BOOL)
    )


def _isinf(x: Number) -> Expr:
    if isinstance(x, Complex):
        return _isinf(x.real) | _isinf(x.imag)
    return call("fabs", x).eq(np.inf) if x.dtype.kind == "f" else const(False, BOOL)


def _comparison(compare: Callable[[Expr, Expr], Expr]) -> Callable[[Expr, Expr], Expr]:
    def mixed(a: Expr, b: Expr) -> Expr:
        if a.dtype == b.dtype:
            return compare(a, b)
        # One is uint64. A negative signed operand is the smaller, whatever the bits say.
        signed, order = (a, (0, 1)) if a.dtype.kind == "i" else (b, (1, 0))
        return select(
            signed < 0, compare(*(const(n, I64) for n in order)), compare(convert(a, U64), convert(b, U64))
        )

    return mixed


def _safe_divisor(a: Expr, b: Expr) -> tuple[Expr, Expr, Expr]:
    """A divisor that cannot trap, and the two cases in which it is not the real one."""
    zero = b.eq(0)
    overflow = a.eq(np.iinfo(a.dtype).min) & b.eq(-1) if a.dtype.kind == "i" else const(False, BOOL)
    return select(zero | overflow, 1, b), zero, overflow


def floor_quotient(a: Expr, b: Expr) -> Expr:
    """For a divisor that cannot trap."""
    if b.op == "const" and b.detail > 0 and not int(b.detail) & (int(b.detail) - 1):
        return a >> (int(b.detail).bit_length() - 1)
    quotient = a / b
    if a.dtype.kind == "u":
        return quotient
    return quotient - convert((quotient * b).ne(a) & ((a ^ b) < 0), a.dtype)


def floor_remainder(a: Expr, b: Expr) -> Expr:
    if b.op == "const" and b.detail > 0 and not int(b.detail) & (int(b.detail) - 1):
        return a & (b.detail - 1)
    rest = a % b
    return rest if a.dtype.kind == "u" else select(rest.ne(0) & ((rest ^ b) < 0), rest + b, rest)


def _floor_divide(a: Expr, b: Expr) -> Expr:
    divisor, zero, overflow = _safe_divisor(a, b)
    return flag(overflow, "over", flag(zero, "divide", select(zero, 0, floor_quotient(a, divisor))))


def _remainder(take: Callable[[Expr, Expr], Expr]) -> Callable[[Expr, Expr], Expr]:
    return lambda a, b: flag(b.eq(0), "divide", take(a, _safe_divisor(a, b)[0]))


def _shift_fits(count: Expr) -> Expr:
    return convert(count, np.dtype(f"u{count.dtype.itemsize}")) < 8 * count.dtype.itemsize


def _left_shift(a: Expr, count: Expr) -> Expr:
    return select(_shift_fits(count), a << select(_shift_fits(count), count, 0), 0)


def right_shift(a: Expr, count: Expr) -> Expr:
    shifted = a >> select(_shift_fits(count), count, 8 * a.dtype.itemsize - 1)
    return shifted if a.dtype.kind == "i" else select(_shift_fits(count), shifted, 0)


def _maximum(a: Expr, b: Expr) -> Expr:
    return select((a > b) | _isnan(a), a, b)


def _minimum(a: Expr, b: Expr) -> Expr:
    return select((a < b) | _isnan(a), a, b)


def _sign(x: Expr) -> Expr:
    return select(
        x > 0, x.like(1), select(x < 0, x.like(-1), select(_isnan(x), x, 0)) if x.dtype.kind != "u" else 0
    )


def _signbit(x: Expr) -> Expr:
    return Expr("bits", np.dtype(f"i{x.dtype.itemsize}"), (x,)) < 0


def complex_product(a: Complex, b: Complex, fused: bool = False) -> Complex:
    """NumPy's array loops use fused multiply-add, and its scalars and Python's do not."""
    if fused:
        return Complex(fma(a.real, b.real, -(a.imag * b.imag)), fma(a.real, b.imag, a.imag * b.real))
    return Complex(a.real * b.real - a.imag * b.imag, a.real * b.imag + a.imag * b.real)


def _truth(x: Number) -> Expr:
    return convert(x, BOOL)


for _name, _operator in {"add": operator.add, "subtract": operator.sub, "multiply": operator.mul}.items():
    form(_name, REAL, _operator)
for _name, _operator in {"and": operator.and_, "or": operator.or_, "xor": operator.xor}.items():
    form(f"bitwise_{_name}", INTEGER, _operator)
    form(f"logical_{_name}", "biufc", lambda a, b, f=_operator: f(_truth(a), _truth(b)))
for _name, _operator in {
    "less": operator.lt,
    "less_equal": operator.le,
    "greater": operator.gt,
    "greater_equal": operator.ge,
}.items():
    form(_name, REAL, _comparison(_operator))
for _name in ("floor", "ceil", "trunc", "rint"):
    form(_name, "f", lambda x, name=_name: call(name, x))
    form(_name, INTEGER, lambda x: x)
form("equal", REAL, _comparison(Expr.eq))
form("not_equal", REAL, _comparison(Expr.ne))
form("equal", "c", lambda a, b: a.real.eq(b.real) & a.imag.eq(b.imag))
form("not_equal", "c", lambda a, b: a.real.ne(b.real) | a.imag.ne(b.imag))
form("add", "c", lambda a, b: Complex(a.real + b.real, a.imag + b.imag))
form("subtract", "c", lambda a, b: Complex(a.real - b.real, a.imag - b.imag))
form("multiply", "c", complex_product)
form("divide", "f", operator.truediv)
form("floor_divide", "iu", _floor_divide)
form("remainder", "iu", _remainder(floor_remainder))
form("fmod", "iu", _remainder(operator.mod))
form("left_shift", "iu", _left_shift)
form("right_shift", "iu", right_shift)
form("invert", INTEGER, operator.invert)
form("logical_not", "biufc", lambda x: ~_truth(x))
form("negative", "iuf", operator.neg)
form("negative", "c", lambda z: Complex(-z.real, -z.imag))
form("positive", "iufc", lambda x: x)
form("conjugate", "iuf", lambda x: x)
form("conjugate", "c", lambda z: Complex(z.real, -z.imag))
form("absolute", "bu", lambda x: x)
form("absolute", "i", lambda x: select(x < 0, -x, x))
form("absolute", "f", lambda x: call("fabs", x))
form("fabs", "f", lambda x: call("fabs", x))
form("sqrt", "f", lambda x: call("sqrt", x))
form("copysign", "f", lambda a, b: call("copysign", a, b))
form("square", "iuf", lambda x: x * x)
form("square", "c", lambda z, fused=False: complex_product(z, z, fused))
form("reciprocal", "f", lambda x: x.like(1) / x)
form("sign", "iuf", _sign)
form("signbit", "f", _signbit)
form("isnan", "biufc", _isnan)
form("isinf", "biufc", _isinf)
form("isfinite", "biufc", lambda x: ~(_isnan(x) | _isinf(x)))
form("maximum", REAL, _maximum)
form("minimum", REAL, _minimum)
form("fmax", REAL, lambda a, b: select((a > b) | _isnan(b), a, b))
form("fmin", REAL, lambda a, b: select((a < b) | _isnan(b), a, b))
form("clip", REAL, lambda x, low, high: _minimum(select((x >= low) | _isnan(x), x, low), high))
for _name, _factor in {
    "deg2rad": np.deg2rad,
    "radians": np.deg2rad,
    "rad2deg": np.rad2deg,
    "degrees": np.rad2deg,
}.items():
    form(_name, "f", lambda x, factor=_factor: x * factor(x.dtype.type(1)))


def has_form(ufunc: np.ufunc, kind: str) -> bool:
    return (ufunc.__name__, kind) in _FORMS


def is_library(op: Op) -> bool:
    return "callable" in op.attrs and (op.kind.name, op.attrs["loop"][0].kind) not in _FORMS


def loop_operands(op: Op, operands: Sequence[Number]) -> list[Number]:
    """The operands in the dtypes of the ufunc's loop. A Python int gets to float32 by way of float64."""
    pairs = zip(op.operands, operands, op.attrs["loop"])
    return [
        convert(convert(x, F64) if v.type == INT and dtype.kind in "fc" else x, dtype)
        for v, x, dtype in pairs
    ]


def expand(op: Op, operands: Sequence[Number]) -> Number:
    """One element of an elementwise op that is no library op."""
    name = op.kind.name
    if name in ("cast", "copy", "fill"):
        return convert(operands[0], op.result.dtype)
    if name in ("real", "imag"):
        return parts(operands[0])[name == "imag"]
    values: list[Any] = loop_operands(op, operands) if "loop" in op.attrs else list(operands)
    if name == "where":
        return select(*values)
    if op.attrs.get("contract"):
        a, b = values
        if a.op == "mul":
            return fma(a.args[0], a.args[1], b if name == "add" else -b)
        if b.op == "mul":
            return fma(b.args[0] if name == "add" else -b.args[0], b.args[1], a)
    if values[0].dtype.kind == "c" and name in ("multiply", "square"):
        values.append(op.result.is_array)
    return _FORMS[name, values[0].dtype.kind](*values)


def combine(ufunc: np.ufunc, a: Number, b: Number) -> Number:
    """One step of a reduction."""
    return _FORMS[ufunc.__name__, a.dtype.kind](a, b)


def multiply_add(a: Any, b: Any, total: Any) -> Number:
    """One step of a sum of products, which may use fused multiply-add."""
    if isinstance(a, Complex):
        real = fma(a.real, b.real, fma(-a.imag, b.imag, total.real))
        return Complex(real, fma(a.real, b.imag, fma(a.imag, b.real, total.imag)))
    return fma(a, b, total) if a.dtype.kind == "f" else a * b + total


def identity(ufunc: np.ufunc, dtype: np.dtype) -> Number:
    return constant(reductions.identity(ufunc, dtype), dtype)
