"""Tuples, lists, dicts and ranges, subscripts on them and on arrays, and their conversion to arrays."""

from __future__ import annotations

from typing import Any

import numpy as np

from jitlens.errors import NeedsConstant, Untraceable, WouldRaise
from jitlens.ir import layout
from jitlens.ir.builder import as_value, scalar_type
from jitlens.ir.graph import Block, Const, Dim, Op, Trait, Value
from jitlens.ir.sizes import poly
from jitlens.ops import effects, indexing, memory, numbers, views
from jitlens.tracing import guards
from jitlens.tracing.inputs import MAX_ITEMS
from jitlens.tracing.tracer import Tracer
from jitlens.tracing.values import (
    UNBOUND,
    Either,
    External,
    Local,
    Made,
    Range,
    Stream,
    Symbolic,
    describe,
    is_static,
)

MAX_UNROLLED = (
    64  # items of a container that a run-time index chooses among, or trips of a loop that has to unroll
)


def kind_of(thing: Any) -> type:
    return (
        thing.kind
        if isinstance(thing, (Local, Made))
        else type(thing.example if isinstance(thing, External) else thing)
    )


def sequence_type(thing: Any) -> type | None:
    kind = kind_of(thing)
    return tuple if isinstance(thing, tuple) else kind if kind in (list, tuple) else None


def is_dynamic_list(thing: Any) -> bool:
    return isinstance(thing, Made) and thing.kind is list


def is_sequence(thing: Any) -> bool:
    return sequence_type(thing) is not None


def is_mapping(thing: Any) -> bool:
    return kind_of(thing) is dict


def is_container(thing: Any) -> bool:
    return is_sequence(thing) or is_mapping(thing)


def as_range(thing: Any) -> Range | None:
    return Range(thing.start, thing.stop, thing.step) if isinstance(thing, (range, Range)) else None


def length(t: Tracer, thing: Any) -> Dim:
    if isinstance(thing, Value) and thing.ndim:
        return thing.shape[0]
    if (span := as_range(thing)) is not None:
        return numbers.dim(numbers.trips(span.start, span.stop, span.step))
    if isinstance(thing, (tuple, str)):
        return len(thing)
    if isinstance(thing, External) and is_sequence(thing):
        t.inputs.guard(guards.HasLength(thing.source, len(thing.example)))
        return len(thing.example)
    if is_container(thing):
        return len(keys(t, thing) if is_mapping(thing) else t.get(thing))
    if isinstance(thing, Symbolic):
        raise Untraceable(f"it takes the length of {describe(thing)}", transient=True)
    raise WouldRaise(TypeError("len() of unsized object"))


def keys(t: Tracer, mapping: Local | External) -> list[Any]:
    if isinstance(mapping, Local):
        return list(t.get(mapping))
    found = list(mapping.example)
    if len(found) > MAX_ITEMS or not all(type(key) in (str, int) for key in found):
        raise Untraceable(f"it goes through the keys of {describe(mapping)}")
    if any(place.owner is mapping and place.name not in found for place in t.assigned):
        raise Untraceable(f"it adds keys to {describe(mapping)} and goes through them")
    t.inputs.guard(guards.Satisfies(mapping.source, lambda now: list(now) == found, "has the same keys"))
    return found


def _loop_of(block: Block | None) -> Op | None:
    while block is not None and block.owner is not None and not block.owner.kind.has(Trait.LOOP):
        block = block.owner.parent
    return block.owner if block else None


