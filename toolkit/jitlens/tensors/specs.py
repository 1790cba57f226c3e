"""The declared types of outside calls."""

from __future__ import annotations

import math
import operator
from typing import Any, NamedTuple

import numpy as np


class Bounded(NamedTuple):
    limit: Any

    def __repr__(self) -> str:
        return f"<={self.limit}"


def bounded(limit: int) -> Bounded:
    """A size in a `Spec` that may be anything from zero to `limit`."""
    return Bounded(_length(limit))


def _length(size: Any) -> int:
    if (length := operator.index(size)) < 0:
        raise ValueError(f"A size in a Spec cannot be negative, but this one is {length}.")
    return length


class _Fields(NamedTuple):
    shape: Any
    dtype: np.dtype


class Spec(_Fields):
    """The shape and dtype of an array. A size may be `bounded(n)`, or None for any. A shape of None has any rank."""

    __slots__ = ()

    def __new__(cls, shape: Any, dtype: Any) -> Spec:
        if shape is not None:
            sizes = shape if np.iterable(shape) and not isinstance(shape, Bounded) else [shape]
            shape = tuple(n if n is None or isinstance(n, Bounded) else _length(n) for n in sizes)
        return super().__new__(cls, shape, np.dtype(dtype))

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def __repr__(self) -> str:
        sizes = "..." if self.shape is None else ", ".join(map(repr, self.shape))
        return f"Spec({self.dtype}[{sizes}])"


def admits(spec: Spec, array: Any) -> bool:
    if array.dtype != spec.dtype or spec.shape is None:
        return array.dtype == spec.dtype
    return array.ndim == len(spec.shape) and all(
        size <= want.limit if isinstance(want, Bounded) else want in (None, size)
        for want, size in zip(spec.shape, array.shape)
    )
