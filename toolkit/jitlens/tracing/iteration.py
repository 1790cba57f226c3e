"""The lengths and items of ranges, arrays, containers and generator expressions, and loops over them."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from jitlens.errors import NeedsConstant, Untraceable, WouldRaise
from jitlens.ir import layout
from jitlens.ir.builder import scalar_type
from jitlens.ir.graph import INT, Dim, Value, fresh_id
from jitlens.ir.sizes import MAX_SIZE, poly
from jitlens.ops import effects, indexing, memory, numbers
from jitlens.tracing import guards, rules
from jitlens.tracing.flow import Assigned, Join, loop_of
from jitlens.tracing.growing import Grows, NeedsItems
from jitlens.tracing.inputs import MAX_ITEMS
from jitlens.tracing.tracer import Tracer
from jitlens.tracing.values import (
    Either,
    External,
    Items,
    Local,
    Range,
    Stream,
    Symbolic,
    Wrapper,
    describe,
    is_dynamic_list,
    kind_of,
)

MAX_UNROLLED = 64  # items that a run-time index chooses among, or trips of a loop that has to unroll
_FEW_TRIPS = 8  # a loop of this many unrolls rather than make a list grow at run time
Body = Callable[[Any, Join], None]  # gets an item, and the join that `continue` leaves to


class Resized(NeedsConstant):
    def __init__(self, local: Local) -> None:
        super().__init__("a list changes its length while a loop goes through it")
        self.local = local


def sequence_type(thing: Any) -> type | None:
    kind = kind_of(thing)
    return tuple if isinstance(thing, tuple) else kind if kind in (list, tuple) else None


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
        return _length_of_external(t, thing)
    if is_container(thing):
        contents = keys(t, thing) if is_mapping(thing) else t.get(thing)
        return contents.length if isinstance(contents, Items) else len(contents)
    if isinstance(thing, Symbolic):
        raise Untraceable(f"it takes the length of {describe(thing)}", transient=True)
    raise WouldRaise(TypeError("len() of unsized object"))


def _length_of_external(t: Tracer, sequence: External) -> Dim:
    if not t.inputs.varies(sequence):
        t.inputs.guard(guards.HasLength(sequence.source, len(sequence.example)))
        return len(sequence.example)

    def measure(handle: Value) -> Value:
        [size] = effects.custom_call("len", lambda real: [len(real)], [handle], [INT])
        size.limits = 0, MAX_SIZE
        return size

    return _ahead(t, sequence, "length", measure)


def _ahead(t: Tracer, sequence: External, what: str, compute: Callable[[Value], Value]) -> Value:
    """Compiled code never changes a list of the user's, so it reads one once, ahead of all loops."""
    value = t.read_ahead.get((sequence, what))
    if value is None or value.op is None or value.op.parent is None:
        with t.builder.inside(t.builder.graph.body):
            value = t.read_ahead[sequence, what] = compute(t.inputs.handle(sequence))
    return value


def as_numbers(t: Tracer, thing: Any) -> Value | None:
    """A copy, as an array, of a long or changeable list of the user's whose items are numbers of one type."""
    if not (isinstance(thing, External) and is_sequence(thing) and t.inputs.varies(thing) and thing.example):
        return None
    kind, number = type(thing.example[0]), scalar_type(thing.example[0])

    def is_uniform(real: Any) -> bool:
        alike = set(map(type, real)) == {kind}
        return alike and (kind is not int or None not in (scalar_type(min(real)), scalar_type(max(real))))

    if number is None or not is_uniform(thing.example):
        return None
    t.inputs.guard(guards.Satisfies(thing.source, is_uniform, f"holds only {kind.__name__}s"))
    array = layout.fresh(number.dtype, [size := length(t, thing)])

    def copy(handle: Value) -> Value:
        read = lambda real, count: [np.fromiter(real, number.dtype, count)]  # noqa: E731
        return effects.custom_call("array", read, [handle, size], [array])[0]

    return _ahead(t, thing, "items", copy)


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


def stream(t: Tracer, thing: Any) -> Stream:
    """`iter(thing)`."""
    if isinstance(thing, Stream):
        if thing.used or loop_of(thing.home) is not loop_of(t.builder.block):
            raise Untraceable("an iterator is used twice, or away from where it is made")
        thing.used = True
        return thing
    if isinstance(thing, Wrapper):
        return thing.stream(t)
    if isinstance(thing, Value) and thing.ndim:
        return Stream(thing.shape[0], lambda at: indexing.read(indexing.select(thing, at)))
    if (span := as_range(thing)) is not None:
        return Stream(length(t, span), lambda at: numbers.dim(poly(at) * span.step + span.start))
    if isinstance(thing, Local) and thing.kind is list:
        return _of_list(t, thing)
    if (copy := as_numbers(t, thing)) is not None:
        convert = (lambda number: number) if isinstance(thing.example[0], np.generic) else numbers.item
        return Stream(copy.shape[0], lambda at: convert(memory.load(copy, [at])))
    if isinstance(thing, (tuple, str)) or is_container(thing):
        found = _fixed_items(t, thing)
        return Stream(len(found), found.__getitem__, static=True)
    for rule in rules.lookup(f"{type(thing).__name__}.__iter__"):
        return rule.function(t, thing)
    if isinstance(thing, Symbolic) or hasattr(thing, "__iter__"):
        raise Untraceable(
            f"it iterates over {describe(thing)}", "Iterate over an array or a range.", transient=True
        )
    raise WouldRaise(TypeError(f"{describe(thing)} is not iterable"))


