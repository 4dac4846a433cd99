"""Dropout as a layer."""

from typing import Any

import opweave as ow
from opweave_train import arguments
from opweave_train.layer import Layer


class Dropout(Layer):
    """In training, zeroes each element with probability `rate` and divides the rest by `1 - rate`.

    Along the `shared` axes, elements are kept or dropped together. A call may give a random `key`.
    """

    def __init__(self, rate: Any = 0.5, *, shared: int | tuple[int, ...] = (), **options: Any) -> None:
        super().__init__(**options)
        self.rate = rate if isinstance(rate, ow.Tensor) else arguments.up_to(self._title, "rate", rate, 1)
        self.shared = shared
        if isinstance(rate, ow.Variable):  # a setting, though a gradient reaches it
            self._untrained |= {rate}

    def forward(self, x: ow.Tensor, *, training: Any, key: Any = None) -> ow.Tensor:
        shape = None
        if self.shared != ():
            shared = ow.normalize_axes(self.shared, x.ndim)
            shape = tuple(1 if axis in shared else size for axis, size in enumerate(x.shape))
        return ow.nn.dropout(x, self.rate, training, noise_shape=shape, key=key)
