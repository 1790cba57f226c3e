"""What `np.empty` leaves in an array is no result, so it must not count as a difference."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np

from jitlens.ir.graph import Const, Graph, Scalar
from jitlens.ops import memory
from jitlens.records import budget
from jitlens.records.replay import Outcome, Replay
from jitlens.runtime.variant import Variant


def _outcome_filled(replay: Replay, graph: Graph, filler: int, limit: float) -> Outcome | None:
    usual, graph = replay.variant(replay.options), graph.copy()
    for op in graph.walk():
        if op.kind is memory.EMPTY:
            op.kind, op.operands = memory.FILL, [Const(op.result.dtype.type(filler), Scalar(op.result.dtype))]
    run = replay.running(Variant(replace(usual.traced, graph=graph), usual.signature, usual.options))
    with replay.isolated(), budget.time_limit(limit):
        replay.reset()
        return replay.outcome(run(), is_plain=False)
    return None


def _patched(ours: Any, theirs: Any, zeros: Any, ones: Any) -> Any:
    things = ours, theirs, zeros, ones
    if all(isinstance(thing, dict) for thing in things):
        return {
            k: _patched(*(t[k] for t in things)) if all(k in t for t in things) else ours[k] for k in ours
        }
    if all(isinstance(thing, list) for thing in things) and len({*map(len, things)}) == 1:
        return list(map(_patched, *things))
    if (
        all(isinstance(thing, np.ndarray) for thing in things)
        and len({(t.shape, t.dtype) for t in things}) == 1
    ):
        return np.where((zeros != ones) & (zeros == zeros), theirs, ours)
    return ours


def ignoring(replay: Replay, ours: Outcome, theirs: Outcome, limit: float) -> Outcome:
    """`ours`, with the elements of `theirs` wherever a result follows what an empty array was filled with."""
    graph = replay.variant(replay.options).traced.graph
    if graph is None or all(op.kind is not memory.EMPTY for op in graph.walk()):
        return ours
    return _patched(ours, theirs, *(_outcome_filled(replay, graph, filler, limit) for filler in (0, 1)))
