"""Sort only the first or last few elements, where nothing else of a sorted array is read."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from jitlens.ir import layout, rewrite
from jitlens.ir.graph import Graph, Op
from jitlens.ir.sizes import poly
from jitlens.passes.log import PassRecord

_SHORTEST_ROW, _LEAST_GAIN = 64, 8  # a row has to be this many times as long as what is read of it
_CALLS_WITHOUT = 32  # after a call in which most rows had ties


def run(graph: Graph, log: PassRecord) -> None:
    sorts = [op for op in graph.walk() if "sorting" in op.attrs]
    users = rewrite.users_of(graph) if sorts else {}
    for op in sorts:
        axis, remake = op.attrs["sorting"]
        ends = [_end(user, op, axis) for user in users.get(op.results[-1], ())]
        if not ends or None in ends or len({end > 0 for end in ends if end}) > 1:
            continue
        count = max((end for end in ends if end), key=abs, default=0)
        if count:
            op.attrs["function"] = remake(_Partial(op.attrs["name"] == "argsort", count))
            log.rewrite(
                op,
                f"only the {'first' if count > 0 else 'last'} {abs(count)} are read, so only those are sorted",
            )


def _end(user: Op, sort: Op, axis: int) -> int | None:
    """How far a view reaches from the start of the axis, or as a negative number from its end."""
    if not user.results or not layout.is_view(user.result):
        return None
    source, starts, links = layout.view_parts(user)
    low = high = poly(starts[axis])
    for own, linked, step in links:
        if linked == axis:
            if (reach := ((poly(user.result.shape[own]) - 1) * step).constant) is None:
                return None
            low, high = low + min(reach, 0), high + max(reach, 0)
    reaches = [(high + 1).constant, (low - source.shape[axis]).constant]
    return min((reach for reach in reaches if reach is not None), key=abs, default=None)


class _Partial:
    """Given NumPy's routine, stands in for it. Only `count` elements at one end of each row are filled in.

    The order of equal elements is NumPy's own business, so a row with a tie or a NaN among them is sorted whole.
    """

    def __init__(self, gives_indices: bool, count: int) -> None:
        self.gives_indices, self.count, self._pause = gives_indices, count, 0

    def __call__(self, whole: Callable[..., Any], array: np.ndarray, axis: int = -1, **options: Any) -> Any:
        count, length = abs(self.count), array.shape[axis]
        if (
            length < max(_SHORTEST_ROW, _LEAST_GAIN * count)
            or array.size < 64 * _SHORTEST_ROW
            or self._pause > 0
        ):
            self._pause -= 1
            return whole(array, axis, **options)
        rows = np.moveaxis(array, axis, -1)
        if self.count > 0:
            kth, candidates, wanted = count, slice(count + 1), slice(count)
        else:
            kth, candidates, wanted = length - count - 1, slice(-count - 1, None), slice(-count, None)
        chosen = np.argpartition(rows, kth)[..., candidates]
        chosen = np.take_along_axis(chosen, np.argsort(np.take_along_axis(rows, chosen, -1)), -1)
        values = np.take_along_axis(rows, chosen, -1)
        result = np.zeros(array.shape, np.intp if self.gives_indices else array.dtype)
        filled = np.moveaxis(result, axis, -1)
        filled[..., wanted] = (chosen if self.gives_indices else values)[..., wanted]
        if (unclear := ~(values[..., 1:] > values[..., :-1]).all(-1)).any():
            filled[unclear] = whole(rows[unclear], -1, **options)
            self._pause = _CALLS_WITHOUT * (unclear.mean() > 0.5)
        return result
