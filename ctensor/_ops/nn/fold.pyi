# Written by tools/make_stubs.py. Do not edit.
from typing import Any

from ctensor._core import Tensor
from ctensor._typing import Shape

Windows: Any

def fold(
    input: Tensor,
    output_size: Shape,
    kernel_size: Shape,
    dilation: Shape = ...,
    padding: Shape = ...,
    stride: Shape = ...,
) -> Tensor:
    """Sum the columns of `input` into images of height and width `output_size`. This is the transpose of `unfold`."""

functions: Any

def unfold(
    input: Tensor, kernel_size: Shape, dilation: Shape = ..., padding: Shape = ..., stride: Shape = ...
) -> Tensor:
    """Return the sliding windows of `input`, of shape [N, C, H, W] or [C, H, W], as the columns of a matrix.

    The result has the shape [N, C * kernel_height * kernel_width, window_count]. The parameters are those of `conv2d`."""
