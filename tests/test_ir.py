"""The graph, its verifier and printer, the prover and the alias analysis."""

import itertools
import operator
import random

import numpy as np
import pytest

import jitlens as jl
from jitlens.ir import layout, printer
from jitlens.ir.alias import Aliases
from jitlens.ir.builder import Builder, as_value, bind
from jitlens.ir.graph import FLOAT, FOR, IF, INT, RETURN, Array, Graph, Op, Value, jump
from jitlens.ir.sizes import MAX_SIZE, at_most, fits_machine, poly
from jitlens.ir.verifier import InvalidGraph, verify
from jitlens.ops import numbers


def traced(function, *args):
    return jl.function(function, jit_compile=False).lower(*args).regions[0].traced.copy()


def first(graph, name):
    return next(op for op in graph.walk() if op.kind.name == name)


def clipped_sum(a, limit):
    total = 0.0
    for i in range(len(a)):
        if a[i] < limit:
            total += float(a[i])
    return a * total


def use_before_definition(graph):
    graph.body.ops.insert(0, graph.body.ops.pop(-2))


def use_outside_its_block(graph):
    first(graph, "multiply").operands[1] = first(graph, "load").result


def jump_to_a_sibling(graph):
    first(graph, "for").body.ops[-1].target = first(graph, "if")


def pass_an_integer_for_a_float(graph):
    first(graph, "for").operands[3] = as_value(0)


def branch_on_a_number(graph):
    first(graph, "if").operands[0] = as_value(1)


def count_in_floats(graph):
    first(graph, "for").operands[1] = as_value(1.5)


def retype(type):
    return lambda graph: setattr(first(graph, "multiply").result, "type", type)


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (use_before_definition, "undefined value"),
        (use_outside_its_block, "undefined value"),
        (jump_to_a_sibling, "does not enclose"),
        (pass_an_integer_for_a_float, "wrong type"),
        (branch_on_a_number, "needs a bool"),
        (count_in_floats, "not integers"),
        (lambda graph: first(graph, "for").body.ops[-1].operands.pop(), "wrong number"),
        (lambda graph: graph.body.ops.pop(), "one terminator"),
        (lambda graph: first(graph, "if").blocks[1].ops.clear(), "empty"),
        (lambda graph: setattr(first(graph, "load"), "parent", graph.body), "another block"),
        (lambda graph: setattr(first(graph, "load").result, "op", None), "another op"),
        (retype(Array(np.dtype(float), (4,), (1,))), "axis order"),
        (retype(Array(np.dtype(float), (4.0,), (0,))), "not an integer"),
        (retype(Array(np.dtype(float), (Value(INT),), (0,))), "undefined value"),
        (retype(FLOAT), "more axes"),
    ],
)
def test_the_verifier_rejects_a_damaged_graph(damage, message):
    graph = traced(clipped_sum, np.ones(4), 2.0)
    verify(graph)
    damage(graph)
    with pytest.raises(InvalidGraph, match=message):
        verify(graph)


def test_a_copy_is_equal_and_shares_no_ops():
    graph = traced(clipped_sum, np.ones(4), 2.0)
    copy = graph.copy()
    assert printer.to_text(copy) == printer.to_text(graph)
    assert [op.uid for op in copy.walk()] == [op.uid for op in graph.walk()]
    assert not set(copy.walk()) & set(graph.walk())


def test_the_printer_shows_names_types_slices_and_lines():
    def smooth(u, steps):
        for _ in range(steps):
            inner = u[1:-1, ::2] * 0.5
            u[:2, 1:4] = inner
        return u

    text = printer.to_text(traced(smooth, np.ones((4, 6), np.float32, order="F"), 3))
    line = smooth.__code__.co_firstlineno
    rows = [" ".join(row.split()) for row in text.splitlines()]
    assert rows[0] == "region smooth(%u: f32[4,6]{0,1}, %steps: int):"
    assert f"for %_ in range(0, %steps, 1): # line {line + 1}" in rows[1]
    assert rows[2:] == [
        f"%0: f32[2,3]{{0,1}} = view %u[1:3, ::2] # line {line + 2}",
        "%inner: f32[2,3]{0,1} = multiply %0, 0.5",
        f"%1: f32[2,3]{{0,1}} = view %u[:2, 1:4] # line {line + 3}",
        "assign %1, %inner",
        f"return %u # line {line + 4}",
    ]


def test_the_printer_labels_the_target_of_a_break():
    def halve(x):
        while x > 1:
            x /= 2
        return x

    text = printer.to_text(traced(halve, 9.0))
    assert "scope @0:" in text and "break @0 %x" in text and "loop carry(%x" in text


@pytest.mark.parametrize(
    ("array", "order", "dense", "unit"),
    [
        (np.ones((2, 3)), (0, 1), True, True),
        (np.ones((2, 3)).T, (1, 0), True, True),
        (np.ones((4, 5))[:, 1:], (0, 1), False, True),
        (np.ones((4, 6))[:, ::2], (0, 1), False, False),
        (np.ones((4, 6))[::-1], (0, 1), False, True),
        (np.ones((2, 3, 4)).transpose(1, 2, 0), (2, 0, 1), True, True),
        (np.ones((4, 6))[:, :1], (0, 1), False, False),
    ],
)
def test_the_layout_of_a_real_array(array, order, dense, unit):
    assert layout.type_of_array(array) == Array(array.dtype, array.shape, order, dense, unit)


@pytest.fixture
def builder():
    with Builder(Graph("test")).opened() as opened:
        yield opened


