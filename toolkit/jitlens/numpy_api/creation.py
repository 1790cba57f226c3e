"""Functions that make new arrays."""

from __future__ import annotations

import math
import operator
from typing import Any

import numpy as np

from jitlens.ir.builder import as_value
from jitlens.ir.graph import INT, Value
from jitlens.numpy_api.arguments import constant, decline, dtype_of, order_of, shape_of, size
from jitlens.ops import memory
from jitlens.tracing import containers
from jitlens.tracing.rules import composite, intrinsic
from jitlens.tracing.tracer import Tracer


def _new(t: Tracer, shape: Any, value: Any, dtype: Any, order: Any, like: Value | None = None) -> Value:
    sizes = shape_of(t, shape)
    type = memory.new_type(
        dtype_of(t, dtype, np.dtype(float) if like is None else like.dtype),
        sizes,
        order_of(t, order, len(sizes), like),
    )
    if value is None:
        return memory.empty(type)
    value = as_value(containers.operand(t, value))
    return memory.fill(type, memory.storable(value, type.dtype) if value.type == INT else value)


for _name, _value in {"empty": None, "zeros": 0, "ones": 1}.items():

    @intrinsic(getattr(np, _name))
    def _filled(t: Tracer, shape: Any, dtype: Any = None, order: Any = "C", *, _value: Any = _value) -> Value:
        return _new(t, shape, _value, dtype, order)

    @intrinsic(getattr(np, f"{_name}_like"))
    def _filled_like(
        t: Tracer, a: Any, dtype: Any = None, order: Any = "K", *, shape: Any = None, _value: Any = _value
    ) -> Value:
        return _full_like(t, a, _value, dtype, order, shape=shape)


intrinsic(np.ndarray)(lambda t, shape, dtype=None, *, order="C": _new(t, shape, None, dtype, order))


@intrinsic(np.full)
def _full(t: Tracer, shape: Any, fill_value: Any, dtype: Any = None, order: Any = "C") -> Value:
    fill_value = containers.operand(t, fill_value)
    return _new(t, shape, fill_value, as_value(fill_value).dtype if dtype is None else dtype, order)


@intrinsic(np.full_like)
def _full_like(
    t: Tracer, a: Any, fill_value: Any, dtype: Any = None, order: Any = "K", *, shape: Any = None
) -> Value:
    like = containers.as_array(t, a)
    return _new(t, like.shape if shape is None else shape, fill_value, dtype, order, like)


def iota(length: Any) -> Any:
    """For composites: the integers below a length that is not negative."""
    return np.arange(length)


intrinsic(iota)(lambda t, length: memory.iota(t.size(length)))


def _wraps_soon(number: Any) -> Any:
    """NumPy subtracts the bounds of a range in their own dtype."""
    return isinstance(number, (np.unsignedinteger, np.int8, np.int16))


@composite(np.arange)
def _arange(start: Any, stop: Any = None, step: Any = None, dtype: Any = None) -> Any:
    if stop is not None and any(_wraps_soon(bound) for bound in (start, stop, step)):
        decline()
    start, stop = (0, start) if stop is None else (start, stop)
    step = 1 if step is None else step
    kind = np.result_type(np.intp, np.asarray(start).dtype, np.asarray(stop).dtype, np.asarray(step).dtype)
    dtype = kind if dtype is None else np.dtype(dtype)
    if (
        kind.kind == "c"
        or dtype.kind in "bc"
        or np.ndim(start)
        or np.ndim(stop)
        or np.ndim(step)
        or (kind.kind == "f" and dtype.kind != "f")
    ):
        decline()
    if step == 0:
        raise ZeroDivisionError("division by zero")
    if kind.kind == "i":
        first, stride = int(start), size(int(step))
        count = len(range(size(first), size(int(stop)), stride))
        if dtype.kind in "iu" and dtype != np.intp and count > 0:
            dtype.type(first), dtype.type(first + stride * (count > 1))  # these raise if they do not fit
        if dtype != np.float32:
            return np.asarray(iota(count) * stride + first, dtype)
    else:
        count = max(math.ceil(float(stop - start) / float(step)), 0)
    first = dtype.type(start)
    return first + iota(count).astype(dtype) * (dtype.type(start + step) - first)


@composite(np.linspace)
def _linspace(
    start: Any, stop: Any, num: Any = 50, endpoint: Any = True, retstep: Any = False, dtype: Any = None
) -> Any:
    kind, num = np.result_type(start, stop, 1.0), size(operator.index(num))
    if (
        np.ndim(start)
        or np.ndim(stop)
        or kind.kind != "f"
        or (dtype is not None and np.dtype(dtype).kind != "f")
    ):
        decline()
    if num < 0:
        raise ValueError(f"Number of samples, {num}, must be non-negative.")
    start, stop, parts = kind.type(start), kind.type(stop), num - 1 if constant(endpoint) else num
    positions = iota(num)
    step = (stop - start) / max(parts, 1)
    points = (
        positions.astype(kind) * step
        if step != 0
        else positions.astype(kind) / max(parts, 1) * (stop - start)
    ) + start
    if endpoint:
        points = np.where(positions == max(num - 1, 1), stop, points)
    points = np.asarray(points, dtype)
    return (points, step if parts > 0 else np.nan) if constant(retstep) else points


