"""A *piece* is a run of ops that one device does without the others. This makes it a graph of its own."""

from __future__ import annotations

from collections.abc import Callable, Container, Iterable, Mapping
from functools import cached_property
from typing import Any

from jitlens.ir import template
from jitlens.ir.alias import Aliases, is_borrowed, storage
from jitlens.ir.graph import (
    FUSED,
    HANDLE,
    INT,
    JUMP,
    RETURN,
    Const,
    Graph,
    Op,
    Trait,
    Value,
    copy_op,
    copy_values,
)
from jitlens.ops import effects, executor
from jitlens.placement import kinds
from jitlens.placement.devices import HOST, named

_SIZE_ARITHMETIC = ("py.add", "py.sub", "py.mul", "py.neg")


def _is_remade(value: Value) -> bool:
    """Kernels were fused on what their views and sizes are made of, so each piece has to see that too."""
    op = value.op
    if op is None:
        return False
    is_size = op.kind.name in _SIZE_ARITHMETIC and value.type == INT
    return is_size or op.kind.has(Trait.VIEW)


def _tuple_of(first: Any, count: int) -> template.Group:
    return template.Group((template.Literal(first), *map(template.Leaf, range(count))))


class Piece:
    """Its function takes `inputs`, and a dict for its assignments to outside variables if it `publishes`.

    It gives the op of the region by which it was left, or None, followed by that op's operands or by `outputs`.
    """

    def __init__(
        self, region: Graph, device: str, ops: list[Op], ignored: tuple[str, ...], options: Mapping[str, Any]
    ) -> None:
        self.region, self.device, self.ops, self.ignored, self.options = region, device, ops, ignored, options
        self.inside = [inner for op in ops for inner in op.walk()]
        self._defined = {value for op in self.inside for value in op.defined()}
        self.inputs: list[Value] = []
        self.outputs: list[Value] = []
        self._remade: list[Op] = []
        # One call is made as it stands, with no graph. Only then can its operands be on two devices.
        is_one_call = len(ops) == 1 and kinds.is_call(ops[0]) and not ops[0].attrs.get("aliases")
        self.call = ops[0] if is_one_call else None
        self._find_inputs()
        enclosed = set(self.inside)
        self.exits = [
            op for op in self.inside if op.kind is RETURN or op.kind is JUMP and op.target not in enclosed
        ]
        self.publishes = [op for op in self.inside if op.kind is effects.PUBLISH]

    def _find_inputs(self) -> None:
        seen = set(self._defined)
        used = [value for op in self.inside if op.kind is not effects.FREE for value in op.uses()]
        pending = [(value, False) for value in reversed(used)]
        while pending:
            value, ready = pending.pop()
            if ready and value.op is not None:
                self._remade.append(value.op)
            elif value not in seen and not isinstance(value, Const):
                seen.add(value)
                if self.call is None and value.op is not None and _is_remade(value):
                    pending += [(value, True), *((v, False) for v in value.op.uses())]
                else:
                    self.inputs.append(value)
                    pending += [(n, False) for n in value.shape if isinstance(n, Value)]

    def export(self, needed: Container[Value]) -> None:
        self.outputs = [value for op in self.ops for value in op.results if value in needed]

    def analyse(self, aliases: Aliases) -> None:
        """Find which inputs it reads, on which device, and which of them it may write."""
        self._overlaps = {
            (i, j)
            for i, a in enumerate(self.inputs)
            for j, b in enumerate(self.inputs)
            if i != j and a.is_array and b.is_array and aliases.may_alias(a, b)
        }
        self.reads: dict[tuple[Value, str], Op] = {}  # with the first op that does
        for op in self.inside:
            looks = not (
                op.kind in (effects.FREE, effects.PUBLISH) or op.kind.has(Trait.VIEW) or op in self.exits
            )
            for values, device in (kinds.data_operands(op), self.device), (kinds.host_operands(op), HOST):
                for value in () if not looks else values if self.call else map(viewed, values):
                    if value not in self._defined and not isinstance(value, Const):
                        self.reads.setdefault((value, device), op)
        self.writes: list[Value] = []
        if any(op.kind.has(Trait.WRITES) for op in self.inside):
            own = Aliases(self.graph)
            self.writes = [v for v, p in zip(self.inputs, self.graph.body.params) if own.is_written(p)]

    @cached_property
    def graph(self) -> Graph:
        graph = Graph(self.region.name, self.region.location)
        graph.overlaps = self._overlaps
        mapping: dict[Value, Value] = {}
        for param in copy_values(self.inputs, mapping):
            graph.body.add_param(param)
        assigned = graph.body.add_param(Value(HANDLE, "assigned")) if self.publishes else None
        ops = [Op(effects.ERRSTATE, attrs={"ignored": self.ignored})] if self.ignored else []
        ops += [copy_op(op, mapping, {}) for op in self._remade]
        for value in self.inputs:  # only now do all of their sizes have a counterpart
            sizes: dict[Value, Value] = {n: mapping.get(n, n) for n in value.shape if isinstance(n, Value)}
            mapping[value].type = copy_values([value], sizes)[0].type
        targets: dict[Op, Op] = {}
        ops += [copy_op(op, mapping, targets) for op in self.ops]
        results = [mapping[value] for value in self.outputs]
        ending = Op(RETURN, results, (), {"template": _tuple_of(None, len(results))}, self.ops[-1].location)
        graph.body.set_ops([*ops, ending])
        for op in self.exits:
            targets[op].kind, targets[op].target = RETURN, None
            targets[op].attrs = {"template": _tuple_of(op, len(op.operands))}
        for op in self.publishes:
            assert assigned is not None
            targets[op].operands.insert(0, assigned)
            targets[op].attrs |= {"template": _tuple_of(op, len(op.operands)), "setter": "PyDict_SetItem"}
            targets[op].attrs["name"] = variable_of(op)
        leaving = {storage(v) for op in graph.walk() if op.kind is RETURN for v in op.operands}
        own = {mapping[value] for value in self._defined}
        for op in graph.walk():
            if op.kind is effects.FREE:
                op.operands = [v for v in op.operands if v in own]
            elif "stack" in op.attrs:
                op.attrs["stack"] = tuple(at for at in op.attrs["stack"] if op.results[at] not in leaving)
        return graph

    @cached_property
    def function(self) -> Callable[..., Any]:
        bind_calls(self.graph.walk(), self.device)
        return named(self.device).compile(self.graph, self.options)

    @cached_property
    def on_host_instead(self) -> Callable[..., Any]:
        """For the inputs that its device turns down."""
        bind_calls((graph := self.graph.copy()).walk(), HOST)
        return executor.as_function(graph)


def bind_calls(ops: Iterable[Op], device: str) -> None:
    for op in ops:
        if on_device := op.attrs.get("on_device"):
            op.attrs["function"] = on_device(named(device))


def viewed(value: Value) -> Value:
    while value.op is not None and value.op.kind.has(Trait.VIEW):
        value = value.op.operands[0]
    return value


def is_new(value: Value) -> bool:
    """Whether an array surely has memory of its own."""
    op = value.op
    return op is not None and not is_borrowed(value) and (op.kind is FUSED or not op.blocks)


def variable_of(publish: Op) -> str:
    owner = publish.operands[0]
    return f"{publish.attrs['name']}@{id(owner.value) if isinstance(owner, Const) else owner.id}"
