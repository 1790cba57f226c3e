"""The Speed tab: NumPy against each set of options tried, and where the time and the differences are."""

from __future__ import annotations

import math
from html import escape

from jitlens.records.agreement import Difference
from jitlens.records.dot import line_class
from jitlens.records.measurement import Measurement
from jitlens_widgets import markup, plot
from jitlens_widgets.verdict import duration, number, region_name
from jitlens_widgets.view import LONG_LIMIT, View

_MAX_DIFFERENCES = 12


def _table(heads: list[str], rows: list[str]) -> str:
    return f"<table><tr>{''.join(f'<th>{head}</th>' for head in heads)}</tr>{''.join(rows)}</table>"


def _row(*cells: str, classes: str = "") -> str:
    return f'<tr class="{classes}">{"".join(f"<td>{cell}</td>" for cell in cells)}</tr>'


def _time_table(measurement: Measurement) -> str:
    rows = [
        _row(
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
            _row(escape(region_name(region)), f"{region.calls:,}", "?", duration(region.seconds), "?")
        )
    if measurement.python_seconds:
        rows.append(_row("Python", "", *[duration(measurement.python_seconds)] * 2, ""))
    return _table(["Where", "Calls", "NumPy", "jitlens", "Speed-up"], rows)


def _difference_row(difference: Difference) -> str:
    name = f"<code>{escape(difference.name)}</code>"
    if not math.isfinite(difference.absolute):
        return _row(name, "differs", "", "", classes="jl-bad")
    ulp = f"{math.ceil(difference.ulp):,}" if difference.ulp < 1e6 else f"{difference.ulp:.1e}"
    sizes = f"{difference.absolute:.1e}", f"{difference.relative:.1e}"
    return _row(name, ulp, *sizes, classes="" if difference.is_rounding else "jl-bad")


def _difference_table(measurement: Measurement) -> str:
    differing = sorted((d for d in measurement.differences if d.ulp), key=lambda d: (d.is_rounding, -d.ulp))
    if not differing:
        return ""
    rows = [_difference_row(difference) for difference in differing[:_MAX_DIFFERENCES]]
    return _table(["Largest difference in", "ULP", "Absolute", "Of its largest value"], rows)


def _button(action: str, label: str, help: str) -> str:
    return (
        f'<p><button type="button" class="jl-button" data-action="{action}">{label}</button> '
        f'<span class="jl-faint">{help}</span></p>'
    )


def draw(view: View) -> str:
    longer = _button(
        "longer", "Measure for longer", f"Lets a run take {LONG_LIMIT:g} s. The stop button ends it."
    )
    if (measurement := view.measurement) is None:
        return markup.message("Not measured yet.") + f'<div class="jl-speed">{longer}</div>'
    reasons = "".join(
        markup.message(f"Not measured ({region_name(region)}): {why}.")
        for region, why in measurement.unmeasured
    )
    longer *= measurement.ran_out_of_time
    if not measurement.timings:
        return f'<div class="jl-speed">{reasons}{longer}</div>'
    weigh = _button("weigh", "What is each pass worth?", "Measures again with one pass left out at a time.")
    comparable = {label: m for label, m in view.tried.items() if len(m.timings) == len(measurement.timings)}
    return (
        f'<div class="jl-speed"><div class="jl-plot">{plot.to_svg(comparable, view.current, themed=True)}</div>'
        f"{longer}{weigh}"
        f'<div class="jl-tables">{_time_table(measurement)}{_difference_table(measurement)}</div>{reasons}</div>'
    )
