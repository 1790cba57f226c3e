"""The registry of what the tracer knows about library functions.

An *intrinsic* is called with the tracer and its values. A *composite* is a definition in plain NumPy
code, which the tracer traces into like a helper. `numpy_api/` and `builtins.py` fill the registry.
"""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeVar

from jitlens.errors import Untraceable

F = TypeVar("F", bound=Callable[..., Any])


@dataclass
class Rule:
    function: Callable[..., Any]
    traced: bool
    splits: bool = True  # whether to call it once for each type that an argument may have

    @cached_property
    def _signature(self) -> inspect.Signature:
        return inspect.signature(self.function)

    def accepts(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> bool:
        try:
            self._signature.bind(*([] if self.traced else [None]), *args, **kwargs)
        except TypeError:
            return False
        return True


class NotHandled(Untraceable):
    """A rule leaves these arguments to the next one, which is usually a call into NumPy."""

    def __init__(self) -> None:
        super().__init__("a function is not compiled for these arguments", transient=True)


# By the `id` of a library object, or by the name of a method such as "ndarray.sum".
_rules: dict[int | str, list[Rule]] = {}
_targets: dict[int | str, Any] = {}
_pure: dict[int, Any] = {}


def _register(targets: tuple[Any, ...], traced: bool, splits: bool, first: bool = False) -> Callable[[F], F]:
    def register(function: F) -> F:
        for target in targets:
            key = target if isinstance(target, str) else id(target)
            _targets[key], known = target, _rules.setdefault(key, [])
            known.insert(0 if first else len(known), Rule(function, traced, splits))
        return function

    return register


def intrinsic(*targets: Any, splits: bool = True, first: bool = False) -> Callable[[F], F]:
    """Rules are tried in the order of their definitions, unless one asks to be `first`."""
    return _register(targets, False, splits, first)


def composite(*targets: Any) -> Callable[[F], F]:
    return _register(targets, True, True)


def pure(*functions: Any) -> None:
    """Declare functions that the tracer may simply call, when all their arguments are constants."""
    _pure.update({id(function): function for function in functions})


def is_pure(function: Any) -> bool:
    return id(function) in _pure


def lookup(target: Any) -> list[Rule]:
    return _rules.get(target if isinstance(target, str) else id(target), [])


def registered() -> Iterator[tuple[Any, list[Rule]]]:
    """Each library object or method name that has rules, with those rules."""
    return ((_targets[key], known) for key, known in _rules.items())
