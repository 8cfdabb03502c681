"""Pad sequences to one length, and compute the row indices that relate a padded batch to a packed one."""

from ctensor cimport _backend
from ctensor._backend cimport READ, WRITE, Kernel, TensorIterator, get_kernel
from ctensor._core cimport Tensor, allocate_tensor, new_tensor, prepare_data_access
from ctensor._dtype cimport INT64, get_dtype
from ctensor._ops.nn.allocation cimport allocate_vector
from ctensor._runtime.autograd_graph cimport Derivative, create_grad_node, get_grad_mode, set_history
from ctensor._runtime.copy cimport check_broadcastable, clone_no_grad, copy_elements
from ctensor._runtime.differentiable_copy cimport fill_tensor
from ctensor._runtime.launch cimport launch_iterator
from ctensor._runtime.tensor_iterator cimport add_contiguous_operand, init_contiguous_iterator
from ctensor._shape cimport Geometry, Index, append_dim, have_same_sizes, set_contiguous_strides

from typing import Any

cdef Kernel COPY = get_kernel("copy.copy")


def _pad_sequence_backward(grad: Tensor, lengths: list, devices: list, batch_first: bool, pads_left: bool,
                           needs_input_grad: tuple) -> tuple:
    grad = grad if batch_first else grad.transpose(0, 1)
    return tuple([
        grad[i].narrow(0, grad.sizes[1] - length if pads_left else 0, length).to(devices[i])
        if needs_input_grad[i] else None for i, length in enumerate(lengths)
    ])


cdef Derivative PAD_SEQUENCE = Derivative(
    "pad_sequence", "sequences lengths devices batch_first pads_left", backward=_pad_sequence_backward,
    inputs="*sequences",
)


def pad_sequences(sequences: tuple, batch_first: bool, padding_value: Any, pads_left: bool) -> Tensor:
    """Stack one or more `sequences`, converted and broadcast to the first one's dtype and trailing sizes."""
    cdef Geometry geometry
    cdef TensorIterator iterator
    cdef Tensor sequence
    cdef Index i, max_length = 0
    cdef int d, step_dim = batch_first
    for i, item in enumerate(sequences):
        if not isinstance(item, Tensor):
            raise TypeError(f"sequences[{i}] must be a tensor, but got {type(item).__name__}")
        if (<Tensor>item).ndim == 0:
            raise RuntimeError(f"sequences[{i}] must have at least 1 dimension, but got a 0-d tensor")
        max_length = max(max_length, (<Tensor>item).sizes[0])
    sequence = sequences[0]
    geometry.ndim, geometry.sizes[step_dim], geometry.sizes[1 - step_dim] = 2, max_length, len(sequences)
    for d in range(1, sequence.ndim):
        append_dim(&geometry, sequence.sizes[d], 0)
    set_contiguous_strides(&geometry)
    cdef Tensor result = allocate_tensor(sequence.dtype, &geometry, sequence.storage.backend)
    fill_tensor(result, padding_value)
    geometry.ndim, geometry.strides[0] = result.ndim - 1, result.strides[step_dim]
    for d in range(1, geometry.ndim):
        geometry.sizes[d], geometry.strides[d] = result.sizes[d + 1], result.strides[d + 1]
    for i, sequence in enumerate(sequences):
        geometry.sizes[0] = min(sequence.sizes[0], max_length)  # another thread may have resized it
        geometry.offset = (i * result.strides[1 - step_dim]
                           + pads_left * (max_length - geometry.sizes[0]) * geometry.strides[0])
        if (batch_first and sequence.numel and sequence.contiguous and sequence.dtype is result.dtype
                and sequence.storage.backend is result.storage.backend and sequence.ndim == geometry.ndim
                and have_same_sizes(geometry.ndim, geometry.sizes, sequence.sizes)):
            init_contiguous_iterator(&iterator, sequence.numel)
            add_contiguous_operand(&iterator, result, WRITE)
            add_contiguous_operand(&iterator, sequence, READ)
            iterator.operands[0].byte_offset = geometry.offset * result.dtype.itemsize
            launch_iterator(COPY, result.storage.backend, &iterator, &iterator)
        else:
            check_broadcastable(geometry.ndim, geometry.sizes, sequence)
            copy_elements(new_tensor(result.storage, result.dtype, &geometry), sequence)
    if not (get_grad_mode() and any([item.requires_grad for item in sequences])):
        return result
    lengths, devices = [len(item) for item in sequences], [item.device for item in sequences]
    return set_history(create_grad_node(PAD_SEQUENCE, (sequences, lengths, devices, batch_first, pads_left)), result)


cdef Tensor copy_indices(str name, Tensor tensor):
    """Return a private int64 copy of a vector on the CPU, which no other thread can change after it is checked."""
    if tensor.ndim != 1 or tensor.storage.backend is not _backend.cpu_backend:
        raise RuntimeError(f"{name} must be a 1D CPU tensor, but got a {tensor.ndim}D tensor on {tensor.device}")
    return clone_no_grad(tensor, get_dtype(INT64))


def compute_conjugate_partition(counts: Tensor, name: str, max_count: Index) -> Tensor:
    """Return how many of `counts` exceed 0, 1, and so on. This maps lengths to batch sizes, and back."""
    counts = copy_indices(name, counts)
    cdef const Index* values = <Index*>prepare_data_access(counts)
    cdef Index i, j = 0
    for i in range(counts.numel):
        if not 0 < values[i] <= max_count:
            raise RuntimeError(f"{name} must be greater than 0 and at most {max_count}, but got {values[i]}")
        if i and values[i] > values[i - 1]:
            raise RuntimeError(
                f"{name} must be sorted in decreasing order, but got {values[i]} after {values[i - 1]}"
                + "; pass enforce_sorted=False to sort them" * (name == "lengths")
            )
    cdef Tensor result = allocate_vector(counts, counts.dtype, values[0] if counts.numel else 0)
    cdef Index* out = <Index*>prepare_data_access(result)
    for i in reversed(range(counts.numel)):
        while j < values[i]:
            out[j] = i + 1
            j += 1
    return result


def compute_row_indices(batch_sizes: Tensor, Tensor order, step_stride: Index, batch_stride: Index) -> Tensor:
    """Return the row of a padded batch for each packed row. Packed sequence `i` is padded sequence `order[i]`."""
    batch_sizes = copy_indices("batch_sizes", batch_sizes)
    order = None if order is None else copy_indices("sorted_indices", order)
    cdef const Index* counts = <Index*>prepare_data_access(batch_sizes)
    cdef const Index* sequence_indices = <Index*>NULL if order is None else <Index*>prepare_data_access(order)
    cdef Index i, step, row_count = 0, max_count = 1 << 31 if order is None else order.numel
    for step in range(batch_sizes.numel):
        if not 0 <= counts[step] <= max_count:
            raise RuntimeError(f"batch_sizes must be in [0, {max_count}], but got {counts[step]}")
        row_count += counts[step]
    cdef Tensor result = allocate_vector(batch_sizes, batch_sizes.dtype, row_count)
    cdef Index* out = <Index*>prepare_data_access(result)
    for step in range(batch_sizes.numel):
        for i in range(counts[step]):
            out[i] = step * step_stride + (i if order is None else sequence_indices[i]) * batch_stride
        out += counts[step]
    return result
