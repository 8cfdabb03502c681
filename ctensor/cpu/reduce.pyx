"""Run reductions.

The outputs are partitioned into tiles, and the reduced elements into blocks whose results are merged pairwise. That
keeps sums accurate along any dimension. The partition depends only on the shape, so results do not depend on the
thread count. An inner reduction vectorizes along the reduced dimension, and an outer reduction along the outputs.
"""

from libc.string cimport memcpy
from libcpp.atomic cimport atomic

from ctensor._backend cimport Backend, OperandInfo, TensorIterator, register_kernel
from ctensor._dtype cimport BOOL, check_arithmetic_dtype, get_dtype, itemsizes
from ctensor._kernels.reduce cimport ReduceParams
from ctensor._shape cimport MAX_DIMS, Index, abs_index, ceil_div
from ctensor._thread_state cimport DEVICE_CPU
from ctensor.cpu.allocator cimport allocate_block, free_block
from ctensor.cpu.kernel_table cimport MAX_OUTPUTS, MAX_ROWS, PartialResult, Reducer, kernel_table
from ctensor.cpu.thread_pool cimport parallel_for
from ctensor.cpu.tiling cimport (
    BUFFER_BYTES, TileBuffer, TileCursor, TileGrid, advance_cursor, copy_tile, ensure_second_dim, make_tile,
    partition_into_tiles, seek_tile, swap_dims,
)

from ctensor._spec.reductions import REDUCTION_IDS

cdef int AMAX = REDUCTION_IDS["amax"], AMIN = REDUCTION_IDS["amin"]

cdef extern from "<alloca.h>" nogil:
    void* alloca(size_t size)

cdef enum:
    MIN_INNER_LENGTH = 32  # the number of contiguous elements that justifies an inner reduction
    MIN_OUTER_WIDTH = 8  # the number of contiguous outputs that justifies an outer reduction
    ROWS_PER_WIDE_ROW = 16
    MIN_CONVERTED_ROWS = 9  # in a block of an outer reduction, whose kernel reads one row and then groups of four
    INNER_BLOCK_SIZE = 4096
    TARGET_TASK_COUNT = 32
    MIN_SPLIT_ELEMENTS = 32 << 10  # the minimum number of elements in one split of a tile's blocks

cdef struct ReduceTask:
    const Reducer* reducer
    int compute_dtype_id
    double divisor
    TensorIterator kept  # the dimensions that are not reduced, for every operand
    TileGrid grid  # over `kept`, one row of outputs at a time
    int dtype_id  # the input's dtype
    int ndim  # the reduced dimensions, with the input's strides
    Index sizes[MAX_DIMS]
    Index strides[MAX_DIMS]
    bint is_inner, is_unbuffered, has_narrow_rows
    Index block_size, blocks_per_row, block_count  # a row is reduced dimension 0
    Index split_count  # parallel work items for each tile
    int short_circuit_value  # the boolean value that determines the only output, or -1
    atomic[int]* short_circuited
    char* partial_results  # one PartialResult for each tile and split


cdef inline Index get_partial_nbytes(const ReduceTask* task) noexcept nogil:
    return (task.grid.width * (itemsizes[task.reducer.dtype_id] + 8) + 127) & -64


cdef inline PartialResult make_partial(const ReduceTask* task, void* buffer) noexcept nogil:
    cdef PartialResult partial
    partial.auxiliary = <char*>buffer
    partial.values = partial.auxiliary + ((task.grid.width * 8 + 31) & -32)
    return partial


cdef inline PartialResult offset_partial(const ReduceTask* task, PartialResult partial,
                                         Index output_count) noexcept nogil:
    return PartialResult(partial.values + output_count * itemsizes[task.reducer.dtype_id],
                         partial.auxiliary + output_count * 8)


cdef inline Index count_elements_before(const ReduceTask* task, Index block) noexcept nogil:
    return block // task.blocks_per_row * task.sizes[0] + block % task.blocks_per_row * task.block_size


