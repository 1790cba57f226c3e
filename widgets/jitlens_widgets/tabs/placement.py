"""The Placement tab: the user's lines in the order in which they run, across a lane for each device."""

from __future__ import annotations

import linecache
from collections import Counter
from collections.abc import Iterator
from html import escape

from pygments.lexers.python import PythonLexer

from jitlens.placement import devices
from jitlens.placement.plan import Placement
from jitlens.placement.transfers import Transfer
from jitlens.records import steps
from jitlens.records.dot import line_class
from jitlens.records.steps import Step
from jitlens_widgets import markup
from jitlens_widgets.verdict import counted, size
from jitlens_widgets.view import View

MAX_STEPS = 200
_ROLES = {"safe_for_sync": "", "send_only": "sends", "recv_only": "receives", "other": "sends, receives"}
_MAX_OPS = 12  # different ones in a cell


def _pin_menu(view: View, step: Step) -> str:
    file, line = step.line
    pins = dict(view.trace.options["pins"])
    pinned = pins.get((file, line)) or (pins.get(("", line)) if file == view.region.location.file else None)
    if not view.is_live:
        return escape(pinned or "")
    items = "".join(
        f'<option value="{name}"{" selected" * (name == pinned)}>{name or "not pinned"}</option>'
        for name in ("", *devices.names())
    )
    return (
        f'<select data-pin="{line}" data-file="{escape(file)}" class="{"jl-pinned" * bool(pinned)}" '
        f'aria-label="Pin line {line} to a device">{items}</select>'
    )


def _chips(placements: list[Placement], classes: str = "") -> str:
    counts = Counter((each.op, each.group, each.reason) for each in placements)
    return "".join(
        f'<span class="jl-op {classes}" title="{escape(reason)}">{escape(op)}{f" ×{count}" * (count > 1)}'
        f"{f'<b>group {group}</b>' * (group is not None)}</span>"
        for (op, group, reason), count in list(counts.items())[:_MAX_OPS]
    ) + "…" * (len(counts) > _MAX_OPS)


def _cell(step: Step, device: str, said: list[str]) -> str:
    """A reason is written out unless it is the last one that this lane gave."""
    own = [placement for placement in step.placements if placement.device == device]
    minor = _chips([placement for placement in step.minor if placement.device == device], "jl-minor")
    parts = []
    for reason in dict.fromkeys(placement.reason for placement in own):
        why = "" if [reason] == said else f'<div class="jl-faint">{markup.sentence(reason)}</div>'
        parts.append(f"<div>{_chips([each for each in own if each.reason == reason])}{why}</div>")
        said[:] = [reason]
    return f'<td class="jl-in-lane {markup.device_class(device)}">{"".join(parts)}{minor}</td>'


def _footnotes(shown: list[Step]) -> str:
    """The reasons for minor ops are much the same on every line, so they stand once."""
    reasons: dict[str, dict[str, None]] = {}
    for placement in (placement for step in shown for placement in step.minor):
        reasons.setdefault(placement.reason, {})[placement.op] = None
    return "".join(
        f'<span><span class="jl-op jl-minor">{escape(", ".join(list(ops)[:3]))}{", …" * (len(ops) > 3)}</span>'
        f"{markup.sentence(reason)}</span>"
        for reason, ops in reasons.items()
    )


def _transfer(transfer: Transfer, link: str, lanes: list[str]) -> str:
    source, target = lanes.index(transfer.source), lanes.index(transfer.target)
    name = f"<code>{escape(transfer.name)}</code>" if transfer.name else "an array"
    amount = "size known at run time" if transfer.bytes is None else size(transfer.bytes)
    text = f"{name} <b>{amount}</b>{' on each trip' * transfer.repeats}"
    left, width = (min(source, target) + 0.08) / len(lanes), abs(target - source) / len(lanes)
    return (
        f'<tr class="jl-transfer {link}"><td class="jl-faint">copy from {transfer.source} to {transfer.target}</td>'
        f'<td></td><td colspan="{len(lanes)}"><div class="jl-arrow {"jl-back" * (target < source)}" '
        f'style="margin-left: {left:.1%}; width: {width:.1%}"><span>{text}</span></div></td></tr>'
    )


def _summary(view: View) -> str:
    transfers = view.region.plan.transfers
    if not transfers:
        return "Nothing is copied between devices." + " Pin a line to see what would be." * (
            view.is_live and len(markup.lanes(view)) == 1
        )
    known = sum(transfer.bytes or 0 for transfer in transfers)
    is_more = any(transfer.bytes is None or transfer.repeats for transfer in transfers)
    return f"{counted(len(transfers), 'transfer')}, {'at least ' * is_more}{size(known)}"


def draw(view: View) -> str:
    lanes, all_steps = markup.lanes(view), steps.in_order(view.region.plan)
    if len(lanes) == 1:  # an empty lane shows where a line could go
        lanes.append(devices.names()[1])
    roles = {partition.device: _ROLES[partition.kind] for partition in view.region.plan.partitions}
    heads = "".join(
        f'<th class="jl-in-lane {markup.device_class(lane)}">{lane} '
        f'<span class="jl-faint">{roles.get(lane, "idle")}</span></th>'
        for lane in lanes
    )
    rows: list[str] = []
    said: dict[str, list[str]] = {lane: [] for lane in lanes}
    for step in all_steps[:MAX_STEPS]:
        link = line_class(*step.line)
        rows += (_transfer(transfer, link, lanes) for transfer in step.transfers)
        if step.placements or step.minor:
            text = linecache.getline(*step.line).strip()
            [code] = markup.highlighted([text], PythonLexer())
            cells = "".join(_cell(step, lane, said[lane]) for lane in lanes)
            rows.append(
                f'<tr class="{link}"><td class="jl-code" title="{escape(text)}">'
                f'<span class="jl-line">{step.line[1]}</span>{code}</td>'
                f"<td>{_pin_menu(view, step)}</td>{cells}</tr>"
            )
    more = markup.message(f"… and {len(all_steps) - MAX_STEPS:,} more lines") * (len(all_steps) > MAX_STEPS)
    about = markup.ABOUT_VIRTUAL * any(lane.startswith("virtual") for lane in lanes)
    return (
        markup.toolbar(view, f'<span class="jl-lead">{_summary(view)}</span>')
        + '<div class="jl-lanes" tabindex="0" data-walk><table>'
        + '<tr><th class="jl-code">Line</th><th class="jl-pin">Pin</th>'
        + f"{heads}</tr>{''.join(rows)}</table>{more}</div>"
        + markup.legend(f"{_footnotes(all_steps[:MAX_STEPS])}<span>{about}</span>", "")
    )


def variations(view: View) -> Iterator[dict[str, str]]:
    yield {}


def plain_table(view: View) -> str:
    """For a saved notebook, which has no style sheet."""
    rows = []
    for step in steps.in_order(view.region.plan)[:MAX_STEPS]:
        for transfer in step.transfers:
            amount = "" if transfer.bytes is None else size(transfer.bytes)
            route = f"{transfer.source} → {transfer.target}"
            rows.append(["", f"<i>copy {escape(transfer.name or 'an array')}</i>", route, amount])
        places: dict[tuple[str, str], dict[str, None]] = {}
        for placement in step.placements:
            places.setdefault((placement.device, placement.reason), {})[placement.op] = None
        rows += (
            [str(step.line[1]), escape(", ".join(ops)), at, markup.prose(why)]
            for (at, why), ops in places.items()
        )
    return markup.table(
        ["Line", "Ops", "Device", "Why"], [markup.table_row(*map(markup.left, row)) for row in rows]
    )
