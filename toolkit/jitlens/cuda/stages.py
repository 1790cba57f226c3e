"""Merges the nests of a kernel into stages: single passes in which nests hand each other values in registers.

The CPU runs nest after nest on a block that fits its cache. A GPU thread runs all of them on one element.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from jitlens.ir.sizes import ZERO, Poly, at_most, product
from jitlens.loops import expr, schedule
from jitlens.loops.expr import Expr
from jitlens.loops.lowering import Address, Nest

Bound = Callable[[Poly], int]  # a number that an extent does not exceed
_SHARED_BYTES = 36 * 1024  # of the 48 KB that a block can have


def instructions(nest: Nest) -> list[Expr]:
    numbers = (x for x in (nest.value, nest.factor, nest.scatter) if x is not None)
    return expr.in_order(part for number in numbers for part in expr.parts(number))


def loads(nest: Nest) -> list[tuple[Address, bool]]:
    """What a nest reads, and whether that is a gather."""
    return [(e.detail[0], bool(e.args)) for e in instructions(nest) if e.op == "load"]


def steps(nest: Nest, address: Address) -> list[Poly]:
    return [address.step(loop) for loop in nest.loops]


def place(nest: Nest, address: Address) -> Hashable:
    """Equal for addresses that are the same element at every point, in whichever nest of a stage."""
    wraps = tuple((place(nest, wrap), distance) for wrap, distance in address.wraps.items())
    return address.base, address.offset, tuple(steps(nest, address)), wraps


def keeps_order(nest: Nest, regroups: bool) -> bool:
    """Whether a reduction has to combine its terms one after the other, as NumPy does across rows."""
    if nest.ufunc is None or nest.target.dtype.kind not in "fc" or regroups:
        return False
    across_rows = any(loop.reduced for loop in nest.loops) and not nest.loops[-1].reduced
    return schedule.is_sequential(nest.op) or (nest.ufunc is np.add and nest.factor is None and across_rows)


@dataclass(eq=False)
class Stage:
    """Nests over the same extents. An axis is a position in each one's loops."""

    nests: list[Nest]
    most: list[int]  # by axis
    ordered: bool = False

    @property
    def reductions(self) -> list[Nest]:
        return [nest for nest in self.nests if nest.ufunc is not None]

    @property
    def reduced(self) -> list[int]:
        return [axis for axis, loop in enumerate((self.reductions or self.nests)[0].loops) if loop.reduced]

    @property
    def axes(self) -> list[int]:
        return list(range(len(self.most)))

    @property
    def kept(self) -> list[int]:
        return [axis for axis in self.axes if axis not in self.reduced]

    def extent(self, axes: Iterable[int]) -> Poly:
        return product(self.nests[0].loops[axis].extent for axis in axes)

    def bound(self, axes: Iterable[int]) -> int:
        return math.prod(self.most[axis] for axis in axes)

    def accesses(self) -> list[tuple[Nest, Address, bool]]:
        """Every read and write, and whether it is a gather."""
        return [(nest, *access) for nest in self.nests for access in [(nest.target, False), *loads(nest)]]

    def reads_from_memory(self) -> set[Any]:
        written: set[Any] = set()
        read: set[Any] = set()
        for nest in self.nests:
            read |= {address.base for address, _ in loads(nest)} - written
            written.add(nest.target.base)
        return read

    def meetings(self, nest: Nest) -> list[bool]:
        """For each pair of accesses that orders `nest` after this stage, whether they are to the same element."""
        found = []
        for other, theirs, gathers in self.accesses():
            for mine, also_gathers in [(nest.target, False), *loads(nest)]:
                writers = [n for n, address in ((other, theirs), (nest, mine)) if address is n.target]
                if writers and mine.base == theirs.base:
                    plain = not (gathers or also_gathers or any(n.ufunc for n in writers))
                    found.append(plain and place(nest, mine) == place(other, theirs))
        return found

    def has_shape_for(self, nest: Nest) -> bool:
        if [loop.extent for loop in nest.loops] != [loop.extent for loop in self.nests[0].loops]:
            return False
        reduced = [axis for axis, loop in enumerate(nest.loops) if loop.reduced]
        return not self.ordered and (nest.ufunc is None or not self.reductions or reduced == self.reduced)

    def collapse(self, first: int = 0) -> None:
        """From axis `first` on, merge neighbouring axes wherever all addresses run on without a gap."""
        for inner in reversed(self.axes[first + 1 :]):
            length = self.extent([inner])
            pairs = (steps(n, address)[inner - 1 : inner + 1] for n in self.nests for address in n.addresses)
            if (inner in self.reduced) == (inner - 1 in self.reduced) and all(
                a == b * length for a, b in pairs
            ):
                self.most[inner - 1 : inner + 1] = [self.bound([inner - 1, inner])]
                for nest in self.nests:
                    outer = nest.loops.pop(inner - 1)
                    nest.loops[inner - 1].extent *= outer.extent


