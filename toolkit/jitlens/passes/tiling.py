"""Run all trips of a loop on one block of rows before the next, so that the block stays in cache."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from jitlens.ir import access, dependence, layout, rewrite
from jitlens.ir.access import Access, Counter
from jitlens.ir.alias import Aliases, storage
from jitlens.ir.builder import bind, current
from jitlens.ir.dependence import Touch
from jitlens.ir.graph import FOR, Array, Block, Dim, Graph, Op, Trait, Value, copy_op, jump
from jitlens.ir.sizes import Poly, at_most, poly, same
from jitlens.loops import schedule
from jitlens.ops import effects, elementwise, indexing, memory, numbers, reductions, views
from jitlens.passes import overlap, stretches
from jitlens.passes.log import PassRecord

HOST_ONLY = True
# Elements in a block. A sweep over columns needs a cache line for each one.
_DENSE, _STRIDED, _LEAST_BLOCKS = 1024, 32, 4
_CACHE_LINE = 64


class _Unsuitable(Exception):
    pass


def run(graph: Graph, log: PassRecord) -> None:
    aliases, plans = Aliases(graph), dict[Op, "Tiles"]()

    def search(block: Block) -> None:
        for op in block.ops:
            is_silent = op.kind is FOR and not any(o.kind is effects.PUBLISH for o in op.walk())
            if is_silent and (tiles := plan(op, aliases)):
                plans[op] = tiles
            else:
                for inner in op.blocks:
                    search(inner)

    def edit(op: Op) -> list[Value] | None:
        if op not in plans:
            return None
        log.rewrite(op, f"the loop runs on {plans[op].height} rows at a time")
        return plans[op].emit()

    search(graph.body)
    if plans:
        rewrite.replace_ops(graph, edit)


def plan(loop: Op, aliases: Aliases) -> Tiles | None:
    """How to cut `loop`, if that is possible and pays. Assignments to variables outside are left aside."""
    kernels = [op for op in loop.body.walk() if access.is_kernel(op)]
    if not kernels or schedule.work(largest := max(kernels, key=schedule.work)) < _STRIDED * _LEAST_BLOCKS:
        return None
    if at_most(stretches.span(loop), 2) or (cost := stretches.trip_cost(loop)) is None:
        return None
    made, loops = access.counters(largest)
    for counter in loops:
        try:
            tiles = Tiles(loop, cost, largest, made.index(counter), aliases)
        except _Unsuitable:
            continue
        return tiles if tiles.pays else None
    return None


def _whole_numbers(touch: Touch) -> Touch:
    """The same touch, of the complex array if it is of its real or imaginary part."""
    base, index = touch.access.base, touch.access.index
    if base.op is None or base.op.kind not in views.ARRAY_PARTS or index is None:
        return touch
    return replace(touch, access=Access(*access.through_views(base.op.operands[0], index)))


class Tiles:
    """Finds, for each kernel of a loop, the axis along which no element needs another one that the loop writes."""

    def __init__(self, loop: Op, cost: Poly, largest: Op, axis: int, aliases: Aliases) -> None:
        self.loop, self.cost, self.aliases, self.inside = loop, cost, aliases, dependence.defined_in(loop)
        self.ops = [op for op in loop.body.walk() if op.kind is not effects.PUBLISH]
        self.touches = [_whole_numbers(touch) for op in self.ops for touch in dependence.touches(op)]
        self.used = {value for op in self.ops for value in op.operands}
        self.written = {t.access.base for t in self.touches if t.writes} - self.inside
        self.rows: Dim = next(t for t in self.touches if t.op is largest).counters[axis].extent  # type: ignore[assignment]
        self.kernels = {largest: axis}  # the axis of the domain that is cut
        self.arrays: dict[
            Value, tuple[int, Poly]
        ] = {}  # the axis that is cut, and where the rows start on it
        if not self.inside.isdisjoint(poly(self.rows).symbols()):
            raise _Unsuitable
        self._spread()
        for op in filter(access.is_kernel, self.ops):
            if op not in self.kernels and 8 * schedule.work(op) > schedule.work(largest):
                made, loops = access.counters(op)
                self._join(
                    self.kernels, op, next((made.index(c) for c in loops if same(c.extent, self.rows)), None)
                )
                self._spread()
        self._verify()
        self.height, self.pays = self._height(largest)

    @staticmethod
    def _join(known: dict, key: object, found: object) -> None:  # type: ignore[type-arg]
        if found is None or known.setdefault(key, found) != found:
            raise _Unsuitable

    def _is_cut_along(self, touch: Touch, counter: Counter) -> tuple[int, Poly] | None:
        """The one axis of the array that `counter` goes along in steps of one, and the start on it."""
        moving = [(axis, i) for axis, i in enumerate(touch.access.index or ()) if counter in i.symbols()]
        if len(moving) != 1 or counter.reduced or not same(counter.extent, self.rows):
            return None
        slope, start = moving[0][1].split(counter)
        is_fixed = all(isinstance(s, Value) and s not in self.inside for s in start.symbols())
        return (moving[0][0], start) if slope == 1 and is_fixed else None

    def _spread(self) -> None:
        count = -1
        while count != (count := len(self.kernels) + len(self.arrays)):
            for touch in self.touches:
                base = touch.access.base
                if base in self.arrays:
                    found = [
                        k
                        for k, c in enumerate(touch.counters)
                        if self._is_cut_along(touch, c) == self.arrays[base]
                    ]
                    self._join(self.kernels, touch.op, found[0] if found else None)
                elif touch.op in self.kernels and (base in self.inside or base in self.written):
                    counter = touch.counters[self.kernels[touch.op]]
                    if base in self.written or any(counter in i.symbols() for i in touch.access.index or ()):
                        self._join(self.arrays, base, self._is_cut_along(touch, counter))
            for loop in (op for op in (self.loop, *self.ops) if op.kind is FOR):
                for slot in zip(loop.carried, loop.results, loop.body.ops[-1].operands, loop.operands[3:]):
                    own = [v for v in slot if v in self.inside or v in self.loop.results]
                    if cut := next((self.arrays[v] for v in own if v in self.arrays), None):
                        for value in own:
                            self._join(self.arrays, value, cut)

    def _verify(self) -> None:
        aliases, loop = self.aliases, self.loop
        for op in self.ops:
            if op in self.kernels:
                is_special = op.kind in (indexing.SCATTER, indexing.GATHER, indexing.ROLL)
                if is_special or op.kind is memory.ASSIGN and overlap.is_left_to_numpy(op, aliases):
                    raise _Unsuitable
                repeats = any(len(set(axes)) < len(axes) for axes in op.attrs.get("operand_axes", ()))
                if repeats or access.counters(op)[0][self.kernels[op]].reduced:
                    raise _Unsuitable
            elif op.kind is views.VIEW:
                self._verify_view(op)
            elif (
                op.kind is not FOR
                and not (op.target and op.target.kind is FOR)
                and op.kind not in views.ARRAY_PARTS
            ):
                if any(storage(v) in self.arrays for v in op.operands):
                    raise _Unsuitable
        slots = [v for op in (loop, *self.ops) if op.kind is FOR for v in op.carried if v.is_array]
        if any(len({v.is_array for v in op.carried}) > 1 for op in self.ops if op.kind is FOR):
            raise _Unsuitable  # a number may say that an array beside it does not exist
        for array, (axis, start) in self.arrays.items():
            if array not in self.written:
                is_own = (
                    storage(array) is array
                    and array.array.dense
                    and not (array.op and array.op.blocks and array.op.kind is not FOR)
                )
                if start != 0 or not same(array.shape[axis], self.rows) or not is_own:
                    raise _Unsuitable
        bases = {touch.access.base for touch in self.touches}
        for array in {t.access.base for t in self.touches if t.writes and t.op.kind.has(Trait.WRITES)}:
            if array in slots or any(
                other is not array and aliases.may_alias(array, other) for other in bases | set(slots)
            ):
                raise _Unsuitable
        if not self.written <= self.arrays.keys() or not {*loop.carried, *slots} <= self.arrays.keys():
            raise _Unsuitable
        passed = loop.body.ops[-1].operands
        for result, value in zip(loop.results, passed):
            # The results are put together in new arrays, which shows if one was to be an older array.
            is_new = (
                value in self.inside
                and value.op is not None
                and passed.count(value) == 1
                and not value.op.blocks
            )
            if not is_new and (aliases.escapes(result) or aliases.may_change(result)):
                raise _Unsuitable

    def _verify_view(self, op: Op) -> None:
        """A view of an array that shrinks to a block has to take all the rows, in their order."""
        if (base := storage(op.result)) in self.arrays and base not in self.written:
            source, starts, links = layout.view_parts(op)
            own = [link for link in links if link[1] == self.axis_of(source)]
            if len(own) != 1 or poly(own[0][2]) != 1 or poly(starts[own[0][1]]) != 0:
                raise _Unsuitable
            if not same(op.result.shape[own[0][0]], self.rows):
                raise _Unsuitable

    def axis_of(self, array: Value) -> int:
        if array.op is None or array in self.arrays:
            return self.arrays[array][0]
        axis = self.axis_of(array.op.operands[0])
        return next((own for own, other in array.op.attrs.get("axes", ()) if other == axis), axis)

    def _height(self, largest: Op) -> tuple[int, bool]:
        indices = [op.body.params[0] for op in (self.loop, *self.ops) if op.kind is FOR]
        is_strided = any(
            access.estimate(touch.step(touch.loops[-1]) or 0) >= _CACHE_LINE
            and any(0 < abs((touch.step(index) or poly(0)).constant or 0) < _CACHE_LINE for index in indices)
            for touch in self.touches
            if touch.op in self.kernels
        )
        made, loops = access.counters(largest)
        counter, rows = made[self.kernels[largest]], poly(self.rows).constant
        width = max(schedule.work(largest) // max(access.estimate(self.rows), 1), 1)
        least = _STRIDED if counter is loops[-1] else 8 if largest.kind is reductions.CONTRACT else 1
        # A sum across rows that are one element wide would no longer keep its order.
        least = max(least, 2) if any(op.kind is reductions.REDUCE for op in self.kernels) else least
        height = max((_STRIDED if is_strided else _DENSE) // width, least)
        is_reused = is_strided or self.loop.carried or dependence.meeting_place(self.loop, self.aliases)
        if rows is None:
            return height, bool(is_reused) and not at_most(self.rows, _LEAST_BLOCKS * height)
        even = (n for n in range(height, max(height // 2, 1), -1) if rows % n == 0 and (n * width) % 4 == 0)
        return next(even, height), bool(is_reused) and rows >= _LEAST_BLOCKS * height

    def emit(self) -> list[Value]:
        return stretches.in_stretches(self.loop, self.cost, self._stretch)

    def _stretch(self, first: Dim, count: Dim, carried: list[Value]) -> list[Value]:
        loop, step = self.loop, self.loop.operands[2]
        results = [memory.empty(v.array) for v in loop.results]
        stop, rows = numbers.dim(poly(count) * step + first), numbers.dim(poly(self.rows))

        def block(low: Value, _: list[Value]) -> list[Value]:
            is_even = isinstance(self.rows, int) and self.rows % self.height == 0
            size = (
                self.height if is_even else numbers.dim(numbers.minimum(self.height, poly(self.rows) - low))
            )
            cutter = _Cutter(self, low, size)
            for whole, slot, part in zip(
                results, loop.carried, cutter.loop(loop, [first, stop, step, *carried])
            ):
                memory.assign(cutter.rows_of(whole, self.arrays[slot][0]), part)
            return []

        stretches.for_loop(0, rows, self.height, [], [], block).attrs["atomic"] = True
        return results


class _Cutter:
    """Copies the loop for the rows from `low` on."""

    def __init__(self, tiles: Tiles, low: Value, size: Dim) -> None:
        self.tiles, self.low, self.size = tiles, low, size
        self.mapping: dict[Value, Value] = {}
        self.targets: dict[Op, Op] = {}

    def _shape(self, array: Value, axis: int) -> list[Dim]:
        return [
            self.size if k == axis else self.mapping.get(n, n) if isinstance(n, Value) else n
            for k, n in enumerate(array.shape)
        ]

    def _type(self, array: Value) -> Array:
        return layout.fresh(array.dtype, self._shape(array, self.tiles.arrays[array][0]), array.array.order)

    def _shrinks(self, value: Value) -> bool:
        return storage(value) in self.tiles.arrays and storage(value) in self.tiles.inside

    def rows_of(self, array: Value, axis: int) -> Value:
        if self._shrinks(array):
            return self.mapping[array]
        starts = [self.low if k == axis else 0 for k in range(array.ndim)]
        links = [(k, k, 1) for k in range(array.ndim)]
        return views.view(self.mapping.get(array, array), starts, self._shape(array, axis), links)

    def _passed(self, values: Sequence[Value], slots: Sequence[Value], first: bool = False) -> list[Value]:
        passed = []
        for value, slot in zip(values, slots):
            if slot not in self.tiles.arrays:
                passed.append(self.mapping.get(value, value))
            elif value in self.tiles.arrays and self._shrinks(value):
                passed.append(self.mapping[value])
            elif first and slot not in self.tiles.used:  # then there may be no array yet
                passed.append(memory.empty(self._type(slot)))
            else:
                passed.append(memory.fill(self._type(slot), self.rows_of(value, self.tiles.arrays[slot][0])))
        return passed

    def loop(self, loop: Op, operands: Sequence[Dim]) -> list[Value]:
        def body(index: Value, params: list[Value]) -> list[Value]:
            index.name = loop.body.params[0].name
            self.mapping.update(zip(loop.body.params, [index, *params]))
            self._block(loop.body)
            return self._passed(loop.body.ops[-1].operands, loop.carried)

        slots = [Value(self._type(v) if v in self.tiles.arrays else v.type, v.name) for v in loop.carried]
        bounds = [self.mapping.get(v, v) if isinstance(v, Value) else v for v in operands[:3]]
        first = self._passed([v for v in operands[3:] if isinstance(v, Value)], loop.carried, first=True)
        return stretches.for_loop(bounds[0], bounds[1], bounds[2], first, slots, body).results

    def _block(self, block: Block) -> None:
        builder = current()
        for op in block.ops[:-1]:
            builder.location = op.location
            if op.kind is FOR:
                self.mapping.update(zip(op.results, self.loop(op, op.operands)))
            elif op.blocks:
                self._branch(op)
            elif op in self.tiles.kernels or op.results and self._shrinks(op.result):
                self.mapping.update(zip(op.results, self._cut(op)))
            else:
                builder.block.append(copy_op(op, self.mapping, {}))

    def _branch(self, op: Op) -> None:
        branch = bind(op.kind, [self.mapping.get(v, v) for v in op.operands], [v.type for v in op.results])
        for arm in op.blocks:
            with current().inside(branch.add_block()) as block:
                self._block(arm)
                block.append(jump(branch, self._passed(arm.ops[-1].operands, op.results)))
        self.mapping.update(zip(op.results, branch.results))

    def _cut(self, op: Op) -> list[Value]:
        operands = [self.mapping.get(v, v) for v in op.operands]
        if op.kind in views.ARRAY_PARTS:
            return [views.part(operands[0], views.ARRAY_PARTS.index(op.kind))]
        if op.kind is views.VIEW:
            starts, steps = operands[1 : 1 + operands[0].ndim], operands[1 + operands[0].ndim :]
            links = [(own, other, step) for (own, other), step in zip(op.attrs["axes"], steps)]
            return [
                views.view(operands[0], starts, self._shape(op.result, self.tiles.axis_of(op.result)), links)
            ]
        if op.kind is memory.IOTA:
            return [elementwise.apply(np.add, memory.iota(self.size), self.low)]
        if op in self.tiles.kernels:
            made = access.counters(op)[0]
            row, index = made[self.tiles.kernels[op]].poly, tuple(counter.poly for counter in made)
            reads = access.operand_reads(op, index)[: len(op.operands)]
            if op.kind is memory.ASSIGN:
                reads = [(op.operands[0], index), *reads]
            for at, (value, position) in enumerate(reads):
                if position is not None and row in position:
                    operands[at] = self.rows_of(value, position.index(row))
        made_op = bind(op.kind, operands, [self._type(v) for v in op.results], **op.attrs)
        for new, old in zip(made_op.results, op.results):
            new.name = old.name
        return made_op.results
