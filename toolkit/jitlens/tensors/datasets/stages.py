"""What each kind of dataset does, as a generator of its elements.

The generators in `TRACED` are also what the tracer makes a native loop of, so they are written in code that it knows.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

import numpy as np

from jitlens.placement.devices import HOST
from jitlens.tensors import nests, tensor
from jitlens.tensors.datasets import prefetching
from jitlens.tensors.datasets.elements import Signature, conformed, number, stack, tensors
from jitlens.tensors.tensor import Tensor

if TYPE_CHECKING:
    from jitlens.tensors.datasets.dataset import Dataset

Elements = Iterator[Any]
PICKING = ("shuffle", "take", "repeat")  # stages that never look at an element


def elements(dataset: Dataset) -> Elements:
    """One pass over a dataset."""
    try:
        return dataset._started.pop()
    except IndexError:
        return STAGES[dataset._stage](*dataset._parts)


def _range(start: int, stop: int, step: int) -> Elements:
    for value in range(start, stop, step):
        yield number(value)


def _map(source: Dataset, function: Callable[..., Any]) -> Elements:
    device = source.device
    for element in elements(source):
        yield tensors(function(*element) if type(element) is tuple else function(element), device)


def _filter(source: Dataset, predicate: Callable[..., Any]) -> Elements:
    for element in elements(source):
        if predicate(*element) if type(element) is tuple else predicate(element):
            yield element


def _take(source: Dataset, count: int) -> Elements:
    if count != 0:
        for element in elements(source):
            yield element
            count -= 1
            if count == 0:
                break


def _repeat(source: Dataset, count: int) -> Elements:
    while count != 0:
        is_empty = True
        for element in elements(source):
            is_empty = False
            yield element
        if is_empty:
            break
        count -= 1


def fold(source: Dataset, initial: Any, function: Callable[[Any, Any], Any]) -> Any:
    structure, leaves = nests.flatten(tensors(initial, source.device))
    for element in elements(source):
        state = function(nests.unflatten(structure, leaves), element)
        leaves = nests.leaves_as(structure, tensors(state, source.device), "The state of `reduce`")
    return nests.unflatten(structure, leaves)


def _from_slices(structure: nests.Structure, *leaves: Tensor) -> Elements:
    for rows in zip(*(leaf._data for leaf in leaves)):
        yield nests.unflatten(structure, [tensor.of((row,)) for row in rows])


def _from_generator(function: Callable[..., Any], signature: Signature | None, *args: Any) -> Elements:
    for value in function(*args):
        yield tensors(value, HOST) if signature is None else conformed(value, signature)


def _zip(structure: nests.Structure, *sources: Dataset) -> Elements:
    for row in zip(*map(elements, sources)):
        yield nests.unflatten(structure, row)


def _batch(source: Dataset, size: int, drop_remainder: bool) -> Elements:
    found = _by_position(source)
    rest = elements(source if found is None else found[0])
    while len(rows := list(itertools.islice(rest, size))) >= (size if drop_remainder else 1):
        if found is None:
            yield stack(rows, source.device)
        else:
            (structure, *leaves), positions = found[1], np.array(rows)
            yield nests.unflatten(structure, [tensor.of((leaf._data[positions],)) for leaf in leaves])


def _by_position(dataset: Dataset) -> tuple[Dataset, tuple[Any, ...]] | None:
    """If it only picks rows of arrays: a twin that gives their positions, and the parts of its `from_slices`."""
    parts = dataset._parts
    if dataset._stage == "from_slices":
        return dataset._changed("positions", (len(parts[1]),)), parts
    if dataset._stage not in PICKING or (found := _by_position(parts[0])) is None:
        return None
    return dataset._changed(dataset._stage, (found[0], *parts[1:])), found[1]


def _shuffle(source: Dataset, size: int, seeds: np.random.SeedSequence, anew: bool) -> Elements:
    random, rest = np.random.default_rng(seeds.spawn(1)[0] if anew else seeds), elements(source)
    waiting = list(itertools.islice(rest, size - 1))
    places = (at for _ in itertools.count() for at in random.integers(size, size=256).tolist())
    for element, at in zip(rest, places):
        waiting.append(element)
        waiting[at], waiting[-1] = waiting[-1], waiting[at]
        yield waiting.pop()
    yield from map(waiting.__getitem__, random.permutation(len(waiting)).tolist())


def _prefetch(source: Dataset, size: int, device: str) -> Elements:
    return prefetching.ahead(elements(source), size, source.device, device)


TRACED: dict[str, Callable[..., Elements]] = {
    "range": _range,
    "map": _map,
    "filter": _filter,
    "take": _take,
    "repeat": _repeat,
}
STAGES: dict[str, Callable[..., Elements]] = {
    **TRACED,
    "from_slices": _from_slices,
    "from_generator": _from_generator,
    "positions": lambda count: iter(range(count)),
    "zip": _zip,
    "batch": _batch,
    "shuffle": _shuffle,
    "prefetch": _prefetch,
}
