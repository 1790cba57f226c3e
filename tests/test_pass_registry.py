"""A user's own pass."""

import numpy as np
import pytest

import jitlens as jl
from jitlens.ir import rewrite
from jitlens.ir.graph import Const
from jitlens.ops import elementwise

X = np.arange(5.0)


@pytest.fixture(autouse=True)
def restored():
    before = jl.get_options()
    yield
    for name in jl.get_options().keys() - before.keys():
        jl.unregister_pass(name)
    assert jl.get_options() == before


def doubles(x):
    return x * 2


def replacing_by(ufunc):
    def doubling(graph, log):
        """Compute `x * 2` in another way."""

        def edit(op):
            if op.kind.name == "multiply" and isinstance(op.operands[1], Const):
                log.rewrite(op, f"became `{ufunc.__name__}`")
                return [elementwise.apply(ufunc, op.operands[0], op.operands[0])]

        rewrite.replace_ops(graph, edit)

    return doubling


def order(function=doubles):
    return [record.name for record in jl.trace(function, X).regions[0].passes]


def test_a_pass_runs_in_its_place_and_is_an_option():
    jl.register_pass(after="dead_code")(replacing_by(np.add))
    trace = jl.trace(doubles, X)
    assert order()[order().index("dead_code") + 1] == "doubling" and jl.get_options()["doubling"] is True
    assert "add" in trace.ir() and "multiply" in trace.with_options(doubling=False).ir()
    np.testing.assert_array_equal(trace.result, X * 2)
    with jl.options(disable_meta_optimizer=True):
        assert "multiply" in jl.trace(doubles, X).ir()


def test_replacing_and_removing_a_pass_compiles_again_and_leaves_old_traces():
    compiled = jl.function(doubles, strict=True)
    with jl.options(fusion=False):
        assert compiled(X)[3] == 6
        jl.register_pass(replacing_by(np.subtract))
        old = jl.trace(compiled, X)
        assert compiled(X)[3] == 0
        jl.register_pass(replacing_by(np.multiply))
        assert compiled(X)[3] == 9
    assert compiled(X)[3] == 9
    jl.unregister_pass("doubling")
    assert compiled(X)[3] == 6
    assert [note.text for r in old.regions[0].passes if r.name == "doubling" for note in r.rewrites] == [
        "became `subtract`"
    ]


def test_passes_can_follow_each_other():
    for name, after in [("a", "fusion"), ("c", "fusion"), ("b", "a"), ("a", "fusion")]:
        jl.register_pass(lambda graph, log: None, name=name, after=after)
    assert order()[order().index("fusion") + 1 :][:3] == ["a", "b", "c"]


def crashes(graph, log):
    raise KeyError("oops")


def drops_an_op(graph, log):
    del graph.body.ops[0]


def changes_a_type(graph, log):
    rewrite.replace_ops(graph, lambda op: [elementwise.apply(np.less, *op.operands)] if op.results else None)


@pytest.mark.parametrize(
    ("faulty", "text"), [(crashes, "oops"), (drops_an_op, "broken graph"), (changes_a_type, "another type")]
)
def test_a_faulty_pass_is_named_and_can_be_corrected(faulty, text):
    compiled = jl.function(doubles)
    jl.register_pass(faulty, name="mine")
    with pytest.raises(RuntimeError, match=f"'mine'.*{text}"):
        compiled(X)
    jl.register_pass(replacing_by(np.add), name="mine")
    assert "add" in jl.trace(compiled, X).ir()


@pytest.mark.parametrize(
    "wrong", [{"name": "fusion"}, {"name": "strict"}, {"name": "two words"}, {"after": "fuson"}]
)
def test_a_bad_name_is_refused(wrong):
    with pytest.raises(ValueError, match=next(iter(wrong.values()))):
        jl.register_pass(crashes, **wrong)
