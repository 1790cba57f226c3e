"""What a user may want to act on, line by line: Python, recompiles and missed fusions."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING

from jitlens.records.work import SourceLine

if TYPE_CHECKING:
    from jitlens.records.trace import Trace

_AFTER_RECOMPILE = {
    "the options changed": "Nothing needs to change: each set of options has its own code.",
    "the arguments are passed in another way": "Pass each argument by position, or by keyword, in every call.",
}
_KEEP_IT_THE_SAME = (
    "Where this happens often, keep its dtype, layout or value the same between calls. "
    "A size that varies is compiled for all sizes, and needs no change."
)


@dataclass(frozen=True)
class Remark:
    line: SourceLine
    title: str
    reason: str
    remedy: str


def on_compiled_lines(trace: Trace) -> Iterator[Remark]:
    for region in trace.regions:
        start = region.location.file, region.location.line
        for reason in region.recompiles:
            yield Remark(start, "Compiled again", reason, _AFTER_RECOMPILE.get(reason, _KEEP_IT_THE_SAME))
        for record in region.notes:
            for note in record.declined if record.name == "fusion" else ():
                title, _, reason = note.text.partition(": ")
                yield Remark((note.location.file, note.line), title.capitalize(), reason, note.remedy)
