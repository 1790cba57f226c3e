"""The state of one call on a GPU: its buffers, the checks that it has not waited for, and its record of launches."""

from __future__ import annotations

import pickle
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import numpy as np

from jitlens.cuda import timing
from jitlens.cuda.driver import Driver, Launch
from jitlens.cuda.memory import Arena, Shape, Span
from jitlens.errors import locate
from jitlens.ir.graph import HANDLE, Const, Op, Value
from jitlens.ops.interpreter import Interpreter

RUN = Value(HANDLE)  # the operand through which a step gets its run
MAX_CHECKS = 64  # in one kernel
_UNSETTLED_CHECKS, _UNSETTLED_BYTES = 256, 1 << 26
_TABLE_BYTES = 1 << 24  # up to which a whole array is copied for the sake of single elements
_INT64 = np.dtype(np.int64)


def fingerprint(items: Iterable[Any]) -> bytes:
    """Equal only if kernels could not tell the items apart. Unlike `==`, it tells 0.0 from -0.0."""
    plain = (int, float, complex, np.generic)
    return pickle.dumps(
        [x.layout if type(x) is Span else x if isinstance(x, plain) else (id(x),) for x in items]
    )


class Run(Interpreter):
    """The op-by-op executor, on a graph whose array ops have become steps. Arrays are `Span`s."""

    def __init__(
        self, driver: Driver, values: dict[Value, Any], loops: Mapping[Op, Callable[[Run], Any]]
    ) -> None:
        super().__init__(values)
        self.values[RUN] = self
        self.driver, self.cupy, self.loops = driver, driver.cupy, loops
        self.stream, self._alloc = self.cupy.cuda.get_current_stream(), self.cupy.cuda.alloc
        self.stopwatch = timing.STOPWATCH.get()
        self.in_numpy = False  # something came up that only NumPy can decide, so it runs the remaining ops
        self.published: dict[Hashable, tuple[Op, Sequence[Any]]] = {}
        self.log: list[Launch] | None = None  # while a loop is being recorded
        self.arena = Arena()
        self.disturbances = 0
        self.detours: set[Op] = set()  # loops whose current trip is not like the others
        self._failure: Span | None = None
        self._tickets: dict[Hashable, tuple[int, dict[int, tuple[Op, list[Any]]]]] = {}
        self._checks = self._held = 0
        self._tables: dict[Value, np.ndarray] = {}

    def run_op(self, op: Op) -> Any:
        loop = self.loops.get(op)
        return super().run_op(op) if loop is None else loop(self)

    def allocate(self, size: int, shape: Shape, strides: Shape, dtype: np.dtype) -> Span:
        if self.log is not None:
            return self.arena.allocate(self._alloc, size, shape, strides, dtype)
        memory = self._alloc(size)
        return Span(memory, memory.ptr, shape, strides, dtype)

    def launch(self, launch: Launch, name: str, op: Op) -> None:
        if self.stopwatch is None:
            launch.function(launch.grid, launch.block, launch.arguments)
        else:
            with self.timed(name, op):
                launch.function(launch.grid, launch.block, launch.arguments)
        if self.log is not None:
            self.log.append(launch)

    def timed(self, name: str, op: Op) -> AbstractContextManager[None]:
        self.disturb()
        if self.stopwatch is None or len(self.stopwatch.marks) >= timing.LIMIT:
            self.stopwatch = None
            return nullcontext()
        return self.stopwatch.timing(self.cupy.cuda, self.driver.number, name, op)

    def disturb(self) -> None:
        """Something has happened that a replay of the recorded launches would not repeat."""
        self.disturbances += 1
        if self.log is not None:
            self.log.clear()
            self.arena.clear()

    def detour(self, loop: Op) -> None:
        self.detours.add(loop)

    def give_up(self) -> None:
        self.in_numpy = True

    def read(self, span: Span) -> np.ndarray:
        """A copy of the bytes from its lowest to its highest."""
        low, high = span.bounds
        copy = np.empty(high - low, np.uint8)
        span.start(low).copy_to_host_async(copy.ctypes.data, copy.size, self.stream)
        self.stream.synchronize()
        return copy

    def write(self, span: Span, data: np.ndarray) -> None:
        """The reverse of `read`. The driver has taken its own copy of pageable memory by the time this returns."""
        span.start(span.bounds[0]).copy_from_host_async(data.ctypes.data, data.nbytes, self.stream)

    def to_numpy(self, value: Value, item: Any) -> Any:
        if type(item) is not Span:
            return item
        array = np.ndarray(
            item.shape, item.dtype, self.read(item), item.pointer - item.bounds[0], item.strides
        )
        return array if value.is_array else array.item() if value.is_python else array[()]

    def look_up(self, table: Value, index: tuple[int, ...]) -> Any:
        """An element of an array that does not change during the run."""
        if table not in self._tables:
            span = table.value if isinstance(table, Const) else self.values[table]
            if type(span) is Span and span.bounds[1] - span.bounds[0] > _TABLE_BYTES:
                offset = sum(at * stride for at, stride in zip(index, span.strides))
                return self.read(span.view(offset, (), ())).view(span.dtype)[0]
            self._tables[table] = self.to_numpy(table, span)
        return self._tables[table][index]

    def to_caller(self, value: Value, item: Any) -> Any:
        return (
            item.to_cupy(self.cupy) if value.is_array and type(item) is Span else self.to_numpy(value, item)
        )

    def fetch(self, scalars: Iterable[Value]) -> None:
        """Bring to the host those that are in device memory."""
        for value in scalars:
            if type(item := self.values[value]) is Span:
                self.settle()
                self.values[value] = self.to_numpy(value, item)

    def publish(self, op: Op, operands: Sequence[Any]) -> None:
        """Only the latest assignment to each name counts, so they are carried out at the end."""
        if self._tickets:
            self.settle()
        self.published[id(operands[0]), op.attrs["name"]] = op, operands

    def finish(self) -> None:
        published, self.published = self.published, {}
        self.values.clear()  # which holds this run, and would keep its buffers until the next collection
        for op, operands in published.values():
            assert op.kind.evaluate is not None
            op.kind.evaluate(op, *map(self.to_caller, op.operands, operands))

    @property
    def failure(self) -> Span:
        """The word in which a check that fails leaves its ticket."""
        if self._failure is None:
            memory = self._alloc(8)
            memory.memset_async(0, 8, self.stream)
            self._failure = Span(memory, memory.ptr, (), (), _INT64)
        return self._failure

    def ticket(self, checks: dict[int, tuple[Op, list[Any]]]) -> int:
        """Note checks by their positions in a kernel, each with the details for its error.

        No kernel runs after a failure, so the details' memory stays as it was, even if a loop recycles it.
        """
        key = (
            *(op for op, _ in checks.values()),
            fingerprint(x for _, items in checks.values() for x in items),
        )
        if key not in self._tickets:
            for _, items in checks.values():
                for at, span in ((at, x) for at, x in enumerate(items) if type(x) is Span):
                    items[at] = Span(span.memory, *span.layout, span.dtype)
                    self._held += span.bounds[1] - span.bounds[0]
            self._tickets[key] = (len(self._tickets) + 1) * MAX_CHECKS, checks
        self._checks += 1
        return self._tickets[key][0]

    def limit_unsettled(self) -> None:
        if self._checks > _UNSETTLED_CHECKS or self._held > _UNSETTLED_BYTES:
            self.settle()

    def raise_if_failed(self) -> None:
        if self._tickets and (number := int(self.read(self.failure).view(_INT64)[0])):
            tickets, self._tickets = dict(self._tickets.values()), {}
            op, details = tickets[number - number % MAX_CHECKS][number % MAX_CHECKS]
            self.current = op
            try:
                raise op.attrs["error"](*map(self.to_numpy, op.operands[1:], details))
            except Exception as error:
                raise locate(error, op.location) from None

    def settle(self) -> None:
        """Before the host acts on what the GPU has done: raise the error of a check that has failed."""
        self.raise_if_failed()
        self._tickets.clear()
        self._checks = self._held = 0
        self.disturb()
