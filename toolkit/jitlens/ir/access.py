"""Which elements an array op reads and writes, as polynomials in its loop counters.

Fusion asks this to learn what is legal, and lowering to learn the addresses.
"""

from __future__ import annotations

import math
from collections.abc import Container, Sequence
from dataclasses import dataclass

import numpy as np

from jitlens.ir import layout
from jitlens.ir.alias import Aliases
from jitlens.ir.graph import Dim, Op, Trait, Value, fresh_id
from jitlens.ir.sizes import MAX_SIZE, ZERO, Poly, at_most, poly, product, same

Index = tuple[Poly, ...]
UNROLLED_TERMS = 7  # NumPy adds this many terms from left to right, and so does an unrolled sum
_WINDOW_TERMS = 16


class Counter:
    """The symbol for one axis of a loop nest."""

    limits = (0, MAX_SIZE)

    def __init__(self, extent: Dim | Poly, reduced: bool = False) -> None:
        self.id, self.extent, self.reduced = fresh_id(), extent, reduced
        self.poly = ZERO if extent == 1 else Poly.symbol(self)


@dataclass(frozen=True)
class Wrap:
    """The symbol that is one where `position` is negative, and zero elsewhere."""

    position: Poly
    limits = (0, 1)

    @property
    def id(self) -> float:
        return max((symbol.id for symbol in self.position.symbols()), default=0) + 0.5


@dataclass(frozen=True)
class Access:
    """An element of an array that is no view. With no index, any element may be meant."""

    base: Value
    index: Index | None


def is_kernel(op: Op) -> bool:
    """Whether `op` is a loop over array elements."""
    if op.kind.has(Trait.REDUCTION) or op.kind.name in ("assign", "scatter"):
        return True
    return op.kind.has(Trait.ELEMENTWISE) and op.result.is_array


def estimate(size: Dim | Poly) -> int:
    """A size as a number, for weighing costs: what is not known is taken to be largish."""
    guess = lambda symbol: min(1000, symbol.limits[1]) if symbol.limits else 1000  # noqa: E731
    return max(
        (abs(c) * math.prod(map(guess, monomial)) for monomial, c in poly(size).terms.items()), default=0
    )


def is_unrolled(op: Op) -> bool:
    """Whether a reduction is so short that it counts as an elementwise op."""
    if not op.kind.has(Trait.REDUCTION) or not op.result.is_array:
        return False
    terms = product(n for axis, n in enumerate(domain(op)) if axis in op.attrs["axes"]).constant
    is_window = len(op.attrs["axes"]) > 1 and op.attrs.get("ufunc") not in (np.add, np.multiply)
    return terms is not None and 0 < terms <= (_WINDOW_TERMS if is_window else UNROLLED_TERMS)


def domain(op: Op) -> tuple[Dim, ...]:
    """The shape of the loop nest of a kernel op."""
    if op.kind.has(Trait.REDUCTION):
        sizes: dict[int, Dim] = {}
        for operand, axes in zip(op.operands, operand_axes(op)):
            sizes.update({a: n for a, n in zip(axes, operand.shape) if sizes.get(a, 1) == 1})
        return tuple(sizes[axis] for axis in range(len(sizes)))
    return (op.results or op.operands[op.kind.name == "scatter" :])[0].shape


def operand_axes(op: Op) -> Sequence[Sequence[int]]:
    return op.attrs.get("operand_axes") or [range(op.operands[0].ndim)]


def counters(op: Op) -> tuple[list[Counter], list[Counter]]:
    """A counter for each axis of the domain, and the same counters in loop order without those of length one."""
    reduces = op.kind.has(Trait.REDUCTION) and not is_unrolled(op)
    shape = domain(op) if reduces or not op.results else op.result.shape
    made = [Counter(n, reduces and axis in op.attrs["axes"]) for axis, n in enumerate(shape)]
    if reduces:
        order = op.attrs["order"]
    else:
        order = range(len(shape)) if op.kind.name == "scatter" else (op.results or op.operands)[0].array.order
    return made, [made[axis] for axis in order if shape[axis] != 1]


def broadcast(value: Value, index: Index) -> Index:
    return tuple(ZERO if n == 1 else i for n, i in zip(value.shape, index[len(index) - value.ndim :]))


def through_views(value: Value, index: Index) -> tuple[Value, Index]:
    while value.op is not None and layout.is_view(value):
        value, starts, links = layout.view_parts(value.op)
        inner = [poly(start) for start in starts]
        for axis, source_axis, step in links:
            inner[source_axis] += index[axis] * step
        index = tuple(inner)
    return value, index


def base_of(value: Value) -> Value:
    while value.op is not None and layout.is_view(value):
        value = value.op.operands[0]
    return value


