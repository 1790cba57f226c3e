"""Pieces of HTML. Whatever comes from the user's code passes through `escape`, `prose` or `highlighted`."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping
from html import escape

from pygments.lexer import Lexer
from pygments.token import Comment, Keyword, Name, Number, Operator, String

from jitlens.placement.devices import HOST
from jitlens_widgets import layout
from jitlens_widgets.verdict import Verdict, duration, region_name
from jitlens_widgets.view import View

MAX_ROWS = 4000  # of one listing; a browser is slow with many more
GRAPH_TOOLS = """<input type="search" class="jl-right" placeholder="Find an op" aria-label="Find an op">
<div class="jl-segments" role="group" aria-label="Zoom">
<button type="button" data-zoom="0.75" aria-label="Zoom out">−</button>
<button type="button" data-zoom="1.33" aria-label="Zoom in">+</button>
<button type="button" data-zoom="fit">Fit</button></div>"""
GRAPH_HINT = "Drag to pan · Ctrl+scroll to zoom · double-click to fold · keys: N, P, Enter"
ABOUT_VIRTUAL = (
    "A virtual device has its own memory, real copies and a GPU's placement rules, but runs the CPU's kernels. "
    "Its times say nothing about a GPU."
)
_TOKEN_CLASSES = {
    Comment: "comment",
    Keyword.Type: "type",
    Keyword: "keyword",
    Operator.Word: "keyword",
    Name.Builtin: "builtin",
    Name.Function: "function",
    Name.Variable: "variable",
    Number: "number",
    String: "string",
}


def prose(text: str) -> str:
    """A message, with `names` set as code."""
    return re.sub(r"`([^`]+)`", r"<code>\1</code>", escape(text))


def sentence(text: str) -> str:
    first = text[:1] if re.match(r"\w+:\d", text) else text[:1].upper()  # a device keeps its name
    return prose(first + text[1:] + "." * (not text.endswith(".")))


def message(text: str) -> str:
    return f'<p class="jl-message">{prose(text)}</p>'


def verdict_line(verdict: Verdict) -> str:
    parts = [f'<strong class="jl-headline jl-{verdict.mood}">{escape(verdict.headline)}</strong>']
    if verdict.warning:
        parts.append(f'<strong class="jl-bad">⚠ {prose(verdict.warning)}</strong>')
    parts += (f"<span>{prose(detail)}</span>" for detail in verdict.details)
    return '<span class="jl-dot"> · </span>'.join(parts)


def highlighted(lines: Iterable[str], lexer: Lexer) -> list[str]:
    """The HTML of each line."""
    rows = [""]
    for _, token, text in lexer.get_tokens_unprocessed("".join(f"{line}\n" for line in lines)):
        name = next((name for kind, name in _TOKEN_CLASSES.items() if token in kind), None)
        for at, piece in enumerate(map(escape, text.split("\n"))):
            if at:
                rows.append("")
            rows[-1] += f'<span class="jl-{name}">{piece}</span>' if name and piece else piece
    return rows[:-1]


def row(code: str, gutter: object = "", classes: str = "") -> str:
    """One line of a listing. With the class of a line of source, it takes part in the selection."""
    return (
        f'<div class="jl-row {classes}"><span class="jl-gutter">{gutter}</span>'
        f'<span class="jl-text">{code}</span></div>'
    )


def listing(rows: list[str], total: int = 0) -> str:
    left_out = max(total, len(rows)) - MAX_ROWS
    more = row(f"… and {left_out:,} more lines", classes="jl-faint") if left_out > 0 else ""
    return f'<div class="jl-listing" tabindex="0" data-walk><div>{"".join(rows[:MAX_ROWS])}{more}</div></div>'


def table(heads: list[str], rows: list[str]) -> str:
    return f"<table><tr>{''.join(f'<th>{head}</th>' for head in heads)}</tr>{''.join(rows)}</table>"


def left(cell: str) -> str:
    """Notebooks align the cells of a table on the right."""
    return f'<div style="text-align: left">{cell}</div>'


def table_row(*cells: str, classes: str = "") -> str:
    return f'<tr class="{classes}">{"".join(f"<td>{cell}</td>" for cell in cells)}</tr>'


def choice(name: str, value: str, label: str, chosen: str, classes: str = "") -> str:
    """A button that sets `choices[name]`. The label is HTML."""
    return (
        f'<button type="button" class="{classes}" data-choice="{name}" data-value="{escape(value)}" '
        f'aria-pressed="{str(value == chosen).lower()}">{label}</button>'
    )


def segments(name: str, labels: Mapping[str, str], chosen: str, title: str = "") -> str:
    buttons = "".join(choice(name, value, escape(label), chosen) for value, label in labels.items())
    lead = f'<span class="jl-faint jl-lead">{title}</span>' if title else ""
    return f'{lead}<div class="jl-segments" role="group" aria-label="{title or name}">{buttons}</div>'


def button(view: View, action: str, label: str, tip: str = "") -> str:
    """One that needs the kernel, so that an exported page has none."""
    return (
        f'<button type="button" class="jl-button" data-action="{action}" title="{tip}">{label}</button>'
        * view.is_live
    )


def region_menu(view: View) -> str:
    items = [
        f'<option value="{at}"{" selected" * (at == view.region_number)}>'
        f"{escape(region_name(region))} ({duration(region.seconds)})</option>"
        for at, region in enumerate(view.trace.regions)
        if view.offered is None or at in view.offered
    ]
    return f'<select data-choice="region" aria-label="Compiled region">{"".join(items)}</select>' * (
        len(items) > 1
    )


def toolbar(view: View, *parts: str) -> str:
    """The controls of a tab that shows one region at a time."""
    return f'<div class="jl-toolbar">{region_menu(view)}{"".join(parts)}</div>'


def keys(labels: Mapping[str, str]) -> str:
    """The entries of a legend, by the class that gives each its colour."""
    return "".join(f'<span class="jl-key {name}">{label}</span>' for name, label in labels.items())


def legend(entries: str, hint: str) -> str:
    return f'<div class="jl-legend">{entries}<span class="jl-right">{hint}</span></div>'


def lanes(view: View) -> list[str]:
    """The devices that a region uses, after the host."""
    return [HOST, *sorted({partition.device for partition in view.region.plan.partitions} - {HOST})]


def device_class(device: str) -> str:
    """The host has the first colour, and other devices take turns with three."""
    return (
        "device-0"
        if device == HOST
        else f"device-{1 + (int(device.partition(':')[2]) + 2 * device.startswith('gpu')) % 3}"
    )


def toggled(view: View, pane: str) -> set[str]:
    """The groups of a pane that the user has folded or opened."""
    return {
        group.rpartition(":")[2] for group in view.choices.get("groups", ()) if group.startswith(f"{pane}:")
    }


def panes(graphs: Mapping[str, tuple[str, str]]) -> str:
    """Graphs side by side, from the caption and the DOT source of each, by a name for its pane."""
    try:
        pictures = layout.to_svg(*(source for _, source in graphs.values()))
    except layout.LayoutError as error:
        return message(str(error))
    figures = "".join(
        f'<figure class="jl-pane" data-side="{escape(name)}"><figcaption>{caption}</figcaption>'
        f'<div class="jl-canvas" tabindex="0" role="group" aria-label="{caption}">{svg}</div></figure>'
        for (name, (caption, _)), svg in zip(graphs.items(), pictures)
    )
    return f'<div class="jl-panes">{figures}</div>'
