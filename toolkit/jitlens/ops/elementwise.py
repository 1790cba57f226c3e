"""Ufuncs and `where`. NumPy is asked for the dtypes, so every numeric ufunc is an op without being listed."""

from __future__ import annotations

from functools import cache
from typing import Any

import numpy as np

from jitlens.errors import WouldRaise
from jitlens.ir import layout
from jitlens.ir.builder import as_value, bind
from jitlens.ir.graph import BOOL, INT, Const, Dim, OpDef, Scalar, Trait, Type, Value
from jitlens.ir.sizes import product
from jitlens.ops import effects, memory, numbers, reductions, views

_COMPARISONS = (np.less, np.less_equal, np.greater, np.greater_equal, np.equal, np.not_equal)
_INT64 = np.dtype(np.int64)


@cache
def definition(ufunc: np.ufunc) -> OpDef:
    name = ufunc.__name__
    own = getattr(np, name, None) is ufunc or ufunc is CLIP
    return OpDef(name if own else f"ufunc.{name}", Trait.ELEMENTWISE, lambda op, *args: ufunc(*args))


# On scalars `**` is C's `pow`, while the ufunc takes a square root for 0.5, which differs at -inf.
SCALAR_POWER = OpDef(
    "power", Trait.ELEMENTWISE, lambda op, a, b: op.result.dtype.type(a) ** op.result.dtype.type(b)
)
CLIP: np.ufunc = np._core.umath.clip  # type: ignore[attr-defined]


def example(value: Value) -> Any:
    """Something small of the same type, on which NumPy can show what it would do."""
    if value.is_python:
        return np.ones((), value.dtype).item()
    return np.ones((1,) * value.ndim, value.dtype) if value.is_array else value.dtype.type(1)


def loop_dtypes(ufunc: np.ufunc, values: list[Value], **choice: Any) -> tuple[np.dtype, ...]:
    weak = [type(example(v)) if v.is_python and v.type != BOOL else v.dtype for v in values]
    if ufunc in _COMPARISONS and all(v.is_python for v in values):
        weak = [v.dtype for v in values]
    try:
        return tuple(map(memory.supported, ufunc.resolve_dtypes((*weak, *[None] * ufunc.nout), **choice)))
    except TypeError as error:
        raise WouldRaise(error) from None


def _result_type(dtype: np.dtype, shape: list[Dim], values: list[Value]) -> Type:
    return layout.fresh(dtype, shape, layout.common_order(values, len(shape))) if shape else Scalar(dtype)


def apply(ufunc: np.ufunc, *operands: Any, dtype: Any = None) -> Any:
    """`ufunc(*operands, dtype=dtype)`."""
    values = [memory.unwrap(_operand(v, operands)) for v in operands]
    choice = {} if dtype is None else {"signature": (None,) * ufunc.nin + (np.dtype(dtype),) * ufunc.nout}
    loop = list(loop_dtypes(ufunc, values, **choice))
    for at, value in enumerate(values):
        if value.type == INT and loop[at].kind in "iu":
            fits = memory.in_range(value, loop[at])
            if ufunc in _COMPARISONS and fits is not True:  # these accept any Python integer
                loop[:2] = [_INT64 if k == at or d != np.uint64 else d for k, d in enumerate(loop[:2])]
            else:
                effects.check(fits, loop[at].type, value)
        elif dtype is not None and not value.is_python:
            values[at] = memory.as_dtype(value, loop[at])
    if dtype is not None and all(v.is_python for v in values):
        values = [memory.cast(v, d) for v, d in zip(values, loop)]
    values = [_narrowed(v, d) for v, d in zip(values, loop)]
    shape, prepared = views.broadcast(values)
    if ufunc is np.power and loop[1].kind == "i":
        prepared[1] = _checked_exponent(prepared[1], loop[1], shape)
    types = [_result_type(d, shape, values) for d in loop[ufunc.nin :]]
    if ufunc.nout > 1 or not _has_plain_loop(ufunc, tuple(loop)):
        pack = (lambda *a: ufunc(*a)) if ufunc.nout > 1 else (lambda *a: [ufunc(*a)])
        results = effects.custom_call(ufunc.__name__, pack, prepared, types)
        return tuple(results) if ufunc.nout > 1 else results[0]
    return bind(definition(ufunc), prepared, types, loop=tuple(loop), callable=ufunc).result


