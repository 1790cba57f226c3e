"""Prints one loop nest: scalar outer loops, with everything hoisted that can be, around a vector loop."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial

import numpy as np

from jitlens.cpu import instructions, machine, vector_math
from jitlens.cpu.elements import Elements, Environment, Point, call_numpy_loop, evaluate, spill
from jitlens.cpu.llvm import TRUE, Int, Reg, Variable
from jitlens.ir import access
from jitlens.ir.graph import INT, Const, Trait
from jitlens.ir.sizes import at_most, poly
from jitlens.loops import expr, forms, lowering, schedule
from jitlens.loops.expr import Expr, Number, in_order
from jitlens.loops.lowering import Address, Nest
from jitlens.ops import reductions

TILE, _STRIP = 32, 128  # rows and columns of a tile, for a transposition
_LONG_MATH, _MUCH_MATH = 24, 1000  # elements in a row, and in all, from which vector math pays
_UNROLLED = 4  # trips of a scalar loop that are written out
_JAMMED, _LONG_ROW = 4, 64  # rows in one pass, and the length from which their dot products gain from that
_SEGMENT, _BATCH = (
    16,
    16,
)  # a long sum adds this many vectors in a row, then this many such sums, then goes pairwise
_NUMPY_LANES, _NUMPY_RUN = 8, 128  # how NumPy sums a short run; doing the same gives the same bits


@dataclass
class Span:
    start: Int
    stop: Int
    most: int | None = None  # a bound on the number of trips
    exact: bool = False  # whether that is the number itself

    @property
    def trips(self) -> int | None:
        if isinstance(self.start, int) and isinstance(self.stop, int):
            return self.stop - self.start
        return self.most if self.exact else None


def is_transposing(nest: Nest) -> bool:
    """Whether the innermost loop takes long strides through an array that lies along the loop around it."""
    if len(nest.loops) < 2 or nest.ufunc is not None or nest.value is None:
        return False
    outer, inner = nest.loops[-2:]
    strided = (a for a in nest.addresses if a.base is not None and a.step(outer) == a.dtype.itemsize)
    return access.estimate(inner.extent) > 2 * TILE and any(
        access.estimate(a.step(inner)) > 256 for a in strided
    )


class NestPrinter(Elements):
    def __init__(self, env: Environment, nest: Nest, rows: Span | None, simd: bool) -> None:
        """`rows` is the part of the split loop to run, if not all of it."""
        super().__init__(env, nest)
        self.spans = {
            x: rows if rows and x is nest.split else Span(0, env.size(x.extent), x.extent.constant)
            for x in self.loops
        }
        # A scatter may hit one element twice, but not within a row that it moves as a whole.
        may_collide = nest.scatter is not None and (
            nest.scatter in self.varying or not self._may_be_unit(nest.target)
        )
        self.sequential = schedule.is_sequential(nest.op) and (self.inner.reduced or may_collide)
        self.simd = simd and not self.sequential and self._gains_from_vectors()
        self.in_registers = next(
            (at + 1 for at in reversed(range(len(self.loops))) if not self.loops[at].reduced), 0
        )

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

    def _gains_from_vectors(self) -> bool:
        """Arithmetic on vectors has to repay gathering their lanes one by one."""
        loads = [e for e in self.varying if e.op == "load"]
        scattered = sum(
            not self._is_near(e.detail[0]) or any(a in self.varying for a in e.args) for e in loads
        )
        scattered += not self.inner.reduced and not self._is_near(self.nest.target)
        divides = any(e.op == "div" and e.dtype.kind == "f" or e.detail == "sqrt" for e in self.varying)
        selects = any(e.op == "select" and e.dtype.kind == "f" for e in self.varying)
        return (
            self.nest.value is None
            or not scattered
            or divides
            or selects
            or self.inner.reduced
            or len(self.varying) >= 3 * scattered + 2
        )

    def _is_near(self, address: Address) -> bool:
        size = address.dtype.itemsize
        return self._may_be_unit(address) or address.step(self.inner).constant in (-size, 2 * size)

    def _each(self, span: Span, step: int, body: Callable[[Int], None]) -> None:
        if span.trips is not None and span.trips <= step * (
            _UNROLLED if step == 1 and len(self.varying) < 24 else 1
        ):
            for at in range(0, span.trips, step):
                body(self.f.add(span.start, at))
        else:
            with self.f.count(span.start, span.stop, step) as index:
                body(index)

    def _cut(self, span: Span, step: int, allowed: Reg | None = None) -> tuple[Span, Span]:
        """The part of `span` that whole steps cover, and the rest."""
        f = self.f
        if (trips := span.trips) is not None and allowed is None:
            middle = f.add(span.start, trips - trips % step)
            return Span(span.start, middle, trips - trips % step, True), Span(
                middle, span.stop, trips % step, True
            )
        whole = f.mul(f.div(f.sub(span.stop, span.start), step), step)
        middle = f.add(span.start, whole if allowed is None else f.select(allowed, whole, 0))
        return Span(span.start, middle), Span(middle, span.stop, span.most)

    def _nest(self, depth: int, point: Point) -> None:
        loop, last = self.loops[depth], len(self.loops) - 1
        span = self.spans[loop]
        if depth == self.in_registers:
            self._reduce(depth, point)
        elif depth == last:
            self._call_library(point) if self.nest.value is None else self._stores([point])
        elif depth == last - 1 and is_transposing(self.nest):
            self._tiles(depth, point)
        else:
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
            with f.count(top, f.min(f.add(top, TILE), rows.stop)) as row:
                self._stores([self._advance(point, depth, row)])
        self.spans[self.inner] = columns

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

    def _dots(self, points: list[Point]) -> None:
        totals = [self._accumulator(1) for _ in points]
        self._reduce_run(points, self.spans[self.inner], totals)
        old = expr.parts(lowering.load(self.nest.target))
        for point, total in zip(points, totals):
            result = _get(total)
            self._store(
                point,
                self._combine([self._load(point, e, 1) for e in old], result) if self.accumulate else result,
                1,
            )

    def _lanes(self) -> int:
        sizes = [e.dtype.itemsize for e in self.varying if e.op == "load" or e.dtype.kind == "f"]
        return max(machine.host().vector_bytes // max([expr.part_dtypes(self.dtype)[0].itemsize, *sizes]), 2)

    def _stages(self, span: Span, widths: Sequence[int]) -> Iterator[tuple[Span, int]]:
        """Cover `span` with vectors of each width in turn, and the rest with scalars."""
        f, allowed = self.f, None
        for address in self.nest.addresses if self.simd else ():
            if (
                address.base is not None
                and self._may_be_unit(address)
                and address.step(self.inner).constant is None
            ):
                unit = f.compare("ne", self.env.size(address.step(self.inner)), 0)
                allowed = unit if allowed is None else f.binary("and", allowed, unit)
        for width in widths if self.simd else ():
            if span.most is None or span.most >= width:
                covered, span = self._cut(span, width, allowed)
                if covered.trips != 0:
                    yield covered, width
        if span.trips != 0:
            yield span, 1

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

    @contextmanager
    def _segments(self, points: list[Point], span: Span) -> Iterator[tuple[list[Point], Span]]:
        """Where an array is rolled along the innermost loop, loop over the stretches in which nothing wraps around."""
        if not self.inner_wraps:
            yield points, span
            return
        f = self.f
        cursor = f.variable("i64", span.start)
        with f.forever() as done:
            f.leave_if(f.compare("sge", start := cursor.get(), span.stop), done)
            stop, moved = span.stop, [Point(dict(point.positions), dict(point.values)) for point in points]
            for point in moved:
                for position, step in self._wrap(point, len(self.loops) - 1, start):
                    negative = f.compare("slt", position, 0)
                    if step.constant in (1, -1):
                        remaining = f.sub(0, position) if step == 1 else f.add(position, 1)
                        stop = f.select(
                            negative if step == 1 else f.negate(negative),
                            f.min(stop, f.add(start, remaining)),
                            stop,
                        )
                    elif step != 0:
                        stop = f.min(stop, f.add(start, 1))
            yield moved, Span(start, stop, span.most)
            cursor.set(stop)

    def _step(self, total: Number) -> Number:
        nest = self.nest
        assert nest.value is not None and nest.ufunc is not None
        if nest.factor is None:
            return forms.combine(nest.ufunc, total, nest.value)
        return forms.multiply_add(nest.factor, nest.value, total)

    def _given(self) -> Number:
        return expr.from_parts(Expr("given", dtype) for dtype in expr.part_dtypes(self.dtype))

    def _combine(self, a: Sequence[Reg], b: Sequence[Reg], width: int = 1) -> list[Reg]:
        x, y = self._given(), self._given()
        assert self.nest.ufunc is not None
        known = dict(zip(expr.parts(x) + expr.parts(y), (*a, *b)))
        return evaluate(self.env, expr.parts(forms.combine(self.nest.ufunc, x, y)), known, width)

    def _accumulator(self, width: int) -> list[Variable]:
        assert self.nest.ufunc is not None
        starts = [
            instructions.constant(part.detail, width)
            for part in expr.parts(forms.identity(self.nest.ufunc, self.dtype))
        ]
        return [self.f.variable(start.type, start) for start in starts]

    def _reduce(self, depth: int, point: Point) -> None:
        """The loops from `depth` on are all reduced, so their total stays in registers."""
        total, old = self._accumulator(1), expr.parts(lowering.load(self.nest.target))
        if self.accumulate:
            before = [self._load(point, part, 1) for part in old]
            if self.sequential:
                _set(total, before)
        with self._pairwise(depth, total) as flush:
            self._reduce_rows(depth, point, total, flush)
        result = _get(total)
        self._store(
            point, self._combine(before, result) if self.accumulate and not self.sequential else result, 1
        )

    def _reduce_rows(
        self, depth: int, point: Point, total: list[Variable], flush: Callable[[], None] | None
    ) -> None:
        f, span = self.f, self.spans[self.loops[depth]]
        if depth < len(self.loops) - 1:
            with f.count(span.start, span.stop) as index:
                self._reduce_rows(depth + 1, self._advance(point, depth, index), total, flush)
            return
        if self.simd and depth == self.in_registers and (test := self._first_position_test()):
            return self._search(point, span, total, test)
        segment = _SEGMENT * (self._widths()[0] if self.simd else 1)
        if not self._is_rounded() or (span.most or segment + 1) <= segment:
            self._reduce_run([point], span, [total])
            return flush() if flush else None
        with f.count(span.start, span.stop, segment) as start:
            if not self.simd:
                run = self._accumulator(1)
            self._reduce_run(
                [point],
                Span(start, f.min(f.add(start, segment), span.stop), segment),
                [total if self.simd else run],
            )
            if not self.simd:
                _set(total, self._combine(_get(total), _get(run)))
            if flush:
                flush()

    def _first_position_test(self) -> Expr | None:
        """`test`, if this is the minimum of `where(test, arange(n), n)`, as in the second pass of `argmin`."""
        value, size = self.nest.value, self.inner.extent
        if (
            self.nest.ufunc is not np.minimum
            or not isinstance(value, Expr)
            or value.op != "select"
            or self.inner_wraps
        ):
            return None
        test, place, missing = value.args
        address = place.detail if place.op == "position" else place.detail[0] if place.op == "load" else None
        if address is None or place.args or place.dtype != expr.I64 or address.offset != 0 or self.nest.scale:
            return None
        if address.wraps or any(
            step != (x is self.inner) * (8 if address.base else 1) for x, step in address.steps.items()
        ):
            return None
        counts = address.base is None or (
            isinstance(address.base, Const)
            and np.array_equal(address.base.value, np.arange(size.constant or 0))
        )
        last = poly(int(missing.detail)) if missing.op == "const" else None
        if missing.op == "scalar" and missing.detail[0].type == INT:
            last = poly(missing.detail[0])
        is_long = access.estimate(size) >= 4 * self._lanes() and test in self.varying
        return test if counts and self.inner in address.steps and last == size and is_long else None

    def _search(self, point: Point, span: Span, total: list[Variable], test: Expr) -> None:
        f, done, (first,) = self.f, self.f.label("found"), total
        if self.accumulate:  # an earlier block may have found one
            f.leave_if(
                f.compare(
                    "slt", self._load(point, expr.parts(lowering.load(self.nest.target))[0], 1), span.start
                ),
                done,
            )
        with f.when(f.compare("slt", span.start, span.stop)):
            first.set(self.env.size(self.inner.extent))

        def body(width: int, index: Int) -> None:
            bits = f.cast(
                "bitcast", self._wide(self._lane_point(point, index, width), test, width), f"i{width}"
            )
            with f.when(f.nonzero(bits), rarely=True):
                first.set(f.add(index, f.call("i64", "llvm.cttz.i64", f.cast("zext", bits, "i64"), TRUE)))
                f.goto(done)

        sizes = [e.dtype.itemsize for e in in_order([test]) if e.op == "load"]
        for part, width in self._stages(
            span, [min(2 * machine.host().vector_bytes // max(sizes, default=8), 64)]
        ):
            self._each(part, width, partial(body, width))
        f.start(done)

    def _is_rounded(self) -> bool:
        """Whether this is a sum that NumPy does pairwise. BLAS does not do that for a sum of products."""
        return self.nest.ufunc is np.add and self.dtype.kind in "fc" and self.nest.factor is None

    def _widths(self) -> list[int]:
        lanes, most = self._lanes(), self.spans[self.inner].most
        if (
            self._is_rounded()
            and self.dtype.kind == "f"
            and at_most(self.inner.extent, _NUMPY_RUN)
            and not self.nest.scale
        ):
            return [_NUMPY_LANES]
        chains = (
            4 if len(self.varying) <= 8 and self.dtype.kind != "c" else 2 if len(self.varying) <= 24 else 1
        )
        while chains > 1 and most is not None and most < 2 * chains * lanes:
            chains //= 2
        wide = min(chains * lanes, 64)
        is_long = most is not None and most >= 16 * wide  # scalars can do the rest, which is less code
        return [wide] if chains == 1 or is_long else [wide, lanes]

    def _reduce_run(self, points: list[Point], span: Span, totals: list[list[Variable]]) -> None:
        given, term = self._given(), expr.parts(self.nest.value or self._given())[0]
        step = expr.parts(self._step(given))
        # The truth values of a vector are the bits of one integer, so counting or testing them needs no lanes.
        counts = self.nest.ufunc is np.add and self.dtype.kind in "iu" and term.op == "convert"
        truth = term.args[0] if counts else term
        as_bits = truth.dtype == expr.BOOL and self.nest.factor is None

        def body(points: list[Point], width: int, sums: list[list[Variable]], index: Int) -> None:
            for point, lanes in zip(points, sums):
                at = self._lane_point(point, index, width)
                at.values.update(zip(expr.parts(given), _get(lanes)))
                self._compute(at, in_order(step), width)
                _set(lanes, [self._wide(at, e, width) for e in step])

        widths = self._widths() if len(points) == 1 else [self._lanes() * (1 + (self.dtype.kind != "c"))]
        with self._segments(points, span) as (points, span):
            for part, width in self._stages(
                span, [32] if as_bits and access.estimate(self.inner.extent) >= 256 else widths
            ):
                if as_bits and width > 1:
                    self._each(part, width, partial(self._fold_bits, points[0], truth, totals[0], width))
                    continue
                sums = totals if width == 1 else [self._accumulator(width) for _ in points]
                self._each(part, width, partial(body, points, width, sums))
                for total, lanes in zip(totals, sums) if width > 1 else ():
                    _set(total, self._combine(_get(total), self._across(_get(lanes), width)))

    def _fold_bits(self, point: Point, truth: Expr, total: list[Variable], width: int, index: Int) -> None:
        f, ufunc = self.f, self.nest.ufunc
        bits = f.cast("bitcast", self._wide(self._lane_point(point, index, width), truth, width), f"i{width}")
        if self.dtype != expr.BOOL or ufunc is np.bitwise_xor:
            folded = f.cast(
                "trunc", f.call("i64", "llvm.ctpop.i64", f.cast("zext", bits, "i64")), total[0].type
            )
        else:
            needs_all = ufunc is not None and reductions.identity(ufunc, self.dtype)
            folded = f.compare("eq", bits, -1) if needs_all else f.nonzero(bits)
        _set(total, self._combine(_get(total), [folded]))

    def _across(self, values: list[Reg], width: int) -> list[Reg]:
        neighbours = self._is_rounded() and width == _NUMPY_LANES
        while width > 1:
            width //= 2
            halves = [
                range(k, 2 * width, 2) if neighbours else range(k * width, (k + 1) * width) for k in (0, 1)
            ]
            low, high = (
                [instructions.shuffle(self.f, value, None, half) for value in values] for half in halves
            )
            values = self._combine(low, high, width)
        return values

    @contextmanager
    def _pairwise(self, depth: int, total: list[Variable]) -> Iterator[Callable[[], None] | None]:
        """Gives what to call after each run of a long sum, to keep its error within NumPy's bound."""
        f, runs = self.f, 1.0
        for loop in self.loops[depth:]:
            per_run = 1 if loop is not self.inner else _SEGMENT * (self._widths()[0] if self.simd else 1)
            runs *= max((self.spans[loop].most or np.inf) / per_run, 1)
        if not self._is_rounded() or runs <= _BATCH:
            yield None
            return
        count, levels = f.variable("i64", 0), [f.temporary(8 * 64) for _ in total]

        def through(routine: str, batches: Int) -> list[Reg]:
            sums = [
                f.call("double", routine, at, batches, f.cast("fpext", v.get(), "double"))
                for at, v in zip(levels, total)
            ]
            return [f.cast("fptrunc", value, v.type) for value, v in zip(sums, total)]

        def flush() -> None:
            count.set(done := f.binary("add", count.get(), 1))
            with f.when(f.compare("eq", f.binary("urem", done, _BATCH), 0), rarely=True):
                through("jl_push", f.sub(f.div(done, _BATCH), 1))
                _set(total, [Reg(v.type, "0.0") for v in total])

        yield flush
        with f.when(f.compare("sge", count.get(), _BATCH)):
            _set(total, through("jl_drain", f.div(count.get(), _BATCH)))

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
        repays_compiling = is_repeated or schedule.work(self.nest.op) >= _MUCH_MATH
        is_long = self.inner is self.nest.split or access.estimate(self.inner.extent) >= _LONG_MATH
        if self.simd and repays_compiling and is_long and schedule.work(self.nest.op) >= _LONG_MATH:
            stand_in = vector_math.loop_for(ufunc, dtypes, bool(attrs.get("approximate")))
        call_numpy_loop(f, ufunc, dtypes, pointers, [f.sub(span.stop, span.start)], steps, stand_in)


def _get(variables: Sequence[Variable]) -> list[Reg]:
    return [variable.get() for variable in variables]


def _set(variables: Sequence[Variable], values: Sequence[Reg]) -> None:
    for variable, value in zip(variables, values):
        variable.set(value)
