"""Run scans along the middle dimension of contiguous data. `out` may alias `data`.

A dtype without scan kernels is converted tile by tile to int64 or float32, in a buffer in the cache.
"""

from libc.stdint cimport int8_t, int32_t, int64_t, uint8_t
from libc.string cimport memcpy

from ctensor._backend cimport Backend, OperandInfo, register_kernel
from ctensor._dtype cimport (
    FLOAT32, FLOAT64, INT8, INT32, INT64, INTEGRAL, check_arithmetic_dtype, get_dtype, itemsizes,
)
from ctensor._kernels.scan cimport ScanParams
from ctensor._shape cimport Index, ceil_div
from ctensor._thread_state cimport DEVICE_CPU
from ctensor.cpu.kernel_table cimport MAX_OUTPUTS, kernel_table
from ctensor.cpu.thread_pool cimport parallel_for
from ctensor.cpu.tiling cimport BUFFER_BYTES, TileBuffer, copy_tile, make_tile

from ctensor._spec.reductions import REDUCTION_IDS

cdef int AMAX = REDUCTION_IDS["amax"]

ctypedef fused Ordered:
    uint8_t
    int8_t
    int32_t
    int64_t
    float
    double

cdef enum:
    MIN_BUFFERED_ROWS = 8  # one of them holds the totals of the previous tile

cdef struct ScanTask:
    # A slab is one (length, inner) matrix. Each work item covers some columns of one slab, or some whole slabs.
    char* out
    char* data
    int reduction_id, dtype_id, compute_dtype_id
    Index outer, length, inner
    Index columns_per_item, slabs_per_item


cdef inline void scan_slabs(const ScanTask* task, char* out, const char* data, Index slab_count, Index length,
                            Index width, Index pitch) noexcept nogil:
    """Scan `width` columns of consecutive slabs in the compute dtype, whose rows are `pitch` bytes apart."""
    cdef Index slab
    if task.inner == 1:
        kernel_table.scan_inner[task.reduction_id][task.compute_dtype_id](out, data, slab_count, length)
        return
    for slab in range(slab_count):
        kernel_table.scan_outer[task.reduction_id][task.compute_dtype_id](out + slab * length * pitch,
                                                                          data + slab * length * pitch, length, width,
                                                                          pitch)


cdef void scan_whole_slabs(void* context, Index begin, Index end) noexcept nogil:
    cdef const ScanTask* task = <ScanTask*>context
    cdef TileBuffer buffer
    cdef Index slab_count, offset, slab_size = task.length * task.inner
    cdef Index slab = begin * task.slabs_per_item, end_slab = min(end * task.slabs_per_item, task.outer)
    cdef Index pitch = task.inner * itemsizes[task.compute_dtype_id]
    while slab < end_slab:
        slab_count, offset = end_slab - slab, slab * slab_size * itemsizes[task.dtype_id]
        if task.dtype_id == task.compute_dtype_id:
            scan_slabs(task, task.out + offset, task.data + offset, slab_count, task.length, task.inner, pitch)
        else:
            slab_count = min(slab_count, task.slabs_per_item)
            kernel_table.cast[task.compute_dtype_id][task.dtype_id](slab_count * slab_size, buffer.bytes,
                                                                    task.data + offset)
            scan_slabs(task, buffer.bytes, buffer.bytes, slab_count, task.length, task.inner, pitch)
            kernel_table.cast[task.dtype_id][task.compute_dtype_id](slab_count * slab_size, task.out + offset,
                                                                    buffer.bytes)
        slab += slab_count


