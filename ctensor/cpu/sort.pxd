from ctensor._shape cimport Index

cdef enum:
    MAX_RADIX_BITS = 11
    MAX_BUCKETS = 1 << MAX_RADIX_BITS
    PART_COUNT = 8  # partitions of a long row in the first radix pass
    LONG_ROW_LENGTH = 32 << 10
    MAX_SMALL_TOPK = 256  # the largest end rank for which `filter_topk_candidates` is used

cdef struct SortProblem:
    # The operands and parameters of the sort kernel.
    char* values
    Index* indices
    char* data
    int dtype_id
    Index row_count, row_length, first_rank, rank_count
    bint descending

cdef struct RadixDigit:
    Index low
    int shift, bucket_count

cdef RadixDigit choose_radix_digit(Index low, Index high, Index count) noexcept nogil
cdef int run_sort(SortProblem* params) except -1
