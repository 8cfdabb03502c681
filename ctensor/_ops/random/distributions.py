"""`normal` and `multinomial`, composed from random fills, consuming the generator in the same order as PyTorch."""

import math
import operator
from typing import Any, cast

from ctensor._core import Tensor
from ctensor._dtype import get_dtype_by_name
from ctensor._ops.creation.factories import empty, empty_like
from ctensor._ops.reduction.primitives import read_value_range
from ctensor._ops.sorting.sort import searchsorted, topk
from ctensor._ops.validation import check_condition, is_violated
from ctensor._runtime.generator import Generator
from ctensor._runtime.registry import op
from ctensor._typing import Shape

_FLOAT64 = get_dtype_by_name("float64")
_MAX_BLOCK_SAMPLED_SIZE = 1 << 20  # the rows and the categories up to which one GPU kernel draws a sample


@op(method=False, factory=True, out=True)
def normal(
    mean: float | Tensor = 0.0,
    std: float | Tensor = 1.0,
    size: Shape | None = None,
    *,
    generator: Generator | None = None,
    **options: Any,
) -> Tensor:
    """Sample from normal distributions with the given `mean` and standard deviation `std`.

    If either is a tensor, the result has their broadcast shape. If both are scalars, `size` gives the shape.
    """
    if not isinstance(mean, Tensor) and not isinstance(std, Tensor):
        if size is None:
            raise TypeError("size must be given when mean and std are both numbers")
        result = empty(size, **options)
        result.detach().normal_(mean, std, generator=generator)
        return result
    if size is not None:
        raise TypeError(f"size must be None when mean or std is a tensor, but got {size}")
    if isinstance(std, Tensor) and is_violated(std >= 0):
        raise RuntimeError(f"std must be non-negative, but got an element {std.min().item()}")
    # A sample is not a differentiable function of the parameters; as in PyTorch, their gradient is zero.
    result = cast(Tensor, mean + std)
    if isinstance(mean, Tensor) and mean.dtype.is_floating_point:
        result = result.to(mean.dtype)
    mean, std = (value.detach() if isinstance(value, Tensor) else value for value in (mean, std))
    noise = result.new_empty(result.shape, **options)
    if isinstance(std, Tensor):
        noise.detach().normal_(generator=generator).mul_(std).add_(mean)
    else:
        noise.detach().normal_(0, std, generator=generator).add_(mean)
    return result.to(noise).copy_(noise) if result.requires_grad else noise


def _normalize_weights(weights: Tensor) -> Tensor:
    """Check each row of `weights`, and scale it if its sums or ratios could overflow or underflow."""
    # float16 noise can round to 0, which could select a zero weight. On the CPU, bfloat16 noise is PyTorch's.
    if weights.dtype.name == "float16" or (weights.is_cuda and weights.dtype.name == "bfloat16"):
        weights = weights.float()
    max_weights = weights.amax(1)
    if weights.is_cpu and weights.numel():
        low, high = read_value_range(max_weights)
        if low > 1e-15 and high < 1e15 and weights.amin().item() >= 0:
            return weights
    requirement = "input must contain finite, non-negative weights with a positive sum in each row"
    is_valid = (weights.amin(1) >= 0) & (max_weights > 0) & (max_weights < math.inf)
    check_condition(is_valid, "multinomial", requirement, lambda: weights[~is_valid][0])
    return weights / max_weights[:, None]


@op(out=True)
def multinomial(
    input: Tensor, num_samples: int, replacement: bool = False, *, generator: Generator | None = None
) -> Tensor:
    """Sample `num_samples` indices from a vector of weights, or from each row of a matrix of weights.

    The weights need not sum to 1. Without `replacement`, an index occurs at most once in each row.
    """
    if input.ndim not in (1, 2) or not input.dtype.is_floating_point or input.shape[-1] == 0:
        raise RuntimeError(
            f"input must be a floating-point vector or matrix with at least one category, but got {input.dtype} of "
            f"shape {list(input.shape)}"
        )
    if operator.index(num_samples) <= 0 or (num_samples > input.shape[-1] and not replacement):
        raise RuntimeError(
            f"num_samples must be positive, and at most {input.shape[-1]} without replacement, but got {num_samples} "
            f"with replacement={replacement}"
        )
    weights = input.detach().reshape(-1, input.shape[-1])
    if input.is_cuda and num_samples == 1 and max(weights.shape) <= _MAX_BLOCK_SAMPLED_SIZE:
        samples = weights._sample_category(generator)
    elif replacement and num_samples > 1:
        weights = _normalize_weights(weights)
        cumulative_weights = weights.cumsum(1, dtype=_FLOAT64)
        thresholds = (
            cumulative_weights.new_empty(len(cumulative_weights), num_samples)
            .uniform_(generator=generator)
            .mul_(cumulative_weights[:, -1:])
        )
        samples = searchsorted(cumulative_weights[:, :-1], thresholds, right=True)
    else:
        weights = _normalize_weights(weights)
        ratios = weights / empty_like(weights).exponential_(generator=generator)
        samples = ratios.argmax(1, keepdim=True) if num_samples == 1 else topk(ratios, num_samples).indices
    return samples if input.ndim == 2 else samples[0]
