"""The passes that do away with copies and writes."""

import numpy as np
import pytest

import jitlens as jl
from pass_tools import (
    GRID,
    WIDE,
    names,
    overwrites_a_copy,
    record,
    region,
    relaxes,
    updates_a_column_twice,
)


def test_a_column_that_is_updated_twice_is_written_once():
    assert names(region(updates_a_column_twice, GRID).optimized).count("assign") == 2


def test_grids_of_indices_are_never_stored():
    def f(grid):
        rows, columns = np.indices(grid.shape)
        return grid * rows + columns

    assert not {"empty", "assign"} & set(names(region(f, WIDE).optimized))


def test_forwarding_stops_at_a_write_that_overlaps():
    def f(grid):
        grid[:, 1] = grid[:, 0] * 2
        grid[3] = 7
        return grid[:, 1] + 1

    assert not record("forwarding", f, GRID).rewrites


@pytest.mark.parametrize("grid", [WIDE, WIDE.T.copy().T])
def test_only_the_frame_of_an_overwritten_array_is_written(grid):
    def zeros(grid):
        new = np.zeros_like(grid)
        new[1:-1, 1:-1] = grid[2:, 2:]
        return new

    for function in (overwrites_a_copy, zeros):
        assert not {"copy", "fill"} & set(names(record("dead_stores", function, grid).after))


def test_a_write_stays_if_it_is_read_or_an_error_can_show_it():
    def read(grid):
        new = grid.copy()
        new[1:-1, 1:-1] = new[2:, 2:]
        return new

    def failing(grid, divisor):
        grid[:, 1] = 5
        factor = 1 // divisor
        grid[:, 1] = factor

    assert not record("dead_stores", read, WIDE).rewrites
    assert not record("dead_stores", failing, WIDE, 0).rewrites


@pytest.mark.parametrize("steps", [0, 1, 4, 5])
def test_a_stencil_in_place_goes_between_two_buffers(steps):
    def with_a_copy(grid, steps):
        for _ in range(steps):
            old = grid.copy()
            grid[1:-1, 1:-1] = old[:-2, 1:-1] - old[1:-1, 2:]
            grid[1:-1, 0] = old[1:-1, 1] + grid[1:-1, 1]

    for function in (relaxes, with_a_copy):
        found = region(function, WIDE, steps)
        assert next(r for r in found.passes if r.name == "double_buffering").rewrites
        (inner,) = (op for op in found.optimized.walk() if op.attrs.get("atomic"))
        assert not any(op.results for op in inner.body.ops if op.kind.name in ("fused", "copy"))


def test_one_buffer_is_kept_if_another_argument_shares_it():
    def f(grid, other):
        for _ in range(3):
            grid[1:-1, 1:-1] = grid[2:, 1:-1] + grid[:-2, 1:-1]
            grid[0] += other[1]

    own, plain = WIDE.copy(), WIDE.copy()
    trace = jl.trace(jl.function(f, strict=True), own, own[::-1])
    f(plain, plain[::-1])
    np.testing.assert_array_equal(own, plain)
    assert not next(r for r in trace.regions[0].passes if r.name == "double_buffering").rewrites
