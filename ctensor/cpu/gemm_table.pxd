"""The GEMM's inner loops. kernels/matmul.pyx.tp fills the table at import."""

from ctensor._dtype cimport DTYPE_COUNT
from ctensor._shape cimport Index
from ctensor.cpu.kernel_table cimport Tile

cdef enum:
    PANEL_ROWS = 6  # the height of the register tile
    BLOCK_DEPTH = 256  # the largest k for which `multiply` packs a column-major `left` as it goes

cdef struct GemmBlock:
    # out = alpha * left @ right + addend, in one dtype. The rows of `out` and `addend` are contiguous.
    Index m, n, k
    Tile out, left, right
    Tile addend  # if there is none, one panel's width of zeros, with a `step` and `pitch` of 0
    double alpha  # ignored for integers
    Index right_panel_stride  # bytes from one column to the column `panel_bytes` after it
    bint is_right_padded  # whether the last vector of each row of `right` may be read in full
    bint should_prefetch  # both `out` and the next left operand, `prefetch_row_count` rows of `prefetch_row_bytes`
    Index left_lookahead  # unless it is 0, the first panel's tiles prefetch the rows of `left` this many bytes ahead
    const char* prefetch_data
    Index prefetch_pitch, prefetch_row_count, prefetch_row_bytes

ctypedef void (*GemmKernel)(const GemmBlock* block) noexcept nogil
# Compute `count` products of any strides. `batch_strides` are those of `out`, `left`, `right` and `addend`, whose
# `data` is NULL if there is none.
ctypedef void (*BatchKernel)(const GemmBlock* block, Index count, const Index* batch_strides) noexcept nogil
# Convert `source`, of `height` rows and `width` columns, to panels of the compute dtype, `panel_stride` bytes apart.
# With a `panel_stride` of `panel_bytes`, the result is a row-major matrix.
ctypedef void (*PackKernel)(char* out, Index out_pitch, Index panel_stride, const Tile* source, Index width,
                            Index height) noexcept nogil

cdef struct GemmKernels:
    GemmKernel multiply  # accumulates outer products; the rows of `right` are contiguous
    GemmKernel dot  # computes inner products; `left` has contiguous rows, and `right` has contiguous columns
    GemmKernel axpy  # adds scaled rows of `right`; both operands have contiguous rows. NULL for integers
    BatchKernel multiply_tiny  # scalar loops, for matrices that cannot fill a vector
    PackKernel pack_right  # a panel is `panel_bytes` wide, and the last is padded with zeros to whole vectors

cdef struct GemmTable:
    Index panel_bytes  # the width of the register tile
    # Indexed by the dtype that is read. Float16 and bfloat16 have no `multiply`, and only their `right` is not float32.
    GemmKernels kernels[DTYPE_COUNT]
    # AVX512-BF16 only. Two bfloat16 values that are adjacent along k take the place of one float32 value.
    GemmKernels bfloat16_pairs

cdef GemmTable gemm_table
