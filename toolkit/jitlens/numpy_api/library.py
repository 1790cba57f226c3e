"""NumPy routines that have no kernel of ours, called from inside a region.

The type of the result is found by running the routine on small made-up inputs.
"""

from __future__ import annotations

import warnings
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from jitlens.ir import layout, template
from jitlens.ir.builder import scalar_type
from jitlens.ir.graph import Dim, Type, Value
from jitlens.ops import effects, memory
from jitlens.ops.effects import UNKNOWN
from jitlens.tracing import containers
from jitlens.tracing.rules import NotHandled, composite, intrinsic
from jitlens.tracing.tracer import Tracer
from jitlens.tracing.values import External, Local, retuple

# The shapes of their results depend on the values in their arguments.
_DATA_DEPENDENT = """argwhere bincount compress delete extract histogram histogram2d histogram_bin_edges histogramdd insert
    intersect1d repeat setdiff1d setxor1d trim_zeros union1d unique unique_all unique_counts unique_inverse unique_values
    arange linspace logspace geomspace pad tile triu_indices tril_indices linalg.lstsq"""
_SHAPE_DEPENDENT = """all amax amin angle any append argmax argmin argpartition argsort around array_equal average bartlett
    blackman block choose column_stack concatenate convolve corrcoef correlate count_nonzero cov cross cumprod cumsum
    diag_indices diff digitize dstack ediff1d einsum gradient hamming hanning hstack i0 inner interp isin kaiser kron
    lexsort max mean median min nan_to_num nanargmax nanargmin nancumprod nancumsum nanmax nanmean nanmedian nanmin
    nanpercentile nanprod nanquantile nanstd nansum nanvar partition percentile polyder polyfit polyint polyval prod quantile
    ravel_multi_index roll round searchsorted select sinc sort stack std sum take take_along_axis trapezoid unravel_index unwrap
    vander var vecdot matvec vecmat vstack fix isposinf isneginf
    linalg.cholesky linalg.cond linalg.cross linalg.det linalg.eigh linalg.eigvalsh linalg.inv linalg.matrix_norm
    linalg.matrix_power linalg.matrix_rank linalg.multi_dot linalg.norm linalg.outer linalg.pinv linalg.qr linalg.slogdet
    linalg.solve linalg.svd linalg.svdvals linalg.tensordot linalg.tensorinv linalg.tensorsolve linalg.trace linalg.vecdot
    linalg.vector_norm fft.fft fft.fft2 fft.fftn fft.hfft fft.ifft fft.ifft2 fft.ifftn fft.ihfft fft.irfft fft.irfft2
    fft.irfftn fft.rfft fft.rfft2 fft.rfftn"""
_METHODS = (
    "argmax argmin argpartition argsort compress max mean min prod repeat round searchsorted std sum take var"
)
_WRITING_KEYWORDS = {"out", "overwrite_input", "copy"}
_KEPT_SIZE, _TRUE_SIZE = (
    8,
    2**16,
)  # an axis up to the first keeps its length in a trial, as do all of a small array


def _sample(value: Value, sizes: dict[Dim, int]) -> Any:
    """Something of the same type that most routines accept: increasing, and as a matrix positive definite."""
    if not value.is_array:
        number = value.dtype.type(0.5 if value.dtype.kind in "fc" else 1)
        return number.item() if value.is_python else number
    shape = [sizes.get(n, n) for n in value.shape]
    sample = memory.allocate(value.array, shape)  # type: ignore[arg-type]
    sample[...] = (
        np.linspace(0.25, 0.75, sample.size).reshape(sample.shape)
        if value.dtype.kind in "fc"
        else value.dtype.kind == "b"
    )
    if value.ndim > 1 and value.dtype.kind != "b":
        np.einsum("...ii->...i", sample[..., : min(sample.shape[-2:]), : min(sample.shape[-2:])])[...] += (
            sample.shape[-1] if value.dtype.kind in "fc" else 1
        ) % 100
    return sample


def _leaves(result: Any) -> list[Any]:
    return (
        [leaf for item in result for leaf in _leaves(item)] if isinstance(result, (tuple, list)) else [result]
    )


def _rebuild(t: Tracer, model: Any, values: list[Value]) -> Any:
    if not isinstance(model, (tuple, list)):
        return values.pop(0)
    items = tuple(_rebuild(t, item, values) for item in model)
    return t.new_local(list, items) if isinstance(model, list) else retuple(model, items)


def _trial(run: Callable[..., Any], samples: Sequence[Any]) -> Any:
    try:
        with warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"):
            result = run(*samples)
    except Exception:
        return None
    arrays = [a for a in samples if isinstance(a, np.ndarray)]
    shares = any(
        np.may_share_memory(leaf, a)
        for leaf in _leaves(result)
        if isinstance(leaf, np.ndarray)
        for a in arrays
    )
    return None if shares else result


def type_of_result(leaf: Any, shape: Sequence[Dim]) -> Type:
    if type(leaf) is np.ndarray:
        return layout.fresh(memory.supported(leaf.dtype), shape, layout.type_of_array(leaf).order)
    if (number := scalar_type(leaf)) is None:
        raise NotHandled
    return number


