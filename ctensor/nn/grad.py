"""The gradients of convolutions, as functions. The other parameters are those of `nn.functional.conv2d`."""

from ctensor._core import Tensor
from ctensor._ops.nn.convolution import compute_input_grad, compute_weight_grad
from ctensor._typing import Shape

__all__ = ["conv1d_input", "conv1d_weight", "conv2d_input", "conv2d_weight", "conv3d_input", "conv3d_weight"]


def conv2d_input(
    input_size: Shape,
    weight: Tensor,
    grad_output: Tensor,
    stride: Shape = 1,
    padding: Shape = 0,
    dilation: Shape = 1,
    groups: int = 1,
) -> Tensor:
    """Return the gradient of a convolution's input, which has the shape `input_size`."""
    input = grad_output.new_empty(()).expand(input_size)
    return compute_input_grad(input, weight, grad_output, stride, padding, dilation, groups)


def conv2d_weight(
    input: Tensor,
    weight_size: Shape,
    grad_output: Tensor,
    stride: Shape = 1,
    padding: Shape = 0,
    dilation: Shape = 1,
    groups: int = 1,
) -> Tensor:
    """Return the gradient of a convolution's weight, which has the shape `weight_size`."""
    weight = grad_output.new_empty(()).expand(weight_size)
    return compute_weight_grad(input, weight, grad_output, stride, padding, dilation, groups)


# The shapes determine the number of dimensions.
conv1d_input = conv3d_input = conv2d_input
conv1d_weight = conv3d_weight = conv2d_weight
