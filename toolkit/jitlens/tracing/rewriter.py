"""Rewrites code that does not trace whole, so that each statement first offers itself to a site.

From the syntax alone, statement number `k` of a block becomes

    if next == k and not ((site := sites[i]) and (next := site(cells)) != k):
        next = k + 1
        <the statement, rewritten in the same way>

A site returns the number of the statement to go on with, and is None where only Python will do. It reads and
assigns the function's variables through their closure cells. File names and line numbers stay as they were.
"""

from __future__ import annotations
import __future__

import ast
import copy
from collections.abc import Sequence
from types import CodeType
from typing import Any

from jitlens.tracing import names
from jitlens.tracing.regions import BROKE, CONTINUED, RESULT, RETURNED, Context, Fragment
from jitlens.tracing.source import Definition, nested_code

PREFIX = "_jitlens_"
ENTER, SITES, CELLS, _SITE, _VALUE = (PREFIX + name for name in ("enter", "sites", "cells", "site", "value"))
FAILURES = RecursionError, SyntaxError  # code nests too deeply, or a jump would cross `except*`
_OPERATORS = (ast.BinOp, ast.UnaryOp, ast.Compare)
_LEFT_ALONE = (*names.NESTED_SCOPES, ast.pattern, ast.ExceptHandler, ast.stmt)


def parse(text: str, like: ast.AST) -> list[Any]:
    statements = ast.parse(text).body
    for node in (inner for statement in statements for inner in ast.walk(statement)):
        ast.copy_location(node, like)
    return statements


class Rewriter:
    def __init__(self, context: Context) -> None:
        self.context = context
        self.slots: list[Fragment | None] = []  # None for a call, whose callee may be rewritten in turn

    def _slot(self, fragment: Fragment | None) -> str:
        self.slots.append(fragment)
        return f"({_SITE} := {SITES}[{len(self.slots) - 1}])"

    def block(
        self, body: Sequence[ast.stmt], depth: int = 0, in_loop: bool = False, watched: bool = False
    ) -> list[ast.stmt]:
        counter = f"{PREFIX}next{depth}"
        result = parse(f"{counter} = 0", body[0])
        for k, statement in enumerate(body):
            site = self._slot(Fragment(self.context, body, k, watched=watched))
            [guarded] = parse(
                f"if {counter} == {k} and not ({site} and ({counter} := {_SITE}({CELLS})) != {k}): {counter} = {k + 1}",
                statement,
            )
            if not isinstance(statement, (ast.Global, ast.Nonlocal)):  # these have moved to the top
                guarded.body.append(self._statement(statement, depth + 1, in_loop, watched))
            result.append(guarded)
        jumps = {
            RETURNED: (ast.Return, f"return {RESULT}"),
            BROKE: (ast.Break, "break"),
            CONTINUED: (ast.Continue, "continue"),
        }
        present = {type(node) for node in names.own_nodes(body)}
        for code, (kind, text) in jumps.items():
            if kind in present and (in_loop or kind is ast.Return):
                result += parse(f"if {counter} == {code}: {text}", body[-1])
        return result

    def _statement(self, node: Any, depth: int, in_loop: bool, watched: bool) -> Any:
        if isinstance(node, names.NESTED_SCOPES):
            return node
        node = copy.copy(node)
        watched = watched or not isinstance(node, (ast.If, ast.For, ast.While, ast.Match, ast.match_case))
        for name, value in ast.iter_fields(node):
            if name in ("body", "orelse", "finalbody") and value:
                looping = in_loop or (name == "body" and isinstance(node, (ast.For, ast.While)))
                setattr(node, name, self.block(value, depth, looping, watched))
            elif name in ("handlers", "cases"):
                setattr(node, name, [self._statement(part, depth, in_loop, watched) for part in value])
            elif name != "annotation":
                setattr(node, name, self._inside(value, False))
        return node

    def _inside(self, node: Any, in_operator: bool) -> Any:
        """Give each call, and each whole tree of operators, a site of its own."""
        if isinstance(node, list):
            return [self._inside(item, in_operator) for item in node]
        if not isinstance(node, ast.AST) or isinstance(node, _LEFT_ALONE):
            return node
        is_operator = isinstance(node, _OPERATORS)
        site = isinstance(node, ast.Call) or (is_operator and not in_operator)
        slot = self._slot(Fragment(self.context, expression=node)) if site else None  # type: ignore[arg-type]
        new = copy.copy(node)
        for name, value in ast.iter_fields(node):
            setattr(new, name, self._inside(value, is_operator))
        if (
            isinstance(new, ast.Call)
            and _is_dotted_name(new.func)
            and getattr(new.func, "id", None) != "super"
        ):
            callee = parse(f"{_SITE}(0) if {self._slot(None)} else 0", node)[0].value
            callee.body.args[0] = callee.orelse = new.func
            new.func = callee
        if slot is None:
            return new
        choice = parse(f"{_VALUE}.pop() if {slot} and ({_VALUE} := {_SITE}({CELLS})) else 0", node)[0].value
        choice.orelse = new
        return choice


