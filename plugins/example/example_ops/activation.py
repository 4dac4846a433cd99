"""An elementwise op."""

import math
from typing import Any

import numpy as np

import opweave as ow


@ow.elementwise
def mish(x: Any) -> Any:
    """x * tanh(softplus(x))."""
    return x * math.tanh(math.log1p(math.exp(x)))


@mish.gradient
def _(dy: ow.Tensor, y: ow.Tensor, x: ow.Tensor) -> ow.Tensor:
    t = ow.tanh(ow.nn.softplus(x))
    return dy * (t + x * (1 - t * t) * ow.nn.sigmoid(x))


@mish.reference
def _(x: np.ndarray) -> np.ndarray:
    return x * np.tanh(np.logaddexp(x, 0))
