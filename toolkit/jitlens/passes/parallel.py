"""Share the rows of each large kernel among threads. The result is the same for any number of threads."""

from __future__ import annotations

from jitlens.ir.graph import Graph
from jitlens.ir.sizes import at_most
from jitlens.loops import schedule
from jitlens.passes.log import PassRecord


def run(graph: Graph, log: PassRecord) -> None:
    for op in schedule.kernels_of(graph.body):
        if any(schedule.rows_of(root).sharing is schedule.Sharing.SERIAL for root in schedule.roots_of(op)):
            log.decline(op, "not threaded: it has to keep NumPy's order of operations")
        elif at_most(schedule.cost(op), schedule.THREADS_PAY):
            log.decline(op, "not threaded: too little work to repay waking a thread")
        else:
            op.attrs["threads"] = True
            log.rewrite(op, "threaded")
