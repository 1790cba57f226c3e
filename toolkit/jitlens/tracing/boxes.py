"""Arrays that are not NumPy's, such as tensors. A box is opened for each op, and the result put into a new one."""

from __future__ import annotations

import operator
from collections.abc import Callable, Hashable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from jitlens import settings
from jitlens.errors import Untraceable, WouldRaise
from jitlens.ir.alias import storage
from jitlens.ir.builder import as_value
from jitlens.ir.graph import HANDLE, Value
from jitlens.ir.sizes import product
from jitlens.ops import effects, memory, views
from jitlens.placement import devices
from jitlens.tracing import attributes, calls, containers, inputs, iteration, merging, operators, rules
from jitlens.tracing.tracer import Tracer
from jitlens.tracing.values import (
    UNBOUND,
    Deferred,
    Either,
    External,
    Local,
    Made,
    Method,
    Stream,
    Wrapper,
    is_dynamic_list,
    is_static,
    retuple,
)

_DISPATCHERS = (np.ufunc, type(np.sum))
_TAKE_NUMBERS = (int, float, complex, range, round, operator.index)


@dataclass(frozen=True, eq=False)
class Flavor:
    """A class of arrays."""

    kind: type
    make: Callable[
        ..., Any
    ]  # the real object, from a tuple of its data, and its device unless that is the host
    mutable: bool = False


@dataclass(eq=False)
class Boxed(Wrapper):
    value: Any  # an array, a NumPy scalar in place of a 0-d array, or an `Either` of those
    device: str
    flavor: Flavor
    origin: External | None = field(default=None, kw_only=True)  # the user's own object, if it is one

    def __post_init__(self) -> None:
        self.kind = self.flavor.kind

    def take_apart(self) -> tuple[Hashable, tuple[Any, ...]]:
        return (self.device, self.flavor), (self.value,)

    @classmethod
    def put_together(cls, key: Any, parts: list[Any]) -> Boxed:
        return cls(parts[0], *key)

    @classmethod
    def real(cls, key: Any, parts: tuple[Any, ...]) -> Any:
        name, flavor = key
        return flavor.make(
            parts if name == devices.HOST else (devices.named(name).upload(np.asarray(parts[0])),), name
        )

    def exported(self) -> Any:
        make, name = self.flavor.make, self.device
        if self.origin is not None:
            return self.origin
        if isinstance(self.value, Either):
            options = {tag: replace(self, value=option) for tag, option in self.value.options.items()}
            return Either(self.value.tag, options)
        if name == devices.HOST:
            return Deferred(make, (self.value,))

        def on_device(device: devices.Device) -> Callable[[Any], Any]:
            return lambda data: [make((_resident(data, device),), device.name)]

        [made] = effects.custom_call(
            self.kind.__name__, None, [self.value], [HANDLE], on_device=on_device, constraint=name
        )
        return Made(self.kind, made)

    def attribute(self, t: Tracer, name: str) -> Any:
        if rules.lookup(rule := f"{self.kind.__name__}.{name}"):
            return (
                Method(self, rule) if callable(getattr(self.kind, name)) else calls.call(t, rule, (self,), {})
            )
        if not hasattr(self.kind, name):
            return UNBOUND
        if callable(getattr(self.kind, name)):
            return Method(self, f"ndarray.{name}")
        if name == "device":
            raise Untraceable("it reads the device of an array")
        return over(t, lambda array: attributes.get(t, array, name), self)

    def stream(self, t: Tracer) -> Stream:
        rows = iteration.stream(t, self.value)
        assert (row := rows.item) is not None
        return Stream(rows.length, lambda at: box(t, row(at), self.device, self.flavor))


def _resident(data: Any, device: devices.Device) -> Any:
    """Scalars stay on the host inside a region."""
    return device.upload(np.asarray(data)) if isinstance(data, np.generic) else data


def is_small(value: Any) -> bool:
    """Whether the value stays in host memory, because it is likely to be a shape."""
    if not isinstance(value, (Value, np.generic)) or (size := product(value.shape).constant) is None:
        return False
    return devices.stays_on_host(value.dtype, size)


