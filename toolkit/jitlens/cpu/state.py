"""What the printer of a region keeps track of: each value's registers, buffers, the GIL and the ways out."""

from __future__ import annotations

import ctypes
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from jitlens.cpu import abi, buffers, elements, instructions
from jitlens.cpu.llvm import FALSE, NULL, TRUE, Function, Int, Reg, pointer, reg
from jitlens.ir import access, layout, template
from jitlens.ir.alias import Aliases
from jitlens.ir.graph import INT, Const, Graph, Handle, Op, Value
from jitlens.ir.layout import Stride
from jitlens.ir.sizes import ZERO, Poly, poly, product
from jitlens.loops import expr, lowering

_FIRST_FUEL, _FUEL = 1 << 18, 1 << 23  # under a nanosecond each; between two looks at signals


@dataclass
class Buffer:
    """An array that is no view. `whole` is false if it stands for one all the same, after a loop or a reshape."""

    block: Reg
    data: Reg
    whole: Reg = TRUE
    strides: dict[int, Int] = field(default_factory=dict)


@dataclass(frozen=True)
class Exit:
    """A way out of native code other than returning. Python finishes the call from there."""

    op: Op
    kind: str  # "raise": make the op's error; "error": one was raised; "resume": go on op by op
    values: tuple[Value, ...] = ()
    ignored: tuple[str, ...] = ()


def has_block(value: Value) -> bool:
    return value.is_array or isinstance(value.type, Handle)


