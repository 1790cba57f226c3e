"""Checks that a graph is well formed."""

from __future__ import annotations

from jitlens.ir.graph import BOOL, FOR, IF, INT, JUMP, LOOP, Array, Block, Const, Graph, Op, Trait, Value


class InvalidGraph(AssertionError):
    """A fault in the tracer or in a pass."""


def verify(graph: Graph) -> None:
    _verify_block(graph.body, set())


def _require(condition: object, op: Op, message: str) -> None:
    if not condition:
        raise InvalidGraph(f"{op.kind.name} from line {op.location.line}: {message}")


def _verify_block(block: Block, visible: set[Value]) -> None:
    if not block.ops:
        raise InvalidGraph("a block is empty")
    visible.update(block.params)
    for op in block.ops:
        _require(op.parent is block, op, "its parent is another block")
        _require(op.kind.has(Trait.TERMINATOR) == (op is block.ops[-1]), op, "a block ends in one terminator")
        _require(all(v in visible or isinstance(v, Const) for v in op.uses()), op, "uses an undefined value")
        _require(all(v.op is op for v in op.results), op, "a result belongs to another op")
        _verify_types(op)
        for inner in op.blocks:
            _require(inner.owner is op, op, "a block belongs to another op")
            _verify_block(inner, visible)
        visible.update(op.results)
    visible.difference_update(block.params, *(op.results for op in block.ops))


def _verify_types(op: Op) -> None:
    for value in op.defined():
        if value.is_array:
            _require(sorted(value.array.order) == list(range(value.ndim)), op, "bad axis order")
            sizes_are_ints = all(
                type(n) is int or (isinstance(n, Value) and n.type == INT) for n in value.shape
            )
            _require(sizes_are_ints, op, "a size is not an integer")
    if op.kind is IF:
        _require(op.operands[0].type == BOOL and len(op.blocks) == 2, op, "needs a bool and two blocks")
    elif op.kind is JUMP:
        _require(any(outer is op.target for outer in op.ancestors()), op, "its target does not enclose it")
        assert op.target is not None
        _verify_passing(op, op.operands, op.target.slots)
    elif op.kind in (FOR, LOOP):
        _require(
            all(v.type == INT for v in op.operands[: op.first_carried]), op, "its bounds are not integers"
        )
        _verify_passing(op, op.operands[op.first_carried :], op.carried)
        _verify_passing(op, op.carried if op.kind is FOR else [], op.results)
    elif op.kind.has(Trait.ELEMENTWISE):
        for value in op.operands[op.kind.name == "gather" :]:
            # Lengths may disagree behind a check that fails, once folding has made them numbers.
            _require(value.ndim <= op.result.ndim, op, "an operand has more axes than the result")


def _verify_passing(op: Op, values: list[Value], slots: list[Value]) -> None:
    _require(len(values) == len(slots), op, "passes the wrong number of values")
    for value, slot in zip(values, slots):
        if isinstance(slot.type, Array):
            fits = value.is_array and (value.dtype, value.ndim) == (slot.dtype, slot.ndim)
        else:
            fits = value.type == slot.type
        _require(fits, op, "passes a value of the wrong type")
