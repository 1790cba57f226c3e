"""`match` statements."""

from __future__ import annotations

import ast
from collections.abc import Sequence
from typing import Any

from jitlens.errors import Untraceable
from jitlens.tracing import calls, iteration, operators
from jitlens.tracing.expressions import condition, operate
from jitlens.tracing.flow import Join
from jitlens.tracing.tracer import Tracer, handles
from jitlens.tracing.values import Either

Captures = dict[str, Any]


@handles(ast.Match)
def _match(t: Tracer, node: ast.Match) -> None:
    subject = t.run(node.subject)

    def cases(end: Join) -> None:
        for case in node.cases:
            t.flow.scope(lambda failed, case=case: _case(t, case, subject, failed, end))  # type: ignore[misc]

    t.flow.scope(cases)


def _case(t: Tracer, case: ast.match_case, subject: Any, failed: Join, end: Join) -> None:
    for name, value in _captures(t, case.pattern, subject, failed).items():
        t.store(name, value)
    if case.guard is not None:
        _require(t, condition(t, case.guard), failed)
    t.run_all(case.body)
    t.flow.leave(end)


def _require(t: Tracer, holds: Any, failed: Join) -> None:
    t.flow.branch(holds, lambda: None, lambda: t.flow.leave(failed))


def _captures(t: Tracer, pattern: ast.pattern, subject: Any, failed: Join) -> Captures:
    """The names that `pattern` binds. Where it does not match, control leaves to `failed`."""
    if isinstance(subject, Either):
        return t.flow.dispatch(lambda plain: _captures(t, pattern, plain, failed), subject)
    match pattern:
        case ast.MatchValue(value):
            _require(t, operators.truth(t, operate(t, "eq", subject, t.run(value))), failed)
        case ast.MatchSingleton(constant):
            _require(t, operators.identical(t, subject, constant), failed)
        case ast.MatchClass(cls, [], []):
            _require(t, calls.call(t, isinstance, (subject, t.run(cls)), {}), failed)
        case ast.MatchAs(inner, name):
            found = _captures(t, inner, subject, failed) if inner else {}
            return found | ({name: subject} if name else {})
        case ast.MatchOr(choices):
            return t.flow.scope(lambda done: _first_match(t, choices, subject, done, failed))
        case ast.MatchSequence(parts) if iteration.is_sequence(subject):
            if any(isinstance(part, ast.MatchStar) for part in parts):
                raise Untraceable("a pattern with `*` runs in Python")
            _require(t, len(items := iteration.items(t, subject)) == len(parts), failed)
            return {k: v for pair in zip(parts, items) for k, v in _captures(t, *pair, failed).items()}
        case _:
            raise Untraceable("this kind of pattern runs in Python")
    return {}


def _first_match(t: Tracer, choices: Sequence[ast.pattern], subject: Any, done: Join, failed: Join) -> None:
    for choice in choices:
        t.flow.scope(lambda missed, c=choice: t.flow.leave(done, _captures(t, c, subject, missed)))  # type: ignore[misc]
    t.flow.leave(failed)
