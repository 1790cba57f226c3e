"""Turns the objects that traced code reads into graph inputs and guards, and decides what to specialize on."""

from __future__ import annotations

import enum
import itertools
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field, replace
from types import BuiltinFunctionType, FunctionType, ModuleType
from typing import Any

import numpy as np

from jitlens.errors import InvalidArgumentError, Untraceable, WouldRaise
from jitlens.ir import layout
from jitlens.ir.alias import Aliases
from jitlens.ir.builder import NUMERIC, as_value, handle, scalar_type
from jitlens.ir.graph import FOR, HANDLE, INT, Const, Graph, Trait, Type, Value
from jitlens.ir.sizes import INT64_MAX, INT64_MIN, MAX_SIZE
from jitlens.placement import devices
from jitlens.tracing import guards, rules, source
from jitlens.tracing.guards import Source
from jitlens.tracing.values import External, retuple

MAX_ITEMS = 256  # of a tuple, list or dict whose items become separate inputs
_ASSUMED_LENGTH = (
    8  # a dynamic axis is first taken to be this long at least, which proves most stencils in bounds
)
_SHORT_AXIS = 4
_LONG_LIST = 32
_FREE_STEPS, _STEPS_PER_NODE = 40_000, 100
_BY_IDENTITY = (
    type,
    ModuleType,
    np.ufunc,
    enum.Enum,
    type(None),
    type(...),
    type(np.sum),
    type(np.mgrid),
    type(np.ogrid),
    type(np.r_),
    type(np.c_),
)


Reader = Callable[["Inputs", External], Any]
_readers: dict[tuple[str, str], Reader] = {}


def reads(package: str, *names: str) -> Callable[[Reader], Reader]:
    """Register what makes a `Wrapper` for the objects of some classes. They go by name, to spare an import."""

    def register(reader: Reader) -> Reader:
        _readers.update({(package, name): reader for name in names})
        return reader

    return register


def reader_of(kind: type) -> Reader | None:
    return _readers.get((str(kind.__module__).partition(".")[0], kind.__name__))


class Retrace(Exception):
    """Trace again, because the `Plan` has changed."""


@dataclass
class History:
    """The sizes that the earlier traces of a region saw."""

    sizes: dict[Source, dict[int, int]] = field(default_factory=dict)
    trace: int = 0
    size_changes: int = 0

    def note(self, where: Source, size: int) -> Hashable | None:
        """Record a size. If it has varied, give a key that it shares with the sizes that always equalled it."""
        seen = self.sizes.setdefault(where, {})
        seen[self.trace] = size
        varies = len(set(seen.values())) > 1 or (self.is_general and size > _SHORT_AXIS)
        return tuple(seen.items()) if varies else None

    @property
    def is_general(self) -> bool:
        """After a second change of size nothing more is assumed, so that there is no third."""
        return self.size_changes >= 2


@dataclass
class Plan:
    """What the attempts at one trace have learned."""

    constants: set[Source] = field(default_factory=set)  # numbers to compile in
    carried: set[Hashable] = field(default_factory=set)  # variables to carry past joins
    renewed: set[Hashable] = field(
        default_factory=set
    )  # variables that take a new container to the next trip
    lists: dict[Hashable, Any] = field(default_factory=dict)  # the form of the items of each growing list
    may_unroll: bool = False  # whether a list grows in a loop that is short enough to unroll instead
    unrolls: bool = False
    steps: int = 0
    nodes: set[object] = field(default_factory=set)

    def learn(self, sites: set[Hashable], form: Any) -> bool:
        """Note the form of a growing list's items. Gives whether that is news."""
        is_news = any(self.lists.get(site) != form for site in sites)
        self.lists.update(dict.fromkeys(sites, form))
        return is_news

    def spend(self, node: object) -> None:
        """Unrolling, types that multiply and fresh starts all visit the same syntax again. This bounds them."""
        self.steps += 1
        self.nodes.add(node)
        if self.steps > _FREE_STEPS + _STEPS_PER_NODE * len(self.nodes):
            raise Untraceable("tracing it takes too long", "Give each variable one type.")


def _is_own_cell(thing: External) -> bool:
    return isinstance(thing.source, guards.Element) and thing.source.parent is guards.CELLS


