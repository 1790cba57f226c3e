"""The scalar instructions. Everything that a kernel computes is a graph of these, on real numbers only."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np

BOOL, I32, I64, U64, F32, F64 = map(np.dtype, (bool, np.int32, np.int64, np.uint64, np.float32, np.float64))


class Expr:
    """One instruction.

    Leaves: `const`, `scalar` (a part of a graph value), `position` (a loop counter) and `load`.
    Arithmetic: add sub mul div rem neg fma and or xor shl shr lt le eq ne select convert bits, where integers
    wrap, `div` and `rem` truncate and may not see a zero, and shifts may not be oversized.
    Others: `call` (an exact function such as sqrt), `libm`, `overflows`, and `flag`, which passes its second
    operand on and raises a floating-point flag if its first is true.
    """

    __slots__ = ("args", "detail", "dtype", "op", "origin")

    def __init__(self, op: str, dtype: np.dtype, args: tuple[Expr, ...] = (), detail: Any = None) -> None:
        self.op, self.dtype, self.args, self.detail = op, dtype, args, detail
        self.origin: Any = None  # the inlined op that it is part of, for linking code to the user's lines

    def like(self, other: Any) -> Expr:
        return other if isinstance(other, Expr) else const(other, self.dtype)

    def _binary(self, op: str, other: Any) -> Expr:
        return Expr(op, self.dtype, (self, self.like(other)))

    def _compare(self, op: str, other: Any, swap: bool = False) -> Expr:
        other = self.like(other)
        if self.op == other.op == "const":
            a, b = (other.detail, self.detail) if swap else (self.detail, other.detail)
            return const({"lt": a < b, "le": a <= b, "eq": a == b, "ne": a != b}[op], BOOL)
        return Expr(op, BOOL, (other, self) if swap else (self, other))

    def __add__(self, other: Any) -> Expr:
        return self._binary("or" if self.dtype == BOOL else "add", other)

    def __sub__(self, other: Any) -> Expr:
        return self._binary("sub", other)

    def __mul__(self, other: Any) -> Expr:
        return self._binary("and" if self.dtype == BOOL else "mul", other)

    def __truediv__(self, other: Any) -> Expr:
        return self._binary("div", other)

    def __mod__(self, other: Any) -> Expr:
        return self._binary("rem", other)

    def __and__(self, other: Any) -> Expr:
        other = self.like(other)
        return next((e for e in (self, other) if e.is_false), None) or self._binary("and", other)

    def __or__(self, other: Any) -> Expr:
        other = self.like(other)
        return other if self.is_false else self if other.is_false else self._binary("or", other)

    def __xor__(self, other: Any) -> Expr:
        return self._binary("xor", other)

    def __lshift__(self, other: Any) -> Expr:
        return self._binary("shl", other)

    def __rshift__(self, other: Any) -> Expr:
        return self._binary("shr", other)

    def __neg__(self) -> Expr:
        return Expr("neg", self.dtype, (self,))

    def __invert__(self) -> Expr:
        return self ^ ~self.dtype.type(0)

    def __lt__(self, other: Any) -> Expr:
        return self._compare("lt", other)

    def __le__(self, other: Any) -> Expr:
        return self._compare("le", other)

    def __gt__(self, other: Any) -> Expr:
        return self._compare("lt", other, swap=True)

    def __ge__(self, other: Any) -> Expr:
        return self._compare("le", other, swap=True)

    def eq(self, other: Any) -> Expr:
        return self._compare("eq", other)

    def ne(self, other: Any) -> Expr:
        return self._compare("ne", other)

    @property
    def is_false(self) -> bool:
        return self.op == "const" and not self.detail


@dataclass(frozen=True)
class Complex:
    real: Expr
    imag: Expr

    @property
    def dtype(self) -> np.dtype:
        return np.result_type(self.real.dtype, np.complex64)


Number = Expr | Complex


def parts(number: Number) -> tuple[Expr, ...]:
    return (number.real, number.imag) if isinstance(number, Complex) else (number,)


def claim(number: Number, op: Any) -> Number:
    """Make `op` the origin of the instructions behind `number` that have none yet."""
    pending = list(parts(number))
    while pending:
        if (e := pending.pop()).origin is None:
            e.origin = op
            pending += e.args
    return number


def from_parts(items: Any) -> Number:
    first, *rest = items
    return Complex(first, *rest) if rest else first


def part_dtypes(dtype: np.dtype) -> list[np.dtype]:
    return [np.finfo(dtype).dtype] * 2 if dtype.kind == "c" else [dtype]


def const(value: Any, dtype: np.dtype) -> Expr:
    return Expr("const", dtype, (), dtype.type(value))


def constant(value: Any, dtype: np.dtype) -> Number:
    return from_parts(
        const(part, d)
        for part, d in zip((value.real, value.imag) if dtype.kind == "c" else [value], part_dtypes(dtype))
    )


def call(name: str, *args: Expr) -> Expr:
    return Expr("call", args[0].dtype, args, name)


def fma(a: Expr, b: Expr, c: Expr) -> Expr:
    """`a * b + c`, rounded once where the machine can do that."""
    return Expr("fma", a.dtype, (a, b, c))


def select(condition: Expr, a: Any, b: Any) -> Any:
    if isinstance(a, Complex):
        return Complex(select(condition, a.real, b.real), select(condition, a.imag, b.imag))
    a, b = (a, a.like(b)) if isinstance(a, Expr) else (b.like(a), b)
    if condition.op == "const":
        return a if condition.detail else b
    return Expr("select", a.dtype, (condition, a, b))


def flag(condition: Expr, kind: str, value: Expr) -> Expr:
    return value if condition.is_false else Expr("flag", value.dtype, (condition, value), kind)


def convert(number: Number, dtype: np.dtype) -> Any:
    """What `astype` gives."""
    if number.dtype == dtype:
        return number
    if dtype.kind == "c":
        real, imag = part_dtypes(dtype)
        return Complex(
            convert(parts(number)[0], real),
            convert(number.imag, imag) if isinstance(number, Complex) else const(0, imag),
        )
    if isinstance(number, Complex):
        return number.real.ne(0) | number.imag.ne(0)
    if dtype == BOOL:
        return number.ne(0)
    if number.op == "const" and (
        number.dtype.kind != "f" or (dtype.kind == "f" and not 1e38 < abs(number.detail) < np.inf)
    ):
        with np.errstate(under="ignore"):
            return const(number.detail.astype(dtype), dtype)
    if number.dtype.kind == "f" and dtype.kind in "iu" and dtype not in (I32, I64, U64):
        number = Expr("convert", I32 if dtype.itemsize < 4 else I64, (number,))  # as C compilers do it
    return Expr("convert", dtype, (number,))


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
