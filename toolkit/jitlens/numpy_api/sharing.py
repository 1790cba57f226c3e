"""Threads for library routines that treat each row or matrix by itself.

Each thread calls the routine on a slice, so the bits are those of one call. NumPy releases the GIL in all of them.
"""

from __future__ import annotations

import contextvars
import inspect
import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cache, partial
from typing import Any

import numpy as np

from jitlens import settings

_FEWEST_ELEMENTS, _FEWEST_IF_QUICK = 1 << 15, 100_000  # that repay waking a thread
_SLICE_ELEMENTS = 1 << 16  # so that a slice's temporaries stay in cache
_LARGEST_MATRIX = 64  # beyond which LAPACK has threads of its own
_ALONG_AXIS = (
    "sort argsort partition argpartition fft.fft fft.ifft fft.rfft fft.irfft fft.hfft fft.ihfft".split()
)
_OVER_AXIS = "median percentile quantile".split()
# Threads that call `solve`, `inv` or `det` spend their time waiting for a lock in OpenBLAS.
_BATCHED = [f"linalg.{name}" for name in ("eigh", "eigvalsh", "qr", "svd")]
_SEVERAL_AXES = [f"fft.{kind}fft{rank}" for kind in ("", "i", "r", "ir") for rank in "2n"]

Arguments = dict[str, Any]
Cut = tuple[str, int, int]  # the argument to cut, along which axis, and the axis of the results


@cache
def _pool() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(settings.MAX_THREADS, "jitlens")


os.register_at_fork(after_in_child=_pool.cache_clear)


def _other_axis(array: np.ndarray, axis: Any) -> int | None:
    """The axis to cut: the slowest in memory of those that are long enough, or else the longest."""
    if type(axis) is not int or not -array.ndim <= axis < array.ndim:
        return None
    others = [at for at in range(array.ndim) if at != axis % array.ndim and array.shape[at] > 1]
    return max(others, key=lambda at: (min(array.shape[at], 16), abs(array.strides[at])), default=None)


def _cut(name: str, given: Arguments) -> Cut | None:
    first, array = next(iter(given.items()))
    if type(array) is not np.ndarray:
        return None
    if name in _BATCHED:
        return (first, 0, 0) if array.ndim > 2 and max(array.shape[-2:]) <= _LARGEST_MATRIX else None
    axis: Any = given.get("axis", None if name in _OVER_AXIS else -1)
    if (cut := _other_axis(array, axis)) is None or given.get("weights") is not None:
        return None
    if name in _ALONG_AXIS:
        return first, cut, cut
    dropped = cut > axis % array.ndim and not given.get("keepdims")
    return first, cut, cut - dropped + np.ndim(given.get("q", 0))


def _in_slices(call: Callable[[Arguments], Any], given: Arguments, cut: Cut, threads: int) -> Any:
    name, axis, result_axis = cut
    array = given[name]
    length = array.shape[axis]
    count = min(length, threads * max(1, array.size // (_SLICE_ELEMENTS * threads)))
    slices = (slice(length * at // count, length * (at + 1) // count) for at in range(count))
    pending, wholes = iter(list(slices)), dict[int, np.ndarray]()

    def work() -> Any:
        result = None
        try:
            for part in pending:
                result = call(given | {name: array[(slice(None),) * axis + (part,)]})
                for at, piece in enumerate(result if isinstance(result, tuple) else [result]):
                    if at not in wholes:
                        shape = (*piece.shape[:result_axis], length, *piece.shape[result_axis + 1 :])
                        wholes.setdefault(at, np.empty_like(piece, shape=shape))
                    wholes[at][(slice(None),) * result_axis + (part,)] = piece
        finally:
            for _ in pending:  # after an error the others need not go on
                pass
        return result

    others = [_pool().submit(contextvars.copy_context().run, work) for _ in range(min(threads, count) - 1)]
    results = [work(), *(future.result() for future in others if not future.cancel())]
    model = next(result for result in results if result is not None)
    return (
        tuple.__new__(type(model), map(wholes.get, range(len(model))))
        if isinstance(model, tuple)
        else wholes[0]
    )


def _axis_by_axis(name: str, given: Arguments, threads: int) -> Any:
    """A transform over several axes, as NumPy makes it of those over one."""
    array, kind = given["a"], name.removeprefix("fft.").partition("fft")[0]
    axes = given.get("axes", (-2, -1) if name.endswith("2") else None)
    *others, last = range(array.ndim) if axes is None else axes
    inner = "ifft" if kind.startswith("i") else "fft"
    steps = [(f"{kind}fft", last), *((inner, axis) for axis in reversed(others))]
    for step, axis in steps[::-1] if kind == "ir" else steps:
        arguments = {"a": array, "axis": axis, "norm": given.get("norm")}
        function = getattr(np.fft, step)
        cut = _cut(f"fft.{step}", arguments)
        array = (
            function(**arguments)
            if cut is None
            else _in_slices(partial(_by_name, function), arguments, cut, threads)
        )
    return array


def _by_name(function: Any, given: Arguments) -> Any:
    first, *others = given
    return function(given[first], **{name: given[name] for name in others})


def sharer(name: str) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """What puts the routine of this name on the threads that the options allow, if it can use them."""
    options = settings.scope().options
    is_wanted = options["parallel"] and options["jit_compile"] and not options["disable_meta_optimizer"]
    if not is_wanted or name not in (*_ALONG_AXIS, *_OVER_AXIS, *_BATCHED, *_SEVERAL_AXES):
        return lambda function: function
    return partial(_shared, name, options["threads"])


def _shared(name: str, most: int, function: Callable[..., Any]) -> Callable[..., Any]:
    from jitlens.cpu import machine

    fewest = _FEWEST_IF_QUICK if name in ("sort", "partition") or "fft" in name else _FEWEST_ELEMENTS
    owner, _, short = name.rpartition(".")
    names = [*inspect.signature(getattr(getattr(np, owner, np), short)).parameters]

    def call(*args: Any, **kwargs: Any) -> Any:
        for arg in args:
            if type(arg) is np.ndarray and arg.size >= fewest:
                break
        else:
            return function(*args, **kwargs)
        given, threads = dict(zip(names, args)) | kwargs, most or machine.available_threads()
        if threads > 1 and given.get("out") is None and not given.get("overwrite_input"):
            try:
                if name in _SEVERAL_AXES:
                    if given.get("s") is None:
                        return _axis_by_axis(name, given, threads)
                elif (cut := _cut(name, given)) and given[cut[0]].size >= fewest:
                    count = len(args)
                    rest = lambda part: {key: part[key] for key in kwargs}  # noqa: E731
                    return _in_slices(
                        lambda part: function(*[*part.values()][:count], **rest(part)), given, cut, threads
                    )
            except (ValueError, IndexError, TypeError):
                pass  # NumPy's own call words the error for the whole array
        return function(*args, **kwargs)

    return call
