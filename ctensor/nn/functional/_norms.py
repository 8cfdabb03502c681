"""Normalization by vector norms, and by means and variances."""

import math
from collections.abc import Sequence
from typing import Any

import ctensor
from ctensor._core import Tensor
from ctensor._ops.nn import pooling
from ctensor._ops.nn.normalization import normalize_batch, normalize_groups, normalize_trailing_dims
from ctensor._ops.pointwise.composite import upcast_reduced_float
from ctensor._ops.reduction.norm import vector_norm
from ctensor._runtime.registry import op
from ctensor.nn.functional._common import functional_op, register_functional
from ctensor.nn.functional._pooling import pool_integer_averages

__all__ = [
    "batch_norm", "cosine_similarity", "group_norm", "instance_norm", "layer_norm", "local_response_norm", "normalize",
    "rms_norm",
]  # fmt: skip

_FLOAT32_EPS, _FLOAT64_EPS = ctensor.finfo(ctensor.float32).eps, ctensor.finfo(ctensor.float64).eps


@functional_op(autocast={"cuda": "float32"})
def normalize(input: Tensor, p: float = 2.0, dim: Any = 1, eps: float = 1e-12, out: Tensor | None = None) -> Tensor:
    """Divide the vectors along `dim` by their `p`-norms. A norm below `eps` is replaced by `eps`."""
    upcast = upcast_reduced_float(input)  # in float16 the norm may overflow, and eps underflows
    result = ctensor.div(upcast, vector_norm(upcast, p, dim, keepdim=True).clamp_min(eps), out=out)
    return result.to(input.dtype) if out is None else result


@functional_op(autocast={"cuda": "float32"})
def cosine_similarity(input: Tensor, other: Tensor, dim: int = 1, eps: float = 1e-8) -> Tensor:
    """Return the cosine similarity of the vectors along `dim`. A norm below `eps` is replaced by `eps`."""
    dtype = ctensor.result_type(input, other)
    if not dtype.is_floating_point:
        raise RuntimeError(
            f"input and other must promote to a floating-point dtype, but got {input.dtype} and {other.dtype}"
        )
    operands = ctensor.broadcast_tensors(upcast_reduced_float(input.to(dtype)), upcast_reduced_float(other.to(dtype)))
    unit_x1, unit_x2 = (normalize(operand, 2, dim, eps) for operand in operands)
    return (unit_x1 * unit_x2).sum(dim).to(dtype)


def _check_normalized_shape(shape: Sequence[int]) -> None:
    if isinstance(shape, (Tensor, int)):
        actual = f"a tensor of shape {list(shape.shape)}" if isinstance(shape, Tensor) else shape
        raise TypeError(f"normalized_shape must be a sequence of ints, but got {actual}")


@functional_op(autocast={"cuda": "float32"})
def layer_norm(
    input: Tensor,
    normalized_shape: Sequence[int],
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    eps: float = 1e-5,
) -> Tensor:
    """Standardize `input` over its trailing `normalized_shape`, then multiply by `weight` and add `bias`.

    `eps` is added to the variance.
    """
    _check_normalized_shape(normalized_shape)
    return normalize_trailing_dims(input, normalized_shape, weight, bias, eps, True)


@functional_op(autocast={"cuda": "float32"})
def rms_norm(
    input: Tensor, normalized_shape: Sequence[int], weight: Tensor | None = None, eps: float | None = None
) -> Tensor:
    """Divide `input` by its root mean square over the trailing `normalized_shape`, then multiply by `weight`.

    `eps` is added to the mean square. It defaults to the machine epsilon of the computation's dtype.
    """
    if eps is None:
        eps = _FLOAT64_EPS if input.dtype.to_real() is ctensor.float64 else _FLOAT32_EPS
    _check_normalized_shape(normalized_shape)
    return normalize_trailing_dims(input, normalized_shape, weight, None, eps, False)


@register_functional
def batch_norm(
    input: Tensor,
    running_mean: Tensor | None,
    running_var: Tensor | None,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    training: bool = False,
    momentum: float = 0.1,
    eps: float = 1e-5,
) -> Tensor:
    """Standardize each channel (dimension 1) of `input`, then multiply by `weight` and add `bias`.

    With `training`, this uses the batch's statistics, and moves `running_mean` and `running_var` toward them in place
    by the fraction `momentum`. Otherwise it uses the running statistics. `eps` is added to the variance.
    """
    if input.shape == (0,):  # PyTorch accepts this shape, although it has no channels
        return input.clone()
    return normalize_batch(input, running_mean, running_var, weight, bias, training, momentum, eps)


@functional_op(autocast={"cuda": "float32"})
def group_norm(
    input: Tensor, num_groups: int, weight: Tensor | None = None, bias: Tensor | None = None, eps: float = 1e-5
) -> Tensor:
    """Split the channels (dimension 1) of each sample into `num_groups` groups, and standardize each group.

    Then multiply by `weight` and add `bias`, which have one value per channel. `eps` is added to the variance.
    """
    if input.ndim > 1 and input.numel() == num_groups == input.size(1):
        raise ValueError(f"input must have more than 1 value per group, but got shape {list(input.shape)}")
    return normalize_groups(input, num_groups, weight, bias, eps)


