"""Contractions."""

from typing import Any

import opweave as ow
from opweave import Tensor
from opweave_jax.primitives.conversions import converted
from opweave_jax.primitives.shapes import result_spec
from opweave_jax.table import primitive


@primitive("dot_general")
def _(equation: Any, a: Tensor, b: Tensor) -> Tensor:
    (a_summed, b_summed), (a_batch, b_batch) = equation.params["dimension_numbers"]
    dtype = result_spec(equation).dtype
    if (
        a.dtype != b.dtype
        or (dtype != a.dtype and dtype.itemsize >= a.dtype.itemsize)
        or ow.dtypes.kind(dtype) != ow.dtypes.kind(a.dtype)
    ):
        a, b = converted(a, dtype), converted(b, dtype)
    if not a_batch and b.ndim in (1, 2) and (*a_summed, *b_summed) == (a.ndim - 1, 0):
        return a @ b
    paired = dict(zip((*b_summed, *b_batch), (*a_summed, *a_batch), strict=True))
    left, right = list(range(a.ndim)), [paired.get(axis, a.ndim + axis) for axis in range(b.ndim)]
    free = [label for label in (*left, *right) if label not in paired.values()]
    return ow.einsum(a, left, b, right, [*a_batch, *free])
