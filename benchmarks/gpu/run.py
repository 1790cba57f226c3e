"""Starts the frameworks' processes, holds them to a time budget, and reports."""

import importlib.util
import math
import multiprocessing
import os
import statistics
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext, suppress
from typing import Any

from . import worker
from .forms import FRAMEWORKS, LAUNCH_BOUND, SIDE

Results = dict[str, dict[str, dict[str, Any]]]  # by framework and name
_COMPILING = 0.6  # of the budget


def _collect(pipe: Any, rows: dict[str, dict[str, Any]], deadline: float) -> bool:
    """Keep each name's best figures. Gives whether the phase has ended."""
    with suppress(EOFError, ConnectionError):
        while pipe.poll(max(deadline - time.time(), 0)):
            if (message := pipe.recv()) is None:
                return True
            name, figures = message
            rows[name] = min(figures, rows.get(name, figures), key=lambda f: f.get("time", math.inf))
    return False


def measure(
    names: Sequence[str],
    size: str,
    seconds: float,
    frameworks: Sequence[str] = FRAMEWORKS,
    setting: Callable[[], AbstractContextManager[Any]] = nullcontext,
) -> Results:
    """What a framework has not reached in time is left out. `setting` is entered in each process."""
    os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"  # or JAX takes most of the GPU's memory
    context, started = multiprocessing.get_context("spawn"), time.time()
    results: Results = {f: {} for f in frameworks if f in ("jitlens", "cupy") or importlib.util.find_spec(f)}
    pipes, processes = {}, {}
    try:
        for framework in results:
            pipes[framework], other_end = context.Pipe()
            arguments = other_end, framework, names, size, started + 0.9 * _COMPILING * seconds, setting
            processes[framework] = context.Process(target=worker.serve, args=arguments)
            processes[framework].start()
            other_end.close()
        compiled = [f for f in results if _collect(pipes[f], results[f], started + _COMPILING * seconds)]
        for framework in results.keys() - compiled:
            processes[framework].kill()
        for at, framework in enumerate(compiled):
            pipes[framework].send("time")
            share = (started + seconds - time.time()) / min(len(compiled) - at, 2.5)
            _collect(pipes[framework], results[framework], time.time() + share)
            processes[framework].kill()
    finally:
        for process in processes.values():
            process.kill()
            process.join()
    return results


def report(results: Results, names: Sequence[str]) -> Iterator[str]:
    def seconds(framework: str, name: str) -> float | None:
        return results.get(framework, {}).get(name, {}).get("time")

    yield f"{'milliseconds':24}" + "".join(f"{framework:>10}" for framework in results)
    for name in names:
        cells = (f"{1000 * t:10.3f}" if (t := seconds(f, name)) else f"{'-':>10}" for f in results)
        yield f"{name:24}" + "".join(cells)
    for framework, rows in results.items():
        for name in [*(name for name in names if not seconds(framework, name)), *rows.keys() & {"bandwidth"}]:
            if (why := rows.get(name, {}).get("error", "not reached in time")) != "it does not apply":
                yield f"{framework}, {name}: {why}"
    for peer in list(results)[1:]:
        pairs = [(seconds(peer, name), seconds("jitlens", name)) for name in names if name != LAUNCH_BOUND]
        if ratios := [theirs / ours for theirs, ours in pairs if theirs and ours]:
            mean, aim = statistics.geometric_mean(ratios), " (aim: 3x)" * (peer == "cupy")
            yield f"{mean:.2f}x {peer} in the geometric mean over {len(ratios)} array workloads{aim}"
    others = [t for peer in ("jax", "torch") if (t := seconds(peer, LAUNCH_BOUND))]
    if others and (ours := seconds("jitlens", LAUNCH_BOUND)):
        yield f"{min(others) / ours:.2f}x the faster of JAX and torch.compile on a {SIDE}x{SIDE} time loop (aim: 2x)"
    rates = {
        name: row["bytes_per_second"] for name, row in results["jitlens"].items() if "bytes_per_second" in row
    }
    for name, rate in rates.items():
        yield f"{name:24}{rate / 1e9:10.1f} GB/s {rate / rates['device copy']:6.0%} of the copy (aim: 85%)"
