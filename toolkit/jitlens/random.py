"""`jl.random`: random tensors, which are drawn on the current device."""

from __future__ import annotations

import copy
import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import numpy as np

from jitlens.ops import effects, memory
from jitlens.placement.devices import Device, stays_on_host
from jitlens.tensors import eager, operations, traced
from jitlens.tensors.operations import operation
from jitlens.tensors.tensor import Tensor
from jitlens.tracing import boxes, containers
from jitlens.tracing.rules import intrinsic
from jitlens.tracing.tracer import Tracer
from jitlens.tracing.values import evaluate

__all__ = ["normal", "seed", "uniform"]

_generators: dict[Any, Any] = {np: np.random.default_rng()}  # one for NumPy's devices, and one for each GPU


def seed(value: int | None) -> None:
    """Start the draws afresh. One seed gives the same numbers eagerly and in compiled code."""
    generator = np.random.default_rng(value if value is None else int(value))
    _generators.clear()
    _generators[np] = generator


@contextmanager
def set_aside() -> Iterator[None]:
    """Draw from a copy of the state inside a `with` block, so that the user's next draws stay what they were."""
    saved = dict(_generators)
    _generators.clear()
    _generators[np] = copy.deepcopy(saved[np])
    try:
        yield
    finally:
        _generators.clear()
        _generators.update(saved)


def _generator(device: Device) -> Any:
    if (key := np if device.xp is np else device) not in _generators:
        _generators[key] = device.xp.random.default_rng(int(_generators[np].spawn(1)[0].integers(2**63)))
    return _generators[key]


def _normal(device: Device, shape: Any, loc: Any, scale: Any, dtype: np.dtype) -> Any:
    draws = _generator(device).standard_normal(shape, dtype=dtype)
    if not (type(loc) is type(scale) is float and loc == 0 and scale == 1):
        draws *= scale
        draws += loc
    return draws


def _uniform(device: Device, shape: Any, low: Any, high: Any, dtype: np.dtype) -> Any:
    if dtype.kind != "f":
        return _generator(device).integers(int(low), int(high), shape, dtype=dtype)
    draws = _generator(device).random(shape, dtype=dtype)
    draws *= high - low
    draws += low
    return draws


def _checked(draw: Any, dtype: Any, upper: Any) -> tuple[np.dtype, Any]:
    dtype = np.dtype(dtype)
    if dtype.char not in "fd" and not (draw is _uniform and dtype.kind in "iu"):
        others = " or an integer dtype" if draw is _uniform else ""
        raise TypeError(f"`{draw.__name__[1:]}` draws float32, float64{others}, not {dtype}.")
    return dtype, upper if upper is not None else 1.0 if dtype.kind == "f" else min(
        np.iinfo(dtype).max, 2**63 - 1
    )


def _kernel(draw: Any, device: Device) -> Callable[..., Any]:
    return lambda shape, *rest: draw(device, tuple(shape.tolist()), *rest)


_OPERATIONS = {
    draw: eager.Operation(
        f"random.{draw.__name__[1:]}", partial(_kernel, draw), takes_numbers=True, host_arguments=1
    )
    for draw in (_normal, _uniform)
}


def _eagerly(draw: Any, shape: Any, first: Any, second: Any, dtype: Any) -> Tensor:
    sizes, (dtype, second) = operations.shape_of(shape), _checked(draw, dtype, second)
    small = stays_on_host(dtype, math.prod(sizes))
    return eager.run(_OPERATIONS[draw], (operations.shape_operand(sizes), first, second, dtype), {}, small)


def _traced(t: Tracer, draw: Any, shape: Any, first: Any, second: Any, dtype: Any) -> Any:
    sizes = traced.shape_of(t, shape)
    dtype, second = evaluate(_checked, draw, t.constant(dtype, "the dtype"), second)

    def on_device(device: Device) -> Callable[..., Any]:
        return lambda first, second, *shape: [draw(device, shape, first, second, dtype)]

    operands = [*(containers.operand(t, boxes.unbox(t, v)) for v in (first, second)), *sizes]
    name, types = _OPERATIONS[draw].name, [memory.new_type(dtype, sizes)]
    [result] = effects.custom_call(name, None, operands, types, effect=True, on_device=on_device)
    return traced.as_tensor(t, result, (first, second))


@operation
def normal(shape: Any = (), loc: Any = 0.0, scale: Any = 1.0, dtype: Any = "float64") -> Tensor:
    """Draws from a normal distribution. The shape may be a tensor."""
    return _eagerly(_normal, shape, loc, scale, dtype)


@operation
def uniform(shape: Any = (), low: Any = 0, high: Any = None, dtype: Any = "float64") -> Tensor:
    """Draws from `low` up to `high`, which is 1 by default, or for integers the largest of the dtype."""
    return _eagerly(_uniform, shape, low, high, dtype)


@intrinsic(normal)
def _normal_rule(t: Tracer, shape: Any = (), loc: Any = 0.0, scale: Any = 1.0, dtype: Any = "float64") -> Any:
    return _traced(t, _normal, shape, loc, scale, dtype)


@intrinsic(uniform)
def _uniform_rule(t: Tracer, shape: Any = (), low: Any = 0, high: Any = None, dtype: Any = "float64") -> Any:
    return _traced(t, _uniform, shape, low, high, dtype)


@intrinsic(seed)
def _seed_rule(t: Tracer, value: Any) -> None:
    operands = [] if value is None else [boxes.unbox(t, value)]
    effects.custom_call("random.seed", lambda given=None: seed(given) or (), operands, [], effect=True)  # type: ignore[func-returns-value]
