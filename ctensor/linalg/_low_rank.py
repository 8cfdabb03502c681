"""Randomized truncated singular value decompositions, by the subspace iteration of Halko, Martinsson and Tropp."""

from ctensor._core import Tensor
from ctensor._ops.creation.factories import empty
from ctensor.linalg._decompositions import qr, svd
from ctensor.linalg._matrices import check_matrices


def _multiply_difference(A: Tensor, M: Tensor | None, X: Tensor) -> Tensor:
    """Return `(A - M) @ X`, without the difference, which would be dense for a sparse `A`."""
    return A @ X if M is None else A @ X - M @ X


def svd_lowrank(A: Tensor, q: int | None = 6, niter: int | None = 2, M: Tensor | None = None) -> tuple[Tensor, ...]:
    """Return (U, S, V) of rank `q` such that `U @ diag(S) @ V.mH` approximates `A`, or `A - M`.

    It draws from the default generator, and refines the subspace `niter` times. `A` may be sparse.
    """
    check_matrices(A)
    M = None if M is None else M.broadcast_to(A.shape)
    operands, adjoints = (A, M), (A.mT.conj(), None if M is None else M.mH)
    if is_wide := A.shape[-2] < A.shape[-1]:
        operands, adjoints = adjoints, operands
    probes = empty(min(A.shape[-2:]), 6 if q is None else q, dtype=A.dtype, device=A.device).normal_()
    basis = qr(_multiply_difference(*operands, probes)).Q
    for _ in range(2 if niter is None else niter):
        basis = qr(_multiply_difference(*operands, qr(_multiply_difference(*adjoints, basis)).Q)).Q
    U, S, Vh = svd(_multiply_difference(*adjoints, basis).mH, full_matrices=False)
    return (Vh.mH, S, basis @ U) if is_wide else (basis @ U, S, Vh.mH)


def pca_lowrank(A: Tensor, q: int | None = None, center: bool = True, niter: int = 2) -> tuple[Tensor, ...]:
    """Return `svd_lowrank` of `A`, by default after subtracting each column's mean.

    The rows of `A` are samples, and the `q` columns of V, by default up to 6, are the principal directions.
    """
    check_matrices(A)
    max_rank = min(A.shape[-2:])
    if not 0 <= (q := min(6, max_rank) if q is None else q) <= max_rank:
        raise ValueError(f"q must be in [0, {max_rank}], but got {q}")
    if niter < 0:
        raise ValueError(f"niter must be non-negative, but got {niter}")
    if center and A.is_sparse:
        column_sums = A.t() @ empty(A.shape[0], 1, dtype=A.dtype, device=A.device).fill_(1)
        return svd_lowrank(A, q, niter, column_sums.mT / A.shape[0])
    return svd_lowrank(A - A.mean(-2, keepdim=True) if center else A, q, niter)
