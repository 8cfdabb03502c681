"""The inner loops of convolution. kernels/convolution.pyx.tp fills the table at import."""

from ctensor._dtype cimport DTYPE_COUNT
from ctensor._shape cimport Index

cdef enum:
    PANEL_VECTORS = 2  # the width of a panel of channels
    WINOGRAD_TILE = 4  # F(4x4, 3x3) computes 4x4 outputs from a 6x6 patch
    WINOGRAD_POINTS = 36
    MAX_PREFETCH_RANGES = 512

cdef struct OffsetPair:
    # Byte offsets into two arrays.
    Index first, second

cdef struct ByteRange:
    const char* begin
    const char* end

cdef struct PrefetchQueue:
    # Memory that is needed next. Its rows are usually too short for the hardware to prefetch them.
    Index next, count, line_count, lines_per_tile
    ByteRange ranges[MAX_PREFETCH_RANGES]

cdef struct IndirectGemm:
    # A matrix product whose operands are addressed through offset tables, so that no patch is copied for each tap:
    # out[row.second] = addend + the sum over `terms` of left[row.first + term.first] * right[term.second].
    # An element of `left` is a scalar. One of `out`, `addend` or `right` is `vector_count` consecutive vectors.
    char* out
    const char* addend  # one row of a panel, for every row; NULL adds to `out`
    bint has_row_addends  # whether `addend` has instead a scalar for each row, at `row.first`
    const char* left
    const char* right
    const OffsetPair* rows
    const OffsetPair* terms
    Index row_count, term_count, vector_count
    PrefetchQueue* upcoming

cdef struct StridedCopy:
    char* out
    const char* data
    Index sizes[3]  # innermost first
    Index out_strides[3]
    Index strides[3]

cdef struct WinogradTransform:
    # For each tile, transform the square at data[tile.first] to one at out[tile.second]. An element of a square is
    # `vector_count` consecutive vectors of float32.
    char* out
    const char* data
    const OffsetPair* tiles
    Index tile_count, vector_count
    Index out_pitch, out_step, pitch, step
    # For the inverse transforms only:
    const char* addend
    # For each tile, receives a bit for each result that is not finite, or not much larger than its rounding error.
    int* inaccurate_masks

ctypedef void (*CopyKernel)(const StridedCopy* copy) noexcept nogil
ctypedef void (*TransformKernel)(const WinogradTransform* transform) noexcept nogil

cdef struct ConvolutionTable:
    Index vector_bytes
    void (*multiply[DTYPE_COUNT])(const IndirectGemm* gemm) noexcept nogil
    CopyKernel copy[DTYPE_COUNT][DTYPE_COUNT]  # by target dtype, then source dtype
    CopyKernel add[DTYPE_COUNT]  # adds to `out`
    # Add the sum of `row_count` rows to `out`. `nbytes` is a multiple of `vector_bytes`.
    void (*add_rows[DTYPE_COUNT])(char* out, const char* data, Index row_count, Index pitch,
                                  Index nbytes) noexcept nogil
    TransformKernel transform_input, transform_weight, transform_output
    TransformKernel inverse_transform_weight, inverse_transform_output

cdef ConvolutionTable convolution_table
