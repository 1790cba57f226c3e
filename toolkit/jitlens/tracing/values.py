"""What the tracer computes with.

Besides the classes here it uses graph `Value`s, and plain objects for what is known: numbers, strings,
library functions, and tuples and slices of any of these things.
"""

from __future__ import annotations

import ast
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from jitlens.errors import Location, Untraceable, WouldRaise
from jitlens.ir.graph import Block, Dim, Value, fresh_id
from jitlens.tracing import guards
from jitlens.tracing.names import Scope


class Symbolic:
    """Stands for an object that does not exist, or may be another one, when the compiled code runs."""


@dataclass(eq=False)
class External(Symbolic):
    """An object of the user's, whose parts are read under guards."""

    example: Any
    source: guards.Source


@dataclass(eq=False)
class Local(Symbolic):
    """A list, dict or instance made by the traced code. Its contents are a variable of the tracer."""

    kind: type
    home: Block  # where it is made
    sites: set[Hashable]  # the expressions that make it, which stay the same when the trace starts again
    growing: bool = False  # a list whose contents are `Items`
    frozen: bool = False  # see `Flow.freeze`
    id: int = field(default_factory=fresh_id)


@dataclass(eq=False)
class Items(Symbolic):
    """The contents of a list whose length shows only at run time. See `growing.py`."""

    form: Any  # of each item
    length: Dim
    filled: Any  # True if it is sure not to be empty
    shelf: Value | None
    columns: tuple[Value, ...]


@dataclass(eq=False)
class Made(Symbolic):
    """A real Python object that the compiled code makes, such as a random generator."""

    kind: type
    value: Value
    detail: Any = None


@dataclass(eq=False)
class Either(Symbolic):
    """A value whose type depends on the path taken: the option that the integer `tag` names."""

    tag: Value
    options: dict[int, Any]


@dataclass(eq=False)
class Lost(Symbolic):
    """A variable that was not carried past a join, because nothing seemed to read it or no graph can."""

    reason: str | None = None


@dataclass(eq=False)
class Method(Symbolic):
    receiver: Any
    function: Any  # something to call with the receiver first, or the name of a built-in method


@dataclass(eq=False)
class Super(Symbolic):
    after: type
    instance: External | Local


@dataclass(eq=False)
class Range(Symbolic):
    start: Dim
    stop: Dim
    step: Dim


@dataclass(eq=False)
class Stream(Symbolic):
    """An iterator, which can be used once: `length` items, or a generator expression."""

    length: Dim | None
    item: Callable[[Dim], Any] | None
    drive: Callable[[Callable[[Any], None]], None] | None = None
    static: bool = False  # whether `item` needs a constant position
    home: Any = None  # the block that made it
    used: bool = False
    verify: Callable[[], None] = lambda: None  # refuses if a list behind it has changed its length


@dataclass(eq=False)
class Deferred(Symbolic):
    """An object that only Python can make, and only if it leaves the region: `make(parts)`."""

    make: Callable[[tuple[Any, ...]], Any]
    parts: tuple[Any, ...]


class Wrapper(Symbolic):
    """An object of one of our own classes, such as a tensor, whose parts are values of the graph.

    A rule named after the subclass, like "Boxed.__call__", gives it a special method.
    """

    kind: Any  # the class of the real object
    device: str

    def take_apart(self) -> tuple[Hashable, tuple[Any, ...]]:
        """What has to be equal for two to merge at a join, and the parts that are merged."""
        raise NotImplementedError

    @classmethod
    def put_together(cls, key: Any, parts: list[Any]) -> Wrapper:
        raise NotImplementedError

    @classmethod
    def real(cls, key: Any, parts: tuple[Any, ...]) -> Any:
        """The real object, from real parts. A list that grows at run time needs this for its items."""
        raise NotImplementedError

    def exported(self) -> Any:
        """Another of the tracer's values, which gives the real object when it leaves the region."""
        raise Untraceable(f"{describe(self)} lives on, so Python has to make it")

    def attribute(self, t: Any, name: str) -> Any:
        """`getattr(self, name, UNBOUND)`."""
        raise Untraceable(f"it reads `.{name}` of {describe(self)}")

    def stream(self, t: Any) -> Stream:
        """`iter(self)`."""
        raise Untraceable(f"it iterates over {describe(self)}")


@dataclass(eq=False)
class Frame:
    """Where the names of a running function live."""

    scope: Scope
    namespace: dict[str, Any]
    file: str
    name: str
    caller: Location | None = None
    parent: Frame | None = None  # for a function or comprehension that the traced code defined
    cells: dict[str, Callable[[], guards.Source]] = field(default_factory=dict)
    origin: guards.Source | None = None  # where the globals are, if each call may bring others
    trusted: bool = False  # one of our own definitions of a NumPy function, which needs no guards
    captured: bool = False  # whether a function defined here may outlive the call
    returns: Any = None  # what to call with the value of a `return`
    yields: Callable[[Any], None] | None = None
    loops: list[Any] = field(default_factory=list)  # for each open loop, what `break` and `continue` call


@dataclass(eq=False)
class Closure(Symbolic):
    node: ast.FunctionDef | ast.Lambda
    frame: Frame
    defaults: dict[str, Any]
    id: int = field(default_factory=fresh_id)


UNBOUND = guards.MISSING


def is_static(thing: Any) -> bool:
    if isinstance(thing, tuple):
        return all(map(is_static, thing))
    if isinstance(thing, slice):
        return is_static((thing.start, thing.stop, thing.step))
    return not isinstance(thing, (Value, Symbolic))


def evaluate(function: Any, *args: Any, **kwargs: Any) -> Any:
    """Call something pure on constants, now."""
    try:
        with np.errstate(all="raise", under="ignore"):
            return function(*args, **kwargs)
    except FloatingPointError as error:
        raise Untraceable(f"constants give a warning ({error})") from None
    except Exception as error:
        raise WouldRaise(error) from None


def is_dynamic_list(thing: Any) -> bool:
    return isinstance(thing, Local) and thing.growing


def kind_of(thing: Any) -> type:
    if isinstance(thing, (Local, Made, Wrapper)):
        return thing.kind
    return type(thing.example if isinstance(thing, External) else thing)


def assemble(kind: type, keys: tuple[Any, ...], values: tuple[Any, ...]) -> Any:
    """The real dict or instance for a `Local`."""
    if kind is dict:
        return dict(zip(keys, values))
    instance: Any = object.__new__(kind)
    for name, value in zip(keys, values):
        object.__setattr__(instance, name, value)
    return instance


def retuple(model: tuple[Any, ...], items: Any) -> tuple[Any, ...]:
    """A tuple of the same class as `model`, which may be a named one."""
    return tuple.__new__(type(model), items)


def describe(thing: Any) -> str:
    if isinstance(thing, External):
        return f"`{thing.source.label}` ({guards.describe(thing.example)})"
    if isinstance(thing, Value):
        return "an array" if thing.is_array else "a number"
    if isinstance(thing, (Local, Made, Wrapper)):
        return f"a {thing.kind.__name__}"
    return getattr(thing, "__name__", None) or f"a {type(thing).__name__.lower()}"
