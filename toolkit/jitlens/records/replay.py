"""Runs one region again on a snapshot, compiled or as written. The user's own objects are never touched."""

from __future__ import annotations

import ast
import time
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, replace
from functools import partial
from types import CellType, FunctionType, ModuleType
from typing import Any

import numpy as np

from jitlens import counters, random, settings
from jitlens.ir.graph import Const, Handle, Trait
from jitlens.ops import draws, effects
from jitlens.placement.devices import named
from jitlens.records import snapshot
from jitlens.runtime.call_site import CallSite
from jitlens.runtime.program import FragmentSite
from jitlens.runtime.site import Site
from jitlens.runtime.variant import Variant
from jitlens.settings import Options
from jitlens.tensors.rows import Ragged
from jitlens.tensors.tensor import Tensor
from jitlens.tracing import guards, regions, rewriter
from jitlens.tracing.inputs import History
from jitlens.tracing.regions import RESULT, Fragment, Traced

SNAPSHOT_BYTES = 512 * 2**20  # for one Trace
Outcome = dict[tuple[int, str], Any]  # copies of what a run has produced, by number and name
_SEEN_BY_THE_TRACER = ("device", "runtime_constant_optimization")
_EAGER = tuple(f"jitlens.tensors.{name}" for name in ("tensor", "operations", "datasets", "rows")) + (
    "jitlens.random",
)
_GLOBAL_GENERATOR = np.random.mtrand._rand  # type: ignore[attr-defined]


class CannotReplay(Exception):
    """The message is the reason."""


@dataclass(frozen=True)
class _Change:
    """An object that a graph changes."""

    thing: Any
    name: str
    is_variable: bool = False  # `thing` is the owner of a variable called `name`

    def read(self) -> Any:
        if not self.is_variable:
            return self.thing
        kinds = {CellType: guards.Contents, dict: guards.Item}
        return kinds.get(type(self.thing), guards.Attribute)(
            "", guards.fixed("", self.thing), self.name
        ).load(())


def _changes(traced: Traced, args: guards.Arguments) -> Iterator[_Change]:
    assert traced.graph is not None
    for guard in traced.guards:
        if isinstance(guard, guards.IsWritable):
            yield _Change(snapshot.real(guard.source).load(args), guard.source.label)
    inputs = dict(zip(traced.graph.body.params, traced.inputs))
    for op in traced.graph.walk():
        if op.kind.has(Trait.EFFECT) and not op.kind.has(Trait.TERMINATOR) and op.operands:
            owner = op.operands[0]  # of any other origin, it is an object that the region has made
            if isinstance(owner.type, Handle) and (isinstance(owner, Const) or owner in inputs):
                thing = owner.value if isinstance(owner, Const) else inputs[owner].load(args)
                if op.kind is effects.PUBLISH:
                    yield _Change(thing, op.attrs["name"], is_variable=True)
                elif thing is not _GLOBAL_GENERATOR:  # whose state is put back instead
                    yield _Change(thing, owner.name)


@dataclass(frozen=True)
class Subject:
    """The code of a region: a whole function, or a fragment of the code `like`."""

    history: History
    function: Any = None
    fragment: Fragment | None = None
    like: Any = None

    @staticmethod
    def of(site: Site) -> Subject:
        if isinstance(site, FragmentSite):
            return Subject(site.history, fragment=site.fragment, like=site.program.code)
        assert isinstance(site, CallSite)
        return Subject(site.history, site.function)

    def copied(self, copies: snapshot.Snapshot) -> Subject:
        history = replace(self.history, sizes={at: dict(seen) for at, seen in self.history.sizes.items()})
        if self.fragment is None:
            return Subject(history, copies.copy(self.function, always=True))
        context = self.fragment.context
        context = replace(context, namespace=copies.copy(context.namespace, always=True))
        return replace(self, history=history, fragment=replace(self.fragment, context=context))

    def trace(self, args: tuple[Any, ...], keywords: tuple[str, ...], most: int, options: Options) -> Traced:
        started = time.perf_counter()
        with _unwatched(options):
            if self.fragment is None:
                traced = regions.trace_call(self.function, args, keywords, self.history)
            else:
                traced = regions.trace_fragment(self.fragment, args, self.history, most)
        traced.seconds = time.perf_counter() - started
        return traced


