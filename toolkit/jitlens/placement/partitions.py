"""Cuts a graph into pieces, and leaves to the host the loops and branches that span several."""

from __future__ import annotations

from collections.abc import Container, Iterator, Mapping
from typing import Any

from jitlens.ir.alias import Aliases
from jitlens.ir.graph import FUSED, Block, Const, Graph, Op, OpDef, Trait, Value
from jitlens.ops import effects
from jitlens.placement import kinds
from jitlens.placement.devices import HOST
from jitlens.placement.pieces import Piece
from jitlens.placement.placer import Choice

# Its block is no scope: it has no terminator, and what it defines can be used after it.
PARTITION = OpDef("partition", Trait.CONTROL)


def outer_ops(block: Block) -> Iterator[Op]:
    """The ops that the host runs itself, with each piece as one op."""
    for op in block.ops:
        yield op
        for inner in op.blocks if op.kind is not PARTITION else ():
            yield from outer_ops(inner)


def uses(op: Op) -> list[Value]:
    return op.attrs["piece"].inputs if op.kind is PARTITION else op.uses()


def defined(op: Op) -> list[Value]:
    return op.attrs["piece"].outputs if op.kind is PARTITION else op.results


class Cutter:
    """Changes `graph` in place. Each op in `alone` gets a piece to itself."""

    def __init__(
        self,
        graph: Graph,
        choices: Mapping[Op, Choice],
        options: Mapping[str, Any],
        aliases: Aliases,
        alone: Container[Op],
    ) -> None:
        self.graph, self.choices, self.options, self.alone = graph, choices, options, alone
        self.pieces: list[Piece] = []
        self._block(graph.body, ())
        needed = {value for op in outer_ops(graph.body) for value in uses(op)}
        for piece in self.pieces:
            piece.export(needed)
            piece.analyse(aliases)

    def _devices(self, op: Op) -> set[str]:
        found = {self.choices[inner].device for inner in op.walk() if inner in self.choices}
        return found | {HOST} if op.blocks and any(map(kinds.host_operands, op.walk())) else found

    def _block(self, block: Block, ignored: tuple[str, ...]) -> None:
        """`ignored` has the floating-point errors that give no warning at its start."""
        done: list[Op] = []
        run: list[Op] = []
        device: str | None = None

        def close() -> None:
            nonlocal device, ignored
            if any(op.kind not in (effects.FREE, effects.ERRSTATE) for op in run):
                done.append(self._wrap(list(run), device or HOST, ignored))
            ignored = next(
                (op.attrs["ignored"] for op in reversed(run) if op.kind is effects.ERRSTATE), ignored
            )
            run.clear()
            device = None

        for op in block.ops:
            devices = self._devices(op)
            if op.kind.has(Trait.TERMINATOR) or len(devices) > 1 and op.kind is not FUSED:
                close()
                for inner in op.blocks:
                    self._block(inner, ignored)
                done.append(op)
                continue
            own = devices.pop() if devices else None
            alone = own != HOST and bool(kinds.host_operands(op)) or op in self.alone
            if alone or own and device and own != device:
                close()
            run.append(op)
            device = device or own
            if alone:
                close()
        block.set_ops(done)

    def _wrap(self, ops: list[Op], device: str, ignored: tuple[str, ...]) -> Op:
        ops = [op for op in ops if op.kind is not effects.FREE] if _is_one_call(ops) else ops
        self.pieces.append(piece := Piece(self.graph, device, ops, ignored, self.options))
        wrapper = Op(PARTITION, attrs={"piece": piece, "device": device}, location=ops[0].location)
        wrapper.add_block().set_ops(ops)
        return wrapper


def _is_one_call(ops: list[Op]) -> bool:
    others = [op for op in ops if op.kind is not effects.FREE]
    return len(others) == 1 and kinds.is_call(others[0])


def last_uses(block: Block) -> dict[Op, list[Value]]:
    """For each of the host's ops, the arrays that nothing needs after it."""
    last: dict[Value, Op] = {}
    own = {value for value in block.params if block.owner is not None}
    dying: dict[Op, list[Value]] = {}
    for op in block.ops:
        inner = [o for body in op.blocks if op.kind is not PARTITION for o in outer_ops(body)]
        own.update(defined(op))
        used = (v for o in (op, *inner) for v in (*uses(o), *defined(o)))
        last.update({v: op for v in used if v in own and kinds.is_data(v) and not isinstance(v, Const)})
        for body in op.blocks if op.kind is not PARTITION else ():
            dying |= last_uses(body)
    for value, op in last.items():
        dying.setdefault(op, []).append(value)
    return dying
