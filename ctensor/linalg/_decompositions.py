"""The singular value, eigenvalue and QR decompositions."""

from typing import Any

from ctensor import return_types
from ctensor._core import Tensor
from ctensor._ops.matmul.gemm import disable_tf32
from ctensor._ops.shape.concatenate import cat, stack
from ctensor._runtime.autograd_graph import Derivative
from ctensor._runtime.registry import register_namespace_op
from ctensor.linalg._matrices import get_diagonal, should_record_grad
from ctensor.linalg._routines import select_routines
from ctensor.linalg._solvers import solve_system, solve_triangular

Gradients = tuple[Tensor | None, ...]  # None for an unused factor


def _divide_by_gaps(matrices: Tensor, values: Tensor) -> Tensor:
    """Divide element (i, j) by `values[j] - values[i]`, and set the diagonal to zero."""
    diagonal_mask = values.new_ones(values.shape[-1], dtype=bool).diag_embed()
    return matrices.masked_fill(diagonal_mask, 0) / (values.unsqueeze(-2) - values.unsqueeze(-1)).masked_fill(
        diagonal_mask, 1
    )


def _check_phase(*projections: Tensor) -> None:
    """Raise if the loss depends on the phase of complex vectors, which are defined only up to a unit factor."""
    if projections[0].dtype.is_complex and not projections[0].is_meta:
        diagonals = stack([get_diagonal(projection.detach()) for projection in projections])
        if (diagonals.imag.sum(0).abs() > 1e-2 * (1 + diagonals.abs().sum(0))).any():
            raise RuntimeError(
                "the loss depends on the phases of a decomposition's complex vectors, which are arbitrary"
            )


@disable_tf32
def _svd_backward(grads: Gradients, U: Tensor, S: Tensor, Vh: Tensor) -> tuple[Tensor]:
    grad_U, grad_S, grad_Vh = grads
    rank, S_row = S.shape[-1], S.unsqueeze(-2)
    U, Vh = U[..., :rank], Vh[..., :rank, :]
    grad_S = S.new_zeros(S.shape) if grad_S is None else grad_S
    if grad_U is None and grad_Vh is None:
        return ((U * grad_S.unsqueeze(-2)) @ Vh,)
    grad_U = U.new_zeros(U.shape) if grad_U is None else grad_U[..., :rank]
    grad_Vh = Vh.new_zeros(Vh.shape) if grad_Vh is None else grad_Vh[..., :rank, :]
    U_projection, V_projection = U.mH @ grad_U, Vh @ grad_Vh.mH
    _check_phase(U_projection, V_projection)
    inner_grad = (
        _divide_by_gaps((U_projection - U_projection.mH) * S_row + S_row.mT * (V_projection - V_projection.mH), S * S)
        + grad_S.diag_embed()
    )
    if U.dtype.is_complex:
        inner_grad = inner_grad + (1j * get_diagonal(U_projection).imag / S).diag_embed()
    grad = U @ inner_grad @ Vh
    if U.shape[-2] > rank:
        grad = grad + ((grad_U - U @ U_projection) / S_row) @ Vh
    if Vh.shape[-1] > rank:
        grad = grad + (U / S_row) @ (grad_Vh - V_projection.mH @ Vh)
    return (grad,)


_SVD = Derivative("linalg_svd", "A", backward=_svd_backward, inputs="A", outputs="U S Vh")


def _check_driver(A: Tensor, driver: str | None) -> None:
    if driver is not None and A.is_cpu:
        raise RuntimeError(f"driver must be None on the CPU, since it names a cuSOLVER routine, but got {driver!r}")
    if driver not in (None, "gesvd", "gesvdj", "gesvda"):
        raise RuntimeError(f"driver must be None, 'gesvd', 'gesvdj' or 'gesvda', but got {driver!r}")


@register_namespace_op("linalg", autocast={"cpu": "float32"})
def svd(A: Tensor, full_matrices: bool = True, *, driver: str | None = None) -> Any:
    """Compute the singular value decomposition `A = U @ diag(S) @ Vh`, with `S` in descending order.

    With `full_matrices`, `U` and `Vh` are square; otherwise they have `min(m, n)` columns and rows. On a GPU, the
    `driver` "gesvd" selects the QR iteration, which is slower and more accurate than the default Jacobi method.
    """
    _check_driver(A, driver)
    return return_types.linalg_svd(*_SVD.record(select_routines(A).compute_svd(A, full_matrices, True, driver), A))


@register_namespace_op("linalg", autocast={"cpu": "float32"})
def svdvals(A: Tensor, *, driver: str | None = None) -> Tensor:
    """Return the singular values of `A`, in descending order."""
    _check_driver(A, driver)
    if should_record_grad(A):
        return svd(A, False, driver=driver)[1].clone()
    return select_routines(A).compute_svd(A, False, False, driver)


def _is_upper(UPLO: str) -> bool:
    if UPLO not in ("L", "U", "l", "u"):
        raise RuntimeError(f"UPLO must be 'L' or 'U', but got {UPLO!r}")
    return UPLO in "Uu"


