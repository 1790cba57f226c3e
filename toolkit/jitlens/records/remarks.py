"""What a user may want to act on, line by line: Python, recompiles and missed fusions."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING

from jitlens.records.work import SourceLine

if TYPE_CHECKING:
    from jitlens.records.measurement import Measurement
    from jitlens.records.trace import Trace

_HARMLESS = ("import ", "from ", "def ", "class ")  # nobody expects these to compile
_AFTER_RECOMPILE = {
    "the options changed": "Nothing needs to change: each set of options has its own code.",
    "the arguments are passed in another way": "Pass each argument by position, or by keyword, in every call.",
}
_KEEP_IT_THE_SAME = "If it is a size, the new code fits others too. Otherwise keep it the same between calls."


@dataclass(frozen=True)
class Remark:
    line: SourceLine
    title: str
    reason: str
    remedy: str


def on_python_lines(trace: Trace) -> Iterator[Remark]:
    """A remedy is given once, on the line that is the cause rather than on the loop around it."""
    compiled = {line for region in trace.regions for line in region.lines}
    lines = [line for line in trace.python_lines if not line.text.startswith(_HARMLESS)]
    causes_first = sorted(lines, key=lambda line: line.reason.startswith("line "))
    advised = {line.remedy: line for line in reversed(causes_first)}
    for line in lines:
        title = "Partly compiled" if (line.file, line.line) in compiled else "Ran in Python"
        yield Remark((line.file, line.line), title, line.reason, line.remedy * (advised[line.remedy] is line))


def on_unmeasured(measurement: Measurement) -> Iterator[Remark]:
    for region, why in measurement.unmeasured:
        yield Remark((region.location.file, region.location.line), "Not measured", why, "")


def on_compiled_lines(trace: Trace) -> Iterator[Remark]:
    for region in trace.regions:
        start = region.location.file, region.location.line
        for reason in region.recompiles:
            yield Remark(start, "Compiled again", reason, _AFTER_RECOMPILE.get(reason, _KEEP_IT_THE_SAME))
        for record in region.notes:
            for note in record.declined if record.name == "fusion" else ():
                title, _, reason = note.text.partition(": ")
                yield Remark((note.location.file, note.line), title.capitalize(), reason, note.remedy)
