"""Special functions."""

import opweave as ow
from opweave_jax.primitives.arithmetic import declare_equivalents

declare_equivalents(
    {
        "bessel_i0e": ow.special.i0e,
        "bessel_i1e": ow.special.i1e,
        "digamma": ow.special.digamma,
        "erf": ow.erf,
        "erf_inv": ow.special.erfinv,
        "erfc": ow.erfc,
        "igamma": ow.special.gammainc,
        "igammac": ow.special.gammaincc,
        "lgamma": ow.special.gammaln,
        "polygamma": ow.special.polygamma,
        "regularized_incomplete_beta": ow.special.betainc,
        "zeta": ow.special.zeta,
    }
)
