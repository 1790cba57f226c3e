"""Each pass: what it makes of a graph, that values stay, that its option works, and what it must leave alone."""

import tracemalloc
import warnings

import numpy as np
import pytest

import jitlens as jl
from jitlens.ir.graph import Const, Trait
from jitlens.passes import pipeline
from promise import agree, picture

X = np.random.default_rng(0).normal(size=24)
Y = X[::-1].copy()
GRID = np.random.default_rng(1).normal(size=(40, 40))


def region(function, *args, **options):
    """The function's one region, once both executors have agreed with NumPy."""
    agree(function, args, jit_compile=False, **options)
    (only,) = agree(function, args, **options).lower(*args).regions
    return only


def record(name, function, *args, **options):
    return next(r for r in region(function, *args, **options).passes if r.name == name)


def names(graph):
    return [op.kind.name for op in graph.walk()]


def in_loops(graph):
    return [op.kind.name for op in graph.walk() if any(o.kind.has(Trait.LOOP) for o in op.ancestors())]


def reasons(found):
    return " ".join(note.text for note in found.declined)


def scaled(x, factor):
    return x * factor


def calls_a_helper(x):
    return scaled(x, 2.0) + 1


def sums_a_window(grid):
    total = np.zeros((38, 40))
    for k in range(3):
        total += grid[k : k + 38]
    return total


def uses_constants(x):
    return x * np.sqrt(np.arange(4.0).sum())


def updates_a_temporary(x):
    t = x * 2
    t += 1
    return t


def has_identities(x):
    return np.negative(-(x * 1)) / 4 + 3


def repeats_itself(x, y):
    return (x + y) * (x + y)


def doubles_positives(x):
    x[x > 0] *= 2


def wastes_work(x):
    np.sqrt(np.abs(x))
    return x + 1


def repeats_in_a_loop(x, y, steps):
    for _ in range(steps):
        x += np.sqrt(np.abs(y))


def branches_in_a_loop(x, flag):
    for i in range(len(x)):
        if flag:
            x[i] += 1
        else:
            x[i] -= 1
        if flag:
            x[i] *= 2


def averages_by_element(x, y):
    for i in range(1, len(x)):
        x[i] = (y[i - 1] + y[i]) * 0.5 + i


def chain(x, y):
    return np.sqrt(x * x + y * y) - 1


def doubles(x):
    return x * 2


def sorts_twice(x):
    return np.sort(np.sort(x) * -1)


EXAMPLES = {
    "inlining": (calls_a_helper, X),
    "unrolling": (sums_a_window, GRID),
    "constant_folding": (uses_constants, X),
    "renaming": (updates_a_temporary, X),
    "simplification": (has_identities, X),
    "common_subexpressions": (repeats_itself, X, Y),
    "predication": (doubles_positives, X),
    "fast_math": (lambda x, y: x * y + 1, X, Y),
    "dead_code": (wastes_work, X),
    "loop_invariant_motion": (repeats_in_a_loop, X, Y, 3),
    "unswitching": (branches_in_a_loop, X, True),
    "array_loops": (averages_by_element, X, Y),
    "fusion": (chain, X, Y),
    "vectorize": (doubles, X),
    "parallel": (doubles, np.ones(200_000)),
    "buffer_reuse": (sorts_twice, X),
}


@pytest.mark.parametrize("name", pipeline.optional_passes())
def test_an_option_switches_its_pass(name):
    function, *args = EXAMPLES[name]

    def run(**options):
        (found,) = jl.function(function, jit_compile=False, **options).lower(*args).regions
        return next(r for r in found.passes if r.name == name)

    on = run(**{name: True})
    assert on.enabled and on.rewrites and on.after is not on.before
    assert all(note.text and note.line for note in on.rewrites)
    for off in (run(**{name: False}), run(**{name: True}, disable_meta_optimizer=True)):
        assert not off.enabled and not off.rewrites and off.after is off.before


