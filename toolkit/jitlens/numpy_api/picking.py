"""Functions that pick elements by their positions, or put them there."""

from __future__ import annotations

import itertools
import math
import operator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from jitlens.ir.graph import Value
from jitlens.ir.sizes import product
from jitlens.numpy_api.arguments import constant, decline
from jitlens.numpy_api.statistics import along
from jitlens.ops import indexing, numbers
from jitlens.tracing import calls
from jitlens.tracing.containers import as_array
from jitlens.tracing.rules import NotHandled, composite, intrinsic
from jitlens.tracing.tracer import Tracer
from jitlens.tracing.values import Deferred, Stream


@composite(np.take, "ndarray.take")
def _take(a: Any, indices: Any, axis: Any = None) -> Any:
    a, indices = np.reshape(a, -1) if axis is None else np.asarray(a), np.asarray(indices)
    if indices.dtype.kind not in "iu" or not indices.ndim:
        decline()
    return np.asarray(
        along(a, 0 if axis is None else normalize_axis_index(constant(axis), a.ndim), indices), order="C"
    )


def _along_key(arr: Any, indices: Any, axis: Any) -> Any:
    if axis is None or indices.ndim != arr.ndim or indices.dtype.kind not in "iu":
        decline()
    axis = normalize_axis_index(constant(axis), arr.ndim)
    lines = np.indices(arr.shape, sparse=True)
    return (*lines[:axis], indices, *lines[axis + 1 :])


composite(np.take_along_axis)(lambda arr, indices, axis=-1: arr[_along_key(arr, indices, axis)])


@composite(np.put_along_axis)
def _put_along_axis(arr: Any, indices: Any, values: Any, axis: Any) -> None:
    arr[_along_key(arr, indices, axis)] = values


@composite(np.ix_)
def _ix(*args: Any) -> Any:
    if any(np.ndim(a) != 1 or np.asarray(a).dtype.kind not in "iu" for a in args):
        decline()
    return tuple(
        [np.reshape(a, (1,) * k + (len(a),) + (1,) * (len(args) - k - 1)) for k, a in enumerate(args)]
    )


@intrinsic(np.nonzero, "ndarray.nonzero", np.where)
def _nonzero(t: Tracer, a: Any, /) -> tuple[Value, ...]:
    if not (a := as_array(t, a)).ndim:
        raise NotHandled
    return tuple(indexing.nonzero(a))


intrinsic(np.flatnonzero)(lambda t, a: indexing.flat_nonzero(as_array(t, a)))


@composite(np.searchsorted, "ndarray.searchsorted")
def _searchsorted(a: Any, v: Any, side: Any = "left") -> Any:
    """For one number, where a call would cost more than the search."""
    if not isinstance(a, np.ndarray) or a.ndim != 1 or not np.isscalar(v) or side not in ("left", "right"):
        decline()
    kind = np.result_type(a.dtype, np.asarray(v).dtype)
    if kind.kind not in "iuf":
        decline()
    low, high, key = 0, len(a), np.asarray(v, kind)[()]
    while low < high:
        middle = low + ((high - low) >> 1)
        item = a[middle].astype(kind)
        if _sorts_before(item, key) if side == "left" else not _sorts_before(key, item):
            low = middle + 1
        else:
            high = middle
    return np.intp(low)


def _sorts_before(a: Any, b: Any) -> Any:
    return (a < b) | ((b != b) & (a == a))


def unraveled(position: Any, shape: Any) -> Any:
    """The index in each axis of a flat position that is in bounds."""
    index: Any = ()
    for length in shape[:0:-1]:
        position, index = position // max(length, 1), (position % max(length, 1), *index)
    return (position, *index)


