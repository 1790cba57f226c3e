"""Put the bodies of helper functions where they are called, so that the other passes see across calls."""

from __future__ import annotations

from jitlens.ir import rewrite
from jitlens.ir.graph import CALL, Graph, Value
from jitlens.passes.log import PassRecord


def run(graph: Graph, log: PassRecord) -> None:
    mapping: dict[Value, Value] = {}
    for block in reversed(graph.body.blocks()):
        ops = []
        for op in block.ops:
            if op.kind is CALL:
                log.rewrite(op, f"inlined `{op.attrs['name']}`")
            ops += rewrite.splice(op, op.body, mapping) if op.kind is CALL else [op]
        block.set_ops(ops)
    if mapping:
        graph.substitute(mapping)