def merge(nests: Sequence[Nest], bound: Bound, regroups: bool) -> list[Stage]:
    stages: list[Stage] = []
    for nest in nests:
        ordered, home = keeps_order(nest, regroups), None
        for stage in [] if ordered else reversed(stages):
            meetings = stage.meetings(nest)
            if stage.has_shape_for(nest) and all(meetings):
                home = stage
            if home or meetings:
                break
        if home is None:
            stages.append(home := Stage([], [bound(loop.extent) for loop in nest.loops], ordered))
        home.nests.append(nest)
    return stages


def row_axes(stages: Sequence[Stage]) -> int:
    """How many leading axes make a row, such that a team of threads can take a row through all these stages."""
    for count in range(min(len(stage.most) for stage in stages), 0, -1):
        first = [stages[0].extent([axis]) for axis in range(count)]
        if all(
            [stage.extent([axis]) for axis in range(count)] == first
            and not stage.ordered
            and (not stage.reductions or stage.kept == list(range(count)))
            for stage in stages
        ) and (count == 1 or _stay_in_their_rows(stages, count)):
            return count
    return 0


def _stay_in_their_rows(stages: Sequence[Stage], count: int) -> bool:
    """Fusion has proved this for the first axis. Here each row has to have a stretch of memory to itself."""
    written = {nest.target.base: nest for stage in stages for nest in stage.nests}
    for nest, address, gathers in (access for stage in stages for access in stage.accesses()):
        if (writer := written.get(address.base)) is not None:
            own, lengths = steps(nest, address), [loop.extent for loop in nest.loops]
            reach = sum((step * (n - 1) for step, n in zip(own[count:], lengths[count:])), ZERO)
            if (
                gathers
                or address.wraps
                or (address.offset, own[:count])
                != (writer.target.offset, steps(writer, writer.target)[:count])
                or not all(at_most(0, step) for step in own)
                or not at_most(reach + address.dtype.itemsize, own[count - 1])
                or not all(at_most(own[axis] * lengths[axis], own[axis - 1]) for axis in range(1, count))
            ):
                return False
    return True


def shared_bytes(stages: Sequence[Stage], count: int, candidates: set[Any], teams: int) -> dict[Any, int]:
    """The scratch buffers of which a row fits shared memory, the smallest first, each with its bytes."""
    sizes = {}
    for stage in stages:
        for nest in stage.nests:
            if nest.target.base in candidates:
                inner = [] if nest.ufunc else stage.axes[count:]
                sizes[nest.target.base] = (
                    -(-max(stage.bound(inner), 1) * nest.target.dtype.itemsize // 16) * 16
                )
    chosen: dict[Any, int] = {}
    for base, size in sorted(sizes.items(), key=lambda item: item[1]):
        if (sum(chosen.values()) + size) * teams <= _SHARED_BYTES:
            chosen[base] = size
    return chosen
