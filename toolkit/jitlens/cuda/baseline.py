"""Runs NumPy code on plain CuPy, as a user would by changing the import, for comparison."""

from __future__ import annotations

import copy
import sys
from collections.abc import Callable
from contextlib import suppress
from types import CellType, FunctionType, ModuleType
from typing import Any

import numpy as np

from jitlens.placement import devices


def _is_users(module: str | None) -> bool:
    """Whether a module is neither Python's own nor installed."""
    package = (module or "").partition(".")[0]
    file = getattr(sys.modules.get(package), "__file__", None) or ""
    return package not in (*sys.stdlib_module_names, "jitlens") and "-packages" not in file


class Port:
    """Makes copies in which `numpy` is `cupy`, and arrays are on a GPU. The originals stay as they are."""

    def __init__(self, device: str) -> None:
        self.device = devices.named(device)
        self._made: dict[int, tuple[Any, Any]] = {}  # with the original, which keeps its id taken

    def __call__(self, thing: Any) -> Any:
        if id(thing) not in self._made:
            self._made[id(thing)] = thing, self._ported(thing)
        return self._made[id(thing)][1]

    def _ported(self, thing: Any) -> Any:
        cupy = self.device.xp
        if isinstance(thing, np.ndarray):
            return self.device.upload(thing) if thing.dtype.kind in "biufc" else thing.copy()
        if isinstance(thing, cupy.ndarray):
            return thing.copy("K")
        if type(thing) in (tuple, list):
            return type(thing)(map(self, thing))
        if type(thing) is dict:
            return {key: self(item) for key, item in thing.items()}
        if isinstance(thing, np.random.Generator):
            return cupy.random.default_rng(0)
        module = thing.__name__ if isinstance(thing, ModuleType) else getattr(thing, "__module__", None)
        if isinstance(module, str) and module.partition(".")[0] == "numpy":
            twin = sys.modules.get("cupy" + module.removeprefix("numpy"), cupy)
            return (
                twin
                if isinstance(thing, ModuleType)
                else getattr(twin, getattr(thing, "__name__", ""), thing)
            )
        if isinstance(thing, FunctionType):
            return self._function(thing) if _is_users(module) else thing
        if _is_users(type(thing).__module__) and hasattr(thing, "__dict__"):
            self._made[id(thing)] = thing, (own := copy.copy(thing))
            vars(own).update(self._ported(vars(thing)))
            return own
        return thing

    def _function(self, function: FunctionType) -> FunctionType:
        names, cells = dict(function.__globals__), tuple(CellType() for _ in function.__closure__ or ())
        own = FunctionType(function.__code__, names, function.__name__, None, cells)
        self._made[id(function)] = function, own
        own.__defaults__, own.__kwdefaults__ = self(function.__defaults__), self(function.__kwdefaults__)
        names.update(self.namespace(function.__code__, function.__globals__))
        for new, cell in zip(cells, function.__closure__ or ()):
            with suppress(ValueError):  # it is empty
                new.cell_contents = self(cell.cell_contents)
        return own

    def namespace(self, code: Any, names: dict[str, Any]) -> dict[str, Any]:
        """The globals that `code` may read."""
        found = {name: self(names[name]) for name in code.co_names if name in names}
        for inner in (constant for constant in code.co_consts if isinstance(constant, type(code))):
            found |= self.namespace(inner, names)
        return found


def prepared(call: Callable[[], Any], device: str) -> Callable[[], Any]:
    """One run of `call` on CuPy, with its data already on the GPU. The result waits until the GPU has finished.

    `call` is a function, a `partial` of one, or `partial(exec, code, namespace)`.
    """
    port = Port(device)
    function, args, keywords = (
        getattr(call, "func", call),
        getattr(call, "args", ()),
        getattr(call, "keywords", {}),
    )
    if function is exec:
        code, names = list(args)
        args = code, port.namespace(code, names)
    else:
        function, args, keywords = port((function, args, keywords))
    gpu: Any = port.device

    def run() -> Any:
        with gpu.current():
            result = function(*args, **keywords)
        gpu.synchronize()
        return result

    return run
