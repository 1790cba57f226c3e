"""Turns a kernel op into loop nests with addresses."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import reduce
from typing import Any

import numpy as np

from jitlens.ir import access, layout
from jitlens.ir.access import Counter, Index, Wrap
from jitlens.ir.graph import FUSED, Const, Op, Trait, Value
from jitlens.ir.sizes import ZERO, Poly, poly, product
from jitlens.loops import expr, forms, schedule
from jitlens.loops.expr import I64, Expr, Number
from jitlens.loops.schedule import Sharing
from jitlens.ops import indexing, memory


@dataclass(eq=False)
class Loop:
    extent: Poly
    reduced: bool = False


@dataclass(eq=False)
class Address:
    """`offset + sum(step * counter)`, in bytes from the start of `base`. With no base it is a plain number."""

    base: Any
    offset: Poly
    steps: dict[Loop, Poly]
    dtype: np.dtype = I64
    wraps: dict[Address, Poly] = field(default_factory=dict)  # what to add where those numbers are negative

    def step(self, loop: Loop) -> Poly:
        return self.steps.get(loop, ZERO)


@dataclass(eq=False)
class Nest:
    """Loops that store `value` at `target`, or combine it with what is there by `ufunc`.

    With `inputs`, the innermost loop is instead one call of NumPy's loop for `op`.
    """

    op: Op
    loops: list[Loop]
    target: Address
    value: Number | None = None
    factor: Number | None = None  # in a sum of products, what `value` is multiplied by
    ufunc: np.ufunc | None = None
    scatter: Expr | None = None  # a further offset of the target
    inputs: list[Address | Number] = field(default_factory=list)
    addresses: list[Address] = field(default_factory=list)
    split: Loop | None = None  # the loop that is cut into blocks
    scale: list[Poly] = field(default_factory=list)  # how many of its trips make one row of the kernel
    sharing: Sharing = Sharing.SERIAL


@dataclass(eq=False)
class Kernel:
    op: Op
    nests: list[Nest]
    rows: Poly
    results: list[Value]  # the values inside the op that become its results
    scratch: dict[Any, Poly]  # buffers that hold one block, with their bytes per row

    @property
    def row_work(self) -> Poly:
        """The elements of one row, in the nest with the most."""
        sizes = [
            product([*n.scale, *(loop.extent for loop in n.loops if loop is not n.split)]) for n in self.nests
        ]
        return max(sizes, key=access.estimate)


def scalar(value: Value) -> Number:
    if isinstance(value, Const):
        return expr.constant(value.value, value.dtype)
    return expr.from_parts(
        Expr("scalar", d, (), (value, at)) for at, d in enumerate(expr.part_dtypes(value.dtype))
    )


def load(address: Address, extra: Expr | None = None) -> Number:
    args = () if extra is None else (extra,)
    return expr.from_parts(
        Expr("load", d, args, (address, at)) for at, d in enumerate(expr.part_dtypes(address.dtype))
    )


def nests_of(op: Op) -> tuple[list[Nest], list[Value]]:
    """A kernel's nests with one loop for each axis, and the values inside it that become its results."""
    roots = schedule.roots_of(op)
    results = op.body.ops[-1].operands if op.kind is FUSED else op.results
    inlined = {o for o in op.walk() if access.is_kernel(o) and o not in roots}
    strides: dict[Any, list[Poly]] = {}
    nests = [nest for root in roots for nest in _NestBuilder(root, inlined, results, strides).build()]
    return nests, list(results)


def lower(op: Op) -> Kernel:
    nests, results = nests_of(op)
    for nest in nests:
        collapse(nest)
    first = nests[0]
    rows = poly(1) if first.split is None else first.split.extent
    while first.sharing is not Sharing.COLUMNS and all(
        nest.scale and nest.scale[0] == first.scale[0] for nest in nests
    ):
        rows *= first.scale[0]
        for nest in nests:
            del nest.scale[0]
    scratch = {}
    for nest in nests:
        if nest.op.results and nest.target.base not in results and nest.target.base not in scratch:
            per_row = product(
                [*nest.scale, *(x.extent for x in nest.loops if x is not nest.split and not x.reduced)]
            )
            scratch[nest.target.base] = per_row * nest.target.dtype.itemsize
    return Kernel(op, nests, rows, results, scratch)


