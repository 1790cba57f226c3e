"""Makes an array of a growing list: `np.array`, `np.stack` and their kin."""

from __future__ import annotations

import itertools
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from jitlens.errors import Outgrown, Untraceable
from jitlens.ir import layout, template
from jitlens.ir.graph import INT, Array, Value
from jitlens.ops import effects, memory, numbers
from jitlens.tracing import columns, growing, merging
from jitlens.tracing.flow import Assigned
from jitlens.tracing.growing import NeedsItems
from jitlens.tracing.tracer import Tracer
from jitlens.tracing.values import Items, Local

JOINERS = (np.stack, np.concatenate, np.vstack, np.hstack, np.dstack, np.column_stack)


def _number_dtypes(contents: Items) -> set[np.dtype] | None:
    options = contents.form.options if isinstance(contents.form, merging.Options) else [contents.form]
    dtypes = [option.type.dtype for option in options if isinstance(option, merging.Number)]
    return set(dtypes) if len(dtypes) == len(options) else None


def to_array(t: Tracer, own: Local, dtype: Any) -> Any:
    """`np.array(own, dtype)`. Where the type depends on the items, the result is an `Either`."""
    contents = t.get(own)
    dtypes = _number_dtypes(contents)
    if dtypes is None or len(dtypes) > 1 and dtype is None:
        return join(t, "array", partial(np.array, dtype=dtype), own)
    if dtype is not None or contents.filled is True or dtypes == {np.dtype(float)}:
        return _copy(t, own, dtype or dtypes.pop(), is_inferred=dtype is None)
    empty = lambda: memory.empty(layout.fresh(np.dtype(float), [0]))  # noqa: E731
    filled = partial(_copy, t, own, dtypes.pop(), is_inferred=True)
    return t.flow.branch(numbers.apply("gt", contents.length, 0), filled, empty)


def to_indices(t: Tracer, own: Local) -> Value:
    if not all(dtype.kind == "i" for dtype in _number_dtypes(t.get(own)) or [np.dtype(object)]):
        raise NeedsItems("is an index, and holds something other than integers")
    return _copy(t, own, np.dtype(np.intp))


def _copy(t: Tracer, own: Local, dtype: np.dtype, is_inferred: bool = False) -> Value:
    size = t.get(own).length
    result = memory.empty(layout.fresh(memory.supported(dtype), [size]))

    def store(at: Value, number: Any) -> None:
        if is_inferred:
            memory.require_int64(number)
        memory.store(result, [at], number)

    def trip(at: Value, _: Any) -> None:
        t.flow.dispatch(partial(store, at), t.lists.load(own, at))

    t.flow.loop([0, size, 1], trip, Assigned())
    return result


def join(t: Tracer, name: str, function: Callable[[list[Any]], Any], own: Local) -> Any:
    """Leave it to NumPy, on the real list."""
    contents = t.get(own)
    types = _possible_types(function, contents)
    shape, operands = t.flatten(growing.as_deferred(contents))

    def run(shelf: columns.Shelf, *values: Any) -> int:
        result = function(template.fill(shape, values))
        shelf.things.append(result)
        for at, type in enumerate(types):
            if (result.dtype, result.ndim) == (type.dtype, len(type.shape)):
                return at
        raise Outgrown

    def among(at: int) -> Any:
        def take() -> Value:
            return effects.custom_call(
                name, lambda shelf: shelf.things, [shelf], [types[at]], effect=True, private=True
            )[0]

        last = at == len(types) - 1
        return t.flow.branch(last or numbers.apply("eq", tag, at), take, lambda: among(at + 1))

    shelf = growing.new_shelf()
    tag = growing.call(name, run, [shelf, *operands], INT)
    assert tag.op is not None
    tag.op.attrs["outgrows"] = True
    return among(0)


def _possible_types(function: Callable[[list[Any]], Any], contents: Items) -> list[Array]:
    examples = columns.examples(contents.form)
    if len(examples) >= columns.MAX_EXAMPLES:
        raise NeedsItems("has items of too many kinds")
    trials = [list(pair) for pair in itertools.combinations_with_replacement(examples, 2)]
    types: dict[Any, Array] = {}
    for trial in trials + [[]] * (contents.filled is not True):
        try:
            result = function(trial)
        except (ValueError, TypeError):
            continue  # so it will at run time
        order = layout.type_of_array(result).order
        type = Array(memory.supported(result.dtype), (effects.UNKNOWN,) * result.ndim, order)
        if types.setdefault((result.dtype, result.ndim), type) != type:
            raise NeedsItems("holds arrays in different orders")
    if not types:
        raise Untraceable("NumPy cannot make an array of this list", transient=True)
    return list(types.values())
