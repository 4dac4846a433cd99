"""Diagonals and bands."""

import math
from typing import Any

import numpy as np

import opweave as ow
from opweave import Sample, Tensor
from opweave_tf.declaring import integer, like_first, raw_op


@raw_op(lambda x: Sample(x, expect=np.diag(x.ravel()).reshape(2, 3, 2, 3)), (2, 3))
def Diag(diagonal: Tensor) -> Tensor:
    """A tensor of twice the rank, with `result[*i, *i] = diagonal[*i]` and zeros elsewhere."""
    if not diagonal.ndim:
        raise ValueError("needs at least one axis")
    return ow.reshape(ow.diag(ow.ravel(diagonal)), diagonal.shape * 2)


@raw_op(lambda x: Sample(x, expect=np.einsum("ijij->ij", x)), (2, 3, 2, 3))
def DiagPart(input: Tensor) -> Tensor:
    """`result[*i] = input[*i, *i]`"""
    half = input.ndim // 2
    if not half or input.ndim % 2:
        raise ValueError("the rank must be even, and at least 2")
    shape = list(map(ow.same_size, input.shape[:half], input.shape[half:]))
    return ow.reshape(ow.diagonal(ow.reshape(input, (math.prod(shape),) * 2)), shape)


@raw_op(lambda x: Sample(x, expect=x[..., None] * np.eye(5)))
def MatrixDiag(diagonal: Tensor) -> Tensor:
    """For each vector along the last axis, the diagonal matrix that holds it."""
    return ow.diag_embed(diagonal)


@raw_op(lambda x: Sample(x, expect=x[:, [0, 1, 2], [0, 1, 2]]))
def MatrixDiagPart(input: Tensor) -> Tensor:
    """The diagonal of each matrix."""
    return ow.diagonal(input, 0, -2, -1)


@raw_op(lambda x: Sample(x, x[..., 4], expect=np.where(np.eye(3, 5), x[..., 4:], x)))
def MatrixSetDiag(input: Tensor, diagonal: Tensor) -> Tensor:
    """Each matrix with a new diagonal."""
    return ow.set_diagonal(input, diagonal)


@raw_op(lambda x: Sample(x, num_lower=-1, num_upper=1, expect=np.tril(x, 1)))
def MatrixBandPart(input: Tensor, num_lower: Any, num_upper: Any) -> Tensor:
    """Keeps this many diagonals below and above the main one, or all for a negative number."""
    lower, upper = integer(num_lower, "num_lower"), integer(num_upper, "num_upper")
    return ow.band_part(input, None if lower < 0 else -lower, None if upper < 0 else upper)


MatrixBandPart.shape(like_first)
