"""The decorator."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable
from multiprocessing.reduction import ForkingPickler
from types import FunctionType, MethodType
from typing import TYPE_CHECKING, Any, overload

from jitlens import pickling, settings

if TYPE_CHECKING:
    from jitlens.records.trace import Trace
    from jitlens.runtime.call_site import CallSite

_MOST_SHARED = 128  # pickled functions whose compiled code is kept for their next copy
_NOT_PICKLED = {"__wrapped__", "_overrides", "_entries", "site", *functools.WRAPPER_ASSIGNMENTS}


def _forwarded(name: str) -> Any:
    return property(
        lambda self: getattr(self.__wrapped__, name),
        lambda self, value: setattr(self.__wrapped__, name, value),
    )


class Function(functools.partial):  # type: ignore[type-arg]
    """A function that compiles when it is called.

    It is a `partial` because calling one runs no Python code: once compiled, it points straight at native code.
    """

    __wrapped__: Any
    __qualname__: str
    _overrides: dict[str, Any]
    __code__, __defaults__, __kwdefaults__ = map(_forwarded, ("__code__", "__defaults__", "__kwdefaults__"))

    def __new__(cls, function: FunctionType, overrides: dict[str, Any]) -> Function:
        self = super().__new__(cls, function)
        self._wrap(function, overrides)
        return self

    def _wrap(self, function: FunctionType, overrides: dict[str, Any]) -> None:
        functools.update_wrapper(self, function)
        self._overrides = overrides
        self._retarget(self._first_call)

    def _retarget(self, entry: Callable[..., Any]) -> None:
        # Another thread may still be inside an earlier entry, so none is dropped.
        vars(self).setdefault("_entries", []).append(entry)
        self.__setstate__((entry, (), None, vars(self)))  # type: ignore[attr-defined]

    def _first_call(self, /, *args: Any, **kwargs: Any) -> Any:
        __tracebackhide__ = True
        return self.site.miss(*args, **kwargs)

    def _first_call_of_copy(self, /, *args: Any, **kwargs: Any) -> Any:
        """Each copy has its own captured state, and runs on code that is compiled once for all of them."""
        __tracebackhide__ = True
        plain = self.__wrapped__
        relay = _relay(plain, self._overrides)
        self._retarget(self._first_call if relay.site.is_full else functools.partial(relay, plain))
        return self(*args, **kwargs)

    @functools.cached_property
    def site(self) -> CallSite:
        from jitlens.runtime.call_site import CallSite  # importing the compiler waits until it is needed

        # Threads that arrive together must end up with one site.
        return vars(self).setdefault("site", CallSite(self.__wrapped__, self._overrides, self._retarget))

    def __get__(self, instance: Any, owner: type | None = None) -> Any:
        return self if instance is None else MethodType(self, instance)

    @property
    def func(self) -> Callable[..., Any]:
        """Dask, joblib and `inspect` look here for the name, the parameters and the identity of a `partial`."""
        call = functools.update_wrapper(_calling(self), self, updated=())
        vars(call).update(__signature__=inspect.signature(vars(call).pop("__wrapped__")))
        return call

    def __reduce__(self) -> Any:
        if pickling.is_importable(self):
            return self.__qualname__
        attributes = {k: pickling.parcel(v) for k, v in vars(self).items() if k not in _NOT_PICKLED}
        state = pickling.parcel(self.__wrapped__), self._overrides, attributes
        return _blank, (), state, None, None, _fill

    def __copy__(self) -> Function:
        return self

    def __deepcopy__(self, memo: Any) -> Function:
        return self

    def __repr__(self) -> str:
        return f"<jitlens.function {self.__qualname__}>"

    def lower(self, /, *args: Any, **kwargs: Any) -> Trace:
        """Compile for these arguments without running. Raises `TraceError` unless the function traces whole."""
        from jitlens.records.recorder import lower

        return lower(self.site, args, kwargs)


def _blank() -> Function:
    return functools.partial.__new__(Function, _blank)


def _fill(copy: Function, state: tuple[FunctionType, dict[str, Any], dict[str, Any]]) -> None:
    plain, overrides, attributes = state
    copy._wrap(plain, overrides)
    vars(copy).update(attributes)
    copy._retarget(copy._first_call_of_copy)


_relays: dict[Any, Function] = {}  # the most recently made come last


def _relay(plain: FunctionType, overrides: dict[str, Any]) -> Function:
    """Calls its first argument, so that its guards hold for any function with the code of `plain`."""

    def call(copy: FunctionType, /, *args: Any, **kwargs: Any) -> Any:
        return copy(*args, **kwargs)

    code = vars(call)["relays"] = plain.__code__
    call.__module__ = plain.__module__
    for oldest in list(_relays)[:-_MOST_SHARED]:
        _relays.pop(oldest, None)
    key = code, code.co_filename, plain.__module__, tuple(overrides.items())
    return _relays.setdefault(key, Function(call, overrides))  # type: ignore[arg-type]


# A child of `multiprocessing` has its own `__main__`, with what a pool's initializer has put there.
ForkingPickler.register(Function, lambda f: f.__qualname__ if pickling.children_find(f) else f.__reduce__())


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
