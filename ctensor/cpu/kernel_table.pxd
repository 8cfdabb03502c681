"""The inner loops that the drivers call. The modules in kernels/ fill the table at import."""

from libc.stdint cimport uint32_t, uint64_t

from ctensor._backend cimport MAX_OPERANDS
from ctensor._dtype cimport DTYPE_COUNT, Scalar
from ctensor._shape cimport Index

cdef enum:
    MAX_POINTWISE_OPS = 256
    MAX_REDUCTIONS = 32
    VECTOR_LENGTH = 16  # a loop with `needs_padding` processes a multiple of this many elements
    MAX_OUTPUTS = 1024  # the output limit of one call of a ReduceKernel
    MAX_ROWS = 64  # the row limit of `Reducer.reduce_outer`, so that a row index fits any integer dtype
    MT19937_WORD_COUNT = 624
    MAX_RANK_SORT_LENGTH = 128  # the key limit of `rank_sort`
    SELECT_ROW_COUNT = 16  # the row limit of `select_ranks`; each row has at most MAX_RANK_SORT_LENGTH keys
    KEY_PADDING = 32  # the number of keys that `rank_sort` and the filter kernels may read past the end

cdef struct Tile:
    # Rows of elements: `step` bytes from one element to the next, `pitch` from one row to the next.
    char* data
    int dtype_id
    Index step, pitch

ctypedef void (*PointwiseLoop)(Index count, char** operands) noexcept nogil  # contiguous operands, output first
ctypedef void (*CastKernel)(Index count, char* out, const char* data) noexcept nogil
ctypedef void (*TileKernel)(const Tile* tiles, Index width, Index height) noexcept nogil  # output first

cdef struct PointwiseKernel:
    PointwiseLoop loop
    int cost
    bint needs_padding  # otherwise the tail would use the scalar libm function, which rounds differently
    int dtype_ids[MAX_OPERANDS]
    PointwiseLoop scalar_loop  # or NULL. It reads only one element of each of the last `scalar_count` operands.
    int scalar_count

cdef struct PartialResult:
    # The state of a reduction, for each of several outputs.
    char* values
    char* auxiliary  # 8 bytes for each output: the index of an arg-reduction, or the mean of a variance

# Reduce `count` elements for each output. `first` is the index of the first of them in the whole reduction.
ctypedef void (*ReduceKernel)(PartialResult accumulator, const char* data, Index output_count, Index count, Index pitch,
                              Index first) noexcept nogil

cdef struct Reducer:
    ReduceKernel reduce_inner  # an output's elements are contiguous, and outputs are `pitch` apart
    ReduceKernel reduce_outer  # outputs are contiguous, and an output's elements are `pitch` apart
    void (*merge)(PartialResult accumulator, PartialResult other, Index output_count, Index count,
                  Index other_count) noexcept nogil
    void (*finalize)(char* values, Index output_count, double divisor) noexcept nogil
    int dtype_id  # the dtype of PartialResult.values

ctypedef void (*InnerScanKernel)(char* out, const char* data, Index row_count, Index length) noexcept nogil
ctypedef void (*OuterScanKernel)(char* out, const char* data, Index length, Index width, Index pitch) noexcept nogil

cdef struct MT19937State:
    uint32_t words[MT19937_WORD_COUNT]
    int next_index

cdef struct KernelTable:
    int vector_bytes
    PointwiseKernel pointwise[MAX_POINTWISE_OPS][DTYPE_COUNT]
    CastKernel cast[DTYPE_COUNT][DTYPE_COUNT]  # indexed by target dtype, then source dtype
    TileKernel copy[DTYPE_COUNT]
    TileKernel gather[DTYPE_COUNT]
    TileKernel gather_uncached_rows  # for any dtype
    TileKernel scatter[1 + MAX_REDUCTIONS][DTYPE_COUNT]  # index 0 assigns; index 1 + reduction_id accumulates
    Reducer reducers[MAX_REDUCTIONS][DTYPE_COUNT]
    InnerScanKernel scan_inner[MAX_REDUCTIONS][DTYPE_COUNT]
    OuterScanKernel scan_outer[MAX_REDUCTIONS][DTYPE_COUNT]
    void (*copy_nontemporal)(char* out, const char* data, Index nbytes) noexcept nogil  # bypasses the cache
    void (*arange)(char* out, Index first, int count, const Scalar* start, const Scalar* step) noexcept nogil
    bint (*compute_index_offsets)(Index* out, const Index* indices, Index count, Index size, Index stride,
                                  bint wrap) noexcept nogil
    Index (*count_nonzero)(const char* mask, Index count) noexcept nogil
    void (*nonzero)(Index* out, Index nonzero_count, const char* mask, Index begin, Index end) noexcept nogil
    void (*compute_sort_keys[DTYPE_COUNT])(void* keys, const char* data, Index count, bint descending) noexcept nogil
    void (*searchsorted[DTYPE_COUNT])(Index* out, const char* sorted, Index length, const char* values, Index count,
                                      bint right) noexcept nogil
    # For 32-bit and 64-bit keys:
    void (*rank_sort[2])(Index* out, const void* keys, const Index* indices, int count) noexcept nogil
    void (*select_ranks[2])(Index* out, const void* keys, Index row_count, int length, int first,
                            int end) noexcept nogil
    void (*find_key_bounds[2])(const void* keys, Index count, Index* lowest, Index* highest) noexcept nogil
    Index (*filter_topk_candidates[2])(void* keys, Index* indices, Index count, int k) noexcept nogil
    Index (*filter_key_range[2])(void* keys, Index* indices, Index count, Index low, Index high) noexcept nogil
    # If `out` is NULL, the words are skipped.
    void (*generate_words)(MT19937State* state, uint32_t* out, Index count) noexcept nogil
    void (*transform_uniform[DTYPE_COUNT])(char* out, const uint32_t* words, Index count, double low,
                                           double high) noexcept nogil
    void (*transform_normal[DTYPE_COUNT])(char* data, Index block_count, double mean, double std) noexcept nogil
    void (*compute_swap_indices)(Index* out, const uint32_t* words, int count, int first, int end) noexcept nogil
    void (*compute_remainders)(uint64_t* out, const uint32_t* words, Index count, uint32_t modulus,
                               uint64_t low) noexcept nogil

cdef KernelTable kernel_table

cdef void set_pointwise_kernel(int op_id, int dtype_id, PointwiseLoop loop, int cost, bint needs_padding, int out,
                               int a, int b, int c, int d) noexcept
