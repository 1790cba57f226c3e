"""Lists whose length shows only at run time.

A local list starts out as a tuple of the tracer's values, which costs nothing. When a loop or a branch turns
out to change its length, the trace starts again with that list kept in columns (`columns.py`).
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable
from dataclasses import replace
from functools import partial, reduce
from typing import Any, NoReturn

import numpy as np

from jitlens.errors import NeedsConstant
from jitlens.ir import layout
from jitlens.ir.alias import Aliases, storage
from jitlens.ir.builder import bind
from jitlens.ir.graph import INT, Const, Dim, Op, Trait, Type, Value
from jitlens.ops import effects, memory, numbers
from jitlens.tracing import columns, merging
from jitlens.tracing.columns import LARGEST, Inner, Shelf
from jitlens.tracing.flow import Flow, loop_of
from jitlens.tracing.merging import Buffer, Form, Options
from jitlens.tracing.state import State
from jitlens.tracing.values import Deferred, Items, Local, Lost, retuple

_FIRST_CAPACITY = 32
_MAX_COLUMNS = 32
_REMEDY = "Fill an array that is made before the loop."


class Grows(NeedsConstant):
    """A list has to be kept in columns of this form, unless unrolling a short loop spares it that."""

    def __init__(self, local: Local, form: Form) -> None:
        super().__init__("a list changes its length at run time", _REMEDY)
        self.local, self.form = local, form


class NeedsItems(NeedsConstant):
    """A list that is kept in columns cannot do what is asked of it."""

    def __init__(self, cause: str) -> None:
        super().__init__(f"a list that grows at run time {cause}", _REMEDY)


def call(name: str, function: Callable[..., Any], operands: Iterable[Any], result: Type) -> Value:
    """A call into Python whose result needs no check, and whose effect only the region sees."""
    return bind(effects.EFFECT_CALL, operands, [result], name=name, function=function, private=True).result


def new_shelf() -> Value:
    return call("list", Shelf.make, [], layout.fresh(np.dtype(np.uint8), [1]))


class Lists:
    def __init__(self, flow: Flow, forms: dict[Hashable, Form]) -> None:
        """`forms` has the form of the items for each site that makes a growing list."""
        self.flow, self.forms = flow, forms
        self._shelved: list[tuple[Value, Op]] = []
        self._fetched: list[Value] = []

    def fill(self, local: Local, items: tuple[Any, ...]) -> None:
        """Give a new list its first items."""
        form = next((self.forms[site] for site in local.sites if site in self.forms), None)
        if form is None:
            self.flow.state[local] = items
            return
        local.growing = True
        shelf = new_shelf() if columns.needs_shelf(form) else None
        room = [max(_FIRST_CAPACITY, len(items))]
        arrays = (memory.empty(layout.fresh(columns.dtype_for(s), room)) for s in columns.slots(form))
        self.flow.state[local] = Items(form, 0, False, shelf, tuple(arrays))
        for item in items:
            self.append(local, item)

    def grow(self, local: Local, states: Iterable[State], more: Iterable[Any] = ()) -> NoReturn:
        """Ask for columns that take what `local` holds in any of the `states`, and `more`."""
        if local.kind is not list:
            raise NeedsConstant(f"which entries a {local.kind.__name__} has depends on a loop or a branch")
        forms = [self._form(self._plain(item, self.flow.state, [])) for item in more]
        forms += [self.forms[site] for site in local.sites if site in self.forms]
        for state in states:
            if isinstance(contents := state.get(local), tuple):
                forms += [self._form(self._plain(item, state, [])) for item in contents]
        if not forms:
            raise NeedsItems("never has an item")
        form = reduce(merging.merge, forms)
        if isinstance(form, merging.Dropped) or len(columns.slots(form)) > _MAX_COLUMNS:
            raise NeedsItems("has items of too many kinds or parts")
        raise Grows(local, form)

    def _plain(self, item: Any, state: State, found: list[Local]) -> Any:
        """`item` with the contents of each list, dict and instance in its place. These are noted in `found`."""
        if isinstance(item, Local):
            if isinstance(state[item], Lost) or item in found:
                raise NeedsItems(f"holds one {item.kind.__name__} twice")
            found.append(item)
            return Inner((item.kind, self._plain(state[item], state, found)))
        if isinstance(item, tuple):
            return retuple(item, [self._plain(part, state, found) for part in item])
        if isinstance(item, dict):
            return {key: self._plain(part, state, found) for key, part in item.items()}
        return item

    @staticmethod
    def _form(plain: Any) -> Form:
        if (form := merging.generalize(merging.form_of(plain, lambda value: True))) is None:
            raise NeedsItems("holds something other than numbers, arrays and containers of them")
        return form

    def append(self, local: Local, item: Any) -> None:
        contents = self.flow.edit(local)
        if isinstance(contents, tuple):
            if loop_of(local.home) is not loop_of(self.flow.builder.block):
                self.grow(local, [self.flow.state], [item])
            return self.flow.write(local, (*contents, item))
        values = self._values(local, item)
        if contents.columns:
            full = numbers.apply("ge", contents.length, contents.columns[0].shape[0])
            larger = self.flow.branch(full, partial(_doubled, contents.columns), lambda: contents.columns)
            contents = replace(contents, columns=larger)
        self._write(contents, contents.length, values)
        self.flow.write(
            local, replace(contents, length=numbers.apply("add", contents.length, 1), filled=True)
        )

    def store(self, local: Local, at: Dim, item: Any) -> None:
        """Assign to a position that has been checked."""
        self._write(self._shrinkable(local), at, self._values(local, item))

    def truncate(self, local: Local, length: Dim) -> None:
        self.flow.write(local, replace(self._shrinkable(local), length=length, filled=False))

    def _shrinkable(self, local: Local) -> Items:
        contents = self.flow.edit(local)
        if any(slot.is_array for slot in columns.slots(contents.form)):  # the shelf would keep them all
            raise NeedsItems("drops or replaces an array")
        return contents

    def _values(self, local: Local, item: Any) -> list[Value]:
        form = self.flow.read(local).form
        inner: list[Local] = []
        plain = self._plain(item, self.flow.state, inner)
        if merging.merge(form, self._form(plain)) != form:
            self.grow(local, [], [item])
        for other in inner:
            self.flow.freeze(other)
        return merging.flatten(form, plain)

    def _write(self, contents: Items, at: Dim, values: list[Value]) -> None:
        def deposit(value: Value) -> Value:
            return call("list.keep", Shelf.deposit, [contents.shelf, value], INT)

        for column, value in zip(contents.columns, values):
            code: Any = value
            if value.is_array:
                code = 0 if isinstance(value, Const) and value.value is None else deposit(value)
                self._shelved += [(value, code.op)] if code else []
            elif value.type == INT and contents.shelf is not None:
                fits = numbers.both(numbers.apply("ge", value, -LARGEST), numbers.apply("le", value, LARGEST))
                code = self.flow.branch(fits, partial(_same, value), partial(deposit, value))
            bind(memory.STORE, [column, memory.cast(code, column.dtype), at])

    def load(self, local: Local, at: Dim) -> Any:
        """The item at a position that has been checked."""
        contents = self.flow.read(local)
        remaining = iter(contents.columns)
        if _has_optional(contents.form, lambda part: isinstance(part, Buffer) or _is_inner(part)):
            raise NeedsItems("is read, and its arrays or containers differ in type")

        def fetch(code: Value, type: Type) -> Value:
            if type == INT:  # it may not fit 64 bits, so the op-by-op executor takes over
                effects.expect(numbers.apply("ge", code, -LARGEST))
            return call("list.fetch", Shelf.fetch, [contents.shelf, code], type)

        def new(type: Type) -> Value:
            number = memory.load(next(remaining), [at])
            if Value(type).is_array:
                self._fetched.append(array := fetch(numbers.item(number), type))
                return array
            number = numbers.item(number) if Value(type).is_python else number
            if type != INT or contents.shelf is None:
                return number
            fits = numbers.apply("ge", number, -LARGEST)
            return self.flow.branch(fits, lambda: number, lambda: fetch(number, INT))

        return self._thaw(merging.rebuild(contents.form, new))

    def _thaw(self, item: Any) -> Any:
        if isinstance(item, Inner):
            local = Local(item[0], self.flow.builder.block, set(), isinstance(item[1], Items), frozen=True)
            self.flow.state[local] = self._thaw(item[1])
            return local
        if isinstance(item, dict):
            return {key: self._thaw(part) for key, part in item.items()}
        return retuple(item, map(self._thaw, item)) if isinstance(item, tuple) else item

    def check_writes(self, aliases: Aliases) -> None:
        """An array that comes back out of a list looks new to the passes, so nothing may change it."""
        if not (fetched := [v for v in self._fetched if v.op and v.op.parent]):
            return
        order = {op: at for at, op in enumerate(self.flow.builder.graph.walk())}
        writes = [op for op in order if op.kind.has(Trait.WRITES)]

        def changes_later(array: Value, deposit: Op) -> bool:
            maker = storage(array).op
            is_new = maker and not maker.blocks and loop_of(maker.parent) is loop_of(deposit.parent)
            return any(
                aliases.may_alias(array, op.operands[0]) and not (is_new and order[op] < order[deposit])
                for op in writes
            )

        if any(map(aliases.may_change, fetched)) or any(
            changes_later(array, op) for array, op in self._shelved if op in order
        ):
            raise NeedsItems("is read, and holds an array that is written")


def as_deferred(contents: Items) -> Deferred:
    """How to make the real list."""
    parts = contents.length, contents.shelf, *contents.columns
    return Deferred(lambda filled: columns.real_list(contents.form, *filled), parts)


def _same(value: Value) -> Value:
    return value


def _doubled(arrays: tuple[Value, ...]) -> tuple[Value, ...]:
    size = numbers.apply("mul", arrays[0].shape[0], 2)
    return tuple(call("list.grow", columns.doubled, [a], layout.fresh(a.dtype, [size])) for a in arrays)


def _is_inner(form: Form) -> bool:
    return isinstance(form, merging.Parts) and form.kind == (Inner, 2)


def _has_optional(form: Form, test: Callable[[Form], bool], optional: bool = False) -> bool:
    """Whether a part that passes `test` is there in some items only."""
    if isinstance(form, Options):
        return any(_has_optional(option, test, True) for option in form.options)
    parts = form.parts if isinstance(form, merging.Parts) else ()
    return optional and test(form) or any(_has_optional(part, test, optional) for part in parts)
