"""The output that a saved notebook keeps: it needs no kernel, script or style sheet, and no trust."""

from __future__ import annotations

import base64
from html import escape

from jitlens_widgets import layout, markup, plot, terminal, verdict
from jitlens_widgets.tabs import graph, passes, placement, source
from jitlens_widgets.view import View


def _image(svg: str, description: str, style: str = "") -> str:
    data = base64.b64encode(svg.encode()).decode()
    return f'<img alt="{description}" style="max-width: 100%;{style}" src="data:image/svg+xml;base64,{data}">'


def _graphs(view: View) -> str:
    try:
        pictures = layout.to_svg(*(graph.source(view, side) for side in graph.SIDES))
    except layout.LayoutError as error:
        return markup.message(str(error))
    captions = [graph.caption(view, side) for side in graph.SIDES]
    return "".join(
        f'<div style="display: inline-block; vertical-align: top; max-width: 48%; margin-right: 1%">'
        f"<p>{caption}</p>{_image(svg, caption, ' max-height: 560px')}</div>"
        for caption, svg in zip(captions, pictures)
    )


def bundle(view: View, tab: str = "graph") -> dict[str, str]:
    """The verdict, the plots, the graphs, the lines that ran in Python, and the table of the open tab."""
    study, trace = view.study, view.trace
    if study.now.measurement is None:
        return {"text/html": '<div class="jl-static">Not measured.</div>', "text/plain": "Not measured."}
    parts = [f"<p>{markup.verdict_line(verdict.of_study(study))}</p>"]
    if study.now.divergence is not None:
        parts.append(f"<p>{markup.prose(verdict.divergence(study.now))}</p>")
    if study.now.is_timed:
        parts.append(f"<p>{_image(plot.times(study, themed=False), 'Speed plot')}</p>")
    if study.now.without:
        parts.append(f"<p>{_image(plot.worth(study.now, themed=False), 'What each pass is worth')}</p>")
    if study.now.sweep is not None and study.now.sweep.speedups:
        parts.append(f"<p>{_image(plot.sweep(study, themed=False), 'Speed-up against size')}</p>")
    if tab == "source":
        parts.append(source.plain_table(view))
    if trace.regions:
        name, is_open = escape(verdict.region_name(view.region)), tab not in ("source", "passes", "placement")
        if tab == "passes":
            parts.append(passes.plain_table(view))
        if tab == "placement" or view.region.variant.is_placed:
            parts.append(f"<details open><summary>Placement</summary>{placement.plain_table(view)}</details>")
        parts.append(
            f"<details{' open' * is_open}><summary>Graph of {name}</summary>{_graphs(view)}</details>"
        )
    if trace.python_lines and tab != "source":
        items = "".join(
            f"<li>Line {line.line}, <code>{escape(line.text)}</code>: {markup.prose(line.reason)}</li>"
            for line in trace.python_lines
        )
        count = verdict.counted(len(trace.python_lines), "line")
        parts.append(f"<details><summary>{count} ran in Python</summary><ul>{items}</ul></details>")
    return {
        "text/html": f'<div class="jl-static">{"".join(parts)}</div>',
        "text/plain": terminal.summary(study),
    }
