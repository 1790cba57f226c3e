"""Watches one run, and turns what it sees into a Trace."""

from __future__ import annotations

import ast
import time
from collections.abc import Callable
from functools import partial
from types import MethodType
from typing import Any

from jitlens import settings
from jitlens.decorator import Function, function
from jitlens.errors import Location, TraceError, Untraceable
from jitlens.records import replay
from jitlens.records.trace import PythonLine, Region, Trace
from jitlens.runtime.call_site import CallSite
from jitlens.runtime.cell import cell_program
from jitlens.runtime.program import FragmentSite, Program
from jitlens.runtime.site import Entry, Site
from jitlens.runtime.variant import Variant
from jitlens.tracing import guards, names, source


class Recorder:
    """Each site comes here on its first visit. After that its calls are only counted and timed."""

    def __init__(self, takes_snapshots: bool) -> None:
        self.regions: dict[Variant, Region] = {}
        self.lines: dict[tuple[str, int], PythonLine] = {}
        self.overhead = 0.0  # seconds spent on compiling and copying
        self._takes_snapshots, self._room = takes_snapshots, replay.SNAPSHOT_BYTES
        self._sampled_seconds: dict[Region, float] = {}
        self._chained: set[tuple[Variant, Any]] = set()
        self._slots: dict[Program, list[Entry | None]] = {}
        self._timed: dict[Site, Entry] = {}

    def slots(self, program: Program) -> list[Entry | None]:
        if program not in self._slots:
            self._slots[program] = [
                program.sites[at].miss if at in program.sites else slot
                for at, slot in enumerate(program.slots)
            ]
        return self._slots[program]

    def forget(self) -> None:
        """Break the cycles through the entries, so that snapshots are freed as soon as their Trace is."""
        for table in (self.regions, self._sampled_seconds, self._chained, self._slots, self._timed):
            table.clear()

    def visit(self, site: Site, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        __tracebackhide__ = True
        return self._timed.get(site, partial(self._first_visit, site))(*args, **kwargs)

    def _first_visit(self, site: Site, /, *args: Any, **kwargs: Any) -> Any:
        __tracebackhide__ = True
        started, known = time.perf_counter(), _variant_count(site)
        variant = site.choose(args, kwargs)
        entry: Entry | None = None
        if isinstance(variant, Untraceable):
            self._note_python(site, variant)
        else:
            if variant not in self.regions:
                self.regions[variant] = _region(site, variant, "`-q` keeps no copy of its inputs")
                self.regions[variant].was_cached = known == _variant_count(site)
            if (key := (variant, settings.scope())) in self._chained:
                entry = site.direct(variant)  # only native guards failed; asking them again would not end
            else:
                self._chained.add(key)
                entry = self._timed[site] = self._timing(site, variant)
        if isinstance(site, FragmentSite) and site.program in self._slots:
            if site in self._timed or site.refusal:
                self._slots[site.program][site.slot] = self._timed.get(site)
        self.overhead += time.perf_counter() - started
        return (entry or site.in_python)(*args, **kwargs)

    def _timing(self, site: Site, variant: Variant) -> Entry:
        region, scope, clock = self.regions[variant], settings.scope(), time.perf_counter
        run, otherwise = variant.entry(None, _missed), self._timed.get(site, partial(self._first_visit, site))
        next_sample = region.calls if self._takes_snapshots else -1

        def timed(*args: Any, **kwargs: Any) -> Any:
            __tracebackhide__ = True
            nonlocal next_sample
            if settings.scope() is not scope:
                return otherwise(*args, **kwargs)
            sample = self._sample(site, variant, args, kwargs) if region.calls == next_sample else None
            started, result = clock(), None
            try:
                result = run(*args, **kwargs)
            finally:
                if result is not _missed:
                    seconds = clock() - started
                    region.seconds += seconds
                    region.calls += 1
                    if sample is not None:
                        self._keep(region, sample, seconds)
                        next_sample = 2 * region.calls - 1 if region.work_varies else -1
            return otherwise(*args, **kwargs) if result is _missed else result

        return timed

    def _sample(
        self, site: Site, variant: Variant, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> replay.Replay | str | None:
        """A snapshot of the call that is about to be made, if it is a call of this variant."""
        started, flat, sample = time.perf_counter(), (*args, *kwargs.values()), None
        fits = variant.signature == (len(flat), tuple(kwargs))
        if fits and guards.first_failure(variant.traced.guards, flat) is None:
            sample = replay.capture(replay.Subject.of(site), variant, flat, self._room)
        self.overhead += time.perf_counter() - started
        return sample

    def _keep(self, region: Region, sample: replay.Replay | str, seconds: float) -> None:
        """Where calls differ, the longest one sampled stands for all, because the time goes to such calls."""
        seconds /= 2 if region.calls == 1 else 1  # the first call finds everything cold
        if seconds >= self._sampled_seconds.get(region, 0):
            self._room += _size(region.replay) - _size(sample)
            region.replay, self._sampled_seconds[region] = sample, seconds

    def _note_python(self, site: Site, refusal: Untraceable) -> None:
        where = refusal.location or site.location
        if isinstance(site, CallSite):
            if site.program is not None:  # its own statements will speak for themselves
                return
        elif isinstance(site, FragmentSite) and site.fragment.expression is not None:
            return
        own, reason = site.location, refusal.cause
        if (where.file, where.line) != (own.file, own.line):
            inside = f" in `{where.function}`" if where.function != own.function else ""
            reason = f"line {where.line}{inside} does not compile: {reason}"
        if not (isinstance(site, FragmentSite) and _does_nothing(site.fragment.node)):
            self.lines.setdefault(
                (own.file, own.line), PythonLine(own.file, own.line, reason, refusal.remedy)
            )


def _variant_count(site: Site) -> int:
    return sum(map(len, site.variants.values()))


def _size(sample: replay.Replay | str) -> int:
    return 0 if isinstance(sample, str) else sample.size


def _missed(*args: Any, **kwargs: Any) -> Any:
    return _missed


def _does_nothing(node: ast.AST) -> bool:
    return (
        isinstance(node, (ast.Pass, ast.Global, ast.Nonlocal))
        or isinstance(node, ast.Expr)
        and isinstance(node.value, ast.Constant)
    )


def _region(site: Site, variant: Variant, why_no_replay: str) -> Region:
    last: Any
    if isinstance(site, FragmentSite):
        last = (
            site.fragment.expression or site.fragment.block[site.fragment.start + variant.traced.reached - 1]
        )
    else:
        assert isinstance(site, CallSite)
        last = names.body_of(source.definition(site.function))[-1]
    reasons = [other.reason for variants in site.variants.values() for other in variants if other.reason]
    return Region(variant, site.location, last.end_lineno, reasons, why_no_replay)


def _record(
    run: Callable[[], Any], changes: dict[str, Any], snapshots: bool, overrides: dict[str, Any]
) -> Trace:
    __tracebackhide__ = True
    recorder = Recorder(snapshots)
    with settings.watching(recorder, changes):
        options, started = settings.get_options() | overrides, time.perf_counter()
        result = run()
        seconds = time.perf_counter() - started
    regions = [region for region in recorder.regions.values() if region.calls]
    in_python = (
        max(seconds - recorder.overhead - sum(region.seconds for region in regions), 0)
        if recorder.lines
        else 0
    )
    lines = sorted(recorder.lines.values(), key=lambda line: (line.file, line.line))
    recorder.forget()
    return Trace(result, regions, lines, options, in_python)


def record_call(
    fn: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any], *, snapshots: bool = True
) -> Trace:
    """Make one call of a plain or decorated function."""
    __tracebackhide__ = True
    if isinstance(fn, MethodType):
        args = (fn.__self__, *args)
        fn = fn.__func__
    site = (fn if isinstance(fn, Function) else function(fn)).site
    return _record(partial(site.miss, *args, **kwargs), {}, snapshots, site.overrides)


def record_cell(
    text: str,
    file: str,
    namespace: dict[str, Any],
    changes: dict[str, Any],
    *,
    snapshots: bool = True,
    flags: int = 0,
) -> Trace:
    """Run the source of a cell once in `namespace`. `linecache` has to know it under the name `file`."""
    __tracebackhide__ = True
    return _record(cell_program(text, file, namespace, flags).run, changes, snapshots, {})


def lower(site: CallSite, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Trace:
    variant = site.choose(args, kwargs)
    if isinstance(variant, Untraceable):
        where: Location = variant.location or site.location
        raise TraceError(where, variant.cause, variant.remedy)
    site.direct(variant)
    return Trace(
        None, [_region(site, variant, "it was compiled without being run")], [], dict(variant.options)
    )
