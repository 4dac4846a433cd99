"""Convolution layers."""

from typing import Any

import numpy as np

import opweave as ow
from opweave_train import arguments
from opweave_train.affine import Activation, Affine


class _Conv(Affine):
    rank: int  # the number of image axes

    def __init__(
        self,
        filters: int,
        window: int | tuple[int, ...],
        activation: Activation | None = None,
        *,
        strides: int | tuple[int, ...] = 1,
        padding: Any = "SAME",
        dilations: int | tuple[int, ...] = 1,
        groups: int = 1,
        **options: Any,
    ) -> None:
        super().__init__(activation, **options)
        sizes = window if isinstance(window, tuple | list) else (window,) * self.rank
        if len(sizes) != self.rank:
            axes = ", ".join(("depth", "height", "width")[-self.rank :])
            raise ValueError(f"{self._title}: window must be a size or ({axes}), not {window!r}")
        self.window = tuple(arguments.count(self._title, "window", size) for size in sizes)
        self.filters = self.units = arguments.count(self._title, "filters", filters)
        self.groups = arguments.count(self._title, "groups", groups)
        self.strides, self.padding, self.dilations = strides, padding, dilations

    def weights_shape(self, features: int) -> tuple[int, ...]:
        if features % self.groups or self.filters % self.groups:
            raise ow.ShapeError(
                f"{self._title}: {self.groups} groups must divide both the {features} channels of x "
                f"and the {self.filters} filters"
            )
        return *self.window, features // self.groups, self.filters

    def linear(self, x: ow.Tensor) -> ow.Tensor:
        convolve = (ow.nn.conv1d, ow.nn.conv2d, ow.nn.conv3d)[self.rank - 1]
        return convolve(x, self.weights, self.strides, self.padding, self.dilations, self.groups)


class _Transposed(_Conv):
    def weights_shape(self, features: int) -> tuple[int, ...]:
        super().weights_shape(features)
        return *self.window, self.filters // self.groups, features

    def new_weights(self, shape: tuple[int, ...]) -> ow.Variable:
        def initializer(_: tuple[int, ...]) -> np.ndarray:  # which takes the last axis for the outputs
            return np.swapaxes(self.initializer((*shape[:-2], shape[-1], shape[-2])), -2, -1)

        return self.new_variable("weights", shape, initializer)

    def linear(self, x: ow.Tensor) -> ow.Tensor:
        convolve = (ow.nn.conv1d_transpose, ow.nn.conv2d_transpose, ow.nn.conv3d_transpose)[self.rank - 1]
        return convolve(x, self.weights, self.strides, self.padding, self.dilations, self.groups)


class Conv1D(_Conv):
    """`Conv2D` on sequences `(batch, width, channels)`."""

    rank = 1


class Conv2D(_Conv):
    """`activation(conv2d(x, weights) + bias)`, from NHWC images to NHWC images with `filters` channels.

    `window` is a size or `(height, width)`; the weights are `(height, width, channels / groups, filters)`.
    `strides`, `padding`, `dilations` and `groups` go to `ow.nn.conv2d`. The other options are `Dense`'s.
    """

    rank = 2


class Conv3D(_Conv):
    """`Conv2D` on volumes `(batch, depth, height, width, channels)`."""

    rank = 3


class Conv1DTranspose(_Transposed, Conv1D):
    """`Conv2DTranspose` on sequences."""


class Conv2DTranspose(_Transposed, Conv2D):
    """`Conv2D` the other way round: with `padding="SAME"`, height and width grow by `strides`.

    The weights are `(height, width, filters / groups, channels)`, those of the `Conv2D` that it transposes.
    """


class Conv3DTranspose(_Transposed, Conv3D):
    """`Conv2DTranspose` on volumes."""
