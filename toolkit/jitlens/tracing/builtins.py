"""Rules for Python's built-in functions, `math`, and the methods of lists and dicts."""

from __future__ import annotations

import itertools
import math
import operator
from types import FunctionType, MethodType
from typing import Any

from jitlens.errors import Untraceable, WouldRaise
from jitlens.ir.builder import as_value
from jitlens.ir.graph import INT, Value
from jitlens.ir.sizes import poly
from jitlens.ops import effects, elementwise, indexing, memory, numbers
from jitlens.tracing import attributes, calls, containers, operators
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
        if x.dtype.kind != "f" or _name == "trunc":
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
intrinsic(len)(lambda t, x, /: containers.length(t, x))
intrinsic(operator.index)(lambda t, x, /: indexing.as_index(x))
intrinsic(slice, splits=False)(lambda t, *bounds: slice(*bounds))
intrinsic(tuple)(lambda t, x, /: tuple(containers.items(t, x)))
intrinsic(list)(lambda t, x=(), /: t.new_local(list, tuple(containers.items(t, x))))
intrinsic(dict, splits=False)(lambda t, **entries: t.new_local(dict, entries))
intrinsic(str)(lambda t, x, /: Deferred(lambda parts: str(*parts), (x,)))
intrinsic("str.format")(lambda t, *args: Deferred(lambda parts: str.format(*parts), args))


@composite(math.log)
def _log(x: Any, base: Any, /) -> Any:
    return math.log(x) / math.log(base)


@composite(math.pow)
def _pow(x: Any, y: Any, /) -> Any:
    if x < 0 and y % 1 > 0 or x == 0 and -math.inf < y < 0:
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


@composite(math.prod)
def _product(items: Any, /, *, start: Any = 1) -> Any:
    for item in items:
        start = start * item
    return start


@composite(divmod)
def _divmod(a: Any, b: Any, /) -> Any:
    return a // b, a % b


@composite(sum)
def _sum(items: Any, /, start: Any = 0) -> Any:
    for item in items:
        start = start + item
    return start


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


@intrinsic(round)
def _round(t: Tracer, x: Any, /) -> Any:
    x = as_value(number(x))
    return t.known(
        numbers.emit("round", INT, numbers.convert(float, x))
        if x.dtype.kind == "f"
        else numbers.convert(int, x)
    )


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
    source = containers.stream(t, iterable)
    if source.drive is None:
        return source
    source.used = False
    return containers.stream(t, tuple(containers.items(t, source)))


@intrinsic(enumerate)
def _enumerate(t: Tracer, iterable: Any, start: Any = 0) -> Stream:
    source, first = _indexable(t, iterable), indexing.as_index(start)
    item = lambda at: (numbers.dim(poly(at) + first), source.item(at))  # noqa: E731
    return Stream(source.length, item, static=source.static, home=t.builder.block)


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
    return Stream(numbers.dim(length), item, static=any(s.static for s in sources), home=t.builder.block)


@intrinsic(reversed)
def _reversed(t: Tracer, sequence: Any, /) -> Stream:
    if isinstance(sequence, Stream):
        raise WouldRaise(TypeError("an iterator is not reversible"))
    source = _indexable(t, sequence)
    item = lambda at: source.item(numbers.dim(poly(source.length) - 1 - at))  # noqa: E731
    return Stream(source.length, item, static=source.static, home=t.builder.block)


@intrinsic(map)
def _map(t: Tracer, function: Any, /, *iterables: Any) -> Stream:
    source: Any = _zip(t, *iterables)
    item = lambda at: calls.call(t, function, source.item(at), {})  # noqa: E731
    return Stream(source.length, item, static=source.static, home=t.builder.block)


@intrinsic(itertools.product)
def _cartesian(t: Tracer, *iterables: Any, repeat: Any = 1) -> Stream:
    from jitlens.tracing.iteration import for_each

    factors = iterables * t.constant(repeat, "`repeat`")
    if not all(isinstance(factor, (range, Range, tuple)) for factor in factors):
        raise NotHandled

    def drive(consume: Any, chosen: tuple[Any, ...] = ()) -> None:
        if len(chosen) == len(factors):
            return consume(chosen)
        for_each(t, factors[len(chosen)], lambda item, _: drive(consume, (*chosen, item)))

    return Stream(None, None, drive, home=t.builder.block)


def type_of(thing: Any) -> type:
    if isinstance(thing, Value):
        return type(elementwise.example(thing))
    known = {Range: range, Closure: FunctionType, Method: MethodType, Deferred: str}
    if isinstance(thing, Symbolic) and not isinstance(thing, (External, Local, Made, *known)):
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


def _own_list(thing: Any) -> Local:
    if not isinstance(thing, Local):
        remedy = "Fill an array instead; the rest of the loop still compiles."
        raise Untraceable(f"it changes the list `{thing.source.label}`", remedy)
    return thing


intrinsic("list.append", splits=False)(lambda t, own, item, /: containers.append(t, _own_list(own), item))
intrinsic("list.extend")(lambda t, own, more, /: operators.in_place(t, "add", _own_list(own), more) and None)
intrinsic("list.copy")(lambda t, own, /: t.new_local(list, tuple(containers.items(t, own))))

for _name in ("insert", "pop", "reverse"):

    @intrinsic(f"list.{_name}")
    def _edit_list(t: Tracer, own: Any, /, *args: Any, _name: str = _name) -> Any:
        items = containers.items(t, _own_list(own))
        result = operators.evaluate(
            getattr(items, _name), *t.constant(args[:1], "a position in a list"), *args[1:]
        )
        t.set(own, tuple(items))
        return result


@intrinsic("dict.get")
def _get(t: Tracer, own: Any, key: Any, default: Any = None, /) -> Any:
    return _per_type(t, containers.lookup(t, own, key), lambda found: default if found is UNBOUND else found)


intrinsic("dict.keys")(lambda t, own, /: _view(t, own, lambda key, value: key))
intrinsic("dict.values")(lambda t, own, /: _view(t, own, lambda key, value: value))
intrinsic("dict.items")(lambda t, own, /: _view(t, own, lambda key, value: (key, value)))


def _view(t: Tracer, mapping: Any, pick: Any) -> Stream:
    keys = containers.keys(t, mapping)
    item = lambda at: pick(keys[at], containers.lookup(t, mapping, keys[at]))  # noqa: E731
    return Stream(len(keys), item, static=True, home=t.builder.block)
