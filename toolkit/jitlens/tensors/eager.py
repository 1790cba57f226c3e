"""Eager ops. Each is a graph of one node, which is placed once and then found again by its key."""

from __future__ import annotations

import inspect
import itertools
import operator
from collections.abc import Callable, Hashable, Iterator
from contextvars import ContextVar
from dataclasses import dataclass
from functools import cache, lru_cache
from typing import Any

import numpy as np

from jitlens import counters, placement, settings
from jitlens.errors import Location
from jitlens.ir import template
from jitlens.ir.builder import Builder, bind
from jitlens.ir.graph import HANDLE, RETURN, Graph, Unranked, Value
from jitlens.ops import effects
from jitlens.placement import devices
from jitlens.placement.devices import HOST, Device
from jitlens.runtime.operation_site import OperationSite
from jitlens.runtime.variant import Variant
from jitlens.tensors import tensor

MAX_CACHED = 4096
_HOT_AFTER = 256  # calls, after which an operator gets native code for the operands that it has then
_MAX_NATIVE_VARIANTS = 8
_LONG_LIST = 32  # of numbers, which is an array rather than as many operands
_WRITERS = (np.copyto, np.put, np.place, np.putmask, np.put_along_axis, np.fill_diagonal)
_ATTRIBUTES = (str, int, type, np.dtype, type(None), type(...), type(np._NoValue))  # type: ignore[attr-defined]

OPEN_GRAPH: ContextVar[Any] = ContextVar("jitlens.graph", default=None)


class Symbol:
    """What an op gives inside a `jl.Graph`."""

    graph: Any
    is_symbol = True  # for `CallSite`, which has to let a call on one add to the graph


class _IsSymbolic(Exception):
    pass


@dataclass(frozen=True, eq=False)
class Operation:
    """`kernel(device)` gives the function that computes it on that device's arrays, or None if there is none."""

    name: str
    kernel: Callable[[Device], Callable[..., Any] | None]
    takes_numbers: bool = False  # whether integers are operands, rather than attributes
    host_arguments: int = 0  # how many of the first arguments are read on the host, as a shape is


@dataclass(frozen=True, eq=False)
class _Operand:
    """Equal ones are one object, which makes keys quick to hash."""

    dtype: np.dtype | None = None  # None for a number or another Python object
    device: str = HOST
    small: bool = False


_OBJECT = _Operand()


def is_small(array: Any) -> bool:
    return devices.stays_on_host(array.dtype, array.size)


def protected(array: Any) -> Any:
    if type(array) is np.ndarray:
        array.setflags(write=False)
    return array


def _key(thing: Any, operands: list[Any], takes_numbers: bool) -> Hashable:
    """What the cache has to know of an argument. Its operands are moved to `operands`."""
    kind = type(thing)
    if kind is tensor.Tensor:
        data = thing._data
        operands.append(protected(data) if data.ndim or thing._device != HOST else np.asarray(data))
        return _operand(data.dtype, thing._device, is_small(data))
    if kind is tuple or kind is list:
        if len(thing) > _LONG_LIST and set(map(type, thing)) <= {int, float, bool, complex}:
            return _key(np.array(thing), operands, takes_numbers)
        return kind, *[_key(item, operands, takes_numbers) for item in thing]
    if kind is slice:
        return slice, *[_key(_bound(part), operands, True) for part in (thing.start, thing.stop, thing.step)]
    if isinstance(thing, _ATTRIBUTES) and not (takes_numbers and isinstance(thing, int)):
        return None, kind, thing
    if isinstance(thing, Symbol):
        raise _IsSymbolic(thing.graph)
    operands.append(thing)
    return _operand(thing.dtype, HOST, is_small(thing)) if kind is np.ndarray else _OBJECT


_operand = cache(_Operand)


def _bound(part: Any) -> Any:
    return operator.index(part) if type(part) is tensor.Tensor else part


def _argument(key: Any, operands: Iterator[Any]) -> Any:
    if type(key) is _Operand:
        return next(operands)
    if key[0] is None:
        return key[2]
    parts = [_argument(part, operands) for part in key[1:]]
    return slice(*parts) if key[0] is slice else key[0](parts)


def _operands(key: Any) -> list[_Operand]:
    if type(key) is _Operand:
        return [key]
    return [] if key[0] is None else [found for part in key[1:] for found in _operands(part)]


