"""Call a pointwise loop on contiguous operands of any length."""

from libc.stdint cimport uint16_t, uint32_t, uint64_t
from libc.string cimport memcpy

from ctensor._backend cimport MAX_OPERANDS
from ctensor._dtype cimport itemsizes
from ctensor._shape cimport Index
from ctensor.cpu.kernel_table cimport VECTOR_LENGTH, PointwiseKernel

ctypedef fused Word:
    uint16_t
    uint32_t
    uint64_t


cdef inline void pad_tail(Word* buffer, const Word* tail, Index tail_length) noexcept nogil:
    cdef Index i
    for i in range(VECTOR_LENGTH):
        buffer[i] = tail[i if i < tail_length else 0]


cdef inline void run_tail(const PointwiseKernel* kernel, int operand_count, Index offset, Index tail_length,
                          char** pointers) noexcept nogil:
    """Run the loop on the last `tail_length` elements, padded to a full vector with copies of the first of them."""
    cdef double buffers[MAX_OPERANDS][VECTOR_LENGTH]
    cdef char* padded_pointers[MAX_OPERANDS]
    cdef Index itemsize = itemsizes[kernel.dtype_ids[0]]
    cdef int k
    padded_pointers[0] = <char*>buffers[0]
    for k in range(1, operand_count):
        padded_pointers[k] = <char*>buffers[k]
        if itemsize == 2:
            pad_tail(<uint16_t*>buffers[k], <uint16_t*>pointers[k] + offset, tail_length)
        elif itemsize == 4:
            pad_tail(<uint32_t*>buffers[k], <uint32_t*>pointers[k] + offset, tail_length)
        else:
            pad_tail(<uint64_t*>buffers[k], <uint64_t*>pointers[k] + offset, tail_length)
    kernel.loop(VECTOR_LENGTH, padded_pointers)
    memcpy(pointers[0] + offset * itemsize, buffers[0], tail_length * itemsize)


cdef inline void run_loop(const PointwiseKernel* kernel, int operand_count, Index length,
                          char** pointers) noexcept nogil:
    kernel.loop(length, pointers)
    if kernel.needs_padding and length % VECTOR_LENGTH:
        run_tail(kernel, operand_count, length & -VECTOR_LENGTH, length % VECTOR_LENGTH, pointers)
