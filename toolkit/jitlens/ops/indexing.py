"""Subscripts: slices, integer arrays and boolean masks, for reading and for writing."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from jitlens.errors import Untraceable, WouldRaise
from jitlens.ir import layout
from jitlens.ir.alias import storage, written_by
from jitlens.ir.builder import as_value, bind, current
from jitlens.ir.graph import Dim, Op, OpDef, Trait, Value
from jitlens.ir.sizes import Poly, at_most, poly, product, same
from jitlens.ops import effects, elementwise, memory, numbers, reductions, reshaping, views

_RECENT = 200  # ops


def _front(
    op: Op, array: np.ndarray, indices: Sequence[Any]
) -> tuple[np.ndarray, tuple[Any, ...], list[int], range]:
    """The array with its indexed axes first, the key for it, and where the key's axes go in the result."""
    axes, (at, count, after) = op.attrs["passes"], op.attrs["place"]
    indexed = [axis for axis, passed in enumerate(axes) if passed is None]
    key = tuple(i[(..., *[0] * after)] if np.ndim(i) else i for i in indices)
    return np.moveaxis(array, indexed, range(len(indexed))), key, list(range(count)), range(at, at + count)


def _gather(op: Op, shape: tuple[int, ...], array: np.ndarray, *indices: Any) -> np.ndarray:
    array, key, source, destination = _front(op, array, indices)
    result = memory.allocate(op.result.array, shape)
    if result.size:
        np.moveaxis(result, destination, source)[...] = array[key]
    return result


def _scatter(op: Op, array: np.ndarray, values: np.ndarray, *indices: Any) -> None:
    array, key, source, destination = _front(op, array, indices)
    values = np.moveaxis(values, destination, source)
    if op.attrs["ufunc"] is None:
        array[key] = values
    else:
        op.attrs["ufunc"].at(array, key, values)


def _roll(op: Op, shape: tuple[int, ...], array: np.ndarray, shift: int) -> np.ndarray:
    result = memory.allocate(op.result.array, shape)
    result[...] = np.roll(array, shift, op.attrs["axis"])
    return result


# `passes` has, for each axis of the array, the result axis that runs along it, or None if an index selects it.
GATHER = OpDef("gather", Trait.ELEMENTWISE | Trait.SHAPED, _gather)  # (array, *indices)
SCATTER = OpDef("scatter", Trait.WRITES, _scatter)  # (array, values, *indices)
ROLL = OpDef(
    "roll", Trait.ELEMENTWISE | Trait.SHAPED, _roll
)  # (array, shift), with a shift from 0 to the length
NONZERO = OpDef("nonzero", Trait.NONE, lambda op, mask, count: np.flatnonzero(mask).copy())


def as_index(item: Any) -> Dim:
    """`operator.index`."""
    if isinstance(item, Value):
        if item.dtype.kind in "iu" and not item.ndim or item.is_python and item.dtype.kind == "b":
            return numbers.convert(int, memory.unwrap(item))
    elif isinstance(item, (int, np.integer)):
        return int(item)
    raise WouldRaise("an integer is needed")


def _from_end(bound: Dim, size: Dim) -> Poly:
    if at_most(0, bound):
        return poly(bound)
    wrapped = poly(bound) + size
    return (
        wrapped
        if at_most(bound, -1)
        else poly(numbers.select(numbers.apply("lt", bound, 0), numbers.dim(wrapped), bound))
    )


def resolve_slice(item: slice, size: Dim) -> tuple[Poly, Poly, Dim]:
    """The start, length and step. An empty slice may start anywhere, which keeps equal lengths equal."""
    step = 1 if item.step is None else as_index(item.step)
    effects.check(numbers.apply("ne", step, 0), lambda: ValueError("slice step cannot be zero"))
    given = [None if b is None else _from_end(as_index(b), size) for b in (item.start, item.stop)]

    def ends(forwards: bool) -> tuple[Poly, Poly]:
        start, stop = given
        if forwards:
            return numbers.maximum(start or 0, 0), poly(size) if stop is None else numbers.minimum(stop, size)
        last = poly(size) - 1
        return last if start is None else numbers.minimum(start, last), numbers.maximum(stop or -1, -1)

    forwards = numbers.apply("gt", step, 0)
    if isinstance(forwards, bool):
        start, stop = ends(forwards)
    else:
        pairs = zip(ends(True), ends(False))
        start, stop = (poly(numbers.select(forwards, numbers.dim(a), numbers.dim(b))) for a, b in pairs)
    return start, numbers.trips(start, stop, step), step


