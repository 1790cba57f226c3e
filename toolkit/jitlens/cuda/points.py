"""Prints what a thread does at one point of a stage: addresses, loads, arithmetic and stores."""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence

import numpy as np

from jitlens.cuda import instructions
from jitlens.cuda.instructions import stored_type, type_of
from jitlens.cuda.source import Writer
from jitlens.cuda.stages import Stage, place, steps
from jitlens.ir.graph import Op
from jitlens.loops import expr, forms
from jitlens.loops.expr import Expr, Number
from jitlens.loops.lowering import Address, Nest

Counters = Mapping[int, str]  # by axis


def index_type(bound: int) -> str:
    """Dividing 64-bit numbers is several times slower. The margin is for threads past the end."""
    return "unsigned" if bound < 2**30 else "unsigned long long"


def unravel(f: Writer, stage: Stage, axes: Sequence[int], index: str) -> dict[int, str]:
    """The counters of `axes` at a flat index, which is in range."""
    counters, type = {}, index_type(stage.bound(axes))
    for axis in reversed(axes[1:]):
        extent = stage.extent([axis])
        length = str(max(extent.constant, 1)) if extent.constant is not None else f"({type}){f.size(extent)}"
        counters[axis] = f.define("long long", "i", f"{index} % {length}")
        index = f"{index} / {length}"
    return counters | {axis: f.define("long long", "i", index) for axis in axes[:1]}


class Point:
    """Equal instructions are printed once, which holds as long as all loads come before all stores."""

    def __init__(self, f: Writer, counters: Counters | None = None) -> None:
        self.f, self.counters = f, counters or {}
        self.held: dict[Hashable, Sequence[str]] = {}  # by place: elements that are in registers
        self.names: dict[Expr, str] = {}
        self._by_text: dict[tuple[str, str], str] = {}

    def offset(self, nest: Nest, address: Address) -> str:
        size = self.f.size
        terms = [
            self.counters[axis] if step == 1 else f"{self.counters[axis]} * {size(step)}"
            for axis, step in enumerate(steps(nest, address))
            if step != 0
        ]
        terms += [size(address.offset)] * (address.offset != 0)
        terms += [f"({self.offset(nest, at)} < 0 ? {size(jump)} : 0)" for at, jump in address.wraps.items()]
        return " + ".join(terms) or "0"

    def pointer(self, nest: Nest, address: Address, *more: str | int, writes: bool = False) -> str:
        offset = " + ".join(str(term) for term in (self.offset(nest, address), *more) if term not in (0, "0"))
        base = self.f.array(address.base, writes)
        return f"{base} + ({offset})" if offset else base

    def number(self, number: Number, nest: Nest | None = None, origin: Op | None = None) -> list[str]:
        for e in expr.in_order(expr.parts(number)):
            if e not in self.names:
                self.names[e] = self._instruction(e, nest, e.origin or origin or (nest.op if nest else None))
        return [self.names[part] for part in expr.parts(number)]

    def _instruction(self, e: Expr, nest: Nest | None, origin: Op | None) -> str:
        args = [self.names[arg] for arg in e.args]
        if e.op == "const":
            return instructions.constant(e.detail)
        if e.op == "scalar":
            return self.f.scalar(*e.detail)
        if e.op == "load" and nest is not None:
            address, part = e.detail
            if not args and (held := self.held.get(place(nest, address))):
                text = held[part]
                if text.isidentifier():
                    return text
            else:
                text = f"load<{stored_type(e.dtype)}>({self.pointer(nest, address, *args, part * e.dtype.itemsize)})"
        elif e.op == "position" and nest is not None:
            text = self.offset(nest, e.detail)
        else:
            text = instructions.text_of(e, args)
        if (key := (type_of(e.dtype), text)) not in self._by_text:
            self._by_text[key] = self.f.define(key[0], "t", text, origin)
        return self._by_text[key]

    def given(self, names: Sequence[str], dtype: np.dtype) -> Number:
        """A number that the C expressions `names` hold."""
        parts = [Expr("given", part) for part in expr.part_dtypes(dtype)]
        self.names.update(zip(parts, names))
        return expr.from_parts(parts)

    def store(self, nest: Nest, values: Sequence[str], *more: str, address: Address | None = None) -> None:
        address = address or nest.target
        for at, (value, dtype) in enumerate(zip(values, expr.part_dtypes(address.dtype))):
            pointer = self.pointer(nest, address, *more, at * dtype.itemsize, writes=True)
            self.f.line(f"store<{stored_type(dtype)}>({pointer}, {value});", nest.op)


def variables(f: Writer, hint: str, dtype: np.dtype, values: Sequence[str]) -> list[str]:
    """A variable for each part of a number."""
    names = [f.fresh(hint) for _ in values]
    for name, part, value in zip(names, expr.part_dtypes(dtype), values):
        f.line(f"{type_of(part)} {name} = {value};")
    return names


def assign(f: Writer, names: Sequence[str], values: Sequence[str], origin: Op | None = None) -> None:
    for name, value in zip(names, values):
        f.line(f"{name} = {value};", origin)


class Total:
    """The running result of a reduction."""

    def __init__(self, f: Writer, nest: Nest) -> None:
        assert nest.ufunc is not None
        self.f, self.nest, self.ufunc, self.dtype = f, nest, nest.ufunc, nest.target.dtype
        self.identity = Point(f).number(forms.identity(self.ufunc, self.dtype))
        self.names = variables(f, "total", self.dtype, self.identity)

    def add(self, term: Sequence[str], factor: Sequence[str] = (), before: bool = False) -> None:
        """With `before`, the term comes before what has been added so far."""
        point = Point(self.f)
        total, value = (point.given(names, self.dtype) for names in (self.names, term))
        if factor:
            result = forms.multiply_add(point.given(factor, self.dtype), value, total)
        else:
            result = forms.combine(self.ufunc, *((value, total) if before else (total, value)))
        assign(self.f, self.names, point.number(result, origin=self.nest.op), self.nest.op)

    def shuffled(self, names: Sequence[str], how: str, lane: str, mask: str = "~0u") -> list[str]:
        """Another thread's value of `names`."""
        texts = [f"__shfl{how}_sync({mask}, {name}, {lane})" for name in names]
        return variables(self.f, "other", self.dtype, texts)
