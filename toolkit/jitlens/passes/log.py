"""What a pass says about its work."""

from __future__ import annotations

from dataclasses import dataclass, field

from jitlens.errors import Location
from jitlens.ir.graph import Graph, Op


@dataclass(frozen=True)
class Note:
    text: str
    location: Location
    op: int  # the `uid` of the op
    remedy: str = ""  # what the user can do about a rewrite that was declined

    @property
    def line(self) -> int:
        return self.location.line


@dataclass
class PassRecord:
    """One run of one pass. The graphs are kept only when a Trace asks for them."""

    name: str
    enabled: bool = True
    rewrites: list[Note] = field(default_factory=list)
    declined: list[Note] = field(default_factory=list)
    before: Graph | None = None
    after: Graph | None = None
    doc: str = ""  # the docstring of the pass

    def rewrite(self, op: Op, text: str) -> None:
        self.rewrites.append(Note(text, op.location, op.uid))

    def decline(self, op: Op, text: str, remedy: str = "") -> None:
        self.declined.append(Note(text, op.location, op.uid, remedy))
