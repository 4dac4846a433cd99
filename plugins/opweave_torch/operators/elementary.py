"""Roots, exponentials, logarithms, and circular and hyperbolic functions."""

import math

import opweave as ow
from opweave import Tensor
from opweave_torch.operators.operands import choose, pointwise, promoted, real_pointwise
from opweave_torch.table import operator

_SAME_NAMES = """
    sqrt rsqrt exp exp2 expm1 log log2 log10 log1p hypot
    sin cos tan asin acos atan atan2 sinh cosh tanh asinh acosh atanh
"""

for _name in _SAME_NAMES.split():
    pointwise(getattr(ow, _name), f"aten.{_name}", f"prims.{_name}")
pointwise(ow.cbrt, "prims.cbrt")
real_pointwise(ow.logaddexp, "aten.logaddexp")
real_pointwise(ow.logaddexp2, "aten.logaddexp2")
pointwise(ow.sinc, "aten.sinc")
pointwise(lambda x: x * (math.pi / 180), "aten.deg2rad")
pointwise(lambda x: x * (180 / math.pi), "aten.rad2deg")


@operator("aten.logit")
def _(x: Tensor, eps: float | None = None) -> Tensor:
    (x,) = promoted(x)
    if eps is not None and eps >= 0:
        x = choose(x < eps, eps, choose(x > 1 - eps, 1 - eps, x))
    return ow.special.logit(x)