def plain_arguments(t: Tracer, thing: Any) -> Any:
    """Arguments with the user's lists taken apart, and with integers compiled in where they have not varied."""
    if isinstance(thing, tuple):
        return retuple(thing, (plain_arguments(t, item) for item in thing))
    if isinstance(thing, (External, Local)):
        if not containers.is_sequence(thing):
            raise NotHandled
        return t.new_local(list, plain_arguments(t, tuple(containers.items(t, thing))))
    return t.size(thing)


def under_errstate(t: Tracer, run: Callable[..., Any]) -> Callable[..., Any]:
    return np.errstate(**dict.fromkeys(t.flow.ignored, "ignore"))(run) if t.flow.ignored else run  # type: ignore[arg-type]


def call(
    name: str, function: Callable[..., Any], by_shape: bool, t: Tracer, /, *args: Any, **kwargs: Any
) -> Any:
    """`by_shape` says that the shapes of the arguments decide those of the results."""
    if any(kwargs[key] is not None for key in _WRITING_KEYWORDS & kwargs.keys()):
        raise NotHandled
    shape, operands = t.flatten(plain_arguments(t, (args, tuple(kwargs.values()))), set())
    keywords = tuple(kwargs)

    def run(*values: Any) -> Any:
        positional, named = template.fill(shape, values)
        return function(*positional, **dict(zip(keywords, named)))

    lengths = {n for v in operands for n in v.shape}
    static = sorted(n for n in lengths if isinstance(n, int))
    is_static = len(static) == len(lengths) and not any(
        v.dtype.kind in "iuO" and not v.ndim for v in operands
    )
    long = [n for n in static if n > _KEPT_SIZE] + [n for n in lengths if not isinstance(n, int)]
    small = is_static and all(np.prod(v.shape) <= _TRUE_SIZE // 16 for v in operands)  # type: ignore[arg-type]
    stand_ins: list[dict[Dim, int]] = [
        {n: first + step * k for k, n in enumerate(long)} for first, step in ((9, 1), (14, 3))
    ]
    choices = [[{}]] * small + [
        stand_ins,
        [dict.fromkeys(long, _KEPT_SIZE)],
        [{n: 64 for n in lengths if not isinstance(n, int)}],
    ]
    for sizes in choices:
        trials = [_trial(run, [_sample(v, own) for v in operands]) for own in sizes]
        if all(trial is not None for trial in trials):
            break
    else:
        raise NotHandled
    # A length in a trial is traced back to an argument's only where no other number could have decided it.
    inferable = (
        by_shape and is_static and (not sizes[0] or (sizes is stand_ins and not _mentions_a_long_size(shape)))
    )
    types = []
    for leaves in zip(*map(_leaves, trials)):
        found = [_original(seen, sizes) if inferable else UNKNOWN for seen in zip(*map(np.shape, leaves))]
        types.append(type_of_result(leaves[0], found))
    guarded = under_errstate(t, run)
    return _rebuild(
        t, trials[0], effects.custom_call(name, lambda *values: _leaves(guarded(*values)), operands, types)
    )


def _original(seen: tuple[int, ...], sizes: Sequence[dict[Dim, int]]) -> Dim:
    if len(set(seen)) == 1:
        return seen[0]
    return next((n for n in sizes[0] if tuple(own[n] for own in sizes) == seen), UNKNOWN)


def _mentions_a_long_size(shape: template.Template) -> bool:
    if isinstance(shape, template.Literal):
        return isinstance(shape.value, (int, np.integer)) and abs(shape.value) > _KEPT_SIZE
    return not isinstance(shape, template.Leaf) and any(map(_mentions_a_long_size, shape.items))


def _eigen(function: Callable[..., Any], a: np.ndarray) -> tuple[Any, ...]:
    parts = _leaves(function(a))
    return parts[0].dtype.kind != "c", *(part.astype(np.result_type(part, np.complex64)) for part in parts)


def eig(a: Any) -> Any:
    return _eigen(np.linalg.eig, a)


def eigvals(a: Any) -> Any:
    return _eigen(np.linalg.eigvals, a)


_EigResult = type(np.linalg.eig(np.eye(1)))


@composite(np.linalg.eig)
def _eig(a: Any) -> Any:
    """Whether the results are real depends on the values, so both types are possible from here on."""
    is_real, values, vectors = eig(a)
    return _EigResult(values.real, vectors.real) if is_real else _EigResult(values, vectors)


@composite(np.linalg.eigvals)
def _eigvals(a: Any) -> Any:
    is_real, values = eigvals(a)
    return values.real if is_real else values


@composite("ndarray.sort")
def _sort_in_place(a: Any, axis: Any = -1, kind: Any = None) -> None:
    a[...] = np.sort(a, axis, kind)


def _method(name: str) -> Callable[..., Any]:
    return lambda own, *args, **kwargs: getattr(own, name)(*args, **kwargs)


def register() -> None:
    for names, by_shape in ((_DATA_DEPENDENT, False), (_SHAPE_DEPENDENT, True)):
        for name in names.split():
            module, _, short = name.rpartition(".")
            function = getattr(getattr(np, module) if module else np, short)
            intrinsic(function)(partial(call, name, function, by_shape))
            if name in _METHODS.split():
                intrinsic(f"ndarray.{name}")(partial(call, name, _method(name), by_shape))
    for name in ("reduce", "reduceat"):
        intrinsic(f"ufunc.{name}")(partial(call, name, _method(name), True))
    for function in (eig, eigvals):
        intrinsic(function)(partial(call, f"linalg.{function.__name__}", function, True))
