"""The Graph tab: a region before and after optimization."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from html import escape

from jitlens.ir.graph import Op
from jitlens.records import dot, work
from jitlens.records.dot import Mark, Marker
from jitlens_widgets import layout, markup
from jitlens_widgets.verdict import counted, duration
from jitlens_widgets.view import View

SIDES = {"traced": "As written", "optimized": "Optimized"}
_BOTH = {"both": "Side by side"} | SIDES
_COLOURINGS = {"kind": "Op kind", "time": "Time", "device": "Device"}
_KINDS = ("elementwise", "reduction", "write", "library", "kernel")
# The share of the time from which each step of the scale starts, and its colours on a white page.
_HEAT = [
    (0.0, ("#f6f8fa", "#a5aeb8")),
    (0.02, ("#fff3d6", "#d9a520")),
    (0.1, ("#ffd9ab", "#e08020")),
    (0.3, ("#ffb3a7", "#d1372c")),
]
_DEVICES = [("#f6f8fa", "#8c959f"), ("#f0e7fb", "#8957d5"), ("#dcf5f5", "#1aa3a3"), ("#fbe5ee", "#c9487e")]


def _heat(share: float, text: str) -> Mark:
    step = max(at for at, (least, _) in enumerate(_HEAT) if share >= least)
    return Mark(f"heat-{step}", _HEAT[step][1], after=text)


def _by_numpy_time(view: View) -> Marker:
    """NumPy's time is known for each line, and is written on the last op of that line."""
    assert view.study.now.profile is not None
    lines = view.study.now.profile.lines
    times = {line: lines[line].numpy or 0.0 for line in view.region.lines if line in lines}
    total = sum(times.values())
    last = {work.line_of(op): op for op in view.region.traced.walk() if work.computes(op)}

    def mark(ops: Sequence[Op]) -> Mark | None:
        if not total or len(ops) == 1 and ops[0].blocks:
            return None
        seconds = sum(times.get(line, 0) for line in {work.line_of(op) for op in ops})
        is_last = len(ops) == 1 and last.get(work.line_of(ops[0])) is ops[0] and seconds >= total / 200
        text = (
            duration(seconds)
            if len(ops) > 1
            else f"line {ops[0].location.line}: {duration(seconds)}" * is_last
        )
        return _heat(seconds / total, text)

    return mark


def _by_compiled_time(view: View) -> Marker:
    assert view.study.now.profile is not None
    times = view.study.now.profile.by_op(view.region)
    total = sum(times.values())

    def mark(ops: Sequence[Op]) -> Mark | None:
        own = sum(times.get(op, 0) for op in ops)
        around = next((times[op] for op in ops[0].ancestors() if op in times), 0)
        return _heat((own or around) / total, duration(own) if own >= total / 200 else "") if total else None

    return mark


def _by_device(view: View) -> Marker:
    placed = {placement.uid: placement.device for placement in view.region.placements}

    def mark(ops: Sequence[Op]) -> Mark | None:
        found = list(dict.fromkeys(placed[op.uid] for op in ops if op.uid in placed))
        if len(found) != 1:
            return Mark("device-0", _DEVICES[0], after=", ".join(found))
        name, outer = markup.device_class(found[0]), next(ops[0].ancestors(), None)
        is_news = name != "device-0" and (outer is None or placed.get(outer.uid) != found[0])
        return Mark(name, _DEVICES[int(name[-1])], after=found[0] * is_news)

    return mark


def sides(view: View) -> list[str]:
    chosen = view.chosen("side", _BOTH)
    return list(SIDES) if chosen == "both" else [chosen]


def source(view: View, side: str) -> str:
    """One side in the DOT language. A large graph takes a while, and is wanted again after each measurement."""
    now, colouring, toggled = view.study.now, view.chosen("colour", _COLOURINGS), markup.toggled(view, side)
    key = view.region, side, colouring, frozenset(toggled)
    if colouring == "time" or key not in now.drawings:
        marker = _by_device(view) if colouring == "device" else dot.Look().marker
        if colouring == "time" and now.profile is not None:
            marker = _by_numpy_time(view) if side == "traced" else _by_compiled_time(view)
        now.drawings[key] = dot.to_dot(
            [getattr(view.region, side)], dot.Look(layout.MAX_NODES, toggled, marker)
        )
    return now.drawings[key]


def caption(view: View, side: str) -> str:
    ops, kernels = work.kernel_counts(getattr(view.region, side))
    size = counted(ops, "array op") + f" in {counted(kernels, 'kernel')}" * (kernels < ops)
    return f"{SIDES[side]}: {size if ops else 'no whole-array ops'}"


def _legend(view: View, colouring: str) -> str:
    if colouring == "kind":
        return markup.keys({kind: kind for kind in _KINDS})
    if colouring == "device":
        used = dict.fromkeys(placement.device for placement in view.region.placements)
        return markup.keys({markup.device_class(device): escape(device) for device in used})
    if view.study.now.profile is None:
        return "<span>Not timed yet</span>"
    steps = {f"heat-{at}": f"from {least:.0%}" if at else "little" for at, (least, _) in enumerate(_HEAT)}
    return f"<span>Share of the time, by line as written and by kernel when optimized:</span>{markup.keys(steps)}"


def draw(view: View) -> str:
    colouring = view.chosen("colour", _COLOURINGS)
    toolbar = markup.toolbar(
        view,
        markup.segments("side", _BOTH, view.chosen("side", _BOTH)),
        markup.segments("colour", _COLOURINGS, colouring, "Colour"),
        markup.GRAPH_TOOLS,
    )
    panes = markup.panes({side: (caption(view, side), source(view, side)) for side in sides(view)})
    return toolbar + panes + markup.legend(_legend(view, colouring), markup.GRAPH_HINT)


def variations(view: View) -> Iterator[dict[str, str]]:
    return ({"side": side, "colour": colouring} for side in _BOTH for colouring in _COLOURINGS)
