"""Circular and hyperbolic functions, and their inverses. Angles are in radians."""

from typing import Any

import numpy as np

import opweave as ow
from opweave import Tensor
from opweave_math import complex_plane
from opweave_math.comparisons import where
from opweave_math.dtypes import COMPLEX
from opweave_math.exponentials import hypot, rsqrt
from opweave_math.samples import ANY, POSITIVE, WITHIN_ONE, sample_like


@ow.elementwise(types=np.sin)
def sin(x: Any) -> Any:
    """The sine."""
    return np.sin(x)


@sin.gradient
def _(dy: Tensor, _y: Tensor, x: Tensor) -> Tensor:
    return dy * cos(x)


@ow.elementwise(types=np.cos)
def cos(x: Any) -> Any:
    """The cosine."""
    return np.cos(x)


@cos.gradient
def _(dy: Tensor, _y: Tensor, x: Tensor) -> Tensor:
    return -(dy * sin(x))


@ow.elementwise(types=np.tan)
def tan(x: Any) -> Any:
    """The tangent."""
    return np.tan(x)


@tan.gradient
def _(dy: Tensor, y: Tensor, _x: Tensor) -> Tensor:
    return dy * (1 + y * y)


@ow.elementwise(types=np.arcsin)
def asin(x: Any) -> Any:
    """The inverse sine, from -pi / 2 to pi / 2."""
    return np.arcsin(x)


@asin.gradient
def _(dy: Tensor, _y: Tensor, x: Tensor) -> Tensor:
    return dy * rsqrt((1 - x) * (1 + x))


@ow.elementwise(types=np.arccos)
def acos(x: Any) -> Any:
    """The inverse cosine, from 0 to pi."""
    return np.arccos(x)


@acos.gradient
def _(dy: Tensor, _y: Tensor, x: Tensor) -> Tensor:
    return -(dy * rsqrt((1 - x) * (1 + x)))


@ow.elementwise(types=np.arctan)
def atan(x: Any) -> Any:
    """The inverse tangent, from -pi / 2 to pi / 2."""
    return np.arctan(x)


@atan.gradient
def _(dy: Tensor, _y: Tensor, x: Tensor) -> Tensor:
    return dy / (1 + x * x)


@ow.elementwise(types=np.arctan2)
def atan2(y: Any, x: Any) -> Any:
    """The angle of the point `(x, y)`, from -pi to pi. The gradient at the origin is 0."""
    return np.arctan2(y, x)


@atan2.gradient
def _(dy: Tensor, _angle: Tensor, y: Tensor, x: Tensor) -> Any:
    radius = hypot(x, y)  # its square might overflow
    return dy * where(radius == 0, 0, x / radius / radius), dy * where(radius == 0, 0, -y / radius / radius)


@ow.elementwise(types=np.sinh)
def sinh(x: Any) -> Any:
    """The hyperbolic sine."""
    return np.sinh(x)


@sinh.gradient
def _(dy: Tensor, _y: Tensor, x: Tensor) -> Tensor:
    return dy * cosh(x)


@ow.elementwise(types=np.cosh)
def cosh(x: Any) -> Any:
    """The hyperbolic cosine."""
    return np.cosh(x)


@cosh.gradient
def _(dy: Tensor, _y: Tensor, x: Tensor) -> Tensor:
    return dy * sinh(x)


@ow.elementwise(types=np.tanh)
def tanh(x: Any) -> Any:
    """The hyperbolic tangent."""
    return np.tanh(x)


@tanh.gradient
def _(dy: Tensor, y: Tensor, _x: Tensor) -> Tensor:
    return dy * (1 - y * y)


@ow.elementwise(types=np.arcsinh)
def asinh(x: Any) -> Any:
    """The inverse hyperbolic sine."""
    return np.arcsinh(x)


@asinh.gradient
def _(dy: Tensor, _y: Tensor, x: Tensor) -> Tensor:
    return dy * rsqrt(1 + x * x) if ow.dtypes.is_complex(x.dtype) else dy / hypot(x, 1)


@ow.elementwise(types=np.arccosh)
def acosh(x: Any) -> Any:
    """The inverse hyperbolic cosine."""
    return np.arccosh(x)


@acosh.gradient
def _(dy: Tensor, _y: Tensor, x: Tensor) -> Tensor:
    return dy * rsqrt(x - 1) * rsqrt(x + 1)  # one root of the product has another branch cut


@ow.elementwise(types=np.arctanh)
def atanh(x: Any) -> Any:
    """The inverse hyperbolic tangent."""
    return np.arctanh(x)


@atanh.gradient
def _(dy: Tensor, _y: Tensor, x: Tensor) -> Tensor:
    return dy / ((1 - x) * (1 + x))


for _op in (sin, cos, tan, asin, acos, atan, sinh, cosh, tanh, asinh, acosh, atanh):
    ow.scalar_body(_op.function, dtypes=COMPLEX)(getattr(complex_plane, _op.name))

sample_like(sin, np.sin, ANY)
sample_like(cos, np.cos, ANY)
sample_like(tan, np.tan, WITHIN_ONE)
sample_like(asin, np.arcsin, WITHIN_ONE)
sample_like(acos, np.arccos, WITHIN_ONE)
sample_like(atan, np.arctan, ANY)
sample_like(atan2, np.arctan2, ANY, POSITIVE)
sample_like(sinh, np.sinh, ANY)
sample_like(cosh, np.cosh, ANY)
sample_like(tanh, np.tanh, ANY)
sample_like(asinh, np.arcsinh, ANY)
sample_like(acosh, np.arccosh, (1.5, 4.0))
sample_like(atanh, np.arctanh, WITHIN_ONE)
