"""Run the innermost loop of each kernel on several elements at once, with SIMD instructions."""

from __future__ import annotations

from jitlens.ir.graph import Graph, Op
from jitlens.loops import schedule
from jitlens.ops import indexing, reductions
from jitlens.passes.log import PassRecord


def _moves_rows(op: Op) -> bool:
    return op.kind is indexing.SCATTER and op.attrs["place"][2] > 0


def run(graph: Graph, log: PassRecord) -> None:
    for op in schedule.kernels_of(graph.body):
        if all(schedule.is_sequential(root) and not _moves_rows(root) for root in schedule.roots_of(op)):
            log.decline(op, "not vectorized: each step depends on the one before")
        else:
            op.attrs["simd"] = True
            log.rewrite(op, "vectorized")
    for op in graph.walk():
        if op.kind is reductions.MATMUL and op.result.dtype.kind == "f":
            op.attrs["simd"] = True
            log.rewrite(
                op,
                "computed tile by tile in vector registers, unless it is large enough for BLAS",
            )
