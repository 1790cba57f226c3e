"""Every op and every NumPy rule against NumPy, on both executors. The rows are in `op_tables`.

By default each row runs with one case, a dtype and a form, that is drawn from a fixed seed. JITLENS_OP_CASES=5
draws five, JITLENS_OP_CASES=all runs the whole product, and JITLENS_OP_SEED draws others.
"""

import importlib
import os
import pkgutil
import random

import numpy as np
import pytest

import jitlens as jl
import jitlens.numpy_api
import jitlens.ops
from jitlens.ir.graph import Op, OpDef
from jitlens.tracing import rules
from op_tables import ROWS, agreement, cases

COUNT, SEED = os.environ.get("JITLENS_OP_CASES", "1"), os.environ.get("JITLENS_OP_SEED", "0")
# Passes make the first, and the others serve Python's statements, which have tests of their own.
NOT_FROM_ROWS = {"free", "publish"}
# Cases that have gone wrong before, and so are not left to the draw: the start of a row, its dtypes and its form.
CORNERS = [
    ("a ** -1", "?", "empty"),
    ("a * y", "f4", "dynamic"),
    ("s ** 0.5", "f4", "C"),
    ("x ** 3", "c16", "C"),
    ("np.array_equal(s, t)", "c8", "dynamic"),
    ("v[x + x]", "i8", "C"),
    ("A[2**62", "f8", "C"),
    ("np.floor_divide(a, 2, dtype", "f4", "C"),
    ('np.einsum("ij,ij->i"', "u2", "F"),
    ("x == y", "c16 i8", "C"),
    ("np.real(a)", "?", "C"),
    ("np.where(a, x, b)", "c8", "strided"),
    ("np.int8(s)", "f4", "C"),
    ("np.add.at(v, i, 1)", "u8", "C"),
    ("np.add.at(v, 0, x)", "i2", "C"),
    ("np.argmax(T", "f8", "F"),
    ("np.argmin(a)", "c16", "C"),
    ("np.average(A),", "i1", "dynamic"),
    ("np.trapezoid(v, w)", "i8", "dynamic"),
    ("np.bincount(i, v)", "i8", "dynamic"),
    ("np.stack((a, b))", "f8", "F"),
    ("np.concatenate(T)", "f8", "dynamic"),
    ("np.ascontiguousarray", "f4", "dynamic"),
    ("np.histogram(v, range", "f8", "dynamic"),
    ("np.delete(v, 0)", "i2", "C"),
    ("np.lib.stride_tricks.sliding_window_view(v, (2, 2)", "i4", "dynamic"),
    ("np.linalg.pinv(S)", "i1", "dynamic"),
    ("np.nanpercentile", "f8", "dynamic"),
    ("rng.normal(x, y),", "i8 f8", "C"),
    ("rng.permuted", "i4", "C"),
    ("rng.shuffle(A);", "f8", "empty"),
]


@pytest.mark.parametrize("row", ROWS, ids=lambda row: row.code)
def test_row_agrees_with_numpy(row):
    shuffled = cases.all_cases(row)
    random.Random(SEED + row.code).shuffle(shuffled)
    wanted, ran = len(shuffled) if COUNT == "all" else int(COUNT), 0
    for case in shuffled:
        ran += agreement.check(row, case) > 0  # a case that only raises is checked too, but does not count
        if ran == wanted:
            break
    assert ran, "no case of this row ran as compiled code"


@pytest.mark.parametrize(("code", "dtypes", "form"), CORNERS)
def test_corner_agrees_with_numpy(code, dtypes, form):
    (row,) = (row for row in ROWS if row.code.startswith(code))
    first, _, second = dtypes.partition(" ")
    assert agreement.check(row, cases.Case(np.dtype(first), np.dtype(second or first), form))


@pytest.fixture(scope="module")
def reached():
    """The rules that are tried, and the kinds of op that are made, when each row is traced with a few dtypes."""
    seen = set()
    accepts, create = rules.Rule.accepts, Op.__init__
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(
            rules.Rule, "accepts", lambda rule, *args: accepts(rule, *args) and not seen.add(id(rule))
        )
        patch.setattr(
            Op, "__init__", lambda op, kind, *a, **k: seen.add(id(kind)) or create(op, kind, *a, **k)
        )
        for row in ROWS:
            by_kind = {case.dtype.kind: case for case in cases.all_cases(row) if case.form == "C"}
            arrays = any(cases.SHAPES[name] for name in cases.parameters(row))
            for case in list(by_kind.values())[-2 if arrays else 0 :]:
                function = jl.function(row.function(cases.parameters(row)), jit_compile=False)
                function.site.choose(tuple(next(cases.calls(row, case))()), {})
    return seen


def test_every_numpy_rule_has_a_row(reached):
    def is_numpy(rule):
        return getattr(rule.function, "func", rule.function).__module__.startswith("jitlens.numpy_api")

    missing = [
        getattr(target, "__name__", target)
        for target, own in rules.registered()
        if any(is_numpy(rule) and id(rule) not in reached for rule in own)
    ]
    assert missing == ["FlatIterator.__iter__"]  # which a loop calls without asking whether it accepts


def test_every_op_has_a_row(reached):
    kinds = []
    for module in pkgutil.iter_modules(jitlens.ops.__path__, "jitlens.ops."):
        for thing in vars(importlib.import_module(module.name)).values():
            group = (
                thing.values() if isinstance(thing, dict) else thing if isinstance(thing, list) else [thing]
            )
            kinds += [kind for kind in group if isinstance(kind, OpDef) and kind.evaluate is not None]
    ufuncs = [f for f in vars(np).values() if isinstance(f, np.ufunc) and f.nout == 1 and f.signature is None]
    kinds += [jitlens.ops.elementwise.definition(f) for f in ufuncs if f is not np.isnat]
    assert not {kind.name for kind in kinds if id(kind) not in reached} - NOT_FROM_ROWS
