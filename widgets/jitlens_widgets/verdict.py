"""A measurement in words."""

from __future__ import annotations

import math
from collections.abc import Collection
from dataclasses import dataclass, replace

from jitlens.records.agreement import Difference
from jitlens.records.measurement import Measurement
from jitlens.records.sweep import Sweep
from jitlens.records.trace import Region, Trace
from jitlens_widgets import naming
from jitlens_widgets.study import Study, Trial

_TIE = 1.05  # timings closer than this are noise
_FEW_ULP = 1000


def duration(seconds: float) -> str:
    unit, scale = next(
        (pair for pair in (("s", 1), ("ms", 1e3), ("µs", 1e6)) if seconds * pair[1] >= 1), ("ns", 1e9)
    )
    return f"{number(seconds * scale)} {unit}"


def number(value: float) -> str:
    return f"{value:,.0f}" if value >= 9.95 else f"{value:.1f}" if value >= 0.095 else f"{value:.1g}"


def size(count: int) -> str:
    unit, scale = next(
        (pair for pair in (("GB", 1e9), ("MB", 1e6), ("kB", 1e3)) if count >= pair[1]), ("", 0)
    )
    return f"{number(count / scale)} {unit}" if unit else f"{count} B"


def line_numbers(lines: Collection[int]) -> str:
    first, *rest = ordered = sorted(lines)
    if not rest:
        return f"line {first}"
    is_range = len(ordered) > 4 or rest[-1] - first == len(rest)
    return f"lines {first}–{rest[-1]}" if is_range else f"lines {', '.join(map(str, ordered))}"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def region_name(region: Region) -> str:
    lines = line_numbers(range(region.location.line, max(region.last_line, region.location.line) + 1))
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
        is_unseeded = any(timing.region.is_unseeded for timing in measurement.timings)
        return "results not compared" + ", since the generator has no seed" * is_unseeded
    if not measurement.agrees:
        worst = max((d for d in measurement.differences if not d.is_rounding), key=lambda d: d.relative)
        amount = f" by up to {worst.absolute:.2g}" if math.isfinite(worst.absolute) else ""
        whose = "the eager result" if measurement.baseline == "eager ops" else f"{measurement.baseline}'s"
        return f"`{worst.name}` differs from {whose}{amount}"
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
    speedup, other = measurement.speedup, measurement.baseline
    subject = "Eager ops are" if other == "eager ops" else f"{other} is"
    if speedup >= _TIE:
        bound = "At least " * measurement.is_lower_bound
        mood, headline = "good", f"{bound}{number(speedup)}× faster than {other}"
    elif measurement.is_lower_bound:
        mood, headline = "plain", f"{subject} too slow to measure"
    elif speedup <= 1 / _TIE:
        mood, headline = "bad", f"{subject} {number(1 / speedup)}× faster"
    else:
        mood, headline = "plain", f"As fast as {other}"
    details = [_agreement(measurement), _compiling(trace, measurement)]
    if (share := measurement.python_seconds / measurement.seconds) >= 0.2:
        details.append(
            f"{min(share, 0.99):.0%} of the time is Python; the rest runs at {number(measurement.compiled_speedup)}×"
        )
    if measurement.differences and (
        rest := sum(t.stopped or t.region.is_unseeded for t in measurement.timings)
    ):
        details.append(f"{counted(rest, 'region')} not compared")
    if measurement.unmeasured:
        details.append(f"{counted(len(measurement.unmeasured), 'region')} not measured")
    warning = details.pop(0) if measurement.agrees is False else ""
    return Verdict(mood, headline, details, warning)


def of_study(study: Study) -> Verdict:
    """With other options than the defaults, it also says what they gain or cost."""
    now, usual = study.now, study.tried.get(naming.DEFAULT)
    assert now.measurement is not None
    found = judge(now.trace, now.measurement)
    if usual is None or usual is now or usual.measurement is None or not now.is_timed:
        return found
    change = _change(slowdown(now.measurement, usual.measurement))
    text = (
        f"{change} than the defaults"
        if "×" in change
        else "no clear change from the defaults"
        if change
        else ""
    )
    return replace(found, details=[text] * bool(text) + found.details)


def slowdown(other: Measurement, usual: Measurement) -> tuple[float, float, float] | None:
    """The time of the compiled code relative to another's: the median, and the range that the quartiles allow."""
    if not usual.timings or len(other.timings) != len(usual.timings):
        return None
    a, b = ([x - m.shared_seconds for x in (m.seconds, *m.quartiles("compiled"))] for m in (other, usual))
    return a[0] / b[0], a[1] / b[2], a[2] / b[1]


def _change(ratios: tuple[float, float, float] | None) -> str:
    if ratios is None:
        return ""
    middle, low, high = ratios
    if low <= 1 <= high or 1 / _TIE < middle < _TIE:
        return "no clear change"
    return f"{number(middle)}× slower" if middle > 1 else f"{number(1 / middle)}× faster"


def worth(trial: Trial, name: str) -> str:
    """What leaving a pass out does."""
    assert trial.measurement is not None
    return _change(slowdown(trial.without[name], trial.measurement)) or "too slow to measure"


def crossover(sweep: Sweep) -> str:
    speedups, sizes = list(sweep.speedups.values()), [f"{float(f'{n:.2g}'):,.0f}" for n in sweep.crossovers]
    baseline = next(iter(sweep.measurements.values())).baseline
    first, other = ("jitlens", baseline) if speedups[0] >= 1 else (baseline, "jitlens")
    if not sizes:
        return f"no crossover; {first} ahead at every size measured"
    if len(sizes) == 1:
        return f"crossover near {sizes[0]}; {first} ahead below it, {other} above"
    return f"crossovers near {', '.join(sizes)}"


def _amount(difference: Difference) -> str:
    if not math.isfinite(difference.absolute):
        return ""
    if difference.ulp <= _FEW_ULP:
        return f" by {math.ceil(difference.ulp)} ULP"
    return f" by up to {difference.absolute:.2g}"


def divergence(trial: Trial) -> str:
    found = trial.divergence
    assert found is not None
    start = f"With {trial.label}, `{found.result.name}` changes{_amount(found.result)}."
    if trial.diverges_from_numpy:
        start = f"`{found.result.name}` is not what NumPy gives."
    if found.location is None or found.value is None:
        return f"{start} The first line that differs could not be found in the time allowed."
    where = f"line {found.location.line}" + f" in `{found.location.function}`" * bool(found.location.caller)
    visit = f", on pass {found.visit:,} through it" * (found.visit > 1)
    return f"{start} The numbers first diverge on {where}{visit},{_amount(found.value)}".rstrip(",") + "."
