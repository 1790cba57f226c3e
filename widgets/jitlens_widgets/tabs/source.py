"""The Source tab: the user's lines, each with what became of it."""

from __future__ import annotations

import ast
import linecache
from collections import defaultdict
from html import escape
from pathlib import PurePath

from pygments.lexers.python import PythonLexer

from jitlens.errors import NOWHERE, Location
from jitlens.records.trace import Trace
from jitlens_widgets import markup
from jitlens_widgets.verdict import counted, duration, number
from jitlens_widgets.view import View

Line = tuple[str, int]
_HARMLESS = (ast.Import, ast.ImportFrom, ast.FunctionDef, ast.ClassDef)


def _compiled_lines(trace: Trace) -> set[Line]:
    lines: set[Line] = set()
    for region in trace.regions:
        lines.update((region.location.file, n) for n in range(region.location.line, region.last_line + 1))
        for op in region.traced.walk():
            where: Location | None = op.location
            while where is not None and where is not NOWHERE:
                lines.update((where.file, n) for n in range(where.line, max(where.end_line, where.line) + 1))
                where = where.caller
    return lines


def _note(kind: str, title: str, text: str, remedy: str = "") -> str:
    advice = f' <span class="jl-faint">{markup.prose(remedy)}</span>' if remedy else ""
    return f'<div class="jl-note jl-{kind}"><b>{title}</b> {markup.sentence(text)}{advice}</div>'


def _remarks(view: View) -> dict[Line, list[str]]:
    """What there is to say about compiled lines."""
    notes: dict[Line, list[str]] = defaultdict(list)
    for region in view.trace.regions:
        start = region.location.file, region.location.line
        notes[start] += (_note("remark", "Compiled again", reason) for reason in region.recompiles)
        for record in region.passes:
            for note in record.declined if record.name == "fusion" else ():
                notes[note.location.file, note.line].append(_note("remark", "Fusion", note.text))
    for region, why in view.measurement.unmeasured if view.measurement else ():
        notes[region.location.file, region.location.line].append(_note("remark", "Not measured", why))
    return notes


def _times(view: View) -> dict[Line, str]:
    totals: dict[Line, tuple[float, float, int]] = {}
    for timing in view.measurement.timings if view.measurement else ():
        start = timing.region.location.file, timing.region.location.line
        numpy, ours, calls = totals.get(start, (0, 0, 0))
        totals[start] = numpy + timing.numpy_seconds, ours + timing.seconds, calls + timing.region.calls
    return {
        start: f'<span class="jl-time">{(counted(calls, "call") + ": ") * (calls > 1)}'
        f"NumPy {duration(numpy)} → {duration(ours)} <b>{number(numpy / ours)}×</b></span>"
        for start, (numpy, ours, calls) in totals.items()
        if max(numpy, ours) >= sum(total[0] for total in totals.values()) / 100  # the Speed tab has the rest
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


def draw(view: View) -> str:
    compiled, notes, times = _compiled_lines(view.trace), _remarks(view), _times(view)
    in_python = {(line.file, line.line): line for line in view.trace.python_lines}
    starts = [region.location.file for region in view.trace.regions]
    files = dict.fromkeys([*starts, *sorted(file for file, _ in (*in_python, *compiled))])
    rows: list[str] = []
    advised: set[str] = set()  # a remedy is given once
    for file in files:
        lines = [line.rstrip("\n") for line in linecache.getlines(file)]
        statements, code = _statements(lines), markup.highlighted(lines, PythonLexer())
        harmless = {statement.lineno for statement in statements if isinstance(statement, _HARMLESS)}
        touched = {n for other, n in (*compiled, *in_python) if other == file}
        spans = _spans(statements, touched) or [range(n, n + 1) for n in sorted(touched)]
        for span in spans:
            if rows or len(files) > 1:
                title = PurePath(file).name if PurePath(file).stem.isidentifier() else "notebook cell"
                rows.append(f'<div class="jl-file">{escape(title)}</div>')
            for n in span:
                where, text = (file, n), code[n - 1] if n <= len(code) else "(no source)"
                state = "python" if where in in_python else "compiled" if where in compiled else "idle"
                tag = f'<span class="jl-tag">{"Python" if state == "python" else ""}</span>'
                rows.append(markup.row(text + times.get(where, ""), f"{tag}{n}", where, f"jl-{state}"))
                if (line := in_python.get(where)) is not None and n not in harmless:
                    title = "Partly compiled" if where in compiled else "Ran in Python"
                    rows.append(
                        _note("python", title, line.reason, line.remedy * (line.remedy not in advised))
                    )
                    advised.add(line.remedy)
                rows += dict.fromkeys(notes.get(where, ()))
    legend = '<span class="jl-key kernel">compiled</span><span class="jl-key write">Python</span>'
    hint = '<span class="jl-right">Click a line to find it in the graph, the passes and the IR</span>'
    return f'{markup.listing(rows)}<div class="jl-legend">{legend}{hint}</div>'
