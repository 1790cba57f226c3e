"""The plots of the Speed tab. Neither pyplot nor the user's style is involved."""

from __future__ import annotations

import functools
import io
import re
import textwrap
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from jitlens_widgets import naming, verdict
from jitlens_widgets.study import Study, Trial
from jitlens_widgets.verdict import duration, number, size

if TYPE_CHECKING:
    from matplotlib.figure import Figure

# For a white page. In the live explorer each is replaced by the CSS variable of its name.
_COLOURS = {
    "ink": "#24292f",
    "muted": "#57606a",
    "rule": "#d8dde2",
    "numpy": "#8c959f",
    "accent": "#2f74d0",
    "tried": "#9dc0ee",
    "orange": "#d0731a",
}
_STYLE = {"svg.fonttype": "none", "svg.hashsalt": "jitlens", "font.size": 9.5, "text.parse_math": False}
_WIDTH, _LONGEST_LABEL, _MAX_BARS = 8.4, 32, 14
_MARKERS = "s^Dv"


def _as_svg(draw: Callable[[Figure, Any], None]) -> Callable[..., str]:
    @functools.wraps(draw)
    def to_svg(data: Any, *, themed: bool) -> str:
        import matplotlib.style  # which takes a while, and the graph need not wait for it
        from matplotlib.figure import Figure

        stream = io.StringIO()
        with matplotlib.style.context(["default", _STYLE]):
            draw(figure := Figure(), data)
            metadata = dict.fromkeys(("Creator", "Date", "Format", "Type"))
            figure.savefig(stream, format="svg", transparent=themed, metadata=metadata)
        svg = stream.getvalue()
        svg = re.sub(
            r"<style.*?</style>", "", svg[svg.index("<svg") :], flags=re.DOTALL
        )  # it would style the page
        svg = re.sub(r"font-family: [^;\"]*", "font-family: Helvetica, Arial, sans-serif", svg)
        for name, colour in _COLOURS.items() if themed else ():
            svg = svg.replace(colour, f"var(--jl-{name})")
        return svg

    return to_svg


def _plain(axes: Any, label: str) -> None:
    axes.set_xlabel(label, color=_COLOURS["muted"])
    axes.tick_params(which="both", length=0, labelcolor=_COLOURS["muted"])
    axes.set_axisbelow(True)
    axes.spines[:].set_visible(False)


def _bar_axes(figure: Figure, labels: list[str], right: float, label: str) -> Any:
    """Room for one horizontal bar for each label, up to `right` inches."""
    labels = ["\n".join(textwrap.wrap(text, _LONGEST_LABEL, max_lines=2, placeholder="…")) for text in labels]
    height = 0.55 + 0.33 * len(labels)
    left = 0.2 + 0.072 * max(len(line) for text in labels for line in text.splitlines())
    figure.set_size_inches(_WIDTH, height)
    axes = figure.add_axes((left / _WIDTH, 0.5 / height, (right - left) / _WIDTH, 1 - 0.55 / height))
    axes.set_yticks(range(len(labels)), labels)
    axes.set_ylim(len(labels) - 0.5, -0.5)
    axes.grid(axis="x", color=_COLOURS["rule"], linewidth=0.6)
    _plain(axes, label)
    axes.tick_params("y", labelcolor=_COLOURS["ink"], pad=8)
    return axes


def _bar(axes: Any, at: int, length: float, spread: tuple[float, ...], colour: str, text: str) -> None:
    """A bar that is longer than the axis ends in a point, with its text inside."""
    end = axes.get_xlim()[1]
    weight = "bold" if colour == "accent" else "normal"
    style = {"va": "center", "color": _COLOURS["ink"], "fontweight": weight}
    if length > end:
        xs, ys = [0, 0.97 * end, end, 0.97 * end, 0], [at + y for y in (-0.33, -0.33, 0, 0.33, 0.33)]
        axes.fill(xs, ys, color=_COLOURS[colour], linewidth=0)
        axes.text(0.96 * end, at, text, ha="right", **style)
        return
    axes.barh(at, length, 0.66, color=_COLOURS[colour])
    spread = tuple(min(x, 0.82 * end) for x in spread)
    axes.plot(spread, [at] * len(spread), color=_COLOURS["ink"], linewidth=1)
    axes.text(max((length, *spread)) + end / 90, at, text, **style)


def _comparable(study: Study) -> list[Trial]:
    assert study.now.measurement is not None
    count = len(study.now.measurement.timings)
    trials = [t for t in study.tried.values() if t.measurement and len(t.measurement.timings) == count]
    return sorted(trials[-_MAX_BARS:], key=lambda t: (t.label != "op by op", t.label != naming.DEFAULT))


