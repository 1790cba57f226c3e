"""A graph in Graphviz's DOT language, drawn for people: data flows down, and blocks are boxes."""

from __future__ import annotations

import zlib
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass

from jitlens.ir import layout
from jitlens.ir.graph import (
    CALL,
    FOR,
    FUSED,
    IF,
    RETURN,
    SCOPE,
    Block,
    Const,
    Graph,
    Handle,
    Op,
    Trait,
    Value,
    free_values,
)
from jitlens.ir.printer import Printer
from jitlens.ops import effects, memory
from jitlens.records import work
from jitlens.tracing.regions import RESULT

_BOOKKEEPING = (effects.CHECK, effects.EXPECT, effects.FREE, effects.ERRSTATE)
_LONGEST_LABEL, _LONGEST_FORMULA = 44, 14
_SECTIONS, _OPS_IN_SECTION, _INPUTS_OF_GROUP = 12, 80, 12  # at most
_SIGNS = {"py.add": "+", "py.sub": "-", "py.mul": "*", "py.truediv": "/", "py.floordiv": "//"}
# The fill and the outline of each kind of node and group. The kind is also its class in an SVG.
COLOURS = {
    "input": ("#ffffff", "#57606a"),
    "output": ("#e6e9ed", "#57606a"),
    "elementwise": ("#e3eefc", "#3b7dd8"),
    "reduction": ("#f0e7fb", "#8957d5"),
    "write": ("#fdebd9", "#d0731a"),
    "library": ("#fbe5ee", "#c9487e"),
    "view": ("#f6f8fa", "#a5aeb8"),
    "scalar": ("#f6f8fa", "#a5aeb8"),
    "kernel": ("#e9f7ef", "#1f9254"),
    "control": ("#ffffff00", "#7d8791"),
}
_PREAMBLE = """digraph jitlens {
graph [fontname=Helvetica fontsize=11 fontcolor="#24292f" nodesep=0.14 ranksep=0.2 pad=0.1 labeljust=l]
node [fontname=Helvetica fontsize=12 fontcolor="#24292f" shape=box height=0.28 width=0.4 margin="0.07,0.03"]
edge [fontname=Helvetica fontsize=9 fontcolor="#57606a" color="#8c959f" arrowsize=0.55]"""


def line_class(file: str, line: int) -> str:
    """The class that marks everything that comes from one line of source."""
    return f"line-{zlib.crc32(file.encode(errors='replace')):x}-{line}"


def link_classes(ops: Iterable[Op]) -> str:
    """The classes of the lines of these ops. A click on a call of a helper finds them too, by a `via-` class."""
    places = dict.fromkeys(op.location for op in ops if op.target is None)
    own = (line_class(where.file, where.line) for where in places)
    calls = (f"via-{line_class(call.file, call.line)}" for where in places for call in work.callers(where))
    return " ".join(dict.fromkeys([*own, *calls]))


@dataclass(frozen=True)
class Mark:
    """How an op stands out: by a class and a colour, and in words for those who cannot see that."""

    name: str
    colours: tuple[str, str]  # fill and outline
    before: str = ""
    after: str = ""


Marker = Callable[[Sequence[Op]], Mark | None]  # gets an op, or all that a closed group holds


def _quoted(text: str) -> str:
    visible = "".join(c if c.isprintable() or c == "\n" else " " for c in text)
    for special, escaped in (("\\", "\\\\"), ('"', '\\"'), ("&", "&amp;"), ("\n", "\\n")):
        visible = visible.replace(special, escaped)
    return f'"{visible}"'


def _short(text: str) -> str:
    return text if len(text) <= _LONGEST_LABEL else text[: _LONGEST_LABEL - 1] + "…"


def _kind(op: Op) -> str:
    if op.kind.has(Trait.WRITES):
        return "write"
    if op.kind.has(Trait.VIEW):
        return "view"
    if op.kind.has(Trait.REDUCTION):
        return "reduction"
    if not any(value.is_array for value in op.results) and "function" not in op.attrs:
        return "scalar"
    return "elementwise" if op.kind.has(Trait.ELEMENTWISE | Trait.SHAPED) else "library"


def _storage(value: Value) -> Value:
    while value.op is not None and value.op.kind.has(Trait.VIEW):
        value = value.op.operands[0]
    return value


