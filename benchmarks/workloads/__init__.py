"""Plain NumPy programs, one module per field, written without regard to what compiles."""

import difflib

from . import core, graphs, learning, linalg, new, physics, sequences, signals, sparse, statistics, stencils
from .registry import SIZES, WORKLOADS, Workload

_MODULES = (core, graphs, learning, linalg, new, physics, sequences, signals, sparse, statistics, stencils)
FIELDS = tuple(module.__name__.rpartition(".")[2] for module in _MODULES)

__all__ = ["FIELDS", "SIZES", "WORKLOADS", "Workload", "select"]


def select(names: list[str]) -> list[Workload]:
    for name in names:
        if name not in WORKLOADS and name not in FIELDS:
            close = difflib.get_close_matches(name, [*WORKLOADS, *FIELDS], n=1)
            hint = f"did you mean {close[0]!r}?" if close else "--list shows them all"
            raise ValueError(f"no workload or field is named {name!r}; {hint}")
    return [w for w in WORKLOADS.values() if not names or w.name in names or w.field in names]