@_as_svg
def times(figure: Figure, study: Study) -> None:
    """One bar for NumPy and one for each set of options, with their peak memory if that has been measured."""
    trials, now = _comparable(study), study.now.measurement
    assert now is not None
    measurements = [trial.measurement for trial in trials if trial.measurement]
    # A far slower executor must not flatten the bars that matter.
    others = [m.seconds for m in measurements if m.seconds < 4 * now.numpy_seconds]
    longest = max(now.numpy_seconds, now.seconds, *others)
    scale, unit = next((p for p in ((1, "s"), (1e3, "ms")) if longest * p[0] >= 1), (1e6, "µs"))
    peaks = [study.now.peaks and study.now.peaks[0], *(trial.peaks and trial.peaks[1] for trial in trials)]
    has_memory = any(peak is not None for peak in peaks)
    labels = [now.baseline, *(trial.label for trial in trials)]
    axes = _bar_axes(
        figure,
        labels,
        _WIDTH - (1.9 if has_memory else 0.1),
        f"time of one run in {unit} (median and quartiles)",
    )
    axes.set_xlim(0, 1.4 * longest * scale)
    colours = ["numpy", *("accent" if trial is study.now else "tried" for trial in trials)]
    for at, (m, colour) in enumerate(zip([now, *measurements], colours)):
        seconds, spread = (
            (m.seconds, m.quartiles("compiled")) if at else (m.numpy_seconds, m.quartiles("numpy"))
        )
        text = "more than " * (m.is_lower_bound and not at) + duration(seconds)
        if at:
            text += f" · {'≥ ' * m.is_lower_bound}{number(m.speedup)}×" + " · differs" * (m.agrees is False)
        _bar(axes, at, seconds * scale, tuple(x * scale for x in spread), colour, text)
        if m.shared_seconds > longest / 100:
            label = None if at else "Python"
            axes.barh(at, m.shared_seconds * scale, 0.66, color=_COLOURS["rule"], label=label)
    if now.shared_seconds > longest / 100:
        place = {"loc": "upper right", "bbox_to_anchor": (1, -0.22 / (0.33 * len(labels)))}
        axes.legend(**place, frameon=False, labelcolor=_COLOURS["muted"], borderpad=0, borderaxespad=0)
    if has_memory:
        box = axes.get_position()
        memory = figure.add_axes((1 - 1.6 / _WIDTH, box.y0, 1.55 / _WIDTH, box.height))
        memory.set(xticks=[], yticks=[], ylim=axes.get_ylim(), xlim=(0, 1.9 * max(filter(None, [*peaks, 1]))))
        _plain(memory, "")
        memory.set_xlabel("peak memory", color=_COLOURS["muted"], loc="left", labelpad=17.5)
        for at, (peak, colour) in enumerate(zip(peaks, colours)):
            _bar(memory, at, peak or 0, (), colour, "?" if peak is None else size(peak))


@_as_svg
def worth(figure: Figure, trial: Trial) -> None:
    """How many times as long the compiled code takes without each pass."""
    assert trial.measurement is not None
    full = trial.measurement
    ratios = {name: verdict.slowdown(m, full) for name, m in trial.without.items()}
    names = sorted(ratios, key=lambda name: -(ratios[name] or (0,))[0])
    axes = _bar_axes(
        figure, names, _WIDTH - 0.1, "time of the compiled code without the pass, relative to with it"
    )
    axes.set_xlim(0, 1.4 * max(1, *(ratio[0] for ratio in ratios.values() if ratio)))
    axes.axvline(1, color=_COLOURS["muted"], linewidth=0.8, linestyle="--")
    for at, name in enumerate(names):
        middle, *spread = ratios[name] or (0,)
        text = verdict.worth(trial, name)
        _bar(axes, at, middle, tuple(spread), "accent" if "slower" in text else "tried", text)


@_as_svg
def sweep(figure: Figure, study: Study) -> None:
    """The speed-up against size, with a line for each set of options."""
    figure.set_size_inches(_WIDTH, 2.7)
    axes = figure.add_axes((0.075, 0.18, 0.915, 0.79))
    others = [t for t in study.tried.values() if t.sweep is not None and t is not study.now][-len(_MARKERS) :]
    values = [1.0]
    for trial, marker, colour in [
        *((t, m, "tried") for t, m in zip(others, _MARKERS)),
        (study.now, "o", "accent"),
    ]:
        assert trial.sweep is not None
        points = trial.sweep.speedups
        values += points.values()
        axes.loglog(
            points.keys(),
            points.values(),
            marker=marker,
            markersize=4,
            color=_COLOURS[colour],
            label=trial.label,
        )
    assert study.now.sweep is not None
    sizes, crossovers = list(study.now.sweep.speedups), study.now.sweep.crossovers
    low, high = min(values) / 1.6, max(values) * 1.6
    ticks = [k * 10.0**e for e in range(-4, 5) for k in ((1,) if high > 100 * low else (1, 2, 5))]
    axes.set_yticks(ticks, [f"{tick:g}×" for tick in ticks])
    shown = sizes[:: 1 + len(sizes) // 13]
    axes.set_xticks(shown, [f"{n:,}" for n in shown])
    axes.minorticks_off()
    axes.set_ylim(low, high)
    axes.grid(color=_COLOURS["rule"], linewidth=0.6)
    axes.axhline(1, color=_COLOURS["muted"], linewidth=1, linestyle="--", label=study.baseline)
    for crossover in crossovers:
        axes.axvline(crossover, color=_COLOURS["orange"], linewidth=1)
        axes.plot(crossover, 1, marker="X", markersize=8, color=_COLOURS["orange"])
    axes.legend(frameon=False, labelcolor=_COLOURS["ink"])
    _plain(axes, f"size: {verdict.crossover(study.now.sweep)}")
    axes.set_ylabel("speed-up", color=_COLOURS["muted"])
