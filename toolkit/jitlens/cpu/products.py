"""Prints a matrix product, or a stack of them.

Real ones run on our own threads, because BLAS would take a stack one matrix at a time, and its threads go on spinning
afterwards on the cores that the next kernel needs. A *tile* of the result stays in registers while a stretch of the
inner axis goes by. The order of each sum depends only on the sizes.
"""

from __future__ import annotations

import math
from functools import partial
from typing import NamedTuple

import numpy as np

from jitlens.cpu import elements, instructions, kernels, machine
from jitlens.cpu.llvm import Function, Int, Reg, reg, vector
from jitlens.cpu.pool import KERNEL_PARAMS
from jitlens.cpu.state import State
from jitlens.ir import access, layout
from jitlens.ir.graph import Op, Value
from jitlens.ir.sizes import ZERO, Poly, at_most, poly, product
from jitlens.loops import schedule

_RELEASES_GIL = 1 << 20  # multiplications
# The multiplications in one product from which BLAS is quicker, by the number of vector registers. It does only half
# of a symmetric one, and is never quicker for one with a side that is thin.
_BLAS_FROM, _SYMMETRIC_FROM, _THIN = {16: 1 << 28, 32: 1 << 24}, 1 << 22, 48
_DEPTH, _SHALLOW = 256, 16  # the length of a stretch, and that for a few rows, which stream the right operand
_PANEL_BYTES, _NEAR_BYTES, _STREAM_BYTES = 1 << 18, 1 << 15, 1 << 12
_FEW_ROWS = 16
_TILES = {
    16: ((6, 2), (4, 3), (5, 2), (4, 2), (8, 1)),
    32: ((6, 4), (8, 3), (4, 4), (8, 2), (8, 1)),
}  # rows, vectors


def print_product(state: State, op: Op) -> None:
    f, (a, b), out = state.f, op.operands, op.result
    state.allocate(out, op)
    work, each = (product(out.shape[first:]) * a.shape[-1] for first in (0, -2))
    with f.when(f.compare("sgt", state.size(work), _RELEASES_GIL)):
        state.release_gil()
    is_symmetric = access.base_of(a) is access.base_of(b) and _steps(a, out)[-2:] == _steps(b, out)[:-3:-1]
    limit = _SYMMETRIC_FROM if is_symmetric else _BLAS_FROM[machine.host().registers]
    is_thin = any(at_most(side, _THIN) for side in (*a.shape[-2:], b.shape[-1]))
    if layout.strides(a)[-1] != out.dtype.itemsize:
        limit //= 4
    if not op.attrs.get("simd") or at_most(limit, each) and not is_thin:
        _call_blas(state, op)
    elif is_thin or at_most(each, limit):
        _Product(state, op).launch()
    else:
        is_small = f.compare("slt", state.size(each), limit)
        f.either(is_small, _Product(state, op).launch, partial(_call_blas, state, op))
    state.spend(f.div(state.size(work), 4))


def _steps(value: Value, out: Value) -> list[Poly]:
    """The strides by axis of the result, with none where a stack is broadcast."""
    own = [ZERO if n == 1 else stride for n, stride in zip(value.shape[:-2], layout.strides(value))]
    return [*[ZERO] * (out.ndim - value.ndim), *own, *layout.strides(value)[-2:]]


def _call_blas(state: State, op: Op) -> None:
    f, (a, b), out = state.f, op.operands, op.result
    batch, steps = out.ndim - 2, [[state.size(step) for step in _steps(v, out)] for v in (a, b, out)]

    def products(axis: int, pointers: list[Reg]) -> None:
        if axis < batch - 1:
            with f.count(0, state.size(out.shape[axis])) as at:
                products(axis + 1, [f.offset(p, f.mul(at, own[axis])) for p, own in zip(pointers, steps)])
            return
        sizes = [state.size(n) for n in (out.shape[axis] if batch else 1, *a.shape[-2:], b.shape[-1])]
        strides = [own[axis] if batch else 0 for own in steps] + [step for own in steps for step in own[-2:]]
        elements.call_numpy_loop(f, np.matmul, [out.dtype] * 3, pointers, sizes, strides)

    products(0, [state.data(v) for v in (a, b, out)])


class _Strip(NamedTuple):
    """What the tiles of some rows share, for one stretch of the inner axis."""

    sources: list[Reg]
    source_step: Int
    targets: list[Reg]
    top: Reg  # of the stretch in the right operand
    left: Int  # the block's first column
    depth: Int
    adds: Reg | None  # whether an earlier stretch has left its sums


