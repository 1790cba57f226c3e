"""The tabs. Each is a function from a View to HTML."""

from __future__ import annotations

from jitlens_widgets import markup
from jitlens_widgets.tabs import graph, ir, passes, source, speed
from jitlens_widgets.view import View

_MODULES = {"graph": graph, "source": source, "passes": passes, "ir": ir, "speed": speed}


def draw(tab: str, view: View) -> str:
    if view.trace.regions:
        return _MODULES[tab].draw(view)
    return markup.message("Nothing was compiled. Each line says why it ran in Python.") + source.draw(view)
