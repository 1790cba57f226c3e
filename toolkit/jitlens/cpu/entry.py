"""Prints the start of a region's function: the guards, and the loading of its inputs."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from jitlens import settings
from jitlens.cpu import abi, buffers, support
from jitlens.cpu.llvm import FALSE, NULL, Function, Int, Reg, pointer, reg
from jitlens.cpu.state import State
from jitlens.ir import layout
from jitlens.ir.graph import INT, Array, Value
from jitlens.tracing import guards
from jitlens.tracing.guards import Source

_FUNCTION_FIELDS = {
    "__code__": "Code",
    "__globals__": "Globals",
    "__closure__": "Closure",
    "__defaults__": "Defaults",
    "__kwdefaults__": "KwDefaults",
}


class Entry:
    def __init__(self, f: Function) -> None:
        self.f, self.miss = f, f.label("miss")
        self.constant = f.module.constant
        self._loaded: dict[Source, Reg] = {}
        self._numbers: dict[Source, Reg] = {}
        self._arrays: dict[Source, Array] = {}
        self._extents: dict[Source, tuple[Reg, Reg]] = {}
        self._sequences: dict[Source, type] = {}
        self.held: list[Reg] = []

    def require(self, condition: Reg) -> None:
        self.f.leave_if(self.f.negate(condition), self.miss, rarely=True)

    def _state(self, item: int) -> Reg:
        return self.f.load("ptr", self.f.load("ptr", self.f.params[0], abi.LIST_ITEMS), 8 * item)

    def _context(self, variable: Any, default: Reg) -> Reg:
        """The value of a context variable, which the context keeps alive."""
        f, slot = self.f, self.f.stack(8)
        f.call("i32", "PyContextVar_Get", self.constant(variable), default, slot)
        f.call("void", "Py_DecRef", value := f.load("ptr", slot))
        return value

    def check_call(self, count: int, keywords: Sequence[str]) -> None:
        f, (_, _, given, names) = self.f, self.f.params
        self.require(f.compare("eq", given, count - len(keywords)))
        self.require(f.compare("ne" if keywords else "eq", names, NULL))
        if keywords:
            self._equals(names, tuple(keywords))
        with f.when(f.compare("ne", expected := self._state(support.SCOPE), self.constant(None))):
            default = f.load("ptr", f.load("ptr", self.constant(settings.DEFAULT), abi.LIST_ITEMS))
            self.require(f.compare("eq", self._context(settings.SCOPE, default), expected))

    def check_errstate(self) -> None:
        f, default = self.f, self.constant(settings.default_errstate())
        with f.when(f.compare("ne", capsule := self._context(abi.ERRSTATE, NULL), default), rarely=True):
            modes = f.call(
                "ptr", "PyCapsule_GetPointer", capsule, f.call("ptr", "PyCapsule_GetName", capsule)
            )
            self.require(
                f.compare(
                    "eq", f.binary("and", f.load("i32", modes, abi.ERRSTATE_MASK), abi.ERRSTATE_ACTIVE), 0
                )
            )

    def pass_on(self) -> None:
        """Hand the call to the next variant, or to the Python code that compiles one."""
        self.f.start(self.miss)
        self.f.ret(
            self.f.call("ptr", "PyObject_Vectorcall", self._state(support.ON_MISS), *self.f.params[1:])
        )

    def bind(self, state: State, inputs: Sequence[tuple[Value, Source]]) -> None:
        f = self.f
        for value, source in inputs:
            if value.type == INT:
                state.scalars[value] = [self.number(source)]
                continue
            thing = self.load(source)
            state.unbox(value, thing, f.words([0, 0, buffers.FOREIGN, thing]) if value.is_array else None)
            if (value.is_array or value.dtype.kind == "O") and not isinstance(source, guards.Argument):
                f.call(
                    "void", "Py_IncRef", thing
                )  # an assignment, or another thread, may drop the last reference
                self.held.append(thing)

    def load(self, source: Source) -> Reg:
        if source not in self._loaded:
            self._loaded[source] = self._load(source)
        return self._loaded[source]

    def _load(self, source: Any) -> Reg:
        f = self.f
        if isinstance(source, guards.Argument):
            return f.load("ptr", f.params[1], 8 * source.at)
        if isinstance(source, guards.Fixed):
            return self.constant(source.value)
        parent, absent = self.load(source.parent), guards.MISSING
        if isinstance(source, guards.Element):
            items = (
                f.load("ptr", parent, abi.LIST_ITEMS)
                if self._sequences.get(source.parent) is list
                else f.offset(parent, abi.TUPLE_ITEMS)
            )
            return f.load("ptr", items, 8 * source.key)
        if isinstance(source, guards.Contents):
            found = f.load("ptr", parent, abi.CELL_CONTENTS)
        elif isinstance(source, guards.Item):
            found = self._item(parent, source)
        elif isinstance(source, guards.Inherited):
            found = f.call("ptr", "_PyType_Lookup", parent, self.constant(source.key))
        elif source.key in _FUNCTION_FIELDS:
            found, absent = f.call("ptr", f"PyFunction_Get{_FUNCTION_FIELDS[source.key]}", parent), None
        else:
            found = f.call("ptr", "PyObject_GetAttr", parent, self.constant(source.key))
            f.either(
                f.nonzero(found),
                lambda: f.call("void", "Py_DecRef", found),
                lambda: f.call("void", "PyErr_Clear"),
            )
        return f.select(f.nonzero(found), found, self.constant(absent))

    def _item(self, mapping: Reg, source: guards.Item) -> Reg:
        """Only a key of the user's own class can make the lookup fail, and a namespace has none."""
        is_namespace = isinstance(source.parent, guards.Fixed) and type(source.key) is str
        name = "PyDict_GetItemWithError" if is_namespace else "PyDict_GetItem"
        return self.f.call("ptr", name, mapping, self.constant(source.key))

    def number(self, source: Source) -> Reg:
        f = self.f
        if isinstance(source, guards.Size):
            return self._field(source.parent, abi.SHAPE, source.key)
        if source not in self._numbers:
            self._numbers[source] = f.call(
                "i64", "PyLong_AsLongLongAndOverflow", self.load(source), overflow := f.stack(4)
            )
            self.require(f.compare("eq", f.load("i32", overflow), 0))
        return self._numbers[source]

    def _field(self, source: Source, field: int, axis: int) -> Reg:
        return self.f.load("i64", self.f.load("ptr", self.load(source), field), 8 * axis)

    def _equals(self, thing: Reg, value: Any) -> None:
        self.require(
            self.f.compare(
                "eq",
                self.f.call("i32", "PyObject_RichCompareBool", thing, self.constant(value), reg(2, "i32")),
                1,
            )
        )

    def _has_flags(self, array: Reg, flags: int) -> None:
        self.require(
            self.f.compare("eq", self.f.binary("and", self.f.load("i32", array, abi.FLAGS), flags), flags)
        )

    def _has_type(self, thing: Reg, kind: type) -> None:
        self.require(self.f.compare("eq", self.f.load("ptr", thing, abi.TYPE), self.constant(kind)))

    def check(self, guard: guards.Guard) -> None:
        f, source = self.f, guard.source
        match guard:
            case guards.Is(value=value):
                self.require(f.compare("eq", self.load(source), self.constant(value)))
            case guards.HasType(type=kind):
                self._has_type(self.load(source), kind)
                self._sequences[source] = kind
            case guards.Equals(value=value):
                self._equals(self.load(source), value)
            case guards.Between(low=low, high=high):
                self.require(f.compare("ule", f.binary("sub", self.number(source), low), high - low))
            case guards.HasLength(length=length):
                self.require(f.compare("eq", f.load("i64", self.load(source), abi.LENGTH), length))
            case guards.Satisfies(test=test):
                answer = f.call("ptr", "PyObject_CallOneArg", self.constant(test), self.load(source))
                f.either(
                    f.nonzero(answer),
                    lambda: f.call("void", "Py_DecRef", answer),
                    lambda: f.call("void", "PyErr_Clear"),
                )
                self.require(f.compare("eq", answer, pointer(id(True))))
            case guards.IsArray(type=type):
                self._is_array(source, type)
            case guards.HoldsTruth(value=value):
                byte = f.load("i8", f.load("ptr", self.load(source), abi.DATA))
                self.require(f.compare("ne" if value else "eq", byte, 0))
            case guards.IsWritable():
                self._is_writable(source)
            case guards.SameSize(other=other):
                self.require(f.compare("eq", self.number(source), self.number(other)))
            case guards.Disjoint(other=other):
                self._are_disjoint(source, other)
            case guards.Relation(other=other):
                self.require(
                    f.compare(
                        "eq" if isinstance(guard, guards.SameObject) else "ne",
                        self.load(source),
                        self.load(other),
                    )
                )

    def _is_array(self, source: Source, type: Array) -> None:
        f, array, ndim = self.f, self.load(source), len(type.shape)
        self._arrays[source] = type
        self._has_type(array, np.ndarray)
        descr = f.load("ptr", array, abi.DESCR)
        self.require(f.compare("eq", f.load("i8", descr, abi.DESCR_CHAR), ord(type.dtype.char)))
        self.require(f.compare("ne", f.load("i8", descr, abi.DESCR_BYTEORDER), ord(">")))
        self.require(f.compare("eq", f.load("i32", array, abi.NDIM), ndim))
        self._has_flags(array, abi.ALIGNED | abi.C_CONTIGUOUS * layout.is_c_contiguous(type))
        for axis, size in enumerate(type.shape):
            if isinstance(size, int):
                self.require(f.compare("eq", self._field(source, abi.SHAPE, axis), size))
        if layout.is_c_contiguous(type):
            return
        faster: Int = type.dtype.itemsize if type.dense else 0
        for axis in (axis for axis in reversed(type.order) if type.shape[axis] != 1):
            length, stride = (self._field(source, field, axis) for field in (abi.SHAPE, abi.STRIDES))
            if type.dense:
                self.require(f.binary("or", f.compare("eq", stride, faster), f.compare("eq", length, 1)))
                faster = f.mul(faster, length)
                continue
            if type.unit and axis == layout.fastest_axis(type):
                self.require(f.compare("eq", stride, type.dtype.itemsize))
            stride = f.call("i64", "llvm.abs.i64", stride, FALSE)
            self.require(f.binary("or", f.compare("sge", stride, faster), f.compare("eq", stride, 0)))
            faster = stride

    def _is_writable(self, source: Source) -> None:
        f, type = self.f, self._arrays[source]
        self._has_flags(self.load(source), abi.WRITEABLE)
        span: Int = type.dtype.itemsize
        for axis in () if type.dense else reversed(type.order):
            size, stride = (self._field(source, field, axis) for field in (abi.SHAPE, abi.STRIDES))
            stride = f.call("i64", "llvm.abs.i64", stride, FALSE)
            self.require(f.binary("or", f.compare("sge", stride, span), f.compare("sle", size, 1)))
            span = f.add(span, f.mul(stride, f.max(f.sub(size, 1), 0)))

    def _are_disjoint(self, a: Source, b: Source) -> None:
        f, (low, high), (other_low, other_high) = self.f, self._extent(a), self._extent(b)
        apart = f.binary("or", f.compare("ule", high, other_low), f.compare("ule", other_high, low))
        empty = f.binary("or", f.compare("eq", low, high), f.compare("eq", other_low, other_high))
        self.require(f.binary("or", apart, empty))

    def _extent(self, source: Source) -> tuple[Reg, Reg]:
        """The first byte of an array, and the one after its last."""
        if source not in self._extents:
            f, type = self.f, self._arrays[source]
            low = f.load("i64", self.load(source), abi.DATA)
            sizes = [
                n if isinstance(n, int) else self._field(source, abi.SHAPE, axis)
                for axis, n in enumerate(type.shape)
            ]
            count: Int = 1
            for size in sizes:
                count = f.mul(count, size)
            first: Int = low
            end = f.add(low, f.mul(count if type.dense else 1, type.dtype.itemsize))
            for axis, size in enumerate([] if type.dense else sizes):
                reach = f.mul(f.sub(size, 1), self._field(source, abi.STRIDES, axis))
                first, end = f.add(first, f.min(reach, 0)), f.add(end, f.max(reach, 0))
            self._extents[source] = reg(first), f.select(f.compare("eq", count, 0), first, end)
        return self._extents[source]
