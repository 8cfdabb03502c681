"""Iterate over a TensorIterator tile by tile, and copy a tile between any two layouts and dtypes."""

from ctensor._backend cimport OperandInfo
from ctensor._dtype cimport itemsizes
from ctensor._shape cimport ceil_div
from ctensor.cpu.kernel_table cimport CastKernel, kernel_table


cdef void ensure_second_dim(TensorIterator* iterator) noexcept nogil:
    cdef int k
    if iterator.ndim == 1:
        iterator.ndim, iterator.sizes[1] = 2, 1
        for k in range(iterator.operand_count):
            iterator.operands[k].strides[1] = 0


cdef void swap_dims(TensorIterator* iterator, int a, int b) noexcept nogil:
    cdef Index* strides
    cdef int k
    iterator.sizes[a], iterator.sizes[b] = iterator.sizes[b], iterator.sizes[a]
    for k in range(iterator.operand_count):
        strides = iterator.operands[k].strides
        strides[a], strides[b] = strides[b], strides[a]


cdef Index partition_into_tiles(TileGrid* grid, TensorIterator* iterator, Index width, Index capacity) noexcept nogil:
    """Choose tiles with at most `width` columns and `capacity` elements. Return the number of tiles."""
    cdef Index tile_count = 1
    cdef int d
    grid.iterator, grid.width, grid.height = iterator, iterator.sizes[0], iterator.sizes[1]
    if grid.width > width or grid.width * grid.height > capacity:
        grid.width = min(grid.width, width)
        grid.height = min(grid.height, capacity // grid.width)
        tile_count = ceil_div(iterator.sizes[0], grid.width) * ceil_div(iterator.sizes[1], grid.height)
    for d in range(2, iterator.ndim):
        tile_count *= iterator.sizes[d]
    return tile_count


cdef inline Index get_tile_extent(const TileGrid* grid, int d) noexcept nogil:
    return grid.width if d == 0 else grid.height if d == 1 else 1


cdef inline void update_cursor_tiles(TileCursor* cursor, const TileGrid* grid) noexcept nogil:
    cdef const TensorIterator* iterator = grid.iterator
    cdef const OperandInfo* operand
    cdef char* data
    cdef int k, d
    cursor.width = min(grid.width, iterator.sizes[0] - cursor.indices[0])
    cursor.height = min(grid.height, iterator.sizes[1] - cursor.indices[1])
    for k in range(iterator.operand_count):
        operand = &iterator.operands[k]
        data = operand.data + cursor.indices[0] * operand.strides[0] + cursor.indices[1] * operand.strides[1]
        for d in range(2, iterator.ndim):
            data += cursor.indices[d] * operand.strides[d]
        cursor.tiles[k] = make_tile(data, operand.dtype_id, operand.strides[0], operand.strides[1])


cdef void seek_tile(TileCursor* cursor, const TileGrid* grid, Index tile_index) noexcept nogil:
    cdef Index tile_count
    cdef int d
    for d in range(grid.iterator.ndim):
        cursor.indices[d] = 0
        if tile_index:
            tile_count = ceil_div(grid.iterator.sizes[d], get_tile_extent(grid, d))
            cursor.indices[d] = tile_index % tile_count * get_tile_extent(grid, d)
            tile_index //= tile_count
    update_cursor_tiles(cursor, grid)


cdef void advance_cursor(TileCursor* cursor, const TileGrid* grid) noexcept nogil:
    cdef int d
    for d in range(grid.iterator.ndim):
        cursor.indices[d] += get_tile_extent(grid, d)
        if cursor.indices[d] < grid.iterator.sizes[d]:
            update_cursor_tiles(cursor, grid)
            return
        cursor.indices[d] = 0


cdef inline void copy_same_dtype(Tile out, Tile source, Index width, Index height) noexcept nogil:
    cdef Tile tiles[2]
    if out.pitch == width * out.step and source.pitch == width * source.step:
        width, height = width * height, 1
    tiles[0], tiles[1] = out, source
    kernel_table.copy[out.dtype_id](tiles, width, height)


cdef inline bint can_cast_directly(Tile tile, Index width, Index height) noexcept nogil:
    return tile.step == itemsizes[tile.dtype_id] and (width >= 16 or height == 1 or tile.pitch == width * tile.step)


cdef void copy_with_cast(Tile out, Tile source, Index width, Index height) noexcept nogil:
    """Convert a tile. Cast kernels need contiguous rows, so other layouts pass through a buffer."""
    cdef TileBuffer source_buffer, out_buffer
    cdef Tile cast_source = source, cast_out = out
    cdef CastKernel cast = kernel_table.cast[out.dtype_id][source.dtype_id]
    cdef Index j
    if not can_cast_directly(source, width, height):
        cast_source = make_tile(source_buffer.bytes, source.dtype_id, itemsizes[source.dtype_id],
                                width * itemsizes[source.dtype_id])
        copy_same_dtype(cast_source, source, width, height)
    if not can_cast_directly(out, width, height):
        cast_out = make_tile(out_buffer.bytes, out.dtype_id, itemsizes[out.dtype_id], width * itemsizes[out.dtype_id])
    if cast_source.pitch == width * cast_source.step and cast_out.pitch == width * cast_out.step:
        cast(width * height, cast_out.data, cast_source.data)
    else:
        for j in range(height):
            cast(width, cast_out.data + j * cast_out.pitch, cast_source.data + j * cast_source.pitch)
    if cast_out.data != out.data:
        copy_same_dtype(out, cast_out, width, height)


cdef void copy_tile(Tile out, Tile source, Index width, Index height) noexcept nogil:
    """Copy `source` to `out`. If their dtypes differ, the tile must fit a TileBuffer in both dtypes."""
    if out.dtype_id == source.dtype_id:
        copy_same_dtype(out, source, width, height)
    else:
        copy_with_cast(out, source, width, height)
