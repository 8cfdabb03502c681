"""The layer that mixes groups of channels."""

from ctensor._core import Tensor
from ctensor.nn import functional as F
from ctensor.nn.modules._base import Layer

__all__ = ["ChannelShuffle"]


class ChannelShuffle(Layer):
    """Divide dimension 1 into `groups` groups of consecutive channels, and interleave them."""

    _repr_attributes = "groups"

    def __init__(self, groups: int) -> None:
        super().__init__()
        self.groups = groups

    def forward(self, input: Tensor) -> Tensor:
        return F.channel_shuffle(input, self.groups)
