"""Learning rates that change: functions from the number of steps taken, a float64 tensor, to a rate."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import opweave as ow
from opweave_train import arguments

Schedule: TypeAlias = Callable[[ow.Tensor], Any]


def linear_decay(rate: float, steps: int, end: float = 0.0) -> Schedule:
    """From `rate` to `end` in a straight line over `steps`, and then `end`."""
    arguments.positive("linear_decay", "steps", steps)
    return lambda step: end + (rate - end) * ow.maximum(1 - step / steps, 0)


def cosine_decay(rate: float, steps: int, end: float = 0.0) -> Schedule:
    """From `rate` to `end` along half a cosine over `steps`, and then `end`."""
    arguments.positive("cosine_decay", "steps", steps)
    return lambda step: end + (rate - end) * (1 + ow.cos(math.pi * ow.minimum(step / steps, 1))) / 2


def exponential_decay(rate: float, steps: int, factor: float, *, staircase: bool = False) -> Schedule:
    """`rate`, times `factor` for every `steps`: smoothly, or with `staircase` in jumps."""
    arguments.positive("exponential_decay", "steps", steps)
    arguments.positive("exponential_decay", "factor", factor)
    return lambda step: rate * factor ** (step // steps if staircase else step / steps)


def piecewise_constant(rates: Sequence[float], boundaries: Sequence[int]) -> Schedule:
    """`rates[0]` until `boundaries[0]` steps have been taken, then `rates[1]`, and so on."""
    if len(rates) != len(boundaries) + 1 or any(a >= b for a, b in itertools.pairwise(boundaries)):
        raise ValueError("piecewise_constant: needs rising boundaries, and one rate more than boundaries")
    return lambda step: ow.constant(rates, "float64")[ow.sum(step >= ow.constant(boundaries, "float64"))]


def warmup(rate: float | Schedule, steps: int) -> Schedule:
    """Rises evenly over `steps` to a rate or the start of a schedule, which takes over from there."""
    arguments.positive("warmup", "steps", steps)

    def schedule(step: ow.Tensor) -> ow.Tensor:
        full = rate(ow.maximum(step - steps, 0)) if callable(rate) else rate
        return full * ow.minimum((step + 1) / steps, 1)

    return schedule
