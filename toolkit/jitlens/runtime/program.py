"""A function or cell that runs in Python, with regions in it."""

from __future__ import annotations

import ast
import inspect
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from types import CellType, CodeType, FunctionType, MethodType
from typing import Any

from jitlens import pickling, settings
from jitlens.decorator import Function
from jitlens.errors import Untraceable
from jitlens.ir import access
from jitlens.ir.graph import Graph, Trait
from jitlens.ir.sizes import product
from jitlens.runtime.site import Entry, Site
from jitlens.settings import Options
from jitlens.tracing import guards, names, regions, rewriter, source
from jitlens.tracing.regions import GLOBALS, RESULT, Context, Fragment, Traced

_ENOUGH_ELEMENTS, _ENOUGH_SCALAR_OPS = 50_000, 16
_MAX_HELPERS = 256
_TRIAL_CALLS, _RETRY_EVERY = 64, 256  # a function in which nothing compiles goes back to its own code
_SEES_LOCALS = {"locals", "vars", "eval", "exec", "dir", "breakpoint", "_getframe", "currentframe"}


def repays_a_call(graph: Graph) -> bool:
    ops = list(graph.walk())
    kernels = [op for op in ops if access.is_kernel(op)]
    if (
        len(kernels) > 1
        or len(ops) > _ENOUGH_SCALAR_OPS + 3 * len(kernels)
        or any(op.kind.has(Trait.LOOP) for op in ops)
    ):
        return True
    return any(access.estimate(product(access.domain(op))) >= _ENOUGH_ELEMENTS for op in kernels)


class FragmentSite(Site):
    def __init__(self, fragment: Fragment, program: Program, slot: int) -> None:
        super().__init__(program.overrides)
        self.fragment, self.program, self.slot, self.location = fragment, program, slot, fragment.location

    def trace(self, args: guards.Arguments, keywords: tuple[str, ...]) -> Traced:
        fragment = self.fragment
        traced = regions.trace_fragment(fragment, args, self.history)
        if traced.graph is None:
            return traced
        is_everything = fragment.block is self.program.body and traced.reached == len(fragment.block)
        if not (
            is_everything
            or repays_a_call(traced.graph)
            or settings.scope().options.changed(self.overrides)["strict"]
        ):
            return Traced(
                traced.guards,
                refusal=Untraceable(
                    "it has too little array work to repay a call into compiled code",
                    "Nothing needs to change.",
                ),
            )
        self.program.mark_useful()
        return traced

    def is_strict(self, options: Options) -> bool:
        """An expression is only reached when its statement runs in Python for the error that it will raise."""
        return options["strict"] and self.fragment.expression is None

    def in_python(self, *args: Any, **kwargs: Any) -> Any:
        return None if self.fragment.expression else self.fragment.start

    def install(self, entry: Entry | None) -> None:
        self.program.slots[self.slot] = entry


class Program:
    code: CodeType
    body: list[ast.stmt]

    def __init__(
        self, overrides: dict[str, Any], helpers: dict[Any, FunctionProgram | None] | None, home: Any
    ) -> None:
        self.overrides, self.home = overrides, home
        self.helpers = (
            {} if helpers is None else helpers
        )  # shared by everything that one function or cell calls
        self.callers: set[Program] = set()
        self.is_useful = False
        self.slots: list[Entry | None] = []
        self.sites: dict[int, FragmentSite] = {}

    def _adopt(self, code: CodeType, fragments: list[Fragment | None]) -> None:
        self.code = code
        self.sites = {
            slot: FragmentSite(fragment, self, slot) for slot, fragment in enumerate(fragments) if fragment
        }
        self.slots = [
            self.sites[slot].miss if slot in self.sites else partial(self._callee, slot)
            for slot in range(len(fragments))
        ]

    def enter(self) -> list[Entry | None]:
        recorder = settings.scope().recorder
        return self.slots if recorder is None else recorder.slots(self)

    def mark_useful(self) -> None:
        if not self.is_useful:
            self.is_useful = True
            for caller in self.callers:
                caller.mark_useful()

    def _callee(self, slot: int, callee: Any) -> Any:
        """What to call in place of `callee`: its rewritten form, if it is a function of the user's."""
        function = callee.__func__ if type(callee) is MethodType else callee
        if type(function) is Function:  # going round its entry saves stack, which recursion would run out of
            rewritten = function.site.python_form() or function
        elif type(function) is FunctionType and (helper := self._helper(function)):
            rewritten = helper.instance(function)
        else:
            self.slots[slot] = None
            return callee
        return rewritten if function is callee else MethodType(rewritten, callee.__self__)

    def _helper(self, function: FunctionType) -> FunctionProgram | None:
        if source.is_library(function, self.home):
            return None
        code = function.__code__
        key = code if pickling.is_copy(function) else (id(code), id(function.__globals__))
        if key not in self.helpers and len(self.helpers) < _MAX_HELPERS:
            self.helpers[key] = program_of(function, self.overrides, self.helpers, self.home)
        if (helper := self.helpers.get(key)) is not None and self not in helper.callers:
            helper.callers.add(self)
            if helper.is_useful:
                self.mark_useful()
        return helper


class FunctionProgram(Program):
    def __init__(self, function: FunctionType, overrides: dict[str, Any], helpers: Any, home: Any) -> None:
        super().__init__(overrides, helpers, home)
        self.original = original = pickling.code_of(function)
        self._is_copy = pickling.is_copy(function)
        free = (*original.co_freevars, *[GLOBALS] * self._is_copy)
        node = source.definition(function)
        self.body, scope = names.body_of(node), names.scope_of(node)
        scope = replace(scope, locals=scope.locals | {RESULT})
        cells = tuple(sorted({*scope.locals, *free}))
        visible = names.captured(self.body) & scope.locals
        context = Context(
            original.co_name,
            original.co_filename,
            function.__globals__,
            scope,
            cells,
            visible,
            names.Liveness(self.body),
            home,
        )
        self._adopt(*rewriter.rewrite_function(context, node, self.body, original, free))
        outer = (*original.co_freevars, rewriter.ENTER, GLOBALS)
        self._closure_order, self._enter = (
            [outer.index(name) for name in self.code.co_freevars],
            (CellType(self.enter),),
        )
        self._calls = 0

    def instance(self, function: FunctionType) -> Callable[..., Any]:
        """The rewritten code with the globals, defaults and closure that `function` has right now."""
        if not self.is_useful:
            self._calls += 1
            if (
                self._calls > _TRIAL_CALLS
                and self._calls % _RETRY_EVERY
                and settings.scope().recorder is None
            ):
                return function
        cells = (function.__closure__ or ()) + self._enter
        if self._is_copy:
            cells += (CellType(function.__globals__),)
        closure = tuple([cells[at] for at in self._closure_order])
        rewritten = FunctionType(self.code, function.__globals__, None, function.__defaults__, closure)
        rewritten.__kwdefaults__ = function.__kwdefaults__
        return rewritten


def program_of(
    function: FunctionType, overrides: dict[str, Any], helpers: Any, home: Any
) -> FunctionProgram | None:
    """None if the function has to run just as it is."""
    if _SEES_LOCALS.intersection(function.__code__.co_names) or inspect.isgeneratorfunction(function):
        return None
    try:
        return FunctionProgram(function, overrides, helpers, home)
    except (Untraceable, *rewriter.FAILURES):
        return None
