# Written by tools/make_stubs.py. Do not edit.
import builtins
from typing import Any, Self, final

from ctensor._core import Tensor
from ctensor._typing import (
    Index,
)

@final
class Column:
    @property
    def is_ragged(self) -> bool: ...
    @property
    def row_count(self) -> int: ...
    @property
    def external_bytes(self) -> int: ...
    def __new__(
        cls, tensors: list, row_map: RowMap | None = ..., offsets: list | None = ..., padding_value: Any = ...
    ) -> Self: ...
    def get_record_lengths(self, indices: Tensor) -> Tensor: ...
    def find_extents(self, start: Index, stop: Index) -> list: ...
    def find_all_extents(self) -> list: ...
    def find_cold_extents(self, indices: Tensor) -> list: ...
    def request_samples(self, indices: Tensor) -> None: ...
    def get_row_bytes(self) -> int: ...

@final
class RowMap:
    def __new__(cls, segments: list) -> Self: ...
    def map_indices(self, indices: Tensor) -> Tensor: ...

def check_offsets(offsets: Tensor, item_count: Index, first_record_index: Index) -> None:
    """Raise ValueError unless `offsets` is non-decreasing and within [0, item_count]."""

def create_offsets_error(record_index: Any, start: Any, end: Any, item_count: Any) -> ValueError:
    """Return the error for a record whose offsets are out of order or out of bounds."""

def gather_rows(columns: Any, fallback: Any, allocate: Any, indices: Any) -> Any:
    """Return the batch of `indices`, or `fallback(indices)` if that is not a tensor.

    `columns` is a Column, or lists and dicts of them, and the batch has the same structure."""

def have_same_row_layout(tensors: list) -> builtins.bool:
    """Return whether `tensors` are plain CPU tensors whose rows have the same dtype, shape and strides."""
