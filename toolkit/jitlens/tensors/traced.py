"""Tensors and their ops inside traced code and graphs."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from jitlens import settings
from jitlens.errors import InvalidArgumentError, Untraceable, WouldRaise
from jitlens.ir.graph import HANDLE, Value, fresh_id
from jitlens.ops import effects, memory
from jitlens.placement import devices
from jitlens.tensors import operations, tensor
from jitlens.tracing import boxes, calls, containers, guards, operators, scopes
from jitlens.tracing.boxes import Boxed
from jitlens.tracing.inputs import Inputs, reads
from jitlens.tracing.rules import intrinsic
from jitlens.tracing.tracer import Tracer
from jitlens.tracing.values import Either, External, Made, Wrapper, describe, evaluate

TENSOR = boxes.Flavor(tensor.Tensor, tensor.of)


@reads("jitlens", "Tensor")
def _read(inputs: Inputs, given: External) -> Boxed:
    where = given.source
    device = inputs.read(guards.Attribute(f"{where.label}.device", where, "_device"))
    value = inputs.on_device(guards.Attribute(where.label, where, "_data"), device)
    return Boxed(value, device, TENSOR, origin=given)


def as_tensor(t: Tracer, value: Any, operands: Any = ()) -> Any:
    """A value that nothing will write to, as the result of an op on `operands`."""
    return boxes.box(t, value, boxes.device_for(t, operands), TENSOR)


def contents(t: Tracer, thing: Any, dtype: Any = None) -> Any:
    """The array or NumPy scalar that `jl.constant` would hold. The user's own arrays are copied."""
    if isinstance(thing, Boxed) and dtype is None and not thing.flavor.mutable:
        return thing.value
    if operators.scalar_of(plain := boxes.unbox(t, thing)) is not None:
        kind = np.dtype(t.constant(dtype, "the dtype") or operators.scalar_of(plain).dtype).type  # type: ignore[union-attr]
        return calls.call(t, kind, (plain,), {})
    return calls.call(t, np.array, (plain, dtype), {})


def shape_of(t: Tracer, shape: Any) -> tuple[Any, ...]:
    """The sizes in a number, a sequence or a tensor."""
    shape = boxes.unbox(t, shape)
    if isinstance(shape, Value) and shape.ndim == 0 or operators.scalar_of(shape) is not None:
        shape = (shape,)
    sizes = (calls.call(t, operators.operator.index, (size,), {}) for size in containers.items(t, shape))
    return tuple(map(t.size, sizes))


@intrinsic(operations.constant)
def _constant(t: Tracer, value: Any, dtype: Any = None) -> Any:
    return as_tensor(t, contents(t, value, dtype), value)


@intrinsic(operations.identity)
def _identity(t: Tracer, value: Any) -> Any:
    return value if isinstance(value, Wrapper) and not isinstance(value, Boxed) else _constant(t, value)


@intrinsic(operations.identity_n)
def _identity_n(t: Tracer, values: Any) -> Any:
    return t.new_local(list, tuple(as_tensor(t, contents(t, v), values) for v in containers.items(t, values)))


@intrinsic(operations.concat)
def _concat(t: Tracer, values: Any, axis: Any = 0) -> Any:
    parts = tuple(calls.call(t, np.atleast_1d, (contents(t, v),), {}) for v in containers.items(t, values))
    return as_tensor(t, calls.call(t, np.concatenate, (parts, boxes.unbox(t, axis)), {}), values)


@intrinsic(operations.fill)
def _fill(t: Tracer, shape: Any, value: Any) -> Any:
    def fill(number: Any) -> Any:
        if number.ndim:
            raise WouldRaise(InvalidArgumentError("`fill` needs a scalar value."))
        return calls.call(t, np.full, (shape_of(t, shape), number, number.dtype), {})

    return as_tensor(t, t.flow.dispatch(fill, contents(t, value)), value)


@intrinsic(operations.current_device)
def _current_device(t: Tracer) -> Made:
    def on_device(device: devices.Device) -> Any:
        return lambda: [device.name]

    return Made(str, effects.custom_call("current_device", None, [], [HANDLE], on_device=on_device)[0])


@intrinsic("Tensor.device")
def _device(t: Tracer, given: Boxed) -> str:
    return given.device


@intrinsic("Tensor.numpy")
def _numpy(t: Tracer, given: Boxed) -> Any:
    return t.flow.dispatch(lambda value: memory.cast(value, value.dtype), given.value)


@intrinsic("Tensor.to")
def _to(t: Tracer, given: Boxed, device: Any) -> Boxed:
    name = evaluate(devices.resolve, evaluate(devices.short_name, t.constant(device, "the device")))
    if name in (given.device, devices.AUTO):
        return given
    with scopes.placing(t, device=name, group=None):
        return Boxed(_numpy(t, given), name, TENSOR)


@scopes.scope_rule(operations.colocate_with)
def _colocate_with(t: Tracer, thing: Any) -> Iterator[None]:
    here = replace(t.builder.location, device=_home(thing))
    if (outer := settings.COLOCATED.get()) is not None and outer.device != here.device:
        raise operations.conflict(outer, here)
    group, token = fresh_id(), settings.COLOCATED.set(here)
    try:
        with scopes.placing(t, device=here.device, group=group):
            anchor(t)
            yield
    finally:
        settings.COLOCATED.reset(token)


def _home(thing: Any) -> str:
    if isinstance(thing, Either):
        if len(homes := set(map(_home, thing.options.values()))) > 1:
            raise Untraceable(
                "it is colocated with something whose device depends on a branch", transient=True
            )
        return homes.pop()
    if not (isinstance(thing, Wrapper) or operators.is_array(thing)):
        raise Untraceable(f"it is colocated with {describe(thing)}", transient=True)
    return thing.device if isinstance(thing, Wrapper) else devices.HOST


def anchor(t: Tracer) -> None:
    """The op that holds the open colocation group to its device."""
    where = t.builder.location
    attrs: dict[str, Any] = {"anchor": where.group, "constraint": where.device}
    effects.custom_call("colocate", None, [], [], on_device=lambda device: tuple, **attrs)
