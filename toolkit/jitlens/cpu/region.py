"""Prints the body of a region: control flow, scalar ops, calls and kernel launches."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, replace
from itertools import accumulate

from jitlens.cpu import abi, elements, instructions, kernels, products, scans, survey
from jitlens.cpu.assignments import Assignments
from jitlens.cpu.llvm import FALSE, NULL, Function, Int, Reg, Variable, reg
from jitlens.cpu.recurrences import Recurrences
from jitlens.cpu.rounds import Rounds, RoundState, term_bytes
from jitlens.cpu.state import Exit, Slot, State, has_block
from jitlens.ir import access, layout
from jitlens.ir.graph import FOR, FUSED, IF, Block, Graph, Op, Trait, Value
from jitlens.ir.sizes import at_most, poly, product
from jitlens.loops import expr, forms, lowering, python_forms
from jitlens.loops.expr import Expr
from jitlens.loops.independence import Dependent, Trips
from jitlens.ops import draws, lapack

_UNPOLLED_FUEL = 1 << 22  # an innermost loop that is provably this short is over before anybody waits for it
_RELEASES_GIL = 1 << 20  # multiplications
# For one float64, the C library is what NumPy's loop would call, or as close to it as NumPy's other loops are.
_LIBM = {name: name for name in "exp exp2 expm1 log log2 log10 log1p sin cos tan hypot".split()}
_LIBM |= {"power": "pow", "arctan2": "atan2", "arctan": "atan", "arcsin": "asin", "arccos": "acos"}


@dataclass
class _Target:
    label: str
    slots: list[Slot]
    depth: int  # how many of the open blocks are outside it


def raises_flags(op: Op) -> bool:
    """Whether NumPy could give a floating-point warning for `op`."""
    if (
        op.kind.name.startswith("py.")
        or op.blocks
        or op.kind.has(Trait.VIEW | Trait.EFFECT | Trait.TERMINATOR | Trait.FAILS)
    ):
        return False
    if op.kind.name in ("load", "store", "empty", "free", "copy", "gather", "where"):
        return op.kind.name == "where" and op.result.dtype == expr.F32
    return op.kind.name in ("floor_divide", "remainder", "fmod", "reciprocal") or any(
        v.dtype.kind in "fc" for v in op.operands + op.results
    )


class RegionPrinter:
    def __init__(self, state: State, graph: Graph) -> None:
        self.state, self.f, self.graph = state, state.f, graph
        self.warns = any(map(raises_flags, graph.walk()))
        self.targets: dict[Op, _Target] = {}
        self.owned: list[dict[Value, Reg]] = []  # by open block: the memory that it has to give back
        self.assignments = Assignments(state)
        self.left_out: set[Op] = set()
        self.recurrences = Recurrences(state)
        self.live: dict[Value, None] = {}
        self.position: dict[Op, int] = {}
        self.last_use: dict[Value, int] = {}
        self._number(graph.body, [])
        self.handlers: dict[str, Callable[[Op], None]] = {
            name.removeprefix("_on_"): getattr(self, name) for name in dir(self) if name.startswith("_on_")
        }

    def _number(self, block: Block, loops: list[tuple[Op, list[Value]]]) -> None:
        """Find each value's last use. One that a loop uses but does not define lasts to the end of the loop."""
        for op in block.ops:
            self.position[op] = len(self.position)
            used = op.uses()
            self.last_use.update(dict.fromkeys(used, len(self.position) - 1))
            if loops:
                loops[-1][1].extend(used)
            inner = (
                [*loops, (op, list(op.operands[: op.first_carried]))] if op.kind.has(Trait.LOOP) else loops
            )
            for body in op.blocks:
                self._number(body, inner)
            if inner is not loops:
                own = {v for o in op.walk() for v in o.defined()}
                outer = [v for v in inner[-1][1] if v not in own]
                self.last_use.update(
                    dict.fromkeys([*outer, *op.body.params[: op.kind is FOR]], len(self.position))
                )
                if loops:
                    loops[-1][1].extend(outer)

    def print(self) -> None:
        if self.warns:
            self.state.collect_flags(keep=False)
        self.f.hasty = survey.only_launches(self.graph)
        self._block(self.graph.body, own_params=False)

    def _block(self, block: Block, own_params: bool = True) -> None:
        state, outer_live, ignored = self.state, self.live, self.state.ignored
        self.live = {**outer_live, **dict.fromkeys(block.params)}
        self.owned.append({v: state.block(v) for v in block.params if has_block(v) and own_params})
        for op in (op for op in block.ops if op not in self.left_out):
            with self.f.statement(), self._observed(op):
                if op.kind is FUSED or access.is_kernel(op):
                    kernels.launch(state, op)
                else:
                    self.handlers.get(op.kind.name, self._scalar)(op)
            if op.kind.name == "expect" and poly(op.operands[0]) == 0:
                self._on_unreachable(op)  # the rest of this block only ever runs op by op
                break
            for at, value in enumerate(op.results):
                self.live[value] = None
                if has_block(value) and not op.kind.has(Trait.VIEW) and at not in op.attrs.get("stack", ()):
                    self.owned[-1][value] = state.block(value)
            if len(self.live) > 64 and self.position[op] % 32 == 0:
                self.live = dict.fromkeys(self._live_at(op))
        self.owned.pop()
        self.live, state.ignored = outer_live, ignored

    def _observed(self, op: Op) -> AbstractContextManager[None]:
        return self.f.module.observer.statement(self.state, op)

    def _live_at(self, op: Op) -> list[Value]:
        return [v for v in self.live if self.last_use.get(v, -1) >= self.position[op]]

    def _resume_if(self, condition: Reg, op: Op) -> None:
        with self.f.when(condition, rarely=True):
            self.state.leave_with_values(op, "resume", self._live_at(op))

    def _fail_if(self, condition: Reg, op: Op, values: Sequence[Value]) -> None:
        with self.f.when(condition, rarely=True):
            self.state.leave_with_values(op, "raise", values)

    def _scalar(self, op: Op) -> None:
        state, f, operands = self.state, self.f, [lowering.scalar(v) for v in op.operands]
        done: dict[Expr, Reg] = {}
        if forms.is_library(op):
            return self._library(op, forms.loop_operands(op, operands))
        if not op.kind.name.startswith("py."):
            state.scalars[op.result] = elements.evaluate(state, expr.parts(forms.expand(op, operands)), done)
            return None
        form = python_forms.expand(op, operands)
        if op.may_fail and not form.before.is_false:
            self._resume_if(elements.evaluate(state, [form.before], done)[0], op)
        state.scalars[op.result] = elements.evaluate(state, expr.parts(form.value), done)
        if (
            self.warns
            and op.result.dtype.kind in "fc"
            and op.kind.name not in ("py.float", "py.neg", "py.complex", "py.fabs", "py.sqrt")
        ):
            # Python's own floats give no warnings, so what this op has just raised is taken back.
            for part in expr.parts(form.value):
                with f.when(elements.evaluate(state, [~python_forms.is_finite(part)], done)[0], rarely=True):
                    is_nan = elements.evaluate(state, [part.ne(part)], dict(done))[0]
                    kinds = (reg(abi.FP_FLAGS[kind], "i32") for kind in ("invalid", "over"))
                    f.call("i32", "feclearexcept", f.select(is_nan, *kinds))
        if op.may_fail and not form.after.is_false:
            self._resume_if(elements.evaluate(state, [form.after], done)[0], op)

    def _library(self, op: Op, operands: list[expr.Number]) -> None:
        state, f = self.state, self.f
        values = [elements.evaluate(state, expr.parts(x), {}) for x in operands]
        if op.kind.name in _LIBM and set(op.attrs["loop"]) == {expr.F64}:
            state.scalars[op.result] = [
                f.call("double", _LIBM[op.kind.name], *(parts[0] for parts in values))
            ]
            return
        slots = [
            *(elements.spill(f, parts, x.dtype) for parts, x in zip(values, operands)),
            f.stack(op.result.dtype.itemsize),
        ]
        elements.call_numpy_loop(
            f,
            op.attrs["callable"],
            op.attrs["loop"],
            slots,
            [1],
            [dtype.itemsize for dtype in op.attrs["loop"]],
        )
        state.read_scalar(op.result, slots[-1])

    def _on_index(self, op: Op) -> None:
        f, (index, size) = self.f, map(self.state.part, op.operands)
        if op.attrs[
            "wraps"
        ]:  # negative indices are rare, and a branch keeps them off the path to the address
            position = f.variable("i64", index)
            with f.when(f.compare("uge", index, size), rarely=True):
                position.set(wrapped := f.add(index, size))
                self._fail_if(f.compare("uge", wrapped, size), op, op.operands)
            index = position.get()
        else:
            self._fail_if(f.compare("uge", index, size), op, op.operands)
        self.state.scalars[op.result] = [index]

    def _on_check(self, op: Op) -> None:
        self._fail_if(self.f.negate(self.state.part(op.operands[0])), op, op.operands[1:])

    def _on_expect(self, op: Op) -> None:
        self._resume_if(self.f.negate(self.state.part(op.operands[0])), op)

    def _on_load(self, op: Op) -> None:
        address = self.state.address(op.operands[0], op.operands[1:])
        with self.f.accessing(self.state.aliases.family(op.operands[0]).id):
            self.recurrences.load(op, address)

    def _on_store(self, op: Op) -> None:
        array, value, *position = op.operands
        address = self.state.address(array, position)
        self.recurrences.note_store(op, address)
        with self.f.accessing(self.state.aliases.family(array).id):
            self.state.write_scalar(value, address)

    def _on_view(self, op: Op) -> None:
        """A view costs nothing here: its users add its offset to their addresses."""

    def _on_reshape(self, op: Op) -> None:
        self.state.arrays[op.result] = replace(self.state.buffer(op.operands[0]), whole=FALSE)

    def _on_view_real(self, op: Op) -> None:
        source, skipped = (
            self.state.buffer(op.operands[0]),
            op.result.dtype.itemsize * (op.kind.name == "view_imag"),
        )
        self.state.arrays[op.result] = replace(source, data=self.f.offset(source.data, skipped), whole=FALSE)

    _on_view_imag = _on_view_real

    def _on_draw(self, op: Op) -> None:
        state, f = self.state, self.f
        generator, capsule, *bounds = map(state.part, op.operands)
        with f.when(f.compare("ne", state.drawing.get(), capsule), rarely=True):
            state.hold_gil()
            with f.when(f.nonzero(error := f.call("ptr", "jl_await_generator", generator))):
                state.leave(Exit(op, "error"), error)
            state.drawing.set(capsule)
        bits = f.call("ptr", "PyCapsule_GetPointer", capsule, f.call("ptr", "PyCapsule_GetName", capsule))
        args = [bounds[0], f.sub(f.sub(bounds[1], bounds[0]), 1), 0, reg(0, "i8")] if bounds else []
        state.scalars[op.result] = [
            f.call(instructions.type_of(op.result.dtype), draws.ROUTINES[op.attrs["name"]], bits, *args)
        ]

    def _on_scan(self, op: Op) -> None:
        self.state.allocate(op.result, op)
        scans.print_scan(self.state, op)

    def _on_empty(self, op: Op) -> None:
        self.state.allocate(op.result, op)

    def _on_free(self, op: Op) -> None:
        for value in op.operands:
            self.live.pop(value, None)
            if value in self.owned[-1]:
                self.state.count_use(self.owned[-1].pop(value), -1)

    def _on_errstate(self, op: Op) -> None:
        self.state.collect_flags()
        self.state.ignored = op.attrs["ignored"]

    def _on_nonzero(self, op: Op) -> None:
        state, (mask, count) = self.state, op.operands
        size = state.size(mask.shape[0])
        self.f.call(
            "void", "jl_nonzero", state.data(mask), size, state.allocate(op.result, op), state.part(count)
        )
        state.spend(size)

    def _on_matmul(self, op: Op) -> None:
        products.print_product(self.state, op)

    def _on_lapack(self, op: Op) -> None:
        state, f, arrays = self.state, self.f, [*op.operands, op.result]
        state.allocate(op.result, op)
        work = state.size(product([*arrays[0].shape, arrays[0].shape[0]]))
        with f.when(f.compare("sgt", work, _RELEASES_GIL)):
            state.release_gil()
        state.collect_flags(keep=self.warns)
        sizes = [1, *(state.size(n) for n in op.result.shape[: len(op.operands)])]
        steps = [*[0] * len(arrays), *(state.size(stride) for v in arrays for stride in layout.strides(v))]
        elements.call_numpy_loop(
            f, lapack.gufunc(op), [v.dtype for v in arrays], list(map(state.data, arrays)), sizes, steps
        )
        failed = f.nonzero(f.call("i32", "fetestexcept", reg(abi.FP_FLAGS["invalid"], "i32")))
        state.collect_flags(keep=False)
        self._resume_if(failed, op)  # NumPy runs it again, and raises its own error
        state.spend(f.add(work, 20 * survey.CALL_FUEL))

    def _on_custom_call(self, op: Op) -> None:
        state, f = self.state, self.f
        state.hold_gil()
        f.call("void", "jl_sweep", state.frame)
        f.call("void", "jl_free_spares", 2**62)
        state.collect_flags(keep=self.warns)
        result = f.call(
            "ptr",
            "jl_apply",
            f.module.constant(op.attrs["function"]),
            state.pack(state.box_all(op.operands, last=False)),
        )
        state.collect_flags(keep=False)
        with f.when(f.compare("eq", result, NULL), rarely=True):
            state.leave(Exit(op, "error"), f.call("ptr", "jl_take_error"))
        for at, value in enumerate(op.results):
            item = result if len(op.results) == 1 else f.load("ptr", result, abi.TUPLE_ITEMS + 8 * at)
            block = f.call("ptr", "jl_adopt", state.frame, item) if has_block(value) else None
            if block is not None:
                state.check_allocation(block, op)
                state.handles[value] = block
            state.unbox(value, item, block if value.is_array else None)
        f.call("void", "Py_DecRef", result)

    def _on_publish(self, op: Op) -> None:
        self.assignments.note(op)

    def _on_return(self, op: Op) -> None:
        self.state.hold_gil()
        self.state.leave(None, self.state.build(op.attrs["template"], op.operands))

    def _on_raise(self, op: Op) -> None:
        self.state.leave_with_values(op, "raise", op.operands)

    def _on_unreachable(self, op: Op) -> None:
        self.f.end("unreachable")

    def _on_jump(self, op: Op) -> None:
        assert op.target is not None
        target = self.targets[op.target]
        for slot, value in zip(target.slots, op.operands):
            slot.put(value)
        for owned in self.owned[target.depth :]:
            for block in owned.values():
                self.state.count_use(block, -1)
        self.f.goto(target.label)

    def _open(self, op: Op, values: Sequence[Value], hint: str) -> _Target:
        self.targets[op] = _Target(self.f.label(hint), [Slot(self.state, v) for v in values], len(self.owned))
        return self.targets[op]

    def _on_scope(self, op: Op) -> None:
        if survey.is_choice(op) and self.state.part(op.operands[0]) in self.f.reasons:
            return self._choose(op)
        target = self._open(op, op.results, "join")
        if op.kind is IF:
            self.f.either(
                self.state.part(op.operands[0]),
                *(lambda block=block: self._block(block) for block in op.blocks),
            )  # type: ignore[misc]
        else:
            self._block(op.body)
        self.f.start(target.label)
        for slot, value in zip(target.slots, op.results):
            slot.define(value)

    _on_if = _on_call = _on_scope

    def _choose(self, op: Op) -> None:
        """Which of two floats is the greater is hard to predict, so both arms run."""
        state, condition = self.state, self.state.part(op.operands[0])
        for inner in (inner for block in op.blocks for inner in block.ops[:-1]):
            self._choose(inner) if inner.blocks else self._scalar(inner)
        for result, *given in zip(op.results, *(block.ops[-1].operands for block in op.blocks)):
            pairs = zip(*map(state.parts, given))
            state.scalars[result] = [instructions.choose(self.f, condition, *pair) for pair in pairs]

    def _on_loop(self, op: Op) -> None:
        state, f = self.state, self.f
        target, head, done = self._open(op, op.carried, "next"), f.label("trip"), f.label("done")
        for slot, value in zip(target.slots, op.operands[op.first_carried :]):
            slot.put(value)
        weight, polls, rounds = survey.trip_fuel(op), True, self._rounds(op)
        f.tidy |= survey.is_scalar_code(op)
        if op.kind is FOR:
            start, stop, step = op.operands[:3]
            index = f.variable("i64", state.part(start))
            if rounds is None:
                self.recurrences.enter(op)
            f.leave_if(f.negate(self._in_range(op, state.part(start))), done)
            span = (poly(stop) - start) * (1 if at_most(1, step) else -1)
            is_short = poly(step).constant is not None and at_most(span * weight, _UNPOLLED_FUEL)
            polls = rounds is not None or survey.has_inner_loops(op) or not is_short
            if not polls:
                state.spend(f.mul(state.size(span), weight))
        f.start(head)
        if op.kind is FOR:
            state.scalars[op.body.params[0]] = [index.get()]
        for slot, value in zip(target.slots, op.carried):
            slot.define(value)
        self._block(op.body)
        f.start(target.label)
        if rounds is not None:
            rounds.end_trip()
        if polls:
            state.spend(weight)
            # In the middle of an `atomic` loop, which is short, arrays are in a state that the program never has.
            if not any(loop.attrs.get("atomic") for loop in (op, *op.ancestors())):
                state.poll(op)
        if op.kind is FOR:
            self._advance(op, index, done)
            if rounds is not None:
                carried = [variable for slot in target.slots for variable in slot.variables]
                rounds.offer(index, carried, _Trips(self.graph, rounds.trips))
                f.leave_if(f.negate(self._in_range(op, index.get())), done)
        f.goto(head)
        f.start(done)
        for slot, value in zip(target.slots, op.results):
            slot.define(value)

    _on_for = _on_loop

    def _rounds(self, loop: Op) -> Rounds | None:
        if not loop.attrs.get("threads") or self.state.threads == 1:
            return None
        try:
            return Rounds(self.state, self.graph, Trips(loop, self.state.aliases), self.warns)
        except Dependent:  # placement has changed the loop since it was marked
            return None

    def _in_range(self, loop: Op, index: Reg) -> Reg:
        f, (stop, step) = self.f, map(self.state.part, loop.operands[1:3])
        if at_most(1, loop.operands[2]) or at_most(loop.operands[2], -1):
            return f.compare("slt" if at_most(1, loop.operands[2]) else "sgt", index, stop)
        return f.select(
            f.compare("sgt", step, 0), f.compare("slt", index, stop), f.compare("sgt", index, stop)
        )

    def _advance(self, loop: Op, index: Variable, done: str) -> None:
        f, step = self.f, self.state.part(loop.operands[2])
        if poly(loop.operands[2]).constant not in (1, -1):
            pair = f.call("{i64, i1}", "llvm.sadd.with.overflow.i64", index.get(), step)
            f.leave_if(f.op("i1", f"extractvalue {pair}, 1"), done, rarely=True)
        index.set(following := f.binary("add nsw", index.get(), step))
        f.branch(self._in_range(loop, following), onward := f.label("onward"), done)
        f.start(onward)


