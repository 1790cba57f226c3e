"""Assignments to variables outside a region. Only the latest value becomes an object, as the region ends."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from typing import Any

from jitlens.cpu import abi
from jitlens.cpu.llvm import NULL, Reg, Variable
from jitlens.cpu.state import Slot, State, has_block
from jitlens.ir.graph import Const, Op, Value
from jitlens.ir.template import Leaf


@dataclass
class _Variable:
    latest: Variable  # which of the assignments ran last
    assignments: list[tuple[Op, dict[Value, Slot]]] = field(default_factory=list)
    held: list[Variable] = field(default_factory=list)  # the blocks that its value keeps in use


class Assignments:
    def __init__(self, state: State) -> None:
        self.state, self.f = state, state.f
        self._variables: dict[Any, _Variable] = {}
        self._boxed: dict[Value, Variable] = {}

    def note(self, op: Op) -> None:
        state, f, owner = self.state, self.f, op.operands[0]
        key = id(owner.value) if isinstance(owner, Const) else owner, op.attrs["name"]
        if key not in self._variables:
            with f.prologue():
                self._variables[key] = _Variable(f.variable("i64", -1))
        variable = self._variables[key]
        values = [v for v in op.operands[1:] if not isinstance(v, Const)]
        sizes = [n for v in values for n in v.shape if isinstance(n, Value)]
        slots = {value: Slot(state, value) for value in (*sizes, *values)}
        for value, slot in slots.items():
            slot.put(value)
        blocks = [state.block(v) for v in slots if has_block(v)]
        with f.prologue():
            variable.held += [f.variable("ptr", NULL) for _ in blocks[len(variable.held) :]]
        for at, held in enumerate(variable.held):
            with f.when(f.nonzero(previous := held.get())):
                state.count_use(previous, -1)
            held.set(blocks[at] if at < len(blocks) else NULL)
        variable.latest.set(len(variable.assignments))
        variable.assignments.append((op, slots))

    def commit(self) -> None:
        """This runs at the end, whichever way the region was left."""
        f = self.f
        for variable in self._variables.values():
            for number, (op, slots) in enumerate(variable.assignments):
                with f.statement(), f.when(f.compare("eq", variable.latest.get(), number)):
                    self._assign(op, slots)

    def _assign(self, op: Op, slots: dict[Value, Slot]) -> None:
        state, f = self.state, self.f
        stored: dict[Any, Value] = {}
        for value, slot in slots.items():
            shape = tuple(stored.get(n, n) for n in value.shape)
            stored[value] = Value(replace(value.array, shape=shape) if value.is_array else value.type)
            slot.define(stored[value])
        values = [stored.get(v, v) for v in op.operands[1:]]
        if isinstance(op.attrs["template"], Leaf) and values[0].is_array and len(slots) == 1:
            thing = self._box_once(op.operands[1], values[0])
        else:
            thing = state.build(op.attrs["template"], values)
        with f.when(f.nonzero(thing)):
            name = [] if op.attrs["setter"] == "PyCell_Set" else [f.module.constant(op.attrs["name"])]
            f.call("i32", op.attrs["setter"], state.part(op.operands[0]), *name, thing)
            f.call("void", "Py_DecRef", thing)

    def _box_once(self, original: Value, array: Value) -> Reg:
        """After `b = c = a[1:]` both names hold one object. An earlier variable keeps that object alive."""
        f = self.f
        if original not in self._boxed:
            with f.prologue():
                self._boxed[original] = f.variable("ptr", NULL)
        boxed, done = self._boxed[original], f.label("boxed")
        with f.when(f.nonzero(earlier := boxed.get())):
            with f.when(f.compare("eq", f.load("ptr", earlier, abi.DATA), self.state.data(array))):
                f.call("void", "Py_IncRef", earlier)
                f.goto(done)
        boxed.set(self.state.box(array, last=True))
        f.start(done)
        return boxed.get()
