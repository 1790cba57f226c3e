"""The site of a whole call of a decorated function."""

from __future__ import annotations

from collections.abc import Callable
from types import FunctionType
from typing import Any, NoReturn

from jitlens import settings
from jitlens.cpu import abi
from jitlens.decorator import Function
from jitlens.errors import Location, TraceError, Untraceable, merge_frames
from jitlens.runtime.program import FunctionProgram, program_of
from jitlens.runtime.site import Entry, Site
from jitlens.tracing import guards, regions
from jitlens.tracing.regions import Traced

_PLAIN_CALLS = 32  # of a function in which nothing compiles, between two looks at whether that has changed
_current_scope, _DEFAULT = settings.SCOPE.get, settings.DEFAULT
abi.inherit_vectorcall(Function)


class CallSite(Site):
    def __init__(
        self, function: FunctionType, overrides: dict[str, Any], retarget: Callable[[Entry], None]
    ) -> None:
        super().__init__(overrides)
        self.function, self._retarget = function, retarget
        code = function.__code__
        self.location = Location(code.co_filename, code.co_firstlineno, code.co_name)
        self._code: Any = None
        self._program: FunctionProgram | None = None
        self._plain_scope: Any = None
        self._plain_calls = 0

    def trace(self, args: guards.Arguments, keywords: tuple[str, ...]) -> Traced:
        return regions.trace_call(self.function, args, keywords, self.history)

    @property
    def program(self) -> FunctionProgram | None:
        if self._code is not self.function.__code__:
            self._program = program_of(self.function, self.overrides, None, self.function)
            self._code = self.function.__code__
        return self._program

    def miss(self, /, *args: Any, **kwargs: Any) -> Any:
        __tracebackhide__ = True
        if any(hasattr(type(arg), "is_symbol") for arg in (*args, *kwargs.values())):
            return self.function(*args, **kwargs)
        return super().miss(*args, **kwargs)

    def in_python(self, /, *args: Any, **kwargs: Any) -> Any:
        __tracebackhide__ = True
        program = self.program
        try:
            return (self.function if program is None else program.instance(self.function))(*args, **kwargs)
        except BaseException as error:
            merge_frames(error)
            raise

    def refused(self, refusal: Untraceable) -> Entry:
        if not self.is_strict(settings.scope().options.changed(self.overrides)):
            return self.in_python

        def for_its_error(*args: Any, **kwargs: Any) -> NoReturn:
            """The tracer foresaw an error, and only plain Python words it as the user knows it."""
            __tracebackhide__ = True
            self.function(*args, **kwargs)
            cause = f"if this line is reached, {refusal.cause}"
            raise TraceError(refusal.location or self.location, cause, refusal.remedy)

        return for_its_error

    def _never_whole(self, /, *args: Any, **kwargs: Any) -> Any:
        __tracebackhide__ = True
        if self._plain_calls > 0 and _current_scope(_DEFAULT[0]) is self._plain_scope:
            self._plain_calls -= 1
            return self.function(*args, **kwargs)
        try:
            return (self.python_form() or self.miss)(*args, **kwargs)
        except BaseException as error:
            merge_frames(error)
            raise

    def python_form(self) -> Entry | None:
        """What runs a function that never traces whole, unless this call has to take the slow way in."""
        scope, function, program = settings.scope(), self.function, self._program
        if (
            not self.refusal
            or scope.recorder
            or scope.options["strict"]
            or self._code is not function.__code__
        ):
            return None
        form = function if program is None else program.instance(function)
        if form is function:
            self._plain_scope, self._plain_calls = scope, _PLAIN_CALLS
        return form

    def choose(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        __tracebackhide__ = True
        if self._code not in (None, self.function.__code__):  # the function has been given new code
            self.refusal = self._code = None
            self._plain_calls = 0
        return super().choose(args, kwargs)

    def install(self, entry: Entry | None) -> None:
        self._retarget(entry or self._never_whole)
