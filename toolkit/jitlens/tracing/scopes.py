"""The `with` statements that compile. Each is a rule for the function that makes the context manager."""

from __future__ import annotations

import ast
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import replace
from typing import Any

import numpy as np

from jitlens import settings
from jitlens.errors import Untraceable
from jitlens.placement import devices
from jitlens.tracing.tracer import Tracer, handles
from jitlens.tracing.values import evaluate

ScopeRule = Callable[..., AbstractContextManager[None]]
_ERROR_KINDS = ("divide", "over", "under", "invalid")
_rules: dict[int, ScopeRule] = {}


def scope_rule(manager: Any) -> Callable[[Callable[..., Iterator[None]]], ScopeRule]:
    """Register a generator that gets the tracer and the arguments, and yields once for the body."""

    def register(function: Callable[..., Iterator[None]]) -> ScopeRule:
        _rules[id(manager)] = contextmanager(function)
        return _rules[id(manager)]

    return register


@handles(ast.With)
def _with(t: Tracer, node: ast.With) -> None:
    with ExitStack() as opened:
        for item in node.items:
            call = item.context_expr
            if (
                item.optional_vars
                or not isinstance(call, ast.Call)
                or id(made := t.run(call.func)) not in _rules
            ):
                raise Untraceable("a `with` statement runs in Python")
            named = {str(keyword.arg): t.run(keyword.value) for keyword in call.keywords}
            try:
                manager = _rules[id(made)](t, *map(t.run, call.args), **named)
            except TypeError:
                raise Untraceable("a `with` statement with these arguments runs in Python") from None
            opened.enter_context(manager)
        t.run_all(node.body)


@scope_rule(np.errstate)
def _errstate(t: Tracer, **modes: Any) -> Iterator[None]:
    if not modes.keys() <= {"all", *_ERROR_KINDS} or any(mode != "ignore" for mode in modes.values()):
        raise Untraceable("`np.errstate` compiles only with the mode 'ignore'")
    outer = t.flow.ignored
    t.flow.ignore(outer | {kind for kind in _ERROR_KINDS if kind in modes or "all" in modes})
    yield
    t.flow.ignore(outer)


@contextmanager
def placing(t: Tracer, **scopes: Any) -> Iterator[None]:
    """Give the ops of the body a `device` or a `group`."""
    outer = t.builder.location
    t.builder.location = replace(outer, **scopes)
    try:
        yield
    finally:
        t.builder.location = outer


@scope_rule(settings.device)
def _device(t: Tracer, name: Any) -> Iterator[None]:
    name = evaluate(devices.resolve, evaluate(devices.short_name, t.constant(name, "the device")))
    where = t.builder.location
    with placing(t, device=name if where.group is None else where.device):  # a constraint beats a preference
        yield
