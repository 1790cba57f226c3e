"""One traced graph under one set of options: optimized, compiled and ready to call."""

from __future__ import annotations

import time
from collections.abc import Callable
from functools import cached_property
from typing import Any

from jitlens.cpu import abi, machine
from jitlens.cpu.native import NativeCode
from jitlens.ir.graph import Graph
from jitlens.ops import executor
from jitlens.passes import pipeline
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
        self.seconds = traced.seconds  # spent on compiling
        self.refusals = 0

    @cached_property
    def graph(self) -> Graph:
        assert self.traced.graph is not None
        return pipeline.optimize(self.traced.graph, self.options)[0]

    @cached_property
    def code(self) -> NativeCode:
        threads = self.options["threads"] or machine.available_threads()
        return NativeCode(self.graph, self.traced.guards, self.traced.inputs, self.signature, threads)

    def prepare(self) -> None:
        """Run the passes and print the code now, while a failure can still be answered by running in Python."""
        if self.traced.graph is not None:
            started = time.perf_counter()
            _ = self.code if self.is_native else self.graph
            self.seconds += time.perf_counter() - started

    def entry(self, scope: Options | None, on_miss: Callable[..., Any]) -> Callable[..., Any]:
        """What to call to run this variant if its guards hold and `scope`, if given, is in force."""
        started = time.perf_counter()
        entry = self.code.callable(scope, on_miss) if self.is_native else self._op_by_op(on_miss)
        self.seconds += time.perf_counter() - started
        return entry

    def _op_by_op(self, on_miss: Callable[..., Any]) -> Callable[..., Any]:
        graph, traced = self.graph, self.traced

        def run(*args: Any, **kwargs: Any) -> Any:
            __tracebackhide__ = True
            flat = (*args, *kwargs.values())
            fits = (len(flat), tuple(kwargs)) == self.signature and guards.first_failure(
                traced.guards, flat
            ) is None
            if not fits or not executor.errstate_allows_compiled_code():
                return on_miss(*args, **kwargs)
            values = {value: source.load(flat) for value, source in zip(graph.body.params, traced.inputs)}
            return executor.run(graph, values, graph.body.ops[0], set())

        return run
