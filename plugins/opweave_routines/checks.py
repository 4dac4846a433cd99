"""Conditions on values that NumPy raises for. They are checked in compiled code, so also inside loops."""

from collections.abc import Iterator
from typing import Any

import numpy as np

import opweave as ow
from opweave import Sample, Tensor


@ow.elementwise(name="check_values", types=lambda _holds, **_: (bool, bool))
def _must_hold(holds: Any, *, message: str) -> Any:
    """True, or a ValueError with `message`."""
    if not holds:
        raise ValueError(message)
    return holds


@_must_hold.samples
def _(_rng: np.random.Generator) -> Iterator[Sample]:
    yield Sample(np.array(True), message="never shown", expect=np.array(True))


def required(x: Tensor, condition: Tensor, message: str) -> Tensor:
    """`x`, whose computation raises unless all of `condition` holds."""
    return ow.where(ow.routing(_must_hold(ow.all(condition), message)), x, np.zeros((), x.dtype))
