"""Reuse a workload's own source in another framework."""

import inspect
from collections.abc import Callable, Iterable
from types import CodeType, FunctionType, ModuleType
from typing import Any

Function = Callable[..., Any]


def replacing(function: Any, /, **names: Any) -> Any:
    """A copy of a function that sees other values for some of its global names."""
    copy = FunctionType(function.__code__, function.__globals__ | names, None, function.__defaults__)
    vars(copy).update(vars(function))
    return copy


def _global_names(code: CodeType) -> set[str]:
    inner = (_global_names(constant) for constant in code.co_consts if isinstance(constant, CodeType))
    return set(code.co_names).union(*inner)


def converted(function: Function, convert: Callable[[Function], Function]) -> Function:
    """Apply `convert` to copies of a function and of every function of the benchmarks that it calls."""
    used = {name: function.__globals__.get(name) for name in _global_names(function.__code__)}
    helpers = {
        name: converted(value, convert)
        for name, value in used.items()
        if inspect.isfunction(value) and value.__module__.startswith("benchmarks.")
    }
    return convert(replacing(function, **helpers))


def ports_of(name: str, modules: Iterable[ModuleType]) -> list[Function]:
    """A port has its workload's name. Another way to write it is named like `softmax_by_rows`."""
    return [
        value for module in modules for key, value in vars(module).items() if key.partition("_by_")[0] == name
    ]


def in_python(function: Function) -> Function:
    """Leave the outer part of a port to Python, for what its framework cannot compile."""
    vars(function)["stays_in_python"] = True
    return function


def stays_in_python(function: Function) -> bool:
    return "stays_in_python" in vars(function)
