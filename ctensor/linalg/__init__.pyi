# Written by tools/make_stubs.py. Do not edit.
import builtins
from collections.abc import Sequence
from typing import Any

from ctensor._core import Tensor
from ctensor._dtype import DType
from ctensor._typing import (
    Dims,
)
from ctensor.linalg._least_squares import Tolerance
from ctensor.linalg._matrices import LinAlgError

__all__ = [
    "LinAlgError",
    "cholesky",
    "cholesky_ex",
    "cond",
    "cross",
    "det",
    "diagonal",
    "eig",
    "eigh",
    "eigvals",
    "eigvalsh",
    "householder_product",
    "inv",
    "inv_ex",
    "ldl_factor",
    "ldl_factor_ex",
    "ldl_solve",
    "lstsq",
    "lu",
    "lu_factor",
    "lu_factor_ex",
    "lu_solve",
    "matmul",
    "matrix_exp",
    "matrix_norm",
    "matrix_power",
    "matrix_rank",
    "multi_dot",
    "norm",
    "pinv",
    "qr",
    "slogdet",
    "solve",
    "solve_ex",
    "solve_triangular",
    "svd",
    "svdvals",
    "tensorinv",
    "tensorsolve",
    "vander",
    "vecdot",
    "vector_norm",
]

def eig(input: Tensor, *, out: Any = ...) -> Any:
    """Return the eigenvalues and the eigenvectors of square matrices.

    Both are complex and in no particular order. The eigenvectors are columns."""

def eigh(input: Tensor, UPLO: str = ..., *, out: Any = ...) -> Any:
    """Return the eigenvalues, in ascending order, and the eigenvectors of Hermitian matrices.

    The eigenvectors are columns. `UPLO` selects the triangle that is read: "L" for lower, or "U" for upper."""

def eigvals(input: Tensor, *, out: Any = ...) -> Tensor:
    """Return the complex eigenvalues of square matrices, in no particular order."""

def eigvalsh(input: Tensor, UPLO: str = ..., *, out: Any = ...) -> Tensor:
    """Return the eigenvalues of Hermitian matrices in ascending order, reading only the triangle `UPLO`."""

def qr(A: Tensor, mode: str = ..., *, out: Any = ...) -> Any:
    """Compute the decomposition `A = Q @ R`, where `Q` has orthonormal columns and `R` is upper triangular.

    `mode` is "reduced" for `min(m, n)` columns in `Q`, "complete" for a square `Q`, or "r" for an empty `Q`."""

def svd(A: Tensor, full_matrices: builtins.bool = ..., *, driver: str | None = ..., out: Any = ...) -> Any:
    """Compute the singular value decomposition `A = U @ diag(S) @ Vh`, with `S` in descending order.

    With `full_matrices`, `U` and `Vh` are square; otherwise they have `min(m, n)` columns and rows. On a GPU, the
    `driver` "gesvd" selects the QR iteration, which is slower and more accurate than the default Jacobi method."""

def svdvals(A: Tensor, *, driver: str | None = ..., out: Any = ...) -> Tensor:
    """Return the singular values of `A`, in descending order."""

def det(A: Tensor, *, out: Any = ...) -> Tensor:
    """Return the determinant of each square matrix."""

def slogdet(A: Tensor, *, out: Any = ...) -> Any:
    """Return the sign and the logarithm of the absolute value of each determinant, without overflow."""

def matrix_exp(input: Tensor) -> Tensor:
    """Return the exponential of each square matrix, the sum of `matrix_power(input, k) / k!` over all k."""

def householder_product(input: Tensor, tau: Tensor, *, out: Any = ...) -> Tensor:
    """Return the first `input.size(-1)` columns of the product of the reflections that `geqrf` returns.

    Reflection i has the scale `tau[..., i]`. Its vector is 1 at index i, and continues as column i of `input`."""

def ldl_factor(input: Tensor, *, hermitian: builtins.bool = ..., out: Any = ...) -> Any:
    """Return the packed factors and the pivots of `input = L @ D @ L.mT`, for `ldl_solve`.

    Only the lower triangle is read. With `hermitian`, `L.mH` replaces `L.mT`."""

def ldl_factor_ex(
    input: Tensor, *, hermitian: builtins.bool = ..., check_errors: builtins.bool = ..., out: Any = ...
) -> Any:
    """Return `ldl_factor(input)` and an int32 status `info` for each matrix. Raise only if `check_errors` is True.

    `info` is 0, or the 1-based index of the first block of D that is zero or NaN."""

def ldl_solve(LD: Tensor, pivots: Tensor, B: Tensor, *, hermitian: builtins.bool = ..., out: Any = ...) -> Tensor:
    """Solve `A @ X = B` for X, given `LD, pivots = ldl_factor(A, hermitian=hermitian)`."""

