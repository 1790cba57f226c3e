"""Runs a notebook cell in the user's namespace, with its array work compiled."""

from __future__ import annotations

import ast
from collections import OrderedDict
from typing import Any

from jitlens.errors import merge_frames
from jitlens.runtime.program import Program
from jitlens.tracing import names, rewriter
from jitlens.tracing.regions import RESULT, Context

MAX_CELLS = 32  # whose compiled code is kept


class CellProgram(Program):
    def __init__(self, tree: ast.Module, file: str, namespace: dict[str, Any], flags: int) -> None:
        super().__init__({}, None, None)
        self.body, self.namespace = list(tree.body), namespace
        if self.body and isinstance(last := self.body[-1], ast.Expr):
            target = ast.copy_location(ast.Name(RESULT, ast.Store()), last)
            self.body[-1] = ast.copy_location(ast.Assign([target], last.value), last)
        context = Context("<module>", file, namespace, names.Scope(frozenset()))
        try:
            self._adopt(*rewriter.rewrite_cell(context, self.body, flags))
        except rewriter.FAILURES:
            self.code = compile(ast.Module(self.body, []), file, "exec", flags, dont_inherit=True)

    def run(self) -> Any:
        """Gives the value of the last statement, if that is an expression."""
        __tracebackhide__ = True
        namespace = self.namespace
        outer = _take_hidden(namespace)  # those of a cell that is running this one
        namespace.update({rewriter.SITES: self.enter(), rewriter.CELLS: ()})
        try:
            exec(self.code, namespace)
            return namespace.get(RESULT)
        except BaseException as error:
            merge_frames(error)
            raise
        finally:
            _take_hidden(namespace)
            namespace.update(outer)


def _take_hidden(namespace: dict[str, Any]) -> dict[str, Any]:
    return {name: namespace.pop(name) for name in list(namespace) if str(name).startswith(rewriter.PREFIX)}


_programs: OrderedDict[Any, CellProgram] = OrderedDict()


def cell_program(text: str, file: str, namespace: dict[str, Any], flags: int = 0) -> CellProgram:
    """The program for a cell. Running the same cell again finds its compiled code."""
    __tracebackhide__ = True
    program = _programs.pop(key := (text, id(namespace), flags), None)
    if program is None or any(site.is_full for site in program.sites.values()):
        # Any syntax error has to be about the user's own text.
        compile(text, file, "exec", flags, dont_inherit=True)
        program = CellProgram(ast.parse(text, file), file, namespace, flags)
    _programs[key] = program
    while len(_programs) > MAX_CELLS:
        _programs.popitem(last=False)
    return program
