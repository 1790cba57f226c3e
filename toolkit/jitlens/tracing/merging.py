"""How a variable gets past a join of control flow.

A `Form` describes all the values that may arrive. It says which graph values have to be passed, and
puts the variable together again on the other side. Types are never widened: `0` on one path and a
float32 on the other become an `Either`.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable
from dataclasses import dataclass, replace
from typing import Any

from jitlens.ir.builder import as_value, scalar_type
from jitlens.ir.graph import BOOL, HANDLE, INT, Array, Const, Scalar, Type, Value
from jitlens.ir.sizes import MAX_SIZE, Poly, poly
from jitlens.ops import numbers
from jitlens.tracing.values import (
    Closure,
    Either,
    External,
    Items,
    Local,
    Lost,
    Made,
    Method,
    Range,
    Symbolic,
    Wrapper,
    is_static,
    retuple,
)

MAX_OPTIONS = 6
MADE_ANEW = "holds a container or function that a loop makes anew"
Visible = Callable[[Any], bool]
NewValue = Callable[[Type], Value]


@dataclass(frozen=True, eq=False)
class Kept:
    """The same object on every path."""

    value: Any

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Kept) and identical(self.value, other.value)


@dataclass(frozen=True)
class Number:
    type: Scalar


@dataclass(frozen=True)
class Opaque:
    """Any Python object that compiled code passes along, such as an iterator."""


@dataclass(frozen=True)
class Buffer:
    type: Array  # without its shape
    shape: tuple[Poly | None, ...]  # None where it varies


@dataclass(frozen=True)
class Parts:
    """A tuple, slice, range or dict whose parts are merged one by one."""

    kind: Hashable
    parts: tuple[Form, ...]


@dataclass(frozen=True)
class Options:
    options: tuple[Form, ...]


@dataclass(frozen=True)
class Dropped:
    reason: str | None


TOO_MANY = Dropped(f"can have more than {MAX_OPTIONS} types")
Form = Kept | Number | Opaque | Buffer | Parts | Options | Dropped


def identical(a: Any, b: Any) -> bool:
    if a is b:
        return True
    constant = type(a) is str or (not isinstance(a, (Value, Symbolic)) and scalar_type(a) is not None)
    return constant and type(a) is type(b) and repr(a) == repr(b)


def _take_apart(value: Any) -> tuple[Any, tuple[Any, ...]] | None:
    if isinstance(value, tuple):
        return (type(value), len(value)), tuple(value)
    if isinstance(value, dict):
        return (dict, tuple(value)), tuple(value.values())
    if isinstance(value, (slice, Range)):
        return (type(value), 3), (value.start, value.stop, value.step)
    if isinstance(value, Items):
        return (Items, value.form), (value.length, value.filled, value.shelf, value.columns)
    if isinstance(value, Wrapper):
        key, parts = value.take_apart()
        return (type(value), key), parts
    if isinstance(value, Method) and isinstance(value.receiver, Wrapper):
        return (Method, value.function), (value.receiver,)
    if isinstance(value, Made) and value.kind is str:
        return (Made, str), (value.value,)
    return None


def _put_together(kind: Any, parts: list[Any]) -> Any:
    if kind[0] is dict:
        return dict(zip(kind[1], parts))
    if kind[0] is Items:
        if isinstance(parts[0], Value) and parts[0].limits is None:
            parts[0].limits = 0, MAX_SIZE
        return Items(kind[1], *parts)
    if kind[0] is Made:
        return Made(kind[1], parts[0])
    if kind[0] is Method:
        return Method(parts[0], kind[1])
    if issubclass(kind[0], Wrapper):
        return kind[0].put_together(kind[1], parts)
    return kind[0](*parts) if kind[0] in (slice, Range) else retuple(tuple.__new__(kind[0]), parts)


def form_of(value: Any, visible: Visible) -> Form:
    if isinstance(value, Value):
        return Kept(value) if visible(value) else _open(value, visible)
    if isinstance(value, Either):
        return _options([form_of(option, visible) for option in value.options.values()])
    if (apart := _take_apart(value)) is not None:
        return _parts(apart[0], [form_of(part, visible) for part in apart[1]])
    if isinstance(value, Lost):
        return Dropped(value.reason)
    if isinstance(value, Method) and form_of(value.receiver, visible) == Kept(value.receiver):
        return Kept(value)
    if isinstance(value, Made) and visible(value.value):
        return Kept(value)
    if isinstance(value, (Local, Closure)):
        return Kept(value) if visible(value) else Dropped(MADE_ANEW)
    if isinstance(value, Symbolic) and not isinstance(value, External):
        return Dropped("holds an iterator or text that was made in a branch or loop")
    return Kept(value)


def _parts(kind: Hashable, parts: list[Form]) -> Form:
    """A whole is lost with any of its parts, because only reading a variable notices a loss."""
    return next((part for part in parts if isinstance(part, Dropped)), Parts(kind, tuple(parts)))


def _open(value: Any, visible: Visible = lambda value: True) -> Form:
    """The form of any number or array of the same type as `value`."""
    value = as_value(value)
    if isinstance(value.type, Scalar):
        return Number(value.type)
    if not value.is_array:
        return Opaque()
    sizes = [poly(n) for n in value.shape]
    return Buffer(
        replace(value.array, shape=()), tuple(n if all(map(visible, n.symbols())) else None for n in sizes)
    )


def widen(form: Form, arrays: bool) -> Form:
    """The first guess for a variable that a loop assigns: any number, or array, of the same type."""
    if isinstance(form, Kept) and (isinstance(_kind(form), Scalar) or arrays and _is_array(form.value)):
        return _open(form.value)
    if isinstance(form, Parts) and issubclass(form.kind[0], Wrapper):  # type: ignore[index]
        return Parts(form.kind, tuple(widen(part, arrays=True) for part in form.parts))
    return form


def _is_array(value: Any) -> bool:
    return isinstance(value, Value) and value.is_array


def generalize(form: Form) -> Form | None:
    """A form that takes any numbers and sizes and names nothing of this trace, if there is one."""
    match form := widen(form, arrays=True):
        case Kept(value):
            return form if is_static(value) else None
        case Buffer(type, shape):
            return Buffer(type, tuple(n if n is None or n.constant is not None else None for n in shape))
        case Parts(_, parts) | Options(parts):
            general = [g for part in parts if (g := generalize(part)) is not None]
            if len(general) < len(parts) or isinstance(form, Parts) and not _can_be_made(form.kind):
                return None
            return Parts(form.kind, tuple(general)) if isinstance(form, Parts) else _options(general)
    return None if isinstance(form, (Dropped, Opaque)) else form


def _can_be_made(kind: Any) -> bool:
    """Whether real parts are enough to make the real object."""
    return "real" in vars(kind[0]) if issubclass(kind[0], Wrapper) else kind[0] is not Method


def mentions(value: Any, local: Local) -> bool:
    return form_of(value, lambda other: other is not local) != form_of(value, lambda other: True)


def leaves(form: Form) -> list[Form]:
    if isinstance(form, (Parts, Options)):
        parts = form.parts if isinstance(form, Parts) else form.options
        return [leaf for part in parts for leaf in leaves(part)]
    return [form]


def _kind(form: Form) -> Any:
    """Forms of one kind merge without a tag."""
    if isinstance(form, Kept):
        value = form.value
        if isinstance(value, Value) and not isinstance(value.type, Scalar):
            return _kind(_open(value))
        return (
            value.type
            if isinstance(value, Value) and isinstance(value.type, Scalar)
            else scalar_type(value) or form
        )
    if isinstance(form, Buffer):
        return form.type.dtype, form.type.order, form.type.readonly
    return form.type if isinstance(form, Number) else form.kind if isinstance(form, Parts) else form


def _options(forms: list[Form]) -> Form:
    merged: list[Form] = []
    for form in forms:
        if isinstance(form, Dropped):
            return form
        at = _position(merged, form)
        merged[at : at + 1] = [_merge_alike(merged[at], form) if at < len(merged) else form]
    if len(merged) > MAX_OPTIONS:
        return TOO_MANY
    return merged[0] if len(merged) == 1 else Options(tuple(merged))


def _position(options: Any, form: Form) -> int:
    kind = _kind(form)
    return next((at for at, option in enumerate(options) if _kind(option) == kind), len(options))


def _merge_alike(a: Form, b: Form) -> Form:
    if a == b:
        return a
    if isinstance(a, Parts) and isinstance(b, Parts):
        return _parts(a.kind, list(map(merge, a.parts, b.parts)))
    a, b = (_open(form.value) if isinstance(form, Kept) else form for form in (a, b))
    if isinstance(a, Buffer) and isinstance(b, Buffer):
        same_ones = all((n == 1) == (m == 1) for n, m in zip(a.shape, b.shape))
        dense = a.type.dense and b.type.dense
        type = replace(a.type, dense=dense, unit=dense or (a.type.unit and b.type.unit and same_ones))
        return Buffer(type, tuple(n if n == m else None for n, m in zip(a.shape, b.shape)))
    return a


def merge(a: Form, b: Form) -> Form:
    return _options(
        [option for form in (a, b) for option in (form.options if isinstance(form, Options) else [form])]
    )


def rebuild(form: Form, new: NewValue, only: Form | None = None) -> Any:
    """The variable after the join, from fresh graph values. `only` may rule out some of the options."""
    match form:
        case Kept(value):
            return value
        case Number(type):
            number = new(type)
            return only.value if isinstance(only, Kept) and type == BOOL else number
        case Opaque():
            return new(HANDLE)
        case Buffer(type, shape):
            sizes = tuple(_new_size(new) if n is None else numbers.dim(n) for n in shape)
            return new(replace(type, shape=sizes))
        case Parts(kind, parts):
            known = only.parts if isinstance(only, Parts) and only.kind == kind else [None] * len(parts)
            return _put_together(kind, [rebuild(part, new, k) for part, k in zip(parts, known)])
        case Options(options):
            tag, values = new(INT), dict(enumerate(rebuild(option, new) for option in options))
            if only is not None:
                possible = {
                    _position(options, o) for o in (only.options if isinstance(only, Options) else [only])
                }
                values = {at: value for at, value in values.items() if at in possible}
            return Either(tag, values) if len(values) > 1 else values.popitem()[1]
    return Lost(form.reason)


def _new_size(new: NewValue) -> Value:
    size = new(INT)
    size.limits = 0, MAX_SIZE
    return size


_ABSENT = object()


def flatten(form: Form, value: Any = _ABSENT) -> list[Value]:
    """The graph values to pass for `value`. With no value, stand-ins that are never read."""
    absent = value is _ABSENT
    match form:
        case Number(type):
            zero = type.dtype.type(0)
            return [Const(zero.item() if type.python else zero, type) if absent else as_value(value)]
        case Opaque():
            return [Const(None, HANDLE) if absent else value]
        case Buffer(type, shape):
            sizes = [
                as_value(0 if absent else value.shape[axis]) for axis, n in enumerate(shape) if n is None
            ]
            return [*sizes, Const(None, replace(type, shape=(0,) * len(shape))) if absent else value]
        case Parts(_, parts):
            apart = None if absent else _take_apart(value)
            items = apart[1] if apart else [_ABSENT] * len(parts)
            return [v for part, item in zip(parts, items) for v in flatten(part, item)]
        case Options(options):
            given = {} if absent else value.options if isinstance(value, Either) else {0: value}
            places = {
                old: _position(options, form_of(option, lambda v: True)) for old, option in given.items()
            }
            by_place = {places[old]: option for old, option in given.items()}
            payloads = [
                v for at, option in enumerate(options) for v in flatten(option, by_place.get(at, _ABSENT))
            ]
            return [as_value(_retag(value, places)), *payloads]
    return []


def _retag(value: Any, places: dict[int, int]) -> Any:
    if not isinstance(value, Either):
        return places.get(0, 0)
    tag: Any = value.tag
    for old, place in places.items():
        if old != place:
            tag = numbers.select(numbers.apply("eq", value.tag, old), place, tag)
    return tag
