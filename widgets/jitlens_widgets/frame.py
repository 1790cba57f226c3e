"""What stands above the tabs: the verdict and the options. The live widget and an exported page share it."""

from __future__ import annotations

from html import escape
from pathlib import Path
from typing import Any

from jitlens import settings
from jitlens.cpu import machine
from jitlens.passes import pipeline
from jitlens.placement import devices
from jitlens.records.dot import line_class
from jitlens.records.trace import Trace
from jitlens_widgets import markup, naming, verdict
from jitlens_widgets.study import LONG_LIMIT
from jitlens_widgets.view import View


def asset(*names: str) -> str:
    return "\n".join((Path(__file__).parent / "assets" / name).read_text(encoding="utf-8") for name in names)


SCRIPT = asset("canvas.js", "selection.js", "explorer.js")
STYLE = asset("explorer.css", "tabs.css")
_MODES = ("fast_math", "runtime_constant_optimization")  # passes that are off until asked for


def controls(trace: Trace, *, with_gpus: bool = False) -> list[dict[str, Any]]:
    """A checkbox for each pass and switch, and the menus. Users may register passes, so this is read afresh.

    Looking for GPUs imports CuPy, which is slow, so the page asks for them once it is shown.
    """
    virtual = (f"virtual:{n}" for n in range(devices.VIRTUAL_DEVICES))
    names = [
        *(devices.names() if with_gpus else (devices.HOST, *virtual)),
        trace.options["device"],
        devices.AUTO,
    ]
    described = settings.describe_options()
    passes = [name for name in pipeline.optional_passes() if name not in _MODES]
    others = [name for name, (default, _) in described.items() if isinstance(default, bool)]
    others = [name for name in others if name not in (*passes, "strict")]
    cores = machine.available_threads()
    counts = sorted({trace.options["threads"], cores, *(2**k for k in range(cores.bit_length()))} - {0})
    menus = {
        "device": [(None, "follow the data"), *((name, name) for name in dict.fromkeys(names) if name)],
        "threads": [(0, f"all ({cores})"), *((count, str(count)) for count in counts)],
    }
    return [
        {"name": name, "help": described[name][1], "is_pass": name in passes, "menu": menus.get(name)}
        for name in (*passes, *menus, *others)
        if name in trace.options
    ]


def _verdict(view: View) -> str:
    now = view.study.now
    if now.measurement is None:
        idle = f'<strong class="jl-headline">Not measured</strong>{markup.button(view, "measure", "Measure")}'
        return f'<div class="jl-when-idle">{idle}</div><strong class="jl-headline jl-when-busy">Measuring…</strong>'
    line = markup.verdict_line(verdict.of_study(view.study))
    if now.measurement.ran_out_of_time and view.study.limit < LONG_LIMIT:
        tip = f"Lets one run take {LONG_LIMIT:g} s, in the background"
        line += markup.button(view, "longer", "Measure for longer", tip)
    if now.divergence is None:
        return line
    where = now.divergence.location
    link = f' {line_class(where.file, where.line)}" tabindex="0" role="button' if where else ""
    source = f'<code class="jl-source">{escape(where.text)}</code>' if where else ""
    return f'{line}<div class="jl-divergence{link}">{markup.prose(verdict.divergence(now))}{source}</div>'


def _unused(view: View) -> list[str]:
    """The passes that are on and changed nothing. Finding that out waits until the code has been measured."""
    records = (
        [record for region in view.trace.regions for record in region.notes]
        if view.study.now.is_timed
        else []
    )
    return sorted({r.name for r in records if r.enabled} - {r.name for r in records if r.rewrites})


def header(view: View) -> dict[str, Any]:
    return {
        "verdict": _verdict(view),
        "options": dict(view.trace.options),
        "unused": _unused(view),
        "flags": naming.flags_for(view.trace),
    }
