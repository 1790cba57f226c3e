"""The tracer's state: the open graph, the running frames, and the variables in and outside of them."""

from __future__ import annotations

import ast
from collections.abc import Callable, Hashable, Iterable, MutableSet
from dataclasses import dataclass
from functools import partial
from typing import Any

from jitlens.errors import Location, NeedsConstant, Untraceable, WouldRaise
from jitlens.ir import template
from jitlens.ir.builder import Builder, bind
from jitlens.ir.graph import Const, Graph, Value
from jitlens.ir.sizes import poly
from jitlens.ops import effects, numbers
from jitlens.tracing import growing, guards, merging
from jitlens.tracing.flow import Flow
from jitlens.tracing.inputs import History, Inputs, Plan, Retrace
from jitlens.tracing.outputs import Flattener
from jitlens.tracing.values import (
    UNBOUND,
    Either,
    External,
    Frame,
    Local,
    Lost,
    Symbolic,
    is_dynamic_list,
)

Handler = Callable[["Tracer", Any], Any]
HANDLERS: dict[type[ast.AST], Handler] = {}
_SETTERS: dict[type, str] = {
    guards.Contents: "PyCell_Set",
    guards.Item: "PyDict_SetItem",
    guards.Attribute: "PyObject_SetAttr",
}
_CARRY_ALL_AFTER = 4  # retraces that each found one more variable to carry


def handles(*kinds: type[ast.AST]) -> Callable[[Handler], Handler]:
    def register(handler: Handler) -> Handler:
        HANDLERS.update(dict.fromkeys(kinds, handler))
        return handler

    return register


def _builtins_of(namespace: dict[str, Any]) -> dict[str, Any]:
    found = namespace["__builtins__"]  # in `__main__`, the module itself
    return found if isinstance(found, dict) else vars(found)


@dataclass(frozen=True)
class Place:
    """A variable that outlives the region: a global, a closure cell, an attribute or a dict entry."""

    owner: External
    name: Any
    source: guards.Source


