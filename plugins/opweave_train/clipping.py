"""Bounds on the size of gradients."""

from collections.abc import Iterable

import numpy as np

import opweave as ow
from opweave_train import arguments
from opweave_train.scaling import scaled


def global_norm(tensors: Iterable[ow.Tensor]) -> ow.Tensor:
    """The Euclidean norm of all their elements together, in float64, where no float32's square overflows."""
    sizes = (ow.astype(abs(x) if x.dtype.kind == "c" else x, np.float64) for x in map(ow.as_tensor, tensors))
    return ow.sqrt(sum((ow.sum(ow.square(size)) for size in sizes), ow.constant(0, np.float64)))


def clip_by_global_norm(gradients: Iterable[ow.Tensor], limit: float) -> list[ow.Tensor]:
    """The gradients, shrunk alike if their `global_norm` is above `limit`."""
    limit, gradients = arguments.positive("clip_by_global_norm", "the limit", limit), list(gradients)
    factor = ow.minimum(limit / (global_norm(gradients) + 1e-6), 1)
    return [_shrunk(gradient, factor) for gradient in gradients]


def _shrunk(gradient: ow.Tensor, factor: ow.Tensor) -> ow.Tensor:
    """By way of at least float32: in float16, a small factor would lose its digits."""
    dtype = ow.floating(gradient.dtype)[0]
    return ow.astype(scaled(gradient, ow.astype(factor, np.promote_types(dtype, np.float32))), dtype)
