"""Finds the type of a routine's result by running it on small made-up arguments.

Compiled code trusts that type, so whatever is not known until the code runs is varied between trials: lengths,
down to zero, and values. A rank or dtype that varies with them is no type, and a length that does is unknown.
"""

from __future__ import annotations

import warnings
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from jitlens.ir import layout
from jitlens.ir.builder import scalar_type
from jitlens.ir.graph import Dim, Type, Value
from jitlens.ir.sizes import at_most, product
from jitlens.ops import memory
from jitlens.ops.effects import UNKNOWN
from jitlens.tracing.rules import NotHandled

KEPT_LENGTH = 8  # an axis up to this long keeps its length in a trial
_SMALL_ARRAY = 4096  # elements, up to which arrays are tried at their true size
_OTHER_NUMBERS = {"b": (0,), "i": (0, 2, -1), "u": (0, 2), "f": (0, 2, -1), "c": (0,)}


@dataclass(frozen=True)
class _Setting:
    """What one trial makes up. Lengths that it leaves out are the true ones, and values the usual ones."""

    lengths: dict[Dim, int]
    values: dict[Value, Any] = field(default_factory=dict)


def leaves(result: Any) -> list[Any]:
    if isinstance(result, (tuple, list)):
        return [leaf for item in result for leaf in leaves(item)]
    return [result]


def type_of(leaf: Any, shape: Sequence[Dim]) -> Type:
    if type(leaf) is np.ndarray:
        return layout.fresh(memory.supported(leaf.dtype), shape, layout.type_of_array(leaf).order)
    if (number := scalar_type(leaf)) is None:
        raise NotHandled
    return number


def filled(value: Value, shape: Sequence[int], contents: Any) -> Any:
    """Something of the type of `value`."""
    if not value.is_array:
        number = value.dtype.type(contents)
        return number.item() if value.is_python else number
    array = memory.allocate(value.array, shape)
    array[...] = contents
    return array


def _sample(value: Value, setting: _Setting) -> Any:
    """The usual values are those that most routines accept: increasing, and as a matrix positive definite."""
    shape = [setting.lengths[n] if isinstance(n, Value) else setting.lengths.get(n, n) for n in value.shape]
    if value in setting.values or not shape or value.dtype.kind == "b":
        sample = filled(value, shape, setting.values.get(value, 0.5 if value.dtype.kind in "fc" else 1))
    else:
        ramp = np.arange(np.prod(shape)).reshape(shape)
        is_whole = value.dtype.kind in "iu"
        sample = filled(value, shape, ramp % 100 if is_whole else (ramp + 1) / (ramp.size + 1))
        if len(shape) > 1 and not is_whole:
            sample += shape[-1] * np.eye(*shape[-2:], dtype=value.dtype)
        elif len(shape) > 1:
            sample[...] = np.eye(*shape[-2:], dtype=value.dtype)
    if value.is_array:
        sample.flags.writeable = False  # so that a routine fails if it writes to an argument
    return sample


def _run(routine: Callable[..., Any], operands: Sequence[Value], setting: _Setting) -> Any:
    """The result, or None if the routine rejects these arguments."""
    samples = [_sample(value, setting) for value in operands]
    try:
        with warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"):
            result = routine(*samples)
    except Exception:
        return None
    for leaf in leaves(result):
        if isinstance(leaf, np.ndarray) and leaf.size and any(np.may_share_memory(leaf, a) for a in samples):
            raise NotHandled
    return result


def _starts(operands: Sequence[Value]) -> Iterator[tuple[dict[Dim, int], bool]]:
    """Lengths to try until the routine accepts some, and whether they keep different lengths apart."""
    lengths = list(dict.fromkeys(n for value in operands for n in value.shape))
    static = sorted(n for n in lengths if isinstance(n, int))
    dynamic: list[Dim] = [n for n in lengths if isinstance(n, Value)]
    long = [*(n for n in static if n > KEPT_LENGTH), *dynamic]
    if all(at_most(product(value.shape), _SMALL_ARRAY) for value in operands) and not dynamic:
        yield {}, True
    yield {n: KEPT_LENGTH + 1 + k for k, n in enumerate(long)}, True
    for length in dict.fromkeys([KEPT_LENGTH, *(n for n in static if n < KEPT_LENGTH), 3, 2]):
        yield dict.fromkeys(long, length), False
    for length in dict.fromkeys([64, *static]):
        yield dict.fromkeys(dynamic, length), False


def _variations(operands: Sequence[Value], start: _Setting, with_nan: bool) -> Iterator[_Setting]:
    lengths = start.lengths
    dynamic = [n for n in lengths if isinstance(n, Value)]
    if lengths:
        yield replace(start, lengths={n: 2 * m + k * k for k, (n, m) in enumerate(lengths.items())})
    for group in [*([n] for n in dynamic), *([dynamic] if len(dynamic) > 1 else [])]:
        for length in (0, 1, 2, 3, max(lengths.values()) + 5):
            if not any(at_most(length + 1, n) for n in group if length <= KEPT_LENGTH):
                yield replace(start, lengths=lengths | dict.fromkeys(group, length))
    for value in operands:
        kind = value.dtype.kind
        others = _OTHER_NUMBERS[kind] if not value.ndim or kind == "b" else (1, 2) if kind in "iu" else ()
        for number in (*others, *([np.nan] if with_nan and kind in "fc" else [])):
            yield replace(start, values=start.values | {value: number})


def _outline(result: Any) -> Any:
    """All of a type but the lengths and the order."""
    if isinstance(result, (tuple, list)):
        return type(result), [_outline(item) for item in result]
    return type(result), getattr(result, "dtype", None), np.ndim(result)


def infer(
    routine: Callable[..., Any], operands: Sequence[Value], *, by_shape: bool, longest: int, with_nan: bool
) -> tuple[Any, list[Type]]:
    """A result that shows how the leaves nest, and their types.

    `by_shape` says that the values in arrays decide no length. `longest` is the largest number that a constant
    argument could stand for as a length. `with_nan` asks for trials with NaN, which LAPACK would complain of.
    """
    zeros = {value: 0 for value in operands if value.dtype.kind in "iu"}  # the safest index
    settings = (
        (_Setting(lengths, values), apart)
        for lengths, apart in _starts(operands)
        for values in ([{}, zeros] if zeros else [{}])
    )
    results = ((setting, apart, _run(routine, operands, setting)) for setting, apart in settings)
    start, apart, model = next((found for found in results if found[2] is not None), (None, False, None))
    if start is None:
        raise NotHandled
    trials = [(start, leaves(model))]
    for setting in _variations(operands, start, with_nan):
        if (result := _run(routine, operands, setting)) is not None:
            if _outline(result) != _outline(model):
                raise NotHandled
            trials.append((setting, leaves(result)))
    # A length is traced back to an argument's only where no other number could have decided it.
    counts = any(value.dtype.kind in "iu" and not value.ndim for value in operands)
    scaled = len({tuple(setting.lengths.values()) for setting, _ in trials}) > 1
    traceable = not start.lengths or (apart and scaled and longest <= KEPT_LENGTH)
    known = (by_shape or not operands) and traceable and not counts

    def length(at: int, axis: int) -> Dim:
        seen = [(setting.lengths, found[at].shape[axis]) for setting, found in trials]
        if len({n for _, n in seen}) == 1:
            return seen[0][1]
        return next((dim for dim in start.lengths if all(own[dim] == n for own, n in seen)), UNKNOWN)

    return model, [
        type_of(leaf, [length(at, axis) if known else UNKNOWN for axis in range(np.ndim(leaf))])
        for at, leaf in enumerate(leaves(model))
    ]
