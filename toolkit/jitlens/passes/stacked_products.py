"""Compute a loop's products of one matrix with many vectors as a few matrix products, which read it far less often."""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial

import numpy as np

from jitlens.ir import access, dependence, rewrite
from jitlens.ir.access import Counter, Index
from jitlens.ir.alias import Aliases, written_by
from jitlens.ir.builder import bind, current
from jitlens.ir.graph import FOR, Graph, Op, Value, copy_op, leaves_early
from jitlens.ir.sizes import Poly, at_most, poly, product
from jitlens.ops import effects, elementwise, memory, numbers, reductions, views
from jitlens.passes import stretches
from jitlens.passes.log import PassRecord

_TRIPS = 48  # whose vectors are stacked
_LARGE, _SIDE = 16384, 32  # elements of a matrix that leaves the first-level cache, and its least side
_ERRORS = ("divide", "invalid", "over", "under")


@dataclass
class _Product:
    """`vector @ matrix[:, first:stop]`, where the vector, `first` and `stop` move evenly with the loop's index."""

    op: Op
    vector: tuple[Value, Index]
    matrix: tuple[Value, Index]  # for a `first` of zero
    term: Counter
    column: Counter
    first: Poly
    stop: Poly


def run(graph: Graph, log: PassRecord) -> None:
    loops = [op for op in graph.walk() if op.kind is FOR and any(map(_is_large_product, op.body.ops))]
    if any(op.kind is effects.ERRSTATE for op in graph.walk() if loops):
        return
    for loop in reversed(loops):
        if products := _products(loop, Aliases(graph)):
            for found in products:
                log.rewrite(found.op, f"the products of {_TRIPS} trips are one matrix product")
            rewrite.replace_ops(graph, partial(_in_blocks, loop, products))


def _is_large_product(op: Op) -> bool:
    if op.kind is not reductions.CONTRACT or op.result.ndim != 1 or op.result.dtype.kind != "f":
        return False
    if sorted(map(len, op.attrs["operand_axes"])) != [1, 2] or (1,) not in op.attrs["operand_axes"]:
        return False
    shape = max(op.operands, key=lambda v: v.ndim).shape
    is_matrix = {0, 1} in map(set, op.attrs["operand_axes"]) and not any(at_most(n, _SIDE) for n in shape)
    return is_matrix and access.estimate(product(shape)) >= _LARGE


def _products(loop: Op, aliases: Aliases) -> list[_Product]:
    """The vectors of later trips are read ahead, so those trips have to be sure to come, and not to change them."""
    if poly(loop.operands[2]) != 1 or at_most(stretches.span(loop), _TRIPS // 4) or leaves_early(loop):
        return []
    if any(op.may_raise or op.blocks and leaves_early(op) for op in loop.body.walk()):
        return []
    if any(n in loop.carried for v in loop.carried for n in v.shape):
        return []
    index, inside, written, found = loop.body.params[0], dependence.defined_in(loop), written_by(loop), []
    for op in filter(_is_large_product, loop.body.ops):
        column, term = access.counters(op)[0]
        reads = sorted(access.term_reads(op, (column.poly, term.poly)), key=lambda read: read[0].ndim)
        vector, (base, position) = (access.through_views(*read) for read in reads)
        if any(v in inside or any(aliases.may_alias(v, w) for w in written) for v in (vector[0], base)):
            continue
        moving = [(i.split(index)[0], i.split(column)[0]) for i in position]
        shift = next((a.constant for a, b in moving if b == 1), 0)
        if shift is None or any(a != b * shift for a, b in moving):
            continue
        first, length = poly(index) * shift, poly(column.extent)
        matrix = base, tuple(i.split(index)[1] for i in position)
        sizes = [*vector[1], *matrix[1], length]
        if all(_is_even(size, index, inside) for size in sizes) and inside.isdisjoint(
            poly(term.extent).symbols()
        ):
            if any(index in i.symbols() for i in vector[1]) and reads[0][0].shape[0] != 1:
                found.append(_Product(op, vector, matrix, term, column, first, first + length))
    return found


def _is_even(size: Poly, index: Value, inside: set[Value]) -> bool:
    slope, rest = size.split(index)
    return slope.constant is not None and inside.isdisjoint(rest.symbols())


def _view(base: Value, position: Index, axes: list[tuple[object, Poly, Poly]]) -> Value:
    """The view that has an axis for each symbol of `position`, with a first value and a length."""
    starts, links = list(position), []
    for axis, (symbol, first, _) in enumerate(axes):
        for other, start in enumerate(starts):
            slope, rest = start.split(symbol)
            starts[other] = rest + slope * first
            links += [(axis, other, numbers.dim(slope))] if slope != 0 else []
    return views.view(base, starts, [length for _, _, length in axes], links, readonly=True)


def _in_blocks(loop: Op, products: list[_Product], offered: Op) -> list[Value] | None:
    if offered is not loop:
        return None
    index, (start, stop) = loop.body.params[0], loop.operands[:2]

    def block(low: Value, carried: list[Value]) -> list[Value]:
        high = numbers.minimum(poly(low) + _TRIPS, stop)
        stacked = {found.op: (found, *_stacked(found, index, poly(low), high)) for found in products}

        def trip(position: Value, params: list[Value]) -> list[Value]:
            position.name, mapping = index.name, dict(zip(loop.body.params, [position, *params]))
            for op in loop.body.ops[:-1]:
                if op in stacked:
                    current().location = op.location
                    mapping[op.result] = _row(*stacked[op], poly(position) - low, mapping)
                else:
                    current().block.append(copy_op(op, mapping, {}))
            return [mapping.get(v, v) for v in loop.body.ops[-1].operands]

        return stretches.for_loop(low, numbers.dim(high), 1, carried, loop.carried, trip).results

    return stretches.for_loop(start, stop, _TRIPS, loop.operands[3:], loop.carried, block).results


def _stacked(found: _Product, index: Value, low: Poly, high: Poly) -> tuple[Value, Poly, Value]:
    """The products for these trips, where the first trip's row starts in them, and whether all are finite."""

    def extreme(size: Poly, least: bool) -> Poly:
        slope, rest = size.split(index)
        return rest + slope * (low if least == ((slope.constant or 0) > 0) else high - 1)

    left, terms = extreme(found.first, True), (found.term, poly(0), poly(found.term.extent))
    current().location = found.op.location
    vectors = _view(*found.vector, [(index, low, high - low), terms])
    matrix = _view(*found.matrix, [terms, (found.column, left, extreme(found.stop, False) - left)])
    # This has products that no trip asks for, so it gives no warning. If it had one to give, the trips start over.
    bind(effects.ERRSTATE, ignored=_ERRORS)
    result = reductions.library_product(vectors, matrix, [])
    bind(effects.ERRSTATE, ignored=())
    is_finite = reductions.reduce(np.logical_and, elementwise.apply(np.isfinite, result))
    slope, rest = found.first.split(index)
    return result, rest + slope * low - left, numbers.convert(bool, is_finite)


def _row(
    found: _Product, rows: Value, start: Poly, is_finite: Value, row: Poly, mapping: dict[Value, Value]
) -> Value:
    own = copy_op(found.op, mapping, {})
    shift = sum((c for monomial, c in found.first.terms.items() if monomial), 0)

    def computed() -> list[Value]:
        return current().block.append(own).results

    def looked_up() -> list[Value]:
        view = views.view(rows, [row, start + row * shift], own.result.shape, [(0, 1, 1)])
        return [memory.cast(view, view.dtype)]

    return rewrite.either(is_finite, [own.result.type], looked_up, computed)[0]
