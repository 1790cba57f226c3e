"""The errors that jitlens raises, and the way an error gets the user's line."""

from __future__ import annotations

import ast
import itertools
import linecache
import re
from dataclasses import dataclass
from types import FunctionType, TracebackType
from typing import Any


@dataclass(frozen=True)
class Location:
    """A span of the user's source, with the call that led there if it is in a helper, and the scopes around it."""

    file: str
    line: int
    function: str = "<module>"
    column: int = 0
    end_line: int = 0
    end_column: int = 0
    caller: Location | None = None
    device: str | None = None  # which `jl.device` prefers
    group: int | None = None  # the `jl.colocate_with` block

    @property
    def text(self) -> str:
        return linecache.getline(self.file, self.line).strip()

    def __str__(self) -> str:
        """A cell's file is a temporary one with a number for a name, which tells the user nothing."""
        if not re.search(r"^<ipython-input-|ipykernel_\d+.\d+\.py$", self.file):
            return f"{self.file}, line {self.line}"
        return f"line {self.line} of {'the cell' if self.function == '<module>' else f'`{self.function}`'}"


NOWHERE = Location("<jitlens>", 1)


class TraceError(ValueError):
    """Code that had to compile (`strict=True`, or `lower`) would have run in Python."""

    def __init__(self, location: Location, cause: str, remedy: str) -> None:
        super().__init__(location, cause, remedy)
        self.location, self.cause, self.remedy = location, cause, remedy

    def __str__(self) -> str:
        where = self.location
        return f"{where}: {self.cause}\n    {where.text}\n{self.remedy}"


class InvalidArgumentError(ValueError):
    """An argument is not where, or not what, an op needs it to be."""


class Outgrown(OverflowError):
    """NumPy would make an array of objects, or of uint64, which the compiled code was not made for."""

    def __init__(self) -> None:
        super().__init__(
            "A Python integer beyond 64 bits cannot go into an array in compiled code that has already written to an "
            "array or drawn a number. Give the array `dtype=object`, so that this line runs in Python."
        )


class CompilerFault(UserWarning):
    """jitlens itself went wrong while compiling, so the code runs in Python."""


class Untraceable(Exception):
    """The tracer met something that has to run in Python.

    `transient` says that other inputs might trace, so the refusal holds for these inputs only.
    """

    def __init__(self, cause: str, remedy: str = "", *, transient: bool = False) -> None:
        super().__init__(cause)
        self.cause, self.transient = cause, transient
        self.remedy = remedy or "Move this out of the compiled code, or let it run in Python."
        self.location: Location | None = None


class WouldRaise(Untraceable):
    """Python would raise here. Running the line in Python gives the user the real error."""

    def __init__(self, error: BaseException | str) -> None:
        text = error if isinstance(error, str) else f"{type(error).__name__}: {error}"
        super().__init__(f"it raises an error ({text})", "Correct the line.", transient=True)
        self.error = None if isinstance(error, str) else error.with_traceback(None)


class NeedsConstant(Untraceable):
    """A value has to be known when compiling. Unrolling a short loop may make it so."""


_STAND_IN: dict[str, Any] = {}  # the globals of the frames that `locate` makes up


def too_deep() -> Untraceable:
    return Untraceable("its expressions or calls nest too deeply", "Split the line into several.")


def locate(error: BaseException, location: Location) -> BaseException:
    """Give `error` the traceback that it would have had in the user's own code."""
    traceback = error.__traceback__
    while traceback is not None and not _is_called_back(traceback):
        traceback = traceback.tb_next
    traceback = traceback and traceback.tb_next
    where: Location | None = location
    while where is not None:
        traceback = _frame_at(where, traceback)
        where = where.caller
    return error.with_traceback(traceback)


def _is_called_back(entry: TracebackType) -> bool:
    """Whether the frames after this one are those of a function of the user's that compiled code has called."""
    return _is_ours(entry) and "__calls_user_code__" in entry.tb_frame.f_code.co_varnames


def merge_frames(error: BaseException) -> None:
    """Code that runs in Python shows up at the first line of a region that fails. Move it to the failing line."""
    kept: list[TracebackType] = []
    entry = error.__traceback__
    while entry is not None:
        kept.append(entry)
        if entry.tb_frame.f_globals is _STAND_IN:
            callers = [at for at, e in enumerate(kept[:-1]) if not _is_ours(e)]
            if callers and (moved := _moved(kept[callers[-1]], entry)):
                kept[callers[-1] :] = [moved]
        entry = entry.tb_next
    for outer, inner in itertools.pairwise(kept):
        outer.tb_next = inner


def _is_ours(entry: TracebackType) -> bool:
    return str(entry.tb_frame.f_globals.get("__name__")).startswith("jitlens.")


def _moved(real: TracebackType, stand_in: TracebackType) -> TracebackType | None:
    own, other = real.tb_frame.f_code, stand_in.tb_frame.f_code
    if (own.co_filename, own.co_name) != (
        other.co_filename,
        other.co_name,
    ) or real.tb_frame.f_globals is _STAND_IN:
        return None
    wanted, spans = list(other.co_positions())[stand_in.tb_lasti // 2], list(own.co_positions())
    places = [at for at, span in enumerate(spans) if span[0] == stand_in.tb_lineno]
    if not places:
        return None
    at = spans.index(wanted) if wanted in spans else places[0]
    return TracebackType(None, real.tb_frame, 2 * at, stand_in.tb_lineno)


def _frame_at(where: Location, inner: TracebackType | None) -> TracebackType:
    span: dict[str, Any] = {
        "lineno": where.line,
        "col_offset": where.column,
        "end_lineno": where.end_line or where.line,
        "end_col_offset": where.end_column,
    }
    statement = ast.Raise(ast.Name("LookupError", ast.Load(), **span), **span)
    code = compile(ast.Module([statement], []), where.file, "exec")
    try:
        FunctionType(code.replace(co_name=where.function, co_qualname=where.function), _STAND_IN)()
    except LookupError as marker:
        raised = marker.__traceback__ and marker.__traceback__.tb_next
    assert raised is not None
    return TracebackType(inner, raised.tb_frame, raised.tb_lasti, where.line)
