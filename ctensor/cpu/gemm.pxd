"""A single-threaded GEMM that needs no GIL, for use inside pool tasks.

A matrix is a Tile: element (i, j) is at `data + i * pitch + j * step`, with any byte strides, including 0. So a
transposed operand is `transpose_tile(tile)`, and a bias is an addend whose `pitch` (or `step`) is 0.

The matrices of one call are all float64, all int32, all int64, or any mix of float32, float16 and bfloat16. A mix is
converted while it is packed, accumulates in float32, and is rounded once. Scratch memory is thread-local.

Operands that are read in place, and so are fastest, have contiguous rows in the compute dtype. A right operand that
several calls share should be packed once with `pack_right`, unless those calls have only a few rows.
"""

from ctensor._shape cimport Index
from ctensor.cpu.epilogue cimport BoundEpilogue
from ctensor.cpu.kernel_table cimport Tile

cdef enum:
    PACKED_COLUMN_ALIGNMENT = 64  # a multiple of the panel width of every instruction set and dtype

cdef enum GemmMethod:
    GEMM_DIRECT  # one kernel call on the operands in place
    GEMM_BLOCKED  # outer products, on blocks that fit the cache
    GEMM_DOT  # inner products of a few rows with the columns of `right`, which is read once and in place
    GEMM_AXPY  # for a few rows, sums of the scaled rows of `right`, which is read likewise

cdef struct GemmPlan:
    # out[m, n] = alpha * left[m, k] @ right[k, n] + beta * addend[m, n]
    Index m, n, k
    Tile out, left, right, addend
    double alpha, beta
    # `plan_gemm` sets the rest, from the sizes, strides and dtypes only.
    GemmMethod method
    int dtype_id  # the compute dtype
    bint is_transposed  # whether the fields above now describe the transposed product, with `left` and `right` swapped
    bint uses_pairs, packs_right
    Index block_depth, block_width
    const BoundEpilogue* epilogue  # receives each finished part of `out`; NULL unless the caller sets it afterward

# Compute out[m, n] = alpha * left[m, k] @ right[k, n] + beta * addend[m, n].
# If `beta` is 0, `addend` is not read. `addend` may be `out` itself; nothing else may overlap `out`. Any size may be 0.
# For integers, `alpha` must be 1, and `beta` 0 or 1.
cdef void gemm_add(Tile out, Tile left, Tile right, Index m, Index n, Index k, double alpha, Tile addend,
                   double beta) noexcept nogil

# Pack right[k, n] into `buffer`, which has `get_packed_nbytes` bytes and should be aligned to 64. The result is valid
# only as the `right` of a GEMM, in any thread, and for `offset_packed`. A GEMM may use its first rows and columns only.
cdef Tile pack_right(char* buffer, Tile right, Index k, Index n) noexcept nogil
cdef Index get_packed_nbytes(int dtype_id, Index k, Index n) noexcept nogil
# Return the part of `packed` that starts at `row`, and at `column`, a multiple of PACKED_COLUMN_ALIGNMENT.
cdef Tile offset_packed(Tile packed, Index row, Index column) noexcept nogil

# The two steps of `gemm_add`, for a caller that divides one product among threads, or repeats it with other `data`
# pointers. All sizes are positive. The bits of an element do not depend on the block that it is computed in,
# provided that blocks start at multiples of 4 columns, and `row_count` is `m` for GEMM_DOT.
cdef void plan_gemm(GemmPlan* plan) noexcept nogil
cdef void run_gemm_block(const GemmPlan* plan, Index row, Index row_count, Index column,
                         Index column_count) noexcept nogil


cdef inline void gemm(Tile out, Tile left, Tile right, Index m, Index n, Index k, double alpha,
                      double beta) noexcept nogil:
    """Compute out = alpha * left @ right + beta * out. If `beta` is 0, `out` may be uninitialized."""
    gemm_add(out, left, right, m, n, k, alpha, out, beta)


cdef inline Tile transpose_tile(Tile tile) noexcept nogil:
    tile.step, tile.pitch = tile.pitch, tile.step
    return tile


cdef inline Tile offset_tile(Tile tile, Index row, Index column) noexcept nogil:
    tile.data += row * tile.pitch + column * tile.step
    return tile
