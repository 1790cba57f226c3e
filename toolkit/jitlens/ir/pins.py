"""Which ops the `pins` option ties to a device, and which ops were asked to run in the same place."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import replace

from jitlens.errors import Location
from jitlens.ir.graph import Graph, Op

Pins = Iterable[tuple[tuple[str, int], str]]


def by_line(graph: Graph, pins: Pins) -> dict[tuple[str, int], str]:
    """An empty file name stands for the region's file."""
    return {(file or graph.location.file, line): device for (file, line), device in pins}


def pinned(location: Location, lines: Mapping[tuple[str, int], str]) -> str | None:
    """The device for this line, or else for the nearest call that led to it."""
    where: Location | None = location
    while where is not None and (where.file, where.line) not in lines:
        where = where.caller
    return lines[where.file, where.line] if where else None


def apply(graph: Graph, pins: Pins) -> None:
    if lines := by_line(graph, pins):
        for op in graph.walk():
            if device := pinned(op.location, lines):
                op.location = replace(op.location, device=device)


def wish(op: Op) -> tuple[str | None, int | None]:
    """Where `op` was asked to run. Passes merge only ops that agree on this."""
    return op.location.device, op.location.group
