"""Makes an error in a traced cell read as it does without the magic.

The error has to propagate, or IPython would report success. By then it has passed through the magic and the
call that IPython made of it, and IPython has no hook for leaving frames out.
"""

from __future__ import annotations

import sys
from types import CodeType, TracebackType
from typing import Any

from IPython.core.interactiveshell import InteractiveShell

from jitlens.tracing.rewriter import SITES


def _is_ours(entry: TracebackType) -> bool:
    module = str(entry.tb_frame.f_globals.get("__name__"))
    return module.partition(".")[0] in ("jitlens", "jitlens_widgets") or module == "IPython.core.compilerop"


def _entries(traceback: TracebackType | None) -> list[TracebackType]:
    entries = []
    while traceback is not None:
        entries.append(traceback)
        traceback = traceback.tb_next
    return entries


def _stands_for(inner: TracebackType, outer: TracebackType) -> bool:
    """Whether `outer` waits at the start of a region, and `inner` was made up for the failed line in it."""
    made, real = inner.tb_frame.f_code, outer.tb_frame.f_code
    return (
        "__name__" not in inner.tb_frame.f_globals
        and SITES in real.co_names + real.co_varnames
        and (made.co_filename, made.co_name) == (real.co_filename, real.co_name)
    )


def _users_part(entries: list[TracebackType]) -> TracebackType | None:
    kept = None
    for entry in reversed(entries):
        if not (_is_ours(entry) or kept is not None and _stands_for(kept, entry)):
            kept = TracebackType(kept, entry.tb_frame, entry.tb_lasti, entry.tb_lineno)
    return kept


def hide_frames(shell: InteractiveShell, runner: CodeType) -> None:
    """Have `shell` start a traceback below the frame of `runner`, and show no frames of jitlens there."""
    show: Any = getattr(shell.showtraceback, "__wrapped__", shell.showtraceback)

    def showtraceback(exc_tuple: Any = None, *args: Any, **kwargs: Any) -> Any:
        kind, error, traceback = exc_tuple or sys.exc_info()
        entries = _entries(traceback)
        start = next((at for at, entry in enumerate(entries) if entry.tb_frame.f_code is runner), None)
        if start is None or error is None:
            return show(exc_tuple, *args, **kwargs)
        # The first entry is IPython's own, which it leaves out by position.
        first = entries[0]
        users = _users_part(entries[start:])
        error.__traceback__ = TracebackType(users, first.tb_frame, first.tb_lasti, first.tb_lineno)
        if isinstance(error, SyntaxError) and users is None:
            kwargs["running_compiled_code"] = False
        return show((kind, error, error.__traceback__), *args, **kwargs)

    showtraceback.__wrapped__ = show  # type: ignore[attr-defined]
    shell.showtraceback = showtraceback  # type: ignore[method-assign]
