"""A private copy of all that a region can reach, which can be put back as it was after each run."""

from __future__ import annotations

import copy
import ctypes
import functools
from collections.abc import Callable, Iterable
from types import (
    CellType,
    FunctionType,
    GenericAlias,
    MemberDescriptorType,
    MethodType,
    ModuleType,
    SimpleNamespace,
    UnionType,
)
from typing import Any

import numpy as np
from numpy.lib.array_utils import byte_bounds

from jitlens.decorator import Function
from jitlens.placement.devices import Device, named
from jitlens.tensors.datasets.dataset import Dataset, assemble
from jitlens.tracing import guards

_ALIGNMENT = 64
_HEAP_TYPE = 0x200  # the flag of a class that is not built in


def is_on_gpu(thing: Any) -> bool:
    return (type(thing).__module__, type(thing).__name__) == ("cupy", "ndarray")


def _bounds(array: Any) -> tuple[int, int]:
    """CUDA gives the host and all GPUs one address space, so arrays of different devices never seem to overlap."""
    model = guards.Model("", guards.fixed("", array), None).load(()) if is_on_gpu(array) else array
    return byte_bounds(model) if model.size else (model.ctypes.data,) * 2


def _spans(objects: dict[int, Any]) -> list[tuple[int, int, list[Any]]]:
    """The stretches of memory that the arrays among the objects cover, each with the arrays in it."""
    arrays = [a for a in objects.values() if is_on_gpu(a) or type(a) is np.ndarray and not a.dtype.hasobject]
    found: list[tuple[int, int, list[Any]]] = []
    for array in sorted(arrays, key=_bounds):
        low, high = _bounds(array)
        if found and low < found[-1][1]:
            found[-1] = min(found[-1][0], low), max(found[-1][1], high), [*found[-1][2], array]
        else:
            found.append((low, high, [array]))
    return found


def size(objects: dict[int, Any], written: set[int]) -> int:
    """The bytes of a snapshot. What is written is kept twice, so that it can be put back."""
    return sum(
        (high - low) * (1 + any(id(array) in written for array in arrays))
        for low, high, arrays in _spans(objects)
    )


def real(source: guards.Source) -> guards.Source:
    """The model of a GPU's array has an address that the host must not read."""
    return source.parent if isinstance(source, guards.Model) else source


def reached(
    sources: Iterable[guards.Source], args: guards.Arguments
) -> tuple[dict[int, Any], dict[int, set[Any]]]:
    """The objects along the sources by `id`, and the keys that are read from each."""
    objects: dict[int, Any] = {}
    keys: dict[int, set[Any]] = {}
    for source in map(real, sources):
        while True:
            thing = source.load(args)
            objects[id(thing)] = thing
            if not isinstance(source, guards.Member):
                break
            keys.setdefault(id(source.parent.load(args)), set()).add(source.key)
            source = real(source.parent)
    return objects, keys


