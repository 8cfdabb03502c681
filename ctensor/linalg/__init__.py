"""Linear algebra, as `torch.linalg`. Each function takes a matrix in the last two dimensions, or a batch of them."""

from ctensor.linalg._decompositions import eig, eigh, eigvals, eigvalsh, qr, svd, svdvals
from ctensor.linalg._determinants import det, slogdet
from ctensor.linalg._exponential import matrix_exp
from ctensor.linalg._householder import householder_product
from ctensor.linalg._ldl import ldl_factor, ldl_factor_ex, ldl_solve
from ctensor.linalg._least_squares import lstsq, matrix_rank, pinv
from ctensor.linalg._lu import lu, lu_factor, lu_factor_ex, lu_solve
from ctensor.linalg._matrices import LinAlgError
from ctensor.linalg._norms import cond, matrix_norm, norm, vector_norm
from ctensor.linalg._products import cross, diagonal, matmul, matrix_power, multi_dot, vecdot
from ctensor.linalg._solvers import cholesky, inv, solve, solve_triangular
from ctensor.linalg._status import cholesky_ex, inv_ex, solve_ex
from ctensor.linalg._tensor_equations import tensorinv, tensorsolve, vander

__all__ = [
    "LinAlgError", "cholesky", "cholesky_ex", "cond", "cross", "det", "diagonal", "eig", "eigh", "eigvals", "eigvalsh",
    "householder_product", "inv", "inv_ex", "ldl_factor", "ldl_factor_ex", "ldl_solve", "lstsq", "lu", "lu_factor",
    "lu_factor_ex", "lu_solve", "matmul", "matrix_exp", "matrix_norm", "matrix_power", "matrix_rank", "multi_dot",
    "norm", "pinv", "qr", "slogdet", "solve", "solve_ex", "solve_triangular", "svd", "svdvals", "tensorinv",
    "tensorsolve", "vander", "vecdot", "vector_norm",
]  # fmt: skip
