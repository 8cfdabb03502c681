"""Count the true elements of a dense mask."""

from ctensor._backend cimport READ, WRITE, Kernel, OperandInfo, get_kernel
from ctensor._core cimport allocate_tensor
from ctensor._dtype cimport INT64, get_dtype
from ctensor._kernels.indexing cimport NonzeroParams
from ctensor._runtime.launch cimport launch, read_to_host, set_operand
from ctensor._shape cimport Geometry

cdef Kernel COUNT_NONZERO = get_kernel("indexing.count_nonzero")


cdef int write_nonzero_count(Tensor count, Tensor mask) except -1:
    """Write to `count`, one int64 on the device of `mask`, which must not be empty."""
    cdef OperandInfo operands[2]
    cdef NonzeroParams params
    params.count = mask.numel
    set_operand(&operands[0], count, WRITE)
    set_operand(&operands[1], mask, READ)
    return launch(COUNT_NONZERO, mask.storage.backend, operands, 2, &params)


cdef Index read_nonzero_count(Tensor mask) except -1:
    cdef Geometry geometry
    cdef Index nonzero_count = 0
    if mask.numel:
        geometry.ndim = 0
        count = allocate_tensor(get_dtype(INT64), &geometry, mask.storage.backend)
        write_nonzero_count(count, mask)
        read_to_host(<char*>&nonzero_count, None, count, True)
    return nonzero_count
