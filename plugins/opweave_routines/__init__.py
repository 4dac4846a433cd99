"""NumPy's routines for differences, interpolation, statistics, searching and polynomials."""

# ruff: noqa: I001 (sorted imports would put each name on a line of its own)
from opweave_routines.arranging import (
    atleast_1d, atleast_2d, atleast_3d, dsplit, fliplr, flipud, hsplit, resize, rollaxis, rot90, vsplit,
)  # fmt: skip
from opweave_routines.assembling import append, block, column_stack, delete, diagflat, dstack, insert
from opweave_routines.averaging import average, corrcoef, cov
from opweave_routines.choosing import argwhere, choose, compress, extract, piecewise, select, trim_zeros
from opweave_routines.convolution import convolve, correlate
from opweave_routines.counting import (
    bincount, digitize, histogram, histogram2d, histogram_bin_edges, histogramdd,
)  # fmt: skip
from opweave_routines.differences import diff, ediff1d, gradient, trapezoid, unwrap
from opweave_routines.division import divmod, fmod, frexp, gcd, lcm, ldexp, modf, spacing
from opweave_routines.elementary import (
    angle, cbrt, deg2rad, degrees, fabs, fix, float_power, fmax, fmin, heaviside, i0, logaddexp2, rad2deg,
    radians, sinc,
)  # fmt: skip
from opweave_routines.indexing import (
    diag_indices, diag_indices_from, indices, ix_, mask_indices, ravel_multi_index, tril_indices,
    tril_indices_from, triu_indices, triu_indices_from, unravel_index,
)  # fmt: skip
from opweave_routines.interpolation import interp
from opweave_routines.mapping import apply_along_axis, apply_over_axes, vectorize
from opweave_routines.missing import (
    nan_to_num, nanargmax, nanargmin, nancumprod, nancumsum, nanmax, nanmean, nanmin, nanprod, nanstd, nansum,
    nanvar,
)  # fmt: skip
from opweave_routines.ordering import argpartition, lexsort, partition, sort_complex
from opweave_routines.polynomials import (
    poly, polyadd, polyder, polydiv, polyfit, polyint, polymul, polysub, polyval, roots, vander,
)  # fmt: skip
from opweave_routines.predicates import (
    allclose, array_equal, array_equiv, isclose, iscomplex, iscomplexobj, isneginf, isposinf, isreal,
    isrealobj, isscalar,
)  # fmt: skip
from opweave_routines.products import cross, inner, kron, vdot
from opweave_routines.quantiles import (
    median, nanmedian, nanpercentile, nanquantile, percentile, ptp, quantile,
)  # fmt: skip
from opweave_routines.ranges import (
    bartlett, blackman, c_, fromfunction, geomspace, hamming, hanning, kaiser, logspace, mgrid, ogrid, r_,
    tri,
)  # fmt: skip
from opweave_routines.searching import searchsorted
from opweave_routines.sets import intersect1d, setxor1d, union1d

__all__ = [
    "allclose", "angle", "append", "apply_along_axis", "apply_over_axes", "argpartition", "argwhere",
    "array_equal", "array_equiv", "atleast_1d", "atleast_2d", "atleast_3d", "average", "bartlett", "bincount",
    "blackman", "block", "c_", "cbrt", "choose", "column_stack", "compress", "convolve", "corrcoef",
    "correlate", "cov", "cross", "deg2rad", "degrees", "delete", "diag_indices", "diag_indices_from",
    "diagflat", "diff", "digitize", "divmod", "dsplit", "dstack", "ediff1d", "extract", "fabs", "fix",
    "fliplr", "flipud", "float_power", "fmax", "fmin", "fmod", "frexp", "fromfunction", "gcd", "geomspace",
    "gradient", "hamming", "hanning", "heaviside", "histogram", "histogram2d", "histogram_bin_edges",
    "histogramdd", "hsplit", "i0", "indices", "inner", "insert", "interp", "intersect1d", "isclose",
    "iscomplex", "iscomplexobj", "isneginf", "isposinf", "isreal", "isrealobj", "isscalar", "ix_", "kaiser",
    "kron", "lcm", "ldexp", "lexsort", "logaddexp2", "logspace", "mask_indices", "median", "mgrid", "modf",
    "nan_to_num", "nanargmax", "nanargmin", "nancumprod", "nancumsum", "nanmax", "nanmean", "nanmedian",
    "nanmin", "nanpercentile", "nanprod", "nanquantile", "nanstd", "nansum", "nanvar", "ogrid", "partition",
    "percentile", "piecewise", "poly", "polyadd", "polyder", "polydiv", "polyfit", "polyint", "polymul",
    "polysub", "polyval", "ptp", "quantile", "r_", "rad2deg", "radians", "ravel_multi_index", "resize",
    "rollaxis", "roots", "rot90", "searchsorted", "select", "setxor1d", "sinc", "sort_complex", "spacing",
    "trapezoid", "tri", "tril_indices", "tril_indices_from", "trim_zeros", "triu_indices",
    "triu_indices_from", "union1d", "unravel_index", "unwrap", "vander", "vdot", "vectorize", "vsplit",
]  # fmt: skip
