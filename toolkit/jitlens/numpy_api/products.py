"""Sums of products. Small and thin ones become kernels of ours; large matrix products go to NumPy's loop."""

from __future__ import annotations

import string
from typing import Any

import numpy as np

from jitlens.ir import access
from jitlens.ir.graph import Dim, Value
from jitlens.ir.sizes import product
from jitlens.numpy_api.arguments import axes_of, decline
from jitlens.numpy_api.ufuncs import deliver
from jitlens.ops import elementwise, memory, numbers, reductions, views
from jitlens.tracing import operators
from jitlens.tracing.containers import as_array
from jitlens.tracing.rules import NotHandled, composite, intrinsic
from jitlens.tracing.tracer import Tracer

_MATRIX_SIDE, _PATH_PAYS = (
    8,
    100_000,
)  # from these sizes on, BLAS and NumPy's choice of a contraction order win


@intrinsic(np.matmul, np.linalg.matmul)
def _matmul(t: Tracer, x1: Any, x2: Any, /, out: Any = None) -> Any:
    return deliver(reductions.matmul(as_array(t, x1), as_array(t, x2)), out)


@intrinsic(np.dot, "ndarray.dot")
def _dot(t: Tracer, a: Any, b: Any, out: Any = None) -> Any:
    a, b = as_array(t, a), as_array(t, b)
    if not a.ndim or not b.ndim:
        return deliver(elementwise.apply(np.multiply, a, b), out)
    return deliver(reductions.matmul(a, b) if b.ndim <= 2 else _tensordot(t, a, b, (-1, -2)), out)


@intrinsic(np.tensordot)
def _tensordot(t: Tracer, a: Any, b: Any, axes: Any = 2) -> Value:
    a, b, axes = as_array(t, a), as_array(t, b), t.constant(axes, "the axes")
    left, right = axes if isinstance(axes, tuple) else (tuple(range(-axes, 0)), tuple(range(axes)))
    left, right = axes_of(t, left, a.ndim), axes_of(t, right, b.ndim)
    views.require_equal(
        [a.shape[k] for k in left],
        [b.shape[k] for k in right],
        ValueError,
        "shape-mismatch for sum: {} and {}",
    )
    own = string.ascii_letters[: a.ndim]
    other = "".join(
        own[left[right.index(k)]] if k in right else string.ascii_letters[a.ndim + k] for k in range(b.ndim)
    )
    return as_array(
        t, _contract([a, b], [own, other], "".join(c for c in own + other if (c in own) != (c in other)))
    )


def _parse(subscripts: str, arrays: list[Value]) -> tuple[list[str], str]:
    operators.evaluate(
        np.einsum, subscripts, *map(elementwise.example, arrays)
    )  # NumPy says if they are wrong
    inputs, arrow, output = subscripts.replace(" ", "").partition("->")
    spare = "".join(c for c in string.ascii_letters if c not in subscripts)
    extra = [a.ndim - len(term) + 3 if "..." in term else 0 for a, term in zip(arrays, inputs.split(","))]
    stack = spare[: max(extra)]
    labels = [term.replace("...", stack[len(stack) - n :]) for term, n in zip(inputs.split(","), extra)]
    once = "".join(sorted(c for c in inputs if c.isalpha() and inputs.count(c) == 1))
    return labels, output.replace("...", stack) if arrow else stack + once


@intrinsic(np.einsum)
def _einsum(t: Tracer, subscripts: Any, /, *operands: Any, out: Any = None, optimize: Any = False) -> Any:
    if not isinstance(subscripts, str) or not operands:
        raise NotHandled
    arrays = [as_array(t, a) for a in operands]
    labels, output = _parse(subscripts, arrays)
    if not output and t.constant(optimize, "`optimize`"):
        raise NotHandled  # whether NumPy then gives a scalar or a 0-d array depends on its plan
    if len(arrays) == 1 and set(labels[0]) == set(output):  # nothing is summed, so NumPy gives a view
        links = [(output.index(c), k, 1) for k, c in enumerate(labels[0])]
        shape = [_sizes(arrays, labels)[c] for c in output]
        return deliver(memory.unwrap(views.view(arrays[0], [0] * arrays[0].ndim, shape, links)), out)
    if (
        len(arrays) > 2
        and t.constant(optimize, "`optimize`")
        and access.estimate(product(_sizes(arrays, labels).values())) > _PATH_PAYS
    ):
        raise NotHandled
    return deliver(_contract(arrays, labels, output, like_operands=True), out)