def term_reads(op: Op, index: Index) -> list[tuple[Value, Index]]:
    """The operand elements in one term of a reduction."""
    pairs = zip(op.operands, operand_axes(op))
    return [(v, broadcast(v, tuple(index[axis] for axis in axes))) for v, axes in pairs]


def unrolled_terms(op: Op, index: Index) -> list[Index]:
    """The points of the domain that one element of an unrolled reduction combines, in order."""
    shape, axes = domain(op), op.attrs["axes"]
    kept = iter(i for a, i in enumerate(index) if not op.attrs.get("keepdims") or a not in axes)
    points = [[ZERO if axis in axes else next(kept) for axis in range(len(shape))]]
    for axis in op.attrs["order"]:
        if axis in axes:
            steps = range(poly(shape[axis]).constant or 0)
            points = [[*p[:axis], poly(k), *p[axis + 1 :]] for p in points for k in steps]
    return [tuple(point) for point in points]


def operand_reads(op: Op, index: Index) -> list[tuple[Value, Index | None]]:
    """The operand elements that `op` reads at one point of its loop nest."""
    if op.kind.has(Trait.REDUCTION):
        points = unrolled_terms(op, index) if is_unrolled(op) else [index]
        return [read for point in points for read in term_reads(op, point)]
    if op.kind.name == "roll":
        (array, shift), axis = op.operands, op.attrs["axis"]
        at = index[axis] - shift
        wrapped = at + Poly.symbol(Wrap(at)) * array.shape[axis]
        return [(array, broadcast(array, (*index[:axis], wrapped, *index[axis + 1 :])))]
    indirect = op.kind.name in ("gather", "scatter")
    rest = op.operands[indirect or op.kind.name == "assign" :]
    first: list[tuple[Value, Index | None]] = [(op.operands[0], None)] if op.kind.name == "gather" else []
    return first + [(v, broadcast(v, index)) for v in rest]


def reads(op: Op, index: Index, inlined: Container[Op]) -> list[Access]:
    """The memory that `op` reads, when the ops in `inlined` are computed on the spot."""
    seen: dict[Access, None] = {}
    pending = [(op, index)]
    while pending:
        for value, at in operand_reads(*pending.pop()):
            if value.is_array:
                read = Access(base_of(value), None) if at is None else Access(*through_views(value, at))
                if read not in seen and read.index is not None and read.base.op and read.base.op in inlined:
                    pending.append((read.base.op, read.index))
                seen[read] = None
    return [read for read in seen if read.base.op not in inlined]


def write(op: Op, made: Sequence[Counter]) -> Access:
    if op.kind.name == "scatter":
        return Access(base_of(op.operands[0]), None)
    if op.kind.name == "assign":
        return Access(*through_views(op.operands[0], tuple(c.poly for c in made)))
    keepdims = op.attrs.get("keepdims")
    return Access(op.result, tuple(ZERO if c.reduced else c.poly for c in made if keepdims or not c.reduced))


def interferes(written: Access, read: Access, aliases: Aliases) -> bool:
    """Whether one loop nest might read an element after it has overwritten it."""
    if written.base is not read.base or written.index is None or read.index is None:
        return aliases.may_alias(written.base, read.base)
    return written.index != read.index and not any(map(apart, written.index, read.index))


def apart(a: Poly, b: Poly) -> bool:
    (low_a, high_a, step_a), (low_b, high_b, step_b) = _span(a), _span(b)
    if low_a is None or high_a is None or low_b is None or high_b is None:
        return False
    gap = (low_a - low_b).constant
    interleaved = gap is not None and step_a == step_b and step_a > 1 and gap % step_a != 0
    return interleaved or at_most(high_a + 1, low_b) or at_most(high_b + 1, low_a)


def _span(index: Poly) -> tuple[Poly | None, Poly | None, int]:
    """The least and greatest value of an index over its loop nest, and its step if it has one."""
    low, high, steps = index, index, []
    for symbol in index.symbols():
        if isinstance(symbol, Wrap):
            return None, None, 0
        if isinstance(symbol, Counter):
            slope, low = low.split(symbol)
            high = high.split(symbol)[1]
            if (step := slope.constant) is None:
                return None, None, 0
            reach = (poly(symbol.extent) - 1) * step
            low, high = (low, high + reach) if step > 0 else (low + reach, high)
            steps.append(abs(step))
    return low, high, steps[0] if len(steps) == 1 else 0


def same_rows(a: Access, row_a: Counter, b: Access, row_b: Counter) -> bool:
    """Whether `a` and `b` can only meet where their two row counters are equal."""
    if a.base is not b.base or a.index is None or b.index is None or not same(row_a.extent, row_b.extent):
        return False
    for i, j in zip(a.index, b.index):
        (slope, rest), other = i.split(row_a), j.split(row_b)
        if (
            slope.constant
            and (slope, rest) == other
            and not any(isinstance(s, (Counter, Wrap)) for s in rest.symbols())
        ):
            return True
    return False
