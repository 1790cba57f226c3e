"""Polynomials over sizes and indices, and proofs of inequalities between them.

The proofs remove bounds checks, overflow checks and the clamping of slices, and show that two
views do not overlap. A proof that fails costs speed, never correctness.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from jitlens.ir.graph import FOR, INT, Const, Dim, Op, Value

MAX_SIZE = 2**47  # no address space holds a longer axis
INT64_MIN, INT64_MAX = -(2**63), 2**63 - 1
_MAX_TERMS, _MAX_DEGREE, _PROOF_STEPS = 12, 3, 80

Monomial = tuple[Any, ...]  # symbols, in the order of their `id`


class Poly:
    """A polynomial with integer coefficients. A symbol is any hashable object with an `id`."""

    __slots__ = ("terms",)

    def __init__(self, terms: dict[Monomial, int]) -> None:
        self.terms = terms

    @staticmethod
    def symbol(symbol: Any) -> Poly:
        return Poly({(symbol,): 1})

    @property
    def constant(self) -> int | None:
        terms = self.terms
        return 0 if not terms else terms.get(()) if len(terms) == 1 else None

    def symbols(self) -> set[Any]:
        return {symbol for monomial in self.terms for symbol in monomial}

    def split(self, symbol: Any) -> tuple[Poly, Poly]:
        """`(a, b)` such that this polynomial is `a * symbol + b`, with no `symbol` in `b`."""
        slope, rest = {}, {}
        for monomial, coefficient in self.terms.items():
            if symbol in monomial:
                at = monomial.index(symbol)
                slope[monomial[:at] + monomial[at + 1 :]] = coefficient
            else:
                rest[monomial] = coefficient
        return Poly(slope), Poly(rest)

    def ordered(self) -> list[tuple[Monomial, int]]:
        """The terms in a fixed order, the constant last."""
        return sorted(self.terms.items(), key=lambda t: (not t[0], t[1] < 0, [s.id for s in t[0]]))

    def __add__(self, other: Size) -> Poly:
        terms = dict(self.terms)
        for monomial, coefficient in poly(other).terms.items():
            if total := terms.get(monomial, 0) + coefficient:
                terms[monomial] = total
            else:
                del terms[monomial]
        return Poly(terms)

    def __mul__(self, other: Size) -> Poly:
        if isinstance(other, int):
            return Poly({m: c * other for m, c in self.terms.items()} if other else {})
        terms: dict[Monomial, int] = {}
        for left, a in self.terms.items():
            for right, b in poly(other).terms.items():
                both = tuple(sorted(left + right, key=lambda s: s.id)) if left and right else left or right
                terms[both] = terms.get(both, 0) + a * b
        return Poly({m: c for m, c in terms.items() if c})

    def __neg__(self) -> Poly:
        return self * -1

    def __sub__(self, other: Size) -> Poly:
        return self + -poly(other)

    def __eq__(self, other: object) -> bool:
        if isinstance(other, Poly):
            return self.terms == other.terms
        return other is not None and self.constant == other

    def __hash__(self) -> int:
        return hash(frozenset(self.terms.items()))


Size = Dim | Poly
Bounds = Iterator[tuple[Sequence[Size], int]]  # pairs (cases, scale): some case bounds `symbol * scale`
ZERO = Poly({})


def poly(size: Size) -> Poly:
    """A Python integer of the graph as a polynomial, looking through the arithmetic that made it."""
    if isinstance(size, Poly):
        return size
    if not isinstance(size, Value):
        return Poly({(): size}) if size else ZERO
    pending = [size]
    while size.poly is None:  # not recursive: chains of additions can be as long as the program
        value = pending[-1]
        arithmetic = value.op is not None and value.type == INT and value.op.kind.name in _ARITHMETIC
        operands = value.op.operands if arithmetic and value.op else []
        missing = [v for v in operands if v.poly is None]
        if missing:
            pending += missing
        else:
            pending.pop().poly = _expand(value, [v.poly for v in operands])
    return size.poly


_ARITHMETIC: dict[str, Any] = {
    "py.add": Poly.__add__,
    "py.sub": Poly.__sub__,
    "py.mul": Poly.__mul__,
    "py.neg": Poly.__neg__,
}


def _expand(value: Value, operands: list[Poly]) -> Poly:
    if isinstance(value, Const):
        return poly(int(value.value))
    if value.op is not None and operands:
        result = _ARITHMETIC[value.op.kind.name](*operands)
        small = all(len(m) <= _MAX_DEGREE and abs(c) <= INT64_MAX for m, c in result.terms.items())
        if small and len(result.terms) <= _MAX_TERMS:
            return result
    return Poly.symbol(value)


def product(sizes: Iterable[Size]) -> Poly:
    result = poly(1)
    for size in sizes:
        result = result * size
    return result


def same(a: Size, b: Size) -> bool:
    return a is b or (a == b if type(a) is int and type(b) is int else poly(a) == poly(b))


def same_shape(a: tuple[Dim, ...], b: tuple[Dim, ...]) -> bool:
    return len(a) == len(b) and all(map(same, a, b))


def at_most(a: Size, b: Size, *, machine: bool = False) -> bool:
    """Whether `a <= b` can be proved. With `machine`, every symbol is taken to fit 64 bits."""
    return _Proof(machine).nonnegative(poly(b) - a)


def decide(comparison: str, a: Size, b: Size) -> bool | None:
    """The answer to a comparison, named as in the `operator` module, if it can be proved."""
    if comparison in ("eq", "ne"):
        if same(a, b):
            return comparison == "eq"
        return comparison == "ne" if at_most(poly(a) + 1, b) or at_most(poly(b) + 1, a) else None
    if comparison in ("gt", "ge"):
        a, b = b, a
    gap = poly(b) - a - int(comparison in ("lt", "gt"))
    return True if at_most(0, gap) else False if at_most(gap, -1) else None


def fits_machine(size: Size) -> bool:
    return at_most(INT64_MIN, size, machine=True) and at_most(size, INT64_MAX, machine=True)


class _Proof:
    """One attempt. Its side conditions draw on the same steps, so a long chain of ops costs no more."""

    def __init__(self, machine: bool) -> None:
        self.machine, self.steps = machine, _PROOF_STEPS

    def nonnegative(self, size: Size) -> bool:
        """Replace the youngest symbol by one of its bounds, until a number is left."""
        p = poly(size)
        if (number := p.constant) is not None:
            return number >= 0
        self.steps -= 1
        if self.steps < 0:
            return False
        symbol = max(p.symbols(), key=lambda s: s.id)
        slope, rest = p.split(symbol)
        lower = self.nonnegative(slope)
        if not lower and not self.nonnegative(-slope):
            return False
        return any(
            all(self.nonnegative(slope * bound + rest * scale + (scale - 1)) for bound in cases)
            for cases, scale in self._bounds(symbol, lower)
        )

    def _bounds(self, symbol: Any, lower: bool) -> Bounds:
        if isinstance(symbol, Value):
            if symbol.op is not None:
                yield from self._result_bounds(symbol.op, lower)
            elif (loop := symbol.owner) and loop.kind is FOR and symbol is loop.body.params[0]:
                yield from self._index_bounds(loop, lower)
        if symbol.limits is not None:
            yield [symbol.limits[not lower]], 1
        elif self.machine:
            yield [INT64_MIN if lower else INT64_MAX], 1

    def _index_bounds(self, loop: Op, lower: bool) -> Bounds:
        start, stop, step = map(poly, loop.operands[:3])
        a, b, c = start.constant, stop.constant, step.constant
        if a is not None and b is not None and c and range(a, b, c):
            ends = a, range(a, b, c)[-1]
            yield [min(ends) if lower else max(ends)], 1
        elif self.nonnegative(step):
            yield [start if lower else stop - 1], 1
        elif self.nonnegative(-step):
            yield [stop + 1 if lower else start], 1

    def _result_bounds(self, op: Op, lower: bool) -> Bounds:
        name, operands = op.kind.name, op.operands
        if name in ("py.min", "py.max"):
            if lower == (name == "py.min"):
                yield operands, 1
            else:
                yield from (([operand], 1) for operand in operands)
        elif name == "where":
            yield operands[1:], 1
        elif name == "index":
            yield [0 if lower else poly(operands[1]) - 1], 1
        elif name == "py.floordiv":
            if (divisor := poly(operands[1]).constant or 0) > 0:
                yield [poly(operands[0]) - (divisor - 1 if lower else 0)], divisor
            elif all(map(self.nonnegative, operands)):
                yield [0 if lower else operands[0]], 1
        elif name == "py.mod" and self.nonnegative(operands[1]):
            yield [0 if lower else poly(operands[1]) - 1], 1
        elif name == "py.and_":
            masks_first = sorted(operands, key=lambda v: not isinstance(v, Const))
            yield from (([0 if lower else v], 1) for v in masks_first if self.nonnegative(v))
        elif name == "py.rshift" and self.nonnegative(operands[0]):
            yield [0 if lower else operands[0]], 1
        elif name == "py.abs" and lower:
            yield [0], 1
        elif name == "py.int" and (dtype := operands[0].dtype).kind in "biu":
            low, high = (0, 1) if dtype.kind == "b" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
            yield [low if lower else high], 1
