"""A set of options in words, and as the flags of `%%trace`."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from jitlens import settings
from jitlens.records.trace import Trace

DEFAULT = "jitlens"


def changed(options: Mapping[str, Any]) -> dict[str, Any]:
    """The options that are not at their defaults. A user's pass may have been unregistered since."""
    defaults = settings.describe_options()
    return {name: value for name, value in options.items() if name in defaults and value != defaults[name][0]}


def _pins(trace: Trace) -> list[tuple[str, str]]:
    """A line in another file than the traced code is named by its function."""
    functions = {
        (op.location.file, op.location.line): op.location.function
        for region in (trace.regions if any(file for (file, _), _ in trace.options["pins"]) else ())
        for op in region.traced.walk()
    }
    return [
        (
            f"{line}"
            if functions.get((file, line), "<module>") == "<module>"
            else f"{functions[file, line]}:{line}",
            device,
        )
        for (file, line), device in trace.options["pins"]
    ]


def label_of(trace: Trace) -> str:
    """A short name for the options of a Trace, such as "no fusion, fast_math"."""
    options = trace.options
    special = {
        "jit_compile": "op by op",
        "threads": f"{options['threads']} thread{'s' * (options['threads'] != 1)}",
        "device": f"on {options['device']}",
        "pins": ", ".join(f"line {line} on {device}" for line, device in _pins(trace)),
    }
    parts = [
        special.get(name) or (name if value else f"no {name}")
        for name, value in changed(options).items()
        if name != "strict"
    ]
    return ", ".join(parts) or DEFAULT


def flags_for(trace: Trace) -> str:
    """The first line of a cell that runs with the options of a Trace."""
    options, words = changed(trace.options), ["%%trace"]
    words += (f"--{name} {options[name]}" for name in ("device", "threads") if name in options)
    words += (f"--pin {line}={device}" for line, device in _pins(trace))
    for flag, wanted in (("--on", True), ("--off", False)):
        if names := [name for name, value in options.items() if value is wanted]:
            words += flag, *names
    return " ".join(words)
