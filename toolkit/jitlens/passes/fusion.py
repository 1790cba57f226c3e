"""Merge array ops into kernels that make one pass over memory and allocate no temporaries.

There are two steps. An elementwise op is *inlined* into the loop nests that use it, where that repeats little
work. Then neighbouring nests with the same rows form one kernel, which runs them block by block, so that what
one hands to the next stays in cache.
"""

from __future__ import annotations

from itertools import islice

from jitlens.ir import access, layout, pins, rewrite
from jitlens.ir.access import Access
from jitlens.ir.alias import Aliases, written_by
from jitlens.ir.graph import FUSED, Block, Graph, Op, Trait, Value, copy_op, free_values, jump, leaves_early
from jitlens.ir.sizes import same
from jitlens.loops import schedule
from jitlens.loops.schedule import Rows, Sharing
from jitlens.ops import effects
from jitlens.passes.log import PassRecord
from jitlens.passes.producers import Producers, copy_small_overlaps

MAX_NESTS = 24
_SMALL_BRANCH = 16  # ops; one that only picks a scalar need not end a kernel


def run(graph: Graph, log: PassRecord) -> None:
    aliases = Aliases(graph)
    if any([copy_small_overlaps(block, aliases, log) for block in graph.body.blocks()]):
        aliases = Aliases(graph)
    users = rewrite.users_of(graph)
    for block in graph.body.blocks():
        if any(map(access.is_kernel, block.ops)):
            _Grouper(block, Producers(block, users, aliases, log), log).run()


class _Nest:
    def __init__(self, root: Op, producers: Producers) -> None:
        self.root = root
        self.rows: Rows = producers.rows(root)
        self.written = access.write(root, self.rows.counters)
        self.read = access.reads(root, self.rows.index, producers.inlined)

    def conflict(self, later: _Nest, aliases: Aliases) -> Access | None:
        """An access that forbids running the two nests block by block."""
        pairs = [(self.written, other) for other in (later.written, *later.read)]
        for mine, theirs in pairs + [(mine, later.written) for mine in self.read]:
            if aliases.may_alias(mine.base, theirs.base):
                assert self.rows.counter is not None and later.rows.counter is not None
                if not access.same_rows(mine, self.rows.counter, theirs, later.rows.counter):
                    return mine
        return None