def _shown_ops(graph: Graph, wanted: Collection[int]) -> set[Op]:
    """Everything but checks, and the arithmetic that serves only checks, sizes and slice bounds."""
    shown: set[Op] = set()
    needed: set[Value] = set()
    for op in reversed(list(graph.walk())):
        is_minor = op.results and not op.blocks and not op.kind.has(Trait.EFFECT)
        is_minor = is_minor and _kind(op) in ("scalar", "view")
        if (
            op.uid in wanted
            or op.kind not in _BOOKKEEPING
            and not (is_minor and needed.isdisjoint(op.results))
        ):
            shown.add(op)
            needed.update(_data(op))
    return shown


def _data(op: Op) -> list[Value]:
    """The operands that are drawn as edges. What is written to is named in the label."""
    if op.kind.has(Trait.WRITES):
        return [_storage(op.operands[0]), *op.operands[1:]]
    if op.kind is effects.PUBLISH:
        return op.operands[1:]
    return op.operands[:1] if op.kind.has(Trait.VIEW) else op.operands


def _closed_groups(graph: Graph, shown: set[Op], limit: int | None) -> set[Op]:
    """Kernels close first, then other groups from the inside out, until few enough nodes are left."""
    groups = [op for op in graph.walk() if op.blocks and op.kind is not SCOPE]
    depth = {op: sum(1 for _ in op.ancestors()) for op in groups}

    def count(block: Block, closed: set[Op]) -> int:
        visible = [op for op in block.ops if op in shown and op.target is None]
        return len(visible) + sum(count(b, closed) for op in visible if op not in closed for b in op.blocks)

    kernels = {op for op in groups if op.kind is FUSED}
    choices = [set(), kernels]
    choices += (kernels | {op for op in groups if depth[op] >= d} for d in sorted({*depth.values()})[::-1])
    return next((c for c in choices if limit is None or count(graph.body, c) <= limit), choices[-1])


@dataclass(frozen=True)
class Look:
    limit: int | None = (
        None  # groups close, and long blocks fold into sections, to keep to about this many nodes
    )
    toggled: Collection[str] = ()  # the groups and sections that are drawn the other way
    marker: Marker = lambda ops: None
    wanted: Collection[int] = ()  # by `uid`, the ops that are drawn even if they are minor


@dataclass(frozen=True)
class _Edge:
    tail: str
    head: str
    style: str = ""


