"""One op, bound to a dtype and a device, that runs with no graph around it."""

from __future__ import annotations

import difflib
import inspect
from typing import Any

import numpy as np

from jitlens.errors import InvalidArgumentError
from jitlens.placement import devices
from jitlens.runtime.operation_site import OperationSite
from jitlens.tensors import operations
from jitlens.tracing.rules import composite


def matmul(a: Any, b: Any, transpose_a: bool = False, transpose_b: bool = False) -> Any:
    return (np.swapaxes(a, -1, -2) if transpose_a else a) @ (np.swapaxes(b, -1, -2) if transpose_b else b)


composite(matmul)(matmul)
_OWN = {f.__name__: f for f in (matmul, operations.identity, operations.concat)}
_sites: dict[Any, OperationSite] = {}
_MAX_SITES = 256


class Kernel:
    """One of NumPy's functions by name, such as "add", "sum" or "matmul", with its attributes filled in.

    Kernels that are equal share their compiled code.
    """

    def __init__(self, op: str, dtype: Any, device: str = devices.HOST, **attributes: Any) -> None:
        self.op, self.dtype, self.attributes = op, np.dtype(dtype), attributes
        self.device = devices.resolve(devices.short_name(device))
        key = op, self.device, repr(attributes)
        if (site := _sites.get(key)) is None:
            if len(_sites) >= _MAX_SITES:
                _sites.clear()
            site = _sites[key] = OperationSite(_function(op, attributes), attributes, {"device": self.device})
        self._site = site

    def run(self, *operands: Any) -> Any:
        """NumPy arrays give NumPy results, and tensors give tensors."""
        __tracebackhide__ = True
        for operand in operands:
            if getattr(operand, "dtype", None) is not self.dtype:
                return self._site.entry(*map(self._converted, operands))
        return self._site.entry(*operands)

    def _converted(self, operand: Any) -> Any:
        if not hasattr(operand, "dtype"):
            return np.array(operand, self.dtype)
        if operand.dtype != self.dtype:
            raise InvalidArgumentError(
                f"{self!r} was given {operand.dtype} values. Convert them with `.astype('{self.dtype}')`."
            )
        return operand

    def __repr__(self) -> str:
        return f"<Kernel {self.op} {self.dtype} on {self.device}>"


def _function(op: str, attributes: dict[str, Any]) -> Any:
    function = _OWN.get(op) or getattr(np, op, None) or getattr(np.linalg, op, None)
    if not callable(function) or isinstance(function, type):
        nearest = "".join(f" Did you mean {n!r}?" for n in difflib.get_close_matches(op, np.__all__, 1))
        raise ValueError(
            f"There is no op {op!r}.{nearest} A kernel takes the name of one of NumPy's functions."
        )
    if not isinstance(function, np.ufunc) and attributes:
        try:
            inspect.signature(function).bind_partial(**attributes)
        except TypeError as error:
            raise TypeError(f"The op {op!r} {error}.") from None
    return function
