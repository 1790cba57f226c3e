"""The Speed tab: NumPy against each set of options tried, and where the time and the differences are."""

from __future__ import annotations

import math
from collections.abc import Iterator
from html import escape

from jitlens.records.agreement import Difference
from jitlens.records.dot import line_class
from jitlens.records.measurement import Measurement
from jitlens_widgets import markup, plot
from jitlens_widgets.tabs import timeline
from jitlens_widgets.verdict import duration, number, region_name
from jitlens_widgets.view import View

_MAX_DIFFERENCES = 12
_HOW_TO_SWEEP = (
    "Write a function that makes the inputs for a size, such as `def inputs(n): return {'x': np.ones(n)}`, and "
    "add `--sweep inputs` to the magic, or call `explorer.sweep(inputs)`."
)


def _time_table(measurement: Measurement) -> str:
    rows = [
        markup.table_row(
            escape(region_name(timing.region)),
            f"{timing.region.calls:,}",
            "&gt; " * timing.stopped + duration(timing.numpy_seconds),
            duration(timing.seconds),
            f"{number(timing.numpy_seconds / timing.seconds)}×",
            classes=line_class(timing.region.location.file, timing.region.location.line),
        )
        for timing in measurement.timings
    ]
    for region, _ in measurement.unmeasured:
        rows.append(
            markup.table_row(
                escape(region_name(region)), f"{region.calls:,}", "?", duration(region.seconds), "?"
            )
        )
    if measurement.python_seconds:
        rows.append(markup.table_row("Python", "", *[duration(measurement.python_seconds)] * 2, ""))
    return (
        markup.table(["Where", "Calls", measurement.baseline, "jitlens", "Speed-up"], rows)
        if len(rows) > 1
        else ""
    )


def _difference_row(difference: Difference) -> str:
    name = f"<code>{escape(difference.name)}</code>"
    if not math.isfinite(difference.absolute):
        return markup.table_row(f"⚠ {name}", "differs", "", "", classes="jl-bad")
    ulp = f"{math.ceil(difference.ulp):,}" if difference.ulp < 1e6 else f"{difference.ulp:.1e}"
    sizes = f"{difference.absolute:.1e}", f"{difference.relative:.1e}"
    if difference.is_rounding:
        return markup.table_row(name, ulp, *sizes)
    return markup.table_row(f"⚠ {name}", ulp, *sizes, classes="jl-bad")


def _difference_table(measurement: Measurement) -> str:
    differing = sorted((d for d in measurement.differences if d.ulp), key=lambda d: (d.is_rounding, -d.ulp))
    if not differing:
        return ""
    worst = {difference.name: difference for difference in reversed(differing)}
    rows = [_difference_row(d) for d in differing if worst[d.name] is d][:_MAX_DIFFERENCES]
    return markup.table(["Largest difference in", "ULP", "Absolute", "Of its largest value"], rows)


def _section(title: str, remark: str, body: str) -> str:
    return f'<section><h4>{title} <span class="jl-faint">{remark}</span></h4>{body}</section>'


def _faint(text: str) -> str:
    return f'<p class="jl-faint">{markup.prose(text)}</p>'


def _plot(svg: str) -> str:
    return f'<div class="jl-plot">{svg}</div>'


def _timeline(view: View) -> str:
    profile = view.study.now.profile
    found = profile.timelines.get(view.region) if profile else None
    if found is None:
        return _section(
            "Timeline", "", _faint("This region could not be timed." if profile else "Not timed yet.")
        )
    remark = f"one call, {duration(found.seconds)} with clocks around its kernels {markup.region_menu(view)}"
    return _section(
        "Timeline", remark, timeline.draw(found) if found.tasks else _faint("It has no kernels or loops.")
    )


def _worth(view: View) -> str:
    now = view.study.now
    button = markup.button(view, "weigh", "Measure again" if now.without else "What is each pass worth?")
    if not now.without:
        return button and _section("Passes", button, "")
    return _section("Passes", f"the time with each left out {button}", _plot(plot.worth(now, themed=True)))


def _sweep(view: View) -> str:
    now = view.study.now
    if now.sweep is None:
        text = "Not measured yet for these options." if view.study.has_sweep else _HOW_TO_SWEEP
        return _section("Input size", "", _faint(text)) * view.is_live
    skipped = "".join(
        _faint(f"Size {size:,} was left out: {why}.") for size, why in now.sweep.skipped.items()
    )
    picture = _plot(plot.sweep(view.study, themed=True)) if now.sweep.speedups else ""
    return _section("Input size", escape(region_name(view.trace.slowest)), picture + skipped)


def draw(view: View) -> str:
    if (measurement := view.study.now.measurement) is None:
        return markup.message("Not measured yet.")
    reasons = "".join(
        _faint(f"Not measured ({region_name(region)}): {why}.") for region, why in measurement.unmeasured
    )
    if not measurement.timings:
        return f'<div class="jl-speed">{reasons}</div>'
    for trial in view.study.tried.values():
        if trial.measurement is not None and len(trial.measurement.timings) < len(measurement.timings):
            reasons += _faint(f"No bar for {trial.label}: {trial.measurement.unmeasured[0][1]}.")
    if measurement.is_lower_bound:
        reasons += _faint("The op-by-op executor is timed only once the uncompiled code has run to its end.")
    if any("virtual" in label for label in view.study.tried):
        reasons += _faint(markup.ABOUT_VIRTUAL)
    tables = _time_table(measurement) + _difference_table(measurement)
    parts = [
        _section("Time and memory", "", _plot(plot.times(view.study, themed=True)) + reasons),
        tables and f'<section class="jl-tables">{tables}</section>',
        _timeline(view),
        _worth(view),
        _sweep(view),
    ]
    return f'<div class="jl-speed">{"".join(parts)}</div>'


def variations(view: View) -> Iterator[dict[str, str]]:
    yield {}
