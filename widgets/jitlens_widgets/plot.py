"""The speed plot."""

from __future__ import annotations

import io
import re
import warnings
from collections.abc import Mapping

import matplotlib.style
from matplotlib.figure import Figure

from jitlens.records.measurement import Measurement
from jitlens_widgets.verdict import duration, number

# For a white page. In the live explorer each is replaced by the CSS variable of its name.
_COLOURS = {
    "ink": "#24292f",
    "muted": "#57606a",
    "rule": "#d8dde2",
    "numpy": "#8c959f",
    "accent": "#2f74d0",
    "tried": "#9dc0ee",
}
_STYLE = {"svg.fonttype": "none", "svg.hashsalt": "jitlens", "font.size": 9.5, "text.parse_math": False}


def _spread(measurement: Measurement, side: str) -> list[float]:
    """The total time with the lower and the upper quartile of each region's runs."""
    runs = [(sorted(getattr(timing, side)), timing.weight) for timing in measurement.timings]
    return [
        measurement.shared_seconds + sum(times[len(times) * quarter // 4] * weight for times, weight in runs)
        for quarter in (1, 3)
    ]


def _draw(tried: Mapping[str, Measurement], current: str) -> Figure:
    now = tried[current]
    bars = [("NumPy", now.numpy_seconds, now, "numpy")]
    bars += ((label, m.seconds, m, "accent" if label == current else "tried") for label, m in tried.items())
    spreads = [_spread(m, "compiled" if at else "numpy") for at, (_, _, m, _) in enumerate(bars)]
    longest = max(*(seconds for _, seconds, _, _ in bars), *(high for _, high in spreads))
    scale, unit = next((p for p in ((1, "s"), (1e3, "ms")) if longest * p[0] >= 1), (1e6, "µs"))
    height, left = 0.62 + 0.33 * len(bars), 0.3 + 0.075 * max(len(label) for label, *_ in bars)
    figure = Figure((8.4, height))
    axes = figure.add_axes((left / 8.4, 0.52 / height, 1 - (left + 0.1) / 8.4, 1 - 0.57 / height))
    for at, (_, seconds, measurement, colour) in enumerate(bars):
        low, high = spreads[at]
        axes.barh(at, seconds * scale, 0.66, color=_COLOURS[colour])
        if (shared := measurement.shared_seconds) > longest / 100:
            axes.barh(at, shared * scale, 0.66, color=_COLOURS["rule"], label=None if at else "not compiled")
        axes.plot([low * scale, high * scale], [at, at], color=_COLOURS["ink"], linewidth=1)
        text = f"{duration(seconds)} · {number(measurement.speedup)}×" if at else duration(seconds)
        text = ("more than " if not at else "") * measurement.is_lower_bound + text
        text += " · results differ" * (at > 0 and measurement.agrees is False)
        end = max(seconds, high) + longest / 80
        weight = "bold" if colour == "accent" else "normal"
        axes.text(end * scale, at, text, va="center", color=_COLOURS["ink"], fontweight=weight)
    axes.set(xlim=(0, 1.25 * longest * scale), ylim=(len(bars) - 0.5, -0.5), axisbelow=True)
    axes.set_yticks(range(len(bars)), [label for label, *_ in bars])
    axes.set_xlabel(f"time of one run in {unit} (median and quartiles)", color=_COLOURS["muted"])
    axes.tick_params(length=0, labelcolor=_COLOURS["muted"])
    axes.tick_params("y", labelcolor=_COLOURS["ink"], pad=8)
    axes.grid(axis="x", color=_COLOURS["rule"], linewidth=0.6)
    axes.spines[:].set_visible(False)
    if now.shared_seconds > longest / 100:
        axes.legend(loc="lower right", frameon=False, labelcolor=_COLOURS["muted"], borderpad=0)
    return figure


def to_svg(tried: Mapping[str, Measurement], current: str, *, themed: bool) -> str:
    """One bar for NumPy and one for each set of options. Neither pyplot nor the user's style is involved."""
    stream = io.StringIO()
    with matplotlib.style.context(["default", _STYLE]), warnings.catch_warnings(action="ignore"):
        metadata = dict.fromkeys(("Creator", "Date", "Format", "Type"))
        _draw(tried, current).savefig(stream, format="svg", transparent=themed, metadata=metadata)
    svg = stream.getvalue()
    svg = re.sub(
        r"<style.*?</style>", "", svg[svg.index("<svg") :], flags=re.DOTALL
    )  # it would style the page
    svg = re.sub(r"font-family: [^;\"]*", "font-family: Helvetica, Arial, sans-serif", svg)
    if themed:
        for name, colour in _COLOURS.items():
            svg = svg.replace(colour, f"var(--jl-{name})")
    return svg
