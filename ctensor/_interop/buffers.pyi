# Written by tools/make_stubs.py. Do not edit.
import builtins
from typing import Any

from ctensor._core import Tensor
from ctensor._dtype import DType
from ctensor._typing import (
    Index,
)

def from_numpy(ndarray: Any) -> Tensor:
    """Return a tensor that shares the memory of `ndarray`.

    The tensor is read-only if the array is.

    Example:
        >>> array = np.zeros(3)
        >>> ctensor.from_numpy(array)[0] = 5
        >>> array
        array([5., 0., 0.])"""

def frombuffer(
    buffer: Any, *, dtype: DType, count: Index = ..., offset: Index = ..., requires_grad: builtins.bool = ...
) -> Tensor:
    """Return a 1-D tensor that shares the memory of a contiguous buffer.

    The tensor starts at byte `offset` and has `count` elements; a negative `count` selects the rest of the buffer.
    It is read-only if the buffer is."""
