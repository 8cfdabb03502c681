"""The routines that `_routines` lists, on a GPU or the meta device.

The libraries overwrite column-major matrices, so a buffer named `*_T` is the contiguous transpose of the matrix that
they see. Only `check_errors` and the iterative decompositions read to the host.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from ctensor._core import Tensor
from ctensor._layout import contiguous_format
from ctensor._ops.creation.ranges import arange
from ctensor._ops.validation import is_violated
from ctensor._shape import broadcast_sizes
from ctensor._type_info import finfo
from ctensor.linalg._launch import launch_routine
from ctensor.linalg._matrices import (
    LinAlgError,
    check_finite,
    find_first_failure,
    get_diagonal,
    make_identities,
    make_identity_like,
    merge_right_sides,
    raise_not_positive_definite,
    raise_singular,
    split_right_sides,
)

_MAX_JACOBI_SIZE = 32  # of a matrix in cuSOLVER's batched Jacobi routines


def _count_matrices(A: Tensor) -> int:
    return A.shape[:-2].numel()


def _should_batch(A: Tensor) -> bool:
    """Return whether a batched routine, which gives a matrix about one thread block, beats a call for each matrix."""
    count = _count_matrices(A)
    return count > 1 and max(A.shape[-2:]) <= 16 * count and min(A.shape[-2:]) <= 512


def _launch(name: str, outputs: list[Any], inputs: list[Tensor] | None = None, **options: Any) -> None:
    launch_routine(name, _count_matrices(outputs[0]), outputs, inputs or [], **options)


def _copy(A: Tensor) -> Tensor:
    return A.detach().clone(memory_format=contiguous_format)


def _make_info(A: Tensor) -> Tensor:
    return A.new_zeros(A.shape[:-2], dtype=np.int32)


def _make_unswapped_pivots(A: Tensor) -> Tensor:
    return arange(1, min(A.shape[-2:]) + 1, dtype=np.int32, device=A.device)


# ---- LU and linear systems


def _run_getrf(A: Tensor, pivot: bool = True) -> tuple[Tensor, Any, Tensor]:
    """Return the transposed packed factors, the pivots (None without `pivot`) and `info`."""
    (row_count, column_count), LU_T, info = A.shape[-2:], _copy(A.mT), _make_info(A)
    pivots = A.new_empty(*A.shape[:-2], min(row_count, column_count), dtype=np.int32) if pivot else None
    if row_count == column_count and _should_batch(A):
        _launch("getrf_batched", [LU_T, pivots, info], n=row_count)
    else:
        _launch("getrf", [LU_T, pivots, info], m=row_count, n=column_count)
    return LU_T, pivots, info


def _run_getrs(LU_T: Tensor, pivots: Tensor, B: Tensor, adjoint: bool) -> Tensor:
    batch_shape, size = broadcast_sizes([LU_T.shape[:-2], B.shape[:-2]]), B.shape[-2]
    X_T = _copy(B.mT.expand(*batch_shape, -1, -1))
    if _count_matrices(LU_T) == 1:  # column-major right-hand sides form one matrix
        launch_routine("getrs", 1, [X_T], [LU_T, pivots], n=size, rhs_count=X_T.shape[:-1].numel(), adjoint=adjoint)
    else:
        inputs = [LU_T.expand(*batch_shape, -1, -1), pivots.expand(*batch_shape, -1)]
        name = "getrs_batched" if _should_batch(X_T) else "getrs"
        _launch(name, [X_T], inputs, n=size, rhs_count=B.shape[-1], adjoint=adjoint)
    return _copy(X_T.mT)


def factor_lu(A: Tensor, pivot: bool) -> tuple[Tensor, Tensor, Tensor]:
    LU_T, pivots, info = _run_getrf(A, pivot)
    if not pivot:  # cuSOLVER then divides by a zero pivot, where LAPACK skips the column
        LU_T.masked_fill_(LU_T.isnan() & (info != 0)[..., None, None], 0)
        pivots = _copy(_make_unswapped_pivots(A).expand(*A.shape[:-2], -1))
    return _copy(LU_T.mT), pivots, info


def compute_row_order(pivots: Tensor, row_count: int) -> Tensor:
    order = pivots.new_empty(*pivots.shape[:-1], row_count, dtype=int)
    options = {"row_count": row_count, "pivot_count": pivots.shape[-1]}
    launch_routine("compute_row_order", pivots.shape[:-1].numel(), [order], [pivots], **options)
    return order


def solve(A: Tensor, B: Tensor, check_errors: bool, name: str = "solve") -> tuple[Tensor, Tensor, Any]:
    LU_T, pivots, info = _run_getrf(A)
    X = _run_getrs(LU_T, pivots, B, False)
    if not check_errors:
        X.masked_fill_((info != 0)[..., None, None], math.nan)
    elif not info.is_meta and (info.any() if info.ndim else info):
        raise_singular(name, info)
    return X, info, (LU_T, pivots)


def solve_adjoint(factors: tuple[Tensor, Tensor], B: Tensor) -> Tensor:
    """Solve `A.mH @ X = B`, given the factors that `solve` returned for A."""
    return _run_getrs(*factors, B, True)


def invert(A: Tensor, check_errors: bool) -> tuple[Tensor, Tensor]:
    return solve(A, make_identity_like(A), check_errors, "inv")[:2]


def solve_triangular(A: Tensor, B: Tensor, upper: bool, unitriangular: bool, check_errors: bool) -> Tensor:
    """Ignore `check_errors`, which would wait for the device."""
    batch_shape, size = broadcast_sizes([A.shape[:-2], B.shape[:-2]]), A.shape[-1]
    A, B = A.detach(), B.detach().expand(*batch_shape, -1, -1)
    if _count_matrices(A) == 1 and _count_matrices(B) > 1:  # one system, with the columns of the whole batch
        X = solve_triangular(A.reshape(size, size), merge_right_sides(B), upper, unitriangular, False)
        return split_right_sides(X, B)
    A, X = A.expand(*batch_shape, -1, -1), _copy(B)
    is_column_major = A.mT.is_contiguous()
    options = {"upper": upper, "unitriangular": unitriangular, "is_column_major": is_column_major}
    name = "trsm_batched" if _should_batch(X) else "trsm"
    _launch(name, [X], [A.mT if is_column_major else A], n=size, rhs_count=X.shape[-1], **options)
    return X


def _compute_diagonal_and_parity(A: Tensor) -> tuple[Tensor, Tensor]:
    """Return the diagonal of U, and the determinant of the row permutation, for the factors of `A.mT`."""
    LU_T, pivots, _ = _run_getrf(A.detach().mT)
    return get_diagonal(LU_T), 1 - (pivots != _make_unswapped_pivots(A)).sum(-1) % 2 * 2


def compute_det(A: Tensor) -> Tensor:
    diagonal, parity = _compute_diagonal_and_parity(A)
    return diagonal.prod(-1).mul_(parity)


def compute_slogdet(A: Tensor) -> tuple[Tensor, Tensor]:
    diagonal, parity = _compute_diagonal_and_parity(A)
    return diagonal.sgn().prod(-1).mul_(parity), diagonal.abs().log().sum(-1)


# ---- Symmetric factorizations


def factor_cholesky(A: Tensor, upper: bool, check_errors: bool) -> tuple[Tensor, Tensor]:
    L_T, info = _copy(A if upper else A.mT), _make_info(A)  # the factor of A.conj() is the upper one, transposed
    _launch("potrf_batched" if _should_batch(A) else "potrf", [L_T, info], n=A.shape[-1])
    info = info.where(info != 0, find_first_failure(get_diagonal(L_T).isnan()))  # cuSOLVER may not report NaN
    if check_errors and is_violated(info == 0):
        raise_not_positive_definite(info)
    return L_T.triu() if upper else L_T.mT.tril(), info


def factor_symmetric(A: Tensor) -> tuple[Tensor, Tensor]:
    """Return the packed LDL factors and the pivots of symmetric matrices."""
    LD_T, pivots = _copy(A.mT), A.new_empty(A.shape[:-1], dtype=np.int32)
    _launch("sytrf", [LD_T, pivots], n=A.shape[-1])
    return LD_T.mT.tril(), pivots


# ---- QR


def _run_geqrf(A: Tensor) -> tuple[Tensor, Tensor]:
    """Return the transposed packed factors, and the scales of the reflections."""
    packed_T, scales = _copy(A.mT), A.new_zeros(*A.shape[:-2], min(A.shape[-2:]))
    _launch("geqrf_batched" if _should_batch(A) else "geqrf", [packed_T, scales], m=A.shape[-2], n=A.shape[-1])
    return packed_T, scales


def _apply_reflections(packed_T: Tensor, scales: Tensor, X_T: Tensor) -> None:
    """Overwrite X with `Q @ X`."""
    if reflection_count := scales.shape[-1]:
        options = {"row_count": X_T.shape[-1], "column_count": X_T.shape[-2], "reflection_count": reflection_count}
        _launch("apply_reflections", [X_T], [packed_T, scales], **options)


def factor_qr(A: Tensor) -> tuple[Tensor, Tensor]:
    packed_T, scales = _run_geqrf(A)
    return _copy(packed_T.mT), scales


def compute_qr(A: Tensor, mode: str) -> Any:
    packed_T, scales = _run_geqrf(A)
    row_count, rank = A.shape[-2], scales.shape[-1]
    inner_size = row_count if mode == "complete" else rank
    R = packed_T.mT[..., :inner_size, :].triu()
    if mode == "r":
        return R
    Q_T = make_identities(A, inner_size, row_count)
    if _should_batch(A) or not rank:  # cuSOLVER's orgqr has no batched form, and does nothing without reflections
        _apply_reflections(packed_T, scales, Q_T)
    else:
        Q_T[..., :rank, :] = packed_T[..., :rank, :]
        _launch("orgqr", [Q_T], [scales], m=row_count, n=inner_size, k=rank)
    return _copy(Q_T.mT), R


# ---- Iterative decompositions


def _normalize(A: Tensor) -> tuple[Tensor, Tensor]:
    """Divide each matrix by a power of two near its largest element, since the Jacobi routines sum squares.

    Return the quotients and the divisors, which have a last dimension of size 1.
    """
    magnitudes = A.abs().amax((-2, -1)).unsqueeze(-1)
    check_finite(magnitudes)
    tiny = finfo(A.dtype).tiny
    divisors = magnitudes.clamp(tiny, 1 / tiny).log2().floor().exp2()
    return A / divisors.unsqueeze(-1), divisors


def _run_until_converged(run: Callable[[Tensor, str], list[Tensor]], A: Tensor, name: str, fallback: str) -> Any:
    """Return all but the last of `run(A, name)`, which is `info`. Matrices that fail are repeated with `fallback`."""
    *results, info = run(A, name)
    if is_violated(info == 0):
        if name == fallback:
            raise LinAlgError(f"cuSOLVER's {name} did not converge")
        failure_mask = info != 0
        replacements = _run_until_converged(run, A[failure_mask], fallback, fallback)
        for result, replacement in zip(results, replacements, strict=True):
            result[failure_mask] = replacement
    return results


def _decompose_wide(A: Tensor, full_matrices: bool, has_vectors: bool, use_jacobi: bool) -> list[Tensor]:
    """Return [S, U, Vh], or [S], of matrices that are not tall. The library sees their transposes, as gesvd needs."""
    rank, size = A.shape[-2:]
    if use_jacobi and rank <= _MAX_JACOBI_SIZE < size and _should_batch(A):  # reduce to squares that can be batched
        packed_T, scales = _run_geqrf(A.mT)
        results = _decompose_wide(packed_T[..., :rank].tril(), False, has_vectors, True)
        if has_vectors:
            Vh = make_identities(A, size if full_matrices else rank, size)
            Vh[..., :rank, :rank], results[2] = results[2], Vh
            _apply_reflections(packed_T, scales, Vh)
        return results

    def run(A: Tensor, name: str) -> list[Tensor]:
        batch_shape, info = A.shape[:-2], _make_info(A)
        S, U, Vh = A.new_empty(*batch_shape, rank, dtype=A.dtype.to_real()), None, None
        if has_vectors or name != "gesvd":  # the Jacobi routines use these as workspace
            U = A.new_empty(*batch_shape, rank, rank)
            Vh = A.new_empty(*batch_shape, size if full_matrices or name == "gesvdj_batched" else rank, size)
        _launch(name, [_copy(A), S, Vh, U, info], m=size, n=rank, has_vectors=has_vectors, is_full=full_matrices)
        if U is None or Vh is None or not has_vectors:
            return [S, info]
        return [S, U if name == "gesvd" else U.mH, Vh if full_matrices else Vh[..., :rank, :], info]

    name = "gesvd" if not use_jacobi else "gesvdj_batched" if size <= _MAX_JACOBI_SIZE else "gesvdj"
    return _run_until_converged(run, A, name, "gesvd")


def compute_svd(A: Tensor, full_matrices: bool, has_vectors: bool, driver: str | None) -> Any:
    (row_count, column_count), rank = A.shape[-2:], min(A.shape[-2:])
    if not A.numel():
        S = A.new_empty(*A.shape[:-2], rank, dtype=A.dtype.to_real())
        U = make_identities(A, row_count, row_count if full_matrices and has_vectors else rank)
        Vh = make_identities(A, column_count if full_matrices and has_vectors else rank, column_count)
        return (U, S, Vh) if has_vectors else S
    A, divisors = _normalize(A.detach())
    is_tall = row_count > column_count
    S, *vectors = _decompose_wide(A.mT if is_tall else A, full_matrices, has_vectors, driver != "gesvd")
    if not has_vectors:
        return S.mul_(divisors)
    U, Vh = (vectors[1].mT, vectors[0].mT) if is_tall else vectors
    return _copy(U), S.mul_(divisors), _copy(Vh)


def compute_eigh(A: Tensor, upper: bool, has_vectors: bool) -> Any:
    size, real_dtype = A.shape[-1], A.dtype.to_real()
    if not A.numel():
        values = A.new_empty(A.shape[:-1], dtype=real_dtype)
        return (values, A.new_empty(A.shape)) if has_vectors else values

    def run(lower_T: Tensor, name: str) -> list[Tensor]:
        vectors_T, values, info = _copy(lower_T), A.new_empty(lower_T.shape[:-1], dtype=real_dtype), _make_info(lower_T)
        _launch(name, [vectors_T, values, info], n=size, has_vectors=has_vectors)
        return [values, vectors_T, info]

    lower_T = (A.detach().conj() if upper else A.detach().mT).triu()
    if A.dtype.is_complex:
        get_diagonal(lower_T).imag.zero_()
    lower_T, divisors = _normalize(lower_T)
    name = "syevd" if not _should_batch(A) else "syevj_batched" if size <= _MAX_JACOBI_SIZE else "syev_batched"
    values, vectors_T = _run_until_converged(run, lower_T, name, "syevd")
    return (values.mul_(divisors), _copy(vectors_T.mT)) if has_vectors else values.mul_(divisors)


def compute_eig(A: Tensor, has_vectors: bool) -> Any:
    check_finite(A)
    values, info = A.new_empty(A.shape[:-1], dtype=A.dtype.to_complex()), _make_info(A)
    vectors_T = A.new_empty(A.shape) if has_vectors else None
    _launch("geev", [_copy(A.mT), values, vectors_T, info], n=A.shape[-1])
    if is_violated(info == 0):
        raise LinAlgError("cuSOLVER's geev did not converge")
    if vectors_T is None:
        return values
    if not A.dtype.is_complex:  # a conjugate pair has the real part of its first vector, then the imaginary part
        signs = values.imag.sign().unsqueeze(-1)
        real = vectors_T.roll(1, -2).where(signs < 0, vectors_T)
        vectors_T = real + 1j * signs * vectors_T.roll(-1, -2).where(signs > 0, vectors_T)
    return values, _copy(vectors_T.mT)
