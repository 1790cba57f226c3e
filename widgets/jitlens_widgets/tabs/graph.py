"""The Graph tab: a region before and after optimization."""

from __future__ import annotations

from collections.abc import Collection

from jitlens.ir import access
from jitlens.ir.graph import FUSED, Graph
from jitlens.records import dot
from jitlens.records.trace import Region
from jitlens_widgets import layout, markup
from jitlens_widgets.verdict import counted
from jitlens_widgets.view import View

SIDES = {"traced": "As written", "optimized": "Optimized"}
_LEGEND = ("elementwise", "reduction", "write", "library", "kernel")
_TOOLS = """<input type="search" placeholder="Find an op" aria-label="Find an op">
<div class="jl-segments jl-right" role="group">
<button type="button" data-zoom="0.75" aria-label="Zoom out">−</button>
<button type="button" data-zoom="1.33" aria-label="Zoom in">+</button>
<button type="button" data-zoom="fit">Fit</button></div>"""


def _size(graph: Graph) -> str:
    ops = [op for op in graph.walk() if op.kind is not FUSED and access.is_kernel(op)]
    kernels = {next((outer for outer in op.ancestors() if outer.kind is FUSED), op) for op in ops}
    if not ops:
        return "no whole-array ops"
    return counted(len(ops), "array op") + f" in {counted(len(kernels), 'kernel')}" * (
        len(kernels) < len(ops)
    )


def pictures(region: Region, sides: list[str], toggled: Collection[str] = ()) -> list[tuple[str, str]]:
    """The caption and the SVG of each side. `toggled` names groups as "side:number"."""
    graphs = [getattr(region, side) for side in sides]
    sources = [
        dot.to_dot(
            [graph], layout.MAX_NODES, {int(g[len(side) + 1 :]) for g in toggled if g.startswith(side)}
        )
        for side, graph in zip(sides, graphs)
    ]
    captions = [f"{SIDES[side]}: {_size(graph)}" for side, graph in zip(sides, graphs)]
    return list(zip(captions, layout.to_svg(*sources)))


def draw(view: View) -> str:
    chosen = view.choices.get("side", "both")
    sides = list(SIDES) if chosen == "both" else [chosen]
    toolbar = markup.toolbar(view, markup.segments("side", {"both": "Side by side"} | SIDES, chosen), _TOOLS)
    try:
        drawn = pictures(view.region, sides, view.choices.get("groups", ()))
    except layout.LayoutError as error:
        return toolbar + markup.message(str(error))
    panes = "".join(
        f'<figure class="jl-pane" data-side="{side}"><figcaption>{caption}</figcaption>'
        f'<div class="jl-canvas" tabindex="0" role="img" aria-label="{caption}">{svg}</div></figure>'
        for side, (caption, svg) in zip(sides, drawn)
    )
    legend = "".join(f'<span class="jl-key {kind}">{kind}</span>' for kind in _LEGEND)
    hint = "Drag to pan · Ctrl+scroll to zoom · double-click a group to fold it"
    return (
        f'{toolbar}<div class="jl-panes">{panes}</div>'
        f'<div class="jl-legend">{legend}<span class="jl-right">{hint}</span></div>'
    )
