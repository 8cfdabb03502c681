"""Matrix inverses, linear systems and the Cholesky decomposition."""

from typing import Any

from ctensor._core import Tensor
from ctensor._ops.matmul.gemm import disable_tf32
from ctensor._runtime.autograd_graph import Derivative, is_grad_enabled
from ctensor._runtime.registry import register_namespace_op
from ctensor._shape import broadcast_sizes
from ctensor.linalg._matrices import (
    check_matrices,
    check_same_dtype_and_device,
    linalg_op,
    make_identity_like,
)
from ctensor.linalg._routines import get_routines, select_routines

INV = Derivative("linalg_inv", "A", A=disable_tf32(lambda grad, result: -(result.mH @ grad @ result.mH)))


@register_namespace_op("linalg", autocast={"cpu": "float32"})
def inv(A: Tensor) -> Tensor:
    """Return the inverse of each square matrix. Raise LinAlgError if one is singular."""
    return INV.record(select_routines(A, True).invert(A, True)[0], A)


def invert_transposes(A: Tensor, singular_mask: Tensor, fill_value: float) -> Tensor:
    """Return the inverses of `A.mT`, filled with `fill_value` for the matrices where `singular_mask` is True.

    A determinant also comes from the transpose's factors, so a mask that was derived from it covers every zero pivot.
    """
    A, needs_mask = A.mT, not A.is_cpu or singular_mask.any()
    if needs_mask:
        A = make_identity_like(A).where(singular_mask[..., None, None], A)
    inverses = INV.record(get_routines(A).invert(A, False)[0], A)
    return inverses.masked_fill(singular_mask[..., None, None], fill_value) if needs_mask else inverses


def _solve_rhs_backward(grad: Tensor, A: Tensor, factors: Any) -> Tensor:
    if factors is None or is_grad_enabled():
        return _solve_matrices(A.mH, grad, False)[0]
    return get_routines(A).solve_adjoint(factors, grad)


@disable_tf32
def _solve_backward(grad: Tensor, A: Tensor, factors: Any, result: Tensor) -> tuple[Tensor, Tensor]:
    grad_B = _solve_rhs_backward(grad, A, factors)
    return -(grad_B @ result.mH), grad_B


# The gradients of A and B share one linear solve, and only that of A needs the result.
_SOLVE = Derivative("linalg_solve", "A B factors", backward=_solve_backward, inputs="A B")
_SOLVE_RHS = Derivative("linalg_solve", "A B factors", B=_solve_rhs_backward)


def _solve_matrices(A: Tensor, B: Tensor, check_errors: bool) -> tuple[Tensor, Tensor | None]:
    X, info, factors = get_routines(A).solve(A, B, check_errors)
    if A.requires_grad or B.requires_grad:
        X = (_SOLVE if A.requires_grad else _SOLVE_RHS).record(X, A, B, factors)
    return X, info


def check_system(A: Tensor, B: Tensor, left: bool) -> None:
    select_routines(A, True)
    check_matrices(B)
    check_same_dtype_and_device(A, B)
    if A.size(-1) != B.size(-2 if left else -1):
        raise RuntimeError(
            f"A and B must have shapes that fit {'AX' if left else 'XA'} = B, "
            f"but got {list(A.shape)} and {list(B.shape)}"
        )
    if A.ndim > 2 and B.ndim > 2:
        broadcast_sizes([A.shape[:-2], B.shape[:-2]])


def is_vector_rhs(A: Tensor, B: Tensor) -> bool:
    """Return whether the right-hand side `B` is one vector, or one vector for each matrix of `A`."""
    return B.ndim == 1 or (B.ndim == A.ndim - 1 and B.shape == A.shape[:-1])


