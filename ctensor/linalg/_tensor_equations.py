"""Inverses and linear systems of tensors that are reshaped to square matrices, and the Vandermonde matrix."""

import math
from collections.abc import Sequence

from ctensor._core import Tensor
from ctensor._ops.pointwise.composite import is_reduced_float
from ctensor._ops.shape.concatenate import cat
from ctensor._runtime.registry import register_namespace_op
from ctensor.linalg._solvers import inv, solve


def _reshape_to_square(A: Tensor, row_ndim: int) -> Tensor:
    if (size := math.prod(A.shape[:row_ndim])) != math.prod(A.shape[row_ndim:]):
        raise RuntimeError(
            f"A must have as many elements in its first {row_ndim} dimensions as in the others, "
            f"but got shape {list(A.shape)}"
        )
    return A.reshape(size, size)


@register_namespace_op("linalg", autocast={"cpu": "float32"})
def tensorinv(A: Tensor, ind: int = 2) -> Tensor:
    """Return the inverse of `A` for `tensordot` over `ind` dimensions."""
    if ind < 1:
        raise RuntimeError(f"ind must be positive, but got {ind}")
    return inv(_reshape_to_square(A, ind)).reshape(*A.shape[ind:], *A.shape[:ind])


@register_namespace_op("linalg", autocast={"cpu": "float32"})
def tensorsolve(A: Tensor, B: Tensor, dims: Sequence[int] | None = None) -> Tensor:
    """Solve `tensordot(A, X, X.ndim) = B` for X, after moving the dimensions `dims` of `A` to the end."""
    if dims:
        A = A.movedim(tuple(dims), tuple(range(-len(dims), 0)))
    return solve(_reshape_to_square(A, B.ndim), B.reshape(-1)).reshape(A.shape[B.ndim :])


@register_namespace_op("linalg", out=False)
def vander(x: Tensor, *, N: int | None = None) -> Tensor:
    """Return the powers 0 to `N - 1` of each element, in a new last dimension. `N` defaults to `x.size(-1)`."""
    if is_reduced_float(x.dtype):
        return vander(x.float(), N=N).to(x.dtype)
    columns = x.reshape(x.shape or 1).unsqueeze(-1)
    if (N := columns.shape[-2] if N is None else N) < 2:
        raise RuntimeError(f"N must be greater than 1, but got {N}")
    powers = columns.expand(*columns.shape[:-1], N - 1).cumprod(-1)
    return cat([powers.new_ones(columns.shape), powers], -1)
