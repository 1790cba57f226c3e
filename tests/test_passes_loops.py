"""The passes that move work out of loops, or change the order of their trips."""

import numpy as np
import pytest

import jitlens as jl
from pass_tools import (
    GRID,
    SQUARE,
    TALL,
    X,
    Y,
    averages_by_element,
    branches_in_a_loop,
    in_loops,
    names,
    reasons,
    record,
    region,
    smooths,
    sweeps,
    upper_products,
)
from promise import agree, cell_agrees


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


WHOLE = np.round(GRID * 4)  # sums of these are exact in any order


def test_a_loop_over_columns_becomes_ops_on_rows():
    def f(a, out):
        for j in range(1, a.shape[1]):
            column = a[:, j]
            out[j] = np.dot(a[:, 0], column) + column.sum() + column.max()
            a[:, j] -= a[:, 0] * out[j]

    assert "for" not in names(record("array_loops", f, WHOLE, np.zeros(40)).after)


def test_a_batched_sum_down_columns_stays_pairwise():
    def f(a, out):
        for j in range(a.shape[1]):
            out[j] = a[:, j].sum()

    a, out = np.full((100_003, 9), 0.1, np.float32), np.zeros(9, np.float32)
    assert "for" not in names(jl.trace(jl.function(f, strict=True), a, out).regions[0].optimized)
    np.testing.assert_allclose(out, 10_000.3, rtol=2e-6)


def test_the_loop_around_a_running_sum_goes_inside_it():
    def f(a, b, c):
        for j in range(40):
            total = 0.0
            for k in range(40):
                total += a[3, k] * b[k, j]
            c[j] = total

    after = record("array_loops", f, GRID, GRID + 1, np.zeros(40)).after
    assert names(after).count("for") == 1 and "store" not in names(after)


def test_branches_become_masks_that_give_no_warning():
    def f(x, y, zero):
        for i in range(len(x)):
            if x[i] > 0 and i != 3:
                y[i] = np.sqrt(x[i])
            elif x[i] < -99:
                y[i] = y[i] / zero

    assert "for" not in names(record("array_loops", f, X, Y, 0.0).after)


def test_a_loop_over_rows_and_one_whose_columns_meet_are_not_batched():
    def rows(a):
        for i in range(40):
            a[i] -= a[i].max()

    assert not record("array_loops", rows, GRID).rewrites
    assert "another one wrote" in reasons(record("array_loops", sweeps, GRID))


def test_a_sweep_runs_block_by_block():
    after = record("tiling", sweeps, TALL).after
    assert [op.attrs.get("atomic") for op in after.walk() if op.kind.name == "for"] == [True, None]


@pytest.mark.parametrize("steps", [0, 1, 5])
def test_tiling_carries_arrays_and_hands_back_the_first_for_no_trips(steps):
    def f(x, steps):
        root = x
        for _ in range(steps):
            root = (root + x / root) / 2 + np.arange(len(x))
        root[0] = -1
        return root

    assert record("tiling", f, np.linspace(1, 2, 5003), steps).rewrites


def test_tiling_leaves_rows_that_need_each_other_and_errors_that_come_in_turn():
    def shifted(a):
        for j in range(1, 12):
            a[1:, j] += a[:-1, j - 1]

    def totalled(a):
        for j in range(1, 12):
            a[:, j] += a[:, j - 1].max()

    def failing(a):
        for j in range(1, 12):
            a[:, j] += a[:, j - 1] * (1 // (j - 5))

    for function in (shifted, totalled, failing):
        assert not record("tiling", function, TALL).rewrites


def cell_record(name, text, **variables):
    return next(r for r in cell_agrees(text, **variables).regions[0].passes if r.name == name)


def test_a_cell_assigns_only_on_the_last_trip():
    text = "for j in range(1, 12):\n    half = a[:, j - 1] * 0.5\n    a[:, j] += half\n"
    found = cell_record("late_assignments", text, a=TALL)
    (silent,) = (op for op in found.after.walk() if op.attrs.get("atomic"))
    assert "publish" not in names(silent)


def test_a_cell_keeps_assignments_that_only_some_trips_make():
    text = "for j in range(12):\n    if a[0, j] > 0:\n        half = a[:, j] * 0.5\n        a[:, j] += half\n"
    assert not cell_record("late_assignments", text, a=TALL).rewrites


@pytest.mark.parametrize(("n", "dx"), [(24, 0.5), (9, 0.5), (0, 0.5), (30, 0.5), (24, 0.0), (24, 1e200)])
def test_checks_before_the_loop_leave_errors_in_their_turn(n, dx):
    found = region(lambda x, y, n, dx: smooths(x, y, int(n[0]), dx), X, Y, np.array([n]), dx)
    (branch,) = (op for op in found.optimized.body.ops if op.kind.name == "if")
    fast, original = (names(arm) for arm in branch.blocks)
    assert not {"store", "index", "py.truediv"} & set(fast) and original[0] == "expect"


@pytest.mark.parametrize("lag", [0, 3])
def test_a_loop_whose_indices_may_be_negative_is_compiled_twice(lag):
    def f(x, y, lag):
        for i in range(24):
            x[i] = y[i - lag]

    found = record("check_hoisting", f, X, Y, lag)
    assert found.rewrites and "expect" not in names(found.after)


def test_a_check_that_only_some_trips_make_stays():
    def f(x, n):
        for i in range(n):
            if i < 24:
                x[i] = 0

    assert not record("check_hoisting", f, X, 30).rewrites


def test_products_with_one_matrix_are_stacked():
    def lower(a):
        total = a[0, 0]
        for i in range(2, 130):
            total += (a[:i] @ a[i]).sum() + (a[129 - i] @ a.T).max()
        return total

    for function in (upper_products, lower):
        assert "matmul" in names(record("stacked_products", function, SQUARE).after)


@pytest.mark.parametrize("columns", [[3], [3, 9]])
def test_stacked_products_warn_only_for_what_a_trip_asks(columns):
    a = SQUARE.copy()
    a[:, columns] = 0
    a[0, columns] = 2.0**600
    assert "matmul" in agree(upper_products, (a,)).lower(a).ir()


def test_products_are_not_stacked_if_the_loop_writes_a_vector():
    def f(a, b):
        for i in range(1, 130):
            b[i, :130] = np.sign(a @ b[i - 1])

    assert not record("stacked_products", f, SQUARE, SQUARE + 1).rewrites


def test_tiling_gives_back_an_array_that_only_the_loop_defines():
    def f(a):
        for j in range(1, 12):
            a[:, j] += a[:, j - 1]
            last = a[:, j] > 0
        return last

    assert record("tiling", f, TALL).rewrites


def test_a_constant_in_a_branch_that_no_trip_takes_gives_no_warning():
    def f(x):
        for i in range(len(x)):
            if x[i] > 100:
                x[i] = 1e300

    assert record("array_loops", f, X.astype(np.float32)).rewrites
