"""Comprehensions and generator expressions."""

from __future__ import annotations

import ast
from collections.abc import Callable, Sequence
from typing import Any

from jitlens.tracing import calls, containers, iteration, names
from jitlens.tracing.expressions import condition
from jitlens.tracing.flow import Join
from jitlens.tracing.statements import assign
from jitlens.tracing.tracer import Tracer, handles
from jitlens.tracing.values import Frame, Local, Stream


def _clauses(
    t: Tracer, generators: Sequence[ast.comprehension], first: Any, emit: Callable[[], None]
) -> None:
    """Run the `for` and `if` clauses of a comprehension, whose first iterable is already evaluated."""
    clause, *rest = generators

    def trip(item: Any, end: Join) -> None:
        assign(t, clause.target, item)
        for test in clause.ifs:
            t.flow.branch(condition(t, test), lambda: None, lambda: t.flow.leave(end))
        _clauses(t, rest, t.run(rest[0].iter), emit) if rest else emit()

    iteration.for_each(t, first, trip)


def _comprehension(
    t: Tracer, node: Any, element: Callable[[], Any]
) -> Callable[[Callable[[Any], None]], None]:
    """A function that runs the comprehension, and hands each element to its argument."""
    outer, first = t.frame, t.run(node.generators[0].iter)
    scope = names.Scope(frozenset(names.bound_names(clause.target for clause in node.generators)))
    frame = Frame(scope, outer.namespace, outer.file, outer.name, outer.caller, outer, trusted=outer.trusted)
    frame.origin = outer.origin

    def drive(consume: Callable[[Any], None]) -> None:
        consumer = t.frame

        def emit() -> None:
            value = element()
            with calls.running(t, consumer):
                consume(value)

        with calls.running(t, frame):
            _clauses(t, node.generators, first, emit)

    return drive


@handles(ast.GeneratorExp)
def _generator(t: Tracer, node: ast.GeneratorExp) -> Any:
    t.frame.captured = True
    return Stream(None, None, _comprehension(t, node, lambda: t.run(node.elt)), home=t.builder.block)


@handles(ast.ListComp)
def _list_comprehension(t: Tracer, node: ast.ListComp) -> Local:
    result = t.new_local(list, ())
    _comprehension(t, node, lambda: t.run(node.elt))(lambda item: t.lists.append(result, item))
    return result


@handles(ast.DictComp)
def _dict_comprehension(t: Tracer, node: ast.DictComp) -> Local:
    result = t.new_local(dict, {})
    drive = _comprehension(t, node, lambda: (t.run(node.key), t.run(node.value)))
    drive(lambda pair: containers.set_item(t, result, *pair))
    return result
