"""Rules for Python's built-in functions, `math`, and the methods of lists and dicts."""

from __future__ import annotations

import functools
import math
import operator
import sys
from types import FunctionType, MethodType
from typing import Any

import numpy as np

from jitlens.ir.builder import as_value
from jitlens.ir.graph import FLOAT, INT, Value
from jitlens.ir.sizes import poly
from jitlens.ops import effects, elementwise, indexing, memory, numbers
from jitlens.tracing import attributes, boxes, calls, containers, iteration, operators
from jitlens.tracing.rules import NotHandled, composite, intrinsic, pure
from jitlens.tracing.tracer import Tracer
from jitlens.tracing.values import (
    UNBOUND,
    Closure,
    Deferred,
    Either,
    External,
    Local,
    Made,
    Method,
    Range,
    Symbolic,
    Wrapper,
)

pure(
    abs,
    all,
    any,
    bool,
    callable,
    chr,
    complex,
    divmod,
    float,
    int,
    len,
    max,
    min,
    ord,
    pow,
    range,
    repr,
    round,
)
pure(slice, sorted, str, sum, tuple, issubclass, operator.index, *filter(callable, vars(math).values()))
_NOTHING: Any = object()
_COMPENSATES_INTEGERS = sys.version_info >= (3, 14)


def number(thing: Any) -> Any:
    """A scalar argument, for which a 0-d array will do."""
    if not operators.is_numeric(thing) or isinstance(thing, Value) and thing.ndim:
        raise NotHandled
    return memory.unwrap(thing) if isinstance(thing, Value) else thing


for _kind in (int, float):
    intrinsic(_kind)(lambda t, x, /, *, _kind=_kind: t.known(numbers.convert(_kind, number(x))))
for _name in ("floor", "ceil", "trunc"):

    @intrinsic(getattr(math, _name))
    def _to_integer(t: Tracer, x: Any, /, *, _name: str = _name) -> Any:
        x = as_value(number(x))
        if x.is_python and x.dtype.kind != "f" or _name == "trunc":
            return t.known(numbers.convert(int, x))
        return t.known(numbers.emit(_name, INT, numbers.convert(float, x)))


for _name in numbers.LIBM:

    @intrinsic(getattr(math, _name))
    def _math(t: Tracer, *args: Any, _name: str = _name) -> Any:
        if len(args) != (2 if _name in ("atan2", "copysign", "fmod", "hypot") else 1):
            raise NotHandled
        return numbers.math_function(_name, *map(number, args))


for _name in (*operators.UFUNCS, "not_"):
    intrinsic(getattr(operator, _name))(lambda t, *args, _name=_name: operators.apply(t, _name, *args))

intrinsic(bool, splits=False)(lambda t, x, /: operators.truth(t, x))
intrinsic(abs)(lambda t, x, /: operators.apply(t, "abs", x))
intrinsic(pow)(lambda t, a, b, /: operators.apply(t, "pow", a, b))
intrinsic(operator.index)(lambda t, x, /: indexing.as_index(x))
intrinsic(slice, splits=False)(lambda t, *bounds: slice(*bounds))
intrinsic(tuple)(lambda t, x, /: tuple(containers.items(t, x)))
intrinsic(list)(lambda t, x=(), /: iteration.as_list(t, x))
intrinsic(dict, splits=False)(lambda t, **entries: t.new_local(dict, entries))


@intrinsic(len)
def _len(t: Tracer, x: Any, /) -> Any:
    if isinstance(x, boxes.Boxed):
        return calls.call(t, len, (x.value,), {})
    if isinstance(x, (External, Local)) and not iteration.is_container(x):
        size = indexing.as_index(calls.call_special(t, x, "__len__"))
        effects.check(numbers.apply("ge", size, 0), lambda: ValueError("__len__() should return >= 0"))
        return size
    return iteration.length(t, x)


@composite(math.log)
def _log(x: Any, base: Any, /) -> Any:
    return math.log(x) / math.log(base)


@composite(math.pow)
def _pow(x: Any, y: Any, /) -> Any:
    if -math.inf < x < 0 and math.isfinite(y) and y % 1 > 0 or x == 0 and -math.inf < y < 0:
        raise ValueError("math domain error")
    return float(x) ** float(y)


@composite(math.isnan)
def _isnan(x: Any, /) -> Any:
    return float(x) != float(x)


@composite(math.isinf)
def _isinf(x: Any, /) -> Any:
    return abs(float(x)) == math.inf


@composite(math.isfinite)
def _isfinite(x: Any, /) -> Any:
    return abs(float(x)) < math.inf


