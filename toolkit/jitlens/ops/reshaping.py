"""`reshape`, which is a view where NumPy's is one and a copy where NumPy's is one."""

from __future__ import annotations

from collections.abc import Sequence

from jitlens.errors import WouldRaise
from jitlens.ir import layout
from jitlens.ir.graph import Dim, Value
from jitlens.ir.sizes import Poly, poly, product
from jitlens.ops import effects, numbers, reductions, views


def _complete(source: Value, shape: Sequence[Dim]) -> list[Dim]:
    """Work out the length given as -1, and check that the sizes agree."""
    known = [n for n in shape if not (isinstance(n, int) and n < 0)]
    if len(shape) - len(known) > 1:
        raise WouldRaise("only one dimension can be unknown")
    total, rest = product(source.shape), product(known)

    def mismatch(size: int, *sizes: int) -> ValueError:
        return ValueError(f"cannot reshape array of size {size} into shape {str(sizes).replace(' ', '')}")

    details = numbers.dim(total), *shape
    for size in known:
        effects.check(numbers.apply("ge", size, 0), mismatch, *details)
    if len(known) < len(shape):
        effects.check(numbers.apply("gt", numbers.dim(rest), 0), mismatch, *details)
        missing = numbers.dim(_quotient(source.shape, known))
        shape = [missing if isinstance(n, int) and n < 0 else n for n in shape]
    effects.check(numbers.apply("eq", numbers.dim(product(shape)), details[0]), mismatch, *details)
    return list(shape)


def _quotient(sizes: Sequence[Dim], divisors: Sequence[Dim]) -> Poly:
    above, below = [poly(n) for n in sizes], []
    for divisor in map(poly, divisors):
        above.remove(divisor) if divisor in above else below.append(divisor)
    return numbers.floor_divide(product(above), product(below))


def flatten(source: Value) -> Value:
    """The elements in C order, to be read only: this may or may not be a view."""
    if source.ndim == 1:
        return source
    return views.reshape_contiguous(reductions.contiguous(source), [numbers.dim(product(source.shape))])


def reshape(source: Value, shape: Sequence[Dim]) -> Value:
    shape = _complete(source, shape)
    if (split := views.split_axes(source, shape)) is not None:
        return split
    if layout.is_c_contiguous(source.array):
        return views.reshape_contiguous(source, shape)
    if _must_copy(source, shape):
        return views.reshape_contiguous(reductions.contiguous(source), shape)
    return views.ask_numpy("reshape", lambda a, *sizes: a.reshape(sizes), source, shape, range(len(shape)))


def _must_copy(source: Value, shape: Sequence[Dim]) -> bool:
    model = views.known_layout(source)
    if model is None or not all(isinstance(n, int) for n in shape):
        return False
    try:
        model.reshape([int(n) for n in shape if isinstance(n, int)], copy=False)
    except ValueError:
        return True
    return False
