"""Rules for the functions that make or consume iterators. Most are generators, and so as lazy as the real ones."""

from __future__ import annotations

import itertools
from collections.abc import Callable
from typing import Any

from jitlens.errors import WouldRaise
from jitlens.ir.graph import Dim
from jitlens.ir.sizes import poly
from jitlens.ops import indexing, numbers
from jitlens.tracing import calls, iteration
from jitlens.tracing.rules import NotHandled, composite, intrinsic
from jitlens.tracing.tracer import Tracer
from jitlens.tracing.values import Range, Stream

_NOTHING: Any = object()


def _indexable(t: Tracer, iterable: Any) -> tuple[Stream, Dim, Callable[[Dim], Any]]:
    if isinstance(iterable, Stream) and iterable.drive is not None:
        raise NotHandled
    source = iteration.stream(t, iterable)
    if source.length is None or source.item is None:
        raise NotHandled
    return source, source.length, source.item


def _derived(t: Tracer, source: Stream, item: Callable[[Dim], Any]) -> Stream:
    return Stream(source.length, item, static=source.static, home=t.builder.block, verify=source.verify)


@intrinsic(enumerate)
def _enumerate(t: Tracer, iterable: Any, start: Any = 0) -> Stream:
    (source, _, item), first = _indexable(t, iterable), indexing.as_index(start)
    return _derived(t, source, lambda at: (numbers.dim(poly(at) + first), item(at)))


@composite(enumerate)
def _enumerate_lazily(iterable: Any, start: Any = 0) -> Any:
    for item in iterable:
        yield start, item
        start += 1


@intrinsic(zip)
def _zip(t: Tracer, first: Any, /, *others: Any, strict: Any = False) -> Stream:
    sources, lengths, items = zip(*(_indexable(t, iterable) for iterable in (first, *others)))
    length = poly(lengths[0])
    for other in lengths[1:]:
        if t.constant(strict, "`strict`") and numbers.apply("eq", lengths[0], other) is not True:
            raise NotHandled
        length = numbers.minimum(length, other)

    def verify() -> None:
        for source in sources:
            source.verify()

    static = any(source.static for source in sources)
    row = lambda at: tuple(item(at) for item in items)  # noqa: E731
    return Stream(numbers.dim(length), row, static=static, home=t.builder.block, verify=verify)


@intrinsic(reversed)
def _reversed(t: Tracer, sequence: Any, /) -> Stream:
    if isinstance(sequence, Stream):
        raise WouldRaise("an iterator is not reversible")
    source, length, item = _indexable(t, sequence)
    return _derived(t, source, lambda at: item(numbers.dim(poly(length) - 1 - at)))


@intrinsic(map)
def _map(t: Tracer, function: Any, /, *iterables: Any) -> Stream:
    source, _, item = _indexable(t, _zip(t, *iterables))
    return _derived(t, source, lambda at: calls.call(t, function, item(at), {}))


@composite(map)
def _map_lazily(function: Any, items: Any, /) -> Any:
    return (function(item) for item in items)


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


@composite(itertools.count)
def _count(start: Any = 0, step: Any = 1) -> Any:
    while True:
        yield start
        start = start + step


@composite(itertools.chain)
def _chain(*iterables: Any) -> Any:
    for items in iterables:
        yield from items


@composite(itertools.pairwise)
def _pairwise(items: Any, /) -> Any:
    previous = _NOTHING
    for item in items:
        if previous is not _NOTHING:
            yield previous, item
        previous = item


@composite(itertools.accumulate)
def _accumulate(items: Any, func: Any = None) -> Any:
    total = _NOTHING
    for item in items:
        total = item if total is _NOTHING else total + item if func is None else func(total, item)
        yield total


def _choices(pool: Any, count: int, start: int) -> Any:
    for at in range(start, len(pool)):
        if count == 1:
            yield (pool[at],)
        else:
            yield from ((pool[at], *rest) for rest in _choices(pool, count - 1, at + 1))


@intrinsic(itertools.combinations)
def _combinations(t: Tracer, iterable: Any, r: Any) -> Any:
    if (count := t.constant(r, "`r`")) not in range(1, 5):
        raise NotHandled
    pool = iterable if iteration.as_range(iterable) else iteration.as_list(t, iterable)
    return calls.call_own(t, _choices, (pool, count, 0), {})
