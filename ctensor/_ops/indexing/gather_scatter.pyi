# Written by tools/make_stubs.py. Do not edit.
import builtins
from typing import Any

from ctensor._core import Tensor
from ctensor._typing import (
    Index,
)

REDUCTION_IDS: Any

def compute_coordinates(input: Tensor, index: Tensor) -> tuple[Tensor, ...]:
    """Convert the flat `index` into `input` to one coordinate vector per dimension, or one for a 0-d tensor."""

def convert_index_to_long(index: Any) -> Any: ...
def expand_slice_index(
    input: Tensor, dim: Index, index: Tensor, source: Tensor, count_error_type: builtins.type = ...
) -> tuple[builtins.int, Tensor, Tensor]:
    """Return (dim, index, source) for a scatter of whole slices, with the vector `index` expanded.

    `count_error_type` is raised if `source` has the wrong rank or number of slices."""