def results(thing: Any, device: str, outside: Any = ()) -> Any:
    """Make a tensor of each array in what a kernel has given. None may share the memory of those `outside`."""
    if device == HOST and not outside and type(thing) is np.ndarray and thing.dtype.kind in "biufc":
        return tensor.on_host(thing)
    if isinstance(thing, (tuple, list)):
        items = [results(item, device, outside) for item in thing]
        return items if isinstance(thing, list) else tuple.__new__(type(thing), items)
    if getattr(getattr(thing, "dtype", None), "kind", "O") not in "biufc" or isinstance(thing, type):
        return thing
    if isinstance(thing, np.ndarray):
        if type(thing) is not np.ndarray:
            return thing
        if any(np.may_share_memory(thing, array) for array in outside):
            thing = thing.copy()
    if device == HOST:
        return tensor.on_host(thing)
    made = tensor.of((devices.named(device).xp.asarray(thing),), device)
    return made.to(HOST) if is_small(thing) else made


class Function:
    """An op for one key."""

    def __init__(
        self, operation: Operation, key: Any, names: tuple[str, ...], device: str, small: bool
    ) -> None:
        self._operation, self._key, self._names = operation, key, names
        self._slots = slots = _operands(key)
        graph = Graph(operation.name, Location(f"<{operation.name}>", 1, operation.name))
        types = [HANDLE if slot.dtype is None else Unranked(slot.dtype, small) for slot in slots]
        params = [graph.body.add_param(Value(type)) for type in types]
        graph.homes = {at: slot.device for at, slot in enumerate(slots) if slot.device != HOST}
        on_host = range(len(_operands(key[: 1 + operation.host_arguments])))
        attrs: dict[str, Any] = {"host_operands": tuple(on_host), "function": self._on(devices.named(HOST))}
        if operation.kernel(devices.named(device)) is not None:
            attrs["on_device"] = self._on
        with Builder(graph).opened():
            type = Unranked(np.dtype(np.int32), True) if small else HANDLE
            op = bind(effects.CUSTOM_CALL, params, [type], name=operation.name, **attrs)
            bind(RETURN, op.results, template=template.Leaf(0))
        chosen = settings.scope().options.changed({"device": device, "pins": (), "jit_compile": False})
        self._plan = placement.place(graph, chosen)
        self._direct = attrs["function"] if self._plan.on_host else None

    def _on(self, device: Device) -> Callable[..., Any]:
        kernel, key, names, name = self._operation.kernel(device), self._key, self._names, device.name
        assert kernel is not None
        is_flat = not names and all(type(part) is _Operand for part in key[1:])

        def run(*operands: Any) -> Any:
            __tracebackhide__ = True
            args = operands if is_flat else _argument(key, iter(operands))
            if names:
                result = kernel(*args[: -len(names)], **dict(zip(names, args[-len(names) :])))
            else:
                result = kernel(*args)
            if name != HOST or isinstance(kernel, np.ufunc):
                return results(result, name)
            return results(result, name, [a for a in operands if type(a) is np.ndarray and a.flags.writeable])

        return run

    def __call__(self, operands: list[Any]) -> Any:
        __tracebackhide__ = True
        if self._direct is None:
            return self._plan.run(operands)
        if counters.OPEN.get():
            self._plan.count()
        return self._direct(*operands)


_functions: dict[Hashable, Function] = {}


def run(
    operation: Operation, args: tuple[Any, ...], kwargs: dict[str, Any], small: bool | None = None
) -> Any:
    """Run an op on the current device. `small` says whether its result is a small int32, if the caller knows."""
    __tracebackhide__ = True
    operands: list[Any] = []
    numbers = operation.takes_numbers
    key = tuple, *[_key(arg, operands, numbers) for arg in (*args, *kwargs.values())]
    device, names = settings.scope().options["device"], tuple(kwargs)
    if device is None or device == devices.AUTO:
        device = _device_of_data(key)
    if device == HOST or not all(slot.small or slot.dtype is None for slot in _operands(key)):
        small = False
    elif small is None:  # the operands are tiny, so the quickest way to know is to try
        small = _gives_small(operation, _argument(key, iter(operands)), names, key)
    function = _functions.get(whole := (operation, key, names, device, small))
    if counters.OPEN.get():
        counters.count("cache/miss" if function is None else "cache/hit")
    if function is None:
        if len(_functions) >= MAX_CACHED:
            _functions.clear()
        function = _functions[whole] = Function(operation, key, names, device, small)
    return function(operands)


@lru_cache(MAX_CACHED)
def _device_of_data(key: Any) -> str:
    return next((slot.device for slot in _operands(key) if slot.device != HOST), HOST)


def _gives_small(operation: Operation, args: Any, names: tuple[str, ...], key: Any) -> bool:
    kernel, count = operation.kernel(devices.named(HOST)), len(args) - len(names)
    if kernel is None or _device_of_data(key) != HOST:
        return False
    with np.errstate(all="ignore"):
        result = kernel(*args[:count], **dict(zip(names, args[count:])))
    parts = result if isinstance(result, (tuple, list)) else [result]
    return all(isinstance(part, (np.ndarray, np.generic)) and is_small(part) for part in parts)


