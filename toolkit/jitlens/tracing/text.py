"""Strings made from run-time values. They are only made if they leave the region, as in an error message."""

from __future__ import annotations

import ast
from collections.abc import Callable
from typing import Any

from jitlens.errors import Untraceable
from jitlens.ir.graph import Value
from jitlens.ops import elementwise, memory
from jitlens.tracing.rules import intrinsic
from jitlens.tracing.tracer import Tracer, handles
from jitlens.tracing.values import Deferred, Either, Symbolic, describe, evaluate, is_static, retuple

_CONVERSIONS: dict[int, Any] = {-1: lambda value: value, ord("s"): str, ord("r"): repr, ord("a"): ascii}


def is_text(thing: Any) -> bool:
    return type(thing) in (str, Deferred)


def later(function: Callable[..., str], *parts: Any) -> Deferred | str:
    """`function(*parts)`, with the parts as they are now. What would raise an error does so now."""
    text = evaluate(function, *_example(parts))
    return text if is_static(parts) else Deferred(lambda filled: function(*filled), _snapshot(parts))


def _example(part: Any) -> Any:
    if isinstance(part, tuple):
        return retuple(part, map(_example, part))
    if isinstance(part, Either):
        return [_example(option) for option in part.options.values()][-1]
    if isinstance(part, Deferred):
        return part.make(_example(part.parts))
    if isinstance(part, Symbolic):
        raise Untraceable(f"it makes text of {describe(part)}", transient=True)
    return elementwise.example(part) if isinstance(part, Value) else part


def _snapshot(part: Any) -> Any:
    if isinstance(part, tuple):
        return retuple(part, map(_snapshot, part))
    if isinstance(part, Either):
        if any(isinstance(o, tuple) or isinstance(o, Value) and o.is_array for o in part.options.values()):
            raise Untraceable("it makes text of a value whose type varies")
    return memory.cast(part, part.dtype) if isinstance(part, Value) and part.is_array else part


@handles(ast.JoinedStr)
def _joined(t: Tracer, node: ast.JoinedStr) -> Any:
    return later(lambda *parts: "".join(parts), *map(t.run, node.values))


@handles(ast.FormattedValue)
def _formatted(t: Tracer, node: ast.FormattedValue) -> Any:
    convert = _CONVERSIONS[node.conversion]
    parts = t.run(node.value), t.run(node.format_spec) if node.format_spec else ""
    return later(lambda value, spec: format(convert(value), spec), *parts)


intrinsic(str)(lambda t, x, /: later(str, x))
intrinsic(repr)(lambda t, x, /: later(repr, x))
intrinsic("str.format")(lambda t, *args: later(str.format, *args))
