"""Turn a loop over single elements, whose trips are independent, into array ops that get SIMD and threads."""

from __future__ import annotations

from itertools import product

import numpy as np

from jitlens.ir import access, layout
from jitlens.ir.access import Access, Counter
from jitlens.ir.alias import Aliases
from jitlens.ir.builder import Builder, bind
from jitlens.ir.graph import FOR, INT, Graph, Op, Trait, Value
from jitlens.ir.sizes import ZERO, Poly, at_most, poly
from jitlens.ops import elementwise, memory, numbers, views
from jitlens.passes.log import PassRecord

_SHORT, _MAX_OPS = 8, 200
_WIDE = (
    np.dtype(np.int64),
    np.dtype(np.float64),
)  # a Python int counts for the same in these as an int64 does


def run(graph: Graph, log: PassRecord) -> None:
    if not any(op.kind is memory.STORE for op in graph.walk()):
        return
    aliases = Aliases(graph)
    with Builder(graph).opened() as builder:
        for block in graph.body.blocks():
            old, block.ops, builder.block = block.ops, [], block
            for op in old:
                loop = _Loop(op) if _is_simple(op) else None
                obstacle = loop and loop.obstacle(aliases)
                if loop is None or obstacle:
                    block.append(op)
                    if obstacle:
                        log.decline(op, f"left as a scalar loop: {obstacle}")
                else:
                    loop.emit(builder)
                    log.rewrite(op, "the loop became array ops")


def _is_simple(op: Op) -> bool:
    """An innermost loop that only loads, computes and stores."""
    if op.kind is not FOR or op.carried or poly(op.operands[2]) != 1 or len(op.body.ops) > _MAX_OPS:
        return False
    *body, last = op.body.ops
    plain = all(
        o.kind in (memory.LOAD, memory.STORE) or o.kind.has(Trait.ELEMENTWISE) and not o.result.is_array
        for o in body
    )
    is_long = not at_most(poly(op.operands[1]) - op.operands[0], _SHORT)
    return plain and is_long and last.target is op and any(o.kind is memory.STORE for o in body)


def _position(op: Op) -> list[Value]:
    return op.operands[1 + (op.kind is memory.STORE) :]


class _Loop:
    def __init__(self, op: Op) -> None:
        self.op, self.index, self.body = op, op.body.params[0], op.body.ops[:-1]
        self.inside = {v for o in self.body for v in o.results}

    def _line(self, value: Value) -> tuple[int, Poly] | None:
        """The slope and the first value of an integer, if it changes by a constant on each trip."""
        slope, rest = poly(value).split(self.index)
        if slope.constant is None or not self.inside.isdisjoint(rest.symbols()):
            return None
        return slope.constant, rest + slope * self.op.operands[0]

    def obstacle(self, aliases: Aliases) -> str | None:
        if any(op.may_fail for op in self.body):
            return "it has a check that could not be proved"
        for op in self.body:
            if op.kind in (memory.LOAD, memory.STORE):
                lines = [self._line(v) for v in _position(op)]
                if None in lines or not any(line and line[0] for line in lines):
                    return "an index does not advance evenly"
            elif op.result.is_python:
                if op.result.type != INT or self._line(op.result) is None:
                    return "it computes with Python's own numbers"
            else:
                if self.index not in op.operands and self.inside.isdisjoint(op.operands):
                    return "it has work that could move out of it"
                pairs = zip(op.operands, op.attrs.get("loop", ()))
                if any(
                    v.is_python and (v is self.index or v in self.inside) and d not in _WIDE for v, d in pairs
                ):
                    return "its index is converted to a narrow type"
        return self._dependence(aliases)

    def _dependence(self, aliases: Aliases) -> str | None:
        # Only the distance between the bounds matters here, and nothing at all if it is negative.
        counter = Counter(poly(self.op.operands[1]) - self.op.operands[0])
        touched = {}
        for op in (op for op in self.body if op.kind in (memory.LOAD, memory.STORE)):
            lines = [line for v in _position(op) if (line := self._line(v))]
            index = tuple(counter.poly * slope + first for slope, first in lines)
            touched[op] = Access(*access.through_views(op.operands[0], index))
        stores = [op for op in touched if op.kind is memory.STORE]
        for store in stores:
            written = touched[store]
            steps = (
                i.split(counter)[0] * stride
                for i, stride in zip(written.index or (), layout.strides(written.base))
            )
            if sum(steps, ZERO) != written.base.dtype.itemsize:
                return "it does not write neighbouring elements"
        if any(
            access.interferes(touched[store], other, aliases)
            for store, other in product(stores, touched.values())
        ):
            return "a trip may need what another one wrote"
        return None

    def emit(self, builder: Builder) -> None:
        builder.location = self.op.location
        count = numbers.dim(numbers.trips(*self.op.operands[:3]))
        arrays: dict[Value, Value] = {}

        def wide(value: Value) -> Value:
            if (
                value not in arrays
                and (value is self.index or value in self.inside)
                and (line := self._line(value))
            ):
                steps = elementwise.apply(np.multiply, memory.iota(count), line[0])
                arrays[value] = elementwise.apply(np.add, steps, numbers.dim(line[1]))
            return arrays.get(value, value)

        for op in self.body:
            builder.location = op.location
            if op.kind in (memory.LOAD, memory.STORE):
                lines = [line for v in _position(op) if (line := self._line(v))]
                links = [(0, axis, slope) for axis, (slope, _) in enumerate(lines) if slope]
                view = views.view(op.operands[0], [first for _, first in lines], [count], links)
                if op.kind is memory.STORE:
                    memory.assign(view, wide(op.operands[1]))
                else:
                    arrays[op.result] = memory.cast(view, view.dtype)  # a later store may overwrite it
            elif not op.result.is_python:
                operands = [wide(v) for v in op.operands]
                arrays[op.result] = bind(
                    op.kind, operands, [layout.fresh(op.result.dtype, [count])], **op.attrs
                ).result
