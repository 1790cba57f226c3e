"""Cuts a failing program down for as long as it fails in the same way."""

import ast
import time
import warnings
from dataclasses import replace


def shrink(program, verdict, check, seconds):
    """The smallest program that was found in time, with its verdict."""
    deadline, skip, progressed = time.monotonic() + seconds, 0, False
    while time.monotonic() < deadline:
        for at, smaller in enumerate(_smaller(program)):
            if (
                at >= skip
                and time.monotonic() < deadline
                and _kind(found := check(smaller)) == _kind(verdict)
            ):
                program, verdict, skip, progressed = smaller, found, at, True
                break
        else:
            if not progressed:
                break
            skip, progressed = 0, False
    return program, verdict


def _kind(verdict):
    kind, _, rest = (verdict.difference or "").partition(":")
    return (kind, rest.split()[0]) if kind == "error" else kind


def _smaller(program):
    for name in program.options:
        yield replace(program, options={key: v for key, v in program.options.items() if key != name})
    for at in range(len(program.sizes) if len(program.sizes) > 1 else 0):
        yield replace(program, sizes=program.sizes[:at] + program.sizes[at + 1 :])
    tree = ast.parse(program.body)
    for _ in _edits(tree):
        smaller = replace(program, body=ast.unparse(tree) + "\n")
        try:
            with warnings.catch_warnings(action="ignore"):
                compile(smaller.source, "", "exec")
        except SyntaxError:
            continue
        yield smaller


def _edits(tree):
    """Changes the tree in one place for each step, and puts it back afterwards."""
    nodes = list(ast.walk(tree))
    for block in (getattr(node, field, None) for node in nodes for field in ("body", "orelse")):
        for at, statement in reversed(list(enumerate(block))) if isinstance(block, list) else ():
            if statement is not tree.body[-1] and not _counts_trips(statement):
                for others in [[], statement.body] if hasattr(statement, "body") else [[]]:
                    block[at : at + 1] = others
                    yield
                    block[at : at + len(others)] = [statement]
    for node in nodes:
        for field, child in ast.iter_fields(node) if not isinstance(node, ast.While) else ():
            for at, part in enumerate(child) if isinstance(child, list) else [(None, child)]:
                for simpler in _simpler(part):
                    setattr(node, field, simpler if at is None else [*child[:at], simpler, *child[at + 1 :]])
                    yield
                    setattr(node, field, child)


def _counts_trips(statement):
    return isinstance(statement, ast.AugAssign) and ast.unparse(statement).startswith("trips")


def _simpler(node):
    match node:
        case ast.BinOp(left, _, right) if ast.unparse(right) != "0":
            return [left, right]
        case ast.Call(ast.Attribute(ast.Name("np"), "floor" | "clip" | "fmin" | "fmax")):
            return []  # these keep the program's answer unique
        case ast.Call(ast.Attribute(owner), args) if ast.unparse(owner) != "np":
            return [owner]
        case ast.Call(_, args) | ast.BoolOp(_, args):
            return args
        case ast.UnaryOp(_, inner) | ast.Subscript(inner, _, ast.Load()):
            return [inner]
        case ast.IfExp(_, body, orelse):
            return [body, orelse]
        case ast.Compare():
            return [ast.Constant(True), ast.Constant(False)]
        case ast.Tuple(items, ast.Load()) if len(items) > 1:
            return [ast.Tuple(items[:at] + items[at + 1 :], ast.Load()) for at in range(len(items))]
    return []
