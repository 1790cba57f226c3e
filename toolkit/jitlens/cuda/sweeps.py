"""Prints the pass of a team of threads over some axes of a stage.

Neighbouring threads take neighbouring points, so that their accesses coalesce. Each takes several points a trip and
reads all of them before it writes any, which keeps enough loads in flight to fill the memory bus. Where arrays lie
densely along the last axis, those points are neighbours too, and move 16 bytes at a time.
"""

from __future__ import annotations

from collections.abc import Container, Hashable, Sequence
from typing import Any

from jitlens.cuda.instructions import stored_type, type_of
from jitlens.cuda.points import Counters, Point, Total, index_type, unravel
from jitlens.cuda.source import Writer
from jitlens.cuda.stages import Stage, instructions, loads, place, steps
from jitlens.loops import expr
from jitlens.loops.lowering import Address, Nest

_PACK_BYTES, _MOST_POINTS = 16, 8
_LIGHT = 48  # instructions, up to which a thread has the registers for four points
_CALL = 20  # instructions in a math function


class Sweep:
    def __init__(self, stage: Stage, axes: Sequence[int], unstored: Container[Any], spare: int) -> None:
        """`unstored` arrays are read only within the stage. `spare` is how many points there are for a thread."""
        self.stage, self.axes, self.unstored = stage, axes, unstored
        weight = sum(_CALL if e.op == "libm" else 1 for nest in stage.nests for e in instructions(nest))
        wanted = min(4 if weight <= _LIGHT else 2 if weight <= 3 * _LIGHT else 1, max(spare, 1))
        self.width = self._pack_width() if wanted > 1 else 1
        self.points = self.width if 1 < self.width else 1 << wanted.bit_length() - 1

    def _is_dense(self, nest: Nest, address: Address) -> bool:
        return not address.wraps and steps(nest, address)[self.axes[-1]] == address.dtype.itemsize

    def _pack_width(self) -> int:
        """Packs pay only if they are aligned, which the shifted reads of a stencil are not."""
        moving = [
            (nest, address)
            for nest, address, gathers in self.stage.accesses()
            if not gathers and address.base not in self.unstored and self.axes
            if address.wraps or steps(nest, address)[self.axes[-1]] != 0
        ]
        if not moving or not all(self._is_dense(*access) for access in moving):
            return 1
        width = min(_PACK_BYTES // max(address.dtype.itemsize for _, address in moving), _MOST_POINTS)
        if len(self.axes) > 1 and any(c % width for c in self.stage.extent(self.axes[-1:]).terms.values()):
            return 1
        for nest, address in moving:
            others = [
                address.offset,
                *(s for axis, s in enumerate(steps(nest, address)) if axis != self.axes[-1]),
            ]
            if any(c % (width * address.dtype.itemsize) for size in others for c in size.terms.values()):
                return 1
        return width

    def print(self, f: Writer, fixed: Counters, lane: str, lanes: str, once: bool = False) -> list[Total]:
        """This thread is number `lane` of `lanes`. Gives its share of each reduction."""
        self.f, self.fixed, self.lanes = f, fixed, lanes
        self.totals = {nest: Total(f, nest) for nest in self.stage.reductions}
        self.type, self.count = index_type(self.stage.bound(self.axes)), f.size(self.stage.extent(self.axes))
        start = f"{self.type} first = {lane}" + f" * {self.width}" * (self.width > 1)
        step = f"{lanes} * {self.points}" if self.points > 1 else lanes
        ending = f"first < {self.count}"
        with f.block(f"if ({start}; {ending})" if once else f"for ({start}; {ending}; first += {step})"):
            if self.points == 1:
                point = self._point("first")
                self._deliver(point, self._compute(point))
            else:
                self._packs() if self.width > 1 else self._interleaved()
        return list(self.totals.values())

    def _point(self, index: str) -> Point:
        return Point(self.f, {**self.fixed, **unravel(self.f, self.stage, self.axes, index)})

    def _each(self) -> Any:
        return self.f.block(f"for (int k = 0; k < {self.points}; k++)", unroll=True)

    def _outputs(self) -> list[Nest]:
        """The nests whose values leave the point: reductions, and the last to write each element."""
        last = {place(nest, nest.target): nest for nest in self.stage.nests}
        return [nest for nest in last.values() if nest.target.base not in self.unstored]

    def _compute(self, point: Point) -> dict[Nest, list[str]]:
        """The parts of each output's value, followed by those of its factor."""
        values = {}
        for nest in self.stage.nests:
            numbers = (number for number in (nest.value, nest.factor) if number is not None)
            values[nest] = [name for number in numbers for name in point.number(number, nest)]
            if nest.ufunc is None:
                point.held[place(nest, nest.target)] = values[nest]
        return {nest: values[nest] for nest in self._outputs()}

    def _deliver(self, point: Point, values: dict[Nest, list[str]]) -> None:
        for nest, names in values.items():
            if nest.ufunc is None:
                point.store(nest, names)
            else:
                count = len(self.totals[nest].names)
                self.totals[nest].add(names[:count], names[count:])

    def _registers(self, nests: Sequence[Nest]) -> dict[Nest, list[str]]:
        registers: dict[Nest, list[str]] = {}
        for nest in nests:
            dtypes = expr.part_dtypes(nest.target.dtype) * (1 + (nest.factor is not None))
            names = [self.f.fresh("values") for _ in dtypes]
            for name, dtype in zip(names, dtypes):
                self.f.line(f"{type_of(dtype)} {name}[{self.points}];")
            registers[nest] = [f"{name}[k]" for name in names]
        return registers

    def _keep(self, point: Point, registers: dict[Nest, list[str]]) -> None:
        for nest, values in self._compute(point).items():
            for register, value in zip(registers[nest], values):
                self.f.line(f"{register} = {value};", nest.op)

    def _interleaved(self) -> None:
        """Past the end a thread repeats its first point, so that no branch stands between the loads."""
        f, registers, index = self.f, self._registers(self._outputs()), f"first + k * {self.lanes}"
        with self._each():
            at = f.define(self.type, "at", f"{index} < {self.count} ? {index} : first")
            self._keep(self._point(at), registers)
        with self._each(), f.block(f"if ({index} < {self.count})"):
            stores = any(nest.ufunc is None for nest in registers)
            self._deliver(self._point(f"({index})") if stores else Point(f), registers)

    def _packs(self) -> None:
        f, width, start = self.f, self.width, self._point("first")
        length = self.stage.extent(self.axes[-1:])
        ragged = any(c % width for c in length.terms.values())
        count = (
            f.define("int", "count", f"{self.count} - first < {width} ? {self.count} - first : {width}")
            if ragged
            else str(width)
        )

        def pack(address: Address) -> tuple[str, int, str]:
            dtypes = expr.part_dtypes(address.dtype)
            return (
                f"{stored_type(dtypes[0])}, {width * len(dtypes)}",
                len(dtypes),
                count + " * 2" * (len(dtypes) > 1),
            )

        def items(name: str, parts: int) -> list[str]:
            return [f"{name}.item[k]"] if parts == 1 else [f"{name}.item[2 * k]", f"{name}.item[2 * k + 1]"]

        held: dict[Hashable, Sequence[str]] = {}
        written = set()
        for nest in self.stage.nests:
            for address, gathers in loads(nest):
                key = place(nest, address)
                if not gathers and self._is_dense(nest, address) and key not in held and key not in written:
                    shape, parts, wanted = pack(address)
                    text = f"load_pack<{shape}>({start.pointer(nest, address)}, {wanted})"
                    held[key] = items(f.define("auto", "pack", text, nest.op), parts)
            written.add(place(nest, nest.target))
        terms = self._registers(self.stage.reductions)
        packs = {nest: f.fresh("pack") for nest in self._outputs() if nest.ufunc is None}
        for nest, name in packs.items():
            f.line(f"Pack<{pack(nest.target)[0]}> {name};")
        with self._each():
            step = f"(k < {count} ? k : 0)" if ragged else "k"
            point = Point(f, {**start.counters, self.axes[-1]: f"({start.counters[self.axes[-1]]} + {step})"})
            point.held = held
            self._keep(
                point, terms | {nest: items(name, pack(nest.target)[1]) for nest, name in packs.items()}
            )
        for nest, name in packs.items():
            f.line(
                f"store_pack({start.pointer(nest, nest.target, writes=True)}, {name}, {pack(nest.target)[2]});",
                nest.op,
            )
        if terms:
            with self._each(), f.block(f"if (k < {count})"):
                self._deliver(start, terms)
