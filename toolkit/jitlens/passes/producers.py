"""The first step of fusion: which elementwise ops are computed where they are used, and never stored."""

from __future__ import annotations

import bisect

from jitlens.ir import access, layout, pins
from jitlens.ir.access import Access, Index
from jitlens.ir.alias import Aliases, written_by
from jitlens.ir.graph import Block, Op, Trait, Value
from jitlens.ir.sizes import product, same_shape
from jitlens.loops import forms, schedule
from jitlens.loops.schedule import Rows
from jitlens.ops import effects, indexing, memory
from jitlens.passes.log import PassRecord

Use = tuple[Op, Index]  # the root of a loop nest, and the element that it needs
_HEAVY = 24
MAX_DEPTH, MAX_USES = 48, 64
# How many operations per element may be repeated. Shifted uses could not share a kernel, so they may repeat more.
_REPEAT, _REPEAT_SHIFTED = 3, 24


def copy_small_overlaps(block: Block, aliases: Aliases, log: PassRecord) -> bool:
    """In `a[...] = a - a[0]`, copying the row lets the rest be done in place. Gives whether anything was copied."""
    copies: dict[Op, list[Op]] = {}
    for root in (op for op in block.ops if op.kind is memory.ASSIGN):
        target, pending = root.operands[0], [v.op for v in root.operands[1:]]
        for op in pending:
            if (
                op is None
                or op.parent is not block
                or not op.kind.has(Trait.ELEMENTWISE)
                or op.kind is indexing.GATHER
                or op.attrs.get("stored")
            ):
                continue
            for at, value in enumerate(op.operands):
                is_small = value.is_array and 8 * access.estimate(product(value.shape)) <= schedule.work(op)
                if is_small and aliases.may_alias(value, target) and not _is_apart(value, root, aliases):
                    type = layout.fresh(value.dtype, value.shape, value.array.order)
                    copies.setdefault(op, []).append(
                        Op(memory.COPY, [value], [type], {"stored": True}, op.location)
                    )
                    op.operands[at] = copies[op][-1].result
                    log.rewrite(
                        op, "a broadcast operand is copied, so that the result can be written in place"
                    )
                elif value.is_array and len(pending) < MAX_USES and value.op not in pending:
                    pending.append(value.op)
    block.set_ops(new for op in block.ops for new in (*copies.get(op, ()), op))
    return bool(copies)


def _is_apart(value: Value, writer: Op, aliases: Aliases) -> bool:
    read = Access(*access.through_views(value, tuple(access.Counter(n).poly for n in value.shape)))
    return not access.interferes(access.write(writer, access.counters(writer)[0]), read, aliases)


