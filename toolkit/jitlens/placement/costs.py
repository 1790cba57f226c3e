"""Estimates how long a placed graph takes: its work, its launches and its transfers."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from jitlens.ir import access
from jitlens.ir.alias import storage
from jitlens.ir.graph import FOR, FUSED, Const, Dim, Op, Trait, Value, free_values
from jitlens.ir.sizes import Poly, poly, product
from jitlens.loops import schedule
from jitlens.ops import lapack, reductions
from jitlens.placement import kinds
from jitlens.placement.devices import HOST, named
from jitlens.placement.placer import Choice
from jitlens.placement.transfers import Transfer

_UNKNOWN_SIZE, _UNKNOWN_TRIPS = 1000, 100
_PRODUCT_GAIN = (
    2  # a library's matrix product does this many multiply-adds in the time of one other operation
)
_CALL_OPERATIONS = 50  # for each element that a library routine gets
_FOLLOWED: dict[str, Any] = {"py.min": min, "py.max": max, "py.floordiv": lambda a, b: a / max(b, 1)}


@dataclass(frozen=True)
class Estimate:
    """In seconds."""

    work: float
    launches: float
    transfers: float

    @property
    def total(self) -> float:
        return self.work + self.launches + self.transfers

    def __str__(self) -> str:
        parts = ", ".join(f"{name} {_duration(seconds)}" for name, seconds in vars(self).items() if seconds)
        return f"{_duration(self.total)} ({parts})" if parts else "no time"


def _duration(seconds: float) -> str:
    scale, unit = next(
        (pair for pair in ((1, "s"), (1e-3, "ms"), (1e-6, "µs")) if seconds >= pair[0]), (1e-9, "ns")
    )
    return f"{float(f'{seconds / scale:.2g}'):g} {unit}"


class Model:
    """`known` has the integer inputs of one call. Other sizes and trip counts are guessed."""

    def __init__(self, known: Mapping[Value, int] | None = None) -> None:
        self.guesses: dict[Any, float] = dict(known or {})
        self.unknown = max([_UNKNOWN_SIZE, *self.guesses.values()])

    def size(self, size: Dim | Poly) -> float:
        terms = poly(size).terms.items()
        return sum(factor * math.prod(map(self._symbol, monomial)) for monomial, factor in terms)

    def _symbol(self, symbol: Any) -> float:
        if symbol not in self.guesses:
            op = symbol.owner
            if op is not None and op.kind.name in _FOLLOWED:
                guess = _FOLLOWED[op.kind.name](*map(self.size, op.operands))
            elif op is not None and op.kind is FOR and symbol is op.body.params[0]:
                guess = (self.size(op.operands[0]) + self.size(op.operands[1])) / 2
            else:
                guess = min(self.unknown, symbol.limits[1]) if symbol.limits else _UNKNOWN_SIZE
            self.guesses[symbol] = guess
        return self.guesses[symbol]

    def elements(self, value: Value) -> float:
        return abs(self.size(product(value.shape))) if value.is_array else _UNKNOWN_SIZE

    def bytes(self, value: Value) -> float:
        return self.elements(value) * value.dtype.itemsize

    def trips(self, op: Op) -> float:
        """How often `op` runs in one call."""
        total = 1.0
        for loop in op.ancestors():
            if loop.kind is FOR:
                start, stop, step = map(self.size, loop.operands[:3])
                total *= max((stop - start) / (step if isinstance(loop.operands[2], Const) else 1), 1)
            elif loop.kind.has(Trait.LOOP):
                total *= _UNKNOWN_TRIPS
        return total

    def work(self, op: Op, device: str) -> float:
        """The seconds for one run of a kernel or call, which memory or arithmetic bounds."""
        costs = named(device).costs
        if kinds.is_single_element(op):
            return 10 / costs.arithmetic
        if op.kind.has(Trait.LOOP) or op.kind.name == "empty":
            return 0
        arrays = [value for value in (*free_values(op), *op.results) if kinds.is_data(value)]
        if op.kind is FUSED or access.is_kernel(op):
            operations = abs(self.size(schedule.cost(op)))
        elif op.kind in (reductions.MATMUL, lapack.LAPACK):
            square = op.result if op.kind is reductions.MATMUL else op.operands[0]
            operations = self.elements(square) * self.size(op.operands[0].shape[-1]) / _PRODUCT_GAIN
        else:
            operations = sum(map(self.elements, arrays)) * (_CALL_OPERATIONS if kinds.is_call(op) else 1)
        touched: dict[Value, float] = {}  # the shifted views of a stencil read the same memory
        for value in arrays:
            touched[storage(value)] = max(touched.get(storage(value), 0), self.bytes(value))
        return max(sum(touched.values()) / costs.memory, operations / costs.arithmetic)

    def estimate(self, choices: Mapping[Op, Choice], transfers: Iterable[Transfer]) -> Estimate:
        work = launches = crossing = 0.0
        for op, choice in choices.items():
            costs, trips = named(choice.device).costs, self.trips(op)
            work += trips * self.work(op, choice.device)
            if not op.kind.has(Trait.LOOP) and (choice.device != HOST or not kinds.is_single_element(op)):
                waits = any(not kinds.is_data(value) and not kinds.is_handle(value) for value in op.results)
                launches += trips * (costs.launch + costs.readback * waits)
        for transfer in transfers:
            size, trips = (
                self.bytes(storage(transfer.value)),
                self.trips(transfer.before) if transfer.repeats else 1,
            )
            for costs in (named(transfer.source).costs, named(transfer.target).costs):
                crossing += trips * (costs.latency + size / costs.link)
        return Estimate(work, launches, crossing)
