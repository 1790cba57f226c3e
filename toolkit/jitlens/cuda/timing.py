"""Times kernels with CUDA events, for the explorer's timeline."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

from jitlens.ir.graph import Op

LIMIT = 500  # kernels; the rest of a long loop runs untimed and at full speed


@dataclass(frozen=True)
class Timed:
    """Seconds on the GPU, from the start of the first kernel that was timed on that device."""

    name: str
    device: str
    line: int
    uid: int
    start: float
    end: float


class Stopwatch:
    def __init__(self) -> None:
        self.marks: list[tuple[Any, int, str, Op, Any, Any]] = []

    @contextmanager
    def timing(self, cuda: Any, number: int, name: str, op: Op) -> Iterator[None]:
        start, end = cuda.Event(), cuda.Event()
        start.record()
        yield
        end.record()
        self.marks.append((cuda, number, name, op, start, end))

    def read(self) -> Iterator[Timed]:
        origins: dict[int, Any] = {}
        for cuda, number, name, op, *events in self.marks:
            events[1].synchronize()
            origin = origins.setdefault(number, events[0])
            start, end = (cuda.get_elapsed_time(origin, event) / 1000 for event in events)
            yield Timed(name, f"gpu:{number}", op.location.line, op.uid, start, end)


STOPWATCH: ContextVar[Stopwatch | None] = ContextVar("jitlens.stopwatch", default=None)


@contextmanager
def recording() -> Iterator[list[Timed]]:
    """Gives a list, which after the block holds the first kernels that ran inside it."""
    timed: list[Timed] = []
    token = STOPWATCH.set(stopwatch := Stopwatch())
    try:
        yield timed
    finally:
        STOPWATCH.reset(token)
    timed += stopwatch.read()
