"""Calls of ufuncs and of their methods."""

from __future__ import annotations

import sys
from typing import Any

import numpy as np

from jitlens.errors import Untraceable, WouldRaise
from jitlens.ir.builder import as_value
from jitlens.ir.graph import Value
from jitlens.numpy_api.arguments import axes_of, axis_of, dtype_of
from jitlens.ops import elementwise, indexing, memory, reductions, views
from jitlens.tracing import containers, guards, operators
from jitlens.tracing.rules import NotHandled, intrinsic
from jitlens.tracing.tracer import Tracer


@intrinsic("ufunc.__call__", splits=False)
def _call(
    t: Tracer,
    ufunc: np.ufunc,
    /,
    *args: Any,
    out: Any = None,
    where: Any = True,
    dtype: Any = None,
    casting: Any = "same_kind",
) -> Any:
    inputs, outputs = (
        args[: ufunc.nin],
        args[ufunc.nin :] or (out if isinstance(out, tuple) else (out,) * ufunc.nout),
    )
    if len(inputs) < ufunc.nin or len(outputs) != ufunc.nout or casting not in ("same_kind", "unsafe"):
        raise NotHandled
    if dtype is not None and casting == "unsafe":  # which lets NumPy cast the inputs as well
        raise NotHandled
    dtype = dtype_of(t, dtype)
    _guard_scipy_errors(t, ufunc)

    def plain(inputs: tuple[Any, ...], outputs: tuple[Any, ...], where: Any) -> Any:
        values = [containers.operand(t, x) for x in inputs]
        mask = None if where is True else as_value(containers.operand(t, where))
        if any(o is not None and not operators.is_array(o) for o in outputs):
            raise NotHandled
        if mask is not None:
            if mask.dtype.kind != "b" or any(o is None for o in outputs):
                raise NotHandled
            values = _masked(ufunc, [as_value(v) for v in values], mask)
        if (
            ufunc is np.power
            and type(values[1]) is int
            and values[1] == 2
            and dtype is None
            and as_value(values[0]).dtype.kind == "f"
        ):
            results = elementwise.apply(np.square, values[0])
        else:
            results = elementwise.apply(ufunc, *values, dtype=dtype)
        results = results if ufunc.nout > 1 else (results,)
        for output, result in zip(outputs, results):
            if output is not None:
                operators.write_result(ufunc, output, result, mask, casting)
        final = tuple(result if output is None else output for output, result in zip(outputs, results))
        return final if ufunc.nout > 1 else final[0]

    return t.flow.dispatch(plain, operators.coerce(t, inputs) if dtype is None else inputs, outputs, where)


def _guard_scipy_errors(t: Tracer, ufunc: np.ufunc) -> None:
    """Under `scipy.special.errstate` an inner loop sets a Python exception, which native code does not look for."""
    special = sys.modules.get("scipy.special")
    if special is None or getattr(np, ufunc.__name__, None) is ufunc:
        return

    def is_quiet(geterr: Any) -> bool:
        return all(mode == "ignore" for kind, mode in geterr().items() if kind != "memory")

    where, quiet = guards.fixed("scipy.special.geterr()", special.geterr), is_quiet(special.geterr)
    text = "ignores errors" if quiet else "reports errors"
    t.inputs.guard(guards.Satisfies(where, lambda geterr: is_quiet(geterr) == quiet, text))
    if not quiet:
        raise Untraceable("`scipy.special.errstate` asks to report errors", "Use 'ignore'.", transient=True)


def _masked(ufunc: np.ufunc, values: list[Value], mask: Value) -> list[Value]:
    """Elements outside the mask must give no warning, so they compute with a value that is in every domain."""
    harmless = 0.5 if ufunc is np.arctanh else 1
    typed = [
        memory.storable(v, d) if v.is_python else v
        for v, d in zip(values, elementwise.loop_dtypes(ufunc, values))
    ]
    return [elementwise.where(mask, v, v.dtype.type(harmless)) for v in typed]


def deliver(result: Any, out: Any) -> Any:
    """For composites and intrinsics: what to return for an optional `out` of the result's own shape."""
    return _deliver(None, result, out)


@intrinsic(deliver)
def _deliver(t: Any, result: Any, out: Any) -> Any:
    if out is None:
        return result
    result = as_value(result)
    if not operators.is_array(out) or result.dtype != out.dtype:
        raise NotHandled
    views.require_equal(
        out.shape, result.shape, ValueError, "output of shape {} does not match the result's shape {}"
    )
    memory.assign(out, result)
    return out