class _Product:
    """The job's rows are strips of tiles: by matrix, then by block of columns, then from top to bottom."""

    def __init__(self, host: State, op: Op) -> None:
        self.host, self.op, self.dtype, self.item = host, op, op.result.dtype, op.result.dtype.itemsize
        (a, b), self.lanes = op.operands, machine.host().vector_bytes // self.item
        self.shape = [poly(n) for n in (*a.shape[-2:], b.shape[-1])]
        m, k, n = (max(access.estimate(size), 1) for size in self.shape)
        self.height, vectors = min(_TILES[machine.host().registers], key=lambda tile: self._time(m, n, *tile))
        self.width = vectors * self.lanes
        is_dense, is_near = _steps(b, op.result)[-1] == self.item, k * n * self.item <= _NEAR_BYTES
        # Otherwise a block of the right operand is first copied into panels, each as wide as a tile.
        self.in_place = (
            is_dense and self.shape[2].constant is not None and (is_near or m <= _FEW_ROWS or n <= self.width)
        )
        streams = self.in_place and not is_near and n > 4 * self.width
        even = math.ceil(k / math.ceil(k / _DEPTH) / 4) * 4 if self.shape[1].constant else _DEPTH
        self.depth = _SHALLOW if streams else even
        self.most_panels = max(
            (_STREAM_BYTES if streams else _PANEL_BYTES // self.depth) // self.item // self.width, 1
        )
        self.threads = host.threads if op.attrs.get("threads") else 1
        if streams:
            self.most_panels = min(self.most_panels, -(-n // self.width // self.threads))

    def _time(self, m: int, n: int, height: int, vectors: int) -> float:
        """In half cycles for each step along the inner axis. Eight sums hide the wait for a multiply-add."""
        whole, rest = divmod(math.ceil(n / self.lanes), vectors)
        return math.ceil(m / height) * sum(
            count * (max(height * v, 8) + (height + v) / 8)
            for count, v in ((whole, vectors), (rest > 0, rest))
        )

    def launch(self) -> None:
        host, f, out = self.host, self.host.f, self.op.result
        m, _, n = map(host.size, self.shape)
        panels, strips = f.ceil_div(n, self.width), f.ceil_div(m, self.height)
        blocks = f.max(f.ceil_div(panels, self.most_panels), 1)
        columns = f.mul(f.ceil_div(panels, blocks), self.width)
        rows = f.mul(f.mul(host.size(product(out.shape[:-2])), blocks), strips)
        room = 0 if self.in_place else f.mul(columns, self.depth * self.item)
        block = scratch = None
        if not isinstance(room, int) or room > _NEAR_BYTES:
            block, scratch = host.allocate_bytes(f.mul(room, self.threads), self.op)
        code, args = self._function(blocks, strips, columns, room, scratch)
        cost = host.size(schedule.product_cost(self.op))
        threads = f.min(kernels.threads_for(f, cost, schedule.THREADS_PAY, self.threads), rows)
        # Each chunk copies the right operand anew, so they are few.
        chunks = f.max(
            f.min(f.div(rows, 32), f.min(f.div(cost, 16 * schedule.THREADS_PAY), f.mul(threads, 8))), threads
        )
        with f.when(f.compare("sgt", rows, 0)):
            helps = f.compare("sgt", chunks, threads)
            chunks = f.mul(f.div(chunks, threads), threads)
            f.call("void", "jl_run", code, args, rows, rows, 1, chunks, threads, helps)
        host.uses_threads |= self.threads > 1
        if block:
            host.count_use(block, -1)

    def _function(
        self, blocks: Int, strips: Int, columns: Int, room: Int, scratch: Reg | None
    ) -> tuple[Reg, Reg]:
        host, module, out = self.host, self.host.f.module, self.op.result
        self.f = f = module.function(f"product{len(module.functions)}", "void", KERNEL_PARAMS, "internal")
        module.observer.source(f, self.op)
        captures, (_, low, high, _, thread) = kernels.Captures(f), f.params
        of, arrays = captures.of, (*self.op.operands, out)
        self.m, self.k, self.n = (of(host.size(size)) for size in self.shape)
        steps = [[of(host.size(step)) for step in _steps(v, out)] for v in arrays]
        self.a_steps, self.b_steps, self.c_steps = (own[-2:] for own in steps)
        if scratch is None and isinstance(room, int):
            self.panels = f.stack(room, 64)
        else:
            self.panels = f.offset(of(scratch), f.mul(thread, of(room)))
        cursor = f.variable("i64", low)
        with f.forever() as done:
            f.leave_if(f.compare("sge", at := cursor.get(), high), done)
            rest, first = _divide(f, at, of(strips))
            last = f.min(f.add(first, f.sub(high, at)), of(strips))
            cursor.set(f.add(at, f.sub(last, first)))
            rest, block = _divide(f, rest, of(blocks))
            starts = [of(host.data(v)) for v in arrays]
            for axis in reversed(range(out.ndim - 2)):
                rest, index = _divide(f, rest, of(host.size(out.shape[axis]))) if axis else (0, rest)
                starts = [f.offset(start, f.mul(index, own[axis])) for start, own in zip(starts, steps)]
            left = f.mul(block, of(columns))
            span = f.mul(first, self.height), f.min(f.mul(last, self.height), self.m)
            self._block(starts, span, (left, f.min(f.add(left, of(columns)), self.n)))
        f.ret()
        return Reg("ptr", f"@{module.merged(f).name}"), host.f.words(captures.values, 64)

    def _block(self, starts: list[Reg], rows: tuple[Int, Int], columns: tuple[Int, Int]) -> None:
        f, (a, b, c), (left, right), width = self.f, starts, columns, self.width
        whole = f.add(left, f.mul(f.div(f.max(f.sub(right, left), 0), width), width))
        is_short = isinstance(self.k, int) and self.k <= self.depth

        def each_panel(body: partial[None]) -> None:
            if not isinstance(self.n, int) or self.n >= width:
                with f.count(left, whole, width) as column:
                    body(column, width)
            if not isinstance(self.n, int) or self.n % width:
                with f.when(f.compare("slt", whole, right)):
                    body(whole, self.n % width if isinstance(self.n, int) else f.sub(right, whole))

        with f.count(0, f.max(self.k, 1), self.depth) as start:
            depth = self.k if is_short else f.min(f.sub(self.k, start), self.depth)
            top, adds = f.offset(b, f.mul(start, self.b_steps[0])), None if is_short else f.nonzero(start)
            if self.b_steps[0] == self.item and not self.in_place:
                each_panel(partial(self._pack_transposed, top, depth, left))
            elif not self.in_place:
                with f.count(0, depth) as step:
                    each_panel(partial(self._pack, top, step, left))
            with f.count(*rows, self.height) as row:
                # Past the last row a tile repeats it, which can raise no flag of its own.
                is_even = isinstance(self.m, int) and self.m % self.height == 0
                height = min(self.height, self.m) if isinstance(self.m, int) else self.height
                at = [
                    f.add(row, k) if is_even else f.min(f.add(row, k), f.sub(self.m, 1))
                    for k in range(height)
                ]
                sources = [
                    f.offset(a, f.add(f.mul(i, self.a_steps[0]), f.mul(start, self.a_steps[1]))) for i in at
                ]
                targets = [f.offset(c, f.mul(i, self.c_steps[0])) for i in at]
                strip = _Strip(*self._gathered(sources, depth), targets, top, left, depth, adds)
                each_panel(partial(self._tile, strip))

    def _gathered(self, sources: list[Reg], depth: Int) -> tuple[list[Reg], Int]:
        """Rows of the left operand and their step. With long strides they would crowd each other out of the cache."""
        f, step, size = self.f, self.a_steps[1], len(sources) * self.item
        if isinstance(step, int) and abs(step) <= 512 or access.estimate(self.shape[2]) < 6 * self.width:
            return sources, step
        near = f.stack(self.depth * size, 64)
        copies = [f.offset(near, k * self.item) for k in range(len(sources))]
        with f.count(0, depth) as at:
            for source, copy in zip(sources, copies):
                f.store(instructions.read(f, self.dtype, source, at=f.mul(at, step)), copy, f.mul(at, size))
        return copies, size

    def _panel(self, left: Int, column: Int) -> Reg:
        return self.f.offset(self.panels, self.f.mul(self.f.sub(column, left), self.depth * self.item))

    def _counts(self, count: Int) -> list[Int]:
        """How many of `count` columns each vector of a tile has. One that is not a constant may be negative."""
        if isinstance(count, int):
            return [min(count - at, self.lanes) for at in range(0, count, self.lanes)]
        return [self.f.sub(count, at) for at in range(0, self.width, self.lanes)]

    def _read(self, start: Reg, step: Int, at: int, count: Int) -> Reg:
        """The vector at column `at`. Lanes past `count` more columns repeat the last one."""
        f, lanes = self.f, self.lanes
        if step == self.item and isinstance(count, int):
            part = instructions.read(f, self.dtype, start, count, at * self.item)
            if count == 1:
                return instructions.splat(f, part, lanes)
            return (
                part
                if count == lanes
                else instructions.shuffle(f, part, None, [min(k, count - 1) for k in range(lanes)])
            )
        offsets = (f.mul(f.add(at, f.min(k, f.sub(count, 1))), step) for k in range(lanes))
        return instructions.assemble(
            f, [instructions.read(f, self.dtype, start, at=offset) for offset in offsets], lanes
        )

    def _pack(self, top: Reg, step: Int, left: Int, column: Int, count: Int) -> None:
        f = self.f
        source = f.offset(top, f.add(f.mul(step, self.b_steps[0]), f.mul(column, self.b_steps[1])))
        target = f.offset(self._panel(left, column), f.mul(step, self.width * self.item))
        for at, own in zip(range(0, self.width, self.lanes), self._counts(count)):
            f.store(self._read(source, self.b_steps[1], at, own), target, at * self.item, self.item)

    def _pack_transposed(self, top: Reg, depth: Int, left: Int, column: Int, count: Int) -> None:
        f, item, together = self.f, self.item, 16 // self.item
        whole, last = f.mul(f.div(depth, together), together), f.add(column, f.sub(count, 1))
        with f.count(0, count if isinstance(count, int) else self.width, self.lanes) as at:
            places = (f.add(column, f.add(at, k)) for k in range(self.lanes))
            rows = [
                f.offset(top, f.mul(j if count == self.width else f.min(j, last), self.b_steps[1]))
                for j in places
            ]
            panel, line = f.offset(self._panel(left, column), f.mul(at, item)), self.width * item
            with f.count(0, whole, together) as step:
                for k, values in enumerate(instructions.columns(f, self.dtype, rows, f.mul(step, item))):
                    f.store(values, panel, f.mul(f.add(step, k), line), item)
            if not isinstance(self.k, int) or self.k % together:
                with f.count(whole, depth) as step:
                    lanes = [instructions.read(f, self.dtype, row, at=f.mul(step, item)) for row in rows]
                    f.store(instructions.assemble(f, lanes, self.lanes), panel, f.mul(step, line), item)

    def _tile(self, strip: _Strip, column: Int, count: Int) -> None:
        sources, source_step, targets, top, left, depth, adds = strip
        f, lanes, item = self.f, self.lanes, self.item
        parts = list(zip(range(0, self.width, lanes), self._counts(count)))
        zero = instructions.constant(self.dtype.type(0), lanes)
        sums = [[f.variable(zero.type, zero) for _ in parts] for _ in sources]
        panel = f.offset(top, f.mul(column, item)) if self.in_place else self._panel(left, column)
        targets = [f.offset(target, f.mul(column, item)) for target in targets]
        with f.count(0, depth) as step:
            line = f.offset(panel, f.mul(step, self.b_steps[0] if self.in_place else self.width * item))
            factors = [self._read(line, item, at, own if self.in_place else lanes) for at, own in parts]
            along = f.mul(step, source_step)
            for source, row in zip(sources, sums):
                scale = instructions.splat(f, instructions.read(f, self.dtype, source, at=along), lanes)
                for factor, total in zip(factors, row):
                    total.set(instructions.apply(f, "fma", self.dtype, scale, factor, total.get()))
        if adds is not None:
            with f.when(adds):
                for target, row in zip(targets, sums):
                    for total, (at, own) in zip(row, parts):
                        total.set(
                            instructions.apply(
                                f, "add", self.dtype, total.get(), self._read(target, item, at, own)
                            )
                        )
        for target, row in zip(targets, sums):
            for total, (at, own) in zip(row, parts):
                self._write(total.get(), f.offset(target, at * item), own)

    def _write(self, value: Reg, target: Reg, count: Int) -> None:
        f, lanes = self.f, self.lanes
        if isinstance(count, int):
            return f.store(instructions.shuffle(f, value, None, range(count)), target, 0, self.item)
        bound = instructions.splat(f, reg(count), lanes)
        mask = f.op(vector("i1", lanes), f"icmp slt {instructions.ramp(lanes)}, {bound.text}")
        f.call("void", f"llvm.masked.store.v{lanes}f{8 * self.item}.p0", value, target, mask)


def _divide(f: Function, a: Int, b: Int) -> tuple[Int, Int]:
    return (quotient := f.div(a, b)), 0 if b == 1 else f.sub(a, f.mul(quotient, b))
