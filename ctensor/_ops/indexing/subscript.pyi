# Written by tools/make_stubs.py. Do not edit.
from typing import Any

from ctensor._core import Tensor
from ctensor._typing import Shape

delete_item: Any

def unravel_index(indices: Tensor, shape: Shape) -> tuple[Tensor, ...]:
    """Convert flat `indices` into a tensor of `shape` to one coordinate tensor per dimension."""
