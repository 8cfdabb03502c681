# Written by tools/make_stubs.py. Do not edit.
import builtins
from typing import Any

from ctensor._core import Tensor

channel_shuffle_backward: Any
pixel_shuffle_backward: Any

def shuffle_channels(input: Tensor, groups: object) -> Tensor:
    """Transpose dimension 1, viewed as a matrix with `groups` rows."""

def shuffle_pixels(input: Tensor, factor: object, is_inverse: builtins.bool) -> Tensor:
    """Move blocks of `factor` by `factor` pixels out of the channels, or into them if `is_inverse`."""
