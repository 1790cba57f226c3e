"""Share the rows of each large kernel among threads. The result is the same for any number of threads."""

from __future__ import annotations

from jitlens.ir import access
from jitlens.ir.graph import FUSED, Graph, Op, Trait
from jitlens.ir.sizes import at_most, product
from jitlens.loops import schedule
from jitlens.passes.log import PassRecord

_ALONE = 5  # how much more work it takes to pay for threads, beside a serial kernel that moves the data back


def run(graph: Graph, log: PassRecord) -> None:
    for block in graph.body.blocks():
        if block.owner is None or block.owner.kind is not FUSED:
            teams: dict[int, list[Op]] = {}
            for op in block.ops:
                if size := _elements(op):
                    teams.setdefault(next((n for n in teams if n <= 2 * size <= 4 * n), size), []).append(op)
            for team in teams.values():
                _decide(team, log)


def _is_kernel(op: Op) -> bool:
    return op.kind is FUSED or access.is_kernel(op)


def _elements(op: Op) -> int:
    """How many elements a kernel goes through, or another op such as a library call produces."""
    if _is_kernel(op):
        return max(map(schedule.work, schedule.roots_of(op)))
    produces = not (op.blocks or op.kind.has(Trait.VIEW | Trait.SHAPED))
    return max((access.estimate(product(v.shape)) for v in op.results if v.is_array and produces), default=0)


def _is_serial(op: Op) -> bool:
    roots = schedule.roots_of(op)
    return not _is_kernel(op) or any(schedule.rows_of(r).sharing is schedule.Sharing.SERIAL for r in roots)


def _decide(team: list[Op], log: PassRecord) -> None:
    """Kernels of one size tend to share arrays. Threading only some would move those between cores each time.

    A kernel's `threads_from` is the cost from which it uses them, which for dynamic sizes is tested at run time.
    """
    costs = {op: max(access.estimate(schedule.cost(op)), 1) for op in filter(_is_kernel, team)}
    mean, mixed = sum(costs.values()) / max(len(costs), 1), any(map(_is_serial, team))
    for op in costs:
        least = schedule.THREADS_PAY * (_ALONE if mixed else min(costs[op] / mean, _ALONE))
        if _is_serial(op):
            log.decline(op, "not threaded: it has to keep NumPy's order of operations")
        elif at_most(schedule.cost(op), int(least)):
            log.decline(op, "not threaded: too little work to repay waking a thread")
        else:
            op.attrs["threads"], op.attrs["threads_from"] = True, int(least)
            log.rewrite(op, "threaded")
