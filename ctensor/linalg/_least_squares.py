"""Matrix rank, pseudoinverse and least squares, which treat singular values below a tolerance as zero."""

import functools
import math
from typing import Any

from ctensor import return_types
from ctensor._core import Tensor
from ctensor._dtype import DType
from ctensor._ops.matmul.gemm import disable_tf32
from ctensor._ops.matmul.primitives import matmul_full_precision
from ctensor._ops.validation import is_violated
from ctensor._runtime.autograd_graph import Derivative
from ctensor._runtime.registry import register_namespace_op
from ctensor._shape import broadcast_sizes
from ctensor._type_info import finfo
from ctensor.linalg._decompositions import eigh, eigvalsh, qr, svd, svdvals
from ctensor.linalg._matrices import check_matrices, check_same_dtype_and_device, get_diagonal, linalg_op
from ctensor.linalg._routines import select_routines
from ctensor.linalg._solvers import is_vector_rhs, solve_triangular

Tolerance = float | Tensor | None


@functools.cache
def _get_epsilon(dtype: DType) -> float:
    return finfo(dtype).eps


def _get_default_rtol(A: Tensor) -> float:
    return _get_epsilon(A.dtype) * max(A.shape[-2:])


def _compute_rank_mask(A: Tensor, values: Tensor, atol: Tolerance, rtol: Tolerance) -> Tensor:
    """Return a mask of the singular values or eigenvalues that exceed both tolerances."""
    absolute_tolerance, relative_tolerance = (
        tolerance.detach().unsqueeze(-1) if isinstance(tolerance, Tensor) else tolerance for tolerance in (atol, rtol)
    )
    if relative_tolerance is None:
        relative_tolerance = _get_default_rtol(A) * (1 if absolute_tolerance is None else absolute_tolerance <= 0)
    magnitudes = values.abs()
    max_magnitude = magnitudes.amax(-1, True) if magnitudes.shape[-1] else magnitudes
    return magnitudes > (max_magnitude * relative_tolerance).clamp(
        min=0 if absolute_tolerance is None else absolute_tolerance
    )


def _check_tolerance_arguments(positional_tolerance: Tolerance, atol: Tolerance, rtol: Tolerance) -> None:
    if positional_tolerance is not None and (atol is not None or rtol is not None):
        raise TypeError("a positional tolerance cannot be given with atol or rtol")


@register_namespace_op("linalg", autocast={"cpu": "float32"})
def matrix_rank(
    input: Tensor, tol: Tolerance = None, hermitian: bool = False, *, atol: Tolerance = None, rtol: Tolerance = None
) -> Tensor:
    """Return the number of singular values that exceed both `atol` and `rtol` times the largest one.

    `rtol` defaults to `eps * max(m, n)`, or to 0 if `atol` is positive. `tol` is the legacy name of `atol`. With
    `hermitian`, the eigenvalues of the lower triangle are used.
    """
    _check_tolerance_arguments(tol, atol, rtol)
    check_matrices(input)
    values = (eigvalsh if hermitian else svdvals)(input.detach())
    return _compute_rank_mask(input, values, *((atol, rtol) if tol is None else (tol, 0))).sum(-1)


@disable_tf32
def _pinv_backward(grad: Tensor, A: Tensor, result: Tensor) -> Tensor:
    """Compute the gradient, assuming a constant rank. No intermediate product is larger than `A`."""
    if A.shape[-2] < A.shape[-1]:
        return _pinv_backward(grad.mH, A.mH, result.mH).mH
    left_term, right_term = grad.mH @ (result @ result.mH), result @ grad.mH
    return left_term - A @ (result @ left_term) + result.mH @ (right_term - right_term @ (result @ A) - right_term.mH)


_PINV = Derivative("linalg_pinv", "A", A=_pinv_backward)


@linalg_op
def pinv(
    input: Tensor, rcond: Tolerance = None, hermitian: bool = False, *, atol: Tolerance = None, rtol: Tolerance = None
) -> Tensor:
    """Return the Moore-Penrose pseudoinverse of each matrix.

    `atol`, `rtol` and `hermitian` select the nonzero singular values as in `matrix_rank`. `rcond` is the legacy name
    of `rtol`.
    """
    _check_tolerance_arguments(rcond, atol, rtol)
    check_matrices(input)
    if hermitian:
        S, U = eigh(input.detach())
        V = U
    else:
        U, S, Vh = svd(input.detach(), False)
        V = Vh.mH
    if S.numel():
        rank_mask = _compute_rank_mask(input, S, atol, rtol if rcond is None else rcond)
        V = V * S.reciprocal().where(rank_mask, 0).unsqueeze(-2)
    return _PINV.record(matmul_full_precision(V, U.mH), input)


@disable_tf32
def _lstsq_matrix_backward(grad: Tensor, A: Tensor, B: Tensor, result: Tensor, rcond: float) -> Tensor:
    pseudoinverse = pinv(A, rcond)
    grad_B = pseudoinverse.mH @ grad
    return (
        (B - A @ result) @ (pseudoinverse @ grad_B).mH
        + (pseudoinverse.mH @ result) @ (grad - A.mH @ grad_B).mH
        - grad_B @ result.mH
    )


