"""Replays the trips of a loop as CUDA graphs, so that Python does not have to launch each kernel.

A loop is run and recorded until its arrays are back in the buffers that they had some trips ago. From there on, the
launches of those trips would come again and again, and differ only in *varying* host scalars, such as the index or a
time that grows. For these, the host runs just the loop's scalar ops for many trips ahead, and uploads a table in which
the replayed kernels find them. A trip that would take another path is run in the ordinary way.
"""

from __future__ import annotations

from collections.abc import Container, Hashable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from jitlens.cuda.driver import Launch
from jitlens.cuda.launches import type_of_item
from jitlens.cuda.memory import Span
from jitlens.cuda.run import RUN, Run, fingerprint
from jitlens.ir.graph import FOR, SCOPE, Block, Op, OpDef, Scalar, Trait, Value, jump
from jitlens.ops.interpreter import Interpreter

_FEW_TRIPS, _LONGEST_CYCLE = 6, 12
_LAUNCHES, _BLOCKS = 256, 1 << 20  # in one graph, which therefore takes milliseconds at most
_LONGEST_RECORD = 2048  # launches
_AHEAD = 16  # graphs, after which the host waits, so that an interrupt or a failed check is seen soon
_ENTRY = 16  # bytes for a scalar in the table
_ENDLESS = range(2**62)
_DETOUR = OpDef("detour", Trait.NONE, lambda op, run: run.detour(op.attrs["loop"]))


class _Stop(Exception):
    pass


class _LookAhead(Interpreter):
    """Runs a loop's scalar ops ahead of the GPU, and stops at anything else."""

    def __init__(self, run: Run) -> None:
        super().__init__(run.values)
        self.values[RUN], self.look_up = self, run.look_up
        self.published: dict[Hashable, tuple[Op, Sequence[Any]]] = {}

    def publish(self, op: Op, operands: Sequence[Any]) -> None:
        self.published[id(operands[0]), op.attrs["name"]] = op, operands

    def give_up(self, *_: Any) -> None:
        raise _Stop

    detour = to_numpy = give_up


def _fits(number: Any, usual: type) -> bool:
    return type(number) is usual and not (isinstance(number, int) and number.bit_length() > 63)


def _is_step(op: Op) -> bool:
    return "fixed" in op.attrs


def _host_uses(op: Op) -> list[Value]:
    return op.attrs["fixed"] if _is_step(op) else op.operands


def analyze(loop: Op, resident: Container[Value]) -> Loop | None:
    """None if the varying scalars decide more than the arguments of kernels, such as sizes."""

    def on_host(value: Value) -> bool:
        return isinstance(value.type, Scalar) and value not in resident

    *body, last = loop.body.ops
    inside = list(loop.body.walk())
    assigned_by_steps = {op.attrs.get("publishes") for op in inside if _is_step(op)}
    assignments = {op for op in inside if "publishes" in op.attrs and not _is_step(op)}
    if last.target is not loop or not any(map(_is_step, inside)):
        return None
    if any(op.attrs["publishes"] in assigned_by_steps for op in assignments):
        return None
    varying, steered = set(filter(on_host, loop.body.params)), []
    for op in body:
        if any(inner in assignments or varying.intersection(_host_uses(inner)) for inner in op.walk()):
            if _is_step(op) or op.kind.has(Trait.EFFECT) or not all(map(on_host, op.results)):
                return None
            steered.append(op)
            varying.update(op.results)
    if any(v in varying and not on_host(slot) for slot, v in zip(loop.carried, last.operands)):
        return None
    for op in steered:
        within = set(op.walk())
        for block in (block for inner in op.walk() for block in inner.blocks):
            leaves = block.ops[-1].target not in within
            if leaves or any(map(_is_step, block.ops)):
                block.set_ops([Op(_DETOUR, [RUN], (), {"loop": loop, "fixed": []}, op.location), *block.ops])
    hosted = [at for at, slot in enumerate(loop.carried) if on_host(slot)]
    scalars = Block()
    scalars.ops = [*steered, jump(Op(SCOPE), [last.operands[at] for at in hosted])]
    return Loop(loop, scalars, varying, hosted)


@dataclass
class _Position:
    """The trips that are left, and the carried values before the first of them."""

    indices: range
    carried: list[Any]
    trips: list[tuple[bytes, list[Launch]]]  # the latest, each with the state before it


@dataclass
class Loop:
    op: Op
    scalars: Block  # the ops that depend on varying scalars
    varying: set[Value]
    hosted: list[int]  # which carried values are host scalars

    def __call__(self, run: Run) -> Any:
        op, values = self.op, run.values
        indices = range(*[values[v] for v in op.operands[:3]]) if op.kind is FOR else _ENDLESS
        if not indices[_FEW_TRIPS:]:
            return Interpreter.run_op(run, op)
        position = _Position(indices, [values[v] for v in op.operands[op.first_carried :]], [])
        outermost = run.log is None
        if outermost:
            run.log = []
        try:
            while position.indices:
                if (leaving := self._advance(run, position)) is not None:
                    return leaving
        finally:
            if outermost:
                run.log = None
                run.arena.clear()
        values.update(zip(op.results, position.carried))
        return None

    def _advance(self, run: Run, position: _Position) -> Any:
        """Replay as many trips as can be, or else run one. Gives the jump that leaves the loop, if there is one."""
        op, trips, log = self.op, position.trips, run.log
        assert log is not None
        published = (x for _, items in run.published.values() for x in items if type(x) is Span)
        held = [x for at, x in enumerate(position.carried) if at not in self.hosted]
        state = fingerprint([*held, *published])
        if any(isinstance(x, (int, float, complex, np.generic)) for x in held):
            # Host code could read such a scalar with no wait, so it has to be the same in all trips of a cycle.
            trips[:] = [trip for trip in trips[-1:] if trip[0] == state]
        start = next((at for at, (before, _) in enumerate(trips) if before == state), None)
        if start is not None and position.indices[2 * (len(trips) - start) :]:
            _Replay(self, run, [launches for _, launches in trips[start:]]).go(position)
            trips.clear()
            return None
        disturbances, first = run.disturbances, len(log)
        run.detours.discard(op)
        run.values.update(zip(op.body.params, [position.indices[0]] * (op.kind is FOR) + position.carried))
        position.carried = []
        target, carried = leaving = run._block(op.body)
        if target is not op:
            return leaving
        position.indices, position.carried = position.indices[1:], list(carried)
        trips.append((state, log[first:]))
        if len(log) > _LONGEST_RECORD:
            run.disturb()
        if run.disturbances != disturbances or op in run.detours:
            trips.clear()
        del trips[:-_LONGEST_CYCLE]
        return None


