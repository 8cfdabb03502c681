"""Sparse tensor construction, layout conversion, and access to the entries."""

from typing import Any

from ctensor._core import Tensor
from ctensor._dtype import DType, get_dtype_by_name
from ctensor._layout import contiguous_format, sparse_coo
from ctensor._ops.creation.factories import as_tensor, empty
from ctensor._ops.validation import is_violated
from ctensor._runtime.registry import op
from ctensor._shape import Size, parse_int_list
from ctensor._typing import DeviceLike, Layout, Shape
from ctensor.sparse.entries import get_entries, make_guarded_alias
from ctensor.sparse.parts import (
    build_sparse,
    check_same_shape_and_device,
    gather_values,
    make_entry_index,
    unpack_sparse,
)
from ctensor.sparse.pattern import Pattern

_INT64 = get_dtype_by_name("int64")


def _check_layout(layout: Layout | None) -> None:
    if layout not in (None, sparse_coo):
        raise RuntimeError(f"layout must be {sparse_coo}, but got {layout}")


def _validate_and_build_pattern(indices: Tensor, values: Tensor, size: Shape | None) -> Pattern:
    if indices.ndim != 2:
        raise RuntimeError(f"indices must be sparse_dim x nnz, but got the shape {list(indices.shape)}")
    if indices.dtype.kind not in "iu" and indices.numel():
        raise RuntimeError(f"indices must be integers, but got {indices.dtype}")
    sparse_dim, nnz = indices.shape
    if nnz != len(values):
        raise RuntimeError(f"values must have {nnz} entries, as indices has, but got {len(values)}")
    indices = indices.to(values.device, _INT64, copy=True, memory_format=contiguous_format)
    reads_bounds = indices.numel() and not (indices.is_meta and size is not None)
    min_indices, max_indices = (bounds.tolist() for bounds in indices.aminmax(dim=1)) if reads_bounds else ([], [])
    if size is None:
        size = (*([index + 1 for index in max_indices] or [0] * sparse_dim), *values.shape[1:])
    shape = parse_int_list(size)
    if len(shape) < sparse_dim or shape[sparse_dim:] != values.shape[1:]:
        raise RuntimeError(
            f"size must match {sparse_dim} sparse dimensions and values of shape {list(values.shape)}, "
            f"but got {list(shape)}"
        )
    for dim, (min_index, max_index) in enumerate(zip(min_indices, max_indices, strict=True)):
        if min_index < 0 or max_index >= shape[dim]:
            index = min_index if min_index < 0 else max_index
            raise RuntimeError(f"the index {index} is out of bounds for dimension {dim} with size {shape[dim]}")
    if Size(shape[:sparse_dim]).numel() >= 1 << 63:
        raise RuntimeError(f"the number of elements in the size {list(shape)} overflows 64 bits")
    return Pattern(indices, shape[:sparse_dim])


@op(method=False, factory=True)
def sparse_coo_tensor(
    indices: Any = None,
    values: Any = None,
    size: Shape | None = None,
    *,
    dtype: DType | None = None,
    device: DeviceLike | None = None,
    layout: Layout | None = None,
    requires_grad: bool = False,
    check_invariants: bool | None = None,
    is_coalesced: bool | None = None,
) -> Tensor:
    """Create a sparse tensor with `values[k]` at `indices[:, k]`, or with no entries if only a size is passed.

    Duplicate entries are summed. `size` defaults to the smallest that contains the indices. `values` is shared if
    possible, and `indices` is copied. The indices and `is_coalesced` are validated regardless of `check_invariants`.
    """
    _check_layout(layout)
    if values is None:
        if (indices is None) == (size is None):
            raise TypeError("either indices and values, or only size, must be passed")
        size = parse_int_list(indices if size is None else size)
        indices, values = empty(len(size), 0, dtype=_INT64, device=device), empty(0, dtype=dtype, device=device)
    values = as_tensor(values, dtype, device)
    indices = as_tensor(indices, device=values.device)
    if indices.is_sparse or values.is_sparse:
        raise TypeError("indices and values must be dense, but got the sparse_coo layout")
    values = values.unsqueeze(0) if values.ndim == 0 else values
    pattern = _validate_and_build_pattern(indices, values, size)
    if is_coalesced:
        linear_indices = pattern.compute_linear_indices()
        if is_violated(linear_indices[1:] > linear_indices[:-1]):
            raise RuntimeError("is_coalesced must be False if the indices are not sorted and distinct, but got True")
        pattern.coalesced = True
    result = build_sparse(pattern, values)
    return result.requires_grad_() if requires_grad else result


