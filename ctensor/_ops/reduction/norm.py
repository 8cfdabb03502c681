"""Vector norms and distances."""

import math
from collections.abc import Iterator

from ctensor._core import Tensor
from ctensor._dtype import DType
from ctensor._ops.chunking import reduce_chunks, should_split
from ctensor._ops.matmul.einsum import check_same_dtype
from ctensor._ops.matmul.primitives import matmul_full_precision
from ctensor._ops.pointwise.composite import subtract_unrounded, upcast_reduced_float
from ctensor._ops.pointwise.primitives import add, result_type
from ctensor._ops.reduction.primitives import has_power_out_of_range
from ctensor._ops.validation import is_captured
from ctensor._runtime import hooks
from ctensor._runtime.autograd_graph import Derivative
from ctensor._runtime.registry import op
from ctensor._shape import broadcast_sizes, normalize_dims
from ctensor._type_info import finfo
from ctensor._typing import Dims

_SAFE_EXPONENT = 99  # a sum of powers between 2 ** -99 and 2 ** 99 is accurate in float32 and float64


def _compute_unscaled_norm(input: Tensor, p: float, dims: tuple[int, ...], keepdim: bool) -> Tensor:
    if p == 2 and input.dtype.is_complex:
        norms = input._as_real()._l2_norm(dims and (*dims, input.ndim), keepdim)
        return norms.squeeze(-1) if keepdim else norms
    if p == 2:
        return input._l2_norm(dims, keepdim)
    if p == 0:
        return (input != 0).sum(dims, keepdim, dtype=input.dtype.to_real())
    magnitudes = input.abs()
    if p == 1:
        return magnitudes.sum(dims, keepdim)
    if (p < 0 or p == math.inf) and not input.numel() and any(input.shape[d] == 0 for d in dims or range(input.ndim)):
        raise RuntimeError(f"dim must have non-zero size for a norm of order {p}, but got shape {list(input.shape)}")
    if math.isinf(p):
        return magnitudes.amax(dims, keepdim) if p > 0 else magnitudes.amin(dims, keepdim)
    return magnitudes.pow_(p).sum(dims, keepdim).pow_(1 / p)


def _compute_scaled_norm(input: Tensor, p: float, dims: tuple[int, ...], keepdim: bool) -> Tensor:
    """Return the norm, computed relative to each vector's dominant element so that no power leaves the range."""
    magnitudes = input.abs()
    scale = magnitudes.amax(dims, True) if p > 0 else magnitudes.amin(dims, True)
    scale = scale.where(scale > 0, 1).nan_to_num_(1, 1)
    result = _compute_unscaled_norm(magnitudes.div_(scale), p, dims, keepdim)
    return result.mul_(scale.view(result.shape))


def compute_norm(input: Tensor, p: float, dims: tuple[int, ...], keepdim: bool) -> Tensor:
    """Return the norm of a tensor without history, also where the sum of its powers overflows or underflows.

    `dims` must be non-negative. An empty tuple selects all dimensions.
    """
    sums_powers = p == 2 or 1 < p < math.inf or -math.inf < p <= -1
    if not input.is_cpu:  # checking the result would synchronize the stream; squares are summed in float64
        return (_compute_scaled_norm if sums_powers and p != 2 and input.numel() else _compute_unscaled_norm)(
            input, p, dims, keepdim
        )
    result = _compute_unscaled_norm(input, p, dims, keepdim)
    if sums_powers and has_power_out_of_range(result, p) and input.any():
        dims = dims or tuple(range(input.ndim))
        is_extreme = ~(result.log2().mul_(p).abs_() < _SAFE_EXPONENT)
        vectors = input.movedim(dims, tuple(range(-len(dims), 0)))
        vectors = vectors[is_extreme.view(vectors.shape[: input.ndim - len(dims)])]
        if vectors.any():
            result[is_extreme] = _compute_scaled_norm(vectors.reshape(len(vectors), -1), p, (1,), False)
    return result


def _norm_backward(grad: Tensor, input: Tensor, result: Tensor, p: float, dims: tuple[int, ...]) -> Tensor:
    """Return the gradient, or where the norm is not differentiable, the subgradient of minimum norm."""
    keepdim_sizes = [size if dims and d not in dims else 1 for d, size in enumerate(input.shape)]
    grad, result = grad.reshape(keepdim_sizes), result.reshape(keepdim_sizes)
    if p == 0:
        return input.new_zeros(input.shape)
    if p == 1:
        return input.sgn() * grad
    if math.isinf(p):
        is_extremum = input.abs()._eq_or_nan(result)
        return input.sgn() * (grad / is_extremum.sum(dims, True)) * is_extremum
    is_zero = result == 0
    grad, result = grad.masked_fill(is_zero, 0), result.masked_fill(is_zero, 1)
    if p == 2:
        is_in_range = input.is_cpu and not has_power_out_of_range(result, 2)  # so that grad / result is in range
        return input * (grad / result) if is_in_range else input._div_mul(result, grad)
    if 0 < p < 2:  # the powers are closer to 1 than their bases, whose ratio may underflow
        return input.sgn() * input.abs().masked_fill(input == 0, 1).pow(p - 1)._div_mul(result.pow(p - 1), grad)
    return input.sgn() * (input.abs() / result).masked_fill(input == 0, 1).pow(p - 1) * grad


