"""Pieces of HTML. Whatever comes from the user's code passes through `escape`, `prose` or `highlighted`."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping
from html import escape

from pygments.lexer import Lexer
from pygments.token import Comment, Keyword, Name, Number, Operator, String

from jitlens.records.dot import line_class
from jitlens_widgets.verdict import Verdict, duration, region_name
from jitlens_widgets.view import View

MAX_ROWS = 4000  # of one listing; a browser is slow with many more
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
    return prose(text[:1].upper() + text[1:] + "." * (not text.endswith(".")))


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


def row(code: str, gutter: object = "", where: tuple[str, int] | None = None, classes: str = "") -> str:
    """One line of a listing. With `where`, it takes part in the selection of that line of source."""
    linked = f" {line_class(*where)}" if where else ""
    return (
        f'<div class="jl-row {classes}{linked}"><span class="jl-gutter">{gutter}</span>'
        f'<span class="jl-text">{code}</span></div>'
    )


def listing(rows: list[str], total: int = 0) -> str:
    left_out = max(total, len(rows)) - MAX_ROWS
    more = row(f"… and {left_out:,} more lines", classes="jl-faint") if left_out > 0 else ""
    return f'<div class="jl-listing" tabindex="0"><div>{"".join(rows[:MAX_ROWS])}{more}</div></div>'


def choice(name: str, value: str, label: str, chosen: str, classes: str = "") -> str:
    """A button that sets `choices[name]`. The label is HTML."""
    return (
        f'<button type="button" class="{classes}" data-choice="{name}" data-value="{escape(value)}" '
        f'aria-pressed="{str(value == chosen).lower()}">{label}</button>'
    )


def segments(name: str, labels: Mapping[str, str], chosen: str) -> str:
    buttons = "".join(choice(name, value, escape(label), chosen) for value, label in labels.items())
    return f'<div class="jl-segments" role="group">{buttons}</div>'


def toolbar(view: View, *parts: str) -> str:
    """The controls of a tab that shows one region at a time."""
    menu = ""
    if len(view.trace.regions) > 1:
        items = "".join(
            f'<option value="{at}"{" selected" * (at == view.region_number)}>'
            f"{escape(region_name(region))} ({duration(region.seconds)})</option>"
            for at, region in enumerate(view.trace.regions)
        )
        menu = f'<select data-choice="region" aria-label="Compiled region">{items}</select>'
    return f'<div class="jl-toolbar">{menu}{"".join(parts)}</div>'
