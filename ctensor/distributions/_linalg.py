"""Helpers for the Cholesky factors of covariance matrices."""

from collections.abc import Callable

import ctensor
from ctensor import Tensor, linalg


def make_identity(like: Tensor) -> Tensor:
    return ctensor.eye(like.shape[-1], dtype=like.dtype, device=like.device)


def invert_lower(factor: Tensor) -> Tensor:
    return linalg.solve_triangular(factor, make_identity(factor), upper=False)


def solve_lower(factor: Tensor, right_hand_side: Tensor) -> Tensor:
    """Return `inverse(factor) @ right_hand_side`."""
    return linalg.solve_triangular(factor, right_hand_side.to(factor.dtype), upper=False)


def compute_half_log_det(factor: Tensor) -> Tensor:
    """Return half the log-determinant of the matrix whose Cholesky factor is `factor`."""
    return factor.diagonal(0, -2, -1).log().sum(-1)


def apply_to_vectors(function: Callable[[Tensor, Tensor], Tensor], matrices: Tensor, vectors: Tensor) -> Tensor:
    """Return `function(matrices, columns)` for a batch of vectors, without copying a matrix for each of its vectors.

    The batch dimensions along which `matrices` broadcast become the columns.
    """
    if matrices.ndim == 2:
        results = function(matrices, vectors.reshape(-1, vectors.shape[-1]).mT).mT
        return results.reshape(*vectors.shape[:-1], results.shape[-1])
    vectors = vectors.expand(*ctensor.broadcast_shapes(matrices.shape[:-2], vectors.shape[:-1]), -1)
    sizes = (1,) * (vectors.ndim + 1 - matrices.ndim) + matrices.shape[:-2]
    shared_dims = [dim for dim, size in enumerate(sizes) if size == 1]
    last_dims = list(range(-len(shared_dims), 0))
    columns = vectors.movedim(shared_dims, last_dims)
    column_shape = columns.shape[columns.ndim - len(shared_dims) :]
    results = function(
        matrices.reshape(*(size for size in sizes if size != 1), *matrices.shape[-2:]),
        columns.reshape(*columns.shape[: columns.ndim - len(shared_dims)], column_shape.numel()),
    )
    return results.reshape(*results.shape[:-1], *column_shape).movedim(last_dims, shared_dims)
