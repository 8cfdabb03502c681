"""Layers that move elements between the channel dimension and the spatial dimensions."""

from ctensor._core import Tensor
from ctensor.nn import functional as F
from ctensor.nn.modules._base import Layer

__all__ = ["PixelShuffle", "PixelUnshuffle"]


class PixelShuffle(Layer):
    """Rearrange shape [..., C * r * r, H, W] to [..., C, H * r, W * r], where r is `upscale_factor`."""

    _repr_attributes = "upscale_factor"

    def __init__(self, upscale_factor: int) -> None:
        super().__init__()
        self.upscale_factor = upscale_factor

    def forward(self, input: Tensor) -> Tensor:
        return F.pixel_shuffle(input, self.upscale_factor)


class PixelUnshuffle(Layer):
    """Rearrange shape [..., C, H * r, W * r] to [..., C * r * r, H, W], where r is `downscale_factor`."""

    _repr_attributes = "downscale_factor"

    def __init__(self, downscale_factor: int) -> None:
        super().__init__()
        self.downscale_factor = downscale_factor

    def forward(self, input: Tensor) -> Tensor:
        return F.pixel_unshuffle(input, self.downscale_factor)
