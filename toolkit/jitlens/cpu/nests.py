"""Prints one loop nest: scalar outer loops, with everything hoisted that can be, around a vector loop."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, Protocol

import numpy as np

from jitlens.cpu import abi, instructions, machine
from jitlens.cpu.llvm import Function, Int, Reg, Variable, pointer, reg
from jitlens.ir.graph import Op, Value
from jitlens.ir.sizes import Poly, at_most, poly
from jitlens.loops import expr, forms, lowering, schedule
from jitlens.loops.expr import Expr, Number
from jitlens.loops.lowering import Address, Loop, Nest
from jitlens.ops import elementwise

_UNROLLED = 4  # trips of a scalar loop that are written out
_JAMMED = 4  # rows that one pass adds to an accumulator in memory
_SEGMENT, _BATCH = (
    16,
    16,
)  # a long sum adds this many vectors in a row, then this many such sums, then goes pairwise
_NUMPY_LANES, _NUMPY_RUN = 8, 128  # how NumPy sums a short run; doing the same gives the same bits


class Environment(Protocol):
    """Where a nest gets the values that it does not compute."""

    f: Function

    def size(self, size: Poly) -> Int: ...
    def part(self, value: Value, at: int) -> Reg: ...
    def data(self, base: Any) -> Reg: ...


@dataclass
class Point:
    """A place in the nest, with what has been computed on the way there."""

    positions: dict[Address, Int]  # bytes from the base, as far as the outer loops decide
    values: dict[Expr, Reg] = field(default_factory=dict)


@dataclass
class Span:
    start: Int
    stop: Int
    most: int | None = None  # a bound on the number of trips

    @property
    def trips(self) -> int | None:
        return self.stop - self.start if isinstance(self.start, int) and isinstance(self.stop, int) else None


def call_numpy_loop(
    f: Function, op: Op, args: Sequence[Reg], sizes: Sequence[Int], steps: Sequence[Int]
) -> None:
    ufunc = op.attrs.get("callable", np.matmul)
    loop, data = abi.inner_loop(ufunc, elementwise.signature(op.attrs.get("loop", (op.result.dtype,) * 3)))
    f.module.constant(ufunc)
    f.call(
        "void", "jl_numpy_loop", pointer(loop), f.words(args), f.words(sizes), f.words(steps), pointer(data)
    )


def spill(f: Function, values: Sequence[Reg], dtype: np.dtype) -> Reg:
    slot = f.stack(dtype.itemsize)
    for at, (value, part) in enumerate(zip(values, expr.part_dtypes(dtype))):
        instructions.write(f, value, part, slot, at=at * part.itemsize)
    return slot


def in_order(roots: Iterable[Expr]) -> list[Expr]:
    """The instructions behind `roots`, each after its operands."""
    order: dict[Expr, None] = {}
    pending = [(root, False) for root in roots]
    while pending:
        e, ready = pending.pop()
        if ready:
            order[e] = None
        elif e not in order:
            pending += [(e, True), *((arg, False) for arg in reversed(e.args))]
    return list(order)


def evaluate(env: Environment, roots: Sequence[Expr], values: dict[Expr, Reg], width: int = 1) -> list[Reg]:
    """Print instructions that depend on no loop. `values` holds the ones that are done."""
    for e in in_order(roots):
        if e in values:
            continue
        if e.op == "const":
            values[e] = instructions.constant(e.detail, width)
        elif e.op == "scalar":
            values[e] = env.part(*e.detail)
        else:
            values[e] = instructions.emit(env.f, e, [values[arg] for arg in e.args], width)
    return [values[root] for root in roots]


class NestPrinter:
    def __init__(self, env: Environment, nest: Nest, rows: Span | None, simd: bool) -> None:
        """`rows` is the part of the split loop to run, if not all of it."""
        self.env, self.f, self.nest, self.loops = env, env.f, nest, nest.loops or [Loop(poly(1))]
        self.spans = {
            x: rows if rows and x is nest.split else Span(0, env.size(x.extent), x.extent.constant)
            for x in self.loops
        }
        self.inner, self.dtype = self.loops[-1], nest.target.dtype
        numbers = [
            x
            for x in (nest.value, nest.factor, nest.scatter, *nest.inputs)
            if x is not None and not isinstance(x, Address)
        ]
        self.order = in_order(part for number in numbers for part in expr.parts(number))
        self.depth: dict[Expr, int] = {}
        for e in self.order:
            address = e.detail[0] if e.op == "load" else e.detail if e.op == "position" else None
            own = [at for at, loop in enumerate(self.loops) if address and address.step(loop) != 0]
            self.depth[e] = max([-1, *own, *(self.depth[arg] for arg in e.args)])
        self.varying = [e for e in self.order if self.depth[e] == len(self.loops) - 1]
        self.sequential = schedule.is_sequential(nest.op) and (self.inner.reduced or nest.scatter is not None)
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
        point = Point({address: self.env.size(address.offset) for address in nest.addresses})
        self._compute(point, [e for e in self.order if self.depth[e] < 0])
        self._nest(0, point)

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
            not scattered
            or divides
            or selects
            or self.inner.reduced
            or len(self.varying) >= 3 * scattered + 2
        )

    def _may_be_unit(self, address: Address) -> bool:
        """A step that is one element, except where a dynamic length of one is broadcast."""
        terms = address.step(self.inner).terms
        switches = all(symbol.limits == (0, 1) for monomial in terms for symbol in monomial)
        return switches and list(terms.values()) == [address.dtype.itemsize]

    def _is_near(self, address: Address) -> bool:
        size = address.dtype.itemsize
        return self._may_be_unit(address) or address.step(self.inner).constant in (-size, 2 * size)

    def _advance(self, point: Point, depth: int, index: Int) -> Point:
        loop, f = self.loops[depth], self.f
        positions = {
            a: f.add(at, f.mul(index, self.env.size(a.step(loop)))) for a, at in point.positions.items()
        }
        moved = Point(positions, dict(point.values))
        self._compute(moved, [e for e in self.order if self.depth[e] == depth])
        return moved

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
        else:
            if (
                depth == last - 1
                and loop.reduced
                and len(self.varying) < 12
                and (span.most or _JAMMED) >= _JAMMED
            ):
                jammed, span = self._cut(span, _JAMMED)
                rows = lambda at: [self._advance(point, depth, self.f.add(at, k)) for k in range(_JAMMED)]  # noqa: E731
                self._each(jammed, _JAMMED, lambda at: self._stores(rows(at)))
            if span.trips == 1:
                return self._nest(depth + 1, self._advance(point, depth, span.start))
            if span.trips != 0:
                with self.f.count(span.start, span.stop) as index:
                    self._nest(depth + 1, self._advance(point, depth, index))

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

        def body(index: Int, width: int) -> None:
            values: Sequence[Reg] = ()
            for point in points:
                at = self._lane_point(point, index, width)
                if values:
                    at.values.update(zip(expr.parts(old), values))
                self._compute(at, in_order(expr.parts(step)), width)
                values = [self._wide(at, part, width) for part in expr.parts(step)]
            self._store(at, values, width)

        span = self.spans[self.inner]
        unrolled = (
            [2 * lanes]
            if len(self.varying) * len(points) <= 8 and (span.most or 8 * lanes) >= 8 * lanes
            else []
        )
        narrow = [lanes // 2] if span.trips is not None and lanes > 2 else []
        for part, width in self._stages(
            span, [*unrolled, lanes, *narrow] if span.trips else [*(unrolled if span.most else ()), lanes]
        ):
            self._each(part, width, lambda index, width=width: body(index, width))  # type: ignore[misc]

    def _lane_point(self, point: Point, index: Int, width: int) -> Point:
        """The point at `index` of the innermost loop, with the varying instructions done for `width` lanes."""
        f, size = self.f, self.env.size
        positions = {}
        for address, at in point.positions.items():
            step = address.step(self.inner)
            unit = width > 1 and address.base is not None and self._may_be_unit(address)
            positions[address] = f.add(at, f.mul(index, address.dtype.itemsize if unit else size(step)))
        moved = Point(positions, dict(point.values))
        self._compute(moved, self.varying, width)
        return moved

    def _compute(self, point: Point, todo: Sequence[Expr], width: int = 1) -> None:
        values = point.values
        for e in todo:
            if e in values or e.op == "const":
                continue
            if e.op == "load":
                values[e] = self._load(point, e, width)
            elif e.op == "position":
                values[e] = self._positions(point, e.detail, width)
            elif e.op == "scalar":
                values[e] = self.env.part(*e.detail)
            else:
                values[e] = instructions.emit(
                    self.f, e, [self._wide(point, arg, width) for arg in e.args], width
                )

    def _wide(self, point: Point, e: Expr, width: int) -> Reg:
        if e.op == "const":
            return instructions.constant(e.detail, width)
        value = point.values[e]
        return value if "<" in value.type else instructions.splat(self.f, value, width)

    def _positions(self, point: Point, address: Address, width: int) -> Reg:
        f, first = self.f, reg(point.positions[address])
        if width == 1:
            return first
        ramp = Reg(f"<{width} x i64>", f"<{', '.join(f'i64 {lane}' for lane in range(width))}>")
        steps = f.binary(
            "mul", ramp, instructions.splat(f, reg(self.env.size(address.step(self.inner))), width)
        )
        return f.binary("add", instructions.splat(f, first, width), steps)

    def _pointer(self, point: Point, address: Address) -> Reg:
        return self.f.offset(self.env.data(address.base), point.positions[address])

    def _load(self, point: Point, e: Expr, width: int) -> Reg:
        (address, part), f, size = e.detail, self.f, e.dtype.itemsize
        start = self._pointer(point, address)
        extra = self._wide(point, e.args[0], 1) if e.args else None
        if extra is not None and "<" not in extra.type:
            start, extra = f.offset(start, extra), None
        if width == 1:
            return instructions.read(f, e.dtype, start, at=part * size)
        step = (
            address.dtype.itemsize if self._may_be_unit(address) else self.env.size(address.step(self.inner))
        )
        if extra is None and step == size:
            return instructions.read(f, e.dtype, start, width)
        if extra is None and step == -size:
            return instructions.shuffle(
                f, instructions.read(f, e.dtype, start, width, (1 - width) * size), None, range(width)[::-1]
            )
        if (
            extra is None and step == 2 * size
        ):  # the second load overlaps the first unless the gap after it is ours to read
            shift = width - (address.dtype.kind != "c")
            halves = (instructions.read(f, e.dtype, start, width, at * size) for at in (0, shift))
            lanes = [k if k < width else k + width - shift for k in range(part, 2 * width, 2)]
            return instructions.shuffle(f, next(halves), next(halves), lanes)
        offsets = [
            f.add(f.mul(k, step), instructions.extract(f, extra, k) if extra else 0) for k in range(width)
        ]
        return instructions.assemble(
            f, [instructions.read(f, e.dtype, start, at=f.add(at, part * size)) for at in offsets], width
        )

    def _store(self, point: Point, values: Sequence[Reg], width: int) -> None:
        f, target, dtype = self.f, self.nest.target, expr.part_dtypes(self.dtype)[0]
        start = self._pointer(point, target)
        if self.nest.scatter is not None:
            start = f.offset(start, self._wide(point, self.nest.scatter, 1))
        if width > 1 and self._may_be_unit(target):
            both = [k // 2 + k % 2 * width for k in range(2 * width)]
            whole = values[0] if len(values) == 1 else instructions.shuffle(f, values[0], values[1], both)
            return instructions.write(f, whole, dtype, start, width * len(values))
        step = self.env.size(target.step(self.inner))
        for lane in range(width):
            for at, value in enumerate(values):
                instructions.write(
                    f,
                    instructions.extract(f, value, lane),
                    dtype,
                    start,
                    at=f.add(f.mul(lane, step), at * dtype.itemsize),
                )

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
        segment = _SEGMENT * (self._widths()[0] if self.simd else 1)
        if not self._is_rounded() or (span.most or segment + 1) <= segment:
            self._reduce_run(point, span, total)
            return flush() if flush else None
        with f.count(span.start, span.stop, segment) as start:
            if not self.simd:
                run = self._accumulator(1)
            self._reduce_run(
                point,
                Span(start, f.min(f.add(start, segment), span.stop), segment),
                total if self.simd else run,
            )
            if not self.simd:
                _set(total, self._combine(_get(total), _get(run)))
            if flush:
                flush()

    def _is_rounded(self) -> bool:
        return self.nest.ufunc is np.add and self.dtype.kind in "fc"

    def _widths(self) -> list[int]:
        lanes, most = self._lanes(), self.spans[self.inner].most
        if (
            self._is_rounded()
            and self.nest.factor is None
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
        return [min(chains * lanes, 64), lanes] if chains > 1 else [lanes]

    def _reduce_run(self, point: Point, span: Span, total: list[Variable]) -> None:
        given = self._given()
        step = expr.parts(self._step(given))
        for part, width in self._stages(span, self._widths()):
            lanes = total if width == 1 else self._accumulator(width)

            def body(index: Int, width: int = width, lanes: list[Variable] = lanes) -> None:
                at = self._lane_point(point, index, width)
                at.values.update(zip(expr.parts(given), _get(lanes)))
                self._compute(at, in_order(step), width)
                _set(lanes, [self._wide(at, e, width) for e in step])

            self._each(part, width, body)
            if width > 1:
                _set(total, self._combine(_get(total), self._across(_get(lanes), width)))

    def _across(self, values: list[Reg], width: int) -> list[Reg]:
        neighbours = self._widths() == [_NUMPY_LANES] and self.nest.factor is None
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
        count, levels = f.variable("i64", 0), [f.stack(8 * 64) for _ in total]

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
        call_numpy_loop(f, self.nest.op, pointers, [f.sub(span.stop, span.start)], steps)


def _get(variables: Sequence[Variable]) -> list[Reg]:
    return [variable.get() for variable in variables]


def _set(variables: Sequence[Variable], values: Sequence[Reg]) -> None:
    for variable, value in zip(variables, values):
        variable.set(value)
