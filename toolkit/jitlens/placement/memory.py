"""The copies of one stretch of memory on several devices, and which of them are up to date.

A copy has the strides of the original, so a view is the same window on either, and code for a layout fits both.
"""

from __future__ import annotations

import math
import threading
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from jitlens import counters
from jitlens.placement.devices import HOST, named

_BYTE = np.dtype(np.uint8)
_ALIGNMENT = 16


def transfer(array: Any, source: str, target: str, out: Any = None) -> Any:
    """Copy an array from one device to another, and count that."""
    if counters.OPEN.get():
        counters.count("transfer/count")
        counters.count("transfer/bytes", array.nbytes)
    if target == HOST:
        return named(source).download(array, out)
    return named(target).upload(array if source == HOST else named(source).download(array), out)


class Window(NamedTuple):
    """Where the elements of an array lie."""

    start: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    dtype: np.dtype

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize

    def extent(self) -> tuple[int, int]:
        """The first byte, and the one after the last."""
        if 0 in self.shape:
            return self.start, self.start
        low, high = self.start, self.start + self.dtype.itemsize
        for length, stride in zip(self.shape, self.strides):
            low, high = (
                (low, high + (length - 1) * stride) if stride > 0 else (low + (length - 1) * stride, high)
            )
        return low, high

    def is_dense(self) -> bool:
        step = self.dtype.itemsize
        for stride, length in sorted(zip(self.strides, self.shape)):
            if length != 1 and stride != step:
                return False
            step *= length
        return True


def window_of(array: Any, device: str) -> Window:
    return Window(named(device).address(array), array.shape, array.strides, array.dtype)


def _is_writable(array: Any) -> bool:
    return getattr(array.flags, "writeable", True)  # CuPy has no such flag


class Storage:
    """Arrays that overlap, or just one. `copies` has them for each device, the one where they began first."""

    __slots__ = ("copies", "home", "lock", "valid")

    def __init__(self, parts: list[Any], device: str) -> None:
        self.copies, self.valid, self.lock = {device: parts}, [device], threading.Lock()
        self.home: str | None = None  # where the caller holds it, if it is an input

    def on(self, device: str) -> list[Any]:
        """The arrays in the memory of `device`, whether or not they are up to date."""
        with self.lock:
            return self.copies.get(device) or self._make_room(device)

    def fetch(self, device: str) -> int:
        """Bring the copy on `device` up to date. Gives the number of bytes that this took."""
        with self.lock:
            if device in self.valid:
                return 0
            source = self.source
            first, *others = self.copies[source]
            if device not in self.copies and not others and first.flags.c_contiguous:
                self.copies[device], size = [transfer(first, source, device)], first.nbytes
            else:
                pairs = self._to_copy(source, device, self.copies.get(device) or self._make_room(device))
                size = sum(transfer(array, source, device, out).nbytes for array, out in pairs)
            self.valid = [*self.valid, device]
            return size

    @property
    def source(self) -> str:
        """Where to copy from."""
        return HOST if HOST in self.valid else self.valid[0]

    def _make_room(self, device: str) -> list[Any]:
        origin, parts = next(iter(self.copies.items()))
        self.copies[device] = _allocate([window_of(part, origin) for part in parts], device)
        return self.copies[device]

    def _to_copy(self, source: str, target: str, targets: list[Any]) -> list[tuple[Any, Any]]:
        pairs = list(zip(self.copies[source], targets))
        if target == next(iter(self.copies)):  # the gaps between its elements may be somebody else's
            pairs = [pair for pair in pairs if _is_writable(pair[1])]
        if not pairs or len(pairs) == 1 and pairs[0][1].flags.c_contiguous:
            return pairs
        windows = [window_of(array, source) for array, _ in pairs]
        if (whole := _covering(windows)) is not None:
            return [pairs[whole]]
        low, high = _span(windows)
        if target == next(iter(self.copies)) or high - low >= sum(window.nbytes for window in windows):
            return pairs
        ends = zip((source, target), pairs[0])  # elements repeat, as after broadcasting
        first, second = (
            named(d).view(a, low - windows[0].start, (high - low,), (1,), _BYTE) for d, a in ends
        )
        return [(first, second)]


