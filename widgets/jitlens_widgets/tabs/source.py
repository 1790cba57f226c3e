"""The Source tab: the user's lines, each with what became of it."""

from __future__ import annotations

import ast
import linecache
from collections import defaultdict
from collections.abc import Iterator
from html import escape
from pathlib import PurePath

from pygments.lexers.python import PythonLexer

from jitlens.records import remarks
from jitlens.records.dot import line_class
from jitlens.records.measurement import RegionTiming
from jitlens.records.profile import LineTime
from jitlens.records.work import SourceLine
from jitlens_widgets import markup
from jitlens_widgets.verdict import counted, duration, line_numbers, number
from jitlens_widgets.view import View

_MAX_SAVED = 120
_HEAD = '<span class="jl-cost">{}</span><span class="jl-cost">jitlens</span><span class="jl-line"></span>'
_NEGLIGIBLE = 0.002  # of the time of all lines


def _notes(view: View) -> dict[SourceLine, dict[str, None]]:
    """The HTML of what there is to say about each line."""
    notes: dict[SourceLine, dict[str, None]] = defaultdict(dict)
    measurement = view.study.now.measurement
    for remark in (
        *remarks.on_python_lines(view.trace),
        *remarks.on_compiled_lines(view.trace),
        *(remarks.on_unmeasured(measurement) if measurement else ()),
    ):
        advice = f' <span class="jl-faint">{markup.prose(remark.remedy)}</span>' * bool(remark.remedy)
        notes[remark.line][f"<b>{escape(remark.title)}</b> {markup.sentence(remark.reason)}{advice}"] = None
    return notes


def _gain(timings: list[RegionTiming]) -> str:
    """For the regions that start on one line."""
    first, last = timings[0].region.location.line, max(timing.region.last_line for timing in timings)
    numpy, ours = sum(t.numpy_seconds for t in timings), sum(t.seconds for t in timings)
    calls, is_bound = sum(t.region.calls for t in timings), any(t.stopped for t in timings)
    where = line_numbers(range(first, max(first, last) + 1)) + f", {counted(calls, 'call')}" * (calls > 1)
    times = f"{'over ' * is_bound}{duration(numpy)} → {duration(ours)}"
    return (
        f'<div class="jl-gain{" jl-none" * (numpy < ours)}">'
        + f"<span>{where}: {times} <b>{'≥ ' * is_bound}{number(numpy / ours)}×</b></span></div>"
    )


def _gains(view: View) -> dict[SourceLine, str]:
    """The verdict speaks for a single region, and the Speed tab has the small ones."""
    measurement = view.study.now.measurement
    if measurement is None or len(view.trace.regions) == 1 and not view.trace.python_lines:
        return {}
    starts: dict[SourceLine, list[RegionTiming]] = defaultdict(list)
    least = (measurement.numpy_seconds - measurement.shared_seconds) / 100
    for timing in measurement.timings:
        starts[timing.region.location.file, timing.region.location.line].append(timing)
    return {
        start: _gain(timings)
        for start, timings in starts.items()
        if sum(max(timing.numpy_seconds, timing.seconds) for timing in timings) >= least
    }


def _costs(view: View) -> dict[SourceLine, str]:
    """Two cells for each line that matters on either side, with bars on one scale."""
    lines = view.study.now.profile.lines if view.study.now.profile else {}
    times = {line: (time.numpy or 0, time.compiled or 0) for line, time in lines.items()}
    totals = [sum(side) for side in zip(*times.values())]
    longest = max(map(max, times.values()), default=0)

    def cell(seconds: float, side: str, sign: str = "") -> str:
        if not seconds:
            return '<span class="jl-cost"></span>'
        style = f"--jl-share: {seconds / longest:.1%}"
        return f'<span class="jl-cost jl-{side}-time" style="{style}">{sign}{duration(seconds)}</span>'

    return {
        line: cell(numpy, "numpy") + cell(ours, "compiled", "≈ " * lines[line].is_estimate)
        for line, (numpy, ours) in times.items()
        if numpy > totals[0] * _NEGLIGIBLE or ours > totals[1] * _NEGLIGIBLE
    }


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
    in_python = f", {duration(view.trace.python_seconds)} in all" * bool(view.trace.python_seconds)
    entries = markup.keys({"kernel": "compiled", "write": f"Python{in_python}"})
    if profile and any(time.is_estimate for time in profile.lines.values()):
        entries += "<span>≈ an estimated share of a measured kernel or loop that runs several lines</span>"
    if profile and not profile.is_complete:
        entries += f"<span>Some lines took too long to time {markup.button(view, 'longer', 'Measure for longer')}</span>"
    return markup.legend(entries, hint)


