# Written by tools/make_stubs.py. Do not edit.
import builtins
from typing import Any

from ctensor._core import Tensor

def apply_dropout(input: Tensor, p: builtins.float, inplace: builtins.bool) -> Tensor:
    """Zero each element of the real `input` with probability `p`, which is less than 1, and scale the others."""

dropout_backward: Any
