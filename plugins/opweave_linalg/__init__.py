"""Linear algebra on stacks of matrices, under NumPy's and SciPy's names."""

from opweave_linalg.definite import cho_factor, cho_solve, cholesky
from opweave_linalg.determinants import det, slogdet
from opweave_linalg.eigenvalues import eig, eigvals
from opweave_linalg.elimination import lu, lu_factor, lu_solve
from opweave_linalg.exponential import expm
from opweave_linalg.hermitian import eigh, eigvalsh
from opweave_linalg.least_squares import lstsq, matrix_rank, pinv
from opweave_linalg.norms import cond, matrix_norm, norm, vector_norm
from opweave_linalg.orthogonal import qr
from opweave_linalg.products import (
    cross,
    diagonal,
    matmul,
    matrix_power,
    matrix_transpose,
    multi_dot,
    outer,
    tensordot,
    tensorinv,
    tensorsolve,
    trace,
    vecdot,
)
from opweave_linalg.singular import svd, svdvals
from opweave_linalg.solving import inv, solve
from opweave_linalg.triangular import solve_triangular
from opweave_linalg.tridiagonal import tridiagonal_solve

__all__ = [
    "cho_factor", "cho_solve", "cholesky", "cond", "cross", "det", "diagonal", "eig", "eigh", "eigvals",
    "eigvalsh", "expm", "inv", "lstsq", "lu", "lu_factor", "lu_solve", "matmul", "matrix_norm",
    "matrix_power", "matrix_rank", "matrix_transpose", "multi_dot", "norm", "outer", "pinv", "qr", "slogdet",
    "solve", "solve_triangular", "svd", "svdvals", "tensordot", "tensorinv", "tensorsolve", "trace",
    "tridiagonal_solve", "vecdot", "vector_norm",
]  # fmt: skip
