"""Treat a temporary that is overwritten whole, as by `t += x`, as a new array, so that the update fuses."""

from __future__ import annotations

from jitlens.ir import layout
from jitlens.ir.alias import storage
from jitlens.ir.graph import FOR, Block, Graph, Op, Trait, Value, free_values
from jitlens.ir.sizes import poly, same_shape
from jitlens.ops import memory
from jitlens.passes.log import PassRecord


def run(graph: Graph, log: PassRecord) -> None:
    owned: set[Value] = set()  # the carried arrays to which nothing else refers
    for block in graph.body.blocks():
        if any(op.kind is memory.ASSIGN for op in block.walk()):
            _rename(block, owned, log)


def _rename(block: Block, owned: set[Value], log: PassRecord) -> None:
    last_use = {value: at for at, op in enumerate(block.ops) for value in free_values(op)}
    # The temporaries that only this block's own ops have seen so far, each with the last use of its views.
    unshared = {param: -1 for param in block.params if param in owned}
    mapping: dict[Value, Value] = {}
    original: dict[Value, Value] = {}  # what each new array was before any renaming
    for at, op in enumerate(block.ops):
        for inner in op.walk() if mapping else ():
            inner.substitute(mapping)
        for slot in _handed_over(op) if op.kind is FOR else ():
            first = op.operands[3 + slot]
            if unshared.get(first, at) < at and last_use[original.get(first, first)] == at:
                owned.add(op.carried[slot])
                unshared[op.results[slot]] = at
        if op.blocks or op.kind.has(Trait.EFFECT) or op.attrs.get("aliases"):
            for value in free_values(op):
                unshared.pop(storage(value), None)
        elif op.kind.has(Trait.VIEW) and (array := storage(op.result)) in unshared:
            unshared[array] = max(unshared[array], last_use.get(op.result, at))
        elif op.kind is memory.ASSIGN and len(op.operands) == 2:
            array = _whole(op.operands[0])
            if unshared.get(array, at + 1) <= at:
                op = block.ops[at] = Op(memory.FILL, op.operands[1:], [array.type], location=op.location)
                op.parent, op.result.name, mapping[array] = block, array.name, op.result
                original[op.result] = original.get(array, array)
                log.rewrite(op, f"{f'`{array.name}`' if array.name else 'an array'} is overwritten whole")
        if (op.kind.has(Trait.ELEMENTWISE) or op.kind is memory.EMPTY) and op.result.is_array:
            unshared[op.result] = at


def _handed_over(loop: Op) -> list[int]:
    """The slots in which each trip passes on an array that it has made, and that it keeps nowhere else."""
    *ops, last = loop.body.ops
    if not any(v.is_array for v in loop.carried) or [op for op in loop.walk() if op.target is loop] != [last]:
        return []
    keepers = [op for op in ops if op.blocks or op.kind.has(Trait.EFFECT) or op.attrs.get("aliases")]
    kept = [storage(v) for op in keepers for v in free_values(op)] + [storage(v) for v in last.operands]
    used = [storage(v) for op in loop.walk() for v in op.operands]
    return [
        slot
        for slot, (first, value) in enumerate(zip(loop.operands[3:], last.operands))
        if value.is_array and value.op in ops and value.op and value.op.kind.has(Trait.ELEMENTWISE)
        if kept.count(value) == used.count(first) == 1 and loop.carried[slot].array.dense
    ]


def _whole(array: Value) -> Value:
    """The array behind a view such as `a[:]`, which has all of it in the same arrangement."""
    if array.op is None or not layout.is_view(array):
        return array
    source, starts, links = layout.view_parts(array.op)
    straight = [(axis, other, poly(step).constant) for axis, other, step in links] == [
        (k, k, 1) for k in range(source.ndim)
    ]
    return (
        source
        if straight and same_shape(array.shape, source.shape) and all(poly(s) == 0 for s in starts)
        else array
    )
