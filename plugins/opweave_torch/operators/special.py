"""Error, gamma and Bessel functions, and their kin."""

from typing import Any

import opweave as ow
from opweave import Tensor
from opweave_torch.operators.operands import choose, promoted, real_pointwise
from opweave_torch.table import operator

real_pointwise(ow.erf, "aten.erf", "prims.erf")
real_pointwise(ow.erfc, "aten.erfc", "prims.erfc")
real_pointwise(ow.special.erfinv, "aten.erfinv", "prims.erf_inv")
real_pointwise(ow.special.erfcx, "aten.special_erfcx", "prims.erfcx")
real_pointwise(ow.special.ndtri, "aten.special_ndtri", "prims.ndtri")
real_pointwise(ow.special.log_ndtr, "aten.special_log_ndtr")

real_pointwise(lambda x: ow.special.gammaln(ow.where(ow.isinf(x), abs(x), x)), "aten.lgamma", "prims.lgamma")
real_pointwise(ow.special.digamma, "aten.digamma", "prims.digamma")
real_pointwise(ow.special.gammainc, "aten.igamma", "prims.igamma")
real_pointwise(ow.special.gammaincc, "aten.igammac", "prims.igammac")
real_pointwise(ow.special.zeta, "aten.special_zeta", "prims.zeta")

real_pointwise(ow.special.entr, "aten.special_entr")
# Where `x` is 0 and the logarithm is not finite, the gradient of `x` is 0.
real_pointwise(lambda x, y: ow.special.xlogy(x, choose((x == 0) & (y <= 0), 1, y)), "aten.xlogy")
real_pointwise(lambda x, y: ow.special.xlog1py(x, choose((x == 0) & (y <= -1), 0, y)), "aten.special_xlog1py")

real_pointwise(ow.special.i0, "aten.i0", "aten.special_modified_bessel_i0", "prims.bessel_i0")
real_pointwise(ow.special.i1, "aten.special_i1", "aten.special_modified_bessel_i1", "prims.bessel_i1")
real_pointwise(ow.special.i0e, "aten.special_i0e", "prims.bessel_i0e")
real_pointwise(ow.special.i1e, "aten.special_i1e", "prims.bessel_i1e")
real_pointwise(ow.special.j0, "aten.special_bessel_j0", "prims.bessel_j0")
real_pointwise(ow.special.j1, "aten.special_bessel_j1", "prims.bessel_j1")
real_pointwise(ow.special.y0, "aten.special_bessel_y0")
real_pointwise(ow.special.y1, "aten.special_bessel_y1")
real_pointwise(ow.special.k0, "aten.special_modified_bessel_k0")
real_pointwise(ow.special.k1, "aten.special_modified_bessel_k1")
real_pointwise(ow.special.k0e, "aten.special_scaled_modified_bessel_k0")
real_pointwise(ow.special.k1e, "aten.special_scaled_modified_bessel_k1")
real_pointwise(
    lambda x: ow.where(x == 0, 1, ow.where(ow.isinf(x), 0, ow.sin(x) / x)),
    "aten.special_spherical_bessel_j0",
    "prims.spherical_bessel_j0",
)


@operator("aten.polygamma")
def _(order: Any, x: Tensor) -> Tensor:
    return ow.special.polygamma(order, *promoted(x))
