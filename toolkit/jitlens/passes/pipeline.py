"""The passes in order. A pass's option is its module's name, and its help text the first line of the docstring."""

from __future__ import annotations

from collections.abc import Mapping
from types import ModuleType
from typing import Any

from jitlens.ir.graph import Graph
from jitlens.ir.verifier import verify
from jitlens.passes import (
    array_loops,
    buffer_reuse,
    common_subexpressions,
    constant_folding,
    dead_code,
    fast_math,
    fusion,
    inlining,
    loop_invariant_motion,
    overlap,
    parallel,
    predication,
    renaming,
    simplification,
    unrolling,
    unswitching,
    vectorize,
)
from jitlens.passes.log import PassRecord

PIPELINE = [
    inlining,
    unrolling,
    constant_folding,
    renaming,
    common_subexpressions,
    simplification,
    predication,
    fast_math,
    dead_code,
    loop_invariant_motion,
    unswitching,
    array_loops,
    overlap,
    fusion,
    vectorize,
    parallel,
    buffer_reuse,
]


def name_of(module: ModuleType) -> str:
    return module.__name__.rpartition(".")[2]


def optional_passes() -> dict[str, tuple[Any, str]]:
    """The default and the help text of each pass that can be switched off."""
    optional = [module for module in PIPELINE if not getattr(module, "REQUIRED", False)]
    return {name_of(m): (getattr(m, "DEFAULT", True), str(m.__doc__).partition("\n")[0]) for m in optional}


def optimize(
    traced: Graph, options: Mapping[str, Any], *, keep_graphs: bool = False
) -> tuple[Graph, list[PassRecord]]:
    graph, snapshot, records = traced.copy(), traced, []
    for module in PIPELINE:
        name = name_of(module)
        record = PassRecord(
            name, name not in options or (options[name] and not options["disable_meta_optimizer"])
        )
        if record.enabled:
            module.run(graph, record)
        if keep_graphs:
            verify(graph)
            record.before = snapshot
            record.after = snapshot = graph.copy() if record.rewrites else snapshot
        records.append(record)
    verify(graph)
    return graph, records