def stream(t: Tracer, thing: Any) -> Stream:
    """`iter(thing)`."""
    if isinstance(thing, Stream):
        if thing.used or _loop_of(thing.home) is not _loop_of(t.builder.block):
            raise Untraceable("an iterator is used twice, or away from where it is made")
        thing.used = True
        return thing
    if isinstance(thing, Value) and thing.ndim:
        return Stream(thing.shape[0], lambda at: indexing.read(indexing.select(thing, at)))
    if (span := as_range(thing)) is not None:
        return Stream(length(t, span), lambda at: numbers.dim(poly(at) * span.step + span.start))
    if isinstance(thing, Local) and thing.kind is list:
        size = len(t.get(thing))

        def current(at: Any) -> Any:
            if len(t.get(thing)) != size:
                raise Untraceable("a list changes its length while a loop goes through it")
            return t.get(thing)[at]

        return Stream(size, current, static=True)
    if isinstance(thing, (tuple, str)) or is_container(thing):
        found = (
            keys(t, thing)
            if is_mapping(thing)
            else t.inputs.elements(thing)
            if isinstance(thing, External)
            else thing
        )
        return Stream(len(found), found.__getitem__, static=True)  # type: ignore[arg-type]
    if isinstance(thing, Symbolic) or hasattr(thing, "__iter__"):
        raise Untraceable(
            f"it iterates over {describe(thing)}", "Iterate over an array or a range.", transient=True
        )
    raise WouldRaise(TypeError(f"{describe(thing)} is not iterable"))


def items(t: Tracer, thing: Any) -> list[Any]:
    """All the items of something whose length is known."""
    source = stream(t, thing)
    if source.drive is not None:
        found = t.new_local(list, ())
        source.drive(lambda item: append(t, found, item))
        return list(t.flow.state.pop(found))
    count = t.constant(source.length, "the number of items")
    if count > (MAX_ITEMS if source.static else MAX_UNROLLED):
        raise Untraceable(f"it makes {count} separate Python objects", "Keep the items in an array.")
    assert source.item is not None
    return [source.item(at) for at in range(count)]


def append(t: Tracer, own: Local, item: Any) -> None:
    t.set(own, (*t.get(own), item))


def combine(t: Tracer, name: str, a: Any, b: Any) -> Any:
    """`+` and `*` on sequences."""
    if name == "mul":
        a, b = (a, b) if is_sequence(a) else (b, a)
        count = t.constant(b, "the number of repeats")
        if not isinstance(count, (int, np.integer)) or count * len(parts := items(t, a)) > MAX_ITEMS:
            raise Untraceable("it makes a long list", "Use an array.")
        parts *= int(count)
    elif sequence_type(a) is sequence_type(b):
        parts = items(t, a) + items(t, b)
    else:
        raise WouldRaise(TypeError("can only concatenate sequences of one type"))
    return t.new_local(list, tuple(parts)) if sequence_type(a) is list else tuple(parts)


def operand(t: Tracer, thing: Any) -> Any:
    """What NumPy makes of an argument: sequences become arrays, and numbers stay numbers."""
    if isinstance(thing, Value) or type(thing) is int or scalar_type(thing) is not None:
        return thing
    return to_array(t, thing)


def as_array(t: Tracer, thing: Any) -> Value:
    return thing if isinstance(thing, Value) and thing.is_array else to_array(t, thing)


def to_array(t: Tracer, thing: Any, dtype: Any = None) -> Value:
    """`np.array(thing, dtype)`, for anything but an array."""
    if (span := as_range(thing)) is not None:
        from jitlens.tracing.operators import apply

        steps = apply(t, "mul", memory.iota(length(t, span)), span.step)
        return memory.cast(apply(t, "add", steps, span.start), dtype or np.intp)
    leaves: dict[tuple[int, ...], Any] = {}
    shapes: list[tuple[Dim, ...]] = []

    def visit(item: Any, position: tuple[int, ...], outer: tuple[int, ...]) -> None:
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
        dtype = np.result_type(*(as_value(v).dtype for v in plain)) if plain else float
        sure = [v for v in leaves.values() if not isinstance(v, Either)]
        if any(as_value(v).dtype != dtype for v in plain) and len(sure) < len(leaves):
            if not sure or np.result_type(*(as_value(v).dtype for v in sure)) != dtype:
                return t.flow.dispatch(
                    lambda *values: to_array(t, _nest(dict(zip(leaves, values)))), *leaves.values()
                )
    type = layout.fresh(memory.supported(dtype), shapes[0])
    if leaves and is_static(tuple(leaves.values())):
        from jitlens.tracing.operators import evaluate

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
            return to_array(t, item, None if length(t, item) != 0 else np.intp)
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
    key = _dict_key(t, key)
    if isinstance(mapping, Local):
        return t.get(mapping).get(key, UNBOUND)
    return t.get(t.entry(mapping, key, f"{mapping.source.label}[{key!r}]"))