@contextmanager
def _unwatched(options: Options) -> Iterator[None]:
    """No Trace or counter of the user's sees what happens here."""
    scope, counting = settings.SCOPE.set(options), counters.OPEN.set(())
    try:
        yield
    finally:
        counters.OPEN.reset(counting)
        settings.SCOPE.reset(scope)


def _cannot_repeat(traced: Traced, objects: Iterable[Any]) -> str | None:
    assert traced.graph is not None
    ops = list(traced.graph.walk())
    constants = (value.value for op in ops for value in op.operands if isinstance(value, Const))
    if any(isinstance(thing, Iterator) for thing in (*objects, *constants)):
        return "it uses an iterator, which cannot be copied"
    return next((op.attrs["unrepeatable"] for op in ops if "unrepeatable" in op.attrs), None)


def capture(subject: Subject, variant: Variant, args: tuple[Any, ...], room: int) -> Replay | str:
    """A replay of the call that is about to be made, or the reason why there cannot be one."""
    traced = variant.traced
    try:
        objects, keys = snapshot.reached([*(guard.source for guard in traced.guards), *traced.inputs], args)
        if (reason := _cannot_repeat(traced, objects.values())) is not None:
            return reason
        written = {id(change.thing) for change in _changes(traced, args)}
        size = snapshot.size(objects, written)
        if size > room:
            return (
                f"a copy of its inputs would take {size / 2**20:,.0f} MiB, and only "
                f"{room / 2**20:,.0f} of the {SNAPSHOT_BYTES / 2**20:,.0f} MiB for one Trace were left"
            )
        return Replay(subject, variant, snapshot.Snapshot(objects, keys, written), args, size)
    except Exception as error:  # the user's run must go on, out of memory or not
        return f"its inputs could not be copied ({type(error).__name__}: {error})"


