"""Fold a batch normalization in evaluation mode into the convolution or linear layer before it."""

import copy
from typing import Any

from ctensor._core import Tensor
from ctensor._ops.pointwise.composite import upcast_reduced_float
from ctensor.nn.modules.module import Module
from ctensor.nn.parameter import Parameter

__all__ = ["fuse_conv_bn_eval", "fuse_conv_bn_weights", "fuse_linear_bn_eval", "fuse_linear_bn_weights"]


def fuse_conv_bn_weights(
    conv_w: Tensor, conv_b: Tensor | None, bn_rm: Tensor, bn_rv: Tensor, bn_eps: float, bn_w: Tensor | None,
    bn_b: Tensor | None, transpose: bool = False,
) -> tuple[Parameter, Parameter]:  # fmt: skip
    """Return the weight and the bias of one convolution that equals a convolution and a batch normalization.

    The `bn_` arguments are the running mean and variance, epsilon, weight and bias. `transpose` means that `conv_w`
    belongs to a transposed convolution.
    """
    scale = (upcast_reduced_float(bn_rv) + bn_eps).rsqrt()
    scale = scale if bn_w is None else scale * bn_w
    mean = upcast_reduced_float(bn_rm)
    bias = (-mean if conv_b is None else conv_b - mean) * scale
    bias = bias if bn_b is None else bias + bn_b
    if transpose:  # the weight's shape is [group_count * inputs per group, outputs per group, ...]
        group_scales = scale.view(-1, 1, min(conv_w.size(1), len(scale)), *[1] * (conv_w.ndim - 2))
        weight = (conv_w.unflatten(0, (len(group_scales), -1)) * group_scales).flatten(0, 1)
    else:
        weight = conv_w * scale.view(-1, *[1] * (conv_w.ndim - 1))
    return (
        Parameter(weight.to(conv_w.dtype), conv_w.requires_grad),
        Parameter(bias.to((conv_w if conv_b is None else conv_b).dtype), conv_b is not None and conv_b.requires_grad),
    )


def fuse_linear_bn_weights(
    linear_w: Tensor, linear_b: Tensor | None, bn_rm: Tensor, bn_rv: Tensor, bn_eps: float, bn_w: Tensor | None,
    bn_b: Tensor | None,
) -> tuple[Parameter, Parameter]:  # fmt: skip
    """Return the weight and the bias of one linear layer, as `fuse_conv_bn_weights` does for a convolution."""
    return fuse_conv_bn_weights(linear_w, linear_b, bn_rm, bn_rv, bn_eps, bn_w, bn_b)


def fuse_conv_bn_eval(conv: Any, bn: Module, transpose: bool = False) -> Any:
    """Return a copy of `conv` that computes `bn(conv(input))`. `transpose` means that `conv` is transposed."""
    if conv.training or bn.training:
        raise AssertionError("both modules must be in eval mode to be fused, but got one in training mode")
    if bn.running_mean is None or bn.running_var is None:
        raise AssertionError("bn must have running statistics, but got track_running_stats=False")
    result = copy.deepcopy(conv)
    result.weight, result.bias = fuse_conv_bn_weights(
        conv.weight, conv.bias, bn.running_mean, bn.running_var, bn.eps, bn.weight, bn.bias, transpose
    )
    return result


def fuse_linear_bn_eval(linear: Any, bn: Module) -> Any:
    """Return a copy of `linear` that computes `bn(linear(input))`."""
    if bn.num_features not in (1, linear.out_features):
        raise AssertionError(f"bn.num_features must be 1 or {linear.out_features}, but got {bn.num_features}")
    return fuse_conv_bn_eval(linear, bn)
