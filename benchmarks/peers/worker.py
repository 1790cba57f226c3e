"""Check and time one framework's forms of a workload. This runs in that framework's own process."""

import copy
import importlib
import math
import time
from dataclasses import replace
from functools import cache
from typing import Any

import numpy as np

import jitlens

from ..compare import Reference
from ..runner import MIN_RUNS, call_times, warm_up_heap
from ..workloads import WORKLOADS, Workload
from ..workloads.registry import Args
from . import memory
from .forms import Form, check_distribution, check_values

# Seconds, but for `peak_bytes`. A form or a workload that failed has only `error`.
Figures = dict[str, Any]

PEERS = ("numba", "jax", "torch", "numexpr")
FRAMEWORKS = ("numpy", "jitlens", *PEERS)
TIMED_SECONDS = 0.15
# Outlasts the spinning of the BLAS threads that computed the reference.
WARM_UP_SECONDS = 0.1
# A form whose warm-up was this much slower than another form's median cannot be the best.
HOPELESS = 2.0


def _forms(framework: str, workload: Workload) -> list[Form]:
    if framework == "numpy":
        return [Form("plain", workload.function)]
    if framework == "jitlens":
        return [Form("unchanged", jitlens.function(workload.function))]
    return importlib.import_module(f"{__package__}.{framework}_ports").forms(workload)


@cache
def _start(framework: str) -> None:
    """Keep a framework's one-off start out of the first workload's first-call time."""

    def increment(x: Any) -> Any:
        return x + 1.0

    if framework in ("jitlens", "jax"):
        trivial = replace(WORKLOADS["softmax"], function=increment)
        _forms(framework, trivial)[0].call(np.zeros(4))
    warm_up_heap()


def _checked(
    framework: str, form: Form, workload: Workload, size: str, inputs: Args, reference: Reference
) -> Figures:
    """Check the first call and the second, which takes the path of those that are timed."""

    def check(result: Any, args: Args) -> None:
        if form.own_random_stream:
            check_distribution(result, workload, size)
        elif framework in PEERS:
            check_values(form, result, args, reference)
        elif framework == "jitlens":
            reference.check(result, args)

    first, second = (form.prepare(copy.deepcopy(inputs)) for _ in range(2))
    # From before the first call, so that buffers and code kept between calls count.
    baseline = memory.settle() if framework not in PEERS else 0
    start = time.perf_counter()
    result = form.call(*first)
    figures = {"first_call": time.perf_counter() - start}
    check(result, first)
    if framework not in PEERS:
        del result
        memory.settle()
        result = form.call(*second)
        figures["peak_bytes"] = max(0, memory.peak() - baseline)
        check(result, second)
    return figures


def _timed(form: Form, inputs: Args, mutates: bool, best: float, warm_up: float) -> Figures:
    fixed = form.prepare(inputs)

    def arguments() -> Args:
        return form.prepare(copy.deepcopy(inputs)) if mutates else fixed

    times = call_times(form.call, arguments, warm_up, 1)
    if min(times) < HOPELESS * best:
        times = call_times(form.call, arguments, TIMED_SECONDS, MIN_RUNS)
    low, median, high = np.percentile(times, [25, 50, 75])
    return {"time": median, "quartiles": [low, high], "runs": len(times)}


def _describe(error: Exception) -> str:
    return f"{type(error).__name__}: {' '.join(str(error).split())[:300]}"


def measure(framework: str, name: str, size: str) -> Figures | None:
    """The best form's figures, and under `forms` those of each. None where the framework does not apply."""
    workload = WORKLOADS[name]
    forms = _forms(framework, workload)
    if not forms:
        return None
    _start(framework)
    inputs = workload.inputs(size)
    reference = Reference(workload.function, inputs)
    results: dict[str, Figures] = {}
    best: Figures = {"time": math.inf}
    for form in forms:
        try:
            figures = _checked(framework, form, workload, size, inputs, reference)
            figures |= _timed(form, inputs, reference.mutates, best["time"], WARM_UP_SECONDS)
        except Exception as error:
            figures = {"error": _describe(error)}
        results[form.name] = figures
        if figures.get("time", math.inf) < best["time"]:
            best = figures | {"form": form.name}
    if "form" not in best:
        return {"error": "; ".join(figures["error"] for figures in results.values())}
    return best | {"forms": results}
