"""Linear algebra on stacks of matrices, under NumPy's and SciPy's names."""

from opweave_linalg.definite import cho_factor, cho_solve, cholesky
from opweave_linalg.determinants import det, slogdet
from opweave_linalg.elimination import lu, lu_factor, lu_solve
from opweave_linalg.solving import inv, solve
from opweave_linalg.triangular import solve_triangular
from opweave_linalg.tridiagonal import tridiagonal_solve

__all__ = [
    "cho_factor",
    "cho_solve",
    "cholesky",
    "det",
    "inv",
    "lu",
    "lu_factor",
    "lu_solve",
    "slogdet",
    "solve",
    "solve_triangular",
    "tridiagonal_solve",
]
