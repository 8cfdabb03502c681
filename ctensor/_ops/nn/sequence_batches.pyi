# Written by tools/make_stubs.py. Do not edit.
import builtins
from typing import Any

from ctensor._core import Tensor
from ctensor._typing import (
    Index,
)

def compute_conjugate_partition(counts: Tensor, name: str, max_count: Index) -> Tensor:
    """Return how many of `counts` exceed 0, 1, and so on. This maps lengths to batch sizes, and back."""

def compute_row_indices(batch_sizes: Tensor, order: Any, step_stride: Index, batch_stride: Index) -> Tensor:
    """Return the row of a padded batch for each packed row. Packed sequence `i` is padded sequence `order[i]`."""

def pad_sequences(sequences: tuple, batch_first: builtins.bool, padding_value: Any, pads_left: builtins.bool) -> Tensor:
    """Stack one or more `sequences`, converted and broadcast to the first one's dtype and trailing sizes."""
