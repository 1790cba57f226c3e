"""The explorer, a graph or the timeline as a file."""

from __future__ import annotations

import json
import re
from dataclasses import replace
from html import escape
from typing import Any

from jitlens_widgets import frame, layout, tabs, verdict
from jitlens_widgets.tabs import graph
from jitlens_widgets.view import TABS, View

_NAMES = {"html": "explorer", "svg": "graph", "dot": "graph", "json": "timeline"}
_MAX_REGIONS = 8  # in one page: the slowest
_LARGE = re.compile('(?=<figure|<div class="jl-(?:listing|legend|about))')
_PAGE = """<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<link rel="icon" href="data:,">
<title>jitlens: {title}</title>
<style>{style}</style>
<body class="jl-page">
<noscript>{title}</noscript>
<script type="application/json" id="explorer">{data}</script>
<script type="module">{script}</script>
</body>
</html>
"""


def kind_of(suffix: str) -> str:
    if (kind := suffix.lower().lstrip(".")) not in _NAMES:
        raise ValueError(
            f"Cannot export to {suffix!r}. Use .html for the explorer, .svg or .dot for the graph, "
            "or .json for the timeline."
        )
    return kind


def file_name(kind: str) -> str:
    return f"jitlens-{_NAMES[kind]}.{kind}"


def _page(view: View, tab: str) -> str:
    """Every tab is drawn beforehand, with each of its choices. `page.js` stands in for the kernel."""
    view = replace(view, is_live=False, choices={k: v for k, v in view.choices.items() if k != "groups"})
    list(tabs.complete("speed", view))
    regions = view.trace.regions
    kept = sorted(range(len(regions)), key=lambda at: -regions[at].seconds)[:_MAX_REGIONS]
    view = replace(view, offered=kept)
    pieces: dict[str, int] = {}  # many panels hold the same pictures and listings

    def numbered(html: str) -> list[int]:
        return [pieces.setdefault(piece, len(pieces)) for piece in _LARGE.split(html)]

    panels: list[dict[str, Any]] = [
        {"tab": name, "choices": choices, "html": numbered(tabs.draw(name, view.choosing(choices)))}
        for name in TABS
        for choices in tabs.variations(name, view)
    ]
    state: dict[str, Any] = frame.header(view) | {
        "controls": frame.controls(view.trace),
        "tab": tab,
        "choices": view.choices,
    }
    state["options"].pop("pins")  # which may hold paths
    return _PAGE.format(
        title=escape(str(verdict.of_study(view.study)) if view.study.now.measurement else "explorer"),
        style=frame.STYLE,
        data=json.dumps({"state": state, "panels": panels, "pieces": [*pieces]}).replace("<", "\\u003c"),
        script=frame.SCRIPT + frame.asset("page.js"),
    )


def text(kind: str, view: View, tab: str) -> str:
    """The graph is the one that the Graph tab shows: the optimized one, if it shows both."""
    if kind == "html":
        return _page(view, tab)
    if not view.trace.regions:
        raise ValueError("Nothing was compiled, so there is no graph or timeline to export.")
    if kind == "json":
        list(view.study.add_profile())
        if view.study.now.profile is None:
            raise ValueError(
                "There is no timeline, because the code could not be measured. The verdict says why."
            )
        return json.dumps(view.study.now.profile.chrome_trace())
    list(tabs.complete("graph", view))
    source = graph.source(view, graph.sides(view)[-1])
    return source if kind == "dot" else layout.to_svg(source)[0]
