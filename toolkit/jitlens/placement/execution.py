"""One run of a placed graph. The op-by-op executor drives it, with each piece as one op."""

from __future__ import annotations

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from jitlens.errors import locate
from jitlens.ir import template
from jitlens.ir.graph import JUMP, RETURN, Const, Op, Unranked, Value
from jitlens.ops import effects, executor, memory
from jitlens.ops.interpreter import Interpreter, Jump
from jitlens.placement import kinds
from jitlens.placement.devices import HOST, named
from jitlens.placement.memory import Shared, Storage, adopt, transfer
from jitlens.placement.partitions import PARTITION
from jitlens.placement.pieces import Piece, is_new, viewed
from jitlens.placement.transfers import RECV, SEND

if TYPE_CHECKING:
    from jitlens.placement.plan import Plan


@dataclass(frozen=True)
class Event:
    """A piece that ran, or an array that crossed. Times are those of `time.perf_counter`."""

    kind: str  # "partition" or "transfer"
    device: str  # the target of a transfer
    start: float
    end: float
    line: int
    uids: tuple[int, ...] = ()
    source: str | None = None
    bytes: int = 0
    name: str = ""


_OWN_MODULES = ("jitlens.", "concurrent.futures")
Observer = Callable[[Event], None]


class Run(Interpreter):
    """Its arrays are `Shared`. A piece gets them as arrays of its device."""

    def __init__(self, plan: Plan, values: Sequence[Any], observe: Observer | None) -> None:
        params = plan.graph.body.params
        super().__init__(dict(zip(params, values, strict=True)))
        self.plan, self.observe = plan, observe
        self.inputs: dict[Storage, Value] = {}
        self.shown: dict[Storage, Value] = {}  # written on a device, while a Python object may hold it
        self.assignments: dict[tuple[int, str], tuple[Op, list[Any]]] = {}
        self.delivered: dict[Any, Any] = {}
        for home, group in plan.inputs_by_home.items():
            for param, shared in zip(group, adopt([self.values[p] for p in group], home)):
                self.values[param], shared.storage.home = shared, home
                self.inputs.setdefault(shared.storage, param)

    def run(self, drive: Callable[[Run], Any] | None = None) -> Any:
        __tracebackhide__ = True
        graph, raised = self.plan.graph, set[str]()
        token = executor.GATHERED.set((graph.location, raised))
        try:
            return drive(self) if drive else self._block(graph.body)[1]
        except BaseException as error:
            _drop_own_frames(error)
            raise
        finally:
            executor.GATHERED.reset(token)
            try:
                self._conclude()
            except KeyboardInterrupt:  # it must not leave the caller's arrays half copied
                self._conclude()
                raise
            executor.warn(graph, raised)

    def step(self, op: Op) -> Jump | None:
        """Run one of the host's ops."""
        __tracebackhide__ = True
        if op.kind is PARTITION:
            return self._piece(op.attrs["piece"])
        return super().run_op(op) if op.blocks else self._terminate(op)

    def release(self, op: Op) -> None:
        """Let go of the arrays that nothing needs after `op`."""
        for value in self.plan.dying.get(op, ()):
            self.values.pop(value, None)

    def run_op(self, op: Op) -> Jump | None:
        __tracebackhide__ = True
        if (jump := self.step(op)) is None:
            self.release(op)
        return jump

    def _terminate(self, op: Op) -> Any:
        __tracebackhide__ = True
        if op.kind is SEND:
            if isinstance(shared := self.values.get(op.operands[0]), Shared):
                self._fetch(shared.storage, op.attrs["target"], op.operands[0], op)
            return None
        if op.kind is RECV:
            return None
        if op.kind is JUMP:
            return op.target, [self.values[value] for value in op.operands]
        operands = [self._deliver(value, self.values[value], op) for value in op.operands]
        if op.kind is RETURN:
            return None, template.fill(op.attrs["template"], operands)
        self.values.update(zip(op.operands, operands))
        try:
            return super()._terminate(op)
        except BaseException as error:
            raise locate(error, op.location) from None

    def _fetch(self, storage: Storage, device: str, value: Value, user: Op) -> None:
        if device in storage.valid:
            return
        source, start = storage.source, time.perf_counter()
        size = storage.fetch(device)
        if self.observe:
            line, uids = user.location.line, (user.uid,)
            self.observe(
                Event("transfer", device, start, time.perf_counter(), line, uids, source, size, value.name)
            )

    def _shared(self, value: Value) -> Shared:
        thing = self.values[value]
        if isinstance(thing, Shared):
            return thing
        if thing is None:  # it is never read, but a piece has to get something of the right type
            thing = memory.allocate(value.array, [n if isinstance(n, int) else 0 for n in value.shape])
        self.values[value] = shared = Shared(Storage([thing], HOST))
        return shared

    def _piece(self, piece: Piece, device: str | None = None) -> Jump | None:
        """`device` is given if that is not where the piece was placed."""
        __tracebackhide__ = True
        where = device or piece.device
        for (value, target), user in piece.reads.items():
            self._fetch(self._shared(value).storage, device or target, value, user)
        if self.shown and piece in self.plan.calling_python:
            self._write_back(self.shown, piece.ops[0])
        for value in piece.writes:
            storage = self._shared(value).storage
            storage.valid = [where]
            if where != HOST and value in self.plan.shown:
                self.shown[storage] = value
        start = time.perf_counter()
        leaving: Any
        if piece.call is not None:
            leaving = None
            self._call(piece, piece.call)
        elif (leaving := self._function(piece, device)) is NotImplemented:
            return self._piece(piece, HOST)
        if self.observe:
            named(where).synchronize()
            uids = tuple(op.uid for op in piece.inside)
            self.observe(
                Event("partition", where, start, time.perf_counter(), piece.ops[0].location.line, uids)
            )
        return leaving and self._terminate(leaving)

    def _call(self, piece: Piece, op: Op) -> None:
        __tracebackhide__ = True
        on_host, device = op.attrs.get("host_operands", ()), piece.device
        operands = []
        for at, value in enumerate(op.operands):
            if kinds.is_data(value):
                shared, target = self._shared(value), HOST if at in on_host else device
                self._fetch(shared.storage, target, value, op)
                operands.append(shared.on(target))
            else:
                operands.append(self.values[value])
        results = _invoke(op, operands, device)
        for value, result in zip(op.results, results):
            self.values[value] = Shared(Storage([result], device)) if kinds.is_data(value) else result

    def _function(self, piece: Piece, instead: str | None) -> Any:
        """Gives the op by which the piece was left, if it did not run to its end."""
        __tracebackhide__ = True
        device, assigned = instead or piece.device, dict[str, Any]()
        known = {value: self._shared(value) for value in piece.inputs if kinds.is_data(value)}
        operands = [known[v].on(device) if v in known else self.values[v] for v in piece.inputs]
        function = piece.on_host_instead if instead else piece.function
        result: Any = NotImplemented
        try:
            result = function(*operands, assigned) if piece.publishes else function(*operands)
        finally:  # what it has assigned stands even after an error
            leaving, *results = (None,) if result is NotImplemented else result
            given = list(zip(leaving.operands if leaving else piece.outputs, results))
            count = len(given)
            for op, *things in assigned.values():
                given += zip(op.operands, things)
            things = _adopted(given, device, known)
            self.values.update(
                (v, thing) for (v, _), thing in zip(given[:count], things) if not isinstance(v, Const)
            )
            for op, *_ in assigned.values():
                own, count = things[count : count + len(op.operands)], count + len(op.operands)
                self.assignments[id(own[0]), op.attrs["name"]] = op, own
        return NotImplemented if result is NotImplemented else leaving

    def _deliver(self, value: Value, thing: Any, user: Op) -> Any:
        """What the caller gets to see of a value."""
        if not isinstance(thing, Shared):
            return thing
        storage = thing.storage
        if isinstance(value.type, Unranked):
            return thing.on(storage.valid[0])
        device = storage.home or HOST
        self._fetch(storage, device, value, user)
        # Each piece makes its own object for a view, but the caller has to get one.
        array = self.delivered.setdefault(
            (storage, thing.part, thing.window, thing.window and value), thing.on(device)
        )
        if value.array.readonly and device == HOST and (thing.window or storage.home is None):
            array.flags.writeable = False
        return array

    def _write_back(self, storages: dict[Storage, Value], user: Op) -> None:
        for storage, value in storages.items():
            if (device := storage.home or HOST) in storage.copies:
                self._fetch(storage, device, value, user)
        storages.clear()

    def _conclude(self) -> None:
        last = self.plan.graph.body.ops[-1]
        self._write_back(self.inputs, last)
        self._write_back(self.shown, last)
        for op, things in self.assignments.values():
            assert effects.PUBLISH.evaluate is not None
            effects.PUBLISH.evaluate(
                op, *(self._deliver(v, thing, op) for v, thing in zip(op.operands, things))
            )


