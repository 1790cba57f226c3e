"""Observers that print a region with something added: clocks for a timeline, or the op behind each instruction."""

from __future__ import annotations

import re
import sys
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager

import numpy as np

from jitlens.cpu import machine
from jitlens.cpu.llvm import OBSERVER, Function, Module, Observer, pointer, reg
from jitlens.cpu.state import State
from jitlens.ir.graph import RETURN, Block, Op
from jitlens.ir.printer import Line

MAX_MARKS = 4000
NOTHING = 0  # the number of no op
clock = time.perf_counter_ns
_CLOCK_ID = "CLOCK_UPTIME_RAW" if sys.platform == "darwin" else "CLOCK_MONOTONIC"  # the same one, for C
_CURRENT, _SINCE, _COUNT = 0, 8, 16


@contextmanager
def observing(observer: Observer) -> Iterator[None]:
    token = OBSERVER.set(observer)
    try:
        yield
    finally:
        OBSERVER.reset(token)


class Log:
    """What one function writes as it runs. A *mark* says that from now on the time belongs to another op."""

    def __init__(self, ops: Iterable[Op]) -> None:
        self.numbers = {op: at for at, op in enumerate(ops, 1)}
        self._head = np.zeros(3, np.int64)
        self.totals = np.zeros((len(self.numbers) + 1, 2), np.int64)  # by number: nanoseconds, and marks
        self._marks = np.zeros((MAX_MARKS, 2), np.int64)  # the first ones: number, and time

    @property
    def marks(self) -> list[list[int]]:
        return self._marks[: self._head[_COUNT // 8]].tolist()

    def clear(self) -> None:
        self._head[:] = self.totals[:] = 0

    def mark(self, number: int) -> None:
        """For a graph that runs op by op."""
        now, (current, since, count) = clock(), self._head.tolist()
        self.totals[current] += now - since, 1
        self._marks[count : count + 1] = number, now
        self._head[:] = number, clock(), min(count + 1, MAX_MARKS)

    def around(self, op: Op) -> tuple[int | None, int | None]:
        """The marks before and after `op`. A `break` skips the end of its loop, so outer blocks end with one too."""
        before = self.numbers.get(op, NOTHING if op.kind is RETURN else None)
        if not any(inner in self.numbers for inner in op.walk()):
            return before, None
        return before, next((self.numbers[o] for o in op.ancestors() if o in self.numbers), NOTHING)

    def define(self, module: Module) -> str:
        """Add a function that does what `mark` does, and give its name."""
        module.constant(self)
        head, totals, marks = (pointer(a.ctypes.data) for a in (self._head, self.totals, self._marks))
        f = module.function("mark", "void", {"number": "i64"}, "internal")
        number, reading = f.params[0], f.stack(16)
        f.call("i32", "clock_gettime", reg(getattr(time, _CLOCK_ID), "i32"), reading)
        now = f.add(f.mul(f.load("i64", reading), 10**9), f.load("i64", reading, 8))
        ended = f.offset(totals, f.mul(f.load("i64", head, _CURRENT), 16))
        f.store(f.add(f.load("i64", ended), f.sub(now, f.load("i64", head, _SINCE))), ended)
        f.store(f.add(f.load("i64", ended, 8), 1), ended, 8)
        f.store(number, head, _CURRENT)
        f.store(now, head, _SINCE)
        with f.when(f.compare("slt", count := f.load("i64", head, _COUNT), MAX_MARKS)):
            f.store(number, entry := f.offset(marks, f.mul(count, 16)))
            f.store(now, entry, 8)
            f.store(f.add(count, 1), head, _COUNT)
        f.ret()
        return f.name


class Clocks(Observer):
    """Reads the clock around some ops. The kernels themselves are printed as they always are."""

    def __init__(self, choose: Callable[[Block], Iterable[Op]]) -> None:
        """`choose` gives the ops to time in the body of a graph."""
        self._choose = choose
        self._known: dict[Module, tuple[Log, str]] = {}

    @property
    def logs(self) -> list[Log]:
        return [log for log, _ in self._known.values()]

    @contextmanager
    def statement(self, state: State, op: Op) -> Iterator[None]:
        f = state.f
        if f.module not in self._known:
            assert op.parent is not None
            log = Log(self._choose(op.parent))
            self._known[f.module] = log, log.define(f.module)
        log, mark = self._known[f.module]
        before, after = log.around(op)
        if before is not None:
            f.call("void", mark, before)
        yield
        if after is not None:
            f.call("void", mark, after)


class Origins(Observer):
    """Notes the op behind each instruction. LLVM carries that to the assembly, as if ops were lines of a file."""

    def __init__(self) -> None:
        self._numbers: dict[Op | None, int] = {None: 0}
        self._modules: dict[Module, None] = {}
        self._open: list[Op | None] = [None]

    @contextmanager
    def statement(self, state: State, op: Op) -> Iterator[None]:
        self._modules[state.f.module] = None
        self._open.append(op)
        self.source(state.f, op)
        yield
        self._open.pop()
        self.source(state.f, self._open[-1])

    def source(self, f: Function, op: Op | None) -> None:
        f._lines.append(f"; op {self._numbers.setdefault(op, len(self._numbers))}")

    def listing(self, stage: str) -> list[Line]:
        """The lines of `machine.listing` for the modules that were printed under this observer."""
        ops, split = list(self._numbers), _llvm_lines if stage == "llvm" else _assembly_lines
        texts = (machine.listing(_WithDebugLines(module), stage) for module in self._modules)
        return [Line(line, ops[number]) for text in texts for line, number in split(text)]


_DEBUG_UNIT = """
!llvm.dbg.cu = !{!0}
!llvm.module.flags = !{!2}
!0 = distinct !DICompileUnit(language: DW_LANG_C, file: !1, emissionKind: DebugDirectivesOnly)
!1 = !DIFile(filename: "ops", directory: "")
!2 = !{i32 2, !"Debug Info Version", i32 3}
!3 = !DISubroutineType(types: !{})"""
_DEBUG_FUNCTION = (
    'distinct !DISubprogram(name: "f", scope: !1, file: !1, type: !3, spFlags: DISPFlagDefinition, unit: !0)'
)


class _WithDebugLines(Module):
    def __init__(self, module: Module) -> None:
        vars(self).update(vars(module))
        self.functions = [*module.functions[1:], module.functions[0]]  # readers want the kernels first

    def __str__(self) -> str:
        rows, notes, number, scope = [], [_DEBUG_UNIT], "0", 3
        for row in super().__str__().splitlines():
            if row.startswith("; op "):
                number = row.removeprefix("; op ")
                continue
            if row.startswith("define "):
                number, scope = "0", scope + 1
                notes.append(f"!{scope} = {_DEBUG_FUNCTION}")
                row = f"{row.removesuffix('{')}!dbg !{scope} {{"
            elif row.startswith("  "):
                row += f", !dbg !DILocation(line: {number}, scope: !{scope})"
            rows.append(row)
        return "\n".join([*rows, *notes, ""])


def _llvm_lines(text: str) -> Iterator[tuple[str, int]]:
    numbers = dict(re.findall(r"^!(\d+) = (?:distinct )?!DILocation\(line: (\d+)", text, re.MULTILINE))
    for row in text.partition("\n!llvm.")[0].splitlines():
        note = re.search(r",? !dbg !(\d+)", row)
        yield (row.replace(note[0], ""), int(numbers.get(note[1], 0))) if note else (row, 0)


def _assembly_lines(text: str) -> Iterator[tuple[str, int]]:
    number = 0
    for row in text.splitlines():
        if found := re.match(r"\s*\.loc\s+\d+ (\d+)", row):
            number = int(found[1])
        elif not re.match(
            r"\.?L(tmp|func_begin|line_table|sec_end)|\s*\.(cfi_|file\s+\d|section\s+\S*debug_)", row
        ):
            yield row, number if re.match(r"\s+[a-z]", row) else 0
