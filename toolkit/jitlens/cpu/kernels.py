"""Prints a kernel and its launch: small ones in line, others as a function that runs one block of rows."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from jitlens.cpu.llvm import FALSE, Function, Int, Reg
from jitlens.cpu.nests import TILE, NestPrinter, is_transposing
from jitlens.cpu.pool import KERNEL_PARAMS
from jitlens.cpu.sweeps import Span
from jitlens.ir import access
from jitlens.ir.access import estimate
from jitlens.ir.graph import Op, Value
from jitlens.ir.sizes import ZERO, Poly, at_most, poly, product
from jitlens.loops import forms, lowering, schedule
from jitlens.loops.lowering import Address, Kernel, Loop, Nest
from jitlens.loops.schedule import Sharing

if TYPE_CHECKING:
    from jitlens.cpu.state import State

BLOCK = 2048  # elements, so that a few scratch buffers fit the first-level cache
_STACK_SCRATCH = 64 * 1024
_CHUNKS, _SCALAR_CHUNKS, _VECTOR_CHUNKS = (
    64,
    1024,
    16,
)  # at most; fixed, so that sums do not depend on the threads
_IN_REGISTERS = 128  # bytes of scratch that LLVM may keep out of memory altogether
_EARLY_CHUNKS = 4
_UNCACHED = 1 << 25  # bytes
_RELEASES_GIL = 1_000_000
_LONG = 16  # how many times the work that repays a thread it takes to repay sharing that work out evenly


class Inline:
    """The environment of nests that are printed into the region's own function."""

    def __init__(self, host: State, buffers: dict[Any, Reg]) -> None:
        self.f, self.size, self.part, self._host, self.buffers = host.f, host.size, host.part, host, buffers

    def data(self, base: Any) -> Reg:
        return self.buffers[base] if base in self.buffers else self._host.data(base)


class Captures:
    """The registers of another function, which `f` gets through the array that is its first argument."""

    def __init__(self, f: Function) -> None:
        self.f = f
        self.values: list[Reg] = []
        self._loaded: dict[Reg, Reg] = {}

    def of(self, value: Any) -> Any:
        if isinstance(value, Reg) and value not in self._loaded:
            with self.f.prologue():
                self._loaded[value] = self.f.load(value.type, self.f.params[0], 8 * len(self.values))
            self.values.append(value)
        return self._loaded.get(value, value)


class _Outlined:
    """The environment of a kernel function."""

    def __init__(self, f: Function, host: Inline) -> None:
        self.f, self.host, self.captures = f, host, Captures(f)
        self.buffers: dict[Any, Reg] = {}
        self._known: dict[Any, Any] = {}

    def capture(self, key: Any, get: Callable[[], Any]) -> Any:
        if key not in self._known:
            self._known[key] = self.captures.of(get())
        return self._known[key]

    def size(self, size: Poly) -> Int:
        return self.capture(size, lambda: self.host.size(size))

    def part(self, value: Value, at: int) -> Reg:
        return self.capture((value, at), lambda: self.host.part(value, at))

    def data(self, base: Any) -> Reg:
        return (
            self.buffers[base]
            if base in self.buffers
            else self.capture(("data", base), lambda: self.host.data(base))
        )


def launch(host: State, op: Op) -> None:
    if schedule.is_plain_zeros(op):
        host.allocate(op.result, op, zeros=True)
        return host.spend(host.size(schedule.cost(op)))
    kernel, f = lowering.lower(op), host.f
    buffers = {}
    for at, (inner, result) in enumerate(zip(kernel.results, op.results)):
        buffers[inner] = host.allocate(result, op, at) if result.is_array else f.stack(result.dtype.itemsize)
    # A few elements do better as scalars, which go on from register to register.
    is_tiny = all(at_most(product(access.domain(root)), 3) for root in schedule.roots_of(op))
    env, simd = Inline(host, buffers), bool(op.attrs.get("simd")) and not is_tiny
    scratch = {base: (size * kernel.rows).constant for base, size in kernel.scratch.items()}
    is_small = at_most(kernel.rows * kernel.row_work, BLOCK // 4) and not (
        op.attrs.get("follows") and host.threads > 1
    )
    if is_small and None not in scratch.values():
        buffers.update(
            {
                base: f.stack(size, 32) if size and size <= _IN_REGISTERS else f.temporary(size or 0, 64)
                for base, size in scratch.items()
            }
        )
        for nest in kernel.nests:
            NestPrinter(
                env, nest, _span(env, nest, Span(0, host.size(kernel.rows), kernel.rows.constant)), simd
            ).print()
    elif op.attrs.get("threads") and host.threads > 1 and schedule.is_tally(op) and kernel.nests[0].loops:
        _tally(host, env, kernel, simd)
    else:
        _Blocked(host, env, kernel, simd).launch()
    host.spend(f.div(host.size(schedule.cost(op)), schedule.FUEL))
    for inner, result in zip(kernel.results, op.results):
        if not result.is_array:
            host.read_scalar(result, buffers[inner])


