"""Layers made of layers."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable
from typing import Any

import opweave as ow
from opweave_train.layer import Layer, numbered


class Sequential(Layer):
    """Applies layers and plain functions in order. They are given one by one, or as one list."""

    def __init__(self, *layers: Any, name: str | None = None, dtype: Any = None) -> None:
        super().__init__(name=name, dtype=dtype)
        listed = len(layers) == 1 and isinstance(layers[0], list | tuple)
        self.layers: tuple[Callable[..., Any], ...] = tuple(layers[0]) if listed else layers
        for layer in self.layers:
            if not callable(layer) or isinstance(layer, type):
                raise TypeError(f"{self._title}: {layer!r} is neither a layer instance nor a function")
        self.takes_indices = any(getattr(first, "takes_indices", False) for first in self.layers[:1])

    def build(self, x: ow.Tensor) -> None:
        layers = [layer for layer in self.layers if isinstance(layer, Layer)]
        counts: Counter[str] = Counter()
        taken = {layer.name for layer in layers}
        for layer in layers:
            while layer.name is None:
                name = numbered(layer, counts)
                layer.name = None if name in taken else name

    def forward(self, x: ow.Tensor, *, training: Any) -> Any:
        for layer in self.layers:
            x = layer(x, training=training) if isinstance(layer, Layer) else layer(x)
        return x
