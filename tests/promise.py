"""Runs a function plainly and compiled, and compares all that a caller can see."""

import contextlib
import copy
import inspect
import io
import linecache
import os
import signal
import textwrap
import traceback
import warnings
from functools import partial
from itertools import count

import numpy as np
import pytest

import jitlens as jl
from jitlens.records.recorder import record_cell

_cells = count()


def picture(thing):
    """Plain data that is equal only for objects of the same type, dtype, shape and bits."""
    if isinstance(thing, np.ndarray) and thing.dtype.kind in "biufc" and type(thing) is np.ndarray:
        return "ndarray", thing.dtype.str, thing.shape, repr(thing.tolist())
    if isinstance(thing, (list, tuple)):
        return type(thing).__name__, [picture(item) for item in thing]
    if isinstance(thing, dict):
        return type(thing).__name__, [(key, picture(value)) for key, value in thing.items()]
    if isinstance(thing, np.random.Generator):
        return thing.bit_generator.state
    if hasattr(thing, "__dict__") and not isinstance(thing, np.ndarray):
        return getattr(thing, "__name__", None) or (type(thing).__name__, picture(vars(thing)))
    return type(thing).__name__, repr(thing)


def observe(run):
    """The result or the type and line of the error, what was printed, and the kinds of warnings."""
    with contextlib.redirect_stdout(io.StringIO()) as printed, warnings.catch_warnings(record=True) as seen:
        warnings.simplefilter("always")
        try:
            outcome = picture(run())
        except jl.TraceError:
            raise
        except Exception as error:
            outcome = type(error).__name__, user_lines(error)
    kinds = {str(w.message).partition(" encountered")[0] for w in seen if w.category is RuntimeWarning}
    return outcome, printed.getvalue(), sorted(kinds)


def user_lines(error):
    frames = traceback.extract_tb(error.__traceback__)
    own = [f for f in frames if "test_" in f.filename.rpartition("/")[2] or f.filename.startswith("<cell")]
    return [(f.name, f.lineno) for f in own if f.name != "<listcomp>"]


def require_same(found, expected):
    a, b = repr(found), repr(expected)
    start = max(len(os.path.commonprefix([a, b])) - 60, 0)
    assert a == b, f"got\n{a[start:][:200]}\nwhere Python gives\n{b[start:][:200]}"


def agree(function, *calls, strict=True, **options):
    """Each call is a tuple of arguments. It is made twice, to meet both new and cached code."""
    compiled = jl.function(function, strict=strict, **options)
    for args in calls:
        for _ in range(2):
            plain, own = copy.deepcopy(args), copy.deepcopy(args)
            require_same(observe(partial(compiled, *own)), observe(partial(function, *plain)))
            require_same(picture(own), picture(plain))
    return compiled


def _marked_lines(text, first=1):
    return {at for at, line in enumerate(text.splitlines(), first) if line.endswith("# python")}


def agree_in_part(function, *calls, helpers=()):
    """The lines marked `# python` run in Python at the first call, and no line marked `# compiled` does."""
    compiled = agree(function, *calls, strict=False)
    with contextlib.redirect_stdout(io.StringIO()):
        trace = jl.trace(compiled, *copy.deepcopy(calls[0]))
    for source in (function, *helpers):
        lines, first = inspect.getsourcelines(source)
        check_lines(trace, "".join(lines), first)
    return trace


def check_lines(trace, text, first=1):
    in_python = {line.line for line in trace.python_lines}
    assert all(line.reason for line in trace.python_lines)
    assert _marked_lines(text, first) <= in_python
    for at, line in enumerate(text.splitlines(), first):
        if line.endswith("# compiled"):
            spans = [(region.location.line, region.last_line) for region in trace.regions]
            assert any(start <= at <= end for start, end in spans), (line, trace.python_lines)


def new_cell(text):
    text, file = textwrap.dedent(text).lstrip("\n"), f"<cell {next(_cells)}>"
    linecache.cache[file] = len(text), None, text.splitlines(keepends=True), file
    return text, file


def define(lines):
    text, file = new_cell("def f(x):\n" + "".join(f" {line}\n" for line in lines))
    exec(compile(text, file, "exec"), namespace := {"np": np})
    return namespace["f"]


def run_cell(text, namespace, **options):
    return record_cell(*new_cell(text), namespace, options, snapshots=False)


def cell_agrees(text, **variables):
    """A cell leaves the same variables, output and error as plain Python. Gives its Trace, if it ends well."""
    text, file = new_cell(text)
    plain, own, traces = {"np": np, **copy.deepcopy(variables)}, {"np": np, **copy.deepcopy(variables)}, []
    expected = observe(lambda: exec(compile(text, file, "exec"), plain))
    require_same(observe(lambda: traces.append(record_cell(text, file, own, {}, snapshots=False))), expected)
    for namespace in (plain, own):
        del namespace["__builtins__"]
    require_same(sorted(picture(own)[1]), sorted(picture(plain)[1]))
    for trace in traces:
        check_lines(trace, text)
    return traces[0] if traces else None


@contextlib.contextmanager
def interrupted_once(has_begun):
    """The code inside has to end by a Ctrl-C, which comes when `has_begun()`."""

    def interrupt(*_):
        if has_begun():
            signal.setitimer(signal.ITIMER_VIRTUAL, 0)
            raise KeyboardInterrupt

    handler = signal.signal(signal.SIGVTALRM, interrupt)
    signal.setitimer(signal.ITIMER_VIRTUAL, 0.01, 0.01)
    try:
        with pytest.raises(KeyboardInterrupt):
            yield
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        signal.signal(signal.SIGVTALRM, handler)


def compilations(function):
    """Why each variant of a decorated function was made. The first has no reason."""
    return [variant.reason for variants in function.site.variants.values() for variant in variants]
