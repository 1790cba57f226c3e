"""The text form of a graph."""

from __future__ import annotations

import json
from dataclasses import dataclass

import numpy as np

from jitlens.ir import layout
from jitlens.ir.graph import (
    CALL,
    FOR,
    FUSED,
    IF,
    JUMP,
    Array,
    Block,
    Const,
    Dim,
    Graph,
    Handle,
    Op,
    Trait,
    Type,
    Value,
)
from jitlens.ir.sizes import MAX_SIZE, poly

_PYTHON_NAMES = {"b": "bool", "i": "int", "f": "float", "c": "complex"}
_SHOWN_ATTRS = ("name", "ufunc", "axes", "keepdims", "subscripts", "ignored", "simd", "threads")


def dtype_name(dtype: np.dtype) -> str:
    return "b8" if dtype.kind == "b" else f"{dtype.kind}{dtype.itemsize * 8}"


@dataclass(frozen=True)
class Line:
    text: str
    op: Op | None


class Printer:
    """Names the values of one graph, after the user's variables where it can."""

    def __init__(self, graph: Graph) -> None:
        self._names: dict[Value, str] = {}
        self._counts: dict[str, int] = {}
        self._labels: dict[Op, str] = {}
        self._far_targets = {op.target for op in graph.walk() if op.target and _is_far(op)}
        self.lines = [Line(f"region {graph.name}({self._typed(graph.body.params)}):", None)]
        self._block(graph.body, 1)

    def name(self, value: Dim) -> str:
        if not isinstance(value, Value):
            return str(value)
        if isinstance(value, Const):
            return self._constant(value)
        if value not in self._names:
            count = self._counts[value.name] = self._counts.get(value.name, -1) + 1
            suffix = f".{count}" if count else ""
            self._names[value] = f"%{value.name}{suffix}" if value.name else f"%{count}"
        return self._names[value]

    def size(self, size: Dim) -> str:
        if isinstance(size, Value) and size.op is not None and "laid_out" in size.op.attrs:
            if size.limits is not None and size.limits[1] < MAX_SIZE:
                return f"<={size.limits[1]}"
        return self.name(size)

    def type(self, type: Type, *, with_layout: bool = False) -> str:
        """A layout lists the axes from the fastest in memory to the slowest. C order goes without saying."""
        if isinstance(type, Handle):
            return "object"
        if not isinstance(type, Array):
            return _PYTHON_NAMES[type.dtype.kind] if type.python else dtype_name(type.dtype)
        text = f"{dtype_name(type.dtype)}[{','.join(map(self.size, type.shape))}]"
        in_c_order = type.order == tuple(range(len(type.shape))) and not with_layout
        return text if in_c_order else f"{text}{{{','.join(map(str, reversed(type.order)))}}}"

    def subscript(self, op: Op) -> str:
        """What a view selects: in NumPy's notation for slices, as an index formula for the rest."""
        source, starts, links = layout.view_parts(op)
        sliced = [link[:2] for link in links] == list(enumerate(sorted({link[1] for link in links})))
        parts = []
        for source_axis, start in enumerate(starts):
            steps = [(axis, step) for axis, linked, step in links if linked == source_axis]
            if sliced and steps and len(links) == op.result.ndim:
                axis, step = steps[0]
                parts.append(self._slice(start, op.result.shape[axis], step, source.shape[source_axis]))
            else:
                terms = [f"i{axis}" if poly(s) == 1 else f"{self.name(s)}*i{axis}" for axis, s in steps]
                parts.append("+".join(terms if terms and poly(start) == 0 else [*terms, self.name(start)]))
        return f"[{', '.join(parts)}]"

    def _slice(self, start: Value, length: Dim, step: Value, size: Dim) -> str:
        end = poly(start) + poly(length) * step
        stop = "" if end == poly(size) or end == -1 else end.constant
        if stop is None:
            stop = self.name(length) if end == poly(length) else f"+{self.name(length)}"
        text = f"{'' if poly(start) == 0 else self.name(start)}:{stop}"
        return text if poly(step) == 1 else f"{text}:{self.name(step)}"

    def _constant(self, const: Const) -> str:
        if const.value is None:
            return "undefined"
        if const.is_array:
            return f"constant {self.type(const.type)}"
        if isinstance(const.type, Handle):
            return f"<{type(const.value).__name__}>"
        return repr(const.value) if const.is_python else f"{self.type(const.type)}({const.value})"

    def _typed(self, values: list[Value], with_layout: bool = False) -> str:
        return ", ".join(f"{self.name(v)}: {self.type(v.type, with_layout=with_layout)}" for v in values)

    def _outside_call(self, op: Op) -> str:
        """Each operand has the layout that the call asks for, which `layouts` sees to."""
        operands = []
        for value in op.operands[: op.attrs["laid_out"]]:
            wanted = layout.fresh(value.dtype, value.shape) if value.is_array else value.type
            operands.append(f"{self.type(wanted, with_layout=True)} {self.name(value)}")
        return f"custom_call {json.dumps(op.attrs['name'], ensure_ascii=False)}({', '.join(operands)})"

    def _block(self, block: Block, depth: int) -> None:
        for op in block.ops:
            if op.kind is JUMP and not op.operands and not _is_far(op) and len(block.ops) > 1:
                continue
            results = f"{self._typed(op.results, 'laid_out' in op.attrs)} = " if op.results else ""
            self.lines.append(Line("  " * depth + results + self._statement(op), op))
            for at, inner in enumerate(op.blocks):
                if at and len(inner.ops) == 1 and not op.results and inner.ops[0].target is op:
                    continue
                if at:
                    self.lines.append(Line("  " * depth + "else:", op))
                self._block(inner, depth + 1)

    def _statement(self, op: Op) -> str:
        if "laid_out" in op.attrs:
            return self._outside_call(op)
        operands = [self.name(v) for v in op.operands]
        shown = [(key, op.attrs[key]) for key in _SHOWN_ATTRS if op.attrs.get(key)]
        attrs = "".join(f" {k}" if v is True else f" {k}={getattr(v, '__name__', v)}" for k, v in shown)
        if op.target is not None:
            word = "continue" if op.target.kind.has(Trait.LOOP) else "break" if _is_far(op) else "yield"
            label = f" {self._labels[op.target]}" if _is_far(op) else ""
            return f"{word}{label} {', '.join(operands)}".rstrip()
        if op.results and layout.is_view(op.result):
            return f"view {operands[0]}{self.subscript(op)}"
        if "source" in op.attrs and "target" in op.attrs:
            return f"{op.kind.name} {operands[0]} from {op.attrs['source']} to {op.attrs['target']}"
        if op.kind.name == "partition":
            return f"partition {op.attrs['device']} {op.attrs['kind']}:"
        if not op.blocks:
            return f"{op.kind.name} {', '.join(operands)}".rstrip() + attrs
        head = op.kind.name
        if op in self._far_targets:
            head += " " + self._labels.setdefault(op, f"@{len(self._labels)}")
        if op.kind is IF:
            head += f" {operands[0]}"
        elif op.kind is FOR:
            head += f" {self.name(op.body.params[0])} in range({', '.join(operands[:3])}){attrs}"
        elif op.kind in (CALL, FUSED):
            head += attrs
        if op.kind.has(Trait.LOOP) and op.carried:
            pairs = zip(op.carried, operands[op.first_carried :])
            head += f" carry({', '.join(f'{self._typed([v])} = {first}' for v, first in pairs)})"
        return head + ":"


def _is_far(jump: Op) -> bool:
    return jump.parent is None or jump.parent.owner is not jump.target


def to_text(graph: Graph) -> str:
    """The graph as text, with the user's line number wherever it changes."""
    rows, last = [], None
    for line in Printer(graph).lines:
        number = line.op.location.line if line.op and line.op.kind is not JUMP else last
        rows.append(line.text if number == last else f"{line.text:<72}  # line {number}")
        last = number
    return "\n".join(rows) + "\n"
