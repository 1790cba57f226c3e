"""A GPU for machines that have none: a stand-in for CuPy that runs the real kernel sources on the CPU.

It shows that the kernels and their launches are right. It says nothing about speed, or about CUDA's math library.
"""

import contextlib
import functools
import sys
from types import ModuleType

import numpy as np

from jitlens.placement import devices

from . import arrays, cuda


def _module(name, numpy_module, **own):
    def attribute(attribute):
        if attribute.startswith("_"):
            raise AttributeError(attribute)
        return arrays.like(numpy_module, attribute)

    module = ModuleType(name)
    vars(module).update(own, __getattr__=functools.cache(attribute))
    return module


cupy = _module(
    "cupy",
    np,
    cuda=cuda,
    ndarray=arrays.ndarray,
    asnumpy=lambda a: a.get() if isinstance(a, arrays.ndarray) else np.asarray(a),
    may_share_memory=lambda a, b: np.may_share_memory(a._host, b._host),
    random=_module("cupy.random", None, default_rng=arrays.Generator),
    linalg=_module("cupy.linalg", np.linalg),
    fft=_module("cupy.fft", np.fft),
)


@contextlib.contextmanager
def installed():
    """Inside this block, `import cupy` gives the stand-in, and the machine has one GPU."""
    real = sys.modules.get("cupy")
    sys.modules["cupy"] = cupy
    try:
        yield cupy
    finally:
        if real is None:
            del sys.modules["cupy"]
        else:
            sys.modules["cupy"] = real
        devices.resolve.cache_clear()


def unless_present():
    """The emulation, unless this machine has a real GPU. Either way the block gets `cupy`."""
    is_present = "gpu:0" in devices.names()
    return contextlib.nullcontext(sys.modules["cupy"]) if is_present else installed()
