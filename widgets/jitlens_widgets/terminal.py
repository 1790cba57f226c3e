"""The explorer as text."""

from __future__ import annotations

from IPython.core.getipython import get_ipython
from IPython.display import display

from jitlens.records import remarks
from jitlens_widgets import verdict
from jitlens_widgets.study import Study
from jitlens_widgets.verdict import duration, number, region_name


def is_in_use() -> bool:
    shell = get_ipython()
    return shell is None or "text/html" not in shell.display_formatter.active_types  # type: ignore[union-attr]


def summary(study: Study) -> str:
    now = study.now
    if (measurement := now.measurement) is None:
        return "Not measured."
    rows = [verdict.divergence(now)] if now.divergence else []
    for timing in measurement.timings:
        plain = "over " * timing.stopped + duration(timing.numpy_seconds)
        times = f"{study.baseline} {plain}, compiled {duration(timing.seconds)}"
        rows.append(f"{region_name(timing.region)}: {times}")
    rows += (f"{region_name(region)}: not measured, because {why}" for region, why in measurement.unmeasured)
    rows += (f"line {line.line} ran in Python: {line.reason}" for line in now.trace.python_lines)
    if now.sweep is not None:
        rows.append("by size: " + ", ".join(f"{n:,}: {number(x)}×" for n, x in now.sweep.speedups.items()))
    return "\n  ".join([str(verdict.of_study(study)), *rows])


def show(study: Study) -> None:
    """With no Source tab to open, the summary has its remarks too."""
    if study.now.measurement is None:
        study.measure()
    notes = (
        f"line {r.line[1]}: {r.title.lower()} ({r.reason})"
        for r in remarks.on_compiled_lines(study.now.trace)
    )
    display({"text/plain": "\n  ".join([summary(study), *dict.fromkeys(notes)])}, raw=True)