cdef void reduce_buffered(const ReduceTask* task, PartialResult accumulator, char* data, Index output_count,
                          Index count, Index first) noexcept nogil:
    cdef TileBuffer buffer
    cdef Index itemsize = itemsizes[task.compute_dtype_id]
    cdef Index output_stride = task.kept.operands[task.kept.operand_count - 1].strides[0]
    cdef Index size, group_size = BUFFER_BYTES // (count * max(itemsize, itemsizes[task.dtype_id]))
    while output_count:
        size = min(output_count, group_size)
        if task.is_inner:
            copy_tile(make_tile(buffer.bytes, task.compute_dtype_id, itemsize, count * itemsize),
                      make_tile(data, task.dtype_id, task.strides[0], output_stride), count, size)
            task.reducer.reduce_inner(accumulator, buffer.bytes, size, count, count * itemsize, first)
        else:
            copy_tile(make_tile(buffer.bytes, task.compute_dtype_id, itemsize, size * itemsize),
                      make_tile(data, task.dtype_id, output_stride, task.strides[0]), size, count)
            task.reducer.reduce_outer(accumulator, buffer.bytes, size, count, size * itemsize, first)
        accumulator = offset_partial(task, accumulator, size)
        data += size * output_stride
        output_count -= size


cdef void reduce_narrow_rows(const ReduceTask* task, PartialResult accumulator, char* data, Index output_count,
                             Index count) noexcept nogil:
    """Treat several narrow contiguous rows as one wide row to fill the SIMD registers, then merge pairwise."""
    cdef double buffer[3 * ROWS_PER_WIDE_ROW * MIN_OUTER_WIDTH]
    cdef PartialResult wide_partial = PartialResult(<char*>(buffer + ROWS_PER_WIDE_ROW * MIN_OUTER_WIDTH),
                                                    <char*>buffer)
    cdef Index group_count = ROWS_PER_WIDE_ROW, rows_per_group = count // ROWS_PER_WIDE_ROW, pitch = task.strides[0]
    task.reducer.reduce_outer(wide_partial, data, group_count * output_count, rows_per_group, group_count * pitch, 0)
    while group_count := group_count // 2:
        task.reducer.merge(wide_partial, offset_partial(task, wide_partial, group_count * output_count),
                           group_count * output_count, rows_per_group, rows_per_group)
        rows_per_group *= 2
    if rows_per_group < count:
        task.reducer.reduce_outer(accumulator, data + rows_per_group * pitch, output_count, count - rows_per_group,
                                  pitch, 0)
        task.reducer.merge(wide_partial, accumulator, output_count, rows_per_group, count - rows_per_group)
    memcpy(accumulator.values, wide_partial.values, output_count * itemsizes[task.reducer.dtype_id])
    memcpy(accumulator.auxiliary, wide_partial.auxiliary, output_count * 8)


cdef void reduce_block(const ReduceTask* task, PartialResult accumulator, char* data, Index output_count,
                       Index block) noexcept nogil:
    cdef Index first = 0, count
    cdef int d
    if block:
        first = block % task.blocks_per_row * task.block_size
        data += first * task.strides[0]
        block //= task.blocks_per_row
        for d in range(1, task.ndim):
            data += block % task.sizes[d] * task.strides[d]
            block //= task.sizes[d]
    count = min(task.block_size, task.sizes[0] - first)
    if task.has_narrow_rows and count >= ROWS_PER_WIDE_ROW:
        reduce_narrow_rows(task, accumulator, data, output_count, count)
    elif not task.is_unbuffered:
        reduce_buffered(task, accumulator, data, output_count, count, first)
    elif task.is_inner:
        task.reducer.reduce_inner(accumulator, data, output_count, count,
                                  task.kept.operands[task.kept.operand_count - 1].strides[0], first)
    else:
        task.reducer.reduce_outer(accumulator, data, output_count, count, task.strides[0], first)


cdef inline void merge_partials(const ReduceTask* task, PartialResult accumulator, PartialResult other,
                                Index output_count, Index begin, Index middle, Index end) noexcept nogil:
    cdef Index middle_offset = count_elements_before(task, middle)
    task.reducer.merge(accumulator, other, output_count, middle_offset - count_elements_before(task, begin),
                       count_elements_before(task, end) - middle_offset)