_NORM_DERIVATIVE = Derivative("linalg_vector_norm", "input p dims", input=_norm_backward)


def cast_to_norm_dtype(input: Tensor, dtype: DType | None) -> Tensor:
    if (input_kind := input.dtype.kind) not in "fc":
        raise RuntimeError(f"input must have a floating-point or complex dtype, but got {input.dtype}")
    if dtype is None or dtype is input.dtype:
        return input
    if dtype.kind != input_kind or dtype.itemsize <= input.itemsize:
        raise RuntimeError(f"dtype must be a wider type of the same kind as {input.dtype}, but got {dtype}")
    return input.to(dtype)


def vector_norm(
    input: Tensor, ord: float = 2, dim: Dims | None = None, keepdim: bool = False, *, dtype: DType | None = None
) -> Tensor:
    """Return `sum(abs(input) ** ord) ** (1 / ord)` over `dim`, or over all elements.

    `ord=0` counts the nonzero elements, and an infinite `ord` selects the extreme magnitude. `dtype` upcasts `input`.
    """
    input = cast_to_norm_dtype(input, dtype)
    if input.itemsize == 2:
        if should_split(input) and ord != 0 and not input.requires_grad:
            norms = reduce_chunks(lambda chunk: vector_norm(chunk.float(), ord, dim, True), input, dim, keepdim)
            return norms.to(input.dtype)
        return vector_norm(input.float(), ord, dim, keepdim).to(input.dtype)
    dims = () if dim is None else normalize_dims(dim, input.ndim)[: input.ndim]
    if not input.requires_grad:
        return compute_norm(input, ord, dims, keepdim)
    return _NORM_DERIVATIVE.record(compute_norm(input.detach(), ord, dims, keepdim).detach(), input, ord, dims)


@op(out=True, autocast={"cuda": "float32"})
def norm(
    input: Tensor,
    p: float | str | None = "fro",
    dim: Dims | None = None,
    keepdim: bool = False,
    dtype: DType | None = None,
) -> Tensor:
    """Return the vector norm of order `p` over `dim`, or over all elements.

    `p="fro"` is the Frobenius norm, and `p="nuc"` the sum of the singular values.
    """
    if not isinstance(p, str):
        return vector_norm(input, 2 if p is None else p, dim, keepdim, dtype=dtype)
    if p == "fro" and (dim is None or len(normalize_dims(dim, input.ndim)) <= 2):
        return vector_norm(input, 2, dim, keepdim, dtype=dtype)
    return hooks.matrix_norm(input, p, tuple(range(input.ndim)) if dim is None else dim, keepdim, dtype=dtype)


@op(autocast={"cuda": "float32"})
def dist(input: Tensor, other: Tensor, p: float = 2) -> Tensor:
    """Return the vector norm of order `p` of `input - other`."""
    if input.itemsize > 2 and other.itemsize > 2:
        return vector_norm(input - other, p)
    dtype = result_type(input, other)
    return vector_norm(subtract_unrounded(input, other, dtype), p).to(dtype.to_real())


