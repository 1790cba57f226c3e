"""`bind`, the one way into a graph."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import numpy as np

from jitlens.errors import Untraceable
from jitlens.ir.graph import (
    BOOL,
    HANDLE,
    INT,
    PYTHON_TYPES,
    Block,
    Const,
    Graph,
    Op,
    OpDef,
    Scalar,
    Trait,
    Type,
    Value,
)
from jitlens.ir.sizes import INT64_MAX, INT64_MIN

MAX_OPS = 200_000
NUMERIC = "?bBhHiIlLqQfdFD"  # the codes of the dtypes that compile


class Builder:
    def __init__(self, graph: Graph) -> None:
        self.graph, self.block, self.location = graph, graph.body, graph.location
        self.count = 0
        # Equal integer expressions become one value, which is how two shapes are seen to be equal.
        self._shared: dict[Hashable, Op] = {}

    @contextmanager
    def opened(self) -> Iterator[Builder]:
        token = _open.set(self)
        try:
            yield self
        finally:
            _open.reset(token)

    @contextmanager
    def inside(self, block: Block) -> Iterator[Block]:
        outer, self.block = self.block, block
        try:
            yield block
        finally:
            self.block = outer

    @contextmanager
    def back_in(self, block: Block) -> Iterator[Block]:
        """Add to a block that was left earlier. It cannot share what has come after it in the blocks around it."""
        shared, self._shared = self._shared, {}
        try:
            with self.inside(block):
                yield block
        finally:
            self._shared = shared

    def append(self, op: Op) -> Op:
        if op.kind.has(Trait.ELEMENTWISE) and all(v.type in (INT, BOOL) for v in op.results + op.operands):
            key = op.kind, *(v.value if isinstance(v, Const) else v for v in op.operands)
            if (twin := self._shared.get(key)) is not None and self._encloses(twin.parent):
                return twin
            self._shared[key] = op
        self.count += 1
        if self.count > MAX_OPS:
            raise Untraceable(f"the graph would have more than {MAX_OPS:,} ops", "Split the code up.")
        return self.block.append(op)

    def _encloses(self, outer: Block | None) -> bool:
        block: Block | None = self.block
        while block is not None and block is not outer:
            block = block.owner.parent if block.owner else None
        return block is not None


_open: ContextVar[Builder] = ContextVar("jitlens.builder")
current = _open.get


def bind(kind: OpDef, operands: Iterable[Any] = (), types: Iterable[Type] = (), **attrs: Any) -> Op:
    """Append an op to the open graph. Operands that are plain numbers become constants."""
    builder = current()
    return builder.append(Op(kind, map(as_value, operands), types, attrs, builder.location))


def scalar_type(number: Any) -> Scalar | None:
    """The type of a Python number or NumPy scalar, if it is one that compiles."""
    kind = type(number)
    if kind in PYTHON_TYPES:
        return PYTHON_TYPES[kind] if kind is not int or INT64_MIN <= number <= INT64_MAX else None
    if issubclass(kind, np.generic) and number.dtype.char in NUMERIC and kind is number.dtype.type:
        return Scalar(number.dtype)
    return None


def as_value(thing: Any) -> Value:
    if isinstance(thing, Value):
        return thing
    if (found := scalar_type(thing)) is None:
        what = "an integer beyond 64 bits" if type(thing) is int else f"a {type(thing).__name__}"
        raise Untraceable(f"{what} stands where a number or a numeric array is needed", transient=True)
    return Const(thing, found)


def handle(thing: Any) -> Const:
    return Const(thing, HANDLE)
