"""One traced graph under one set of options: optimized, compiled and ready to call."""

from __future__ import annotations

import time
from collections.abc import Callable
from functools import cached_property, partial
from typing import Any

from jitlens import counters, placement, settings
from jitlens.cpu import abi, machine
from jitlens.cpu.native import NativeCode
from jitlens.ir.graph import Graph
from jitlens.ops import executor
from jitlens.passes import pipeline
from jitlens.runtime import locks, reruns
from jitlens.settings import Options
from jitlens.tracing import guards
from jitlens.tracing.regions import Traced

Signature = tuple[int, tuple[str, ...]]  # the number of arguments, and the names of the last ones


class Variant:
    def __init__(
        self, traced: Traced, signature: Signature, options: Options, reason: str | None = None
    ) -> None:
        self.traced, self.signature, self.options = traced, signature, options
        self.reason = reason  # why the variants before it did not fit
        self.is_native = options["jit_compile"] and abi.holds()
        self.inter_op_threads: int | None = None
        self.seconds = traced.seconds  # spent on compiling
        self.refusals = 0

    @cached_property
    def graph(self) -> Graph:
        assert self.traced.graph is not None
        return pipeline.optimize(self.traced.graph, self.options)[0]

    @cached_property
    def plan(self) -> placement.Plan:
        return placement.place(self.graph, self.options, inter_op_threads=self.inter_op_threads)

    @cached_property
    def is_placed(self) -> bool:
        """Whether it runs as partitions, rather than whole on the host."""
        if self.traced.graph is None or (
            placement.is_plain(self.graph, self.options) and self.inter_op_threads in (None, 1)
        ):
            return False
        return not self.plan.on_host

    @property
    def has_native_entry(self) -> bool:
        on_gpu = any(isinstance(guard.source, guards.Model) for guard in self.traced.guards)
        return self.is_native and not (self.is_placed or on_gpu)

    @cached_property
    def code(self) -> NativeCode:
        threads = self.options["threads"] or machine.available_threads()
        return NativeCode(self.graph, self.traced.guards, self.traced.inputs, self.signature, threads)

    def prepare(self) -> None:
        """Run the passes and print the code now, while a failure can still be answered by running in Python."""
        if self.traced.graph is not None:
            started = time.perf_counter()
            if self.is_placed:
                self.plan.prepare()
            elif self.has_native_entry:
                _ = self.code
            self.seconds += time.perf_counter() - started

    def entry(self, scope: Options | None, on_miss: Callable[..., Any]) -> Callable[..., Any]:
        """What to call to run this variant if its guards hold and `scope`, if given, is in force."""
        started = time.perf_counter()
        make = partial(self.code.callable if self.has_native_entry else self._from_python, scope)
        if reruns.are_needed(self.graph):
            make = partial(reruns.allowing, self.graph, self.traced.inputs, make)
        needed = locks.needed_by(self.graph)
        entry = locks.holding(needed, make, on_miss) if needed else make(on_miss)
        self.seconds += time.perf_counter() - started
        return entry

    def count(self) -> None:
        """Tick the counters for one run. A plan does that by itself."""
        if counters.OPEN.get() and not self.is_placed:
            self.plan.count()

    def _from_python(self, scope: Options | None, on_miss: Callable[..., Any]) -> Callable[..., Any]:
        graph, traced, signature = self.graph, self.traced, self.signature
        inputs = list(zip(graph.body.params, traced.inputs))
        plan = self.plan if self.is_placed else None

        def run(*args: Any, **kwargs: Any) -> Any:
            __tracebackhide__ = True
            flat = (*args, *kwargs.values())
            if (
                (scope is not None and settings.scope() is not scope)
                or (len(flat), tuple(kwargs)) != signature
                or guards.first_failure(traced.guards, flat) is not None
                or not executor.errstate_allows_compiled_code()
            ):
                return on_miss(*args, **kwargs)
            if plan is not None:
                return plan.run([source.load(flat) for _, source in inputs])
            return executor.run(
                graph, {v: source.load(flat) for v, source in inputs}, graph.body.ops[0], set()
            )

        return run
