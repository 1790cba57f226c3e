"""Python's operators, on arrays, NumPy scalars, Python numbers and constants."""

from __future__ import annotations

import operator
from functools import partial
from typing import Any

import numpy as np

from jitlens.errors import Untraceable, WouldRaise
from jitlens.ir.builder import as_value, scalar_type
from jitlens.ir.graph import COMPLEX, INT, Scalar, Value
from jitlens.ir.sizes import product
from jitlens.ops import effects, elementwise, memory, numbers, reductions, views
from jitlens.tracing import boxes, containers, guards, iteration, text, wording
from jitlens.tracing.flow import Join
from jitlens.tracing.tracer import Tracer
from jitlens.tracing.values import (
    UNBOUND,
    Closure,
    Either,
    External,
    Local,
    Method,
    Range,
    Symbolic,
    Wrapper,
    describe,
    evaluate,
    is_static,
)

UFUNCS: dict[str, np.ufunc] = {
    "add": np.add, "sub": np.subtract, "mul": np.multiply, "truediv": np.divide, "floordiv": np.floor_divide,
    "mod": np.remainder, "pow": np.power, "lshift": np.left_shift, "rshift": np.right_shift,
    "and_": np.bitwise_and, "or_": np.bitwise_or, "xor": np.bitwise_xor, "matmul": np.matmul,
    "lt": np.less, "le": np.less_equal, "gt": np.greater, "ge": np.greater_equal, "eq": np.equal, "ne": np.not_equal,
    "neg": np.negative, "pos": np.positive, "invert": np.invert, "abs": np.absolute,
}  # fmt: skip
_LARGEST_CONSTANT_BITS = 4096


def is_numeric(thing: Any) -> bool:
    return (
        isinstance(thing, Value)
        and thing.dtype.kind != "O"
        or type(thing) is int
        or scalar_type(thing) is not None
    )


def is_python_number(thing: Any) -> bool:
    return thing.is_python if isinstance(thing, Value) else type(thing) in (bool, int, float, complex)


def is_array(thing: Any) -> bool:
    return isinstance(thing, Value) and thing.is_array


def apply(t: Tracer, name: str, *operands: Any) -> Any:
    """The operator that the `operator` module calls `name`."""
    return t.flow.dispatch(lambda *plain: _apply(t, name, *plain), *coerce(t, operands))


def coerce(t: Tracer, operands: tuple[Any, ...]) -> tuple[Any, ...]:
    """Where NumPy would convert all the options of an `Either` to one float type, do that first, without a branch."""
    typed = [v for v in operands if isinstance(v, Value) and not v.is_python and v.dtype.kind == "f"]
    if len(operands) != 2 or not typed:
        return operands
    result = []
    for operand in operands:
        if isinstance(operand, Either) and all(scalar_of(o) for o in operand.options.values()):
            examples = (elementwise.example(as_value(o)) for o in operand.options.values())
            if len(dtypes := {np.result_type(typed[0].dtype, example) for example in examples}) == 1:
                operand = t.flow.dispatch(lambda o, dtype=dtypes.pop(): memory.storable(o, dtype), operand)  # noqa: B008
        result.append(operand)
    return tuple(result)


def scalar_of(thing: Any) -> Scalar | None:
    if isinstance(thing, Value):
        return thing.type if isinstance(thing.type, Scalar) else None
    return scalar_type(thing)


def _apply(t: Tracer, name: str, *operands: Any) -> Any:
    if any(isinstance(operand, boxes.Boxed) for operand in operands):
        return boxes.over(t, partial(apply, t, name), *operands)
    if all(map(is_python_number, operands)):
        return _on_python_numbers(t, name, *operands)
    if any(map(is_array, operands)) or (
        any(isinstance(v, (Value, np.generic)) and not is_python_number(v) for v in operands)
    ):
        if all(is_numeric(v) or containers.is_sequence(v) for v in operands) and (
            all(map(is_numeric, operands)) or any(map(is_array, operands))
        ):
            return wording.as_numpy(
                t, getattr(operator, name), operands, {}, partial(_with_lists, t, name, operands)
            )
    return _on_objects(t, name, *operands)


def _with_lists(t: Tracer, name: str, operands: tuple[Any, ...]) -> Any:
    if all(map(is_numeric, operands)):
        return _on_numpy(t, name, *operands)
    return containers.converting(t, lambda: _on_numpy(t, name, *(containers.operand(t, v) for v in operands)))


