"""The inputs that stand for a graph's placeholders, and the symbols that they give values to."""

from __future__ import annotations

import functools
from collections.abc import Iterable
from typing import Any

import numpy as np
import torch

import opweave as ow
from opweave import Tensor
from opweave_torch.dtypes import numpy_dtype, require_supported
from opweave_torch.errors import UnsupportedError
from opweave_torch.memory import inverse, memory_order, unless_plain
from opweave_torch.passes import Feed, size_carrier
from opweave_torch.sizes import SYMBOLIC, Sizes


def _symbol(number: Any) -> Any:
    return number.node.expr if isinstance(number, SYMBOLIC) and number.node.expr.is_Symbol else None


class Arguments:
    def __init__(self, placeholders: Iterable[Any], sizes: Sizes) -> None:
        self.sizes = sizes
        self.feeds: dict[Any, Feed] = {}  # by placeholder
        self.values: dict[Any, Tensor] = {}  # in PyTorch's shapes
        self._named: dict[Any, Any] = {}  # by symbol, the sizes that the shapes of inputs tell
        nodes = list(placeholders)
        for node in nodes:
            if isinstance(fake := node.meta.get("val"), torch.Tensor):
                for symbol in filter(None, map(_symbol, fake.shape)):
                    self._carrier(symbol)
        for node in nodes:
            if _symbol(fake := node.meta.get("val")) is not None:
                self._add_number(node, fake)
        for node in nodes:
            if not isinstance(node.meta.get("val"), (*SYMBOLIC, int, float, type(None))):
                self.add_tensor(node)

    def add_tensor(self, node: Any) -> None:
        fake = node.meta.get("val")
        if not isinstance(fake, torch.Tensor):
            if node.users:
                raise UnsupportedError(f"it takes a {type(fake).__name__}")
            return
        require_supported(fake)
        order, spec = memory_order(fake), self.sizes.spec(fake)
        shape = [
            n if isinstance(n, int) or _symbol(size) in self._named else None
            for n, size in zip(spec.shape, fake.shape, strict=True)
        ]
        x = ow.input(
            node.meta.get("name", node.name), [shape[axis] for axis in order], numpy_dtype(fake.dtype)
        )
        self.feeds[node] = Feed(x, unless_plain(order))
        y = x if unless_plain(order) is None else ow.transpose(x, inverse(order))
        self.values[node] = ow.reshape(y, spec.shape) if None in shape and None not in spec.shape else y

    def _carrier(self, symbol: Any) -> Tensor:
        carrier = ow.input(str(symbol), (str(symbol), 0), bool)
        self.sizes.symbols[symbol] = self._named[symbol] = carrier.shape[0]
        return carrier

    def _add_number(self, node: Any, number: Any) -> None:
        symbol = _symbol(number)
        if symbol in self.sizes.symbols:
            return
        if isinstance(number, torch.SymInt) and number.node.shape_env.bound_sympy(symbol).lower >= 0:
            self.feeds[node] = Feed(self._carrier(symbol), convert=size_carrier)
            return
        dtype = {torch.SymInt: "int64", torch.SymFloat: "float64", torch.SymBool: "bool"}[type(number)]
        scalar = self.sizes.symbols[symbol] = ow.input(str(symbol), (), dtype)
        self.feeds[node] = Feed(scalar, convert=functools.partial(np.array, dtype=dtype))

    def named_sizes(self) -> list[Any]:
        """Return the sizes that the graph uses and that the shapes of inputs tell."""
        return [size for symbol, size in self._named.items() if symbol in self.sizes.used]

    def needed(self, nodes: Iterable[Any], graph: set[Tensor]) -> dict[Any, Feed]:
        """Return the feeds among `nodes` that `graph` reads, and others if only they tell a size."""
        feeds = {node: self.feeds[node] for node in nodes if node in self.feeds}
        chosen = {node: feed for node, feed in feeds.items() if feed.input in graph}
        for size in self.named_sizes():
            if not any(size in feed.input.shape for feed in chosen.values()):
                chosen.update(
                    [next((node, feed) for node, feed in feeds.items() if size in feed.input.shape)]
                )
        return chosen
