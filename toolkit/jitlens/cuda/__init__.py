"""Runs graphs on a GPU: CUDA C printed from the same loops as the CPU's code, and launched through CuPy."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from jitlens.ir.graph import Graph
    from jitlens.ir.printer import Line


Region = tuple["Graph", Mapping[str, Any]]


def lines(graph: Graph, options: Mapping[str, Any], *more: Region) -> list[Line]:
    """The kernels of optimized graphs, each line with the op that it comes from. This needs no GPU or CuPy."""
    from jitlens.cuda import listing  # listing the devices must not load the compiler

    return listing.lines([(graph, options), *more])


def to_text(graph: Graph, options: Mapping[str, Any], *more: Region) -> str:
    """One translation unit, which NVRTC compiles with no include path."""
    return "".join(f"{line.text}\n" for line in lines(graph, options, *more))
