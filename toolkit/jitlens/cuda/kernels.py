"""Plans the launches for a fused op: maps, reductions, and chains that stay within a row."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from jitlens.cuda import stages, teams
from jitlens.cuda.points import Point, Total, index_type, unravel
from jitlens.cuda.source import THREADS, WARP, Context, Plan, Writer
from jitlens.cuda.stages import Bound, Stage
from jitlens.cuda.sweeps import Sweep
from jitlens.cuda.teams import FULL, Team
from jitlens.ir.graph import Op
from jitlens.ir.sizes import ZERO, Poly, at_most, poly, product
from jitlens.loops import lowering
from jitlens.loops.lowering import Address, Loop, Nest

RUN = 64  # terms that one thread adds in a row, which bounds the rounding error of a sum
_SHORT_ROW, _MANY_ROWS = 4096, 128  # either is reason enough to keep a row within one team
_TILE = 16  # whose square is a block
_MANY_RESULTS = 4096  # from which an ordered sum gives each result a thread instead of a warp


def plan(op: Op, context: Context, bound: Bound) -> Plan:
    return _Planner(op, context, bound).plan


class _Planner:
    def __init__(self, op: Op, context: Context, bound: Bound) -> None:
        self.op, self.context, self.plan = op, context, Plan()
        nests, results = lowering.nests_of(op)
        self.stages = stages.merge(nests, bound, context.regroups)
        scratch = {n.op.result: None for n in nests if n.op.results and n.op.result not in results}
        self.readers = {base: [s for s in self.stages if base in s.reads_from_memory()] for base in scratch}
        self.unstored = {base for base, readers in self.readers.items() if not readers}
        for base in (base for base in scratch if base not in self.unstored):
            self.plan.temporaries[base] = product(base.shape) * base.dtype.itemsize
        for group in self._groups():
            if len(group) > 1:
                self._rows(group)
            else:
                group[0].collapse()
                (self._ordered if group[0].ordered else self._reduce if group[0].reductions else self._map)(
                    group[0]
                )

    def _groups(self) -> list[list[Stage]]:
        groups: list[list[Stage]] = []
        for stage in self.stages:
            if groups and (count := stages.row_axes(longer := [*groups[-1], stage])):
                rows, length = _row_sizes(longer, count)
                if length <= _SHORT_ROW or (rows >= _MANY_ROWS and length <= 2 * RUN * THREADS):
                    groups[-1] = longer
                    continue
            groups.append([stage])
        return groups

    def _writer(self, stage: Stage) -> Writer:
        return Writer(stage.nests[-1].op, self.context)

    def _tiles(self, stage: Stage, across: int) -> None:
        """A block takes a square, so that it uses whole cache lines of arrays that lie along either side."""
        f, counters, inside, count = self._writer(stage), {}, [], poly(1)
        sides = {across: f"threadIdx.x / {_TILE}", stage.axes[-1]: f"threadIdx.x % {_TILE}"}
        f.line("unsigned rest = blockIdx.x;")
        for axis in reversed(stage.axes):
            extent, step = stage.extent([axis]), _TILE if axis in sides else 1
            count *= extent + (step - 1)
            blocks = f.define("unsigned", "blocks", f"{f.size(extent + (step - 1))} / {step}")
            f.line(f"if (!{blocks}) return;")
            counters[axis] = f.define("long long", "i", f"rest % {blocks} * {step}LL + {sides.get(axis, 0)}")
            f.line(f"rest /= {blocks};")
            inside.append(f"{counters[axis]} < {f.size(extent)}")
        with f.block(f"if (rest == 0 && {' && '.join(inside)})"):
            Sweep(stage, [], self.unstored, 1).print(f, counters, "0", "1", once=True)
        self.plan.kernels.append(f.finish("a thread for each element, in tiles", count, THREADS))

    def _map(self, stage: Stage) -> None:
        if (across := _transposed_axis(stage)) is not None:
            return self._tiles(stage, across)
        f, bound = self._writer(stage), stage.bound(stage.axes)
        sweep = Sweep(stage, stage.axes, self.unstored, bound // FULL)
        thread = f.define(index_type(bound), "thread", teams.thread_number(bound))
        sweep.print(f, {}, thread, f"(({index_type(bound)})gridDim.x * {THREADS})", once=True)
        how = "a thread for each element" if sweep.points == 1 else f"{sweep.points} elements a thread"
        summary = how + ", moved as one vector" * (sweep.width > 1)
        self.plan.kernels.append(f.finish(summary, stage.extent(stage.axes), THREADS * sweep.points))

    def _reduce(self, stage: Stage) -> None:
        """Several teams share a result if there are too few results to fill the GPU, or too many terms for one."""
        f, results, terms = self._writer(stage), max(stage.bound(stage.kept), 1), stage.bound(stage.reduced)
        along = stage.axes[-1:] == stage.reduced[-1:]
        size = teams.size_for(terms, results) if along else 1
        shares = max(terms // (size * RUN), 1)
        if terms > size * RUN or (not along and terms > 16):
            shares = max(-(-terms // (size * RUN)), min(2 * FULL // (size * results), terms // (size * 8)))
        count = stage.extent(stage.kept)
        team = Team(f, size, f.size(count * shares), results * shares)
        result, share, lane = team.number, "0", team.lane
        if shares > 1:
            each = f"({index_type(results * shares)}){f.size(poly(1) if count == 0 else count)}"
            result = f.define(index_type(results), "result", f"{team.number} % {each}")
            share = f.define(index_type(terms), "share", f"{team.number} / {each}")
            lane = f"({share} * {size} + {team.lane})"
        point = Point(f, unravel(f, stage, stage.kept, result))
        sweep = Sweep(stage, stage.reduced, self.unstored, terms // (size * shares))
        totals = sweep.print(f, point.counters, lane, str(size * shares))
        for total in totals:
            team.combine(total)
        finishes = [self._finish(stage, total.nest, shares) for total in totals if shares > 1]
        with f.block(f"if ({team.lane} == 0)"):
            for at, total in enumerate(totals):
                if shares == 1:
                    point.store(total.nest, total.names)
                else:
                    dtype = total.dtype
                    offset = f"((long long){result} * {shares} + {share}) * {dtype.itemsize}"
                    point.store(
                        total.nest, total.names, offset, address=Address(finishes[at], ZERO, {}, dtype)
                    )
        who = _team_name(size) if shares == 1 else f"{shares} times {_team_name(size)}"
        self.plan.kernels.append(
            f.finish(f"a reduction, with {who} for each result", count * shares, team.per_block)
        )
        if finishes:
            self._reduce(Stage(finishes, [*(stage.most[axis] for axis in stage.kept), shares]))

    def _finish(self, stage: Stage, nest: Nest, shares: int) -> Nest:
        """The nest that combines the shares of each result. It is also the name of the buffer that holds them."""
        kept, across = [nest.loops[axis] for axis in stage.kept], Loop(poly(shares), reduced=True)
        finish = Nest(nest.op, [*kept, across], nest.target, ufunc=nest.ufunc)
        source, step = Address(finish, ZERO, {}, nest.target.dtype), poly(nest.target.dtype.itemsize)
        for loop in reversed(finish.loops):
            source.steps[loop], step = step, step * loop.extent
        finish.value, self.plan.temporaries[finish] = lowering.load(source), step
        return finish

    def _ordered(self, stage: Stage) -> None:
        f, [nest], results = self._writer(stage), stage.nests, stage.bound(stage.kept)
        size = 1 if results >= _MANY_RESULTS or stage.bound(stage.reduced) < WARP else WARP
        team = Team(f, size, f.size(stage.extent(stage.kept)), results)
        point, total = Point(f, unravel(f, stage, stage.kept, team.number)), Total(f, nest)
        count = f.size(stage.extent(stage.reduced))

        def term(index: str) -> list[str]:
            assert nest.value is not None
            return Point(f, {**point.counters, **unravel(f, stage, stage.reduced, index)}).number(
                nest.value, nest
            )

        def combine(terms: Sequence[str], base: str) -> None:
            team.in_order(total, terms, base, count, lambda value, _: total.add(value))

        team.walk(total, (index_type(stage.bound(stage.reduced)), "0", count), term, combine)
        with f.block(f"if ({team.lane} == 0)"):
            point.store(nest, total.names)
        summary = f"a reduction in NumPy's order, with {_team_name(size)} for each result"
        self.plan.kernels.append(f.finish(summary, stage.extent(stage.kept), team.per_block))

    def _rows(self, group: list[Stage]) -> None:
        f, count = self._writer(group[-1]), stages.row_axes(group)
        (rows, length), axes = _row_sizes(group, count), list(range(count))
        team = Team(f, teams.size_for(length, rows), f.size(group[0].extent(axes)), rows)
        point = Point(f, unravel(f, group[0], axes, team.number))
        self._share_scratch(f, group, count, team)
        for stage in group:
            stage.collapse(count)
            if stage is not group[0]:
                team.wait()
            inner = stage.axes[count:]
            sweep = Sweep(stage, inner, self.unstored, stage.bound(inner) // team.size)
            for total in sweep.print(f, point.counters, team.lane, str(team.size)):
                team.combine(total)
                with f.block(f"if ({team.lane} == 0)"):
                    point.store(total.nest, total.names)
        summary = f"{len(group)} passes over each row, by {_team_name(team.size)}"
        self.plan.kernels.append(f.finish(summary, group[0].extent(axes), team.per_block))

    def _share_scratch(self, f: Writer, group: list[Stage], count: int, team: Team) -> None:
        """Keep in shared memory what only these stages write and read."""
        inside = {base for base, readers in self.readers.items() if readers and set(readers) <= set(group)}
        origins: dict[Any, list[Poly]] = {
            nest.target.base: stages.steps(nest, nest.target)[:count] for s in group for nest in s.nests
        }
        for base, size in stages.shared_bytes(group, count, inside, team.per_block).items():
            f.line(
                f"__shared__ Pack<char, 16> {(name := f.fresh('scratch'))}[{team.per_block}][{size // 16}];"
            )
            f.line(f"char* const {name}_row = (char*){name}[threadIdx.x / {team.size}];")
            f.local[base] = f"{name}_row"
            del self.plan.temporaries[base]
            for nest in (nest for stage in group for nest in stage.nests):
                for address in (address for address in nest.addresses if address.base is base):
                    for loop, step in zip(nest.loops, origins[base]):
                        address.steps[loop] = address.step(loop) - step


def _transposed_axis(stage: Stage) -> int | None:
    """An axis along which an array lies that the last axis takes long strides through."""
    for nest, address, _ in stage.accesses() if stage.most and stage.most[-1] >= 2 * _TILE else ():
        *others, last = stages.steps(nest, address)
        for axis, step in enumerate(others):
            if step == address.dtype.itemsize and last != 0 and stage.most[axis] >= 2 * _TILE:
                if not at_most(last, step * _TILE):
                    return axis
    return None


def _row_sizes(group: Sequence[Stage], count: int) -> tuple[int, int]:
    """At most how many rows there are, and how long they are."""
    return group[0].bound(range(count)), max(stage.bound(stage.axes[count:]) for stage in group)


def _team_name(size: int) -> str:
    return {1: "a thread", WARP: "a warp", THREADS: "a block"}.get(size, f"{size} threads")
