"""Arrays in device memory as the launcher sees them, which is far cheaper to make than a CuPy array."""

from __future__ import annotations

import weakref
from collections.abc import Sequence
from typing import Any

import numpy as np

Shape = tuple[int, ...]


class Span:
    """An array, or with no axes also a scalar. `memory` is CuPy's pointer to somewhere in the allocation."""

    __slots__ = ("__weakref__", "array", "base", "dtype", "memory", "pointer", "shape", "strides")

    def __init__(
        self,
        memory: Any,
        pointer: int,
        shape: Shape,
        strides: Shape,
        dtype: np.dtype,
        base: Span | None = None,
    ) -> None:
        self.memory, self.pointer, self.shape, self.strides, self.dtype = (
            memory,
            pointer,
            shape,
            strides,
            dtype,
        )
        self.base = base  # which a view keeps from being recycled
        self.array: Any = None  # the CuPy array, once there is one

    @staticmethod
    def of(array: Any) -> Span:
        span = Span(array.data, array.data.ptr, array.shape, array.strides, array.dtype)
        span.array = array
        return span

    def view(self, offset: int, shape: Shape, strides: Shape, dtype: np.dtype | None = None) -> Span:
        pointer = self.pointer if 0 in shape else self.pointer + offset
        return Span(
            self.memory, pointer, shape, strides, self.dtype if dtype is None else dtype, self.base or self
        )

    def start(self, pointer: int | None = None) -> Any:
        """CuPy's pointer to the first element, or to another place in the allocation."""
        return self.memory + ((self.pointer if pointer is None else pointer) - self.memory.ptr)

    def to_cupy(self, cupy: Any) -> Any:
        if self.array is None:
            array = cupy.ndarray(self.shape, self.dtype, self.start(), self.strides)
            self.array = array if self.base is None else array.view()  # which has a `base`, as a view should
        return self.array

    @property
    def layout(self) -> tuple[int, Shape, Shape]:
        return self.pointer, self.shape, self.strides

    @property
    def bounds(self) -> tuple[int, int]:
        """The address of its lowest byte, and the one after its highest."""
        if 0 in self.shape:
            return self.pointer, self.pointer
        reaches = [(length - 1) * stride for length, stride in zip(self.shape, self.strides)]
        below, above = sum(n for n in reaches if n < 0), sum(n for n in reaches if n > 0)
        return self.pointer + below, self.pointer + above + self.dtype.itemsize


def packed(shape: Sequence[int], order: Sequence[int], itemsize: int) -> tuple[Shape, int]:
    """The strides and the bytes of a dense array."""
    strides, step = [0] * len(shape), itemsize
    for axis in reversed(order):
        strides[axis], step = step, step * max(shape[axis], 1)
    return tuple(strides), itemsize if 0 in shape else step


class Arena:
    """The buffers of a loop that is being recorded.

    It keeps them from CuPy's pool, since a replay will use them again. It hands out the first that is free, so
    after a few trips the same buffers come round in the same roles.
    """

    def __init__(self) -> None:
        self._slots: dict[int, list[tuple[Any, weakref.ref[Span]]]] = {}

    def allocate(self, alloc: Any, size: int, shape: Shape, strides: Shape, dtype: np.dtype) -> Span:
        slots = self._slots.setdefault(size, [])
        at = next((at for at, (_, user) in enumerate(slots) if user() is None), len(slots))
        memory = slots[at][0] if at < len(slots) else alloc(size)
        span = Span(memory, memory.ptr, shape, strides, dtype)
        slots[at : at + 1] = [(memory, weakref.ref(span))]
        return span

    def clear(self) -> None:
        self._slots.clear()