def _positions(mask: Value) -> Value:
    """Where `mask` is true, found only once if it indexes again. That makes `a[m]` and `b[m]` equally long."""
    for op in reversed(current().block.ops[-_RECENT:]):
        if op.kind is NONZERO:
            flat = op.operands[0]
            if flat is mask or (
                flat.op is not None and flat.op.kind is views.RESHAPE and flat.op.operands[0] is mask
            ):
                return op.result
        for array in written_by(op):
            older, younger = sorted((storage(array), storage(mask)), key=lambda value: value.id)
            if (
                older is younger or younger.op is None or younger.op.blocks
            ):  # only a new allocation is surely apart
                return flat_nonzero(mask)
    return flat_nonzero(mask)


def flat_nonzero(mask: Value) -> Value:
    whole = memory.as_dtype(mask, np.dtype(bool))
    count = numbers.convert(int, reductions.reduce(np.add, whole if whole.ndim else reshaping.flatten(whole)))
    mask = reshaping.flatten(whole)
    if not mask.array.dense:
        mask = memory.cast(mask, bool)
    count.limits = 0, product(mask.shape).constant or 2**47
    return bind(NONZERO, [mask, count], [layout.fresh(np.dtype(np.intp), [count])]).result


def nonzero(mask: Value) -> list[Value]:
    return _by_axis(flat_nonzero(mask), mask)


def _by_axis(flat: Value, mask: Value) -> list[Value]:
    indices = []
    for size in reversed(mask.shape[1:]):
        size = numbers.dim(numbers.maximum(size, 1))
        indices.append(elementwise.apply(np.remainder, flat, size))
        flat = elementwise.apply(np.floor_divide, flat, size)
    return [flat, *reversed(indices)]


def _is_mask(item: Any) -> bool:
    return isinstance(item, Value) and item.is_array and item.dtype.kind == "b"


def _check_mask(mask: Value, shape: Sequence[Dim], first: int = 0) -> None:
    """NumPy lets an axis of length zero pass for any other."""

    def error(axis: int, size: int, own: int) -> IndexError:
        return IndexError(
            f"boolean index did not match indexed array along axis {axis}; "
            f"size of axis is {size} but size of corresponding boolean axis is {own}"
        )

    for axis, (own, size) in enumerate(zip(mask.shape, shape[first:]), first):
        fits = numbers.either(numbers.apply("eq", own, size), numbers.apply("eq", own, 0))
        effects.check(fits, error, axis, size, own)


def _checked(indices: Value, size: Dim, axis: int) -> Value:
    if indices.dtype.kind not in "iu":
        raise WouldRaise(IndexError("arrays used as indices must be of integer (or boolean) type"))
    limits = np.iinfo(indices.dtype)
    if at_most(max(int(limits.max) + 1, -int(limits.min)), size):
        return indices
    wide = memory.as_dtype(indices, np.dtype(np.intp))
    below, above = (
        elementwise.apply(np.less, wide, numbers.dim(-poly(size))),
        elementwise.apply(np.greater_equal, wide, size),
    )
    outside = reductions.reduce(np.logical_or, elementwise.apply(np.logical_or, below, above))

    def error(indices: np.ndarray, size: int) -> IndexError:
        wide = indices.astype(np.intp)
        return memory.index_error(wide[(wide < -size) | (wide >= size)][0], size, axis)

    effects.check(numbers.apply("not_", numbers.convert(bool, outside)), error, indices, size)
    return indices


@dataclass
class Selection:
    """What a key selects: an element, a view, or the elements of a view that index arrays pick."""

    array: Value
    element: list[Dim] | None = None
    indices: dict[int, Value] | None = None  # by axis of `array`
    adjacent: bool = True

    def plan(self) -> tuple[list[Dim], list[Value], dict[str, Any]]:
        """The shape that is picked, the index operands, and the attributes of a gather or scatter."""
        assert self.indices
        picked, indices = views.broadcast(list(self.indices.values()), IndexError)
        rest = [axis for axis in range(self.array.ndim) if axis not in self.indices]
        at = min(self.indices) if self.adjacent else 0
        place = {axis: k + len(picked) * (k >= at) for k, axis in enumerate(rest)}
        shape = [self.array.shape[axis] for axis in rest]
        shape[at:at] = picked
        passes = tuple(place.get(axis) for axis in range(self.array.ndim))
        attrs = {"passes": passes, "place": (at, len(picked), len(rest) - at)}
        return shape, [views.pad_axes(i, len(rest) - at) for i in indices], attrs


