"""Norms of vectors and of matrices, and condition numbers."""

import math
from typing import Any

import numpy as np

import opweave as ow
from opweave import Tensor
from opweave_linalg.operands import one_operand
from opweave_linalg.singular import svdvals
from opweave_linalg.solving import inv

vector_norm = ow.vector_norm
_MATRIX_ORDERS = (None, "fro", "f", "nuc", 1, -1, 2, -2, math.inf, -math.inf)


def norm(x: Any, ord: Any = None, axis: Any = None, keepdims: bool = False) -> Tensor:
    """A `vector_norm` along one axis, or a `matrix_norm` over two. By default, the length of all of `x`."""
    x = ow.as_tensor(x)
    if ord is None and axis is None:
        return ow.vector_norm(x, None, keepdims)
    axes = ow.normalize_axes(tuple(axis) if isinstance(axis, list) else axis, x.ndim)
    if len(axes) == 1:
        return ow.vector_norm(x, axes, keepdims, 2 if ord is None else ord)
    if len(axes) != 2:
        raise ow.ShapeError(f"norm: needs one axis or two, not {len(axes)} (x: {x.shape}); see vector_norm")
    found = matrix_norm(ow.moveaxis(x, axes, (-2, -1)), ord=ord)
    return ow.expand_dims(found, axes) if keepdims else found


def matrix_norm(x: Any, /, *, keepdims: bool = False, ord: Any = "fro") -> Tensor:
    """The norm of each matrix in the last two axes.

    `ord` is "fro" for the length of all elements, and "nuc" for the sum of the singular values. 2 and -2 give
    the largest and smallest singular value, 1 and -1 such a column sum of magnitudes, and ±inf a row sum.
    """
    if ord not in _MATRIX_ORDERS:
        raise ValueError(f"matrix_norm: ord must be one of {_MATRIX_ORDERS}, not {ord!r}")
    x, dtype = one_operand("matrix_norm", x)
    if ord in (None, "fro", "f"):
        found = ow.vector_norm(x, (-2, -1))
    elif ord == "nuc":
        found = ow.sum(svdvals(x), -1)
    else:
        sizes = svdvals(x) if abs(ord) == 2 else ow.sum(abs(x), -2 if abs(ord) == 1 else -1)
        found = ow.vector_norm(sizes, -1, ord=math.copysign(math.inf, ord))
    return ow.astype(found[..., None, None] if keepdims else found, ow.dtypes.real_part(dtype))


def cond(x: Any, p: Any = None) -> Tensor:
    """The `matrix_norm` of order `p` times that of the inverse. It is infinite for a singular matrix."""
    x, dtype = one_operand("cond", x)
    if 0 in x.shape[-2:]:
        raise ow.ShapeError(f"cond: an empty matrix has no condition number (x: {x.shape})")
    if p in (None, 2, -2):
        s = svdvals(x)
        found = s[..., -1] / s[..., 0] if p == -2 else s[..., 0] / s[..., -1]
    else:
        found = matrix_norm(x, ord=p) * matrix_norm(inv(x), ord=p)
    is_singular = ow.isnan(found) & ~ow.any(ow.isnan(x), (-2, -1))
    return ow.astype(ow.where(is_singular, np.inf, found), ow.dtypes.real_part(dtype))
