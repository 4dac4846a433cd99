"""From one dtype to another, by value or by bits."""

from typing import Any

import numpy as np

import opweave as ow
from opweave import Tensor
from opweave_jax.avals import dtype_of
from opweave_jax.ops.bits import reduce_precision
from opweave_jax.primitives.integers import unsigned
from opweave_jax.table import primitive


def converted(x: Tensor, dtype: np.dtype) -> Tensor:
    """Return `x` in another dtype. A float saturates in an integer, where NaN is 0."""
    if ow.dtypes.is_complex(x.dtype) and not ow.dtypes.is_complex(dtype):
        x = ow.real(x)
    if ow.dtypes.is_float(x.dtype) and ow.dtypes.is_integer(dtype):
        x, limits = ow.astype(x, ow.dtypes.computed_as(x.dtype)), np.iinfo(dtype)
        beyond = x >= float(limits.max + 1)  # a power of two, which a float holds exactly
        inside = ow.where(beyond | (x != x), 0, ow.maximum(x, float(limits.min)))
        return ow.where(beyond, np.array(limits.max, dtype), ow.astype(inside, dtype))
    if x.op.kind == "constant" and x.size == 1:  # so that rewrites see the number
        with np.errstate(all="ignore"):
            return ow.constant(x.attrs["value"].astype(dtype))
    return ow.astype(x, dtype)


@primitive("convert_element_type")
def _(equation: Any, x: Tensor) -> Tensor:
    dtype = dtype_of(equation.outvars[0].aval.dtype)
    return x if x.dtype == dtype else converted(x, dtype)


@primitive("bitcast_convert_type")
def _(equation: Any, x: Tensor) -> Tensor:
    dtype = dtype_of(equation.outvars[0].aval.dtype)
    if x.dtype == dtype:
        return ow.stop_gradient(x)
    bits = unsigned(ow.bitcast(x, f"u{x.dtype.itemsize}") if ow.dtypes.is_float(x.dtype) else x)
    narrow, wide = sorted((x.dtype.itemsize, dtype.itemsize))
    shifts = np.arange(0, 8 * wide, 8 * narrow).astype(f"u{wide}")  # the lowest part comes first
    if dtype.itemsize < x.dtype.itemsize:
        bits = ow.astype(bits[..., None] >> shifts, f"u{narrow}")
    elif dtype.itemsize > x.dtype.itemsize:
        bits = ow.sum(ow.astype(bits, shifts.dtype) << shifts, -1, dtype=shifts.dtype)
    return ow.bitcast(bits, dtype) if ow.dtypes.is_float(dtype) else ow.astype(bits, dtype)


@primitive("reduce_precision")
def _(equation: Any, x: Tensor) -> Tensor:
    return reduce_precision(x, equation.params["exponent_bits"], equation.params["mantissa_bits"])
