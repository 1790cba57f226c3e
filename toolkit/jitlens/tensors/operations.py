"""The ops that NumPy lacks, as they run eagerly. `traced.py` has their rules."""

from __future__ import annotations

import functools
import math
import operator
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, TypeVar

import numpy as np

from jitlens import settings
from jitlens.errors import InvalidArgumentError, Location
from jitlens.placement import devices
from jitlens.placement.devices import HOST
from jitlens.tensors import eager, tensor
from jitlens.tensors.eager import OPEN_GRAPH, Operation, Symbol
from jitlens.tensors.tensor import Tensor

F = TypeVar("F", bound=Callable[..., Any])


def operation(function: F) -> F:
    """Inside a `jl.Graph`, or on its symbols, a call goes to the function's rule instead."""

    @functools.wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        __tracebackhide__ = True
        graph = graph_for(args, kwargs)
        return function(*args, **kwargs) if graph is None else graph.call(call, args, kwargs)

    return call  # type: ignore[return-value]


def graph_for(args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    """The graph that a call belongs to, if any."""
    return OPEN_GRAPH.get() or _graph_of(args) or _graph_of([*kwargs.values()])


def _graph_of(things: Sequence[Any]) -> Any:
    for thing in things:
        if isinstance(thing, Symbol):
            return thing.graph
        if isinstance(thing, (tuple, list)) and not set(map(type, thing)) <= {int, float}:
            if (graph := _graph_of(thing)) is not None:
                return graph
    return None


def has_symbols(things: Sequence[Any]) -> bool:
    return _graph_of(things) is not None


def caller(device: str | None = None) -> Location:
    """The innermost line of the user's that is running."""
    frame = sys._getframe(1)
    while frame.f_back is not None and str(frame.f_globals.get("__name__")).startswith(_NOT_THE_USERS):
        frame = frame.f_back
    return Location(frame.f_code.co_filename, frame.f_lineno, frame.f_code.co_name, device=device)


_NOT_THE_USERS = ("jitlens.", "numpy.", "contextlib")


def preferred_device() -> str | None:
    name = settings.scope().options["device"]
    return None if name == devices.AUTO else name


def numeric(value: Any, dtype: Any = None) -> np.ndarray:
    """A new array on the host, from anything that NumPy, DLPack or CuPy can convert."""
    if hasattr(value, "__cuda_array_interface__") and hasattr(value, "get"):
        value = value.get()
    array = np.array(value, dtype)
    if array.dtype.kind not in "biufc":
        raise TypeError(f"A tensor holds numbers, not {array.dtype} values such as {value!r:.60}.")
    return array if array.dtype.isnative else array.astype(array.dtype.newbyteorder("="))


def as_operand(value: Any) -> Any:
    """A tensor as it is, and anything else as a tensor on the host."""
    return value if isinstance(value, Tensor) else tensor.on_host(numeric(value))


@operation
def constant(value: Any, dtype: Any = None) -> Tensor:
    """A tensor with a copy of `value`, on the current device. The dtype is NumPy's, unless one is given."""
    device = preferred_device() or (value.device if isinstance(value, Tensor) else HOST)
    if isinstance(value, Tensor) and value.device == device and dtype in (None, value.dtype):
        return value
    array = numeric(value, dtype)
    return tensor.on_host(array).to(HOST if eager.is_small(array) else device)


def shape_of(shape: Any) -> tuple[int, ...]:
    """A shape as a tuple, from a number, a sequence or a tensor."""
    sizes = np.asarray(shape).tolist() if isinstance(shape, (Tensor, np.ndarray)) else shape
    try:
        return tuple(map(operator.index, sizes if isinstance(sizes, (tuple, list)) else [sizes]))
    except TypeError:
        raise InvalidArgumentError(
            f"A shape is an integer or a vector of integers, not {shape!r:.60}."
        ) from None


def shape_operand(shape: tuple[int, ...]) -> np.ndarray:
    """The operand for a shape, which keeps it out of an op's key."""
    return np.array(shape, np.int64)


def _fill_kernel(device: devices.Device) -> Callable[..., Any]:
    return lambda shape, value: device.xp.broadcast_to(value, tuple(shape.tolist())).copy()


_FILL = Operation("fill", _fill_kernel, host_arguments=1)
_IDENTITY = Operation("identity", lambda device: lambda value: value)
_IDENTITY_N = Operation("identity_n", lambda device: list)
_CONCAT = Operation(
    "concat",
    lambda device: lambda values, axis: device.xp.concatenate([*map(device.xp.atleast_1d, values)], axis),
)


@operation
def fill(shape: Any, value: Any) -> Tensor:
    """A tensor of `shape` in which each element is the scalar `value`. Both may be tensors."""
    sizes = shape_of(shape)
    if not isinstance(value, Tensor) or value.device == HOST and eager.is_small(value):
        number = numeric(value)
        value = number if number.ndim else number[()]  # a scalar goes to a kernel as a parameter
    if value.ndim:
        raise InvalidArgumentError(f"`fill` needs a scalar value, not one of shape {value.shape}.")
    small = devices.stays_on_host(value.dtype, math.prod(sizes))
    return eager.run(_FILL, (shape_operand(sizes), value), {}, small)


@operation
def identity(value: Any) -> Any:
    """The same values as a tensor on the current device. A dataset or an iterator stays what and where it is."""
    return value if is_handle(value) else eager.run(_IDENTITY, (as_operand(value),), {})


@operation
def identity_n(values: Sequence[Any]) -> list[Tensor]:
    """`identity` for each of several values, as one op."""
    return eager.run(_IDENTITY_N, ([*map(as_operand, values)],), {})


@operation
def concat(values: Sequence[Any], axis: Any = 0) -> Tensor:
    """Join tensors, lists or numbers along an axis. Dtypes are promoted as NumPy does it."""
    return eager.run(_CONCAT, ([*map(as_operand, values)], operator.index(axis)), {})


_CURRENT_DEVICE = Operation("current_device", lambda device: lambda: device.name)


@operation
def current_device() -> str:
    """An op that gives the name of the device that it was placed on."""
    return eager.run(_CURRENT_DEVICE, (), {}, small=False)


def is_handle(thing: Any) -> bool:
    """Whether it is one of our objects that have a device and are never copied, such as a dataset."""
    return (
        type(thing).__module__.startswith("jitlens.")
        and hasattr(thing, "device")
        and not isinstance(thing, Tensor)
    )


@contextmanager
def colocate_with(thing: Any) -> Iterator[None]:
    """Run the ops of a `with` block on the device of a tensor, dataset or iterator, whatever is preferred."""
    if not isinstance(thing, (Tensor, Symbol, np.ndarray)) and not is_handle(thing):
        raise TypeError(f"colocate_with needs a tensor, dataset or iterator, not a {type(thing).__name__}.")
    here, outer = caller(devices.short_name(thing.device)), settings.COLOCATED.get()
    if outer is not None and outer.device != here.device:
        raise conflict(outer, here)
    token = settings.COLOCATED.set(here)
    try:
        with settings.options(device=here.device):
            yield
    finally:
        settings.COLOCATED.reset(token)


def conflict(first: Location, second: Location) -> InvalidArgumentError:
    return InvalidArgumentError(
        f"Two constraints cannot both hold: line {first.line} needs {first.device}, and line {second.line} needs "
        f"{second.device}.\n  {first}: {first.text}\n"
        f"  {second}: {second.text}\n"
        "Move one of the two with `.to` or `.prefetch_to_device`, or prefer a device with `jl.device` instead."
    )