def _iterate_blocks(points: Tensor, numel_per_point: int) -> Iterator[tuple[slice, slice]]:
    """Yield (batch, row) slices of `points` whose temporaries, `numel_per_point` for each point, fit in cache."""
    batch_count, point_count, _ = points.shape
    points_per_block = max((1 << 20 if points.is_cpu else 1 << 25) // max(numel_per_point, 1), 1)
    batches_per_block = max(points_per_block // max(point_count, 1), 1)
    for batch_start in range(0, batch_count, batches_per_block):
        for point_start in range(0, point_count, points_per_block):
            yield (
                slice(batch_start, batch_start + batches_per_block),
                slice(point_start, point_start + points_per_block),
            )


def _compute_cdist_direct(a: Tensor, b: Tensor, p: float, result: Tensor) -> None:
    for batches, rows in _iterate_blocks(a, b.shape[1] * b.shape[2]):
        result[batches, rows] = compute_norm(a[batches, rows, None] - b[batches, None], p, (3,), False)


def _center_points(a: Tensor, b: Tensor) -> tuple[Tensor, Tensor]:
    center = b.detach().mean(1, True).nan_to_num(0, 0, 0)
    return a - center, b - center


def _compute_cdist_by_matmul(a: Tensor, b: Tensor, result: Tensor) -> None:
    """Compute |a|² + |b|² - 2ab, and use differences for the pairs where that cancels, overflows or underflows."""
    centered_a, centered_b = _center_points(a, b)
    squares_a, squares_b = centered_a.square().sum(2, True), centered_b.square().sum(2).unsqueeze(1)
    centered_a.mul_(-2)
    limits = finfo(a.dtype)
    min_square = a.new_full((), limits.tiny / limits.eps)
    for squares in (squares_a, squares_b):  # NaN forces the direct computation where the sum may overflow
        squares.masked_fill_(squares > limits.max / 4, math.nan)
    for batches, rows in _iterate_blocks(a, b.shape[1]):
        scale = squares_a[batches, rows] + squares_b[batches]
        squares = matmul_full_precision(centered_a[batches, rows], centered_b[batches].mT).add_(scale)
        threshold = add(min_square, scale, alpha=1 / 32, out=scale)
        inaccurate_pairs = (squares > threshold).logical_not_().nonzero()
        distances = squares.sqrt_()
        for pairs in inaccurate_pairs.split(max((1 << 20) // a.shape[2], 1)):
            batch_index, i, j = pairs.unbind(1)
            distances[batch_index, i, j] = compute_norm(
                a[batches, rows][batch_index, i].sub_(b[batches][batch_index, j]), 2, (1,), False
            )
        result[batches, rows] = distances


def _cdist_backward(grad: Tensor, a: Tensor, b: Tensor, result: Tensor, p: float, uses_matmul: bool) -> Tensor:
    grad_a = a.new_zeros(a.shape)
    if uses_matmul:
        a, b = _center_points(a.double(), b.double())  # the two terms below cancel for points that are close
    for batches, rows in _iterate_blocks(a, b.shape[1] * (1 if uses_matmul else b.shape[2])):
        weights, distances = grad[batches, rows], result[batches, rows]
        if uses_matmul:
            weights = weights.double() / distances.masked_fill(distances == 0, math.inf)
            grad_a[batches, rows] = a[batches, rows] * weights.sum(2, True) - weights @ b[batches]
        else:
            grad_a[batches, rows] = _norm_backward(
                weights, a[batches, rows, None] - b[batches, None], distances, p, (3,)
            ).sum(2)
    return grad_a


_CDIST_DERIVATIVE = Derivative(
    "cdist",
    "a b p uses_matmul",
    a=_cdist_backward,
    b=lambda grad, a, b, result, p, uses_matmul: _cdist_backward(grad.mT, b, a, result.mT, p, uses_matmul),
)
_MATMUL_ROW_THRESHOLDS = {"use_mm_for_euclid_dist_if_necessary": 25, "use_mm_for_euclid_dist": 0}
_MATMUL_ROW_THRESHOLDS["donot_use_mm_for_euclid_dist"] = 1 << 63


@op(method=False, autocast="float32")
def cdist(
    input: Tensor, other: Tensor, p: float = 2.0, compute_mode: str = "use_mm_for_euclid_dist_if_necessary"
) -> Tensor:
    """Return the `p`-norm distance between each row of `input` and each row of `other`, broadcasting batches.

    `compute_mode` selects when Euclidean distances use a matmul: always, never, or by default above 25 rows.
    """
    check_same_dtype(input, other)
    if compute_mode not in _MATMUL_ROW_THRESHOLDS:
        raise ValueError(f"compute_mode must be one of {list(_MATMUL_ROW_THRESHOLDS)}, but got {compute_mode!r}")
    if not input.dtype.is_floating_point or not p >= 0:
        raise RuntimeError(f"input must be floating-point and p non-negative, but got {input.dtype} and {p}")
    if min(input.ndim, other.ndim) < 2 or input.shape[-1] != other.shape[-1]:
        raise RuntimeError(
            "input and other must be at least 2-D with the same last size, "
            f"but got {list(input.shape)} and {list(other.shape)}"
        )
    batch_shape = broadcast_sizes([input.shape[:-2], other.shape[:-2]])
    a, b = (
        upcast_reduced_float(points).expand(*batch_shape, -1, -1).reshape(batch_shape.numel(), *points.shape[-2:])
        for points in (input, other)
    )
    uses_matmul = p == 2 and max(a.shape[1], b.shape[1]) > _MATMUL_ROW_THRESHOLDS[compute_mode]
    result = a.new_empty(len(a), a.shape[1], b.shape[1])
    if a.shape[2] == 0:
        result.zero_()
    elif p in (1, math.inf) and a.is_cpu and a.itemsize >= 4 and result.numel():
        from ctensor._ops.nn.distance import compute_cdist_on_cpu  # which loads on first use

        result = compute_cdist_on_cpu(a, b, p)
    elif uses_matmul and not is_captured(a):  # it reads the number of inaccurate pairs
        _compute_cdist_by_matmul(a.detach(), b.detach(), result)
    else:
        _compute_cdist_direct(a.detach(), b.detach(), p, result)
    return _CDIST_DERIVATIVE.record(result, a, b, p, uses_matmul).view(*batch_shape, *result.shape[1:]).to(input.dtype)