def integer(builder, limits=None):
    value = builder.graph.body.add_param(Value(INT))
    value.limits = limits
    return value


def loop_index(start, stop, step=1):
    return bind(FOR, [start, stop, step]).add_block().add_param(Value(INT))


def test_polynomials_see_through_arithmetic(builder):
    n, m = integer(builder), integer(builder)
    square = numbers.apply("mul", numbers.apply("add", n, m), numbers.apply("sub", n, m))
    assert poly(square) == poly(n) * n - poly(m) * m
    assert poly(n) + 3 - n == 3
    assert numbers.dim(poly(n) + m) is numbers.dim(poly(m) + n)


def test_an_unknown_size_equals_no_polynomial(builder):
    assert (poly(integer(builder)),) != (None,)


def test_proofs_about_loop_indices(builder):
    n = integer(builder, (0, MAX_SIZE))
    i = loop_index(1, n)
    j = loop_index(numbers.apply("sub", i, 1), -1, -1)
    assert at_most(1, i) and at_most(poly(i) + 1, n) and at_most(0, j) and at_most(poly(j) + 2, n)
    assert not at_most(2, i) and not at_most(poly(i) + 2, n) and not at_most(1, j)
    assert fits_machine(poly(i) * 1000 + j) and not fits_machine(poly(i) * j)
    assert not at_most(0, loop_index(0, n, integer(builder)))


_OPERATORS = {name: getattr(operator, name) for name in "add sub mul floordiv mod and_ rshift".split()}
_OPERATORS |= {"min": min, "max": max}


@pytest.mark.parametrize("seed", range(4))
def test_what_is_proved_holds_for_every_value(builder, seed):
    rng, proved = random.Random(seed), 0
    for _ in range(60):
        n, k = integer(builder, (0, 6)), integer(builder, (-3, 4))
        points = [(a, b, c) for a in range(7) for b in range(-3, 5) for c in range(b, a, 2)]
        known = list(zip((n, k, loop_index(k, n, 2)), zip(*points)))
        constants = [(c, [c] * len(points)) for c in (-2, 0, 1, 2, 3)]
        while len(known) < 9:
            name = rng.choice(list(_OPERATORS))
            (a, left), (b, right) = rng.choice(known), rng.choice(known + constants)
            try:
                values = list(map(_OPERATORS[name], left, right))
            except (ZeroDivisionError, ValueError):
                continue
            known.append((numbers.emit(name, INT, a, b), values))
        for (a, left), (b, right) in itertools.permutations(known + constants[1:3], 2):
            if at_most(a, b):
                proved += 1
                assert all(map(operator.le, left, right)), printer.to_text(builder.graph)
    assert proved > 1000


def test_a_proof_about_a_long_chain_gives_up(builder):
    x = integer(builder, (0, 99))
    for _ in range(400):
        x = numbers.emit("and_", INT, numbers.emit("rshift", INT, x, 1), x)
    assert not at_most(0, x)


def aliasing(function, *args):
    """The analysis of a function, and its arrays by name. A name stands for the first value that has it."""
    graph = traced(function, *args)
    values = [*graph.body.params, *(v for op in graph.walk() for v in op.defined())]
    return Aliases(graph), {v.name: v for v in reversed(values) if v.is_array}, graph


def test_views_share_memory_and_results_do_not():
    def f(a, b):
        row = a.T[1]
        twice = a * 2
        hidden = b + 1
        row[:] = hidden[0]
        return twice

    aliases, v, _ = aliasing(f, np.ones((3, 3)), np.ones((3, 3)))
    assert aliases.may_alias(v["row"], v["a"])
    assert not aliases.may_alias(v["twice"], v["a"]) and not aliases.may_alias(v["a"], v["b"])
    assert aliases.is_written(v["a"]) and not aliases.may_change(v["b"])
    assert aliases.escapes(v["twice"]) and aliases.is_private(v["hidden"])


def test_overlapping_arguments_alias():
    def f(a, b, c):
        a += b * c

    memory = np.ones(9)
    aliases, v, _ = aliasing(f, memory[:4], memory[1:5], np.ones(4))
    assert aliases.may_alias(v["a"], v["b"]) and aliases.may_alias(v["b"], v["a"])
    assert aliases.may_change(v["b"]) and not aliases.is_written(v["b"])
    assert not aliases.may_alias(v["a"], v["c"])


def test_buffers_that_a_loop_swaps_stay_apart():
    def swap(old, new, steps):
        for _ in range(steps):
            new[1:] = old[:-1]
            old, new = new, old

    def follow(old, new, steps):
        for _ in range(steps):
            new[1:] = old[:-1]
            old, new = new, new[::-1][::-1]

    for function, meet in ((swap, False), (follow, True)):
        aliases, v, graph = aliasing(function, np.ones(4), np.ones(4), 3)
        old, new = first(graph, "for").carried
        assert aliases.may_alias(old, new) == meet
        assert aliases.may_alias(old, v["new"]) or aliases.may_alias(new, v["new"])


def test_a_branch_may_give_either_array(builder):
    a, b, c = (builder.graph.body.add_param(Value(layout.fresh(np.dtype(float), [3]))) for _ in range(3))
    branch = bind(IF, [True], [a.type])
    for array in (a, b):
        branch.add_block().append(jump(branch, [array]))
    builder.append(Op(RETURN, branch.results))
    aliases = Aliases(builder.graph)
    assert [aliases.may_alias(branch.result, array) for array in (a, b, c)] == [True, True, False]
    assert [aliases.escapes(array) for array in (a, b, c)] == [True, True, False]
    assert not aliases.may_alias(a, b)
