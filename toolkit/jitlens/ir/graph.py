"""Values, ops, blocks and graphs.

Control flow is structured. `if`, `scope`, `for` and `loop` own blocks, and a block may use any value
defined before it. A `jump` to an `if` or `scope` leaves it with results; a jump to a loop starts its
next trip.
"""

from __future__ import annotations

import enum
import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from jitlens.errors import NOWHERE, Location

fresh_id = itertools.count().__next__


@dataclass(frozen=True)
class Scalar:
    """A NumPy scalar, or a Python number held in `dtype`."""

    dtype: np.dtype
    python: bool = False


@dataclass(frozen=True)
class Array:
    """An ndarray. `order` lists the axes from the slowest in memory to the fastest."""

    dtype: np.dtype
    shape: tuple[Dim, ...]
    order: tuple[int, ...]
    dense: bool = True  # no gaps, so the strides follow from shape and order
    unit: bool = True  # neighbours along the fastest axis touch
    readonly: bool = False


@dataclass(frozen=True)
class Handle:
    """A Python object that compiled code only passes along."""

    dtype: np.dtype = np.dtype(object)


@dataclass(frozen=True)
class Unranked(Handle):
    """An array of any shape, as eager ops see one. `small` says that it is int32 with at most eight elements."""

    small: bool = False


Type = Scalar | Array | Handle
BOOL, INT, FLOAT, COMPLEX = (Scalar(np.dtype(kind), True) for kind in (bool, np.int64, float, complex))
PYTHON_TYPES: dict[type, Scalar] = {bool: BOOL, int: INT, float: FLOAT, complex: COMPLEX}
HANDLE = Handle()


class Value:
    """The result of an op, or a parameter of a block."""

    __slots__ = ("block", "id", "limits", "name", "op", "poly", "type")

    def __init__(self, type: Type, name: str = "") -> None:
        self.id = fresh_id()
        self.type = type
        self.name = name
        self.op: Op | None = None
        self.block: Block | None = None  # set for parameters
        self.limits: tuple[int, int] | None = None  # a range that is known from outside the graph
        self.poly: Any = None  # cache of `sizes.poly`

    @property
    def dtype(self) -> np.dtype:
        return self.type.dtype

    @property
    def shape(self) -> tuple[Dim, ...]:
        return self.type.shape if isinstance(self.type, Array) else ()

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def array(self) -> Array:
        assert isinstance(self.type, Array)
        return self.type

    @property
    def owner(self) -> Op | None:
        """The op that defines this value, as a result or as a parameter of its block."""
        return self.block.owner if self.block else self.op

    @property
    def is_array(self) -> bool:
        return isinstance(self.type, Array)

    @property
    def is_python(self) -> bool:
        return isinstance(self.type, Scalar) and self.type.python


class Const(Value):
    """A value known when compiling. An array or handle of `None` stands for one that is never read."""

    __slots__ = ("value",)

    def __init__(self, value: Any, type: Type) -> None:
        super().__init__(type)
        self.value = value


Dim = int | Value


class Trait(enum.IntFlag):
    NONE = 0
    ELEMENTWISE = enum.auto()  # each result element depends on the matching operand elements
    REDUCTION = enum.auto()
    VIEW = enum.auto()  # the result shares the memory of the first operand
    WRITES = enum.auto()  # changes the memory of the first operand
    FAILS = enum.auto()  # may raise or hand over to the op-by-op executor, unless marked `safe`
    EFFECT = enum.auto()  # can be seen from outside, so it is neither moved nor removed
    SHAPED = enum.auto()  # `evaluate` takes the shape of the result before the operands
    CONTROL = enum.auto()
    LOOP = enum.auto()
    TERMINATOR = enum.auto()


class OpDef:
    """What an op means. `evaluate(op, *operands)` computes it with NumPy."""

    def __init__(self, name: str, traits: Trait, evaluate: Callable[..., Any] | None = None) -> None:
        self.name, self.traits, self.evaluate = name, int(traits), evaluate

    def has(self, traits: Trait) -> bool:
        return bool(self.traits & traits._value_)


