"""Run gather, scatter, bincount and nonzero kernels."""

from libc.string cimport memset

from ctensor._backend cimport Backend, OperandInfo, TensorIterator, register_kernel
from ctensor._dtype cimport INT64, check_arithmetic_dtype, itemsizes
from ctensor._kernels.indexing cimport (
    BincountParams, GatherParams, IndexFormat, IndexOffsetsParams, NonzeroParams, ScatterParams, UnravelParams,
)
from ctensor._shape cimport MAX_DIMS, Index, ceil_div
from ctensor._thread_state cimport DEVICE_CPU
from ctensor.cpu.allocator cimport allocate_block, free_block
from ctensor.cpu.kernel_table cimport Tile, TileKernel, kernel_table
from ctensor.cpu.thread_pool cimport PARALLEL_COST, parallel_for
from ctensor.cpu.tiling cimport (
    BUFFER_BYTES, TileBuffer, TileCursor, TileGrid, advance_cursor, copy_tile, ensure_second_dim, make_tile,
    partition_into_tiles, seek_tile,
)

cdef extern from * nogil:
    void prefetch "__builtin_prefetch"(const void* address)

cdef enum:
    TILE_BYTES = 32 << 10
    CHECKED_TILE_SIZE = 1024  # indices
    CACHE_MISS_COST = 12  # the cost of accessing an element that may not be in the cache
    CACHE_BYTES = 16 << 20  # rows that are spread over more than this are assumed to come from main memory
    SPREAD_SAMPLE_COUNT = 8
    ROW_GROUP_SIZE = 4  # the gather kernel is fastest with a multiple of this many rows
    MIN_SLICE_WIDTH = 512  # the number of row elements that justifies another thread
    MAX_PARTS = 64
    MIN_PART_LENGTH = 16 << 10

cdef struct IndexTask:
    TileGrid grid
    TileKernel kernel
    Index tile_count


cdef void run_index_tiles(void* context, Index begin, Index end) noexcept nogil:
    cdef const IndexTask* task = <IndexTask*>context
    cdef TileCursor cursor
    seek_tile(&cursor, &task.grid, begin)
    for _ in range(begin, end):
        task.kernel(cursor.tiles, cursor.width, cursor.height)
        advance_cursor(&cursor, &task.grid)


