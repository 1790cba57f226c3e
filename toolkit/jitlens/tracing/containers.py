"""Tuples, lists, dicts and ranges, subscripts on them and on arrays, and their conversion to arrays."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from jitlens.errors import Untraceable, WouldRaise
from jitlens.ir import layout
from jitlens.ir.builder import as_value, scalar_type
from jitlens.ir.graph import Const, Dim, Value, fresh_id
from jitlens.ir.sizes import poly
from jitlens.ops import effects, elementwise, indexing, memory, numbers, views
from jitlens.tracing import gathering, guards, wording
from jitlens.tracing.flow import loop_of
from jitlens.tracing.inputs import MAX_ITEMS
from jitlens.tracing.iteration import (
    MAX_UNROLLED,
    as_list,
    as_numbers,
    as_range,
    extend,
    for_each,
    is_container,
    is_mapping,
    is_sequence,
    items,
    length,
    sequence_type,
    stream,
)
from jitlens.tracing.tracer import Tracer
from jitlens.tracing.values import (
    UNBOUND,
    Either,
    External,
    Local,
    Range,
    Stream,
    Symbolic,
    describe,
    evaluate,
    is_dynamic_list,
    is_static,
)
from jitlens.tracing.values import kind_of as kind_of

_MAX_AMBIGUOUS = 3  # arguments of one call
_FEW_ITEMS = 8  # a list of this many is assigned to by branches, and a longer one is kept in columns


class Ambiguous(Untraceable):
    """The type of the array that NumPy makes of a sequence shows only at run time. See `converting`."""

    def __init__(self, sequence: Any, dtype: Any) -> None:
        super().__init__("the dtype of an array depends on the items of a list", "Give it a dtype.")
        self.sequence, self.dtype = sequence, dtype


def converting(t: Tracer, run: Callable[[], Any], passing: tuple[type[Exception], ...] = ()) -> Any:
    """Call `run` once for each type of array that it may get from `to_array`.

    What `run` has done is undone if it raises one of `passing`.
    """
    started = fresh_id()
    try:
        with t.flow.attempt((Ambiguous, *passing)):
            return run()
    except Ambiguous as ambiguous:
        sequence, dtype = ambiguous.sequence, ambiguous.dtype
        if len(t.converted) >= _MAX_AMBIGUOUS or isinstance(sequence, Local) and sequence.id > started:
            raise

    def given(array: Value) -> Any:
        t.converted[id(sequence), dtype] = array
        try:
            return converting(t, run, passing)
        finally:
            del t.converted[id(sequence), dtype]

    with t.flow.attempt(passing):
        return t.flow.dispatch(given, _to_arrays(t, sequence, dtype))


def combine(t: Tracer, name: str, a: Any, b: Any) -> Any:
    """`+` and `*` on sequences."""
    if name == "mul":
        a, b = (a, b) if is_sequence(a) else (b, a)
        count = t.size(indexing.as_index(b))
        if sequence_type(a) is tuple:
            return _repeated(items(t, a), t.constant(count, "the number of repeats"))
        if isinstance(count, int) and count <= MAX_UNROLLED and not is_dynamic_list(a):
            return t.new_local(list, _repeated(items(t, a), count))
        result = t.new_local(list, ())
        for_each(t, Range(0, count, 1), lambda *_: extend(t, result, a))
        return result
    if sequence_type(a) is not sequence_type(b):
        raise WouldRaise(TypeError("can only concatenate sequences of one type"))
    if sequence_type(a) is tuple:
        return (*items(t, a), *items(t, b))
    extend(t, result := as_list(t, a), b)
    return result


def _repeated(parts: list[Any], count: int) -> tuple[Any, ...]:
    if count * len(parts) > MAX_ITEMS:
        raise Untraceable("it makes a long sequence", "Use an array.")
    return tuple(parts * count)


def operand(t: Tracer, thing: Any) -> Any:
    """What NumPy makes of an argument: sequences become arrays, and numbers stay numbers."""
    if isinstance(thing, Value) or type(thing) is int or scalar_type(thing) is not None:
        return thing
    return to_array(t, thing)


def as_array(t: Tracer, thing: Any) -> Value:
    return thing if isinstance(thing, Value) and thing.is_array else to_array(t, thing)


def to_array(t: Tracer, thing: Any, dtype: Any = None) -> Value:
    """`np.array(thing, dtype)`, for anything but an array."""
    array = t.converted.get((id(thing), dtype)) or _to_arrays(t, thing, dtype)
    if isinstance(array, Either):
        raise Ambiguous(thing, dtype)
    return array


def _to_arrays(t: Tracer, thing: Any, dtype: Any) -> Value | Either:
    if (span := as_range(thing)) is not None:
        steps = elementwise.apply(np.multiply, memory.iota(length(t, span)), span.step)
        values = memory.cast(elementwise.apply(np.add, steps, span.start), dtype or np.intp)
        is_typed = dtype is not None or numbers.apply("gt", t.size(values.shape[0]), 0)
        return t.flow.branch(is_typed, lambda: values, lambda: memory.cast(values, float))
    if is_dynamic_list(thing):
        return gathering.to_array(t, thing, dtype)
    if (copy := as_numbers(t, thing)) is not None and np.can_cast(copy.dtype, dtype or copy.dtype):
        return memory.cast(copy, dtype or copy.dtype)
    leaves: dict[tuple[int, ...], Any] = {}
    shapes: list[tuple[Dim, ...]] = []

    def visit(item: Any, position: tuple[int, ...], outer: tuple[int, ...]) -> None:
        if is_dynamic_list(item):
            item = to_array(t, item, dtype)
        if is_sequence(item) or isinstance(item, (range, Range)):
            parts = items(t, item)
            shapes.extend([] if parts else [(*outer, 0)])
            for at, part in enumerate(parts):
                visit(part, (*position, at), (*outer, len(parts)))
        else:
            leaves[position] = item
            shapes.append(outer + (item.shape if isinstance(item, Value) else ()))

    visit(thing, (), ())
    for other in shapes[1:]:
        views.require_equal(
            shapes[0], other, ValueError, "setting an array element with a sequence: shapes {} and {}"
        )
    plain = [
        v for leaf in leaves.values() for v in (leaf.options.values() if isinstance(leaf, Either) else [leaf])
    ]
    for leaf in plain:
        if not isinstance(leaf, Value) and scalar_type(leaf) is None:
            raise Untraceable(
                f"NumPy is given {describe(leaf)}", "Use plain NumPy arrays and numbers.", transient=True
            )
    if dtype is None:
        for leaf in leaves.values():
            t.flow.dispatch(memory.require_int64, leaf)
        dtype = np.result_type(*(as_value(v).dtype for v in plain)) if plain else float
        sure = [v for v in leaves.values() if not isinstance(v, Either)]
        if any(as_value(v).dtype != dtype for v in plain) and len(sure) < len(leaves):
            if not sure or np.result_type(*(as_value(v).dtype for v in sure)) != dtype:
                return t.flow.dispatch(
                    lambda *values: to_array(t, _nest(dict(zip(leaves, values)))), *leaves.values()
                )
    type = layout.fresh(memory.supported(dtype), shapes[0])
    if leaves and is_static(tuple(leaves.values())):
        return memory.cast(Const(evaluate(np.array, _nest(leaves), dtype), type), dtype)
    result = memory.empty(type)
    for position, leaf in leaves.items():
        set_item(t, result, position, leaf)
    return result


def _nest(leaves: dict[tuple[int, ...], Any]) -> Any:
    if () in leaves:
        return leaves[()]
    heads = dict.fromkeys(position[0] for position in leaves)
    return tuple(_nest({p[1:]: v for p, v in leaves.items() if p[0] == head}) for head in heads)


def array_key(t: Tracer, key: Any) -> Any:
    def convert(item: Any) -> Any:
        if isinstance(item, slice):
            return slice(*(t.size(bound) for bound in (item.start, item.stop, item.step)))
        if is_sequence(item) or isinstance(item, (range, Range)):
            if is_dynamic_list(item):
                return gathering.to_indices(t, item)
            return to_array(t, item, np.intp if as_range(item) or length(t, item) == 0 else None)
        if isinstance(item, Symbolic):
            raise Untraceable(f"an array is indexed with {describe(item)}", transient=True)
        if isinstance(item, float) or isinstance(item, Value) and item.dtype.kind in "fc":
            raise WouldRaise(
                IndexError(
                    "only integers, slices, ellipsis, None and integer or boolean arrays are valid indices"
                )
            )
        return t.size(item, direct=False)

    return tuple(map(convert, key)) if isinstance(key, tuple) else convert(key)


def plain_indices(t: Tracer, key: Any) -> Any:
    """An index that is an integer of one type or another needs no branch around the access."""
    if isinstance(key, tuple):
        return tuple(plain_indices(t, item) for item in key)
    if isinstance(key, slice):
        return slice(*plain_indices(t, (key.start, key.stop, key.step)))
    if isinstance(key, Either):
        types = [
            o.type if isinstance(o, Value) and not o.is_array else scalar_type(o)
            for o in key.options.values()
        ]
        if all(type is not None and type.dtype.kind in "iu" for type in types):
            return t.flow.dispatch(indexing.as_index, key)
    return key


def lookup(t: Tracer, mapping: Local | External, key: Any) -> Any:
    key = dict_key(t, key)
    if isinstance(mapping, Local):
        return t.get(mapping).get(key, UNBOUND)
    return t.get(t.entry(mapping, key, f"{mapping.source.label}[{key!r}]"))


def dict_key(t: Tracer, key: Any) -> Any:
    key = t.constant(key, "the key of a dict")
    if not all(type(part) in (str, int, bool, type(None)) for part in (key if type(key) is tuple else [key])):
        raise Untraceable(f"a dict has {describe(key)} as a key")
    return key


def get_item(t: Tracer, thing: Any, key: Any) -> Any:
    return t.flow.dispatch(lambda plain: _get_item(t, thing, plain), plain_indices(t, key))


def _get_item(t: Tracer, thing: Any, key: Any) -> Any:
    if isinstance(thing, Value):
        if thing.is_python:
            raise WouldRaise(TypeError("a number is not subscriptable"))
        read = lambda: indexing.read(indexing.select(as_array(t, thing), array_key(t, key)))  # noqa: E731
        return wording.as_numpy(t, operator.getitem, (thing, key), {}, read)
    if is_mapping(thing):
        return t.require_bound(lookup(t, thing, key), lambda key=t.constant(key, ""): KeyError(key))  # type: ignore[misc] # noqa: B008
    if isinstance(key, slice):
        return _slice(t, thing, key)
    key, size = t.size(indexing.as_index(key), direct=False), length(t, thing)
    if isinstance(thing, External) and isinstance(key, int):
        if isinstance(size, int) or 0 <= key < len(thing.example):
            return _element(t, thing, key if isinstance(size, Value) else position(key, size), size)
    _require_worth_copying(t, thing, size)
    source = stream(t, thing)
    assert source.item is not None and source.length is not None
    at = position(key, size := source.length)
    if isinstance(at, int) or not source.static:
        return source.item(at)
    return _choose(t, at, range(_choices(size)), source.item)


def is_subscriptable(thing: Any) -> bool:
    return is_container(thing) or isinstance(thing, (Value, Range, range, str))


def _require_worth_copying(t: Tracer, sequence: Any, size: Dim) -> None:
    """A Python loop that looks at the end of its history must not copy all of it on every trip."""
    if isinstance(sequence, External) and isinstance(size, Value) and loop_of(t.builder.block) is None:
        short = len(sequence.example) <= MAX_ITEMS
        text = f"has {'at most' if short else 'more than'} {MAX_ITEMS} items"
        t.inputs.guard(
            guards.Satisfies(sequence.source, lambda real: (len(real) <= MAX_ITEMS) == short, text)
        )
        if not short:
            raise Untraceable(
                f"it reads only a part of the long list `{sequence.source.label}`", transient=True
            )


def _element(t: Tracer, sequence: External, at: Any, size: Dim) -> Any:
    where = sequence.source
    if isinstance(size, Value):
        t.inputs.guard(guards.Satisfies(where, lambda real: len(real) > at, f"has more than {at} items"))
    return t.inputs.read(guards.Element(f"{where.label}[{at}]", where, at))


def _slice(t: Tracer, thing: Any, key: slice) -> Any:
    bounds, size = tuple(map(t.size, (key.start, key.stop, key.step))), length(t, thing)
    _require_worth_copying(t, thing, size)
    if sequence_type(thing) is list and (is_dynamic_list(thing) or not is_static((size, bounds))):
        source = stream(t, thing)
        chosen = indexing.read(indexing.select(memory.iota(size), slice(*bounds)))
        pick = lambda at: get_item(t, thing, numbers.item(memory.load(chosen, [at])))  # noqa: E731
        return as_list(t, Stream(chosen.shape[0], pick, home=t.builder.block, verify=source.verify))
    key = slice(*t.constant(bounds, "a slice of a sequence"))
    parts = tuple(items(t, thing)[key]) if is_sequence(thing) or not is_static(thing) else thing[key]
    return t.new_local(list, parts) if sequence_type(thing) is list else parts


def position(at: Dim, size: Dim) -> Dim:
    valid = size != 0 and numbers.both(
        numbers.apply("lt", at, size), numbers.apply("ge", at, numbers.dim(-poly(size)))
    )
    effects.check(valid, lambda: IndexError("list index out of range"))
    return memory.index(at, size, 0)


def _choices(size: Dim) -> int:
    if not isinstance(size, int) or not 0 < size <= MAX_UNROLLED:
        raise Untraceable(f"a list of {size} items is indexed at run time", "Make it an array.")
    return size


def _choose(t: Tracer, at: Value, among: range, act: Any) -> Any:
    if len(among) == 1:
        return act(among[0])
    low, high = among[: len(among) // 2], among[len(among) // 2 :]
    below = numbers.apply("lt", at, high[0])
    return t.flow.branch(below, lambda: _choose(t, at, low, act), lambda: _choose(t, at, high, act))


def set_item(t: Tracer, thing: Any, key: Any, value: Any) -> None:
    if isinstance(thing, Value) and thing.is_array:
        if isinstance(value, Either) and not any(
            isinstance(o, Symbolic) or getattr(o, "ndim", 0) for o in value.options.values()
        ):
            value = t.flow.dispatch(lambda number: memory.storable(number, thing.dtype), value)

        def write(key: Any, value: Any) -> None:
            if not isinstance(value, Value) and scalar_type(value) is None:
                unsigned = thing.dtype == np.uint64 and type(value) is int and 0 <= value < 2**64
                value = np.uint64(value) if unsigned else to_array(t, value, thing.dtype)
            indexing.set_item(thing, array_key(t, key), value)

        def worded(key: Any, value: Any) -> None:
            wording.as_numpy(t, operator.setitem, (thing, key, value), {}, lambda: write(key, value))

        return t.flow.dispatch(worded, plain_indices(t, key), value)
    if isinstance(thing, Local) and thing.kind is dict:
        return t.set(thing, {**t.get(thing), dict_key(t, key): value})
    if isinstance(thing, External) and is_mapping(thing) and type(key) is str:
        return t.set(t.entry(thing, key, f"{thing.source.label}[{key!r}]"), value)
    if isinstance(thing, Local) and thing.kind is list and not isinstance(key, slice):
        return _set_in_list(
            t, thing, position(indexing.as_index(plain_indices(t, key)), length(t, thing)), value
        )
    raise Untraceable(f"it assigns to an item of {describe(thing)}", transient=not is_container(thing))


def _set_in_list(t: Tracer, own: Local, at: Dim, value: Any) -> None:
    if is_dynamic_list(own):
        return t.lists.store(own, at, value)

    def put(at: int) -> None:
        t.set(own, (*t.get(own)[:at], value, *t.get(own)[at + 1 :]))

    if isinstance(at, int):
        return put(at)
    if len(t.get(own)) > _FEW_ITEMS:
        t.lists.grow(own, [t.flow.state], [value])
    _choose(t, at, range(len(t.get(own))), put)
