"""The tracer's variables on one path."""

from __future__ import annotations

from collections.abc import Hashable
from typing import Any


class State:
    """A layer of assignments over an earlier state, so that a branch costs only what it changes."""

    def __init__(self, below: State | None = None, own: dict[Hashable, Any] | None = None) -> None:
        self.below, self.own = below, own or {}

    def _layer_of(self, key: Hashable) -> State | None:
        layer: State | None = self
        while layer is not None and key not in layer.own:
            layer = layer.below
        return layer

    def __contains__(self, key: Hashable) -> bool:
        return self._layer_of(key) is not None

    def __getitem__(self, key: Hashable) -> Any:
        return (self._layer_of(key) or self).own[key]

    def __setitem__(self, key: Hashable, value: Any) -> None:
        self.own[key] = value

    def get(self, key: Hashable, default: Any = None) -> Any:
        return (self._layer_of(key) or self).own.get(key, default)

    def since(self, earlier: State | None) -> dict[Hashable, Any]:
        """What the layers above `earlier` have assigned."""
        layers = []
        layer: State | None = self
        while layer is not earlier and layer is not None:
            layers.append(layer.own)
            layer = layer.below
        return {key: value for own in reversed(layers) for key, value in own.items()}

    def changed(self) -> list[Hashable]:
        """The variables to which this layer gives another value than the one below."""
        below = self.below or State()
        return [key for key, value in self.own.items() if value is not below.get(key, below)]
