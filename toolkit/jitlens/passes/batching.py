"""Runs all trips of a loop at once: each value that differs between trips gets a first axis with one entry for each.

That axis is the fastest in memory and the innermost in every kernel, so each trip keeps its own order of operations.
"""

from __future__ import annotations

import string
from collections.abc import Sequence
from typing import Any

import numpy as np

from jitlens.ir import access, layout, rewrite
from jitlens.ir.alias import Aliases
from jitlens.ir.builder import bind, current
from jitlens.ir.graph import BOOL, FOR, IF, INT, JUMP, Array, Block, Dim, Op, Trait, Value, jump
from jitlens.ir.sizes import Poly, at_most, poly, product
from jitlens.loops import forms
from jitlens.ops import elementwise, indexing, memory, numbers, reductions, views
from jitlens.passes import overlap
from jitlens.passes.lanes import Lanes

_WIDE = (
    np.dtype(np.int64),
    np.dtype(np.float64),
)  # a Python int counts for the same in these as an int64 does
_IN_A_ROW = 32  # terms that may be added one after the other, within the error of a pairwise sum
_TESTS: dict[str, np.ufunc] = {
    "py.lt": np.less,
    "py.le": np.less_equal,
    "py.gt": np.greater,
    "py.ge": np.greater_equal,
    "py.eq": np.equal,
    "py.ne": np.not_equal,
    "py.and_": np.logical_and,
    "py.or_": np.logical_or,
    "py.not_": np.logical_not,
}


def _position(op: Op) -> list[Value]:
    """Where a load, a store or a view starts."""
    first = 1 + (op.kind is memory.STORE)
    return op.operands[first : first + op.operands[0].ndim]


def _is_pairwise(op: Op) -> bool:
    """Whether NumPy adds the terms of this reduction pairwise, and has too many for any other way."""
    shape, axes = op.operands[0].shape, op.attrs["axes"]
    fastest = next((axis for axis in reversed(op.attrs["order"]) if shape[axis] != 1), None)
    is_rounded = op.attrs["ufunc"] is np.add and op.result.dtype.kind in "fc"
    return is_rounded and fastest in axes and not at_most(product(shape[axis] for axis in axes), _IN_A_ROW)


