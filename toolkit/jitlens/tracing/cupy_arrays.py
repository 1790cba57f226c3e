"""CuPy's arrays and functions, which trace as NumPy's do and stay on their GPU. CuPy itself is never imported."""

from __future__ import annotations

import sys
from dataclasses import dataclass
from functools import cache
from types import ModuleType
from typing import Any

import numpy as np

from jitlens.tracing import boxes, calls, guards, rules, scopes
from jitlens.tracing.inputs import Inputs, reads
from jitlens.tracing.tracer import Tracer
from jitlens.tracing.values import External, Wrapper

_MODULES = {"cupy": np, "cupy.linalg": np.linalg}


@cache
def _flavor(kind: Any) -> boxes.Flavor:
    return boxes.Flavor(kind, lambda parts, device=None: parts[0], mutable=True)


@reads("cupy", "ndarray")
def _read(inputs: Inputs, array: External) -> Wrapper:
    number = array.example.device.id
    inputs.guard(guards.Satisfies(array.source, lambda now: now.device.id == number, f"is on gpu:{number}"))
    value = inputs.on_device(array.source, f"gpu:{number}")
    return boxes.Boxed(value, f"gpu:{number}", _flavor(sys.modules["cupy"].ndarray), origin=array)


@dataclass(eq=False)
class CupyFunction(Wrapper):
    function: Any  # NumPy's of the same name
    cupy: Any
    kind = type(len)

    def take_apart(self) -> tuple[Any, tuple[Any, ...]]:
        return (self.function, self.cupy), ()

    @classmethod
    def put_together(cls, key: Any, parts: list[Any]) -> CupyFunction:
        return cls(*key)


def function_of(module: ModuleType, name: str) -> Any:
    """What stands for an attribute of CuPy, if NumPy has the like."""
    if module.__name__ not in _MODULES or not hasattr(module, name):
        return None
    found = getattr(_MODULES[module.__name__], name, None)
    if not callable(found) or isinstance(found, type):
        return None
    return (
        CupyFunction(found, sys.modules["cupy"])
        if rules.lookup(found) or isinstance(found, np.ufunc)
        else None
    )


@rules.intrinsic("CupyFunction.__call__", splits=False)
def _call(t: Tracer, own: CupyFunction, /, *args: Any, **kwargs: Any) -> Any:
    if (device := boxes.device_of(t, (args, tuple(kwargs.values())))) is None:
        current = own.cupy.cuda.runtime.getDevice
        device = f"gpu:{(number := current())}"
        t.inputs.guard(
            guards.Satisfies(guards.fixed("cupy", current), lambda f: f() == number, f"uses {device}")
        )
    with scopes.placing(t, device=device):
        result = calls.call(t, own.function, args, kwargs)
    return boxes.box(t, result, device, _flavor(own.cupy.ndarray))
