"""A region as one native function, and what Python does when that function cannot finish by itself."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from jitlens.cpu import abi, machine, support
from jitlens.cpu.entry import Entry
from jitlens.cpu.llvm import NULL, Module
from jitlens.cpu.region import RegionPrinter
from jitlens.cpu.state import Exit, State
from jitlens.errors import locate
from jitlens.ir.graph import Graph
from jitlens.ops import executor
from jitlens.tracing import guards

_MAY_OVERFLOW = ("add", "subtract", "multiply", "negative", "absolute", "square")
_PARAMS = {"self": "ptr", "args": "ptr", "count": "i64", "keywords": "ptr"}


class NativeCode:
    """The LLVM module for a graph under its guards. With no graph, it only checks the guards and calls `instead`."""

    def __init__(
        self,
        graph: Graph | None,
        checks: Sequence[guards.Guard],
        inputs: Sequence[guards.Source],
        signature: tuple[int, Sequence[str]],
        threads: int,
        instead: Callable[..., Any] | None = None,
    ) -> None:
        self.module, self.threads = Module(), 1
        f = self.module.function("region", "ptr", _PARAMS)
        entry = Entry(f)
        entry.check_call(*signature)
        for guard in checks:
            entry.check(guard)
        if graph is None:
            f.ret(f.call("ptr", "PyObject_Vectorcall", self.module.constant(instead), *f.params[1:]))
        else:
            self._print_body(graph, entry, inputs, threads)
        entry.pass_on()
        self._library: Any = None

    def _print_body(self, graph: Graph, entry: Entry, inputs: Sequence[guards.Source], threads: int) -> None:
        f = entry.f
        state = State(f, graph, threads)
        printer = RegionPrinter(state, graph)
        # The overflow of an integer scalar raises no flag, but NumPy treats it as a floating-point error too.
        if printer.warns or any(op.kind.name in _MAY_OVERFLOW for op in graph.walk()):
            entry.check_errstate()
        entry.bind(state, list(zip(graph.body.params, inputs)))
        state.begin()
        printer.print()
        f.start(state.end)
        state.ignored = ()
        if printer.warns:
            state.collect_flags()
        state.hold_gil()
        with f.when(f.compare("eq", state.result.get(), NULL), rarely=True):
            state.exits.append(Exit(graph.body.ops[-1], "error"))
            state.exit.set(len(state.exits))
            state.result.set(f.call("ptr", "jl_take_error"))
        printer.assignments.commit()
        flags = f.cast("zext", state.flags.get(), "i64") if printer.warns else 0
        with f.when(f.nonzero(f.binary("or", state.exit.get(), flags)), rarely=True):
            numbers = [f.call("ptr", "PyLong_FromLongLong", n) for n in (state.exit.get(), flags)]
            finish = self.module.constant(_finisher(graph, state.exits))
            state.result.set(f.call("ptr", "jl_apply", finish, state.pack([*numbers, state.result.get()])))
        f.call("void", "jl_finish", state.frame)
        for thing in entry.held:
            f.call("void", "Py_DecRef", thing)
        f.ret(state.result.get())
        self.threads = threads if state.uses_threads else 1

    def callable(self, scope: Any, on_miss: Callable[..., Any]) -> Callable[..., Any]:
        """A built-in function that runs the code if the guards hold and `scope` is current, and else calls `on_miss`."""
        shared = support.support()
        if self._library is None:
            self._library = machine.load(self.module, ["region"], shared.library)
        shared.pool.start(self.threads)
        return shared.callable([scope, on_miss, np.uint64(self._library["region"]), self])


def _finisher(graph: Graph, exits: list[Exit]) -> Callable[[int, int, Any], Any]:
    def finish(number: int, flags: int, payload: Any) -> Any:
        __tracebackhide__ = True
        raised = {kind for kind, bit in abi.FP_FLAGS.items() if flags & bit}
        way = exits[number - 1] if number else None
        if way is not None and way.kind == "resume":
            return executor.run(graph, dict(zip(way.values, payload)), way.op, raised, way.ignored)
        executor.warn(graph, raised)
        if way is None:
            return payload
        raise locate(_error(way, payload), way.op.location)

    return finish


def _error(way: Exit, payload: Any) -> BaseException:
    op = way.op
    try:
        if way.kind == "error":
            raise payload
        raise op.attrs["error"](*payload) if "error" in op.attrs else op.kind.evaluate(op, *payload)  # type: ignore[misc]
    except BaseException as error:
        return error
