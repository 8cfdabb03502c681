"""Run pointwise loops over a TensorIterator.

A loop accepts only contiguous operands of its own dtypes. Any other operand (strided, transposed, broadcast, or of
another dtype) passes tile by tile through a buffer in the cache, so every layout is vectorized and gives the same bits.
Some operators have a second loop, which keeps scalars or the elements of a broadcast column in registers.
"""

from libc.stdint cimport uint16_t

from ctensor._backend cimport MAX_OPERANDS, Backend, OperandInfo, TensorIterator, register_kernel
from ctensor._dtype cimport BFLOAT16, BOOL, FLOAT16, FLOAT32, check_arithmetic_dtype, is_float8, itemsizes
from ctensor._kernels.pointwise cimport PointwiseParams
from ctensor._shape cimport Index, ceil_div
from ctensor._thread_state cimport DEVICE_CPU
from ctensor.cpu.kernel_table cimport PointwiseKernel, Tile, kernel_table
from ctensor.cpu.pointwise_loop cimport run_loop
from ctensor.cpu.thread_pool cimport PARALLEL_COST, parallel_for
from ctensor.cpu.tiling cimport (
    BUFFER_BYTES, CHUNK_BYTES, LONG_ROW_LENGTH, TileBuffer, TileCursor, TileGrid, advance_cursor, choose_second_dim,
    copy_tile, copy_tile_nontemporal, get_thread_local, make_tile, partition_for_layout, seek_tile,
    should_use_nontemporal_stores,
)

from ctensor._spec.dtypes import FLOAT8_OPERATORS
from ctensor._spec.pointwise import POINTWISE

cdef enum:
    LONG_ROW_BYTES = 256  # in a shorter row, the scalar tail after the last full vector is too expensive

cdef struct PointwiseTask:
    Index serial_number
    TileGrid grid
    const PointwiseKernel* kernel
    bint is_buffered[MAX_OPERANDS]
    bint loops_per_row  # the loop is called for each row, not once for the tile
    bint is_nontemporal

cdef struct OperandBuffers:
    TileBuffer buffers[MAX_OPERANDS]
    # The tiles that the buffers hold, so that a thread loads a broadcast operand only once in a task.
    char* sources[MAX_OPERANDS]
    Index task_serial_number, width, height

cdef Index task_count = 0


cdef void run_tiles(void* context, Index begin, Index end) noexcept nogil:
    cdef const PointwiseTask* task = <PointwiseTask*>context
    cdef OperandBuffers* cache = get_thread_local[OperandBuffers]()
    cdef Tile loop_tiles[MAX_OPERANDS]  # the tiles that the loop accesses
    cdef char* pointers[MAX_OPERANDS]
    cdef TileCursor cursor
    cdef Index width, height, itemsize
    cdef int k, operand_count = task.grid.iterator.operand_count
    if cache.task_serial_number != task.serial_number:
        cache.task_serial_number, cache.width = task.serial_number, 0
    seek_tile(&cursor, &task.grid, begin)
    for _ in range(begin, end):
        width, height = cursor.width, cursor.height
        for k in range(operand_count):
            loop_tiles[k] = cursor.tiles[k]
            if task.is_buffered[k]:
                itemsize = itemsizes[task.kernel.dtype_ids[k]]
                loop_tiles[k] = make_tile(cache.buffers[k].bytes, task.kernel.dtype_ids[k], itemsize, width * itemsize)
                if k and (cache.width != width or cache.height != height or cache.sources[k] != cursor.tiles[k].data):
                    copy_tile(loop_tiles[k], cursor.tiles[k], width, height)
                    cache.sources[k] = cursor.tiles[k].data
            pointers[k] = loop_tiles[k].data
        cache.width, cache.height = width, height
        if task.loops_per_row:
            for _ in range(height):
                run_loop(task.kernel, operand_count, width, pointers)
                for k in range(operand_count):
                    pointers[k] += loop_tiles[k].pitch
        else:
            run_loop(task.kernel, operand_count, width * height, pointers)
        if task.is_nontemporal:
            copy_tile_nontemporal(cursor.tiles[0], loop_tiles[0], width, height)
        elif task.is_buffered[0]:
            copy_tile(cursor.tiles[0], loop_tiles[0], width, height)
        advance_cursor(&cursor, &task.grid)


