"""The ways to run a workload on a GPU. Each has its data there before the clock starts, and waits for its results."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

import jitlens
from jitlens.cuda.baseline import Port
from jitlens.placement import devices

from ..peers.forms import Form
from ..workloads import WORKLOADS, Workload
from ..workloads.registry import Args, Rng

DEVICE = "gpu:0"
FRAMEWORKS = ("jitlens", "cupy", "jax", "torch")
LAUNCH_BOUND = "launch-bound"
SIDE = 128
_STEPS_IN_A_GRAPH = 2  # torch.compile unrolls them, and ten take it minutes


def workload_named(name: str) -> Workload:
    if name != LAUNCH_BOUND:
        return WORKLOADS[name]

    def inputs(rng: Rng, steps: int) -> Args:
        return rng.uniform(15, 25, (SIDE, SIDE)), 0.2, steps

    return replace(WORKLOADS["heat_equation"], maker=inputs, sizes={"tiny": 10, "small": 500, "large": 5000})


def to_host(thing: Any) -> Any:
    if isinstance(thing, tuple | list):
        return [to_host(item) for item in thing]
    if isinstance(thing, dict):
        return {key: to_host(item) for key, item in thing.items()}
    library = type(thing).__module__.partition(".")[0]
    if library == "benchmarks":
        return to_host(vars(thing))
    if library in ("cupy", "torch"):
        return thing.cpu().numpy() if library == "torch" else thing.get() if hasattr(thing, "get") else None
    return thing


def _waiting(function: Callable[..., Any], wait: Callable[[], None]) -> Callable[..., Any]:
    def call(*args: Any) -> Any:
        result = function(*args)
        wait()
        return result

    return call


def _jitlens(workload: Workload) -> list[Form]:
    def prepare(args: Args) -> Args:
        port = Port(DEVICE)
        return tuple(arg if isinstance(arg, Rng) else port(arg) for arg in args)

    compiled = jitlens.function(workload.function, device=DEVICE)
    return [Form("unchanged", _waiting(compiled, devices.named(DEVICE).synchronize), prepare)]


def _cupy(workload: Workload) -> list[Form]:
    call = _waiting(Port(DEVICE)(workload.function), devices.named(DEVICE).synchronize)
    draws = any(isinstance(arg, Rng) for arg in workload.inputs("tiny"))
    return [Form("with the import changed", call, lambda args: Port(DEVICE)(args), own_random_stream=draws)]


def _jax(workload: Workload) -> list[Form]:
    from ..peers import jax_ports

    return jax_ports.forms(workload)


def _torch(workload: Workload) -> list[Form]:
    import torch

    from ..peers.torch_ports import STEPPED, WHOLE

    device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
    wait = torch.cuda.synchronize if device.type == "cuda" else lambda: None

    def compiled(**options: Any) -> Callable[..., Any]:
        return torch.compile(
            torch.compiler.wrap_numpy(workload.function), fullgraph=True, dynamic=False, **options
        )

    def run(function: Callable[..., Any], steps: int | None, *args: Any) -> Any:
        if steps is None:
            return function(*args)
        for _ in range(args[-1] // steps):
            result = function(*args[:-1], steps)
        return result

    def prepare(args: Args) -> Args:
        return tuple(torch.tensor(arg, device=device) if isinstance(arg, np.ndarray) else arg for arg in args)

    def form(name: str, steps: int | None, prepare: Callable[[Args], Args] = prepare, **options: Any) -> Form:
        return Form(name, _waiting(partial(run, compiled(**options), steps), wait), prepare)

    if workload.name in WHOLE:
        return [form("whole", None)]
    if workload.name not in STEPPED:
        return []
    if WORKLOADS[workload.name] is workload:
        return [form("step", 1)]
    # It replays a CUDA graph only if the array that it writes stays at one address.
    grid = torch.empty((SIDE, SIDE), dtype=torch.float64, device=device)
    torch._dynamo.mark_static_address(grid)

    def in_place(args: Args) -> Args:
        return grid.copy_(torch.tensor(args[0])), *args[1:]

    return [form("step", 1), form("CUDA graph", _STEPS_IN_A_GRAPH, in_place, mode="reduce-overhead")]


def forms(framework: str, workload: Workload) -> list[Form]:
    return {"jitlens": _jitlens, "cupy": _cupy, "jax": _jax, "torch": _torch}[framework](workload)