def _tally(host: State, env: Inline, kernel: Kernel, simd: bool) -> None:
    """All threads but the first count into tables of their own, which are added up afterwards."""
    f, (nest,), module = host.f, kernel.nests, host.f.module
    table, nest.split = nest.target.base, nest.loops[0]
    count, item, cost = product(table.shape), table.dtype.itemsize, host.size(schedule.cost(kernel.op))
    rows, stride = host.size(nest.split.extent), f.mul(f.ceil_div(host.size(count * item), 128), 128)
    few_tables = f.div(host.size(product(x.extent for x in nest.loops)), f.add(stride, 1))
    threads = f.max(f.min(threads_for(f, cost, kernel.op.attrs["threads_from"], host.threads), few_tables), 1)
    block, tables = host.allocate_bytes(size := f.mul(f.sub(threads, 1), stride), kernel.op)
    f.call("ptr", "memset", tables, Reg("i32", "0"), size)

    inner = module.function(f"kernel{len(module.functions) - 1}", "void", KERNEL_PARAMS, "internal")
    own, (_, low, high, _, thread) = _Outlined(inner, env), inner.params
    private = inner.offset(own.captures.of(tables), inner.mul(inner.sub(thread, 1), own.captures.of(stride)))
    own.buffers[table] = inner.select(inner.nonzero(thread), private, own.data(table))
    NestPrinter(own, nest, Span(low, high), simd).print()
    inner.ret()
    with f.when(f.compare("sgt", cost, _RELEASES_GIL)):
        host.release_gil()
    code, args = Reg("ptr", f"@{module.merged(inner).name}"), f.words(own.captures.values, 64)
    f.call("void", "jl_run", code, args, rows, rows, 1, threads, threads, FALSE)
    host.uses_threads = True

    across, along = Loop(host.name_size(f.sub(threads, 1)), reduced=True), Loop(count)
    source = Address(nest, ZERO, {across: host.name_size(stride), along: poly(item)}, table.dtype)
    target = Address(table, ZERO, {along: poly(item)}, table.dtype)
    total = Nest(
        kernel.op, [across, along], target, lowering.load(source), ufunc=np.add, addresses=[source, target]
    )
    NestPrinter(Inline(host, {nest: tables}), total, None, False).print(accumulate=True)
    host.count_use(block, -1)


