"""The site of a single library function, such as one ufunc."""

from __future__ import annotations

from typing import Any

from jitlens.errors import Location
from jitlens.runtime.site import Entry, Site
from jitlens.tracing import guards, regions
from jitlens.tracing.regions import Traced


class OperationSite(Site):
    """Callers go through `entry`."""

    def __init__(self, function: Any, attributes: dict[str, Any], overrides: dict[str, Any]) -> None:
        super().__init__(overrides)
        self.function, self.attributes = function, attributes
        self.location = Location(f"<{function.__name__}>", 1, function.__name__)

    def trace(self, args: guards.Arguments, keywords: tuple[str, ...]) -> Traced:
        return regions.trace_operation(self.function, self.attributes, args, self.history, self.location)

    def in_python(self, *args: Any, **kwargs: Any) -> Any:
        __tracebackhide__ = True
        return self.function(*args, **self.attributes)

    def install(self, entry: Entry | None) -> None:
        self.entry = entry or self.in_python