class State:
    def __init__(self, f: Function, graph: Graph, threads: int, aliases: Aliases | None = None) -> None:
        self.f, self.aliases, self.threads = f, aliases or Aliases(graph), threads
        self.scalars: dict[Value, Sequence[Reg]] = {}
        self.arrays: dict[Value, Buffer] = {}
        self.handles: dict[Value, Reg] = {}  # the block that keeps each alive, unless the caller does
        self.exits: list[Exit] = []
        self.uses_threads = False
        self.ignored: tuple[str, ...] = ()
        self.frame = f.stack(buffers.FRAME_SIZE)
        self.fuel, self.granted, self.flags = f.variable("i64"), f.variable("i64"), f.variable("i32")
        self.drawing = f.variable("ptr")  # a generator that no other thread has had the chance to lock
        self.exit, self.result, self.end = f.variable("i64"), f.variable("ptr"), f.label("end")

    def begin(self) -> None:
        self.f.store(NULL, self.frame, buffers.BLOCKS)
        self.f.store(NULL, self.frame, buffers.THREAD)
        self.fuel.set(_FIRST_FUEL)
        self.granted.set(_FIRST_FUEL)
        self.flags.set(0)
        self.drawing.set(NULL)

    def part(self, value: Value, at: int = 0) -> Reg:
        if not isinstance(value, Const):
            return self.scalars[value][at]
        if isinstance(value.type, Handle):
            return self.f.module.constant(value.value)
        return instructions.constant(expr.parts(lowering.scalar(value))[at].detail)

    def parts(self, value: Value) -> list[Reg]:
        return [self.part(value, at) for at in range(1 + (value.dtype.kind == "c"))]

    def size(self, size: Any) -> Int:
        total: Int = 0
        for monomial, coefficient in poly(size).ordered():
            term: Int = (coefficient + 2**63) % 2**64 - 2**63
            for symbol in monomial:
                term = self.f.mul(
                    term,
                    self.buffer(symbol.array).strides[symbol.axis]
                    if isinstance(symbol, Stride)
                    else self.part(symbol),
                )
            total = self.f.add(total, term)
        return total

    def name_size(self, size: Int) -> Poly:
        """A polynomial for a number that the host has worked out."""
        if isinstance(size, int):
            return poly(size)
        self.scalars[symbol := Value(INT)] = [size]
        return poly(symbol)

    def buffer(self, value: Value) -> Buffer:
        if isinstance(value, Const):
            if value.value is None:
                return Buffer(
                    pointer(ctypes.addressof(buffers.undefined)),
                    NULL,
                    TRUE,
                    dict.fromkeys(range(value.ndim), 0),
                )
            self.f.module.constant(value.value)
            return Buffer(pointer(ctypes.addressof(buffers.borrowed)), pointer(value.value.ctypes.data))
        if not layout.is_view(value):
            return self.arrays[value]
        return Buffer(self.buffer(access.base_of(value)).block, self.address(value, [0] * value.ndim), FALSE)

    def block(self, value: Value) -> Reg:
        """The block of an array or handle."""
        if value.is_array:
            return self.buffer(value).block
        return self.handles.get(value, pointer(ctypes.addressof(buffers.borrowed)))

    def data(self, base: Value) -> Reg:
        return self.buffer(base).data

    def address(self, array: Value, position: Sequence[Any]) -> Reg:
        base, index = access.through_views(array, tuple(map(poly, position)))
        return self.f.offset(
            self.data(base), self.size(sum((i * s for i, s in zip(index, layout.strides(base))), ZERO))
        )

    def read_scalar(self, value: Value, address: Reg) -> None:
        dtypes = expr.part_dtypes(value.dtype)
        self.scalars[value] = [
            instructions.read(self.f, d, address, at=at * d.itemsize) for at, d in enumerate(dtypes)
        ]

    def write_scalar(self, value: Value, address: Reg) -> None:
        for at, (part, dtype) in enumerate(zip(self.parts(value), expr.part_dtypes(value.dtype))):
            instructions.write(self.f, part, dtype, address, at=at * dtype.itemsize)

    def allocate_bytes(
        self, size: Int, op: Op, *, snug: bool = False, zeros: bool = False
    ) -> tuple[Reg, Reg]:
        f = self.f
        block = f.call(
            "ptr",
            "jl_alloc_zeros" if zeros else "jl_alloc",
            self.frame,
            size,
            f.add(f.mul(size, 2), 64) if snug else 2**62,
        )
        self.check_allocation(block, op)
        return block, f.offset(block, buffers.HEADER)

    def check_allocation(self, block: Reg, op: Op) -> None:
        with self.f.when(self.f.compare("eq", block, NULL), rarely=True):
            self.leave(Exit(op, "error"), self.literal(MemoryError))

    def allocate(self, value: Value, op: Op, at: int = 0, *, zeros: bool = False) -> Reg:
        size = self.size(product(value.shape) * value.dtype.itemsize)
        if at in op.attrs.get("stack", ()) and isinstance(size, int):
            self.arrays[value] = Buffer(pointer(ctypes.addressof(buffers.borrowed)), self.f.stack(size, 32))
        else:
            self.arrays[value] = Buffer(
                *self.allocate_bytes(size, op, snug=self.aliases.escapes(value), zeros=zeros)
            )
        return self.arrays[value].data

    def count_use(self, block: Reg, change: int) -> None:
        if block.text.startswith("%"):
            self.f.store(self.f.add(self.f.load("i64", block, buffers.USES), change), block, buffers.USES)

    def hold_gil(self) -> None:
        self.drawing.set(NULL)
        with self.f.when(self.f.nonzero(self.f.load("ptr", self.frame, buffers.THREAD))):
            self.f.call("void", "jl_hold_gil", self.frame)

    def release_gil(self) -> None:
        self.drawing.set(NULL)
        self.f.call("void", "jl_release_gil", self.frame)

    def spend(self, fuel: Int) -> None:
        self.fuel.set(self.f.sub(self.fuel.get(), fuel))

    def postpone_poll(self, fuel: Int) -> None:
        """By so much work, or with a negative amount bring it forward."""
        for variable in (self.fuel, self.granted):
            variable.set(self.f.add(variable.get(), fuel))

    def work(self) -> Int:
        """All the fuel that has been spent."""
        return self.f.sub(self.granted.get(), self.fuel.get())

    def poll(self, op: Op) -> None:
        """Once in a while, let Ctrl-C and other threads in."""
        f = self.f
        with f.when(f.compare("slt", self.fuel.get(), 0), rarely=True):
            self.granted.set(f.add(self.work(), _FUEL))
            self.fuel.set(_FUEL)
            self.drawing.set(NULL)
            self.collect_flags()
            with f.when(f.nonzero(error := f.call("ptr", "jl_poll", self.frame))):
                self.leave(Exit(op, "error"), error)

    def collect_flags(self, keep: bool = True) -> None:
        """Move the processor's floating-point flags into `flags`, or with `keep` false just clear them."""
        f, everything = self.f, reg(abi.ALL_FP_FLAGS, "i32")
        with f.when(f.nonzero(raised := f.call("i32", "fetestexcept", everything)), rarely=True):
            if keep:
                wanted = abi.ALL_FP_FLAGS - sum(abi.FP_FLAGS[kind] for kind in self.ignored)
                self.flags.set(f.binary("or", self.flags.get(), f.binary("and", raised, wanted)))
            f.call("i32", "feclearexcept", everything)

    def leave(self, way: Exit | None, result: Reg) -> None:
        if self.ignored:
            self.collect_flags()
        self.exits += [way] if way else []
        self.exit.set(len(self.exits) if way else 0)
        self.result.set(result)
        self.f.goto(self.end)

    def leave_with_values(self, op: Op, kind: str, values: Sequence[Value]) -> None:
        self.hold_gil()
        self.leave(Exit(op, kind, tuple(values), self.ignored), self.pack(self.box_all(values, last=True)))

    def literal(self, thing: Any) -> Reg:
        self.f.call("void", "Py_IncRef", constant := self.f.module.constant(thing))
        return constant

    def pack(self, items: Sequence[Reg]) -> Reg:
        return self.f.call("ptr", "jl_pack", self.f.words(items), len(items))

    def box_all(self, values: Sequence[Value], last: bool) -> list[Reg]:
        """Whole arrays come first, so that their views can name them as their base."""
        order = sorted(
            range(len(values)),
            key=lambda at: (
                values[at].is_array
                and self.buffer(access.base_of(values[at])).whole == FALSE
                or layout.is_view(values[at])
            ),
        )
        boxed = {at: self.box(values[at], last) for at in order}
        return [boxed[at] for at in range(len(values))]

    def box(self, value: Value, last: bool) -> Reg:
        """A new reference to the Python object for `value`. `last` says that no more native code will run."""
        f, descr = self.f, self.f.module.constant(value.dtype)
        if isinstance(value, Const) and not value.is_array:
            return self.literal(value.value)
        if value.is_array:
            buffer, flags = self.buffer(value), reg(0 if value.array.readonly else abi.WRITEABLE, "i32")
            shape, strides = (
                f.words([self.size(n) for n in sizes]) for sizes in (value.shape, layout.strides(value))
            )
            ndim, itemsize = reg(value.ndim, "i32"), value.dtype.itemsize
            return f.call(
                "ptr",
                "jl_box",
                buffer.block,
                buffer.data,
                buffer.whole,
                TRUE if last else FALSE,
                descr,
                itemsize,
                ndim,
                shape,
                strides,
                flags,
            )
        parts = self.parts(value)
        if isinstance(value.type, Handle):
            f.call("void", "Py_IncRef", parts[0])
            return parts[0]
        if not value.is_python:
            return f.call("ptr", "PyArray_Scalar", elements.spill(f, parts, value.dtype), descr, NULL)
        if value.dtype.kind == "b":
            return f.call("ptr", "PyBool_FromLong", f.cast("zext", parts[0], "i64"))
        return f.call(
            "ptr",
            {"i": "PyLong_FromLongLong", "f": "PyFloat_FromDouble", "c": "PyComplex_FromDoubles"}[
                value.dtype.kind
            ],
            *parts,
        )

    def build(self, shape: template.Template, values: Sequence[Value]) -> Reg:
        """A new reference to the object that a template describes, or null after an error."""
        if isinstance(shape, template.Leaf):
            return self.box(values[shape.at], last=True)
        boxed = self.box_all(values, last=True)
        result = self._assemble(shape, boxed, lambda at: self.part(values[at]))
        for item in boxed:
            self.f.call("void", "Py_DecRef", item)
        return result

    def _assemble(self, shape: template.Template, boxed: list[Reg], tag: Callable[[int], Reg]) -> Reg:
        f = self.f
        if isinstance(shape, template.Literal):
            return self.literal(shape.value)
        if isinstance(shape, template.Leaf):
            f.call("void", "Py_IncRef", boxed[shape.at])
            return boxed[shape.at]
        if isinstance(shape, template.Choice):
            chosen = f.variable("ptr", NULL)
            for number, item in enumerate(shape.items):
                with f.when(f.compare("eq", tag(shape.tag), number)):
                    chosen.set(self._assemble(item, boxed, tag))
            return chosen.get()
        packed = self.pack([self._assemble(item, boxed, tag) for item in shape.items])
        return (
            f.call("ptr", "jl_apply", f.module.constant(shape.make), self.pack([packed]))
            if shape.make
            else packed
        )

    def unbox(self, value: Value, thing: Reg, block: Reg | None = None) -> None:
        """Take `value` from a Python object of the right type. An array needs the `block` that holds it."""
        f = self.f
        if block is not None:
            strides = f.load("ptr", thing, abi.STRIDES)
            known = (
                {}
                if value.array.dense
                else {axis: f.load("i64", strides, 8 * axis) for axis in range(value.ndim)}
            )
            self.arrays[value] = Buffer(block, f.load("ptr", thing, abi.DATA), TRUE, dict(known))
        elif isinstance(value.type, Handle):
            self.scalars[value] = [thing]
        elif value.type == INT:
            self.scalars[value] = [f.call("i64", "PyLong_AsLongLong", thing)]
        elif value.is_python and value.dtype == np.bool:
            self.scalars[value] = [f.compare("eq", thing, pointer(id(True)))]
        else:
            self.read_scalar(value, f.offset(thing, abi.NUMBER))


