"""Ends an explorer when the cell that made it runs again. ipywidgets would keep it, and its snapshots, for ever."""

from __future__ import annotations

import gc
from collections.abc import Callable
from typing import Any

from IPython.core.getipython import get_ipython

_WORTH_COLLECTING = 16 * 2**20  # bytes of snapshots, for which a garbage collection is not too dear
_endings: dict[str, list[Callable[[], int]]] = {}  # by the id of the cell


def end_with_cell(end: Callable[[], int]) -> None:
    """`end` gives the bytes that it has let go of. Only notebooks give their cells ids."""
    shell = get_ipython()
    running = shell and shell.displayhook.exec_result
    if shell is not None and running and running.info.cell_id:
        _endings.setdefault(running.info.cell_id, []).append(end)
        if _before_cell not in shell.events.callbacks["pre_run_cell"]:
            shell.events.register("pre_run_cell", _before_cell)


def collect(size: int) -> None:
    """Copied functions and their globals refer to each other, so snapshots wait for the garbage collector."""
    if size >= _WORTH_COLLECTING:
        gc.collect()


def _before_cell(info: Any) -> None:
    collect(sum(end() for end in _endings.pop(info.cell_id, ())))