cdef void run_row_chunks(void* context, Index begin, Index end) noexcept nogil:
    """Process chunks of one row, in which only scalar inputs and a non-temporal output need a buffer."""
    cdef const PointwiseTask* task = <PointwiseTask*>context
    cdef const TensorIterator* iterator = task.grid.iterator
    cdef TileBuffer buffer
    cdef char* pointers[MAX_OPERANDS]
    cdef Index itemsize, start = begin * task.grid.width, stop = min(end * task.grid.width, iterator.sizes[0])
    cdef Index width = stop - start
    cdef int k
    for k in range(iterator.operand_count):
        pointers[k] = iterator.operands[k].data + start * iterator.operands[k].strides[0]
        if task.is_buffered[k]:
            width, itemsize = min(width, task.grid.width), itemsizes[task.kernel.dtype_ids[k]]
            pointers[k] = buffer.bytes + k * CHUNK_BYTES
            if k:
                copy_tile(make_tile(pointers[k], task.kernel.dtype_ids[k], itemsize, 0),
                          make_tile(iterator.operands[k].data, iterator.operands[k].dtype_id, 0, 0), width, 1)
    itemsize = iterator.operands[0].strides[0]
    while start < stop:
        run_loop(task.kernel, iterator.operand_count, min(width, stop - start), pointers)
        if task.is_nontemporal:
            kernel_table.copy_nontemporal(iterator.operands[0].data + start * itemsize, pointers[0],
                                          min(width, stop - start) * itemsize)
        for k in range(task.is_nontemporal, iterator.operand_count):
            pointers[k] += width * iterator.operands[k].strides[0]
        start += width


cdef inline bint can_use_scalar_loop(const PointwiseKernel* kernel, const TensorIterator* iterator) noexcept:
    """Return whether the operands that `kernel.scalar_loop` reads once are scalars, or constant along long rows."""
    cdef const OperandInfo* operand
    cdef int k, d
    if kernel.scalar_loop == NULL:
        return False
    cdef bint has_long_rows = iterator.sizes[0] * itemsizes[kernel.dtype_ids[0]] >= LONG_ROW_BYTES
    for k in range(iterator.operand_count - kernel.scalar_count, iterator.operand_count):
        operand = &iterator.operands[k]
        for d in range(1 if has_long_rows else iterator.ndim):
            if operand.strides[d] or operand.dtype_id != kernel.dtype_ids[k]:
                return False
    return True


cdef inline bint try_run_short_row(const PointwiseKernel* kernel, TensorIterator* iterator, int array_count) noexcept:
    """Run a single short row whose output needs no buffer. Return False for any other iterator."""
    cdef double buffers[MAX_OPERANDS][2 * LONG_ROW_LENGTH * 2]
    cdef char* pointers[MAX_OPERANDS]
    cdef Index length = iterator.sizes[0], itemsize
    cdef OperandInfo* operand
    cdef int k
    if iterator.ndim > 1 or length >= PARALLEL_COST or length * kernel.cost >= PARALLEL_COST:
        return False
    for k in range(iterator.operand_count):
        operand, itemsize = &iterator.operands[k], itemsizes[kernel.dtype_ids[k]]
        pointers[k] = operand.data
        if operand.dtype_id != kernel.dtype_ids[k] or (operand.strides[0] != itemsize and length > 1
                                                       and k < array_count):
            if k == 0 or length > 2 * LONG_ROW_LENGTH:
                return False
            pointers[k] = <char*>buffers[k]
            copy_tile(make_tile(pointers[k], kernel.dtype_ids[k], itemsize, 0),
                      make_tile(operand.data, operand.dtype_id, operand.strides[0], 0), length, 1)
    run_loop(kernel, iterator.operand_count, length, pointers)
    return True


