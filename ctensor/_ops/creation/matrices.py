"""Matrices built from the elements of a vector. Loaded on first use."""

import operator

from ctensor._core import Tensor
from ctensor._ops.creation.ranges import arange
from ctensor._ops.pointwise.composite import is_reduced_float
from ctensor._ops.shape.concatenate import cat, stack
from ctensor._runtime.registry import op


@op(method=False)
def combinations(input: Tensor, r: int = 2, with_replacement: bool = False) -> Tensor:
    """Return all combinations of `r` elements of a vector, as rows in the order of `itertools.combinations`."""
    if input.ndim != 1 or operator.index(r) < 0:
        raise RuntimeError(f"input must be 1-D and r non-negative, but got {input.ndim} dimensions and {r}")
    if r == 0:
        return input.new_empty(0)
    min_index_step = int(not with_replacement)
    if len(input) <= min_index_step * (r - 1):
        return input[input.new_empty(0, r, dtype=int)]
    input.new_empty(r)  # raises early if a single row cannot be allocated
    # Each index is bounded so that the remaining columns fit, so every prefix extends to a complete row.
    columns = [arange(len(input) - min_index_step * (r - 1), device=input.device)]
    for remaining_columns in reversed(range(r - 1)):
        index_limit = len(input) - min_index_step * remaining_columns
        choice_counts = index_limit - min_index_step - columns[-1]
        prefix_indices = choice_counts.repeat_interleave()
        next_column = prefix_indices._arange_along_dim(0) - choice_counts.cumsum(0).sub_(index_limit)[prefix_indices]
        columns = [*(column[prefix_indices] for column in columns), next_column]
    return input[stack(columns, 1)]


@op(method=False)
def vander(input: Tensor, N: int | None = None, increasing: bool = False) -> Tensor:
    """Return the Vandermonde matrix: `N` columns of powers of a vector, descending to 0 unless `increasing`."""
    if input.ndim != 1 or (column_count := len(input) if N is None else N) < 0:
        raise RuntimeError(f"input must be 1-D and N non-negative, but got {input.ndim} dimensions and {N}")
    if is_reduced_float(input.dtype):
        return vander(input.float(), N, increasing).to(input.dtype)
    factors = cat(
        [input.new_ones(len(input), min(column_count, 1)), input[:, None].expand(-1, max(column_count - 1, 0))], 1
    )
    return factors.cumprod(1) if increasing else factors.cumprod(1).flip(1)