def _fixed_items(t: Tracer, thing: Any) -> Any:
    if is_mapping(thing):
        return keys(t, thing)
    return t.inputs.elements(thing) if isinstance(thing, External) else thing


def _of_list(t: Tracer, own: Local) -> Stream:
    size, static = length(t, own), not is_dynamic_list(own)

    def verify() -> None:
        if length(t, own) != size:
            raise Resized(own)

    def item(at: Any) -> Any:
        verify()
        return t.get(own)[at] if static else t.lists.load(own, at)

    return Stream(size, item, static=static, verify=verify)


def items(t: Tracer, thing: Any) -> list[Any]:
    """All the items of something whose length is known."""
    if isinstance(thing, External) and is_container(thing):
        return list(_fixed_items(t, thing))
    source = thing.stream(t) if isinstance(thing, Wrapper) else thing
    if isinstance(source, Stream) and source.drive is not None:
        thing = as_list(t, thing)
    if is_dynamic_list(thing):
        raise NeedsItems("is needed item by item")
    source = stream(t, thing)
    count = t.constant(source.length, "the number of items")
    if count > (MAX_ITEMS if source.static else MAX_UNROLLED):
        raise Untraceable(f"it makes {count} separate Python objects", "Keep the items in an array.")
    assert source.item is not None
    return [source.item(at) for at in range(count)]


def extend(t: Tracer, own: Local, more: Any) -> None:
    if isinstance(more, tuple) or isinstance(more, Local) and not is_dynamic_list(more):
        for item in items(t, more):
            t.lists.append(own, item)
    else:
        for_each(t, as_list(t, more) if more is own else more, lambda item, _: t.lists.append(own, item))


def as_list(t: Tracer, iterable: Any) -> Local:
    """`list(iterable)`."""
    extend(t, result := t.new_local(list, ()), iterable)
    return result


def for_each(t: Tracer, iterable: Any, body: Body, assigned: Assigned | None = None) -> None:
    """A loop in the graph. It unrolls only over a container, or where a short one needs constants."""
    if isinstance(iterable, Either):
        return t.flow.dispatch(lambda plain: for_each(t, plain, body, assigned), iterable)
    if not isinstance(iterable, Local):
        return _for_each(t, iterable, body, assigned or Assigned())
    try:
        with t.flow.attempt((Resized,)):
            return _for_each(t, iterable, body, assigned or Assigned())
    except Resized as resized:
        if resized.local is not iterable:
            raise
    if not is_dynamic_list(iterable):
        t.lists.grow(iterable, [t.flow.state])

    def trip(end: Join, at: Value, head: Join) -> None:
        t.flow.branch(numbers.apply("lt", at, length(t, iterable)), lambda: None, lambda: t.flow.leave(end))
        body(t.lists.load(iterable, at), head)

    t.flow.scope(lambda end: t.flow.loop([0, MAX_SIZE, 1], partial(trip, end), assigned or Assigned()))


def _for_each(t: Tracer, iterable: Any, body: Body, assigned: Assigned) -> None:
    span, started = as_range(iterable), fresh_id()
    if span is not None and all(isinstance(b, int) for b in (span.start, span.stop, span.step)):
        if length(t, span) == 0:
            return None
    source = None if span else stream(t, iterable)
    if source is not None and source.drive is not None:
        return source.drive(lambda item: t.flow.scope(lambda end: body(item, end)))
    if source is not None and (source.static or source.length == 0):
        return _unroll(t, source, body)
    try:
        with t.flow.attempt():
            if span is not None:
                t.flow.loop([span.start, span.stop, span.step], body, assigned)
            elif source is not None and (item := source.item) is not None:
                t.flow.loop([0, source.length, 1], lambda at, head: body(item(at), head), assigned)
    except NeedsConstant as need:
        source = source or stream(t, span)
        if not _should_unroll(t, need, source, started):
            raise
        _unroll(t, source, body)


def _should_unroll(t: Tracer, need: NeedsConstant, source: Stream, started: int) -> bool:
    plan = t.inputs.plan
    if isinstance(need, Resized) or isinstance(need, NeedsItems) and plan.may_unroll and not plan.unrolls:
        return False
    if (
        isinstance(need, Grows)
        and not plan.unrolls
        and (need.local.id > started or is_dynamic_list(need.local))
    ):
        return False
    if not isinstance(count := t.size(source.length), int) or count > MAX_UNROLLED:
        return False
    if isinstance(need, Grows) and not plan.unrolls and count > _FEW_TRIPS:
        plan.may_unroll = True
        return False
    return True


def _unroll(t: Tracer, source: Stream, body: Body) -> None:
    def trip(at: int, end: Join) -> None:
        assert source.item is not None
        body(source.item(at), end)

    for at in range(t.constant(source.length, "the length of the loop")):
        t.flow.scope(partial(trip, at))
    source.verify()
