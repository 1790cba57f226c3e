"""Counts what the runtime does inside `jl.counting()`."""

from __future__ import annotations

import threading
from collections import Counter
from contextvars import ContextVar

OPEN: ContextVar[tuple[Counter[str], ...]] = ContextVar("jitlens.counters", default=())
_lock = threading.Lock()


def count(key: str, amount: int = 1) -> None:
    """A thread that works for the caller has to run in a copy of the caller's context."""
    for counts in OPEN.get():
        with _lock:
            counts[key] += amount