class Producers:
    def __init__(self, block: Block, users: dict[Value, list[Op]], aliases: Aliases, log: PassRecord) -> None:
        self.block, self.users, self.aliases = block, users, aliases
        self.inlined: dict[Op, set[Use]] = {}
        self._rows: dict[Op, Rows] = {}
        self._position = {op: at for at, op in enumerate(block.ops)}
        self._barriers = [
            at for at, op in enumerate(block.ops) if any(o.kind is effects.ERRSTATE for o in op.walk())
        ]
        self._writes: dict[Value, list[tuple[int, Value]]] = {}
        self._costs: dict[Op, int] = {}
        for at, op in enumerate(block.ops):
            for array in written_by(op):
                self._writes.setdefault(aliases.family(array), []).append((at, array))
            if self._is_candidate(op):
                alike = {
                    v.op
                    for v in map(access.base_of, op.operands)
                    if v.ndim >= op.result.ndim and 1 not in v.shape or same_shape(v.shape, op.result.shape)
                }
                self._costs[op] = min(
                    schedule.weight(op) + sum(self._costs.get(o, 0) for o in alike if o), 1000
                )
        self._stored: dict[Op, tuple[str, str]] = {}
        self._decide()
        if self._stored:  # an overlap came to light deep inside an expression; storing its top is enough
            self._decide()
        for op, (reason, remedy) in self._reasons.items():
            log.decline(op, f"not fused: {reason}", remedy)

    def rows(self, root: Op | None) -> Rows:
        assert root is not None
        if root not in self._rows:
            self._rows[root] = schedule.rows_of(root)
        return self._rows[root]

    def is_virtual(self, op: Op) -> bool:
        """Whether `op` is inlined, or is a view of something that is."""
        return op in self.inlined or bool(
            op.results and layout.is_view(op.result) and access.base_of(op.result).op in self.inlined
        )

    @staticmethod
    def _is_candidate(op: Op) -> bool:
        return (
            access.is_kernel(op)
            and (op.kind.has(Trait.ELEMENTWISE) or access.is_unrolled(op))
            and not forms.is_library(op)
            and not op.attrs.get("stored")
        )

    def _decide(self) -> None:
        self.inlined.clear()
        self._reasons = dict(self._stored)
        wanted: dict[Value, set[Use]] = {}
        depth: dict[Op, int] = {}
        for op in filter(access.is_kernel, reversed(self.block.ops)):
            uses = wanted.pop(op.result, set()) if op.results else set()
            if (
                uses
                and op in self._costs
                and op not in self._stored
                and depth[op] < MAX_DEPTH
                and self._should_inline(op, uses)
            ):
                self.inlined[op] = uses
            else:
                uses, depth[op] = {(op, self.rows(op).index)}, 0
            for root, index in uses:
                for base, at in self._direct_reads(op, index):
                    if at is not None and base.op is not None:
                        wanted.setdefault(base, set()).add((root, at))
                        depth[base.op] = max(depth.get(base.op, 0), depth[op] + 1)

    @staticmethod
    def _direct_reads(op: Op, index: Index) -> list[tuple[Value, Index | None]]:
        return [(read.base, read.index) for read in access.reads(op, index, ())]

    def _only_feeds_kernels(self, value: Value) -> bool:
        for user in self.users.get(value, ()):
            if user.parent is not self.block:
                return False
            if user.results and layout.is_view(user.result):
                if not self._only_feeds_kernels(user.result):
                    return False
            elif not access.is_kernel(user) or forms.is_library(user):
                return False
            elif (user.kind.has(Trait.WRITES) or user.kind is indexing.GATHER) and user.operands[0] is value:
                return False
        return True

    def _should_inline(self, op: Op, uses: set[Use]) -> bool:
        if len(uses) > MAX_USES or not self._only_feeds_kernels(op.result):
            return False
        if other := next((root for root, _ in uses if pins.wish(root) != pins.wish(op)), None):
            self._reasons[op] = (
                f"line {other.location.line} is placed apart from it",
                "Put both lines on one device.",
            )
            return False
        start, end = self._position[op], max(self._position[root] for root, _ in uses)
        if bisect.bisect(self._barriers, start) != bisect.bisect(self._barriers, end):
            return False
        for operand in (v for v in op.operands if v.is_array):
            writes = self._writes.get(self.aliases.family(operand), [])
            for at, array in writes[
                bisect.bisect(writes, start, key=lambda w: w[0]) : bisect.bisect_left(
                    writes, end, key=lambda w: w[0]
                )
            ]:
                if self.aliases.may_alias(operand, array):
                    self._reasons[op] = self._overwrites(self.block.ops[at], array)
                    return False
        for root, index in uses:
            if root.kind.has(Trait.WRITES):
                written = access.write(root, self.rows(root).counters)
                if any(
                    access.interferes(written, Access(*read), self.aliases)
                    for read in self._direct_reads(op, index)
                ):
                    tops = (access.base_of(v).op for v in root.operands[1:] if v.is_array)
                    self._stored |= {
                        top: self._overwrites(root, root.operands[0]) for top in tops if top in self._costs
                    }
                    return False
        return self._is_cheap(op, uses)

    @staticmethod
    def _overwrites(writer: Op, array: Value) -> tuple[str, str]:
        name = access.base_of(array).name
        return (
            f"line {writer.location.line} overwrites {f'`{name}`' if name else 'an array'}, which this reads",
            "Write into a second array and swap the two, or do the write after the last use of this result.",
        )

    def _is_cheap(self, op: Op, uses: set[Use]) -> bool:
        is_heavy = self._costs[op] >= _HEAVY and schedule.work(op) * self._costs[op] > schedule.THREADS_PAY
        if is_heavy and any(root.kind is indexing.SCATTER for root, _ in uses):
            return False  # a scatter is scalar and serial, and this need not be
        computed, shifted = 0, False
        for root, index in uses:
            loops, symbols = self.rows(root).loops, {s for i in index for s in i.symbols()}
            deepest = max((at + 1 for at, counter in enumerate(loops) if counter in symbols), default=0)
            computed += access.estimate(product(counter.extent for counter in loops[:deepest]))
            shifted |= any(i.terms.get(()) for i in index[:1])
        repeats = computed / max(access.estimate(product(op.result.shape)), 1) - 1
        return repeats < 0.05 or repeats * self._costs[op] <= (_REPEAT_SHIFTED if shifted else _REPEAT)