def _on_python_numbers(t: Tracer, name: str, *operands: Any) -> Any:
    if name in ("pow", "lshift"):
        base, exponent = operands[0], t.size(operands[1]) if name == "pow" else operands[1]
        operands = base, exponent
        if is_static(operands) and type(base) is type(exponent) is int and exponent > _LARGEST_CONSTANT_BITS:
            raise Untraceable("it makes a very large integer")
    if is_static(operands):
        return evaluate(getattr(operator, name), *operands)
    if name == "matmul":
        raise WouldRaise(TypeError("unsupported operand type(s) for @"))
    if name == "pow" and all(as_value(v).dtype.kind in "bi" for v in operands):
        negative = numbers.apply("lt", exponent, 0)
        as_floats = lambda: numbers.apply("pow", numbers.convert(float, base), exponent)  # noqa: E731
        return t.flow.branch(negative, as_floats, lambda: numbers.apply("pow", base, exponent))
    return numbers.apply(name, *operands)


def _on_numpy(t: Tracer, name: str, *operands: Any) -> Any:
    if name == "matmul":
        return reductions.matmul(*map(as_value, operands))
    if name == "pow":
        return elementwise.power(operands[0], t.size(operands[1]))
    if scalar_of(operands[0]) == COMPLEX and scalar_of(operands[-1]) == Scalar(np.dtype(float)):
        return numbers.apply(name, operands[0], numbers.convert(float, operands[1]))  # a float64 is a float
    if name in ("lt", "le", "gt", "ge") and not any(map(is_array, operands)):
        if any((type := scalar_of(v)) and type.dtype.kind == "c" for v in operands):
            # Complex scalars order NaNs in a way of their own.
            compare = lambda a, b: [np.bool(getattr(operator, name)(a, b))]  # noqa: E731
            return effects.custom_call(name, compare, operands, [Scalar(np.dtype(bool))])[0]
    return elementwise.apply(UFUNCS[name], *operands)


def _on_objects(t: Tracer, name: str, *operands: Any) -> Any:
    if is_static(operands):
        return evaluate(getattr(operator, name), *operands)
    first, last = operands[0], operands[-1]
    if containers.is_sequence(first) or containers.is_sequence(last):
        if name in numbers.COMPARISONS and iteration.sequence_type(first) is iteration.sequence_type(last):
            return _compare_sequences(t, name, containers.items(t, first), containers.items(t, last))
        if name in ("add", "mul"):
            return containers.combine(t, name, first, last)
    if name == "mod" and isinstance(first, str) or name == "add" and all(map(text.is_text, operands)):
        return text.later(getattr(operator, name), *operands)
    if all(isinstance(v, Value) and not v.is_array or is_static(v) for v in operands):
        examples = [elementwise.example(v) if isinstance(v, Value) else v for v in operands]
        result = evaluate(getattr(operator, name), *examples)
        if name in ("eq", "ne") and any(v is None or isinstance(v, str) for v in operands):
            return result
    odd = next(v for v in operands if not is_numeric(v))
    raise Untraceable(
        f"an operator is applied to {describe(odd)}", "Use plain NumPy arrays and numbers.", transient=True
    )


def _compare_sequences(t: Tracer, name: str, a: list[Any], b: list[Any]) -> Any:
    """The first items that differ decide, and else the lengths."""
    if name in ("eq", "ne") and len(a) != len(b):
        return name == "ne"

    def decide(end: Join, x: Any, y: Any) -> None:
        t.flow.leave(end, name == "ne" if name in ("eq", "ne") else apply(t, name, x, y))

    def compare(end: Join) -> Any:
        for x, y in zip(a, b):
            t.flow.branch(x is y or truth(t, apply(t, "eq", x, y)), lambda: None, partial(decide, end, x, y))
        return getattr(operator, name)(len(a), len(b))

    return t.flow.scope(compare)


def in_place(t: Tracer, name: str, target: Any, other: Any) -> Any:
    def update(target: Any, other: Any) -> Any:
        if isinstance(target, boxes.Boxed) and target.flavor.mutable:
            changed = in_place(t, name, target.value, other)
            return target if changed is target.value else boxes.over(t, lambda _: changed, target)
        if is_array(target) and isinstance(other, boxes.Boxed):
            return in_place(t, name, target, other.value)
        if is_array(target):
            real = getattr(operator, f"i{name.rstrip('_')}")
            write = lambda: write_result(UFUNCS[name], target, apply(t, name, target, other))  # noqa: E731
            wording.as_numpy(t, real, (target, other), {}, write)
            return target
        if isinstance(target, Local) and target.kind is list and name == "add":
            iteration.extend(t, target, other)
            return target
        if isinstance(target, (Local, External)):
            raise Untraceable(f"it changes {describe(target)} in place", transient=True)
        return apply(t, name, target, other)

    return t.flow.dispatch(update, *coerce(t, (target, other)))


