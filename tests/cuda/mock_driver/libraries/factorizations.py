"""The arithmetic of the mock cuSOLVER and cuBLAS solvers. A function overwrites its arrays, and returns `info`.

Wherever the libraries leave a result unspecified, it differs from LAPACK's: vectors have other signs and phases, and
destroyed inputs become NaN.
"""

import numpy as np
import scipy.linalg
from scipy.linalg import get_blas_funcs, get_lapack_funcs

# Tests add "jacobi" or "qr" to make the iterations of that kind fail on matrices whose first element is negative.
failing_methods = set()


def _call_lapack(name, A, *args, **kwargs):
    return get_lapack_funcs(name, [A])(A, *args, **kwargs)


def _make_phases(count, dtype):
    """Return unit factors, of which the first is not 1."""
    phases = np.exp(1j * np.arange(1, count + 1)) if dtype.kind == "c" else -((-1.0) ** np.arange(count))
    return phases.astype(dtype)


def _is_failure(method, A):
    """The Jacobi routines test convergence by a sum of squares, which must stay in range."""
    if not np.isfinite(A).all():
        raise ValueError("an iterative routine may not terminate on NaN or an infinity")
    if method == "jacobi" and A.any() and not np.finfo(A.dtype).tiny < np.square(abs(A)).sum() < np.inf:
        raise ValueError("the squares of a Jacobi routine's input overflow or underflow")
    return method in failing_methods and A[0, 0].real < 0


def _complete_hermitian(A, upper):
    strict_triangle = np.triu(A, 1) if upper else np.tril(A, -1)
    return strict_triangle + strict_triangle.conj().T + np.diag(A.diagonal())


def factor_lu(A, pivots):
    if pivots is not None:
        A[...], swaps, info = _call_lapack("getrf", A)
        pivots[...] = swaps + 1
        return info
    info = 0
    for j in range(min(A.shape)):  # a zero pivot gives NaN
        info = info or (j + 1) * int(A[j, j] == 0)
        A[j + 1 :, j] /= A[j, j]
        A[j + 1 :, j + 1 :] -= np.outer(A[j + 1 :, j], A[j, j + 1 :])
    return info


def solve_lu(LU, pivots, B, operation):
    if not ((pivots >= 1) & (pivots <= len(LU))).all():
        raise ValueError(f"pivots must be in [1, {len(LU)}], but got {pivots}")
    B[...] = _call_lapack("getrs", LU, pivots - 1, B, trans=operation)[0]


def solve_triangular(A, B, alpha, **modes):
    B[...] = get_blas_funcs("trsm", [A])(alpha, A, B, **modes)


def factor_cholesky(A, upper, destroys_other_triangle):
    """NaN spreads through the factor, and is not reported."""
    triangle = (np.triu if upper else np.tril)(np.ones(A.shape, bool))
    if np.isnan(A[triangle]).any():
        first_row = np.isnan(_complete_hermitian(A, upper)[np.tril_indices(len(A))]).argmax()
        size = np.tril_indices(len(A))[0][first_row]
        info = factor_cholesky(A[:size, :size], upper, False) if size else 0
        A[size:, size:][triangle[size:, size:]] = np.nan
    else:
        A[...], info = _call_lapack("potrf", A, lower=not upper, clean=False)
    if destroys_other_triangle:
        A[~triangle] = np.nan
    return info


def factor_symmetric(A, pivots, upper):
    A[...], pivots[...], info = _call_lapack("sytrf", A, lower=not upper)
    return info


def factor_qr(A, scales):
    A[...], scales[...], *_ = _call_lapack("geqrf", A)


def form_q(A, scales):
    if len(scales):  # cuSOLVER leaves A unchanged otherwise
        A[...] = _call_lapack("orgqr", A, scales)[0]


def decompose_singular(A, S, U, V, *, method, has_vectors):
    """V holds the right vectors as columns for the Jacobi method, and as conjugated rows otherwise."""
    has_failed = _is_failure(method, A)
    left, S[...], right = np.linalg.svd(A)
    phases = _make_phases(max(A.shape), A.dtype)
    left, right = left * phases[: len(left)], right * phases[: len(right), None].conj()
    for output, vectors in ((U, left), (V, right.conj().T if method == "jacobi" else right)):
        if output is not None:
            output[...] = vectors[: output.shape[0], : output.shape[1]] if has_vectors and not has_failed else np.nan
    A[...] = np.nan
    if has_failed:
        S[...] = np.nan
    return has_failed * (len(S) + 1)


def decompose_hermitian(A, values, *, method, upper, has_vectors):
    matrix = _complete_hermitian(A, upper)
    if matrix.diagonal().imag.any():
        raise ValueError("the documentation does not say that the imaginary part of the diagonal is ignored")
    if _is_failure(method, matrix):
        A[...] = values[...] = np.nan
        return len(A) + 1
    values[...], vectors = np.linalg.eigh(matrix)
    A[...] = vectors * _make_phases(len(A), A.dtype) if has_vectors else np.nan
    return 0


def decompose_general(A, values, vectors):
    """A real matrix's conjugate pair has the real part of its first vector in one column, and then the imaginary."""
    if _is_failure("qr", A):
        return 1
    values[...], columns = scipy.linalg.eig(A)
    if vectors is not None:
        vectors[...] = -columns if A.dtype.kind == "c" else -np.where(values.imag < 0, -columns.imag, columns.real)
    A[...] = np.nan
    return 0