class Tracer:
    def __init__(self, graph: Graph, args: guards.Arguments, history: History, plan: Plan, home: Any) -> None:
        self.builder = Builder(graph)
        self.inputs = Inputs(graph, args, history, plan, home)
        self.flow: Flow = Flow(self.builder, self._unassigned, lambda *args: self.lists.grow(*args))
        self.lists = growing.Lists(self.flow, plan.lists)
        self.read_ahead: dict[Hashable, Value] = {}  # the lengths and items of the user's long lists
        self.converted: dict[Hashable, Value] = {}  # see `containers.converting`
        self.section_roles: set[str] = set()  # see `sections.note_role`
        self._node: ast.AST | None = None
        self.frames: list[Frame] = []
        self.postponed: frozenset[str] = frozenset()  # locals that are only published as the region ends
        self.assigned: dict[Place, None] = {}
        self._read_unassigned: set[Hashable] = set()

    @property
    def frame(self) -> Frame:
        return self.frames[-1]

    def run(self, node: ast.expr | ast.stmt) -> Any:
        """Evaluate an expression, or execute a statement."""
        frame, outer, outer_node, self._node = self.frame, self.builder.location, self._node, node
        if not frame.trusted:
            span = node.col_offset, node.end_lineno or 0, node.end_col_offset or 0
            self.builder.location = Location(
                frame.file, node.lineno, frame.name, *span, frame.caller, outer.device, outer.group
            )
        try:
            self.inputs.plan.spend(node)
            if type(node) not in HANDLERS:
                raise Untraceable(
                    f"{_SYNTAX.get(type(node), f'`{type(node).__name__}` syntax')} runs in Python"
                )
            return HANDLERS[type(node)](self, node)
        except Untraceable as refusal:
            refusal.location = refusal.location or self.builder.location
            raise
        finally:
            self.builder.location, self._node = outer, outer_node

    @property
    def site(self) -> Hashable:
        """What is being traced, in a way that stays the same when the trace starts again."""
        return self.builder.location, self._node

    def run_all(self, statements: Iterable[ast.stmt]) -> None:
        for statement in statements:
            self.run(statement)

    def variable(self, name: str) -> Hashable:
        """The key under which the state holds what `name` means here."""
        frame: Frame | None = self.frame
        while frame is not None and name not in frame.scope.globals:
            if name in frame.cells:
                cell = frame.cells[name]()
                return Place(self.inputs.external(cell), None, guards.Contents(name, cell, None))
            if name in frame.scope.locals:
                return frame, name
            frame = frame.parent
        origin = self.frame.origin or guards.fixed("globals", self.frame.namespace)
        return self.entry(self.inputs.external(origin), name, name)

    @staticmethod
    def entry(mapping: External, key: Any, label: str) -> Place:
        return Place(mapping, key, guards.Item(label, mapping.source, key))

    def get(self, key: Hashable) -> Any:
        """The value of a variable, which may be `UNBOUND`."""
        if isinstance(key, Local):
            return self.flow.read(key)
        if key not in self.flow.state:
            self._read_unassigned.add(key)
            return self._unassigned(key)
        value = self.flow.state[key]
        if isinstance(value, Lost):
            plan, identity = self.inputs.plan, self.identity(key)
            wanted = {None: plan.carried, merging.MADE_ANEW: plan.renewed}.get(value.reason)
            if wanted is not None and identity not in wanted:
                wanted.add(identity)
                raise Retrace
            name = key.source.label if isinstance(key, Place) else identity
            raise NeedsConstant(f"`{name}` {value.reason or 'is not always assigned'}", "Give it one type.")
        return value

    def set(self, key: Hashable, value: Any) -> None:
        if isinstance(key, Local):
            return self.flow.write(key, value)
        self.flow.state[key] = value
        if isinstance(key, Place):
            self.assigned[key] = None
            if not self.is_postponed(key):
                self.publish(key, value, containers := set[Local]())
                for local in containers:
                    self.flow.freeze(local)

    def is_postponed(self, place: Place) -> bool:
        name = place.source.label
        return name in self.postponed and place.owner.source == self.frames[0].cells[name]()

    def publish(self, place: Place, value: Any, seen: MutableSet[Local]) -> None:
        """Assign to a variable outside. `seen` is as for `flatten`."""
        shape, operands = self.flatten(value, seen)
        setter = _SETTERS[type(place.source)]
        name = place.source.label if place.name is None else place.name
        bind(
            effects.PUBLISH,
            [self.inputs.handle(place.owner), *operands],
            template=shape,
            name=name,
            setter=setter,
        )

    @staticmethod
    def identity(key: Hashable) -> Hashable:
        """A key that stays the same when the trace starts again."""
        return key.source if isinstance(key, Place) else key[1] if isinstance(key, tuple) else None

    def _unassigned(self, key: Hashable) -> Any:
        carried = self.inputs.plan.carried
        if key in self._read_unassigned or self.identity(key) in carried or len(carried) > _CARRY_ALL_AFTER:
            return self.inputs.read(key.source) if isinstance(key, Place) else UNBOUND
        return Lost()

    def load(self, name: str) -> Any:
        namespace = self.frame.namespace
        if self.frame.trusted and not self._is_local(name):
            return namespace[name] if name in namespace else _builtins_of(namespace)[name]
        key = self.variable(name)
        value = self.get(key)
        if value is UNBOUND and isinstance(key, Place) and key.name is not None:
            builtins = _builtins_of(namespace)
            value = self.inputs.read(guards.Item(name, guards.fixed("builtins", builtins), name))
        if name in self.frame.scope.locals:
            message = f"cannot access local variable '{name}' where it is not associated with a value"
            return self.require_bound(value, partial(UnboundLocalError, message))
        return self.require_bound(value, partial(NameError, f"name '{name}' is not defined"))

    def _is_local(self, name: str) -> bool:
        frame: Frame | None = self.frame
        while frame is not None and name not in frame.scope.locals:
            frame = frame.parent
        return frame is not None

    @staticmethod
    def require_bound(value: Any, error: Callable[[], Exception]) -> Any:
        if value is UNBOUND:
            raise WouldRaise(error())
        if isinstance(value, Either):
            bound = {tag: option for tag, option in value.options.items() if option is not UNBOUND}
            for tag in value.options.keys() - bound.keys():
                effects.check(numbers.apply("ne", value.tag, tag), error)
                return Either(value.tag, bound) if len(bound) > 1 else bound.popitem()[1]
        return value

    def store(self, name: str, value: Any) -> None:
        if isinstance(value, Value) and not value.name and not self.frame.trusted:
            value.name = name
        self.set(self.variable(name), value)

    def new_local(self, kind: type, contents: Any) -> Local:
        local = Local(kind, self.builder.block, {self.site})
        if kind is list:
            self.lists.fill(local, contents)
        else:
            self.flow.state[local] = contents
        return local

    def known(self, value: Any) -> Any:
        """`value` as a plain number if it follows from constants alone. Otherwise it stays as it is."""
        if isinstance(value, Const):
            return value.value
        if not isinstance(value, Value) or value.is_array or value.op is None:
            return value
        if value.is_python and value.dtype.kind == "i" and poly(value).constant is not None:
            return poly(value).constant
        return effects.evaluate_constant(value)

    def size(self, value: Any, *, direct: bool = True) -> Any:
        """A number that reaches a shape or a slice bound: a constant for as long as it has not varied."""
        if isinstance(value := self.known(value), Value):
            self.inputs.specialize(value, direct=direct)
        return value

    def constant(self, value: Any, role: str) -> Any:
        """A value that has to be known when compiling, such as an axis."""
        if is_dynamic_list(value):
            raise growing.NeedsItems(f"is {role}")
        if isinstance(value, Local) and value.kind is list:
            value = self.get(value)
        if isinstance(value, External) and type(value.example) is list:
            value = tuple(self.inputs.elements(value))
        if isinstance(value, tuple):
            return tuple(self.constant(item, role) for item in value)
        if isinstance(value := self.known(value), Value):
            self.inputs.specialize(value, required=True)
        if isinstance(value, (Value, Symbolic)):
            raise NeedsConstant(f"{role} is not known until the code runs", "Use a constant, or an argument.")
        return value

    def flatten(self, value: Any, seen: Any = None) -> tuple[template.Template, list[Value]]:
        """How to make the real object. A list or dict can only be made once, so they need a set of those `seen`."""
        return Flattener(self.flow, self.inputs, seen).flatten(value)


_SYNTAX: dict[type, str] = {
    ast.ClassDef: "a class definition",
    ast.Try: "a `try` statement",
    ast.Set: "a set",
    ast.SetComp: "a set",
}
