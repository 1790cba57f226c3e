"""The thread on which clicks are worked off, so that the kernel stays free to hear "cancel" and to run cells.

There is one for all explorers, and it never runs beside a cell: that would spoil the timings, and measuring
borrows NumPy's global generator.
"""

from __future__ import annotations

import threading
from collections import deque
from collections.abc import Callable
from typing import Any

from IPython.core.getipython import get_ipython

from jitlens.records.budget import Job

_GRACE = 1.0  # seconds that a cell waits for a job to end by itself
_queue: deque[tuple[Job, Callable[[], None]]] = deque()  # the first is running
_changed = threading.Condition()


def submit(job: Job, work: Callable[[], None]) -> None:
    """`work` is called even if its job has been cancelled, so that it can answer."""
    shell = get_ipython()
    if shell is not None and _before_cell not in shell.events.callbacks["pre_run_cell"]:
        shell.events.register("pre_run_cell", _before_cell)
    with _changed:
        _queue.append((job, work))
        if len(_queue) == 1:
            threading.Thread(target=_work_off, name="jitlens explorer", daemon=True).start()


def _work_off() -> None:
    while True:
        try:
            _queue[0][1]()
        finally:
            with _changed:
                _queue.popleft()
                is_last = not _queue
                _changed.notify_all()
        if is_last:
            return


def wait(seconds: float | None = None) -> None:
    with _changed:
        _changed.wait_for(lambda: not _queue, seconds)


def settle() -> None:
    """Return once nothing runs here. A short job may finish, and a long one is cancelled."""
    wait(_GRACE)
    with _changed:
        for job, _ in _queue:
            job.cancel()
    wait()


def _before_cell(info: Any) -> None:
    settle()
