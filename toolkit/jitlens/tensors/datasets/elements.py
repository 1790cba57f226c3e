"""What a dataset gives: tensors on its device, alone or in tuples and dicts."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from jitlens import settings
from jitlens.errors import InvalidArgumentError
from jitlens.placement import devices
from jitlens.tensors import nests, operations, tensor
from jitlens.tensors.eager import OPEN_GRAPH
from jitlens.tensors.specs import Spec
from jitlens.tensors.tensor import Tensor

Shape = tuple[int | None, ...]
UNEQUAL_SHAPES = "`batch` needs elements of one shape. Pad or cut them with `map` first."
_new = object.__new__


@dataclass(frozen=True)
class Signature:
    """The dtype and shape of each tensor in an element. None stands for a size that varies, or for any shape."""

    structure: nests.Structure
    leaves: tuple[tuple[np.dtype, Any], ...]

    def __str__(self) -> str:
        types = (f"{dtype}{'[...]' if shape is None else list(shape)}" for dtype, shape in self.leaves)
        return str(nests.unflatten(self.structure, types)).replace("'", "")

    @property
    def is_ranked(self) -> bool:
        return all(shape is not None for _, shape in self.leaves)

    def batched(self, size: int | None) -> Signature:
        return Signature(self.structure, tuple((dtype, (size, *shape)) for dtype, shape in self.leaves))

    def merged(self, other: Signature) -> Signature | None:
        """What covers both, if they differ only in sizes."""
        kinds = [[(dtype, len(shape)) for dtype, shape in one.leaves] for one in (self, other)]
        if self.structure != other.structure or kinds[0] != kinds[1]:
            return None
        pairs = zip(self.leaves, other.leaves)
        leaves = ((dtype, tuple(n if n == m else None for n, m in zip(a, b))) for (dtype, a), (_, b) in pairs)
        return Signature(self.structure, tuple(leaves))

    def leaves_of(self, element: Any) -> tuple[Tensor, ...]:
        """The tensors of an element, which has to fit."""
        leaves = nests.leaves_as(self.structure, element, "The elements of a dataset")
        for leaf, (dtype, shape) in zip(leaves, self.leaves):
            if leaf.dtype != dtype or not _fits(leaf.shape, shape):
                raise InvalidArgumentError(
                    f"An element of a dataset holds {leaf.dtype}{list(leaf.shape)}, where {self} was expected. "
                    "Give all elements one type, or give `from_generator` an `output_signature` that they fit."
                )
        return leaves


def _fits(shape: Shape, wanted: Shape | None) -> bool:
    if wanted is None or shape == wanted:
        return True
    return len(shape) == len(wanted) and all(want in (None, size) for size, want in zip(shape, wanted))


SCALAR = Signature(nests.LEAF, ((np.dtype(np.int64), ()),))


def signature_like(element: Any) -> Signature:
    """For elements of the same dtypes and ranks as this one."""
    structure, leaves = nests.flatten(element)
    return Signature(structure, tuple((leaf.dtype, (None,) * leaf.ndim) for leaf in leaves))


def declared(specs: Any) -> Signature | None:
    """From `jl.Spec`s, or from dtypes, which allow any shape."""
    if specs is None:
        return None
    structure, leaves = nests.flatten(specs)
    return Signature(structure, tuple(map(declared_leaf, leaves)))


def declared_leaf(spec: Any) -> tuple[np.dtype, Shape | None]:
    if isinstance(spec, (str, type, np.dtype)):
        return np.dtype(spec), None
    if not isinstance(spec, Spec):
        raise TypeError(f"An output signature is made of `jl.Spec`s or dtypes, not of {spec!r:.60}.")
    shape = None if spec.shape is None else tuple(n if isinstance(n, int) else None for n in spec.shape)
    return np.dtype(spec.dtype), shape


def number(value: int) -> Tensor:
    made = _new(Tensor)
    made._data, made._device = np.int64(value), devices.HOST
    return made


def tensors(value: Any, device: str) -> Any:
    """`value` as an element. A list becomes one tensor."""
    if type(value) is Tensor and value._device == device:
        return value
    if isinstance(value, (tuple, dict)):
        structure, leaves = nests.flatten(value)
        return nests.unflatten(structure, [tensors(leaf, device) for leaf in leaves])
    return operations.as_operand(value).to(device)


def conformed(value: Any, signature: Signature) -> Any:
    """What a generator has given, as an element of the declared types."""
    leaves = []
    given = nests.leaves_as(signature.structure, value, "The elements of a dataset")
    for leaf, (dtype, _) in zip(given, signature.leaves):
        array = operations.numeric(leaf)
        is_exact = not array.size or np.can_cast(array.dtype, dtype, "same_kind") and dtype.kind in "fc"
        if not is_exact and np.can_cast(array.dtype, np.int64 if dtype.kind in "iu" else dtype, "same_kind"):
            is_exact = np.array_equal(array.astype(dtype), array)
        leaves.append(tensor.on_host(array.astype(dtype, copy=False) if is_exact else array))
    signature.leaves_of(element := nests.unflatten(signature.structure, leaves))
    return element


def stack(rows: Sequence[Any], device: str) -> Any:
    """A batch of elements."""
    structure, first = nests.flatten(rows[0])
    columns: Any = [rows]
    if not all(type(row) is Tensor for row in rows):
        columns = zip(
            first, *(nests.leaves_as(structure, row, "The elements of a batch") for row in rows[1:])
        )
    xp, batch = devices.named(device).xp, []
    for column in columns:
        arrays = [leaf._data for leaf in column]
        if len({array.shape for array in arrays}) > 1:
            raise InvalidArgumentError(UNEQUAL_SHAPES)
        batch.append(tensor.of((np.array(arrays) if xp is np else xp.stack(arrays),), device))
    return nests.unflatten(structure, batch)


def within(device: str, function: Callable[..., Any], *args: Any) -> Any:
    """Call `function` eagerly with `device` preferred, whatever scopes are open."""
    __tracebackhide__ = True
    graph, constraint = OPEN_GRAPH.set(None), settings.COLOCATED.set(None)
    try:
        with settings.options(device=device):
            return function(*args)
    finally:
        settings.COLOCATED.reset(constraint)
        OPEN_GRAPH.reset(graph)


def without_handler() -> np.errstate:
    """Plain warnings in place of a handler of floating-point errors, such as that of the op-by-op executor."""
    modes: Any = {kind: "warn" for kind, mode in np.geterr().items() if mode in ("call", "log")}
    return np.errstate(**modes | {"call": None})