def preferred(t: Tracer) -> str | None:
    """The device that a scope asks for, here or around the call."""
    name = t.builder.location.device or settings.scope().options["device"]
    return None if name == devices.AUTO else name


def device_of(t: Tracer, operands: Any) -> str | None:
    """The first accelerator that one of `operands` is on."""
    return next((found.device for found in _boxes(t, operands) if found.device != devices.HOST), None)


def device_for(t: Tracer, operands: Any = ()) -> str:
    """Where the result of an op on `operands` goes."""
    return preferred(t) or device_of(t, operands) or devices.HOST


def _boxes(t: Tracer, thing: Any) -> Iterator[Boxed]:
    if isinstance(thing, Boxed):
        yield thing
    else:
        for part in _parts(t, thing):
            yield from _boxes(t, part)


def _parts(t: Tracer, thing: Any) -> Any:
    if isinstance(thing, slice):
        return thing.start, thing.stop, thing.step
    if isinstance(thing, Either):
        return thing.options.values()
    if is_dynamic_list(thing):
        return _stand_ins(t.get(thing).form)
    if isinstance(thing, Local) and thing.kind is list:
        return t.get(thing)
    if isinstance(thing, External) and type(thing.example) is list:
        kinds = set(map(type, thing.example[: inputs.MAX_ITEMS]))
        return t.inputs.elements(thing) if any(map(inputs.reader_of, kinds)) else ()
    return thing if isinstance(thing, tuple) else ()


def _stand_ins(form: merging.Form) -> list[Boxed]:
    """An empty box for each kind that the items of a growing list may be."""
    if isinstance(form, merging.Options):
        return [found for option in form.options for found in _stand_ins(option)]
    kind: Any = form.kind if isinstance(form, merging.Parts) else [None]
    return [Boxed(None, *kind[1])] if kind[0] is Boxed else []


def any_in(t: Tracer, thing: Any) -> bool:
    return next(_boxes(t, thing), None) is not None


def unbox(t: Tracer, thing: Any, each: Callable[[Boxed], Any] = operator.attrgetter("value")) -> Any:
    """`thing` with the contents in place of each box."""
    if isinstance(thing, Boxed):
        return each(thing)
    if not any_in(t, thing):
        return thing
    if isinstance(thing, Either):
        return t.flow.dispatch(lambda plain: unbox(t, plain, each), thing)
    if is_dynamic_list(thing):
        opened = t.new_local(list, ())
        iteration.for_each(t, thing, lambda item, _: t.lists.append(opened, unbox(t, item, each)))
        return opened
    parts = tuple(unbox(t, part, each) for part in _parts(t, thing))
    if isinstance(thing, slice):
        return slice(*parts)
    return retuple(thing, parts) if isinstance(thing, tuple) else t.new_local(list, parts)


def box(t: Tracer, thing: Any, device: str, flavor: Flavor, outside: Any = ()) -> Any:
    """Put each array in a result into a box. One that shares the memory of those `outside` is copied first."""
    if isinstance(thing, Either):
        return t.flow.dispatch(lambda plain: box(t, plain, device, flavor, outside), thing)
    if isinstance(thing, tuple):
        return retuple(thing, [box(t, item, device, flavor, outside) for item in thing])
    if isinstance(thing, Local) and thing.kind is list:
        closed = t.new_local(list, ())
        iteration.for_each(
            t, thing, lambda item, _: t.lists.append(closed, box(t, item, device, flavor, outside))
        )
        return closed
    if not isinstance(thing, (Value, np.generic)) or operators.is_python_number(thing):
        return thing
    value = as_value(thing)
    if flavor.mutable:
        return Boxed(value, device, flavor)
    if value.is_array and storage(value) in outside:
        value = memory.cast(value, value.dtype)
    return Boxed(memory.unwrap(value), devices.HOST if is_small(value) else device, flavor)


def _protected(boxed: Boxed) -> Any:
    if boxed.flavor.mutable or not operators.is_array(boxed.value):
        return boxed.value
    return views.broadcast_to(boxed.value, boxed.value.shape)  # which is read-only


