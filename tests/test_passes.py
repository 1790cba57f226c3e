"""The options of all passes, and for those that simplify: what each makes of a graph, and must leave alone."""

import warnings

import numpy as np
import pytest

import jitlens as jl
from jitlens.ir.graph import Const
from jitlens.passes import pipeline
from pass_tools import (
    GRID,
    SQUARE,
    TALL,
    WIDE,
    X,
    Y,
    averages_by_element,
    branches_in_a_loop,
    calls_a_helper,
    chain,
    doubles,
    doubles_positives,
    has_identities,
    names,
    overwrites_a_copy,
    reasons,
    record,
    region,
    relaxes,
    repeats_in_a_loop,
    repeats_itself,
    smooths,
    sorts_twice,
    sums_a_window,
    sweeps,
    updates_a_column_twice,
    updates_a_temporary,
    upper_products,
    uses_constants,
    wastes_work,
)
from promise import picture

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
    "forwarding": (updates_a_column_twice, GRID),
    "double_buffering": (relaxes, WIDE, 3),
    "dead_stores": (overwrites_a_copy, WIDE),
    "check_hoisting": (smooths, X, Y, 24, 0.5),
    "partial_sorts": (lambda grid: np.argsort(grid)[:, :2] + 1, np.tile(WIDE, 10) + np.arange(1000) * 1e-9),
    "stacked_products": (upper_products, SQUARE),
    "tiling": (sweeps, TALL),
    "fusion": (chain, X, Y),
    "vectorize": (doubles, X),
    "parallel": (doubles, np.ones(200_000)),
    "buffer_reuse": (sorts_twice, X),
}


@pytest.mark.parametrize(
    "name", sorted(pipeline.optional_passes().keys() - {"late_assignments"})
)  # cells only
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


def test_a_loop_over_a_small_constant_array_folds():
    def in_place():
        x = np.array([1], np.int32)
        for _ in range(1000):
            x += 1
        return x

    def rebinding():
        x = np.ones(2)
        for _ in range(100):
            x = x * 0.5 + 1
        return x

    for function in (in_place, rebinding):
        assert "for" not in names(record("constant_folding", function).after)


def test_folding_leaves_a_loop_over_an_array_that_an_argument_has_changed():
    def f(x):
        total = np.ones(2)
        total[1:] = x[0]
        for _ in range(10):
            total += 1
        return total

    assert "for" in names(record("constant_folding", f, X).after)


@pytest.mark.parametrize("grid", [GRID, GRID.T, GRID[1:-1, ::2]])
def test_predication_takes_masks_of_any_rank_and_layout(grid):
    def f(grid):
        mask = grid > 0
        grid[mask] = 1 / grid[mask] - grid[mask].max()
        return (grid[grid < 0] > -1).sum(), np.dot(np.floor(grid[grid < 0]), np.ceil(grid[grid < 0]))

    assert not {"nonzero", "gather", "scatter"} & set(names(region(f, grid).optimized))


@pytest.mark.parametrize("share", [0.0, 0.1, 0.9])
def test_a_costly_function_is_predicated_only_under_a_dense_mask(share):
    def f(x, share):
        mask = x < share
        x[mask] = np.arctanh(x[mask] / 2)

    x = np.linspace(0, 1, 50) * np.where(np.arange(50) > 47, 9, 1)
    assert "selects most" in record("predication", f, x, share).rewrites[0].text


def test_predication_leaves_costly_results_that_others_need():
    def f(x):
        mask = x > 0
        logs = np.log(x[mask])
        x[mask] = logs
        return logs

    assert "other ops need" in reasons(record("predication", f, X))


def test_unrolling_takes_a_sum_over_neighbours_with_a_filter():
    def f(grid):
        return sum(grid[i : i + 38, j : j + 38] for i in range(3) for j in range(3) if (i, j) != (1, 1))

    assert [op.kind.name for op in region(f, GRID).optimized.body.ops if op.blocks] == ["fused"]


def test_two_histograms_of_one_array_share_their_positions():
    def f(x, y):
        return np.histogram(x, 5)[0], np.histogram(x, 5, weights=np.floor(y))[0]

    assert names(region(f, X, Y).optimized).count("clip") == 1


@pytest.mark.parametrize(
    ("function", "large"),
    [
        (lambda a, v: a @ a @ a @ v, 0),
        (lambda a, v: v @ (2.5 * a @ (a / 3)) @ v, 0),
        (lambda a, v: (a @ v) @ (a @ a), 0),
        (lambda a, v: a[:, :1] @ a[:1] @ a, 1),
        (lambda a, v: a * v[0] / v[1] * 3, 1),
    ],
)
def test_fast_math_regroups_products(function, large):
    trace = jl.trace(jl.function(function, strict=True, fast_math=True), GRID, GRID[0])
    after = next(r for r in trace.regions[0].passes if r.name == "fast_math").after
    made = [op for op in after.walk() if op.results and op.result.shape == (40, 40)]
    assert len(made) == large
    np.testing.assert_allclose(trace.result, function(GRID, GRID[0]), rtol=1e-9)


def test_fast_math_regroups_nothing_across_a_write():
    def f(a, v):
        square = a @ a
        a[0] = 0
        return square @ v

    a, v = np.floor(GRID), np.floor(GRID[1])
    assert not record("fast_math", f, a, v, fast_math=True).rewrites


def test_renaming_takes_an_array_that_only_a_loop_holds():
    def f(x, steps, keeps):
        h = x * 2
        first = h if keeps is None else None
        for _ in range(steps):
            h += 1
            h = h * h / 7
        h -= 3
        return h, first

    assert "assign" not in names(record("renaming", f, X, 3, 0).after)
    assert names(record("renaming", f, X, 3, None).after).count("assign") == 2
