"""What the tabs are drawn from."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from jitlens.records.measurement import Measurement
from jitlens.records.trace import Region, Trace

TABS = ("graph", "source", "passes", "ir", "speed")
_SECONDS = 0.3
LIMIT, LONG_LIMIT = 2.0, 120.0  # seconds for which NumPy may run: at first, and when the user asks


def measure(trace: Trace, limit: float = LIMIT) -> Measurement:
    """On a shorter budget than `Trace.measure` has by default, since the user is waiting."""
    return trace.measure(_SECONDS, limit)


@dataclass(frozen=True)
class View:
    trace: Trace
    measurement: Measurement | None
    tried: Mapping[str, Measurement]  # by a label for the options, in the order of trying
    current: str  # the label of the options of `trace`
    choices: Mapping[str, Any]  # what the user has picked inside the tabs

    @property
    def region_number(self) -> int:
        """The region that the user has picked, or else the one that took longest."""
        regions = self.trace.regions
        longest = max(range(len(regions)), key=lambda at: regions[at].seconds)
        return int(self.choices.get("region", longest))

    @property
    def region(self) -> Region:
        return self.trace.regions[self.region_number]
