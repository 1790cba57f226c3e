"""Views: a start, a shape and steps on the memory of another array."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import as_strided

from jitlens.errors import WouldRaise
from jitlens.ir import layout
from jitlens.ir.builder import bind
from jitlens.ir.graph import Array, Dim, Op, OpDef, Scalar, Trait, Value
from jitlens.ir.sizes import Size, at_most, poly, same
from jitlens.ops import effects, numbers

Link = tuple[int, int, Dim]  # along this axis, that axis of the source advances by a step


def _view(op: Op, shape: tuple[int, ...], source: np.ndarray, *rest: int) -> np.ndarray:
    starts, steps, axes = rest[: source.ndim], rest[source.ndim :], op.attrs["axes"]
    if op.attrs["sliced"] and all(steps) and all(shape):
        key: list[Any] = list(starts)
        for (axis, source_axis), step in zip(axes, steps):
            stop = starts[source_axis] + shape[axis] * step
            key[source_axis] = slice(starts[source_axis], stop if stop >= 0 else None, step)
        return source[(*key, ...)].transpose(op.attrs["sliced"][0]).reshape(shape)
    strides = [0] * len(shape)
    for (axis, source_axis), step in zip(axes, steps):
        strides[axis] += source.strides[source_axis] * (step if shape[axis] > 1 else 1)  # it may be huge
    onwards: Any = (*(slice(start, None) for start in starts), ...)
    corner = source[onwards]
    return as_strided(corner, shape, strides, writeable=not op.result.array.readonly)


VIEW = OpDef("view", Trait.VIEW | Trait.SHAPED, _view)
SCALAR_PARTS, ARRAY_PARTS = (
    [OpDef(prefix + name, trait, lambda op, z, name=name: getattr(z, name)) for name in ("real", "imag")]
    for prefix, trait in (("", Trait.ELEMENTWISE), ("view_", Trait.VIEW))
)
RESHAPE = OpDef("reshape", Trait.VIEW | Trait.SHAPED, lambda op, shape, source: source.reshape(shape))


def view(
    source: Value,
    starts: Sequence[Size],
    shape: Sequence[Size],
    links: Sequence[Link],
    *,
    readonly: bool = False,
) -> Value:
    sizes, links = tuple(map(numbers.dim, shape)), sorted(links, key=lambda link: link[:2])
    strides = layout.view_strides(source, links, len(sizes))
    rank = {a: (source.array.order.index(s), -abs(poly(step).constant or 1)) for a, s, step in links}
    by_rank = iter(sorted(rank, key=rank.__getitem__))
    order = layout.tidy(sizes, [next(by_rank) if axis in rank else axis for axis in range(len(sizes))])
    packed = layout.dense_strides(source.dtype, sizes, order)
    dense = all(n == 1 or a == b for n, a, b in zip(sizes, strides, packed))
    last = layout.fastest_axis(Array(source.dtype, sizes, order))
    unit = last is None or strides[last] == source.dtype.itemsize
    readonly = readonly or source.array.readonly
    type = Array(source.dtype, sizes, order, dense, unit, readonly)
    axes = tuple(link[:2] for link in links)
    operands = [source, *map(numbers.dim, starts), *(link[2] for link in links)]
    return bind(
        VIEW, operands, [type], axes=axes, sliced=None if readonly else _as_slices(axes, sizes)
    ).result


def _as_slices(axes: Sequence[tuple[int, int]], shape: Sequence[Dim]) -> tuple[list[int]] | None:
    """If slicing and one transposition can make this view, that transposition."""
    own, sources = {axis for axis, _ in axes}, sorted({source for _, source in axes})
    if len(own) == len(sources) == len(axes) and all(n == 1 or a in own for a, n in enumerate(shape)):
        return ([sources.index(source) for _, source in axes],)
    return None


def rearrange(source: Value, axes: Sequence[int | None]) -> Value:
    """Transpose, insert axes where `axes` has None, and drop the axes of length one that it leaves out."""
    shape = [1 if axis is None else source.shape[axis] for axis in axes]
    links = [(at, axis, 1) for at, axis in enumerate(axes) if axis is not None]
    return view(source, [0] * source.ndim, shape, links)


def pad_axes(source: Value, count: int) -> Value:
    """Append `count` axes of length one."""
    return rearrange(source, [*range(source.ndim), *[None] * count]) if count and source.ndim else source


def _step(size: Dim, target: Dim) -> Dim:
    """How an axis advances when it is broadcast to `target`: not at all if its length is one."""
    if same(size, target) or at_most(2, size):
        return 1
    step = numbers.convert(int, numbers.apply("ne", size, 1))
    if isinstance(step, Value):
        step.limits = 0, 1
    return step


def _stretch(value: Value, shape: Sequence[Dim]) -> Value:
    """`value` with each axis either of the length in `shape`, or of the constant length one."""
    own = shape[len(shape) - value.ndim :]
    if all(n == 1 or same(n, m) for n, m in zip(value.shape, own)):
        return value
    links = [(axis, axis, _step(n, m)) for axis, (n, m) in enumerate(zip(value.shape, own)) if n != 1]
    return view(value, [0] * value.ndim, [1 if n == 1 else m for n, m in zip(value.shape, own)], links)


def _shape_text(shape: Sequence[int]) -> str:
    return str(tuple(shape)).replace(" ", "")


def _check_shapes(holds: Any, error: type[Exception], message: str, shapes: Sequence[Sequence[Dim]]) -> None:
    ranks = [len(shape) for shape in shapes]

    def mismatch(*sizes: int) -> Exception:
        remaining = iter(sizes)
        return error(message.format(*(_shape_text([next(remaining) for _ in range(n)]) for n in ranks)))

    effects.check(holds, mismatch, *(n for shape in shapes for n in shape))


def broadcast(values: Sequence[Value], error: type[Exception] = ValueError) -> tuple[list[Dim], list[Value]]:
    """The shape that `values` broadcast to, and the values prepared for it."""
    shape: list[Dim] = [1] * max((v.ndim for v in values), default=0)
    holds: Any = True
    for value in values:
        for axis, n in enumerate(value.shape, len(shape) - value.ndim):
            m = shape[axis]
            if m == 1:
                shape[axis] = n
            elif n != 1 and not same(n, m):
                one_n, one_m = numbers.apply("eq", n, 1), numbers.apply("eq", m, 1)
                holds = numbers.both(
                    holds, numbers.either(numbers.apply("eq", n, m), numbers.either(one_n, one_m))
                )
                shape[axis] = n if one_n is False and one_m is not False else numbers.select(one_m, n, m)
    message = "operands could not be broadcast together with shapes " + "{} " * len(values)
    _check_shapes(holds, error, message, [v.shape for v in values])
    return shape, [_stretch(v, shape) for v in values]


def fit(value: Value, shape: Sequence[Dim]) -> Value:
    """`value` prepared for being broadcast into an array of `shape`."""
    holds: Any = True
    extra = max(value.ndim - len(shape), 0)
    for n, m in zip(reversed(value.shape), [*reversed(shape), *[1] * extra]):
        if n != 1 and not same(n, m):
            holds = numbers.both(holds, numbers.either(numbers.apply("eq", n, m), numbers.apply("eq", n, 1)))
    message = "could not broadcast input array from shape {} into shape {}"
    _check_shapes(holds, ValueError, message, [value.shape, shape])
    return _stretch(rearrange(value, range(extra, value.ndim)) if extra else value, shape)


def broadcast_to(value: Value, shape: Sequence[Dim]) -> Value:
    if value.ndim > len(shape):
        raise WouldRaise("the array has more axes than the shape to broadcast it to")
    value, shift = fit(value, shape), len(shape) - value.ndim
    links = [(axis + shift, axis, 1) for axis, n in enumerate(value.shape) if n != 1]
    return view(value, [0] * value.ndim, shape, links, readonly=True)


def require_equal(a: Sequence[Dim], b: Sequence[Dim], error: type[Exception], message: str) -> None:
    """Check that two shapes are equal. `message` has a `{}` for each."""
    holds: Any = len(a) == len(b)
    for n, m in zip(a, b):
        holds = numbers.both(holds, numbers.apply("eq", n, m))
    _check_shapes(holds, error, message, [a, b])


def split_axes(source: Value, shape: Sequence[Dim]) -> Value | None:
    """The reshape as a view, if it only splits axes and adds or drops those of length one."""
    links: list[Link] = []
    waiting = [axis for axis in reversed(range(len(shape))) if shape[axis] != 1]
    for source_axis in reversed(range(source.ndim)):
        covered = poly(1)
        while not same(covered, source.shape[source_axis]):
            if not waiting:
                return None
            links.append((waiting[0], source_axis, numbers.dim(covered)))
            covered *= shape[waiting.pop(0)]
    return None if waiting else view(source, [0] * source.ndim, shape, links)


def reshape_contiguous(source: Value, shape: Sequence[Dim]) -> Value:
    type = Array(source.dtype, tuple(shape), tuple(range(len(shape))), readonly=source.array.readonly)
    return bind(RESHAPE, [source], [type]).result


def part(value: Value, which: int) -> Value:
    """The real (0) or imaginary (1) part of a complex scalar, or a view of that part of an array."""
    dtype = np.finfo(value.dtype).dtype
    if not value.is_array:
        return bind(SCALAR_PARTS[which], [value], [Scalar(dtype, value.is_python)]).result
    return bind(
        ARRAY_PARTS[which], [value], [replace(value.array, dtype=dtype, dense=False, unit=False)]
    ).result


def ask_numpy(
    name: str, function: Callable[..., Any], source: Value, shape: Sequence[Dim], order: Sequence[int]
) -> Value:
    """Leave it to NumPy, at run time, whether `function(source, *shape)` gives a view or a copy."""
    type = Array(source.dtype, tuple(shape), layout.tidy(shape, order), name != "reshape", name != "reshape")
    return effects.custom_call(name, lambda *args: [function(*args)], [source, *shape], [type], aliases=True)[
        0
    ]


def reinterpret(source: Value, dtype: np.dtype) -> Value:
    """The same bytes as another dtype, which may change the length of the last axis."""
    shape, type = list(source.shape), source.array
    if dtype.itemsize != source.dtype.itemsize and shape:
        shape[-1] = numbers.dim(numbers.floor_divide(poly(shape[-1]) * source.dtype.itemsize, dtype.itemsize))
        if not layout.is_c_contiguous(type):
            type = replace(type, dense=False, unit=False)
    type = replace(type, dtype=dtype, shape=tuple(shape))
    return effects.custom_call("view", lambda a: [a.view(dtype)], [source], [type], aliases=True)[0]


def known_layout(source: Value) -> np.ndarray | None:
    """An array with the same shape and strides but no memory behind it, if those are constants."""
    sizes = [poly(n).constant for n in (*source.shape, *layout.strides(source))]
    known = [n for n in sizes if n is not None]
    if len(known) < len(sizes):
        return None
    return as_strided(np.empty(1, source.dtype), known[: source.ndim], known[source.ndim :])
