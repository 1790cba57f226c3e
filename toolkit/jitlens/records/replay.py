"""Runs one region again, compiled or as the user wrote it, on a snapshot. The user's own objects are never touched."""

from __future__ import annotations

import ast
import copy
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property, partial
from types import CellType, FunctionType
from typing import Any

import numpy as np

from jitlens import settings
from jitlens.ir.graph import Const
from jitlens.ops import effects
from jitlens.records import snapshot
from jitlens.runtime.call_site import CallSite
from jitlens.runtime.program import FragmentSite
from jitlens.runtime.site import Site
from jitlens.runtime.variant import Variant
from jitlens.settings import Options
from jitlens.tracing import guards, regions, rewriter
from jitlens.tracing.regions import RESULT, Fragment, Traced

SNAPSHOT_BYTES = 512 * 2**20  # for one Trace


def _changed(traced: Traced, args: guards.Arguments) -> Iterator[tuple[Any, str | None]]:
    """The objects that a graph changes: arrays and generators, and owners of variables with the name."""
    assert traced.graph is not None
    yield from (
        (guard.source.load(args), None) for guard in traced.guards if isinstance(guard, guards.IsWritable)
    )
    inputs = dict(zip(traced.graph.body.params, traced.inputs))
    for op in traced.graph.walk():
        if op.kind is effects.PUBLISH or (
            op.kind is effects.EFFECT_CALL and op.operands and op.operands[0] in inputs
        ):
            owner = op.operands[0]
            thing = (
                owner.value
                if isinstance(owner, Const)
                else inputs[owner].load(args)
                if owner in inputs
                else None
            )
            if op.kind is effects.PUBLISH or isinstance(thing, snapshot.RANDOM):
                yield thing, op.attrs["name"] if op.kind is effects.PUBLISH else None


def capture(
    site: Site, variant: Variant, args: tuple[Any, ...], kwargs: dict[str, Any], room: int
) -> Replay | str:
    """A replay of the call that is about to be made, or the reason why there cannot be one."""
    if not room:
        return "no copy of its inputs was kept"
    flat, traced = (*args, *kwargs.values()), variant.traced
    objects, keys = snapshot.reached([*(guard.source for guard in traced.guards), *traced.inputs], flat)
    written = {id(thing) for thing, _ in _changed(traced, flat)}
    spans = snapshot.spans(thing for thing in objects.values() if type(thing) is np.ndarray)
    size = sum(
        (high - low) * (1 + any(id(array) in written for array in arrays)) for low, high, arrays in spans
    )
    if size > room:
        return f"copying its inputs would take {size / 2**20:,.0f} MiB, and a Trace keeps at most {SNAPSHOT_BYTES // 2**20}"
    return Replay(site, variant, snapshot.Snapshot(objects, keys, written), flat, size)


class Replay:
    def __init__(
        self, site: Site, variant: Variant, copies: snapshot.Snapshot, args: tuple[Any, ...], size: int
    ) -> None:
        self.size, self._snapshot, self._signature = size, copies, variant.signature
        self._history, self._reached = copy.copy(site.history), variant.traced.reached
        self._history.sizes = {source: dict(seen) for source, seen in site.history.sizes.items()}
        self._random_state = np.random.get_state(legacy=False)
        self._variants: dict[Options, Variant] = {}
        self._fragment: Fragment | None = None
        if isinstance(site, FragmentSite):
            context = site.fragment.context
            self._like = site.program.code
            self._fragment = replace(
                site.fragment, context=replace(context, namespace=copies.copy(context.namespace, always=True))
            )
            self._args: tuple[Any, ...] = (tuple(copies.copy(cell, always=True) for cell in args[0]),)
        else:
            assert isinstance(site, CallSite)
            self._function, self._args = (
                copies.copy(site.function, always=True),
                tuple(map(copies.copy, args)),
            )
        copies.seal()
        self.baseline: Any = None  # kept here by `measurement`, because no option changes it

    @cached_property
    def _traced(self) -> Traced | None:
        """The region traced again, on the copies. None if it would still change something of the user's."""
        self._snapshot.reset()
        if self._fragment is None:
            traced = regions.trace_call(self._function, self._args, self._signature[1], self._history)
        else:
            traced = regions.trace_fragment(self._fragment, self._args, self._history, self._reached)
        if traced.graph is None or traced.reached != self._reached:
            return None
        self._outputs = list(_changed(traced, self._args))
        return traced if all(id(thing) in self._snapshot.own for thing, _ in self._outputs) else None

    def variant(self, options: Options) -> Variant | None:
        if self._traced is not None and options not in self._variants:
            self._variants[options] = Variant(self._traced, self._signature, options)
            self.compiled(self._variants[options])
        return self._variants.get(options)

    def compiled(self, variant: Variant) -> Callable[[], Any]:
        return self._bound(variant.entry(None, _guards_failed))

    def _bound(self, function: Callable[..., Any]) -> Callable[[], Any]:
        count = len(self._args) - len(self._signature[1])
        return partial(function, *self._args[:count], **dict(zip(self._signature[1], self._args[count:])))

    def plain(self) -> Callable[[], Any]:
        """The user's own statements."""
        fragment = self._fragment
        if fragment is None:
            return self._bound(self._function)
        context = fragment.context
        if fragment.expression is not None:
            body: list[ast.stmt] = [ast.copy_location(ast.Return(fragment.expression), fragment.node)]
        else:
            once: Any = rewriter.parse(f"for {rewriter.PREFIX}once in (0,): pass", fragment.node)[
                0
            ]  # for break and continue
            once.body += (
                s
                for s in fragment.block[fragment.start :][: self._reached]
                if not isinstance(s, (ast.Global, ast.Nonlocal))
            )
            body = [once]
            if not context.cells:
                return partial(exec, compile(ast.Module(body, []), context.file, "exec"), context.namespace)
        code = rewriter.compile_function(context, None, body, context.cells, self._like)
        cells = dict(zip(context.cells, self._args[0]))
        return FunctionType(
            code, context.namespace, None, None, tuple(cells[name] for name in code.co_freevars)
        )

    def reset(self) -> None:
        self._snapshot.reset()
        np.random.set_state(self._random_state)

    @contextmanager
    def isolated(self) -> Iterator[None]:
        state = np.random.get_state(legacy=False)
        try:
            with (
                warnings.catch_warnings(action="ignore"),
                np.errstate(all="ignore"),
                settings.watching(None, {}),
            ):
                yield
        finally:
            np.random.set_state(state)

    def outcome(self, result: Any, is_plain: bool) -> dict[Any, Any]:
        """Everything that a run has produced, by name."""
        found: dict[Any, Any] = {}
        for at, (thing, name) in enumerate(self._outputs):
            if name is None:
                found[at] = thing.copy() if isinstance(thing, np.ndarray) else None
            elif name == RESULT and is_plain and isinstance(thing, CellType):
                found[id(thing), name] = result
            else:
                kind = (
                    guards.Contents
                    if isinstance(thing, CellType)
                    else guards.Item
                    if isinstance(thing, dict)
                    else guards.Attribute
                )
                found[id(thing), name] = kind("", guards.fixed("", thing), name).load(())
        if self._fragment is None or self._fragment.expression is not None:
            found["result"] = result if self._fragment is None or is_plain or result is None else result[0]
        return found


def _guards_failed(*args: Any, **kwargs: Any) -> Any:
    raise AssertionError("a snapshot no longer fits the code that was traced on it")
