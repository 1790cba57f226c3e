"""Prints what happens at one point of a loop nest, for one element or a vector: loads, arithmetic and stores."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

import numpy as np

from jitlens.cpu import abi, instructions, machine
from jitlens.cpu.llvm import Function, Int, Reg, pointer, reg
from jitlens.ir.graph import Value
from jitlens.ir.sizes import Poly, poly
from jitlens.loops import expr
from jitlens.loops.expr import Expr, in_order
from jitlens.loops.lowering import Address, Loop, Nest
from jitlens.ops import elementwise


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


def call_numpy_loop(
    f: Function,
    ufunc: np.ufunc,
    dtypes: Sequence[np.dtype],
    args: Sequence[Reg],
    sizes: Sequence[Int],
    steps: Sequence[Int],
    stand_in: int | None = None,
) -> None:
    loop, data = abi.inner_loop(ufunc, elementwise.signature(tuple(dtypes)))
    f.module.constant(ufunc)
    f.call(
        "void",
        "jl_numpy_loop",
        pointer(stand_in or loop),
        f.words(args),
        f.words(sizes),
        f.words(steps),
        pointer(data),
    )


def spill(f: Function, values: Sequence[Reg], dtype: np.dtype) -> Reg:
    slot = f.stack(dtype.itemsize)
    for at, (value, part) in enumerate(zip(values, expr.part_dtypes(dtype))):
        instructions.write(f, value, part, slot, at=at * part.itemsize)
    return slot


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


class Elements:
    """Each instruction is printed in the outermost loop that decides it: its `depth`, or -1 before all loops."""

    def __init__(self, env: Environment, nest: Nest) -> None:
        self.env, self.f, self.nest, self.loops = env, env.f, nest, nest.loops or [Loop(poly(1))]
        self.inner, self.dtype = self.loops[-1], nest.target.dtype
        self.f.module.observer.source(self.f, nest.op)
        self.streams = False  # whether vectors, which must then be aligned, go to memory past the caches
        numbers = [
            x
            for x in (nest.value, nest.factor, nest.scatter, *nest.inputs)
            if x is not None and not isinstance(x, Address)
        ]
        self.order = in_order(part for number in numbers for part in expr.parts(number))
        self.depth: dict[Expr, int] = {}
        for e in self.order:
            address = e.detail[0] if e.op == "load" else e.detail if e.op == "position" else None
            # A warning stays inside the loops, because an empty array gives none.
            own = self._depth(address) if address else len(self.loops) - 1 if e.op == "flag" else -1
            self.depth[e] = max([own, *(self.depth[arg] for arg in e.args)])
        self.varying = [e for e in self.order if self.depth[e] == len(self.loops) - 1]
        leaves = [e for e in self.varying if e.op in ("load", "position")]
        self._is_mostly_complex = self.dtype.kind == "c" and all(
            e.op == "load" and not e.args and e.dtype == expr.part_dtypes(self.dtype)[0] for e in leaves
        )
        self.inner_wraps = any(self._depth(w) == len(self.loops) - 1 for a in nest.addresses for w in a.wraps)

    def _depth(self, address: Address) -> int:
        return max(
            [
                -1,
                *(at for at, loop in enumerate(self.loops) if address.step(loop) != 0),
                *map(self._depth, address.wraps),
            ]
        )

    def _may_be_unit(self, address: Address) -> bool:
        """A step that is one element, except where a dynamic length of one is broadcast."""
        terms = address.step(self.inner).terms
        switches = all(symbol.limits == (0, 1) for monomial in terms for symbol in monomial)
        return switches and list(terms.values()) == [address.dtype.itemsize]

    def _is_interleaved(self, address: Address) -> bool:
        """Whether the elements lie so close that loading all between them, and picking, beats loading each."""
        size = expr.part_dtypes(address.dtype)[0].itemsize
        step = address.dtype.itemsize if self._may_be_unit(address) else address.step(self.inner).constant
        return step == 2 * size or size <= 4 and address.dtype.kind != "c" and step in (3 * size, 4 * size)

    def _start(self) -> Point:
        return self._arrive(
            Point({address: self.env.size(address.offset) for address in self.nest.addresses}), -1
        )

    def _advance(self, point: Point, depth: int, index: Int) -> Point:
        loop, f = self.loops[depth], self.f
        positions = {
            a: f.add(at, f.mul(index, self.env.size(a.step(loop)))) for a, at in point.positions.items()
        }
        return self._arrive(Point(positions, dict(point.values)), depth)

    def _arrive(self, point: Point, depth: int) -> Point:
        self._wrap(point, depth)
        self._compute(point, [e for e in self.order if self.depth[e] == depth])
        return point

    def _wrap(self, point: Point, depth: int, index: Int = 0) -> list[tuple[Int, Poly]]:
        """Apply the wraps that this depth decides, at `index` of the innermost loop. Gives their positions and steps."""
        f, found = self.f, {}
        for address in self.nest.addresses:  # a wrap comes before the addresses that depend on it
            for wrap, distance in address.wraps.items():
                if self._depth(wrap) == depth:
                    step = wrap.step(self.inner)
                    if wrap not in found:
                        found[wrap] = f.add(point.positions[wrap], f.mul(index, self.env.size(step))), step
                    jump = f.select(f.compare("slt", found[wrap][0], 0), self.env.size(distance), 0)
                    point.positions[address] = f.add(point.positions[address], jump)
        return list(found.values())

    def _lane_point(self, point: Point, index: Int, width: int, todo: Sequence[Expr] | None = None) -> Point:
        """The point at `index` of the innermost loop, with the varying instructions done for `width` lanes."""
        f, size = self.f, self.env.size
        positions = {}
        for address, at in point.positions.items():
            step = address.step(self.inner)
            unit = width > 1 and address.base is not None and self._may_be_unit(address)
            positions[address] = f.add(at, f.mul(index, address.dtype.itemsize if unit else size(step)))
        moved = Point(positions, dict(point.values))
        self._compute(moved, self.varying if todo is None else todo, width)
        return moved

    def _compute(self, point: Point, todo: Sequence[Expr], width: int = 1) -> None:
        values = point.values
        for e in todo:
            if e in values or e.op == "const":
                continue
            self.f.module.observer.source(self.f, e.origin or self.nest.op)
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
        ramp = instructions.ramp(width)
        steps = f.binary(
            "mul", ramp, instructions.splat(f, reg(self.env.size(address.step(self.inner))), width)
        )
        return f.binary("add", instructions.splat(f, first, width), steps)

    def _pointer(self, point: Point, address: Address) -> Reg:
        return self.f.offset(self.env.data(address.base), point.positions[address])

    def _lane_order(self, width: int) -> list[int] | None:
        """With AVX2 it is cheaper to take complex numbers apart into another order than that of memory."""
        size = expr.part_dtypes(self.dtype)[0].itemsize
        if not self._is_mostly_complex or machine.host().vector_bytes != 32 or width * size < 32:
            return None
        run = 8 // size
        return [
            start + run * k + at
            for start in range(0, width, 4 * run)
            for k in (0, 2, 1, 3)
            for at in range(run)
        ]

    def _reordered(self, value: Reg) -> Reg:
        """From the order of memory to that of the lanes, or back."""
        order = self._lane_order(instructions.width_of(value))
        return value if order is None else instructions.shuffle(self.f, value, None, order)

    def _load(self, point: Point, e: Expr, width: int) -> Reg:
        return self._reordered(self._fetch(point, e, width))

    def _fetch(self, point: Point, e: Expr, width: int) -> Reg:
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
            # LLVM would turn a choice between old and new into a masked store, which is slow before AVX-512.
            is_kept = address.base is self.nest.target.base and getattr(self.nest.value, "op", "") == "select"
            return instructions.read(
                f, e.dtype, start, width, volatile=is_kept and machine.host().registers == 16
            )
        if extra is None and step == -size:
            return instructions.shuffle(
                f, instructions.read(f, e.dtype, start, width, (1 - width) * size), None, range(width)[::-1]
            )
        if extra is None and isinstance(step, int) and self._is_interleaved(address):
            # The last load overlaps the one before, unless the gap after it is ours to read.
            count = step // size
            last = (width - 1) * count + address.dtype.itemsize // size - width
            starts = [min(k * width, last) for k in range(count)]
            loads = [instructions.read(f, e.dtype, start, width, at * size) for at in starts]
            whole = instructions.concatenate(f, loads + loads[-1:] * (count == 3))
            places = range(part, count * width, count)
            return instructions.shuffle(
                f, whole, None, [k + k // width * width - starts[k // width] for k in places]
            )
        offsets = [
            f.add(f.mul(k, step), instructions.extract(f, extra, k) if extra else 0) for k in range(width)
        ]
        return instructions.assemble(
            f, [instructions.read(f, e.dtype, start, at=f.add(at, part * size)) for at in offsets], width
        )

    def _store(self, point: Point, values: Sequence[Reg], width: int) -> None:
        f, target, dtype = self.f, self.nest.target, expr.part_dtypes(self.dtype)[0]
        values = [self._reordered(value) for value in values]
        start = self._pointer(point, target)
        if self.nest.scatter is not None:
            start = f.offset(start, self._wide(point, self.nest.scatter, 1))
        if width > 1 and self._may_be_unit(target):
            whole = instructions.interleave(f, values)
            if self.streams and dtype.kind != "b" and width * self.dtype.itemsize >= 16:
                return f.stream(whole, start, min(width * self.dtype.itemsize, 32))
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
