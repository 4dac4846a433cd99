"""A loss as optimizers outside opweave want it: a function of one flat vector."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

import opweave as ow
from opweave_train import arguments


class Objective:
    """`objective(vector, *feeds)` assigns the vector to the variables, and gives the loss and its gradient.

    That is what `scipy.optimize.minimize(objective, objective.get(), args=feeds, jac=True)` calls.
    """

    def __init__(
        self, inputs: Sequence[ow.Tensor], loss: ow.Tensor, variables: Iterable[ow.Variable]
    ) -> None:
        self.variables = list(dict.fromkeys(arguments.trainable("Objective", variables)))
        slopes = list(map(_as_vector, ow.gradients(loss, self.variables)))
        self.function = ow.compile(inputs, [ow.sum(loss), ow.concatenate(slopes)], name="objective")
        self._edges = [0, *itertools.accumulate(v.size * (1 + _is_complex(v)) for v in self.variables)]

    def __call__(self, vector: Any, *feeds: Any) -> tuple[float, np.ndarray]:
        self.set(vector)
        loss, gradient = self.function(*feeds)
        return float(loss), gradient

    def get(self) -> np.ndarray:
        """The values of all variables, end to end, in float64. A complex element is two numbers."""
        return np.concatenate([v.numpy().astype(_wide(v)).ravel().view(np.float64) for v in self.variables])

    def set(self, vector: Any) -> None:
        vector = np.asarray(vector, np.float64)
        if vector.shape != (self._edges[-1],):
            raise ValueError(f"Objective: the variables hold {self._edges[-1]} numbers, not {vector.shape}")
        for variable, (start, stop) in zip(self.variables, itertools.pairwise(self._edges), strict=True):
            variable.assign(vector[start:stop].copy().view(_wide(variable)).reshape(variable.shape))


def _is_complex(x: ow.Tensor) -> bool:
    return ow.dtypes.is_complex(x.dtype)


def _wide(variable: ow.Variable) -> np.dtype:
    return np.promote_types(variable.dtype, np.float64)


def _as_vector(slope: ow.Tensor) -> ow.Tensor:
    """A complex gradient is not conjugated, so the slope along the imaginary axis is minus that part."""
    parts = ow.stack([ow.real(slope), -ow.imag(slope)], -1) if _is_complex(slope) else slope
    return ow.astype(parts, "float64").reshape(-1)
