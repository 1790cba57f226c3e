"""The attributes of arrays and scalars, and conversions between them."""

from __future__ import annotations

import operator
from typing import Any

import numpy as np

from jitlens.errors import WouldRaise
from jitlens.ir import layout
from jitlens.ir.builder import as_value
from jitlens.ir.graph import BOOL, Value
from jitlens.ir.sizes import at_most, product
from jitlens.numpy_api.arguments import axis_of, decline, dtype_of, order_of
from jitlens.ops import elementwise, memory, numbers, views
from jitlens.tracing import containers, operators
from jitlens.tracing.rules import NotHandled, composite, intrinsic, pure
from jitlens.tracing.tracer import Tracer

pure(
    np.dtype,
    np.finfo,
    np.iinfo,
    np.result_type,
    np.promote_types,
    np.can_cast,
    np.issubdtype,
    np.broadcast_shapes,
)
_CASTINGS = ("no", "equiv", "safe", "same_kind", "unsafe")


def _value(t: Tracer, a: Any) -> Value:
    return as_value(containers.operand(t, a))


intrinsic("property.shape", np.shape)(lambda t, a: _value(t, a).shape)
intrinsic("property.ndim", np.ndim)(lambda t, a: _value(t, a).ndim)
intrinsic("property.size", np.size)(lambda t, a: numbers.dim(product(_value(t, a).shape)))
intrinsic(np.size)(lambda t, a, axis: _value(t, a).shape[axis_of(t, axis, _value(t, a).ndim)])
intrinsic("property.dtype")(lambda t, a: a.dtype)
intrinsic("property.itemsize")(lambda t, a: a.dtype.itemsize)
intrinsic("property.nbytes")(lambda t, a: numbers.dim(product(a.shape) * a.dtype.itemsize))
intrinsic("property.strides")(lambda t, a: _strides(a))
intrinsic("property.T")(lambda t, a: views.rearrange(a, range(a.ndim)[::-1]) if a.is_array else a)
intrinsic(np.iscomplexobj)(lambda t, x: _value(t, x).dtype.kind == "c")
intrinsic(np.isrealobj)(lambda t, x: _value(t, x).dtype.kind != "c")
intrinsic(np.isscalar)(lambda t, element: not _value(t, element).is_array)


def _strides(array: Value) -> tuple[Any, ...]:
    if (model := views.known_layout(array)) is None or not array.array.dense or {0, 1} & set(model.shape):
        raise NotHandled
    return model.strides


@intrinsic(np.result_type)
def _result_type(t: Tracer, *things: Any) -> Any:
    return operators.evaluate(
        np.result_type, *(elementwise.example(v) if isinstance(v, Value) else v for v in things)
    )


@intrinsic("property.real", np.real)
def _real(t: Tracer, val: Any) -> Any:
    value = _value(t, val)
    if value.type == BOOL:
        return numbers.convert(int, value)
    return views.part(value, 0) if value.dtype.kind == "c" else value


@intrinsic("property.imag", np.imag)
def _imag(t: Tracer, val: Any) -> Any:
    value = _value(t, val)
    if value.dtype.kind == "c":
        return views.part(value, 1)
    if not value.is_array:
        return elementwise.example(value).imag
    zeros = memory.fill(layout.fresh(value.dtype, value.shape, value.array.order), 0)
    return views.broadcast_to(zeros, zeros.shape)  # which is read-only


@intrinsic("ndarray.conj", "ndarray.conjugate")
def _conjugate(t: Tracer, a: Value) -> Any:
    if a.dtype.kind != "c":
        return _real(t, a)
    conjugate = elementwise.apply(np.conjugate, a)
    return numbers.item(conjugate) if a.is_python else conjugate


@intrinsic("ndarray.item")
def _item(t: Tracer, a: Value) -> Any:
    return numbers.item(
        operators.only_element(
            a, lambda _: ValueError("can only convert an array of size 1 to a Python scalar")
        )
    )


@composite("ndarray.item")
def _item_at(a: Any, first: Any, /, *rest: Any) -> Any:
    index = (first, *rest) if rest else first
    if isinstance(index, tuple) and len(index) != a.ndim:
        decline()
    return a[index].item() if isinstance(index, tuple) else a.flat[operator.index(index)].item()