cdef void reduce_blocks(const ReduceTask* task, PartialResult accumulator, char* data, Index output_count, Index begin,
                        Index end) noexcept nogil:
    if task.short_circuit_value >= 0 and task.short_circuited.load():
        accumulator.values[0] = task.short_circuit_value
        return
    if end - begin == 1:
        reduce_block(task, accumulator, data, output_count, begin)
        if task.short_circuit_value >= 0 and (accumulator.values[0] != 0) == task.short_circuit_value:
            task.short_circuited.store(True)
        return
    cdef Index middle = (begin + end) // 2
    reduce_blocks(task, accumulator, data, output_count, begin, middle)
    cdef PartialResult other = make_partial(task, alloca(get_partial_nbytes(task)))
    reduce_blocks(task, other, data, output_count, middle, end)
    merge_partials(task, accumulator, other, output_count, begin, middle, end)


cdef void write_results(const ReduceTask* task, const TileCursor* cursor, PartialResult result) noexcept nogil:
    cdef int dtype_id = task.reducer.dtype_id
    task.reducer.finalize(result.values, cursor.width, task.divisor)
    copy_tile(cursor.tiles[0], make_tile(result.values, dtype_id, itemsizes[dtype_id], 0), cursor.width, 1)
    if task.kept.operand_count == 3:
        copy_tile(cursor.tiles[1], make_tile(result.auxiliary, cursor.tiles[1].dtype_id, 8, 0), cursor.width, 1)


cdef void reduce_tiles(void* context, Index begin, Index end) noexcept nogil:
    cdef const ReduceTask* task = <ReduceTask*>context
    cdef PartialResult result = make_partial(task, alloca(get_partial_nbytes(task)))
    cdef TileCursor cursor
    seek_tile(&cursor, &task.grid, begin)
    for _ in range(begin, end):
        reduce_blocks(task, result, cursor.tiles[task.kept.operand_count - 1].data, cursor.width, 0, task.block_count)
        write_results(task, &cursor, result)
        advance_cursor(&cursor, &task.grid)


cdef inline Index get_first_block(const ReduceTask* task, Index split) noexcept nogil:
    return task.block_count // task.split_count * split + min(split, task.block_count % task.split_count)


cdef inline PartialResult get_split_partial(const ReduceTask* task, Index tile, Index split) noexcept nogil:
    return make_partial(task, task.partial_results + (tile * task.split_count + split) * get_partial_nbytes(task))


cdef struct SplitTask:
    const ReduceTask* task
    Index tile_count


cdef void reduce_splits(void* context, Index begin, Index end) noexcept nogil:
    cdef const ReduceTask* task = (<SplitTask*>context).task
    cdef Index item, tile, split, tile_count = (<SplitTask*>context).tile_count
    cdef TileCursor cursor
    for item in range(begin, end):
        tile, split = item % tile_count, item // tile_count
        seek_tile(&cursor, &task.grid, tile)
        reduce_blocks(task, get_split_partial(task, tile, split), cursor.tiles[task.kept.operand_count - 1].data,
                      cursor.width, get_first_block(task, split), get_first_block(task, split + 1))


cdef void merge_splits(const ReduceTask* task, Index tile, Index output_count, Index begin, Index end) noexcept nogil:
    cdef Index middle = (begin + end) // 2
    if end - begin > 1:
        merge_splits(task, tile, output_count, begin, middle)
        merge_splits(task, tile, output_count, middle, end)
        merge_partials(task, get_split_partial(task, tile, begin), get_split_partial(task, tile, middle), output_count,
                       get_first_block(task, begin), get_first_block(task, middle), get_first_block(task, end))


