"""What a syntax tree says about names: which it binds, and which may still be read."""

from __future__ import annotations

import ast
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from jitlens.tracing.source import Definition

COMPREHENSIONS = (ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp)
NESTED_SCOPES = (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda, ast.ClassDef, *COMPREHENSIONS)


def own_nodes(nodes: Iterable[ast.AST]) -> Iterator[ast.AST]:
    """The nodes that belong to this scope. A nested scope is one node."""
    pending = list(nodes)
    while pending:
        yield (node := pending.pop())
        if not isinstance(node, NESTED_SCOPES):
            pending += ast.iter_child_nodes(node)
        elif isinstance(node, COMPREHENSIONS):
            pending += (n.target for n in ast.walk(node) if isinstance(n, ast.NamedExpr))


def bound_names(nodes: Iterable[ast.AST]) -> set[str]:
    found = set()
    for node in own_nodes(nodes):
        if isinstance(node, ast.Name) and not isinstance(node.ctx, ast.Load):
            found.add(node.id)
        elif isinstance(node, ast.alias):
            found.add((node.asname or node.name).partition(".")[0])
        elif isinstance(name := getattr(node, "name", None) or getattr(node, "rest", None), str):
            found.add(name)
    return found


def assigned_in(loop: ast.For | ast.While) -> tuple[list[str], list[str]]:
    """The names that the body of a loop binds anew, and those that it only updates with `+=` and the like."""
    own = list(own_nodes(loop.body))
    updates = {node.target for node in own if isinstance(node, ast.AugAssign)}
    stores = (n for n in own if isinstance(n, ast.Name) and not isinstance(n.ctx, ast.Load))
    rebound = {node.id for node in stores if node not in updates}
    return sorted(rebound), sorted(bound_names(loop.body) - rebound)


def read_names(nodes: Iterable[ast.AST | None]) -> set[str]:
    """All names that are read or deleted, in nested scopes too."""
    everything = [inner for node in nodes if node is not None for inner in ast.walk(node)]
    updated = {n.target for n in everything if isinstance(n, ast.AugAssign)}
    return {
        n.id
        for n in everything
        if isinstance(n, ast.Name) and (n in updated or not isinstance(n.ctx, ast.Store))
    }


def body_of(node: Definition) -> list[ast.stmt]:
    return (
        [ast.copy_location(ast.Return(node.body), node.body)] if isinstance(node, ast.Lambda) else node.body
    )


@dataclass(frozen=True)
class Scope:
    locals: frozenset[str]
    globals: frozenset[str] = frozenset()
    is_generator: bool = False
    first: str | None = None  # the parameter that `super()` takes for the instance


def scope_of(node: Definition) -> Scope:
    if not hasattr(node, "jitlens_scope"):
        own = list(own_nodes(body := body_of(node)))
        declared = {
            name: type(n) for n in own if isinstance(n, (ast.Global, ast.Nonlocal)) for name in n.names
        }
        parameters = {n.arg for n in own_nodes([node.args]) if isinstance(n, ast.arg)}
        names = (parameters | bound_names(body)) - set(declared)
        is_generator = any(isinstance(n, (ast.Yield, ast.YieldFrom)) for n in own)
        first = next((arg.arg for arg in (*node.args.posonlyargs, *node.args.args)), None)
        scope = Scope(
            frozenset(names),
            frozenset(n for n, kind in declared.items() if kind is ast.Global),
            is_generator,
            first,
        )
        node.__dict__["jitlens_scope"] = scope
    return node.__dict__["jitlens_scope"]


def captured(body: Sequence[ast.stmt]) -> frozenset[str]:
    """The names that a nested function, class or generator may read at any time."""
    nested = (inner for n in own_nodes(body) if isinstance(n, NESTED_SCOPES) for inner in ast.walk(n))
    lasting = (n for n in nested if isinstance(n, NESTED_SCOPES) and not isinstance(n, COMPREHENSIONS[:3]))
    return frozenset(read_names(lasting))


class Liveness:
    """For each statement, the names that may be read after it, and where its `break` or `continue` leads."""

    def __init__(self, body: Sequence[ast.stmt]) -> None:
        self.after: dict[ast.stmt, frozenset[str]] = {}
        self.jumping: dict[ast.stmt, frozenset[str]] = {}
        self._exposed: dict[ast.stmt, frozenset[str]] = {}
        self._record(body, frozenset(), frozenset())

    def _record(self, body: Sequence[ast.stmt], live: frozenset[str], jumping: frozenset[str]) -> None:
        for node in reversed(body):
            self.after[node], self.jumping[node] = live, jumping
            if isinstance(node, (ast.For, ast.While)):
                again = live | self._reads(node)
                self._record(node.body, again | jumping, again | jumping)
                self._record(node.orelse, live, jumping)
            else:
                inner = live if isinstance(node, ast.If) else live | self._reads(node)
                for block in blocks_of(node):
                    self._record(block, inner, jumping | inner if inner is not live else jumping)
            may_jump = any(isinstance(n, (ast.Break, ast.Continue)) for n in own_nodes([node]))
            live = (live - _surely_bound(node)) | self._reads(node) | (jumping if may_jump else frozenset())

    def _reads(self, node: ast.stmt) -> frozenset[str]:
        """The names that a statement may read before it has bound them."""
        if node not in self._exposed:
            if isinstance(node, ast.For):
                names = read_names([node.iter, node.target]) | (
                    self._block_reads(node.body) - bound_names([node.target])
                )
                names |= self._block_reads(node.orelse)
            elif isinstance(node, (ast.While, ast.If)):
                names = (
                    read_names([node.test]) | self._block_reads(node.body) | self._block_reads(node.orelse)
                )
            else:
                names = read_names([node])
            self._exposed[node] = frozenset(names)
        return self._exposed[node]

    def _block_reads(self, body: Sequence[ast.stmt]) -> set[str]:
        names: set[str] = set()
        for node in reversed(body):
            names -= _surely_bound(node)
            names |= self._reads(node)
        return names


def _surely_bound(node: ast.stmt) -> set[str]:
    return bound_names(node.targets) if isinstance(node, ast.Assign) else set()


def blocks_of(node: ast.stmt) -> list[list[ast.stmt]]:
    """The lists of statements that run in the scope of `node`, directly inside it."""
    if isinstance(node, NESTED_SCOPES):
        return []
    parts = [node, *getattr(node, "handlers", ()), *getattr(node, "cases", ())]
    return [
        block
        for part in parts
        for name in ("body", "orelse", "finalbody")
        if (block := getattr(part, name, None))
    ]
