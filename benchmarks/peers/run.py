"""Measure frameworks one after another, each in a process of its own, so that their thread pools never meet."""

import multiprocessing
import os
import sys
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from pathlib import Path
from typing import Any

from .. import machine
from ..workloads import Workload
from .worker import PEERS, Figures, measure

# `machine`, `sizes`, `cached`, and `workloads`: by name, `new` and for each size the figures of each framework.
Report = dict[str, Any]


def _start(set_up: Callable[[], None] | None) -> None:
    """jitlens would take the process for one worker of many, and keep to one thread."""
    os.environ.setdefault("OMP_NUM_THREADS", machine.describe()["cores"])
    if set_up is not None:
        set_up()


def _measured(
    framework: str, tasks: list[tuple[str, str]], set_up: Callable[[], None] | None
) -> Iterator[tuple[str, str, Figures | None]]:
    remaining = iter(tasks)
    while True:
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), _start, (set_up,)) as process:
            for name, size in remaining:
                try:
                    yield name, size, process.submit(measure, framework, name, size).result()
                except BrokenProcessPool:
                    yield name, size, {"error": "the process crashed"}
                    break
            else:
                return


def run(
    frameworks: Sequence[str],
    workloads: Sequence[Workload],
    sizes: Sequence[str],
    cache: Path | None = None,
    set_up: Callable[[], None] | None = None,
) -> Report:
    """`cache` keeps what Numba and torch compile. `set_up` runs first in each process."""
    if cache:
        os.environ["NUMBA_CACHE_DIR"] = str(cache.resolve() / "numba")
        os.environ["TORCHINDUCTOR_CACHE_DIR"] = str(cache.resolve() / "torch")
    rows: dict[str, Any] = {w.name: {"new": w.is_new} | {size: {} for size in sizes} for w in workloads}
    tasks = [(workload.name, size) for workload in workloads for size in sizes]
    for framework in frameworks:
        print(f"{framework} ", end="", file=sys.stderr, flush=True)
        for name, size, figures in _measured(framework, tasks, set_up):
            if figures is not None:
                rows[name][size][framework] = figures
                print("!" if "error" in figures else ".", end="", file=sys.stderr, flush=True)
        print(file=sys.stderr)
    facts = machine.describe([framework for framework in frameworks if framework in PEERS])
    return {"machine": facts, "sizes": list(sizes), "cached": cache is not None, "workloads": rows}