def _sizes(arrays: list[Value], labels: list[str]) -> dict[str, Dim]:
    sizes: dict[str, Dim] = {}
    for array, term in zip(arrays, labels):
        for c, n in zip(term, array.shape):
            if sizes.get(c, 1) == 1:
                sizes[c] = n
            elif n != 1:
                views.require_equal(
                    [sizes[c]], [n], ValueError, "operands could not be broadcast together: sizes {} and {}"
                )
    return sizes


def _contract(arrays: list[Value], labels: list[str], output: str, *, like_operands: bool = False) -> Value:
    sizes = _sizes(arrays, labels)
    for at, term in enumerate(labels):
        for axis, c in enumerate(term):
            if arrays[at].shape[axis] != 1:
                arrays[at] = reductions.resize(arrays[at], axis, sizes[c])
    as_product = _as_matrix_product(arrays, labels, output, sizes) if len(arrays) == 2 else None
    return (
        reductions.contract(arrays, labels, output, like_operands=like_operands)
        if as_product is None
        else as_product
    )


def _as_matrix_product(
    arrays: list[Value], labels: list[str], output: str, sizes: dict[str, Dim]
) -> Value | None:
    left, right = labels
    batch = [c for c in output if c in left and c in right]
    rows, columns = ([c for c in output if c in own and c not in batch] for own in labels)
    summed = [c for c in left if c in right and c not in output]
    groups = [[batch, rows, summed], [batch, summed, columns]]
    plain = all(
        sorted(term) == sorted(sum(group, [])) and a.shape == tuple(sizes[c] for c in term)
        for a, term, group in zip(arrays, labels, groups)
    )
    sides = [access.estimate(product(sizes[c] for c in group)) for group in (rows, summed, columns)]
    if not plain or min(sides) < _MATRIX_SIDE or np.result_type(*(a.dtype for a in arrays)).kind not in "fc":
        return None
    matrices = []
    for array, term, group in zip(arrays, labels, groups):
        arranged = views.rearrange(array, [term.index(c) for c in sum(group, [])])
        shape = [
            *(sizes[c] for c in batch),
            *(numbers.dim(product(sizes[c] for c in part)) for part in group[1:]),
        ]
        matrices.append(
            views.split_axes(arranged, shape)
            or views.reshape_contiguous(reductions.contiguous(arranged), shape)
        )
    order = batch + rows + columns
    result = views.reshape_contiguous(
        reductions.contiguous(reductions.matmul(*matrices)), [sizes[c] for c in order]
    )
    return views.rearrange(result, [order.index(c) for c in output])


composite(np.outer)(lambda a, b, out=None: np.multiply(np.reshape(a, (-1, 1)), np.reshape(b, (1, -1)), out))
composite(np.vdot)(lambda a, b, /: np.dot(np.reshape(a, -1).conj(), np.reshape(b, -1)))


@composite(np.inner)
def _inner(a: Any, b: Any, /) -> Any:
    if not np.ndim(a) or not np.ndim(b):
        decline()
    return np.dot(a, b) if np.ndim(b) == 1 else np.tensordot(a, b, (-1, -1))


@composite(np.cross)
def _cross(a: Any, b: Any) -> Any:
    a, b = np.asarray(a), np.asarray(b)
    if not a.ndim or not b.ndim or is_not(a.shape[-1], 3) or is_not(b.shape[-1], 3):
        decline()
    x, y = a.astype(np.result_type(a, b), copy=False), b.astype(np.result_type(a, b), copy=False)
    return np.stack([x[..., i] * y[..., j] - x[..., j] * y[..., i] for i, j in ((1, 2), (2, 0), (0, 1))], -1)


def is_not(size: Any, number: int) -> bool:
    """For composites: whether a size is anything but this constant."""
    return size != number


intrinsic(is_not)(lambda t, size, number: isinstance(size, Value) or size != number)
