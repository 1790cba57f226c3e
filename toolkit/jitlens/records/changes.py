"""What one pass changed: as marks on the ops of two graphs, and as a diff of their text."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterator
from difflib import SequenceMatcher

from jitlens.ir.graph import FUSED, Graph
from jitlens.ir.printer import Line, Printer
from jitlens.ops.effects import FREE
from jitlens.passes.log import PassRecord
from jitlens.records import work

_CONTEXT = 8
_MOST_LINES = 2000  # beyond which the best diff takes too long to find


def _key(line: Line) -> tuple[int | None, str]:
    """Values are numbered afresh in each graph. Neither a new number nor a new indent is a change."""
    return line.op.uid if line.op else None, re.sub(r"^ +|%\d+|(%\w+)\.\d+", r"\1", line.text)


def _graphs(record: PassRecord) -> tuple[Graph, Graph]:
    assert record.before is not None and record.after is not None
    return record.before, record.after


def op_counts(record: PassRecord) -> tuple[int, int]:
    """Without the ops that only give a graph its form."""
    before, after = (
        sum(op.target is None and op.kind not in (FUSED, FREE) for op in g.walk()) for g in _graphs(record)
    )
    return before, after


def kernel_counts(record: PassRecord) -> tuple[int, int]:
    before, after = (work.kernel_counts(graph)[1] for graph in _graphs(record))
    return before, after


def text_diff(record: PassRecord) -> Iterator[tuple[str, list[Line]]]:
    """Runs of lines that are "equal", "removed" or "added". A "gap" stands for equal lines that are left out."""
    old, new = (Printer(graph).lines for graph in _graphs(record))
    matcher = SequenceMatcher(None, [*map(_key, old)], [*map(_key, new)], autojunk=len(new) > _MOST_LINES)
    for at, group in enumerate(matcher.get_grouped_opcodes(_CONTEXT)):
        if at:
            yield "gap", []
        for change, old_start, old_end, new_start, new_end in group:
            if change != "equal":
                yield "removed", old[old_start:old_end]
            yield "equal" if change == "equal" else "added", new[new_start:new_end]


def marks(record: PassRecord) -> tuple[dict[int, str], dict[int, str]]:
    """By `uid`, the ops that are "removed" or "changed" in the graph before, and "added" or "changed" after."""
    old, new = (Counter(op.uid for op in graph.walk() if op.target is None) for graph in _graphs(record))
    changed = {note.op: "changed" for note in record.rewrites if note.op in old and note.op in new}
    changed |= {uid: "changed" for uid in old if uid in new and old[uid] != new[uid]}  # such as by unrolling
    return (
        changed | dict.fromkeys(old.keys() - new.keys(), "removed"),
        changed | dict.fromkeys(new.keys() - old.keys(), "added"),
    )
