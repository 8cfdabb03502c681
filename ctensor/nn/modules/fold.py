"""Layers that extract sliding windows, and sum them into images."""

from ctensor._core import Tensor
from ctensor._typing import Shape
from ctensor.nn import functional as F
from ctensor.nn.modules._base import Layer

__all__ = ["Fold", "Unfold"]


class Fold(Layer):
    """Sum sliding windows into images, as `nn.functional.fold` does."""

    _repr_attributes = "output_size kernel_size dilation padding stride"

    def __init__(
        self, output_size: Shape, kernel_size: Shape, dilation: Shape = 1, padding: Shape = 0, stride: Shape = 1
    ) -> None:
        super().__init__()
        self.output_size, self.kernel_size = output_size, kernel_size
        self.dilation, self.padding, self.stride = dilation, padding, stride

    def forward(self, input: Tensor) -> Tensor:
        return F.fold(input, self.output_size, self.kernel_size, self.dilation, self.padding, self.stride)


class Unfold(Layer):
    """Extract the sliding windows of images, as `nn.functional.unfold` does."""

    _repr_attributes = "kernel_size dilation padding stride"

    def __init__(self, kernel_size: Shape, dilation: Shape = 1, padding: Shape = 0, stride: Shape = 1) -> None:
        super().__init__()
        self.kernel_size, self.dilation, self.padding, self.stride = kernel_size, dilation, padding, stride

    def forward(self, input: Tensor) -> Tensor:
        return F.unfold(input, self.kernel_size, self.dilation, self.padding, self.stride)