cdef void run_pointwise_kernel(const PointwiseKernel* kernel, TensorIterator* iterator) noexcept:
    global task_count
    cdef PointwiseKernel scalar_kernel
    cdef int array_count = iterator.operand_count  # the first operands, of which the loop reads a whole row
    if can_use_scalar_loop(kernel, iterator):
        scalar_kernel = kernel[0]
        scalar_kernel.loop, array_count = kernel.scalar_loop, array_count - kernel.scalar_count
        kernel = &scalar_kernel
    if try_run_short_row(kernel, iterator, array_count):
        return
    cdef PointwiseTask task
    cdef OperandInfo* operand
    cdef bint is_single_row = iterator.ndim == 1, is_transposed = choose_second_dim(iterator), any_buffered = False
    cdef Index max_itemsize = 1, min_itemsize = 16
    cdef int k
    task.kernel, task.loops_per_row = kernel, False
    task.is_nontemporal = (iterator.operands[0].dtype_id == kernel.dtype_ids[0]
                           and should_use_nontemporal_stores(iterator))
    for k in range(iterator.operand_count):
        operand = &iterator.operands[k]
        max_itemsize = max(max_itemsize, itemsizes[operand.dtype_id], itemsizes[kernel.dtype_ids[k]])
        min_itemsize = min(min_itemsize, itemsizes[kernel.dtype_ids[k]])
        task.is_buffered[k] = k < array_count and (operand.dtype_id != kernel.dtype_ids[k]
                                                   or operand.strides[0] != itemsizes[operand.dtype_id])
        is_single_row &= not task.is_buffered[k] or (k > 0 and operand.strides[0] == 0)
        task.is_buffered[k] |= k == 0 and task.is_nontemporal
        any_buffered |= task.is_buffered[k]
    cdef Index tile_count
    cdef Index cost = kernel.cost * (max_itemsize if kernel.cost == 1 else max(max_itemsize, 4))  # for four elements
    if is_single_row:
        task.grid.iterator, task.grid.width = iterator, (CHUNK_BYTES >> task.is_nontemporal) // max_itemsize
        parallel_for(run_row_chunks, &task, ceil_div(iterator.sizes[0], task.grid.width), task.grid.width * cost // 4)
        return
    # Small buffers leave space in the L1 cache for the unbuffered operands.
    cdef Index tile_bytes = BUFFER_BYTES if is_transposed else BUFFER_BYTES // 2
    if any_buffered and not is_transposed:
        tile_bytes = CHUNK_BYTES if task.is_nontemporal else BUFFER_BYTES // 4
    tile_count = partition_for_layout(&task.grid, iterator, is_transposed, tile_bytes // max_itemsize)
    for k in range(iterator.operand_count):
        operand = &iterator.operands[k]
        if (not task.is_buffered[k] and task.grid.height > 1
                and operand.strides[1] != task.grid.width * operand.strides[0]):
            # A broadcast row is loaded only once.
            task.is_buffered[k] = k < array_count and (
                task.grid.width * min_itemsize < LONG_ROW_BYTES * (1 if operand.strides[1] else 4))
            task.loops_per_row |= not task.is_buffered[k]
        cost += max(max_itemsize, 4) * (task.is_buffered[k] and (operand.strides[0] != 0 or operand.strides[1] != 0))
    task_count += 1
    task.serial_number = task_count
    parallel_for(run_tiles, &task, tile_count, ceil_div(task.grid.width * task.grid.height * cost, 4))


cdef bint downcast_scalar_operands(TensorIterator* iterator, int reduced_dtype_id, uint16_t* scalar_buffers) noexcept:
    """Convert float32 scalar inputs to `reduced_dtype_id` if that is exact. Return whether all inputs now have it."""
    cdef OperandInfo* operand
    cdef float round_trip_value
    cdef int k, d
    for k in range(1, iterator.operand_count):
        operand = &iterator.operands[k]
        if operand.dtype_id == reduced_dtype_id:
            continue
        for d in range(iterator.ndim):
            if operand.dtype_id != FLOAT32 or operand.strides[d]:
                return False
        kernel_table.cast[reduced_dtype_id][operand.dtype_id](1, <char*>&scalar_buffers[k], operand.data)
        kernel_table.cast[operand.dtype_id][reduced_dtype_id](1, <char*>&round_trip_value, <char*>&scalar_buffers[k])
        if round_trip_value != (<float*>operand.data)[0]:
            return False
        operand.data, operand.dtype_id = <char*>&scalar_buffers[k], reduced_dtype_id
    return True


cdef int run_float8_pointwise(int op_id, int dtype_id, TensorIterator* iterator) except -1:
    """Run one of FLOAT8_OPERATORS with its float32 loop, and raise for any other operator."""
    cdef char rounded_scalars[MAX_OPERANDS]
    cdef OperandInfo* operand
    cdef int k
    if POINTWISE[op_id].name not in FLOAT8_OPERATORS:
        check_arithmetic_dtype(dtype_id)
    for k in range(1, iterator.operand_count):
        operand = &iterator.operands[k]
        if operand.dtype_id != dtype_id and operand.dtype_id != BOOL:  # promotion allows this only for a 0-d tensor
            kernel_table.cast[dtype_id][operand.dtype_id](1, &rounded_scalars[k], operand.data)
            operand.data, operand.dtype_id = &rounded_scalars[k], dtype_id
    run_pointwise_kernel(&kernel_table.pointwise[op_id][<int>FLOAT32], iterator)
    return 0


cdef int launch_pointwise(Backend backend, OperandInfo* operands, void* parameters) except -1:
    cdef PointwiseParams* params = <PointwiseParams*>parameters
    cdef uint16_t scalar_buffers[MAX_OPERANDS]
    cdef int compute_dtype_id = params.compute_dtype_id, out_dtype_id = operands[0].dtype_id
    if is_float8(compute_dtype_id):
        return run_float8_pointwise(params.op_id, compute_dtype_id, params.iterator)
    if (out_dtype_id in (FLOAT16, BFLOAT16) and compute_dtype_id == FLOAT32
            and kernel_table.pointwise[params.op_id][out_dtype_id].loop != NULL
            and downcast_scalar_operands(params.iterator, out_dtype_id, scalar_buffers)):
        compute_dtype_id = out_dtype_id
    run_pointwise_kernel(&kernel_table.pointwise[params.op_id][compute_dtype_id], params.iterator)
    return 0


register_kernel("pointwise.pointwise", DEVICE_CPU, launch_pointwise)
