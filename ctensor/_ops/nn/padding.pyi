# Written by tools/make_stubs.py. Do not edit.
from typing import Any

from ctensor._core import Tensor

constant_pad_backward: Any
fold_padding: Any
fold_padding_backward: Any

def pad_tensor(input: Tensor, pad: object, mode: object = ..., value: object = ...) -> Tensor:
    """Pad the trailing dimensions of `input`. The parameters are those of `nn.functional.pad`."""

def pad_with_autocast(input: Tensor, pad: object, mode: object, value: object) -> Tensor:
    """Call `pad_tensor`, in float32 for the modes that PyTorch's CPU autocast converts."""
