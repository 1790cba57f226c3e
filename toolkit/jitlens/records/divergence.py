"""Finds the first line at which two sets of options give different numbers."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from jitlens.errors import Location
from jitlens.ir import rewrite
from jitlens.ir.graph import Const, Graph, Handle, Op, Trait, Value
from jitlens.ops import effects, memory
from jitlens.records import agreement, budget, uninitialized, work
from jitlens.records.agreement import Difference
from jitlens.records.replay import Outcome, Replay
from jitlens.runtime.variant import Variant
from jitlens.settings import Options

_MOST_BYTES, _BYTES_EACH = 128 * 2**20, 512  # of values that are kept to compare with


@dataclass(frozen=True)
class Divergence:
    result: Difference  # the result that differs most
    location: Location | None = None  # None if the line could not be found in time
    value: Difference | None = None  # the first value that differs, on that line
    visit: int = 1  # how often the line has run by then


class _Enough(BaseException):
    pass


def _worst(differences: Iterator[Difference]) -> Difference | None:
    return max((d for d in differences if d.ulp), key=lambda d: (d.relative, d.ulp), default=None)


def _outcome(replay: Replay, options: Options, limit: float) -> Outcome | None:
    run = replay.compiled(options)
    with replay.isolated(), budget.time_limit(limit):
        replay.reset()
        return replay.outcome(run(), is_plain=False)
    return None


def _watched_values(graph: Graph, every_line: bool) -> dict[Op, Value]:
    """What a line hands on: to other lines, or only what is written or leaves its block, which is stored anyway."""
    users, found = rewrite.users_of(graph), {}
    for op in graph.walk():
        if op.blocks or op.kind.has(Trait.VIEW | Trait.WRITES) or op.kind is memory.EMPTY or not op.results:
            continue
        value = op.results[-1]
        is_handed_on = any(
            user.kind.has(Trait.WRITES | Trait.EFFECT | Trait.TERMINATOR)
            or (every_line and (user.blocks or work.line_of(user) != work.line_of(op)))
            for user in users.get(value, ())
        )
        is_data = not isinstance(value.type, Handle) and (not value.is_python or value.dtype.kind in "fc")
        if is_data and (is_handed_on or every_line and value.name) and not isinstance(value, Const):
            found[op] = value
    return found


def _run_watched(
    replay: Replay, options: Options, every_line: bool, see: Callable[..., None], limit: float
) -> None:
    """Calls `see` with the location, the name and the contents of each watched value."""
    usual = replay.variant(options)
    assert usual.traced.graph is not None
    graph = usual.traced.graph.copy()
    probes = {}
    for op, value in _watched_values(graph, every_line).items():
        attrs = {"name": "watch", "function": partial(see, op.location, value.name)}
        probes[op] = [Op(effects.EFFECT_CALL, [value], (), attrs, op.location)]
    for block in graph.body.blocks():
        block.set_ops(each for op in block.ops for each in (op, *probes.get(op, ())))
    run = replay.running(Variant(replace(usual.traced, graph=graph), usual.signature, options))
    with replay.isolated(), suppress(_Enough), budget.time_limit(limit):
        replay.reset()
        run()


def _first_line(
    replay: Replay, options: Options, reference: Options, every_line: bool, limit: float
) -> dict[str, Any]:
    kept: list[tuple[Location, Any]] = []
    found: dict[str, Any] = {}
    room, at = _MOST_BYTES, 0

    def keep(location: Location, name: str, value: Any) -> None:
        nonlocal room
        kept.append((location, np.array(value)))
        if (room := room - kept[-1][1].nbytes - _BYTES_EACH) < 0:
            raise _Enough

    def compare(location: Location, name: str, value: Any) -> None:
        nonlocal at
        if at == len(kept) or kept[at][0] != location:
            raise _Enough
        if (difference := _worst(agreement.compare(name, np.asarray(value), kept[at][1]))) is not None:
            visit = sum(earlier == location for earlier, _ in kept[: at + 1])
            found.update(location=location, value=difference, visit=visit)
            raise _Enough
        at += 1

    _run_watched(replay, reference, every_line, keep, limit)
    _run_watched(replay, options, every_line, compare, limit)
    return found


def find(replay: Replay, options: Options, reference: Options, limit: float) -> Divergence | None:
    """None if the results are the same, or if a run takes longer than `limit`."""
    budget.begin("Comparing the numbers")
    ours, theirs = (_outcome(replay, chosen, limit) for chosen in (options, reference))
    if ours is None or theirs is None:
        return None
    result = _worst(agreement.compare_all(ours, theirs))
    if result is not None and result.ulp > agreement.ROUNDING_ULP:
        result = _worst(agreement.compare_all(uninitialized.ignoring(replay, ours, theirs, limit), theirs))
    if result is None:
        return None
    # Watching a value keeps it from being fused away, which may be just what changes the numbers.
    for every_line in (True, False):
        budget.begin("Looking for the first line that differs", limit)
        if found := _first_line(replay, options, reference, every_line, limit):
            return Divergence(result, **found)
    return Divergence(result)
