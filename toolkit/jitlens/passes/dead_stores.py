"""Leave out writes that nothing reads, such as the inside of a copy that a stencil then overwrites."""

from __future__ import annotations

from jitlens.ir import access, dependence, layout, rewrite
from jitlens.ir.alias import Aliases, storage
from jitlens.ir.graph import Graph, Op, Trait, Value, free_values
from jitlens.ir.sizes import Poly, at_most, poly, product, same_shape
from jitlens.ops import effects, memory, views
from jitlens.passes import dead_code
from jitlens.passes.log import PassRecord

HOST_ONLY = True
_REACH = 200  # ops that may stand between two writes
_LARGE, _LONG_ROW, _THIN = 8192, 48, 4  # elements, for a frame to be cheaper than the whole


def run(graph: Graph, log: PassRecord) -> None:
    if not any(op.kind is memory.ASSIGN for op in graph.walk()):
        return
    aliases, unread = Aliases(graph), _unread(graph)
    covered: dict[Op, Value] = {}  # writes, with the part of each that is overwritten unseen
    for block in graph.body.blocks():
        if any(op.kind is memory.ASSIGN for op in block.ops):
            for at, op in enumerate(block.ops):
                if (target := _target(op)) is not None and (
                    part := _overwritten(target, block.ops[at + 1 : at + _REACH], aliases)
                ):
                    if part is target or frame_pays(target, part) and not _reads_itself(op, aliases):
                        covered[op] = part

    def edit(op: Op) -> list[Value] | None:
        if op.kind is memory.ASSIGN and (
            storage(op.operands[0]) in unread or covered.get(op) is op.operands[0]
        ):
            log.rewrite(op, "nothing reads what this writes")
            return []
        if op not in covered:
            return None
        log.rewrite(op, "only the edges are written, as the rest is overwritten before it is read")
        whole = memory.empty(op.result.array) if op.results else op.operands[0]
        _assign_frame(whole, op.operands[-1], covered[op])
        return [whole] if op.results else []

    if covered or unread:
        rewrite.replace_ops(graph, edit)
        dead_code.run(graph, PassRecord(log.name))


def _unread(graph: Graph) -> set[Value]:
    """The new arrays that are assigned to, and used in no other way."""
    written, used = set[Value](), set[Value]()
    for op in graph.walk():
        if op.kind is memory.ASSIGN:
            written.add(storage(op.operands[0]))
        if not op.kind.has(Trait.VIEW):
            used.update(map(storage, op.operands[op.kind is memory.ASSIGN :]))
    return {v for v in written - used if v.op is not None and v.op.kind in (memory.EMPTY, memory.FILL)}


def _target(op: Op) -> Value | None:
    if op.kind is memory.ASSIGN and len(op.operands) == 2:
        return op.operands[0]
    return op.result if op.kind in (memory.COPY, memory.FILL) and op.result.is_array else None


def _reads_itself(op: Op, aliases: Aliases) -> bool:
    """Then one side of a frame could overwrite what the next has to read."""
    return op.kind is memory.ASSIGN and op.operands[1].is_array and aliases.may_alias(*op.operands)


def _overwritten(target: Value, later: list[Op], aliases: Aliases) -> Value | None:
    """The view that the next op to come near `target` assigns, if nothing can see `target` until then."""
    for op in later:
        if (
            op.may_fail
            or op.blocks
            or op.kind.has(Trait.EFFECT | Trait.TERMINATOR)
            and op.kind is not effects.PUBLISH
        ):
            return None
        if op.kind.has(Trait.VIEW) or op.kind is effects.PUBLISH:
            continue
        near = [v for v in free_values(op) if v.is_array and dependence.may_overlap(target, v, aliases)]
        if near:
            is_plain = op.kind is memory.ASSIGN and len(op.operands) == 2 and near == op.operands[:1]
            return (
                near[0]
                if is_plain and (near[0] is not target or target.op is None or layout.is_view(target))
                else None
            )
    return None


def _box(whole: Value, part: Value) -> list[tuple[Poly, Poly]] | None:
    """Where `part` starts and stops on each axis, if it is a plain slice of `whole` with constant margins."""
    if part.op is None or not layout.is_view(part) or part.op.operands[0] is not whole:
        return None
    _, starts, links = layout.view_parts(part.op)
    if [(axis, other, poly(step)) for axis, other, step in links] != [(k, k, 1) for k in range(whole.ndim)]:
        return None
    box = [(poly(start), poly(start) + length) for start, length in zip(starts, part.shape)]
    margins = (m.constant for (low, high), n in zip(box, whole.shape) for m in (low, poly(n) - high))
    return (
        box if part.ndim == whole.ndim and all(m is not None and 0 <= m <= _THIN for m in margins) else None
    )


def frame_pays(whole: Value, part: Value) -> bool:
    """Whether writing only what `part` leaves of `whole` is much less work than writing all."""
    last = layout.fastest_axis(whole.array)
    if last is None or _box(whole, part) is None or not at_most(_LONG_ROW, whole.shape[last]):
        return False
    return access.estimate(product(whole.shape)) >= _LARGE


def _assign_frame(whole: Value, value: Value, part: Value) -> None:
    assert part.op is not None
    box = _box(part.op.operands[0], part) or []
    if value.is_array and not same_shape(value.shape, whole.shape):
        value = views.broadcast_to(value, whole.shape)
    spans = [(poly(0), poly(n)) for n in whole.shape]
    for axis in whole.array.order:
        for low, high in ((poly(0), box[axis][0]), (box[axis][1], spans[axis][1])):
            if low != high:
                side = [*spans[:axis], (low, high), *spans[axis + 1 :]]
                memory.assign(*(_sliced(v, side) if v.is_array else v for v in (whole, value)))
        spans[axis] = box[axis]


def _sliced(array: Value, spans: list[tuple[Poly, Poly]]) -> Value:
    links = [(k, k, 1) for k in range(array.ndim)]
    return views.view(array, [low for low, _ in spans], [high - low for low, high in spans], links)
