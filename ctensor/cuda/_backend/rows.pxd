"""Choose the compile-time values and the launch configuration of a kernel that uses rows.cuh."""

from ctensor._backend cimport OperandInfo
from ctensor._dtype cimport itemsizes
from ctensor._shape cimport Index, ceil_div
from ctensor.cuda._jit.launcher cimport LaunchConfig, make_launch_config

cdef enum:
    MIN_BLOCK_THREADS = 256
    MAX_BLOCK_THREADS = 512

cdef struct RowVariant:
    # The values of a KernelTemplate with the dtypes "Element T", and then these constants.
    int element_dtype_id, compute_dtype_id
    int width, vector_count, is_strided, block_threads

cdef inline int get_vector_width(int dtype_id, const OperandInfo* operands, int operand_count) noexcept:
    """Return the number of elements in 16 bytes, or 1 if some operand lacks that alignment."""
    cdef int k
    for k in range(operand_count):
        if <size_t>operands[k].data % 16:
            return 1
    return 16 // itemsizes[dtype_id]

cdef inline RowVariant make_row_variant(int dtype_id, int width, bint is_strided) noexcept:
    return RowVariant(dtype_id, dtype_id, width, 8 if width == 1 else 4, is_strided, MAX_BLOCK_THREADS)

cdef inline LaunchConfig make_row_config(Index row_count, int group_size) noexcept:
    """Return the configuration that gives each row its own group of threads."""
    cdef int block_threads = max(group_size, MIN_BLOCK_THREADS)
    return make_launch_config(ceil_div(row_count, block_threads // group_size), block_threads, 0)