IF = OpDef("if", Trait.CONTROL)  # (condition) with two blocks
SCOPE = OpDef("scope", Trait.CONTROL)  # a block that can be left early
CALL = OpDef("call", Trait.CONTROL)  # a scope that is the body of a helper function
FOR = OpDef("for", Trait.CONTROL | Trait.LOOP)  # (start, stop, step, *carried); parameters (index, *carried)
LOOP = OpDef("loop", Trait.CONTROL | Trait.LOOP)  # (*carried); ends only by a jump further out
FUSED = OpDef("fused", Trait.CONTROL)  # array ops that run as one kernel
JUMP = OpDef("jump", Trait.TERMINATOR)
RETURN = OpDef("return", Trait.TERMINATOR | Trait.EFFECT)
UNREACHABLE = OpDef("unreachable", Trait.TERMINATOR)
RAISE = OpDef("raise", Trait.TERMINATOR | Trait.EFFECT | Trait.FAILS)


class Op:
    __slots__ = ("attrs", "blocks", "kind", "location", "operands", "parent", "results", "target", "uid")

    def __init__(
        self,
        kind: OpDef,
        operands: Iterable[Value] = (),
        types: Iterable[Type] = (),
        attrs: dict[str, Any] | None = None,
        location: Location = NOWHERE,
    ) -> None:
        self.kind, self.operands, self.attrs, self.location = kind, list(operands), attrs or {}, location
        self.results: list[Value] = []
        self.blocks: list[Block] = []
        self.parent: Block | None = None
        self.target: Op | None = None  # of a jump
        self.uid = fresh_id()  # kept by copies of the graph, so that records of passes can be compared
        for type in types:
            self.add_result(Value(type))

    @property
    def result(self) -> Value:
        return self.results[0]

    @property
    def body(self) -> Block:
        return self.blocks[0]

    @property
    def may_fail(self) -> bool:
        return self.kind.has(Trait.FAILS) and not self.attrs.get("safe")

    @property
    def may_raise(self) -> bool:
        """Whether a failure shows. A Python integer that outgrows 64 bits only changes the executor."""
        return self.may_fail and self.kind.name not in ("py.add", "py.sub", "py.mul", "py.neg")

    @property
    def first_carried(self) -> int:
        """Where the carried values start among the operands of a loop."""
        return 3 if self.kind is FOR else 0

    @property
    def carried(self) -> list[Value]:
        return self.body.params[self.kind is FOR :]

    @property
    def slots(self) -> list[Value]:
        """The values that a jump to this op sets."""
        return self.carried if self.kind.has(Trait.LOOP) else self.results

    def add_result(self, value: Value) -> Value:
        value.op = self
        self.results.append(value)
        return value

    def add_block(self) -> Block:
        self.blocks.append(Block(self))
        return self.blocks[-1]

    def defined(self) -> list[Value]:
        return self.results + self.body.params if self.kind.has(Trait.LOOP) else self.results

    def uses(self) -> list[Value]:
        """The operands, and the dynamic sizes in the types of what this op defines."""
        sizes = [d for v in self.defined() for d in v.shape if isinstance(d, Value)]
        return self.operands + [d for d in sizes if d not in self.defined()] if sizes else self.operands

    def walk(self) -> Iterator[Op]:
        yield self
        for block in self.blocks:
            yield from block.walk()

    def ancestors(self) -> Iterator[Op]:
        block = self.parent
        while block is not None and block.owner is not None:
            yield block.owner
            block = block.owner.parent

    def substitute(self, mapping: Mapping[Value, Value]) -> None:
        self.operands = [resolve(v, mapping) for v in self.operands]
        for value in self.defined():
            value.type = _substitute_sizes(value.type, mapping)
            value.poly = None


class Block:
    __slots__ = ("ops", "owner", "params")

    def __init__(self, owner: Op | None = None) -> None:
        self.owner = owner
        self.params: list[Value] = []
        self.ops: list[Op] = []

    def add_param(self, value: Value) -> Value:
        value.block = self
        self.params.append(value)
        return value

    def append(self, op: Op) -> Op:
        op.parent = self
        self.ops.append(op)
        return op

    def set_ops(self, ops: Iterable[Op]) -> None:
        self.ops = list(ops)
        for op in self.ops:
            op.parent = self

    def walk(self) -> Iterator[Op]:
        for op in self.ops:
            yield op
            for block in op.blocks:
                yield from block.walk()

    def blocks(self) -> list[Block]:
        """This block and all blocks inside it, outermost first."""
        return [self, *(block for op in self.walk() for block in op.blocks)]


