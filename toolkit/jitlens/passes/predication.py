"""Turn work on `a[mask]` into one pass over the whole array, with no gathering of the selected elements."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from jitlens.ir import layout, pins, rewrite
from jitlens.ir.alias import Aliases, written_by
from jitlens.ir.builder import current
from jitlens.ir.graph import BOOL, Graph, Op, Trait, Value, copy_op
from jitlens.ir.sizes import poly, product, same, same_shape
from jitlens.loops import schedule
from jitlens.ops import elementwise, indexing, memory, numbers, reductions, views
from jitlens.passes.lanes import Lanes
from jitlens.passes.log import PassRecord

_MAX_OPS, _RECENT = 80, 200
_COSTLY = 30  # work for each element, from which it matters how many are selected
_ANY_DTYPE = (np.add, np.multiply, np.logical_and, np.logical_or)


class _Unsuitable(Exception):
    pass


def run(graph: Graph, log: PassRecord) -> None:
    if not any(op.kind is indexing.NONZERO for op in graph.walk()):
        return
    aliases, users = Aliases(graph), rewrite.users_of(graph)

    def edit(op: Op) -> list[Value] | None:
        if not _may_end_a_selection(op):
            return None
        try:
            selection = _Selection(op, aliases)
        except _Unsuitable:
            return None
        if selection.cost < _COSTLY:
            log.rewrite(op, "runs over the whole array under the mask")
            return selection.everywhere()
        own = {op, *selection.ops}
        if any(
            not own.issuperset(users.get(o.result, ()))
            for o in selection.ops
            if o.kind is not indexing.GATHER
        ):
            log.decline(op, "the selected elements stay gathered: other ops need the same costly results")
            return None
        log.rewrite(op, "runs over the whole array under the mask, if that selects most elements")
        return rewrite.either(
            selection.is_dense(), [v.type for v in op.results], selection.everywhere, selection.gathered
        )

    rewrite.replace_ops(graph, edit)


def _may_end_a_selection(op: Op) -> bool:
    if op.kind is indexing.SCATTER:
        return op.attrs["ufunc"] is None and op.operands[1].ndim == 1
    if not op.kind.has(Trait.REDUCTION) or any(v.ndim != 1 for v in op.operands):
        return False
    if op.kind is reductions.CONTRACT:
        return not op.result.is_array and len(op.attrs["axes"]) == 1
    # Regrouping would change a product of floats.
    return op.attrs["axes"] == (0,) and not (
        op.attrs["ufunc"] is np.multiply and op.result.dtype.kind in "fc"
    )


def _only_broadcasts(view: Op) -> bool:
    """The tracer prepares two selections for broadcasting before it is known that they are equally long."""
    source, starts, links = layout.view_parts(view)
    steps = [poly(step) == 1 or step.limits == (0, 1) for _, _, step in links]
    return same_shape(source.shape, view.result.shape) and steps == [True] and poly(starts[0]) == 0


def _unflattened(array: Value) -> Value:
    return array.op.operands[0] if array.op is not None and array.op.kind is views.RESHAPE else array


class _Selection:
    """An expression on the elements that one mask selects, which ends in a reduction or is assigned to them."""

    mask: Value
    count: Value
    cost: int

    def __init__(self, last: Op, aliases: Aliases) -> None:
        self.last, self.aliases, self.recent = last, aliases, current().block.ops[-_RECENT:]
        self.nonzero: Op | None = None
        self.ops: dict[Op, None] = {}  # in order
        self.arrays: dict[Op, Value] = {}  # the whole array behind each gather and scatter
        if last.kind is reductions.REDUCE and last.attrs["ufunc"] not in _ANY_DTYPE:
            if last.operands[0].dtype != last.result.dtype:
                raise _Unsuitable  # the identity would be that of another dtype
        if last.kind is indexing.SCATTER:
            self._pick(last, last.operands[2:])
        for value in last.operands[1:2] if last.kind is indexing.SCATTER else last.operands:
            if self._is_single(value):
                raise _Unsuitable
            self._visit(value)
        if self.nonzero is None or any(pins.wish(op) != pins.wish(last) for op in self.ops):
            raise _Unsuitable
        self.flat, self.count = self.nonzero.operands
        self.mask = _unflattened(self.flat)
        for array in self.arrays.values():
            if not same_shape(_unflattened(array).shape, self.mask.shape):
                self.mask = self.flat
        if not all(same_shape(self._whole(op).shape, self.mask.shape) for op in self.arrays):
            raise _Unsuitable
        self._require_unchanged(self.nonzero, self.flat)
        self.cost = sum(schedule.weight(op) for op in self.ops if op.kind is not indexing.GATHER)

    def _whole(self, op: Op) -> Value:
        array = self.arrays[op]
        return array if same_shape(array.shape, self.mask.shape) else _unflattened(array)

    @staticmethod
    def _is_single(value: Value) -> bool:
        return all(n == 1 for n in value.shape)

    def _pick(self, op: Op, indices: Sequence[Value]) -> None:
        array = self.arrays[op] = op.operands[0]
        nonzero = self._origin(indices, array)
        if len(indices) != array.ndim or nonzero.kind is not indexing.NONZERO:
            raise _Unsuitable
        if self.nonzero not in (None, nonzero) or self.aliases.may_change(nonzero.result):
            raise _Unsuitable
        self.nonzero = nonzero

    def _origin(self, indices: Sequence[Value], array: Value) -> Op:
        """The op that gives the flat positions, of which `indices` are the coordinates in `array`."""
        flat = indices[0].op
        for index, length in zip(indices[1:], array.shape[1:]):
            if flat is None or index.op is None or any(map(self.aliases.may_change, (index, flat.result))):
                raise _Unsuitable
            names = flat.kind.name, index.op.kind.name
            if names != ("floor_divide", "remainder") or flat.operands[0] is not index.op.operands[0]:
                raise _Unsuitable
            if not all(op.operands[1].is_python and same(op.operands[1], length) for op in (flat, index.op)):
                raise _Unsuitable
            flat = flat.operands[0].op
        if flat is None:
            raise _Unsuitable
        return flat

    def _require_unchanged(self, since: Op, array: Value) -> None:
        if self.aliases.may_change(array):
            if since not in self.recent:
                raise _Unsuitable
            later = self.recent[self.recent.index(since) :]
            if any(self.aliases.may_alias(array, written) for op in later for written in written_by(op)):
                raise _Unsuitable

    def _visit(self, value: Value, depth: int = 0) -> None:
        op = value.op
        if op is None or self.aliases.may_change(value) or depth + len(self.ops) > _MAX_OPS:
            raise _Unsuitable
        if op in self.ops:
            return
        if layout.is_view(value) and _only_broadcasts(op):
            self._visit(op.operands[0], depth + 1)
        elif op.kind is indexing.GATHER:
            self._pick(op, op.operands[1:])
            self._require_unchanged(op, op.operands[0])
        elif not op.kind.has(Trait.ELEMENTWISE) or op.kind in (indexing.ROLL, memory.IOTA):
            raise _Unsuitable
        else:
            for operand in op.operands:
                if not self._is_single(operand):
                    self._visit(operand, depth + 1)
                elif operand.is_array:
                    self._require_unchanged(op, operand)
        if self.nonzero is not None and not same_shape(value.shape, self.nonzero.result.shape):
            raise _Unsuitable
        self.ops[op] = None

    def is_dense(self) -> Value:
        return numbers.emit(
            "gt", BOOL, self.count, numbers.dim(numbers.floor_divide(product(self.mask.shape) * 2, 3))
        )

    def gathered(self) -> list[Value]:
        """The ops as they were, gathered in one place."""
        assert self.nonzero is not None
        mapping: dict[Value, Value] = {}
        for op in (self.nonzero, *self.ops, self.last):
            copy = current().block.append(copy_op(op, mapping, {}))
        return copy.results

    def everywhere(self) -> list[Value]:
        lanes, last, wide = Lanes(self.mask), self.last, dict[Value, Value]()
        for op in self.ops:
            operands = [wide.get(v, v) for v in op.operands]
            if op.kind is indexing.GATHER:
                wide[op.result] = self._whole(op)
            elif op.kind is views.VIEW:
                wide[op.result] = operands[0]
            else:
                type = layout.fresh(op.result.dtype, self.mask.shape, self.mask.array.order)
                wide[op.result] = lanes.compute(op, operands, type)
        if last.kind is indexing.SCATTER:
            memory.assign(self._whole(last), wide[last.operands[1]], self.mask)
            return []
        ufunc, dtype = last.attrs.get("ufunc", np.add), last.result.dtype
        terms = [
            elementwise.where(self.mask, wide[v], reductions.identity(ufunc, v.dtype)) for v in last.operands
        ]
        if last.kind is reductions.CONTRACT:
            axes = "abcdefghijklmnopqrstuvwxyz"[: self.mask.ndim]
            return [reductions.contract(terms, [axes] * len(terms), "")]
        total = reductions.reduce(ufunc, terms[0], dtype=dtype, may_be_empty=True)
        return [memory.fill(last.result.array, total) if last.result.is_array else total]
