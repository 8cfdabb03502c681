"""Type aliases for arguments. The Cython modules declare the same names as plain objects."""

from collections.abc import Sequence
from typing import Any, Protocol, SupportsIndex, TypeAlias, TypeVar

import numpy as np

from ctensor._core import Tensor
from ctensor._device import Device
from ctensor._layout import layout, memory_format

Index: TypeAlias = SupportsIndex
Integer: TypeAlias = SupportsIndex
Dims: TypeAlias = SupportsIndex | Sequence[SupportsIndex]
Shape: TypeAlias = SupportsIndex | Sequence[SupportsIndex]
Number: TypeAlias = bool | int | float | complex | np.number | np.bool_
Operand: TypeAlias = Tensor | Number | np.ndarray
Tensors: TypeAlias = Sequence[Tensor]
Indices: TypeAlias = Sequence[Any]
DeviceLike: TypeAlias = Device | str | int
Layout: TypeAlias = layout
MemoryFormat: TypeAlias = memory_format

_Definition = TypeVar("_Definition")


class Decorator(Protocol):
    def __call__(self, definition: _Definition, /) -> _Definition: ...