class _Replay:
    def __init__(self, loop: Loop, run: Run, cycle: list[list[Launch]]) -> None:
        self.loop, self.run, self.cycle = loop, run, cycle
        self.overflows = False  # the record of a loop around this one
        self.launches = [launch for trip in cycle for launch in trip]
        self.columns = list(
            {v: None for launch in self.launches for _, v in launch.redirectable if v in loop.varying}
        )
        self.types = list(map(type_of_item, self.columns))
        self.row = np.dtype(
            {
                "names": [str(at) for at in range(len(self.columns))],
                "formats": [value.dtype for value in self.columns],
                "offsets": [_ENTRY * at for at in range(len(self.columns))],
                "itemsize": _ENTRY * len(self.columns),
            }
        )
        blocks = sum(launch.grid[0] for launch in self.launches)
        self.cycles = max(
            min(_LAUNCHES // max(len(self.launches), 1), _BLOCKS // max(blocks, 1)), 1
        )  # in a graph
        memory = run.cupy.cuda.alloc(max(self.row.itemsize * len(cycle) * self.cycles, 1))
        self.table = Span(memory, memory.ptr, (), (), np.dtype(np.uint8))

    def _redirected(self, cycles: int) -> list[Launch]:
        """The launches of some cycles, with their varying scalars read from the table."""
        found = []
        for number, trip in enumerate(self.cycle * cycles):
            for launch in trip:
                arguments = list(launch.arguments)
                for at, value in launch.redirectable:
                    if value in self.loop.varying:
                        arguments[at] = (
                            self.table.pointer
                            + number * self.row.itemsize
                            + _ENTRY * self.columns.index(value)
                        )
                        for part in range(at + 1, at + 2 + (value.dtype.kind == "c")):
                            arguments[part] = type(arguments[part])(0)
                found.append(launch._replace(arguments=arguments))
        return found

    def go(self, position: _Position) -> None:
        run, period, ahead = self.run, len(self.cycle), _LookAhead(self.run)
        once = self._redirected(1)
        key = (
            tuple((launch.function, launch.grid) for launch in once),
            fingerprint(x for launch in once for x in launch.arguments),
        )
        key_of_rows, graphs = (period, self.row.itemsize), 0
        try:
            while wanted := len(position.indices[: self.cycles * period]) // period:
                cycles, rows, hosted, published = self._look_ahead(ahead, position, wanted)
                if cycles and self.launches:
                    if self.columns:
                        run.write(self.table, np.array(rows[: cycles * period], self.row))
                    run.driver.repeat((key, key_of_rows, cycles), partial(self._redirected, cycles))
                    self._note(cycles)
                position.indices = position.indices[cycles * period :]
                for at, item in zip(self.loop.hosted, hosted):
                    position.carried[at] = item
                run.published.update(published)
                if cycles < wanted:
                    break
                if (graphs := graphs + 1) % _AHEAD == 0:
                    run.stream.synchronize()
                    run.raise_if_failed()
        finally:
            ahead.values.clear()
        if self.columns or self.overflows:
            run.disturb()

    def _note(self, cycles: int) -> None:
        """A loop around this one may be recording too."""
        assert self.run.log is not None
        self.overflows |= len(self.run.log) + cycles * len(self.launches) > _LONGEST_RECORD
        if not self.overflows:
            self.run.log += self.launches * cycles

    def _look_ahead(
        self, ahead: _LookAhead, position: _Position, wanted: int
    ) -> tuple[int, list[tuple[Any, ...]], Sequence[Any], dict[Hashable, Any]]:
        """How many cycles stay on the recorded path, their table, and the scalars and assignments after them."""
        loop, values, period = self.loop, ahead.values, len(self.cycle)
        hosted: Sequence[Any] = [position.carried[at] for at in loop.hosted]
        if not (hosted or self.columns or loop.scalars.ops[:-1]):
            return wanted, [], hosted, {}
        slots, index = [loop.op.carried[at] for at in loop.hosted], loop.op.body.params[: loop.op.kind is FOR]
        rows: list[tuple[Any, ...]] = []
        reached = 0, rows, hosted, dict(ahead.published)
        try:
            for number in position.indices[: wanted * period]:
                values.update(zip(index + slots, [number, *hosted] if index else hosted))
                _, hosted = ahead._block(loop.scalars)
                rows.append(tuple([values[value] for value in self.columns]))
                if not all(map(_fits, rows[-1], self.types)):
                    break
                if len(rows) % period == 0:
                    reached = len(rows) // period, rows, hosted, dict(ahead.published)
        except Exception:  # the ordinary run of that trip meets the same, in its place among the kernels
            pass
        return reached
