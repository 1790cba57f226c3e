"""Arithmetic on Python numbers, which never wrap, and raise where NumPy would warn."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from jitlens.errors import Untraceable, WouldRaise
from jitlens.ir.builder import as_value, bind
from jitlens.ir.graph import BOOL, FLOAT, INT, PYTHON_TYPES, Const, Dim, Op, OpDef, Scalar, Trait, Value
from jitlens.ir.sizes import Poly, Size, at_most, decide, fits_machine, poly
from jitlens.ops import effects

COMPARISONS = ("lt", "le", "gt", "ge", "eq", "ne")
LIBM = """acos acosh asin asinh atan atan2 atanh cbrt copysign cos cosh erf erfc exp exp2 expm1 fabs fmod
    hypot log log10 log1p log2 sin sinh sqrt tan tanh""".split()
_OPERATORS = "add sub mul truediv floordiv mod pow neg abs and_ or_ xor invert not_ lshift rshift".split()
_MEANINGS: dict[str, Callable[..., Any]] = {
    **{name: getattr(operator, name) for name in (*_OPERATORS, *COMPARISONS)},
    **{name: getattr(math, name) for name in (*LIBM, "floor", "ceil")},
    **{f.__name__: f for f in (bool, int, float, complex, min, max, round)},
}
PYTHON_OPS = {
    name: OpDef(f"py.{name}", Trait.ELEMENTWISE | Trait.FAILS, lambda op, *args, f=meaning: f(*args))
    for name, meaning in _MEANINGS.items()
}


def _where(op: Op, condition: Any, a: np.ndarray, b: np.ndarray) -> Any:
    if op.result.is_python:
        return a if condition else b
    return np.where(condition, a, b)[()]


WHERE = OpDef("where", Trait.ELEMENTWISE, _where)
_NEVER_FAIL = {"bool", "float", "complex", "min", "max", "not_", "and_", "or_", "xor", "invert", "fabs"}
EXACT_IN_FLOAT = 2**53


def emit(name: str, result: Scalar, *operands: Any) -> Value:
    op = bind(PYTHON_OPS[name], operands, [result])
    op.attrs["safe"] = op.attrs.get("safe") or _cannot_fail(name, op.result, op.operands)
    return op.result


def _cannot_fail(name: str, result: Value, operands: list[Value]) -> bool:
    integers = [v for v in operands if v.type == INT]
    exact = (at_most(-EXACT_IN_FLOAT, v) and at_most(v, EXACT_IN_FLOAT) for v in integers)
    if name in COMPARISONS:
        return len(integers) != 1 or all(exact)
    if name in ("add", "sub", "mul", "neg"):
        return result.type != INT or fits_machine(result)
    if name in ("truediv", "floordiv", "mod"):
        divisor = operands[1]
        positive = at_most(1, divisor) if integers else isinstance(divisor, Const) and divisor.value != 0
        return positive and (name != "truediv" or all(exact))
    if name == "abs":
        return fits_machine(-poly(operands[0])) if result.type == INT else operands[0].dtype.kind != "c"
    if name == "int":
        return operands[0].dtype.kind in "biu" and operands[0].dtype != np.uint64
    return name in _NEVER_FAIL or (name == "rshift" and at_most(0, operands[1]))


def convert(kind: type, number: Any) -> Any:
    """`kind(number)`, for the four number types."""
    if not isinstance(number, Value):
        return kind(number)
    if number.dtype.kind == "c" and kind in (int, float):
        raise Untraceable(f"{kind.__name__}() of a complex number")
    return number if number.type == PYTHON_TYPES[kind] else emit(kind.__name__, PYTHON_TYPES[kind], number)


def item(number: Value) -> Value:
    """The Python number that equals a scalar."""
    return convert(type(np.zeros((), number.dtype).item()), number)


def apply(name: str, *operands: Any) -> Any:
    """A Python operator, named as in the `operator` module, on Python numbers."""
    if not any(isinstance(v, Value) for v in operands):
        return _MEANINGS[name](*operands)
    kinds = [as_value(v).dtype.kind for v in operands]
    widest = max(kinds, key="bifc".index)
    if name == "pos":
        return convert(int, operands[0]) if widest == "b" else operands[0]
    try:
        example = _MEANINGS[name](*(np.ones((), as_value(v).dtype).item() for v in operands))
    except TypeError as error:
        raise WouldRaise(error) from None
    result = PYTHON_TYPES[type(example)]
    if widest == "b" and result == BOOL and name not in COMPARISONS:
        return emit(name, BOOL, *operands)
    is_low_power = name == "pow" and type(operands[1]) is int and 1 <= operands[1] <= 4
    if is_low_power and widest in "bi":
        power = convert(type(example), operands[0])
        for _ in range(operands[1] - 1):
            power = apply("mul", power, operands[0])
        return power
    if name == "pow" and widest == "c":
        if is_low_power:
            return emit(name, result, *operands)
        return effects.custom_call("pow", lambda a, b: [a**b], operands, [result])[0]
    common = {"b": int, "i": int, "f": float, "c": complex}[widest]
    # Python compares an int with a float exactly, without rounding the int first.
    exact = name in COMPARISONS and widest in "fc"
    values = [v if exact and k == "i" else convert(common, v) for v, k in zip(operands, kinds)]
    if name in COMPARISONS and widest in "bi" and (known := decide(name, *values)) is not None:
        return known
    return emit(name, result, *values)


def select(condition: Any, a: Any, b: Any) -> Any:
    """`a if condition else b`, for two Python numbers of one type."""
    if not isinstance(condition, Value):
        return a if condition else b
    return bind(WHERE, [condition, a, b], [as_value(a).type]).result


def both(a: Any, b: Any) -> Any:
    known, other = (b, a) if isinstance(a, Value) else (a, b)
    return apply("and_", a, b) if isinstance(known, Value) else known and other


def either(a: Any, b: Any) -> Any:
    known, other = (b, a) if isinstance(a, Value) else (a, b)
    return apply("or_", a, b) if isinstance(known, Value) else known or other


def dim(size: Size) -> Dim:
    """A polynomial as a number, or as a value that is the same for all equal polynomials."""
    total: Dim | None = None
    for monomial, coefficient in poly(size).ordered():
        subtract = total is not None and coefficient < 0
        factor = -coefficient if subtract else coefficient
        term, *others = monomial if factor == 1 and monomial else (*monomial, factor)
        for other in others:
            term = apply("mul", term, other)
        total = term if total is None else apply("sub" if subtract else "add", total, term)
    return 0 if total is None else total


def minimum(a: Size, b: Size) -> Poly:
    return poly(a if at_most(a, b) else b if at_most(b, a) else emit("min", INT, dim(a), dim(b)))


def maximum(a: Size, b: Size) -> Poly:
    return poly(b if at_most(a, b) else a if at_most(b, a) else emit("max", INT, dim(a), dim(b)))


def floor_divide(a: Size, b: Size) -> Poly:
    divisor = poly(b).constant
    if divisor and all(c % divisor == 0 for monomial, c in poly(a).terms.items() if monomial):
        return Poly({m: c // divisor for m, c in poly(a).terms.items() if c // divisor})
    return poly(apply("floordiv", dim(a), dim(b)))


def trips(start: Size, stop: Size, step: Size) -> Poly:
    """`len(range(start, stop, step))`, for a step that is not zero."""
    if at_most(step, -1):
        return trips(stop, start, -poly(step))
    if at_most(1, step):
        return maximum(floor_divide(poly(stop) - start + step - 1, step), 0)
    sign = select(apply("lt", dim(step), 0), -1, 1)
    return maximum(floor_divide(poly(stop) - start + step - sign, step), 0)


def math_function(name: str, *operands: Any) -> Value:
    return emit(name, FLOAT, *(convert(float, v) for v in operands))
