"""The CUDA source of regions, for reading."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from jitlens.cuda import forms, launches, source
from jitlens.cuda.program import Program
from jitlens.ir.graph import Graph
from jitlens.ir.printer import Line
from jitlens.ops import reductions


def _notes(graph: Graph) -> Iterator[Line]:
    for op in graph.walk():
        if op.kind is reductions.MATMUL:
            yield Line(f"// line {op.location.line}: a matrix product, which cuBLAS computes", op)
        elif not op.blocks and (cause := forms.lacks_kernel(op)):
            yield Line(f"// line {op.location.line} runs on the host: {ascii(cause)[1:-1]}", op)


def lines(regions: Iterable[tuple[Graph, Mapping[str, Any]]]) -> list[Line]:
    programs = [(graph, Program(graph, options)) for graph, options in regions]
    notes = [note for graph, _ in programs for note in _notes(graph)]
    if any(launcher.extents for _, program in programs for launcher in program.launchers):
        notes.append(
            Line(f"// Where a length varies, these are the kernels for up to {launches.TYPICAL}.", None)
        )
    return [*notes, *source.unit_lines(kernel for _, program in programs for kernel in program.kernels)]