class Replay:
    def __init__(
        self, subject: Subject, variant: Variant, copies: snapshot.Snapshot, args: tuple[Any, ...], size: int
    ) -> None:
        self.size, self.options, self.arrays = size, variant.options, copies.arrays
        self._snapshot, self._signature, self._reached = copies, variant.signature, variant.traced.reached
        # NumPy's global generator cannot be swapped for a copy, so it is borrowed, and only if need be.
        assert variant.traced.graph is not None
        self.may_draw = any(
            op.kind in (effects.EFFECT_CALL, draws.DRAW) for op in variant.traced.graph.walk()
        )
        self._random_state = np.random.get_state(legacy=False) if self.may_draw else None
        self._variants: dict[Options, Variant] = {}
        self._traces: dict[tuple[Any, ...], Traced | str] = {}
        self._subject = subject.copied(copies)
        self._fragment = self._subject.fragment
        if self._fragment is None:
            self._args = tuple(map(copies.copy, args))
        else:
            self._args = (tuple(copies.copy(cell, always=True) for cell in args[0]),)
        self.baseline_name = _baseline_name(copies.objects.values())
        self._used = _devices_used(variant) if self.baseline_name != "NumPy" else set()
        copies.seal()
        self.findings: dict[Any, Any] = {}  # of `profile`, which are dear to get again
        # Kept here by `measurement`, because no change of options affects them:
        self.baseline: tuple[list[float], Outcome | None] | None = None  # plain NumPy's times and results
        self.seconds: float | None = None  # for one call under `options`

    def _trace(self, options: Options) -> Traced | str:
        """The region traced again, on the copies."""
        self._snapshot.reset()
        traced = self._subject.trace(self._args, self._signature[1], self._reached, options)
        if traced.graph is None or traced.reached != self._reached:
            return "it does not compile in the same way on a copy of its inputs"
        changes = {(id(change.thing), change.name): change for change in _changes(traced, self._args)}
        for change in changes.values():
            if id(change.thing) not in self._snapshot.own:
                return f"it changes `{change.name}`, which cannot be replaced by a copy"
        if not self._variants:
            self._changes = list(changes.values())
            self._before = [change.read() for change in self._changes]
        return traced

    @property
    def has_compiled(self) -> bool:
        return bool(self._variants)

    def variant(self, options: Options) -> Variant:
        """The region compiled for the copies."""
        if options not in self._variants:
            if (key := tuple(options[name] for name in _SEEN_BY_THE_TRACER)) not in self._traces:
                self._traces[key] = self._trace(options)
            if isinstance(traced := self._traces[key], str):
                raise CannotReplay(traced)
            variant = Variant(traced, self._signature, options)
            variant.prepare()
            variant.entry(None, _guards_failed)
            self._variants[options] = variant
        return self._variants[options]

    def compiled(self, options: Options) -> Callable[[], Any]:
        return self.running(self.variant(options))

    def running(self, variant: Variant) -> Callable[[], Any]:
        """What runs a variant of the copies' graph on them."""
        self._snapshot.reset()
        # Classes are shared with the user, and so is whatever their methods read.
        if (guard := guards.first_failure(variant.traced.guards, self._args)) is not None:
            raise CannotReplay(f"`{guard.source.label}` has changed since the run")
        return _awaited(self._bound(variant.entry(None, _guards_failed)), _devices_used(variant))

    def _bound(self, function: Callable[..., Any]) -> Callable[[], Any]:
        count = len(self._args) - len(self._signature[1])
        return partial(function, *self._args[:count], **dict(zip(self._signature[1], self._args[count:])))

    def plain(self) -> Callable[[], Any]:
        """The user's own statements."""
        return _awaited(self._plain(), self._used)

    def _plain(self) -> Callable[[], Any]:
        fragment = self._fragment
        if fragment is None:
            return self._bound(self._subject.function)
        context = fragment.context
        if fragment.expression is not None:
            body: list[ast.stmt] = [ast.copy_location(ast.Return(fragment.expression), fragment.node)]
        else:
            # A loop of one trip gives `break` and `continue` something to leave.
            [once] = rewriter.parse(f"for {rewriter.PREFIX}once in (0,): pass", fragment.node)
            statements = fragment.block[fragment.start :][: self._reached]
            once.body += (s for s in statements if not isinstance(s, (ast.Global, ast.Nonlocal)))
            body = [once]
            if not context.cells:
                return partial(exec, compile(ast.Module(body, []), context.file, "exec"), context.namespace)
        code = rewriter.compile_function(context, None, body, context.cells, self._subject.like)
        cells = dict(zip(context.cells, self._args[0]))
        return FunctionType(
            code, context.namespace, None, None, tuple(cells[name] for name in code.co_freevars)
        )

    def with_inputs(self, given: Any, options: Options, room: int) -> tuple[Variant, Replay]:
        """The same code on other inputs: leading arguments, or a mapping of variables. The rest stay as they were."""
        subject = replace(self._subject, history=History())
        with self.isolated():
            self._snapshot.reset()
            args = self._substituted(given)
            traced = subject.trace(args, self._signature[1], self._reached, options)
            if traced.graph is None or traced.reached != self._reached:
                raise CannotReplay(traced.refusal.cause if traced.refusal else "only part of it compiles")
            variant = Variant(traced, (len(args), self._signature[1]), options)
            other = capture(replace(subject, history=History()), variant, args, room)
        if isinstance(other, str):
            raise CannotReplay(other)
        return variant, other

    def _substituted(self, given: Any) -> tuple[Any, ...]:
        """The arguments with the given values. Other variables are set in the snapshot, until its next reset."""
        args, cells = list(self._args), {}
        if self._fragment is None:
            code, namespace = self._subject.function.__code__, self._subject.function.__globals__
            count = len(args) - len(self._signature[1])
            names = [*[*code.co_varnames[: code.co_argcount], *[""] * count][:count], *self._signature[1]]
        else:
            names, namespace = [], self._fragment.context.namespace
            cells = dict(zip(self._fragment.context.cells, args[0]))
        if not isinstance(given, Mapping):
            values, first = given if isinstance(given, tuple) else (given,), names[:1] in (["self"], ["cls"])
            if first + len(values) > len(names):
                raise ValueError(
                    f"The traced call has {len(names) - first} arguments, but {len(values)} were made."
                    if self._fragment is None
                    else "This code is not a whole call, so its inputs have to be a dict of variables by name."
                )
            args[first : first + len(values)] = values
            return tuple(args)
        for name, value in given.items():
            if name in names:
                args[names.index(name)] = value
            elif name in cells:
                cells[name].cell_contents = value
            elif name in namespace:
                namespace[name] = value
            else:
                raise ValueError(f"The compiled code reads no variable called {name!r}.")
        return tuple(args)

    def reset(self) -> None:
        """Call this only inside `isolated`, since it sets generators that are the user's outside."""
        self._snapshot.reset()
        if self._random_state is not None:
            np.random.set_state(self._random_state)
            random.seed(0)

    @contextmanager
    def isolated(self) -> Iterator[None]:
        state = np.random.get_state(legacy=False)
        try:
            with (
                warnings.catch_warnings(action="ignore"),
                np.errstate(all="ignore"),
                _unwatched(self.options),
                random.set_aside() if self.may_draw else nullcontext(),
            ):
                yield
        finally:
            if self._random_state is not None:
                np.random.set_state(state)
            self._snapshot.reset()  # lets go of the last run's results

    def outcome(self, result: Any, is_plain: bool) -> Outcome:
        """What the run that has just ended has produced."""
        found: Outcome = {}
        for at, (change, before) in enumerate(zip(self._changes, self._before)):
            is_returned = is_plain and change.name == RESULT and isinstance(change.thing, CellType)
            value = result if is_returned else change.read()
            # Compiled code does not assign a variable that nothing reads later.
            if is_plain or not change.is_variable or value is not before:
                found[at, "result" if change.name == RESULT else change.name] = _frozen(value)
        if self._fragment is None:
            found[-1, "result"] = _frozen(result)
        elif self._fragment.expression is not None:
            found[-1, "result"] = _frozen(result if is_plain else result[0])
        return found


