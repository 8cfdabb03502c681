"""The sparsity pattern of a sparse tensor. It is immutable, so tensors share it and it caches derived indices."""

import functools
from collections.abc import Sequence
from typing import NamedTuple

from ctensor._core import Tensor
from ctensor._device import Device
from ctensor.sparse.entries import mark_readonly


class MatrixIndices(NamedTuple):
    """The int32 indices of a sparse matrix."""

    rows: Tensor
    columns: Tensor
    row_offsets: Tensor | None  # the CSR row offsets; None unless the entries are sorted by row
    permutation: Tensor | None  # the index of each entry's value; None if the values are in this order


def _compute_row_offsets(rows: Tensor, row_count: int) -> Tensor:
    row_offsets = rows.new_zeros(row_count + 1)
    row_offsets[1:] = rows.bincount(minlength=row_count).cumsum(0)
    return row_offsets


class Pattern:
    """The indices of the entries: a new, contiguous, in-bounds int64 tensor with one row for each of `sizes`."""

    def __init__(self, indices: Tensor, sizes: Sequence[int], coalesced: bool = False) -> None:
        self.indices, self.sizes, self.nnz = mark_readonly(indices), tuple(sizes), indices.size(1)
        self.coalesced = coalesced or self.nnz < 2
        self._matrix_indices_cache: list[dict[bool, MatrixIndices]] = [{} for _ in sizes]  # transposes share these

    @functools.cached_property
    def index_rows(self) -> tuple[Tensor, ...]:
        """Return a view of the indices in each sparse dimension."""
        return self.indices.unbind()

    def compute_linear_indices(self) -> Tensor:
        """Return the row-major linear index of each entry."""
        linear_indices = self.index_rows[0] if self.sizes else self.indices.new_zeros(self.nnz)
        for index, size in zip(self.index_rows[1:], self.sizes[1:], strict=True):
            linear_indices = index.add(linear_indices, alpha=size)
        return linear_indices

    @functools.cached_property
    def coalescing(self) -> tuple["Pattern", Tensor]:
        """Return the coalesced pattern, and the index of each entry in it."""
        linear_indices, inverse_indices = self.compute_linear_indices().unique(return_inverse=True)
        representatives = inverse_indices.new_empty(len(linear_indices))
        representatives[inverse_indices] = inverse_indices._arange_along_dim(0)
        return Pattern(self.indices.index_select(1, representatives), self.sizes, True), inverse_indices

    def select_dims(self, dims: Sequence[int]) -> "Pattern":
        """Return the pattern of the same entries with only the dimensions `dims`, in that order."""
        if list(dims) == list(range(len(self.sizes))):
            return self
        indices = self.indices.new_empty(len(dims), self.nnz)
        for row, dim in enumerate(dims):
            indices[row] = self.indices[dim]
        result = Pattern(indices, [self.sizes[dim] for dim in dims])
        if len(dims) == len(self.sizes):
            result._matrix_indices_cache = [self._matrix_indices_cache[dim] for dim in dims]
        return result

    def to(self, device: Device) -> "Pattern":
        return self if device == self.indices.device else Pattern(self.indices.to(device), self.sizes, self.coalesced)

    def get_matrix_indices(self, dim: int, by_row: bool) -> MatrixIndices:
        """Return the indices of the matrix (`dim` 0) or of its transpose (`dim` 1), sorted by row if `by_row`."""
        cache = self._matrix_indices_cache[dim]
        if False not in cache:
            rows, columns = self.indices[dim].int(), self.indices[1 - dim].int()
            row_offsets = None if (rows[1:] < rows[:-1]).any() else _compute_row_offsets(rows, self.sizes[dim])
            cache[False] = MatrixIndices(rows, columns, row_offsets, None)
        if not by_row or cache[False].row_offsets is not None:
            return cache[False]
        if True not in cache:
            rows, permutation = cache[False].rows.sort()
            cache[True] = MatrixIndices(
                rows, cache[False].columns[permutation], _compute_row_offsets(rows, self.sizes[dim]), permutation.int()
            )
        return cache[True]
