"""`jl.conv2d`, in NumPy code that runs eagerly and is traced into alike."""

from __future__ import annotations

from typing import Any

import numpy as np

from jitlens.tensors import eager, operations
from jitlens.tensors.operations import operation
from jitlens.tensors.tensor import Tensor
from jitlens.tracing import boxes, calls, containers
from jitlens.tracing.rules import intrinsic
from jitlens.tracing.tracer import Tracer
from jitlens.tracing.values import evaluate

_FEW_CHANNELS = 4


def _attributes(strides: Any, dilations: Any, padding: Any) -> tuple[Any, ...]:
    if padding not in ("SAME", "VALID"):
        raise ValueError(f"padding is 'SAME' or 'VALID', not {padding!r}.")
    return _pair("strides", strides), _pair("dilations", dilations), padding


def _pair(name: str, given: Any) -> tuple[int, ...]:
    steps = operations.shape_of(given)
    if len(steps) == 4 and steps[0] == steps[3] == 1:
        steps = steps[1:3]
    if len(steps) not in (1, 2) or min(steps) < 1:
        raise ValueError(
            f"{name} is a positive integer, or one for the height and one for the width, not {given!r}."
        )
    return steps * (2 // len(steps))


def _extent(size: Any, taps: Any, stride: int, dilation: int, padding: str) -> Any:
    """The length of an axis of the result, and the zeros to put before and after that of the input."""
    reach = (taps - 1) * dilation + 1
    if padding == "VALID":
        return max((size - reach) // stride + 1, 0), (0, 0)
    length = (size + stride - 1) // stride
    zeros = max((length - 1) * stride + reach - size, 0)
    return length, (zeros // 2, zeros - zeros // 2)


def _convolve(x: Any, filters: Any, strides: Any, dilations: Any, padding: str) -> Any:
    if x.ndim != 4 or filters.ndim != 4 or x.shape[3] != filters.shape[2]:
        raise ValueError(
            "conv2d needs x as [batch, height, width, channels] and filters as [height, width, channels, outputs], "
            f"not shapes {x.shape} and {filters.shape}."
        )
    height, above = _extent(x.shape[1], filters.shape[0], strides[0], dilations[0], padding)
    width, beside = _extent(x.shape[2], filters.shape[1], strides[1], dilations[1], padding)
    padded = x if padding == "VALID" else np.pad(x, ((0, 0), above, beside, (0, 0)))
    batch, outputs, dtype = x.shape[0], filters.shape[3], np.result_type(x, filters)
    if (
        outputs < _FEW_CHANNELS
    ):  # too few to fill a vector, so each gets a plane and vectors run along the rows
        result = np.zeros_like(x, dtype, order="C", shape=(batch, outputs, height, width)).transpose(
            0, 2, 3, 1
        )
    else:
        result = np.zeros_like(x, dtype, order="C", shape=(batch, height, width, outputs))
    for i in range(filters.shape[0]):
        for j in range(filters.shape[1]):
            window = padded[:, i * dilations[0] :: strides[0], j * dilations[1] :: strides[1]]
            result += window[:, :height, :width] @ filters[i, j]
    return result


_CONV2D = eager.Operation("conv2d", lambda device: _convolve)


@operation
def conv2d(x: Any, filters: Any, strides: Any = 1, dilations: Any = 1, padding: str = "VALID") -> Any:
    """Correlate images [batch, height, width, channels] with filters [height, width, channels, outputs].

    `padding` is "VALID" or "SAME". Tensors give a tensor, and NumPy arrays an array.
    """
    operands = [v if hasattr(v, "dtype") else operations.numeric(v) for v in (x, filters)]
    result = eager.run(_CONV2D, (*operands, *_attributes(strides, dilations, padding)), {})
    return result if isinstance(x, Tensor) or isinstance(filters, Tensor) else np.array(result)


@intrinsic(conv2d)
def _rule(
    t: Tracer, x: Any, filters: Any, strides: Any = 1, dilations: Any = 1, padding: Any = "VALID"
) -> Any:
    attributes = evaluate(_attributes, *t.constant((strides, dilations, padding), "an option of conv2d"))

    def convolve(*operands: Any) -> Any:
        return calls.call_own(t, _convolve, (*(containers.as_array(t, v) for v in operands), *attributes), {})

    return boxes.over(t, convolve, x, filters) if boxes.any_in(t, (x, filters)) else convolve(x, filters)
