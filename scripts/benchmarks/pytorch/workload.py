"""What a model of this suite is made of. PyTorch is imported only when one is built."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Problem:
    """A model whose output has `logits`, and also `loss` if it is called with `labels`."""

    model: Any
    inputs: dict[str, Any]  # keyword arguments
    labels: Any


@dataclass(frozen=True)
class Workload:
    builder: Callable[..., Problem]  # of the sizes; it draws from PyTorch's seeded generator
    sizes: dict[str, int]  # the standard ones, in the builder's order
    has_relus: bool = False