_LSTSQ = Derivative(
    "linalg_lstsq",
    "A B rcond",
    A=_lstsq_matrix_backward,
    B=lambda grad, A, rcond: matmul_full_precision(pinv(A, rcond).mH, grad),
)


def _compute_residuals(A: Tensor, X: Tensor, B: Tensor) -> Tensor:
    differences = matmul_full_precision(A, X) - B
    return (differences * differences.conj()).real.sum(-2)


@disable_tf32
def _solve_full_rank(A: Tensor, B: Tensor) -> Tensor | None:
    """Solve by a QR decomposition, or return None if a column (of a wide `A`, a row) depends on the earlier ones."""
    is_wide = A.shape[-2] < A.shape[-1]
    Q, R = qr(A.mH if is_wide else A)
    tolerance = 4 * _get_epsilon(A.dtype) * math.sqrt(max(A.shape[-2:]))
    if not A.numel() or is_violated(get_diagonal(R).abs() > tolerance * R.abs().amax(-2)):
        return None
    return Q @ solve_triangular(R.mH, B, upper=False) if is_wide else solve_triangular(R, Q.mH @ B, upper=True)


@disable_tf32
def _solve_any_rank(A: Tensor, B: Tensor, rcond: float, needs_values: bool) -> tuple[Tensor, Tensor, Tensor]:
    """Return the solution, the rank and the singular values, which may be empty unless `needs_values` is True."""
    routines = select_routines(A)
    if A.is_cpu and A.numel() and B.numel():  # for a full rank, a QR decomposition gives the same solution sooner
        X, is_well_conditioned = routines.solve_full_rank(A, B, float(rcond))
        rank = A.new_full(A.shape[:-2], min(A.shape[-2:]), dtype=int)
        if is_well_conditioned and not needs_values:
            return X, rank, A.new_empty(0, dtype=A.dtype.to_real())
        S = routines.compute_svd(A, False, False, None)
        if is_well_conditioned or ((S[..., -1] > rcond * S[..., 0]).all() and X.isfinite().all()):
            return X, rank, S
    U, S, Vh = routines.compute_svd(A, False, True, None)
    rank_mask = S.gt(rcond * S[..., :1])
    coefficients = (U.mH @ B.detach() / S.unsqueeze(-1)).where(rank_mask.unsqueeze(-1), 0)
    return Vh.mH @ coefficients, rank_mask.sum(-1), S


@register_namespace_op("linalg", autocast={"cpu": "float32"})
def lstsq(input: Tensor, b: Tensor, rcond: float | None = None, *, driver: str | None = None) -> Any:
    """Return the minimum-norm X that minimizes the norm of `input @ X - b`.

    Singular values below `rcond` times the largest count as zero. `driver` selects the other fields that are filled:
    the rank for "gelsy" (the default on the CPU), the residuals for "gels" (the default on a GPU), and all for "gelsd"
    and "gelss". On a GPU, "gels" uses a QR decomposition and ignores `rcond`, unless a matrix is rank-deficient.
    """
    driver = ("gels" if input.is_cuda else "gelsy") if driver is None else str.lower(driver)
    if driver not in ("gels", "gelsy", "gelsd", "gelss"):
        raise RuntimeError(f"driver must be 'gels', 'gelsy', 'gelsd' or 'gelss', but got {driver!r}")
    select_routines(input)
    check_same_dtype_and_device(input, b)
    B = b.unsqueeze(-1) if is_vector_rhs(input, b) else b
    if B.ndim != input.ndim or B.shape[-2] != input.shape[-2]:
        raise RuntimeError(
            f"input and b must have shapes that fit AX = B, but got {list(input.shape)} and {list(b.shape)}"
        )
    batch_shape, (row_count, column_count) = broadcast_sizes([input.shape[:-2], B.shape[:-2]]), input.shape[-2:]
    A, B, has_vector_rhs = input.expand(*batch_shape, -1, -1), B.expand(*batch_shape, -1, -1), B is not b
    rcond = _get_default_rtol(A) if rcond is None else rcond if rcond >= 0 else _get_epsilon(A.dtype)
    if driver == "gels" and A.is_cuda and (X := _solve_full_rank(A.detach(), B.detach())) is not None:
        rank, S, rcond = A.new_empty(0, dtype=int), A.new_empty(0, dtype=A.dtype.to_real()), 0
    else:
        X, rank, S = _solve_any_rank(A, B, rcond, driver in ("gelsd", "gelss"))
    X = _LSTSQ.record(X, A, B, rcond)
    has_residuals = (
        driver != "gelsy" and row_count > column_count and (driver == "gels" or not is_violated(rank == column_count))
    )
    return return_types.linalg_lstsq(
        X.squeeze(-1) if has_vector_rhs else X,
        _compute_residuals(A, X, B) if has_residuals else S.new_empty(0),
        rank.new_empty(0) if driver == "gels" else rank,
        S if driver in ("gelsd", "gelss") else S.new_empty(0),
    )