def select(array: Value, key: Any) -> Selection:
    items = list(key) if type(key) is tuple else [key]
    if any(
        isinstance(i, (bool, np.bool_)) or isinstance(i, Value) and i.dtype.kind == "b" and not i.ndim
        for i in items
    ):
        raise Untraceable("a single boolean is used as an index")
    if (
        len(items) == 1
        and _is_mask(items[0])
        and items[0].ndim == array.ndim
        and layout.is_c_contiguous(array.array)
    ):
        _check_mask(items[0], array.shape)
        return Selection(reshaping.flatten(array), indices={0: _positions(items[0])})
    used = sum(i.ndim if _is_mask(i) else i is not None and i is not ... for i in items)
    dots = sum(i is ... for i in items)
    if used > array.ndim or dots > 1:
        raise WouldRaise(IndexError("too many indices for array"))
    picks = [at for at, i in enumerate(items) if not (i is None or i is ... or isinstance(i, slice))]
    advanced = any(isinstance(items[at], Value) and items[at].ndim for at in picks)
    if not advanced and len(picks) == len(items) == array.ndim:
        return Selection(array, [memory.index(as_index(i), array.shape[a], a) for a, i in enumerate(items)])
    if not advanced and any(isinstance(items[at], Value) and items[at].is_array for at in picks):
        raise Untraceable("a 0-d array is used as an index")
    starts: list[Any] = []
    shape: list[Any] = []
    links: list[views.Link] = []
    indices: dict[int, Value] = {}

    def keep(item: slice = slice(None)) -> None:
        start, length, step = resolve_slice(item, array.shape[len(starts)])
        links.append((len(shape), len(starts), step))
        starts.append(start)
        shape.append(length)

    for item in items if dots else [*items, ...]:
        axis = len(starts)
        if item is None:
            shape.append(1)
        elif item is ...:
            for _ in range(array.ndim - used):
                keep()
        elif isinstance(item, slice):
            keep(item)
        elif _is_mask(item):
            _check_mask(item, array.shape, axis)
            for positions in _by_axis(_positions(item), item):
                indices[len(shape)] = positions
                keep()
        elif isinstance(item, Value) and item.ndim:
            indices[len(shape)] = _checked(item, array.shape[axis], axis)
            keep()
        elif advanced:
            indices[len(shape)] = as_value(memory.index(as_index(item), array.shape[axis], axis))
            keep()
        else:
            starts.append(memory.index(as_index(item), array.shape[axis], axis))
    adjacent = not picks or picks[-1] - picks[0] == len(picks) - 1
    return Selection(views.view(array, starts, shape, links), None, indices, adjacent)


def read(selection: Selection) -> Value:
    array = selection.array
    if selection.element is not None:
        return memory.load(array, selection.element)
    if not selection.indices:
        return array
    shape, indices, attrs = selection.plan()
    at, count, _ = attrs["place"]
    rest = [attrs["passes"][axis] for axis in array.array.order if axis not in selection.indices]
    picked = layout.common_order(list(selection.indices.values()), count)
    type = layout.fresh(array.dtype, shape, [*(at + axis for axis in picked), *rest])
    return bind(GATHER, [array, *indices], [type], **attrs).result


def write(selection: Selection, value: Any, ufunc: np.ufunc | None = None) -> None:
    """Assign to a selection, or with `ufunc` accumulate into one that index arrays pick."""
    array, value = selection.array, as_value(value)
    if selection.element is not None:
        if value.ndim:
            raise Untraceable("an array is assigned to a single element")
        return memory.store(
            array,
            selection.element,
            memory.cast(memory.unwrap(value), array.dtype) if value.is_array else value,
        )
    if not selection.indices:
        return memory.assign(array, value if value.is_array else memory.storable(value, array.dtype))
    shape, indices, attrs = selection.plan()
    if not value.is_array:
        value = memory.storable(value, array.dtype) if value.is_python else memory.cast(value, array.dtype)
    values = memory.fill(layout.fresh(array.dtype, shape), value)
    bind(SCATTER, [memory.writable(array), values, *indices], ufunc=ufunc, **attrs)


def set_item(array: Value, key: Any, value: Any) -> None:
    value = as_value(value)
    is_mask = _is_mask(key) and 0 < key.ndim <= array.ndim
    if (
        is_mask
        and not value.is_array
        and all(same(m, n) or at_most(1, m) for m, n in zip(key.shape, array.shape))
    ):
        _check_mask(key, array.shape)
        number = memory.storable(value, array.dtype) if value.is_python else value
        memory.assign(array, number, views.pad_axes(key, array.ndim - key.ndim))
    else:
        write(select(array, key), value)


def roll(array: Value, shift: Dim, axis: int) -> Value:
    """`np.roll` along one axis."""
    length = numbers.maximum(array.shape[axis], 1)
    if at_most(-length, shift) and at_most(shift, -1):
        shift = numbers.dim(length + shift)
    elif not (at_most(0, shift) and at_most(shift, length)):
        shift = numbers.apply("mod", shift, numbers.dim(length))
    return bind(
        ROLL, [array, shift], [layout.fresh(array.dtype, array.shape, array.array.order)], axis=axis
    ).result
