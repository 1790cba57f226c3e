"""Runs Graphviz.

It runs in a process of its own: a layout can take minutes, cannot be interrupted, and prints font warnings.
"""

from __future__ import annotations

import json
import re
import subprocess
import sys
from collections import OrderedDict

MAX_NODES = 250  # in one graph; beyond this, groups are drawn closed
TIME_LIMIT = 8.0
_MAX_KNOWN = 32
_known: OrderedDict[str, str | None] = OrderedDict()
_PROGRAM = """
import json, sys, pygraphviz
graphs = [pygraphviz.AGraph(string=source) for source in json.load(sys.stdin)]
json.dump([graph.draw(format="svg", prog="dot").decode() for graph in graphs], sys.stdout)
"""


class LayoutError(Exception):
    """The message is for the user."""


def to_svg(*sources: str) -> list[str]:
    """One `<svg>` element for each graph in the DOT language."""
    if missing := [source for source in dict.fromkeys(sources) if source not in _known]:
        _known.update(zip(missing, _lay_out(missing)))
    for source in sources:
        _known.move_to_end(source)
    pictures = [_known[source] for source in sources]
    while len(_known) > _MAX_KNOWN:
        _known.popitem(last=False)
    if None in pictures:
        raise LayoutError(
            f"Laying out this graph was stopped after {TIME_LIMIT:g} s. The IR tab shows it as text."
        )
    return [picture for picture in pictures if picture]


def _lay_out(sources: list[str]) -> list[str | None]:
    """A layout that ran away is None. That is remembered too, or each redraw would wait for it again."""
    try:
        done = subprocess.run(
            [sys.executable, "-P", "-c", _PROGRAM],
            input=json.dumps(sources),
            capture_output=True,
            text=True,
            errors="replace",
            timeout=TIME_LIMIT,
        )
    except subprocess.TimeoutExpired:
        return [None] * len(sources)
    if done.returncode:
        raise LayoutError(f"Graphviz failed: {done.stderr.strip().rpartition(chr(10))[2]}")
    return [_plain(svg) for svg in json.loads(done.stdout)]


def _plain(svg: str) -> str:
    """Without ids, which several pictures on one page would share, and titles, which are only those ids."""
    svg = re.sub(r"<title>.*?</title>|<!--.*?-->", "", svg[svg.index("<svg") :], flags=re.DOTALL)
    return re.sub(r'<g id="[^"]*"', "<g", svg)
