"""`jl.CriticalSection`."""

from __future__ import annotations

import threading
import weakref
from collections.abc import Callable, Hashable
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

from jitlens.errors import Untraceable, WouldRaise
from jitlens.ops import effects
from jitlens.runtime.locks import Lock
from jitlens.tensors.eager import OPEN_GRAPH
from jitlens.tracing import calls, guards
from jitlens.tracing.inputs import Inputs, reads
from jitlens.tracing.rules import intrinsic
from jitlens.tracing.tracer import Tracer
from jitlens.tracing.values import External, Method, Wrapper

_named: weakref.WeakValueDictionary[str, Lock] = weakref.WeakValueDictionary()
_naming = threading.Lock()
_BEING_TRACED: ContextVar[frozenset[Lock]] = ContextVar("jitlens.sections", default=frozenset())


class CriticalSection:
    """Lets one thread at a time run. All sections with one `shared_name` are the same section."""

    __slots__ = ("_lock",)

    def __init__(self, shared_name: str | None = None) -> None:
        with _naming:
            self._lock = (
                Lock(None) if shared_name is None else _named.setdefault(shared_name, Lock(shared_name))
            )

    def execute(self, fn: Callable[[], Any]) -> Any:
        """`fn()`, while no other thread is inside this section. Entering it again from inside is a ValueError."""
        __tracebackhide__ = True
        if (graph := OPEN_GRAPH.get()) is not None:
            return graph.call("Section.execute", (self, fn), {})
        if self._lock.is_mine:
            raise self._lock.reentered()
        try:
            self._lock.acquire()
            return fn()
        finally:
            if self._lock.is_mine:
                self._lock.release()


@dataclass(eq=False)
class Section(Wrapper):
    lock: Lock
    kind = CriticalSection

    def take_apart(self) -> tuple[Hashable, tuple[Any, ...]]:
        return self.lock, ()

    @classmethod
    def put_together(cls, key: Any, parts: list[Any]) -> Section:
        return cls(key)

    def attribute(self, t: Tracer, name: str) -> Any:
        return Method(self, "Section.execute") if name == "execute" else super().attribute(t, name)


@reads("jitlens", "CriticalSection")
def _read(inputs: Inputs, given: External) -> Section:
    return Section(inputs.pin(guards.Attribute(given.source.label, given.source, "_lock")))


@intrinsic(CriticalSection)
def _make(t: Tracer, shared_name: Any = None) -> Section:
    return Section(CriticalSection(t.constant(shared_name, "the name of a section"))._lock)


@intrinsic("Section.execute", splits=False)
def _execute(t: Tracer, section: Section, fn: Any) -> Any:
    if section.lock in _BEING_TRACED.get():
        raise WouldRaise(section.lock.reentered())
    note_role(t, "holds")
    effects.custom_call("critical_section", tuple, [], [], effect=True, lock=section.lock)
    token = _BEING_TRACED.set(_BEING_TRACED.get() | {section.lock})
    try:
        return calls.call(t, fn, (), {})
    finally:
        _BEING_TRACED.reset(token)


def note_role(t: Tracer, role: str) -> None:
    """A region "holds" its sections throughout, so it cannot also be one that "waits" for Python code with one."""
    t.section_roles.add(role)
    if len(t.section_roles) > 1:
        raise Untraceable(
            "it has a critical section, and an iterator whose functions may have the same one",
            "Call `next` outside of the compiled function.",
        )
