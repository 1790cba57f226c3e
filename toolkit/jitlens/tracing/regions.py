"""The tracer's entrances: a whole call, or a run of statements or an expression inside Python code."""

from __future__ import annotations

import ast
import functools
import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, NoReturn

from jitlens import settings
from jitlens.errors import Location, NeedsConstant, Untraceable, too_deep
from jitlens.ir import rewrite
from jitlens.ir.alias import Aliases
from jitlens.ir.graph import CALL, RETURN, Block, Graph, Op, Trait, Value, leaves_early
from jitlens.tracing import builtins, calls, comprehensions, guards, methods, names, patterns, scopes, streams  # noqa: F401  (these register handlers and rules)
from jitlens.tracing.flow import Diverted
from jitlens.tracing.growing import Grows
from jitlens.tracing.guards import Source
from jitlens.tracing.inputs import History, Plan, Retrace
from jitlens.tracing.tracer import Place, Tracer
from jitlens.tracing.values import UNBOUND, Deferred, Either, Frame

RETURNED, BROKE, CONTINUED = (
    10**9 + k for k in range(3)
)  # what a region returns instead of a statement's position
_MAX_ATTEMPTS = 200  # at one trace; a list that holds its own kind of list would never settle
RESULT = "_jitlens_result"  # the variable in which a region leaves the value of a `return`
GLOBALS = "_jitlens_globals"  # the variable in which a copy of a pickled function has its own globals


@dataclass
class Traced:
    """The outcome of tracing: a graph or a refusal, and the guards under which it holds."""

    guards: list[guards.Guard]
    graph: Graph | None = None
    inputs: list[Source] = field(default_factory=list)
    refusal: Untraceable | None = None
    reached: int = 0  # how many statements traced
    seconds: float = 0.0


@dataclass(frozen=True)
class Context:
    """The function or notebook cell that a fragment is part of."""

    name: str
    file: str
    namespace: dict[str, Any]
    scope: names.Scope
    cells: tuple[str, ...] = ()  # the variables whose cells a fragment gets as its argument
    visible: frozenset[str] = frozenset()  # those that Python code can read at any time
    liveness: names.Liveness | None = None
    home: Any = None

    @functools.cached_property
    def cell_sources(self) -> dict[str, Callable[[], Source]]:
        return {n: functools.partial(guards.Element, n, guards.CELLS, at) for at, n in enumerate(self.cells)}

    @functools.cached_property
    def private(self) -> frozenset[str]:
        return self.scope.locals - self.visible


@dataclass(frozen=True)
class Fragment:
    """The statements of `block` from `start` on, or a single expression."""

    context: Context
    block: Sequence[ast.stmt] = ()
    start: int = 0
    expression: ast.expr | None = None
    watched: bool = False  # inside `try` or `with`, where a handler may read any variable

    @property
    def node(self) -> ast.stmt | ast.expr:
        return self.expression or self.block[self.start]

    @property
    def location(self) -> Location:
        return Location(self.context.file, self.node.lineno, self.context.name)


def trace(
    name: str,
    location: Location,
    args: guards.Arguments,
    history: History,
    home: Any,
    run: Callable[[Tracer], None],
) -> Traced:
    plan = Plan()
    history.trace += 1
    for attempt in itertools.count():
        t = Tracer(Graph(name, location), args, history, plan, home)
        try:
            with t.builder.opened():
                try:
                    run(t)
                except Diverted:
                    pass
                for owner in {place.owner for place in t.assigned}:
                    t.inputs.distinguish(owner)
                t.lists.check_writes(aliases := Aliases(t.builder.graph))
                t.inputs.guard_writes(aliases)
                t.inputs.specialize_counts()
                if settings.scope().options["runtime_constant_optimization"]:
                    t.inputs.specialize_booleans()
        except Retrace:
            continue
        except Grows as grows:
            if attempt < _MAX_ATTEMPTS and plan.learn(grows.local.sites, grows.form):
                continue
            refusal: Untraceable = grows.with_traceback(None)
        except RecursionError:
            refusal = too_deep()
        except Untraceable as raised:
            refusal = raised.with_traceback(None)
            if isinstance(refusal, NeedsConstant) and plan.may_unroll and not plan.unrolls:
                plan.lists, plan.unrolls = {}, True
                continue
        else:
            _outline_helpers(t.builder.graph)
            traced = Traced(t.inputs.guards, t.builder.graph, t.inputs.loaders())
            vars(t).clear()  # its cycles would keep the arguments, such as an iterator with its thread
            return traced
        break
    refusal.location = refusal.location or location
    refusal.transient |= t.inputs.has_exotic_array
    return Traced(t.inputs.guards, refusal=refusal)


def _leave(t: Tracer, value: Any, seen: Any = None) -> NoReturn:
    shape, operands = t.flatten(value, set() if seen is None else seen)
    t.flow.terminate(RETURN, operands, template=shape)


