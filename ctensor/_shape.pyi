# Written by tools/make_stubs.py. Do not edit.
import builtins
from collections.abc import Iterable
from typing import Any, Self, SupportsIndex

from ctensor._typing import (
    Index,
)

class Size(tuple[int, ...]):
    def numel(self) -> int: ...
    def __new__(cls, sizes: Iterable[SupportsIndex] = ...) -> Self: ...
    def __getitem__(self, key: Any, /) -> Any: ...
    def __radd__(self, key: Any, /) -> Any: ...

def broadcast_sizes(shapes: Any) -> Size: ...
def normalize_dim(dim: Index, ndim: Index) -> builtins.int:
    """Return `dim` as a non-negative index. For `ndim` 0, both 0 and -1 are valid."""

def normalize_dims(dims: Any, ndim: Index) -> tuple[builtins.int, ...]:
    """Return `dims`, which must be distinct, as sorted non-negative indices."""

def parse_int_list(values: Any) -> tuple[builtins.int, ...]:
    """Convert an integer, a sequence of integers, or *args that hold either, to a tuple."""
