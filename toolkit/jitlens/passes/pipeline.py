"""The passes in order. A pass's option is its module's name, and its help text the first line of the docstring."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from types import ModuleType
from typing import Any

from jitlens import placement
from jitlens.ir import pins
from jitlens.ir.graph import Graph
from jitlens.ir.verifier import verify
from jitlens.passes import (
    array_loops,
    buffer_reuse,
    check_hoisting,
    common_subexpressions,
    constant_folding,
    dead_code,
    dead_stores,
    double_buffering,
    fast_math,
    forwarding,
    fusion,
    inlining,
    late_assignments,
    layouts,
    loop_invariant_motion,
    overlap,
    parallel,
    partial_sorts,
    predication,
    registry,
    renaming,
    simplification,
    small_constants,
    stacked_products,
    tiling,
    unrolling,
    unswitching,
    vectorize,
)
from jitlens.passes.log import PassRecord
from jitlens.passes.registry import Pass, PassError

PIPELINE = [
    inlining,
    small_constants,
    unrolling,
    constant_folding,
    renaming,
    common_subexpressions,
    simplification,
    forwarding,
    predication,
    fast_math,
    dead_code,
    partial_sorts,
    loop_invariant_motion,
    check_hoisting,
    unswitching,
    stacked_products,
    late_assignments,
    array_loops,
    double_buffering,
    dead_stores,
    tiling,
    overlap,
    layouts,
    fusion,
    vectorize,
    parallel,
    buffer_reuse,
]


def name_of(module: ModuleType) -> str:
    return module.__name__.rpartition(".")[2]


_OWN = [
    Pass(
        name_of(m),
        m.run,
        str(m.__doc__),
        getattr(m, "DEFAULT", True),
        getattr(m, "REQUIRED", False),
        getattr(m, "HOST_ONLY", False),
    )
    for m in PIPELINE
]
_registered: tuple[Pass, ...] = ()


def register(new: Pass, after: str) -> tuple[Pass, ...]:
    """Add a user's pass, or replace the one of its name. Gives all of the user's passes."""
    global _registered
    if any(step.name == new.name for step in _OWN):
        raise ValueError(f"{new.name!r} is one of jitlens's own passes. Choose another name.")
    if after not in (names := [step.name for step in in_order(_registered) if step.name != new.name]):
        raise ValueError(f"There is no pass {after!r} to run after. The passes are: {', '.join(names)}.")
    _registered = registry.inserted(_registered, new, after)
    return _registered


def unregister(name: str) -> tuple[Pass, ...]:
    global _registered
    if name not in (names := [step.name for step in _registered]):
        raise ValueError(f"No pass {name!r} is registered. Registered passes: {', '.join(names) or 'none'}.")
    _registered = tuple(step for step in _registered if step.name != name)
    return _registered


def in_order(registered: Sequence[Pass]) -> list[Pass]:
    return [step for own in _OWN for step in (own, *(p for p in registered if p.after == own.name))]


def optional_passes() -> dict[str, tuple[Any, str]]:
    """The default and the help text of each pass that can be switched off."""
    return {p.name: (p.default, p.doc.partition("\n")[0]) for p in in_order(_registered) if not p.required}


def optimize(
    traced: Graph, options: Mapping[str, Any], *, keep_graphs: bool = False
) -> tuple[Graph, list[PassRecord]]:
    graph, snapshot, records = traced.copy(), traced, []
    pins.apply(graph, options["pins"])
    on_host = not placement.may_leave_host(graph, options)
    suspect: Pass | None = None  # the last of the user's passes that changed the graph
    for step in in_order(getattr(options, "passes", ())):
        wanted = options.get(step.name, step.default) and not options["disable_meta_optimizer"]
        record = PassRecord(step.name, step.required or wanted, doc=step.doc)
        if record.enabled and (on_host or not step.host_only):
            _run(step, graph, record, suspect)
            suspect = step if step.after and record.rewrites else suspect
        elif record.enabled and step.run is double_buffering.run:
            double_buffering.run_off_host(graph, record)
        if keep_graphs:
            verify(graph)
            record.before = snapshot
            record.after = snapshot = graph.copy() if record.rewrites else snapshot
        records.append(record)
    verify(graph)
    return graph, records


def _run(step: Pass, graph: Graph, record: PassRecord, suspect: Pass | None) -> None:
    if step.after:
        return registry.run_checked(step, graph, record)
    try:
        step.run(graph, record)
    except Exception as error:
        if suspect is None:
            raise
        raise PassError(suspect.name, f"left a graph on which `{step.name}` failed ({error!r})") from error