class _Drawing:
    def __init__(self, graph: Graph, prefix: str, look: Look) -> None:
        self.printer, self.prefix, self.look, self.limit = Printer(graph), prefix, look, look.limit
        self.shown = _shown_ops(graph, look.wanted)
        self.positions = {op: str(at) for at, op in enumerate(graph.walk())}
        self.closed = _closed_groups(graph, self.shown, look.limit)
        self.closed ^= {op for op, at in self.positions.items() if at in look.toggled and op.blocks}
        self.rows: list[str] = []
        self.inputs: list[str] = []
        self.edges: dict[_Edge, Value] = {}
        self.drawn: set[Value] = set()  # the values that have an edge
        self.nodes: dict[Value, str] = {}  # where each value comes from
        self.writers: dict[Value, str] = {}  # the last write to each storage
        self.formulas: dict[Value, str] = {}  # scalars that are spelled out in labels, such as `2*dx`
        self.jumps: dict[Op, list[Op]] = {}
        self.count = self.left_out = 0
        self._block(graph.body)
        if self.left_out:
            self._node(f"… and {self.left_out:,} more ops", "output")
        siblings: dict[
            Value, list[str]
        ] = {}  # views of one array make a row, which keeps a kernel below them
        for op in graph.body.ops:
            if op.kind.has(Trait.VIEW) and op.result in self.nodes:
                siblings.setdefault(op.operands[0], []).append(self.nodes[op.result])
        self.rows += (f"{{rank=same {' '.join(row)}}}" for row in siblings.values() if len(row) > 1)
        labelled: set[str] = set()
        for edge, value in self.edges.items():
            shape = self.printer.type(value.type).replace("%", "") if value.is_array else ""
            label = f" label={_quoted(' ' + shape)}" if shape and self._is_news(value) else ""
            self.rows.append(
                f"{edge.tail} -> {edge.head} [{edge.style}{label * (edge.tail not in labelled)}]"
            )
            labelled.add(edge.tail)

    @staticmethod
    def _is_news(value: Value) -> bool:
        """A type is written where it arises or leaves a kernel, and not again along a chain."""
        op = value.op
        if op is None or not op.kind.has(Trait.ELEMENTWISE):
            return True
        return not any((v.shape, v.dtype) == (value.shape, value.dtype) for v in op.operands)

    def _name(self, value: Value) -> str:
        return value.name or self.printer.name(value).lstrip("%")

    def _attributes(self, label: str, kind: str, ops: Sequence[Op], group: str, is_open: bool = False) -> str:
        """`ops` are those that the node or box stands for. An open box is marked by its own op alone."""
        mark = self.look.marker(ops[:1] if is_open else ops) if ops else None
        fill, outline = mark.colours if mark else COLOURS[kind]
        if is_open and mark:
            fill = COLOURS["control"][0]
        linked = link_classes(ops[:1] if is_open and kind != "kernel" else ops)
        classes = " ".join(
            filter(None, [kind, mark.name if mark else "", linked, group and f"group-{group}"])
        )
        tip = f"line {ops[0].location.line}: {ops[0].location.text}" if ops else " "
        if mark:
            label = (
                mark.before + label + (" · " if is_open else "\n") * bool(label and mark.after) + mark.after
            )
        return f'label={_quoted(label)} class="{classes}" fillcolor="{fill}" color="{outline}" tooltip={_quoted(tip)}'

    def _node(self, label: str, kind: str, ops: Sequence[Op] = (), group: str = "") -> str:
        self.count += 1
        name = f"{self.prefix}n{self.count}"
        style = "filled" if kind in ("input", "output") else "filled,rounded"
        rows = self.inputs if kind == "input" else self.rows
        rows.append(f'{name} [{self._attributes(label, kind, ops, group)} style="{style}"]')
        return name

    def _is_folded(self, value: Value) -> bool:
        """Constants, counters and scalar inputs would cross the whole picture, so labels name them."""
        return isinstance(value, Const) or (
            value.op is None and not value.is_array and value not in self.nodes
        )

    def _connect(self, values: Iterable[Value], head: str, style: str = "") -> None:
        for value in values:
            if value not in self.nodes and value.is_array and value.block and value.block.owner is None:
                self.nodes[value] = self._node(_short(self._name(value)), "input")
            if (tail := self.writers.get(value) or self.nodes.get(value, head)) != head:
                self.edges.setdefault(_Edge(tail, head, style), value)
                self.drawn.add(value)

    def _operand(self, value: Value) -> str:
        if isinstance(value, Const) and isinstance(value.value, (float, complex)):
            return f"{value.value:.4g}"
        return self._name(value) if self._is_folded(value) else self.formulas.get(value, "·")

    def _formula(self, op: Op) -> str | None:
        if _kind(op) != "scalar" or not op.results or op.result.name:
            return None
        parts = [self._operand(value) for value in op.operands]
        if op.kind in (memory.INDEX, memory.CAST) or op.kind.name in ("py.float", "py.bool"):
            return None if parts[0] == "·" else parts[0]
        if op.kind.name not in _SIGNS or "·" in parts:
            return None
        text = _SIGNS[op.kind.name].join(f"({p})" if set(p[1:]) & set("+-*/") else p for p in parts)
        return text if len(text) <= _LONGEST_FORMULA else None

    def _place(self, value: Value) -> str:
        if value.op is None or not layout.is_view(value):
            return value.name
        subscript = self.printer.subscript(value.op).replace("%", "")
        return self._place(value.op.operands[0]) + subscript * bool(subscript.strip("[:, ]"))

    def _label(self, op: Op) -> str:
        if op.kind is effects.PUBLISH:
            return "result" if op.attrs["name"] == RESULT else str(op.attrs["name"])
        if op.results and layout.is_view(op.result):
            return self.printer.subscript(op).replace("%", "")
        if op.kind in (memory.LOAD, memory.STORE):
            index = ", ".join(map(self._operand, op.operands[1 + (op.kind is memory.STORE) :]))
            stored = f" = {self._operand(op.operands[1])}" if op.kind is memory.STORE else ""
            return f"{self._place(op.operands[0])}[{index}]{stored}"
        name, operands = op.kind.name.removeprefix("py."), _data(op)
        if op.kind.has(Trait.WRITES):
            name, operands = f"{name} {self._place(op.operands[0])}".rstrip(), operands[1:]
        elif "ufunc" in op.attrs:
            name = f"{name} {op.attrs['ufunc'].__name__}"
        name = str(op.attrs.get("name", name))
        if detail := op.attrs.get("subscripts") or op.attrs.get("axes"):
            return f"{name} {detail if isinstance(detail, str) else 'axis ' + ','.join(map(str, detail))}"
        parts = [self._operand(v) for v in operands if not isinstance(v.type, Handle)]
        return f"{name}({', '.join(parts)})" if set(parts) - {"·"} and op.kind is not RETURN else name

    def _title(self, op: Op) -> str:
        if op.kind is FUSED:
            return " · ".join(["kernel", *(key for key in ("simd", "threads") if op.attrs.get(key))])
        if op.kind is FOR:
            bounds = [self._name(v) if v.name else self._operand(v) for v in op.operands[:3]]
            bounds = bounds if bounds[2] != "1" else bounds[bounds[0] == "0" : 2]
            return _short(f"for {op.body.params[0].name or 'i'} in range({', '.join(bounds)})")
        return f"{op.attrs['name']}()" if op.kind is CALL else op.kind.name

    def _block(self, block: Block) -> None:
        ops = [op for op in block.ops if op in self.shown]
        self._run(ops[:-1], self.limit)
        self._run(ops[-1:], None)

    def _run(self, ops: list[Op], most: int | None) -> None:
        if most is not None and len(ops) > most:
            length = -(-len(ops) // _SECTIONS)
            for start in range(0, len(ops), length):
                self._section(ops[start : start + length])
            return
        for op in ops:
            if self.limit is not None and self.count >= 2 * self.limit:
                self.left_out += sum(inner in self.shown and inner.target is None for inner in op.walk())
            elif op.target is not None:
                self.jumps.setdefault(op.target, []).append(op)
                if op.target is not op.parent.owner and not op.target.kind.has(Trait.LOOP):  # type: ignore[union-attr]
                    self._node("break", "scalar")
            elif op in self.closed:
                kind = "kernel" if op.kind is FUSED else "control"
                self._closed([op], self._title(op), kind, self.positions[op])
            elif op.blocks:
                self._open_group(op)
            elif op.results or op.kind.has(Trait.EFFECT | Trait.WRITES) or op.uid in self.look.wanted:
                self._op(op)

    def _section(self, ops: list[Op]) -> None:
        group, first, last = (
            f"{self.positions[ops[0]]}x{len(ops)}",
            ops[0].location.line,
            ops[-1].location.line,
        )
        title = f"lines {first}–{last}" if first < last else f"line {first}"
        if group not in self.look.toggled:
            return self._closed(ops, title, "control", group)
        self._begin(title, "control", (), group)
        self._run(ops, _OPS_IN_SECTION)
        self.rows.append("}")

    def _op(self, op: Op) -> None:
        if op.kind is RETURN and all(isinstance(value, Const) for value in op.operands):
            return
        if op.kind is effects.PUBLISH and not any(
            v.is_array or v.name != op.attrs["name"] for v in _data(op)
        ):
            return  # the node that computes the number has its name already
        if op.uid not in self.look.wanted and (formula := self._formula(op)) is not None:
            self.formulas[op.result] = formula
            return
        kind = "output" if op.kind is effects.PUBLISH or op.kind.has(Trait.TERMINATOR) else _kind(op)
        named = op.results and op.results[-1].name and kind != "view"
        label = _short(self._label(op))
        if named:  # a narrow picture fits beside another
            name = _short(op.results[-1].name)
            label = f"{name} = {label}" if len(name + label) <= _LONGEST_FORMULA else f"{name} =\n{label}"
        node = self._node(label, kind, [op])
        if kind == "write":
            is_loose = not any(value in self.nodes or value.is_array for value in _data(op)[1:])
            is_named = _storage(op.operands[0]) in self.drawn and self._place(op.operands[0])[:1].isalpha()
            if is_loose or not is_named:
                self._connect(_data(op)[:1], node, "style=dashed")  # otherwise the label is enough
            self._connect(_data(op)[1:], node)
            self.writers[_storage(op.operands[0])] = node
        else:
            self._connect(_data(op), node)
        self.nodes.update(dict.fromkeys(op.results, node))

    def _closed(self, ops: list[Op], title: str, kind: str, group: str) -> None:
        inside = [inner for op in ops for inner in op.walk() if inner in self.shown and inner.target is None]
        count = sum(not inner.blocks for inner in inside)
        node = self._node(f"▸ {title}\n{count:,} ops", kind, inside, group)
        self.nodes.update((value, node) for op in ops for value in op.results)
        used = dict.fromkeys(value for op in ops for value in free_values(op))
        inputs = [value for value in used if value.is_array and value not in self.nodes]
        left_out = set(inputs[_INPUTS_OF_GROUP:])
        self._connect((value for value in used if value not in left_out), node)
        written = [_storage(inner.operands[0]) for inner in inside if inner.kind.has(Trait.WRITES)]
        self.writers.update(dict.fromkeys(written, node))

    def _begin(self, title: str, kind: str, ops: Sequence[Op], group: str) -> None:
        style = "filled,rounded" if kind == "kernel" else "filled,rounded,dashed"
        self.rows.append(f"subgraph cluster_{self.prefix}{len(self.rows)} {{")
        self.rows.append(f'graph [{self._attributes(title, kind, ops, group, is_open=True)} style="{style}"]')

    def _open_group(self, op: Op) -> None:
        if op.kind is SCOPE:
            self._block(op.body)
        elif op.kind is IF:
            self._branches(op)
        else:
            inside = list(op.walk()) if op.kind is FUSED else [op]
            self._begin(
                self._title(op), "kernel" if op.kind is FUSED else "control", inside, self.positions[op]
            )
            if op.kind.has(Trait.LOOP):
                self._loop(op)
            else:
                self._block(op.body)
            self.rows.append("}")
        for at, result in enumerate(op.results):
            given = op.carried[at : at + 1] if op.kind is FOR else []
            given = given or [jump.operands[at] for jump in self.jumps.get(op, ())]
            sources = {self.nodes[value] for value in given if value in self.nodes}
            if len(sources) > 1:
                self.nodes[result] = self._node(result.name or "either", "scalar", [op])
                self._connect(given, self.nodes[result])
            elif sources:
                self.nodes[result] = sources.pop()

    def _branches(self, op: Op) -> None:
        self._begin("", "control", [op], self.positions[op])
        test = self._operand(op.operands[0])
        node = self._node("if" if test == "·" else f"if {test}", "scalar", [op])
        self._connect(op.operands, node)
        before = self.writers
        written: dict[Value, str] = {}
        for title, block in zip(("then", "else"), op.blocks):
            self._begin(title, "control", [op], self.positions[op])
            self.writers, count = dict(before), len(self.rows)
            self._block(block)
            written |= dict(self.writers.items() - before.items())
            if first := next((row for row in self.rows[count:] if row.startswith(f"{self.prefix}n")), None):
                self.edges[_Edge(node, first.split()[0], "style=dotted")] = op.operands[0]
            self.rows.append("}")
        self.writers = before | written
        self.rows.append("}")

    def _loop(self, op: Op) -> None:
        named: dict[str, str] = {}  # a variable that changes its type is carried as several values
        for param, first in zip(op.carried, op.operands[op.first_carried :]):
            name = self._name(param)
            named[name] = self.nodes[param] = named.get(name) or self._node(name, "scalar", [op])
            self._connect([first], named[name])
        self._block(op.body)
        for jump in self.jumps.get(op, ()):
            for param, value in zip(op.carried, jump.operands):
                self._connect([value], self.nodes[param], "style=dashed constraint=false")


def to_dot(graphs: Sequence[Graph], look: Look = Look()) -> str:  # noqa: B008  (it is frozen)
    """One picture of the graphs."""
    rows = [_PREAMBLE]
    for at, graph in enumerate(graphs):
        drawing = _Drawing(graph, f"g{at}", look)
        rows += drawing.inputs + drawing.rows
    return "\n".join([*rows, "}\n"])
