# Written by tools/make_stubs.py. Do not edit.
import builtins
from typing import Any

from ctensor._core import Tensor
from ctensor._device import Device
from ctensor._dtype import DType
from ctensor._options import TensorOptions
from ctensor._typing import (
    Index,
    Integer,
    Shape,
)

def from_file(
    filename: Any,
    shared: builtins.bool = ...,
    size: Integer | None = ...,
    *trailing: DType | Device | str | TensorOptions,
    offset: Index = ...,
    shape: Shape | None = ...,
    readonly: builtins.bool = ...,
    **options: Any,
) -> Tensor:
    """Return a tensor that memory-maps a file, starting at byte `offset`. Pages are read on first access.

    The result has `size` elements, or the given `shape`, in which one size may be -1. If both are None, it
    extends to the end of the file. With `shared=True`, writes update the file, which is created or extended
    as needed. Otherwise writes are private to the process. With `readonly=True`, writes raise. If `device`
    is a GPU, the result is a copy.

    Example:
        >>> np.arange(6, dtype=np.int32).tofile("values.bin")
        >>> ctensor.from_file("values.bin", dtype=ctensor.int32, shape=(-1, 3)).tolist()
        [[0, 1, 2], [3, 4, 5]]"""

map_storage: Any
