"""Turn work on `a[mask]` into one pass over the whole array, with no gathering of the selected elements."""

from __future__ import annotations

import numpy as np

from jitlens.ir import layout
from jitlens.ir.alias import Aliases, written_by
from jitlens.ir.builder import Builder, bind
from jitlens.ir.graph import Block, Const, Graph, Op, Trait, Value
from jitlens.ir.sizes import poly, same_shape
from jitlens.loops import forms
from jitlens.ops import elementwise, indexing, memory, reductions
from jitlens.passes.log import PassRecord

_MAX_DEPTH = 24


class _Unsuitable(Exception):
    pass


def run(graph: Graph, log: PassRecord) -> None:
    if not any(op.kind is indexing.NONZERO for op in graph.walk()):
        return
    aliases, builder = Aliases(graph), Builder(graph)
    mapping: dict[Value, Value] = {}
    with builder.opened():
        for block in graph.body.blocks():
            old, block.ops = block.ops, []
            for op in old:
                op.substitute(mapping)
                if not _rewrite(op, block, builder, aliases, mapping):
                    block.append(op)
                else:
                    log.rewrite(op, "runs over the whole array under the mask")


def _rewrite(op: Op, block: Block, builder: Builder, aliases: Aliases, mapping: dict[Value, Value]) -> bool:
    scatters = op.kind is indexing.SCATTER and op.attrs["passes"] == (None,) and op.attrs["ufunc"] is None
    sums = (
        op.kind is reductions.REDUCE
        and op.attrs["ufunc"] is np.add
        and op.operands[0].ndim == 1
        and not op.result.is_array
    )
    if not (scatters or sums):
        return False
    count = len(block.ops)
    builder.block, builder.location = block, op.location
    try:
        widener = _Widener(block, aliases)
        if scatters:
            widener.use(op.operands[2], op.operands[0])
            memory.assign(op.operands[0], widener.widen(op.operands[1]), widener.mask)
        else:
            terms = widener.widen(op.operands[0])
            if widener.mask is None:
                raise _Unsuitable
            chosen = elementwise.where(widener.mask, terms, terms.dtype.type(0))
            mapping[op.result] = reductions.reduce(np.add, chosen, dtype=op.result.dtype)
    except _Unsuitable:
        del block.ops[count:]
        return False
    return True


def _only_broadcasts(view: Op) -> bool:
    """The tracer prepares two selections for broadcasting before it is known that they are equally long."""
    source, starts, links = layout.view_parts(view)
    steps = [step.limits for _, _, step in links]
    return same_shape(source.shape, view.result.shape) and steps == [(0, 1)] and poly(starts[0]) == 0


class _Widener:
    """Rebuilds an expression on selected elements as the same expression on all elements."""

    def __init__(self, block: Block, aliases: Aliases) -> None:
        self.block, self.aliases = block, aliases
        self.mask: Value | None = None
        self._done: dict[Value, Value] = {}

    def use(self, positions: Value, array: Value) -> None:
        origin = positions.op
        if origin is None or origin.kind is not indexing.NONZERO or self.aliases.may_change(positions):
            raise _Unsuitable
        if self.mask not in (None, origin.operands[0]) or not same_shape(
            array.shape, origin.operands[0].shape
        ):
            raise _Unsuitable
        self.mask = origin.operands[0]
        self._require_unchanged(origin, self.mask)

    def _require_unchanged(self, since: Op, array: Value) -> None:
        if self.aliases.may_change(array):
            recent = self.block.ops[-200:]
            if since not in recent or any(
                self.aliases.may_alias(array, w)
                for op in recent[recent.index(since) :]
                for w in written_by(op)
            ):
                raise _Unsuitable

    def widen(self, value: Value, depth: int = 0) -> Value:
        if value.is_array and value not in self._done:
            if value.op is None or depth > _MAX_DEPTH or self.aliases.may_change(value):
                raise _Unsuitable
            self._done[value] = self._widen(value.op, depth + 1)
        return self._done.get(value, value)

    def _widen(self, op: Op, depth: int) -> Value:
        if layout.is_view(op.result) and _only_broadcasts(op):
            return self.widen(op.operands[0], depth)
        if op.kind is indexing.GATHER and op.attrs["passes"] == (None,):
            self.use(op.operands[1], op.operands[0])
            self._require_unchanged(op, op.operands[0])
            return op.operands[0]
        if (
            op.kind in (indexing.GATHER, indexing.ROLL)
            or not op.kind.has(Trait.ELEMENTWISE)
            or forms.is_library(op)
            or op.kind is memory.IOTA
        ):
            raise _Unsuitable
        operands = [self.widen(v, depth) for v in op.operands]
        if self.mask is None:
            raise _Unsuitable
        if op.kind is not memory.FILL:
            # Elements outside the mask must give no warning, so they compute with ones.
            dtypes = op.attrs.get("loop") or [v.dtype for v in operands]
            operands = [self._neutral(v, dtype) for v, dtype in zip(operands, dtypes)]
        return bind(op.kind, operands, [layout.fresh(op.result.dtype, self.mask.shape)], **op.attrs).result

    def _neutral(self, value: Value, dtype: np.dtype) -> Value:
        if not value.is_array and isinstance(value, Const) and 1e-18 < abs(value.value) < 1e18:
            return value
        value = memory.cast(value, dtype) if value.is_python else value
        return elementwise.where(self.mask, value, value.dtype.type(1))
