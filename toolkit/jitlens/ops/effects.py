"""Ops that check something, talk to Python, or change what Python can see."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from jitlens.errors import WouldRaise
from jitlens.ir import template
from jitlens.ir.builder import bind, scalar_type
from jitlens.ir.graph import HANDLE, INT, Array, Const, Op, OpDef, Scalar, Trait, Type, Value
from jitlens.ir.sizes import MAX_SIZE
from jitlens.placement import devices

UNKNOWN = -1  # a size in the declared type of a custom call that only its result tells


def _check(op: Op, holds: bool, *details: Any) -> None:
    if not holds:
        raise op.attrs["error"](*details)


# How to assign to each kind of owner, by the name of the C function that does the same.
SETTERS: dict[str, Callable[[Any, Any, Any], None]] = {
    "PyCell_Set": lambda cell, name, value: setattr(cell, "cell_contents", value),
    "PyDict_SetItem": dict.__setitem__,
    "PyObject_SetAttr": setattr,
}


def _publish(op: Op, owner: Any, *values: Any) -> None:
    SETTERS[op.attrs["setter"]](owner, op.attrs["name"], template.fill(op.attrs["template"], values))


CHECK = OpDef("check", Trait.FAILS, _check)
EXPECT = OpDef("expect", Trait.FAILS, lambda op, holds: None)
PUBLISH = OpDef("publish", Trait.EFFECT, _publish)
ERRSTATE = OpDef(
    "errstate", Trait.EFFECT
)  # from here on, the `ignored` floating-point errors give no warning
FREE = OpDef("free", Trait.NONE)  # the last use of a buffer has passed
CUSTOM_CALL = OpDef("custom_call", Trait.FAILS, lambda op, *values: op.attrs["function"](*values))
EFFECT_CALL = OpDef("custom_call", Trait.FAILS | Trait.EFFECT, CUSTOM_CALL.evaluate)


def check(holds: Any, error: Callable[..., Any], *details: Any) -> None:
    """Unless `holds`, leave the region with `error(*details)`, which may also raise by itself."""
    if isinstance(holds, Value):
        bind(CHECK, [holds, *details], error=error)
    elif not holds:
        if any(isinstance(v, Value) and not isinstance(v, Const) for v in details):
            raise WouldRaise("its operands do not fit")
        try:
            failure = error(*(v.value if isinstance(v, Const) else v for v in details))
        except Exception as raised:
            failure = raised
        raise WouldRaise(failure)


def expect(holds: Any) -> None:
    """Unless `holds`, native code hands over to the op-by-op executor, where NumPy decides."""
    if holds is not True:
        bind(EXPECT, [holds])


def custom_call(
    name: str,
    function: Callable[..., Sequence[Any]] | None,
    operands: Sequence[Any],
    types: Sequence[Type],
    *,
    effect: bool = False,
    on_device: Callable[[Any], Callable[..., Sequence[Any]]] | None = None,
    **attrs: Any,
) -> list[Value]:
    """Call `function` from inside the region. It returns one object for each of `types`.

    A call that can run on any device has `on_device` instead, which gives the function for a `Device`.
    """
    unknown = [(at, axis) for at, t in enumerate(types) for axis, n in enumerate(_shape(t)) if n == UNKNOWN]
    conformers = [_conformer(name, t) for t in types]

    def call(function: Any, *values: Any) -> Any:
        results = [conform(result) for conform, result in zip(conformers, function(*values), strict=True)]
        flat = (*[results[at].shape[axis] for at, axis in unknown], *results)
        return flat[0] if len(flat) == 1 else flat

    def call_for_one(function: Any, *values: Any) -> Any:
        (result,) = function(*values)
        return conformers[0](result)

    chosen = call_for_one if len(types) == 1 and not unknown else call
    if on_device is not None:
        attrs["on_device"] = lambda device: partial(chosen, on_device(device))
        function = on_device(devices.named(devices.HOST))
    kind = EFFECT_CALL if effect else CUSTOM_CALL
    op = bind(kind, operands, name=name, function=partial(chosen, function), **attrs)
    sizes = {key: op.add_result(Value(INT)) for key in unknown}
    for size in sizes.values():
        size.limits = 0, MAX_SIZE
    for at, t in enumerate(types):
        if isinstance(t, Array):
            t = replace(t, shape=tuple(sizes.get((at, axis), n) for axis, n in enumerate(t.shape)))
        op.add_result(Value(t))
    return op.results[len(unknown) :]


def _shape(type: Type) -> tuple[Any, ...]:
    return type.shape if isinstance(type, Array) else ()


def _is_array(thing: Any) -> bool:
    return isinstance(thing, np.ndarray) or hasattr(type(thing), "__cuda_array_interface__")


def _conformer(name: str, declared: Type) -> Callable[[Any], Any]:
    """Compiled code trusts the declared type, so this holds a result to it."""

    def broken(result: Any) -> ValueError:
        return ValueError(
            f"{name} returned {result!r:.80}, which is not of the type that it was compiled for"
        )

    usual = declared.dtype.type if isinstance(declared, Scalar) and not declared.python else None

    def other(result: Any) -> Any:
        if type(result) is not usual and declared != HANDLE and scalar_type(result) != declared:
            raise broken(result)
        return result

    if not isinstance(declared, Array):
        return other
    dtype, order, ndim, dense = declared.dtype, declared.order, len(declared.shape), declared.dense
    static = [(axis, n) for axis, n in enumerate(declared.shape) if isinstance(n, int) and n != UNKNOWN]
    is_c_order = order == tuple(range(ndim))

    def array(result: Any) -> Any:
        if not _is_array(result) or result.dtype != dtype or result.ndim != ndim:
            raise broken(result)
        for axis, length in static:
            if result.shape[axis] != length:
                raise broken(result)
        if dense and not (result if is_c_order else result.transpose(order)).flags.c_contiguous:
            return result.transpose(order).copy("C").transpose(np.argsort(order).tolist())
        return result

    return array


def evaluate_constant(value: Value, depth: int = 12) -> Any:
    """The number that a scalar comes to, if constants decide it without any error. Otherwise `value`."""
    if isinstance(value, Const):
        return value.value
    op = value.op
    if op is None or not depth or not op.kind.has(Trait.ELEMENTWISE) or value.is_array:
        return value
    operands = []
    for operand in op.operands:
        if isinstance(number := evaluate_constant(operand, depth - 1), Value):
            return value
        operands.append(number)
    result = try_evaluate(op, operands)
    return value if result is None or scalar_type(result) != value.type else result


def try_evaluate(op: Op, operands: Sequence[Any]) -> Any:
    """Compute an op of static shape now. None if it raises or warns, which has to happen at run time."""
    assert op.kind.evaluate is not None
    try:
        with np.errstate(all="raise", under="ignore"):
            return op.kind.evaluate(op, *([op.result.shape] if op.kind.has(Trait.SHAPED) else []), *operands)
    except (ArithmeticError, ValueError, IndexError):
        return None
