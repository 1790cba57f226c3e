"""The scalar form of each op on Python numbers, and the cases in which 64 bits and C's rules are not enough.

In those cases native code hands over to the op-by-op executor, which gives a big integer or Python's error.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Any

import numpy as np

from jitlens.ir.graph import Op
from jitlens.ir.sizes import INT64_MIN, at_most
from jitlens.loops import forms
from jitlens.loops.expr import BOOL, F64, I64, U64, Complex, Expr, Number, call, const, convert, select
from jitlens.ops.numbers import EXACT_IN_FLOAT, LIBM

NEVER = const(False, BOOL)
_COMPARISONS: dict[str, Callable[[Any, Any], Any]] = {"eq": Expr.eq, "ne": Expr.ne} | {
    n: getattr(operator, n) for n in ("lt", "le", "gt", "ge")
}


@dataclass
class Form:
    value: Number
    before: Expr = NEVER  # give up before computing the value
    after: Expr = NEVER


def expand(op: Op, operands: Sequence[Any]) -> Form:
    name, kinds = op.kind.name.removeprefix("py."), "".join(x.dtype.kind for x in operands)
    if name in ("bool", "float") or (name == "complex" and len(operands) == 1):
        return Form(convert(operands[0], op.result.dtype))
    if name == "complex":
        return Form(Complex(*operands))
    if name in ("int", "floor", "ceil", "round"):
        return _to_integer(name, operands[0])
    if name == "pow" and kinds == "ci":
        return _complex_power(operands[0], int(operands[1].detail))
    if kinds in ("ci", "ic"):  # a comparison, which Python makes without rounding the integer
        equal = _complex(name, *(convert(x, np.dtype(complex)) for x in operands))
        return Form(equal.value, _inexact(operands[kinds.index("i")]))
    if "c" in kinds:
        return _complex(name, *operands)
    if name in _COMPARISONS:
        rounded = _any(_inexact(x) for x in operands if x.dtype == I64) if kinds in ("if", "fi") else NEVER
        return Form(_COMPARISONS[name](*(convert(x, F64) if "f" in kinds else x for x in operands)), rounded)
    if name == "not_":
        return Form(~convert(operands[0], BOOL))
    if (
        name in ("floordiv", "mod")
        and kinds == "ii"
        and at_most(0, op.operands[0])
        and at_most(0, op.operands[1])
    ):
        a, b = (convert(x, U64) for x in operands)
        return Form(convert(a / b if name == "floordiv" else a % b, I64), b.eq(0))
    return _floating(name, *operands) if "f" in kinds else _integer(name, *operands)


def _any(conditions: Any) -> Expr:
    return reduce(operator.or_, conditions, NEVER)


def _inexact(x: Expr) -> Expr:
    return (x > EXACT_IN_FLOAT) | (x < -EXACT_IN_FLOAT)


def is_finite(x: Expr) -> Expr:
    return call("fabs", x) < np.inf


def _libm(name: str, *args: Expr) -> Form:
    """Python raises where C gives a NaN or an infinity that no argument accounts for."""
    value = call(name, *args) if name in ("sqrt", "fabs", "copysign") else Expr("libm", F64, args, name)
    new_nan = value.ne(value) & ~_any(x.ne(x) for x in args)
    new_infinity = call("fabs", value).eq(np.inf) & ~_any(~is_finite(x) for x in args)
    return Form(value, args[0] < 0) if name == "sqrt" else Form(value, after=new_nan | new_infinity)


def _to_integer(name: str, x: Expr) -> Form:
    if x.dtype.kind != "f":
        return Form(convert(x, I64), convert(x, I64) < 0 if x.dtype == U64 else NEVER)
    whole = x if name == "int" else call("rint" if name == "round" else name, x)
    return Form(convert(whole, I64), ~(call("fabs", x) < 2.0**63))


def _integer(name: str, a: Expr, b: Any = None) -> Form:
    if name in ("add", "sub", "mul"):
        return Form(getattr(operator, name)(a, b), Expr("overflows", BOOL, (a, b), name))
    if name in ("neg", "abs"):
        return Form(-a if name == "neg" else select(a < 0, -a, a), a.eq(INT64_MIN))
    if name in ("floordiv", "mod"):
        value = forms.floor_quotient(a, b) if name == "floordiv" else forms.floor_remainder(a, b)
        return Form(value, b.eq(0) | (b.eq(-1) & a.eq(INT64_MIN)))
    if name == "truediv":
        return Form(convert(a, F64) / convert(b, F64), b.eq(0) | _inexact(a) | _inexact(b))
    if name == "lshift":
        return Form(a << b, (b < 0) | (b > 62), ((a << b) >> b).ne(a))
    if name == "rshift":
        return Form(forms.right_shift(a, b), b < 0)
    if name == "pow":
        size = Expr("libm", F64, (call("fabs", convert(a, F64)), convert(b, F64)), "pow")
        return Form(Expr("libm", I64, (a, b), "jl_power"), (b < 0) | ~(size < 2.0**62))
    if name in ("min", "max"):
        return Form(select(b < a if name == "min" else b > a, b, a))
    return Form(~a if name == "invert" else getattr(operator, name)(a, b))


def _floating(name: str, a: Expr, *rest: Expr) -> Form:
    if name == "pow" and rest[0].op == "const" and rest[0].detail == 2:
        return Form(square := a * a, after=~is_finite(square) & is_finite(a))
    if name in LIBM or name in ("pow", "abs"):
        return _libm("fabs" if name == "abs" else name, a, *rest)
    if name not in ("mod", "floordiv"):
        return Form(getattr(operator, name)(a, *rest), rest[0].eq(0) if name == "truediv" else NEVER)
    b = rest[0]
    exact = Expr("libm", F64, (a, b), "fmod")
    adjust = exact.ne(0) & ((b < 0) ^ (exact < 0))
    gives_up = b.eq(0) | ~is_finite(a) | ~is_finite(b)
    if name == "mod":
        return Form(
            select(exact.eq(0), call("copysign", a.like(0), b), select(adjust, exact + b, exact)), gives_up
        )
    quotient = (a - exact) / b - convert(adjust, F64)
    floor = call("floor", quotient)
    rounded = floor + convert(quotient - floor > 0.5, F64)
    return Form(select(quotient.eq(0), call("copysign", a.like(0), a / b), rounded), gives_up)


def _complex_power(base: Complex, exponent: int) -> Form:
    """By repeated squaring from one, as Python does it."""
    power = Complex(const(1, F64), const(0, F64))
    for bit in reversed(f"{exponent:b}"):
        power = forms.complex_product(power, base) if bit == "1" else power
        base = forms.complex_product(base, base)
    return Form(power, after=~is_finite(power.real) | ~is_finite(power.imag))


def _complex(name: str, a: Complex, b: Any = None) -> Form:
    if name in ("add", "sub", "mul"):
        ufunc = np.add if name == "add" else np.subtract if name == "sub" else np.multiply
        return Form(forms.combine(ufunc, a, b))
    if name in ("eq", "ne"):
        return Form(forms.combine(np.equal if name == "eq" else np.not_equal, a, b))
    if name == "neg":
        return Form(Complex(-a.real, -a.imag))
    if name == "abs":
        return _libm("hypot", a.real, a.imag)
    # Smith's division, which scales by the larger part of the divisor.
    wide = call("fabs", b.real) >= call("fabs", b.imag)
    large, small = select(wide, b.real, b.imag), select(wide, b.imag, b.real)
    ratio = small / large
    scale = large + small * ratio
    real = select(wide, a.real + a.imag * ratio, a.real * ratio + a.imag)
    imag = select(wide, a.imag - a.real * ratio, a.imag * ratio - a.real)
    return Form(Complex(real / scale, imag / scale), large.eq(0) | ~is_finite(large))