class Inputs:
    def __init__(self, graph: Graph, args: guards.Arguments, history: History, plan: Plan, home: Any) -> None:
        self.graph, self.args, self.history, self.plan, self.home = graph, args, history, plan, home
        self.guards: list[guards.Guard] = []
        self.sources: dict[Value, Source] = {}
        self.has_exotic_array = False  # so whatever is refused may compile for a plain one
        self._read: dict[Source, Any] = {}
        self._objects: dict[int, tuple[Source, Any]] = {}
        self._externals: list[External] = []
        self._own_cells: list[External] = []
        self._sizes: dict[Hashable, Value] = {}
        self._handles: dict[Source, Value] = {}
        self._varying: set[Value] = set()
        self._pinned: set[Any] = set()

    def read(self, where: Source) -> Any:
        if where not in self._read:
            self._read[where] = self._wrap(where.load(self.args), where)
        return self._read[where]

    def guard(self, guard: guards.Guard) -> None:
        """Add a guard, once for each kind and source."""
        if (
            key := (type(guard), guard.source, getattr(guard, "other", getattr(guard, "text", None)))
        ) not in self._pinned:
            self._pinned.add(key)
            self.guards.append(guard)

    def pin(self, where: Source) -> Any:
        """The object at `where`, which has to stay that very object."""
        thing = where.load(self.args)
        self.guard(guards.Is(where, thing))
        return thing

    def handle(self, thing: External) -> Value:
        if isinstance(thing.source, guards.Fixed):
            return handle(thing.example)
        if thing.source not in self._handles:
            self._handles[thing.source] = self._input(HANDLE, thing.source)
        return self._handles[thing.source]

    def external(self, where: Source) -> External:
        """The object at `where`, whatever it is. Two ways to one object give one `External`."""
        thing = where.load(self.args)
        return self._known(thing, where) or self._remember(thing, where, External(thing, where))

    def _known(self, thing: Any, where: Source) -> Any:
        first, known = self._objects.get(id(thing), (where, None))
        if first != where:
            self.guard(guards.SameObject(where, first))
        return known

    def _remember(self, thing: Any, where: Source, wrapped: Any) -> Any:
        self._objects[id(thing)] = where, wrapped
        if isinstance(wrapped, External):
            (self._own_cells if _is_own_cell(wrapped) else self._externals).append(wrapped)
        return wrapped

    def _input(self, type: Type, where: Source) -> Value:
        name = where.label.rpartition(".")[2]
        value = self.graph.body.add_param(Value(type, name if name.isidentifier() else ""))
        self.sources[value] = where
        return value

    def _wrap(self, thing: Any, where: Source) -> Any:
        kind = type(thing)
        if thing is guards.MISSING or issubclass(kind, _BY_IDENTITY) or self._is_library_function(thing):
            return self.pin(where)
        if (
            kind is np.ndarray
            and thing.dtype.char in NUMERIC
            and thing.dtype.isnative
            and thing.flags.aligned
        ):
            return self._known(thing, where) or self._remember(thing, where, self._array(thing, where))
        self.guard(guards.HasType(where, kind))
        if (number := scalar_type(thing)) is not None:
            return self._number(thing, number, where)
        if (reader := reader_of(kind)) is not None:
            self.has_exotic_array = True
            return reader(self, self.external(where))
        if kind in (str, range) or issubclass(kind, np.dtype):
            self.guard(guards.Equals(where, thing))
            return thing
        if kind is slice:
            return slice(
                *(
                    self.read(guards.Attribute(f"{where.label}.{n}", where, n))
                    for n in ("start", "stop", "step")
                )
            )
        if (kind is tuple or (issubclass(kind, tuple) and hasattr(kind, "_fields"))) and len(
            thing
        ) <= MAX_ITEMS:
            return retuple(thing, self.elements(External(thing, where)))
        if kind is np.ndarray:
            layout_of = lambda a: (a.dtype, a.flags.aligned)  # noqa: E731
            seen = layout_of(thing)
            self.guard(guards.Satisfies(where, lambda a: layout_of(a) == seen, f"has dtype {thing.dtype}"))
        elif kind is int:
            self.guard(guards.Satisfies(where, lambda n: scalar_type(n) is None, "needs more than 64 bits"))
        self.has_exotic_array |= hasattr(kind, "__array__")
        return self.external(where)

    def on_device(self, where: Source, device: str) -> Value:
        """An array or scalar in the memory of `device`."""
        if not isinstance(where.load(self.args), (np.ndarray, np.generic)):
            where = guards.Model(where.label, where, None)
        if isinstance(array := where.load(self.args), np.ndarray) and where not in self._read:
            if (
                array.dtype.char in NUMERIC and array.dtype.isnative
            ):  # its identity says nothing, so `read` is no use
                self._read[where] = self._array(array, where)
        if isinstance(value := self.read(where), np.generic) and scalar_type(value):
            return as_value(value)  # the trace needs it as a constant
        if not isinstance(value, Value):
            raise Untraceable(f"the dtype of `{where.label}` is not compiled", transient=True)
        if device != devices.HOST:
            self.graph.homes[self.graph.body.params.index(value)] = device
        return value

    def has_written(self) -> bool:
        """Whether any array may have changed since the region was entered."""
        return any(op.kind.has(Trait.WRITES) for op in self.graph.walk())

    def loaders(self) -> list[Source]:
        """Where the real inputs of the graph are."""
        return [where.parent if isinstance(where, guards.Model) else where for where in self.sources.values()]

    def _is_library_function(self, thing: Any) -> bool:
        if type(thing) is not str and rules.lookup(thing):
            return True
        if type(thing) is FunctionType:
            return source.is_library(thing, self.home)
        if type(thing) is BuiltinFunctionType:
            return thing.__self__ is None or isinstance(thing.__self__, ModuleType)
        return type(thing).__name__ == "cython_function_or_method"

    def elements(self, thing: External) -> list[Any]:
        """The items of a tuple or list."""
        if len(thing.example) > MAX_ITEMS:
            raise Untraceable(f"`{thing.source.label}` has more than {MAX_ITEMS} items", "Make it an array.")
        where = thing.source
        self.guard(guards.HasLength(where, len(thing.example)))
        return [
            self.read(guards.Element(f"{where.label}[{at}]", where, at)) for at in range(len(thing.example))
        ]

    def varies(self, sequence: External) -> bool:
        """Whether a list or tuple is too long, or its length too changeable, to compile that length in."""
        where, size = guards.Size("", sequence.source, None), len(sequence.example)
        return self.history.note(where, size) is not None or size > _LONG_LIST

    def _number(self, thing: Any, type: Type, where: Source) -> Any:
        if where in self.plan.constants:
            self.history.note(where, thing)
            self.guard(guards.Between(where, thing, thing) if type == INT else guards.Equals(where, thing))
            return thing
        if type != INT:
            return self._input(type, where)
        if (
            where in self.history.sizes
            and (key := self.history.note(where, thing))
            and 0 <= thing <= MAX_SIZE
        ):
            if not self.history.is_general or key in self._sizes:
                return self._size(key, thing, where)
        value = self._input(INT, where)
        value.limits = (-MAX_SIZE, MAX_SIZE) if abs(thing) <= MAX_SIZE else (INT64_MIN, INT64_MAX)
        self.guard(guards.Between(where, *value.limits))
        if self.history.is_general or len(set(self.history.sizes.get(where, {}).values())) > 1:
            self._varying.add(value)
        return value

    def _size(self, key: Hashable, size: int, where: Source) -> Value:
        if key in self._sizes:
            self.guard(guards.SameSize(where, self.sources[self._sizes[key]]))
            return self._sizes[key]
        value = self._sizes[key] = self._input(INT, where)
        value.name = value.name or "n"
        value.limits = 0 if self.history.is_general else min(size, _ASSUMED_LENGTH), MAX_SIZE
        self.guard(guards.Between(where, *value.limits))
        self._varying.add(value)
        return value

    def _array(self, array: np.ndarray, where: Source) -> Value:
        position = len(self.guards)
        shape: list[Any] = []
        for axis, size in enumerate(array.shape):
            length = guards.Size(f"{where.label}.shape[{axis}]", where, axis)
            key = self.history.note(length, size)
            shape.append(size if key is None else self._size(key, size, length))
        type = replace(layout.type_of_array(array), shape=tuple(shape))
        if not guards.IsArray(where, type).holds(array, ()):  # an axis of length one has an odd stride
            type = replace(
                type, order=tuple(sorted(range(array.ndim), key=lambda a: -abs(array.strides[a]))), unit=False
            )
        self.guards.insert(position, guards.IsArray(where, type))
        return self._input(type, where)

    def specialize(self, value: Value, *, required: bool = False, direct: bool = True) -> None:
        """Trace again with the integer and boolean inputs behind `value` as constants, if there are any.

        Those that have already varied are left alone, unless a constant is `required`. Without `direct`,
        only the bounds of loops count, so that an index passed as an argument stays an input.
        """
        found, seen, pending = set(), set(), [(value, direct)]
        while pending:
            value, counts = item = pending.pop()
            if item in seen or value.is_array or isinstance(value, Const):
                continue
            seen.add(item)
            if value in self.sources:
                wanted = required or (
                    counts and value.dtype.kind in "iu" and value.is_python and value not in self._varying
                )
                if (
                    wanted
                    and not isinstance(self.sources[value], guards.Size)
                    and (required or value.dtype.kind in "iub")
                ):
                    found.add(self.sources[value])
            elif value.op is not None and value.op.kind.has(Trait.ELEMENTWISE) and len(seen) < 64:
                pending += ((operand, counts) for operand in value.op.operands)
            elif (loop := value.block and value.block.owner) and loop.kind is FOR and not required:
                if value is loop.body.params[0]:
                    pending += ((bound, True) for bound in loop.operands[:3])
        if found - self.plan.constants:
            self.plan.constants |= found
            raise Retrace

    def specialize_switch(self, test: Value) -> None:
        """Trace again with a boolean input as a constant, if `test` is that input or its negation."""
        while test.op is not None and test.op.kind.name == "py.not_":
            test = test.op.operands[0]
        if test in self.sources:
            self.specialize(test, required=True)

    def specialize_counts(self) -> None:
        """Where captured trip counts are all that keeps scalar loops from folding, trace again with them as constants."""
        bounds = {bound for op in self.graph.walk() if op.kind is FOR for bound in op.operands[:3]}
        unknown = [value for value in self.sources if value.dtype.kind != "b"]
        if all(value in bounds and not isinstance(self.sources[value], guards.Argument) for value in unknown):
            if not any(value.is_array and value.shape for op in self.graph.walk() for value in op.results):
                for value in unknown:
                    self.specialize(value)

    def specialize_booleans(self) -> None:
        """Guard the value of each one-element boolean input, and note it for the `small_constants` pass."""
        for at, (value, where) in enumerate(self.sources.items()):
            if value.dtype.kind != "b" or any(length != 1 for length in value.shape):
                continue
            if (device := self.graph.homes.get(at)) is not None:
                place = self.graph.location
                raise InvalidArgumentError(
                    f"{place}: the boolean `{where.label}` is on {device}, but it must be on "
                    "the host for runtime_constant_optimization. Move it with `.to('cpu')`, or switch the option off."
                )
            thing = where.load(self.args)
            self.guard(guards.HoldsTruth(where, bool(thing)) if value.is_array else guards.Is(where, thing))
            self.graph.known[at] = thing.copy() if value.is_array else thing

    def distinguish(self, owner: External) -> None:
        """The graph assigns to `owner`, so no other object that it reads may turn out to be the same one."""
        others = self._externals + ([] if _is_own_cell(owner) else self._own_cells)
        for other in others:
            if other is not owner and type(other.example) is type(owner.example):
                if not (isinstance(other.source, guards.Fixed) and isinstance(owner.source, guards.Fixed)):
                    self.guard(guards.OtherObject(owner.source, other.source))

    def guard_writes(self, aliases: Aliases) -> None:
        """Every input that is written has to be writable, and overlap no more inputs than it does now."""
        arrays = [(at, v, self.sources[v]) for at, v in enumerate(self.graph.body.params) if v.is_array]
        written = [entry for entry in arrays if aliases.is_written(entry[1])]
        for _, _, where in written:
            if not guards.is_writable(where.load(self.args)):
                self.guard(guards.Satisfies(where, lambda a: not guards.is_writable(a), "is read-only"))
                raise WouldRaise(f"it may write to `{where.label}`, which is read-only or overlaps itself")
            self.guard(guards.IsWritable(where))
        for (i, _, a), (j, other, b) in itertools.product(written, arrays):
            if i < j or (i > j and not aliases.is_written(other)):
                if np.may_share_memory(a.load(self.args), b.load(self.args)):
                    self.graph.overlaps |= {(i, j), (j, i)}
                else:
                    self.guard(guards.Disjoint(a, b))
