"""Finds the syntax tree of a function, and makes sure that it is the code that really runs."""

from __future__ import annotations

import ast
import copy
import dis
import inspect
import linecache
import site
import sysconfig
import textwrap
import warnings
import weakref
from collections.abc import Iterator
from functools import cache, lru_cache
from types import CodeType, FunctionType
from typing import Any

from jitlens import pickling
from jitlens.errors import Untraceable

Definition = ast.FunctionDef | ast.Lambda
_LIBRARY_FOLDERS = (
    sysconfig.get_path("stdlib"),
    *site.getsitepackages(),
    site.getusersitepackages(),
    "<frozen",
)
# Which of these Python emits depends on whether it saw the module's imports, which a notebook cell hides.
_INCIDENTAL = {"LOAD_METHOD", "LOAD_ATTR", "PUSH_NULL", "EXTENDED_ARG", "NOP"}
_known: weakref.WeakKeyDictionary[CodeType, dict[str, Definition]] = weakref.WeakKeyDictionary()


def is_library(function: FunctionType, home: FunctionType | None) -> bool:
    """Whether `function` is somebody else's: installed, and not in the package of the traced function."""
    package = str(function.__module__).partition(".")[0]
    if package == "jitlens" and function.__globals__.get("TRACED_INTO"):
        return False
    if home is not None and package == str(home.__module__).partition(".")[0]:
        return False
    return package == "jitlens" or function.__code__.co_filename.startswith(_LIBRARY_FOLDERS)


def definition(function: FunctionType) -> Definition:
    code = pickling.code_of(function)
    by_file = _known.setdefault(code, {})
    if code.co_filename not in by_file:
        by_file[code.co_filename] = _find(code, function.__globals__)
    return by_file[code.co_filename]


@cache
def own_definition(code: CodeType) -> Definition:
    """For our own definitions, whose files need no checking: parsing only their lines saves most of the time."""
    if code.co_name == "<lambda>":
        return _find(code, {})
    lines = linecache.getlines(code.co_filename)[code.co_firstlineno - 1 :]
    indent = len(lines[0]) - len(lines[0].lstrip())
    last = max(end or 0 for _, end, _, _ in code.co_positions()) - code.co_firstlineno
    ends = (at for at, line in enumerate(lines) if at > last and line[: indent + 1].strip() not in ("", ")"))
    node = ast.parse(textwrap.dedent("".join(lines[: next(ends, None)]))).body[0]
    assert isinstance(node, ast.FunctionDef)
    return node


def code_for(node: Definition, file: str, variables: set[str]) -> CodeType:
    """The code that Python makes of a nested function, which may close over `variables`."""
    outer: Any = ast.parse(f"def outer({', '.join(sorted(variables))}): pass").body[0]
    outer.body = [ast.copy_location(ast.Expr(node), node) if isinstance(node, ast.Lambda) else node]
    module = compile(ast.Module([outer], []), file, "exec", dont_inherit=True)
    around = next(nested_code(module))
    return [constant for constant in around.co_consts if isinstance(constant, CodeType)][-1]


def _find(code: CodeType, namespace: dict[str, Any]) -> Definition:
    if code.co_flags & (inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR):
        raise Untraceable(f"{code.co_name} is a coroutine")
    remedy = "Define it in a file or a notebook cell, and reload the module after editing the file."
    text = "".join(linecache.getlines(code.co_filename, namespace))
    if not text:
        raise Untraceable(f"the source of {code.co_name} is not available", remedy)
    nodes, codes = _parse(text, code.co_filename)
    for compiled in codes.get((code.co_name, code.co_firstlineno), ()):
        for node in nodes.get((code.co_name, code.co_firstlineno), ()):
            if _spans(node, compiled) and (compiled == code or _same_code(compiled, code, node)):
                return _mangle(node, code.co_qualname)
    raise Untraceable(f"the file of {code.co_name} has changed since it was imported", remedy)


@lru_cache(maxsize=32)
def _parse(text: str, file: str) -> tuple[dict[Any, list[Definition]], dict[Any, list[CodeType]]]:
    try:
        with warnings.catch_warnings(action="ignore"):
            tree = ast.parse(text, file)
            module = compile(tree, file, "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT, dont_inherit=True)
    except SyntaxError:
        return {}, {}
    nodes: dict[Any, list[Definition]] = {}
    for node in ast.walk(tree):
        if isinstance(node, ast.Lambda):
            nodes.setdefault(("<lambda>", node.lineno), []).insert(0, node)  # inner ones first
        elif isinstance(node, ast.FunctionDef):
            nodes[node.name, min([node.lineno, *(n.lineno for n in node.decorator_list)])] = [node]
    codes: dict[Any, list[CodeType]] = {}
    for code in nested_code(module):
        codes.setdefault((code.co_name, code.co_firstlineno), []).append(code)
    return nodes, codes


def nested_code(code: CodeType) -> Iterator[CodeType]:
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield constant
            yield from nested_code(constant)


def _spans(node: Definition, code: CodeType) -> bool:
    """Tells apart the lambdas on one line."""
    if not isinstance(node, ast.Lambda):
        return True
    body = node.body
    return (body.lineno, body.end_lineno, body.col_offset, body.end_col_offset) in code.co_positions() or any(
        (n.lineno, n.end_lineno, n.col_offset, n.end_col_offset) in code.co_positions()
        for n in getattr(body, "values", [getattr(body, "test", body)])
    )


def _same_code(a: CodeType, b: CodeType, node: Definition) -> bool:
    skipped: set[int] = set()
    if any(
        "@py" in name for code in (b, *nested_code(b)) for name in code.co_names
    ):  # pytest rewrites asserts
        asserts = (n for n in ast.walk(node) if isinstance(n, ast.Assert))
        skipped = {line for n in asserts for line in range(n.lineno, (n.end_lineno or n.lineno) + 1)}
    return _fingerprint(a, skipped) == _fingerprint(b, skipped)


def _fingerprint(code: CodeType, skipped: set[int]) -> list[Any]:
    rows: list[Any] = [code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]]
    for step in dis.get_instructions(code):
        if step.positions is None or step.positions.lineno in skipped:
            continue
        if isinstance(step.argval, CodeType):
            rows.append(_fingerprint(step.argval, skipped))
        elif step.opname not in _INCIDENTAL:
            argument = None if step.opcode in dis.hasjrel else repr(step.argval)
            rows.append((step.opname, argument, None if "CALL" in step.opname else step.positions))
        elif isinstance(step.argval, str):
            rows.append(step.argval)
    return rows


def _mangle(node: Definition, qualified_name: str) -> Definition:
    """Spell out private names such as `self.__x`, as the compiler does inside a class."""
    parts = qualified_name.split(".")
    classes = [p for p, following in zip(parts, parts[1:]) if "<locals>" not in (p, following)]
    if not classes:
        return node
    node = copy.deepcopy(node)
    for inner in (n for n in ast.walk(node) if not isinstance(n, ast.keyword)):
        for field in ("attr", "id", "arg"):
            name = getattr(inner, field, None)
            if isinstance(name, str) and name.startswith("__") and not name.endswith("__"):
                setattr(inner, field, f"_{classes[-1].lstrip('_')}{name}")
    return node
