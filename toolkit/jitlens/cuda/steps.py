"""The steps that launch no kernel of ours: views, matrix products, calls, and the ways out of a region."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import nullcontext
from functools import partial
from typing import Any

from jitlens.cuda.memory import Span, packed
from jitlens.cuda.run import RUN, Run
from jitlens.ir import layout, template
from jitlens.ir.alias import Aliases
from jitlens.ir.graph import Const, Graph, Op, OpDef, Trait, Value
from jitlens.ops import effects, memory, reductions

EXPECT = OpDef("expect", Trait.NONE, lambda op, run, holds: None if holds else run.give_up())
_LOOK_UP = OpDef("look_up", Trait.ELEMENTWISE, lambda op, run, *index: run.look_up(op.attrs["table"], index))


def read_tables_on_host(graph: Graph, aliases: Aliases) -> None:
    """A loop takes single elements of an input that nothing writes from a host copy, and so never waits for them."""
    for op in graph.walk():
        if (
            op.kind is memory.LOAD
            and (table := op.operands[0]).owner is None
            and not aliases.may_change(table)
        ):
            if isinstance(table, Const) or any(outer.kind.has(Trait.LOOP) for outer in op.ancestors()):
                op.kind, op.operands[0], op.attrs["table"] = _LOOK_UP, RUN, table


def _shape(run: Run, value: Value) -> tuple[int, ...]:
    return tuple([run.values[length] for length in value.shape])


def _view(op: Op, run: Run) -> Span:
    (array, starts, links), values, shape = layout.view_parts(op), run.values, _shape(run, op.result)
    source, strides = values[array], [0] * len(shape)
    for axis, source_axis, step in links:
        strides[axis] += source.strides[source_axis] * (
            values[step] if shape[axis] > 1 else 1
        )  # it may be huge
    offset = sum(values[start] * stride for start, stride in zip(starts, source.strides))
    return source.view(offset, shape, tuple(strides))


def _reshape(op: Op, run: Run) -> Span:
    source, shape = run.values[op.operands[0]], _shape(run, op.result)
    return source.view(0, shape, packed(shape, range(len(shape)), source.dtype.itemsize)[0])


def _part(op: Op, run: Run) -> Span:
    source, dtype = run.values[op.operands[0]], op.result.dtype
    return source.view(dtype.itemsize * (op.kind.name == "view_imag"), source.shape, source.strides, dtype)


def _empty(op: Op, run: Run) -> Span:
    shape, dtype = _shape(run, op.result), op.result.dtype
    strides, size = packed(shape, op.result.array.order, dtype.itemsize)
    return run.allocate(size, shape, strides, dtype)


def _matmul(op: Op, run: Run) -> Span:
    """CuPy calls cuBLAS, and does not allow that while a graph is being captured."""
    result = _empty(op, run)
    a, b = (run.values[v].to_cupy(run.cupy) for v in op.operands)
    with run.timed("a matrix product, by cuBLAS", op):
        if 0 not in result.shape:
            run.cupy.matmul(a, b, out=result.to_cupy(run.cupy))
    return result


def _call(op: Op, _: Op, run: Run) -> None:
    """A function that takes CuPy arrays. It runs on the stream of the kernels around it."""
    run.settle()
    with run.timed(op.attrs["name"], op) if any(v.is_array for v in op.results) else nullcontext():
        result = op.attrs["function"](*(run.to_caller(v, run.values[v]) for v in op.operands))
    for value, item in zip(op.results, [result] if len(op.results) == 1 else result or ()):
        run.values[value] = Span.of(item) if value.is_array else item


_MAKERS = {"view": _view, "reshape": _reshape, "view_real": _part, "view_imag": _part, "empty": _empty}


def for_arrays(op: Op) -> Callable[[Op, Run], None] | None:
    """The action for an op that takes or gives arrays, unless NumPy has to run it."""
    if op.kind.name == "custom_call":
        return partial(_call, op) if "on_device" in op.attrs else None
    make = _matmul if op.kind is reductions.MATMUL else _MAKERS.get(op.kind.name)
    return make and (lambda _, run: run.values.__setitem__(op.result, make(op, run)))


def failing(op: Op) -> Op:
    """A check or `raise` whose error gets host copies of its details."""
    condition, details = op.operands[: op.kind is effects.CHECK], op.operands[op.kind is effects.CHECK :]

    def error(run: Run, *items: Any) -> Any:
        return op.attrs["error"](*map(run.to_numpy, details, items))

    return Op(op.kind, [*condition, RUN, *details], (), {"error": error}, op.location)


def returning(op: Op) -> Op:
    def make(items: tuple[Any, ...]) -> Any:
        run, *results = items
        run.settle()
        return template.fill(op.attrs["template"], list(map(run.to_caller, op.operands, results)))

    leaves = tuple(map(template.Leaf, range(len(op.operands) + 1)))
    return Op(op.kind, [RUN, *op.operands], (), {"template": template.Group(leaves, make)}, op.location)