def trace_call(function: Any, args: guards.Arguments, keywords: Sequence[str], history: History) -> Traced:
    """Trace a whole call. `args` ends with the values of the `keywords`."""
    code = function.__code__
    count = len(args) - len(keywords)
    labels = [*code.co_varnames[: code.co_argcount], *(f"args[{at}]" for at in range(count))][:count] + list(
        keywords
    )

    def run(t: Tracer) -> None:
        values = [t.inputs.read(guards.Argument(label, at)) for at, label in enumerate(labels)]
        own = t.inputs.external(guards.fixed(code.co_name, function))
        node, frame, variables = calls.prepare(
            t, own, tuple(values[:count]), dict(zip(keywords, values[count:]))
        )
        if frame.scope.is_generator:
            raise Untraceable(f"{frame.name} is a generator, which compiles only into a loop over it")
        frame.returns = functools.partial(_leave, t)
        t.frames.append(frame)
        t.flow.state.own.update({(frame, name): value for name, value in variables.items()})
        t.run_all(names.body_of(node))
        _leave(t, None)

    shown = vars(function).get("relays", code)
    location = Location(shown.co_filename, shown.co_firstlineno, shown.co_name)
    return trace(shown.co_name, location, args, history, function, run)


def trace_operation(
    function: Any, attributes: dict[str, Any], args: guards.Arguments, history: History, location: Location
) -> Traced:
    """Trace one call of a library function."""

    def run(t: Tracer) -> None:
        values = tuple(t.inputs.read(guards.Argument(f"args[{at}]", at)) for at in range(len(args)))
        t.frames.append(Frame(names.Scope(frozenset()), {}, location.file, location.function, trusted=True))
        _leave(t, calls.call(t, function, values, attributes))

    return trace(location.function, location, args, history, None, run)


def trace_fragment(fragment: Fragment, args: guards.Arguments, history: History, most: int = 0) -> Traced:
    """Trace as many statements as possible. The graph returns the position of the next one."""
    reached = [0]
    end = fragment.start + most if most else len(fragment.block)
    while True:
        run = functools.partial(_run_fragment, fragment=fragment, end=end, reached=reached)
        traced = trace(fragment.context.name, fragment.location, args, history, fragment.context.home, run)
        if traced.graph is not None or min(reached[0], end - 1) <= fragment.start:
            traced.reached = min(reached[0] + 1, end) - fragment.start
            return traced
        end = min(reached[0], end - 1)


def _run_fragment(t: Tracer, fragment: Fragment, end: int, reached: list[int]) -> None:
    context = fragment.context
    frame = Frame(context.scope, context.namespace, context.file, context.name)
    frame.cells = context.cell_sources
    if GLOBALS in frame.cells:
        frame.origin = guards.Contents("globals", frame.cells[GLOBALS](), None)
    t.frames.append(frame)
    reached[0] = fragment.start
    if fragment.expression is not None:
        _leave(t, Deferred(list, (t.run(fragment.expression),)))
    if not fragment.watched:
        t.postponed = context.private
    liveness = context.liveness

    def leave(code: int, live: frozenset[str], result: Any = UNBOUND) -> NoReturn:
        seen: set[Any] = set()
        for place in list(t.assigned):
            if t.is_postponed(place) and place.source.label in live and place in t.flow.state:
                _publish_if_bound(t, place, seen)
        if result is not UNBOUND:
            target = t.variable(RESULT)
            assert isinstance(target, Place)
            t.publish(target, result, seen=seen)
        _leave(t, code)

    jumping = liveness.jumping[fragment.block[fragment.start]] if liveness else frozenset()
    frame.returns = lambda value: leave(RETURNED, frozenset(), value)
    frame.loops.append(
        {ast.Break: lambda: leave(BROKE, jumping), ast.Continue: lambda: leave(CONTINUED, jumping)}
    )
    for reached[0] in range(fragment.start, end):
        t.run(fragment.block[reached[0]])
    reached[0] = end
    leave(end, liveness.after[fragment.block[end - 1]] if liveness else frozenset())


def _publish_if_bound(t: Tracer, place: Place, seen: set[Any]) -> None:
    def publish(value: Any) -> None:
        if value is not UNBOUND:
            t.publish(place, value, seen=seen)

    value = t.get(place)
    t.flow.dispatch(publish, value) if isinstance(value, Either) else publish(value)


def _outline_helpers(graph: Graph) -> None:
    """Put the ops of each helper into a `call`.

    The tracer has to see through calls to know shapes and constants, so it traces them in line.
    Whether they stay separate is then up to the inlining pass.
    """
    if any(op.location.caller for op in graph.walk()):
        users = rewrite.users_of(graph)
        for block in graph.body.blocks():
            _outline_in(block, block.owner.location.caller if block.owner else None, users)


def _outline_in(block: Block, level: Location | None, users: dict[Value, list[Op]]) -> None:
    def callee(op: Op) -> Location | None:
        """The location inside the helper that was called from this level, if `op` belongs to one."""
        where = op.location
        while where.caller is not None and where.caller.caller is not level:
            where = where.caller
        return (
            where if where.caller is not None and where.caller is not level and not leaves_early(op) else None
        )

    ops: list[Op] = []
    run: list[Op] = []
    inside: Location | None = None
    for op in block.ops:
        where = None if op.kind.has(Trait.TERMINATOR) else callee(op)
        if inside is not None and (where is None or where.caller is not inside.caller):
            members = {inner for outer in run for inner in outer.walk()}
            needed = {v for o in run for v in o.results if not members.issuperset(users.get(v, ()))}
            ops.append(call := rewrite.outline(CALL, run, needed, users))
            assert inside.caller is not None
            call.attrs["name"], call.location = inside.function, inside.caller
            _outline_in(call.body, inside.caller, users)
            run = []
        inside = where
        (ops if where is None else run).append(op)
    block.set_ops(ops)
