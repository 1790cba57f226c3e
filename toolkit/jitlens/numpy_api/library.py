"""Routines that have no kernel of ours, called from inside a region."""

from __future__ import annotations

import cmath
import inspect
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import compress
from typing import Any

import numpy as np

from jitlens.ir import template
from jitlens.ir.graph import BOOL, Value
from jitlens.numpy_api import sharing, trials
from jitlens.ops import effects, memory, numbers
from jitlens.tracing import containers, operators
from jitlens.tracing.rules import NotHandled, composite, intrinsic
from jitlens.tracing.tracer import Tracer
from jitlens.tracing.values import External, Local, retuple

# The values in their arguments decide the shapes of their results.
_BY_VALUE = """arange argwhere bincount compress delete diag_indices extract eye geomspace histogram
    histogram2d histogram_bin_edges histogramdd insert intersect1d linalg.lstsq linspace logspace pad repeat
    resize setdiff1d setxor1d tile tril_indices triu_indices union1d unique unique_all unique_counts
    unique_inverse unique_values"""
_BY_SHAPE = """all allclose amax amin angle any append argmax argmin argpartition argsort around array_equal
    array_equiv average bartlett blackman block choose clip column_stack concatenate convolve corrcoef
    correlate count_nonzero cov cross cumprod cumsum cumulative_prod cumulative_sum diag_indices_from diff
    digitize dot dstack ediff1d einsum fix gradient hamming hanning hstack i0 inner interp isclose isin
    isneginf isposinf kaiser kron lexsort matmul matvec max mean median min nan_to_num nanargmax nanargmin
    nancumprod nancumsum nanmax nanmean nanmedian nanmin nanpercentile nanprod nanquantile nanstd nansum
    nanvar packbits partition percentile polyadd polyder polyfit polyint polysub polyval prod quantile
    ravel_multi_index roll round searchsorted select sort sort_complex stack std sum take take_along_axis
    trapezoid unpackbits unravel_index unwrap vander var vecdot vecmat vstack"""
_LINALG = """cholesky cond cross det eigh eigvalsh inv matrix_norm matrix_power matrix_rank multi_dot norm outer
    pinv qr slogdet solve svd svdvals tensordot tensorinv tensorsolve trace vecdot vector_norm"""
_FFT = "fft fft2 fftn hfft ifft ifft2 ifftn ihfft irfft irfft2 irfftn rfft rfft2 rfftn"
_CMATH = "acos acosh asin asinh atan atanh cos cosh exp log log10 phase polar rect sin sinh sqrt tan tanh"
_METHODS = """all any argmax argmin argpartition argsort choose clip compress cumprod cumsum dot max mean min
    prod repeat round searchsorted std sum take var"""
_IN_PLACE = "fill_diagonal place put putmask"  # these change their first argument