@disable_tf32
def _eigh_backward(grads: Gradients, values: Tensor, V: Tensor) -> tuple[Tensor]:
    grad_values, grad_vectors = grads
    grad_values = values.new_zeros(values.shape) if grad_values is None else grad_values
    if grad_vectors is None:
        return ((V * grad_values.unsqueeze(-2)) @ V.mH,)
    _check_phase(projection := V.mH @ grad_vectors)
    return (V @ (_divide_by_gaps((projection - projection.mH) / 2, values) + grad_values.diag_embed()) @ V.mH,)


_EIGH = Derivative("linalg_eigh", "input", backward=_eigh_backward, inputs="input", outputs="values V")


@register_namespace_op("linalg", autocast={"cpu": "float32"})
def eigh(input: Tensor, UPLO: str = "L") -> Any:
    """Return the eigenvalues, in ascending order, and the eigenvectors of Hermitian matrices.

    The eigenvectors are columns. `UPLO` selects the triangle that is read: "L" for lower, or "U" for upper.
    """
    factors = select_routines(input, True).compute_eigh(input, _is_upper(UPLO), True)
    return return_types.linalg_eigh(*_EIGH.record(factors, input))


@register_namespace_op("linalg", autocast={"cpu": "float32"})
def eigvalsh(input: Tensor, UPLO: str = "L") -> Tensor:
    """Return the eigenvalues of Hermitian matrices in ascending order, reading only the triangle `UPLO`."""
    if should_record_grad(input):
        return eigh(input, UPLO)[0].clone()
    return select_routines(input, True).compute_eigh(input, _is_upper(UPLO), False)


@disable_tf32
def _eig_backward(grads: Gradients, values: Tensor, V: Tensor, is_complex: bool) -> tuple[Tensor]:
    grad_values, grad_vectors = grads
    inner_grad = V.new_zeros(V.shape) if grad_values is None else grad_values.diag_embed()
    if grad_vectors is not None:
        _check_phase(projection := V.mH @ grad_vectors)
        normalization_term = V.mH @ (V * get_diagonal(projection).real.unsqueeze(-2))  # eigenvectors have unit norm
        inner_grad = inner_grad + _divide_by_gaps(projection - normalization_term, values.conj())
    grad = solve_system(V.mH, inner_grad @ V.mH, True, V.is_cpu)[0]
    return (grad if is_complex else grad.real,)


_EIG = Derivative("linalg_eig", "input is_complex", backward=_eig_backward, inputs="input", outputs="values V")


@register_namespace_op("linalg", autocast={"cpu": "float32"})
def eig(input: Tensor) -> Any:
    """Return the eigenvalues and the eigenvectors of square matrices.

    Both are complex and in no particular order. The eigenvectors are columns.
    """
    factors = select_routines(input, True).compute_eig(input, True)
    return return_types.linalg_eig(*_EIG.record(factors, input, input.dtype.is_complex))


@register_namespace_op("linalg", autocast={"cpu": "float32"})
def eigvals(input: Tensor) -> Tensor:
    """Return the complex eigenvalues of square matrices, in no particular order."""
    if should_record_grad(input):
        return eig(input)[0].clone()
    return select_routines(input, True).compute_eig(input, False)


def _compute_qr_grad(Q: Tensor, R: Tensor, grad_Q: Tensor, grad_R: Tensor) -> Tensor:
    if (size := R.shape[-2]) < R.shape[-1]:  # for a wide A, R[..., size:] equals Q.mH @ A[..., size:]
        grad_Q = grad_Q + Q @ (R[..., size:] @ grad_R[..., size:].mH)
        return cat([_compute_qr_grad(Q, R[..., :size], grad_Q, grad_R[..., :size]), Q @ grad_R[..., size:]], -1)
    upper_part = (grad_R @ R.mH - Q.mH @ grad_Q).triu()
    hermitian_term = upper_part + upper_part.mH - get_diagonal(upper_part).real.diag_embed()
    return solve_triangular(R.mH, grad_Q + Q @ hermitian_term, upper=False, left=False)


@disable_tf32
def _qr_backward(grads: Gradients, Q: Tensor, R: Tensor) -> tuple[Tensor]:
    if R.shape[-2] > R.shape[-1]:
        raise RuntimeError("the complete QR decomposition of a tall matrix has no derivative; use mode='reduced'")
    grad_Q, grad_R = (
        factor.new_zeros(factor.shape) if grad is None else grad for factor, grad in zip((Q, R), grads, strict=True)
    )
    return (_compute_qr_grad(Q, R, grad_Q, grad_R),)


_QR = Derivative("linalg_qr", "A", backward=_qr_backward, inputs="A", outputs="Q R")


@register_namespace_op("linalg", autocast={"cpu": "float32"})
def qr(A: Tensor, mode: str = "reduced") -> Any:
    """Compute the decomposition `A = Q @ R`, where `Q` has orthonormal columns and `R` is upper triangular.

    `mode` is "reduced" for `min(m, n)` columns in `Q`, "complete" for a square `Q`, or "r" for an empty `Q`.
    """
    if mode not in ("reduced", "complete", "r"):
        raise RuntimeError(f"mode must be 'reduced', 'complete' or 'r', but got {mode!r}")
    if mode != "r":
        return return_types.linalg_qr(*_QR.record(select_routines(A).compute_qr(A, mode), A))
    R = qr(A)[1] if should_record_grad(A) else select_routines(A).compute_qr(A, mode)
    return return_types.linalg_qr(R.new_empty(0), R)
