"""The notebook side of jitlens: the magics, and the explorer that shows a Trace."""

from __future__ import annotations

from typing import TYPE_CHECKING

from jitlens.records.trace import Trace
from jitlens_widgets import lifetime
from jitlens_widgets.magics import register_magics

if TYPE_CHECKING:
    from jitlens_widgets.explorer import Explorer

__all__ = ["explore", "register_magics"]


def explore(trace: Trace) -> Explorer:
    """The widget for a Trace, measured and ready to display."""
    from jitlens_widgets.explorer import Explorer  # `%%trace -q` does not wait for the widget libraries

    if not isinstance(trace, Trace):
        raise TypeError(
            f"explore needs a Trace, from jitlens.trace(...) or `%%trace -o NAME`, not {type(trace).__name__}."
        )
    explorer = Explorer(trace)
    lifetime.end_with_cell(explorer.detach)
    explorer.refresh()
    return explorer
