"""Computing on all elements when only those under a mask count. The others must give no warning."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from jitlens.ir.builder import bind
from jitlens.ir.graph import Array, Const, Op, Trait, Value
from jitlens.ops import elementwise, memory, numbers

_DIVISIONS = ("floor_divide", "remainder", "fmod", "reciprocal", "power")


def can_warn(op: Op) -> bool:
    """Whether an elementwise op on arrays may raise a floating-point flag."""
    if op.kind in (memory.CAST, memory.COPY, memory.FILL):
        return op.operands[0].dtype != op.result.dtype and op.operands[0].dtype.kind in "fc"
    if all(dtype.kind in "biu" for dtype in op.attrs.get("loop", [op.result.dtype])):
        return op.kind.name in _DIVISIONS
    return op.kind is not numbers.WHERE and op.result.dtype.kind != "b"


class Lanes:
    def __init__(self, mask: Value) -> None:
        self.mask = mask
        self._outside: dict[
            Value, Any
        ] = {}  # the number that an array is known to hold where the mask is false
        self._chosen: dict[tuple[Value, np.dtype, np.generic], Value] = {}

    def compute(self, op: Op, operands: Sequence[Value], type: Array) -> Value:
        """The elementwise `op` on other operands, which outside the mask are replaced by harmless numbers."""
        outside = _evaluate(op, [_number(v, self._outside.get(v)) for v in operands])
        if can_warn(op) and outside is None:
            dtypes = op.attrs.get("loop") or [v.dtype for v in operands]
            stand_ins, outside = _stand_ins(op, operands, dtypes)
            operands = [v if n is None else self._replaced(v, n) for v, n in zip(operands, stand_ins)]
        result = bind(op.kind, operands, [type], **op.attrs).result
        self._outside[result] = outside
        return result

    def _replaced(self, value: Value, number: np.generic) -> Value:
        if (key := (value, number.dtype, number)) not in self._chosen:
            typed = memory.cast(value, number.dtype) if value.is_python else value
            self._chosen[key] = elementwise.where(self.mask, typed, typed.dtype.type(number.real))
        return self._chosen[key]


def _number(value: Value, otherwise: Any) -> Any:
    return value.value if isinstance(value, Const) and not value.is_array else otherwise


def _evaluate(op: Op, given: Sequence[Any]) -> Any:
    """What `op` gives for these numbers, if all are known and it gives no warning."""
    if op.kind.has(Trait.SHAPED) or op.kind.evaluate is None or any(n is None for n in given):
        return None
    try:
        with np.errstate(all="raise"):
            return op.kind.evaluate(op, *given)
    except (ArithmeticError, ValueError):
        return None


def _stand_ins(op: Op, operands: Sequence[Value], dtypes: Sequence[np.dtype]) -> tuple[list[Any], Any]:
    """What each operand becomes outside the mask, with None for one that stays, and the result there."""
    ones = [dtype.type(1) for _, dtype in zip(operands, dtypes)]
    if op.kind.name == "power" and op.result.dtype.kind != "c":
        return [ones[0], None], ones[0]  # NumPy has shortcuts for an exponent that is a single number
    given = [_number(value, one) for value, one in zip(operands, ones)]
    if (result := _evaluate(op, given)) is not None:
        return [one if _number(value, None) is None else None for value, one in zip(operands, ones)], result
    if op.kind.name == "arctanh":
        return [ones[0] * 0], None
    return ones, _evaluate(op, ones)
