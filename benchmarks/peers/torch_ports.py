"""torch.compile, which takes NumPy source as it is, on the workloads that it captures as one graph.

It unrolls Python loops and leaves the graph wherever a shape or a branch depends on the data. So it applies
to array code with short loops, and to the single step of a time loop.
"""

from functools import partial
from typing import Any

import torch

from ..workloads import Workload
from .forms import Form
from .sources import Function

WHOLE = {
    "hillshade",
    "black_scholes",
    "softmax",
    "layer_norm",
    "pairwise_distances",
    "nearest_neighbours",
    "causal_attention",
    "propagate_covariance",
    "ridge_gradient",
    "bfgs_update",
    "elastic_stress",
    "gaussian_mixture",
}
# The last argument of these counts steps that work in place.
STEPPED = {"heat_equation", "poisson_3d", "gray_scott"}


def _stepping(compiled: Function, *args: Any) -> Any:
    for _ in range(args[-1]):
        result = compiled(*args[:-1], 1)
    return result


def forms(workload: Workload) -> list[Form]:
    if workload.name not in WHOLE | STEPPED:
        return []
    compiled = torch.compile(workload.function, fullgraph=True, dynamic=False)
    return [Form("whole", compiled) if workload.name in WHOLE else Form("step", partial(_stepping, compiled))]
