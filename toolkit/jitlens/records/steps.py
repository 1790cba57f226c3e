"""A plan as the user's lines in the order in which they run, with the transfers between them."""

from __future__ import annotations

from dataclasses import dataclass, field

from jitlens.ir import access
from jitlens.ir.graph import FUSED
from jitlens.placement.plan import Placement, Plan
from jitlens.placement.transfers import Transfer
from jitlens.records.work import SourceLine, is_routine, line_of


@dataclass
class Step:
    line: SourceLine
    transfers: list[Transfer] = field(default_factory=list)  # that come before it
    placements: list[Placement] = field(default_factory=list)
    minor: list[Placement] = field(default_factory=list)  # of views, checks and arithmetic on single numbers


def in_order(plan: Plan) -> list[Step]:
    """Fusion interleaves lines, so each has one step for all of its ops between two transfers."""
    placements = {placement.uid: placement for placement in plan.placements}
    transfers: dict[int, list[Transfer]] = {}
    for transfer in plan.transfers:
        transfers.setdefault(transfer.before.uid, []).append(transfer)
    steps: list[Step] = []
    recent: dict[SourceLine, Step] = {}
    for op in plan.graph.walk():
        if op.uid in transfers:
            needing = transfers.pop(op.uid)
            first = placements.get(needing[0].uid)
            steps.append(Step((first.file, first.line) if first else line_of(op), needing))
            recent = {}
        if op.uid in placements and op.kind is not FUSED:
            if line_of(op) not in recent:
                steps.append(recent.setdefault(line_of(op), Step(line_of(op))))
            step, placement = recent[line_of(op)], placements[op.uid]
            is_major = op.blocks or access.is_kernel(op) or is_routine(op) or placement.group is not None
            (step.placements if is_major else step.minor).append(placement)
    return steps
