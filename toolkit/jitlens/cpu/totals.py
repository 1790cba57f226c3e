"""Prints the reductions whose totals stay in registers."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial

import numpy as np

from jitlens.cpu import instructions, machine
from jitlens.cpu.elements import Point, evaluate
from jitlens.cpu.llvm import FALSE, Int, Reg, Variable
from jitlens.cpu.sweeps import Span, Sweeps
from jitlens.ir import access
from jitlens.ir.graph import INT, Const
from jitlens.ir.sizes import at_most, poly
from jitlens.loops import expr, forms, lowering
from jitlens.loops.expr import Expr, Number, in_order
from jitlens.ops import reductions

_SEGMENT, _BATCH = (
    16,
    16,
)  # a long sum adds this many vectors in a row, then this many such sums, then goes pairwise
_ROW_REGISTERS, _WRITTEN_OUT = 10, 80  # for totals; instructions in the loop that updates them
_SHORT_SEARCH = 128
_NUMPY_LANES, _NUMPY_RUN = 8, 128  # how NumPy sums a short run; doing the same gives the same bits


class Totals(Sweeps):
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

    def _row_pieces(self, depth: int) -> list[tuple[int, int]]:
        """If all loops from `depth` on add into one short row: the start and width of the registers that hold it."""
        nest, span, between = self.nest, self.spans[self.inner], self.loops[depth:-1]
        if not between or self.inner.reduced or not all(loop.reduced for loop in between) or not self.simd:
            return []
        if span.start != 0 or not span.trips or self._has_switches() or any(a.wraps for a in nest.addresses):
            return []
        pieces: list[tuple[int, int]] = []
        start, width = 0, self._lanes()
        while start < span.trips and len(pieces) <= _ROW_REGISTERS:
            while start + width > span.trips:
                width //= 2
            pieces.append((start, width))
            start += width
        count = len(pieces) * len(expr.part_dtypes(self.dtype))
        return pieces if count <= _ROW_REGISTERS and count * len(self.varying) <= _WRITTEN_OUT else []

    def _several_rows(self, depth: int, point: Point, span: Span, pieces: list[tuple[int, int]]) -> Span:
        """Totals of different rows do not wait for each other, and share loads. Gives the rows that are left."""
        registers = len(pieces) * len(expr.part_dtypes(self.dtype))
        count = min(
            _ROW_REGISTERS // registers,
            _WRITTEN_OUT // (registers * len(self.varying) + 1),
            span.most or 4,
            4,
        )
        count -= count == 3 and (span.trips or 1) % 3 > 0
        if count < 2:
            return span
        together, rest = self._cut(span, count)
        with self.f.count(together.start, together.stop, count) as first:
            points = [self._advance(point, depth, self.f.add(first, k)) for k in range(count)]
            self._reduce_into_rows(depth + 1, points, pieces)
        return rest

    def _reduce_into_rows(self, depth: int, points: list[Point], pieces: list[tuple[int, int]]) -> None:
        f, given, old = self.f, self._given(), expr.parts(lowering.load(self.nest.target))
        step, totals = expr.parts(self._step(given)), {}
        for row, point in enumerate(points):
            for start, width in pieces:
                before = [self._load(self._lane_point(point, start, width, ()), part, width) for part in old]
                totals[row, start, width] = [f.variable(value.type, value) for value in before]

        def through(depth: int, points: list[Point]) -> None:
            if depth < len(self.loops) - 1:
                span = self.spans[self.loops[depth]]
                with f.count(span.start, span.stop) as index:
                    return through(depth + 1, [self._advance(point, depth, index) for point in points])
            for (row, start, width), total in totals.items():
                self._add_term(self._lane_point(points[row], start, width), given, step, total, width)

        through(depth, points)
        for (row, start, width), total in totals.items():
            self._store(self._lane_point(points[row], start, width, ()), _get(total), width)

    def _add_term(
        self, at: Point, given: Number, step: Sequence[Expr], total: list[Variable], width: int
    ) -> None:
        at.values.update(zip(expr.parts(given), _get(total)))
        self._compute(at, in_order(step), width)
        _set(total, [self._wide(at, e, width) for e in step])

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

        sizes = [e.dtype.itemsize for e in in_order([test]) if e.op == "load"]
        lanes = machine.host().vector_bytes // max(sizes, default=8)

        def body(width: int, index: Int) -> None:
            bits: Int = 0
            for at in range(0, width, lanes):
                own = min(width, lanes)
                truths = self._wide(self._lane_point(point, f.add(index, at), own), test, own)
                some = f.cast("zext", f.cast("bitcast", truths, f"i{own}"), "i64")
                bits = f.binary("or", bits, f.binary("shl", some, at))
            place = f.add(index, f.call("i64", "llvm.cttz.i64", bits, FALSE))
            if (
                span.most or _SHORT_SEARCH + 1
            ) <= _SHORT_SEARCH:  # a branch would cost more than the rest of the row
                return first.set(f.min(first.get(), f.select(f.compare("ne", bits, 0), place, first.get())))
            with f.when(f.compare("ne", bits, 0), rarely=True):
                first.set(place)
                f.goto(done)

        for part, width in self._stages(span, sorted({min(4 * lanes, 64), lanes}, reverse=True)):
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
                self._add_term(self._lane_point(point, index, width), given, step, lanes, width)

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


def _get(variables: Sequence[Variable]) -> list[Reg]:
    return [variable.get() for variable in variables]


def _set(variables: Sequence[Variable], values: Sequence[Reg]) -> None:
    for variable, value in zip(variables, values):
        variable.set(value)
