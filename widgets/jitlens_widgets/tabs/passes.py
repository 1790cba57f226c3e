"""The Passes tab: what each pass rewrote and declined, and the difference that it made."""

from __future__ import annotations

import re
from collections import Counter
from difflib import SequenceMatcher
from html import escape

from jitlens.ir.graph import Graph
from jitlens.ir.printer import Printer
from jitlens.passes import pipeline
from jitlens.passes.log import Note, PassRecord
from jitlens_widgets import markup
from jitlens_widgets.tabs.ir import graph_rows
from jitlens_widgets.verdict import counted
from jitlens_widgets.view import View

_CONTEXT = 8


def _diff(before: Graph, after: Graph) -> list[str]:
    old, new = Printer(before).lines, Printer(after).lines
    # Values are numbered afresh in each graph. Neither a new number nor a new indent is a change.
    keys = [[re.sub(r"^ +|%\d+|(%\w+)\.\d+", r"\1", line.text) for line in lines] for lines in (old, new)]
    ops = [[line.op and line.op.uid for line in lines] for lines in (old, new)]
    matcher = SequenceMatcher(None, list(zip(ops[0], keys[0])), list(zip(ops[1], keys[1])), autojunk=False)
    rows: list[str] = []
    for group in matcher.get_grouped_opcodes(_CONTEXT):
        if rows:
            rows.append(markup.row("⋯", classes="jl-faint"))
        for change, old_start, old_end, new_start, new_end in group:
            if change == "equal":
                rows += graph_rows(new[new_start:new_end], "")
            else:
                rows += graph_rows(old[old_start:old_end], "−", "jl-removed")
                rows += graph_rows(new[new_start:new_end], "+", "jl-added")
    return rows


def _notes(notes: list[Note], classes: str) -> list[str]:
    counts = Counter((note.location.file, note.line, note.text) for note in notes)
    return [
        markup.row(markup.prose(text) + f" (×{count})" * (count > 1), f"line {line}", (file, line), classes)
        for (file, line, text), count in counts.items()
    ]


def _step(record: PassRecord, chosen: str) -> str:
    badge = "off" if not record.enabled else str(len(record.rewrites) or "–")
    label = f'<span>{record.name}</span><span class="jl-badge">{badge}</span>'
    return markup.choice("pass", record.name, label, chosen, "" if record.rewrites else "jl-faint")


def _details(record: PassRecord) -> str:
    assert record.before is not None and record.after is not None
    before, after = (sum(1 for _ in graph.walk()) for graph in (record.before, record.after))
    if record.rewrites:
        outcome = f"{counted(len(record.rewrites), 'rewrite')} · {before:,} → {counted(after, 'op')}"
    else:
        outcome = "changed nothing here" if record.enabled else "switched off"
    module = next(module for module in pipeline.PIPELINE if pipeline.name_of(module) == record.name)
    purpose = str(module.__doc__).partition("\n")[0]
    parts = [
        f'<div class="jl-about"><b>{escape(record.name)}</b> <span class="jl-faint">{outcome}</span>'
        f"<br>{markup.prose(purpose)}</div>"
    ]
    if notes := _notes(record.rewrites, "") + _notes(record.declined, "jl-declined"):
        parts.append(f'<div class="jl-rewrites">{markup.listing(notes)}</div>')
    if record.rewrites:
        parts.append(markup.listing(_diff(record.before, record.after)))
    return "".join(parts)


def draw(view: View) -> str:
    records = {record.name: record for record in view.region.passes}
    first = next((name for name, record in records.items() if record.rewrites), next(iter(records)))
    chosen = view.choices.get("pass", "fusion" if records["fusion"].rewrites else first)
    steps = "".join(_step(record, chosen) for record in records.values())
    return (
        f'{markup.toolbar(view)}<div class="jl-passes"><div class="jl-steps" role="group">{steps}</div>'
        f'<div class="jl-details">{_details(records[chosen])}</div></div>'
    )
