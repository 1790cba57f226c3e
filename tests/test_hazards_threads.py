"""What can be seen of work that goes to threads."""

import numpy as np

import jitlens as jl
from promise import interrupted_once, run_cell

CELL = """
done = 0
for i in range(len(out)):
    s = 0.0
    for j in range(3):
        for k in range(n):
            s += x[k % 7]
    out[i] = s
    done += 1
"""


def test_an_interrupt_finds_the_variables_of_one_trip():
    names = {"out": np.zeros(10**6), "n": 20_000, "x": np.ones(7)}

    with interrupted_once(lambda: names["out"][200]):
        run_cell(CELL, names, threads=2)
    assert names["done"] == np.count_nonzero(names["out"])
    assert names["done"] - names["i"] in (0, 1)


def test_a_table_out_of_order_gives_numpys_answers():
    def look_up(table, keys):
        return np.searchsorted(table, keys), np.interp(keys, table, table * 2)

    rng = np.random.default_rng(0)
    table, keys = rng.normal(size=300), rng.normal(size=100_000)
    np.testing.assert_array_equal(
        jl.function(look_up, strict=True, threads=5)(table, keys), look_up(table, keys)
    )