def over(t: Tracer, function: Callable[..., Any], *args: Any, protect: bool = False) -> Any:
    """`function(*args)` on what the boxes hold, with its result in boxes."""
    return like(t, function(*(unbox(t, args, _protected) if protect else unbox(t, args))), args)


def like(t: Tracer, result: Any, args: Any) -> Any:
    """The result of an op on `args`, in boxes like theirs."""
    flavors = {found.flavor for found in _boxes(t, args)}
    if len(flavors) > 1:
        raise Untraceable("it mixes arrays of two libraries", "Convert one of them.", transient=True)
    outside = {storage(arg) for arg in args if operators.is_array(arg)}
    device = device_of(t, args) if (flavor := flavors.pop()).mutable else None
    return box(t, result, device or device_for(t, args), flavor, outside)


def are_opened_for(function: Any) -> bool:
    """Whether a library function works on numbers, unlike `list.append` or `zip`."""
    if isinstance(function, str):
        return function.startswith(("ndarray.", "ufunc.", "property.", "Generator.", "RandomState."))
    module = str(getattr(function, "__module__", None) or type(function).__module__).partition(".")[0]
    return module in ("numpy", "scipy", "math", "cmath") or any(function is f for f in _TAKE_NUMBERS)


def call(t: Tracer, function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """Call a library function with boxes among its arguments."""

    def run(args: tuple[Any, ...], values: tuple[Any, ...]) -> Any:
        return calls.call(t, function, args, dict(zip(kwargs, values)))

    values = tuple(kwargs.values())
    if any(isinstance(arg, Either) and any_in(t, arg) for arg in (*args, *values)):
        return t.flow.dispatch(run, args, values)  # only some of its options may take over the call
    is_method = isinstance(function, str) and function.startswith(("ndarray.", "ufunc.", "property."))
    if isinstance(function, np.ufunc) or (is_method and function.startswith("ufunc.")):
        return _call_ufunc(t, function, args, kwargs, run)
    if (is_method and isinstance(args[0], Boxed)) or _dispatches(t, function, args, kwargs):
        if operators.is_array(kwargs.get("out")):
            return run(*unbox(t, (args, values), _protected))
        return over(t, lambda *flat: run(flat[: len(args)], flat[len(args) :]), *args, *values, protect=True)
    return run(*unbox(t, (args, values), _protected))


def _call_ufunc(t: Tracer, function: Any, args: Any, kwargs: dict[str, Any], run: Callable[..., Any]) -> Any:
    targets = args[1:2] if function == "ufunc.at" else args[getattr(function, "nin", len(args)) :]
    targets = [found for found in (*targets, kwargs.get("out")) if found is not None]
    if any(not found.flavor.mutable for found in _boxes(t, tuple(targets))):
        raise WouldRaise("a tensor cannot be written to")
    if targets and not any_in(t, tuple(targets)):
        return run(*unbox(t, (args, tuple(kwargs.values()))))
    return over(t, run, args, tuple(kwargs.values()))


class _Probe:
    """Learns from NumPy whether an argument in its place would take over the call."""

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        return _BoxProbe in types

    def __getitem__(self, at: int) -> _Probe:
        """Some functions, such as `np.stack`, look at the items of an argument."""
        return [self][at]


class _BoxProbe(_Probe):
    pass


def _dispatches(t: Tracer, function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> bool:
    def probe(thing: Any) -> Any:
        if isinstance(thing, Boxed) or is_static(thing):
            return _BoxProbe() if isinstance(thing, Boxed) else thing
        return [probe(part) for part in _parts(t, thing)] if any_in(t, thing) else _Probe()

    if isinstance(function, _DISPATCHERS):
        with suppress(TypeError, ValueError):
            return function(*map(probe, args), **{name: probe(v) for name, v in kwargs.items()}) is True
    return False


def set_item(t: Tracer, boxed: Boxed, key: Any, value: Any) -> None:
    if not boxed.flavor.mutable:
        raise WouldRaise("a tensor cannot be written to")
    t.flow.dispatch(lambda array: containers.set_item(t, array, key, value), boxed.value)
