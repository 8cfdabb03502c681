"""Batch normalization with the statistics of all ranks."""

from typing import Any

import ctensor
from ctensor import distributed
from ctensor._core import Tensor
from ctensor.autograd.function import Function, once_differentiable
from ctensor.nn import functional as F


def _list_reduced_dims(input: Tensor) -> list[int]:
    return [0, *range(2, input.ndim)]


def _compute_statistics(input: Tensor, group: Any) -> tuple[Tensor, Tensor, int]:
    """Return each channel's mean, biased variance and element count over all ranks. A rank may have no samples."""
    local = ctensor.zeros(3, input.size(1), dtype=ctensor.float64, device=input.device)
    if input.numel():
        local[0], local[1] = ctensor.var_mean(input, _list_reduced_dims(input), correction=0)
        local[2] = input.numel() // input.size(1)
    gathered = local.new_empty(distributed.get_world_size(group), *local.shape)
    distributed.all_gather_into_tensor(gathered, local, group)
    variances, means, counts = gathered.unbind(1)
    if (count := int(counts[:, 0].sum())) < 2:
        raise ValueError(f"Expected more than 1 value per channel when training, but got {count} in all ranks")
    mean = (means * counts).sum(0) / count
    variance = ((variances + (means - mean).square()) * counts).sum(0) / count
    return mean.to(input.dtype), variance.to(input.dtype), count


class _SyncBatchNorm(Function):
    @staticmethod
    def forward(
        ctx: Any, input: Tensor, weight: Tensor | None, bias: Tensor | None, statistics: Any, eps: float, group: Any
    ) -> Tensor:
        mean, variance, ctx.count = statistics
        ctx.group = group
        ctx.save_for_backward(input, weight, mean, (variance + eps).rsqrt())
        return F.batch_norm(input, mean, variance, weight, bias, False, 0.0, eps)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        input, weight, mean, inverse_std = ctx.saved_tensors
        dims, channel_shape = _list_reduced_dims(input), (-1, *[1] * (input.ndim - 2))
        normalized = (input - mean.view(channel_shape)).mul_(inverse_std.view(channel_shape))
        grad_bias, grad_weight, grad_input = grad.sum(dims), (grad * normalized).sum(dims), None
        if ctx.needs_input_grad[0]:
            distributed.all_reduce(sums := ctensor.stack([grad_bias, grad_weight]), group=ctx.group)
            mean_grad, mean_product = (row.view(channel_shape) for row in sums / ctx.count)
            scale = inverse_std if weight is None else inverse_std * weight
            grad_input = normalized.mul_(-mean_product).add_(grad).sub_(mean_grad).mul_(scale.view(channel_shape))
        _, needs_weight_grad, needs_bias_grad, *_ = ctx.needs_input_grad
        return (
            grad_input,
            grad_weight if needs_weight_grad else None,
            grad_bias if needs_bias_grad else None,
            None,
            None,
            None,
        )


def sync_batch_norm(
    group: Any,
    input: Tensor,
    running_mean: Tensor | None,
    running_var: Tensor | None,
    weight: Tensor | None,
    bias: Tensor | None,
    training: bool,
    momentum: float,
    eps: float,
) -> Tensor:
    """Do what `batch_norm` does in training, for the concatenation of the inputs of the ranks in `group`."""
    if not input.is_floating_point():
        raise RuntimeError(f"input must have a floating-point dtype, but got {input.dtype}")
    dtype = ctensor.promote_types(input.dtype, ctensor.float32)
    values = input.to(dtype)
    weight, bias = (None if tensor is None else tensor.to(dtype) for tensor in (weight, bias))
    mean, variance, count = _compute_statistics(values.detach(), group)
    output: Tensor = _SyncBatchNorm.apply(values, weight, bias, (mean, variance, count), eps, group)
    for running, value in ((running_mean, mean), (running_var, variance * (count / (count - 1)))):
        if running is not None:
            running.data.copy_(running.data.to(dtype).lerp(value, momentum))
    return output.to(input.dtype)
