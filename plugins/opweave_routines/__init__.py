"""NumPy's routines for differences, interpolation, statistics, searching and polynomials."""

from opweave_routines.differences import diff, ediff1d, gradient, trapezoid, unwrap
from opweave_routines.searching import searchsorted

__all__ = [
    "diff", "ediff1d", "gradient", "searchsorted", "trapezoid", "unwrap",
]  # fmt: skip
