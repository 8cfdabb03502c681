"""Unpacking a sparse tensor and building one, the two steps that autograd records.

Each operator is `unpack_sparse`, then dense operators on the values, then `build_sparse`, so it has derivatives of
every order. The gradient of a sparse tensor is sparse, with the same pattern.
"""

from collections.abc import Callable
from typing import Any

from ctensor._core import Tensor
from ctensor._device import check_devices_match
from ctensor._dtype import DType, promote_types
from ctensor._ops.creation.factories import as_tensor
from ctensor._ops.sorting.sort import searchsorted
from ctensor._runtime.autograd_graph import Derivative, is_grad_enabled
from ctensor._runtime.pytorch_objects import check_no_pytorch_objects
from ctensor._spec.dtypes import BY_NAME
from ctensor.sparse.entries import alias_sparse, create_sparse_tensor, get_entries, make_guarded_alias
from ctensor.sparse.pattern import Pattern


def _sparse_coo_tensor_backward(grad: Tensor, pattern: Pattern) -> Tensor:
    return gather_values(grad, pattern).clone()  # the engine may modify a formula's result in place


_BUILD = Derivative("sparse_coo_tensor", "pattern values", values=_sparse_coo_tensor_backward)
_VALUES = Derivative("values", "input pattern", input=lambda grad, pattern: build_sparse(pattern, grad))


_load_sparse_class: Callable[[], type]


def set_sparse_class_loader(loader: Callable[[], type]) -> None:
    """Set the hook that returns `SparseTensor`, which is defined above this module because it calls the operators."""
    global _load_sparse_class
    _load_sparse_class = loader


def ensure_tensor(value: Any) -> Tensor:
    """Return `as_tensor(value)`, without the cost of dispatching on a sparse tensor."""
    if isinstance(value, Tensor):
        return value
    check_no_pytorch_objects("as_tensor", (value,))  # which would convert one
    return as_tensor(value)


def detach_sparse(input: Tensor) -> Tensor:
    return alias_sparse(input, _load_sparse_class())


def build_sparse(pattern: Pattern, values: Tensor) -> Tensor:
    result = create_sparse_tensor(_load_sparse_class(), pattern, values, (*pattern.sizes, *values.shape[1:]))
    return _BUILD.record(result, pattern, values)


def unpack_sparse(input: Tensor, coalesced: bool = False) -> tuple[Pattern, Tensor]:
    """Return the pattern and the values.

    They are always coalesced if a gradient is recorded, since a duplicate entry would otherwise count twice.
    """
    pattern, values = get_entries(input)
    should_record = input.requires_grad and is_grad_enabled()
    if (coalesced or should_record) and not pattern.coalesced:
        pattern, entry_indices = pattern.coalescing
        values = values.new_zeros(pattern.nnz, *values.shape[1:]).index_put_((entry_indices,), values, accumulate=True)
    return pattern, _VALUES.record(make_guarded_alias(values), input, pattern) if should_record else values


def unpack_for_dtype(input: Tensor, dtype: DType) -> tuple[Pattern, Tensor]:
    """Unpack `input` for an element-wise conversion to `dtype`, coalescing it unless the conversion is lossless."""
    if dtype is input.dtype:
        return unpack_sparse(input)
    if BY_NAME[input.dtype.name].is_float8 or BY_NAME[dtype.name].is_float8:  # these have no promotion
        is_widening = dtype.kind in "fc" and dtype.itemsize > 1
    else:
        is_widening = input.dtype.kind in "fc" and promote_types(input.dtype, dtype) is dtype
    return unpack_sparse(input, coalesced=not is_widening)


def make_entry_index(dense: Tensor, pattern: Pattern) -> tuple[Tensor, tuple[Any, ...]]:
    """Return a view of `dense`, and the index that selects the entries of `pattern` from it."""
    if pattern.sizes:
        return dense, pattern.index_rows
    return dense.unsqueeze(0), (pattern.indices.new_zeros(pattern.nnz),)


def check_same_shape_and_device(input: Tensor, other: Tensor) -> None:
    if input.shape != other.shape:
        raise RuntimeError(f"sparse operands do not broadcast, but got {list(input.shape)} and {list(other.shape)}")
    check_devices_match(input.device, other.device)


def check_sparse_dims(pattern: Pattern, other_pattern: Pattern) -> None:
    if len(pattern.sizes) != len(other_pattern.sizes):
        raise RuntimeError(
            "operands must have the same number of sparse dimensions, "
            f"but got {len(pattern.sizes)} and {len(other_pattern.sizes)}"
        )


def match_entries(pattern: Pattern, query: Pattern) -> tuple[Tensor, Tensor]:
    """Return the indices of the entries of `query` that are in the coalesced `pattern`, and their indices in it."""
    check_sparse_dims(pattern, query)
    linear_indices, query_indices = pattern.compute_linear_indices(), query.compute_linear_indices()
    entry_indices = searchsorted(linear_indices, query_indices)
    matched_indices = (searchsorted(linear_indices, query_indices, right=True) != entry_indices).nonzero().view(-1)
    return matched_indices, entry_indices[matched_indices]


def gather_values(source: Tensor, pattern: Pattern) -> Tensor:
    """Return the elements of `source`, which may have either layout, at the entries of `pattern`."""
    if not source.is_sparse:
        view, index = make_entry_index(source, pattern)
        return view[index]
    source_pattern, values = unpack_sparse(source, coalesced=True)
    if source_pattern is pattern:
        return values
    matched_indices, entry_indices = match_entries(source_pattern, pattern)
    return values.new_zeros(pattern.nnz, *values.shape[1:]).index_put_((matched_indices,), values[entry_indices])