@dataclass
class Routine:
    """The rule that calls `function` when the compiled code runs."""

    name: str
    function: Callable[..., Any]
    by_shape: bool = True
    writes: int | None = None  # the position of an argument that it changes

    def __call__(self, t: Tracer, /, *args: Any, **kwargs: Any) -> Any:
        if any(isinstance(a, np.ufunc) and all("O" in types for types in a.types) for a in args):
            raise NotHandled  # it wraps a Python function, which a trial must not run

        def call(args: tuple[Any, ...], values: tuple[Any, ...]) -> Any:
            return self._call(t, list(args), dict(zip(kwargs, values)))

        return t.flow.dispatch(call, args, tuple(kwargs.values()))

    def _call(self, t: Tracer, args: list[Any], kwargs: dict[str, Any]) -> Any:
        """A custom call writes to no operand, so an argument that changes is a copy, and is assigned back."""
        place = self._written(args, kwargs)
        shape, operands = t.flatten(plain_arguments(t, (*args, *kwargs.values())), set())
        count, keywords, arguments = len(args), tuple(kwargs), filler(shape)
        threaded = sharing.sharer(self.name) if place is None else lambda function: function

        def run(function: Callable[..., Any], *values: Any) -> Any:
            filled = arguments(values)
            if place is not None:
                filled[place] = filled[place].copy("K")
            result = (
                function(*filled[:count], **dict(zip(keywords, filled[count:])))
                if keywords
                else function(*filled)
            )
            return result if place is None else filled[place]

        target = None if place is None else [*args, *kwargs.values()][place]
        if any(v.dtype.kind == "O" for v in operands) or not (target is None or operators.is_array(target)):
            raise NotHandled
        guarded, longest = under_errstate(t, run), max(map(_longest, getattr(shape, "items", ())), default=0)
        sorted_axis = self._sorted_axis(args, kwargs)

        def call(cases: trials.Cases) -> Any:
            try:
                model, types = trials.infer(
                    partial(run, self.function),
                    operands,
                    cases,
                    by_shape=self.by_shape,
                    longest=longest,
                    with_nan="nan" in self.name,
                )
            except trials.DependsOnLength as special:
                holds, fails = (partial(call, cases | {special.case: answer}) for answer in (True, False))
                return t.flow.branch(numbers.apply("eq", *special.case), holds, fails)

            def flat(function: Callable[..., Any]) -> Callable[..., list[Any]]:
                return _flattening(partial(guarded, threaded(function)), model)

            results = effects.custom_call(self.name, flat(self.function), operands, types)
            if sorted_axis is not None and (op := results[0].op) is not None:
                checked = op.attrs["function"].func
                op.attrs["sorting"] = (
                    sorted_axis,
                    lambda part: partial(checked, flat(partial(part, self.function))),
                )
            return _rebuild(t, model, results)

        if target is None:
            return call({})
        memory.assign(target, call({}))
        return target if self.writes is None else None

    def _sorted_axis(self, args: list[Any], kwargs: dict[str, Any]) -> int | None:
        """For the `partial_sorts` pass: the axis, if this is a sort of real numbers that gives a new array."""
        if self.name not in ("sort", "argsort") or self.writes is not None or len(args) not in (1, 2):
            return None
        array, axis = args[0], args[1] if len(args) > 1 else kwargs.get("axis", -1)
        is_plain = operators.is_array(array) and array.ndim and array.dtype.kind in "iuf"
        return (
            axis % array.ndim
            if is_plain and type(axis) is int and kwargs.keys() <= {"axis", "kind", "stable"}
            else None
        )

    def _written(self, args: list[Any], kwargs: dict[str, Any]) -> int | None:
        """Where among all the arguments `out` is. One that is missed here makes the trials fail."""
        if self.writes is not None:
            if self.writes >= len(args):
                raise NotHandled
            return self.writes
        names = [*_positional_names(self.function), *[""] * len(args)][: len(args)] + list(kwargs)
        given = zip(names, [*args, *kwargs.values()])
        return next((at for at, (name, a) in enumerate(given) if name == "out" and a is not None), None)


def filler(shape: template.Template) -> Callable[[Sequence[Any]], list[Any]]:
    """What makes the arguments from the operands. It runs at every call, so constants are put in once."""
    assert isinstance(shape, template.Group)
    known = [_is_constant(item) for item in shape.items]
    constants = [template.fill(item, ()) if is_known else None for item, is_known in zip(shape.items, known)]
    others = [(at, item) for at, item in enumerate(shape.items) if not known[at]]

    def fill(values: Sequence[Any]) -> list[Any]:
        filled = constants.copy()
        for at, item in others:
            filled[at] = values[item.at] if type(item) is template.Leaf else template.fill(item, values)
        return filled

    return fill


def _is_constant(shape: template.Template) -> bool:
    is_group = isinstance(shape, template.Group) and all(map(_is_constant, shape.items))
    return is_group or isinstance(shape, template.Literal)


def _flattening(run: Callable[..., Any], model: Any) -> Callable[..., list[Any]]:
    """`run`, giving the leaves of its result that are no operands."""
    if not isinstance(model, (tuple, list, Value)):
        return lambda *values: [run(*values)]
    new = [not isinstance(leaf, Value) for leaf in trials.leaves(model)]
    return lambda *values: list(compress(trials.leaves(run(*values)), new))


def _positional_names(function: Callable[..., Any]) -> list[str]:
    try:
        parameters = inspect.signature(function).parameters.values()
    except ValueError:  # some that are written in C do not say
        return []
    return [p.name for p in parameters if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]


