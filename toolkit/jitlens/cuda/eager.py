"""Single NumPy functions on a GPU. They are CuPy's of the same name, except where that would not give NumPy's result."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from functools import lru_cache, partial, reduce
from typing import Any

import numpy as np

from jitlens.cuda import forms
from jitlens.errors import Untraceable
from jitlens.ir import template
from jitlens.ir.builder import NUMERIC, Builder, bind
from jitlens.ir.graph import INT, PYTHON_TYPES, RETURN, Array, Graph, Scalar, Value
from jitlens.ir.sizes import MAX_SIZE
from jitlens.ops import elementwise

_INDEXERS = (operator.getitem, np.take, np.take_along_axis)


def kernel(gpu: Any, function: Any, path: Sequence[str]) -> Callable[..., Any] | None:
    """`path` leads from NumPy's module to `function`. None if CuPy has nothing like it."""
    twin = function
    if function not in (operator.getitem, operator.pow):
        twin = reduce(lambda owner, name: getattr(owner, name, None), path, gpu.xp)
    return twin and partial(_call, gpu, function, twin)


def _call(gpu: Any, function: Any, twin: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    __tracebackhide__ = True
    cupy = gpu.xp
    ufunc = np.power if function is operator.pow else function
    with gpu.current():
        if function in _INDEXERS:
            _check_bounds(cupy, function, *args, **kwargs)
        elif (
            isinstance(ufunc, np.ufunc)
            and not kwargs
            and (result := _by_own_kernel(gpu, ufunc, args)) is not None
        ):
            return result
        try:
            return twin(*args, **kwargs)
        except (NotImplementedError, TypeError):
            pass  # CuPy lacks some arguments and methods. If the call is wrong, NumPy says why.

    def on_host(thing: Any) -> Any:
        if type(thing) in (tuple, list):
            return type(thing)(map(on_host, thing))
        return gpu.download(thing) if isinstance(thing, cupy.ndarray) else thing

    return function(*on_host(args), **{name: on_host(value) for name, value in kwargs.items()})


def _check_bounds(cupy: Any, function: Any, array: Any, key: Any, axis: Any = ..., **others: Any) -> None:
    """CuPy wraps an index array that is out of bounds around. NumPy is shown the least and the greatest index."""
    if others.get("mode", "raise") != "raise":
        return
    if function is not operator.getitem:
        axis = (None if function is np.take else -1) if axis is ... else axis
        key = (
            key
            if axis is None
            else (*[slice(None)] * np.lib.array_utils.normalize_axis_index(axis, array.ndim), key)
        )
    model = np.broadcast_to(0, array.size if axis is None else array.shape)
    items = [
        cupy.asarray(item) if type(item) is list else item for item in (key if type(key) is tuple else [key])
    ]
    arrays = [item for item in items if isinstance(item, cupy.ndarray)]
    for extreme in (
        ("min", "max") if any(a.dtype.kind in "iu" for a in arrays) and all(a.size for a in arrays) else ()
    ):
        tried: list[Any] = []
        for item in items:
            if not isinstance(item, cupy.ndarray):
                tried.append(item)
            else:
                tried += (
                    [slice(None)] * item.ndim if item.dtype.kind == "b" else [getattr(item, extreme)().item()]
                )
        model[tuple(tried)]


def _by_own_kernel(gpu: Any, ufunc: np.ufunc, args: Sequence[Any]) -> Any:
    """None unless it matters that CuPy flushes float32 subnormals, and accepts an integer's negative powers."""
    cupy = gpu.xp
    arrays = [arg for arg in args if isinstance(arg, cupy.ndarray)]
    numbers = [arg for arg in args if type(arg) in PYTHON_TYPES or isinstance(arg, np.generic)]
    typed = [arg.dtype.char for arg in args if hasattr(arg, "dtype")]
    if (
        not arrays
        or len(arrays) + len(numbers) != ufunc.nin
        or ufunc.signature
        or not set(typed) <= set(NUMERIC)
    ):
        return None
    if not (set(typed) & set("fF") or ufunc is np.power):
        return None
    shape = np.broadcast_shapes(*(array.shape for array in arrays))
    is_flat = all(array.shape == shape and array.flags.c_contiguous for array in arrays)
    operands = [
        arg
        if not isinstance(arg, cupy.ndarray)
        else arg.reshape(-1)
        if is_flat
        else cupy.broadcast_to(arg, shape)
        for arg in args
    ]
    sizes = (arrays[0].size,) if is_flat else shape
    kinds = tuple(
        (PYTHON_TYPES.get(type(arg)) or Scalar(arg.dtype), isinstance(arg, cupy.ndarray)) for arg in args
    )
    compiled = _compiled(gpu, ufunc, kinds, len(sizes), is_flat)
    return compiled and compiled(*sizes, *operands).reshape(shape)


@lru_cache(1024)
def _compiled(
    gpu: Any, ufunc: np.ufunc, kinds: tuple[tuple[Scalar, bool], ...], ndim: int, dense: bool
) -> Any:
    graph = Graph(ufunc.__name__)
    shape = tuple(graph.body.add_param(Value(INT)) for _ in range(ndim))
    for size in shape:
        size.limits = 0, MAX_SIZE
    types = [
        Array(kind.dtype, shape, tuple(range(ndim)), dense, dense) if many else kind for kind, many in kinds
    ]
    params = [graph.body.add_param(Value(type)) for type in types]
    with Builder(graph).opened():
        try:
            result = elementwise.apply(ufunc, *params)
        except Untraceable:
            return None
        if ufunc.nout > 1 or any(map(forms.lacks_kernel, graph.walk())):
            return None
        bind(RETURN, [result], template=template.Leaf(0))
    return gpu.compile(graph, {})
