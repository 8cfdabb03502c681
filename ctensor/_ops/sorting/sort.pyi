# Written by tools/make_stubs.py. Do not edit.
import builtins
from typing import Any

from ctensor._core import Tensor
from ctensor._typing import (
    Index,
    Operand,
)

def count_equal_bins_on_gpu(input: Tensor, bins: Index, scale: Any, low: Any, high: Any, dtype: Any) -> Tensor:
    """Count the elements of `scale * input` in equal bins over [`low`, `high`], computing in `dtype`."""

def searchsorted(
    sorted_sequence: Tensor,
    input: Operand,
    *,
    out_int32: builtins.bool = ...,
    right: builtins.bool = ...,
    side: str | None = ...,
    sorter: Tensor | None = ...,
    out: Any = ...,
) -> Tensor:
    """Return the index at which to insert each element of `input` into the last dimension of `sorted_sequence`.

    The index precedes equal elements, or follows them with `right=True` or `side="right"`. `sorter` holds the indices
    that sort an unsorted sequence. `out_int32` selects int32 indices."""

def select_by_rank(input: Any, dim: Any, first_rank: Any, rank_count: Any, descending: Any) -> Any:
    """Return the `rank_count` values along `dim` from rank `first_rank`, and their indices. Nothing is validated."""

def select_on_gpu(input: Tensor, dim: Index, ranks: Any = ..., skips_nan: Any = ...) -> tuple[Tensor, Tensor]:
    """Return the values along `dim` that have `ranks`, or else the medians, and their indices, with no host read.

    `input` must not be empty. `ranks` has the shape of the results, and requires `dim` to be the last dimension."""

def sort_values(input: Tensor, dim: Index = ...) -> Tensor:
    """Return the values of `sort`. The CPU uses NumPy's SIMD sort, which leaves -0.0 and 0.0 unordered."""

def topk(
    input: Tensor,
    k: Index,
    dim: Index = ...,
    largest: builtins.bool = ...,
    sorted: builtins.bool = ...,
    *,
    out: Any = ...,
    axis: Index = ...,
) -> Any:
    """Return the `k` largest values along `dim` and their indices.

    With `largest=False`, return the smallest. The values are sorted whatever `sorted` is.

    Example:
        >>> values, indices = ctensor.tensor([3, 9, 1, 7]).topk(2)
        >>> values, indices
        (tensor([9, 7]), tensor([1, 3]))"""
