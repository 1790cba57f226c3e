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
from jitlens.tracing.values import retuple

_KEPT_LENGTH = 8  # an axis up to this long keeps its length in a trial
_SHORT_LENGTHS = (0, 1, 2, 3)
_SMALL_ARRAY = 4096  # elements, up to which arrays are tried at their true size
_OTHER_NUMBERS = {"b": (0,), "i": (0, 2, -1), "u": (0, 2), "f": (0, 2, -1), "c": (0,)}


Cases = dict[tuple[Value, int], bool]  # whether a dynamic length is known to be a number, or known not to be


class DependsOnLength(Exception):
    """The result has another type when a dynamic length is one number, as the covariance of a single variable has."""

    def __init__(self, length: Value, number: int) -> None:
        self.case = length, number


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
    """The result, with an argument that is handed back as its `Value`. None if the routine rejects the arguments."""
    samples = [_sample(value, setting) for value in operands]
    arrays = {id(sample): (sample, value) for sample, value in zip(samples, operands) if value.is_array}
    try:
        with warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"):
            result = routine(*samples)
    except Exception:
        return None

    def marked(part: Any) -> Any:
        if isinstance(part, (tuple, list)):
            return list(map(marked, part)) if isinstance(part, list) else retuple(part, map(marked, part))
        if id(part) in arrays:
            return arrays[id(part)][1]
        if isinstance(part, np.ndarray) and any(np.may_share_memory(part, a) for a, _ in arrays.values()):
            raise NotHandled
        return part

    return marked(result)


def _starts(operands: Sequence[Value]) -> Iterator[tuple[dict[Dim, int], bool]]:
    """Lengths to try until the routine accepts some, and whether they keep different lengths apart."""
    lengths = list(dict.fromkeys(n for value in operands for n in value.shape))
    static = sorted(n for n in lengths if isinstance(n, int))
    dynamic: list[Dim] = [n for n in lengths if isinstance(n, Value)]
    long = [*(n for n in static if n > _KEPT_LENGTH), *dynamic]
    if all(at_most(product(value.shape), _SMALL_ARRAY) for value in operands) and not dynamic:
        yield {}, True
    yield {n: _KEPT_LENGTH + 1 + k for k, n in enumerate(long)}, True
    for length in dict.fromkeys([_KEPT_LENGTH, *(n for n in static if n < _KEPT_LENGTH), 3, 2]):
        yield dict.fromkeys(long, length), False
    for length in dict.fromkeys([64, *static]):
        yield dict.fromkeys(dynamic, length), False


def _variations(
    operands: Sequence[Value], start: _Setting, cases: Cases, with_nan: bool
) -> Iterator[_Setting]:
    lengths, pinned = start.lengths, _pinned(cases)
    dynamic = [n for n in lengths if isinstance(n, Value) and n not in pinned]
    if lengths:
        yield replace(start, lengths={n: 2 * m + k * k for k, (n, m) in enumerate(lengths.items())} | pinned)
    for group in [*([n] for n in dynamic), *([dynamic] if len(dynamic) > 1 else [])]:
        for length in (*_SHORT_LENGTHS, max(lengths.values()) + 5):
            if not any(
                (n, length) in cases or length in _SHORT_LENGTHS and at_most(length + 1, n) for n in group
            ):
                yield replace(start, lengths=lengths | dict.fromkeys(group, length))
    for value in operands:
        kind = value.dtype.kind
        others = _OTHER_NUMBERS[kind] if not value.ndim or kind == "b" else (1, 2) if kind in "iu" else ()
        for number in (*others, *([np.nan] if with_nan and kind in "fc" else [])):
            yield replace(start, values=start.values | {value: number})


def _pinned(cases: Cases) -> dict[Dim, int]:
    return {length: number for (length, number), holds in cases.items() if holds}


def _first_accepted(
    routine: Callable[..., Any], operands: Sequence[Value], cases: Cases
) -> tuple[_Setting, bool, Any]:
    whole = [value for value in operands if value.dtype.kind in "iu" and value.ndim]
    rising = {value: k for k, value in enumerate((v for v in operands if not v.ndim), 1)}
    others = [dict.fromkeys(whole, 1), dict.fromkeys(whole, 0), rising]
    for lengths, apart in _starts(operands):
        for values in [{}, *filter(None, others)]:
            setting = _Setting(lengths | _pinned(cases), values)
            if (result := _run(routine, operands, setting)) is not None:
                return setting, apart, result
    raise NotHandled


def _outline(result: Any) -> Any:
    """All of a type but the lengths and the order."""
    if isinstance(result, (tuple, list)):
        return type(result), [_outline(item) for item in result]
    return (
        result
        if isinstance(result, Value)
        else (type(result), str(getattr(result, "dtype", "")), np.ndim(result))
    )


def infer(
    routine: Callable[..., Any],
    operands: Sequence[Value],
    cases: Cases,
    *,
    by_shape: bool,
    longest: int,
    with_nan: bool,
) -> tuple[Any, list[Type]]:
    """A result that shows how the leaves nest, and the types of those leaves that are no operands.

    `by_shape` says that the values in arrays decide no length. `longest` is the largest length that a
    constant argument could stand for. `with_nan` asks for trials with NaN, which LAPACK would complain of.
    """
    start, apart, model = _first_accepted(routine, operands, cases)
    trials = [(start, leaves(model))]
    for setting in _variations(operands, start, cases, with_nan):
        if (result := _run(routine, operands, setting)) is None:
            continue
        if _outline(result) != _outline(model):
            for dim, number in setting.lengths.items():
                if isinstance(dim, Value) and number in _SHORT_LENGTHS and (dim, number) not in cases:
                    raise DependsOnLength(dim, number)
            raise NotHandled
        trials.append((setting, leaves(result)))
    # A length is traced back to an argument's only where no other number could have decided it.
    counts = any(value.dtype.kind in "iu" and not value.ndim for value in operands)
    free = [(dim, n) for dim, n in start.lengths.items() if dim not in _pinned(cases)]
    scaled = any(all(setting.lengths[dim] != n for dim, n in free) for setting, _ in trials)
    traceable = not start.lengths or (apart and scaled and longest <= _KEPT_LENGTH)
    known = (by_shape or not operands) and traceable and not counts

    def length(at: int, axis: int) -> Dim:
        seen = [(setting.lengths, found[at].shape[axis]) for setting, found in trials]
        if len({n for _, n in seen}) == 1:
            return seen[0][1]
        return next((dim for dim in start.lengths if all(own[dim] == n for own, n in seen)), UNKNOWN)

    def fullest(at: int) -> Any:
        """An array shows its order only along axes of several elements."""
        return max(
            (found[at] for _, found in trials), key=lambda a: np.size(a) and sum(n > 1 for n in np.shape(a))
        )

    return model, [
        type_of(fullest(at), [length(at, axis) if known else UNKNOWN for axis in range(np.ndim(leaf))])
        for at, leaf in enumerate(leaves(model))
        if not isinstance(leaf, Value)
    ]
