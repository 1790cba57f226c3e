"""Numba: a workload's own source where Numba takes it, and otherwise the loops that its users would write."""

import warnings
from functools import cache

import numba
import numpy as np

from ...workloads import WORKLOADS, Workload
from ..forms import REWRITTEN, Form
from ..sources import Function, converted, ports_of, replacing, stays_in_python
from . import discrete, learning, new, numerics, rewritten, signals, statistics, stencils

MODULES = (discrete, learning, new, numerics, rewritten, signals, statistics, stencils)
# The freedoms that XLA takes too. The others would break the workloads that hold NaN or infinity.
FAST_MATH = {"reassoc", "contract", "nsz", "arcp"}

warnings.simplefilter("ignore", numba.NumbaPerformanceWarning)
# Starts the thread pool, which parallel code from the cache on disk expects to find.
numba.get_num_threads()


def _form(source: Function, label: str, parallel: bool) -> Form:
    def compile_one(function: Function) -> Function:
        if stays_in_python(function):
            return function
        function = replacing(function, bool=np.bool_)
        # The cache on disk tells functions apart by name, not by options.
        function.__qualname__ += f"_{source.__name__}_{'parallel' if parallel else 'serial'}"
        on_disk = bool(numba.config.CACHE_DIR)  # type: ignore[attr-defined]
        return numba.njit(function, parallel=parallel, fastmath=FAST_MATH, error_model="numpy", cache=on_disk)

    return Form(f"{label}, {'parallel' if parallel else 'serial'}", converted(source, compile_one))


# Code is compiled for types, not shapes, so it serves every size.
@cache
def _forms(name: str) -> list[Form]:
    workload = WORKLOADS[name]
    sources = {"adapted" if port.__name__ == name else REWRITTEN: port for port in ports_of(name, MODULES)}
    if "adapted" not in sources:
        sources["unchanged"] = workload.function
    # Each trip of a scalar loop depends on the last, so the parallel form would be the same code.
    choices = [False] if workload.scalar_loop else [False, True]
    return [_form(source, label, parallel) for label, source in sources.items() for parallel in choices]


def forms(workload: Workload) -> list[Form]:
    return _forms(workload.name)
