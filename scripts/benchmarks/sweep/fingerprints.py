"""A few numbers that stand for a large result, so that processes can compare theirs."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

_PERIOD, _PROJECTIONS = 4099, 3
_TOLERANCES = {"float32": 1e-4, "float64": 1e-10}
_EXACT, _SAMPLING = 1e-12, 0.01


@dataclass(frozen=True)
class Fingerprint:
    shape: list[int]
    values: list[float]
    slack: float  # by which each of the values may differ

    def agrees_with(self, other: Fingerprint) -> bool:
        slack = min(self.slack, other.slack)
        return self.shape == other.shape and all(
            abs(a - b) <= slack < math.inf for a, b in zip(self.values, other.values, strict=True)
        )


def of_values(result: np.ndarray) -> Fingerprint:
    """Projections on random directions. Those of two results differ by about the norm of their difference."""
    flat = result.reshape(-1)
    if np.iscomplexobj(flat):
        flat = np.concatenate([flat.real, flat.imag])
    whole = flat.size - flat.size % _PERIOD
    folded = flat[:whole].reshape(-1, _PERIOD).sum(axis=0, dtype=np.float64)
    folded[: flat.size - whole] += flat[whole:]
    directions = np.random.default_rng(0).standard_normal((_PROJECTIONS, _PERIOD))
    # einsum, because the threads of a BLAS would still spin during the timing that follows.
    norm = math.sqrt(np.einsum("i,i", flat, flat, dtype=np.float64))
    projections = np.einsum("ij,j", directions, folded).tolist()
    return Fingerprint(list(result.shape), projections, norm * _TOLERANCES.get(flat.dtype.name, _EXACT))


def of_draws(first: np.ndarray, second: np.ndarray) -> Fingerprint:
    """Engines draw different numbers, but with the same moments, and new ones at each call."""
    moments = [first.mean(), first.std(), np.mean(first == second)]
    standard_error = max(float(moments[1]), 0.5) / math.sqrt(first.size)
    return Fingerprint(list(first.shape), list(map(float, moments)), max(_SAMPLING, 8 * standard_error))
