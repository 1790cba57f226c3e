"""The locks of critical sections.

Compiled code reads captured variables as it is entered and assigns to them as it ends. So a region with a section
in it holds the lock from before its guards until after its last assignment.
"""

from __future__ import annotations

import threading
from collections.abc import Callable, Sequence
from typing import Any

from jitlens.ir.graph import Graph


class Lock:
    def __init__(self, name: str | None) -> None:
        self.name, self._lock = name, threading.Lock()
        self._owner: int | None = None

    @property
    def is_mine(self) -> bool:
        return self._owner == threading.get_ident()

    def acquire(self, blocking: bool = True) -> bool:
        if taken := self._lock.acquire(blocking):
            self._owner = threading.get_ident()
        return taken

    def release(self) -> None:
        self._owner = None
        self._lock.release()

    def reentered(self) -> ValueError:
        name = "" if self.name is None else f" {self.name!r}"
        return ValueError(
            f"This thread is already inside the critical section{name}, so it cannot execute it again. "
            "Call the inner function directly."
        )


def needed_by(graph: Graph) -> list[Lock]:
    return list({op.attrs["lock"]: None for op in graph.walk() if "lock" in op.attrs})


def _acquire_all(locks: Sequence[Lock]) -> None:
    """Never wait while holding one, since another thread may want them in another order."""
    first = locks[0]
    while True:
        first.acquire()
        if (busy := next((x for x in locks if x is not first and not x.acquire(False)), None)) is None:
            return
        _release_all(locks)
        first = busy


def _release_all(locks: Sequence[Lock]) -> None:
    for lock in locks:
        if lock.is_mine:
            lock.release()


def holding(
    locks: Sequence[Lock],
    make: Callable[[Callable[..., Any]], Callable[..., Any]],
    on_miss: Callable[..., Any],
) -> Callable[..., Any]:
    """The entry that `make(on_miss)` gives, but under `locks`. A thread that has one already takes `on_miss`."""
    missed = object()
    entry = make(lambda *args, **kwargs: missed)

    def run(*args: Any, **kwargs: Any) -> Any:
        __tracebackhide__ = True
        result = missed
        if not any(lock.is_mine for lock in locks):
            try:
                _acquire_all(locks)
                result = entry(*args, **kwargs)
            finally:
                _release_all(locks)
        return on_miss(*args, **kwargs) if result is missed else result

    return run
