from cpython.object cimport PyObject

from ctensor._backend cimport Access, Backend, Block, Kernel, OperandInfo, TensorIterator
from ctensor._core cimport Tensor
from ctensor._shape cimport Index

cdef int launch(Kernel kernel, Backend backend, OperandInfo* operands, int operand_count, void* parameters) except -1
cdef int read_to_host(char* target, Block target_block, Tensor source, bint blocking) except -1
cdef int transfer_to_device(Tensor target, Tensor source, bint blocking) except -1

cdef inline int launch_iterator(Kernel kernel, Backend backend, TensorIterator* iterator, void* parameters) except -1:
    return launch(kernel, backend, iterator.operands, iterator.operand_count, parameters)

cdef inline void set_operand(OperandInfo* operand, Tensor tensor, Access access) noexcept:
    """Describe `tensor`, apart from its strides. None gives an absent operand."""
    operand.access, operand.is_cpu = access, False
    if tensor is None:
        operand.storage = NULL
        operand.data = NULL
        operand.dtype_id = -1
    else:
        operand.storage, operand.dtype_id = <PyObject*>tensor.storage, tensor.dtype.id
        operand.byte_offset = tensor.offset * tensor.dtype.itemsize

cdef inline void set_strided_operand(OperandInfo* operand, Tensor tensor, Access access) noexcept:
    """Describe `tensor` with its byte strides, outermost first."""
    cdef Index d
    set_operand(operand, tensor, access)
    for d in range(0 if tensor is None else tensor.ndim):
        operand.strides[d] = tensor.strides[d] * tensor.dtype.itemsize
