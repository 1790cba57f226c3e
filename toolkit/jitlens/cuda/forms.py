"""CUDA's forms of the ufuncs for which the CPU calls NumPy's own loops, and the ops that have no GPU kernel."""

from __future__ import annotations

from collections.abc import Callable
from functools import cache, partial

import numpy as np

from jitlens.ir.graph import Graph, Op, OpDef, Trait
from jitlens.loops import forms
from jitlens.loops.expr import I32, I64, Complex, Expr, Number, call, convert, select
from jitlens.ops import indexing

_SAME_NAME = "cbrt cos cosh exp exp2 expm1 fmod hypot log log10 log1p log2 nextafter sin sinh tan tanh"
_MATH = {name: name for name in _SAME_NAME.split()} | {"power": "pow", "float_power": "pow"}
_MATH |= {f"arc{name}": f"a{name}" for name in "cos cosh sin sinh tan tan2 tanh".split()}
_OWN: set[tuple[str, str]] = set()


def _form(name: str, kinds: str, function: Callable[..., Number]) -> None:
    forms.form(f"cuda.{name}", kinds, function)
    _OWN.update((name, kind) for kind in kinds)


def _math(name: str, *args: Expr) -> Expr:
    return Expr("libm", args[0].dtype, args, name)


def _power_by_scalar(base: Expr, exponent: Expr) -> Expr:
    """NumPy's loop has exact shortcuts for an exponent that is one number."""
    result = _math("pow", base, exponent)
    for number, exact in ((0.5, call("sqrt", base)), (1, base), (2, base * base), (-1, base.like(1) / base)):
        result = select(exponent.eq(number), exact, result)
    return result


def _divmod(a: Expr, b: Expr) -> tuple[Expr, Expr]:
    exact = _math("fmod", a, b)
    adjust = exact.ne(0) & ((b < 0) ^ (exact < 0))
    rest = select(exact.eq(0), call("copysign", a.like(0), b), select(adjust, exact + b, exact))
    quotient = (a - exact) / b - convert(adjust, a.dtype)
    floor = call("floor", quotient)
    whole = select(quotient - floor > 0.5, floor + 1, floor)
    return select(b.eq(0), a / b, select(quotient.eq(0), call("copysign", a.like(0), a / b), whole)), rest


def _log_of_sum(power: str, scale: float, a: Expr, b: Expr) -> Expr:
    tail = _math("log1p", _math(power, -call("fabs", a - b))) * scale
    return select(a.eq(b), a + np.log(2) * scale, select(a > b, a, b) + tail)


def _ldexp(x: Expr, exponent: Expr) -> Expr:
    limit = 1 << 20
    return _math(
        "ldexp", x, convert(select(exponent > limit, limit, select(exponent < -limit, -limit, exponent)), I32)
    )


def _count_bits(x: Expr) -> Expr:
    size = convert(select(x < 0, -x, x), np.dtype(f"u{x.dtype.itemsize}"))
    return convert(Expr("libm", I32, (convert(size, I64),), "__popcll"), np.dtype(np.uint8))


def _complex_quotient(a: Complex, b: Complex) -> Complex:
    """Smith's division, with NumPy's order of operations."""
    wide = call("fabs", b.real) >= call("fabs", b.imag)
    large, small = select(wide, b.real, b.imag), select(wide, b.imag, b.real)
    ratio = small / large
    scale = large.like(1) / (large + small * ratio)
    real = select(wide, a.real + a.imag * ratio, a.real * ratio + a.imag)
    imag = select(wide, a.imag - a.real * ratio, a.imag * ratio - a.real)
    by_zero = Complex(a.real / call("fabs", large), a.imag / call("fabs", large))
    return select(b.real.eq(0) & b.imag.eq(0), by_zero, Complex(real * scale, imag * scale))


def _complex_exp(z: Complex) -> Complex:
    """The modulus may overflow where its products with the sine and cosine do not, so it comes in two factors."""
    large = z.real > np.floor(np.log(np.finfo(z.real.dtype).max))
    first = _math("exp", select(large, z.real * 0.5, z.real))
    second = select(large, first, 1)
    real, imag = (_math(name, z.imag) * first * second for name in ("cos", "sin"))
    no_angle = call("fabs", z.real).eq(np.inf) & ~(call("fabs", z.imag) < np.inf)
    imag = select(z.imag.eq(0) | (no_angle & (z.real < 0)), call("copysign", imag.like(0), z.imag), imag)
    return Complex(select(no_angle, first, real), imag)


for _name, _routine in _MATH.items():
    _form(_name, "f", partial(_math, _routine))
_form("power_by_scalar", "f", _power_by_scalar)
_form("power", "iu", partial(_math, "integer_power"))
_form("floor_divide", "f", lambda a, b: _divmod(a, b)[0])
_form("remainder", "f", lambda a, b: _divmod(a, b)[1])
_form("logaddexp", "f", partial(_log_of_sum, "exp", 1.0))
_form("logaddexp2", "f", partial(_log_of_sum, "exp2", np.log2(np.e)))
_form(
    "heaviside", "f", lambda x, at_zero: select(x.ne(x), x, select(x.eq(0), at_zero, convert(x > 0, x.dtype)))
)
_form("ldexp", "f", _ldexp)
_form("bitwise_count", "iu", _count_bits)
_form("absolute", "c", lambda z: _math("hypot", z.real, z.imag))
_form("divide", "c", _complex_quotient)
_form("exp", "c", _complex_exp)


def _has_own_form(op: Op) -> bool:
    return "callable" in op.attrs and (op.kind.name, op.attrs["loop"][0].kind) in _OWN


@cache
def _renamed(kind: OpDef, name: str) -> OpDef:
    return OpDef(f"cuda.{name}", Trait(kind.traits), kind.evaluate)


def adopt(graph: Graph) -> None:
    """Rename the ops that have a form here, so that lowering computes them in line like any other."""
    for op in filter(_has_own_form, graph.walk()):
        name = op.kind.name
        if (
            name == "power"
            and op.result.dtype.kind == "f"
            and op.result.is_array
            and not op.operands[1].is_array
        ):
            name = "power_by_scalar"
        op.kind = _renamed(op.kind, name)


def lacks_kernel(op: Op) -> str | None:
    """Why an op, or one that is fused into it, cannot run on a GPU."""
    for inner in op.walk() if op.kind.name == "fused" else [op]:
        name = inner.attrs.get("name", inner.kind.name)
        if forms.is_library(inner) and not _has_own_form(inner):
            return f"no CUDA form of {name} for {inner.attrs['loop'][0]}"
        if inner.kind is indexing.SCATTER and inner.attrs["ufunc"] is np.multiply:
            if inner.operands[0].dtype.kind in "fc":
                return "multiply.at has to keep NumPy's order"
        touches_arrays = any(v.is_array for v in inner.operands + inner.results)
        is_call = inner.kind.name in ("custom_call", "lapack") and "on_device" not in inner.attrs
        if is_call and touches_arrays and not (inner.attrs.get("aliases") or inner.kind.has(Trait.WRITES)):
            return f"{name} is a library call"
    return None
