"""Order statistics, reductions with two outputs, differences and integrals."""

import math
import operator
from collections.abc import Sequence
from typing import Any

from ctensor import return_types
from ctensor._core import Tensor
from ctensor._dtype import DType, get_default_dtype, get_dtype_by_name, promote_types
from ctensor._ops.chunking import CHUNK_SIZE
from ctensor._ops.pointwise.composite import promote_to_floating, upcast_reduced_float
from ctensor._ops.shape.concatenate import cat
from ctensor._ops.sorting.sort import select_on_gpu, sort_values
from ctensor._ops.validation import check_condition
from ctensor._runtime.registry import op
from ctensor._shape import normalize_dim
from ctensor._typing import Dims

_MAX_SELECTED_RANKS = 4  # on a GPU, one sort is faster than more selections


@op(out=True)
def aminmax(input: Tensor, *, dim: int | None = None, keepdim: bool = False) -> Any:
    """Return the minimum and the maximum along `dim`, or of all elements."""
    if input.numel() == 0 and dim is None:
        raise RuntimeError("dim must be specified for input.numel() == 0, but got None")
    return return_types.aminmax(input.amin(dim, keepdim), input.amax(dim, keepdim))


def _register_with_mean(name: str) -> None:
    def compute_with_mean(
        input: Tensor, dim: Dims | None = None, unbiased: Any = None, keepdim: bool = False, *, correction: Any = None
    ) -> tuple[Tensor, Tensor]:
        # Upcast once, so that the two gradients are accumulated in float32.
        source = upcast_reduced_float(input) if input.requires_grad else input
        dispersion = getattr(source, name)(dim, unbiased, keepdim, correction=correction)
        mean = source.mean(None if isinstance(dim, bool) else dim, keepdim)
        return (dispersion, mean) if source is input else (dispersion.to(input.dtype), mean.to(input.dtype))

    compute_with_mean.__doc__ = f"Return the tuple of `{name}` and `mean` over `dim`, or over all elements."
    op(f"{name}_mean", method=False)(compute_with_mean)


_register_with_mean("var")
_register_with_mean("std")


def _drop_dim(values: Tensor, indices: Tensor, dim: int, keepdim: bool) -> tuple[Tensor, Tensor]:
    return (values, indices) if keepdim else (values.squeeze(dim), indices.squeeze(dim))


