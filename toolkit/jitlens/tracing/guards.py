"""Where a region's inputs come from, and what must be true of them for its graph to apply.

`cpu/entry.py` checks the same guards in native code.
"""

from __future__ import annotations

import reprlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from types import SimpleNamespace
from typing import Any

import numpy as np

from jitlens.ir import layout
from jitlens.ir.graph import Array, Value

MISSING: Any = type("Missing", (), {"__repr__": lambda self: "undefined"})()
STABLE_MODULES = (
    "numpy",
    "math",
    "cmath",
    "operator",
    "scipy",
    "itertools",
    "functools",
    "jitlens",
)  # their contents are constants
Arguments = Sequence[Any]


@dataclass(frozen=True)
class Source:
    """A way to reach an object afresh at every call. Loading never runs the user's code."""

    label: str = field(compare=False)

    def load(self, args: Arguments) -> Any:
        raise NotImplementedError


@dataclass(frozen=True)
class Argument(Source):
    at: int

    def load(self, args: Arguments) -> Any:
        return args[self.at]


CELLS = Argument("cells", 0)  # a fragment's argument: the cells of its function's variables, all different


@dataclass(frozen=True)
class Fixed(Source):
    value: Any = field(compare=False)
    identity: int

    def load(self, args: Arguments) -> Any:
        return self.value


def fixed(label: str, value: Any) -> Fixed:
    return Fixed(label, value, id(value))


@dataclass(frozen=True)
class Member(Source):
    parent: Source
    key: Any


class Item(Member):
    """An entry of a dict."""

    def load(self, args: Arguments) -> Any:
        return dict.get(self.parent.load(args), self.key, MISSING)


class Element(Member):
    """An element of a tuple or list."""

    def load(self, args: Arguments) -> Any:
        return self.parent.load(args)[self.key]


class Attribute(Member):
    """A slot, or a field of a built-in object."""

    def load(self, args: Arguments) -> Any:
        return getattr(self.parent.load(args), self.key, MISSING)


class Contents(Member):
    """The value in a closure cell."""

    def load(self, args: Arguments) -> Any:
        try:
            return self.parent.load(args).cell_contents
        except ValueError:
            return MISSING


class Inherited(Member):
    """What a class or one of its bases defines under a name."""

    def load(self, args: Arguments) -> Any:
        return next(
            (vars(c)[self.key] for c in self.parent.load(args).__mro__ if self.key in vars(c)), MISSING
        )


def inherited(kind: type, name: str) -> Inherited:
    return Inherited(f"{kind.__name__}.{name}", fixed(kind.__name__, kind), name)


class Size(Member):
    """The length of an axis of an array."""

    def load(self, args: Arguments) -> Any:
        return self.parent.load(args).shape[self.key]


class Model(Member):
    """A NumPy array with the address and layout of a GPU's array. Its elements must never be read."""

    def load(self, args: Arguments) -> Any:
        array = self.parent.load(args)
        fields = {"shape": array.shape, "strides": array.strides, "typestr": array.dtype.str, "version": 3}
        return np.asarray(
            SimpleNamespace(__array_interface__=fields | {"data": (array.data.ptr or 256, False)})
        )


def describe(thing: Any) -> str:
    if isinstance(thing, np.ndarray):
        kind = "" if type(thing) is np.ndarray else f"{type(thing).__name__} "
        order = "" if thing.flags.c_contiguous else "transposed " if thing.flags.f_contiguous else "strided "
        return f"{order}{kind}{thing.dtype}{list(thing.shape)}"
    if thing is None or thing is MISSING or type(thing) in (bool, int, float, complex, str):
        return reprlib.repr(thing)
    kind = type(thing).__name__
    return f"{'an' if kind[0] in 'AEIOaeio' else 'a'} {kind}"


@dataclass(frozen=True, eq=False)
class Guard:
    source: Source

    def is_about_size(self, args: Arguments) -> bool:
        """Whether it would not have failed with dynamic sizes."""
        return isinstance(self, (Between, SameSize, HasLength))

    def is_about_type(self, args: Arguments) -> bool:
        """Whether its variant is for other types altogether, so that another may explain a recompile better."""
        return isinstance(self, HasType)

    def holds(self, thing: Any, args: Arguments) -> bool:
        raise NotImplementedError

    def expectation(self) -> str:
        raise NotImplementedError

    def __str__(self) -> str:
        return f"{self.source.label} {self.expectation()}"

    def explain(self, args: Arguments) -> str:
        found = describe(self.source.load(args))
        return f"`{self.source.label}` changed: it is now {found}, and the code holds where it {self.expectation()}"


@dataclass(frozen=True, eq=False)
class Is(Guard):
    value: Any

    def holds(self, thing: Any, args: Arguments) -> bool:
        return thing is self.value

    def expectation(self) -> str:
        name = (
            getattr(self.value, "__name__", None)
            if callable(self.value) or type(self.value) is type(np)
            else None
        )
        return f"is {name or describe(self.value)}"

    def explain(self, args: Arguments) -> str:
        name = getattr(self.value, "__name__", None) if callable(self.value) else None
        now = self.source.load(args)
        if name and type(now) is type(self.value) and now.__name__ == name:
            return f"`{self.source.label}` has been defined again"
        return super().explain(args)