def _drop_own_frames(error: BaseException) -> None:
    """How the pieces are driven tells the user nothing about their error."""
    entry = error.__traceback__
    while entry is not None and str(entry.tb_frame.f_globals.get("__name__")).startswith(_OWN_MODULES):
        entry = entry.tb_next
    error.__traceback__ = entry or error.__traceback__


def _invoke(call: Op, operands: list[Any], device: str) -> Sequence[Any]:
    __tracebackhide__ = True
    try:
        with named(device).current():
            results = call.attrs["function"](*operands)
    except BaseException as error:
        raise locate(error, call.location) from None
    return [results] if len(call.results) == 1 else results or ()


def shortcut(plan: Plan) -> Callable[[Sequence[Any]], Any] | None:
    """An eager op is one call on the graph's inputs. Nothing there is written or viewed, so it needs no `Run`."""
    params, ending = plan.graph.body.params, plan.graph.body.ops[-1]
    call = plan.pieces[0].call if len(plan.pieces) == 1 else None
    if (
        call is None
        or call.operands != params
        or ending.kind is not RETURN
        or ending.operands != call.results
    ):
        return None
    is_straight = all(op.kind is PARTITION or not op.blocks for op in plan.graph.body.ops)
    if not is_straight or any(value.is_array for value in params + call.results):
        return None
    on_host, shape = call.attrs.get("host_operands", ()), ending.attrs["template"]
    places = [
        (at, plan.graph.homes.get(at, HOST), HOST if at in on_host else plan.pieces[0].device)
        for at, value in enumerate(params)
        if kinds.is_data(value)
    ]
    moves = [(at, home, device) for at, home, device in places if home != device]

    def run(values: Sequence[Any]) -> Any:
        __tracebackhide__ = True
        operands, moved = list(values), {}
        for at, home, device in moves:
            if (key := (id(values[at]), device)) not in moved:
                moved[key] = transfer(values[at], home, device)
            operands[at] = moved[key]
        results = _invoke(call, operands, plan.pieces[0].device)
        return results[shape.at] if type(shape) is template.Leaf else template.fill(shape, results)

    return run


def _adopted(given: list[tuple[Value, Any]], device: str, known: dict[Value, Shared]) -> list[Any]:
    """The objects that a piece gave, with each array as a `Shared`."""
    things = [thing for _, thing in given]
    places = [at for at, (value, thing) in enumerate(given) if kinds.is_data(value) and thing is not None]
    for at in places:  # of two overlapping inputs, only one may be writable
        value = given[at][0]
        if (base := viewed(value)) is not value and base in known:
            things[at] = known[base].holding(things[at], device) or things[at]
    places = [at for at in places if not isinstance(things[at], Shared)]
    are_new = all(is_new(given[at][0]) and given[at][0] not in known for at in places)
    sources = [] if are_new else list(known.values())
    for at, shared in zip(places, adopt([things[at] for at in places], device, sources)):
        things[at] = shared
    return things