@composite(np.logspace)
def _logspace(start: Any, stop: Any, num: Any = 50, endpoint: Any = True, base: Any = 10.0) -> Any:
    if np.ndim(start) or np.ndim(stop) or np.ndim(base):
        decline()
    return np.power(base, np.linspace(start, stop, num, endpoint))


def _offsets(rows: Any, columns: Any) -> Any:
    """Column minus row, for each element of a matrix."""
    if rows < 0 or columns < 0:
        raise ValueError("negative dimensions are not allowed")
    return iota(operator.index(columns)) - iota(operator.index(rows))[:, None]


@composite(np.eye)
def _eye(N: Any, M: Any = None, k: Any = 0, dtype: Any = float) -> Any:
    return (_offsets(N, N if M is None else M) == k).astype(dtype)


@composite(np.identity)
def _identity(n: Any, dtype: Any = float) -> Any:
    return np.eye(n, dtype=dtype)


@composite(np.tri)
def _tri(N: Any, M: Any = None, k: Any = 0, dtype: Any = float) -> Any:
    return (_offsets(max(N, 0), max(N if M is None else M, 0)) <= k).astype(dtype)


def _on_or_below(m: Any, k: Any) -> Any:
    return np.tri(m.shape[-min(m.ndim, 2)], m.shape[-1], k, bool)


@composite(np.tril)
def _tril(m: Any, k: Any = 0) -> Any:
    m = np.asarray(m)
    return np.where(_on_or_below(m, k), m, m.dtype.type(0))


@composite(np.triu)
def _triu(m: Any, k: Any = 0) -> Any:
    m = np.asarray(m)
    return np.where(_on_or_below(m, k - 1), m.dtype.type(0), m)


@composite(np.meshgrid)
def _meshgrid(*xi: Any, copy: Any = True, sparse: Any = False, indexing: Any = "xy") -> Any:
    if indexing not in ("xy", "ij") or not constant(copy) or not xi:
        decline()
    axes = list(range(len(xi)))
    if indexing == "xy" and len(xi) > 1:
        axes[0], axes[1] = 1, 0
    lines = [np.reshape(x, (1,) * k + (np.size(x),) + (1,) * (len(xi) - k - 1)) for x, k in zip(xi, axes)]
    shape = tuple([np.size(xi[k]) for k in axes])
    return tuple([(line if constant(sparse) else np.broadcast_to(line, shape)).copy() for line in lines])


def _grid_lines(key: Any) -> Any:
    """The points along each axis of `mgrid[key]` for a tuple of slices."""
    counts, steps = [], []
    numbers: list[Any] = [0]
    for part in key:
        start, step = 0 if part.start is None else part.start, 1 if part.step is None else part.step
        if isinstance(step, complex):
            count = int(abs(constant(step)))
            step = (part.stop - start) / float(count - 1) if count != 1 else 1.0
        else:
            count = (
                len(range(size(start), size(part.stop), size(step)))
                if type(start) is type(part.stop) is type(step) is int
                else math.ceil((part.stop - start) / step)
            )
        if count < 0:
            raise ValueError("negative dimensions are not allowed")
        numbers += [start, part.stop, step]
        counts.append(count)
        steps.append((start, step))
    kind = np.result_type(*numbers)
    if kind.kind not in "iuf":
        decline()
    return np.meshgrid(
        *[iota(n).astype(kind) * step + start for n, (start, step) in zip(counts, steps)],
        sparse=True,
        indexing="ij",
    )


def _grid_line(part: Any) -> Any:
    if isinstance(part.step, complex):
        return _grid_lines((part,))[0]
    return np.arange(0 if part.start is None else part.start, part.stop, part.step)


@composite("OGridClass.__getitem__")
def _ogrid(self: Any, key: Any) -> Any:
    return _grid_lines(key) if isinstance(key, tuple) else _grid_line(key)


def _stacked(lines: Any, dtype: Any) -> Any:
    grids = np.empty((len(lines), *[line.size for line in lines]), dtype)
    for axis, line in enumerate(lines):
        grids[axis] = line
    return grids


@composite("MGridClass.__getitem__")
def _mgrid(self: Any, key: Any) -> Any:
    if not isinstance(key, tuple):
        return _grid_line(key)
    lines = _grid_lines(key)
    return _stacked(lines, np.result_type(*lines))


@composite(np.indices)
def _indices(dimensions: Any, dtype: Any = int, sparse: Any = False) -> Any:
    lines = np.meshgrid(*[np.arange(n, dtype=dtype) for n in dimensions], sparse=True, indexing="ij")
    if constant(sparse):
        return lines
    return _stacked(lines, dtype)


@composite(np.fromfunction)
def _fromfunction(function: Any, shape: Any, *, dtype: Any = float) -> Any:
    return function(*np.meshgrid(*[np.arange(n, dtype=dtype) for n in shape], indexing="ij"))


@composite(np.fft.fftfreq)
def _fftfreq(n: Any, d: Any = 1.0) -> Any:
    if not isinstance(n, (int, np.integer)):
        decline()
    k = np.arange(n)
    return np.where(k < (n - 1) // 2 + 1, k, k - n) * (1.0 / (n * d))


@composite(np.fft.rfftfreq)
def _rfftfreq(n: Any, d: Any = 1.0) -> Any:
    if not isinstance(n, (int, np.integer)):
        decline()
    return np.arange(n // 2 + 1) * (1.0 / (n * d))
