"""Builds `if`, `scope`, `for` and `loop` ops, and carries the tracer's variables through them."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial, reduce
from typing import Any, NoReturn

from jitlens.errors import NeedsConstant, Untraceable, WouldRaise
from jitlens.ir.builder import Builder, as_value, bind
from jitlens.ir.graph import (
    FOR,
    IF,
    INT,
    LOOP,
    RAISE,
    SCOPE,
    UNREACHABLE,
    Block,
    Const,
    Op,
    OpDef,
    Trait,
    Type,
    Value,
    jump,
)
from jitlens.ir.sizes import at_most, poly
from jitlens.ops import effects, numbers
from jitlens.tracing import merging
from jitlens.tracing.merging import Dropped, Form, Kept
from jitlens.tracing.state import State
from jitlens.tracing.values import Closure, Either, Local, Lost, Wrapper

MAX_NESTING = 64
_MAX_LOOP_ATTEMPTS = 12
_RESULT = "result"
_SHARED = "has two names, one of which a loop gives a new container"


class Diverted(Exception):
    """Control has jumped away, so the rest of this block is never reached."""


@dataclass
class Edge:
    block: Block
    state: State
    ignored: frozenset[str]


@dataclass
class Join:
    """The target of jumps: the end of an `if` or `scope`, or the head of a loop."""

    op: Op
    before: State
    ignored: frozenset[str]
    edges: list[Edge] = field(default_factory=list)


@dataclass(frozen=True)
class RuledOut:
    """The key under which a state has the options of an `Either` that the tests on its path exclude."""

    tag: Value


@dataclass
class Assigned:
    """What the syntax and earlier traces say about the variables of a loop. It saves tracing the body again."""

    site: Hashable = None
    rebound: Sequence[Hashable] = ()
    updated: Sequence[Hashable] = ()  # only by `+=` and the like, which leaves an array the same object
    renewed: Sequence[Hashable] = ()  # given a new list, dict or instance, which a later trip reads


class Flow:
    def __init__(
        self,
        builder: Builder,
        missing: Callable[[Hashable], Any],
        resized: Callable[[Local, list[State]], NoReturn],
    ) -> None:
        """`missing(key)` gives the value of a variable on a path that has not assigned it.

        `resized` hears of a container whose length differs between the states that meet at a join.
        """
        self.builder, self._missing, self._resized = builder, missing, resized
        self._tests: dict[Value, tuple[Either, set[int]]] = {}  # with the options for which they are true
        self._settled: dict[Hashable, Form] = {}
        self.state = State()
        self.ignored: frozenset[str] = frozenset()  # floating-point errors, inside `np.errstate`
        self._open: list[Join] = []

    def read(self, local: Local) -> Any:
        if isinstance(contents := self.state[local], Lost):
            raise NeedsConstant(f"a {local.kind.__name__} {contents.reason}")
        return contents

    def edit(self, local: Local) -> Any:
        """The contents of a container that is about to be changed."""
        if local.frozen:
            raise NeedsConstant(f"a {local.kind.__name__} is changed after it was stored elsewhere")
        return self.read(local)

    def write(self, local: Local, contents: Any) -> None:
        self.edit(local)
        self.state[local] = contents

    def freeze(self, local: Local) -> None:
        """A copy of a container goes elsewhere. That is as good as itself if it goes once and never changes."""
        if local.frozen or loop_of(local.home) is not loop_of(self.builder.block):
            raise NeedsConstant(f"one {local.kind.__name__} is stored in several places")
        local.frozen = True

    def leave(self, join: Join, result: Any = None) -> NoReturn:
        state = State(join.before, {**self.state.since(join.before), _RESULT: result})
        join.edges.append(Edge(self.builder.block, state, self.ignored))
        raise Diverted

    def terminate(self, kind: OpDef, operands: Iterable[Any], **attrs: Any) -> NoReturn:
        bind(kind, operands, **attrs)
        raise Diverted

    def ignore(self, kinds: frozenset[str]) -> None:
        self.ignored = kinds
        bind(effects.ERRSTATE, ignored=tuple(sorted(kinds)))

    def branch(self, condition: Any, then: Callable[[], Any], otherwise: Callable[[], Any]) -> Any:
        if not isinstance(condition, Value) or isinstance(condition, Const):
            return then() if getattr(condition, "value", condition) else otherwise()
        with self._joining(IF, [condition]) as join:
            for outcome, arm in ((True, then), (False, otherwise)):
                self._trace(join, self._knowing(condition, outcome, join.before), arm)
        return self._close(join)

    def test(self, value: Either, holds: Callable[[Any], bool]) -> Any:
        """`holds(value)`. A branch on the answer knows which options are left in each arm."""
        passing, answer = {tag for tag, option in value.options.items() if holds(option)}, False
        for tag in passing:
            answer = numbers.either(answer, numbers.apply("eq", value.tag, tag))
        if isinstance(answer, Value):
            self._tests[answer] = value, passing
        return answer

    def _knowing(self, condition: Value, outcome: bool, state: State) -> State:
        while condition.op is not None and condition.op.kind is numbers.PYTHON_OPS["not_"]:
            condition, outcome = condition.op.operands[0], not outcome
        if condition not in self._tests:
            return state
        value, passing = self._tests[condition]
        key, failing = RuledOut(value.tag), value.options.keys() - passing
        return State(state, {key: state.get(key, set()) | (failing if outcome else passing)})

    def _raising_at_run_time(self, body: Callable[[], Any]) -> Any:
        """Inside a branch an error may never happen. It is raised from its own block, after what comes before."""
        try:
            return body()
        except WouldRaise as certain:
            if certain.error is None or not any(join.op.kind is IF for join in self._open):
                raise
            kind, args = type(certain.error), certain.error.args
            self.builder.location = certain.location or self.builder.location
            self.terminate(RAISE, [], error=lambda: kind(*args))

    def scope(self, body: Callable[[Join], Any]) -> Any:
        """Trace `body`, which may `leave` the join that it is given."""
        with self._joining(SCOPE, []) as join:
            self._trace(join, join.before, lambda: body(join))
        return self._close(join)

    def dispatch(self, function: Callable[..., Any], *values: Any) -> Any:
        """Call `function` once for each type that the values may have, under a test of the tags."""
        found = _first_either(values)
        if found is None:
            return function(*values)

        def among(options: list[tuple[int, Any]]) -> Any:
            (tag, option), *rest = options
            chosen = lambda: self.dispatch(function, *_replace(values, found, option))  # noqa: E731
            return (
                self.branch(numbers.apply("eq", found.tag, tag), chosen, lambda: among(rest))
                if rest
                else chosen()
            )

        ruled_out = self.state.get(RuledOut(found.tag), ())
        options = list(found.options.items())
        return among([option for option in options if option[0] not in ruled_out] or options)

    def loop(self, bounds: Sequence[Any], body: Callable[[Any, Join], None], assigned: Assigned) -> None:
        """A `for` over `range(*bounds)`, or an endless loop. `body` gets the index and the loop's head.

        The body is traced again until the variables that reach the head have the forms that it assumed.
        """
        carriers = self._carriers(assigned.renewed)
        entry, bounds = self.state, [as_value(b) for b in bounds]
        forms = self._guess(assigned, entry)
        marks = [(join, len(join.edges)) for join in self._open]
        for _ in range(_MAX_LOOP_ATTEMPTS):
            self.state = entry
            with self._joining(FOR if bounds else LOOP, bounds) as head:
                block = head.op.add_block()
                index = block.add_param(Value(INT)) if bounds else None
                start = State(
                    entry, {k: merging.rebuild(f, self._maker(block.add_param, k)) for k, f in forms.items()}
                )
                self._trace(head, start, partial(body, index, head), block)
            for edge in head.edges:
                _hand_over(edge.state, start, carriers)
            arriving = self._arriving(head, entry, forms)
            first = {
                key: forms.get(key) or merging.form_of(self._get(entry, key), _always) for key in arriving
            }
            merged = forms | {key: merging.merge(first[key], form) for key, form in arriving.items()}
            changed = {
                key: form
                for key, form in merged.items()
                # A tag has to be carried even if the options that it chooses among stay the same.
                if form != forms.get(key, first.get(key)) or key not in forms and merging.flatten(form)
            }
            self._require_lengths(changed, [entry, *(edge.state for edge in head.edges)])
            if not changed:
                self._remember(assigned, entry, forms)
                _mark_lost(merged, [edge for join, count in marks for edge in join.edges[count:]])
                return self._close_loop(head, entry, forms, merged, arriving)
            forms |= changed
            for join, count in marks:
                del join.edges[count:]
        raise NeedsConstant("the types of the variables change on every trip of this loop")

    def _guess(self, assigned: Assigned, entry: State) -> dict[Hashable, Form]:
        """Without good guesses, each level of nested loops would double the time that tracing takes."""
        forms: dict[Hashable, Form] = {}
        for keys, arrays in ((assigned.updated, False), (assigned.rebound, True)):
            for key in keys:
                form = merging.widen(merging.form_of(self._get(entry, key), _always), arrays)
                form = self._settled.get(_question(assigned, key, form), form)
                if isinstance(form, (merging.Number, merging.Buffer, merging.Options)) or _is_wrapper(form):
                    forms[key] = form
        return forms

    def _remember(self, assigned: Assigned, entry: State, forms: dict[Hashable, Form]) -> None:
        for key in (*assigned.updated, *assigned.rebound):
            if isinstance(form := forms.get(key), merging.Options):
                if all(isinstance(option, merging.Number) for option in form.options):
                    first = merging.widen(merging.form_of(self._get(entry, key), _always), arrays=False)
                    if question := _question(assigned, key, first):
                        self._settled[question] = form

    def _carriers(self, keys: Iterable[Hashable]) -> dict[Hashable, Local]:
        """Give each variable a container that stands for whichever one it holds as a trip starts."""
        carriers = {}
        for key in keys:
            if isinstance(old := self.state.get(key), Local) and not old.frozen:
                carriers[key] = self.state[key] = new = Local(
                    old.kind, self.builder.block, set(old.sites), old.growing
                )
                self.state[new], self.state[old] = self.state[old], Lost(_SHARED)
        return carriers

    def _require_lengths(self, forms: dict[Hashable, Form], states: list[State]) -> None:
        for key, form in forms.items():
            if isinstance(key, Local) and (isinstance(form, merging.Options) or form is merging.TOO_MANY):
                self._resized(key, states)

    def _arriving(self, head: Join, entry: State, forms: dict[Hashable, Form]) -> dict[Hashable, Form]:
        changed = dict.fromkeys(forms if head.edges else ())
        for edge in head.edges:
            changed |= {
                key: None for key in edge.state.changed() if key != _RESULT and type(key) is not RuledOut
            }
        # An object made by the body is not there at the head, unless a variable carries it.
        return {k: self._form(head, k) for k in changed if k in entry or not isinstance(k, Local)}

    def _close_loop(
        self, head: Join, entry: State, forms: dict[Hashable, Form], merged: Any, arriving: Any
    ) -> None:
        op = head.op
        op.operands += [
            v for key, form in forms.items() for v in merging.flatten(form, self._get(entry, key))
        ]
        self._pass_along(head, forms)
        self.state = entry
        if op.kind is LOOP:
            self.builder.append(op)
            self.terminate(UNREACHABLE, [])
        start, stop, step = op.operands[:3]
        runs = (
            at_most(poly(start) + 1, stop)
            and at_most(1, step)
            or at_most(poly(stop) + 1, start)
            and at_most(step, -1)
        )
        for key, form in merged.items():
            if key in forms or isinstance(form, Dropped):
                entry[key] = merging.rebuild(
                    form, self._maker(op.add_result, key), arriving.get(key) if runs else None
                )
        self.builder.append(op)

    @contextmanager
    def attempt(self, failures: tuple[type[Exception], ...] = (Untraceable,)) -> Iterator[None]:
        """If the body raises, forget what it did to the variables and the jumps that it made."""
        state, ignored, marks = self.state, self.ignored, [(join, len(join.edges)) for join in self._open]
        self.state = State(state)
        block, count = self.builder.block, len(self.builder.block.ops)
        try:
            yield
        except failures:
            self.state, self.ignored = state, ignored
            for op in block.ops[count:]:
                op.parent = None
            del block.ops[count:]
            for join, length in marks:
                del join.edges[length:]
            raise
        state.own.update(self.state.since(state))
        self.state = state

    @contextmanager
    def _joining(self, kind: OpDef, operands: Sequence[Value]) -> Iterator[Join]:
        if len(self._open) >= MAX_NESTING:
            raise Untraceable(
                f"branches, loops and calls nest more than {MAX_NESTING} deep", "Flatten the code."
            )
        op = Op(kind, operands, location=self.builder.location)
        op.parent = self.builder.block  # it joins the block when its types are known
        self._open.append(Join(op, self.state, self.ignored))
        try:
            yield self._open[-1]
        finally:
            self._open.pop()
            self.builder.location = op.location

    def _trace(self, join: Join, state: State, body: Callable[[], Any], block: Block | None = None) -> None:
        self.state = State(state)
        with self.builder.inside(block or join.op.add_block()):
            try:
                self.leave(join, self._raising_at_run_time(body))
            except Diverted:
                self.ignored = join.ignored

    def _get(self, state: State, key: Hashable) -> Any:
        return state[key] if key in state else self._missing(key)

    def _form(self, join: Join, key: Hashable) -> Form:
        def visible(value: Value | Local | Closure) -> bool:
            if not isinstance(value, Value):  # each trip of a loop makes a new one
                return value.id < join.op.uid or not join.op.kind.has(Trait.LOOP)
            return (
                value.id < join.op.uid or isinstance(value, Const) or value.block is self.builder.graph.body
            )

        states = [e.state for e in join.edges if key in e.state or not isinstance(key, Local)]
        values = [self._get(state, key) for state in states]
        return reduce(merging.merge, (merging.form_of(value, visible) for value in values))

    @staticmethod
    def _maker(add: Callable[[Value], Value], key: Any) -> merging.NewValue:
        def new(type: Type) -> Value:
            return add(Value(type, key[1] if isinstance(key, tuple) and isinstance(key[1], str) else ""))

        return new

    def _pass_along(self, join: Join, forms: dict[Hashable, Form]) -> None:
        for edge in join.edges:
            with self.builder.back_in(edge.block):
                if edge.ignored != join.ignored:
                    self.ignore(join.ignored)
                values: list[Value] = []
                for key, form in forms.items():
                    unborn = isinstance(key, Local) and key not in edge.state
                    values += (
                        merging.flatten(form) if unborn else merging.flatten(form, self._get(edge.state, key))
                    )
                edge.block.append(jump(join.op, values))

    def _close(self, join: Join) -> Any:
        op, edges = join.op, join.edges
        if len(edges) == 1 and edges[0].block.owner is op:
            return self._continue_in(join, edges[0])
        if not edges:
            self.builder.append(op)
            self.terminate(UNREACHABLE, [])
        keys = {key: None for edge in edges for key in edge.state.changed() if type(key) is not RuledOut}
        forms = {key: self._form(join, key) for key in keys}
        self._require_lengths(forms, [edge.state for edge in edges])
        self._pass_along(join, {key: form for key, form in forms.items() if not isinstance(form, Kept)})
        merged = {k: merging.rebuild(f, self._maker(op.add_result, k)) for k, f in forms.items()}
        self.builder.append(op)
        return self._resume(join, merged)

    def _resume(self, join: Join, changes: dict[Hashable, Any]) -> Any:
        self.state, result = join.before, changes.pop(_RESULT)
        self.state.own.update(changes)
        return result

    def _continue_in(self, join: Join, edge: Edge) -> Any:
        """Only one path goes on, so its ops move out of the block and its variables stay as they are."""
        ops, edge.block.ops = edge.block.ops, []
        if join.op.kind is IF:
            edge.block.append(jump(join.op, []))
            self.builder.append(join.op)
        for op in ops:
            self.builder.block.append(op)
        if edge.ignored != join.ignored:
            self.ignore(join.ignored)
        return self._resume(join, edge.state.own)


def loop_of(block: Block | None) -> Op | None:
    while block is not None and block.owner is not None and not block.owner.kind.has(Trait.LOOP):
        block = block.owner.parent
    return block.owner if block else None


def _is_wrapper(form: Form) -> bool:
    return isinstance(form, merging.Parts) and issubclass(form.kind[0], Wrapper)  # type: ignore[index]


def _always(value: Any) -> bool:
    return True


def _question(assigned: Assigned, key: Hashable, first: Form) -> Hashable:
    """What decides the form of a number in a loop, as far as a guess needs to know."""
    options = first.options if isinstance(first, merging.Options) else (first,)
    if not all(isinstance(option, merging.Number) for option in options):
        return None
    return assigned.site, key[1] if isinstance(key, tuple) else key, first


def _mark_lost(forms: dict[Hashable, Form], exits: list[Edge]) -> None:
    """A trip that leaves the loop has not assigned everything that the trips before it did."""
    for key, form in forms.items():
        if isinstance(form, Dropped):
            for edge in exits:
                if key not in edge.state:
                    edge.state[key] = Lost(form.reason)


def _hand_over(state: State, start: State, carriers: dict[Hashable, Local]) -> None:
    """At the end of a trip, move the contents of each new container into the carrier of its variable."""
    for key, carrier in carriers.items():
        new = state[key]
        if isinstance(new, Local) and new not in start and new.kind is carrier.kind and not new.frozen:
            for other, value in state.own.items():
                if value is not start.get(other) and merging.mentions(value, carrier):
                    state[other] = Lost(_SHARED)
            state[key], state[carrier], state[new] = carrier, state[new], Lost(_SHARED)
            carrier.sites |= new.sites


def _first_either(values: Any) -> Either | None:
    for value in (values.start, values.stop, values.step) if isinstance(values, slice) else values:
        found = (
            value if isinstance(value, Either) else isinstance(value, (tuple, slice)) and _first_either(value)
        )
        if found:
            return found
    return None


def _replace(value: Any, old: Either, new: Any) -> Any:
    if isinstance(value, tuple):
        return tuple.__new__(type(value), [_replace(item, old, new) for item in value])
    if isinstance(value, slice):
        return slice(*_replace((value.start, value.stop, value.step), old, new))
    return new if value is old else value
