"""The LU factorization with partial pivoting."""

from typing import Any

from ctensor import return_types
from ctensor._core import Tensor
from ctensor._device import check_devices_match
from ctensor._ops.matmul.gemm import disable_tf32
from ctensor._ops.shape.concatenate import cat
from ctensor._ops.validation import is_violated
from ctensor._runtime.autograd_graph import Derivative
from ctensor.linalg._matrices import check_matrices, linalg_op, should_record_grad
from ctensor.linalg._routines import get_routines, select_routines
from ctensor.linalg._solvers import check_system, solve_triangular


def _check_pivot_dtype(pivots: Tensor) -> None:
    if pivots.dtype.name != "int32":
        raise RuntimeError(f"pivots must have dtype int32, but got {pivots.dtype}")


def compute_row_order(pivots: Tensor, row_count: int) -> Tensor:
    """Return the index in `A` of each row of `L @ U`."""
    _check_pivot_dtype(pivots)
    return get_routines(pivots).compute_row_order(pivots, row_count)


def select_rows(matrices: Tensor, order: Tensor) -> Tensor:
    """Return the rows `order` of each matrix, broadcasting the batch dimensions."""
    rank = max(matrices.ndim, order.ndim + 1)
    indices = order[(None,) * (rank - order.ndim - 1)].unsqueeze(-1)
    return matrices[(None,) * (rank - matrices.ndim)].take_along_dim(indices, -2)


def check_pivots(LU: Tensor, pivots: Tensor) -> None:
    check_matrices(LU)
    check_devices_match(LU.device, pivots.device)
    if list(pivots.shape) != (expected_shape := [*LU.shape[:-2], min(LU.shape[-2:])]):
        raise RuntimeError(f"pivots must have shape {expected_shape}, but got {list(pivots.shape)}")


def unpack_triangles(LU: Tensor) -> tuple[Tensor, Tensor]:
    """Return the unit lower triangular and the upper triangular factor."""
    check_matrices(LU)
    rank = min(LU.shape[-2:])
    L = LU[..., :rank].tril(-1)
    L.diagonal(0, -2, -1).fill_(1)
    return L, LU[..., :rank, :].triu()


def unpack_permutation(LU: Tensor, pivots: Tensor) -> Tensor:
    """Return the permutation matrix P for which `A = P @ L @ U`."""
    check_pivots(LU, pivots)
    *batch_shape, size, _ = LU.shape
    return LU.new_zeros(*batch_shape, size, size).scatter_(-2, compute_row_order(pivots, size).unsqueeze(-2), 1)


@disable_tf32
def _lu_factor_backward(grad: Tensor, result: Tensor, pivots: Tensor) -> Tensor:
    rank = min(result.shape[-2:])
    (L, U), grad_square = unpack_triangles(result[..., :rank, :rank]), grad[..., :rank, :rank]
    grad_L, grad_U = grad_square.tril(-1), grad_square.triu()
    # The rest of a tall matrix is L_rest @ U, and that of a wide one is L @ U_rest.
    if is_tall := result.shape[-2] > rank:
        grad_rest = solve_triangular(U.mH, grad[..., rank:, :], upper=False, left=False)
        grad_U = grad_U - (result[..., rank:, :].mH @ grad_rest).triu()
    else:
        grad_rest = solve_triangular(L.mH, grad[..., rank:], upper=True, unitriangular=True)
        grad_L = grad_L - (grad_rest @ result[..., rank:].mH).tril(-1)
    inner_grad = (L.mH @ grad_L).tril(-1) + (grad_U @ U.mH).triu()
    grad_square = solve_triangular(L.mH, inner_grad, upper=True, unitriangular=True)
    grad_square = solve_triangular(U.mH, grad_square, upper=False, left=False)
    grad_permuted = cat([grad_square, grad_rest], -2 if is_tall else -1)
    return select_rows(grad_permuted, compute_row_order(pivots, result.shape[-2]).argsort(-1))


_LU_FACTOR = Derivative("linalg_lu_factor_ex", "A pivots", A=_lu_factor_backward)


@linalg_op
def lu_factor_ex(A: Tensor, *, pivot: bool = True, check_errors: bool = False) -> Any:
    """Return `lu_factor(A)` and an int32 status `info` for each matrix. Raise only if `check_errors` is True.

    `info` is 0, or the 1-based index of the first zero on the diagonal of U. Only a GPU accepts `pivot=False`.
    """
    LU, pivots, info = select_routines(A).factor_lu(A, pivot)
    if check_errors and is_violated(info == 0):
        raise RuntimeError(f"A must have full rank, but got a zero at diagonal element {int(info.max())} of U")
    return return_types.linalg_lu_factor_ex(_LU_FACTOR.record(LU, A, pivots), pivots, info)


@linalg_op
def lu_factor(A: Tensor, *, pivot: bool = True) -> Any:
    """Return the factors L and U of `lu(A)` packed in one matrix, and the 1-based row swaps, for `lu_solve`."""
    return return_types.linalg_lu_factor(*lu_factor_ex(A, pivot=pivot, check_errors=True)[:2])


@linalg_op
def lu(A: Tensor, *, pivot: bool = True) -> Any:
    """Compute `A = P @ L @ U`, with a permutation P, a unit lower triangular L and an upper triangular U."""
    LU, pivots, _ = lu_factor_ex(A, pivot=pivot)
    return return_types.linalg_lu(unpack_permutation(LU, pivots) if pivot else LU.new_empty(0), *unpack_triangles(LU))


@linalg_op
def lu_solve(LU: Tensor, pivots: Tensor, B: Tensor, *, left: bool = True, adjoint: bool = False) -> Tensor:
    """Solve `A @ X = B` for X, or `X @ A = B` if `left` is False, given `LU, pivots = lu_factor(A)`.

    With `adjoint`, `A.mH` replaces `A`.
    """
    check_pivots(LU, pivots)
    check_matrices(B)
    if not left:
        return lu_solve(LU, pivots, B.mH, adjoint=not adjoint).mH.contiguous()
    if B.shape[-2] != LU.shape[-2]:
        raise RuntimeError(f"B must have {LU.shape[-2]} rows, as LU has, but got shape {list(B.shape)}")
    if LU.is_cpu and not should_record_grad(LU, B):
        _check_pivot_dtype(pivots)
        check_system(LU, B, True)
        return get_routines(LU).solve_lu(LU, pivots, B, bool(adjoint))
    order = compute_row_order(pivots, LU.shape[-2])
    if adjoint:
        X = solve_triangular(LU.mH, solve_triangular(LU.mH, B, upper=False), upper=True, unitriangular=True)
        return select_rows(X, order.argsort(-1))
    X = solve_triangular(LU, select_rows(B, order), upper=False, unitriangular=True)
    return solve_triangular(LU, X, upper=True)
