"""A graph in Graphviz's DOT language."""

from __future__ import annotations

from collections.abc import Sequence

from jitlens.ir.graph import Graph


def to_dot(graphs: Sequence[Graph]) -> str:
    raise NotImplementedError
