"""First values of variables: functions from a shape to an array, which draw from `ow.host_rng()`.

A shape's last axis counts outputs, the one before it inputs, and any others a filter's window.
"""

import math
from collections.abc import Callable
from typing import TypeAlias

import numpy as np

import opweave as ow
from opweave_train import arguments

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


def orthogonal(shape: Shape) -> np.ndarray:
    """A random matrix with orthonormal columns, or rows if those are fewer. The last axis counts columns."""
    rows, columns = math.prod(shape[:-1]), math.prod(shape[-1:])
    q, r = np.linalg.qr(ow.host_rng().standard_normal((max(rows, columns), min(rows, columns))))
    q *= np.copysign(1, np.diagonal(r))  # QR's own choice of signs is not uniform
    return (q if rows >= columns else q.T).reshape(shape)


def uniform(low: float = -0.05, high: float = 0.05) -> Initializer:
    """Makes an initializer that draws evenly between two bounds."""
    if isinstance(low, tuple):
        raise TypeError("uniform makes an initializer: pass uniform(-0.05, 0.05), not uniform")
    if not 0 <= high - low < math.inf:
        raise ValueError(f"uniform: needs finite bounds with low <= high, not {low} and {high}")
    return lambda shape: ow.host_rng().uniform(low, high, shape)


def normal(deviation: float = 0.02, mean: float = 0.0) -> Initializer:
    """Makes an initializer that draws from a normal distribution."""
    _require_deviation("normal", deviation)
    return lambda shape: ow.host_rng().normal(mean, deviation, shape)


def truncated_normal(deviation: float = 0.02, mean: float = 0.0) -> Initializer:
    """Like `normal`, but values over two deviations out are drawn again, which leaves 0.88 of the spread."""
    _require_deviation("truncated_normal", deviation)

    def initializer(shape: Shape) -> np.ndarray:
        values = ow.host_rng().standard_normal(math.prod(shape))
        while (far := np.flatnonzero(abs(values) > 2)).size:
            values[far] = ow.host_rng().standard_normal(far.size)
        return (mean + deviation * values).reshape(shape)

    return initializer


def _require_deviation(name: str, deviation: float) -> None:
    if isinstance(deviation, tuple):
        raise TypeError(f"{name} makes an initializer: pass {name}(0.02), not {name}")
    arguments.below(name, "the deviation", deviation, math.inf)


def _fans(shape: Shape) -> tuple[int, int]:
    """How many inputs reach one output, and how many outputs one input reaches."""
    *window, inputs, outputs = shape if len(shape) > 1 else (math.prod(shape),) * 2
    return max(math.prod(window) * inputs, 1), max(math.prod(window) * outputs, 1)


def _uniform(shape: Shape, variance: float) -> np.ndarray:
    limit = math.sqrt(3 * variance)
    return ow.host_rng().uniform(-limit, limit, shape)


def _normal(shape: Shape, variance: float) -> np.ndarray:
    return ow.host_rng().normal(0, math.sqrt(variance), shape)