def solve_system(A: Tensor, B: Tensor, left: bool, check_errors: bool) -> tuple[Tensor, Tensor | None]:
    """Return the solution and the status of each matrix, which is None if all are known to be nonsingular."""
    if is_vector_rhs(A, B):
        check_system(A, columns := B.unsqueeze(-1), left)
        X, info = _solve_matrices(A, columns, check_errors)
        return X.squeeze(-1), info
    check_system(A, B, left)
    if left:
        return _solve_matrices(A, B, check_errors)
    X, info = _solve_matrices(A.mT, B.mT, check_errors)
    return X.mT.contiguous(), info


@register_namespace_op("linalg", autocast={"cpu": "float32"})
def solve(A: Tensor, B: Tensor, *, left: bool = True) -> Tensor:
    """Solve `A @ X = B` for X, or `X @ A = B` if `left` is False.

    `B` holds matrices, or one vector for each matrix of `A`.

    Example:
        >>> A = ctensor.tensor([[2.0, 0.0], [0.0, 4.0]])
        >>> ctensor.linalg.solve(A, ctensor.tensor([2.0, 8.0]))
        tensor([1., 2.])
    """
    return solve_system(A, B, left, True)[0]


def _solve_triangular_rhs_backward(grad: Tensor, A: Tensor, upper: bool, unit_diagonal: bool) -> Tensor:
    return _solve_triangular_left(A.mH, grad, not upper, unit_diagonal, False)


@disable_tf32
def _solve_triangular_matrix_backward(
    grad: Tensor, A: Tensor, upper: bool, unit_diagonal: bool, result: Tensor
) -> Tensor:
    grad_A = -(_solve_triangular_rhs_backward(grad, A, upper, unit_diagonal) @ result.mH)
    return grad_A.triu(unit_diagonal) if upper else grad_A.tril(-unit_diagonal)


_TRIANGULAR = Derivative(
    "linalg_solve_triangular",
    "A B upper unit_diagonal",
    A=_solve_triangular_matrix_backward,
    B=_solve_triangular_rhs_backward,
)


def _solve_triangular_left(A: Tensor, B: Tensor, upper: bool, unit_diagonal: bool, check_errors: bool) -> Tensor:
    X = get_routines(A).solve_triangular(A, B, upper, unit_diagonal, check_errors)
    return _TRIANGULAR.record(X, A, B, upper, unit_diagonal)


@linalg_op
def solve_triangular(
    input: Tensor, B: Tensor, *, upper: bool, left: bool = True, unitriangular: bool = False
) -> Tensor:
    """Solve `input @ X = B` for X, or `X @ input = B` if `left` is False, where `input` is triangular.

    Only the triangle that `upper` selects is read. With `unitriangular`, the diagonal is taken to be ones. A zero
    on the diagonal raises LinAlgError on the CPU. On a GPU, where that check would wait, it gives infinities or NaN.
    """
    check_system(input, B, left)
    upper, unitriangular = bool(upper), bool(unitriangular)
    if left:
        return _solve_triangular_left(input, B, upper, unitriangular, True)
    return _solve_triangular_left(input.mT, B.mT, not upper, unitriangular, True).mT


@disable_tf32
def _cholesky_backward(grad: Tensor, result: Tensor, upper: bool) -> Tensor:
    L, grad = (result.mH, grad.mH) if upper else (result, grad)
    lower_half = (L.mH @ grad).tril() / 2
    partial_solution = solve_triangular(L.mH, lower_half + lower_half.tril(-1).mH, upper=True)
    return solve_triangular(L, partial_solution, upper=False, left=False)


CHOLESKY = Derivative("linalg_cholesky", "input upper", input=_cholesky_backward)


@register_namespace_op("linalg", autocast={"cpu": "float32"})
def cholesky(input: Tensor, *, upper: bool = False) -> Tensor:
    """Return the lower triangular L such that `L @ L.mH` is the positive definite `input`, or `L.mH` if `upper`."""
    return CHOLESKY.record(select_routines(input, True).factor_cholesky(input, upper, True)[0], input, upper)