def _register_median(name: str, skips_nan: bool) -> None:
    def find_indices_with_nan(input: Tensor, dim: int, length: int) -> Tensor:
        if not skips_nan:
            indices = input.kthvalue((length + 1) // 2, dim, keepdim=True).indices
            return input.argmax(dim, keepdim=True).where(input.amax(dim, True).isnan(), indices)  # the first NaN
        ranks = (input == input).sum(dim, keepdim=True).sub_(1).clamp_(min=0) // 2
        min_rank, max_rank = int(ranks.amin()), int(ranks.amax())
        if min_rank == max_rank:
            return input.kthvalue(max_rank + 1, dim, keepdim=True).indices
        return input.topk(max_rank + 1, dim, largest=False).indices.gather(dim, ranks)

    def find_median(input: Tensor, dim: int) -> tuple[Tensor, Tensor]:
        if input.is_cuda and input.numel():
            return select_on_gpu(input, dim, None, skips_nan)
        length = input.size(dim) if input.ndim else 1
        if not (input.is_cpu and input.dtype.is_floating_point and input.numel() and math.isnan(input.amax().item())):
            return input.kthvalue((length + 1) // 2, dim, True)
        indices = find_indices_with_nan(input.detach(), dim, length)
        return input.gather(dim, indices), indices

    def median(input: Tensor, dim: int | None = None, keepdim: bool = False) -> Any:
        if dim is not None:
            dim = normalize_dim(dim, input.ndim)
            return getattr(return_types, name)(*_drop_dim(*find_median(input, dim), dim, keepdim))
        if keepdim:
            raise TypeError("keepdim must be False if dim is None, but got True")
        if input.numel() == 0:
            return promote_to_floating(input).sum().mul(math.nan).to(input.dtype)
        value = find_median(input.detach().reshape(-1), 0)[0].squeeze(0)
        if not input.requires_grad:
            return value
        is_tie = (input == value) | (input.isnan() & value.isnan())  # the gradient is divided among the ties
        result = input.where(is_tie, 0).sum() / is_tie.sum()
        result.data.copy_(value)
        return result

    nan_policy = "NaN is ignored" if skips_nan else "NaN propagates"
    median.__doc__ = (
        f"Return the median, or with `dim` the values and indices along it. {nan_policy}.\n\n"
        "The median of an even number of elements is the lower of the two middle values."
    )
    op(name, out=True)(median)


_register_median("median", False)
_register_median("nanmedian", True)


def _find_mode_indices(input: Tensor, dim: int) -> Tensor:
    """Return the last index of the mode along `dim`, which is kept with size 1."""
    length = input.size(dim) if input.ndim else 1
    if input.numel() > max(length, CHUNK_SIZE) and input.is_cpu:  # split, to bound the int64 temporaries
        split_dim = next(d for d, size in enumerate(input.shape) if d != dim and size > 1)
        split_size = max(CHUNK_SIZE * input.size(split_dim) // input.numel(), 1)
        return cat([_find_mode_indices(chunk, dim) for chunk in input.split(split_size, split_dim)], split_dim)
    if input.numel() == length > CHUNK_SIZE and input.is_cpu:
        distinct_values, counts = input.unique(return_counts=True)
        return length - 1 - (input == distinct_values[counts.argmax()]).flip(dim).argmax(dim, keepdim=True)
    sorted_values, order = input.sort(dim)
    ranks = input._arange_along_dim(dim)
    starts_run = sorted_values != sorted_values.roll(1, dim) if input.ndim else sorted_values.bool()
    run_lengths = ranks - ranks.where(starts_run, 0).cummax(dim).values
    return order.gather(dim, run_lengths.argmax(dim, keepdim=True))


@op(out=True)
def mode(input: Tensor, dim: int = -1, keepdim: bool = False) -> Any:
    """Return the most frequent value along `dim`, the smallest if there are ties, and its last index."""
    dim = normalize_dim(dim, input.ndim)
    indices = _find_mode_indices(input.detach(), dim)
    return return_types.mode(*_drop_dim(input.gather(dim, indices), indices, dim, keepdim))


def _take_ranks(rows: Tensor, *rank_sets: Tensor) -> Sequence[Tensor]:
    """Return, for each of `rank_sets`, the elements that have those ranks along the last dimension of `rows`."""
    if rows.is_cuda and 0 < len(rank_sets) * rank_sets[0].shape[-1] <= _MAX_SELECTED_RANKS:
        return select_on_gpu(rows, rows.ndim - 1, cat(rank_sets, -1).long())[0].chunk(len(rank_sets), -1)
    sorted_values = sort_values(rows)
    return [sorted_values.gather(-1, ranks.long()) for ranks in rank_sets]


def _parse_quantiles(input: Tensor, q: float | Tensor) -> Tensor:
    if isinstance(q, int | float) and 0 <= q <= 1:
        return input.new_full((), q, dtype=float)
    quantiles = q if isinstance(q, Tensor) else input.new_tensor(q, dtype=float, device="cpu")
    message = "q must be a scalar or a 1-D tensor in [0, 1]"
    if quantiles.ndim > 1:
        raise RuntimeError(f"{message}, but got {q}")
    check_condition((quantiles >= 0) & (quantiles <= 1), "quantile", message, lambda: q)
    return quantiles if isinstance(q, Tensor) else quantiles.to(input.device)


def _register_quantile(name: str, skips_nan: bool) -> None:
    def quantile(
        input: Tensor,
        q: float | Tensor,
        dim: int | None = None,
        keepdim: bool = False,
        *,
        interpolation: str = "linear",
    ) -> Tensor:
        if not input.dtype.is_floating_point or input.numel() == 0:
            raise RuntimeError(f"input must be non-empty and floating-point, but got {input.dtype} {list(input.shape)}")
        quantiles = _parse_quantiles(input, q)
        if interpolation not in (interpolations := ("linear", "lower", "higher", "midpoint", "nearest")):
            raise RuntimeError(f"interpolation must be one of {interpolations}, but got {interpolation!r}")
        reduced_dim = None if dim is None else normalize_dim(dim, input.ndim)
        shape = [
            1 if reduced_dim in (None, d) else size
            for d, size in enumerate(input.shape)
            if keepdim or reduced_dim not in (None, d)
        ]
        rows = upcast_reduced_float(
            input.reshape(-1) if reduced_dim is None or not input.ndim else input.movedim(reduced_dim, -1)
        )
        max_rank = (rows == rows).sum(-1, keepdim=True).sub_(1)
        # The ranks round as PyTorch's do wherever the dtype represents every index exactly.
        rank_dtype = input.dtype if input.itemsize >= 4 and rows.shape[-1] <= 1 << 24 else float
        ranks = max_rank.clamp(min=0) * quantiles.to(rank_dtype).reshape(-1)
        if not skips_nan:  # NaN sorts last
            ranks = ranks.masked_fill(max_rank < rows.shape[-1] - 1, rows.shape[-1] - 1)
        base_ranks = {"higher": ranks.ceil, "nearest": ranks.round}.get(interpolation, ranks.floor)().detach()
        if interpolation in ("linear", "midpoint"):
            lower_values, upper_values = _take_ranks(rows, base_ranks, ranks.detach().ceil())
            weight = (ranks - base_ranks).to(rows.dtype) if interpolation == "linear" else 0.5
            result = lower_values.lerp(upper_values, weight)
        else:
            (result,) = _take_ranks(rows, base_ranks)
        result = result.to(input.dtype)
        return result.movedim(-1, 0).reshape(*quantiles.shape, *shape) if quantiles.ndim else result.reshape(shape)

    nan_policy = "NaN is ignored" if skips_nan else "NaN propagates"
    quantile.__doc__ = (
        f"Return the quantiles `q` along `dim`, or of all elements. {nan_policy}.\n\n"
        "`interpolation` is 'linear', 'lower', 'higher', 'midpoint' or 'nearest'."
    )
    op(name, out=True, autocast={"cpu": "float32"})(quantile)


_register_quantile("quantile", False)
_register_quantile("nanquantile", True)


def _get_adjacent_views(input: Tensor, dim: int) -> tuple[Tensor, Tensor]:
    """Return views of `input` without the last and without the first index along `dim`."""
    size = input.size(dim)
    length = size and size - 1
    return input.narrow(dim, 0, length), input.narrow(dim, size - length, length)


@op(out=True)
def diff(
    input: Tensor, n: int = 1, dim: int = -1, prepend: Tensor | None = None, append: Tensor | None = None
) -> Tensor:
    """Return the `n`th forward difference along `dim`, after concatenating `prepend` and `append` to `input`."""
    if input.ndim == 0 or operator.index(n) < 0:
        raise RuntimeError(f"input.ndim must be positive and n non-negative, but got {input.ndim} and {n}")
    if n and (prepend is not None or append is not None):
        input = cat([tensor for tensor in (prepend, input, append) if tensor is not None], dim)
    if n == 0 or input.numel() == 0 or n >= input.size(dim):
        return input.narrow(dim, 0, max(input.size(dim) - n, 0)).clone()
    dtype, result = input.dtype, input if n == 1 else upcast_reduced_float(input)
    for _ in range(n):
        left, right = _get_adjacent_views(result, dim)
        result = right != left if dtype.kind == "b" else right - left
    return result if result.dtype is dtype else result.to(dtype)


def _get_integral_dtype(y: Tensor, x: Tensor | None, dx: float | None) -> DType:
    """Check the arguments of `trapezoid`, and return the dtype of its result."""
    if x is not None and dx is not None:
        raise TypeError("x or dx must be None, but got both")
    if y.dtype.kind == "b" or (x is not None and x.dtype.kind == "b"):
        raise RuntimeError("y and x must have numeric dtypes, but got bool")
    dtype = y.dtype if x is None else promote_types(y.dtype, x.dtype)
    return dtype if dtype.kind in "fc" else get_default_dtype()


def _compute_double_areas(y: Tensor, x: Tensor | None, dx: float | None, dim: int) -> Tensor:
    """Return twice the area between consecutive samples, in at least float32. `dim` must be negative."""
    left, right = _get_adjacent_views(upcast_reduced_float(promote_to_floating(y) if x is None else y), dim)
    if x is None:
        return (left + right).mul_(1.0 if dx is None else dx)
    if x.ndim == 1:
        if len(x) != y.shape[dim]:
            raise RuntimeError(f"x must have {y.shape[dim]} elements, the size of y along dim, but got {len(x)}")
        x = x.view(len(x), *[1] * (-dim - 1))
    return (left + right) * diff(upcast_reduced_float(x)[(None,) * (y.ndim - x.ndim)], dim=dim)


@op(method=False, aliases=("trapz",), autocast={"cuda": "float32"})
def trapezoid(y: Tensor, x: Tensor | None = None, *, dx: float | None = None, dim: int = -1) -> Tensor:
    """Integrate `y` along `dim` by the trapezoidal rule, with sample points `x` or uniform spacing `dx`."""
    dtype, dim = _get_integral_dtype(y, x, dx), normalize_dim(dim, y.ndim) - y.ndim
    if x is not None or y.size(dim) < 2 or y.numel() <= CHUNK_SIZE:
        return (_compute_double_areas(y, x, dx, dim).sum(dim) / 2).to(dtype)
    # Each interior sample has the weight 1 and each end 1/2, which needs no temporary of the size of `y`.
    first_sample, interior_samples, last_sample = y.split([1, y.size(dim) - 2, 1], dim)
    sum_dtype = promote_types(dtype, get_dtype_by_name("float32"))
    total = (
        interior_samples.sum(dim, dtype=sum_dtype) + cat([first_sample, last_sample], dim).sum(dim, dtype=sum_dtype) / 2
    )
    return (total if dx is None else total * dx).to(dtype)


@op(method=False, autocast={"cuda": "float32"})
def cumulative_trapezoid(y: Tensor, x: Tensor | None = None, *, dx: float | None = None, dim: int = -1) -> Tensor:
    """Return the cumulative integral of `y` along `dim` by the trapezoidal rule. See `trapezoid`."""
    dtype, dim = _get_integral_dtype(y, x, dx), normalize_dim(dim, y.ndim) - y.ndim
    sums = _compute_double_areas(y, x, dx, dim).cumsum(dim)
    return promote_to_floating(sums).div_(2).to(dtype)