@composite(math.radians)
def _radians(x: Any, /) -> Any:
    return float(x) * (math.pi / 180.0)


@composite(math.degrees)
def _degrees(x: Any, /) -> Any:
    return float(x) * (180.0 / math.pi)


@composite(math.gcd)
def _gcd(a: Any, b: Any, /) -> Any:
    a, b = abs(operator.index(a)), abs(operator.index(b))
    while b:
        a, b = b, a % b
    return a


@composite(math.isqrt)
def _isqrt(n: Any, /) -> Any:
    n = operator.index(n)
    if n < 0:
        raise ValueError("isqrt() argument must be nonnegative")
    root, better = n, n - n // 2
    while better < root:
        root, better = better, (better + n // better) // 2
    return root


@composite(math.isclose)
def _isclose(a: Any, b: Any, *, rel_tol: Any = 1e-09, abs_tol: Any = 0.0) -> Any:
    a, b = float(a), float(b)
    if rel_tol < 0 or abs_tol < 0:
        raise ValueError("tolerances must be non-negative")
    if a == b or math.isinf(a) or math.isinf(b):
        return a == b
    gap = abs(b - a)
    return gap <= abs(float(rel_tol) * b) or gap <= abs(float(rel_tol) * a) or gap <= float(abs_tol)


@composite(functools.reduce)
def _reduce(function: Any, items: Any, result: Any = _NOTHING, /) -> Any:
    for item in items:
        result = item if result is _NOTHING else function(result, item)
    if result is _NOTHING:
        raise TypeError("reduce() of empty iterable with no initial value")
    return result


@composite(functools.partial)
def _partial(function: Any, /, *bound: Any, **named: Any) -> Any:
    return lambda *args, **kwargs: function(*bound, *args, **{**named, **kwargs})


@composite(math.lcm)
def _lcm(a: Any, b: Any, /) -> Any:
    return abs(operator.index(a) // (math.gcd(a, b) or 1) * operator.index(b))


@composite(math.factorial)
def _factorial(n: Any, /) -> Any:
    if n < 0:
        raise ValueError("factorial() not defined for negative values")
    return math.prod(range(2, operator.index(n) + 1))


@composite(math.comb)
def _comb(n: Any, k: Any, /) -> Any:
    n, k = operator.index(n), operator.index(k)
    if n < 0 or k < 0:
        raise ValueError(("n" if n < 0 else "k") + " must be a non-negative integer")
    ways = int(k <= n)
    for taken in range(min(k, n - k)):
        ways = ways * (n - taken) // (taken + 1)
    return ways


@composite("int.bit_length")
def _bit_length(n: Any, /) -> Any:
    n, bits = abs(n), 0
    while n >> bits:
        bits += 1
    return bits


@composite("float.is_integer")
def _is_integer(x: Any, /) -> Any:
    return math.isfinite(x) and x % 1 == 0


@intrinsic(math.fsum)
def _fsum(t: Tracer, items: Any, /) -> Any:
    terms = containers.to_array(t, iteration.as_list(t, items), np.dtype(float))
    if terms.ndim != 1:
        raise NotHandled
    return effects.custom_call("fsum", lambda real: [math.fsum(real.tolist())], [terms], [FLOAT])[0]


@composite(math.prod)
def _product(items: Any, /, *, start: Any = 1) -> Any:
    for item in items:
        start = start * item
    return start


@composite(divmod)
def _divmod(a: Any, b: Any, /) -> Any:
    return a // b, a % b


def _sum(items: Any, /, start: Any = 0) -> Any:
    for item in items:
        start = start + item
    return start


def _compensated_sum(items: Any, /, start: Any = 0) -> Any:
    """From 3.12 on Python keeps the rounding errors of a sum, for as long as it has met only its own numbers."""
    error, is_plain = 0.0, True
    for item in items:
        if type(item) not in (float, int, bool):
            if type(start) is float and error and math.isfinite(error):
                start += error
            error, is_plain = 0.0, False
        elif type(start) is float and (type(item) is float or _COMPENSATES_INTEGERS) and is_plain:
            term = float(item)
            total = start + term
            error += (start - total) + term if abs(start) >= abs(term) else (term - total) + start
        start = start + item
    return start + error if type(start) is float and error and math.isfinite(error) else start


composite(sum)(_compensated_sum if sys.version_info >= (3, 12) else _sum)


@composite(any)
def _any(items: Any, /) -> Any:
    for item in items:
        if item:
            return True
    return False


@composite(all)
def _all(items: Any, /) -> Any:
    for item in items:
        if not item:
            return False
    return True


def _extremum(beats: Any, args: Any, key: Any, default: Any) -> Any:
    best = best_key = None
    for item in args[0] if len(args) == 1 else args:
        rank = item if key is None else key(item)
        if best is None or beats(rank, best if key is None else best_key):
            best, best_key = item, None if key is None else rank
    if best is None:
        if default is _NOTHING:
            raise ValueError("the argument of min() or max() is empty")
        return default
    return best


for _function, _beats in ((min, "lt"), (max, "gt")):

    @intrinsic(_function, splits=False)
    def _min_or_max(
        t: Tracer, *args: Any, key: Any = None, default: Any = _NOTHING, _beats: str = _beats
    ) -> Any:
        if len(args) > 1 and key is None and all(operators.scalar_of(v) == INT for v in args):
            best = poly(args[0])
            for other in args[1:]:
                best = (numbers.minimum if _beats == "lt" else numbers.maximum)(best, other)
            return numbers.dim(best)
        return calls.call_own(t, _extremum, (getattr(operator, _beats), args, key, default), {})


def _roundable(x: Any) -> Any:
    if operators.scalar_of(x) is None or not hasattr(type_of(x), "__round__"):
        raise NotHandled
    return x


@intrinsic(round)
def _round(t: Tracer, x: Any, /) -> Any:
    x = as_value(_roundable(x))
    return t.known(
        numbers.emit("round", INT, numbers.convert(float, x))
        if x.dtype.kind == "f"
        else numbers.convert(int, x)
    )


@intrinsic(round)
def _round_to(t: Tracer, x: Any, /, ndigits: Any) -> Any:
    if ndigits is None:
        return _round(t, x)
    x, digits = as_value(_roundable(x)), indexing.as_index(ndigits)
    if x.dtype.kind not in "iuf":
        raise NotHandled
    if x.type == INT:  # the result may need more than 64 bits
        if not isinstance(digits, int) or digits < 0:
            raise NotHandled
        return x
    return effects.custom_call("round", lambda *args: [round(*args)], [x, digits], [x.type])[0]


@intrinsic(complex)
def _complex(t: Tracer, real: Any, imag: Any = 0.0) -> Any:
    parts = [as_value(number(part)) for part in (real, imag)]
    if any(part.dtype.kind == "c" for part in parts):
        if not (type(imag) is float and imag == 0.0):
            raise NotHandled
        return numbers.convert(complex, parts[0])
    return numbers.emit(
        "complex", numbers.PYTHON_TYPES[complex], *(numbers.convert(float, part) for part in parts)
    )


@intrinsic(range, splits=False)
def _range(t: Tracer, *bounds: Any) -> Any:
    if not 1 <= len(bounds) <= 3:
        raise NotHandled
    values = [t.known(t.flow.dispatch(indexing.as_index, bound)) for bound in bounds]
    start, stop, step = [0, *values, 1] if len(values) == 1 else [*values, 1][:3]
    effects.check(
        numbers.apply("ne", step := t.size(step), 0), lambda: ValueError("range() arg 3 must not be zero")
    )
    return Range(start, stop, step)


def type_of(thing: Any) -> type:
    if isinstance(thing, Value):
        return type(elementwise.example(thing))
    known = {Range: range, Closure: FunctionType, Method: MethodType, Deferred: str}
    if isinstance(thing, Symbolic) and not isinstance(thing, (External, Local, Made, Wrapper, *known)):
        raise NotHandled
    return known.get(type(thing)) or containers.kind_of(thing)


def _per_type(t: Tracer, thing: Any, answer: Any) -> Any:
    return t.flow.dispatch(answer, thing) if isinstance(thing, Either) else answer(thing)


intrinsic(type, splits=False)(lambda t, x, /: _per_type(t, x, type_of))
intrinsic(callable)(lambda t, x, /: any("__call__" in vars(base) for base in type_of(x).__mro__))


@intrinsic(isinstance, splits=False)
def _isinstance(t: Tracer, thing: Any, kinds: Any, /) -> Any:
    kinds = t.constant(kinds, "the class")
    return _per_type(t, thing, lambda plain: operators.evaluate(issubclass, type_of(plain), kinds))


@intrinsic(getattr)
def _getattr(t: Tracer, thing: Any, name: Any, default: Any = UNBOUND, /) -> Any:
    name = t.constant(name, "the name")
    if default is UNBOUND:
        return attributes.get(t, thing, name)
    return _per_type(t, attributes.find(t, thing, name), lambda found: default if found is UNBOUND else found)


@intrinsic(hasattr)
def _hasattr(t: Tracer, thing: Any, name: Any, /) -> Any:
    return _per_type(
        t, attributes.find(t, thing, t.constant(name, "the name")), lambda found: found is not UNBOUND
    )
