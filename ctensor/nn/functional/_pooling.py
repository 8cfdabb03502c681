"""Pooling in one to three dimensions. Each family is defined once, by a function that takes the dimension count."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import ctensor
from ctensor._core import Tensor
from ctensor._ops.nn import pooling
from ctensor._ops.pointwise.composite import upcast_reduced_float
from ctensor._ops.reduction.primitives import read_max_magnitude
from ctensor._ops.validation import check_floating_point
from ctensor._runtime.registry import AutocastPolicies, op
from ctensor.nn.functional._common import functional_op

__all__ = [
    "adaptive_avg_pool1d", "adaptive_avg_pool2d", "adaptive_avg_pool3d", "adaptive_max_pool1d",
    "adaptive_max_pool1d_with_indices", "adaptive_max_pool2d", "adaptive_max_pool2d_with_indices",
    "adaptive_max_pool3d", "adaptive_max_pool3d_with_indices", "avg_pool1d", "avg_pool2d", "avg_pool3d",
    "fractional_max_pool2d", "fractional_max_pool2d_with_indices", "fractional_max_pool3d",
    "fractional_max_pool3d_with_indices", "lp_pool1d", "lp_pool2d", "lp_pool3d", "max_pool1d",
    "max_pool1d_with_indices", "max_pool2d", "max_pool2d_with_indices", "max_pool3d", "max_pool3d_with_indices",
    "max_unpool1d", "max_unpool2d", "max_unpool3d",
]  # fmt: skip

Sizes = int | Sequence[int]
_MAX_SMALL_PLANE_SIZE = 1024
_FLOAT32_ON_CPU: AutocastPolicies = {"cpu": "float32"}
# PyTorch's CPU autocast converts the input of `max_pool3d` only if no indices are returned.
_pool_maxima_in_float32 = op("max_pool3d", function=False, method=False, autocast=_FLOAT32_ON_CPU)(pooling.pool_maxima)


def _register_operator(
    definition: Any, name: str, autocast: Any, is_top_level: bool = False, out: bool = False
) -> Callable[..., Any]:
    """Return `definition` as the operator `name`."""
    definition.__name__ = definition.__qualname__ = name
    register = op(method=False, autocast=autocast) if is_top_level else functional_op(out=out, autocast=autocast)
    return register(definition)


def _get_autocast_policy(ndim: int) -> AutocastPolicies | None:
    return _FLOAT32_ON_CPU if ndim == 3 else None


def _expand_sizes(sizes: Any, name: str, ndim: int) -> tuple[Any, ...]:
    values = tuple(sizes) if isinstance(sizes, Sequence) else (sizes,)
    if len(values) not in (1, ndim):
        raise RuntimeError(f"{name} must be a number or a sequence of {ndim}, but got {sizes}")
    return values * (ndim // len(values))


def _pool_integer_maxima(input: Tensor, windows: pooling.Windows, ndim: int, return_indices: bool) -> Any:
    if input.dtype is ctensor.bool or input.is_complex():
        raise NotImplementedError(f"input must have an integer or floating-point dtype, but got {input.dtype}")
    lowest = input.dtype.get_value_bounds()[0]  # the result of a window with no element
    if input.itemsize < 8 or (input.is_cpu and read_max_magnitude(input) <= 2**53):
        keys = input.float() if input.itemsize < 4 else input.double()
        values, indices = pooling.pool_maxima(keys, windows, return_indices)
        return values.clamp_min_(lowest).to(input.dtype), indices
    keys = ctensor.searchsorted(input.flatten().sort()[0], input.contiguous()).double()  # float64 represents each rank
    indices = pooling.pool_maxima(keys, windows, True)[1]
    values = input.flatten(-ndim).gather(-1, indices.flatten(-ndim).clamp_min(0)).view(indices.shape)
    return ctensor.where(indices >= 0, values, lowest), indices


def pool_integer_averages(input: Tensor, windows: pooling.Windows, count_include_pad: bool, divisor: int) -> Tensor:
    """Return the truncated quotients of exact float64 sums. Large int64 values are summed as two halves."""
    if input.is_cpu and read_max_magnitude(input) * input.numel() < 2**53:
        return pooling.pool_averages(input.double(), windows, count_include_pad, divisor).long()

    def sum_windows(values: Tensor) -> Tensor:
        return pooling.pool_averages(values.double(), windows, False, 1)

    totals = (sum_windows(input >> 32).long() << 32) + sum_windows(input & 0xFFFFFFFF).long()
    if divisor:
        return totals.div(divisor, rounding_mode="trunc")
    ones = ctensor.ones_like(input, dtype=ctensor.float64)
    divisors = sum_windows(ones) / pooling.pool_averages(ones, windows, count_include_pad, 0)
    return totals.div(divisors.round().long(), rounding_mode="trunc")


def _define_max_pool(ndim: int, suffix: str = "", is_top_level: bool = False) -> Callable[..., Any]:
    def max_pool(
        input: Tensor,
        kernel_size: Sizes,
        stride: Sizes | None = None,
        padding: Sizes = 0,
        dilation: Sizes = 1,
        ceil_mode: bool = False,
        return_indices: bool = False,
    ) -> Any:
        """Return the maximum of each window. NaN propagates.

        `stride` defaults to `kernel_size`, and `ceil_mode` adds a last window that extends past the padded input.
        With `return_indices`, or under a name that ends in `_with_indices`, also return each maximum's index in the
        flattened spatial dimensions.
        """
        windows = pooling.describe_sliding_windows(input, ndim, kernel_size, stride, padding, dilation, ceil_mode)
        return_indices = return_indices or bool(suffix)
        if input.dtype.is_floating_point:
            pool = _pool_maxima_in_float32 if ndim == 3 and not return_indices else pooling.pool_maxima
            values, indices = pool(input, windows, return_indices)
        else:
            values, indices = _pool_integer_maxima(input, windows, ndim, return_indices)
        if return_indices:
            return values, indices
        return values.contiguous() if ndim == 1 and not values.requires_grad else values  # PyTorch's layout

    return _register_operator(max_pool, f"max_pool{ndim}d{suffix}", "composite" if ndim == 3 else None, is_top_level)


def _define_avg_pool(ndim: int, is_top_level: bool = False) -> Callable[..., Tensor]:
    def avg_pool(
        input: Tensor,
        kernel_size: Sizes,
        stride: Sizes | None = None,
        padding: Sizes = 0,
        ceil_mode: bool = False,
        count_include_pad: bool = True,
        divisor_override: int | None = None,
    ) -> Tensor:
        """Return the mean of each window.

        `stride` defaults to `kernel_size`, and `ceil_mode` adds a last window that extends past the padded input.
        `count_include_pad` counts the zeros of the padding, and `divisor_override` replaces the count.
        """
        if divisor_override == 0:
            raise RuntimeError("divisor_override must be nonzero, but got 0")
        windows = pooling.describe_sliding_windows(input, ndim, kernel_size, stride, padding, 1, ceil_mode)
        pool = pool_integer_averages if input.dtype is ctensor.int64 else pooling.pool_averages
        result = pool(input, windows, count_include_pad, divisor_override or 0)
        return result.contiguous() if ndim == 3 else result  # PyTorch's layout

    return _register_operator(avg_pool, f"avg_pool{ndim}d", _get_autocast_policy(ndim), is_top_level, out=ndim > 1)


def _define_adaptive_max_pool(ndim: int, suffix: str = "") -> Callable[..., Any]:
    def adaptive_max_pool(input: Tensor, output_size: int | Sequence[int | None], return_indices: bool = False) -> Any:
        """Return the maxima of windows that divide the input evenly into `output_size`, where None keeps a size.

        With `return_indices`, or under a name that ends in `_with_indices`, also return each maximum's index in the
        flattened spatial dimensions.
        """
        windows = pooling.describe_adaptive_windows(input, ndim, output_size)
        values, indices = pooling.pool_maxima(input, windows, return_indices or bool(suffix))
        if ndim == 3:  # PyTorch's layout
            values, indices = values.contiguous(), None if indices is None else indices.contiguous()
        return values if indices is None else (values, indices)

    return _register_operator(adaptive_max_pool, f"adaptive_max_pool{ndim}d{suffix}", _get_autocast_policy(ndim))


def _is_batch_of_small_planes(input: Tensor, ndim: int) -> bool:
    if not (input.is_cpu and input.dtype.is_floating_point and input.ndim == ndim + 2):
        return False
    return 0 < input.numel() <= _MAX_SMALL_PLANE_SIZE * len(input) * input.size(1)


def _define_adaptive_avg_pool(ndim: int, is_top_level: bool = False) -> Callable[..., Tensor]:
    spatial_dims, global_size = tuple(range(-ndim, 0)), [1] * ndim

    def adaptive_avg_pool(input: Tensor, output_size: int | Sequence[int | None]) -> Tensor:
        """Return the means of windows that divide the input evenly into `output_size`, where None keeps a size."""
        sizes = list(output_size) if isinstance(output_size, (tuple, list)) else [output_size] * ndim
        if sizes == global_size and input.ndim >= ndim and not _is_batch_of_small_planes(input, ndim):
            return input.mean(spatial_dims, True)  # which sums pairwise, and divides one plane among threads
        result = pooling.pool_averages(input, pooling.describe_adaptive_windows(input, ndim, output_size), False, 0)
        return result.contiguous() if ndim == 3 else result  # PyTorch's layout

    return _register_operator(adaptive_avg_pool, f"adaptive_avg_pool{ndim}d", _get_autocast_policy(ndim), is_top_level)


def _define_lp_pool(
    ndim: int, max_pool: Callable[..., Tensor], avg_pool: Callable[..., Tensor]
) -> Callable[..., Tensor]:
    def lp_pool(
        input: Tensor, norm_type: float, kernel_size: Sizes, stride: Sizes | None = None, ceil_mode: bool = False
    ) -> Tensor:
        """Return `(sum of x ** norm_type) ** (1 / norm_type)` for each window. The gradient is 0 where the sum is."""
        if norm_type in (math.inf, -math.inf):
            maxima = max_pool(input.abs() if norm_type > 0 else -input.abs(), kernel_size, stride, 0, 1, ceil_mode)
            return maxima if norm_type > 0 else -maxima
        values = upcast_reduced_float(input)
        means = avg_pool(values.pow(norm_type), kernel_size, stride, 0, ceil_mode)
        if means.requires_grad:
            means = means.where(means != 0, 0)
        result = (means * math.prod(_expand_sizes(kernel_size, "kernel_size", ndim))).pow(1 / norm_type)
        return result if values is input else result.to(input.dtype)

    lp_pool.__name__ = lp_pool.__qualname__ = f"lp_pool{ndim}d"
    return functional_op(autocast="float32" if ndim == 3 else {"cuda": "float32"})(lp_pool)


def _get_unpooled_size(input: Tensor, ndim: int, output_size: Any, **window: Any) -> list[int]:
    kernel_sizes, strides, paddings = (_expand_sizes(value, name, ndim) for name, value in window.items())
    sizes = [(input.size(d - ndim) - 1) * strides[d] + kernel_sizes[d] - 2 * paddings[d] for d in range(ndim)]
    if min(strides) <= 0:
        raise RuntimeError(f"stride must be positive, but got {list(strides)}")
    if output_size is not None:
        if len(output_size) not in (ndim, ndim + 2):
            raise ValueError(f"output_size must have {ndim} or {ndim + 2} elements, but got {output_size}")
        if any(abs(output_size[d - ndim] - sizes[d]) >= strides[d] for d in range(ndim)):
            raise ValueError(
                f"output_size must differ from {sizes} by less than stride={list(strides)}, but got {output_size}"
            )
        sizes = list(output_size[-ndim:])
    if min(sizes) < 0:
        raise ValueError(f"output_size must be non-negative, but got {sizes}")
    return sizes


def _define_max_unpool(ndim: int) -> Callable[..., Tensor]:
    def max_unpool(
        input: Tensor,
        indices: Tensor,
        kernel_size: Sizes,
        stride: Sizes | None = None,
        padding: Sizes = 0,
        output_size: Sequence[int] | None = None,
    ) -> Tensor:
        """Return zeros with `input` at the `indices` that max pooling with the same arguments returned.

        `output_size` chooses among the sizes that pool to the size of `input`.
        """
        check_floating_point(input)
        if input.ndim - ndim not in (1, 2) or 0 in input.shape[1:]:
            raise RuntimeError(
                f"input must have {ndim + 1} or {ndim + 2} dimensions, of which only the first may be empty, but got "
                f"shape {list(input.shape)}"
            )
        if indices.dtype is not ctensor.int64 or indices.shape != input.shape:
            raise RuntimeError(
                f"indices must be int64 with the shape of input, {list(input.shape)}, but got {indices.dtype} and "
                f"{list(indices.shape)}"
            )
        stride = kernel_size if stride is None else stride
        sizes = _get_unpooled_size(input, ndim, output_size, kernel_size=kernel_size, stride=stride, padding=padding)
        if ndim == input.ndim - 2 == 2 and pooling.describe_adaptive_windows(input, 2, 1).is_channels_last:
            result = input.new_zeros(len(input), math.prod(sizes), input.size(1))
            return result.scatter_(1, indices.flatten(2).mT, input.flatten(2).mT).mT.unflatten(2, sizes)
        result = input.new_zeros(*input.shape[:-ndim], math.prod(sizes))
        return result.scatter_(-1, indices.flatten(-ndim), input.flatten(-ndim)).unflatten(-1, sizes)

    return _register_operator(max_unpool, f"max_unpool{ndim}d", _FLOAT32_ON_CPU)


def _define_fractional_max_pool(ndim: int, suffix: str = "") -> Callable[..., Any]:
    def fractional_max_pool(
        input: Tensor,
        kernel_size: Sizes,
        output_size: Sizes | None = None,
        output_ratio: float | Sequence[float] | None = None,
        return_indices: bool = False,
        _random_samples: Tensor | None = None,
    ) -> Any:
        """Return the maxima of windows at random distances, which give `output_size`, or `output_ratio` of the input.

        With `return_indices`, or under a name that ends in `_with_indices`, also return each maximum's index in the
        flattened spatial dimensions.
        """
        check_floating_point(input)
        if output_size is None:
            if output_ratio is None:
                raise ValueError("one of output_size and output_ratio must be given, but both are None")
            ratios = _expand_sizes(output_ratio, "output_ratio", ndim)
            output_size = [int(size * ratio) for size, ratio in zip(input.shape[-ndim:], ratios, strict=False)]
        windows = pooling.describe_fractional_windows(input, ndim, kernel_size, output_size, _random_samples)
        values, indices = pooling.pool_maxima(input, windows, return_indices or bool(suffix))
        return values if indices is None else (values, indices)

    return _register_operator(fractional_max_pool, f"fractional_max_pool{ndim}d{suffix}", _FLOAT32_ON_CPU)


max_pool1d, max_pool2d, max_pool3d = (_define_max_pool(ndim, is_top_level=True) for ndim in (1, 2, 3))
max_pool1d_with_indices, max_pool2d_with_indices, max_pool3d_with_indices = (
    _define_max_pool(ndim, "_with_indices", is_top_level=ndim == 1) for ndim in (1, 2, 3)
)
avg_pool1d, avg_pool2d, avg_pool3d = (_define_avg_pool(ndim, is_top_level=ndim == 1) for ndim in (1, 2, 3))
adaptive_max_pool1d, adaptive_max_pool2d, adaptive_max_pool3d = map(_define_adaptive_max_pool, (1, 2, 3))
adaptive_max_pool1d_with_indices, adaptive_max_pool2d_with_indices, adaptive_max_pool3d_with_indices = (
    _define_adaptive_max_pool(ndim, "_with_indices") for ndim in (1, 2, 3)
)
adaptive_avg_pool1d, adaptive_avg_pool2d, adaptive_avg_pool3d = (
    _define_adaptive_avg_pool(ndim, is_top_level=ndim == 1) for ndim in (1, 2, 3)
)
lp_pool1d, lp_pool2d, lp_pool3d = map(
    _define_lp_pool, (1, 2, 3), (max_pool1d, max_pool2d, max_pool3d), (avg_pool1d, avg_pool2d, avg_pool3d)
)
max_unpool1d, max_unpool2d, max_unpool3d = map(_define_max_unpool, (1, 2, 3))
fractional_max_pool2d, fractional_max_pool3d = map(_define_fractional_max_pool, (2, 3))
fractional_max_pool2d_with_indices, fractional_max_pool3d_with_indices = (
    _define_fractional_max_pool(ndim, "_with_indices") for ndim in (2, 3)
)


@op("adaptive_max_pool1d", method=False)
def _adaptive_max_pool1d_top_level(input: Tensor, output_size: Sizes) -> tuple[Tensor, Tensor]:
    """Return the maxima of windows that divide the last dimension evenly into `output_size`, and their indices."""
    return adaptive_max_pool1d_with_indices(input, output_size)
