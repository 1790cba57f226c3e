"""jitlens runs ordinary NumPy code faster, and shows how."""

from __future__ import annotations

import importlib
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from jitlens.decorator import function
from jitlens.errors import InvalidArgumentError, TraceError
from jitlens.placement.devices import names as devices
from jitlens.settings import (
    counting,
    device,
    get_options,
    options,
    register_pass,
    set_options,
    unregister_pass,
)

if TYPE_CHECKING:
    from jitlens.records.trace import Trace

__all__ = [
    "InvalidArgumentError",
    "TraceError",
    "counting",
    "device",
    "devices",
    "explore",
    "function",
    "get_options",
    "options",
    "register_pass",
    "set_options",
    "trace",
    "unregister_pass",
]
__version__ = "0.2.0"

# Importing these loads the compiler, so it waits until one is used.
_LAZY = {
    "tensors.tensor": "Tensor",
    "tensors.operations": "colocate_with concat constant current_device fill identity identity_n",
    "tensors.graphs": "Graph placeholder",
    "tensors.sessions": "Session",
    "tensors.kernels": "Kernel",
    "tensors.datasets": "Dataset",
    "tensors.control": "cond while_loop",
    "tensors.rows": "Ragged map_fn ragged",
    "tensors.sections": "CriticalSection",
    "tensors.specs": "Spec bounded",
    "tensors.outside_calls": "outside",
    "tensors.convolution": "conv2d",
    "random": "random",
}
_HOMES = {name: module for module, names in _LAZY.items() for name in names.split()}
__all__ += _HOMES


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'jitlens' has no attribute {name!r}")
    module = importlib.import_module(f"jitlens.{_HOMES[name]}")
    found = globals()[name] = module if name == _HOMES[name] else getattr(module, name)
    return found


def __dir__() -> list[str]:
    return sorted({*globals(), *_HOMES})


def trace(fn: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Trace:
    """Make one real call of a plain or decorated function, and record what the compiler did."""
    from jitlens.records.recorder import record_call

    __tracebackhide__ = True
    return record_call(fn, args, kwargs)


def explore(trace: Trace) -> Any:
    """The notebook widget for a Trace."""
    import jitlens_widgets

    return jitlens_widgets.explore(trace)


def load_ipython_extension(shell: Any) -> None:
    """`%load_ext jitlens` adds `%%trace` and `%trace`."""
    import jitlens_widgets

    jitlens_widgets.register_magics(shell)