def collapse(nest: Nest) -> None:
    """Merge neighbouring loops wherever all addresses run on without a gap."""
    at = 0
    while at + 1 < len(nest.loops):
        outer, inner = nest.loops[at : at + 2]
        seamless = all(a.step(outer) == a.step(inner) * inner.extent for a in nest.addresses)
        if not seamless or outer.reduced != inner.reduced or inner is nest.split:
            at += 1
            continue
        for address in nest.addresses:
            address.steps[outer] = address.steps.pop(inner, ZERO)
        if outer is nest.split:
            nest.scale.append(inner.extent)
        else:
            outer.extent *= inner.extent
        del nest.loops[at + 1]


class _NestBuilder:
    def __init__(
        self, root: Op, inlined: set[Op], results: Sequence[Value], scratch: dict[Any, list[Poly]]
    ) -> None:
        self.root, self.inlined, self.scratch = root, inlined, scratch
        self.rows = schedule.rows_of(root)
        if root.results and root.result not in results:
            self._lay_out(root.result, root.result.dtype)
        self._start()

    def _start(self) -> None:
        self.loops = {counter: Loop(poly(counter.extent), counter.reduced) for counter in self.rows.loops}
        self.addresses: list[Address] = []
        self._wraps: dict[Wrap, Address] = {}
        self._elements: dict[tuple[Value, Index], Number] = {}

    def _lay_out(self, key: Any, dtype: np.dtype) -> None:
        """A scratch buffer shaped like the root's result, with the rows outermost."""
        index, type = access.write(self.root, self.rows.counters).index or (), self.root.result.array
        row = self.rows.counter.poly if self.rows.counter else None
        self.scratch[key] = layout.dense_strides(
            dtype, type.shape, sorted(type.order, key=lambda axis: index[axis] != row)
        )

    def build(self) -> list[Nest]:
        root, index = self.root, self.rows.index
        if root.kind is indexing.SCATTER:
            target, extra = self._picked(root, root.operands[2:], index)
            return [
                self._nest(
                    target,
                    value=self._element(root.operands[1], index),
                    ufunc=root.attrs["ufunc"],
                    scatter=extra,
                )
            ]
        written = access.write(root, self.rows.counters)
        assert written.index is not None
        if forms.is_library(root):
            return self._library_call(written.index)
        target = self._address(written.base, written.index)
        if root.kind is memory.ASSIGN:
            value, *mask = (self._element(v, access.broadcast(v, index)) for v in root.operands[1:])
            if (
                mask and value.dtype != target.dtype
            ):  # convert only what is selected, which is all that may warn
                value = expr.select(expr.parts(mask[0])[0], value, expr.constant(0, value.dtype))
            value = expr.convert(value, target.dtype)
            return [
                self._nest(
                    target, value=expr.select(expr.parts(mask[0])[0], value, load(target)) if mask else value
                )
            ]
        if root.kind.has(Trait.REDUCTION) and not access.is_unrolled(root):
            *others, last = self._term(root, index)
            factor = reduce(lambda a, b: forms.combine(np.multiply, a, b), others) if others else None
            return [self._nest(target, value=last, factor=factor, ufunc=root.attrs.get("ufunc", np.add))]
        return [self._nest(target, value=self._compute(root, index))]

    def _nest(self, target: Address, **fields: Any) -> Nest:
        split = self.loops[self.rows.counter] if self.rows.counter else None
        nest = Nest(
            self.root,
            list(self.loops.values()),
            target,
            addresses=self.addresses,
            split=split,
            sharing=self.rows.sharing,
            **fields,
        )
        return nest

    def _library_call(self, index: Index) -> list[Nest]:
        """NumPy's loop converts nothing, so an operand of another dtype is converted into scratch first."""
        root, nests = self.root, []
        sources: list[tuple[Any, Index, np.dtype] | None] = []
        for at, (value, dtype) in enumerate(zip(root.operands, root.attrs["loop"])):
            sources.append(
                (*access.through_views(value, access.broadcast(value, index)), dtype)
                if value.is_array
                else None
            )
            if value.is_array and value.dtype != dtype:
                self._lay_out((root, at), dtype)
                converted = expr.convert(self._element(value, access.broadcast(value, index)), dtype)
                nests.append(self._nest(self._address((root, at), index, dtype), value=converted))
                sources[-1] = (root, at), index, dtype
                self._start()
        numbers = forms.loop_operands(
            root, [expr.const(0, I64) if v.is_array else scalar(v) for v in root.operands]
        )
        inputs = [
            number if source is None else self._address(*source) for source, number in zip(sources, numbers)
        ]
        return [*nests, self._nest(self._address(root.result, index), inputs=inputs)]

    def _affine(self, base: Any, position: Poly, dtype: np.dtype) -> Address:
        steps, wraps = {}, {}
        for wrap in sorted((s for s in position.symbols() if isinstance(s, Wrap)), key=lambda s: s.id):
            if wrap not in self._wraps:
                self._wraps[wrap] = self._affine(None, wrap.position, I64)
            wraps[self._wraps[wrap]], position = position.split(wrap)
        for counter in position.symbols():
            if isinstance(counter, Counter):
                steps[self.loops[counter]], position = position.split(counter)
        self.addresses.append(Address(base, position, steps, dtype, wraps))
        return self.addresses[-1]

    def _strides(self, base: Any) -> list[Poly]:
        return self.scratch[base] if base in self.scratch else layout.strides(base) if base.is_array else []

    def _address(self, base: Any, index: Index, dtype: np.dtype | None = None) -> Address:
        position = sum((i * stride for i, stride in zip(index, self._strides(base))), ZERO)
        return self._affine(base, position, base.dtype if dtype is None else dtype)

    def _number(self, position: Poly) -> Expr:
        if position.constant is not None:
            return expr.const(position.constant, I64)
        return Expr("position", I64, (), self._affine(None, position, I64))

    def _picked(self, op: Op, indices: Sequence[Value], index: Index) -> tuple[Address, Expr]:
        """Where a gather or scatter goes: the part that the loops decide, and the offset that its indices add."""
        array, passes = op.operands[0], op.attrs["passes"]
        address = self._address(
            *access.through_views(array, tuple(ZERO if axis is None else index[axis] for axis in passes))
        )
        offsets = []
        for axis, value in zip((a for a, passed in enumerate(passes) if passed is None), indices):
            at = expr.convert(self._element(value, access.broadcast(value, index)), I64)
            if value.is_array and value.dtype.kind == "i" or value.dtype.itemsize == 8:
                at = expr.select(at < 0, at + self._number(poly(array.shape[axis])), at)
            offsets.append(at * self._number(layout.strides(array)[axis]))
        return address, reduce(Expr.__add__, offsets)

    def _element(self, value: Value, index: Index) -> Number:
        key = access.through_views(value, index) if value.is_array else (value, ())
        if key not in self._elements:
            base, at = key
            if base.op is not None and base.op in self.inlined:
                self._elements[key] = expr.claim(self._compute(base.op, at), base.op)
            else:
                self._elements[key] = load(self._address(base, at)) if base.is_array else scalar(base)
        return self._elements[key]

    def _term(self, op: Op, point: Index) -> list[Number]:
        return [expr.convert(self._element(*read), op.result.dtype) for read in access.term_reads(op, point)]

    def _compute(self, op: Op, index: Index) -> Number:
        if op.kind is memory.IOTA:
            return self._number(index[0])
        if op.kind is indexing.ROLL:
            [(array, at)] = access.operand_reads(op, index)
            return self._element(array, at or ())
        if op.kind is indexing.GATHER:
            return load(*self._picked(op, op.operands[1:], index))
        if not op.kind.has(Trait.REDUCTION):
            return forms.expand(op, [self._element(v, access.broadcast(v, index)) for v in op.operands])
        ufunc = op.attrs.get("ufunc", np.add)
        total = forms.identity(ufunc, op.result.dtype)
        for point in access.unrolled_terms(op, index):
            *others, last = self._term(op, point)
            if others:
                total = forms.multiply_add(
                    reduce(lambda a, b: forms.combine(np.multiply, a, b), others), last, total
                )
            else:
                total = forms.combine(ufunc, total, last)
        return total
