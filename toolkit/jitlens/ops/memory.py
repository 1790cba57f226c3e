"""Ops that allocate, convert, read and write array memory."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from jitlens.errors import Outgrown, Untraceable, WouldRaise
from jitlens.ir import layout
from jitlens.ir.builder import NUMERIC, as_value, bind
from jitlens.ir.graph import BOOL, INT, Array, Const, Dim, Op, OpDef, Scalar, Trait, Value
from jitlens.ir.sizes import INT64_MAX, at_most, poly, product
from jitlens.ops import effects, numbers, views


def allocate(type: Array, shape: Sequence[int]) -> np.ndarray:
    """An array that owns its memory, in the order that `type` says."""
    if len(shape) < 2:
        return np.empty(shape, type.dtype)
    packed = layout.dense_strides(type.dtype, [max(n, 1) for n in shape], type.order)
    return np.ndarray(shape, type.dtype, strides=[stride.constant or 0 for stride in packed])


def _convert(op: Op, shape: tuple[int, ...], source: Any) -> Any:
    if not op.result.is_array:
        return np.asarray(source).astype(op.result.dtype)[()]
    result = allocate(op.result.array, shape)
    np.copyto(result, np.asarray(source), casting="unsafe")
    return result


def _store(op: Op, array: np.ndarray, value: Any, *index: int) -> None:
    array[index] = value


def _assign(op: Op, array: np.ndarray, value: Any, mask: Any = True) -> None:
    np.copyto(array, value, casting="unsafe", where=mask)


def index_error(index: int, size: int, axis: int) -> IndexError:
    return IndexError(f"index {index} is out of bounds for axis {axis} with size {size}")


def _index(op: Op, index: int, size: int) -> int:
    if abs(index) > INT64_MAX:
        np.empty(0)[index]  # NumPy raises one error or another, depending on how large it is
    if not -size <= index < size:
        raise index_error(index, size, op.attrs["axis"])
    return index % size


_CONVERTS = Trait.ELEMENTWISE | Trait.SHAPED
EMPTY = OpDef("empty", Trait.SHAPED, lambda op, shape: allocate(op.result.array, shape))
IOTA = OpDef("iota", _CONVERTS, lambda op, shape: np.arange(shape[0]))
CAST, COPY, FILL = (OpDef(name, _CONVERTS, _convert) for name in ("cast", "copy", "fill"))
INDEX = OpDef("index", Trait.ELEMENTWISE | Trait.FAILS, _index)  # wraps a negative index, checks the bounds
LOAD = OpDef("load", Trait.NONE, lambda op, array, *index: array[index])
STORE = OpDef("store", Trait.WRITES, _store)
ASSIGN = OpDef("assign", Trait.WRITES, _assign)  # (array, value[, mask])


def supported(dtype: Any) -> np.dtype:
    dtype = np.dtype(dtype)
    if dtype.char not in NUMERIC or not dtype.isnative:
        remedy = "Use a native boolean, integer, float32, float64 or complex dtype."
        raise Untraceable(f"the dtype {dtype} is not compiled", remedy, transient=True)
    return dtype


def new_type(dtype: Any, shape: Sequence[Dim], order: Sequence[int] | None = None) -> Array:
    """The type of an array whose shape the user chose, which therefore has to be checked."""
    for length in shape:
        effects.check(
            numbers.apply("ge", length, 0), lambda: ValueError("negative dimensions are not allowed")
        )
    size = product(shape) * supported(dtype).itemsize
    if len(size.symbols()) and not at_most(size, INT64_MAX):
        effects.expect(numbers.apply("le", numbers.dim(size), INT64_MAX))
    elif (size.constant or 0) > INT64_MAX:
        raise WouldRaise("the array is too big")
    return layout.fresh(np.dtype(dtype), shape, order)


def empty(type: Array) -> Value:
    return bind(EMPTY, [], [type]).result


def fill(type: Array, value: Any) -> Value:
    return bind(FILL, [views.fit(castable(as_value(value), type.dtype), type.shape)], [type]).result


def iota(size: Dim) -> Value:
    return bind(IOTA, [], [layout.fresh(np.dtype(np.intp), [size])]).result


def castable(value: Value, dtype: np.dtype) -> Value:
    if value.dtype.kind == "c" and dtype.kind not in "cb":
        raise Untraceable("a cast from complex drops the imaginary part", "Take .real first.", transient=True)
    return value


def cast(value: Any, dtype: Any, order: Sequence[int] | None = None) -> Value:
    """`astype`: a new array or a NumPy scalar, with no check of range."""
    value, dtype = as_value(value), supported(dtype)
    if not value.is_array:
        return (
            value
            if value.type == Scalar(dtype)
            else bind(CAST, [castable(value, dtype)], [Scalar(dtype)]).result
        )
    type = layout.fresh(dtype, value.shape, value.array.order if order is None else order)
    return bind(COPY if dtype == value.dtype else CAST, [castable(value, dtype)], [type]).result


def as_dtype(value: Value, dtype: np.dtype) -> Value:
    return value if value.dtype == dtype else cast(value, dtype)


def in_range(number: Value, dtype: np.dtype) -> Any:
    """Whether a real scalar, cut to an integer, fits an integer dtype."""
    low, high = int(np.iinfo(dtype).min), int(np.iinfo(dtype).max)
    if isinstance(number, Const):
        return bool(low - 1 < number.value < high + 1)
    if number.dtype.kind == "f":
        exact = numbers.convert(float, number)
        above = (
            numbers.apply("ge", exact, float(low))
            if low < -(2**53)
            else numbers.apply("gt", exact, low - 1.0)
        )
        return numbers.both(above, numbers.apply("lt", exact, high + 1.0))
    # A Python integer may have outgrown 64 bits. The check keeps that error in its place among the other ops.
    if number.type != INT and np.can_cast(number.dtype, dtype):
        return True
    whole = cast(number, np.int64) if number.dtype == np.uint64 else number
    exact, low = numbers.convert(int, whole), 0 if number.dtype == np.uint64 else low
    return numbers.both(numbers.apply("ge", exact, low), high > INT64_MAX or numbers.apply("le", exact, high))


def require_int64(number: Any) -> None:
    """For a number from which NumPy infers a dtype. See `runtime/reruns.py`."""
    if isinstance(number, Value) and number.type == INT:
        if isinstance(fits := in_range(number, INT.dtype), Value):
            bind(effects.CHECK, [fits], error=Outgrown, outgrows=True)


def storable(value: Any, dtype: np.dtype) -> Value:
    """A scalar converted as `array[index] = value` converts it, which checks more than a cast does."""
    value = castable(as_value(value), dtype)
    checked = dtype.kind == "i" or (dtype.kind == "u" and value.is_python)
    if checked and value.type != BOOL:
        effects.check(in_range(value, dtype), lambda v: np.empty(1, dtype).__setitem__(0, v), value)
    return cast(numbers.convert(float, value) if value.type == INT and dtype.kind in "fc" else value, dtype)


def index(position: Dim, size: Dim, axis: int) -> Dim:
    if at_most(0, position) and at_most(poly(position) + 1, size):
        return position
    if at_most(position, -1) and at_most(-poly(size), position):
        return numbers.dim(poly(position) + size)
    if isinstance(position, int) and isinstance(size, int):
        raise WouldRaise(index_error(position, size, axis))
    return bind(INDEX, [position, size], [INT], axis=axis, wraps=not at_most(0, position)).result


def load(array: Value, position: Sequence[Dim]) -> Value:
    return bind(LOAD, [array, *position], [Scalar(array.dtype)]).result


def unwrap(value: Value) -> Value:
    """The element of a 0-d array. Other values stay as they are."""
    return load(value, ()) if value.is_array and not value.ndim else value


def writable(array: Value) -> Value:
    if array.array.readonly:
        raise WouldRaise(ValueError("assignment destination is read-only"))
    return array


def store(array: Value, position: Sequence[Dim], value: Any) -> None:
    bind(STORE, [writable(array), storable(value, array.dtype), *position])


def assign(array: Value, value: Value, mask: Value | None = None) -> None:
    """`np.copyto(array, value, casting="unsafe", where=mask)`."""
    operands = [castable(value, array.dtype)] + ([] if mask is None else [mask])
    bind(ASSIGN, [writable(array), *(views.fit(v, array.shape) for v in operands)])
