"""Whether the trips of a `for` loop can run in any order, and what each of them may write."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from jitlens.ir import access
from jitlens.ir.access import Counter, Index
from jitlens.ir.alias import Aliases, is_borrowed
from jitlens.ir.graph import FOR, IF, INT, LOOP, RAISE, Op, Scalar, Trait, Value, free_values, leaves_early
from jitlens.ir.sizes import ZERO, Poly, at_most, poly, product
from jitlens.ops import effects, memory


class Dependent(Exception):
    """Says why the trips have to run in order."""


@dataclass(frozen=True)
class _Touch:
    base: Value
    index: Index
    writes: bool


@dataclass(frozen=True)
class Slab:
    """The trip with index `i` writes `base` only from `slope * i + offset` along `axis`, up to the next trip's start."""

    base: Value
    axis: int
    slope: Poly
    offset: Poly
    fixed: dict[int, Poly]  # the other axes on which all writes have one position
    is_read: bool


class Trips:
    """Raises `Dependent` unless the trips are independent, but for some scalar ops that can follow them in order."""

    def __init__(self, loop: Op, aliases: Aliases) -> None:
        self.loop, self.aliases, self.index = loop, aliases, loop.body.params[0]
        self.step = poly(loop.operands[2]).constant or 0
        self.ops = list(loop.body.walk())
        self.inside = {self.index, *(v for op in self.ops for v in op.defined())}
        self._check_control()
        self.counts = [value for value in loop.carried if self._only_counts(value)]
        self.in_order, self.terms = self._split()
        self.publishes = any(op.kind is effects.PUBLISH for op in self.ops)
        self.may_fail = any(op.may_fail or op.kind.name == "lapack" for op in self.ops)
        self.slabs = self._slabs()

    def _check_control(self) -> None:
        if self.step < 1:
            raise Dependent("it does not count upwards by a constant step")
        targets = {self.loop, *self.ops}
        for op in self.ops:
            if op.kind is effects.PUBLISH:
                if not self._always_runs(op):
                    raise Dependent(f"only some trips assign `{op.attrs['name']}`")
            elif op.target is not None and op.target not in targets:
                raise Dependent("it may end early")
            elif op.kind.name == "custom_call" or op.kind.has(Trait.EFFECT) and op.kind is not RAISE:
                raise Dependent(f"line {op.location.line} has an effect that must keep its order")

    def _only_counts(self, carried: Value) -> bool:
        """Whether the loop only ever adds to this Python integer, so that each trip can count from zero."""
        passes = [(op.operands, op.target.slots) for op in self.ops if op.target is not None]
        for loop in (op for op in self.ops if op.kind.has(Trait.LOOP)):
            passes += [(loop.operands[loop.first_carried :], loop.carried), (loop.carried, loop.results)]
        flows = [flow for given, slots in passes for flow in zip(given, slots)]
        flows += [(v, op.result) for op in self.ops if op.kind.name == "py.add" for v in op.operands]
        family, size = {carried}, 0
        while size < (size := len(family)):
            family |= {slot for value, slot in flows if value in family}
        for op in self.ops:
            uses = (
                op.operands[: op.first_carried] if op.kind.has(Trait.LOOP) else [] if op.target else op.uses()
            )
            allowed = len(uses) if op.kind is effects.PUBLISH else op.kind.name == "py.add"
            if sum(value in family for value in uses) > allowed:
                return False
        is_closed = all(
            value in family for given, slots in passes for value, slot in zip(given, slots) if slot in family
        )
        return (
            is_closed
            and all(v.type == INT for v in family)
            and family.intersection(self.loop.carried) == {carried}
        )

    def _split(self) -> tuple[set[Op], list[Value]]:
        """The ops that need what the loop carries, such as a total, and the terms that the other ops give them."""
        *ops, last = self.loop.body.ops
        carried, in_order, used = set(self.loop.carried) - set(self.counts), set(), list(last.uses())
        is_plain = last.target is self.loop and all(isinstance(v.type, Scalar) for v in carried)
        for op in ops if carried else ():
            if op.kind is not effects.PUBLISH and not carried.isdisjoint(needs := free_values(op)):
                in_order.add(op)
                carried.update(op.results)
                used += needs
                is_plain &= not leaves_early(op) and all(
                    not o.kind.has(Trait.LOOP)
                    and all(isinstance(v.type, Scalar) for v in (*o.operands, *o.results))
                    for o in op.walk()
                )
        if not self.loop.carried:
            return in_order, []
        if not is_plain or sum(op.target is self.loop for op in self.ops) > 1:
            name = next((f"`{v.name}`" for v in self.loop.carried if v.name), "a value")
            raise Dependent(f"each trip hands {name} to the next")
        return in_order, [
            v for v in dict.fromkeys(used) if v in self.inside and v not in carried and v is not self.index
        ]

    def _always_runs(self, op: Op) -> bool:
        """Whether the last trip is sure to get to `op`, so that it overrides what other trips assigned there."""
        for owner in op.ancestors():
            inner = set(owner.walk())
            if owner.kind is not FOR or any(
                o.target is not None
                and o.parent is not owner.body
                and (o.target is owner or o.target not in inner)
                for o in inner
            ):
                return False
            if owner is self.loop:
                return True
            start, stop, step = owner.operands[:3]
            if not (at_most(1, step) and at_most(poly(start) + 1, stop)):
                return False
        return False

    def is_outer(self, size: Poly) -> bool:
        """Whether `size` is known before the loop."""
        return not any(map(self._is_inner, size.symbols()))

    def _is_inner(self, symbol: Any) -> bool:
        return isinstance(symbol, Counter) or symbol in self.inside

    @property
    def is_uniform(self) -> bool:
        """Whether all trips take about equally long."""
        for op in self.ops:
            has_loops = op.kind is IF and any(
                o.kind.has(Trait.LOOP) or any(v.is_array for v in o.results) or access.is_kernel(o)
                for o in op.walk()
            )
            sizes = [n for v in (*op.operands, *op.results) for n in v.shape]
            if op.kind is FOR:
                sizes += [poly(op.operands[1]) - op.operands[0], op.operands[2]]  # type: ignore[list-item]
            if op.kind is LOOP or has_loops or not all(self.is_outer(poly(n)) for n in sizes):
                return False
        return True

    @property
    def temporaries(self) -> Poly:
        """The bytes of the arrays that a trip makes, as far as they are known before the loop."""
        made = (
            product(v.shape) * v.dtype.itemsize
            for op in self.ops
            if op.parent and op.parent.owner and op.parent.owner.kind.name != "fused"
            for v in op.results
            if v.is_array and not is_borrowed(v)
        )
        return sum(filter(self.is_outer, made), ZERO)

    def _touches(self) -> list[_Touch]:
        found = []
        for op in self.ops:
            if op.kind.has(Trait.VIEW) or op.target or op.kind in (effects.FREE, effects.PUBLISH):
                continue
            for at, value in enumerate(op.operands):
                if value.is_array and self.aliases.may_change(value):
                    is_element = op.kind in (memory.LOAD, memory.STORE)
                    position = op.operands[len(op.operands) - value.ndim :] if is_element else None
                    found.append(
                        _Touch(*self._elements(value, position), at == 0 and op.kind.has(Trait.WRITES))
                    )
        return found

    def _elements(self, array: Value, position: list[Value] | None) -> tuple[Value, Index]:
        index = [Counter(n).poly for n in array.shape] if position is None else map(poly, position)
        base, at = access.through_views(array, tuple(index))
        if base in self.inside and base.op is not None and is_borrowed(base):
            return self._elements(base.op.operands[0], None)
        return base, tuple(map(unchecked, at))

    def _slabs(self) -> list[Slab]:
        touches, slabs = self._touches(), []
        outer = [v for v in free_values(self.loop) if v.is_array]
        for base in dict.fromkeys(touch.base for touch in touches if touch.writes):
            name = f"`{base.name}`" if base.name else "an array"
            if base in self.inside:
                if any(self.aliases.may_alias(base, v) for v in outer):
                    raise Dependent(f"two trips may write the same part of {name}")
                continue
            own = [touch for touch in touches if touch.base is base]
            if any(t.base is not base and self.aliases.may_alias(base, t.base) for t in touches):
                raise Dependent(f"{name} may share memory with another array")
            slab = next(filter(None, (self._slab(own, axis) for axis in base.array.order)), None)
            if slab is None:
                raise Dependent(f"a trip may use the part of {name} that another one writes")
            slabs.append(slab)
        return slabs

    def _slab(self, touches: list[_Touch], axis: int) -> Slab | None:
        writes = [touch for touch in touches if touch.writes]
        first = min(
            (self._least(touch.index[axis], keep=self.index) or ZERO for touch in writes),
            key=lambda start: start.terms.get((), 0),
        )
        slope, offset = first.split(self.index)
        if not (self.is_outer(slope) and self.is_outer(offset) and slope != 0 and at_most(0, slope)):
            return None
        is_read = False
        for touch in touches:
            at = touch.index[axis] - first
            if at_most(0, _extreme(at, -1)) and at_most(_extreme(at, 1) + 1, slope * self.step):
                is_read |= not touch.writes
            elif touch.writes or not all(self._never_meet(touch, write) for write in writes):
                return None
        fixed = {
            k: at
            for k, at in enumerate(writes[0].index)
            if k != axis and self.is_outer(at) and all(touch.index[k] == at for touch in writes)
        }
        return Slab(writes[0].base, axis, slope, offset, fixed, is_read)

    def _never_meet(self, a: _Touch, b: _Touch) -> bool:
        """Whether, on some axis, a position that no trip changes lies between the two."""
        for pair in zip(a.index, b.index):
            for below, above in (pair, pair[::-1]):
                border = self._least(above)
                if border is not None and at_most(_extreme(below, 1) + 1, border):
                    return True
        return False

    def _least(self, position: Poly, keep: Value | None = None) -> Poly | None:
        """A lower bound with no symbol from inside the loop but `keep`."""
        position = _extreme(position, -1)
        while inner := [s for s in position.symbols() if self._is_inner(s) and s is not keep]:
            symbol = max(inner, key=lambda s: s.id)
            slope, rest = position.split(symbol)
            loop = getattr(symbol, "owner", None)
            if loop is None or loop.kind is not FOR or symbol is not loop.body.params[0]:
                return None
            if not at_most(1, loop.operands[2]) or not (at_most(0, slope) or at_most(slope, 0)):
                return None
            position = rest + slope * (loop.operands[0] if at_most(0, slope) else poly(loop.operands[1]) - 1)
        return position


def unchecked(position: Poly, hopefully: bool = False) -> Poly:
    """Past its check, an index that is not negative is the number that was given. `hopefully` none is."""
    for symbol in position.symbols():
        op = getattr(symbol, "op", None)
        if op is not None and op.kind is memory.INDEX and (hopefully or not op.attrs["wraps"]):
            slope, rest = position.split(symbol)
            return unchecked(rest + slope * op.operands[0], hopefully)
    return position


def _extreme(position: Poly, sign: int) -> Poly:
    """The greatest value over its counters, or with a `sign` of -1 the least. One of unknown direction stays."""
    for counter in [s for s in position.symbols() if isinstance(s, Counter)]:
        slope, rest = position.split(counter)
        if at_most(slope * sign, 0):
            position = rest
        elif at_most(0, slope * sign):
            position = rest + slope * (poly(counter.extent) - 1)
    return position
