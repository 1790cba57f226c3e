"""Compiles kernels with NVRTC, and launches them one by one or as CUDA graphs."""

from __future__ import annotations

import threading
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from jitlens.cuda import source
from jitlens.ir.graph import Value

_KERNELS, _GRAPHS = 4096, 64  # that are remembered


def compile_source(nvrtc: Any, text: str, architecture: str, fast_math: bool) -> bytes:
    """A cubin. CuPy's own way to compile would flush float32 subnormals to zero."""
    program = nvrtc.createProgram(text, "jitlens.cu", (), ())
    try:
        options = f"--gpu-architecture=sm_{architecture}", "--std=c++17", f"--fmad={str(fast_math).lower()}"
        nvrtc.compileProgram(program, options)
        return nvrtc.getCUBIN(program)
    except nvrtc.NVRTCError as error:
        raise RuntimeError(f"NVRTC could not compile a kernel: {nvrtc.getProgramLog(program)}") from error
    finally:
        nvrtc.destroyProgram(program)


class Launch(NamedTuple):
    function: Any
    grid: tuple[int]
    block: tuple[int]
    arguments: list[Any]
    redirectable: list[tuple[int, Value]]  # where the pointer of each indirect scalar that came by value is


@dataclass
class _Sequence:
    launches: Sequence[Launch]
    graph: Any = None


def _remember(cache: dict[Any, Any], key: Hashable, item: Any, limit: int) -> None:
    cache.pop(key, None)
    cache[key] = item
    if len(cache) > limit:
        del cache[next(iter(cache))]


class Driver:
    """One GPU, which is CuPy's current device whenever this is called."""

    def __init__(self, cupy: Any, number: int) -> None:
        self.cupy, self.number = cupy, number
        self._functions: dict[tuple[str, int, bool], Any] = {}
        self._sequences: dict[Hashable, _Sequence] = {}
        self._lock = threading.Lock()

    def load(self, kernels: Sequence[source.Kernel], fast_math: bool) -> list[Any]:
        """The function of each kernel. Those not seen before are compiled together."""
        cuda, keys = self.cupy.cuda, [(kernel.text, kernel.threads, fast_math) for kernel in kernels]
        with self._lock:
            found = {key: self._functions[key] for key in keys if key in self._functions}
            if new := {key: kernel for key, kernel in zip(keys, kernels) if key not in found}:
                text, module = source.joined(source.unit_lines(new.values())), cuda.Module()
                module.load(
                    compile_source(cuda.nvrtc, text, cuda.Device(self.number).compute_capability, fast_math)
                )
                found |= {key: module.get_function(source.kernel_name(at)) for at, key in enumerate(new)}
            for key, function in found.items():
                _remember(self._functions, key, function, _KERNELS)
        return [found[key] for key in keys]

    def repeat(self, key: Hashable, make: Callable[[], Sequence[Launch]]) -> None:
        """Issue the launches that `key` stands for: one by one at first, and from then on as a graph.

        Capturing costs a few times as much as launching, so it waits until the sequence has come twice.
        """
        with self._lock:
            known = self._sequences.get(key)
            _remember(self._sequences, key, sequence := known or _Sequence(make()), _GRAPHS)
        if known is None:
            return _issue(sequence.launches, None)
        if sequence.graph is None:
            stream = self.cupy.cuda.Stream(non_blocking=True)  # the default stream cannot be captured
            stream.begin_capture()
            try:
                _issue(sequence.launches, stream)
            finally:
                graph = stream.end_capture()
            sequence.graph = graph
        sequence.graph.launch()


def _issue(launches: Sequence[Launch], stream: Any) -> None:
    for function, grid, block, arguments, _ in launches:
        function(grid, block, arguments, 0, stream)
