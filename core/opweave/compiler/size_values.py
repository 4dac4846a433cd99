"""Dynamic sizes as the values of tensors, such as the count that a mean divides by."""

from __future__ import annotations

from typing import Any

import numpy as np

from opweave.dtypes import is_integer
from opweave.graph import indices
from opweave.graph.dynamic import float_bits, is_dynamic, need_values
from opweave.graph.leaves import as_tensor, constant
from opweave.graph.tensor import Tensor
from opweave.ir.primitives import POSITIONS
from opweave.kinds.elementwise import elementwise
from opweave.kinds.scalar_math import from_bits
from opweave.registry import core_ops


@elementwise(types=lambda bits: (np.int64, np.float64), name="size")
def _float_from_bits(bits: Any) -> Any:
    return from_bits(bits, np.float64(0))


def dynamic_value(value: Any, dtype: np.dtype) -> Tensor:
    """Return a tensor for a dynamic number, or for a tuple of numbers. Kernels get each as an argument."""
    if type(value) is tuple:
        return core_ops.stack([dynamic_value(item, dtype) for item in value])
    if not is_dynamic(value):
        return constant(value, dtype)
    whole = isinstance(value, int)
    if is_integer(dtype) and not (whole and int(np.iinfo(dtype).min) <= value <= int(np.iinfo(dtype).max)):
        need_values([value])  # as a constant it is checked against the dtype's range
    if whole and not indices.INT64[0] <= value <= indices.INT64[1]:
        value, whole = value * 1.0, False
    index = indices.number(value if whole else float_bits(value))
    word = POSITIONS.apply((), {"shape": (), "index": index, "check": None})
    return as_tensor(word if whole else _float_from_bits(word), dtype)
