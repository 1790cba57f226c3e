"""The Passes tab: what each pass rewrote and declined, and the difference that it made."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from html import escape

from jitlens.ir.graph import Op
from jitlens.passes.log import Note, PassRecord
from jitlens.records import changes, dot
from jitlens_widgets import layout, markup, verdict
from jitlens_widgets.tabs.ir import graph_rows
from jitlens_widgets.verdict import counted
from jitlens_widgets.view import View

_DIFFS = {"graph": "Graph diff", "text": "Text diff"}
_SHOWN = {"active": "Active passes", "all": "All"}
_MARKS = {
    "removed": dot.Mark("removed", ("#ffebe9", "#d1372c"), "− "),
    "added": dot.Mark("added", ("#dafbe1", "#1f9254"), "+ "),
    "changed": dot.Mark("changed", ("#fff3d6", "#d9a520"), "~ "),
    "same": dot.Mark("same", dot.COLOURS["scalar"]),
}
_MAX_SAVED = 4  # notes of one pass
_SIGNS = {"equal": "", "removed": "−", "added": "+"}


def _text_diff(record: PassRecord) -> str:
    rows: list[str] = []
    for change, lines in changes.text_diff(record):
        if change == "gap":
            rows.append(markup.row("⋯", classes="jl-faint"))
        else:
            rows += graph_rows(lines, _SIGNS[change], f"jl-{change}")
    return (
        markup.listing(rows)
        if rows
        else markup.message("The text is the same: only attributes of ops changed.")
    )


def _marker(marks: dict[int, str]) -> dot.Marker:
    def mark(ops: Sequence[Op]) -> dot.Mark:
        """A closed group has the mark of its own op, or is changed if anything in it is."""
        inside = "changed" if any(op.uid in marks for op in ops) else "same"
        return _MARKS[marks.get(ops[0].uid, inside)]

    return mark


def _graph_diff(view: View, record: PassRecord) -> str:
    sides = {}
    graphs, counts = (record.before, record.after), changes.op_counts(record)
    for side, graph, marks, count in zip(("before", "after"), graphs, changes.marks(record), counts):
        assert graph is not None
        name = f"{record.name}-{side}"
        look = dot.Look(layout.MAX_NODES, markup.toggled(view, name), _marker(marks), marks.keys())
        sides[name] = f"{side.title()}: {counted(count, 'op')}", dot.to_dot([graph], look)
    keys = markup.keys({name: mark.before + name for name, mark in _MARKS.items()})
    return markup.panes(sides) + markup.legend(keys, markup.GRAPH_HINT)


def _notes(notes: list[Note], classes: str) -> list[str]:
    counts = Counter((note.location.file, note.line, note.text) for note in notes)
    return [
        markup.row(
            markup.prose(text) + f" (×{count})" * (count > 1),
            f"line {line}",
            f"{classes} {dot.line_class(file, line)}",
        )
        for (file, line, text), count in counts.items()
    ]


def _outcome(record: PassRecord) -> str:
    if not record.rewrites:
        return "off" if not record.enabled else "declined" if record.declined else "no change"
    for count, noun in ((changes.op_counts, "op"), (changes.kernel_counts, "kernel")):
        before, after = count(record)
        if before != after:
            return f"{before:,} → {counted(after, noun)}"
    return counted(len(record.rewrites), "rewrite")


def _step(record: PassRecord, chosen: str) -> str:
    label = f'<span>{escape(record.name)}</span><span class="jl-badge">{_outcome(record)}</span>'
    return markup.choice("pass", record.name, label, chosen, "" if record.rewrites else "jl-faint")


def _about(view: View, record: PassRecord) -> str:
    outcome = counted(len(record.rewrites), "rewrite") if record.enabled else "switched off"
    if record.name in view.study.now.without:
        outcome += f" · without it: {verdict.worth(view.study.now, record.name)}"
    notes = _notes(record.rewrites, "") + _notes(record.declined, "jl-declined")
    return (
        f'<div class="jl-about"><b>{escape(record.name)}</b> <span class="jl-faint">{outcome}</span>'
        f"<br>{markup.prose(record.doc.strip().partition(chr(10))[0])}</div>"
    ) + (f'<div class="jl-rewrites">{markup.listing(notes)}</div>' if notes else "")


def _records(view: View) -> tuple[dict[str, PassRecord], str]:
    """Those that are shown, and the name of the open one."""
    records = {record.name: record for record in view.region.passes}
    active = [name for name, record in records.items() if record.rewrites]
    chosen = view.chosen("pass", records, "fusion" if "fusion" in active else next(iter(active), None))
    if view.chosen("shown", _SHOWN) == "active":
        records = {name: r for name, r in records.items() if r.rewrites or r.declined or name == chosen}
    return records, chosen


def draw(view: View) -> str:
    (records, chosen), diff = _records(view), view.chosen("diff", _DIFFS)
    record = records[chosen]
    toolbar = markup.toolbar(
        view,
        markup.segments("shown", _SHOWN, view.chosen("shown", _SHOWN)),
        markup.segments("diff", _DIFFS, diff),
        markup.GRAPH_TOOLS * (diff == "graph" and bool(record.rewrites)),
    )
    steps = "".join(_step(each, chosen) for each in records.values())
    changed = (
        "" if not record.rewrites else _graph_diff(view, record) if diff == "graph" else _text_diff(record)
    )
    strip = f'<div class="jl-steps" role="group" aria-label="Passes in order">{steps}</div>'
    return toolbar + strip + _about(view, record) + changed


def variations(view: View) -> Iterator[dict[str, str]]:
    for shown in _SHOWN:
        records, first = _records(view.choosing({"shown": shown}))
        for name in dict.fromkeys([first, *records]):
            yield from ({"shown": shown, "pass": name, "diff": diff} for diff in _DIFFS)


def plain_table(view: View) -> str:
    """For a saved notebook, which has no style sheet."""
    rows = []
    for record in view.region.passes:
        said = list(
            dict.fromkeys(f"line {note.line}: {note.text}" for note in record.rewrites + record.declined)
        )
        if said:
            notes = "<br>".join(map(markup.prose, said[:_MAX_SAVED])) + "<br>…" * (len(said) > _MAX_SAVED)
            rows.append(markup.table_row(escape(record.name), _outcome(record), markup.left(notes)))
    return markup.table(["Pass", "Outcome", ""], rows)
