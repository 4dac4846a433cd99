"""A number's sign and its size."""

import builtins
import math
from typing import Any

import numpy as np

import opweave as ow
from opweave import Tensor
from opweave_math.conversions import conj, imag
from opweave_math.dtypes import COMPLEX
from opweave_math.samples import ANY, sample_like


@ow.elementwise(types=np.absolute)
def abs(x: Any) -> Any:
    """The distance from 0, where the gradient is 0."""
    return np.abs(x)


@abs.gradient
def _(dy: Tensor, _y: Tensor, x: Tensor) -> Tensor:
    return dy * (conj(sign(x)) if ow.dtypes.is_complex(x.dtype) else sign(x))


@ow.elementwise(types=np.sign)
def sign(x: Any) -> Any:
    """-1, 0, 1 or NaN; for a complex number, `x / abs(x)`."""
    return 1 if x > 0 else -1 if x < 0 else x - x


@ow.scalar_body(sign.function, dtypes=COMPLEX)
def _(x: Any) -> Any:
    a, b = x.real, x.imag
    if math.isinf(a) | math.isinf(b):  # only the infinite parts give the direction
        a = math.copysign(1.0, a) if math.isinf(a) else 0.0
        b = math.copysign(1.0, b) if math.isinf(b) else 0.0
        return complex(math.nan if a * b else a, math.nan if a * b else b)
    size = builtins.abs(x)
    return complex(a / size, b / size) if size != 0 else 0j


@sign.gradient
def _(dy: Tensor, y: Tensor, x: Tensor) -> Any:
    return ow.Masked(1j * imag(dy * y) / x, x != 0) if ow.dtypes.is_complex(x.dtype) else None


@ow.elementwise(types=np.signbit)
def signbit(x: Any) -> Any:
    """Whether the sign bit is set, as it is in -0.0."""
    return math.copysign(1.0, x) < 0


@ow.elementwise(types=np.copysign)
def copysign(x: Any, y: Any) -> Any:
    """The size of `x` with the sign of `y`."""
    return math.copysign(x, y)


@copysign.gradient
def _(dy: Tensor, _y: Tensor, a: Tensor, b: Tensor) -> Any:
    return dy * sign(a) * copysign(1, b), None


sample_like(abs, np.abs, ANY)
sample_like(sign, np.sign, ANY)
sample_like(signbit, np.signbit, ANY)
sample_like(copysign, np.copysign, ANY, ANY)
