"""Loops over ranges, arrays, containers and generator expressions."""

from __future__ import annotations

import ast
from collections.abc import Callable, Hashable, Sequence
from typing import Any

from jitlens.errors import NeedsConstant
from jitlens.tracing import containers
from jitlens.tracing.flow import Join
from jitlens.tracing.tracer import Tracer
from jitlens.tracing.values import Either, Stream

Body = Callable[[Any, Join], None]  # gets an item, and the join that `continue` leaves to


def for_each(t: Tracer, iterable: Any, body: Body, assigned: Sequence[Hashable] = ()) -> None:
    """A loop in the graph. It unrolls only over a container, or where a short one needs constants."""
    if isinstance(iterable, Either):
        return t.flow.dispatch(lambda plain: for_each(t, plain, body, assigned), iterable)
    span = containers.as_range(iterable)
    if span is not None and all(isinstance(b, int) for b in (span.start, span.stop, span.step)):
        if containers.length(t, span) == 0:
            return None
    source = None if span else containers.stream(t, iterable)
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
    except NeedsConstant:
        source = source or containers.stream(t, span)
        count = t.size(source.length)
        if not isinstance(count, int) or count > containers.MAX_UNROLLED:
            raise
        _unroll(t, source, body)


def _unroll(t: Tracer, source: Stream, body: Body) -> None:
    item = source.item
    assert item is not None
    for at in range(t.constant(source.length, "the length of the loop")):
        t.flow.scope(lambda end, at=at: body(item(at), end))  # type: ignore[misc]


def clauses(t: Tracer, generators: Sequence[ast.comprehension], first: Any, emit: Callable[[], None]) -> None:
    """Run the `for` and `if` clauses of a comprehension, whose first iterable is already evaluated."""
    from jitlens.tracing.expressions import condition
    from jitlens.tracing.statements import assign

    clause, *rest = generators

    def trip(item: Any, end: Join) -> None:
        assign(t, clause.target, item)
        for test in clause.ifs:
            t.flow.branch(condition(t, test), lambda: None, lambda: t.flow.leave(end))
        clauses(t, rest, t.run(rest[0].iter), emit) if rest else emit()

    for_each(t, first, trip)
