"""Rules for Python's built-in functions, `math`, and the methods of lists and dicts."""

from __future__ import annotations

import functools
import itertools
import math
import operator
import sys
from types import FunctionType, MethodType
from typing import Any

from jitlens.errors import WouldRaise
from jitlens.ir.builder import as_value
from jitlens.ir.graph import INT, Value
from jitlens.ir.sizes import poly
from jitlens.ops import effects, elementwise, indexing, memory, numbers
from jitlens.tracing import attributes, calls, containers, iteration, operators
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
    Stream,
    Symbolic,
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
    if not operators.is_numeric(thing) or getattr(thing, "ndim", 0):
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


@composite(filter)
def _filter(function: Any, items: Any, /) -> Any:
    return (item for item in items if (item if function is None else function(item)))


def _first(items: Any, default: Any) -> Any:
    for item in items:
        return item
    if default is _NOTHING:
        raise StopIteration
    return default


@intrinsic(next)
def _next(t: Tracer, iterator: Any, default: Any = _NOTHING, /) -> Any:
    if not isinstance(iterator, Stream):
        raise NotHandled
    return calls.call_own(t, _first, (iterator, default), {})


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


def _indexable(t: Tracer, iterable: Any) -> Any:
    source = iteration.stream(t, iterable)
    if source.drive is None:
        return source
    source.used = False
    return iteration.stream(t, iteration.as_list(t, source))


def _derived(t: Tracer, source: Stream, item: Any) -> Stream:
    return Stream(source.length, item, static=source.static, home=t.builder.block, verify=source.verify)


@intrinsic(enumerate)
def _enumerate(t: Tracer, iterable: Any, start: Any = 0) -> Stream:
    source, first = _indexable(t, iterable), indexing.as_index(start)
    item = lambda at: (numbers.dim(poly(at) + first), source.item(at))  # noqa: E731
    return _derived(t, source, item)


@intrinsic(zip)
def _zip(t: Tracer, first: Any, /, *others: Any, strict: Any = False) -> Stream:
    sources = [_indexable(t, iterable) for iterable in (first, *others)]
    length = poly(sources[0].length)
    for source in sources[1:]:
        if (
            t.constant(strict, "`strict`")
            and numbers.apply("eq", sources[0].length, source.length) is not True
        ):
            raise NotHandled
        length = numbers.minimum(length, source.length)
    item = lambda at: tuple(source.item(at) for source in sources)  # noqa: E731

    def verify() -> None:
        for source in sources:
            source.verify()

    static = any(source.static for source in sources)
    return Stream(numbers.dim(length), item, static=static, home=t.builder.block, verify=verify)


@intrinsic(reversed)
def _reversed(t: Tracer, sequence: Any, /) -> Stream:
    if isinstance(sequence, Stream):
        raise WouldRaise(TypeError("an iterator is not reversible"))
    source = _indexable(t, sequence)
    item = lambda at: source.item(numbers.dim(poly(source.length) - 1 - at))  # noqa: E731
    return _derived(t, source, item)


@intrinsic(map)
def _map(t: Tracer, function: Any, /, *iterables: Any) -> Stream:
    source: Any = _zip(t, *iterables)
    item = lambda at: calls.call(t, function, source.item(at), {})  # noqa: E731
    return _derived(t, source, item)


@intrinsic(itertools.product)
def _cartesian(t: Tracer, *iterables: Any, repeat: Any = 1) -> Stream:
    factors = iterables * t.constant(repeat, "`repeat`")
    if not all(isinstance(factor, (range, Range, tuple)) for factor in factors):
        raise NotHandled

    def drive(consume: Any, chosen: tuple[Any, ...] = ()) -> None:
        if len(chosen) == len(factors):
            return consume(chosen)
        iteration.for_each(t, factors[len(chosen)], lambda item, _: drive(consume, (*chosen, item)))

    return Stream(None, None, drive, home=t.builder.block)


def type_of(thing: Any) -> type:
    if isinstance(thing, Value):
        return type(elementwise.example(thing))
    known = {Range: range, Closure: FunctionType, Method: MethodType, Deferred: str}
    if isinstance(thing, Symbolic) and type(thing) not in (External, Local, Made, *known):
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
