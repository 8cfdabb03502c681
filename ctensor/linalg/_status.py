"""The variants of `cholesky`, `inv` and `solve` that return LAPACK's `info` status instead of raising."""

from typing import Any

import numpy as np

from ctensor import return_types
from ctensor._core import Tensor
from ctensor._runtime.registry import register_namespace_op
from ctensor.linalg._matrices import linalg_op
from ctensor.linalg._routines import select_routines
from ctensor.linalg._solvers import CHOLESKY, INV, solve_system


def _ensure_info(info: Tensor | None, A: Tensor) -> Tensor:
    return A.new_zeros(A.shape[:-2], dtype=np.int32) if info is None else info


@register_namespace_op("linalg", autocast={"cpu": "float32"})
def cholesky_ex(input: Tensor, *, upper: bool = False, check_errors: bool = False) -> Any:
    """Return `cholesky(input)` and an int32 status `info` for each matrix. Raise only if `check_errors` is True.

    `info` is 0, or the order of the first leading minor that is not positive definite. That factor is then incomplete.
    """
    factor, info = select_routines(input, True).factor_cholesky(input, upper, check_errors)
    return return_types.linalg_cholesky_ex(CHOLESKY.record(factor, input, upper), _ensure_info(info, input))


@register_namespace_op("linalg", autocast={"cpu": "float32"})
def inv_ex(A: Tensor, *, check_errors: bool = False) -> Any:
    """Return `inv(A)` and an int32 status `info` for each matrix. Raise only if `check_errors` is True.

    `info` is 0, or the 1-based index of a zero pivot. The inverse of such a singular matrix is NaN.
    """
    inverse, info = select_routines(A, True).invert(A, check_errors)
    return return_types.linalg_inv_ex(INV.record(inverse, A), _ensure_info(info, A))


@linalg_op
def solve_ex(A: Tensor, B: Tensor, *, left: bool = True, check_errors: bool = False) -> Any:
    """Return `solve(A, B)` and an int32 status `info` for each matrix. Raise only if `check_errors` is True.

    `info` is 0, or the 1-based index of a zero pivot. The solution for such a singular matrix is NaN.
    """
    X, info = solve_system(A, B, left, check_errors)
    return return_types.linalg_solve_ex(X, _ensure_info(info, A))
