"""Bounds on the size of gradients."""

from collections.abc import Iterable

import numpy as np

import opweave as ow
from opweave_train import arguments
from opweave_train.scaling import root, scaled


def global_norm(tensors: Iterable[ow.Tensor]) -> ow.Tensor:
    """The Euclidean norm of all their elements together, in float64. At 0 all its derivatives are 0."""
    parts = [part for x in map(ow.as_tensor, tensors) for part in _real_parts(x)]
    if any(part.dtype == np.float64 for part in parts):
        return ow.vector_norm(ow.concatenate(parts, None, np.float64))
    # No other dtype's square overflows or underflows float64, so one pass will do.
    squares = (ow.sum(ow.square(ow.astype(part, np.float64))) for part in parts)
    return root(sum(squares, ow.constant(0, np.float64)))


def _real_parts(x: ow.Tensor) -> list[ow.Tensor]:
    return [ow.real(x), ow.imag(x)] if ow.dtypes.is_complex(x.dtype) else [x]


def clip_by_global_norm(gradients: Iterable[ow.Tensor], limit: float) -> list[ow.Tensor]:
    """The gradients, shrunk alike if their `global_norm` is above `limit`."""
    limit, gradients = arguments.positive("clip_by_global_norm", "the limit", limit), list(gradients)
    # PyTorch's margin, but never more than a millionth of the limit.
    norm = global_norm(gradients) + 1e-6 * min(limit, 1)
    factor = ow.where(norm <= limit, 1, limit / norm)
    return [_shrunk(gradient, factor) for gradient in gradients]


def clip_by_magnitude(gradient: ow.Tensor, limit: float) -> ow.Tensor:
    """Each element, held to the magnitude `limit`. A complex one keeps its direction."""
    if not ow.dtypes.is_complex(gradient.dtype):
        return ow.clip(gradient, -limit, limit)
    size = abs(gradient)
    return ow.where(size > limit, gradient * (limit / size), gradient)


def _shrunk(gradient: ow.Tensor, factor: ow.Tensor) -> ow.Tensor:
    """By way of at least float32: in float16, a small factor would lose its digits."""
    dtype = ow.floating(gradient.dtype)[0]
    return ow.astype(scaled(gradient, ow.astype(factor, np.promote_types(dtype, np.float32))), dtype)
