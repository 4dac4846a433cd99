"""Batch, layer, group and RMS normalisation."""

from __future__ import annotations

import functools
import math
from typing import Any

import numpy as np

import opweave as ow
from opweave_train import arguments
from opweave_train.initializers import ones, zeros
from opweave_train.layer import Layer


class _Norm(Layer):
    scale: ow.Variable | None
    offset: ow.Variable | None

    def __init__(
        self, epsilon: float = 1e-5, *, use_scale: bool = True, use_offset: bool = True, **options: Any
    ) -> None:
        super().__init__(**options)
        self.epsilon = arguments.up_to(self._title, "epsilon", epsilon, math.inf)
        self.use_scale, self.use_offset = use_scale, use_offset

    def build(self, x: ow.Tensor) -> None:
        shape = (self.features(x),)
        self.scale = self.new_variable("scale", shape, ones) if self.use_scale else None
        self.offset = self.new_variable("offset", shape, zeros) if self.use_offset else None


class LayerNorm(_Norm):
    """`(x - mean) / sqrt(variance + epsilon) * scale + offset`, with the statistics of the last axis."""

    def forward(self, x: ow.Tensor, *, training: Any) -> ow.Tensor:
        return ow.nn.layer_norm(x, self.scale, self.offset, epsilon=self.epsilon)


class RMSNorm(_Norm):
    """`x / sqrt(mean(x**2) + epsilon) * scale`, over the last axis."""

    def __init__(self, epsilon: float = 1e-5, **options: Any) -> None:
        super().__init__(epsilon, use_offset=False, **options)

    def forward(self, x: ow.Tensor, *, training: Any) -> ow.Tensor:
        return ow.nn.rms_norm(x, self.scale, epsilon=self.epsilon)


class GroupNorm(_Norm):
    """`LayerNorm` with the statistics of each example's pixels and each of `groups` runs of channels."""

    def __init__(self, groups: int, epsilon: float = 1e-5, **options: Any) -> None:
        super().__init__(epsilon, **options)
        self.groups = arguments.count(self._title, "groups", groups)

    def forward(self, x: ow.Tensor, *, training: Any) -> ow.Tensor:
        return ow.nn.group_norm(x, self.scale, self.offset, self.groups, self.epsilon)


class BatchNorm(_Norm):
    """`LayerNorm` with the statistics of each channel, which is the last axis.

    In training they are the batch's, and `mean` and `variance` move towards them by `momentum` of the way,
    as in PyTorch. Otherwise, and in a frozen layer, those moving statistics are used.
    """

    def __init__(self, momentum: float = 0.1, epsilon: float = 1e-5, **options: Any) -> None:
        super().__init__(epsilon, **options)
        self.momentum = arguments.up_to(self._title, "momentum", momentum, 1)

    def build(self, x: ow.Tensor) -> None:
        super().build(x)
        dtype = np.promote_types(self.variable_dtype, "float32")
        self.mean = self.new_state("mean", np.zeros(self.features(x), dtype))
        self.variance = self.new_state("variance", np.ones(self.features(x), dtype))

    def forward(self, x: ow.Tensor, *, training: Any) -> ow.Tensor:
        fed = isinstance(training, ow.Tensor)
        statistics = self.mean, self.variance
        normalize = functools.partial(
            ow.nn.batch_norm, scale=self.scale, offset=self.offset, epsilon=self.epsilon
        )
        if not self.frozen and (fed or training):
            mean, variance = ow.nn.batch_moments(x)
            count = math.prod(x.shape[:-1])
            # An empty batch says nothing of the mean, nor a single row of the variance.
            shares = [self.momentum * ow.size_from(min, ow.size_from(max, count - n, 0), 1) for n in (0, 1)]
            unbiased = variance * (count / ow.size_from(max, count - 1, 1))
            for variable, target, share in zip(statistics, (mean, unbiased), shares, strict=True):
                rule = functools.partial(_moved, target=target, share=share, training=training)
                x = ow.with_update(x, variable, rule)
            own = normalize(x)
            return (
                ow.where(training, own, normalize(x, mean=self.mean, variance=self.variance)) if fed else own
            )
        return normalize(x, mean=self.mean, variance=self.variance)


def _moved(old: ow.Tensor, *, target: ow.Tensor, share: Any, training: Any) -> ow.Tensor:
    new = old * (1 - share) + ow.astype(target, old.dtype) * share
    return ow.where(training, new, old) if isinstance(training, ow.Tensor) else new
