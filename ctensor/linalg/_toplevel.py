"""The linear algebra operators of the top-level namespace and of Tensor, such as `ctensor.det`."""

import math
from typing import Any

from ctensor import linalg, return_types
from ctensor._core import Tensor
from ctensor._runtime.registry import op
from ctensor.linalg._lu import unpack_permutation, unpack_triangles


@op()
def det(input: Tensor) -> Tensor:
    """Return the determinant of each square matrix."""
    return linalg.det(input)


@op(out=True)
def slogdet(input: Tensor) -> Any:
    """Return the sign of each determinant and the natural logarithm of its absolute value."""
    return return_types.slogdet(*linalg.slogdet(input))


@op()
def logdet(input: Tensor) -> Tensor:
    """Return the natural logarithm of each determinant, which is NaN where a real determinant is negative."""
    sign, log_abs_det = slogdet(input)
    return sign.log() + log_abs_det if sign.dtype.is_complex else log_abs_det.masked_fill(sign < 0, math.nan)


@op(out=True, autocast={"cpu": "float32"})
def inverse(input: Tensor) -> Tensor:
    """Return the inverse of each square matrix."""
    return linalg.inv(input)


@op(autocast={"cpu": "float32"})
def pinverse(input: Tensor, rcond: float = 1e-15) -> Tensor:
    """Return the Moore-Penrose pseudoinverse of each matrix.

    Singular values up to `rcond` times the largest are treated as zero.
    """
    return linalg.pinv(input, rcond)


@op()
def matrix_exp(input: Tensor) -> Tensor:
    """Return the exponential of each square matrix."""
    return linalg.matrix_exp(input)


@op(out=True, autocast="composite")
def matrix_power(input: Tensor, n: int) -> Tensor:
    """Raise each square matrix to the integer power `n`."""
    return linalg.matrix_power(input, n)


@op(out=True, autocast={"cpu": "float32"})
def cholesky_solve(input: Tensor, input2: Tensor, upper: bool = False) -> Tensor:
    """Solve `A @ X = input` for X, where `input2` is the Cholesky factor of A.

    `upper` says whether `input2` is the upper or the lower triangular factor.
    """
    lower_factor = input2.mH if upper else input2
    return linalg.solve_triangular(
        lower_factor.mH, linalg.solve_triangular(lower_factor, input, upper=False), upper=True
    )


@op(out=True, autocast={"cpu": "float32"})
def cholesky_inverse(input: Tensor, upper: bool = False) -> Tensor:
    """Return the inverse of each matrix whose Cholesky factor is `input`.

    `upper` says whether `input` is the upper or the lower triangular factor.
    """
    return cholesky_solve(input.new_ones(input.shape[-1:]).diag_embed(), input, upper)


@op(method=False, out=True)
def lu_unpack(LU_data: Tensor, LU_pivots: Tensor, unpack_data: bool = True, unpack_pivots: bool = True) -> Any:
    """Convert the results of `linalg.lu_factor` to the matrices P, L and U. Those that are not unpacked are empty."""
    L, U = unpack_triangles(LU_data) if unpack_data else (LU_data.new_empty(0), LU_data.new_empty(0))
    P = unpack_permutation(LU_data, LU_pivots) if unpack_pivots else LU_data.new_empty(0)
    return return_types.lu_unpack(P, L, U)