cdef void separate_reduced_dims(ReduceTask* task, const TensorIterator* iterator) noexcept:
    """Separate the kept dimensions from the reduced ones, and move a long dimension to the front of each group."""
    cdef const OperandInfo* source = &iterator.operands[iterator.operand_count - 1]
    cdef TensorIterator* kept = &task.kept
    cdef int d, k
    kept.ndim, kept.operand_count, kept.sizes[0] = 0, iterator.operand_count, 1
    task.ndim, task.dtype_id, task.sizes[0], task.strides[0] = 0, source.dtype_id, 1, 0
    for k in range(iterator.operand_count):
        kept.operands[k].data, kept.operands[k].dtype_id = iterator.operands[k].data, iterator.operands[k].dtype_id
        kept.operands[k].strides[0] = 0
    for d in range(iterator.ndim):
        if iterator.operands[0].strides[d]:
            kept.sizes[kept.ndim] = iterator.sizes[d]
            for k in range(iterator.operand_count):
                kept.operands[k].strides[kept.ndim] = iterator.operands[k].strides[d]
            kept.ndim += 1
        else:
            task.sizes[task.ndim], task.strides[task.ndim] = iterator.sizes[d], source.strides[d]
            task.ndim += 1
    kept.ndim = max(kept.ndim, 1)
    ensure_second_dim(kept)
    for d in range(1, task.ndim):
        if task.sizes[0] < MIN_OUTER_WIDTH and task.sizes[d] > task.sizes[0]:
            task.sizes[0], task.sizes[d] = task.sizes[d], task.sizes[0]
            task.strides[0], task.strides[d] = task.strides[d], task.strides[0]
    for d in range(1, kept.ndim):
        if kept.sizes[0] < MIN_OUTER_WIDTH and task.sizes[0] < MIN_INNER_LENGTH and kept.sizes[d] > kept.sizes[0]:
            swap_dims(kept, 0, d)


