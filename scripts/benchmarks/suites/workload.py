"""What a suite is made of."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from benchmarks.engines.engine import Array
from benchmarks.models import Draw

_MOST_UNROLLED_STEPS = {"compile": 0, "eager": 10_000}  # PyTorch has no loop, and more would take minutes


@dataclass(frozen=True)
class Problem:
    """A scalar function, and the point at which its gradient for the parameters is wanted."""

    value: Callable[..., Array]  # of an engine, the list of parameters, and then each array of the data
    parameters: list[np.ndarray]
    data: list[np.ndarray] = field(default_factory=list)


@dataclass(frozen=True)
class Program:
    """A JAX function that is timed as it is, and its arguments. Both take and give any trees of arrays."""

    function: Callable[..., Any]
    arguments: list[Any]


@dataclass(frozen=True)
class Workload:
    builder: Callable[..., Problem | Program]  # of a `Draw` and the sizes
    sizes: dict[str, int]  # the standard ones, in the builder's order; a loop's length is called "steps"

    def problem(self, sizes: Sequence[int]) -> Problem | Program:
        return self.builder(Draw(), *sizes)

    def suits(self, engine: str, sizes: Sequence[int]) -> bool:
        steps = dict(zip(self.sizes, sizes, strict=True)).get("steps", 0)
        return steps <= _MOST_UNROLLED_STEPS.get(engine, steps)