def _narrowed(value: Value, dtype: np.dtype) -> Value:
    """A Python float that may overflow single precision is cast by itself, as it warns even beside no elements."""
    if not value.is_python or value.dtype.kind not in "fc" or dtype.char not in "fF":
        return value
    return (
        value
        if isinstance(value, Const) and max(abs(value.value.real), abs(value.value.imag)) < 1e38
        else memory.cast(value, dtype)
    )


def _operand(operand: Any, operands: tuple[Any, ...]) -> Value:
    """A Python integer beyond int64 still works beside uint64 and floating-point operands."""
    if type(operand) is int and operand >= 2**63:
        others = {as_value(v).dtype for v in operands if type(v) is not int}
        if others == {np.dtype(np.uint64)} and operand < 2**64:
            return as_value(np.uint64(operand))
        if others and all(d.kind in "fc" for d in others) and operand < 2**1000:
            return as_value(float(operand))
    return as_value(operand)


def signature(loop: tuple[np.dtype, ...]) -> str:
    return "".join(d.char for d in loop[:-1]) + "->" + loop[-1].char


@cache
def _has_plain_loop(ufunc: np.ufunc, loop: tuple[np.dtype, ...]) -> bool:
    return ufunc in _COMPARISONS or signature(loop) in ufunc.types


def _checked_exponent(exponent: Value, dtype: np.dtype, shape: list[Dim]) -> Value:
    if isinstance(exponent, Const) and not exponent.is_array:
        valid = bool(exponent.value >= 0)
    else:
        negative = apply(np.less, exponent, 0)
        anywhere = reductions.reduce(np.logical_or, negative) if negative.is_array else negative
        valid = numbers.apply("not_", numbers.convert(bool, anywhere))
    if valid is True:
        return exponent
    valid = numbers.either(valid, numbers.apply("eq", numbers.dim(product(shape)), 0))
    effects.check(valid, lambda: ValueError("Integers to negative integer powers are not allowed."))
    # NumPy's loop rejects a negative exponent even for no elements.
    return apply(np.maximum, memory.as_dtype(exponent, dtype), dtype.type(0))


def power(base: Any, exponent: Any) -> Value:
    """The operator `**`, which has shortcuts that `np.power` lacks."""
    value = as_value(base)
    if type(exponent) is int and exponent == 2 and (value.is_array or value.dtype.kind in "iuf"):
        return apply(np.square, value)
    if value.is_array and value.dtype.kind in "fc" and type(exponent) in (int, float):
        if type(exponent) is float and exponent == 0.5:
            return apply(np.sqrt, value)
        if type(exponent) is int and exponent == -1:
            return apply(np.reciprocal, value)
        if exponent == 2 and value.dtype.kind == "f":
            return apply(np.square, value)
    result = apply(np.power, value, exponent)
    if not value.is_array and not as_value(exponent).is_array and result.op.kind is definition(np.power):
        result.op.kind = SCALAR_POWER
    return result


def where(condition: Any, a: Any, b: Any) -> Value:
    """`np.where`, except that scalars give a scalar."""
    values = [memory.unwrap(as_value(v)) for v in (condition, a, b)]
    dtype = np.result_type(*map(example, values[1:]))
    for value in values[1:]:
        if value.type == INT and dtype.kind in "iu":
            effects.expect(memory.in_range(value, dtype))
    values[1:] = [_narrowed(v, dtype) for v in values[1:]]
    shape, prepared = views.broadcast(values)
    loop = (BOOL.dtype, dtype, dtype, dtype)
    return bind(numbers.WHERE, prepared, [_result_type(dtype, shape, values)], loop=loop).result
