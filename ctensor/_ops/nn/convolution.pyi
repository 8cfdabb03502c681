# Written by tools/make_stubs.py. Do not edit.
from typing import Any

from ctensor._core import Tensor
from ctensor._typing import Integer, Shape

Convolution: Any
KERNEL_NAMES: Any

def compute_input_grad(
    input: Tensor, weight: Tensor, grad_output: Tensor, stride: Shape, padding: Shape, dilation: Shape, groups: Integer
) -> Tensor:
    """Return the gradient of a convolution's `input`, whose values are not read."""

def compute_weight_grad(
    input: Tensor, weight: Tensor, grad_output: Tensor, stride: Shape, padding: Shape, dilation: Shape, groups: Integer
) -> Tensor:
    """Return the gradient of a convolution's `weight`, whose values are not read."""

def conv1d(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = ...,
    stride: Shape = ...,
    padding: Any = ...,
    dilation: Shape = ...,
    groups: Integer = ...,
) -> Tensor:
    """Cross-correlate `input`, of shape [N, C, L] or [C, L], with `weight`. `conv2d` describes the parameters."""

def conv2d(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = ...,
    stride: Shape = ...,
    padding: Any = ...,
    dilation: Shape = ...,
    groups: Integer = ...,
) -> Tensor:
    """Cross-correlate `input`, of shape [N, C, H, W] or [C, H, W], with `weight`, and add `bias` to each channel.

    `weight` has the shape [out_channels, C / groups, kernel_height, kernel_width]. Each of the `groups` groups of
    output channels reads one group of input channels. `stride`, `padding` and `dilation` are an int, or one for each
    spatial dimension. `padding` adds zeros on both sides; it may also be "valid" for none, or "same" to keep the
    input's size. The result is channels last if `input` or `weight` is."""

def conv3d(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = ...,
    stride: Shape = ...,
    padding: Any = ...,
    dilation: Shape = ...,
    groups: Integer = ...,
) -> Tensor:
    """Cross-correlate `input`, of shape [N, C, D, H, W] or [C, D, H, W], with `weight`, as `conv2d` does."""

def conv_transpose1d(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = ...,
    stride: Shape = ...,
    padding: Shape = ...,
    output_padding: Shape = ...,
    groups: Integer = ...,
    dilation: Shape = ...,
) -> Tensor:
    """Apply the transpose of `conv1d` to `input`. `conv_transpose2d` describes the parameters."""

def conv_transpose2d(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = ...,
    stride: Shape = ...,
    padding: Shape = ...,
    output_padding: Shape = ...,
    groups: Integer = ...,
    dilation: Shape = ...,
) -> Tensor:
    """Apply the transpose of `conv2d` to `input`, and add `bias` to each channel.

    `weight` has the shape [C, out_channels / groups, kernel_height, kernel_width]. Each spatial size of the result is
    `(size - 1) * stride - 2 * padding + dilation * (kernel_size - 1) + output_padding + 1`."""

def conv_transpose3d(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = ...,
    stride: Shape = ...,
    padding: Shape = ...,
    output_padding: Shape = ...,
    groups: Integer = ...,
    dilation: Shape = ...,
) -> Tensor:
    """Apply the transpose of `conv3d` to `input`. `conv_transpose2d` describes the parameters."""

def convolution(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    stride: Shape,
    padding: Shape,
    dilation: Shape,
    transposed: Any,
    output_padding: Shape,
    groups: Integer,
) -> Tensor:
    """Apply a convolution, or its transpose, to a batched `input`, in as many dimensions as `weight` has."""
