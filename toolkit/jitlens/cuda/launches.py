"""The step that allocates an op's results and launches its kernels."""

from __future__ import annotations

import math
from collections.abc import Callable, Container, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from jitlens.cuda import reference
from jitlens.cuda.driver import Driver, Launch
from jitlens.cuda.memory import Shape, Span, packed
from jitlens.cuda.run import Run
from jitlens.cuda.source import Context, Kernel, Plan, Reach
from jitlens.cuda.stages import Bound
from jitlens.ir.graph import Op, Value
from jitlens.ir.sizes import Poly, poly
from jitlens.loops import expr
from jitlens.ops import effects

TYPICAL = 1024  # the bound for a length that is not known yet
_REMEMBERED_SIZES = 256
_BYTE = np.dtype(np.uint8)


class _Unfit(Exception):
    """A Python number has left the type that the kernel was compiled for."""


def _measure(symbol: Any, values: Mapping[Value, Any]) -> int:
    if type(symbol) is Value:
        if type(number := values[symbol]) is not int:
            raise _Unfit
        return number
    span = values[symbol.array]
    if type(symbol) is not Reach:
        return span.strides[symbol.axis]
    low, high = span.bounds
    return -((low - (span.pointer if symbol.below else high)) // span.dtype.itemsize) + (not symbol.below)


def _evaluate(size: Poly, numbers: Mapping[Any, int]) -> int:
    return sum(c * math.prod(numbers[symbol] for symbol in monomial) for monomial, c in size.terms.items())


@dataclass
class _Sized:
    """A plan for one set of sizes."""

    buffers: list[tuple[Any, tuple[int, Shape, Shape, np.dtype]]]
    calls: list[tuple[Kernel, Any, tuple[int], tuple[int]]]


@dataclass(frozen=True)
class Setting:
    """What the steps of one program have in common."""

    context: Context
    fast_math: bool
    unmade: Container[Op]


class Launcher:
    """Kernels are right for any lengths up to the bounds that they were planned for.

    A length that is known only at run time is rounded up to a power of four, and each such class gets its own plan.
    """

    def __init__(
        self,
        ops: Sequence[Op],
        results: Mapping[Value, Value],
        planner: Callable[[Bound], Plan],
        setting: Setting,
    ) -> None:
        """`results` has each result of `ops` under the name that the kernels know it by."""
        self.ops, self.results, self.planner, self.setting = ops, results, planner, setting
        self.checks = {at: op for at, op in enumerate(ops) if op.kind is effects.CHECK}
        self.extents: dict[Poly, None] = {}
        self.typical = planner(self._note)
        sizes = [*self.extents, *self.typical.temporaries.values(), *(k.items for k in self.typical.kernels)]
        sizes += [poly(length) for value in results.values() for length in value.shape]
        self.symbols = list({symbol for size in sizes for symbol in size.symbols()})
        self._plans: dict[tuple[int, ...], tuple[Plan, list[Any]]] = {}
        self._sized: dict[tuple[int, ...], _Sized] = {}
        self._formats: dict[Value, tuple[type, bool, list[Any]]] = {}

    def _note(self, extent: Poly) -> int:
        if extent.constant is None:
            self.extents[extent] = None
        return TYPICAL if extent.constant is None else extent.constant

    @property
    def fixed(self) -> list[Value]:
        """The host values that a recorded launch has built in. Others it can read from device memory."""
        details = (value for op in self.checks.values() for value in op.operands[1:])
        return [*(symbol for symbol in self.symbols if isinstance(symbol, Value)), *details]

    def _plan(self, driver: Driver, numbers: Mapping[Any, int]) -> tuple[Plan, list[Any]]:
        key = tuple(
            4 ** -(-max(_evaluate(extent, numbers) - 1, 0).bit_length() // 2) for extent in self.extents
        )
        if key not in self._plans:
            bounds = dict(zip(self.extents, key))
            plan = (
                self.planner(lambda n: bounds[n] if n.constant is None else n.constant)
                if key
                else self.typical
            )
            self._plans[key] = plan, driver.load(plan.kernels, self.setting.fast_math)
        return self._plans[key]

    def _size(self, driver: Driver, sizes: tuple[int, ...]) -> _Sized:
        numbers = dict(zip(self.symbols, sizes))
        plan, functions = self._plan(driver, numbers)
        sized = _Sized([], [])
        for key, value in self.results.items():
            shape = tuple(_evaluate(poly(length), numbers) for length in value.shape)
            strides, size = packed(shape, value.array.order if value.is_array else (), value.dtype.itemsize)
            sized.buffers.append((key, (size, shape, strides, value.dtype)))
        for key, amount in plan.temporaries.items():
            sized.buffers.append((key, (max(_evaluate(amount, numbers), 1), (), (), _BYTE)))
        for kernel, function in zip(plan.kernels, functions):
            if (blocks := -(-_evaluate(kernel.items, numbers) // kernel.per_block)) > 0:
                sized.calls.append((kernel, function, (blocks,), (kernel.threads,)))
        if len(self._sized) >= _REMEMBERED_SIZES:
            self._sized.clear()
        self._sized[sizes] = sized
        return sized

    def __call__(self, step: Op, run: Run) -> None:
        if not run.in_numpy:
            try:
                return self._launch(run)
            except (_Unfit, OverflowError):
                run.give_up()
        reference.run_in_numpy(run, self.ops, list(self.results.values()), self.setting.unmade)

    def _launch(self, run: Run) -> None:
        values = run.values
        sizes = tuple([_measure(symbol, values) for symbol in self.symbols])
        sized = self._sized.get(sizes) or self._size(run.driver, sizes)
        own = {key: run.allocate(*layout) for key, layout in sized.buffers}
        launches = [
            self._bind(run, own, *call) for call in sized.calls
        ]  # all or none, should a number not fit
        for key, value in self.results.items():
            values[value] = own[key]
        if self.checks:
            details = {at: (op, [values[v] for v in op.operands[1:]]) for at, op in self.checks.items()}
            launches[0].arguments.append(run.ticket(details))
        for launch, (kernel, *_) in zip(launches, sized.calls):
            run.launch(launch, kernel.summary, kernel.op)
        if self.checks:
            run.limit_unsettled()

    def _bind(
        self,
        run: Run,
        own: dict[Any, Span],
        kernel: Kernel,
        function: Any,
        grid: tuple[int],
        block: tuple[int],
    ) -> Launch:
        """CuPy passes a Python integer as 64 bits, and a NumPy scalar as what it is."""
        values, redirectable = run.values, []
        arguments = [(own.get(base) or values[base]).pointer for base in kernel.arrays]
        for symbol in kernel.symbols:
            arguments.append(_measure(symbol, values))
        for value in kernel.scalars:
            usual, indirect, zeros = self._formats.get(value) or self._format(value)
            if type(item := values[value]) is Span:
                arguments += item.pointer, *zeros
                continue
            if type(item) is not usual and (value.is_python or getattr(item, "dtype", object) != value.dtype):
                raise _Unfit
            if indirect:
                redirectable.append((len(arguments), value))
                arguments.append(0)
            number = value.dtype.type(item)
            arguments += (number,) if len(zeros) == 1 else (number.real, number.imag)
        if self.setting.context.guarded:
            arguments.append(run.failure.pointer)
        return Launch(function, grid, block, arguments, redirectable)

    def _format(self, value: Value) -> tuple[type, bool, list[Any]]:
        zeros = [dtype.type(0) for dtype in expr.part_dtypes(value.dtype)]
        self._formats[value] = type_of_item(value), value in self.setting.context.indirect, zeros
        return self._formats[value]


def type_of_item(value: Value) -> type:
    return type(value.dtype.type(0).item()) if value.is_python else value.dtype.type