@register_functional
def instance_norm(
    input: Tensor,
    running_mean: Tensor | None = None,
    running_var: Tensor | None = None,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    use_input_stats: bool = True,
    momentum: float = 0.1,
    eps: float = 1e-5,
) -> Tensor:
    """Standardize each channel (dimension 1) of each sample, then multiply by `weight` and add `bias`.

    With `use_input_stats`, this uses each sample's statistics, and moves `running_mean` and `running_var` toward their
    means in place by the fraction `momentum`. Otherwise it uses the running statistics. `eps` is added to the variance.
    """
    if not use_input_stats:
        return normalize_batch(input.contiguous(), running_mean, running_var, weight, bias, False, momentum, eps)
    if math.prod(input.shape[2:]) == 1:
        raise ValueError(f"input must have more than 1 spatial element when training, but got {list(input.shape)}")
    batch_size, channel_count = input.shape[:2]
    if (running_mean is None and running_var is None) or not input.numel():
        weight = None if weight is None else weight[:]  # as in PyTorch, the gradient ignores `weight.data = ...`
        return normalize_groups(input.contiguous(), max(channel_count, 1), weight, bias, eps)
    # Each sample updates its own copy of the running statistics.
    copies = [None if x is None else x.repeat(batch_size) for x in (running_mean, running_var, weight, bias)]
    samples = input.contiguous().view(1, batch_size * channel_count, -1)
    result = normalize_batch(samples, copies[0], copies[1], copies[2], copies[3], True, momentum, eps)
    for running, copy in zip((running_mean, running_var), copies, strict=False):
        if running is not None and copy is not None:
            running.copy_(copy.view(batch_size, channel_count).mean(0))
    return result.view(input.shape)


def divide_by_local_response(
    input: Tensor, size: int, alpha: float, beta: float, k: float, is_cross_map: bool
) -> Tensor:
    """Divide `input` by `(k + alpha / size * s) ** beta`, where s sums the squares of a window of channels."""
    if size <= 0:
        raise RuntimeError(f"size must be positive, but got {size}")
    if input.numel() == 0:
        return input
    values = upcast_reduced_float(input)
    batch_size, channel_count = input.shape[:2]
    window_size = (size - 1) | 1 if is_cross_map else size
    squares = (values * values).reshape(batch_size, 1, channel_count, -1)
    windows = pooling.describe_sliding_windows(squares, 2, (window_size, 1), 1, (window_size // 2, 0), 1, False)
    pool = pool_integer_averages if input.dtype is ctensor.int64 else pooling.pool_averages
    means = pool(squares, windows, True, size)[:, :, :channel_count]
    if is_cross_map:  # PyTorch's running sum never drops the first channel
        means[:, :, window_size // 2 + 1 :] += squares[:, :, :1] / size
    result = values * (means.view(input.shape) * alpha + k).pow(-beta)
    return result if values is input else result.to(input.dtype)


@functional_op(autocast={"cpu": "composite", "cuda": "float32"})
def local_response_norm(input: Tensor, size: int, alpha: float = 1e-4, beta: float = 0.75, k: float = 1.0) -> Tensor:
    """Divide each element by `(k + alpha * m) ** beta`, where m is the mean square of `size` adjacent channels."""
    if input.ndim < 3:
        raise ValueError(f"input must have at least 3 dimensions, but got shape {list(input.shape)}")
    if input.ndim > 3 and input.is_cpu and ctensor.is_autocast_enabled("cpu"):  # PyTorch calls avg_pool3d
        input = upcast_reduced_float(input)
    return divide_by_local_response(input, size, alpha, beta, k, False)


# The top-level functions, whose arguments have another order. They ignore `cudnn_enabled`.


@op("batch_norm", method=False)
def _batch_norm_top_level(
    input: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    running_mean: Tensor | None,
    running_var: Tensor | None,
    training: bool,
    momentum: float,
    eps: float,
    cudnn_enabled: bool,
) -> Tensor:
    """Standardize each channel of `input`, as `nn.functional.batch_norm` does."""
    return batch_norm(input, running_mean, running_var, weight, bias, training, momentum, eps)


@op("instance_norm", method=False)
def _instance_norm_top_level(
    input: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    running_mean: Tensor | None,
    running_var: Tensor | None,
    use_input_stats: bool,
    momentum: float,
    eps: float,
    cudnn_enabled: bool,
) -> Tensor:
    """Standardize each channel of each sample of `input`, as `nn.functional.instance_norm` does."""
    return instance_norm(input, running_mean, running_var, weight, bias, use_input_stats, momentum, eps)


@op("group_norm", method=False, autocast={"cuda": "float32"})
def _group_norm_top_level(
    input: Tensor,
    num_groups: int,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    eps: float = 1e-5,
    cudnn_enabled: bool = True,
) -> Tensor:
    """Standardize each of `num_groups` groups of a sample's channels, as `nn.functional.group_norm` does."""
    return normalize_groups(input, num_groups, weight, bias, eps)