class Batch:
    """A `for` loop with a constant step, which carries nothing and whose trips do not meet in memory."""

    def __init__(self, loop: Op, aliases: Aliases) -> None:
        self.loop, self.index, self.aliases = loop, loop.body.params[0], aliases
        self.varying = {self.index}
        self.masked: set[Op] = set()  # the ops that run on some trips only
        count = 0
        while count != len(self.varying):
            count = len(self.varying)
            self._spread(loop.body, False)
        self._wide: dict[Value, Value] = {}
        self._lanes: Lanes | None = None
        self._count: Dim = 0

    def _spread(self, block: Block, masked: bool) -> None:
        for op in block.ops:
            if masked:
                self.masked.add(op)
            if op.kind is JUMP and op.target is not None:
                self._pass_on(op.operands, op.target)
            elif op.kind is FOR:
                self._pass_on(op.operands[3:], op)
            elif self._varies(op):
                self.varying.update(op.results)
            for inner in op.blocks:
                self._spread(inner, masked or op.kind is IF and op.operands[0] in self.varying)

    def _pass_on(self, values: Sequence[Value], target: Op) -> None:
        for value, slot, result in zip(values, target.slots, target.results):
            if value in self.varying:
                self.varying.update((slot, result))

    def _varies(self, op: Op) -> bool:
        if not self.varying.isdisjoint(op.operands):
            return True
        if op in self.masked and op.kind.has(Trait.ELEMENTWISE):  # it may warn, so it has to see the mask
            return not op.result.is_python
        is_new = not op.kind.has(Trait.VIEW)
        return any(v.is_array and is_new and self.aliases.is_written(v) for v in op.results)

    def line(self, value: Value) -> tuple[int, Poly] | None:
        """The change on each trip and the first value of an integer, if that change is a constant."""
        slope, rest = poly(value).split(self.index)
        if slope.constant is None or not self.varying.isdisjoint(rest.symbols()):
            return None
        start, _, step = map(poly, self.loop.operands[:3])
        return slope.constant * (step.constant or 0), rest + slope * start

    def obstacle(self) -> str | None:
        return next(filter(None, map(self._obstacle, self.loop.body.walk())), None)

    def _obstacle(self, op: Op) -> str | None:
        if op.may_fail:
            return "it has a check that could not be proved"
        if op.kind is JUMP:
            return None if op.parent and op.parent.owner is op.target else "it can end early"
        if op.kind.has(Trait.EFFECT | Trait.TERMINATOR):
            return "its effects have to come in order"
        if any(n in self.varying for v in op.defined() for n in v.shape):
            return "the length of an array changes from trip to trip"
        if op in self.masked and (
            op.kind is FOR or any(v.is_array for v in op.results) or access.is_kernel(op)
        ):
            return "only some trips take a branch with a loop in it"
        if op.blocks:
            if op.kind not in (IF, FOR) or not self.varying.isdisjoint(op.operands[: op.first_carried]):
                return "the length of an inner loop changes from trip to trip"
            plain = all(
                not v.is_array and (not v.is_python or v.type == BOOL) for v in self._varying(op.results)
            )
            return None if plain else "a branch or an inner loop hands on an array or a Python number"
        if op.results and op.result.is_python:
            return self._number_obstacle(op)
        return self._array_obstacle(op) if self._varies(op) else None

    def _varying(self, values: Sequence[Value]) -> list[Value]:
        return [value for value in values if value in self.varying]

    def _number_obstacle(self, op: Op) -> str | None:
        if op.result not in self.varying:
            fine = op not in self.masked or all(v.type in (INT, BOOL) for v in op.operands)
        elif op.result.type == INT:
            fine = self.line(op.result) is not None
        else:
            is_test = op.kind.name in _TESTS and all(v.type in (INT, BOOL) for v in op.operands)
            fine = op.result.type == BOOL and (is_test or op.kind.name == "py.bool")
        return None if fine else "it computes with Python's own numbers"

    def _array_obstacle(self, op: Op) -> str | None:
        if op.kind in (memory.LOAD, memory.STORE, views.VIEW):
            steps = op.operands[1 + op.operands[0].ndim :] if op.kind is views.VIEW else []
            even = None not in map(self.line, _position(op)) and not self._varying(steps)
            return None if even else "an index does not advance evenly"
        if op.kind is reductions.REDUCE and _is_pairwise(op):
            lengths = [op.operands[0].shape[axis] for axis in op.attrs["axes"]]
            return None if list(map(type, lengths)) == [int] else "a long sum has to be pairwise"
        if op.kind is memory.ASSIGN and overlap.is_left_to_numpy(op, self.aliases):
            return "an assignment overlaps its source"
        is_special = op.kind in (indexing.GATHER, indexing.ROLL, indexing.SCATTER, memory.IOTA) or (
            op.kind is elementwise.SCALAR_POWER
        )
        if is_special or not (
            op.kind.has(Trait.ELEMENTWISE) or access.is_kernel(op) or op.kind is memory.EMPTY
        ):
            return f"`{op.kind.name}` cannot run for all trips at once"
        if op in self.masked and forms.is_library(op):
            return f"only some trips need `{op.kind.name}`"
        pairs = zip(op.operands, op.attrs.get("loop", ()))
        if any(v.type == INT and v in self.varying and dtype not in _WIDE for v, dtype in pairs):
            return "its index is converted to a narrow type"
        return None

    def emit(self, count: Dim) -> None:
        """Append the array ops to the open block. They take over the loop's ops that are the same on each trip."""
        self._count = count
        rewrite.when(numbers.apply("gt", self._count, 0), lambda: self._block(self.loop.body))

    def _block(self, block: Block) -> list[Value]:
        """Gives the values that the block hands on."""
        builder = current()
        for op in block.ops[:-1]:
            builder.location = op.location
            if op.kind is IF and op.operands[0] in self.varying:
                self._both_arms(op)
            elif op.blocks:
                self._control(op)
            elif not self._varies(op):
                builder.block.append(op)
            elif (result := self._op(op)) is not None:
                self._wide[op.result], result.name = result, result.name or op.result.name
        return block.ops[-1].operands

    def _type(self, value: Value) -> Array:
        order = value.array.order if value.is_array else ()
        return layout.fresh(value.dtype, [self._count, *value.shape], [*(axis + 1 for axis in order), 0])

    def _operand(self, value: Value, ndim: int = 0) -> Value:
        """What stands for `value` in an op on `ndim` axes."""
        if value not in self.varying:
            return value
        if value.type == INT:
            slope, first = self.line(value) or (0, poly(0))
            steps = elementwise.apply(np.multiply, memory.iota(self._count), slope)
            wide = elementwise.apply(np.add, steps, numbers.dim(first))
        else:
            wide = self._wide[value]
        if ndim <= value.ndim:
            return wide
        return views.rearrange(wide, [0, *[None] * (ndim - value.ndim), *range(1, wide.ndim)])

    def _for_slot(self, value: Value, slot: Value) -> Value:
        if slot not in self.varying or value in self.varying:
            return self._operand(value)
        return memory.fill(self._type(slot), value)

    def _control(self, op: Op) -> None:
        """An inner loop, or a branch that all trips take alike, stays. What it hands on may become wide."""
        builder, slots = current(), list(op.slots)
        first = op.first_carried if op.kind is FOR else len(op.operands)
        op.operands[first:] = [self._for_slot(v, slot) for v, slot in zip(op.operands[first:], slots)]
        builder.block.append(op)
        for block in list(op.blocks):
            with builder.inside(Block(op)) as new:
                for param in block.params:
                    new.add_param(self._widened(param))
                passed = [self._for_slot(v, slot) for v, slot in zip(self._block(block), slots)]
                new.append(jump(op, passed))
            op.blocks[op.blocks.index(block)] = new
        results, op.results = op.results, []
        for result in results:
            op.add_result(self._widened(result))

    def _widened(self, value: Value) -> Value:
        if value in self.varying:
            self._wide[value] = Value(self._type(value), value.name)
        return self._wide.get(value, value)

    def _both_arms(self, op: Op) -> None:
        outer, test, arms = self._lanes, self._operand(op.operands[0]), []
        for block, taken in zip(op.blocks, (test, elementwise.apply(np.logical_not, test))):
            self._lanes = Lanes(elementwise.apply(np.logical_and, outer.mask, taken) if outer else taken)
            arms.append([self._operand(v) for v in self._block(block)])
        self._lanes = outer
        for result, a, b in zip(op.results, *arms):
            self._wide[result] = elementwise.where(test, a, b)

    def _view(self, op: Op) -> Value:
        source, shape = op.operands[0], op.result.shape if op.kind is views.VIEW else ()
        shift, lines = int(source in self.varying), [line for v in _position(op) if (line := self.line(v))]
        links: list[Any] = [(0, 0, 1)] * shift
        links += [(0, axis + shift, slope) for axis, (slope, _) in enumerate(lines) if slope]
        if op.kind is views.VIEW:
            links += [(axis + 1, other + shift, step) for axis, other, step in layout.view_parts(op)[2]]
        starts = [*[poly(0)] * shift, *(first for _, first in lines)]
        return views.view(self._operand(source), starts, [self._count, *shape], links)

    def _op(self, op: Op) -> Value | None:
        if op.kind is views.VIEW:
            return self._view(op)
        if op.kind is memory.LOAD:
            return memory.cast(self._view(op), op.result.dtype)  # a later store may overwrite it
        if op.kind is memory.STORE:
            memory.assign(
                self._view(op), self._operand(op.operands[1]), self._lanes.mask if self._lanes else None
            )
            return None
        if op.kind is memory.ASSIGN:
            memory.assign(*(self._operand(v, op.operands[0].ndim) for v in op.operands))
            return None
        if op.result.type == INT:
            return None
        if op.kind.has(Trait.REDUCTION):
            return self._reduce(op) if op.kind is reductions.REDUCE else self._contract(op)
        operands = [self._operand(v, op.result.ndim) for v in op.operands]
        if op.kind.name == "py.bool":
            return memory.as_dtype(operands[0], BOOL.dtype)
        if op.kind.name in _TESTS:
            return elementwise.apply(_TESTS[op.kind.name], *operands)
        if self._lanes:
            return self._lanes.compute(op, operands, self._type(op.result))
        return bind(op.kind, operands, [self._type(op.result)], **op.attrs).result

    def _reduce(self, op: Op) -> Value:
        terms, axes = self._operand(op.operands[0]), tuple(axis + 1 for axis in op.attrs["axes"])
        order = (*(axis + 1 for axis in op.attrs["order"]), 0)
        if _is_pairwise(op):
            terms = _partial_sums(terms, axes[0], op.result.dtype)
        attrs = op.attrs | {"axes": axes, "order": order}
        return bind(op.kind, [terms], [self._type(op.result)], **attrs).result

    def _contract(self, op: Op) -> Value:
        subscripts = op.attrs["subscripts"]
        own, (inputs, output) = min(set(string.ascii_letters) - set(subscripts)), subscripts.split("->")
        labels = [own * (v in self.varying) + term for v, term in zip(op.operands, inputs.split(","))]
        result = reductions.contract([self._operand(v) for v in op.operands], labels, output + own)
        return views.rearrange(result, [len(output), *range(len(output))]) if output else result


