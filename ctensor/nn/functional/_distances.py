"""Distances between vectors."""

import ctensor
from ctensor._core import Tensor
from ctensor._ops.nn.distance import compute_pdist
from ctensor._ops.pointwise.composite import promote_to_floating, subtract_unrounded, upcast_reduced_float
from ctensor._ops.reduction.norm import vector_norm
from ctensor.nn.functional._common import functional_op
from ctensor.nn.functional._reduction import round_to_dtype

__all__ = ["pairwise_distance", "pdist"]


@functional_op(autocast={"cuda": "float32"})
def pairwise_distance(input: Tensor, other: Tensor, p: float = 2.0, eps: float = 1e-6, keepdim: bool = False) -> Tensor:
    """Return the `p`-norm of `input - other + eps` along the last dimension."""
    dtype = ctensor.result_type(input, other)
    differences = promote_to_floating(subtract_unrounded(input, other, dtype)).add_(eps)
    return round_to_dtype(vector_norm(differences, p, -1, keepdim), dtype)


@functional_op(autocast={"cuda": "float32"})
def pdist(input: Tensor, p: float = 2) -> Tensor:
    """Return the `p`-norm distance between each pair of rows `i < j` of the matrix `input`, ordered by `i`."""
    if input.ndim != 2:
        raise RuntimeError(f"input must have 2 dimensions, but got shape {list(input.shape)}")
    if not p >= 0:
        raise RuntimeError(f"p must be non-negative, but got {p}")
    return round_to_dtype(compute_pdist(upcast_reduced_float(input), p), input.dtype)
