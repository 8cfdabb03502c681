"""Copy between any two layouts and dtypes."""

from libc.stdint cimport uint8_t, uint16_t, uint32_t, uint64_t
from libc.string cimport memcpy

from ctensor._backend cimport Backend, OperandInfo, TensorIterator, register_kernel
from ctensor._dtype cimport COMPLEX64, itemsizes
from ctensor._shape cimport Index, abs_index, ceil_div
from ctensor._thread_state cimport DEVICE_CPU
from ctensor.cpu.kernel_table cimport Tile
from ctensor.cpu.thread_pool cimport parallel_for
from ctensor.cpu.tiling cimport (
    BUFFER_BYTES, CHUNK_BYTES, TileBuffer, TileCursor, TileGrid, advance_cursor, choose_second_dim, copy_tile,
    copy_tile_nontemporal, make_tile, partition_for_layout, partition_into_tiles, seek_tile,
    should_use_nontemporal_stores,
)

cdef enum:
    UNBUFFERED_TILE_BYTES = 64 << 10
    MAX_OFFSET_COUNT = 512
    MIN_TRANSPOSED_TILE_SIZE = 128  # in elements; a smaller tile costs more to set up than to copy

ctypedef fused Word:
    uint8_t
    uint16_t
    uint32_t
    uint64_t

cdef struct PermuteTask:
    TileGrid grid  # its dimension 0 stands for several inner dimensions, over which the output is contiguous
    Index offsets[MAX_OFFSET_COUNT]  # in the source, for each element of those dimensions, in bytes

cdef struct CopyTask:
    TileGrid grid
    bint is_nontemporal


cdef void copy_tiles(void* context, Index begin, Index end) noexcept nogil:
    cdef const CopyTask* task = <CopyTask*>context
    cdef TileBuffer buffer
    cdef TileCursor cursor
    cdef Tile out
    seek_tile(&cursor, &task.grid, begin)
    for _ in range(begin, end):
        out = cursor.tiles[0]
        if task.is_nontemporal:
            out.data, out.pitch = buffer.bytes, cursor.width * out.step
        copy_tile(out, cursor.tiles[1], cursor.width, cursor.height)
        if task.is_nontemporal:
            copy_tile_nontemporal(cursor.tiles[0], out, cursor.width, cursor.height)
        advance_cursor(&cursor, &task.grid)


cdef inline void permute_tile(Word* out, const TileCursor* cursor, const Index* offsets) noexcept nogil:
    cdef const char* data = cursor.tiles[1].data
    cdef Index i, width = cursor.width, out_pitch = cursor.tiles[0].pitch, pitch = cursor.tiles[1].pitch
    for _ in range(cursor.height):
        for i in range(width):
            out[i] = (<Word*>(data + offsets[i]))[0]
        out, data = <Word*>(<char*>out + out_pitch), data + pitch


cdef void permute_tiles(void* context, Index begin, Index end) noexcept nogil:
    cdef const PermuteTask* task = <PermuteTask*>context
    cdef TileCursor cursor
    seek_tile(&cursor, &task.grid, begin)
    for _ in range(begin, end):
        if cursor.tiles[0].step == 1:
            permute_tile(<uint8_t*>cursor.tiles[0].data, &cursor, task.offsets)
        elif cursor.tiles[0].step == 2:
            permute_tile(<uint16_t*>cursor.tiles[0].data, &cursor, task.offsets)
        elif cursor.tiles[0].step == 4:
            permute_tile(<uint32_t*>cursor.tiles[0].data, &cursor, task.offsets)
        else:
            permute_tile(<uint64_t*>cursor.tiles[0].data, &cursor, task.offsets)
        advance_cursor(&cursor, &task.grid)


