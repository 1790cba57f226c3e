"""`Dataset`, `Iterator` and `Optional`. The tracer follows the same methods of `Dataset` that run eagerly."""

from __future__ import annotations

import itertools
import operator
import threading
from collections.abc import Callable
from dataclasses import replace
from typing import Any, NoReturn

import numpy as np

from jitlens import settings
from jitlens.errors import InvalidArgumentError, Location
from jitlens.placement import devices
from jitlens.placement.devices import HOST
from jitlens.tensors import nests, operations, tensor
from jitlens.tensors.datasets import stages
from jitlens.tensors.datasets.elements import (
    SCALAR,
    Signature,
    declared,
    signature_like,
    tensors,
    within,
    without_handler,
)
from jitlens.tensors.eager import OPEN_GRAPH
from jitlens.tensors.operations import operation
from jitlens.tensors.tensor import Tensor

_AHEAD = 2  # elements that are prefetched, unless the user says how many


class Dataset:
    """A recipe for a sequence of elements: tensors, or tuples and dicts of them. Each loop over it starts afresh.

    It is never copied between devices. Its source is on the CPU, and only `prefetch_to_device` leads elsewhere.
    """

    __slots__ = ("__weakref__", "_learned", "_parts", "_stage", "_started", "_where", "device")
    device: str
    _stage: str
    _parts: tuple[Any, ...]
    _where: Location
    _learned: Signature | None  # from a look at its first element
    _started: list[stages.Elements]  # the pass that this look has begun, which is the next one

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        raise TypeError(
            "Make a dataset with `Dataset.range`, `Dataset.from_slices` or `Dataset.from_generator`."
        )

    @staticmethod
    @operation
    def range(start: Any, stop: Any = None, step: Any = 1) -> Dataset:
        """The numbers of Python's `range`, as int64 scalars."""
        if stop is None:
            start, stop = 0, start
        require(operator.index(step) != 0, "The step of a range must not be zero.")
        return make("range", HOST, operator.index(start), operator.index(stop), operator.index(step))

    @staticmethod
    @operation
    def from_slices(data: Any) -> Dataset:
        """The rows of a copy of an array, or of the arrays in a tuple or dict, which have to be equally long."""
        structure, leaves = nests.flatten(tensors(data, HOST))
        require(len(leaves) > 0, "`from_slices` needs at least one array.")
        for leaf in leaves:
            require(leaf.ndim > 0, "`from_slices` needs arrays with an axis to slice, not scalars.")
            require(
                len(leaf) == len(leaves[0]), "`from_slices` got {} and {} rows.", len(leaves[0]), len(leaf)
            )
        return make("from_slices", HOST, structure, *leaves)

    @staticmethod
    def from_generator(
        generator: Callable[..., Any], output_signature: Any = None, args: Any = ()
    ) -> Dataset:
        """What `generator(*args)` yields. `output_signature` has a `jl.Spec` or a dtype for each tensor of an element."""
        require(callable(generator), "`from_generator` needs a function, so that each pass can start anew.")
        return make("from_generator", HOST, generator, declared(output_signature), *args)

    @staticmethod
    @operation
    def zip(*datasets: Any) -> Dataset:
        """One element of each dataset at a time, until one ends. They may come in a tuple, list or dict."""
        given = datasets[0] if len(datasets) == 1 and not isinstance(datasets[0], Dataset) else datasets
        structure, sources = nests.flatten(tuple(given) if isinstance(given, list) else given)
        require(len(sources) > 0, "`zip` needs at least one dataset.")
        for source in sources:
            require(isinstance(source, Dataset), "`zip` takes only datasets. Make one with `from_slices`.")
        return make("zip", common_device(sources), structure, *sources)

    @operation
    def map(self, function: Callable[..., Any]) -> Dataset:
        """`function` of each element. A tuple is passed as several arguments."""
        require(callable(function), "`map` needs a function.")
        return make("map", self.device, self, function)

    @operation
    def filter(self, predicate: Callable[..., Any]) -> Dataset:
        """The elements for which `predicate` is true. A tuple is passed as several arguments."""
        require(callable(predicate), "`filter` needs a function.")
        return make("filter", self.device, self, predicate)

    @operation
    def batch(self, batch_size: Any, drop_remainder: Any = False) -> Dataset:
        """Elements stacked along a new first axis. The last batch may be shorter, unless it is dropped."""
        return make("batch", self.device, self, _size(batch_size), bool(drop_remainder))

    @operation
    def shuffle(self, buffer_size: Any, seed: Any = None, reshuffle_each_iteration: Any = True) -> Dataset:
        """Each element is drawn from the next `buffer_size`. A seed fixes the orders of all passes."""
        return make(
            "shuffle", self.device, self, _size(buffer_size), seeds(seed), bool(reshuffle_each_iteration)
        )

    @operation
    def take(self, count: Any) -> Dataset:
        """The first `count` elements, or all of them for -1."""
        return make("take", self.device, self, _count(count))

    @operation
    def repeat(self, count: Any = None) -> Dataset:
        """`count` passes in a row, or endlessly many for None or -1."""
        return make("repeat", self.device, self, _count(count))

    @operation
    def prefetch(self, buffer_size: Any = None) -> Dataset:
        """The same elements, of which a thread makes up to `buffer_size` while the consumer works."""
        return self.prefetch_to_device(self.device, buffer_size)

    @operation
    def prefetch_to_device(self, device: str, buffer_size: Any = None) -> Dataset:
        """Like `prefetch`, and the thread also copies the elements to `device`."""
        size, target = _AHEAD if buffer_size is None else _size(buffer_size), one_device(device)
        return make("prefetch", target, self, size, target)

    @operation
    def reduce(self, initial: Any, function: Callable[[Any, Any], Any]) -> Any:
        """The last state, where each element gives the next one as `function(state, element)`."""
        return fold(self, initial, function)

    def __iter__(self) -> Iterator:
        if (graph := OPEN_GRAPH.get()) is not None:
            return graph.call(iter, (self,), {})
        use(self)
        return Iterator(self)

    def __repr__(self) -> str:
        source = self._parts[0]
        chain = f"{repr(source)[1:].rpartition(' on ')[0]}" if isinstance(source, Dataset) else "Dataset"
        return f"<{chain}.{self._stage} on {self.device}>"

    def __reduce__(self) -> Any:
        return assemble, (self._stage, self.device, self._where, self._parts)

    def _changed(self, stage: str, parts: tuple[Any, ...]) -> Dataset:
        return assemble(stage, self.device, self._where, parts)

    def _learn(self) -> Signature:
        """The types of the elements, from the first one. It is kept for the next pass, so nothing runs twice."""
        if self._learned is None:
            self._learned, rest = _peek(self.device, stages.elements(self))
            self._started.append(rest)
        return self._learned or SCALAR


