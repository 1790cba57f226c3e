"""Keeps measuring within its time, says how far it is, and lets another thread cancel it."""

from __future__ import annotations

import ctypes
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar


class Cancelled(BaseException):
    """No `except Exception` in the user's code may swallow this."""


class TimeIsUp(BaseException):
    pass


class Job:
    """Measuring that somebody watches. `report` gets what is under way, and the most seconds that it may take."""

    def __init__(self, report: Callable[[str, float], None] = lambda text, seconds: None) -> None:
        self.report, self.is_cancelled = report, False
        self._alarm = threading.Event()

    def cancel(self) -> None:
        self.is_cancelled = True
        self._alarm.set()

    def check(self) -> None:
        if self.is_cancelled:
            raise Cancelled

    @contextmanager
    def running(self) -> Iterator[None]:
        token = _JOB.set(self)
        try:
            yield
        finally:
            _JOB.reset(token)


_JOB: ContextVar[Job] = ContextVar("jitlens.job")


def begin(text: str, seconds: float = 0.0) -> None:
    """Start the next step of the current job, unless it has been cancelled."""
    job = _JOB.get(Job())
    job.check()
    job.report(text, seconds)


@contextmanager
def time_limit(seconds: float) -> Iterator[None]:
    """Ends the block between two Python instructions. Signals would work only on the main thread."""
    job, thread, lock = _JOB.get(Job()), ctypes.c_ulong(threading.get_ident()), threading.Lock()
    job._alarm = alarm = threading.Event()
    job.check()

    def ring() -> None:
        alarm.wait(min(seconds, threading.TIMEOUT_MAX))
        if lock.acquire(blocking=False):
            ctypes.pythonapi.PyThreadState_SetAsyncExc(thread, ctypes.py_object(TimeIsUp))

    timer = threading.Thread(target=ring, daemon=True)
    try:
        try:
            timer.start()
            yield
        finally:
            has_rung = not lock.acquire(blocking=False)
            alarm.set()
            if has_rung:  # the exception is on its way, and has to arrive here
                timer.join()
    except TimeIsUp:
        pass
    job.check()
