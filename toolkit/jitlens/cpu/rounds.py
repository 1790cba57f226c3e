"""Runs the independent trips of a `for` loop on several threads.

The loop starts as usual, and its first trips show what a trip costs. Where that pays, a *round* of trips then goes to
the threads, the loop takes up again behind it, and so on. No trip raises an error on a thread. If one would, or if the
round takes so long that Ctrl-C would have to wait, what the round has written is put back, and the loop itself gets
there in order. Where the loop carries a total, the threads only store its terms, which are then taken in order.
"""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial, reduce
from typing import Any, Protocol

from jitlens.cpu import buffers, kernels, survey
from jitlens.cpu.llvm import FALSE, NULL, Function, Int, Reg, Variable
from jitlens.cpu.nests import NestPrinter
from jitlens.cpu.pool import KERNEL_PARAMS
from jitlens.cpu.state import Buffer, Exit, State
from jitlens.ir import layout
from jitlens.ir.graph import RETURN, Graph, Op, Trait, Value
from jitlens.ir.sizes import ZERO, Poly, poly, product
from jitlens.loops import lowering, schedule
from jitlens.loops.independence import Slab, Trips
from jitlens.loops.lowering import Address, Loop, Nest

# In fuel: what has to be seen of a loop; a short round and a long one; the work between two looks at the clock.
_SAMPLE, _SHORT_ROUND, _ROUND, _CLOCK_EVERY = 1 << 12, 1 << 22, 1 << 25, 1 << 20
_LONGEST_TRIP = 1 << 26
_FUEL_PER_NANOSECOND, _DEADLINE = 4, 250_000_000
_SAVED_BYTES, _TEMPORARY_BYTES = 1 << 19, 1 << 20
_CHUNKS_EACH, _COLUMN_GRAIN = 16, 32
_FAILED, _DUE = 0, 8  # the fields that the threads of a round share


def _now(f: Function) -> Int:
    f.call("i32", "clock_gettime", Reg("i32", str(time.CLOCK_MONOTONIC)), moment := f.stack(16))
    return f.add(f.mul(f.load("i64", moment), 10**9), f.load("i64", moment, 8))


class _Captured(dict[Value, Any]):
    def __init__(self, get: Callable[[Value], Any]) -> None:
        self.get_outside = get

    def __missing__(self, value: Value) -> Any:
        return self.get_outside(value)


class RoundState(State):
    """The state of a function that runs some trips. It has its own buffers, and never touches Python."""

    def __init__(self, f: Function, graph: Graph, host: State, shared: Reg, can_stop: bool) -> None:
        super().__init__(f, graph, host.threads, host.aliases)
        self.host, self.captures, self.can_stop = host, kernels.Captures(f), can_stop
        self.scalars, self.arrays = _Captured(self._outer_scalar), _Captured(self._outer_array)
        self.shared = self.captures.of(shared)
        self._outer_block = f.stack(buffers.HEADER)  # takes the counts of uses, which no other thread may see

    def _outer_scalar(self, value: Value) -> list[Reg]:
        return [self.captures.of(part) for part in self.host.scalars[value]]

    def _outer_array(self, value: Value) -> Buffer:
        outer, of = self.host.arrays[value], self.captures.of
        return Buffer(self._outer_block, of(outer.data), FALSE, {k: of(n) for k, n in outer.strides.items()})

    def hold_gil(self) -> None:
        pass

    release_gil = hold_gil

    def leave(self, way: Exit | None, result: Reg) -> None:
        self.f.do(f"store atomic i64 1, {self.shared} monotonic, align 8")
        self.f.goto(self.end)

    def leave_with_values(self, op: Op, kind: str, values: Sequence[Value]) -> None:
        self.leave(None, NULL)

    def literal(self, thing: Any) -> Reg:
        return NULL

    def poll(self, op: Op) -> None:
        f = self.f
        if self.can_stop:
            with f.when(f.compare("slt", self.fuel.get(), 0), rarely=True):
                self.stop_if_due()

    def stop_if_due(self) -> None:
        f = self.f
        self.fuel.set(_CLOCK_EVERY)
        failed = f.nonzero(f.op("i64", f"load atomic i64, {self.shared} monotonic, align 8"))
        with f.when(f.binary("or", failed, f.compare("sgt", _now(f), f.load("i64", self.shared, _DUE)))):
            self.leave(None, NULL)


