"""The table of workloads."""

import zlib
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Args = tuple[Any, ...]
Rng = np.random.Generator
Maker = Callable[[Rng, int], Args]

# "tiny" is for tests, "small" takes NumPy about 5 ms, and "large" ten times that or more.
SIZES = ("tiny", "small", "large")


@dataclass(frozen=True)
class Workload:
    name: str
    field: str
    function: Callable[..., Any]
    maker: Maker
    sizes: dict[str, int]
    # NumPy's time for these is the interpreter's, so their speed-up would swamp a mean over array code.
    scalar_loop: bool

    @property
    def is_new(self) -> bool:
        """Whether it was written after the compiler's tuning, to show how far that carries."""
        return self.field == "new"

    def inputs(self, size: str) -> Args:
        """Fresh arguments, equal at every call."""
        return self.maker(np.random.default_rng(zlib.crc32(self.name.encode())), self.sizes[size])


WORKLOADS: dict[str, Workload] = {}


def inputs_for(
    function: Callable[..., Any], *, tiny: int, small: int, large: int, scalar_loop: bool = False
) -> Callable[[Maker], Maker]:
    """Register `function` with the decorated input maker, which gets a seeded generator and a size.

    The maker carries the decorator so that the program itself stays exactly as its user would write it.
    """

    def register(maker: Maker) -> Maker:
        name = function.__name__
        if name in WORKLOADS:
            raise ValueError(f"two workloads are named {name!r}")
        field = function.__module__.rpartition(".")[2]
        sizes = {"tiny": tiny, "small": small, "large": large}
        WORKLOADS[name] = Workload(name, field, function, maker, sizes, scalar_loop)
        return maker

    return register