@intrinsic("ndarray.astype", np.astype)
def _astype(
    t: Tracer, a: Any, /, dtype: Any, order: Any = "K", casting: Any = "unsafe", *, copy: Any = True
) -> Any:
    dtype = dtype_of(t, dtype, np.dtype(float))
    if not isinstance(a, Value) or casting not in _CASTINGS or not np.can_cast(a.dtype, dtype, casting):
        raise NotHandled
    if not a.is_array:
        return memory.cast(a, dtype)
    return _array(t, a, dtype, copy=t.constant(copy, "`copy`") or None, order=order)


@intrinsic(np.array)
def _array(
    t: Tracer,
    object: Any,
    dtype: Any = None,
    *,
    copy: Any = True,
    order: Any = "K",
    subok: Any = False,
    ndmin: Any = 0,
) -> Value:
    dtype, copy = dtype_of(t, dtype), t.constant(copy, "`copy`")
    is_array = operators.is_array(object)
    if copy is False:
        raise NotHandled
    if isinstance(object, Value) and not is_array and not object.is_python and dtype is not None:
        object = memory.cast(object, dtype)
    array = object if is_array else containers.to_array(t, object, dtype)
    wanted = order_of(t, order, array.ndim, array)
    dense = array.array.dense
    fits = order in ("K", "A", None) or (dense and layout.tidy(array.shape, wanted) == array.array.order)
    if not fits and not copy and dtype in (None, array.dtype) and views.known_layout(array) is None:
        if not dense or sum(at_most(2, n) for n in array.shape) < 2:  # only the run can tell whether it fits
            array = views.ask_numpy(
                "asarray", lambda a, *_: np.asarray(a, order=order), array, array.shape, wanted
            )
            fits = True
    if (copy and is_array) or not fits or (dtype is not None and dtype != array.dtype):
        array = memory.cast(array, dtype or array.dtype, wanted)
    missing = t.constant(ndmin, "`ndmin`") - array.ndim
    return views.rearrange(array, [*[None] * missing, *range(array.ndim)]) if missing > 0 else array


@intrinsic(np.asarray, np.asanyarray)
def _asarray(t: Tracer, a: Any, dtype: Any = None, order: Any = None, *, copy: Any = None) -> Value:
    return _array(t, a, dtype, copy=copy, order=order)


intrinsic(np.ascontiguousarray)(lambda t, a, dtype=None: _array(t, a, dtype, copy=None, order="C", ndmin=1))
intrinsic(np.asfortranarray)(lambda t, a, dtype=None: _array(t, a, dtype, copy=None, order="F", ndmin=1))
intrinsic(np.copy)(lambda t, a, order="K": _array(t, a, order=order))
intrinsic("ndarray.copy")(lambda t, a, order="C": _array(t, a, order=order) if a.is_array else a)


@intrinsic("ndarray.fill")
def _fill(t: Tracer, a: Value, value: Any) -> None:
    if not a.is_array or (isinstance(value, Value) and value.ndim) or not operators.is_numeric(value):
        raise NotHandled
    containers.set_item(t, a, ..., value)


@intrinsic(np.copyto)
def _copyto(t: Tracer, dst: Any, src: Any, casting: Any = "same_kind", where: Any = True) -> None:
    source, mask = _value(t, src), None if where is True else _value(t, where)
    if not operators.is_array(dst) or (mask is not None and mask.dtype.kind != "b"):
        raise NotHandled
    if source.is_python and np.result_type(dst.dtype, elementwise.example(source)) == dst.dtype:
        source = memory.storable(source, dst.dtype)
    if not np.can_cast(source.dtype, dst.dtype, t.constant(casting, "`casting`")):
        raise WouldRaise(TypeError(f"Cannot cast array data from {source.dtype!r} to {dst.dtype!r}"))
    memory.assign(dst, source, mask)


for _kind in {np.dtype(np.dtype(code).name).type for code in memory.NUMERIC}:

    @intrinsic(_kind)
    def _scalar(t: Tracer, x: Any = 0, /, *, _dtype: np.dtype = np.dtype(_kind)) -> Any:  # noqa: B008
        if type(x) is int:
            return operators.evaluate(_dtype.type, x)
        value = memory.unwrap(_value(t, x))
        if value.is_array:
            return _asarray(t, value, _dtype)
        return t.known((memory.storable if value.is_python else memory.cast)(value, _dtype))


@composite("ndarray.tolist")
def _tolist(a: Any) -> Any:
    return a.item() if a.ndim == 0 else [row.tolist() for row in a]