def _partial_sums(terms: Value, axis: int, dtype: np.dtype) -> Value:
    """Add up runs of terms along `axis`, and runs of those sums, until few are left."""

    def part(array: Value, start: int, count: int, run: int = 0) -> Value:
        shape, links = list(array.shape), [(k, k, run if k == axis and run else 1) for k in range(array.ndim)]
        shape[axis] = count
        starts = [start * (k == axis) for k in range(array.ndim)]
        return views.view(
            array, starts, shape + [run] * bool(run), links + [(array.ndim, axis, 1)] * bool(run)
        )

    while (length := poly(terms.shape[axis]).constant or 0) > _IN_A_ROW:
        runs, rest = divmod(length, _IN_A_ROW)
        shape = [runs + bool(rest) if k == axis else n for k, n in enumerate(terms.shape)]
        sums = memory.empty(layout.fresh(dtype, shape, terms.array.order))
        whole = reductions.reduce(np.add, part(terms, 0, runs, _IN_A_ROW), [terms.ndim], dtype)
        memory.assign(part(sums, 0, runs), whole)
        if rest:
            last = reductions.reduce(np.add, part(terms, length - rest, rest), [axis], dtype, keepdims=True)
            memory.assign(part(sums, runs, 1), last)
        terms = sums
    return terms