def threads_for(f: Function, cost: Int, least: int, most: int) -> Int:
    """Two threads from a cost of `least` on, and more as it grows."""
    return f.max(f.min(f.div(cost, max(least // 2, 1)), most), 1) if most > 1 else 1


def _stops_early(kernel: Kernel) -> bool:
    """Whether this is an `any` or `all` whose remaining blocks, once it is decided, could not even give a warning."""
    nest = kernel.nests[0]
    if (
        len(kernel.nests) > 1
        or nest.ufunc not in (np.logical_or, np.logical_and)
        or nest.target.base.is_array
    ):
        return False
    return nest.sharing is Sharing.PARTIAL and not any(
        op.results
        and op.result.dtype.kind in "fc"
        or op.kind.name in ("floor_divide", "remainder", "fmod", "cast")
        for op in kernel.op.walk()
    )


def _span(env: Any, nest: Nest, rows: Span) -> Span:
    scale = product(nest.scale)
    most = None if rows.most is None or scale.constant is None else rows.most * scale.constant
    return Span(
        env.f.mul(rows.start, env.size(scale)),
        env.f.mul(rows.stop, env.size(scale)),
        most,
        rows.exact and most is not None,
    )


class _Blocked:
    def __init__(self, host: State, env: Inline, kernel: Kernel, simd: bool) -> None:
        self.host, self.env, self.kernel, self.simd, self.f = host, env, kernel, simd, host.f
        self.rows = host.size(kernel.rows)
        self.threads = host.threads if kernel.op.attrs.get("threads") else 1
        self.partials = [nest for nest in kernel.nests if nest.sharing is Sharing.PARTIAL]
        self.block = self._block_rows()
        limit = min(
            (_VECTOR_CHUNKS if n.target.base.is_array else _SCALAR_CHUNKS for n in self.partials),
            default=max(_CHUNKS, 4 * self.threads),
        )
        self.stops_early = _stops_early(kernel)
        self.chunk_limit = limit = min(limit, _EARLY_CHUNKS) if self.stops_early else limit
        self.chunks = self.f.min(self.f.ceil_div(self.rows, self.block), limit)
        self.grain = self._grain()
        self.held: list[Reg] = []

    def _block_rows(self) -> Int:
        f, first = self.f, self.kernel.nests[0]
        if self.kernel.op.attrs.get("follows"):
            return 16
        if first.sharing is Sharing.COLUMNS and first.split is first.loops[-1]:
            scale = f.max(self.host.size(product(first.scale)), 1)
            share = f.mul(f.ceil_div(self.rows, 16 * self.threads), 16)
            columns = f.max(
                f.min(f.div(schedule.WIDE // 2, scale), share), f.div(schedule.NARROW // 2, scale)
            )
            return f.max(f.max(columns, f.ceil_div(self.rows, 4 * self.threads)), 1)
        jams = any(n.target.base.is_array for n in self.partials) or any(
            n.factor is not None and len(n.loops) == 2 for n in self.kernel.nests
        )
        # Without scratch nothing has to stay in cache, and longer blocks cost less to start.
        elements = BLOCK if self.kernel.scratch else 2 * BLOCK
        rows = f.max(
            f.div(elements, f.max(self.host.size(self.kernel.row_work), 1)),
            TILE if any(map(is_transposing, self.kernel.nests)) else 8 if jams else 1,
        )
        return f.max(f.mul(f.div(rows, 8), 8), f.min(rows, 7))

    def _grain(self) -> Int:
        """Chunks of whole blocks keep partial sums the same. Others are cut finer, so that threads get equal shares.

        Rows that go through one pass together may round differently from a single one, so they stay together.
        """
        nests = self.kernel.nests
        if self.partials or nests[0].sharing is Sharing.COLUMNS:
            return self.block
        is_flat = estimate(self.kernel.row_work) < 8
        return self.f.min(self.block, 64 if is_flat else 8 if any(n.factor is not None for n in nests) else 1)

    def _streams(self, nest: Nest) -> bool:
        """A new result that no cache can hold need not be read into one before it is overwritten."""
        target, nests, block, grain = nest.target, self.kernel.nests, self.block, self.grain
        if (
            nest.ufunc is not None
            or target.base not in self.kernel.results
            or not nest.loops
            or is_transposing(nest)
        ):
            return False
        *outer, inner = nest.loops
        starts = [target.offset, *map(target.step, outer)]
        if inner is nest.split:
            cuts = math.gcd(block, grain) if isinstance(block, int) and isinstance(grain, int) else 1
            starts.append(product(nest.scale) * cuts * target.dtype.itemsize)
        return (
            all(start.constant is not None and start.constant % 32 == 0 for start in starts)
            and at_most(256, product([inner.extent, *nest.scale]))
            and not any(
                a.wraps or a.base is target.base and a is not target for n in nests for a in n.addresses
            )
            and at_most(_UNCACHED, product(target.base.shape) * target.dtype.itemsize)
        )

    def _temporary(self, size: Int, most: int | None) -> Reg:
        if most is not None and most <= _STACK_SCRATCH // 4:
            return self.f.temporary(most, 64)
        block, data = self.host.allocate_bytes(size, self.kernel.op)
        self.held.append(block)
        return data

    def launch(self) -> None:
        f, host = self.f, self.host
        finishes = [self._start_partial(nest) for nest in self.partials]
        inner = self._function()
        args, code = f.words(inner.captures.values, 64), Reg("ptr", f"@{f.module.merged(inner.f).name}")

        def several_blocks() -> None:
            cost, least = (
                host.size(schedule.cost(self.kernel.op)),
                self.kernel.op.attrs.get("threads_from", 1),
            )
            with f.when(f.compare("sgt", cost, _RELEASES_GIL)):
                host.release_gil()
            threads = f.min(threads_for(f, cost, least, self.threads), self.chunks)
            is_long = f.compare("sgt", cost, f.mul(threads, _LONG * max(least, schedule.THREADS_PAY // 2)))
            chunks = self.chunks if self.partials else f.select(is_long, self.chunks, threads)
            f.call("void", "jl_run", code, args, self.rows, self.block, self.grain, chunks, threads, is_long)

        def one_block() -> None:
            with f.when(f.compare("sgt", self.rows, 0)):
                f.call_pointer("void", code, args, 0, self.rows, 0, 0)

        if self.chunks == 1 and at_most(schedule.cost(self.kernel.op), _RELEASES_GIL):
            one_block()
        elif isinstance(self.chunks, int) or self.kernel.nests[0].split is None:
            several_blocks()
        else:
            f.either(f.compare("sle", self.rows, self.block), one_block, several_blocks)
        host.uses_threads |= self.threads > 1
        for finish in finishes:
            NestPrinter(self.env, finish, None, self.simd and len(finish.loops) > 1).print()
        for block in self.held:
            host.count_use(block, -1)

    def _start_partial(self, nest: Nest) -> Nest:
        """Make room for one result for each chunk. Gives the nest that combines them."""
        result, dtype = nest.target.base, nest.target.dtype
        count, item = product(result.shape), poly(dtype.itemsize)
        size = count * item
        most = (
            None
            if size.constant is None
            else size.constant * (self.chunks if isinstance(self.chunks, int) else self.chunk_limit)
        )
        self.env.buffers[nest] = self._temporary(self.f.mul(self.chunks, self.host.size(size)), most)
        chunks = self.host.name_size(self.chunks)
        everything, across, along = Loop(chunks * count), Loop(chunks, reduced=True), Loop(count)
        assert nest.ufunc is not None
        flat = Address(nest, ZERO, {everything: item}, dtype)
        start = Nest(nest.op, [everything], flat, forms.identity(nest.ufunc, dtype), addresses=[flat])
        NestPrinter(self.env, start, None, estimate(count) > 1).print()
        source, target = (
            Address(nest, ZERO, {across: size, along: item}, dtype),
            Address(result, ZERO, {along: item}, dtype),
        )
        loops = [across] if count == 1 else [across, along]
        return Nest(
            nest.op, loops, target, lowering.load(source), ufunc=nest.ufunc, addresses=[source, target]
        )

    def _function(self) -> _Outlined:
        module, kernel = self.f.module, self.kernel
        f = module.function(f"kernel{len(module.functions) - 1}", "void", KERNEL_PARAMS, "internal")
        env, (_, low, high, chunk, thread) = _Outlined(f, self.env), f.params
        block = self.f.min(self.block, self.rows)
        for base, per_row in kernel.scratch.items():
            size = self.f.mul(block, self.host.size(per_row))
            if isinstance(size, int) and size <= _STACK_SCRATCH:
                start = f.stack(size, 64)
            else:
                stride = self.f.mul(self.f.div(self.f.add(size, 63), 64), 64)
                shared = self._temporary(self.f.mul(stride, self.threads), None)
                start = f.offset(env.captures.of(shared), f.mul(thread, env.captures.of(stride)))
            env.buffers[base] = f.offset(start, f.mul(f.sub(0, low), env.size(per_row)))
        for nest in self.partials:
            size = env.size(product(nest.target.base.shape) * nest.target.dtype.itemsize)
            env.buffers[nest.target.base] = f.offset(env.data(nest), f.mul(chunk, size))
        if self.stops_early:
            so_far = f.load("i8", env.data(kernel.nests[0].target.base))
            with f.when(f.compare("ne" if kernel.nests[0].ufunc is np.logical_or else "eq", so_far, 0)):
                f.ret()
        even = isinstance(self.rows, int) and isinstance(self.block, int) and self.rows % self.block == 0
        even &= self.grain == self.block
        whole = self.chunks == 1 and isinstance(self.rows, int)
        rows = (
            Span(0, self.rows, estimate(kernel.rows))
            if whole
            else Span(low, high, self.block if isinstance(self.block, int) else None, even)
        )
        for nest in kernel.nests:
            printer = NestPrinter(env, nest, _span(env, nest, rows), self.simd)
            printer.streams = self._streams(nest)
            printer.print(accumulate=nest in self.partials)
        f.ret()
        return env
