"""Devices, and which of them runs each op."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from jitlens.placement.plan import Plan, is_plain, may_leave_host, place

__all__ = ["Plan", "is_plain", "may_leave_host", "place"]


def __getattr__(name: str) -> Any:
    """The options need the names of the devices, long before anything needs the compiler."""
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from jitlens.placement import plan

    return getattr(plan, name)
