"""What describes a pass, and the passes that users add."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from jitlens.ir import printer
from jitlens.ir.graph import Graph
from jitlens.ir.verifier import verify
from jitlens.passes.log import PassRecord


@dataclass(frozen=True, eq=False)
class Pass:
    name: str
    run: Callable[[Graph, PassRecord], None]
    doc: str
    default: bool = True
    required: bool = False
    host_only: bool = False  # it serves the CPU's caches, and would cost a device launches or transfers
    after: str | None = None  # for a user's pass, the one of ours that it follows

    def __repr__(self) -> str:
        return f"<pass {self.name}>"


class PassError(RuntimeError):
    """A pass that the user registered went wrong."""

    def __init__(self, name: str, fault: str) -> None:
        super().__init__(name, fault)

    def __str__(self) -> str:
        name, fault = self.args
        return (
            f"The registered pass {name!r} {fault}. Correct it and register it again, "
            f"switch it off with `{name}=False`, or remove it with `jl.unregister_pass({name!r})`."
        )


def users_pass(run: Callable[[Graph, PassRecord], None], name: str | None, default: bool) -> Pass:
    try:
        inspect.signature(run).bind(None, None)
    except TypeError:
        raise TypeError(f"A pass is a function of `(graph, log)`, which {run!r} is not.") from None
    name = getattr(run, "__name__", "") if name is None else name
    if not isinstance(name, str) or not name.isidentifier():
        raise ValueError(f"A pass is named like a variable, not {name!r}. Give it `name=`.")
    return Pass(name, run, inspect.getdoc(run) or "A pass that you registered.", bool(default))


def inserted(registered: Sequence[Pass], new: Pass, after: str) -> tuple[Pass, ...]:
    """`registered` with `new` in it. It keeps the place of the pass that it replaces, unless it has to move."""
    anchor = next((other for other in registered if other.name == after), None)
    new = replace(new, after=anchor.after if anchor else after)
    if anchor is None and any((old.name, old.after) == (new.name, new.after) for old in registered):
        return tuple(new if old.name == new.name else old for old in registered)
    others = [other for other in registered if other.name != new.name]
    others.insert(others.index(anchor) + 1 if anchor else len(others), new)
    return tuple(others)


def run_checked(step: Pass, graph: Graph, log: PassRecord) -> None:
    """Run a user's pass, so that whatever it does wrong is put down to it."""
    before = printer.to_text(graph)
    try:
        returned = step.run(graph, log)  # type: ignore[func-returns-value]
    except Exception as error:
        raise PassError(step.name, f"raised {error!r}") from error
    if isinstance(returned, Graph) and returned is not graph:
        raise PassError(step.name, "returned a new graph, but has to edit the one that it is given")
    try:
        verify(graph)
        changed = printer.to_text(graph) != before
    except Exception as error:
        raise PassError(step.name, f"left a broken graph ({error})") from error
    if changed and not log.rewrites:
        log.rewrite(graph.body.ops[0], "the graph changed, and the pass did not log why")
