"""A model's initializers, which become variables in the layout that their first reader wants."""

import functools
import re
from collections.abc import Sequence

import numpy as np

import opweave as ow
from opweave import Tensor


class Weight:
    """An initializer that is a float and no scalar. Others are constants."""

    def __init__(self, name: str, array: np.ndarray) -> None:
        self.name, self.array = name, array
        self._variable: ow.Variable | None = None
        self._axes: tuple[int, ...] = ()

    @functools.cached_property
    def constant(self) -> Tensor:
        return ow.constant(self.array)

    def transposed(self, axes: Sequence[int], scoped: bool) -> Tensor:
        """With its axes in this order. Under a scope, the last part of its name is enough."""
        if self._variable is None:
            name = re.split(r"[./]", self.name)[-1] if scoped else self.name
            self._variable, self._axes = ow.Variable(self.array.transpose(axes), name or None), tuple(axes)
        if tuple(axes) == self._axes:
            return self._variable
        return ow.transpose(self._variable, [self._axes.index(axis) for axis in axes])


def trainable(model: ow.Function) -> list[ow.Variable]:
    """The variables of a loaded model to give an optimizer: all but moving statistics and random state."""
    graph = ow.walk(model.outputs, lambda tensor: () if tensor.op is ow.stop_gradient else tensor.inputs)
    return [tensor for tensor in graph if isinstance(tensor, ow.Variable) and tensor.dtype.kind == "f"]