cdef void scan_buffered_columns(const ScanTask* task, char* out, char* data, Index width) noexcept nogil:
    """Each tile after the first is preceded in the buffer by the last row of the previous one."""
    cdef TileBuffer buffer
    cdef Index itemsize = itemsizes[task.dtype_id], compute_itemsize = itemsizes[task.compute_dtype_id]
    cdef Index pitch = task.inner * itemsize, buffer_pitch = width * compute_itemsize
    cdef Index row = 0, row_count, carried_rows = 0
    while row < task.length:
        row_count = min(task.length - row, BUFFER_BYTES // buffer_pitch - carried_rows)
        tile = make_tile(buffer.bytes + carried_rows * buffer_pitch, task.compute_dtype_id, compute_itemsize,
                         buffer_pitch)
        copy_tile(tile, make_tile(data + row * pitch, task.dtype_id, itemsize, pitch), width, row_count)
        scan_slabs(task, buffer.bytes, buffer.bytes, 1, carried_rows + row_count, width, buffer_pitch)
        copy_tile(make_tile(out + row * pitch, task.dtype_id, itemsize, pitch), tile, width, row_count)
        row += row_count
        if row < task.length:
            memcpy(buffer.bytes, tile.data + (row_count - 1) * buffer_pitch, buffer_pitch)
            carried_rows = 1


cdef void scan_columns(void* context, Index begin, Index end) noexcept nogil:
    cdef const ScanTask* task = <ScanTask*>context
    cdef Index offset, width, itemsize = itemsizes[task.dtype_id]
    cdef Index items_per_slab = ceil_div(task.inner, task.columns_per_item)
    cdef Index slab = begin // items_per_slab, column = begin % items_per_slab * task.columns_per_item
    for _ in range(begin, end):
        offset = (slab * task.length * task.inner + column) * itemsize
        width = min(task.columns_per_item, task.inner - column)
        if task.dtype_id == task.compute_dtype_id:
            scan_slabs(task, task.out + offset, task.data + offset, 1, task.length, width, task.inner * itemsize)
        else:
            scan_buffered_columns(task, task.out + offset, task.data + offset, width)
        column += width
        if column == task.inner:
            slab, column = slab + 1, 0


cdef int launch_scan(Backend backend, OperandInfo* operands, void* parameters) except -1:
    cdef ScanParams* params = <ScanParams*>parameters
    cdef int reduction_id = params.reduction_id, dtype_id = operands[1].dtype_id
    cdef Index outer = params.outer, length = params.length, inner = params.inner
    check_arithmetic_dtype(dtype_id)
    cdef ScanTask task = ScanTask(operands[0].data, operands[1].data, reduction_id, dtype_id, dtype_id, outer, length,
                                  inner, 0, 1)
    cdef Index capacity, max_columns = MAX_OUTPUTS // 2
    if kernel_table.scan_inner[reduction_id][dtype_id] == NULL:
        task.compute_dtype_id = INT64 if get_dtype(dtype_id).category <= INTEGRAL else FLOAT32
        capacity = BUFFER_BYTES // itemsizes[task.compute_dtype_id]
        max_columns, task.slabs_per_item = capacity // MIN_BUFFERED_ROWS, capacity // (length * inner)
    if inner <= max_columns and task.slabs_per_item:
        parallel_for(scan_whole_slabs, &task, ceil_div(outer, task.slabs_per_item),
                     5 * task.slabs_per_item * length * inner)
    else:
        task.columns_per_item = ceil_div(inner, ceil_div(inner, max_columns))
        parallel_for(scan_columns, &task, outer * ceil_div(inner, task.columns_per_item),
                     5 * length * task.columns_per_item)
    return 0


cdef struct ExtremumTask:
    const OperandInfo* operands
    Index length
    bint is_maximum


cdef inline void scan_extremum_rows(const ExtremumTask* task, const Ordered* data, Index begin,
                                    Index end) noexcept nogil:
    cdef Ordered* values = <Ordered*>task.operands[0].data
    cdef Index* indices = <Index*>task.operands[1].data
    cdef Index row, i, best_index, length = task.length
    cdef bint is_maximum = task.is_maximum
    cdef Ordered value, best
    for row in range(begin, end):
        best, best_index = data[row * length], 0
        for i in range(length):
            value = data[row * length + i]
            if Ordered is float or Ordered is double:
                # The first test passes for NaN too, and rarely passes in a long row.
                if not (value < best if is_maximum else value > best) and (best == best or value != value):
                    best, best_index = value, i
            else:  # integers often tie, which a branch would mispredict
                best = max(best, value) if is_maximum else min(best, value)
                best_index = max(best_index, i & -<Index>(value == best))
            values[row * length + i], indices[row * length + i] = best, best_index


cdef void scan_extrema(void* context, Index begin, Index end) noexcept nogil:
    cdef const ExtremumTask* task = <ExtremumTask*>context
    cdef const OperandInfo* input = &task.operands[2]
    if input.dtype_id == FLOAT32:
        scan_extremum_rows(task, <float*>input.data, begin, end)
    elif input.dtype_id == FLOAT64:
        scan_extremum_rows(task, <double*>input.data, begin, end)
    elif input.dtype_id == INT32:
        scan_extremum_rows(task, <int32_t*>input.data, begin, end)
    elif input.dtype_id == INT64:
        scan_extremum_rows(task, <int64_t*>input.data, begin, end)
    elif input.dtype_id == INT8:
        scan_extremum_rows(task, <int8_t*>input.data, begin, end)
    else:
        scan_extremum_rows(task, <uint8_t*>input.data, begin, end)


cdef int launch_extremum(Backend backend, OperandInfo* operands, void* parameters) except -1:
    cdef ScanParams* params = <ScanParams*>parameters
    cdef ExtremumTask task = ExtremumTask(operands, params.length, params.reduction_id == AMAX)
    parallel_for(scan_extrema, &task, params.outer, 6 * params.length)
    return 0


register_kernel("scan.scan", DEVICE_CPU, launch_scan)
register_kernel("scan.extremum", DEVICE_CPU, launch_extremum)
