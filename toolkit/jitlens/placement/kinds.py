"""What the placer needs to know about values and ops."""

from __future__ import annotations

from jitlens.ir.graph import Handle, Op, Trait, Unranked, Value
from jitlens.ir.sizes import product
from jitlens.ops import effects, memory
from jitlens.placement.devices import stays_on_host


def is_data(value: Value) -> bool:
    """Whether it lives in the memory of some device."""
    return value.is_array or isinstance(value.type, Unranked)


def is_handle(value: Value) -> bool:
    return isinstance(value.type, Handle) and not is_data(value)


def is_small(value: Value) -> bool:
    if isinstance(value.type, Unranked):
        return value.type.small
    size = product(value.shape).constant
    return size is not None and stays_on_host(value.dtype, size)


def is_call(op: Op) -> bool:
    return op.kind.name == "custom_call"


def is_bookkeeping(op: Op) -> bool:
    """It computes nothing, and reads no elements."""
    return op.kind in (effects.FREE, effects.PUBLISH, effects.ERRSTATE) or op.kind.has(Trait.TERMINATOR)


def is_single_element(op: Op) -> bool:
    return op.kind is memory.LOAD or op.kind is memory.STORE


def data_operands(op: Op) -> list[Value]:
    """The arrays that `op` needs on its own device."""
    on_host = op.attrs.get("host_operands", ())
    return [value for at, value in enumerate(op.operands) if is_data(value) and at not in on_host]


def host_operands(op: Op) -> list[Value]:
    return [op.operands[at] for at in op.attrs.get("host_operands", ()) if is_data(op.operands[at])]


def name_of(op: Op) -> str:
    return str(op.attrs.get("name", op.kind.name)) if is_call(op) else op.kind.name
