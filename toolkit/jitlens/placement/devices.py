"""The devices, and their names."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping
from functools import cache
from typing import TYPE_CHECKING, Any

import numpy as np

if TYPE_CHECKING:
    from jitlens.ir.graph import Graph, Op

HOST, AUTO = "cpu:0", "auto"
VIRTUAL_DEVICES = 2
_NAME = re.compile(r"/?(?:device:)?(cpu|gpu|cuda|virtual)(?::(\d{1,4}))?", re.IGNORECASE)


class Device:
    """The host. An accelerator overrides what is different there."""

    def __init__(self, name: str) -> None:
        self.name = name

    def __repr__(self) -> str:
        return f"<device {self.name}>"

    @property
    def xp(self) -> Any:
        """The module whose arrays live here: NumPy, or one like it."""
        return np

    def check_present(self) -> None:
        """Raise a ValueError that says what to do, if this machine has no such device."""
        if self.name not in names():
            raise ValueError(f"There is no device {self.name!r}. The devices are: {', '.join(names())}.")

    def lacks_kernel(self, op: Op) -> str | None:
        """Why `op` cannot run here, if it cannot. This needs no hardware."""
        return None

    def upload(self, array: np.ndarray) -> Any:
        """A copy of a host array in this device's memory."""
        return np.array(array)

    def download(self, array: Any, out: np.ndarray | None = None) -> np.ndarray:
        """A copy on the host of one of this device's arrays."""
        if out is None:
            return np.array(array)
        out[...] = array
        return out

    def compile(self, graph: Graph, options: Mapping[str, Any]) -> Callable[..., Any]:
        """A function of the graph's inputs that runs it here. Its arrays, in and out, are this device's."""
        raise NotImplementedError


class Virtual(Device):
    """An accelerator's stand-in: the CPU's kernels, but memory of its own and a GPU's placement rules."""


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
    return Virtual(name) if name.startswith("virtual") else Device(name)


@cache
def resolve(name: str) -> str:
    """The short name of a device that this machine has, or `"auto"`."""
    if (short := short_name(name)) != AUTO:
        named(short).check_present()
    return short


def names() -> list[str]:
    """The devices of this machine."""
    return [HOST, *(f"virtual:{n}" for n in range(VIRTUAL_DEVICES))]