@cache
def _numpy_operation(function: Any) -> tuple[Operation, bool]:
    """The op, and whether its arguments always come in one spelling."""
    ufunc: Any = function if isinstance(function, np.ufunc) else getattr(function, "__self__", None)
    name, is_ufunc = function.__name__, isinstance(ufunc, np.ufunc)
    module = str(getattr(function, "__module__", "")).split(".")
    path = [ufunc.__name__, name] if is_ufunc and ufunc is not function else [*module[1:], name]

    def kernel(device: Device) -> Any:
        if device.xp is not np:
            from jitlens.cuda import eager

            return eager.kernel(device, function, path)
        if function is operator.pow:
            return lambda a, b: (a if hasattr(a, "ndim") and a.ndim else np.asarray(a)[()]) ** b
        return function

    is_operator = is_ufunc or module[0] == "_operator"
    takes_numbers = is_operator and name not in ("reduce", "accumulate", "reduceat")
    return Operation(name, kernel, takes_numbers), is_operator


def call_numpy(function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """One of NumPy's functions, with tensors among its arguments."""
    __tracebackhide__ = True
    operation, is_operator = _numpy_operation(function)
    given, named = args, kwargs
    try:
        if not is_operator and (kwargs or len(args) > 1):
            given, named = _without_defaults(function, args, kwargs)
        if named.get("out") is not None or operation.name == "at" or function in _WRITERS:
            return _write_to_numpy(function, args, kwargs)
        return run(operation, given, named)
    except _IsSymbolic as found:
        graph = found.args[0]
    return graph.call(function, args, kwargs)


@lru_cache(MAX_CACHED)
def _spelling(
    function: Any, count: int, names: tuple[str, ...]
) -> tuple[list[int], list[tuple[str, int, Any]]]:
    """One spelling for all calls: which arguments go by position, and which by name, with their defaults."""
    positions = dict(zip(names, itertools.count(count)))
    try:
        signature = inspect.signature(function)
    except ValueError:  # older releases of NumPy give some functions none
        return [*range(count)], [(name, at, inspect.Parameter.empty) for name, at in positions.items()]
    given, named = list[int](), []
    for name, at in signature.bind(*range(count), **positions).arguments.items():
        parameter = signature.parameters[name]
        if parameter.kind is parameter.VAR_POSITIONAL:
            given += at
        elif parameter.kind is parameter.VAR_KEYWORD:
            named += [(key, position, parameter.empty) for key, position in at.items()]
        elif parameter.kind is parameter.POSITIONAL_ONLY or (
            parameter.default is parameter.empty and parameter.kind is not parameter.KEYWORD_ONLY
        ):
            given.append(at)
        else:
            named.append((name, at, parameter.default))
    return given, named


def _without_defaults(function: Any, args: Any, kwargs: dict[str, Any]) -> tuple[Any, dict[str, Any]]:
    values, (given, named) = (*args, *kwargs.values()), _spelling(function, len(args), tuple(kwargs))
    kept = {
        name: values[at]
        for name, at, default in named
        if not (
            type(values[at]) is type(default) and isinstance(default, _ATTRIBUTES) and values[at] == default
        )
    }
    return [values[at] for at in given], kept


def _write_to_numpy(function: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    """Such a call is NumPy's own, on read-only arrays in place of the tensors."""

    def plain(thing: Any) -> Any:
        if isinstance(thing, (tuple, list)):
            return type(thing)(map(plain, thing))
        return protected(np.asarray(thing)) if isinstance(thing, tensor.Tensor) else thing

    if function.__name__ == "at" and isinstance(args[0], tensor.Tensor):
        args[0][...] = None  # `at` pays no heed to a read-only flag, so let the tensor refuse
    return function(*plain(args), **{name: plain(value) for name, value in kwargs.items()})


class HotSite(OperationSite):
    """An operator or ufunc. Its entry is the cached function, until calls are many enough to repay native code."""

    def __init__(self, function: Any) -> None:
        super().__init__(function, {}, {"strict": False})
        self.entry, self._calls = self.in_python, 0

    def in_python(self, *args: Any) -> Any:  # type: ignore[override]
        __tracebackhide__ = True
        result = call_numpy(self.function, args, {})
        self._calls += 1
        if not self._calls % _HOT_AFTER and type(result) is tensor.Tensor and result._device == HOST:
            self._heat(args)
        return result

    def _heat(self, args: tuple[Any, ...]) -> None:
        scope = settings.scope()
        if (
            scope is not scope.options
            or not scope.options["jit_compile"]
            or scope.options["device"] not in (None, HOST)
        ):
            return
        if sum(map(len, self.variants.values())) < _MAX_NATIVE_VARIANTS:
            if isinstance(variant := self.choose(args, {}), Variant) and variant.has_native_entry:
                self.chain(variant, scope.options)


site = cache(HotSite)