def write_result(
    ufunc: np.ufunc, out: Value, result: Value, mask: Value | None = None, casting: Any = "same_kind"
) -> None:
    """Put the result of a ufunc into its `out` array."""
    if not np.can_cast(result.dtype, out.dtype, casting):
        raise WouldRaise(f"the output of {ufunc.__name__} cannot be cast from {result.dtype} to {out.dtype}")
    if result.ndim > out.ndim:
        raise WouldRaise(f"the output of {ufunc.__name__} does not fit the array")
    if ufunc is np.matmul:
        views.require_equal(
            result.shape, out.shape, ValueError, "matmul: a result of shape {} does not fit {}"
        )
    memory.assign(out, result, mask)


def truth(t: Tracer, thing: Any) -> Any:
    """`bool(thing)`."""
    return (
        t.flow.dispatch(lambda plain: _truth(t, plain), thing)
        if isinstance(thing, Either)
        else _truth(t, thing)
    )


def _truth(t: Tracer, thing: Any) -> Any:
    if isinstance(thing, Value):
        return numbers.convert(bool, only_element(thing, _ambiguous))
    if isinstance(thing, boxes.Boxed):
        return truth(t, thing.value)
    if isinstance(thing, (Closure, Method)):
        return True
    if isinstance(thing, Range) or (isinstance(thing, (Local, External)) and iteration.is_container(thing)):
        return numbers.apply("gt", iteration.length(t, thing), 0)
    if isinstance(thing, (Local, External)):
        kind = containers.kind_of(thing)
        if all(t.inputs.pin(guards.inherited(kind, name)) is UNBOUND for name in ("__bool__", "__len__")):
            return True
    if isinstance(thing, Symbolic):
        raise Untraceable(f"it tests the truth of {describe(thing)}", transient=True)
    return evaluate(bool, thing)


def _ambiguous(size: int) -> Exception:
    what = "an array with more than one element" if size else "an empty array"
    return ValueError(f"The truth value of {what} is ambiguous. Use a.any() or a.all()")


def only_element(value: Value, error: Any) -> Value:
    if not value.is_array:
        return value
    size = numbers.dim(product(value.shape))
    effects.check(numbers.apply("eq", size, 1), error, size)
    return memory.load(value, [0] * value.ndim)


def identical(t: Tracer, a: Any, b: Any) -> Any:
    """`a is b`."""
    if isinstance(a, Either) and (b is None or type(b) is object):
        return t.flow.test(a, lambda option: option is b)
    if (
        isinstance(a, tuple) != isinstance(b, tuple)
        and not isinstance(a, Either)
        and not isinstance(b, Either)
    ):
        return False
    return t.flow.dispatch(lambda x, y: _identical(t, x, y), a, b)


def _identical(t: Tracer, a: Any, b: Any) -> Any:
    if a is b or (is_static(a) and is_static(b) and not (is_numeric(a) and type(a) is type(b) is not bool)):
        return a is b
    if isinstance(a, Wrapper) and isinstance(b, Wrapper):
        raise Untraceable(f"`is` compares {describe(a)} with another", "Use `==`.")
    if isinstance(a, External) and isinstance(b, External):
        t.inputs.distinguish(a)
        return False
    if not (is_numeric(a) and is_numeric(b)):
        return False
    x, y = as_value(a), as_value(b)
    if x.is_array != y.is_array or x.dtype != y.dtype or x.ndim != y.ndim or x.is_python != y.is_python:
        return False
    if not x.is_array and x.dtype.kind == "b":
        return numbers.apply("eq", numbers.convert(bool, a), numbers.convert(bool, b))
    if (
        x.is_array
        and any(v.op is not None and not v.op.blocks for v in (x, y))
        and not any(v.op and v.op.blocks or v.block and v.block.owner for v in (x, y))
    ):
        return False
    raise Untraceable(
        "`is` compares two numbers or arrays" if x.type != INT else "`is` compares integers", "Use `==`."
    )


def contains(t: Tracer, container: Any, item: Any) -> Any:
    if is_static((container, item)):
        return evaluate(operator.contains, container, item)
    if iteration.is_mapping(container):
        return t.flow.dispatch(lambda found: found is not UNBOUND, containers.lookup(t, container, item))
    if is_array(container):
        return truth(t, reductions.reduce(np.logical_or, apply(t, "eq", container, item)))
    if isinstance(container, str) or not isinstance(container, (Symbolic, tuple, range)):
        raise Untraceable(f"it looks for something in {describe(container)}")
    if (span := iteration.as_range(container)) and span.step == 1 and scalar_of(item) == INT:
        return numbers.both(numbers.apply("le", span.start, item), numbers.apply("lt", item, span.stop))

    def search(end: Join) -> bool:
        def trip(candidate: Any, _: Join) -> None:
            equal = candidate is item or truth(t, apply(t, "eq", item, candidate))
            t.flow.branch(equal, lambda: t.flow.leave(end, True), lambda: None)

        iteration.for_each(t, container, trip)
        return False

    return t.flow.scope(search)