cdef bint try_permuted_copy(TensorIterator* iterator) noexcept:
    """Copy through a table of offsets if small inner dimensions are transposed. Return False otherwise."""
    cdef OperandInfo* out = &iterator.operands[0]
    cdef OperandInfo* source = &iterator.operands[1]
    cdef Index itemsize = itemsizes[out.dtype_id], count = 1, i
    cdef int d, k, fastest_dim = 0, inner_ndim = 0
    cdef PermuteTask task
    if iterator.ndim < 3 or out.dtype_id != source.dtype_id or out.dtype_id >= COMPLEX64:
        return False
    for d in range(1, iterator.ndim):
        if 0 < abs_index(source.strides[d]) < abs_index(source.strides[fastest_dim]):
            fastest_dim = d
    if (fastest_dim == 0 or iterator.sizes[0] * iterator.sizes[fastest_dim] >= MIN_TRANSPOSED_TILE_SIZE
            or min(iterator.sizes[0], iterator.sizes[fastest_dim]) >= 8 or out.strides[0] != itemsize):
        return False
    task.offsets[0] = 0
    while (inner_ndim < iterator.ndim - 1 and out.strides[inner_ndim] == count * itemsize
           and iterator.sizes[inner_ndim] <= MAX_OFFSET_COUNT // count):
        for i in range(count, count * iterator.sizes[inner_ndim]):
            task.offsets[i] = task.offsets[i - count] + source.strides[inner_ndim]
        count *= iterator.sizes[inner_ndim]
        inner_ndim += 1
    iterator.ndim, iterator.sizes[0] = iterator.ndim + 1 - inner_ndim, count
    for d in range(1, iterator.ndim):
        iterator.sizes[d] = iterator.sizes[d + inner_ndim - 1]
        for k in range(2):
            iterator.operands[k].strides[d] = iterator.operands[k].strides[d + inner_ndim - 1]
    cdef Index tile_count = partition_into_tiles(&task.grid, iterator, count, BUFFER_BYTES // itemsize)
    parallel_for(permute_tiles, &task, tile_count, 4 * count * task.grid.height)
    return True


cdef void run_copy(TensorIterator* iterator) noexcept:
    cdef OperandInfo* out = &iterator.operands[0]
    cdef OperandInfo* source = &iterator.operands[1]
    cdef Index itemsize = max(itemsizes[out.dtype_id], itemsizes[source.dtype_id])
    cdef CopyTask task
    if iterator.ndim == 1 and iterator.sizes[0] * itemsize <= BUFFER_BYTES:
        if out.dtype_id == source.dtype_id and out.strides[0] == itemsize and source.strides[0] == itemsize:
            memcpy(out.data, source.data, iterator.sizes[0] * itemsize)
            return
        copy_tile(make_tile(out.data, out.dtype_id, out.strides[0], 0),
                  make_tile(source.data, source.dtype_id, source.strides[0], 0), iterator.sizes[0], 1)
        return
    if try_permuted_copy(iterator):
        return
    cdef bint is_transposed = choose_second_dim(iterator)
    cdef bint is_memcpy = out.dtype_id == source.dtype_id and source.strides[0] == itemsize  # memcpy picks its stores
    task.is_nontemporal = not is_memcpy and should_use_nontemporal_stores(iterator)
    cdef Index tile_bytes = CHUNK_BYTES if task.is_nontemporal and not is_transposed else BUFFER_BYTES
    if out.dtype_id == source.dtype_id and not (is_transposed or task.is_nontemporal):
        tile_bytes = UNBUFFERED_TILE_BYTES
    cdef Index tile_count = partition_for_layout(&task.grid, iterator, is_transposed, tile_bytes // itemsize)
    cdef Index cost = itemsize if source.strides[0] in (0, itemsizes[source.dtype_id]) else 3 * max(itemsize, 4)
    parallel_for(copy_tiles, &task, tile_count, ceil_div(task.grid.width * task.grid.height * cost, 4))


cdef int launch_copy(Backend backend, OperandInfo* operands, void* parameters) except -1:
    run_copy(<TensorIterator*>parameters)
    return 0


register_kernel("copy.copy", DEVICE_CPU, launch_copy)
