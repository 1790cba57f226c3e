"""Prints one loop nest: scalar outer loops, with everything hoisted that can be, around a vector loop."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial

from jitlens.cpu import instructions, vector_math
from jitlens.cpu.elements import Point, call_numpy_loop, spill
from jitlens.cpu.llvm import Int, Reg
from jitlens.cpu.sweeps import Span
from jitlens.cpu.totals import Totals
from jitlens.ir import access
from jitlens.ir.graph import Trait
from jitlens.ir.sizes import product
from jitlens.loops import expr, forms, lowering, schedule
from jitlens.loops.expr import in_order
from jitlens.loops.lowering import Address, Nest

TILE, _STRIP = 32, 128  # rows and columns of a tile, for a transposition
_LONG_MATH, _MUCH_MATH = 24, 20_000  # elements in a row, and in all, from which vector math pays
_SHORT_ROW = 10
_JAMMED, _LONG_ROW = 4, 64  # rows in one pass, and the length from which their dot products gain from that


def is_transposing(nest: Nest) -> bool:
    """Whether the innermost loop takes long strides through an array that lies along the loop around it."""
    if len(nest.loops) < 2 or nest.ufunc is not None or nest.value is None:
        return False
    outer, inner = nest.loops[-2:]
    strided = (a for a in nest.addresses if a.base is not None and a.step(outer) == a.dtype.itemsize)
    return access.estimate(inner.extent) > 2 * TILE and any(
        access.estimate(a.step(inner)) > 256 for a in strided
    )


class NestPrinter(Totals):
    def print(self, accumulate: bool = False) -> None:
        """With `accumulate`, a reduction adds to what its target holds."""
        nest = self.nest
        across = any(loop.reduced for loop in self.loops[: self.in_registers])
        if (
            nest.ufunc is not None
            and nest.scatter is None
            and not accumulate
            and (across or not self.inner.reduced)
        ):
            kept = [loop for loop in nest.loops if not loop.reduced]
            start = Nest(
                nest.op,
                kept,
                nest.target,
                forms.identity(nest.ufunc, self.dtype),
                addresses=[nest.target],
                split=nest.split,
            )
            NestPrinter(self.env, start, self.spans.get(nest.split) if nest.split else None, True).print()
        self.accumulate = accumulate or across
        self._nest(0, self._start())

    def _nest(self, depth: int, point: Point) -> None:
        loop, last = self.loops[depth], len(self.loops) - 1
        span = self.spans[loop]
        if depth == self.in_registers:
            self._reduce(depth, point)
        elif depth == last:
            self._call_library(point) if self.nest.value is None else self._stores([point])
        elif depth == last - 1 and is_transposing(self.nest):
            self._tiles(depth, point)
        elif pieces := self._row_pieces(depth):
            self._reduce_into_rows(depth, [point], pieces)
        else:
            if pieces := self._row_pieces(depth + 1):
                span = self._several_rows(depth, point, span, pieces)
            if depth == last - 1 and self._has_short_rows(span):
                span = self._short_rows(depth, point, span)
            if depth == last - 1 and len(self.varying) < 12 and (span.most or _JAMMED) >= _JAMMED:
                span = self._jam(depth, point, span)
            if span.trips == 1:
                return self._nest(depth + 1, self._advance(point, depth, span.start))
            if span.trips != 0:
                with self.f.count(span.start, span.stop) as index:
                    self._nest(depth + 1, self._advance(point, depth, index))

    def _tiles(self, depth: int, point: Point) -> None:
        f, rows, columns = self.f, self.spans[self.loops[depth]], self.spans[self.inner]
        with (
            f.count(rows.start, rows.stop, TILE) as top,
            f.count(columns.start, columns.stop, _STRIP) as left,
        ):
            self.spans[self.inner] = Span(left, f.min(f.add(left, _STRIP), columns.stop), _STRIP)
            rest = self._transposed(depth, point, Span(top, f.min(f.add(top, TILE), rows.stop)))
            with f.count(rest.start, rest.stop) as row:
                self._stores([self._advance(point, depth, row)])
        self.spans[self.inner] = columns

    def _transposed(self, depth: int, point: Point, rows: Span) -> Span:
        """Do as many rows at once as share 16 bytes of a transposed operand. Gives the rows that are left."""
        f, outer, width = self.f, self.loops[depth], self._lanes()
        loads = [e for e in self.varying if e.op == "load" and e.detail[0].step(outer) == e.dtype.itemsize]
        sizes = {e.dtype.itemsize for e in loads}
        is_plain = (
            self._is_plain()
            and all(e.dtype.kind != "b" for e in loads)
            and self._may_be_unit(self.nest.target)
        )
        if (
            not is_plain
            or len(sizes) != 1
            or (count := 16 // min(sizes)) > width
            or count * len(self.varying) > 64
        ):
            return rows
        together, rest = self._cut(rows, count)
        vectors, scalars = self._cut(self.spans[self.inner], width)
        with f.count(together.start, together.stop, count) as row:
            points = [self._advance(point, depth, f.add(row, k)) for k in range(count)]
            with f.count(vectors.start, vectors.stop, width) as index:
                given = []
                for e in loads:
                    first, step = (
                        self._pointer(points[0], e.detail[0]),
                        self.env.size(e.detail[0].step(self.inner)),
                    )
                    lines = [f.offset(first, f.mul(f.add(index, k), step)) for k in range(width)]
                    given.append(instructions.columns(f, e.dtype, lines))
                for own, *values in zip(points, *given):
                    self._store_at(Point(own.positions, own.values | dict(zip(loads, values))), index, width)
            with f.count(scalars.start, scalars.stop) as index, f.count(row, f.add(row, count)) as single:
                self._store_at(self._advance(point, depth, single), index, 1)
        return rest

    def _store_at(self, point: Point, index: Int, width: int) -> None:
        assert self.nest.value is not None
        at = self._lane_point(point, index, width)
        self._store(at, [self._wide(at, part, width) for part in expr.parts(self.nest.value)], width)

    def _is_plain(self) -> bool:
        """Whether this is vector code that stores real numbers, with steps that are what they seem."""
        nest = self.nest
        return (
            self.may_use_vectors
            and nest.ufunc is nest.scatter is None
            and nest.value is not None
            and not self._has_switches()
            and not any(a.wraps or a.dtype.kind == "c" for a in nest.addresses)
            and not any(e.op == "load" and e.args for e in self.varying)
        )

    def _has_short_rows(self, rows: Span) -> bool:
        """Whether rows that fill no vector, such as points in space or pixels, lie next to each other."""
        outer, length, lanes = self.loops[-2], self.inner.extent.constant or 0, self._lanes()
        if not 1 < length <= _SHORT_ROW or length % lanes == 0 or (rows.most or 4 * lanes) < 4 * lanes:
            return False

        def is_dense(address: Address) -> bool:
            return (
                address.step(self.inner) == address.dtype.itemsize
                and address.step(outer) == length * address.dtype.itemsize
            )

        leaves = [e for e in self.varying if e.op in ("load", "position")]
        return (
            self._is_plain()
            and is_dense(self.nest.target)
            and all(
                e.op == "load" and (is_dense(e.detail[0]) or e.detail[0].step(outer) == 0) for e in leaves
            )
            and all(a.step(outer).constant is not None for a in self.nest.addresses)
            and length * len(self.varying) <= 96
        )

    def _short_rows(self, depth: int, point: Point, rows: Span) -> Span:
        """Go through as many rows at once as a vector has lanes, as if they were one. Gives the rows that are left."""
        f, outer, inner, width = self.f, self.loops[depth], self.inner, self._lanes()
        length, varying, by_row = (
            inner.extent.constant or 0,
            self.varying,
            [e for e in self.order if self.depth[e] == depth],
        )
        places = [range(start, start + width) for start in range(0, length * width, width)]
        together, rest = self._cut(rows, width)
        repeated = {}
        with f.when(f.compare("slt", together.start, together.stop)):
            for e in (e for e in varying if e.op == "load" and e.detail[0].step(outer) == 0):
                start, step = self._pointer(point, e.detail[0]), self.env.size(e.detail[0].step(inner))
                row = [instructions.read(f, e.dtype, start, at=f.mul(k, step)) for k in range(length)]
                repeated[e] = instructions.assemble(f, row, length)
            with f.count(together.start, together.stop, width) as first:
                self.inner, self.varying = outer, by_row
                block = self._lane_point(point, first, width)
                self.inner, self.varying = inner, varying
                for lanes in places:
                    values = {
                        e: instructions.shuffle(f, row, None, [k % length for k in lanes])
                        for e, row in repeated.items()
                    }
                    for e in (e for e in by_row if e.op != "const"):
                        values[e] = instructions.shuffle(
                            f, self._wide(block, e, width), None, [k // length for k in lanes]
                        )
                    self._store_at(Point(block.positions, block.values | values), lanes.start, width)
        return rest

    def _jam(self, depth: int, point: Point, span: Span) -> Span:
        """Do several rows in one pass, where they share an accumulator or a vector. Gives the rows that are left."""
        is_long = access.estimate(self.inner.extent) >= _LONG_ROW
        dots = self.in_registers == depth + 1 and self.nest.factor is not None and self.simd and is_long
        if not (dots or self.loops[depth].reduced):
            return span

        def rows(first: Int) -> None:
            points = [self._advance(point, depth, self.f.add(first, k)) for k in range(_JAMMED)]
            self._dots(points) if dots else self._stores(points)

        jammed, rest = self._cut(span, _JAMMED)
        self._each(jammed, _JAMMED, rows)
        return rest

    def _stores(self, points: list[Point]) -> None:
        nest, lanes = self.nest, self._lanes()
        assert nest.value is not None
        old = lowering.load(nest.target, nest.scatter)
        step = self._step(old) if nest.ufunc else nest.value

        def body(points: list[Point], width: int, index: Int) -> None:
            values: Sequence[Reg] = ()
            for point in points:
                at = self._lane_point(point, index, width)
                if values:
                    at.values.update(zip(expr.parts(old), values))
                self._compute(at, in_order(expr.parts(step)), width)
                values = [self._wide(at, part, width) for part in expr.parts(step)]
            self._store(at, values, width)

        with self._segments(points, self.spans[self.inner]) as (points, span):
            # Two vectors a trip pay for a short body. Only a known length is worth a second loop for the rest.
            doubles = (
                len(self.varying) * len(points) <= 8
                and (span.most or 0) >= 8 * lanes
                and not self.inner_wraps
            )
            widths = [2 * lanes] * doubles + [lanes] * (not doubles or span.trips is not None)
            for part, width in self._stages(
                span, widths + [lanes // 2] * (span.trips is not None and lanes > 2)
            ):
                self._each(part, width, partial(body, points, width))

    def _call_library(self, point: Point) -> None:
        f, span, size = self.f, self.spans[self.inner], self.env.size
        pointers: list[Reg] = []
        steps: list[Int] = []
        for source in (*self.nest.inputs, self.nest.target):
            if isinstance(source, Address):
                steps.append(size(source.step(self.inner)))
                pointers.append(f.offset(self._pointer(point, source), f.mul(span.start, steps[-1])))
            else:
                steps.append(0)
                pointers.append(
                    spill(f, [self._wide(point, part, 1) for part in expr.parts(source)], source.dtype)
                )
        attrs = self.nest.op.attrs
        ufunc, dtypes, stand_in = attrs["callable"], attrs["loop"], None
        is_repeated = any(op.kind.has(Trait.LOOP) for op in self.nest.op.ancestors())
        size_of_all = product(access.domain(self.nest.op)).constant
        repays_compiling = is_repeated or size_of_all is None or size_of_all >= _MUCH_MATH
        is_long = self.inner is self.nest.split or access.estimate(self.inner.extent) >= _LONG_MATH
        if self.simd and repays_compiling and is_long and schedule.work(self.nest.op) >= _LONG_MATH:
            stand_in = vector_math.loop_for(ufunc, dtypes, bool(attrs.get("approximate")))
        call_numpy_loop(f, ufunc, dtypes, pointers, [f.sub(span.stop, span.start)], steps, stand_in)