class _Grouper:
    def __init__(self, block: Block, producers: Producers, log: PassRecord) -> None:
        self.block, self.producers, self.aliases, self.log = block, producers, producers.aliases, log
        self.position = {op: at for at, op in enumerate(block.ops)}
        self.done: list[Op] = []
        self.group: list[_Nest] = []
        self.waiting: list[Op] = []  # what uses the group's results but is no kernel, such as views
        self.pending: set[Value] = set()  # what the group and the waiting ops define

    def run(self) -> None:
        for op in self.block.ops:
            if self.producers.is_virtual(op):
                if not self.pending.isdisjoint(op.operands):
                    self.pending.update(op.results)
            elif access.is_kernel(op) and not schedule.is_plain_zeros(op):
                self._add(_Nest(op, self.producers))
            elif self._can_wait(op):
                self.waiting.append(op)
                self.pending.update(op.results)
            else:
                if not self._can_go_first(
                    op, [v for v in op.operands if v.is_array and not op.kind.has(Trait.VIEW)]
                ):
                    self._close()
                self.done.append(op)
        self.block.set_ops(self.done)

    def _can_wait(self, op: Op) -> bool:
        if op.kind is effects.PUBLISH:
            return bool(self.group)
        if op.kind.has(Trait.VIEW):
            return op.operands[0] in self.pending
        return op.kind.has(Trait.ELEMENTWISE) and not (
            op.may_fail or op.result.is_array or self.pending.isdisjoint(op.operands)
        )

    def _can_go_first(self, op: Op, read: list[Value]) -> bool:
        inner = list(islice(op.walk(), _SMALL_BRANCH + 1))
        if len(inner) > _SMALL_BRANCH or any(
            o.kind.has(Trait.EFFECT | Trait.WRITES | Trait.LOOP) for o in inner
        ):
            return False
        if op.blocks and any(o.may_fail or any(v.is_array for v in o.operands + o.results) for o in inner):
            return False
        if leaves_early(op) or not self.pending.isdisjoint(free_values(op)):
            return False
        written = [array for nest in self.group for array in written_by(nest.root)]
        if op.may_fail and (written or any(other.kind is effects.PUBLISH for other in self.waiting)):
            return False
        return not any(self.aliases.may_alias(a, b) for a in read for b in written)

    def _add(self, nest: _Nest) -> None:
        if self.group and not self._fits(nest):
            is_small = 8 * schedule.work(nest.root) <= max(schedule.work(other.root) for other in self.group)
            inputs = {v for op in self._body([nest.root]) for v in op.operands}
            if (
                is_small
                and self.pending.isdisjoint(inputs)
                and self._can_go_first(nest.root, [a.base for a in nest.read])
            ):
                self.done.append(self._fuse([nest.root]))
                return
            self._close()
        self.group.append(nest)
        self.pending.update(nest.root.results)

    def _fits(self, nest: _Nest) -> bool:
        first, rows = self.group[0].rows, nest.rows
        if (
            first.counter is None
            or rows.counter is None
            or not same(first.counter.extent, rows.counter.extent)
        ):
            return False
        if {first.sharing, rows.sharing} - {Sharing.ROWS, Sharing.PARTIAL} or len(self.group) == MAX_NESTS:
            return False
        if pins.wish(nest.root) != pins.wish(self.group[0].root):
            return False
        results = {other.root.result for other in self.group if other.root.results}
        body = self._body([nest.root])
        inside = results | {v for op in body for v in op.results}
        if any(v in self.pending and not (v.is_array and v in inside) for op in body for v in op.uses()):
            return False
        for other in self.group:
            if (met := other.conflict(nest, self.aliases)) is not None:
                name = f"`{met.base.name}`" if met.base.name else "an array"
                self.log.decline(
                    nest.root,
                    f"not fused with line {other.root.location.line}: it needs other rows of {name}",
                    f"Nothing needs to change if this step has to see all of {name} first. "
                    "Otherwise give both lines the same slices along their first axis.",
                )
                return False
        return True

    def _body(self, roots: list[Op]) -> list[Op]:
        """The roots with the ops that are inlined into them, and the views in between."""
        found, pending = set(roots), list(roots)
        while pending:
            for value in pending.pop().operands:
                op = value.op
                if op is not None and op not in found:
                    if self.producers.is_virtual(op) or (layout.is_view(value) and value in self.pending):
                        found.add(op)
                        pending.append(op)
        return sorted(found, key=self.position.__getitem__)

    def _used_outside(self, value: Value, roots: list[Op]) -> bool:
        for user in self.producers.users.get(value, ()):
            if user in self.producers.inlined:
                if any(root not in roots for root, _ in self.producers.inlined[user]):
                    return True
            elif user.results and layout.is_view(user.result) and user.parent is self.block:
                if self._used_outside(user.result, roots):
                    return True
            elif user not in roots:
                return True
        return False

    def _close(self) -> None:
        roots = [nest.root for nest in self.group]
        if roots:
            self.done.append(self._fuse(roots))
        gone = {root.result for root in roots if root.results and not self._used_outside(root.result, roots)}
        kept = self.done[-1].results if roots else []
        self.done += (
            op
            for op in self.waiting
            if not op.results or access.base_of(op.result) not in gone.difference(kept)
        )
        self.group, self.waiting, self.pending = [], [], set()

    def _fuse(self, roots: list[Op]) -> Op:
        body = self._body(roots)
        if len(body) == 1:
            return roots[0]
        mapping: dict[Value, Value] = {}
        copies = [copy_op(op, mapping, {}) for op in body]
        fused = Op(FUSED, location=roots[-1].location)
        for op, copy in zip(body, copies):
            if op in roots:
                copy.attrs["root"] = True
        values = [root.result for root in roots if root.results]
        kept = [
            v
            for v in values
            if self._used_outside(v, roots)
            or not v.is_array
            or self.producers.rows(v.op).sharing is not Sharing.ROWS
        ]
        fused.add_block().set_ops([*copies, jump(fused, [mapping[v] for v in kept])])
        for value in kept:
            fused.add_result(value)
        lines = sorted({op.location.line for op in body})
        count = sum(map(access.is_kernel, body))
        self.log.rewrite(
            fused,
            f"{count} ops of line{'s' * (len(lines) > 1)} {', '.join(map(str, lines))} became one kernel",
        )
        return fused
