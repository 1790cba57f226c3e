"""Covers the innermost loop of a nest with vectors, and what is left of it with scalars."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

from jitlens.cpu import machine
from jitlens.cpu.elements import Elements, Environment, Point
from jitlens.cpu.llvm import Int, Reg
from jitlens.loops import expr, schedule
from jitlens.loops.lowering import Address, Nest

_UNROLLED = 4  # trips of a scalar loop that are written out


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


class Sweeps(Elements):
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
        self.may_use_vectors = simd
        self.simd = simd and not self.sequential and self._gains_from_vectors()
        self.in_registers = next(
            (at + 1 for at in reversed(range(len(self.loops))) if not self.loops[at].reduced), 0
        )

        self.accumulate = False  # whether a reduction adds to what its target holds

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
        return (
            self._may_be_unit(address) or address.step(self.inner) == -size or self._is_interleaved(address)
        )

    def _has_switches(self) -> bool:
        """Whether some step is one element or none, as it turns out at run time."""
        return any(self._may_be_unit(a) and a.step(self.inner).constant is None for a in self.nest.addresses)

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