class Snapshot:
    def __init__(self, objects: dict[int, Any], keys: dict[int, set[Any]], written: set[int]) -> None:
        """Only `objects` are copied. Of the arrays, only those in `written` are ever put back."""
        self.objects, self._keys = objects, keys
        self._copies: dict[int, Any] = {}
        self._resets: list[Callable[[], Any]] = []
        self.arrays: list[np.ndarray] = []
        for low, high, arrays in _spans(objects):
            copy_memory = self._copy_on_gpu if is_on_gpu(arrays[0]) else self._copy_memory
            copy_memory(low, high, arrays, any(id(array) in written for array in arrays))
        for thing in objects.values():  # first, because their functions have to share their dicts
            if type(thing) is ModuleType and id(vars(thing)) in objects and not _is_installed(thing):
                self._copies[id(thing)] = module = ModuleType(thing.__name__)
                self._copies[id(vars(thing))] = vars(module)
        for thing in objects.values():
            if type(thing) is ModuleType and id(thing) in self._copies:
                self._fill(vars(self._copies[id(thing)]), vars(thing))

    def seal(self) -> None:
        """Let go of the user's objects."""
        self.own = {id(thing) for thing in self._copies.values()}
        self._alive = list(self._copies.values())
        del self.objects, self._copies

    def reset(self) -> None:
        for reset in self._resets:
            reset()

    def _copy_memory(self, low: int, high: int, arrays: list[np.ndarray], is_written: bool) -> None:
        """Strides, overlap and alignment all stay as they are."""
        memory = np.empty(high - low + _ALIGNMENT, np.uint8)
        shift = (low - memory.ctypes.data) % _ALIGNMENT
        ctypes.memmove(memory.ctypes.data + shift, low, high - low)
        for array in arrays:
            self._copies[id(array)] = twin = np.ndarray(
                array.shape, array.dtype, memory, array.ctypes.data - low + shift, array.strides
            )
            twin.flags.writeable = array.flags.writeable
            self.arrays.append(twin)
        if is_written:
            self._resets.append(functools.partial(np.copyto, memory, memory.copy()))

    def _copy_on_gpu(self, low: int, high: int, arrays: list[Any], is_written: bool) -> None:
        gpu, first, byte = named(f"gpu:{arrays[0].device.id}"), arrays[0], np.dtype(np.uint8)
        shift = low % _ALIGNMENT
        memory = gpu.empty([shift + high - low], byte, [1])
        with first.device:
            memory[shift:] = gpu.view(first, low - gpu.address(first), [high - low], [1], byte)
            if is_written:
                self._resets.append(functools.partial(_put_back, gpu, memory, memory.copy()))
        for array in arrays:
            offset = shift + (gpu.address(array) - low if array.size else 0)
            self._copies[id(array)] = gpu.view(memory, offset, array.shape, array.strides, array.dtype)

    def _fill(self, twin: dict[Any, Any], original: dict[Any, Any]) -> dict[Any, Any]:
        wanted: Iterable[Any] = original
        if "__builtins__" in original:  # of a namespace, the rest must not be kept alive
            types = (key for key, value in original.items() if _may_annotate(value))
            wanted = {"__builtins__", "__name__", *self._keys.get(id(original), ()), *types}
        twin.update(
            {
                key: original[key] if key == "__builtins__" else self.copy(original[key])
                for key in wanted
                if key in original
            }
        )
        self._resets += twin.clear, functools.partial(twin.update, dict(twin))
        return twin

    def copy(self, thing: Any, *, always: bool = False) -> Any:
        if id(thing) not in self._copies:
            if not always and id(thing) not in self.objects:
                return thing
            if (twin := self._copy(thing)) is thing:
                return thing
            self._copies[id(thing)] = twin
        return self._copies[id(thing)]

    def _keep(self, thing: Any, twin: Any) -> Any:
        self._copies[id(thing)] = twin
        return twin

    def _copy(self, thing: Any) -> Any:
        kind = type(thing)
        if kind is dict:
            return self._fill(self._keep(thing, {}), thing)
        if kind is list:
            twin = self._keep(thing, [])
            twin += map(self.copy, thing)
            self._resets += twin.clear, functools.partial(twin.extend, list(twin))
            return twin
        if isinstance(thing, tuple) and (kind is tuple or hasattr(kind, "_fields")):
            return tuple.__new__(kind, map(self.copy, thing))
        if kind is CellType:
            return self._copy_cell(thing)
        if kind is FunctionType:
            return (
                self._copy_function(thing)
                if "__code__" in self._keys.get(id(thing), ()) or id(thing) not in self.objects
                else thing
            )
        if kind is Function:
            return self.copy(thing.__wrapped__)  # plain NumPy has to be plain all the way down
        if kind is MethodType:
            return MethodType(self.copy(thing.__func__), self.copy(thing.__self__))
        if kind is functools.partial:
            return functools.partial(
                self.copy(thing.func), *self.copy(thing.args), **self.copy(thing.keywords)
            )
        if kind is np.random.Generator:
            return np.random.Generator(self.copy(thing.bit_generator, always=True))
        if isinstance(thing, np.random.BitGenerator):
            twin = copy.deepcopy(thing)
            self._resets.append(functools.partial(setattr, twin, "state", twin.state))
            return twin
        if kind is np.random.RandomState:
            twin = copy.deepcopy(thing)
            self._resets.append(functools.partial(twin.set_state, twin.get_state(legacy=False)))
            return twin
        if kind is np.random.SeedSequence:  # a shuffling dataset spawns one child for each pass
            twin = copy.deepcopy(thing)
            self._resets.append(functools.partial(twin.__init__, **twin.state))
            return twin
        if kind is Dataset:  # a pass that the user's own has begun stays with that one
            parts = self.copy(thing._parts)
            twin = assemble(thing._stage, thing.device, thing._where, parts)
            twin._learned = thing._learned
            self._resets.append(twin._started.clear)
            return twin
        return self._copy_instance(thing) if id(thing) in self._keys else thing

    def _copy_cell(self, cell: CellType) -> CellType:
        twin = self._keep(cell, CellType())
        contents = self.copy(guards.Contents("", guards.fixed("", cell), None).load(()))
        if contents is not guards.MISSING:
            twin.cell_contents = contents
            self._resets.append(functools.partial(setattr, twin, "cell_contents", contents))
        return twin

    def _copy_function(self, function: FunctionType) -> FunctionType:
        namespace = self.copy(function.__globals__, always=True)
        closure = tuple(self.copy(cell, always=True) for cell in function.__closure__ or ())
        twin = FunctionType(function.__code__, namespace, None, self.copy(function.__defaults__), closure)
        twin.__kwdefaults__, twin.__module__ = self.copy(function.__kwdefaults__), function.__module__
        return self._copies.get(id(function), twin)

    def _copy_instance(self, thing: Any) -> Any:
        kind = type(thing)
        built_in: Any = next(base for base in kind.__mro__ if not base.__flags__ & _HEAP_TYPE)
        if (
            hasattr(kind, "__del__")
            or built_in not in (object, SimpleNamespace)
            or kind.__module__ == "builtins"
        ):
            return thing  # a copy would run the user's code, or lack what the built-in base holds
        twin = self._keep(thing, built_in.__new__(kind))
        if kind.__dictoffset__:
            self._fill(self._keep(vars(thing), vars(twin)), vars(thing))
        for slot in (
            s for base in kind.__mro__ for s in vars(base).values() if isinstance(s, MemberDescriptorType)
        ):
            if slot.__name__ != "__dict__" and hasattr(thing, slot.__name__):
                self._resets.append(functools.partial(slot.__set__, twin, self.copy(slot.__get__(thing))))
                self._resets[-1]()
        return twin


def _put_back(gpu: Device, memory: Any, saved: Any) -> None:
    with memory.device:
        memory[...] = saved
    gpu.synchronize()  # or the next run would be timed with this copy


def _may_annotate(thing: Any) -> bool:
    """Python evaluates annotations, which the tracer never reads."""
    kind = type(thing)
    return issubclass(kind, (type, ModuleType, GenericAlias, UnionType)) or kind.__module__ == "typing"


def _is_installed(module: ModuleType) -> bool:
    return module.__name__.partition(".")[0] in guards.STABLE_MODULES
