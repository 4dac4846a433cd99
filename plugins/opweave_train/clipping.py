"""Bounds on the size of gradients."""

from collections.abc import Iterable

import numpy as np

import opweave as ow
from opweave_train.scaling import scaled


def global_norm(tensors: Iterable[ow.Tensor]) -> ow.Tensor:
    """The Euclidean norm of all their elements together, in float64, where no float32's square overflows."""
    return ow.sqrt(
        sum((ow.sum(ow.square(ow.astype(x, np.float64))) for x in tensors), ow.constant(0, np.float64))
    )


def clip_by_global_norm(gradients: Iterable[ow.Tensor], limit: float) -> list[ow.Tensor]:
    """The gradients, shrunk alike if their `global_norm` is above `limit`."""
    if not limit > 0:
        raise ValueError(f"clip_by_global_norm: the limit must be positive, not {limit!r}")
    gradients = list(gradients)
    factor = ow.minimum(limit / (global_norm(gradients) + 1e-6), 1)
    return [scaled(gradient, ow.astype(factor, gradient.dtype)) for gradient in gradients]