def test_inlining_removes_calls():
    found = record("inlining", calls_a_helper, X)
    assert "call" in names(found.before)
    assert names(found.after) == ["multiply", "add", "return"]
    assert "call" in names(region(calls_a_helper, X, inlining=False).optimized)


def test_inlining_keeps_the_early_return_of_a_helper():
    def find(x, limit):
        for i in range(len(x)):
            if x[i] > limit:
                return i
        return -1

    after = record("inlining", lambda x: find(x, 0.5) + find(x, 99.0), X).after
    assert "call" not in names(after) and names(after).count("scope") == 2


def test_unrolling_writes_out_a_window():
    assert "for" not in names(record("unrolling", sums_a_window, GRID).after)


def test_unrolling_leaves_a_long_loop():
    def f(grid):
        total = np.zeros((28, 40))
        for k in range(12):
            total += grid[k : k + 28]
        return total

    assert "for" in names(record("unrolling", f, GRID).after)


def test_folding_computes_constant_arrays_and_scalars():
    graph = region(uses_constants, X).optimized
    assert names(graph) == ["multiply", "return"]
    assert graph.body.ops[0].operands[1].value == np.sqrt(6.0)


@pytest.mark.parametrize(("flag", "total"), [(np.True_, 1001), (np.False_, 2001)])
def test_a_loop_under_a_constant_boolean_folds_to_one_constant(flag, total):
    def brancher(adds_one):
        x = np.int32(1)
        for _ in range(1000):
            if adds_one:
                x += 1
            else:
                x += 2
        return x

    def with_constant():
        return brancher(np.ones(1, bool)[0]), brancher(np.zeros(1, bool)[0])

    (only,) = region(with_constant).optimized.body.ops
    assert all(isinstance(v, Const) for v in only.operands)
    assert picture(only.operands[not flag].value) == picture(np.int32(total))
    assert "for" in names(region(brancher, flag).optimized)


def test_folding_leaves_a_loop_that_is_too_long():
    def f():
        total = 0
        for i in range(100_000):
            total ^= i * 7
        return total

    found = record("constant_folding", f)
    assert "for" in names(found.after) and "too long" in reasons(found)


def test_folding_leaves_what_warns_is_written_or_is_returned():
    def f(x):
        table = np.arange(24.0) * 2
        table[0] += x[0]
        return table.sum() > 0, np.arange(3.0) + 1, x[0] + np.ones(1)[0] / 0

    assert {"multiply", "add", "divide"} <= set(names(record("constant_folding", f, X).after))
    compiled = jl.function(f, strict=True)
    with warnings.catch_warnings(action="ignore"):
        assert not np.shares_memory(compiled(X)[1], compiled(X)[1])


def test_a_check_that_folds_to_false_still_raises():
    def negative(x):
        x[0] = 1
        return np.zeros(np.full(2, -3).max())

    def mismatched(x):
        x[0] = 1
        return x + np.zeros(np.full(2, 5).max())

    for function in (negative, mismatched):
        assert names(record("constant_folding", function, X).after)[-1] == "raise"


def test_renaming_turns_an_update_into_a_new_value():
    assert "assign" not in names(record("renaming", updates_a_temporary, X).after)


def test_renaming_leaves_an_array_whose_view_is_used_later():
    def f(x):
        t = x * 2
        tail = t[1:]
        t += 1
        return tail

    assert not record("renaming", f, X).rewrites


def test_simplification_applies_exact_identities():
    graph = region(has_identities, X, fusion=False, buffer_reuse=False).optimized
    assert names(graph) == ["multiply", "add", "return"]
    assert graph.body.ops[0].operands[1].value == 0.25


def test_simplification_leaves_what_would_change_bits_or_sharing():
    def f(x):
        return (x + 0.0) * 2, x * 0 + 1, x / 3, x * 1

    assert not record("simplification", f, np.array([-0.0, np.nan, 1.0, 5.0])).rewrites


def test_simplification_folds_the_checks_that_merging_has_made_trivial():
    def f(x):
        x[x > 0] = x[x > 0] * 2 + 1

    assert not {"check", "nonzero", "reduce"} & set(names(region(f, X).optimized))


