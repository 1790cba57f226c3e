"""Turns a graph into a host program, in which *steps* stand for the array ops, and runs it."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from jitlens.cuda import forms, kernels, reference, replay, scalars, scans, scatters, steps
from jitlens.cuda.driver import Driver
from jitlens.cuda.launches import Launcher, Setting
from jitlens.cuda.memory import Span
from jitlens.cuda.run import MAX_CHECKS, RUN, Run
from jitlens.cuda.source import Context, Kernel
from jitlens.ir import access, layout
from jitlens.ir.alias import Aliases
from jitlens.ir.graph import (
    FUSED,
    RAISE,
    RETURN,
    Block,
    Const,
    Graph,
    Op,
    OpDef,
    Scalar,
    Trait,
    Value,
    copy_values,
    free_values,
)
from jitlens.ops import effects, indexing, memory, reductions


def _copy(original: Graph) -> Graph:
    """The size of a partition's input may be computed inside it."""
    graph = original.copy()
    values = {
        a: b for old, new in zip(original.walk(), graph.walk()) for a, b in zip(old.results, new.results)
    }
    for param in (param for param in graph.body.params if param.is_array):
        param.type = copy_values([param], values)[0].type
    return graph


def _has_kernel(op: Op) -> bool:
    is_array_op = op.kind is FUSED or access.is_kernel(op) or op.kind in (reductions.SCAN, indexing.NONZERO)
    return is_array_op and forms.lacks_kernel(op) is None


def _step(action: Callable[..., Any], location: Any, fixed: Iterable[Value] = (), **attrs: Any) -> Op:
    """An op that calls `action(op, run)`. `fixed` are the host values that decide what it does."""
    return Op(OpDef("step", Trait.NONE, action), [RUN], (), {"fixed": list(fixed), **attrs}, location)


