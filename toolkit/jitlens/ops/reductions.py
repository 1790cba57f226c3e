"""Reductions, and the sums of products behind `dot`, `matmul` and `einsum`."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from jitlens.errors import WouldRaise
from jitlens.ir import access, layout
from jitlens.ir.builder import bind
from jitlens.ir.graph import Dim, Op, OpDef, Scalar, Trait, Type, Value
from jitlens.ir.sizes import at_most, product, same
from jitlens.ops import effects, memory, numbers, views

_OWN_PRODUCT_LIMIT = 8**3  # multiplications; BLAS wins above about this many
_FEW_ROWS = 8
_NEED_ELEMENTS = (np.maximum, np.minimum)
NATIVE = (
    np.add,
    np.multiply,
    *_NEED_ELEMENTS,
    np.logical_and,
    np.logical_or,
    np.bitwise_and,
    np.bitwise_or,
    np.bitwise_xor,
)


def _reduce(op: Op, array: np.ndarray) -> Any:
    ufunc, dtype = op.attrs["ufunc"], op.result.dtype
    start = {"initial": identity(ufunc, dtype)} if ufunc in _NEED_ELEMENTS else {}
    return ufunc.reduce(array, op.attrs["axes"], dtype, keepdims=op.attrs["keepdims"], **start)


def _scan(op: Op, array: np.ndarray) -> Any:
    return op.attrs["ufunc"].accumulate(
        array, op.attrs["axis"], op.result.dtype, memory.allocate(op.result.array, array.shape)
    )


def identity(ufunc: np.ufunc, dtype: np.dtype) -> Any:
    """The value that changes no reduction."""
    if ufunc.identity is not None:
        return np.array(ufunc.identity).astype(dtype)[()]
    ends = (
        (False, True)
        if dtype.kind == "b"
        else (-np.inf, np.inf)
        if dtype.kind == "f"
        else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    )
    return dtype.type(ends[ufunc is np.minimum])


def _contract(op: Op, *arrays: np.ndarray) -> Any:
    result = np.einsum(op.attrs["subscripts"], *arrays, optimize=len(arrays) == 2 and arrays[0].size > 4096)
    if not op.result.is_array:
        return op.result.dtype.type(result)
    ordered = memory.allocate(op.result.array, result.shape)
    ordered[...] = result
    return ordered


REDUCE = OpDef("reduce", Trait.REDUCTION, _reduce)
CONTRACT = OpDef("contract", Trait.REDUCTION, _contract)
SCAN = OpDef("scan", Trait.NONE, _scan)
MATMUL = OpDef("matmul", Trait.NONE, lambda op, a, b: np.matmul(a, b, order="C"))  # runs NumPy's own loop


def reduce(
    ufunc: np.ufunc,
    array: Value,
    axes: Sequence[int] | None = None,
    dtype: Any = None,
    keepdims: bool = False,
    may_be_empty: bool = False,
) -> Value:
    axes = tuple(range(array.ndim) if axes is None else sorted(axes))
    try:
        result = memory.supported(ufunc.reduce(np.ones(1, array.dtype), dtype=dtype).dtype)
    except TypeError as error:
        raise WouldRaise(error) from None
    memory.castable(array, result)
    if ufunc in _NEED_ELEMENTS and not may_be_empty:
        message = f"zero-size array to reduction operation {ufunc.__name__} which has no identity"
        for axis in axes:
            effects.check(numbers.apply("gt", array.shape[axis], 0), lambda: ValueError(message))
    kept = [axis for axis in range(array.ndim) if keepdims or axis not in axes]
    shape = [1 if axis in axes else array.shape[axis] for axis in kept]
    order = [kept.index(axis) for axis in array.array.order if axis in kept]
    type: Type = layout.fresh(result, shape, order) if shape else Scalar(result)
    return bind(
        REDUCE, [array], [type], ufunc=ufunc, axes=axes, keepdims=keepdims, order=array.array.order
    ).result


def scan(ufunc: np.ufunc, array: Value, axis: int, dtype: np.dtype) -> Value:
    type = layout.fresh(dtype, array.shape, array.array.order)
    return bind(SCAN, [memory.castable(array, dtype)], [type], ufunc=ufunc, axis=axis).result


def contiguous(array: Value) -> Value:
    """`array` or a copy of it, in C order."""
    return (
        array if layout.is_c_contiguous(array.array) else memory.cast(array, array.dtype, range(array.ndim))
    )


def contract(
    arrays: Sequence[Value], labels: Sequence[str], output: str, *, like_operands: bool = False
) -> Value:
    """`einsum` with explicit labels, for arrays whose lengths agree or are the constant one.

    The result is in C order, or `like_operands`.
    """
    dtype = np.result_type(*(a.dtype for a in arrays))
    names = list(dict.fromkeys(output + "".join(labels)))
    operand_axes = [tuple(map(names.index, own)) for own in labels]
    sizes: dict[int, Dim] = {}
    for array, axes in zip(arrays, operand_axes):
        sizes.update({axis: n for axis, n in zip(axes, array.shape) if sizes.get(axis, 1) == 1})
    shape, order = [sizes[axis] for axis in range(len(output))], None
    if like_operands:
        whole = [sizes[axis] for axis in range(len(names))]
        spread = [
            views.view(
                a,
                [0] * a.ndim,
                whole,
                [(own, k, 1) for k, own in enumerate(axes) if a.shape[k] != 1],
                readonly=True,
            )
            for a, axes in zip(arrays, operand_axes)
        ]
        order = [axis for axis in layout.common_order(spread, len(names)) if axis < len(output)]
    return bind(
        CONTRACT,
        [memory.as_dtype(a, dtype) for a in arrays],
        [layout.fresh(dtype, shape, order) if shape else Scalar(dtype)],
        subscripts=f"{','.join(labels)}->{output}",
        operand_axes=operand_axes,
        axes=tuple(range(len(output), len(names))),
        order=_loop_order(arrays, operand_axes, len(output), len(names)),
    ).result


def _loop_order(
    arrays: Sequence[Value], operand_axes: Sequence[Sequence[int]], kept: int, count: int
) -> list[int]:
    """Put an axis further in, the faster it is in the operands and the result."""
    orders = [[axes[a] for a in v.array.order if v.shape[a] != 1] for v, axes in zip(arrays, operand_axes)]
    orders.append(list(range(kept)))
    depth = [sum(order[::-1].index(a) for order in orders if a in order) for a in range(count)]
    order = sorted(range(count), key=lambda axis: -depth[axis])
    lengths = {a: n for v, axes in zip(arrays, operand_axes) for a, n in zip(axes, v.shape) if n != 1}
    if len(long := [axis for axis in order if axis in lengths]) > 2:
        # A last axis of two or three coordinates fills no vector, so a long sum beside it goes inside.
        outer, inner = long[-2:]
        if inner < kept <= outer and at_most(lengths[inner], 3) and not at_most(lengths[outer], 16):
            order.append(order.pop(order.index(outer)))
    return order


def matmul(a: Value, b: Value) -> Value:
    if not a.ndim or not b.ndim:
        raise WouldRaise("matmul needs arrays of at least one dimension")
    inner, other = a.shape[-1], b.shape[-min(b.ndim, 2)]
    message = "matmul: Input operand 1 has a mismatch in its core dimension 0 (size {} is different from {})"
    views.require_equal([other], [inner], ValueError, message)
    rows, columns = "i" * (a.ndim > 1), "j" * (b.ndim > 1)
    batch, (a, b) = _broadcast_batches(a, b)
    b = resize(b, b.ndim - min(b.ndim, 2), inner)
    dtype = np.result_type(a.dtype, b.dtype)
    if a.ndim > 2 and b.ndim == 2 and dtype.kind in "fc" and _is_one_product(a, b):
        tall = views.reshape_contiguous(a, [numbers.dim(product(a.shape[:-1])), inner])
        return memory.cast(views.reshape_contiguous(matmul(tall, b), [*a.shape[:-1], b.shape[-1]]), dtype)
    if rows and columns and dtype.kind in "fc" and not _is_small(a.shape[-2], inner, b.shape[-1]):
        return library_product(memory.as_dtype(a, dtype), memory.as_dtype(b, dtype), batch)
    stack = "ABCDEFGHIJKLMNOPQRSTUVWXYZ"[: len(batch)]
    left, right = (stack[len(stack) - max(v.ndim - 2, 0) :] for v in (a, b))
    return contract([a, b], [left + rows + "k", right + "k" + columns], stack + rows + columns)


def resize(array: Value, axis: int, size: Dim) -> Value:
    """Restate the length of an axis, once it has been checked to equal `size`."""
    if same(array.shape[axis], size):
        return array
    shape = [size if at == axis else n for at, n in enumerate(array.shape)]
    return views.view(array, [0] * array.ndim, shape, [(at, at, 1) for at in range(array.ndim)])


def _is_small(m: Dim, k: Dim, n: Dim) -> bool:
    thin = 1 in (m, n) or at_most(k, min(access.UNROLLED_TERMS, 3))
    return thin or at_most(product([m, k, n]), _OWN_PRODUCT_LIMIT)


def _is_one_product(stack: Value, matrix: Value) -> bool:
    """Whether a stack of matrices with few rows each does better as one tall matrix."""
    is_wide = not any(at_most(n, _FEW_ROWS - 1) for n in matrix.shape)
    return is_wide and at_most(stack.shape[-2], _FEW_ROWS) and layout.is_c_contiguous(stack.array)


def _broadcast_batches(a: Value, b: Value) -> tuple[list[Dim], list[Value]]:
    stacks = [views.rearrange(v, range(v.ndim - 2)) for v in (a, b) if v.ndim > 2]
    batch = views.broadcast(stacks)[0]
    return batch, [views.fit(v, [*batch, *v.shape[-2:]]) if v.ndim > 2 else v for v in (a, b)]


def library_product(a: Value, b: Value, batch: list[Dim]) -> Value:
    shape = [*batch, a.shape[-2], b.shape[-1]]
    return bind(MATMUL, [a, b], [layout.fresh(a.dtype, shape)]).result
