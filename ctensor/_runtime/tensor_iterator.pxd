from ctensor cimport _backend
from ctensor._backend cimport READ, Access, OperandInfo, TensorIterator
from ctensor._core cimport Tensor
from ctensor._dtype cimport Scalar, store_scalar
from ctensor._runtime.launch cimport set_operand
from ctensor._shape cimport Index
from ctensor._thread_state cimport DEVICE_META

cdef struct ScalarBuffer:
    # Space for one value of any dtype.
    double parts[2]

cdef inline bint is_cpu_tensor(Tensor tensor) noexcept:
    return tensor.storage.backend is _backend.cpu_backend

cdef inline bint is_meta_tensor(Tensor tensor) noexcept:
    return tensor.storage.backend.device_type == DEVICE_META

cdef inline int check_same_device(Tensor a, Tensor b) except -1:
    return 0 if a.storage.backend is b.storage.backend else raise_device_mismatch(a, b)

# When every tensor is contiguous and has one element or all of them, the iterator has a single dimension.

cdef inline void init_contiguous_iterator(TensorIterator* iterator, Index length) noexcept:
    iterator.ndim, iterator.operand_count, iterator.sizes[0] = 1, 0, length

cdef inline OperandInfo* append_operand(TensorIterator* iterator, Tensor tensor, Access access) noexcept:
    """Add `tensor`, whose strides the caller sets."""
    cdef OperandInfo* operand = &iterator.operands[iterator.operand_count]
    iterator.operand_count += 1
    set_operand(operand, tensor, access)
    operand.is_cpu = tensor is not None and is_cpu_tensor(tensor)
    return operand

cdef inline void add_contiguous_operand(TensorIterator* iterator, Tensor tensor, Access access) noexcept:
    append_operand(iterator, tensor, access).strides[0] = tensor.dtype.itemsize if tensor.numel > 1 else 0

cdef inline void add_scalar_operand(TensorIterator* iterator, const Scalar* scalar, int dtype_id,
                                    ScalarBuffer* buffer) noexcept:
    cdef OperandInfo* operand = append_operand(iterator, None, READ)
    cdef int d
    operand.data, operand.dtype_id, operand.is_cpu, operand.strides[0] = <char*>buffer, dtype_id, True, 0
    for d in range(1, iterator.ndim):
        operand.strides[d] = 0
    store_scalar(scalar, dtype_id, operand.data)

cdef void init_iterator(TensorIterator* iterator, int ndim, const Index* sizes) noexcept
cdef OperandInfo* add_operand(TensorIterator* iterator, Tensor tensor, Access access, int ndim, const Index* sizes,
                              const Index* strides) noexcept
cdef void add_host_operand(TensorIterator* iterator, char* data, int dtype_id, const Index* strides) noexcept
cdef int raise_device_mismatch(Tensor a, Tensor b) except -1
cdef void add_tensor_operand(TensorIterator* iterator, Tensor tensor, Access access) noexcept
cdef void reorder_and_coalesce_dims(TensorIterator* iterator, int primary_operand) noexcept
