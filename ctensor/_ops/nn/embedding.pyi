# Written by tools/make_stubs.py. Do not edit.
import builtins
from typing import Any

from ctensor._core import Tensor
from ctensor._typing import (
    Index,
)

add_gradient_differentiably: Any
bag_scales_backward: Any
bag_weight_backward: Any
embedding_backward: Any

def lookup_rows(input: Tensor, weight: Tensor, padding_index: Index, scale_by_frequency: builtins.bool) -> Tensor:
    """Return the rows of the matrix `weight` at the indices in `input`. A `padding_index` of -1 means none."""

def reduce_bags(
    input: Tensor,
    weight: Tensor,
    offsets: Tensor,
    scales: Any,
    mode: Any,
    padding_index: Any,
    scale_by_frequency: Any,
    includes_last_offset: Any,
    returns_indices: Any,
) -> tuple:
    """Reduce the rows of the floating-point matrix `weight` at each range of the vector `input`.

    `mode` is a BagMode, and `scales` has a factor for each index. Return the result, each index's bag or -1, each bag's
    size, and the row of each maximum. The second and the last are None unless the gradient or the caller needs them."""
