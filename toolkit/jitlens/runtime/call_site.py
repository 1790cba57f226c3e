"""The site of a whole call of a decorated function."""

from __future__ import annotations

from collections.abc import Callable
from types import FunctionType
from typing import Any

from jitlens import settings
from jitlens.errors import Location
from jitlens.runtime.program import FunctionProgram, program_of
from jitlens.runtime.site import Entry, Site
from jitlens.tracing import guards, regions
from jitlens.tracing.regions import Traced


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

    def trace(self, args: guards.Arguments, keywords: tuple[str, ...]) -> Traced:
        return regions.trace_call(self.function, args, keywords, self.history)

    @property
    def program(self) -> FunctionProgram | None:
        if self._code is not self.function.__code__:
            self._program = program_of(self.function, self.overrides, None, self.function)
            self._code = self.function.__code__
        return self._program

    def in_python(self, /, *args: Any, **kwargs: Any) -> Any:
        __tracebackhide__ = True
        program = self.program
        return (self.function if program is None else program.instance(self.function))(*args, **kwargs)

    def _never_whole(self, /, *args: Any, **kwargs: Any) -> Any:
        __tracebackhide__ = True
        scope, function, program = settings.SCOPE.get(settings.DEFAULT[0]), self.function, self._program
        if scope.recorder is not None or scope.options["strict"] or self._code is not function.__code__:
            return self.miss(*args, **kwargs)
        return (function if program is None else program.instance(function))(*args, **kwargs)

    def choose(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        __tracebackhide__ = True
        if self._code not in (None, self.function.__code__):  # the function has been given new code
            self.refusal = self._code = None
        return super().choose(args, kwargs)

    def install(self, entry: Entry | None) -> None:
        self._retarget(entry or self._never_whole)
