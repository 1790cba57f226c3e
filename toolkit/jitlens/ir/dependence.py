"""Whether the trips of a loop meet in memory."""

from __future__ import annotations

from collections.abc import Container
from dataclasses import dataclass, field
from typing import Any

from jitlens.ir import access, layout
from jitlens.ir.access import Access, Counter, Index
from jitlens.ir.alias import Aliases, storage
from jitlens.ir.graph import FOR, FUSED, Op, Trait, Value
from jitlens.ir.sizes import ZERO, Poly, at_most, poly


@dataclass
class Touch:
    """One op's use of one array."""

    op: Op
    access: Access
    writes: bool = False
    counters: list[Counter] = field(default_factory=list)  # by axis of a kernel's domain
    loops: list[Counter] = field(default_factory=list)  # the same in loop order

    def step(self, symbol: Any) -> Poly | None:
        """By how many bytes the address advances with `symbol`."""
        if self.access.index is None:
            return None
        pairs = zip(self.access.index, layout.strides(self.access.base))
        return sum((index.split(symbol)[0] * stride for index, stride in pairs), ZERO)


def touches(op: Op) -> list[Touch]:
    """What `op` itself reads and writes, leaving its blocks aside."""
    if op.kind.name in ("load", "store"):
        writes = op.kind.has(Trait.WRITES)
        index = tuple(map(poly, op.operands[1 + writes :]))
        return [Touch(op, Access(*access.through_views(op.operands[0], index)), writes)]
    if access.is_kernel(op):
        made, loops = access.counters(op)
        read = access.reads(op, tuple(c.poly for c in made), ())
        found = [Touch(op, a, False, made, loops) for a in read]
        written = access.write(op, made)
        return [*found, Touch(op, written, True, made, loops)] if written.base.is_array else found
    if op.kind.has(Trait.VIEW | Trait.CONTROL | Trait.TERMINATOR) or op.kind.name in ("free", "publish"):
        return []
    return [
        Touch(op, Access(access.base_of(v), None), op.kind.has(Trait.WRITES) and not at)
        for at, v in enumerate(op.operands)
        if v.is_array
    ]


def may_overlap(a: Value, b: Value, aliases: Aliases) -> bool:
    """Whether two arrays may have an element in common."""
    if not aliases.may_alias(a, b):
        return False
    (base, index), (other_base, other) = (
        access.through_views(v, tuple(Counter(n).poly for n in v.shape)) for v in (a, b)
    )
    return base is not other_base or not any(map(access.apart, index, other))


def defined_in(loop: Op) -> set[Value]:
    return {*loop.body.params, *(v for op in loop.body.walk() for v in op.defined())}


def meeting_place(loop: Op, aliases: Aliases) -> Value | None:
    """An array from outside a `for` loop that one trip may write where another reads or writes it.

    Values that the loop carries are for the caller to consider.
    """
    inside = defined_in(loop)
    found = [touch for op in loop.body.walk() for touch in touches(op)]
    shared = [touch for touch in found if not _is_new(storage(touch.access.base), inside)]
    accesses = list(dict.fromkeys(touch.access for touch in shared))
    for written in dict.fromkeys(touch.access for touch in shared if touch.writes):
        for other in accesses:
            if aliases.may_alias(written.base, other.base) and not _kept_apart(written, other, loop, inside):
                return written.base
    return None


def _is_new(array: Value, inside: set[Value]) -> bool:
    """Whether each trip makes this array afresh. What a branch or an inner loop hands on may be an older one."""
    return array in inside and array.op is not None and (not array.op.blocks or array.op.kind is FUSED)


def _kept_apart(a: Access, b: Access, loop: Op, inside: set[Value]) -> bool:
    if a.base is not b.base or a.base in inside or a.index is None or b.index is None:
        return False
    index, step = loop.body.params[0], poly(loop.operands[2]).constant
    for i, j in zip(a.index, b.index):
        (slope, rest), (other_slope, other_rest) = i.split(index), j.split(index)
        if step and slope.constant and slope == other_slope:
            ranges = _ranges((rest, other_rest), inside)
            reach = abs(slope.constant * step) - 1
            if ranges and all(at_most(high - low, reach) for (low, _), (_, high) in (ranges, ranges[::-1])):
                return True
        ranges = _ranges((i, j), inside)
        if ranges and any(at_most(high + 1, low) for (low, _), (_, high) in (ranges, ranges[::-1])):
            return True
    return False


def _ranges(indices: Index, varying: Container[Value]) -> list[tuple[Poly, Poly]]:
    """The least and greatest value of each index in terms of what does not vary, or nothing."""
    ranges = []
    for index in indices:
        low, high = bound(index, True, varying), bound(index, False, varying)
        if low is None or high is None:
            return []
        ranges.append((low, high))
    return ranges


def bound(size: Poly, lower: bool, varying: Container[Value]) -> Poly | None:
    """A bound on `size` that has neither counters nor `varying` values in it."""
    moving = [s for s in size.symbols() if isinstance(s, (Counter, access.Wrap)) or s in varying]
    if not moving:
        return size
    symbol = max(moving, key=lambda s: s.id)
    slope, rest = size.split(symbol)
    if slope.constant is None:
        return None
    for end in _ends(symbol, lower == (slope.constant > 0), varying):
        if (found := bound(end * slope.constant + rest, lower, varying)) is not None:
            return found
    return None


def _ends(symbol: Any, lower: bool, varying: Container[Value]) -> list[Poly]:
    if isinstance(symbol, Counter):
        return [ZERO if lower else _unclamped(poly(symbol.extent)) - 1]
    if not isinstance(symbol, Value) or (owner := symbol.owner) is None:
        return []
    if owner.kind is FOR and symbol is owner.body.params[0]:
        start, stop, step = map(poly, owner.operands[:3])
        if not step.constant:
            return []
        return [(start if lower else stop - 1) if step.constant > 0 else (stop + 1 if lower else start)]
    if owner.kind.name == ("py.max" if lower else "py.min"):
        return [poly(v) for v in sorted(owner.operands, key=varying.__contains__)]
    return []


def _unclamped(extent: Poly) -> Poly:
    """A loop that runs at all has the length that `max(length, 0)` was taken of."""
    for symbol in extent.symbols():
        op = symbol.op if isinstance(symbol, Value) and extent == Poly.symbol(symbol) else None
        if op is not None and op.kind.name == "py.max" and poly(op.operands[1]) == 0:
            return poly(op.operands[0])
    return extent
