"""The part of `fast_math` that regroups products: chains of matrices, and the numbers that scale an array."""

from __future__ import annotations

from functools import cache

import numpy as np

from jitlens.ir import access, pins, rewrite
from jitlens.ir.alias import Aliases, written_by
from jitlens.ir.builder import current
from jitlens.ir.graph import Graph, Op, Value
from jitlens.ir.sizes import product
from jitlens.ops import elementwise, memory, reductions
from jitlens.passes.log import PassRecord

_PRODUCTS = ("ik,kj->ij", "ik,k->i", "k,kj->j", "k,k->")
_REACH = 100  # ops that may stand between two that are regrouped


def regroup(graph: Graph, log: PassRecord) -> None:
    regrouper = _Regrouper(graph, log)
    rewrite.replace_ops(graph, regrouper.edit)


def _is_product(op: Op) -> bool:
    if op.kind is reductions.MATMUL:
        return op.result.ndim == 2
    return (
        op.kind is reductions.CONTRACT
        and op.attrs["subscripts"] in _PRODUCTS
        and op.result.dtype.kind in "fc"
    )


def _scaling(op: Op) -> tuple[Value, Value] | None:
    """The array and the number, if `op` multiplies or divides an array of floats by a number."""
    if op.kind.name not in ("multiply", "divide") or not op.result.is_array or op.result.dtype.kind != "f":
        return None
    for array, number in (op.operands, op.operands[::-1])[: 1 + (op.kind.name == "multiply")]:
        if array.is_array and array.dtype == op.result.dtype and not number.is_array:
            return array, number
    return None


def _size(array: Value) -> int:
    return access.estimate(product(array.shape))


class _Regrouper:
    def __init__(self, graph: Graph, log: PassRecord) -> None:
        self.aliases, self.users, self.log = Aliases(graph), rewrite.users_of(graph), log

    def edit(self, op: Op) -> list[Value] | None:
        result = self._chain(op) if _is_product(op) else self._scaled(op) if _scaling(op) else None
        if result is None or result.type != op.result.type:
            return None
        self.log.rewrite(op, "the products are taken in a cheaper order")
        self.users[result] = self.users.get(op.result, [])
        self.aliases.adopt(result, op.result)
        return [result]

    def _maker(self, value: Value, user: Op) -> Op | None:
        """The op that makes `value`, if only `user` needs it and it would give the same result now."""
        op, recent = value.op, current().block.ops[-_REACH:]
        if (
            op not in recent
            or op is None
            or len(self.users.get(value, ())) > 1
            or pins.wish(op) != pins.wish(user)
        ):
            return None
        written = [array for later in recent[recent.index(op) :] for array in written_by(later)]
        read = [v for v in (value, *op.operands) if v.is_array]
        return None if any(self.aliases.may_alias(a, b) for a in read for b in written) else op

    def _factor(self, op: Op, number: Value, total: Value | None) -> Value:
        number = memory.cast(number, op.result.dtype)
        return elementwise.apply(
            getattr(np, op.kind.name), op.result.dtype.type(1) if total is None else total, number
        )

    def _scaled(self, op: Op) -> Value | None:
        array, number = _scaling(op) or op.operands
        inner = self._maker(array, op)
        if inner is None or (found := _scaling(inner)) is None:
            return None
        factor = self._factor(op, number, self._factor(inner, found[1], None))
        return elementwise.apply(np.multiply, found[0], factor)

    def _chain(self, last: Op) -> Value | None:
        factors: list[Value] = []
        scalings: list[tuple[Op, Value]] = []

        def collect(value: Value, vector_at: int) -> int:
            """Gives the work that goes into `value` now. A vector can only stand at the end of the chain."""
            op = self._maker(value, last)
            if op is not None and (found := _scaling(op)):
                scalings.append((op, found[1]))
                return _size(value) + collect(found[0], vector_at)
            if op is None or not _is_product(op) or value.ndim == 1 and op.operands[vector_at].ndim != 1:
                factors.append(value)
                return 0
            return parts(op)

        def parts(op: Op) -> int:
            left, right = op.operands
            return _size(op.result) * access.estimate(left.shape[-1]) + collect(left, 0) + collect(right, 1)

        before = parts(last)
        rows = [access.estimate(v.shape[0]) if v.ndim == 2 or at else 1 for at, v in enumerate(factors)]
        sides = [*rows, access.estimate(factors[-1].shape[1]) if factors[-1].ndim == 2 else 1]

        @cache
        def best(first: int, stop: int) -> tuple[int, int]:
            """The least work for these factors, and where to cut them for it."""
            cuts = range(first + 1, stop)
            work = (
                best(first, k)[0] + best(k, stop)[0] + sides[first] * sides[k] * sides[stop] for k in cuts
            )
            return min(zip(work, cuts), default=(0, 0))

        def build(first: int, stop: int) -> Value:
            cut = best(first, stop)[1]
            return reductions.matmul(build(first, cut), build(cut, stop)) if cut else factors[first]

        if best(0, len(factors))[0] + _size(last.result) * bool(scalings) >= before:
            return None
        result, total = build(0, len(factors)), None
        for op, number in scalings:
            total = self._factor(op, number, total)
        return result if total is None else elementwise.apply(np.multiply, result, total)
