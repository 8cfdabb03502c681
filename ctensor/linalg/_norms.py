"""Matrix norms and condition numbers."""

import math

from ctensor._core import Tensor
from ctensor._dtype import DType
from ctensor._ops.pointwise.composite import upcast_reduced_float
from ctensor._ops.reduction import norm as norm_ops
from ctensor._runtime.registry import register_namespace_op
from ctensor._shape import normalize_dim, parse_int_list
from ctensor._typing import Dims
from ctensor.linalg._decompositions import svdvals
from ctensor.linalg._determinants import slogdet
from ctensor.linalg._matrices import check_matrices
from ctensor.linalg._solvers import invert_transposes

_ORDERS = ("fro", "nuc", 1, -1, 2, -2, math.inf, -math.inf)

vector_norm = register_namespace_op("linalg", autocast={"cuda": "float32"})(norm_ops.vector_norm)


def _check_order(ord: float | str) -> None:
    if ord not in _ORDERS:
        raise RuntimeError(f"the order of a matrix norm must be one of {_ORDERS}, but got {ord!r}")


@register_namespace_op("linalg", autocast={"cuda": "float32"})
def matrix_norm(
    input: Tensor, ord: float | str = "fro", dim: Dims = (-2, -1), keepdim: bool = False, *, dtype: DType | None = None
) -> Tensor:
    """Return a norm of the matrices in the two dimensions `dim`.

    An `ord` of 1, inf or 2 selects the largest absolute column sum, absolute row sum or singular value, and its
    negative selects the smallest. "fro" is the Frobenius norm, and "nuc" is the sum of the singular values.
    """
    check_matrices(input)
    _check_order(ord)
    dims = [normalize_dim(d, input.ndim) for d in parse_int_list(dim)]
    if len(dims) != 2 or dims[0] == dims[1]:
        raise RuntimeError(f"dim must be two different dimensions, but got {dim}")
    if ord == "fro":
        return norm_ops.vector_norm(input, 2, dims, keepdim, dtype=dtype)
    matrices = norm_ops.cast_to_norm_dtype(input, dtype).movedim(dims, (-2, -1))
    sum_dim = -2 if ord in (1, -1) else -1
    magnitudes = svdvals(matrices) if ord in ("nuc", 2, -2) else upcast_reduced_float(matrices).abs().sum(sum_dim)
    if isinstance(ord, str) or (ord > 0 and magnitudes.shape[-1] == 0):
        result = magnitudes.sum(-1)
    else:
        result = magnitudes.amax(-1) if ord > 0 else magnitudes.amin(-1)
    result = result.to(matrices.dtype.to_real())
    return result.reshape([1 if d in dims else size for d, size in enumerate(input.shape)]) if keepdim else result


@register_namespace_op("linalg", autocast={"cuda": "float32"})
def norm(
    input: Tensor,
    ord: float | str | None = None,
    dim: Dims | None = None,
    keepdim: bool = False,
    *,
    dtype: DType | None = None,
) -> Tensor:
    """Return `vector_norm` over one dimension, or `matrix_norm` over two.

    If `ord` and `dim` are both None, return the 2-norm of all elements.

    Example:
        >>> ctensor.linalg.norm(ctensor.tensor([3.0, 4.0]))
        tensor(5.)
    """
    dim_count = input.ndim if dim is None else len(parse_int_list(dim))
    if dim_count not in (1, 2) and (ord is not None or dim is not None):
        raise RuntimeError(f"dim must select one or two dimensions, but got {dim_count}")
    if ord is None:
        return norm_ops.vector_norm(input, 2, dim, keepdim, dtype=dtype)
    if dim_count == 1 and not isinstance(ord, str):
        return norm_ops.vector_norm(input, ord, dim, keepdim, dtype=dtype)
    return matrix_norm(input, ord, (0, 1) if dim is None else dim, keepdim, dtype=dtype)


@register_namespace_op("linalg", autocast={"cpu": "float32"})
def cond(input: Tensor, p: float | str | None = None) -> Tensor:
    """Return the condition number in the matrix norm of order `p`, which defaults to 2."""
    _check_order(p := 2 if p is None else p)
    if p in (2, -2):
        S = svdvals(input)
        if S.shape[-1] == 0:
            return S.sum(-1)
        return S[..., 0] / S[..., -1] if p == 2 else S[..., -1] / S[..., 0]
    singular_mask = slogdet(input.detach()).sign == 0
    inverses = invert_transposes(input, singular_mask, 0).mT
    return (matrix_norm(input, p) * matrix_norm(inverses, p)).masked_fill(singular_mask, math.inf)
