"""A GPU as a device. CuPy is imported only when one is used, so placing a graph on it needs none."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from jitlens.cuda.memory import packed
from jitlens.placement import devices

if TYPE_CHECKING:
    from jitlens.cuda.driver import Driver
    from jitlens.ir.graph import Graph, Op

INSTALL = 'pip install "cupy-cuda13x[ctk]", or "cupy-cuda12x[ctk]" for a driver older than 580'
_INSTEAD = "Without a GPU, the device 'virtual:0' shows how the code would be placed."


def _cupy() -> Any:
    import cupy

    return cupy


def present() -> list[str]:
    try:
        cuda = _cupy().cuda
    except ImportError:
        return []
    return [f"gpu:{n}" for n in range(cuda.runtime.getDeviceCount() if cuda.is_available() else 0)]


def _memory_order(array: Any) -> list[int]:
    return sorted(range(array.ndim), key=lambda axis: -abs(array.strides[axis]))


class Gpu(devices.Device):
    """Its work goes to CuPy's current stream, so it is in order with the user's own CuPy code."""

    # From data sheets and from what Python takes for a launch. They have not been measured on a GPU.
    costs = devices.Costs(launch=1e-5, readback=2e-5, latency=2e-5, link=1e10, memory=1e12, arithmetic=5e12)

    def __init__(self, name: str) -> None:
        super().__init__(name)
        self.number = int(name.partition(":")[2])

    @property
    def xp(self) -> Any:
        return _cupy()

    def current(self) -> Any:
        """A context in which CuPy uses this GPU."""
        return self.xp.cuda.Device(self.number)

    def check_present(self) -> None:
        try:
            cuda = self.xp.cuda
        except ImportError as error:
            raise ValueError(f"The device {self.name!r} needs CuPy: {INSTALL}. {_INSTEAD}") from error
        if not cuda.is_available():
            raise ValueError(
                f"There is no device {self.name!r}: CuPy finds no GPU. Install NVIDIA's driver, so that "
                f"nvidia-smi lists one, and the CuPy that fits it: {INSTALL}. {_INSTEAD}"
            )
        if self.name not in present():
            raise ValueError(
                f"There is no device {self.name!r}. The devices are: {', '.join(devices.names())}."
            )

    def lacks_kernel(self, op: Op) -> str | None:
        from jitlens.cuda import forms

        return forms.lacks_kernel(op)

    def compile(self, graph: Graph, options: Mapping[str, Any]) -> Callable[..., Any]:
        from jitlens.cuda import program

        return program.Compiled(program.Program(graph, options), self._driver, self.upload)

    @cached_property
    def _driver(self) -> Driver:
        from jitlens.cuda.driver import Driver

        return Driver(self.xp, self.number)

    def empty(self, shape: Sequence[int], dtype: np.dtype, strides: Sequence[int]) -> Any:
        with self.current():
            return self.xp.ndarray(
                shape, dtype, self.xp.cuda.alloc(math.prod(shape) * dtype.itemsize), strides
            )

    def address(self, array: Any) -> int:
        return array.data.ptr

    def view(
        self, array: Any, offset: int, shape: Sequence[int], strides: Sequence[int], dtype: np.dtype
    ) -> Any:
        start = array.data if 0 in shape else array.data + offset
        return self.xp.ndarray(shape, dtype, start, strides).view()  # which has a `base`, as a view should

    def upload(self, array: np.ndarray, out: Any = None) -> Any:
        order = _memory_order(array if out is None else out)
        if out is None:
            out = self.empty(array.shape, array.dtype, packed(array.shape, order, array.itemsize)[0])
        source, target = array.transpose(order), out.transpose(order)
        with self.current():
            if target.flags.c_contiguous:
                target.set(source)
            else:
                (dense := self.xp.empty(source.shape, array.dtype)).set(source)
                self.xp.copyto(target, dense)
            self.synchronize()  # the copy from a pinned array is still under way
        return out

    def download(self, array: Any, out: np.ndarray | None = None) -> np.ndarray:
        order = _memory_order(array if out is None else out)
        if out is None:
            out = np.ndarray(array.shape, array.dtype, strides=packed(array.shape, order, array.itemsize)[0])
        target = out.transpose(order)
        with self.current():
            if target.flags.c_contiguous:
                array.transpose(order).get(out=target)
            else:
                target[...] = array.transpose(order).get()
        return out

    @cached_property
    def _copy_stream(self) -> Any:
        return self.xp.cuda.Stream(non_blocking=True)

    def upload_ahead(self, array: np.ndarray) -> Callable[[], Any]:
        """The copy goes through pinned memory on a stream of its own, beside the consumer's kernels."""
        cupy = self.xp
        with self.current(), self._copy_stream as stream:
            staged = cupy.empty(array.shape, array.dtype)
            memory = cupy.cuda.alloc_pinned_memory(max(array.nbytes, 1))
            pinned = np.frombuffer(memory, array.dtype, array.size).reshape(array.shape)
            pinned[...] = array
            staged.set(pinned)
            stream.synchronize()

        def take() -> Any:
            # CuPy reuses memory in the order of the stream that allocated it, which is not the consumer's.
            with self.current():
                own = staged.copy()
                stream.wait_event(cupy.cuda.get_current_stream().record())
            return own

        return take

    def synchronize(self) -> None:
        with self.current():
            self.xp.cuda.get_current_stream().synchronize()