def _shown(view: View) -> Iterator[tuple[str | None, list[tuple[SourceLine, str]]]]:
    """Runs of lines with their text. Each has a heading, which may be empty, unless it is all that there is."""
    touched = {line for region in view.trace.regions for line in region.lines}
    touched |= {(line.file, line.line) for line in view.trace.python_lines}
    files = dict.fromkeys([*(r.location.file for r in view.trace.regions), *sorted(f for f, _ in touched)])
    for file in files:
        lines = [line.rstrip("\n") for line in linecache.getlines(file)]
        numbers = {n for other, n in touched if other == file}
        title = PurePath(file).name if PurePath(file).stem.isidentifier() else "notebook cell"
        for at, span in enumerate(
            _spans(_statements(lines), numbers) or [range(n, n + 1) for n in sorted(numbers)]
        ):
            texts = [
                ((file, n), lines[n - 1] if n <= len(lines) else "(no source)")
                for n in span[: markup.MAX_ROWS]
            ]
            yield "" if at else title if len(files) > 1 else None, texts


def draw(view: View) -> str:
    notes, gains, costs = _notes(view), _gains(view), _costs(view)
    # A line of a helper may be in several regions, and then leads to the slowest.
    by_time = sorted(enumerate(view.trace.regions), key=lambda pair: pair[1].seconds)
    compiled = {line: at for at, region in by_time for line in region.lines}
    in_python = {(line.file, line.line) for line in view.trace.python_lines}
    rows = [markup.row("", _HEAD.format(view.study.baseline), "jl-idle jl-head")]
    for heading, lines in _shown(view):
        if heading is not None:
            rows.append(f'<div class="jl-file">{escape(heading)}</div>')
        for (where, _), code in zip(lines, markup.highlighted((text for _, text in lines), PythonLexer())):
            state = "python" if where in in_python else "compiled" if where in compiled else "idle"
            cost = costs.get(where) or f'<span class="jl-tag">{"Python" * (state == "python")}</span>'
            region = f" region-{compiled[where]}" if where in compiled else ""
            gutter, classes = (
                f'{cost}<span class="jl-line">{where[1]}</span>',
                f"jl-{state} {line_class(*where)}{region}",
            )
            rows.append(gains.get(where, "") + markup.row(code, gutter, classes))
            kind = "python" if state == "python" else "remark"
            rows += (f'<div class="jl-note jl-{kind}">{note}</div>' for note in notes.get(where, ()))
    return markup.listing(rows) + _legend(view)


def plain_table(view: View) -> str:
    """For a saved notebook, which has no style sheet."""
    notes, times = _notes(view), view.study.now.profile.lines if view.study.now.profile else {}
    rows = []
    for where, text in [line for _, lines in _shown(view) for line in lines][:_MAX_SAVED]:
        time = times.get(where, LineTime())
        numpy, ours = (duration(seconds) if seconds else "" for seconds in (time.numpy, time.compiled))
        code = f'<code style="white-space: pre; background: none">{escape(text)}</code>'
        text = "<br>".join([code, *notes.get(where, ())])
        cells = numpy, "≈&nbsp;" * time.is_estimate + ours, str(where[1])
        rows.append(markup.table_row(*(cell.replace(" ", "&nbsp;") for cell in cells), markup.left(text)))
    return markup.table([view.study.baseline, "jitlens", "", ""], rows)
