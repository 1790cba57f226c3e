"""Gives errors about run-time sizes the words of NumPy itself.

When such a check fails, the call that it belongs to is made for real, on stand-ins of the same shapes.
"""

from __future__ import annotations

import warnings
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from jitlens.ir.graph import Const, Trait, Value
from jitlens.ops import effects
from jitlens.tracing.tracer import Tracer
from jitlens.tracing.values import Local, Symbolic, is_dynamic_list

Maker = Callable[[dict[Value, Any]], Any]  # from the run-time sizes and numbers to a stand-in


class _NoStandIn(Exception):
    pass


def as_numpy(
    t: Tracer, real: Callable[..., Any], args: Any, kwargs: dict[str, Any], run: Callable[[], Any]
) -> Any:
    """Trace `run`, which stands for `real(*args, **kwargs)`."""
    block, count = t.builder.block, len(t.builder.block.ops)
    result = run()
    checks = [op for op in block.ops[count:] if op.kind is effects.CHECK]
    if t.frame.trusted or not checks:
        return result
    numbers: dict[Value, None] = {}
    try:
        make = _maker(t, (tuple(args), tuple(kwargs.values())), numbers)
    except _NoStandIn:
        return result

    def error(own: Callable[..., Any], *details: Any) -> Any:
        first = len(details) - len(numbers)
        try:
            found = own(*details[:first])
        except Exception as raised:
            found = raised
        given, named = make(dict(zip(numbers, details[first:])))
        try:
            with warnings.catch_warnings(action="ignore"):
                real(*given, **dict(zip(names, named)))
        except Exception as raised:
            return raised if type(raised) is type(found) else found
        return found

    names = tuple(kwargs)
    for op in checks:
        if _follows_from(op.operands[0], numbers):
            op.operands += numbers
            op.attrs["error"] = partial(error, op.attrs["error"])
    return result


def _follows_from(condition: Value, numbers: dict[Value, None]) -> bool:
    """Whether the elements of the arrays play no part."""
    seen, pending = (
        {*numbers, *(v for n in numbers if n.op and not n.op.blocks for v in n.op.operands if v.is_python)},
        [condition],
    )
    while pending:
        if (value := pending.pop()) not in seen and not isinstance(value, Const):
            if value.op is None or not value.op.kind.has(Trait.ELEMENTWISE):
                return False
            seen.add(value)
            pending += value.op.operands
    return True


def _maker(t: Tracer, thing: Any, numbers: dict[Value, None]) -> Maker:
    if isinstance(thing, Value) and thing.is_array:
        shape, dtype = _maker(t, thing.shape, numbers), thing.dtype
        return lambda known: _stand_in(shape(known), dtype)
    if isinstance(thing, Value):
        numbers[thing] = None
        return lambda known: known[thing]
    if isinstance(thing, slice):
        bounds = _maker(t, (thing.start, thing.stop, thing.step), numbers)
        return lambda known: slice(*bounds(known))
    is_list = isinstance(thing, Local) and thing.kind is list and not is_dynamic_list(thing)
    if is_list or isinstance(thing, tuple):
        parts = [_maker(t, part, numbers) for part in (t.get(thing) if is_list else thing)]
        return lambda known: (list if is_list else tuple)(part(known) for part in parts)
    if isinstance(thing, Symbolic):
        raise _NoStandIn
    return lambda known: thing


def _stand_in(shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
    return np.ndarray(shape, dtype, np.zeros(1, dtype), strides=[0] * len(shape))