def _size(size: Any) -> int:
    size = operator.index(size)
    require(size > 0, "The size of a batch or buffer must be at least 1, not {}.", size)
    return size


def _count(count: Any) -> int:
    count = -1 if count is None else operator.index(count)
    require(count >= -1, "A count must be at least 0, or -1 for no limit, not {}.", count)
    return count


def require(holds: bool, message: str, *numbers: int) -> None:
    __tracebackhide__ = True
    if not holds:
        raise InvalidArgumentError(message.format(*numbers))


def seeds(seed: Any) -> np.random.SeedSequence:
    return np.random.SeedSequence(None if seed is None else operator.index(seed))


def one_device(name: str) -> str:
    short = devices.resolve(devices.short_name(name))
    require(short != devices.AUTO, "A dataset lives on one device. Name it, instead of 'auto'.")
    return short


def common_device(datasets: Any) -> str:
    """It takes the tracer's datasets too."""
    first = datasets[0]
    for other in datasets:
        if other.device != first.device:
            raise operations.conflict(first._where, other._where)
    return first.device


def use(handle: Any, here: Location | None = None) -> None:
    """The users of a dataset or iterator run on its device, which an open `colocate_with` has to allow."""
    __tracebackhide__ = True
    if (constraint := settings.COLOCATED.get()) is not None and constraint.device != handle.device:
        raise operations.conflict(constraint, replace(here or operations.caller(), device=handle.device))