def _longest(shape: template.Template) -> int:
    if isinstance(shape, template.Leaf):
        return 0
    if isinstance(shape, template.Literal):
        value = shape.value
        is_whole = isinstance(value, (int, np.integer))
        return abs(int(value)) if is_whole else len(value) if isinstance(value, range) else 0
    return max([len(shape.items), *map(_longest, shape.items)])


def _rebuild(t: Tracer, model: Any, values: list[Value]) -> Any:
    if not isinstance(model, (tuple, list)):
        return model if isinstance(model, Value) else values.pop(0)
    items = tuple(_rebuild(t, item, values) for item in model)
    return t.new_local(list, items) if isinstance(model, list) else retuple(model, items)


def plain_arguments(t: Tracer, thing: Any) -> Any:
    """Arguments with the user's lists taken apart, and with integers compiled in where they have not varied."""
    if isinstance(thing, tuple):
        return retuple(thing, (plain_arguments(t, item) for item in thing))
    if isinstance(thing, (External, Local)):
        if not containers.is_sequence(thing):
            raise NotHandled
        return t.new_local(list, plain_arguments(t, tuple(containers.items(t, thing))))
    if isinstance(thing, Value) and thing.type == BOOL:
        t.inputs.specialize_switch(thing)  # it may well choose the type of the result
    return t.size(thing)


def under_errstate(t: Tracer, run: Callable[..., Any]) -> Callable[..., Any]:
    modes: dict[str, Any] = dict.fromkeys(t.flow.ignored, "ignore")
    return np.errstate(**modes)(run) if modes else run


def called(function: Callable[..., Any], *args: Any) -> Any:
    """For composites: a call of the routine itself, for the cases that they do not spell out."""
    return function(*args)


intrinsic(called)(lambda t, function, *args: Routine(function.__name__, function)(t, *args))


def _as_complex(function: Callable[..., Any], a: np.ndarray) -> tuple[Any, ...]:
    parts = trials.leaves(function(a))
    return parts[0].dtype.kind != "c", *(part.astype(np.result_type(part, np.complex64)) for part in parts)


def eig(a: Any) -> Any:
    """For composites: whether the results of `np.linalg.eig` are real, and then those results as complex."""
    return _as_complex(np.linalg.eig, a)


def eigvals(a: Any) -> Any:
    return _as_complex(np.linalg.eigvals, a)


_EigResult = type(np.linalg.eig(np.eye(1)))


@composite(np.linalg.eig)
def _eig(a: Any) -> Any:
    """Whether the results are real depends on the values, so both types are possible from here on."""
    is_real, values, vectors = called(eig, a)
    return _EigResult(values.real.copy(), vectors.real.copy()) if is_real else _EigResult(values, vectors)


@composite(np.linalg.eigvals)
def _eigvals(a: Any) -> Any:
    is_real, values = called(eigvals, a)
    return values.real.copy() if is_real else values


def _on_receiver(name: str, own: Any, /, *args: Any, **kwargs: Any) -> Any:
    return getattr(own, name)(*args, **kwargs)


def _method(kind: type, name: str, by_shape: bool = True, writes: int | None = None) -> None:
    intrinsic(f"{kind.__name__}.{name}")(Routine(name, partial(_on_receiver, name), by_shape, writes))


def register() -> None:
    groups = [(np, _BY_VALUE), (np, _BY_SHAPE), (np, _IN_PLACE), (np.linalg, _LINALG), (np.fft, _FFT)]
    for module, names in [*groups, (cmath, _CMATH), (math, "gamma lgamma")]:
        prefix = f"{module.__name__}.".removeprefix("numpy.")
        for name in names.split():
            function = getattr(*((np.linalg, name.partition(".")[2]) if "." in name else (module, name)))
            writes = 0 if names is _IN_PLACE else None
            intrinsic(function)(Routine(prefix + name, function, names is not _BY_VALUE, writes))
    for name in _METHODS.split():
        _method(np.ndarray, name, name not in _BY_VALUE.split())
    for name in ("partition", "put", "sort"):
        _method(np.ndarray, name, writes=0)
    for name in ("__call__", "accumulate", "outer", "reduce", "reduceat"):
        _method(np.ufunc, name)
    _method(np.ufunc, "at", writes=1)