def _baseline_name(objects: Iterable[Any]) -> str:
    """What the user's statements run on when nothing is compiled."""
    things = list(objects)
    modules = {vars(thing).get("__name__") for thing in things if type(thing) is ModuleType}
    makers = (thing if isinstance(thing, (type, FunctionType)) else type(thing) for thing in things)
    if any(str(maker.__module__).startswith(_EAGER) for maker in makers):
        return "eager ops"
    return "CuPy" if "cupy" in modules or any(map(snapshot.is_on_gpu, things)) else "NumPy"


def _devices_used(variant: Variant) -> set[str]:
    return {part.device for part in variant.plan.partitions} if variant.is_placed else set()


def _awaited(run: Callable[[], Any], devices: Iterable[str]) -> Callable[[], Any]:
    """A GPU returns before its work is done."""
    gpus = [named(device) for device in devices if device.startswith("gpu")]

    def run_to_the_end() -> Any:
        result = run()
        for gpu in gpus:
            gpu.synchronize()
        return result

    return run_to_the_end if gpus else run


def _frozen(thing: Any) -> Any:
    if isinstance(thing, Ragged):
        return _frozen(vars(thing))
    if isinstance(thing, dict):
        return {key: _frozen(value) for key, value in thing.items()}
    if isinstance(thing, (tuple, list)):
        return [_frozen(item) for item in thing]
    if isinstance(thing, Tensor) or snapshot.is_on_gpu(thing):
        return np.array(thing) if isinstance(thing, Tensor) else thing.get()
    return thing.copy() if isinstance(thing, np.ndarray) else thing


def _guards_failed(*args: Any, **kwargs: Any) -> Any:
    raise CannotReplay("its inputs have changed since the run")
