"""The emulation has CuPy's names and signatures, and notices the faults that a GPU would punish."""

import inspect
import re
import shutil

import numpy as np
import pytest

from jitlens.cuda import driver, instructions

from .emulation import arrays, cuda

CLASSES = ["Stream", "Graph", "Event", "Device", "MemoryPointer", "Module", "Function"]
FUNCTIONS = ["alloc", "alloc_pinned_memory", "get_current_stream", "get_elapsed_time", "is_available"]
NVRTC = ["createProgram", "compileProgram", "getCUBIN", "getProgramLog", "destroyProgram"]


def parameters(function):
    """Cython leaves a function's signature in the first line of its docstring."""
    try:
        return list(inspect.signature(function).parameters)
    except ValueError:
        listed = re.sub(r"\[.*?\]", "", re.match(r"[\w.]+\((.*)\)", function.__doc__)[1])
        return [re.findall(r"\w+", re.split("[=:]", item)[0])[-1] for item in listed.split(",") if item]


def methods(ours, real):
    own = {name: item for name, item in vars(ours).items() if inspect.isfunction(item) and name[0] != "_"}
    return [(item, getattr(real, name)) for name, item in own.items() if item.__name__ != "<lambda>"]


def test_the_stand_in_has_the_signatures_of_the_installed_cupy():
    real = pytest.importorskip("cupy")
    pairs = [(getattr(cuda, name), getattr(real.cuda, name)) for name in FUNCTIONS]
    pairs += [(getattr(cuda.nvrtc, name), getattr(real.cuda.nvrtc, name)) for name in NVRTC]
    pairs += [(item, getattr(real.cuda.runtime, name)) for name, item in vars(cuda.runtime).items()]
    pairs += [pair for name in CLASSES for pair in methods(getattr(cuda, name), getattr(real.cuda, name))]
    pairs += methods(arrays.Generator, real.random.Generator)
    for ours, theirs in [*pairs, *methods(arrays.ndarray, real.ndarray)]:
        assert parameters(theirs)[: len(parameters(ours))] == parameters(ours), theirs
    assert not [name for name in vars(arrays.ndarray) if name[0] != "_" and not hasattr(real.ndarray, name)]


FAULTS = {
    "out of bounds": "store<int>(a + 4 * (threadIdx.x + 1), 0);",
    "misaligned": "store<int>(a + 2, 0);",
    "never comes": "if (threadIdx.x) __syncthreads();",
    "not in its mask": "__shfl_xor_sync(15u, 1, 16);",
}


@pytest.mark.skipif(not shutil.which("g++"), reason="the emulation needs g++")
@pytest.mark.parametrize("fault", FAULTS)
def test_the_emulation_notices(fault):
    source = f'extern "C" __global__ void __launch_bounds__(64) faulty(char* a) {{ {FAULTS[fault]} }}'
    module, memory = cuda.Module(), cuda.alloc(256)
    module.load(driver.compile_source(cuda.nvrtc, instructions.PRELUDE + source, "90", False))
    with pytest.raises(AssertionError, match="the kernel takes"):
        module.get_function("faulty")((1,), (64,), [np.int32(0)])
    module.get_function("faulty")((1,), (64,), [memory.ptr])
    with pytest.raises(cuda.CUDARuntimeError, match=fault):
        cuda.get_current_stream().synchronize()