def lstsq(
    input: Tensor, b: Tensor, rcond: builtins.float | None = ..., *, driver: str | None = ..., out: Any = ...
) -> Any:
    """Return the minimum-norm X that minimizes the norm of `input @ X - b`.

    Singular values below `rcond` times the largest count as zero. `driver` selects the other fields that are filled:
    the rank for "gelsy" (the default on the CPU), the residuals for "gels" (the default on a GPU), and all for "gelsd"
    and "gelss". On a GPU, "gels" uses a QR decomposition and ignores `rcond`, unless a matrix is rank-deficient."""

def matrix_rank(
    input: Tensor,
    tol: Tolerance = ...,
    hermitian: builtins.bool = ...,
    *,
    atol: Tolerance = ...,
    rtol: Tolerance = ...,
    out: Any = ...,
) -> Tensor:
    """Return the number of singular values that exceed both `atol` and `rtol` times the largest one.

    `rtol` defaults to `eps * max(m, n)`, or to 0 if `atol` is positive. `tol` is the legacy name of `atol`. With
    `hermitian`, the eigenvalues of the lower triangle are used."""

def pinv(
    input: Tensor,
    rcond: Tolerance = ...,
    hermitian: builtins.bool = ...,
    *,
    atol: Tolerance = ...,
    rtol: Tolerance = ...,
    out: Any = ...,
) -> Tensor:
    """Return the Moore-Penrose pseudoinverse of each matrix.

    `atol`, `rtol` and `hermitian` select the nonzero singular values as in `matrix_rank`. `rcond` is the legacy name
    of `rtol`."""

def lu(A: Tensor, *, pivot: builtins.bool = ..., out: Any = ...) -> Any:
    """Compute `A = P @ L @ U`, with a permutation P, a unit lower triangular L and an upper triangular U."""

def lu_factor(A: Tensor, *, pivot: builtins.bool = ..., out: Any = ...) -> Any:
    """Return the factors L and U of `lu(A)` packed in one matrix, and the 1-based row swaps, for `lu_solve`."""

def lu_factor_ex(A: Tensor, *, pivot: builtins.bool = ..., check_errors: builtins.bool = ..., out: Any = ...) -> Any:
    """Return `lu_factor(A)` and an int32 status `info` for each matrix. Raise only if `check_errors` is True.

    `info` is 0, or the 1-based index of the first zero on the diagonal of U. Only a GPU accepts `pivot=False`."""

def lu_solve(
    LU: Tensor, pivots: Tensor, B: Tensor, *, left: builtins.bool = ..., adjoint: builtins.bool = ..., out: Any = ...
) -> Tensor:
    """Solve `A @ X = B` for X, or `X @ A = B` if `left` is False, given `LU, pivots = lu_factor(A)`.

    With `adjoint`, `A.mH` replaces `A`."""

def cond(input: Tensor, p: builtins.float | str | None = ..., *, out: Any = ...) -> Tensor:
    """Return the condition number in the matrix norm of order `p`, which defaults to 2."""

def matrix_norm(
    input: Tensor,
    ord: builtins.float | str = ...,
    dim: Dims = ...,
    keepdim: builtins.bool = ...,
    *,
    dtype: DType | None = ...,
    out: Any = ...,
    axis: Dims = ...,
    keepdims: builtins.bool = ...,
) -> Tensor:
    """Return a norm of the matrices in the two dimensions `dim`.

    An `ord` of 1, inf or 2 selects the largest absolute column sum, absolute row sum or singular value, and its
    negative selects the smallest. "fro" is the Frobenius norm, and "nuc" is the sum of the singular values."""

def norm(
    input: Tensor,
    ord: builtins.float | str | None = ...,
    dim: Dims | None = ...,
    keepdim: builtins.bool = ...,
    *,
    dtype: DType | None = ...,
    out: Any = ...,
    axis: Dims | None = ...,
    keepdims: builtins.bool = ...,
) -> Tensor:
    """Return `vector_norm` over one dimension, or `matrix_norm` over two.

    If `ord` and `dim` are both None, return the 2-norm of all elements.

    Example:
        >>> ctensor.linalg.norm(ctensor.tensor([3.0, 4.0]))
        tensor(5.)"""

def vector_norm(
    input: Tensor,
    ord: builtins.float = ...,
    dim: Dims | None = ...,
    keepdim: builtins.bool = ...,
    *,
    dtype: DType | None = ...,
    out: Any = ...,
    axis: Dims | None = ...,
    keepdims: builtins.bool = ...,
) -> Tensor:
    """Return `sum(abs(input) ** ord) ** (1 / ord)` over `dim`, or over all elements.

    `ord=0` counts the nonzero elements, and an infinite `ord` selects the extreme magnitude. `dtype` upcasts `input`."""

