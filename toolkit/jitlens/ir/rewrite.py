"""Edits that move ops into and out of blocks."""

from __future__ import annotations

from collections.abc import Callable, Container, Sequence

from jitlens.ir.builder import Builder, bind, current
from jitlens.ir.graph import IF, Block, Graph, Op, OpDef, Trait, Type, Value, copy_values, jump
from jitlens.ir.sizes import same_shape


def users_of(graph: Graph) -> dict[Value, list[Op]]:
    users: dict[Value, list[Op]] = {}
    for op in graph.walk():
        for value in op.uses():
            users.setdefault(value, []).append(op)
    return users


def outline(kind: OpDef, ops: Sequence[Op], needed: Container[Value], users: dict[Value, list[Op]]) -> Op:
    """Wrap `ops` in a block whose results stand for the `needed` values from here on."""
    wrapper = Op(kind, location=ops[-1].location)
    defined = [value for op in ops for value in op.results]
    sizes = {n for value in defined if value in needed for n in value.shape}
    leaving = [value for value in defined if value in needed or value in sizes]
    wrapper.add_block().set_ops([*ops, jump(wrapper, leaving)])
    mapping = {value: wrapper.add_result(Value(value.type, value.name)) for value in leaving}
    wrapper.substitute(mapping)
    inside = set(wrapper.walk())
    for value, result in mapping.items():
        result.limits = value.limits
        users[result] = [user for user in users.get(value, ()) if user not in inside]
        users[value] = [*(user for user in users.get(value, ()) if user in inside), wrapper.body.ops[-1]]
        for user in users[result]:
            user.substitute(mapping)
    for value in wrapper.uses():
        users.setdefault(value, []).append(wrapper)
    return wrapper


def expand(block: Block, edit: Callable[[Op], list[Op] | None]) -> None:
    """Put the ops that `edit` gives in place of each op, and edit those too. With None, the op stays.

    Whatever comes to stand after a terminator is dropped.
    """
    ops: list[Op] = []
    pending = block.ops[::-1]
    while not (ops and ops[-1].kind.has(Trait.TERMINATOR)):
        op = pending.pop()
        if (others := edit(op)) is None:
            ops.append(op)
        else:
            pending += reversed(others)
    block.set_ops(ops)


def replace_ops(graph: Graph, edit: Callable[[Op], Sequence[Value] | None]) -> None:
    """Offer each op to `edit`, which may build others in its place and give the values that stand for its results.

    With None the op stays, and whatever `edit` has built is dropped. Inner blocks come before their owner.
    """
    mapping: dict[Value, Value] = {}

    def visit(block: Block, builder: Builder) -> None:
        old, block.ops = block.ops, []
        for op in old:
            if mapping:
                op.substitute(mapping)
            for inner in op.blocks:
                visit(inner, builder)
            count, builder.block, builder.location = len(block.ops), block, op.location
            if (values := edit(op)) is None:
                drop_from(block, count)
                block.append(op)
                continue
            for result, value in zip(op.results, values, strict=True):
                _require_same_type(op, result, value)
                mapping[result], value.name = value, value.name or result.name

    with Builder(graph).opened() as builder:
        visit(graph.body, builder)


def drop_from(block: Block, count: int) -> None:
    """Take back the ops that were appended after the first `count`, so that the builder does not reuse them."""
    for op in block.ops[count:]:
        op.parent = None
    del block.ops[count:]


def _require_same_type(op: Op, old: Value, new: Value) -> None:
    if old.is_array and new.is_array:
        fits = (old.dtype, old.array.order) == (new.dtype, new.array.order) and same_shape(
            old.shape, new.shape
        )
    else:
        fits = old.type == new.type
    if not fits:
        raise TypeError(f"what replaces `{op.kind.name}` of line {op.location.line} has another type")


def either(test: Value, types: Sequence[Type], *arms: Callable[[], Sequence[Value]]) -> list[Value]:
    """Append a branch. Each of the two `arms` builds its ops, and gives the results."""
    branch = bind(IF, [test], types)
    for arm in arms:
        with current().inside(branch.add_block()) as block:
            block.append(jump(branch, arm()))
    return branch.results


def when(test: Value | bool, build: Callable[[], object]) -> None:
    """Append what `build` makes, to run only if `test` holds."""

    def arm() -> list[Value]:
        build()
        return []

    if isinstance(test, Value):
        either(test, [], arm, list)
    elif test:
        build()


def splice(op: Op, block: Block, mapping: dict[Value, Value]) -> list[Op]:
    """The ops of `block`, to stand in place of `op`, to which only the block's last op may jump."""
    if block.ops[-1].target is not op:
        return block.ops
    mapping.update(zip(op.results, block.ops[-1].operands))
    return block.ops[:-1]


def branch_around(op: Op, test: Value) -> Op:
    """An `if` that runs `op` in its first block and takes over its results. The caller adds the second block."""
    branch = Op(IF, [test], location=op.location)
    hand_over_results(op, branch)
    branch.add_block().set_ops([op, jump(branch, op.results)])
    return branch


def hand_over_results(op: Op, heir: Op) -> None:
    results, op.results = op.results, []
    for result, copy in zip(results, copy_values(results, {})):
        heir.add_result(result)
        op.add_result(copy)
