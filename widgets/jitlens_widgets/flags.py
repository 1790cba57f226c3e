"""The flags of `%%trace` and `%trace`.

They are read word by word, because in `%trace` they are followed by Python code that must stay as it is.
"""

from __future__ import annotations

import difflib
import keyword
import re
from collections.abc import Collection
from dataclasses import dataclass, field
from typing import Any

from IPython.core.error import UsageError

from jitlens import settings
from jitlens_widgets.view import TABS

USAGE = "[-q] [-o NAME] [--device D] [--on OPTION ...] [--off OPTION ...] [--tab TAB] "
USAGE += "[--threads N] [--pin LINE=DEVICE] [--sweep FUNCTION]"
_FLAGS = ("-q", "-o", "--device", "--on", "--off", "--tab", "--threads", "--pin", "--sweep")


@dataclass
class Flags:
    quiet: bool = False
    name: str | None = None
    tab: str = TABS[0]
    options: dict[str, Any] = field(default_factory=dict)
    pins: dict[tuple[str, int], str] = field(
        default_factory=dict
    )  # by the name of a function, if any, and line
    sweep: str | None = None  # the name of the function that makes inputs
    code: str = ""  # what follows the flags


def switches() -> list[str]:
    """The options that are on or off."""
    return [name for name, (default, _) in settings.describe_options().items() if isinstance(default, bool)]


def _one_of(kind: str, word: str, valid: Collection[str]) -> str:
    if word not in valid:
        nearest = "".join(f" Did you mean {near}?" for near in difflib.get_close_matches(word, valid, 1))
        raise UsageError(f"Unknown {kind} {word!r}.{nearest} The {kind}s are: {', '.join(valid)}.")
    return word


def _valid(**options: Any) -> dict[str, Any]:
    try:
        return settings.validate(options)
    except ValueError as error:
        raise UsageError(str(error)) from None


class _Words:
    def __init__(self, line: str) -> None:
        self.rest = line.strip()

    @property
    def next(self) -> str:
        return self.rest.split(maxsplit=1)[0] if self.rest else ""

    def take(self) -> str:
        word = self.next
        self.rest = self.rest[len(word) :].lstrip()
        return word

    def value(self, flag: str, what: str) -> str:
        if not self.rest or self.rest.startswith(("-", "#")):
            raise UsageError(f"{flag} needs {what}.")
        return self.take().strip("'\"")

    def has_option(self, code_follows: bool) -> bool:
        if not code_follows:
            return bool(self.rest) and not self.rest.startswith(("-", "#"))
        # In Python code a plain name is never followed by another, unless one of them is a keyword.
        two = re.match(r"(\w+)\s+(\w+|(--[a-z]*|-[qo])[\s=])", self.rest)
        return two is not None and not any(map(keyword.iskeyword, two.groups()))


def parse(line: str, *, code_follows: bool) -> Flags:
    flags, words = Flags(), _Words(line)
    while words.rest.startswith("-") and words.next != "--":
        flag, _, attached = words.take().partition("=")
        words.rest = f"{attached} {words.rest}".lstrip()
        if _one_of("flag", flag, _FLAGS) == "-q":
            flags.quiet = True
        elif flag == "-o":
            flags.name = words.value(flag, "the name of a variable to store the Trace in")
            if not flags.name.isidentifier() or keyword.iskeyword(flags.name):
                raise UsageError(f"-o needs the name of a variable, not {flags.name!r}.")
        elif flag == "--device":
            flags.options |= _valid(
                device=words.value(flag, "a device, such as cpu, virtual:0, gpu:0 or auto")
            )
        elif flag == "--threads":
            count = words.value(flag, "a number")
            flags.options |= _valid(threads=int(count) if count.isdecimal() else count)
        elif flag == "--pin":
            form = "a line and a device, such as 3=virtual:0, or helper:3=virtual:0"
            if not (pin := re.fullmatch(r"(?:(\w+):)?([0-9]+)=(.+)", words.value(flag, form))):
                raise UsageError(f"--pin needs {form}.")
            flags.pins[pin[1] or "", int(pin[2])] = _valid(device=pin[3])["device"]
        elif flag == "--sweep":
            flags.sweep = words.value(flag, "the name of a function that makes the inputs for a size")
        elif flag == "--tab":
            flags.tab = _one_of("tab", words.value(flag, f"one of: {', '.join(TABS)}").lower(), TABS)
        else:
            names = [words.value(flag, f"one or more of: {', '.join(switches())}")]
            while words.has_option(code_follows):
                names.append(words.take())
            for name in ",".join(names).split(","):
                if name:
                    flags.options[_one_of("option", name, switches())] = flag == "--on"
    if words.next == "--":
        words.take()
    flags.code = "" if words.rest.startswith("#") else words.rest
    if flags.code and not code_follows:
        raise UsageError(f"Unexpected {words.next!r}. Code starts on the line after %%trace {USAGE}")
    if code_follows and not flags.code:
        raise UsageError(f"There is nothing to run. Write %trace {USAGE} step(u, 0.1)")
    return flags
