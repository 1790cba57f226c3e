"""A thread that produces elements, and copies them to a device, while the consumer works."""

from __future__ import annotations

import queue
import threading
from collections.abc import Callable, Iterator
from contextvars import Context, copy_context
from functools import partial
from typing import Any, NoReturn

from jitlens import settings
from jitlens.counters import count
from jitlens.placement.devices import HOST, named
from jitlens.tensors import nests, tensor
from jitlens.tensors.datasets.elements import tensors, within, without_handler

_PATIENCE = 0.05  # seconds that an abandoned iterator waits for its thread, which may be in the user's code
_LOOK_EVERY = (
    0.5  # seconds between two looks at whether the thread still exists, which after a fork it does not
)
Delivery = Callable[[], Any]


def ahead(elements: Iterator[Any], size: int, source: str, target: str) -> Iterator[Any]:
    """The same elements on `target`, of which up to `size` are made before they are asked for.

    The thread starts with the first element. It knows nothing of this generator, so dropping that ends it.
    """
    producer = _Producer(elements, size, source, target)
    del elements  # they have to end in the thread that runs them
    thread = threading.Thread(
        target=_context().run, args=[producer.run], name="jitlens-prefetch", daemon=True
    )
    thread.start()
    try:
        while (delivery := producer.take(thread)) is not None:
            yield delivery()
    finally:
        producer.stop()
        if thread is not threading.current_thread():  # the garbage collector may get here in any thread
            thread.join(_PATIENCE)


def _context() -> Context:
    """The caller's, without its Trace and its handler of floating-point errors. Either may hold the iterator."""
    with settings.watching(None, {}), without_handler():
        return copy_context()


class _Producer:
    def __init__(self, elements: Iterator[Any], size: int, source: str, target: str) -> None:
        self._elements, self._free, self._source, self._target = elements, size, source, target
        self._ready: queue.SimpleQueue[Delivery | None] = queue.SimpleQueue()
        # Unlike a semaphore, this queue may be used by a finalizer that interrupts one of its own methods.
        self._taken: queue.SimpleQueue[None] = queue.SimpleQueue()
        self._is_wanted = True

    def run(self) -> None:
        try:
            within(self._source, self._produce)
            self._ready.put(None)
        except BaseException as error:
            self._ready.put(partial(_raise, error))
        finally:
            self._elements = iter(())

    def _produce(self) -> None:
        for element in self._elements:
            self._ready.put(_sent(element, self._source, self._target))
            if self._free > 1:
                self._free -= 1
            else:
                self._taken.get()
            if not self._is_wanted:
                break

    def take(self, thread: threading.Thread) -> Delivery | None:
        while True:
            try:
                delivery = self._ready.get(timeout=_LOOK_EVERY)
            except queue.Empty:
                if thread.is_alive() or not self._ready.empty():
                    continue
                raise RuntimeError(
                    "An iterator that prefetches does not survive a fork. Make a new one."
                ) from None
            self._taken.put(None)
            return delivery

    def stop(self) -> None:
        self._is_wanted = False
        self._taken.put(None)


def _raise(error: BaseException) -> NoReturn:
    __tracebackhide__ = True
    raise error


def _sent(element: Any, source: str, target: str) -> Delivery:
    if target in (source, HOST):
        moved = tensors(element, target)
        return lambda: moved
    structure, leaves = nests.flatten(element)
    copies = []
    for array in (leaf.__array__() for leaf in leaves):
        count("transfer/count")
        count("transfer/bytes", array.nbytes)
        copies.append(named(target).upload_ahead(array))
    return lambda: nests.unflatten(structure, [tensor.of((copy(),), target) for copy in copies])
