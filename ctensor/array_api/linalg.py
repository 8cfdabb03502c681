"""The standard's linear algebra extension."""

from collections.abc import Sequence

import ctensor
from ctensor import linalg
from ctensor._core import Tensor
from ctensor._dtype import DType
from ctensor._ops.pointwise.composite import upcast_reduced_float
from ctensor._typing import Dims
from ctensor.array_api import _reductions
from ctensor.array_api._dtypes import promote_tensors
from ctensor.linalg import (
    LinAlgError,
    cholesky,
    det,
    diagonal,
    eig,
    eigh,
    eigvals,
    eigvalsh,
    inv,
    matrix_power,
    matrix_rank,
    pinv,
    qr,
    slogdet,
    svd,
    svdvals,
)

__all__ = [
    "LinAlgError", "cholesky", "cross", "det", "diagonal", "eig", "eigh", "eigvals", "eigvalsh", "inv", "matmul",
    "matrix_norm", "matrix_power", "matrix_rank", "matrix_transpose", "outer", "pinv", "qr", "slogdet", "solve", "svd",
    "svdvals", "tensordot", "trace", "vecdot", "vector_norm",
]  # fmt: skip


def matmul(x1: Tensor, x2: Tensor, /) -> Tensor:
    """Return the matrix product, broadcasting the leading axes."""
    return ctensor.matmul(*promote_tensors(x1, x2))


def matrix_transpose(x: Tensor, /) -> Tensor:
    """Return a view with the last two axes swapped."""
    return x.transpose(-2, -1)


def outer(x1: Tensor, x2: Tensor, /) -> Tensor:
    """Return the outer product of two vectors."""
    return x1.outer(x2)


def tensordot(x1: Tensor, x2: Tensor, /, *, axes: int | tuple[Sequence[int], Sequence[int]] = 2) -> Tensor:
    """Contract the last `axes` axes of `x1` with the first of `x2`, or the two lists of axes in `axes`."""
    return ctensor.tensordot(*promote_tensors(x1, x2), axes)


def _prepare_vectors(x1: Tensor, x2: Tensor, axis: int) -> tuple[Tensor, Tensor]:
    """Promote both tensors to one dtype, and move `axis` to the end."""
    x1, x2 = promote_tensors(x1, x2)
    if x1.size(axis) != x2.size(axis):
        raise ValueError(f"x1 and x2 must have one size along axis {axis}, but got {x1.size(axis)} and {x2.size(axis)}")
    return (x1, x2) if axis == -1 else (x1.movedim(axis, -1), x2.movedim(axis, -1))


def vecdot(x1: Tensor, x2: Tensor, /, *, axis: int = -1) -> Tensor:
    """Return the dot products along `axis`, with `x1` conjugated. The other axes broadcast."""
    x1, x2 = _prepare_vectors(x1, x2, axis)
    return (upcast_reduced_float(x1).conj() * x2).sum(-1, dtype=x1.dtype)


def cross(x1: Tensor, x2: Tensor, /, *, axis: int = -1) -> Tensor:
    """Return the cross products along `axis`. The other axes broadcast."""
    x1, x2 = _prepare_vectors(x1, x2, axis)
    if x1.ndim != x2.ndim:
        x1, x2 = ctensor.broadcast_tensors(x1, x2)
    return x1.cross(x2, -1).movedim(-1, axis)


def solve(x1: Tensor, x2: Tensor, /) -> Tensor:
    """Solve `x1 @ X = x2` for X. `x2` is a vector only if it is 1-D."""
    x1, x2 = promote_tensors(x1, x2)
    return linalg.solve(x1, x2[None] if 1 < x2.ndim == x1.ndim - 1 else x2)


def trace(x: Tensor, /, *, offset: int = 0, dtype: DType | None = None) -> Tensor:
    """Return the sum of the diagonal `offset` of each matrix."""
    return _reductions.sum(x.diagonal(offset, -2, -1), axis=-1, dtype=dtype)


def matrix_norm(x: Tensor, /, *, keepdims: bool = False, ord: float | str = "fro") -> Tensor:
    """Return the norm of each matrix. `ord` is that of `ctensor.linalg.matrix_norm`."""
    return linalg.matrix_norm(x, ord, (-2, -1), keepdims)


def vector_norm(x: Tensor, /, *, axis: Dims | None = None, keepdims: bool = False, ord: float = 2) -> Tensor:
    """Return the vector norm of order `ord` over `axis`, or over all axes."""
    x, axis, keepdims = _reductions.convert_reduction_args(x, axis, keepdims)
    return linalg.vector_norm(x, ord, axis, keepdims)
