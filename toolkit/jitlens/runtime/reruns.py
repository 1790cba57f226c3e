"""Runs a region again in Python when one of its integers needs an array of objects.

Nothing that compiled code goes on with can hold such an array. So what the region has assigned is taken back, and
Python starts from its first line. That needs a region that has changed nothing else.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import suppress
from types import CellType
from typing import Any

from jitlens.errors import Outgrown
from jitlens.ir.alias import Aliases
from jitlens.ir.graph import INT, RAISE, RETURN, Const, Graph, Op, Trait
from jitlens.ops import effects
from jitlens.tracing import guards

_HARMLESS = (RETURN, RAISE, effects.PUBLISH, effects.ERRSTATE)
_SOURCES = {
    "PyCell_Set": guards.Contents,
    "PyDict_SetItem": guards.Item,
    "PyObject_SetAttr": guards.Attribute,
}


def are_needed(graph: Graph) -> bool:
    ops = list(graph.walk())
    if not any("outgrows" in op.attrs for op in ops):
        return False
    can_grow = any(op.may_fail and op.kind.name.startswith("py.") and op.result.type == INT for op in ops)
    is_quiet = all(op.kind in _HARMLESS or "private" in op.attrs for op in ops if op.kind.has(Trait.EFFECT))
    return can_grow and is_quiet and not any(map(Aliases(graph).is_written, graph.body.params))


def _place(op: Op, graph: Graph, inputs: Sequence[guards.Source]) -> tuple[guards.Member, str]:
    owner, name, setter = op.operands[0], op.attrs["name"], op.attrs["setter"]
    where = (
        guards.fixed("", owner.value) if isinstance(owner, Const) else inputs[graph.body.params.index(owner)]
    )
    return _SOURCES[setter]("", where, name), setter


def _put_back(owner: Any, name: Any, value: Any, setter: str) -> None:
    if value is not guards.MISSING:
        return effects.SETTERS[setter](owner, name, value)
    with suppress(KeyError, AttributeError, ValueError):
        if isinstance(owner, CellType):
            del owner.cell_contents
        else:
            dict.__delitem__(owner, name) if isinstance(owner, dict) else delattr(owner, name)


def allowing(
    graph: Graph, inputs: Sequence[guards.Source], make: Callable[..., Any], on_miss: Callable[..., Any]
) -> Callable[..., Any]:
    """The entry that `make(on_miss)` gives, but which also takes `on_miss` if an integer outgrows an array."""
    missed = object()
    entry = make(lambda *args, **kwargs: missed)
    places = dict(_place(op, graph, inputs) for op in graph.walk() if op.kind is effects.PUBLISH)

    def run(*args: Any, **kwargs: Any) -> Any:
        __tracebackhide__ = True
        flat = (*args, *kwargs.values())
        try:
            before = [(at.parent.load(flat), at.key, at.load(flat), setter) for at, setter in places.items()]
        except (LookupError, TypeError, AttributeError):  # so the guards would fail too
            return on_miss(*args, **kwargs)
        try:
            if (result := entry(*args, **kwargs)) is not missed:
                return result
        except Outgrown:
            for saved in before:
                _put_back(*saved)
        return on_miss(*args, **kwargs)

    return run