@intrinsic("ufunc.reduce")
def reduce(
    t: Tracer,
    ufunc: np.ufunc,
    array: Any,
    axis: Any = 0,
    dtype: Any = None,
    out: Any = None,
    keepdims: Any = False,
    initial: Any = None,
    where: Any = True,
) -> Any:
    array, dtype = containers.as_array(t, array), dtype_of(t, dtype)
    is_complex_extremum = array.dtype.kind == "c" and ufunc in (np.maximum, np.minimum)
    if ufunc not in reductions.NATIVE or is_complex_extremum:
        raise NotHandled
    axes = axes_of(t, None if not array.ndim and axis in (0, -1) else axis, array.ndim)
    result_dtype = operators.evaluate(ufunc.reduce, np.ones(1, array.dtype), dtype=dtype).dtype
    if where is not True:
        if initial is None and ufunc.identity is None:
            raise WouldRaise(ValueError(f"reduction operation '{ufunc.__name__}' does not have an identity"))
        mask = views.fit(containers.as_array(t, where), array.shape)
        array = containers.as_array(
            t,
            elementwise.where(
                mask, memory.as_dtype(array, result_dtype), reductions.identity(ufunc, result_dtype)
            ),
        )
    if initial is not None and result_dtype.kind in "fc" and ufunc.identity is not None:
        raise NotHandled  # NumPy starts from it, and that order shows in the result
    result = reductions.reduce(
        ufunc, array, axes, dtype, t.constant(keepdims, "`keepdims`"), may_be_empty=initial is not None
    )
    if initial is not None:
        result = elementwise.apply(ufunc, memory.storable(initial, result_dtype), result)
    return deliver(result, out)


@intrinsic("ufunc.accumulate")
def accumulate(
    t: Tracer, ufunc: np.ufunc, array: Any, axis: Any = 0, dtype: Any = None, out: Any = None
) -> Any:
    array, dtype = containers.as_array(t, array), dtype_of(t, dtype)
    if ufunc not in reductions.NATIVE or array.dtype.kind == "c" or not array.ndim:
        raise NotHandled
    axis = axis_of(t, axis, array.ndim)
    result = memory.supported(
        operators.evaluate(ufunc.accumulate, np.ones(1, array.dtype), dtype=dtype).dtype
    )
    return deliver(reductions.scan(ufunc, array, axis, result), out)


@intrinsic("ufunc.outer")
def _outer(t: Tracer, ufunc: np.ufunc, a: Any, b: Any, /, **keywords: Any) -> Any:
    a, b = containers.as_array(t, a), containers.as_array(t, b)
    if keywords.keys() - {"out", "where", "dtype"}:
        raise NotHandled
    return _call(t, ufunc, views.pad_axes(a, b.ndim), b, **keywords)


@intrinsic("ufunc.at")
def _at(t: Tracer, ufunc: np.ufunc, a: Any, indices: Any, b: Any = None, /) -> None:
    if not operators.is_array(a):
        raise NotHandled
    selection = indexing.select(a, containers.array_key(t, indices))
    # Here a Python number is not weak: NumPy computes with it as with an int64 or a float64.
    values = [] if b is None else [as_value(containers.operand(t, b))]
    values = [memory.cast(v, v.dtype) if v.is_python else v for v in values]
    if not selection.indices:
        result = elementwise.apply(ufunc, indexing.read(selection), *values)
        return indexing.write(selection, memory.cast(result, a.dtype))
    if len(values) != 1 or a.dtype.kind == "c":
        raise NotHandled
    value, common = values[0], np.result_type(a.dtype, values[0].dtype)
    # Integers wrap in the same way whether they are narrowed before the operation or after it.
    wraps = a.dtype.kind in "iu" and common.kind in "iu" and ufunc not in (np.maximum, np.minimum)
    if common != a.dtype and not wraps:
        raise NotHandled
    if ufunc is np.subtract and a.dtype.kind != "b":
        ufunc, value = np.add, elementwise.apply(np.negative, memory.as_dtype(value, a.dtype))
    if ufunc not in reductions.NATIVE or elementwise.loop_dtypes(ufunc, [a, a])[-1] != a.dtype:
        raise NotHandled
    return indexing.write(selection, value, ufunc)


@intrinsic(np.where)
def _where(t: Tracer, condition: Any, x: Any, y: Any, /) -> Value:
    return containers.as_array(t, elementwise.where(*(containers.operand(t, v) for v in (condition, x, y))))
