"""Plans the launches for a scatter, whose indices may name one element many times."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import numpy as np

from jitlens.cuda import instructions, teams
from jitlens.cuda.points import Point, index_type, unravel
from jitlens.cuda.source import THREADS, Context, Plan, Reach, Writer
from jitlens.cuda.stages import Bound, Stage
from jitlens.ir.graph import Op
from jitlens.ir.sizes import Poly
from jitlens.loops import expr, forms, lowering

_WORDS = {4: "unsigned", 8: "unsigned long long"}


def plan(op: Op, context: Context, bound: Bound, distinct: bool = False) -> Plan:
    """`distinct` says that the indices are known to differ."""
    [nest], _ = lowering.nests_of(op)
    stage, result = Stage([nest], [bound(loop.extent) for loop in nest.loops]), Plan()
    stage.collapse()
    value, scatter, count, base = nest.value, nest.scatter, stage.extent(stage.axes), nest.target.base
    assert value is not None and scatter is not None

    @contextmanager
    def kernel(summary: str) -> Iterator[tuple[Point, str, str]]:
        """Gives the point, its number, and the offset that its indices add."""
        f, most = Writer(nest.op, context), stage.bound(stage.axes)
        at = f.define(index_type(most), "at", teams.thread_number(most))
        f.line(f"if ({at} >= {f.size(count)}) return;")
        point = Point(f, unravel(f, stage, stage.axes, at))
        yield point, at, point.number(scatter, nest)[0]
        result.kernels.append(f.finish(summary, count, THREADS))

    if nest.ufunc is not None:
        with kernel("a scatter that combines atomically") as (point, _, offset):
            for part, (name, dtype) in enumerate(
                zip(point.number(value, nest), expr.part_dtypes(value.dtype))
            ):
                pointer = point.pointer(nest, nest.target, offset, part * dtype.itemsize, writes=True)
                _combine_atomically(
                    point.f, point.f.define("auto", "target", pointer), name, dtype, nest.ufunc
                )
        return result
    varies = any(e.op in ("load", "position") for e in expr.in_order(expr.parts(value)))
    if distinct or count == 1 or not varies:
        with kernel("a scatter") as (point, _, offset):
            point.store(nest, point.number(value, nest), offset)
        return result

    def claim(point: Point, offset: str, writes: bool = True) -> str:
        """The word in which the points that name an element settle which of them is the last."""
        element = f"({point.offset(nest, nest.target)} + {offset} + {point.f.size(below)}) / {itemsize}"
        return f"({'const ' * (not writes)}unsigned long long*){point.f.array(op, writes)} + {element}"

    itemsize = base.dtype.itemsize
    below, result.temporaries[op] = (
        Poly.symbol(Reach(base, True)) * itemsize,
        Poly.symbol(Reach(base, False)) * 8,
    )
    with kernel("a scatter, first step: clear the claims on its elements") as (point, _, offset):
        point.f.line(f"*({claim(point, offset)}) = 0;", nest.op)
    with kernel("a scatter, second step: the last index that names an element claims it") as (
        point,
        at,
        offset,
    ):
        point.f.line(f"atomicMax({claim(point, offset)}, (unsigned long long){at});", nest.op)
    with kernel("a scatter, third step: the winners write") as (point, at, offset):
        point.f.line(f"if (*({claim(point, offset, writes=False)}) != {at}) return;")
        point.store(nest, point.number(value, nest), offset)
    return result


def _combine_atomically(f: Writer, target: str, value: str, dtype: np.dtype, ufunc: np.ufunc) -> None:
    if ufunc is np.add and dtype.itemsize >= 4:
        type = instructions.type_of(dtype) if dtype.kind == "f" else _WORDS[dtype.itemsize]
        add = f"atomicAdd(({type}*){target}, ({type}){value});"
        if dtype != np.float32:
            return f.line(add, f.op)
        # That instruction flushes subnormal numbers to zero, which cannot matter beside a term of this size.
        f.line(f"if (fabsf({value}) >= 0x1p-100f) {add}", f.op)
        with f.block("else"):
            return _compare_and_swap(f, target, value, dtype, ufunc)
    with f.block(""):
        _compare_and_swap(f, target, value, dtype, ufunc)


def _compare_and_swap(f: Writer, target: str, value: str, dtype: np.dtype, ufunc: np.ufunc) -> None:
    """An element of fewer than four bytes is swapped with the word around it."""
    word, small = _WORDS[max(dtype.itemsize, 4)], dtype.itemsize < 4
    f.line(f"const int skipped = {f'(unsigned long long){target} % 4' if small else 0};")
    f.line(f"{word}* const word = ({word}*)({target} - skipped);")
    with f.block(f"for ({word} old = *word, seen;; old = seen)"):
        point = Point(f)
        current = f.define(
            instructions.type_of(dtype), "t", instructions.from_bits("old >> 8 * skipped", dtype)
        )
        operands: Sequence[expr.Number] = [point.given([name], dtype) for name in (current, value)]
        new = f"({word}){instructions.to_bits(point.number(forms.combine(ufunc, *operands))[0], dtype)}"
        if small:
            new = f"old ^ ((old >> 8 * skipped ^ {new}) & {hex(256**dtype.itemsize - 1)}u) << 8 * skipped"
        new = f.define(word, "wanted", new)
        f.line(f"if ({new} == old || (seen = atomicCAS(word, old, {new})) == old) break;", f.op)
