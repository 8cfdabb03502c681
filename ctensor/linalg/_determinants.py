"""Determinants, with derivatives that hold for singular matrices too."""

import math
from typing import Any

from ctensor import return_types
from ctensor._core import Tensor
from ctensor._ops.matmul.gemm import disable_tf32
from ctensor._ops.shape.concatenate import cat
from ctensor._ops.validation import is_captured
from ctensor._runtime.autograd_graph import Derivative
from ctensor._type_info import finfo
from ctensor.linalg._decompositions import svd
from ctensor.linalg._lu import lu_solve
from ctensor.linalg._matrices import get_diagonal, linalg_op, make_identity_like
from ctensor.linalg._routines import select_routines
from ctensor.linalg._solvers import invert_transposes


def _compute_exclusive_products(values: Tensor) -> Tensor:
    """Return for each element the product of all others along the last dimension, without division."""
    ones = values.new_ones(*values.shape[:-1], 1)
    prefix_products, suffix_products = (
        cat([ones, factors], -1).cumprod(-1)[..., :-1] for factors in (values, values.flip(-1))
    )
    return prefix_products * suffix_products.flip(-1)


@disable_tf32
def _transform_cofactors(U: Tensor, cofactors: Tensor, Vh: Tensor) -> Tensor:
    """Return the cofactors of `U @ X @ Vh`, given the `cofactors` of X."""
    return (det(U) * det(Vh))[..., None, None] * (U.conj() @ cofactors.to(U.dtype) @ Vh.conj())


@disable_tf32
def _cofactors_backward(grad: Tensor, A: Tensor) -> Tensor:
    """Differentiate in the basis of the singular vectors, where each term omits two of the singular values."""
    U, S, Vh = svd(A)
    pair_products = _compute_exclusive_products(S.unsqueeze(-2).masked_fill(make_identity_like(S).bool(), 1))
    pair_products, projected_grad = pair_products.masked_fill(make_identity_like(S).bool(), 0), U.mH @ grad @ Vh.mH
    return _transform_cofactors(
        U,
        (pair_products * get_diagonal(projected_grad).unsqueeze(-2)).sum(-1).diag_embed()
        - pair_products * projected_grad.mT,
        Vh,
    )


_COFACTORS = Derivative("cofactors", "A", True, A=_cofactors_backward)


def _compute_cofactors(A: Tensor, determinants: Tensor) -> Tensor:
    limits = finfo(A.dtype)
    singular_mask = determinants.abs() < limits.tiny / limits.eps
    cofactors = invert_transposes(A, singular_mask, 0) * determinants[..., None, None]
    if A.numel() and not A.is_meta and singular_mask.any():
        U, S, Vh = svd(A[singular_mask])
        cofactors[singular_mask] = _transform_cofactors(U, _compute_exclusive_products(S).diag_embed(), Vh)
    return cofactors


def _compute_perturbed_cofactors(A: Tensor) -> Tensor:
    """Return the cofactors without a read to the host, by replacing each zero pivot with a rounding error."""
    limits, (LU, pivots, _) = finfo(A.dtype), select_routines(A, True).factor_lu(A, True)
    diagonal, perturbations = get_diagonal(LU), (A.abs().amax((-2, -1)) * limits.eps).clamp(min=limits.tiny)
    diagonal += (diagonal == 0) * perturbations.unsqueeze(-1)
    swap_counts = (pivots != pivots.new_ones(A.shape[-1]).cumsum(0)).sum(-1)
    determinants = diagonal.prod(-1) * (1 - swap_counts % 2 * 2)
    return lu_solve(LU, pivots, make_identity_like(A)).mT * determinants[..., None, None]


def _det_backward(grad: Tensor, A: Tensor, result: Tensor) -> Tensor:
    if A.numel() and is_captured(A):
        cofactors = _compute_perturbed_cofactors(A.detach())
    else:
        cofactors = _compute_cofactors(A.detach(), result.detach())
    return grad[..., None, None] * _COFACTORS.record(cofactors, A)


_DET = Derivative("linalg_det", "A", True, frozen="A", A=_det_backward)


@linalg_op
def det(A: Tensor) -> Tensor:
    """Return the determinant of each square matrix."""
    return _DET.record(select_routines(A, True).compute_det(A), A)


def _slogdet_backward(grads: tuple[Any, Any], A: Tensor, sign: Tensor) -> tuple[Tensor]:
    grad_sign, grad = grads
    if grad is None and not A.dtype.is_complex:  # a real sign is piecewise constant
        return (A.new_zeros(A.shape),)
    if grad is None:
        grad = sign.new_zeros(sign.shape, dtype=sign.dtype.to_real())
    if grad_sign is not None and A.dtype.is_complex:
        grad = grad + 1j * (grad_sign * sign.conj()).imag
    return (grad[..., None, None] * invert_transposes(A, sign == 0, math.nan).conj_physical(),)


_SLOGDET = Derivative(
    "linalg_slogdet", "A", backward=_slogdet_backward, inputs="A", outputs="sign logarithm", frozen="A"
)


@linalg_op
def slogdet(A: Tensor) -> Any:
    """Return the sign and the logarithm of the absolute value of each determinant, without overflow."""
    return return_types.linalg_slogdet(*_SLOGDET.record(select_routines(A, True).compute_slogdet(A), A))