class Slot:
    """Variables that hold a value across a jump."""

    def __init__(self, state: State, value: Value) -> None:
        self.state, self.value = state, value
        if value.is_array:
            types = ["ptr", "ptr", "i1", *["i64"] * (0 if value.array.dense else value.ndim)]
        else:
            types = (
                ["ptr", "ptr"]
                if isinstance(value.type, Handle)
                else [instructions.type_of(d) for d in expr.part_dtypes(value.dtype)]
            )
        self.variables = [state.f.variable(type) for type in types]

    def put(self, value: Value) -> None:
        """Store `value`, and count one more use of its memory."""
        state = self.state
        fields: Sequence[Int]
        if value.is_array:
            buffer = state.buffer(value)
            state.count_use(buffer.block, 1)
            strides = [] if self.value.array.dense else layout.strides(value)
            fields = [buffer.block, buffer.data, buffer.whole, *map(state.size, strides)]
        elif isinstance(value.type, Handle):
            state.count_use(state.block(value), 1)
            fields = [state.part(value), state.block(value)]
        else:
            fields = state.parts(value)
        for variable, item in zip(self.variables, fields):
            variable.set(item)

    def define(self, value: Value) -> None:
        fields = [variable.get() for variable in self.variables]
        if value.is_array:
            self.state.arrays[value] = Buffer(*fields[:3], dict(enumerate(fields[3:])))  # type: ignore[arg-type,call-arg]
        elif isinstance(value.type, Handle):
            self.state.scalars[value], self.state.handles[value] = fields[:1], fields[1]
        else:
            self.state.scalars[value] = fields