class Program:
    """Making one needs no GPU, and compiles nothing."""

    def __init__(self, graph: Graph, options: Mapping[str, Any]) -> None:
        self.graph = graph = _copy(graph)
        self._aliases = Aliases(graph)
        forms.adopt(graph)
        steps.read_tables_on_host(graph, self._aliases)
        blocks = [
            block for block in graph.body.blocks() if block.owner is None or block.owner.kind is not FUSED
        ]
        ops = [op for block in blocks for op in block.ops]
        self.constants = {
            v for op in graph.walk() for v in op.operands if isinstance(v, Const) and v.is_array
        }
        self.launchers: list[Launcher] = []
        self._resident = scalars.residents(graph)
        self._users: dict[Value, list[Op]] = {}
        for op in (op for op in ops if op.kind is not effects.FREE):
            for value in free_values(op) if op.kind is FUSED else op.uses():
                self._users.setdefault(value, []).append(op)
        loops = [op for op in ops if op.kind.has(Trait.LOOP)]
        in_loops = {
            v for loop in loops for op in loop.walk() for v in op.defined() if isinstance(v.type, Scalar)
        }
        guarded = any(op.kind is effects.CHECK and op.operands[0] in self._resident for op in ops)
        fast_math = bool(options.get("fast_math")) and not options.get("disable_meta_optimizer")
        self._unmade = self._views_for_kernels(graph)
        self.setting = Setting(
            Context(self._resident | in_loops, guarded, fast_math), fast_math, self._unmade
        )
        self._translate(graph.body)
        self.loops = {op: loop for op in loops if (loop := replay.analyze(op, self._resident))}

    @property
    def kernels(self) -> list[Kernel]:
        """As they are for typical values of the lengths that only a call decides."""
        return [kernel for launcher in self.launchers for kernel in launcher.typical.kernels]

    def _views_for_kernels(self, graph: Graph) -> set[Op]:
        """Kernels add a view's offset to their addresses, so the host need not make a view that only they use."""
        found: set[Op] = set()
        for op in reversed(list(graph.walk())):
            if op.results and layout.is_view(op.result):
                users = self._users.get(op.result, ())
                if all(u in found or u.kind in (memory.LOAD, memory.STORE) or _has_kernel(u) for u in users):
                    found.add(op)
        return found

    def _translate(self, block: Block) -> None:
        done: list[Op] = []
        group: list[Op] = []  # ops for one one-thread kernel
        freed: list[Op] = []
        for op in (op for op in block.ops if op not in self._unmade):
            is_scalar = not (op.blocks or access.is_kernel(op)) and scalars.runs_on_device(op, self._resident)
            if op.kind is effects.FREE and group:
                freed.append(op)
                continue
            if group and (len(group) == MAX_CHECKS or not (is_scalar or self._can_go_first(op, group))):
                done += [self._scalar_launcher(group), *freed]
                group, freed = [], []
            if is_scalar:
                group.append(op)
            else:
                done += self._steps(op)
        block.set_ops(done)

    def _can_go_first(self, op: Op, group: list[Op]) -> bool:
        is_on_host = (
            op.kind.has(Trait.ELEMENTWISE)
            and not op.result.is_array
            and self._resident.isdisjoint(op.operands)
        )
        return is_on_host and not (
            op.may_raise and any(o.kind in (memory.STORE, effects.CHECK) for o in group)
        )

    def _launcher(self, ops: Sequence[Op], results: Mapping[Value, Value], planner: Callable[..., Any]) -> Op:
        self.launchers.append(launcher := Launcher(ops, results, planner, self.setting))
        return _step(launcher, ops[-1].location, launcher.fixed)

    def _scalar_launcher(self, group: list[Op]) -> Op:
        def is_wanted(value: Value) -> bool:
            users = self._users.get(value, ())
            return any(u not in group or (u.kind is effects.CHECK and value in u.operands[1:]) for u in users)

        results = {value: value for op in group for value in op.results if is_wanted(value)}
        return self._launcher(group, results, lambda _: scalars.plan(group, results, self.setting.context))

    def _array_launcher(self, op: Op) -> Op:
        planner: Callable[..., Any] = kernels.plan
        inner = op.body.ops[-1].operands if op.kind is FUSED else op.results
        if op.kind in (reductions.SCAN, indexing.NONZERO):
            planner = scans.plan
        for scatter in (o for o in op.walk() if o.kind is indexing.SCATTER):
            index, *others = scatter.operands[2:]
            from_mask = index.op is not None and index.op.kind is indexing.NONZERO and not others
            planner = partial(scatters.plan, distinct=from_mask and not self._aliases.may_change(index))
        return self._launcher([op], dict(zip(inner, op.results)), partial(planner, op, self.setting.context))

    def _steps(self, op: Op) -> list[Op]:
        if _has_kernel(op):
            return [self._array_launcher(op)]
        if op.kind is effects.FREE or op.target is not None:
            return [op]
        if op.kind is effects.PUBLISH:
            return [self._publisher(op)]
        if op.kind is RETURN:
            return [steps.returning(op)]
        has_arrays = any(v.is_array for v in op.operands + op.results)
        wanted = op.operands[:1] if op.kind is effects.CHECK else [] if op.kind is RAISE else op.operands
        resident = [v for v in wanted if v in self._resident and not op.kind.has(Trait.LOOP)]
        fetch = [_step(lambda _, run: run.fetch(resident), op.location)] if resident else []
        if op.kind in (effects.CHECK, RAISE):
            return [
                *fetch,
                steps.failing(op) if has_arrays or self._resident.intersection(op.operands) else op,
            ]
        if op.kind is effects.EXPECT:
            return [*fetch, Op(steps.EXPECT, [RUN, *op.operands], location=op.location)]
        if op.blocks and op.kind is not FUSED:
            for block in op.blocks:
                self._translate(block)
        elif has_arrays or op.kind is FUSED:
            in_numpy = partial(reference.run_in_numpy, ops=[op], results=op.results, unmade=self._unmade)
            action = steps.for_arrays(op) or (lambda _, run: in_numpy(run))
            return [*fetch, _step(action, op.location, free_values(op))]
        elif op.kind.has(Trait.EFFECT) and op.kind is not effects.ERRSTATE:
            fetch.append(_step(lambda _, run: run.settle(), op.location))
        return [*fetch, op]

    def _publisher(self, op: Op) -> Op:
        name = op.attrs["name"]
        if self.setting.context.guarded or any(v.is_array or v in self._resident for v in op.operands):
            publish = lambda _, run: run.publish(op, [run.values[v] for v in op.operands])  # noqa: E731
            return _step(publish, op.location, op.operands, publishes=name)
        kind = OpDef("publish", Trait.NONE, lambda _, run, *operands: run.publish(op, operands))
        return Op(kind, [RUN, *op.operands], (), {"publishes": name}, op.location)


class Compiled:
    """A program on one GPU, as a function of CuPy arrays and host scalars."""

    def __init__(self, program: Program, driver: Driver, upload: Callable[[np.ndarray], Any]) -> None:
        self.program, self.driver = program, driver
        self._device = driver.cupy.cuda.Device(driver.number)
        self._constants = {v: upload(v.value) for v in program.constants if v.value is not None}
        with self._device:
            static = (
                k for launcher in program.launchers if not launcher.extents for k in launcher.typical.kernels
            )
            driver.load(list(static), program.setting.fast_math)

    def __call__(self, *inputs: Any) -> Any:
        __tracebackhide__ = True
        body = self.program.graph.body
        pairs = (*zip(body.params, inputs), *self._constants.items())
        values = {v: Span.of(item) if v.is_array and item is not None else item for v, item in pairs}
        with self._device, np.errstate(all="ignore"):
            run = Run(self.driver, values, self.program.loops)
            try:
                return run.run_from(body.ops[0])
            except Exception:
                run.raise_if_failed()  # which came first
                raise
            finally:
                run.finish()