def cross(input: Tensor, other: Tensor, *, dim: builtins.int = ..., out: Any = ..., axis: builtins.int = ...) -> Tensor:
    """Return the cross products of the 3-element vectors along `dim`."""

def diagonal(A: Tensor, *, offset: builtins.int = ..., dim1: builtins.int = ..., dim2: builtins.int = ...) -> Tensor:
    """Return a view of the diagonal `offset` of the matrices in `dim1` and `dim2`."""

def matmul(input: Tensor, other: Tensor, *, out: Any = ...) -> Tensor:
    """Return the matrix product, as `ctensor.matmul` does."""

def matrix_power(input: Tensor, n: builtins.int, *, out: Any = ...) -> Tensor:
    """Raise each square matrix to the integer power `n`, by repeated squaring."""

def multi_dot(tensors: Sequence[Tensor], *, out: Any = ...) -> Tensor:
    """Multiply a chain of matrices in the order that needs the fewest operations.

    The first and the last tensor may be vectors."""

def vecdot(input: Tensor, y: Tensor, *, dim: builtins.int = ..., out: Any = ..., axis: builtins.int = ...) -> Tensor:
    """Return the dot products along `dim`, after broadcasting, with `input` conjugated."""

def cholesky(input: Tensor, *, upper: builtins.bool = ..., out: Any = ...) -> Tensor:
    """Return the lower triangular L such that `L @ L.mH` is the positive definite `input`, or `L.mH` if `upper`."""

def inv(A: Tensor, *, out: Any = ...) -> Tensor:
    """Return the inverse of each square matrix. Raise LinAlgError if one is singular."""

def solve(A: Tensor, B: Tensor, *, left: builtins.bool = ..., out: Any = ...) -> Tensor:
    """Solve `A @ X = B` for X, or `X @ A = B` if `left` is False.

    `B` holds matrices, or one vector for each matrix of `A`.

    Example:
        >>> A = ctensor.tensor([[2.0, 0.0], [0.0, 4.0]])
        >>> ctensor.linalg.solve(A, ctensor.tensor([2.0, 8.0]))
        tensor([1., 2.])"""

def solve_triangular(
    input: Tensor,
    B: Tensor,
    *,
    upper: builtins.bool,
    left: builtins.bool = ...,
    unitriangular: builtins.bool = ...,
    out: Any = ...,
) -> Tensor:
    """Solve `input @ X = B` for X, or `X @ input = B` if `left` is False, where `input` is triangular.

    Only the triangle that `upper` selects is read. With `unitriangular`, the diagonal is taken to be ones. A zero
    on the diagonal raises LinAlgError on the CPU. On a GPU, where that check would wait, it gives infinities or NaN."""

def cholesky_ex(input: Tensor, *, upper: builtins.bool = ..., check_errors: builtins.bool = ..., out: Any = ...) -> Any:
    """Return `cholesky(input)` and an int32 status `info` for each matrix. Raise only if `check_errors` is True.

    `info` is 0, or the order of the first leading minor that is not positive definite. That factor is then incomplete."""

def inv_ex(A: Tensor, *, check_errors: builtins.bool = ..., out: Any = ...) -> Any:
    """Return `inv(A)` and an int32 status `info` for each matrix. Raise only if `check_errors` is True.

    `info` is 0, or the 1-based index of a zero pivot. The inverse of such a singular matrix is NaN."""

def solve_ex(
    A: Tensor, B: Tensor, *, left: builtins.bool = ..., check_errors: builtins.bool = ..., out: Any = ...
) -> Any:
    """Return `solve(A, B)` and an int32 status `info` for each matrix. Raise only if `check_errors` is True.

    `info` is 0, or the 1-based index of a zero pivot. The solution for such a singular matrix is NaN."""

def tensorinv(A: Tensor, ind: builtins.int = ..., *, out: Any = ...) -> Tensor:
    """Return the inverse of `A` for `tensordot` over `ind` dimensions."""

def tensorsolve(A: Tensor, B: Tensor, dims: Sequence[builtins.int] | None = ..., *, out: Any = ...) -> Tensor:
    """Solve `tensordot(A, X, X.ndim) = B` for X, after moving the dimensions `dims` of `A` to the end."""

def vander(x: Tensor, *, N: builtins.int | None = ...) -> Tensor:
    """Return the powers 0 to `N - 1` of each element, in a new last dimension. `N` defaults to `x.size(-1)`."""
