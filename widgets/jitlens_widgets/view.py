"""What the tabs are drawn from."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from typing import Any

from jitlens.records.trace import Region, Trace
from jitlens_widgets.study import Study

TABS = ("graph", "source", "passes", "placement", "ir", "speed")


@dataclass(frozen=True)
class View:
    study: Study
    choices: Mapping[str, Any]  # what the user has picked inside the tabs
    is_live: bool = True  # there is a kernel to act on buttons
    offered: Collection[int] | None = None  # the numbers of the regions in the menu, if not all

    @property
    def trace(self) -> Trace:
        return self.study.now.trace

    @property
    def region_number(self) -> int:
        """The region that the user has picked, or else the one that took longest."""
        return int(self.choices.get("region", self.trace.regions.index(self.trace.slowest)))

    @property
    def region(self) -> Region:
        return self.trace.regions[self.region_number]

    def chosen(self, name: str, valid: Collection[str], default: str | None = None) -> str:
        """A choice that another region or other options do not offer gives way to the default, or the first."""
        choice = self.choices.get(name)
        return choice if choice in valid else default or next(iter(valid))  # type: ignore[return-value]

    def choosing(self, choices: Mapping[str, Any]) -> View:
        return replace(self, choices={**self.choices, **choices})
