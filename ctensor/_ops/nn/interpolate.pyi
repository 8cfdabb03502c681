# Written by tools/make_stubs.py. Do not edit.
from typing import Any

from ctensor._core import Tensor

resample: Any

def upsample(
    input: Tensor, size: object, scale_factors: object, mode: object, align_corners: object, antialias: object
) -> Tensor:
    """Resize a 3-D, 4-D or 5-D `input`. One of `size` and `scale_factors` has a value for each spatial dimension."""

upsample_backward: Any
