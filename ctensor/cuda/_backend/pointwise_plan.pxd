"""Choose among the kernels of pointwise.cu, for one operator or for a fused program."""

from libc.stdint cimport uint64_t

from ctensor._dtype cimport itemsizes
from ctensor._shape cimport MAX_DIMS, Index, ceil_div
from ctensor.cuda._driver.deferred_errors cimport ErrorReporter
from ctensor.cuda._jit.iterator cimport (
    AnyIterator, OperandTypes, StridedIterator, compute_division_magic, finish_iterator, has_aligned_vectors,
    prepare_divisions,
)
from ctensor.cuda._jit.launcher cimport BLOCK_THREADS, LaunchConfig, make_launch_config

cdef extern from "pointwise.cu":
    cdef cppclass PointwisePlan:
        ErrorReporter errors
        uint64_t vector_mask, transposed_mask
        int tile_width_bits, tile_height_bits
        Index width, height

    cdef cppclass PointwiseArgs(PointwisePlan):
        StridedIterator iterator

cdef enum:
    MIN_LARGE_NUMEL = 4096  # a smaller tensor with several dimensions is not worth compiling a specialized kernel
    MAX_POINTWISE_BLOCKS = 1 << 30
    SECTOR_BYTES = 32  # the unit of a GPU's memory accesses
    THREAD_BITS = 8  # log2(BLOCK_THREADS)
    MIN_TILE_ITEMS = 4
    MAX_ITEMS = 16
    MIN_TILE_WIDTH = 8  # with fewer elements in dimension 0, adjacent warps share sectors through the cache

cdef enum PointwiseKernel:
    POINTWISE_VECTORS
    POINTWISE_ELEMENTS
    POINTWISE_TILES

cdef struct PointwiseLaunch:
    PointwiseKernel kernel
    int item_count, rank
    Index block_count


cdef inline Index get_stride_bytes(const AnyIterator* iterator, int operand, int dim) noexcept:
    return max(iterator.dims[dim].strides[operand], -iterator.dims[dim].strides[operand])


cdef inline int ceil_log2(Index size) noexcept:
    cdef int bits = 0
    while (size - 1) >> bits:
        bits += 1
    return bits


cdef inline bint is_transposed(const AnyIterator* iterator, int operand, int dim) noexcept:
    """Return whether the operand's elements share sectors along `dim`, and are closer than along dimension 0."""
    return 0 < get_stride_bytes(iterator, operand, dim) < min(get_stride_bytes(iterator, operand, 0), SECTOR_BYTES)


cdef inline int find_tiled_dim(const AnyIterator* iterator, OperandTypes types) noexcept:
    """Return the densest dimension of the first transposed input, or 0 if tiles would not help."""
    cdef int k, d, tiled_dim = 0
    for k in range(types.output_count, types.operand_count if iterator.dims[0].size >= MIN_TILE_WIDTH else 0):
        for d in range(1, iterator.ndim):
            if (is_transposed(iterator, k, d)
                    and get_stride_bytes(iterator, k, d) < get_stride_bytes(iterator, k, tiled_dim)):
                tiled_dim = d
        if tiled_dim:
            break
    cdef bint fills_tile = 2 * iterator.dims[0].size * iterator.dims[tiled_dim].size > MIN_TILE_ITEMS * BLOCK_THREADS
    return tiled_dim if fills_tile else 0


