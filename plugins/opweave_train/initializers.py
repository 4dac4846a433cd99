"""First values of variables: functions from a shape to an array, which draw from `ow.host_rng()`.

A shape's last axis counts outputs, the one before it inputs, and any others a filter's window.
"""

import math
from collections.abc import Callable
from typing import TypeAlias

import numpy as np

import opweave as ow

Shape: TypeAlias = tuple[int, ...]
Initializer: TypeAlias = Callable[[Shape], np.ndarray]


def zeros(shape: Shape) -> np.ndarray:
    return np.zeros(shape)


def ones(shape: Shape) -> np.ndarray:
    return np.ones(shape)


def glorot_uniform(shape: Shape) -> np.ndarray:
    """Uniform with variance 2 / (fan_in + fan_out), which suits tanh and linear layers."""
    return _uniform(shape, 2 / sum(_fans(shape)))


def glorot_normal(shape: Shape) -> np.ndarray:
    """Normal with variance 2 / (fan_in + fan_out)."""
    return _normal(shape, 2 / sum(_fans(shape)))


def he_uniform(shape: Shape) -> np.ndarray:
    """Uniform with variance 2 / fan_in, which suits relu."""
    return _uniform(shape, 2 / _fans(shape)[0])


def he_normal(shape: Shape) -> np.ndarray:
    """Normal with variance 2 / fan_in."""
    return _normal(shape, 2 / _fans(shape)[0])


def _fans(shape: Shape) -> tuple[int, int]:
    """How many inputs reach one output, and how many outputs one input reaches."""
    *window, inputs, outputs = shape if len(shape) > 1 else (math.prod(shape),) * 2
    return max(math.prod(window) * inputs, 1), max(math.prod(window) * outputs, 1)


def _uniform(shape: Shape, variance: float) -> np.ndarray:
    limit = math.sqrt(3 * variance)
    return ow.host_rng().uniform(-limit, limit, shape)


def _normal(shape: Shape, variance: float) -> np.ndarray:
    return ow.host_rng().normal(0, math.sqrt(variance), shape)
