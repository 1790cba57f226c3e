"""The decorator."""

from __future__ import annotations

import functools
from collections.abc import Callable
from types import FunctionType, MethodType
from typing import TYPE_CHECKING, Any, overload

from jitlens import settings

if TYPE_CHECKING:
    from jitlens.records.trace import Trace
    from jitlens.runtime.call_site import CallSite


class Function(functools.partial):  # type: ignore[type-arg]
    """A function that compiles when it is called.

    It is a `partial` because calling one runs no Python code: once compiled, it points straight at native code.
    """

    __wrapped__: Any
    __qualname__: str
    _overrides: dict[str, Any]

    def __new__(cls, function: FunctionType, overrides: dict[str, Any]) -> Function:
        self = super().__new__(cls, function)
        functools.update_wrapper(self, function)
        self._overrides = overrides
        self._retarget(self._first_call)
        return self

    def _retarget(self, entry: Callable[..., Any]) -> None:
        # Another thread may still be inside an earlier entry, so none is dropped.
        vars(self).setdefault("_entries", []).append(entry)
        self.__setstate__((entry, (), None, vars(self)))  # type: ignore[attr-defined]

    def _first_call(self, /, *args: Any, **kwargs: Any) -> Any:
        __tracebackhide__ = True
        return self.site.miss(*args, **kwargs)

    @functools.cached_property
    def site(self) -> CallSite:
        from jitlens.runtime.call_site import CallSite  # importing the compiler waits until it is needed

        return CallSite(self.__wrapped__, self._overrides, self._retarget)

    def __get__(self, instance: Any, owner: type | None = None) -> Any:
        return self if instance is None else MethodType(self, instance)

    def __reduce__(self) -> Any:
        return self.__qualname__

    def __repr__(self) -> str:
        return f"<jitlens.function {self.__qualname__}>"

    def lower(self, /, *args: Any, **kwargs: Any) -> Trace:
        """Compile for these arguments without running. Raises `TraceError` unless the function traces whole."""
        from jitlens.records.recorder import lower

        return lower(self.site, args, kwargs)


@overload
def function(fn: Callable[..., Any], /, **options: Any) -> Function: ...
@overload
def function(**options: Any) -> Callable[[Callable[..., Any]], Function]: ...
def function(fn: Any = None, /, **options: Any) -> Any:
    """Make a NumPy function faster, and change nothing else about it.

    Use it as `@function` or `@function(strict=True, fusion=False)`. Options that are given here
    override those in force at the call; `get_options()` lists them.
    """
    overrides = settings.validate(options)
    if fn is None:
        return functools.partial(function, **overrides)
    if isinstance(fn, Function):
        return Function(fn.__wrapped__, fn._overrides | overrides)
    if isinstance(fn, MethodType):
        return MethodType(function(fn.__func__, **overrides), fn.__self__)
    if isinstance(fn, (staticmethod, classmethod)):
        return type(fn)(function(fn.__func__, **overrides))
    if not callable(fn):
        raise TypeError(f"jitlens.function needs a function, not {type(fn).__name__}.")
    return Function(fn if isinstance(fn, FunctionType) else _calling(fn), overrides)


def _calling(target: Callable[..., Any]) -> Any:
    """A plain function around any other callable."""

    def call(*args: Any, **kwargs: Any) -> Any:
        return target(*args, **kwargs)

    call.__module__ = getattr(target, "__module__", None) or "__main__"
    return call
