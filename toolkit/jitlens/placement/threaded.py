"""The threaded executor, for heavy pieces that do not need each other.

It gives what the single-threaded one gives: of several errors the caller sees the earliest in the program, and
nothing after that one has had an effect.
"""

from __future__ import annotations

import contextvars
from collections.abc import Mapping
from concurrent import futures
from dataclasses import dataclass, field
from typing import Any

from jitlens.ir.alias import Aliases
from jitlens.ir.graph import Graph, Op, Trait
from jitlens.ops import effects, lapack
from jitlens.placement import kinds
from jitlens.placement.costs import Model
from jitlens.placement.devices import named
from jitlens.placement.execution import Run
from jitlens.placement.partitions import PARTITION
from jitlens.placement.pieces import Piece, variable_of
from jitlens.placement.placer import Choice
from jitlens.placement.transfers import RECV, SEND

HEAVY = 5e-4  # estimated seconds of work that repay starting a thread


@dataclass
class Step:
    """An op of the outermost block, after the transfers for it."""

    ops: list[Op]
    piece: Piece | None  # None for a step that all others are ordered around
    after: set[int] = field(default_factory=set)

    @property
    def may_leave_the_caller(self) -> bool:
        """A loop stays on the caller's thread, which is the one that hears Ctrl-C."""
        return self.piece is not None and not any(op.kind.has(Trait.LOOP) for op in self.piece.inside)


def heavy_ops(graph: Graph, choices: Mapping[Op, Choice], any_devices: bool) -> set[Op]:
    """The outermost ops that are worth a thread, if there are two: on different devices, unless on `any_devices`."""
    if not any_devices and len({choice.device for choice in choices.values()}) < 2:
        return set()
    model, heavy = Model(), {}
    for op in graph.body.ops:
        parts = [(inner, choices[inner].device) for inner in op.walk() if inner in choices]
        if sum(model.trips(inner) * model.work(inner, device) for inner, device in parts) >= HEAVY:
            heavy[op] = parts[0][1]
    return set(heavy) if len(heavy if any_devices else set(heavy.values())) > 1 else set()


def schedule(graph: Graph, alone: set[Op], aliases: Aliases, any_devices: bool) -> list[Step] | None:
    """The steps, if two of the heavy ops, which are `alone` in their pieces, can run at once."""
    steps, pending = [], []
    for op in graph.body.ops:
        pending.append(op)
        if op.kind not in (SEND, RECV):
            steps.append(Step(pending, op.attrs["piece"] if _is_free_to_move(op) else None))
            pending = []
    heavy = {at: s.piece.device for at, s in enumerate(steps) if s.piece and s.piece.ops[0] in alone}
    for at, step in enumerate(steps):
        for earlier in reversed(range(at)):
            if earlier not in step.after and _is_ordered(steps[earlier].piece, step.piece, aliases):
                step.after |= {earlier, *steps[earlier].after}
    pairs = ((a, b) for b in heavy for a in heavy if a < b and a not in steps[b].after)
    movable = (pair for pair in pairs if any(steps[at].may_leave_the_caller for at in pair))
    return steps if any(any_devices or heavy[a] != heavy[b] for a, b in movable) else None


def _is_free_to_move(op: Op) -> bool:
    if op.kind is not PARTITION or op.attrs["piece"].exits:
        return False
    bookkeeping = (effects.PUBLISH, effects.ERRSTATE)
    return not any(o.kind.has(Trait.EFFECT) and o.kind not in bookkeeping for o in op.attrs["piece"].inside)


def _is_ordered(first: Piece | None, second: Piece | None, aliases: Aliases) -> bool:
    if first is None or second is None or not set(first.outputs).isdisjoint(second.inputs):
        return True
    failing = [op for op in first.inside if op.may_raise]
    if any(not kinds.is_call(op) and op.kind is not lapack.LAPACK for op in failing):
        return True  # a check may be what keeps a later kernel within bounds
    if failing and (second.writes or second.publishes):
        return True
    if not set(map(variable_of, first.publishes)).isdisjoint(map(variable_of, second.publishes)):
        return True
    pairs = ((w, v) for a, b in ((first, second), (second, first)) for w in a.writes for v in b.inputs)
    return any(value.is_array and aliases.may_alias(written, value) for written, value in pairs)


def drive(steps: list[Step], threads: int, run: Run) -> Any:
    """No thread waits for a value, only the caller for threads, so an error can leave none behind."""
    __tracebackhide__ = True
    waiting, done, released = dict(enumerate(steps)), set[int](), 0
    running: dict[futures.Future[Any], int] = {}
    errors: dict[int, BaseException] = {}

    def perform(step: Step) -> Any:
        __tracebackhide__ = True
        return [run.step(op) for op in step.ops][-1]

    def perform_aside(step: Step) -> None:
        __tracebackhide__ = True
        perform(step)
        synchronize()

    def synchronize() -> None:
        """A GPU's work is in order only within each thread's stream."""
        for partition in run.plan.partitions:
            named(partition.device).synchronize()

    with futures.ThreadPoolExecutor(threads, "jitlens-partition") as pool:
        while True:
            end = min(errors, default=len(steps))
            ready = [at for at, step in waiting.items() if at < end and step.after <= done]
            own = next((at for at in ready if not steps[at].may_leave_the_caller), None)
            movable = [at for at in ready if steps[at].may_leave_the_caller]
            if own is None and len(movable) == 1 and not running:
                own = movable.pop()
            for at in movable[: max(threads - len(running) - (own is not None), 0)]:
                synchronize()
                running[pool.submit(contextvars.copy_context().run, perform_aside, waiting.pop(at))] = at
            if own is not None:
                try:
                    if (jump := perform(waiting.pop(own))) is not None:
                        return jump[1]
                    done.add(own)
                except Exception as error:
                    errors[own] = error
            elif not running:
                raise errors.pop(end)
            ended = futures.wait(running, None if own is None else 0, futures.FIRST_COMPLETED).done
            for future in ended:
                at = running.pop(future)
                done.add(at) if (failure := future.exception()) is None else errors.setdefault(at, failure)
            while released in done:
                run.release(steps[released].ops[-1])
                released += 1