cdef Index choose_partition(ReduceTask* task) noexcept:
    """Choose inner or outer reduction, the block size and the tile size. Return the number of tiles."""
    cdef Index output_count = task.kept.sizes[0], length = task.sizes[0], width
    cdef Index output_stride = task.kept.operands[task.kept.operand_count - 1].strides[0]
    cdef Index itemsize = itemsizes[task.dtype_id]
    cdef int d
    if abs_index(task.strides[0]) < abs_index(output_stride):
        task.is_inner = (length >= max(MIN_INNER_LENGTH, 64 // itemsizes[task.compute_dtype_id])
                         or output_count < MIN_OUTER_WIDTH)
    else:
        task.is_inner = output_count < MIN_OUTER_WIDTH and length > output_count
    task.is_unbuffered = (task.dtype_id == task.compute_dtype_id
                          and (task.strides[0] if task.is_inner else output_stride) == itemsize)
    task.has_narrow_rows = (task.is_inner and task.dtype_id == task.compute_dtype_id and task.kept.operand_count == 2
                            and output_count < MIN_OUTER_WIDTH and output_stride == itemsize
                            and task.strides[0] == output_count * itemsize)
    if task.is_inner:
        if task.is_unbuffered:
            task.block_size = min(length, INNER_BLOCK_SIZE)
        elif task.strides[0] == itemsize:  # the buffer is only for a conversion
            task.block_size = min(length, INNER_BLOCK_SIZE,
                                  BUFFER_BYTES // max(itemsize, itemsizes[task.compute_dtype_id]))
        else:
            task.block_size = min(length, ROWS_PER_WIDE_ROW * MAX_ROWS if task.has_narrow_rows else BUFFER_BYTES // 16)
        width = MIN_OUTER_WIDTH if output_count <= MIN_OUTER_WIDTH else max(4 * INNER_BLOCK_SIZE // task.block_size, 1)
    else:
        width = min(output_count, MAX_OUTPUTS)
        if task.is_unbuffered:
            task.block_size = min(length, MAX_ROWS)
        elif output_stride == itemsize:  # the hardware prefetcher follows a few long rows better than many short ones
            task.block_size = min(length, MAX_ROWS // 2, max(BUFFER_BYTES // (4 * width), MIN_CONVERTED_ROWS))
        else:
            task.block_size = min(length, MAX_ROWS // 2)
    task.block_count = task.blocks_per_row = 1 if task.block_size == length else ceil_div(length, task.block_size)
    for d in range(1, task.ndim):
        task.block_count *= task.sizes[d]
    width = min(width, output_count, MAX_OUTPUTS)
    return partition_into_tiles(&task.grid, &task.kept, width, width)


cdef inline bint try_reduce_short_rows(const Reducer* reducer, int compute_dtype_id, const TensorIterator* iterator,
                                       double divisor) noexcept:
    """Reduce a few short contiguous rows to one value each. Return False for any other iterator."""
    cdef const OperandInfo* out = &iterator.operands[0]
    cdef const OperandInfo* source = &iterator.operands[1]
    cdef double buffer[3 * MIN_OUTER_WIDTH]
    cdef PartialResult result = PartialResult(<char*>(buffer + MIN_OUTER_WIDTH), <char*>buffer)
    cdef Index output_count = iterator.sizes[1] if iterator.ndim > 1 else 1, step = out.strides[iterator.ndim - 1]
    if (iterator.ndim > 2 or iterator.operand_count > 2 or iterator.sizes[0] > INNER_BLOCK_SIZE
            or output_count >= MIN_OUTER_WIDTH or out.strides[0] or (iterator.ndim > 1 and step == 0)
            or source.dtype_id != compute_dtype_id or source.strides[0] != itemsizes[compute_dtype_id]):
        return False
    reducer.reduce_inner(result, source.data, output_count, iterator.sizes[0], source.strides[iterator.ndim - 1], 0)
    reducer.finalize(result.values, output_count, divisor)
    copy_tile(make_tile(out.data, out.dtype_id, step, 0),
              make_tile(result.values, reducer.dtype_id, itemsizes[reducer.dtype_id], 0), output_count, 1)
    return True


cdef int run_reduction(int reduction_id, int compute_dtype_id, TensorIterator* iterator, double divisor) except -1:
    check_arithmetic_dtype(compute_dtype_id)
    cdef const Reducer* reducer = &kernel_table.reducers[reduction_id][compute_dtype_id]
    if reducer.reduce_inner == NULL:
        raise NotImplementedError(
            f"input must have a dtype that this reduction supports, but got {get_dtype(compute_dtype_id)}")
    if try_reduce_short_rows(reducer, compute_dtype_id, iterator, divisor):
        return 0
    cdef ReduceTask task
    cdef TileCursor cursor
    task.reducer, task.compute_dtype_id, task.divisor = reducer, compute_dtype_id, divisor
    separate_reduced_dims(&task, iterator)
    cdef atomic[int] short_circuited
    short_circuited.store(False)
    task.short_circuited, task.short_circuit_value = &short_circuited, -1
    cdef bint has_one_output = task.kept.ndim == 2 and task.kept.sizes[0] == task.kept.sizes[1] == 1
    if has_one_output and compute_dtype_id == BOOL and reduction_id in (AMAX, AMIN):
        task.short_circuit_value = reduction_id == AMAX
    cdef Index tile, tile_count = choose_partition(&task)
    cdef Index tile_numel = task.grid.width * task.block_size * task.block_count
    cdef Index pass_count = 1 if task.is_unbuffered or task.has_narrow_rows else 2
    cdef Index cost = ceil_div(itemsizes[reducer.dtype_id], 4) * (iterator.operand_count - 1) * pass_count
    task.split_count = 1
    if tile_numel >= 2 * MIN_SPLIT_ELEMENTS and tile_count < TARGET_TASK_COUNT:
        task.split_count = min(task.block_count, ceil_div(TARGET_TASK_COUNT, tile_count),
                               tile_numel // MIN_SPLIT_ELEMENTS)
    if task.split_count == 1:
        parallel_for(reduce_tiles, &task, tile_count, tile_numel * cost)
        return 0
    cdef SplitTask split_task = SplitTask(&task, tile_count)
    cdef Index nbytes = tile_count * task.split_count * get_partial_nbytes(&task)
    task.partial_results = allocate_block(nbytes)
    parallel_for(reduce_splits, &split_task, tile_count * task.split_count, tile_numel // task.split_count * cost)
    for tile in range(tile_count):
        seek_tile(&cursor, &task.grid, tile)
        merge_splits(&task, tile, cursor.width, 0, task.split_count)
        write_results(&task, &cursor, get_split_partial(&task, tile, 0))
    free_block(task.partial_results, nbytes)
    return 0


cdef int launch_reduce(Backend backend, OperandInfo* operands, void* parameters) except -1:
    cdef ReduceParams* params = <ReduceParams*>parameters
    return run_reduction(params.reduction_id, params.compute_dtype_id, params.iterator, params.divisor)


register_kernel("reduce.reduce", DEVICE_CPU, launch_reduce)