@composite(np.unravel_index)
def _unravel_index(indices: Any, shape: Any) -> Any:
    if not isinstance(indices, (int, np.signedinteger)) or not isinstance(shape, tuple) or not shape:
        decline()
    lengths = tuple([operator.index(n) for n in shape])
    if not 0 <= indices < math.prod(lengths) or any(n < 0 for n in lengths):
        raise ValueError(f"index {indices} is out of bounds for array with size {math.prod(lengths)}")
    return tuple([np.intp(k) for k in unraveled(int(indices), lengths)])


composite(np.triu_indices_from)(lambda arr, k=0: np.triu_indices(_matrix(arr).shape[0], k, arr.shape[1]))
composite(np.tril_indices_from)(lambda arr, k=0: np.tril_indices(_matrix(arr).shape[0], k, arr.shape[1]))


def _matrix(array: Any) -> Any:
    if array.ndim != 2:
        raise ValueError("input array must be 2-d")
    return array


intrinsic("IndexExpression.__getitem__")(
    lambda t, own, key: (key,) if own.maketuple and not isinstance(key, tuple) else key
)


@composite(np.ndindex)
def _ndindex(*shape: Any) -> Any:
    lengths = shape[0] if len(shape) == 1 and isinstance(shape[0], tuple) else shape
    if any(n < 0 for n in lengths):
        raise ValueError("negative dimensions are not allowed")
    return itertools.product(*[range(n) for n in lengths])


@composite(np.ndenumerate)
def _ndenumerate(arr: Any) -> Any:
    array = np.asarray(arr)
    return ((index, array[index]) for index in np.ndindex(array.shape))


@composite(np.putmask)
def _putmask(a: Any, /, mask: Any, values: Any) -> None:
    if not isinstance(a, np.ndarray) or not 0 < np.ndim(mask) == a.ndim or not np.isscalar(values):
        decline()
    if np.shape(mask) == a.shape:
        a[np.asarray(mask, bool)] = values
    else:
        np.putmask(a, mask, np.full(1, values, a.dtype))


@dataclass(eq=False)
class FlatIterator(Deferred):
    """`array.flat`, whose one part is the array."""


def array_of(flat: Any) -> Any:
    """For composites: the array that a flat iterator goes through."""
    return flat.base


intrinsic(array_of)(lambda t, flat: flat.parts[0])


@intrinsic("property.flat")
def _flat(t: Tracer, a: Value) -> FlatIterator:
    if not a.ndim:
        raise NotHandled
    return FlatIterator(lambda parts: parts[0].flat, (a,))


def _flat_key(a: Any, key: Any) -> Any:
    if isinstance(key, slice):
        return unraveled(np.arange(a.size)[key], a.shape)
    if isinstance(key, (tuple, bool)) or key is None or key is ... or np.asarray(key).dtype.kind != "i":
        decline()
    if np.ndim(key) == 0:
        return unraveled(range(a.size)[int(key)], a.shape)
    positions = np.asarray(key, np.intp)
    if ((positions < -a.size) | (positions >= a.size)).any():
        raise IndexError(f"an index is out of bounds for size {a.size}")
    return unraveled(positions, a.shape)


@composite("FlatIterator.__getitem__")
def _flat_item(self: Any, key: Any) -> Any:
    return array_of(self)[_flat_key(array_of(self), key)]


@composite("FlatIterator.__setitem__")
def _set_flat_item(self: Any, key: Any, value: Any) -> None:
    """Values that run out are repeated."""
    a = array_of(self)
    index = _flat_key(a, key)
    if np.ndim(value) == 0:
        a[index] = value
        return
    if np.ndim(index[0]) != 1:
        decline()
    values = np.array(value, a.dtype).reshape(-1)
    if len(values):
        a[index] = values[np.arange(len(index[0])) % len(values)]


@intrinsic("FlatIterator.__iter__")
def _flat_items(t: Tracer, flat: FlatIterator) -> Stream:
    length = numbers.dim(product(flat.parts[0].shape))
    return Stream(length, lambda at: calls.call_special(t, flat, "__getitem__", at))
