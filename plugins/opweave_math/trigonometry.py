"""Circular functions."""

from typing import Any

import numpy as np

import opweave as ow
from opweave import Tensor


@ow.elementwise(types=np.sin)
def sin(x: Any) -> Any:
    return np.sin(x)


@sin.gradient
def _(dy: Tensor, _y: Tensor, x: Tensor) -> Tensor:
    return dy * cos(x)


@ow.elementwise(types=np.cos)
def cos(x: Any) -> Any:
    return np.cos(x)


@cos.gradient
def _(dy: Tensor, _y: Tensor, x: Tensor) -> Tensor:
    return -(dy * sin(x))
