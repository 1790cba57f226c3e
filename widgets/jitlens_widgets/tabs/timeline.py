"""The timeline in the Speed tab: a row for each kernel, loop and transfer, in a lane for each device."""

from __future__ import annotations

import math
from html import escape

from jitlens.records.dot import line_class
from jitlens.records.timeline import Task, Timeline
from jitlens_widgets.verdict import duration, line_numbers, size

_MAX_ROWS = 24
_WIDTH, _THINNEST = 1000, 1.5  # in the units of the picture


def _bars(task: Task, end: float) -> str:
    """Spans that are too close to tell apart are drawn as one."""
    merged: list[list[float]] = []
    for span in (span for span in task.spans if span[0] < end):
        left, right = (_WIDTH * time / end for time in span)
        if merged and left - merged[-1][1] < _THINNEST / 2:
            merged[-1][1] = max(right, merged[-1][1])
        else:
            merged.append([left, right])
    path = "".join(
        f"M{left:.1f} 0h{max(right - left, _THINNEST):.1f}v1H{left:.1f}z" for left, right in merged
    )
    return f'<svg viewBox="0 0 {_WIDTH} 1" preserveAspectRatio="none" aria-hidden="true"><path d="{path}"/></svg>'


def _row(task: Task, timeline: Timeline) -> str:
    links = " ".join(line_class(*line) for line in task.shares)
    name = escape(task.name) + (f" · {size(task.bytes)}" if task.bytes is not None else "")
    lines = line_numbers({line for _, line in task.shares})
    count = f"{task.count:,}×" if task.count > 1 else ""
    return (
        f'<div class="jl-task {task.kind} {links}" title="{name}, {lines}">'
        f'<span class="jl-name">{name} <span class="jl-faint">· {lines}</span></span>'
        f'<span class="jl-track">{_bars(task, timeline.end)}</span><span class="jl-faint">{count}</span>'
        f'<span>{duration(task.seconds)}</span><span class="jl-faint">{task.seconds / timeline.seconds:.0%}</span></div>'
    )


def _axis(end: float) -> str:
    power = 10 ** math.floor(math.log10(end / 5))
    step = next(k * power for k in (1, 2, 5, 10) if end / (k * power) <= 6)
    ticks = "".join(
        f'<span style="left: {at * step / end:.1%}">{duration(at * step).replace(".0 ", " ") if at else 0}</span>'
        for at in range(int(end / step) + 1)
    )
    return f'<div class="jl-task jl-axis"><span></span><span class="jl-track">{ticks}</span></div>'


def draw(timeline: Timeline) -> str:
    # A loop whose kernels take all of its time would only be a row of specks.
    tasks = [task for task in timeline.tasks if task.count or task.seconds > timeline.seconds / 50]
    longest = sorted(tasks, key=lambda task: -task.seconds)
    rows = []
    lanes = dict.fromkeys(task.device for task in tasks)
    for lane in lanes:
        if len(lanes) > 1:
            rows.append(f'<div class="jl-lane">{escape(lane)}</div>')
        rows += (
            _row(task, timeline) for task in tasks if task.device == lane and task in longest[:_MAX_ROWS]
        )
    notes = []
    if rest := longest[_MAX_ROWS:]:
        notes.append(
            f"{len(rest):,} shorter ones take {duration(sum(task.seconds for task in rest))} together."
        )
    if timeline.is_cut:
        notes.append(f"The bars show the first {duration(timeline.end)}; the totals are for the whole call.")
    note = f'<p class="jl-faint">{" ".join(notes)}</p>' if notes else ""
    return (
        f'<div class="jl-timeline" tabindex="0" role="group" aria-label="Timeline" data-walk>'
        f"{''.join(rows)}{_axis(timeline.end)}</div>{note}"
    )