@op(function=False, aliases=("to_sparse_coo",))
def to_sparse(input: Tensor, sparse_dim: int | None = None, *, layout: Layout | None = None) -> Tensor:
    """Convert the tensor to the sparse COO layout. Dimensions after the first `sparse_dim` stay dense."""
    _check_layout(layout)
    if input.is_sparse:
        if sparse_dim not in (None, input.sparse_dim()):
            raise RuntimeError(f"sparse_dim must be {input.sparse_dim()} for this sparse tensor, but got {sparse_dim}")
        return input
    sparse_dim = input.ndim if sparse_dim is None else sparse_dim
    if not min(input.ndim, 1) <= sparse_dim <= input.ndim:
        raise RuntimeError(f"sparse_dim must be in [{min(input.ndim, 1)}, {input.ndim}], but got {sparse_dim}")
    nonzero_mask = input if sparse_dim == input.ndim else input.flatten(sparse_dim).any(-1)
    pattern = Pattern(nonzero_mask.nonzero().t().contiguous(), input.shape[:sparse_dim], True)
    return build_sparse(pattern, gather_values(input, pattern))


@op(function=False)
def to_dense(input: Tensor, dtype: DType | None = None) -> Tensor:
    """Convert the tensor to the strided layout. A strided tensor is returned without a copy."""
    if not input.is_sparse:
        return input.to(dtype=dtype)
    pattern, values = unpack_sparse(input)
    result = values.new_zeros(input.shape)
    view, index = make_entry_index(result, pattern)
    if pattern.coalesced and values.itemsize == 2:  # accumulating would convert all of `result` to float32
        view.index_put_(index, values + 0)  # as in a sum, -0.0 becomes 0.0
    else:
        view.index_put_(index, values, True)
    return result if dtype is None else result.to(dtype=dtype)


@op(function=False)
def sparse_mask(input: Tensor, mask: Tensor) -> Tensor:
    """Return a sparse tensor with this tensor's elements at the indices of the sparse tensor `mask`."""
    pattern, _ = get_entries(mask)
    check_same_shape_and_device(input, mask)
    pattern = pattern if pattern.coalesced else pattern.coalescing[0]
    values = gather_values(input, pattern)
    return build_sparse(pattern, values.clone() if input.is_sparse else values)


@op(function=False)
def coalesce(input: Tensor) -> Tensor:
    """Return a sparse tensor with sorted indices and summed duplicates, or this tensor if it is coalesced."""
    return input if get_entries(input)[0].coalesced else build_sparse(*unpack_sparse(input, coalesced=True))


@op(function=False)
def is_coalesced(input: Tensor) -> bool:
    """Return whether the indices of a sparse tensor are known to be sorted and unique."""
    return get_entries(input)[0].coalesced


def _unpack_coalesced(input: Tensor) -> tuple[Pattern, Tensor]:
    if not get_entries(input)[0].coalesced:
        raise RuntimeError("the tensor is not coalesced; call coalesce() first")
    return unpack_sparse(input)


@op(function=False)
def indices(input: Tensor) -> Tensor:
    """Return the read-only indices of a coalesced sparse tensor, with one column per entry."""
    return _unpack_coalesced(input)[0].indices.detach()


@op(function=False)
def values(input: Tensor) -> Tensor:
    """Return the values of a coalesced sparse tensor, which share its memory and its history."""
    stored_values = _unpack_coalesced(input)[1]
    return stored_values if stored_values.requires_grad else make_guarded_alias(stored_values)


@op(function=False)
def _indices(input: Tensor) -> Tensor:
    """Return the indices of a sparse tensor as stored, without coalescing."""
    return get_entries(input)[0].indices.detach()


@op(function=False)
def _values(input: Tensor) -> Tensor:
    """Return the values of a sparse tensor as stored, without coalescing and without history."""
    return get_entries(input)[1]


@op(function=False)
def _nnz(input: Tensor) -> int:
    """Return the number of entries that a sparse tensor stores."""
    return get_entries(input)[0].nnz


@op(function=False)
def sparse_dim(input: Tensor) -> int:
    """Return the number of sparse dimensions, which is 0 for a strided tensor."""
    return len(get_entries(input)[0].sizes) if input.is_sparse else 0


@op(function=False)
def dense_dim(input: Tensor) -> int:
    """Return the number of dense dimensions, which is `ndim` for a strided tensor."""
    return input.ndim - sparse_dim(input)