def _span(windows: Sequence[Window]) -> tuple[int, int]:
    lows, highs = zip(*(window.extent() for window in windows))
    return min(lows), max(highs)


def _covering(windows: Sequence[Window]) -> int | None:
    span = _span(windows)
    return next((at for at, w in enumerate(windows) if w.is_dense() and w.extent() == span), None)


def _allocate(windows: list[Window], name: str) -> list[Any]:
    device, first = named(name), windows[0]
    if 0 in first.shape:
        return [device.xp.empty(first.shape, first.dtype)]
    whole = 0 if len(windows) == 1 and first.is_dense() else _covering(windows)
    if whole is None:
        low, high = _span(windows)
        low -= low % _ALIGNMENT
        owner = device.empty((high - low,), _BYTE, (1,))
    else:
        low, shape, strides, dtype = windows[whole]
        owner = device.empty(shape, dtype, strides)
    return [
        owner if at == whole else device.view(owner, w.start - low, w.shape, w.strides, w.dtype)
        for at, w in enumerate(windows)
    ]


class Shared:
    """An array of a placed region: one part of a storage, or a window on that part."""

    __slots__ = ("part", "storage", "views", "window")

    def __init__(self, storage: Storage, part: int = 0, window: Window | None = None) -> None:
        self.storage, self.part, self.window = storage, part, window
        self.views: dict[str, Any] = {}

    def on(self, device: str) -> Any:
        """The array in the memory of `device`, whether or not it is up to date."""
        array = (self.storage.copies.get(device) or self.storage.on(device))[self.part]
        if self.window is None:
            return array
        if device not in self.views:
            self.views[device] = named(device).view(array, *self.window)
        return self.views[device]

    def holding(self, view: Any, device: str) -> Shared | None:
        """A view of this array, as a window on the same part, if it has elements there."""
        part = window_of(self.storage.copies[device][self.part], device)
        return _within(window_of(view, device), [(self.storage, self.part, part, True)])


def adopt(arrays: Sequence[Any], device: str, known: Sequence[Shared] = ()) -> list[Shared]:
    """Arrays in the memory of `device`, which may overlap each other, or be or lie in `known` ones."""
    if len(arrays) == 1 and not known:
        return [Shared(Storage([arrays[0]], device))]
    found = {id(shared.on(device)): shared for shared in known}
    new = list({id(array): array for array in arrays if id(array) not in found}.values())
    if len(new) + len(known) == 1 or all(array.base is None for array in new) and not known:
        found.update({id(array): Shared(Storage([array], device)) for array in new})
    elif new:
        parts = [
            (storage, at, window_of(part, device), _is_writable(storage.copies[storage.home or device][at]))
            for storage in dict.fromkeys(shared.storage for shared in known)
            for at, part in enumerate(storage.copies[device])
        ]
        alone = []
        for array in new:
            if (shared := _within(window := window_of(array, device), parts)) is None:
                alone.append((window.extent(), array))
            else:
                found[id(array)] = shared
        for group in _overlapping(alone):
            storage = Storage(sorted(group, key=lambda array: array.base is not None), device)
            found.update({id(array): Shared(storage, at) for at, array in enumerate(storage.copies[device])})
    return [found[id(array)] for array in arrays]


def _within(window: Window, parts: list[tuple[Storage, int, Window, bool]]) -> Shared | None:
    low, high = window.extent()
    for storage, at, part, _ in sorted(parts, key=lambda entry: not entry[3]):
        first, end = part.extent()
        if first <= low < high <= end:
            return Shared(storage, at, window._replace(start=window.start - part.start))
    return None


def _overlapping(arrays: list[tuple[tuple[int, int], Any]]) -> list[list[Any]]:
    groups: list[list[Any]] = []
    end = 0
    for (low, high), array in sorted(arrays, key=lambda entry: entry[0]):
        if low == high:
            groups.insert(0, [array])
        elif low < end:
            groups[-1].append(array)
        else:
            groups.append([array])
        end = max(end, high) if low < high else end
    return groups
