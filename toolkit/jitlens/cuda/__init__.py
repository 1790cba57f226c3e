"""Runs graphs on a GPU: CUDA C printed from the same loops as the CPU's code, and launched through CuPy."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from jitlens.ir.graph import Graph
    from jitlens.ir.printer import Line


def lines(graph: Graph, options: Mapping[str, Any]) -> list[Line]:
    """The kernels of an optimized graph, each line with the op that it comes from. This needs no GPU or CuPy."""
    from jitlens.cuda import (
        forms,
        launches,
        program,
        source,
    )  # listing the devices must not load the compiler
    from jitlens.ir.printer import Line

    made, notes = program.Program(graph, options), []
    for op in graph.walk():
        if op.kind.name == "matmul":
            notes.append(Line(f"// line {op.location.line}: a matrix product, which cuBLAS computes", op))
        elif not op.blocks and (cause := forms.lacks_kernel(op)):
            notes.append(Line(f"// line {op.location.line} runs on the host: {ascii(cause)[1:-1]}", op))
    if any(launcher.extents for launcher in made.launchers):
        notes.append(
            Line(f"// Where a length varies, these are the kernels for up to {launches.TYPICAL}.", None)
        )
    return [*notes, *source.unit_lines({kernel.text: kernel for kernel in made.kernels}.values())]


def to_text(graph: Graph, options: Mapping[str, Any]) -> str:
    """One translation unit, which NVRTC compiles with no include path."""
    return "".join(f"{line.text}\n" for line in lines(graph, options))