def _dict_key(t: Tracer, key: Any) -> Any:
    key = t.constant(key, "the key of a dict")
    if not all(type(part) in (str, int, bool, type(None)) for part in (key if type(key) is tuple else [key])):
        raise Untraceable(f"a dict has {describe(key)} as a key")
    return key


def get_item(t: Tracer, thing: Any, key: Any) -> Any:
    if isinstance(thing, Either):
        return t.flow.dispatch(lambda plain: get_item(t, plain, key), thing)
    return t.flow.dispatch(lambda plain: _get_item(t, thing, plain), plain_indices(t, key))


def _get_item(t: Tracer, thing: Any, key: Any) -> Any:
    if isinstance(thing, Value):
        if thing.is_python:
            raise WouldRaise(TypeError("a number is not subscriptable"))
        return indexing.read(indexing.select(as_array(t, thing), array_key(t, key)))
    if is_mapping(thing):
        return t.require_bound(lookup(t, thing, key), lambda key=t.constant(key, ""): KeyError(key))  # type: ignore[misc] # noqa: B008
    if not (is_sequence(thing) or isinstance(thing, (Range, range, str))):
        from jitlens.tracing.calls import call_special

        return call_special(t, thing, "__getitem__", key)
    if isinstance(key, slice):
        key = slice(*t.constant((key.start, key.stop, key.step), "a slice of a sequence"))
        parts = tuple(items(t, thing)[key]) if is_sequence(thing) or not is_static(thing) else thing[key]
        return t.new_local(list, parts) if sequence_type(thing) is list else parts
    source, size = stream(t, thing), length(t, thing)
    at = _position(t.size(indexing.as_index(key), direct=False), size)
    assert source.item is not None
    if isinstance(at, int) or not source.static:
        return source.item(at)
    return _choose(t, at, range(_choices(size)), source.item)


def _position(at: Dim, size: Dim) -> Dim:
    valid = numbers.both(numbers.apply("lt", at, size), numbers.apply("ge", at, numbers.dim(-poly(size))))
    effects.check(valid, lambda: IndexError("index out of range"))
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
    if isinstance(thing, Either):
        return t.flow.dispatch(lambda plain: set_item(t, plain, key, value), thing)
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

        return t.flow.dispatch(write, plain_indices(t, key), value)
    if isinstance(thing, Local) and thing.kind is dict:
        return t.set(thing, {**t.get(thing), _dict_key(t, key): value})
    if isinstance(thing, External) and is_mapping(thing) and type(key) is str:
        return t.set(t.entry(thing, key, f"{thing.source.label}[{key!r}]"), value)
    if isinstance(thing, Local) and thing.kind is list and not isinstance(key, slice):
        size = len(t.get(thing))

        def put(at: int) -> None:
            t.set(thing, (*t.get(thing)[:at], value, *t.get(thing)[at + 1 :]))

        at = _position(indexing.as_index(plain_indices(t, key)), size)
        if isinstance(at, Value) and size > 8:
            raise NeedsConstant("a list is assigned to at a run-time index", "Make it an array.")
        return put(at) if isinstance(at, int) else _choose(t, at, range(size), put)
    raise Untraceable(f"it assigns to an item of {describe(thing)}", transient=not is_container(thing))
