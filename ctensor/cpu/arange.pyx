"""Fill contiguous memory with an arithmetic sequence."""

from ctensor._backend cimport Backend, OperandInfo, register_kernel
from ctensor._dtype cimport FLOAT64, INT64, INTEGRAL, check_arithmetic_dtype, itemsizes
from ctensor._kernels.arange cimport ArangeParams
from ctensor._shape cimport Index, ceil_div
from ctensor._thread_state cimport DEVICE_CPU
from ctensor.cpu.kernel_table cimport kernel_table
from ctensor.cpu.thread_pool cimport parallel_for
from ctensor.cpu.tiling cimport BUFFER_BYTES, TileBuffer

cdef enum:
    BLOCK_SIZE = BUFFER_BYTES // 16

cdef struct ArangeTask:
    char* data
    int dtype_id
    Index count
    Scalar* start
    Scalar* step


cdef void fill_arange_blocks(void* context, Index begin, Index end) noexcept nogil:
    cdef const ArangeTask* task = <ArangeTask*>context
    cdef int compute_dtype_id = INT64 if max(task.start.category, task.step.category) <= INTEGRAL else FLOAT64
    cdef Index block, first, size, itemsize = itemsizes[task.dtype_id]
    cdef TileBuffer buffer
    cdef char* out
    for block in range(begin, end):
        first = block * BLOCK_SIZE
        size, out = min(BLOCK_SIZE, task.count - first), task.data + first * itemsize
        kernel_table.arange(out if task.dtype_id == compute_dtype_id else buffer.bytes, first, size, task.start,
                            task.step)
        if task.dtype_id != compute_dtype_id:
            kernel_table.cast[task.dtype_id][compute_dtype_id](size, out, buffer.bytes)


cdef void run_arange(char* data, int dtype_id, Index count, Scalar* start, Scalar* step) noexcept:
    cdef ArangeTask task = ArangeTask(data, dtype_id, count, start, step)
    parallel_for(fill_arange_blocks, &task, ceil_div(count, BLOCK_SIZE), 3 * BLOCK_SIZE)


cdef int launch_arange(Backend backend, OperandInfo* operands, void* parameters) except -1:
    cdef ArangeParams* params = <ArangeParams*>parameters
    check_arithmetic_dtype(operands[0].dtype_id)
    run_arange(operands[0].data, operands[0].dtype_id, params.count, &params.start, &params.step)
    return 0


register_kernel("arange.arange", DEVICE_CPU, launch_arange)
