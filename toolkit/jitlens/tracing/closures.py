"""Real functions for those that traced code defines, so that Python can call them."""

from __future__ import annotations

import ast
from collections.abc import Hashable
from types import CellType, FunctionType, MethodType
from typing import Any

from jitlens.errors import Untraceable
from jitlens.tracing import calls, guards, source
from jitlens.tracing.tracer import Place, Tracer
from jitlens.tracing.values import Closure, Deferred, Either, Frame, Method

Copied = list[tuple[Hashable, Any]]  # variables, with the values that the real functions have got for them


def exported(t: Tracer, thing: Any, copied: Copied, enclosing: tuple[Closure, ...] = ()) -> Any:
    """`thing` in a form that can leave the region. A closure gets copies of the region's own variables."""
    if isinstance(thing, Either):
        options = {tag: exported(t, option, copied, enclosing) for tag, option in thing.options.items()}
        return Either(thing.tag, options)
    if isinstance(thing, Method) and not isinstance(thing.function, str):
        return Deferred(lambda parts: MethodType(*parts), (thing.function, thing.receiver))
    if not isinstance(thing, Closure):
        return thing
    if thing in enclosing or thing.frame.trusted:
        raise Untraceable("a function that is made here lives on, so Python has to make it")
    frame, node = thing.frame, thing.node
    code = source.code_for(node, frame.file, _variables(frame))
    assigned = {name for inner in ast.walk(node) if isinstance(inner, ast.Nonlocal) for name in inner.names}
    shared, cells = [], []
    with calls.running(t, frame):
        for name in code.co_freevars:
            shared.append(isinstance(key := t.variable(name), Place))
            if isinstance(key, Place):
                cells.append(key.owner)
            elif name in assigned:
                raise Untraceable(f"a function that assigns `{name}` is made here and lives on")
            else:
                copied.append((key, t.get(key)))
                cells.append(exported(t, t.load(name), copied, (*enclosing, thing)))
    keywords = [arg.arg for arg in node.args.kwonlyargs]

    def make(parts: tuple[Any, ...]) -> FunctionType:
        namespace, values, contents = parts
        defaults = dict(zip(thing.defaults, values))
        named = {name: defaults.pop(name) for name in keywords if name in defaults}
        closure = tuple(item if is_cell else CellType(item) for is_cell, item in zip(shared, contents))
        function = FunctionType(code, namespace, None, tuple(defaults.values()) or None, closure)
        function.__kwdefaults__ = named or None
        return function

    namespace = t.inputs.external(frame.origin or guards.fixed("globals", frame.namespace))
    defaults = tuple(exported(t, value, copied, enclosing) for value in thing.defaults.values())
    return Deferred(make, (namespace, defaults, tuple(cells)))


def _variables(frame: Frame | None) -> set[str]:
    if frame is None:
        return set()
    return {*frame.scope.locals, *frame.cells, *_variables(frame.parent)} - frame.scope.globals


def require_current(t: Tracer, copied: Copied) -> None:
    """Refuse to go on if a real function would miss an assignment."""
    for key, value in copied:
        if t.flow.state.get(key) is not value:
            raise Untraceable(
                f"`{t.identity(key)}` is assigned after a function that reads it went into an iterator",
                "Give the new value another name.",
            )