def test_simplification_folds_a_branch_on_a_value_that_the_loop_never_changes():
    def f(x, steps):
        mode = 0
        for i in range(steps):
            if mode == 1:
                x[i] = 0
            x[i] += 1
            if np.ones(2).sum() > 5:
                mode = 1

    assert "if" not in names(record("simplification", f, X, 3).after)


def test_two_negations_do_not_cancel_across_a_write():
    def f(x):
        t = -x
        t[0] = 5
        return -t + 1

    assert not record("simplification", f, X).rewrites


def test_a_repeated_expression_is_computed_once():
    assert names(record("common_subexpressions", repeats_itself, X, Y).after).count("add") == 1


def test_expressions_are_not_merged_across_a_write_or_when_both_are_returned():
    def written(x, y):
        before = (x + y).max()
        x[::2][1] = 9
        return before, (x + y).max()

    def written_by_a_later_trip(x, y):
        total = (x + y).max()
        for i in range(3):
            total += (x + y).max()
            x[i] = 9
        return total

    def returned(x, y):
        return x + y, x + y

    for function in (written, written_by_a_later_trip, returned):
        found = record("common_subexpressions", function, X, Y)
        assert names(found.after).count("add") == names(found.before).count("add")


def test_a_repeat_outside_errstate_still_warns():
    def f(x, zero):
        with np.errstate(divide="ignore"):
            quiet = (x / zero).max()
        return quiet, (x / zero).max()

    assert names(record("common_subexpressions", f, X, 0.0).after).count("divide") == 2


def test_predication_needs_no_positions():
    assert not {"nonzero", "gather", "scatter"} & set(names(region(doubles_positives, X).optimized))


def test_predication_gives_no_warning_for_elements_outside_the_mask():
    def f(x):
        mask = x > 0
        x[mask] = 1 / np.sqrt(x[mask])

    assert record("predication", f, np.array([0.0, -1.0, 4.0])).rewrites


def test_predication_leaves_a_mask_that_changes_in_between():
    def f(x):
        mask = x > 0
        picked = x[mask]
        mask[:] = mask[::-1].copy()
        x[mask] = picked

    assert not record("predication", f, X).rewrites


def test_fast_math_is_off_by_default_and_changes_only_rounding():
    def f(x, y, scale):
        return (x * y + 1) / scale

    assert not record("fast_math", f, X, Y, 3.0).enabled
    trace = jl.trace(jl.function(f, strict=True, fast_math=True), X, Y, 3.0)
    assert len(next(r for r in trace.regions[0].passes if r.name == "fast_math").rewrites) == 2
    np.testing.assert_allclose(trace.result, f(X, Y, 3.0), rtol=0, atol=1e-15)


