from ctensor._backend cimport MAX_OPERANDS, TensorIterator
from ctensor._dtype cimport itemsizes
from ctensor._shape cimport MAX_DIMS, Index, abs_index
from ctensor.cpu.kernel_table cimport Tile, kernel_table

cdef enum:
    BUFFER_BYTES = 16 << 10
    CHUNK_BYTES = 2 << 10  # size of a broadcast scalar's buffer, and of non-temporal writes, so that reads overlap them
    LONG_ROW_LENGTH = 32  # the number of elements that amortizes one kernel call
    TRANSPOSED_TILE_WIDTH = 64  # tile width when the operands have different innermost dimensions
    NONTEMPORAL_MIN_BYTES = 40 << 20  # an output of this size is evicted from the cache before it is read

cdef extern from *:
    """struct alignas(64) TileBuffer { char bytes[16 << 10]; };"""
    cdef cppclass TileBuffer:
        char bytes[BUFFER_BYTES]

cdef extern from * nogil:
    """
    template <class T> static T* get_thread_local() {
        alignas(64) static thread_local T value;
        return &value;
    }
    """
    # For scratch memory that is too large for a thread's stack, which is 128 KiB under musl.
    T* get_thread_local[T]()

cdef struct TileGrid:
    # An iterator with at least two dimensions, partitioned into tiles along the first two.
    TensorIterator* iterator
    Index width, height

cdef struct TileCursor:
    # The current tile of a grid, for each operand.
    Index width, height
    Tile tiles[MAX_OPERANDS]
    Index indices[MAX_DIMS]

cdef inline Tile make_tile(char* data, int dtype_id, Index step, Index pitch) noexcept nogil:
    cdef Tile tile
    tile.data, tile.dtype_id, tile.step, tile.pitch = data, dtype_id, step, pitch
    return tile

cdef void ensure_second_dim(TensorIterator* iterator) noexcept nogil
cdef void swap_dims(TensorIterator* iterator, int a, int b) noexcept nogil
cdef Index partition_into_tiles(TileGrid* grid, TensorIterator* iterator, Index width, Index capacity) noexcept nogil
cdef void seek_tile(TileCursor* cursor, const TileGrid* grid, Index tile_index) noexcept nogil
cdef void advance_cursor(TileCursor* cursor, const TileGrid* grid) noexcept nogil
cdef void copy_tile(Tile out, Tile source, Index width, Index height) noexcept nogil


cdef inline bint choose_second_dim(TensorIterator* iterator) noexcept:
    """Swap the best second tile dimension into index 1. Return whether some operand is transposed."""
    cdef const Index* strides
    cdef int k, d, best_dim
    ensure_second_dim(iterator)
    for k in range(iterator.operand_count):
        strides, best_dim = iterator.operands[k].strides, 0
        for d in range(1, iterator.ndim):
            if 0 < abs_index(strides[d]) < abs_index(strides[best_dim]):
                best_dim = d
        if best_dim:
            swap_dims(iterator, 1, best_dim)
            return True
    for d in range(2, iterator.ndim):
        if iterator.sizes[0] * iterator.sizes[1] < 2 * LONG_ROW_LENGTH and iterator.sizes[d] > iterator.sizes[1]:
            swap_dims(iterator, 1, d)
    return False


cdef inline Index partition_for_layout(TileGrid* grid, TensorIterator* iterator, bint is_transposed,
                                       Index capacity) noexcept:
    return partition_into_tiles(
        grid, iterator, max(TRANSPOSED_TILE_WIDTH, capacity // iterator.sizes[1]) if is_transposed else capacity,
        capacity)


cdef inline bint should_use_nontemporal_stores(const TensorIterator* iterator) noexcept:
    """Return whether the output should bypass the cache. An output that is also an input is already cached."""
    cdef Index nbytes = itemsizes[iterator.operands[0].dtype_id] * iterator.sizes[0]
    cdef int k
    if nbytes < 256 or iterator.operands[0].strides[0] != itemsizes[iterator.operands[0].dtype_id]:
        return False
    for k in range(1, iterator.ndim):
        nbytes *= iterator.sizes[k]
    for k in range(1, iterator.operand_count):
        nbytes *= iterator.operands[k].data != iterator.operands[0].data
    return nbytes >= NONTEMPORAL_MIN_BYTES


cdef inline void copy_tile_nontemporal(Tile out, Tile source, Index width, Index height) noexcept nogil:
    cdef Index j
    for j in range(height):
        kernel_table.copy_nontemporal(out.data + j * out.pitch, source.data + j * source.pitch, width * out.step)
