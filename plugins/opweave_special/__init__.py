"""Special functions, under SciPy's names."""

import opweave as ow
from opweave_special.bessel import j0, j1, y0, y1
from opweave_special.betas import beta, betaln, binom, comb, poch
from opweave_special.entropies import entr, kl_div, rel_entr, xlog1py, xlogy
from opweave_special.gamma_slopes import log_quantile_slope as log_quantile_slope  # for ow.random
from opweave_special.gammas import (
    digamma,
    factorial,
    gamma,
    gammaln,
    gammasgn,
    loggamma,
    multigammaln,
    polygamma,
    rgamma,
)
from opweave_special.incomplete_beta import betainc, betaincinv
from opweave_special.incomplete_gamma import (
    gamma_quantile_slope,
    gammainc,
    gammaincc,
    gammainccinv,
    gammaincinv,
)
from opweave_special.logistic import expit, log_expit, log_softmax, logit, logsumexp, softmax
from opweave_special.modified_bessel import i0, i0e, i1, i1e, k0, k0e, k1, k1e
from opweave_special.normal import erfcx, log_ndtr, ndtr
from opweave_special.powers import boxcox, boxcox1p, exprel
from opweave_special.quantiles import erfcinv, erfinv, ndtri, ndtri_exp
from opweave_special.zetas import zeta

erf, erfc, psi = ow.erf, ow.erfc, digamma

__all__ = [
    "beta", "betainc", "betaincinv", "betaln", "binom", "boxcox", "boxcox1p", "comb", "digamma", "entr",
    "erf", "erfc", "erfcinv", "erfcx", "erfinv", "expit", "exprel", "factorial", "gamma",
    "gamma_quantile_slope", "gammainc", "gammaincc", "gammainccinv", "gammaincinv", "gammaln", "gammasgn",
    "i0", "i0e", "i1", "i1e", "j0", "j1", "k0", "k0e", "k1", "k1e", "kl_div", "log_expit", "log_ndtr",
    "log_softmax", "loggamma", "logit", "logsumexp", "multigammaln", "ndtr", "ndtri", "ndtri_exp", "poch",
    "polygamma", "psi", "rel_entr", "rgamma", "softmax", "xlog1py", "xlogy", "y0", "y1", "zeta",
]  # fmt: skip