class Graph:
    """One region of the user's program.

    `overlaps` holds the pairs of inputs, by position, that may share memory. `homes` has the device of each
    input, by position, that is not on the host, and `known` the value of each that a guard has fixed.
    """

    def __init__(self, name: str, location: Location = NOWHERE) -> None:
        self.name, self.location = name, location
        self.body = Block()
        self.overlaps: set[tuple[int, int]] = set()
        self.homes: dict[int, str] = {}
        self.known: dict[int, Any] = {}

    def walk(self) -> Iterator[Op]:
        return self.body.walk()

    def substitute(self, mapping: Mapping[Value, Value]) -> None:
        for op in self.walk():
            op.substitute(mapping)

    def copy(self) -> Graph:
        graph = Graph(self.name, self.location)
        graph.overlaps, graph.homes, graph.known = self.overlaps, self.homes, self.known
        _copy_block(self.body, graph.body, {}, {})
        return graph


def resolve(value: Value, mapping: Mapping[Value, Value]) -> Value:
    while value in mapping:
        value = mapping[value]
    return value


def _substitute_sizes(type: Type, mapping: Mapping[Value, Value]) -> Type:
    if not isinstance(type, Array) or not any(d in mapping for d in type.shape):
        return type
    sizes = (resolve(d, mapping) if isinstance(d, Value) else d for d in type.shape)
    # A negative length can only stand behind a check that fails.
    shape = tuple(max(d.value, 0) if isinstance(d, Const) else d for d in sizes)
    same_fastest_axis = shape.count(1) == type.shape.count(1)
    return replace(type, shape=shape, unit=type.dense or (type.unit and same_fastest_axis))


def copy_values(values: Sequence[Value], mapping: dict[Value, Value]) -> list[Value]:
    for value in values:
        mapping[value] = copy = Value(value.type, value.name)
        copy.limits = value.limits
    for value in values:
        mapping[value].type = _substitute_sizes(value.type, mapping)
    return [mapping[value] for value in values]


def _copy_block(source: Block, copy: Block, mapping: dict[Value, Value], targets: dict[Op, Op]) -> None:
    for param in copy_values(source.params, mapping):
        copy.add_param(param)
    for op in source.ops:
        copy.append(copy_op(op, mapping, targets))


def copy_op(op: Op, mapping: dict[Value, Value], targets: dict[Op, Op]) -> Op:
    """A deep copy of `op`, which notes its values in `mapping` and its control ops in `targets`."""
    copy = Op(op.kind, (mapping.get(v, v) for v in op.operands), (), dict(op.attrs), op.location)
    copy.uid = op.uid
    copy.target = op.target and targets.get(op.target, op.target)
    targets[op] = copy
    for block in op.blocks:
        _copy_block(block, copy.add_block(), mapping, targets)
    for result in copy_values(op.results, mapping):
        copy.add_result(result)
    return copy


def jump(target: Op, values: Iterable[Value]) -> Op:
    op = Op(JUMP, values, location=target.location)
    op.target = target
    return op


def jumps_by_target(ops: Iterable[Op]) -> dict[Op, list[Op]]:
    found: dict[Op, list[Op]] = {}
    for op in ops:
        if op.target is not None:
            found.setdefault(op.target, []).append(op)
    return found


def free_values(op: Op) -> list[Value]:
    """The values that `op` and its blocks use but do not define."""
    if not op.blocks:
        return [v for v in op.uses() if not isinstance(v, Const)]
    inside = {v for inner in op.walk() for v in inner.defined()}
    used = (v for inner in op.walk() for v in inner.uses())
    return list(dict.fromkeys(v for v in used if v not in inside and not isinstance(v, Const)))


def leaves_early(op: Op) -> bool:
    """Whether control can get from inside `op` to anywhere but the op after it."""
    inside = set(op.walk())
    return any(o.kind.has(Trait.TERMINATOR) and o.target not in inside for o in inside)