@dataclass
class _Saved:
    """A copy of the part of an array that a round may write."""

    slab: Slab
    strides: list[Poly]
    block: Reg
    data: Reg


class TripPrinter(Protocol):
    def threaded(self, state: RoundState, start: Int, stop: Int, terms: Reg) -> None:
        """Print the trips from index `start` on, without their ops in order. `terms` is where the first one's go."""

    def in_order(self, state: RoundState, start: Int, stop: Int, terms: Reg, carried: Reg) -> None:
        """Print those ops, which update the words at `carried`."""


def term_bytes(trips: Trips) -> int:
    return sum(max(v.dtype.itemsize, 8) for v in trips.terms)


class Rounds:
    def __init__(self, state: State, graph: Graph, trips: Trips, warns: bool) -> None:
        """To be made just before the loop."""
        self.state, self.f, self.graph, self.trips, self.warns = state, state.f, graph, trips, warns
        self.loop, self.is_uniform = trips.loop, bool(trips.loop.attrs.get("atomic")) or trips.is_uniform
        # Fuel says little about the time of a library call, which can depend on its argument.
        is_unsure = not self.loop.attrs.get("atomic") and any(
            survey.calls_a_library(op) and next(op.ancestors()) is not self.loop for op in trips.ops
        )
        self.can_stop = trips.may_fail or not self.is_uniform or is_unsure
        self.to_save = [s for s in trips.slabs if self.can_stop and (s.is_read or self._is_visible(s.base))]
        # What the fuel and the index were when the loop last went on by itself, and the most trips for a round.
        self.mark = self.f.variable("i64", state.work())
        self.since = self.f.variable("i64", state.part(self.loop.operands[0]))
        self.cap = self.f.variable("i64", 2**40)
        self.postponed = self.f.variable("i64", 0)

    def _is_visible(self, array: Value) -> bool:
        """Whether Python may see this array after an error."""
        shown = [
            v
            for op in self.graph.walk()
            if op.kind.has(Trait.EFFECT) and op.kind is not RETURN
            for v in op.operands
        ]
        results = [v for op in self.graph.walk() if op.kind.name == "custom_call" for v in op.results]
        family = self.state.aliases.family
        return any(
            v.is_array and family(v) is family(array) for v in (*self.graph.body.params, *shown, *results)
        )

    def offer(self, index: Variable, carried: list[Variable], printer: TripPrinter) -> None:
        """After a trip, with `index` in range. Moves `index` and `carried` past the trips that threads have run."""
        self.carried, self.printer = carried, printer
        f, state, step = self.f, self.state, self.trips.step
        with f.when(f.compare("sgt", spent := f.sub(state.work(), self.mark.get()), _SAMPLE), rarely=True):
            first = index.get()
            each = f.add(f.div(spent, f.div(f.sub(first, self.since.get()), step)), 1)
            left = f.ceil_div(f.sub(state.part(self.loop.operands[1]), first), step)
            count = self._count(first, each, left)
            with f.when(self._pays(count, each)), f.statement():
                index.set(f.add(first, f.mul(self._run(first, count, each), step)))
                if self.trips.publishes:  # the variables lag behind until the next trip has assigned them all
                    self.postponed.set(f.max(f.sub(f.mul(each, 4), state.fuel.get()), 0))
                    state.postpone_poll(self.postponed.get())
            self.mark.set(state.work())
            self.since.set(index.get())
        state.uses_threads = True

    def end_trip(self) -> None:
        if self.trips.publishes:
            self.state.postpone_poll(self.f.sub(0, self.postponed.get()))
            self.postponed.set(0)

    def _saved_bytes(self) -> Int:
        """For each trip."""
        sizes = (product(self._box(s, poly(1))) * s.base.dtype.itemsize for s in self.to_save)
        return self.state.size(sum(sizes, poly(term_bytes(self.trips))))

    def _box(self, slab: Slab, count: Poly) -> list[Poly]:
        along = slab.slope * self.trips.step * count
        return [
            along if k == slab.axis else poly(1 if k in slab.fixed else n)
            for k, n in enumerate(slab.base.shape)
        ]

    def _count(self, first: Reg, each: Int, left: Int) -> Int:
        f, threads = self.f, self.state.threads
        count = f.max(f.div(_ROUND, each), f.min(8 * threads, f.div(_LONGEST_TRIP * threads, each)))
        if not self.is_uniform:  # later trips may take far longer than those so far
            done = f.div(f.sub(first, self.state.part(self.loop.operands[0])), self.trips.step)
            count = f.min(count, f.max(f.max(f.mul(done, 2), f.div(_SHORT_ROUND, each)), 4 * threads))
        if self.to_save or self.trips.terms:
            count = f.min(count, f.div(_SAVED_BYTES * threads, f.max(self._saved_bytes(), 1)))
        # The last trip assigns the variables. Where it cannot fail, it need not be tried on a thread first.
        left = f.sub(left, int(self.trips.publishes and not self.trips.may_fail))
        return f.min(f.min(count, self.cap.get()), left)

    def _pays(self, count: Int, each: Int) -> Reg:
        f, state = self.f, self.state
        # With few trips, kernels that use all the threads by themselves do better.
        has_threads = any(op.attrs.get("threads") for op in self.trips.ops)
        is_heavy = f.compare("sgt", each, schedule.ROUND_PAYS)
        conditions = [
            f.compare("sge", count, f.select(is_heavy, 4 * state.threads, 2) if has_threads else 2),
            f.compare("sgt", f.mul(count, each), schedule.ROUND_PAYS),
            f.compare("sle", self._saved_bytes(), f.mul(each, 2)),
            f.compare("sle", state.size(self.trips.temporaries), _TEMPORARY_BYTES),
            *(f.compare("ule", state.size(s.slope), state.size(s.base.shape[s.axis])) for s in self.to_save),
        ]
        return reduce(partial(f.binary, "and"), conditions)

    def _run(self, first: Reg, count: Int, each: Int) -> Int:
        """Gives how many trips are done."""
        f, state = self.f, self.state
        saved = [self._make_room(slab, count) for slab in self.to_save]
        if self.warns and self.can_stop:
            state.collect_flags()
        state.release_gil()  # an allocation on a thread takes it while `tracemalloc` is on
        shared = f.words([0, f.add(started := _now(f), _DEADLINE)], 64)
        size = term_bytes(self.trips)
        block, terms = state.allocate_bytes(f.mul(count, size), self.loop) if size else (NULL, NULL)
        with self._function(first, shared) as (own, low, high, start, stop):
            for copy in saved:
                self._copy(
                    own, copy, own.captures.of(copy.data), own.captures.of(first), low, high, restore=False
                )
            if self.can_stop:
                own.stop_if_due()
            self.printer.threaded(
                own, start, stop, own.f.offset(own.captures.of(terms), own.f.mul(low, size))
            )
        code, args = Reg("ptr", f"@{own.f.name}"), f.words(own.captures.values, 64)
        is_columns = any(
            s.axis == layout.fastest_axis(s.base.array) and len(s.fixed) + 1 < s.base.ndim
            for s in self.trips.slabs
        )
        grain = _COLUMN_GRAIN if is_columns else 1  # so that threads share few cache lines
        work, grains = f.mul(count, each), f.ceil_div(count, grain)
        threads = f.min(kernels.threads_for(f, work, schedule.ROUND_PAYS, state.threads), grains)
        helps = f.compare("sgt", work, f.mul(threads, 8 * schedule.ROUND_PAYS * self.is_uniform))
        pieces = f.max(f.min(f.div(work, schedule.ROUND_PAYS // 4), f.mul(threads, _CHUNKS_EACH)), threads)
        chunks = f.select(helps, f.min(pieces, grains), threads)
        f.call("void", "jl_run", code, args, count, count, grain, chunks, threads, helps)
        state.spend(f.mul(f.sub(_now(f), started), _FUEL_PER_NANOSECOND))
        # A loop that assigns variables repeats the round's last trip, which is then known to succeed.
        kept = f.sub(count, int(self.trips.publishes and self.trips.may_fail))
        if self.carried:
            self._carry(first, count, kept, shared, terms)
        done = self._settle(first, count, kept, f.nonzero(f.load("i64", shared, _FAILED)), saved)
        for held in (block, *(copy.block for copy in saved)):
            state.count_use(held, -1)
        return done

    def _carry(self, first: Reg, count: Int, kept: Int, shared: Reg, terms: Reg) -> None:
        f, size = self.f, term_bytes(self.trips)
        words, spare = (f.words([variable.get() for variable in self.carried]) for _ in range(2))
        with self._function(first, shared) as (own, low, _, start, stop):
            place = own.f.offset(own.captures.of(terms), own.f.mul(low, size))
            self.printer.in_order(own, start, stop, place, own.f.cast("inttoptr", own.f.params[3], "ptr"))
        args = f.words(own.captures.values)

        def has_succeeded() -> Reg:
            return f.compare("eq", f.load("i64", shared, _FAILED), 0)

        with f.when(has_succeeded()):
            f.call("void", own.f.name, args, 0, kept, f.cast("ptrtoint", words, "i64"), 0)
            f.call("ptr", "memcpy", spare, words, 8 * len(self.carried))
            f.call(
                "void", own.f.name, args, kept, count, f.cast("ptrtoint", spare, "i64"), 0
            )  # only to see it succeed
        with f.when(has_succeeded()):
            for at, variable in enumerate(self.carried):
                variable.set(f.load(variable.type, words, 8 * at))

    def _settle(self, first: Reg, count: Int, kept: Int, failed: Reg, saved: list[_Saved]) -> Int:
        f, state = self.f, self.state
        with f.when(failed, rarely=True):
            if self.can_stop:
                self.cap.set(f.div(count, 4))
                state.collect_flags(keep=False)
            else:
                state.hold_gil()
                state.leave(Exit(self.loop, "error"), state.literal(MemoryError))
        done = f.select(failed, 0, kept)
        with f.when(f.compare("slt", done, count)):
            for copy in saved:
                self._copy(state, copy, copy.data, first, done, count, restore=True)
        return done

    def _make_room(self, slab: Slab, count: Int) -> _Saved:
        box, base = self._box(slab, self.state.name_size(count)), slab.base
        size = self.state.size(product(box) * base.dtype.itemsize)
        strides = layout.dense_strides(base.dtype, box, base.array.order)
        return _Saved(slab, strides, *self.state.allocate_bytes(size, self.loop))

    def _copy(
        self, state: State, saved: _Saved, data: Reg, first: Int, low: Int, high: Int, restore: bool
    ) -> None:
        """Copy what the trips `low:high` of the round at `first` may write. Their indices have had no check yet."""
        f, slab, base = state.f, saved.slab, saved.slab.base
        origins = {**slab.fixed, slab.axis: slab.slope * state.name_size(first) + slab.offset}
        loops, here, there = {}, ZERO, ZERO
        for axis in base.array.order:
            start, stop = ZERO, poly(base.shape[axis])
            if axis in origins:
                width = slab.slope * self.trips.step
                ends = (
                    [width * state.name_size(n) for n in (low, high)]
                    if axis == slab.axis
                    else [ZERO, poly(1)]
                )
                start, stop = (
                    state.name_size(f.max(f.min(state.size(origins[axis] + end), state.size(stop)), 0))
                    for end in ends
                )
            loops[axis] = Loop(stop - start)
            here += start * layout.strides(base)[axis]
            there += (start - origins.get(axis, ZERO)) * saved.strides[axis]
        array, copy = (
            Address(key, offset, {loop: strides[axis] for axis, loop in loops.items()}, base.dtype)
            for key, offset, strides in (
                (base, here, layout.strides(base)),
                (saved.slab.base.id, there, saved.strides),
            )
        )
        source, target = (copy, array) if restore else (array, copy)
        order = sorted(loops, key=lambda axis: axis not in slab.fixed)
        nest = Nest(
            self.loop, [loops[k] for k in order], target, lowering.load(source), addresses=[source, target]
        )
        lowering.collapse(nest)
        NestPrinter(kernels.Inline(state, {copy.base: data}), nest, None, not restore).print()

    @contextmanager
    def _function(self, first: Reg, shared: Reg) -> Iterator[tuple[RoundState, Reg, Reg, Int, Int]]:
        """Gives its state, the trips of the round that it is to run, and the indices that those start and stop at."""
        module, step = self.f.module, self.trips.step
        f = module.function(f"trips{len(module.functions)}", "void", KERNEL_PARAMS, "internal")
        state, (_, low, high, _, _) = RoundState(f, self.graph, self.state, shared, self.can_stop), f.params
        state.begin()
        start = state.captures.of(first)
        yield state, low, high, f.add(start, f.mul(low, step)), f.add(start, f.mul(high, step))
        f.start(state.end)
        with f.when(f.nonzero(flags := state.flags.get()), rarely=True):
            f.call("i32", "feraiseexcept", flags)
        f.call("void", "jl_finish", state.frame)
        f.ret()
