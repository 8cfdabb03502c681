"""Construction of the TensorIterator that describes a kernel's loops to a backend."""

from ctensor._backend cimport MAX_OPERANDS
from ctensor._dtype cimport itemsizes
from ctensor._shape cimport MAX_DIMS, sort_dims_by_stride

from ctensor._device import create_device_mismatch_error


cdef void init_iterator(TensorIterator* iterator, int ndim, const Index* sizes) noexcept:
    cdef int d
    iterator.ndim, iterator.operand_count, iterator.sizes[0] = max(ndim, 1), 0, 1
    for d in range(ndim):
        iterator.sizes[d] = sizes[ndim - 1 - d]


cdef OperandInfo* add_operand(TensorIterator* iterator, Tensor tensor, Access access, int ndim, const Index* sizes,
                              const Index* strides) noexcept:
    """Add a view of `tensor`, broadcast to the iterator's sizes. `strides` are in elements."""
    cdef OperandInfo* operand = append_operand(iterator, tensor, access)
    cdef Index itemsize = tensor.dtype.itemsize
    cdef int d
    for d in range(iterator.ndim):
        operand.strides[d] = strides[ndim - 1 - d] * itemsize if d < ndim and sizes[ndim - 1 - d] != 1 else 0
    return operand


cdef void add_host_operand(TensorIterator* iterator, char* data, int dtype_id, const Index* strides) noexcept:
    """Add an input in memory that the caller owns, with an element stride for each of the iterator's dimensions."""
    cdef OperandInfo* operand = append_operand(iterator, None, READ)
    cdef int d
    operand.data, operand.dtype_id, operand.is_cpu = data, dtype_id, True
    for d in range(iterator.ndim):
        operand.strides[d] = strides[iterator.ndim - 1 - d] * itemsizes[dtype_id] if iterator.sizes[d] != 1 else 0


cdef void add_tensor_operand(TensorIterator* iterator, Tensor tensor, Access access) noexcept:
    add_operand(iterator, tensor, access, tensor.ndim, tensor.sizes, tensor.strides)


cdef int raise_device_mismatch(Tensor a, Tensor b) except -1:
    raise create_device_mismatch_error(a.device, b.device)


cdef void reorder_and_coalesce_dims(TensorIterator* iterator, int primary_operand) noexcept:
    """Sort the dimensions by the strides of `primary_operand` (unless it is -1), then merge adjacent ones."""
    cdef int order[MAX_DIMS]
    cdef Index sizes[MAX_DIMS]
    cdef Index strides[MAX_OPERANDS][MAX_DIMS]
    cdef const Index* primary_strides
    cdef int d, k, dim_count = 0, last_merged_dim = -1
    cdef bint can_merge
    if iterator.ndim == 1:
        return
    for d in range(iterator.ndim):
        if iterator.sizes[d] != 1:
            order[dim_count], sizes[dim_count] = dim_count, iterator.sizes[d]
            for k in range(iterator.operand_count):
                strides[k][dim_count] = iterator.operands[k].strides[d]
            dim_count += 1
    if primary_operand >= 0:
        primary_strides = strides[primary_operand]
        sort_dims_by_stride(dim_count, &primary_strides, 1, order)
    for d in order[:dim_count]:
        can_merge = last_merged_dim >= 0
        for k in range(iterator.operand_count):
            can_merge = can_merge and (
                strides[k][d] == iterator.operands[k].strides[last_merged_dim] * iterator.sizes[last_merged_dim]
            )
        if can_merge:
            iterator.sizes[last_merged_dim] *= sizes[d]
        else:
            last_merged_dim += 1
            iterator.sizes[last_merged_dim] = sizes[d]
            for k in range(iterator.operand_count):
                iterator.operands[k].strides[last_merged_dim] = strides[k][d]
    iterator.ndim = max(last_merged_dim + 1, 1)
