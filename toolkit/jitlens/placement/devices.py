"""The devices, and their names."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, replace
from functools import cache
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any

import numpy as np

if TYPE_CHECKING:
    from jitlens.ir.graph import Graph, Op

HOST, AUTO = "cpu:0", "auto"
VIRTUAL_DEVICES = 2
SMALL = 8  # int32 elements that stay in host memory
_ALWAYS_THERE = [HOST, *(f"virtual:{n}" for n in range(VIRTUAL_DEVICES))]
_NAME = re.compile(r"/?(?:device:)?(cpu|gpu|cuda|virtual)(?::(\d{1,4}))?", re.IGNORECASE)


@dataclass(frozen=True)
class Costs:
    """Round figures for `device="auto"`. They only have to tell a clear gain from a clear loss."""

    launch: float  # seconds for each kernel
    readback: float  # seconds for each scalar that the host waits for
    latency: float  # seconds for each transfer
    link: float  # bytes a second, to or from the host
    memory: float  # bytes a second, in its own memory
    arithmetic: float  # elementary operations a second


class Device:
    """The host. An accelerator overrides what is different there."""

    costs = Costs(launch=2e-8, readback=0, latency=0, link=float("inf"), memory=2e10, arithmetic=2e10)

    def __init__(self, name: str) -> None:
        self.name = name

    def __repr__(self) -> str:
        return f"<device {self.name}>"

    @property
    def xp(self) -> Any:
        """The module whose arrays live here: NumPy, or one like it."""
        return np

    def current(self) -> AbstractContextManager[Any]:
        """A context in which `xp` uses this device."""
        return nullcontext()

    def check_present(self) -> None:
        """Raise a ValueError that says what to do, if this machine has no such device."""
        if self.name not in _ALWAYS_THERE:
            raise ValueError(f"There is no device {self.name!r}. The devices are: {', '.join(names())}.")

    def lacks_kernel(self, op: Op) -> str | None:
        """Why `op` cannot run here, if it cannot. This needs no hardware."""
        return None

    def empty(self, shape: Sequence[int], dtype: np.dtype, strides: Sequence[int]) -> Any:
        """An array without gaps that owns its memory."""
        return np.ndarray(shape, dtype, strides=strides)

    def address(self, array: Any) -> int:
        return array.ctypes.data

    def view(
        self, array: Any, offset: int, shape: Sequence[int], strides: Sequence[int], dtype: np.dtype
    ) -> Any:
        """Other elements of the allocation that holds `array`, from `offset` bytes after its first one."""
        owner = array.base if isinstance(array.base, np.ndarray) else array
        start = self.address(array) + offset
        if owner.flags.forc and owner.size and all(shape) and owner.flags.writeable == array.flags.writeable:
            return np.ndarray(shape, dtype, owner, start - self.address(owner), strides)
        interface = {"data": (start, not array.flags.writeable), "typestr": dtype.str, "version": 3}
        interface |= {"shape": tuple(shape), "strides": tuple(strides)}
        return np.asarray(SimpleNamespace(__array_interface__=interface, base=array)).view(dtype)

    def upload(self, array: np.ndarray, out: Any = None) -> Any:
        """A copy of a host array in this device's memory."""
        if out is None:
            return np.array(array)
        out[...] = array
        return out

    def download(self, array: Any, out: np.ndarray | None = None) -> np.ndarray:
        """A copy on the host of one of this device's arrays."""
        return self.upload(array, out)

    def upload_ahead(self, array: np.ndarray) -> Callable[[], Any]:
        """Start a copy in a producer's thread. The consumer calls the result to get it."""
        copy = self.upload(array)
        return lambda: copy

    def synchronize(self) -> None:
        """Wait for the work that has been started here."""

    def compile(self, graph: Graph, options: Mapping[str, Any]) -> Callable[..., Any]:
        """A function of the graph's inputs that runs it here. Its arrays, in and out, are this device's.

        It may give `NotImplemented` for inputs that do not fit, before it has done anything.
        """
        from jitlens.cpu import pieces

        return pieces.compile(graph, options)


class Virtual(Device):
    """An accelerator's stand-in: the CPU's kernels, but memory of its own and a GPU's placement rules."""

    costs = replace(Device.costs, latency=2e-6, link=1e10)


def stays_on_host(dtype: np.dtype, size: int) -> bool:
    """Whether a tensor of this many elements is kept in host memory, because it is likely to be a shape."""
    return size <= SMALL and dtype == np.int32


def short_name(name: Any) -> str:
    """`"/device:GPU:0"`, `"cuda"` and the like, as `"gpu:0"`."""
    if name == AUTO:
        return AUTO
    if not isinstance(name, str) or (match := _NAME.fullmatch(name.strip())) is None:
        raise ValueError(f"There is no device {name!r}. The devices are: {', '.join(names())}, or 'auto'.")
    return f"{match[1].lower().replace('cuda', 'gpu')}:{int(match[2] or 0)}"


@cache
def named(name: str) -> Device:
    """The device with a short name, whether or not this machine has it."""
    if name.startswith("gpu"):
        from jitlens.cuda.device import Gpu

        return Gpu(name)
    return Virtual(name) if name.startswith("virtual") else Device(name)


@cache
def resolve(name: str) -> str:
    """The short name of a device that this machine has, or `"auto"`."""
    if (short := short_name(name)) != AUTO:
        named(short).check_present()
    return short


def gpus() -> list[str]:
    return [name for name in names() if name.startswith("gpu")]


def names() -> list[str]:
    """The devices of this machine."""
    from jitlens.cuda.device import present

    return [*_ALWAYS_THERE, *present()]
