# Written by tools/make_stubs.py. Do not edit.
from typing import Any

from ctensor._core import Tensor
from ctensor._typing import Index, Tensors

def cat(tensors: Tensors, dim: Index = ..., *, out: Any = ..., axis: Index = ...) -> Tensor:
    """Concatenate `tensors` along the existing dimension `dim`. All other sizes must match.

    Example:
        >>> ctensor.cat([ctensor.tensor([1, 2]), ctensor.tensor([3])])
        tensor([1, 2, 3])"""

def stack(tensors: Tensors, dim: Index = ..., *, out: Any = ..., axis: Index = ...) -> Tensor:
    """Concatenate `tensors`, which must have the same shape, along a new dimension `dim`.

    Example:
        >>> ctensor.stack([ctensor.zeros(3), ctensor.ones(3)], dim=1).shape
        ctensor.Size([3, 2])"""
