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
        slopes = [ow.astype(slope, "float64").reshape(-1) for slope in ow.gradients(loss, self.variables)]
        self.function = ow.compile(inputs, [ow.sum(loss), ow.concatenate(slopes)], name="objective")
        self._edges = [0, *itertools.accumulate(variable.size for variable in self.variables)]

    def __call__(self, vector: Any, *feeds: Any) -> tuple[float, np.ndarray]:
        self.set(vector)
        loss, gradient = self.function(*feeds)
        return float(loss), gradient

    def get(self) -> np.ndarray:
        """The values of all variables, end to end, in float64."""
        return np.concatenate([variable.numpy().ravel() for variable in self.variables], dtype=np.float64)

    def set(self, vector: Any) -> None:
        vector = np.asarray(vector, np.float64)
        if vector.shape != (self._edges[-1],):
            raise ValueError(f"Objective: the variables hold {self._edges[-1]} numbers, not {vector.shape}")
        for variable, (start, stop) in zip(self.variables, itertools.pairwise(self._edges), strict=True):
            variable.assign(vector[start:stop].reshape(variable.shape))
