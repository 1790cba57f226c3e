"""A measurement in words."""

from __future__ import annotations

import math
from dataclasses import dataclass

from jitlens.records.measurement import Measurement
from jitlens.records.trace import Region, Trace

_TIE = 1.05  # timings closer than this are noise
_FEW_ULP = 1000


def duration(seconds: float) -> str:
    unit, scale = next(
        (pair for pair in (("s", 1), ("ms", 1e3), ("µs", 1e6)) if seconds * pair[1] >= 1), ("ns", 1e9)
    )
    return f"{number(seconds * scale)} {unit}"


def number(value: float) -> str:
    return f"{value:,.0f}" if value >= 9.95 else f"{value:.1f}"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def region_name(region: Region) -> str:
    first, last = region.location.line, region.last_line
    lines = f"line {first}" if first == last else f"lines {first}–{last}"
    return lines if region.name == "<module>" else f"{region.name}, {lines}"


@dataclass(frozen=True)
class Verdict:
    mood: str  # good, bad or plain
    headline: str
    details: list[str]
    warning: str = ""  # about the results

    def __str__(self) -> str:
        return " · ".join(filter(None, [self.headline, self.warning, *self.details]))


def _agreement(measurement: Measurement) -> str:
    if not measurement.differences:
        return "results not compared"
    if not measurement.agrees:
        worst = max((d for d in measurement.differences if not d.is_rounding), key=lambda d: d.relative)
        amount = f" by up to {worst.absolute:.2g}" if math.isfinite(worst.absolute) else ""
        return f"`{worst.name}` differs from NumPy's{amount}"
    worst = max(measurement.differences, key=lambda d: d.ulp)
    if worst.ulp == 0:
        return "identical results"
    if worst.ulp <= _FEW_ULP:
        return f"results within {math.ceil(worst.ulp)} ULP"
    return f"results within rounding (off by at most {max(d.absolute for d in measurement.differences):.1g})"


def _compiling(trace: Trace, measurement: Measurement) -> str:
    if all(region.was_cached for region in trace.regions):
        return "compiled code reused"
    text, runs = f"compiled in {duration(measurement.compile_seconds)}", measurement.runs_to_repay
    if runs is None or measurement.speedup < _TIE:
        return text
    return f"{text}, repaid at once" if runs == 1 else f"{text}, repaid after {counted(runs, 'run')}"


def judge(trace: Trace, measurement: Measurement) -> Verdict:
    if not trace.regions:
        lines = counted(len(trace.python_lines), "line")
        return Verdict("plain", "Nothing was compiled", [f"{lines} ran in Python"])
    if not measurement.timings:
        return Verdict("plain", "Compiled, but not measured", [measurement.unmeasured[0][1]])
    speedup = measurement.speedup
    if speedup >= _TIE:
        bound = "At least " * measurement.is_lower_bound
        mood, headline = "good", f"{bound}{number(speedup)}× faster than NumPy"
    elif measurement.is_lower_bound:
        mood, headline = "plain", "NumPy took too long to measure"
    elif speedup <= 1 / _TIE:
        mood, headline = "bad", f"NumPy is {number(1 / speedup)}× faster"
    else:
        mood, headline = "plain", "As fast as NumPy"
    details = [_agreement(measurement), _compiling(trace, measurement)]
    if (share := measurement.python_seconds / measurement.seconds) >= 0.2:
        details.append(
            f"{min(share, 0.99):.0%} of the time is Python; the rest runs at {number(measurement.compiled_speedup)}×"
        )
    if measurement.unmeasured:
        details.append(f"{counted(len(measurement.unmeasured), 'region')} not measured")
    warning = details.pop(0) if measurement.agrees is False else ""
    return Verdict(mood, headline, details, warning)


def summary(trace: Trace, measurement: Measurement) -> str:
    """The explorer for a terminal."""
    rows = [str(judge(trace, measurement))]
    for timing in measurement.timings:
        times = f"NumPy {duration(timing.numpy_seconds)}, compiled {duration(timing.seconds)}"
        rows.append(f"  {region_name(timing.region)}: {times}")
    rows += (
        f"  {region_name(region)}: not measured, because {why}" for region, why in measurement.unmeasured
    )
    rows += (f"  line {line.line} ran in Python: {line.reason}" for line in trace.python_lines)
    return "\n".join(rows)