cdef inline PointwiseLaunch plan_tiles(PointwisePlan* plan, AnyIterator* iterator, OperandTypes types, int tiled_dim,
                                       int max_item_count) noexcept:
    """Make `tiled_dim` dimension 1, and choose the tile's shape."""
    cdef int k, d, input_bytes = 0
    plan.width, plan.height = iterator.dims[0].size, iterator.dims[tiled_dim].size
    for k in range(types.output_count, types.operand_count):
        plan.transposed_mask |= <uint64_t>is_transposed(iterator, k, tiled_dim) << k
        input_bytes += itemsizes[types.dtype_ids[k]] if iterator.data[k] else 0
    iterator.dims[1], iterator.dims[tiled_dim] = iterator.dims[tiled_dim], iterator.dims[1]
    cdef int rank = prepare_divisions(iterator)

    cdef int width_bits = ceil_log2(plan.width), height_bits = ceil_log2(plan.height)
    cdef int item_bits = min(4 if input_bytes <= 4 else 3 if input_bytes <= 12 else 2, ceil_log2(max_item_count))
    item_bits = max(min(item_bits, width_bits, height_bits, width_bits + height_bits - THREAD_BITS), 2)
    cdef int tile_bits = THREAD_BITS + item_bits
    # The tile is square, unless one side of the matrix is shorter than that.
    width_bits = min(max((tile_bits + 1) // 2, tile_bits - height_bits), width_bits)
    plan.tile_width_bits = min(max(width_bits, item_bits), THREAD_BITS)
    plan.tile_height_bits = tile_bits - plan.tile_width_bits
    iterator.dims[0].size = ceil_div(plan.width, 1 << plan.tile_width_bits)
    iterator.dims[1].size = ceil_div(plan.height, 1 << plan.tile_height_bits)
    cdef Index tile_count = iterator.numel // (plan.width * plan.height)
    for d in range(2):
        tile_count *= iterator.dims[d].size
        iterator.dims[d].magic = compute_division_magic(iterator.dims[d].size, 64 if rank == MAX_DIMS else 32)
    return PointwiseLaunch(POINTWISE_TILES, 1 << item_bits, rank, tile_count)


cdef inline PointwiseLaunch plan_pointwise(PointwisePlan* plan, AnyIterator* iterator, OperandTypes types,
                                           int max_item_count) noexcept:
    """Complete `plan`, apart from its `errors`, and `iterator`. `max_item_count` is a power of two."""
    cdef bint is_large = iterator.numel >= MIN_LARGE_NUMEL
    cdef int k, tiled_dim = find_tiled_dim(iterator, types) if is_large and max_item_count >= MIN_TILE_ITEMS else 0
    plan.vector_mask = plan.transposed_mask = 0
    if tiled_dim:
        return plan_tiles(plan, iterator, types, tiled_dim, max_item_count)

    cdef int output_size = 1, input_size = 1
    for k in range(types.output_count):
        output_size = max(output_size, itemsizes[types.dtype_ids[k]])
    for k in range(types.output_count, types.operand_count):
        input_size = max(input_size, itemsizes[types.dtype_ids[k]] if iterator.data[k] else 0)
    # A store that covers part of a sector is slow, so an output takes one instruction. An input may take two.
    cdef int width = min(32 // max(2 * output_size, input_size), max_item_count)
    cdef uint64_t vector_mask = 0, output_mask = (1 << types.output_count) - 1
    if iterator.ndim == 1 or (is_large and iterator.dims[0].size & (width - 1) == 0):
        for k in range(types.operand_count):
            vector_mask |= <uint64_t>has_aligned_vectors(iterator, k, itemsizes[types.dtype_ids[k]], 0, width) << k
    if vector_mask & output_mask == output_mask:
        plan.vector_mask = vector_mask
        return PointwiseLaunch(POINTWISE_VECTORS, width, finish_iterator(iterator),
                               ceil_div(iterator.numel, BLOCK_THREADS * width))
    cdef int rank = prepare_divisions(iterator)
    cdef int item_count = min(8 if max(output_size, input_size) <= 2 and rank != MAX_DIMS else 4, max_item_count)
    return PointwiseLaunch(POINTWISE_ELEMENTS, item_count, rank, ceil_div(iterator.numel, BLOCK_THREADS * item_count))


cdef inline LaunchConfig make_pointwise_config(Index block_count, Index numel) except *:
    if block_count > MAX_POINTWISE_BLOCKS:  # only an expanded output is this large
        raise RuntimeError(f"the output must fit in a GPU's memory, but got {numel} elements")
    return make_launch_config(block_count, BLOCK_THREADS, 0)