def _is_dotted_name(node: ast.expr) -> bool:
    return _is_dotted_name(node.value) if isinstance(node, ast.Attribute) else isinstance(node, ast.Name)


def compile_function(
    context: Context, node: Definition | None, body: list[ast.stmt], outer: Sequence[str], like: CodeType
) -> CodeType:
    """The code of a function with the parameters of `node`, whose variables `outer` belong to an enclosing one."""
    declarations = [
        f"{word} {', '.join(which)}"
        for word, which in (("global", context.scope.globals), ("nonlocal", outer))
        if which
    ]
    text = (
        f"def {PREFIX}outer({', '.join(outer)}):\n def {PREFIX}inner(): {'; '.join([*declarations, 'pass'])}"
    )
    [factory] = parse(text, body[0])
    function = factory.body[0]
    function.body += body
    function.lineno = like.co_firstlineno
    if node is not None:
        function.args = copy.deepcopy(node.args)
        function.args.defaults, function.args.kw_defaults = [], [None] * len(node.args.kwonlyargs)
    flags = like.co_flags & __future__.annotations.compiler_flag
    module = compile(ast.Module([factory], []), context.file, "exec", flags, dont_inherit=True)
    code = next(inner for inner in nested_code(module) if inner.co_name == f"{PREFIX}inner")
    return _renamed(code, code.co_qualname, like.co_qualname).replace(co_name=like.co_name)


def _renamed(code: CodeType, old: str, new: str) -> CodeType:
    def rename(constant: Any) -> Any:
        if isinstance(constant, CodeType):
            return _renamed(constant, old, new)
        return constant.replace(old, new) if type(constant) is str else constant  # the name of a class

    constants = tuple(map(rename, code.co_consts))
    return code.replace(co_consts=constants, co_qualname=code.co_qualname.replace(old, new))


def rewrite_function(
    context: Context, node: Definition, body: list[ast.stmt], like: CodeType, free: Sequence[str]
) -> tuple[CodeType, list[Fragment | None]]:
    rewriter = Rewriter(context)
    start = (
        f"{SITES} = {ENTER}(); {RESULT} = None; {CELLS} = (lambda: ({', '.join(context.cells)},)).__closure__"
    )
    never = f"if 0: {' = '.join(context.scope.locals)} = None"  # keeps names local whose only binding is an annotation
    statements = parse(f"{start}\n{never}", body[0]) + rewriter.block(body)
    return compile_function(context, node, statements, [*free, ENTER], like), rewriter.slots


def rewrite_cell(
    context: Context, body: list[ast.stmt], flags: int
) -> tuple[CodeType, list[Fragment | None]]:
    rewriter = Rewriter(context)
    futures: list[ast.stmt] = [s for s in body if isinstance(s, ast.ImportFrom) and s.module == "__future__"]
    rest = [statement for statement in body if statement not in futures]
    tree = ast.Module(futures + (rewriter.block(rest) if rest else []), [])
    return compile(tree, context.file, "exec", flags, dont_inherit=True), rewriter.slots
