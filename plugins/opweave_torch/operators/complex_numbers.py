"""Complex numbers and their parts, and bits read as another dtype."""

import math
from typing import Any

import numpy as np

import opweave as ow
from opweave import Tensor
from opweave_torch.errors import UnsupportedError
from opweave_torch.operators.operands import cast, choose, promoted
from opweave_torch.table import expected, operator

operator("aten._conj", "aten._conj_copy", "aten._conj_physical", "prims.conj", "prims.conj_physical")(
    lambda x: ow.conj(x)
)
operator("prims.real")(lambda x: ow.real(x))
operator("prims.imag")(lambda x: ow.imag(x))
operator("aten.complex")(lambda real, imaginary: ow.complex_from_parts(real, imaginary))


@operator("aten.polar")
def _(size: Tensor, angle: Tensor) -> Tensor:
    return ow.complex_from_parts(size * ow.cos(angle), size * ow.sin(angle))


@operator("aten.angle")
def _(x: Tensor) -> Tensor:
    if ow.dtypes.is_complex(x.dtype):
        return ow.angle(x)
    (x,) = promoted(x)
    return choose(ow.isnan(x), math.nan, cast(x < 0, x.dtype) * math.pi)


@operator("aten.view_as_real", "aten.view_as_real_copy")
def _as_pairs(x: Tensor) -> Tensor:
    return ow.stack([ow.real(x), ow.imag(x)], -1)


@operator("aten.view_as_complex", "aten.view_as_complex_copy")
def _from_pairs(x: Tensor) -> Tensor:
    return ow.complex_from_parts(x[..., 0], x[..., 1])


@operator("aten.view.dtype", "aten.view_copy.dtype", "prims.view_of_dtype")
def _(x: Tensor, dtype: Any) -> Tensor:
    shape, part = expected().shape, ow.dtypes.real_part(dtype)
    x = _as_pairs(x) if ow.dtypes.is_complex(x.dtype) else cast(x, np.uint8) if x.dtype == np.bool_ else x
    if x.dtype.itemsize != part.itemsize:
        raise UnsupportedError("opweave reads bits only as a dtype of the same width")
    if ow.dtypes.is_complex(dtype):
        return _from_pairs(ow.reshape(ow.bitcast(x, part), (*shape, 2)))
    return ow.reshape(ow.bitcast(x, np.uint8 if dtype == np.bool_ else dtype), shape)
