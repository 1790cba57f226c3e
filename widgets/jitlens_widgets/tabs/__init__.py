"""The tabs. Each module draws a View as HTML, and lists the choices that an exported page has to hold."""

from __future__ import annotations

from collections.abc import Iterator

from jitlens_widgets import markup
from jitlens_widgets.tabs import graph, ir, passes, placement, source, speed
from jitlens_widgets.view import View

_MODULES = {
    module.__name__.rpartition(".")[2]: module for module in (graph, source, passes, placement, ir, speed)
}


def draw(tab: str, view: View) -> str:
    if view.trace.regions:
        return _MODULES[tab].draw(view)
    return markup.message("Nothing was compiled. Each line says why it ran in Python.") + source.draw(view)


def shows_times(tab: str, view: View) -> bool:
    return tab in ("source", "speed") or tab == "graph" and view.choices.get("colour") == "time"


def complete(tab: str, view: View) -> Iterator[None]:
    """Measure what only this tab shows. Yields whenever there is more to draw."""
    study = view.study
    if shows_times(tab, view):
        yield from study.add_profile()
    if tab == "speed":
        for add in (study.add_op_by_op, study.add_cupy, study.add_peaks, study.add_sweep):
            yield from add()


def variations(tab: str, view: View) -> Iterator[dict[str, str]]:
    """The default comes first."""
    if tab == "source" or not view.trace.regions:
        yield {}
        return
    for number in view.offered or ():
        region = {"region": str(number)}
        yield from (region | choices for choices in _MODULES[tab].variations(view.choosing(region)))
