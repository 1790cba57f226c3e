"""Large and deep programs: the work grows linearly, and past a limit they run in Python with the reason."""

import numpy as np
import pytest

import jitlens as jl
from jitlens.tracing import flow
from jitlens.tracing.tracer import Tracer
from promise import define, picture

X = np.arange(4.0)


def reasons(function):
    trace = jl.trace(jl.function(function, jit_compile=False), X)
    assert picture(trace.result) == picture(function(X))
    return " ".join(line.reason for line in trace.python_lines)


def nest(depth, start, finish):
    down = [" " * k + line.format(k=k) for k in range(depth) for line in (start, "for i{k} in range(1):")]
    up = [" " * k + finish.format(k=k, inner=k + 1) for k in range(depth - 1)][::-1]
    up = [" " + line for line in up]
    return [*down, " " * depth + f"s{depth - 1} = s{depth - 1} + x[1]", *up, "return s0"]


@pytest.mark.parametrize("start", ["s{k} = 0", "s{k} = x * 2", "s{k} = np.float32(0)"])
def test_tracing_nested_loops_is_not_exponential(monkeypatch, start):
    steps, run = [], Tracer.run
    monkeypatch.setattr(Tracer, "run", lambda t, node: steps.append(node) or run(t, node))
    counts = []
    for depth in (6, 12):
        assert not reasons(define(nest(depth, start, "s{k} = s{k} + s{inner}")))
        counts.append(len(steps) - sum(counts))
    assert counts[1] < 5 * counts[0]


def test_a_long_function_compiles():
    assert not reasons(define([*(f"x = x * 0.5 + {k}" for k in range(1000)), "return x"]))


def test_a_long_chain_of_elif_compiles_or_says_why():
    for count, expected in ((40, ""), (80, "nest")):
        arms = (f"elif x[1] == {count - k}: x = x + {k}" for k in range(count))
        found = reasons(define(["if x[0]: pass", *arms, "return x"]))
        assert expected in found and bool(found) == bool(expected)


def test_a_deep_expression_runs_in_python():
    assert "too deeply" in reasons(define(["return " + " + ".join(["x"] * 900)]))


def test_deep_calls_run_in_python(monkeypatch):
    monkeypatch.setattr(flow, "MAX_NESTING", 8)
    depth = flow.MAX_NESTING + 10
    helpers = [f"def h{k}(x): return h{k + 1}(x) + 1" for k in range(depth)]
    assert "nest more than 8 deep" in reasons(
        define([*helpers, f"def h{depth}(x): return x", "return h0(x)"])
    )


def test_a_graph_that_is_too_large_is_cut_up(monkeypatch):
    monkeypatch.setattr("jitlens.ir.builder.MAX_OPS", 100)
    function = define(["for _ in range(2):", *[" x = x * 0.5 + 1"] * 150, "return x"])
    assert "more than 100 ops" in reasons(function)


def test_work_that_multiplies_is_cut_short(monkeypatch):
    monkeypatch.setattr("jitlens.tracing.inputs._FREE_STEPS", 0)
    helpers = [f"def h{k}(v): return h{k + 1}(v) + h{k + 1}(v)" for k in range(12)]
    with pytest.raises(jl.TraceError, match="takes too long"):
        jl.function(define([*helpers, "def h12(v): return v", "return h0(x)"]), strict=True)(X)


def test_types_that_never_settle_run_in_python():
    assert reasons(define(["t = ()", "for v in range(100): t = (t, v)", "return t"]))
    assert reasons(define(["t = []", "for v in range(100): t = [t, v]", "return t"]))
    assert reasons(define(["t = [0]", "for v in range(100): t.append((t[-1], v))", "return len(t)"]))