cdef Index init_index_task(IndexTask* task, TensorIterator* iterator, TileKernel kernel) noexcept nogil:
    """Partition `iterator` into tiles, and return the cost of one tile."""
    cdef Index itemsize = itemsizes[iterator.operands[0].dtype_id]
    cdef bint indexes_rows = iterator.operands[2].strides[0] == 0
    cdef Index capacity = TILE_BYTES // (itemsize if indexes_rows else 16)
    ensure_second_dim(iterator)
    if indexes_rows:  # prefetching restarts in each tile
        capacity = min(max(iterator.sizes[0] * iterator.sizes[1] // 8, capacity), 16 * capacity)
    task.kernel, task.tile_count = kernel, partition_into_tiles(&task.grid, iterator, capacity, capacity)
    if indexes_rows:
        return task.grid.height * (4 * CACHE_MISS_COST + ceil_div(task.grid.width * itemsize, 4))
    return task.grid.height * task.grid.width * CACHE_MISS_COST


cdef bint has_uncached_rows(const TensorIterator* iterator) noexcept:
    """Return whether a gather copies whole rows, whose offsets are spread more widely than the cache is large."""
    cdef const OperandInfo* offsets = &iterator.operands[2]
    if iterator.ndim < 2 or offsets.strides[0] or not iterator.sizes[0] or not iterator.sizes[1]:
        return False
    cdef Index i, offset, lowest = (<Index*>offsets.data)[0], highest = lowest
    for i in range(1, min(iterator.sizes[1], SPREAD_SAMPLE_COUNT)):
        offset = (<Index*>(offsets.data + i * offsets.strides[1]))[0]
        lowest, highest = min(lowest, offset), max(highest, offset)
    return (highest - lowest) * itemsizes[iterator.operands[0].dtype_id] > CACHE_BYTES


cdef Index partition_uncached_rows(IndexTask* task, TensorIterator* iterator) noexcept:
    """Partition rows that come from main memory, where even a small batch gains from threads. Return a tile's cost."""
    cdef Index itemsize = itemsizes[iterator.operands[0].dtype_id], numel = iterator.sizes[0] * iterator.sizes[1]
    cdef Index capacity = min(max(numel // 8, TILE_BYTES // 2 // itemsize), 16 * TILE_BYTES // itemsize)
    cdef Index width = ceil_div(iterator.sizes[0], ceil_div(iterator.sizes[0] * ROW_GROUP_SIZE, capacity))
    cdef Index height = ceil_div(ceil_div(capacity, width), ROW_GROUP_SIZE) * ROW_GROUP_SIZE
    task.tile_count = partition_into_tiles(&task.grid, iterator, width, width * height)
    return task.grid.height * (4 * CACHE_MISS_COST + task.grid.width * itemsize)


cdef int launch_gather(Backend backend, OperandInfo* operands, void* parameters) except -1:
    cdef TensorIterator* iterator = <TensorIterator*>parameters
    cdef IndexTask task
    cdef Index cost = init_index_task(&task, iterator, kernel_table.gather[iterator.operands[0].dtype_id])
    if has_uncached_rows(iterator):
        task.kernel, cost = kernel_table.gather_uncached_rows, partition_uncached_rows(&task, iterator)
    parallel_for(run_index_tiles, &task, task.tile_count, cost)
    return 0


cdef struct CheckedGatherTask:
    TileGrid grid
    IndexFormat format
    bint is_out_of_bounds


cdef inline void prefetch_indexed_rows(const TileCursor* cursor, const IndexFormat* format) noexcept nogil:
    """Prefetch the contiguous source rows if the tile reads most of their cache lines, in an unpredictable order."""
    cdef const Tile* source = &cursor.tiles[1]
    cdef Index row, offset, row_bytes = format.size * itemsizes[source.dtype_id]
    if format.stride == 1 and source.step == 0 and 256 <= row_bytes <= 16 * cursor.width:
        for row in range(cursor.height):
            for offset in range(0, row_bytes, 64):
                prefetch(source.data + row * source.pitch + offset)


cdef void check_and_gather_tiles(void* context, Index begin, Index end) noexcept nogil:
    """Convert each tile of indices to offsets in a private buffer, which stays in the cache for the gather."""
    cdef CheckedGatherTask* task = <CheckedGatherTask*>context
    cdef TileBuffer buffer
    cdef TileCursor cursor
    cdef Tile indices
    seek_tile(&cursor, &task.grid, begin)
    for _ in range(begin, end):
        indices, cursor.tiles[2] = cursor.tiles[2], make_tile(buffer.bytes, INT64, 8, 8 * cursor.width)
        if indices.step != 8 or (cursor.height > 1 and indices.pitch != 8 * cursor.width):
            copy_tile(cursor.tiles[2], indices, cursor.width, cursor.height)
            indices = cursor.tiles[2]
        prefetch_indexed_rows(&cursor, &task.format)
        if not kernel_table.compute_index_offsets(<Index*>buffer.bytes, <Index*>indices.data,
                                                  cursor.width * cursor.height, task.format.size, task.format.stride,
                                                  task.format.wrap):
            task.is_out_of_bounds = True
            return
        kernel_table.gather[cursor.tiles[0].dtype_id](cursor.tiles, cursor.width, cursor.height)
        advance_cursor(&cursor, &task.grid)


cdef int launch_gather_indices(Backend backend, OperandInfo* operands, void* parameters) except -1:
    cdef GatherParams* params = <GatherParams*>parameters
    cdef CheckedGatherTask task
    task.format, task.is_out_of_bounds = params.formats[0], False
    ensure_second_dim(params.iterator)
    cdef Index tile_count = partition_into_tiles(&task.grid, params.iterator, CHECKED_TILE_SIZE, CHECKED_TILE_SIZE)
    parallel_for(check_and_gather_tiles, &task, tile_count, task.grid.width * task.grid.height * CACHE_MISS_COST)
    if task.is_out_of_bounds:
        raise IndexError(f"an index is out of bounds for dimension {task.format.dim} with size {task.format.size}")
    return 0


cdef struct ScatterTask:
    const TensorIterator* iterator
    TileKernel kernel
    int dim
    Index width


cdef void scatter_slices(void* context, Index begin, Index end) noexcept nogil:
    cdef const ScatterTask* task = <ScatterTask*>context
    cdef TensorIterator sliced = task.iterator[0]
    cdef IndexTask index_task
    cdef int k
    sliced.sizes[task.dim] = min(end * task.width, sliced.sizes[task.dim]) - begin * task.width
    for k in range(sliced.operand_count):
        sliced.operands[k].data += begin * task.width * sliced.operands[k].strides[task.dim]
    init_index_task(&index_task, &sliced, task.kernel)
    run_index_tiles(&index_task, 0, index_task.tile_count)


cdef void run_scatter(TensorIterator* iterator, int reduction_id) noexcept:
    """Parallelize only over a dimension that is not indexed, so that duplicate indices are applied in order."""
    cdef IndexTask index_task
    cdef ScatterTask task = ScatterTask(iterator, kernel_table.scatter[reduction_id + 1][iterator.operands[0].dtype_id],
                                        0, iterator.sizes[0])
    cdef Index cost = init_index_task(&index_task, iterator, task.kernel)
    cdef int d
    cost *= index_task.tile_count
    if cost < PARALLEL_COST:
        run_index_tiles(&index_task, 0, index_task.tile_count)
        return
    for d in range(iterator.ndim):
        if iterator.operands[0].strides[d] and iterator.sizes[d] > 1:
            task.dim = d
            task.width = 1 if d else ceil_div(iterator.sizes[0], min(ceil_div(iterator.sizes[0], MIN_SLICE_WIDTH), 4))
    cdef Index slice_count = ceil_div(iterator.sizes[task.dim], task.width)
    parallel_for(scatter_slices, &task, slice_count, ceil_div(cost, slice_count))


cdef struct Partition:
    # A long array partitioned into a few equal parts, with one integer result for each.
    char* data
    Index* out
    Index count, part_length, part_count
    Index part_results[MAX_PARTS + 1]


cdef inline void init_partition(Partition* partition, char* data, Index* out, Index count, Index min_length=0) noexcept:
    partition.data, partition.out, partition.count = data, out, count
    partition.part_length = max(ceil_div(count, MAX_PARTS), MIN_PART_LENGTH, min_length)
    partition.part_count = ceil_div(count, partition.part_length)


cdef inline Index get_part_length(const Partition* partition, Index part) noexcept nogil:
    return min(partition.part_length, partition.count - part * partition.part_length)


cdef struct OffsetTask:
    Partition partition
    Index size, stride
    bint wrap


cdef void compute_part_offsets(void* context, Index begin, Index end) noexcept nogil:
    cdef OffsetTask* task = <OffsetTask*>context
    cdef Index part, start
    for part in range(begin, end):
        start = part * task.partition.part_length
        task.partition.part_results[part] = kernel_table.compute_index_offsets(
            task.partition.out + start, <Index*>task.partition.data + start, get_part_length(&task.partition, part),
            task.size, task.stride, task.wrap)


cdef inline Index sum_part_results(const Partition* partition) noexcept:
    cdef Index part, result = 0
    for part in range(partition.part_count):
        result += partition.part_results[part]
    return result


cdef int launch_compute_offsets(Backend backend, OperandInfo* operands, void* parameters) except -1:
    cdef IndexOffsetsParams* params = <IndexOffsetsParams*>parameters
    cdef OffsetTask task
    init_partition(&task.partition, operands[1].data, <Index*>operands[0].data, params.count)
    task.size, task.stride, task.wrap = params.size, params.stride, params.wrap
    parallel_for(compute_part_offsets, &task, task.partition.part_count, 3 * task.partition.part_length)
    params.is_out_of_bounds = sum_part_results(&task.partition) != task.partition.part_count
    return 0


cdef void count_part_nonzeros(void* context, Index begin, Index end) noexcept nogil:
    cdef Partition* partition = <Partition*>context
    cdef Index part
    for part in range(begin, end):
        partition.part_results[part] = kernel_table.count_nonzero(partition.data + part * partition.part_length,
                                                                  get_part_length(partition, part))


cdef int launch_count_nonzero(Backend backend, OperandInfo* operands, void* parameters) except -1:
    cdef Partition partition
    init_partition(&partition, operands[1].data, NULL, (<NonzeroParams*>parameters).count)
    parallel_for(count_part_nonzeros, &partition, partition.part_count, partition.part_length // 4)
    (<Index*>operands[0].data)[0] = sum_part_results(&partition)
    return 0


cdef void write_part_nonzeros(void* context, Index begin, Index end) noexcept nogil:
    cdef const Partition* partition = <Partition*>context
    cdef Index part
    for part in range(begin, end):
        kernel_table.nonzero(partition.out + partition.part_results[part],
                             partition.part_results[part + 1] - partition.part_results[part], partition.data,
                             part * partition.part_length,
                             part * partition.part_length + get_part_length(partition, part))


cdef int launch_nonzero(Backend backend, OperandInfo* operands, void* parameters) except -1:
    cdef NonzeroParams* params = <NonzeroParams*>parameters
    cdef Partition partition
    cdef Index part, offset = 0, nonzero_count = params.nonzero_count
    init_partition(&partition, operands[1].data, <Index*>operands[0].data, params.count)
    if partition.part_count == 1:
        partition.part_results[0] = nonzero_count
    else:
        parallel_for(count_part_nonzeros, &partition, partition.part_count, partition.part_length // 4)
    for part in range(partition.part_count):
        offset, partition.part_results[part] = min(offset + partition.part_results[part], nonzero_count), offset
    partition.part_results[partition.part_count] = nonzero_count
    parallel_for(write_part_nonzeros, &partition, partition.part_count, 2 * partition.part_length)
    return 0


cdef struct UnravelTask:
    UnravelParams params
    Index* out
    const Index* flat_indices


cdef void unravel_indices(void* context, Index begin, Index end) noexcept nogil:
    """Divide only where an index leaves the previous index's row, which is a slice along the last dimension."""
    cdef const UnravelTask* task = <UnravelTask*>context
    cdef UnravelParams params = task.params
    cdef int d, last_dim = params.ndim - 1
    cdef size_t coordinates[MAX_DIMS]
    cdef Index i
    cdef size_t flat_index, quotient, row_length = params.sizes[last_dim], row_start = -row_length
    cdef Index* out = task.out + begin * params.index_stride
    for i in range(begin, end):
        flat_index = task.flat_indices[i]
        if flat_index - row_start >= row_length:
            quotient = flat_index // row_length
            row_start = quotient * row_length
            for d in reversed(range(1, last_dim)):
                coordinates[d], quotient = quotient % params.sizes[d], quotient // params.sizes[d]
            coordinates[0] = quotient
        out[0], out[last_dim * params.dim_stride] = coordinates[0], flat_index - row_start
        for d in range(1, last_dim):
            out[d * params.dim_stride] = coordinates[d]
        out += params.index_stride


cdef int launch_unravel(Backend backend, OperandInfo* operands, void* parameters) except -1:
    cdef UnravelTask task = UnravelTask((<UnravelParams*>parameters)[0], <Index*>operands[0].data,
                                        <Index*>operands[1].data)
    parallel_for(unravel_indices, &task, task.params.count, 4 * task.params.ndim)
    return 0


cdef struct BincountTask:
    Partition partition  # each part has its own bins
    int dtype_id
    Index bin_count, lowest


cdef void bincount_parts(void* context, Index begin, Index end) noexcept nogil:
    cdef const BincountTask* task = <BincountTask*>context
    cdef TileBuffer buffer
    cdef Index* counts
    cdef char* values
    cdef Index part, i, size, offset, lowest = task.lowest
    cdef size_t bin_index, bin_count = task.bin_count
    for part in range(begin, end):
        counts, offset = task.partition.out + part * bin_count, 0
        while size := min(get_part_length(&task.partition, part) - offset, BUFFER_BYTES // 8):
            values = task.partition.data + (part * task.partition.part_length + offset) * itemsizes[task.dtype_id]
            if task.dtype_id != INT64:
                kernel_table.cast[<int>INT64][task.dtype_id](size, buffer.bytes, values)
                values = buffer.bytes
            for i in range(size):
                if (bin_index := <size_t>((<Index*>values)[i] - lowest)) < bin_count:
                    counts[bin_index] += 1
            offset += size


cdef int launch_bincount(Backend backend, OperandInfo* operands, void* parameters) except -1:
    cdef BincountParams* params = <BincountParams*>parameters
    cdef Index* counts = <Index*>operands[0].data
    cdef BincountTask task
    cdef Index part, i, bin_count = params.bin_count
    init_partition(&task.partition, operands[1].data, counts, params.count, 16 * bin_count)
    task.dtype_id, task.bin_count, task.lowest = operands[1].dtype_id, bin_count, params.lowest
    cdef Index nbytes = task.partition.part_count * bin_count * sizeof(Index)
    if task.partition.part_count > 1:
        task.partition.out = <Index*>memset(allocate_block(nbytes), 0, nbytes)
    parallel_for(bincount_parts, &task, task.partition.part_count, 6 * task.partition.part_length)
    if task.partition.part_count > 1:
        for part in range(task.partition.part_count):
            for i in range(bin_count):
                counts[i] += task.partition.out[part * bin_count + i]
        free_block(<char*>task.partition.out, nbytes)
    return 0


cdef int launch_scatter(Backend backend, OperandInfo* operands, void* parameters) except -1:
    cdef ScatterParams* params = <ScatterParams*>parameters
    if params.reduction_id >= 0:
        check_arithmetic_dtype(operands[0].dtype_id)
    run_scatter(params.iterator, params.reduction_id)
    return 0


register_kernel("indexing.gather", DEVICE_CPU, launch_gather)
register_kernel("indexing.gather_indices", DEVICE_CPU, launch_gather_indices)
register_kernel("indexing.unravel", DEVICE_CPU, launch_unravel)
register_kernel("indexing.scatter", DEVICE_CPU, launch_scatter)
register_kernel("indexing.compute_offsets", DEVICE_CPU, launch_compute_offsets)
register_kernel("indexing.count_nonzero", DEVICE_CPU, launch_count_nonzero)
register_kernel("indexing.nonzero", DEVICE_CPU, launch_nonzero)
register_kernel("indexing.bincount", DEVICE_CPU, launch_bincount)
