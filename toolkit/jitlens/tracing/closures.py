"""Real functions for those that traced code defines, so that Python can call them."""

from __future__ import annotations

import ast
from collections.abc import Hashable
from functools import partial
from types import CellType, FunctionType, MethodType
from typing import Any

from jitlens.errors import Untraceable
from jitlens.tracing import calls, guards, source
from jitlens.tracing.names import scope_of
from jitlens.tracing.tracer import Place, Tracer
from jitlens.tracing.values import Closure, Deferred, Either, External, Frame, Method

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
    if thing.frame.trusted and thing.frame.name == "_partial":  # the rule for `functools.partial`
        function, bound, named = (t.get((thing.frame, name)) for name in ("function", "bound", "named"))
        keys, parts = tuple(t.get(named)), (function, *bound, *t.get(named).values())
        count = 1 + len(bound)
        return Deferred(
            lambda real: partial(real[0], *real[1:count], **dict(zip(keys, real[count:]))),
            tuple(exported(t, part, copied, enclosing) for part in parts),
        )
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


def names_read(t: Tracer, function: Any, seen: set[int]) -> set[str]:
    """The names of variables and attributes that a function, and those that it names, may read."""
    function = function.function if isinstance(function, Method) else function
    function = function.example if isinstance(function, External) else function
    if id(function) in seen:
        return set()
    seen.add(id(function))
    names: set[str] = set()
    others: list[Any] = []
    if isinstance(function, Closure):
        nodes = [*ast.walk(function.node)]
        names = {node.id for node in nodes if isinstance(node, ast.Name)} - scope_of(function.node).locals
        with calls.running(t, function.frame):
            others = [t.flow.state.get(t.variable(n), function.frame.namespace.get(n)) for n in names]
        names |= {node.attr for node in nodes if isinstance(node, ast.Attribute)}
    elif isinstance(function, FunctionType) and not source.is_library(function, t.inputs.home):
        code = function.__code__
        names = {name for inner in (code, *source.nested_code(code)) for name in inner.co_names}
        others = [function.__globals__.get(name) for name in names]
        others += [
            guards.Contents("", guards.fixed("", c), None).load(()) for c in function.__closure__ or ()
        ]
        names.update(code.co_freevars)
    elif isinstance(function, (partial, MethodType)):
        others = [getattr(function, name, None) for name in ("__wrapped__", "__func__", "func")]
    elif isinstance(function, Either):
        others = [*function.options.values()]
    return names.union(*(names_read(t, other, seen) for other in others))


def require_current(t: Tracer, copied: Copied, names: frozenset[str]) -> None:
    """Refuse to go on if a real function would miss an assignment. Those to outer variables wait for the end."""
    missed = [t.identity(key) for key, value in copied if t.flow.state.get(key) is not value]
    for place in t.assigned:
        name = place.source.label if place.name is None else place.name
        missed += [name] if name in names and place in t.flow.state else []
    if missed:
        raise Untraceable(
            f"`{missed[0]}` is assigned here, and a function that Python runs for an iterator reads it",
            "Assign it once, before the iterator is made, and not to a global or an attribute.",
        )
