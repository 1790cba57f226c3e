"""The Source tab: the user's lines, each with what became of it."""

from __future__ import annotations

import ast
import linecache
from collections import defaultdict
from html import escape
from pathlib import PurePath

from pygments.lexers.python import PythonLexer

from jitlens.records import remarks
from jitlens.records.dot import line_class
from jitlens.records.profile import LineTime
from jitlens.records.work import SourceLine
from jitlens_widgets import markup
from jitlens_widgets.verdict import counted, duration, line_numbers, number
from jitlens_widgets.view import View

_HARMLESS = (ast.Import, ast.ImportFrom, ast.FunctionDef, ast.ClassDef)
_HEAD = '<span class="jl-cost">{}</span><span class="jl-cost">jitlens</span><span class="jl-line"></span>'
_NEGLIGIBLE = 0.002  # of the time of all lines


def _note(kind: str, title: str, text: str, remedy: str = "") -> str:
    advice = f' <span class="jl-faint">{markup.prose(remedy)}</span>' if remedy else ""
    return f'<div class="jl-note jl-{kind}"><b>{title}</b> {markup.sentence(text)}{advice}</div>'


def _remarks(view: View) -> dict[SourceLine, list[str]]:
    """What there is to say about compiled lines."""
    notes: dict[SourceLine, list[str]] = defaultdict(list)
    for remark in remarks.on_compiled_lines(view.trace):
        notes[remark.line].append(_note("remark", remark.title, remark.reason, remark.remedy))
    measurement = view.study.now.measurement
    for region, why in measurement.unmeasured if measurement else ():
        notes[region.location.file, region.location.line].append(_note("remark", "Not measured", why))
    return notes


def _region_times(view: View) -> dict[SourceLine, str]:
    totals: dict[SourceLine, tuple[float, float, int, int, bool]] = {}
    measurement = view.study.now.measurement
    for timing in measurement.timings if measurement else ():
        region = timing.region
        numpy, ours, calls, _, stopped = totals.get(
            start := (region.location.file, region.location.line), (0, 0, 0, 0, False)
        )
        totals[start] = (
            numpy + timing.numpy_seconds,
            ours + timing.seconds,
            calls + region.calls,
            region.last_line,
            stopped or timing.stopped,
        )
    return {
        start: f'<span class="jl-time">{line_numbers(range(start[1], max(last, start[1]) + 1))}'
        f"{(', ' + counted(calls, 'call')) * (calls > 1)}: {'over ' * stopped}{duration(numpy)} → {duration(ours)} "
        f"<b>{'≥ ' * stopped}{number(numpy / ours)}×</b></span>"
        for start, (numpy, ours, calls, last, stopped) in totals.items()
        if max(numpy, ours) >= sum(total[0] for total in totals.values()) / 100  # the Speed tab has the rest
    }


def _costs(view: View) -> dict[SourceLine, str]:
    """Two cells for each line, with bars on one scale."""
    lines: dict[SourceLine, LineTime] = view.study.now.profile.lines if view.study.now.profile else {}
    sides = {side: [getattr(time, side) or 0 for time in lines.values()] for side in ("numpy", "compiled")}
    longest = max(*sides["numpy"], *sides["compiled"], 1e-12, 0)
    totals = {side: sum(times) for side, times in sides.items()}

    def cell(time: LineTime, side: str) -> str:
        seconds = getattr(time, side) or 0
        if seconds <= totals[side] * _NEGLIGIBLE:
            return '<span class="jl-cost"></span>'
        text = "≈ " * (side == "compiled" and time.is_estimate) + duration(seconds)
        return (
            f'<span class="jl-cost jl-{side}-time" style="--jl-share: {seconds / longest:.1%}">{text}</span>'
        )

    return {line: cell(time, "numpy") + cell(time, "compiled") for line, time in lines.items()}


def _statements(lines: list[str]) -> list[ast.stmt]:
    try:
        return ast.parse("\n".join(lines)).body
    except SyntaxError:  # the file has been edited since
        return []


def _spans(statements: list[ast.stmt], touched: set[int]) -> list[range]:
    """The lines to show: the functions that ran, or everything if code outside functions did."""
    spans = []
    for statement in statements:
        first = min(node.lineno for node in (statement, *getattr(statement, "decorator_list", ())))
        span = range(first, (statement.end_lineno or first) + 1)
        if not touched.isdisjoint(span):
            if isinstance(statement, ast.ClassDef):
                spans += _spans(statement.body, touched)
            elif isinstance(statement, ast.FunctionDef):
                spans.append(span)
            else:
                return [range(1, (statements[-1].end_lineno or 0) + 1)]
    return spans


def _legend(view: View) -> str:
    profile, hint = view.study.now.profile, "Click a line to find it in the other tabs"
    entries = markup.keys({"kernel": "compiled", "write": "Python"})
    if profile and any(time.is_estimate for time in profile.lines.values()):
        entries += "<span>≈ an estimated share of a measured kernel or loop that runs several lines</span>"
    if profile and not profile.is_complete:
        entries += f"<span>Some lines took too long to time {markup.button(view, 'longer', 'Measure for longer')}</span>"
    return markup.legend(entries, hint)


def draw(view: View) -> str:
    notes, totals, costs = _remarks(view), _region_times(view), _costs(view)
    # A line of a helper may be in several regions, and then leads to the slowest.
    by_time = sorted(enumerate(view.trace.regions), key=lambda pair: pair[1].seconds)
    compiled = {line: at for at, region in by_time for line in region.lines}
    in_python = {(line.file, line.line): line for line in view.trace.python_lines}
    starts = [region.location.file for region in view.trace.regions]
    files = dict.fromkeys([*starts, *sorted(file for file, _ in (*in_python, *compiled))])
    rows = [markup.row("", _HEAD.format(view.study.baseline), "jl-idle jl-head")]
    advised: set[str] = set()  # a remedy is given once
    for file in files:
        lines = [line.rstrip("\n") for line in linecache.getlines(file)]
        touched = {n for other, n in (*compiled, *in_python) if other == file}
        statements = _statements(lines)
        harmless = {statement.lineno for statement in statements if isinstance(statement, _HARMLESS)}
        for at, span in enumerate(_spans(statements, touched) or [range(n, n + 1) for n in sorted(touched)]):
            if at or len(files) > 1:
                title = PurePath(file).name if PurePath(file).stem.isidentifier() else "notebook cell"
                title *= not at
                rows.append(f'<div class="jl-file">{escape(title)}</div>')
            code = markup.highlighted(lines[span.start - 1 : span.stop - 1][: markup.MAX_ROWS], PythonLexer())
            for n, text in zip(span, code or ["(no source)"]):
                where = file, n
                state = "python" if where in in_python else "compiled" if where in compiled else "idle"
                cost = costs.get(where) or f'<span class="jl-tag">{"Python" * (state == "python")}</span>'
                region = f" region-{compiled[where]}" if where in compiled else ""
                gutter, classes = (
                    f'{cost}<span class="jl-line">{n}</span>',
                    f"jl-{state} {line_class(*where)}{region}",
                )
                rows.append(markup.row(text + totals.get(where, ""), gutter, classes))
                if (line := in_python.get(where)) is not None and n not in harmless:
                    title = "Partly compiled" if where in compiled else "Ran in Python"
                    rows.append(
                        _note("python", title, line.reason, line.remedy * (line.remedy not in advised))
                    )
                    advised.add(line.remedy)
                rows += dict.fromkeys(notes.get(where, ()))
    return markup.listing(rows) + _legend(view)