def test_fast_math_leaves_integers():
    assert not record("fast_math", lambda k: (k * k + 1) // 3, np.arange(9), fast_math=True).rewrites


def test_dead_code_goes():
    assert names(record("dead_code", wastes_work, X).after) == ["add", "return"]


def test_a_loop_stops_carrying_what_nothing_uses():
    def f(x, steps):
        unused, total = 1.0, 0.0
        for _ in range(steps):
            unused, total = unused * 2, total + 1
        return x * total

    (loop,) = (op for op in record("dead_code", f, X, 3).after.walk() if op.kind.name == "for")
    assert len(loop.carried) == 1


@pytest.mark.parametrize(("at", "divisor"), [(1, 1), (99, 1), (1, 0)])
def test_dead_code_keeps_what_may_raise(at, divisor):
    def f(x, at, divisor):
        x[at], 1 // divisor
        return x + 1

    assert {"index", "py.floordiv"} <= set(names(record("dead_code", f, X, at, divisor).after))


@pytest.mark.parametrize("steps", [0, 3])
def test_invariant_work_leaves_the_loop_but_runs_only_if_the_loop_does(steps):
    def f(x, y, dx, steps):
        for _ in range(steps):
            x += np.sqrt(y) * (0.1 / dx**2)

    for y, dx in ((Y, 0.5), (abs(Y), 0.0)):
        moved = {"sqrt", "multiply", "py.truediv"}
        after = record("loop_invariant_motion", f, X, y, dx, steps).after
        assert moved <= set(names(after)) and not moved & set(in_loops(after))


def test_an_invariant_error_waits_for_the_writes_before_it():
    def f(x, divisor):
        for i in range(3):
            x[i] = 7
            x[i] += 1 // divisor

    found = record("loop_invariant_motion", f, X, 0)
    assert "py.floordiv" in in_loops(found.after) and "in its turn" in reasons(found)


def test_the_bounds_check_of_an_index_array_leaves_a_while_loop():
    def f(x, order, limit):
        while x[0] < limit:
            x = x[order] + 1
        return x

    for order in (np.arange(24)[::-1], np.arange(24) + 1):
        inside = in_loops(record("loop_invariant_motion", f, X, order, 4.0).after)
        assert "reduce" not in inside and "gather" in inside


def test_work_stays_in_a_loop_that_writes_its_operand_or_may_not_reach_it():
    def written(x, y):
        for _ in range(3):
            x += np.sqrt(np.abs(y))
            y[1:][0] += 1

    def unreached(x, y):
        for i in range(3):
            if x[i] < 99:
                break
            x += np.sqrt(y)

    for function in (written, unreached):
        assert "sqrt" in in_loops(record("loop_invariant_motion", function, X, Y).after)


def test_an_array_that_comes_out_of_an_inner_loop_is_still_known_to_alias():
    def f(a, b, y, steps):
        total = a[0]
        for _ in range(3):
            p, q = a, b
            for _ in range(steps):
                q += np.abs(y)
                p, q = q, p
            p[0] += 100
            total += a.max()
        return total

    assert "reduce" in in_loops(record("loop_invariant_motion", f, X, Y, Y + 1, 2).after)


def test_a_reshape_is_not_moved_above_its_check():
    def f(x, rows, steps):
        rows = int(rows[0])
        for i in range(steps[0]):
            x[i] = 1
            x[i] += x.reshape(rows, 4)[0, 0]

    for steps in (0, 2):
        assert "reshape" in in_loops(
            record("loop_invariant_motion", f, X, np.array([5]), np.array([steps])).after
        )


@pytest.mark.parametrize("flag", [True, False])
def test_unswitching_takes_every_test_of_one_flag_out_of_the_loop(flag):
    after = record("unswitching", branches_in_a_loop, X, flag).after
    assert names(after).count("for") == 2 and "if" not in in_loops(after)


def test_unswitching_leaves_a_test_that_changes():
    def f(x):
        for i in range(len(x)):
            if x[0] > 0:
                x[0] -= x[i]

    assert not record("unswitching", f, X).rewrites


def test_a_loop_with_independent_trips_becomes_array_ops():
    assert not {"for", "load", "store"} & set(names(record("array_loops", averages_by_element, X, Y).after))


def test_a_recurrence_stays_a_scalar_loop():
    found = record("array_loops", lambda x: averages_by_element(x, x), X)
    assert "for" in names(found.after) and "another one wrote" in reasons(found)


def test_an_overlapping_source_is_copied_even_with_the_optimizer_off():
    def f(x):
        x[1:] = x[:-1]

    assert "copy" in names(record("overlap", f, X, disable_meta_optimizer=True).after)


def test_disjoint_parts_of_one_array_need_no_copy():
    def f(grid):
        grid[:20] = grid[20:]
        grid[::2] = grid[1::2]
        for i in range(1, 40):
            grid[i] = grid[i - 1]

    assert not record("overlap", f, GRID).rewrites


def test_fusion_makes_one_kernel_of_a_chain():
    assert [op.kind.name for op in record("fusion", chain, X, Y).after.body.ops] == ["fused", "return"]


def test_fusion_joins_a_row_reduction_with_its_users():
    def f(grid):
        return grid - grid.max(axis=1, keepdims=True)

    assert [op.kind.name for op in record("fusion", f, GRID).after.body.ops] == ["fused", "return"]


def test_fusion_says_which_write_stops_it():
    def f(x):
        t = x * 2
        x[0] = 9
        return t + x

    assert f"line {f.__code__.co_firstlineno + 2} overwrites `x`" in reasons(record("fusion", f, X))


def test_a_stencil_that_writes_in_place_reads_the_old_values():
    def f(u):
        u[1:-1] = (u[:-2] + u[2:]) * 0.5

    assert "overwrites `u`" in reasons(record("fusion", f, GRID))


def stencil(u, _):
    return (u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:]) * 0.25 - u[1:-1, 1:-1]


