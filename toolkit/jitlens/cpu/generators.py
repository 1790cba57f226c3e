"""Arrays of random numbers from code of our own, with NumPy's very stream.

The code for a generator is compiled once it would repay that, and compared with NumPy before its first use.
"""

from __future__ import annotations

import ctypes
import math
from collections import Counter
from functools import cache
from typing import Any

import numpy as np

from jitlens.cpu import abi, machine, pcg64, twister
from jitlens.cpu.llvm import Module

FEWEST, _FEWEST_LEGACY_NORMALS = 1500, 5000  # draws that repay a call
WORTH_COMPILING = 300_000  # draws in one process
_LARGEST_SPAN = 2**32 - 1
_SOURCES: dict[type, tuple[type, Any]] = {
    np.random.Generator: (np.random.PCG64, pcg64),
    np.random.RandomState: (np.random.MT19937, twister),
}
_TRIALS = {"integers": (-5, 3 * 2**30), "uniform": (0.25, 0.7), "normal": (0.1, 0.7)}
_drawn: Counter[type] = Counter()


class _Filler:
    """Its routines take two numbers: an offset and a scale, or for integers the lowest and how many there are."""

    def __init__(self, source: Any) -> None:
        self.module = Module()
        source.define(self.module)
        names = [function.name for function in self.module.functions]
        self.library = machine.load(self.module, names, {})
        self._address = abi.python_api(
            "PyCapsule_GetPointer", ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p
        )
        self.routines = {}
        for name in names:
            number = ctypes.c_int64 if name == "integers" else ctypes.c_double
            prototype = ctypes.CFUNCTYPE(
                None, ctypes.c_void_p, ctypes.c_void_p, ctypes.c_int64, number, number
            )
            self.routines[name] = prototype(self.library[name])

    def fill(self, generator: Any, name: str, first: Any, second: Any, size: Any) -> np.ndarray:
        out, bits = np.empty(size, np.int64 if name == "integers" else float), generator._bit_generator
        start, stop = 0, out.size
        if name == "normal" and type(generator) is np.random.RandomState:
            # It keeps the second of each pair of draws, which only it can take or leave.
            if generator.get_state(legacy=False)["has_gauss"]:
                out.flat[0], start = generator.normal(first, second), 1
            stop -= (stop - start) % 2
        with bits.lock:
            data = ctypes.addressof(ctypes.c_char.from_buffer(out.data)) + 8 * start
            self.routines[name](
                self._address(bits.capsule, b"BitGenerator"), data, stop - start, first, second
            )
        if stop < out.size:
            out.flat[-1] = generator.normal(first, second)
        return out


@cache
def filler(kind: type) -> _Filler | None:
    """None if this NumPy's generator is not as assumed."""
    make, source = _SOURCES[kind]
    if not abi.holds() or not source.is_laid_out(make(1)):
        return None
    made, ours, theirs = _Filler(source), kind(make(1)), kind(make(1))
    for name in [*made.routines] * 2:
        first, second = _TRIALS[name]
        expected = getattr(theirs, name)(first, second if name == "normal" else first + second, 2001)
        found = made.fill(ours, name, first, second if name == "normal" else first + second - first, 2001)
        if not np.array_equal(found, expected) or ours.bytes(4) != theirs.bytes(4):
            return None
    return made


def draw(generator: Any, name: str, size: tuple[int, ...], given: dict[str, Any]) -> np.ndarray | None:
    """`generator.<name>(size=size, **given)` for scalar parameters, or None to leave it to NumPy."""
    kind: Any = type(generator)
    fewest = _FEWEST_LEGACY_NORMALS if kind is np.random.RandomState and "normal" in name else FEWEST
    if (
        (count := math.prod(size)) < fewest
        or min(size) < 0
        or type(generator._bit_generator) is not _SOURCES[kind][0]
    ):
        return None
    _drawn[kind] += count
    if _drawn[kind] < WORTH_COMPILING or (ready := filler(kind)) is None:
        return None
    first: Any = -0.0  # adding which changes no number
    second: Any = 1.0
    if name == "integers":
        first, second = (0, given["low"]) if given.get("high") is None else (given["low"], given["high"])
        first, second = int(first), int(second) - int(first)
        if not (1 < second <= _LARGEST_SPAN and -(2**63) <= first <= 2**63 - 1 - second):
            return None
    elif name in ("normal", "uniform"):
        first = float(given.get("loc", given.get("low", 0.0)))
        second = float(given.get("scale", 1.0)) if name == "normal" else float(given.get("high", 1.0)) - first
        if not 0 < second < math.inf:
            return None
    name = "normal" if "normal" in name else name if name == "integers" else "uniform"
    return ready.fill(generator, name, first, second, size)