@dataclass
class _Trips:
    graph: Graph
    trips: Trips

    def _places(self, f: Function, terms: Reg, start: Int, index: Reg) -> list[tuple[Value, Reg]]:
        first = f.offset(terms, f.mul(f.div(f.sub(index, start), self.trips.step), term_bytes(self.trips)))
        offsets = accumulate((max(v.dtype.itemsize, 8) for v in self.trips.terms), initial=0)
        return [(value, f.offset(first, at)) for value, at in zip(self.trips.terms, offsets)]

    def threaded(self, state: RoundState, start: Int, stop: Int, terms: Reg) -> None:
        f, loop, printer = state.f, self.trips.loop, _TripPrinter(state, self.graph, self.trips.in_order)
        f.tidy |= survey.is_scalar_code(loop)
        with f.count(start, stop, self.trips.step) as index:
            state.scalars.update(dict.fromkeys(self.trips.counts, [reg(0)]))
            printer.trip(loop, index, [])
            for value, place in self._places(f, terms, start, index):
                state.write_scalar(value, place)
            state.spend(survey.trip_fuel(loop))
            state.poll(loop)

    def in_order(self, state: RoundState, start: Int, stop: Int, terms: Reg, carried: Reg) -> None:
        f, loop = state.f, self.trips.loop
        printer = _TripPrinter(state, self.graph, set(loop.body.ops[:-1]) - self.trips.in_order)
        slots = [Slot(state, value) for value in loop.carried]
        variables = [variable for slot in slots for variable in slot.variables]
        for at, variable in enumerate(variables):
            variable.set(f.load(variable.type, carried, 8 * at))
        with f.count(start, stop, self.trips.step) as index:
            for value, place in self._places(f, terms, start, index):
                state.read_scalar(value, place)
            for value, slot, term in zip(loop.carried, slots, loop.body.ops[-1].operands):
                if value in self.trips.counts and term is not value:
                    pair = f.call(
                        "{i64, i1}", "llvm.sadd.with.overflow.i64", slot.variables[0].get(), state.part(term)
                    )
                    with f.when(f.op("i1", f"extractvalue {pair}, 1"), rarely=True):
                        state.leave(None, NULL)
                    state.scalars[term] = [f.op("i64", f"extractvalue {pair}, 0")]
            printer.trip(loop, index, slots)
        for at, variable in enumerate(variables):
            f.store(variable.get(), carried, 8 * at)


class _TripPrinter(RegionPrinter):
    """Prints a part of a loop's body for a round. The loop itself repeats a trip to assign the variables."""

    def __init__(self, state: RoundState, graph: Graph, left_out: set[Op]) -> None:
        super().__init__(state, graph)
        self.left_out = left_out

    def trip(self, loop: Op, index: Reg, slots: list[Slot]) -> None:
        self.state.scalars[loop.body.params[0]] = [index]
        for slot, value in zip(slots, loop.carried):
            slot.define(value)
        self.targets[loop] = _Target(self.f.label("next"), slots, 0)
        self._block(loop.body)
        self.f.start(self.targets[loop].label)

    def _observed(self, op: Op) -> AbstractContextManager[None]:
        return nullcontext()

    def _rounds(self, loop: Op) -> None:
        return None

    def _on_publish(self, op: Op) -> None:
        pass
