"""Let a stencil that updates an array in place go back and forth between two buffers, with no copy for each step."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from jitlens.ir import access, dependence, rewrite
from jitlens.ir.alias import Aliases, is_borrowed, storage, written_by
from jitlens.ir.builder import current
from jitlens.ir.graph import FOR, Dim, Graph, Op, Trait, Value, copy_op
from jitlens.ir.sizes import at_most, poly, product
from jitlens.ops import effects, memory, numbers
from jitlens.passes import stretches
from jitlens.passes.dead_stores import frame_pays
from jitlens.passes.log import PassRecord

HOST_ONLY = True
_FEW_TRIPS_A_STRETCH = 25_000_000  # the cost of a trip, from which copying for each stretch would not pay


@dataclass
class Update:
    """An assignment to most of `array`, of something that needs other elements of it."""

    loop: Op
    assignment: Op
    array: Value
    copies: list[Op]  # of the array as it was before, for which the old buffer can stand


def run(graph: Graph, log: PassRecord) -> None:
    loops = [op for op in graph.walk() if op.kind is FOR and any(map(_assigns_most, op.body.ops))]
    if not loops:
        return
    aliases = Aliases(graph)
    silent = (loop for loop in loops if not any(op.kind is effects.PUBLISH for op in loop.body.ops))
    updates = {loop: update for loop in silent if (update := find(loop, aliases))}

    def edit(loop: Op) -> list[Value] | None:
        if loop not in updates or (cost := stretches.trip_cost(loop)) is None:
            return None
        name = f"`{updates[loop].array.name}`" if updates[loop].array.name else "the array"
        log.rewrite(updates[loop].assignment, f"steps go back and forth between {name} and a second buffer")
        return stretches.in_stretches(loop, cost, lambda *stretch: _stretch(updates[loop], *stretch))

    if updates:
        rewrite.replace_ops(graph, edit)


def run_off_host(graph: Graph, log: PassRecord) -> None:
    """On an accelerator each copy of a frame costs a launch. So the frame has to stay as it is, and is copied once."""
    aliases, updates = Aliases(graph), {}
    for loop in (op for op in graph.walk() if op.kind is FOR):
        update, cost = find(loop, aliases, _assigns_half), stretches.trip_cost(loop)
        if update and cost is not None and _keeps_frame(update):
            if not loop.attrs.get("atomic") or access.estimate(cost) < _FEW_TRIPS_A_STRETCH:
                updates[loop] = update

    def edit(loop: Op) -> list[Value] | None:
        if loop not in updates:
            return None
        log.rewrite(updates[loop].assignment, "steps go back and forth between two buffers")
        count = numbers.dim(numbers.trips(*loop.operands[:3]))
        return list(_stretch(updates[loop], loop.operands[0], count, loop.operands[3:], keeps_frame=True))

    if updates:
        rewrite.replace_ops(graph, edit)


def _assigns_half(op: Op) -> bool:
    if op.kind is not memory.ASSIGN or len(op.operands) != 2:
        return False
    array = access.base_of(op.operands[0])
    part, whole = (access.estimate(product(v.shape)) for v in (op.operands[0], array))
    return array.array.dense and not is_borrowed(array) and 2 * part >= whole


def _keeps_frame(update: Update) -> bool:
    """Whether every trip writes the same elements of the array, and shows it to nobody."""
    ops = update.loop.body.ops
    writers = [op for op in ops if any(storage(v) is update.array for v in written_by(op))]
    is_fixed = update.assignment.operands[0] not in dependence.defined_in(update.loop)
    return writers == [update.assignment] and is_fixed and not any(op.kind is effects.PUBLISH for op in ops)


def _assigns_most(op: Op) -> bool:
    if op.kind is not memory.ASSIGN or len(op.operands) != 2:
        return False
    array = access.base_of(op.operands[0])
    return array.array.dense and not is_borrowed(array) and frame_pays(array, op.operands[0])


def find(loop: Op, aliases: Aliases, is_candidate: Callable[[Op], bool] = _assigns_most) -> Update | None:
    ops = [op for op in loop.body.ops if op.kind is not effects.PUBLISH]
    if (
        any(op.blocks for op in ops)
        or any(v.is_array for v in loop.carried)
        or at_most(stretches.span(loop), 2)
    ):
        return None
    inside = dependence.defined_in(loop)
    for assignment in filter(is_candidate, ops):
        array = access.base_of(assignment.operands[0])
        arrays = [v for op in ops for v in op.operands if v.is_array]
        if array in inside or any(
            access.base_of(v) is not array and aliases.may_alias(v, array) for v in arrays
        ):
            continue
        copies: list[Op] = []
        for op in ops[: ops.index(assignment)]:
            if any(storage(written) is array for written in written_by(op)):
                copies.clear()
            elif op.kind is memory.COPY and op.operands[0] is array and op.result.type == array.type:
                copies += [op] * (not aliases.may_change(op.result))
        if _needs_neighbours(assignment, array, inside):
            return Update(loop, assignment, array, copies)
    return None


def _needs_neighbours(assignment: Op, array: Value, inside: set[Value]) -> bool:
    made = access.counters(assignment)[0]
    written = access.write(assignment, made)
    inlined = {v.op for v in inside if v.is_array and v.op and v.op.kind.has(Trait.ELEMENTWISE)}
    read = access.reads(assignment, tuple(counter.poly for counter in made), inlined)
    return any(other.base is array and other.index != written.index for other in read)


def _stretch(
    update: Update, first: Dim, count: Dim, carried: list[Value], keeps_frame: bool = False
) -> Sequence[Value]:
    loop, array, step = update.loop, update.array, update.loop.operands[2]

    def trip(index: Value, params: list[Value]) -> list[Value]:
        *others, old, new = params
        mapping = dict(zip(loop.body.params, [index, *others])) | {array: old}
        for op in loop.body.ops[:-1]:
            if op in update.copies:
                mapping[op.result] = old
            elif op is update.assignment:
                value = on_current(op.operands[1], mapping)
                for view in [v for v in mapping if v.is_array and access.base_of(v) is array]:
                    del mapping[view]
                mapping[array], current().location = new, op.location
                if not keeps_frame:
                    memory.assign(new, old)
                memory.assign(on_current(op.operands[0], mapping), value)
            else:
                for operand in op.operands:
                    on_current(operand, mapping)
                current().block.append(copy_op(op, mapping, {}))
        return [*(mapping.get(v, v) for v in loop.body.ops[-1].operands), new, old]

    def on_current(value: Value, mapping: dict[Value, Value]) -> Value:
        """Views of the array are made again, on the buffer that holds it now."""
        if (
            value not in mapping
            and value.op is not None
            and value.is_array
            and access.base_of(value) is array
        ):
            on_current(value.op.operands[0], mapping)
            current().block.append(copy_op(value.op, mapping, {}))
        return mapping.get(value, value)

    spare, stop = memory.empty(array.array), numbers.dim(poly(count) * step + first)
    if keeps_frame:
        memory.assign(spare, array)
    buffers = [array, spare]
    steps = stretches.for_loop(first, stop, step, [*carried, *buffers], [*loop.carried, *buffers], trip)
    steps.attrs["atomic"] = not keeps_frame or loop.attrs.get("atomic", False)  # else it has all the trips
    is_odd = numbers.apply("eq", numbers.apply("mod", count, 2), 1)
    rewrite.when(is_odd, lambda: memory.assign(array, spare))
    return steps.results[:-2]