def make(stage: str, device: str, *parts: Any) -> Dataset:
    return assemble(stage, device, replace(operations.caller(), device=device), parts)


def assemble(stage: str, device: str, where: Location, parts: tuple[Any, ...]) -> Dataset:
    made = object.__new__(Dataset)
    made._stage, made.device, made._where, made._parts = stage, device, where, parts
    made._learned, made._started = None, []
    return made


def fold(dataset: Dataset, initial: Any, function: Callable[[Any, Any], Any]) -> Any:
    use(dataset)
    return within(dataset.device, stages.fold, dataset, initial, function)


def _peek(device: str, elements: stages.Elements) -> tuple[Signature | None, stages.Elements]:
    """The types of the first element if there is one, and the same elements again, or the same error."""
    try:
        first = within(device, list, itertools.islice(elements, 1))
    except Exception as error:
        return None, _failing(error)
    return signature_like(first[0]) if first else None, itertools.chain(first, elements)


def _failing(error: Exception) -> stages.Elements:
    yield from ()
    raise error


class Iterator:
    """One pass over a dataset, on its device. Threads may share it."""

    __slots__ = ("__weakref__", "_dataset", "_elements", "_lock", "device")

    def __init__(self, dataset: Dataset) -> None:
        self._dataset, self.device, self._lock = dataset, dataset.device, threading.RLock()
        self._elements = stages.elements(dataset)

    def __iter__(self) -> Iterator:
        return self

    def __next__(self) -> Any:
        __tracebackhide__ = True
        if (graph := OPEN_GRAPH.get()) is not None:
            return graph.call(next, (self,), {})
        if settings.scope().options["device"] in (None, self.device):
            with self._lock:
                return next(self._elements)
        use(self)
        with self._lock:
            return within(self.device, next, self._elements)

    def _next(self) -> Any:
        """For compiled code, whose scopes the user's functions are not meant to see."""
        __tracebackhide__ = True
        with self._lock:
            is_near = OPEN_GRAPH.get() is None and settings.scope().options["device"] in (None, self.device)
            if is_near and np.geterrcall() is None:
                return next(self._elements)
            with without_handler():
                return within(self.device, next, self._elements)

    @operation
    def get_next_as_optional(self) -> Optional:
        """The next element in an `Optional`, which is empty after the last one."""
        return Optional(next(self, None), self.device)

    def initializer(self) -> None:
        """Start again from the first element. In a graph this is an op, for `Session.run`."""
        with self._lock:
            self._elements = stages.elements(self._dataset)

    def __repr__(self) -> str:
        return f"<Iterator over {repr(self._dataset)[1:]}"

    def _learn(self) -> Signature:
        with self._lock:
            if self._dataset._learned is None:
                self._dataset._learned, self._elements = _peek(self.device, self._elements)
        return self._dataset._learned or SCALAR


class Optional:
    """An element, or nothing."""

    __slots__ = ("__weakref__", "_leaves", "_structure", "device")
    _structure: nests.Structure | None
    _leaves: tuple[Tensor, ...]

    def __init__(self, element: Any, device: str) -> None:
        self.device = device
        self._structure, self._leaves = (None, ()) if element is None else nests.flatten(element)

    @operation
    def has_value(self) -> Tensor:
        """A boolean tensor on the same device."""
        flag = np.bool(self._structure is not None)
        return tensor.of(
            (flag if self.device == HOST else devices.named(self.device).xp.asarray(flag),), self.device
        )

    @operation
    def get_value(self) -> Any:
        __tracebackhide__ = True
        if self._structure is None:
            raise empty_optional()
        return nests.unflatten(self._structure, self._leaves)

    def __bool__(self) -> NoReturn:
        raise TypeError("An optional has no truth value. Ask `has_value()`.")

    def __repr__(self) -> str:
        if self._structure is None:
            return f"<empty Optional on {self.device}>"
        return f"Optional({nests.unflatten(self._structure, self._leaves)!r})"


def empty_optional() -> InvalidArgumentError:
    return InvalidArgumentError(
        "The optional is empty and has no value, because its iterator had ended. Ask `has_value()` first."
    )
