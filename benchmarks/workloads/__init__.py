"""Plain NumPy programs, one module per field, written without regard to what compiles."""

from . import core, graphs, learning, linalg, physics, sequences, signals, sparse, statistics, stencils
from .registry import SIZES, WORKLOADS, Workload

FIELDS = tuple(
    module.__name__.rpartition(".")[2]
    for module in (core, graphs, learning, linalg, physics, sequences, signals, sparse, statistics, stencils)
)

__all__ = ["FIELDS", "SIZES", "WORKLOADS", "Workload"]
