"""The deprecated predecessors of functions in `linalg`."""

from typing import Any

from ctensor import linalg, return_types
from ctensor._core import Tensor
from ctensor._runtime.registry import op


@op(out=True, autocast={"cpu": "float32"})
def svd(input: Tensor, some: bool = True, compute_uv: bool = True) -> Any:
    """Return the singular value decomposition (U, S, V) of each matrix.

    Unlike `linalg.svd`, it returns V and not its conjugate transpose. `some` selects the reduced decomposition.
    With `compute_uv=False`, U and V are square matrices of zeros.
    """
    if not compute_uv:
        singular_values = linalg.svdvals(input)
        U, V = (input.new_zeros(*input.shape[:-2], size, size) for size in input.shape[-2:])
        return return_types.svd(U, singular_values, V)
    U, singular_values, Vh = linalg.svd(input, full_matrices=not some)
    return return_types.svd(U, singular_values, Vh.mH.contiguous())


@op(out=True, autocast={"cpu": "float32"})
def cholesky(input: Tensor, upper: bool = False) -> Tensor:
    """Return the lower triangular Cholesky factor of each matrix, or with `upper` its conjugate transpose."""
    return linalg.cholesky(input, upper=upper)


@op(out=True, autocast={"cpu": "float32"})
def qr(input: Tensor, some: bool = True) -> Any:
    """Return `linalg.qr(input)`, reduced if `some` is True and complete otherwise."""
    return return_types.qr(*linalg.qr(input, "reduced" if some else "complete"))


@op(out=True, autocast={"cpu": "float32"})
def triangular_solve(
    input: Tensor, A: Tensor, upper: bool = True, transpose: bool = False, unitriangular: bool = False
) -> Any:
    """Solve `A @ X = input`, or `A.mT @ X = input` with `transpose`, for a triangular `A`. Return X and a copy of A."""
    X = linalg.solve_triangular(
        A.mT if transpose else A, input, upper=bool(upper) != bool(transpose), unitriangular=unitriangular
    )
    return return_types.triangular_solve(X, A.expand(*X.shape[:-2], -1, -1).clone())


@op(method=False, out=True, autocast="lower_precision")
def chain_matmul(*matrices: Tensor) -> Tensor:
    """Return the product of the matrices, as `linalg.multi_dot` does."""
    if not all(isinstance(matrix, Tensor) for matrix in matrices):
        raise TypeError(f"matrices must be tensors, but got {[type(matrix).__name__ for matrix in matrices]}")
    if not matrices or any(matrix.ndim != 2 for matrix in matrices):
        raise RuntimeError(f"matrices must be 2-D and at least one, but got {[list(item.shape) for item in matrices]}")
    return linalg.multi_dot(matrices) if len(matrices) > 1 else matrices[0].clone()


@op(out=True, autocast={"cpu": "float32"})
def lu(input: Tensor, pivot: bool = True, get_infos: bool = False) -> tuple[Tensor, ...]:
    """Return the packed factors and the pivots of `linalg.lu_factor_ex`, and with `get_infos` its status too."""
    return tuple(linalg.lu_factor_ex(input, pivot=pivot))[: 3 if get_infos else 2]


@op(out=True, autocast={"cpu": "float32"})
def lu_solve(input: Tensor, LU_data: Tensor, LU_pivots: Tensor) -> Tensor:
    """Solve `A @ X = input` for X, given the results of `linalg.lu_factor(A)`."""
    return linalg.lu_solve(LU_data, LU_pivots, input)
