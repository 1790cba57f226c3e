"""One framework's process. All of them compile at once, and then each in turn has the GPU to itself for timing."""

import copy
import signal
import statistics
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, suppress
from multiprocessing.connection import Connection
from typing import Any

from ..compare import Reference
from ..peers.forms import Form, check_values
from ..workloads.registry import Args
from . import bandwidth
from .forms import forms, to_host, workload_named

SECONDS, MOST_RUNS = 0.1, 20  # for one form


def _describe(error: Exception) -> str:
    return f"{type(error).__name__}: {' '.join(str(error).split())[:200]}"


def _time(form: Form, inputs: Args) -> float:
    """The median of several runs on fresh data. Runs that are short enough come after some to warm up."""
    times: list[float] = []
    while sum(times) < SECONDS and len(times) < MOST_RUNS:
        args = form.prepare(copy.deepcopy(inputs))
        start = time.perf_counter()
        form.call(*args)
        times.append(time.perf_counter() - start)
    return statistics.median(times[len(times) // 3 :])


class _OutOfTime(BaseException):
    pass


def _ring(*_: Any) -> None:
    raise _OutOfTime


def _checked(pipe: Connection, framework: str, name: str, size: str) -> Iterator[tuple[str, Form, Args]]:
    """The forms of a workload that compile and give NumPy's results."""
    try:
        workload = workload_named(name)
        if not (own := forms(framework, workload)):
            return pipe.send((name, {"error": "it does not apply"}))
        reference = Reference(workload.function, inputs := workload.inputs(size))
    except Exception as error:
        return pipe.send((name, {"error": _describe(error)}))
    for form in own:
        try:
            result = form.call(*(args := form.prepare(copy.deepcopy(inputs))))
            if not form.own_random_stream:
                check_values(form, to_host(result), to_host(args), reference)
        except Exception as error:
            pipe.send((name, {"error": _describe(error)}))
        else:
            yield name, form, inputs


def serve(
    pipe: Connection,
    framework: str,
    names: Sequence[str],
    size: str,
    deadline: float,
    setting: Callable[[], AbstractContextManager[Any]],
) -> None:
    """Sends `(name, figures)` as they come, and None after each of the two phases."""
    ready = []
    with setting():
        signal.signal(signal.SIGALRM, _ring)  # so that one slow compilation does not cost the earlier ones
        with suppress(_OutOfTime):
            signal.alarm(max(int(deadline - time.time()), 1))
            for name in names:
                for found in _checked(pipe, framework, name, size):
                    ready.append(found)
            signal.alarm(0)
        pipe.send(None)
        pipe.recv()
        try:
            for name, rate in bandwidth.measure(size) if framework == "jitlens" else ():
                pipe.send((name, {"bytes_per_second": rate}))
        except Exception as error:
            pipe.send(("bandwidth", {"error": _describe(error)}))
        for name, form, inputs in ready:
            try:
                pipe.send((name, {"time": _time(form, inputs), "form": form.name}))
            except Exception as error:
                pipe.send((name, {"error": _describe(error)}))
        pipe.send(None)