@dataclass(frozen=True, eq=False)
class HasType(Guard):
    type: type

    def holds(self, thing: Any, args: Arguments) -> bool:
        return type(thing) is self.type

    def expectation(self) -> str:
        return f"is of type {self.type.__name__}"


@dataclass(frozen=True, eq=False)
class Equals(Guard):
    """For a built-in value whose type is already guarded."""

    value: Any

    def holds(self, thing: Any, args: Arguments) -> bool:
        return bool(thing == self.value)

    def expectation(self) -> str:
        return f"equals {reprlib.repr(self.value)}"


@dataclass(frozen=True, eq=False)
class Between(Guard):
    low: int
    high: int

    def holds(self, thing: Any, args: Arguments) -> bool:
        return self.low <= thing <= self.high

    def expectation(self) -> str:
        return f"is {self.low}" if self.low == self.high else f"is from {self.low} to {self.high}"


@dataclass(frozen=True, eq=False)
class HasLength(Guard):
    length: int

    def holds(self, thing: Any, args: Arguments) -> bool:
        return len(thing) == self.length

    def expectation(self) -> str:
        return f"has length {self.length}"


@dataclass(frozen=True, eq=False)
class Satisfies(Guard):
    """A rare condition, which native code checks by calling back."""

    test: Callable[[Any], bool]
    text: str

    def holds(self, thing: Any, args: Arguments) -> bool:
        return self.test(thing)

    def expectation(self) -> str:
        return self.text


@dataclass(frozen=True, eq=False)
class IsArray(Guard):
    type: Array

    def is_about_size(self, args: Arguments) -> bool:
        return not self.is_about_type(args) and any(
            n != m and not isinstance(m, Value) for n, m in zip(self.source.load(args).shape, self.type.shape)
        )

    def is_about_type(self, args: Arguments) -> bool:
        thing, want = self.source.load(args), self.type
        return type(thing) is not np.ndarray or (thing.dtype, thing.ndim) != (want.dtype, len(want.shape))

    def holds(self, thing: Any, args: Arguments) -> bool:
        want = self.type
        if (
            type(thing) is not np.ndarray
            or thing.dtype.char != want.dtype.char
            or thing.ndim != len(want.shape)
        ):
            return False
        if not (thing.dtype.isnative and thing.flags.aligned):
            return False
        if any(n != m and not isinstance(m, Value) for n, m in zip(thing.shape, want.shape)):
            return False
        if want.dense:
            return thing.transpose(want.order).flags.c_contiguous
        steps = [abs(thing.strides[axis]) for axis in want.order if want.shape[axis] != 1]
        ordered = all(a >= b or not a for a, b in zip(steps, steps[1:]))
        return ordered and (not want.unit or thing.strides[layout.fastest_axis(want) or 0] == thing.itemsize)

    def expectation(self) -> str:
        sizes = ", ".join("?" if isinstance(n, Value) else str(n) for n in self.type.shape)
        arrangement = (
            "C-contiguous"
            if layout.is_c_contiguous(self.type)
            else "transposed"
            if self.type.dense
            else "strided"
        )
        return f"is a {arrangement} {self.type.dtype}[{sizes}]"


@dataclass(frozen=True, eq=False)
class HoldsTruth(Guard):
    """For a boolean array of one element."""

    value: bool

    def holds(self, thing: Any, args: Arguments) -> bool:
        return bool(thing) is self.value

    def expectation(self) -> str:
        return f"holds {self.value}"


def is_writable(array: np.ndarray) -> bool:
    """No two elements may share an address, so each axis has to step past all the faster ones."""
    span, repeats = array.itemsize, False
    for stride, length in sorted(zip(map(abs, array.strides), array.shape)):
        repeats |= length > 1 and stride < span
        span += stride * (length - 1)
    return array.flags.writeable and not (repeats and array.size)


class IsWritable(Guard):
    def holds(self, thing: Any, args: Arguments) -> bool:
        return is_writable(thing)

    def expectation(self) -> str:
        return "is writable"


@dataclass(frozen=True, eq=False)
class Relation(Guard):
    other: Source


class SameSize(Relation):
    def holds(self, thing: Any, args: Arguments) -> bool:
        return thing == self.other.load(args)

    def expectation(self) -> str:
        return f"equals {self.other.label}"


class SameObject(Relation):
    def holds(self, thing: Any, args: Arguments) -> bool:
        return thing is self.other.load(args)

    def expectation(self) -> str:
        return f"is {self.other.label}"


class OtherObject(Relation):
    def holds(self, thing: Any, args: Arguments) -> bool:
        return thing is not self.other.load(args)

    def expectation(self) -> str:
        return f"is not {self.other.label}"


class Disjoint(Relation):
    def holds(self, thing: Any, args: Arguments) -> bool:
        return not np.may_share_memory(thing, self.other.load(args))

    def expectation(self) -> str:
        return f"does not overlap {self.other.label}"


def first_failure(guards: Sequence[Guard], args: Arguments) -> Guard | None:
    for guard in guards:
        if not guard.holds(guard.source.load(args), args):
            return guard
    return None