def peak_in_results(function, *args):
    function(*args)
    tracemalloc.start()
    try:
        result = function(*args)
        return tracemalloc.get_traced_memory()[1] / result.nbytes
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("function", [stencil, chain])
def test_a_fused_kernel_allocates_only_its_result(function):
    args = np.ones((700, 700)), np.ones((700, 700))
    assert 1 <= peak_in_results(jl.function(function, strict=True), *args) < 1.05
    assert peak_in_results(jl.function(function, strict=True, fusion=False), *args) >= 2


def kernels(found, attribute):
    return [op for op in found.after.walk() if op.attrs.get(attribute)]


def test_vector_code_is_emitted_only_when_asked_for():
    assert " x double>" in region(doubles, X).ir("llvm")
    assert " x double>" not in region(doubles, X, vectorize=False).ir("llvm")


@pytest.mark.parametrize(("name", "reason"), [("vectorize", "the one before"), ("parallel", "NumPy's order")])
def test_a_scatter_keeps_its_order(name, reason):
    def f(counts, where):
        np.add.at(counts, where, 1.0)

    assert reason in reasons(record(name, f, X, np.arange(60) % 24))


def test_a_small_kernel_is_not_threaded():
    found = record("parallel", doubles, X)
    assert not kernels(found, "threads") and "too little work" in reasons(found)


def test_kernels_give_the_same_bits_for_any_number_of_threads():
    def f(a, v):
        centred = a - a.mean(axis=1, keepdims=True)
        return a.sum(), (a * a).sum(axis=0), a @ v, v @ a, np.exp(centred), a.ravel() @ a.ravel(), a.argmax()

    rng = np.random.default_rng(2)
    args = rng.normal(size=(601, 601)).astype(np.float32), rng.normal(size=601).astype(np.float32)
    options = [{"threads": 1}, {"threads": 2}, {"threads": 5}, {"parallel": False}]
    traces = [jl.trace(jl.function(f, strict=True, **chosen), *args) for chosen in options]
    assert "threads" in traces[1].ir()
    assert len({b"".join(part.tobytes() for part in trace.result) for trace in traces}) == 1
    for ours, theirs in zip(traces[0].result, f(*args)):
        np.testing.assert_allclose(ours, theirs, rtol=1e-4, atol=1e-3)


def test_buffers_are_given_back_after_their_last_use():
    def f(x):
        a = np.cumsum(x)
        b = np.cumsum(a)
        c = np.cumsum(b)
        d = np.cumsum(c)
        return np.cumsum(d)

    big = np.ones(500_000)
    assert peak_in_results(jl.function(f, strict=True), big) < 2.1
    assert peak_in_results(jl.function(f, strict=True, buffer_reuse=False), big) > 4.9


def test_only_a_small_array_that_stays_inside_lives_on_the_stack():
    def inside(x):
        return np.cumsum(x)[::-1] + 1

    def returned(x):
        return np.cumsum(x)[::-1]

    assert kernels(record("buffer_reuse", inside, X), "stack")
    assert not kernels(record("buffer_reuse", returned, X), "stack")
    assert not kernels(record("buffer_reuse", inside, np.ones(1000)), "stack")
