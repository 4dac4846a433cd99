"""Sorting by several keys, and the largest few."""

from collections.abc import Sequence
from typing import Any

import opweave as ow
from opweave import Tensor
from opweave_jax.ops.bits import total_order
from opweave_jax.ops.factors import permutation_of
from opweave_jax.primitives.shapes import result_spec
from opweave_jax.table import primitive


def _order(keys: Sequence[Tensor], axis: int) -> Tensor:
    """Return the indices that sort by the first key, ties by the second, and so on. It is stable."""
    first = keys[0]
    if first.op is permutation_of and axis == first.ndim - 1:  # as in JAX's solve with transposed factors
        return permutation_of(*first.inputs, first.attrs["size"], not first.attrs["inverse"])
    *others, last = [
        part for x in keys for part in ((ow.real(x), ow.imag(x)) if ow.dtypes.is_complex(x.dtype) else (x,))
    ]
    order = ow.argsort(last, axis)
    for key in reversed(others):
        order = ow.take_along_axis(order, ow.argsort(ow.take_along_axis(key, order, axis), axis), axis)
    return order


@primitive("sort")
def _(equation: Any, *operands: Tensor) -> list[Tensor]:
    axis = equation.params["dimension"]
    if not operands[0].size:
        return list(operands)
    order = _order(operands[: equation.params["num_keys"]], axis)
    return [ow.take_along_axis(x, order[..., None] if x.ndim > order.ndim else order, axis) for x in operands]


@primitive("top_k")
def _(equation: Any, x: Tensor) -> list[Tensor]:
    axis = equation.params.get("axis", -1)
    _, places = ow.top_k(total_order(x) if ow.dtypes.is_float(x.dtype) else x, equation.params["k"], axis)
    return [ow.take_along_axis(x, places, axis), places]


@primitive("approx_top_k")
def _(equation: Any, x: Tensor) -> list[Tensor]:
    """It is exact, as on JAX's CPU."""
    axis = equation.params["reduction_dimension"]
    return list(ow.top_k(x, result_spec(equation).shape[axis], axis, equation.params["is_max_k"]))
