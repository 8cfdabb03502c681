from ctensor._shape cimport Index

cdef struct SortParams:
    # sort.sort(values, indices, input): select, in each contiguous row, `rank_count` values starting at `first_rank`,
    # and their indices. The sort is stable, and NaN is the largest value.
    Index row_count, row_length, first_rank, rank_count
    bint descending

cdef struct SearchParams:
    # sort.searchsorted(indices, sorted, values): write the insertion index of each row's `count` values.
    Index row_count, length, count
    bint is_right  # insert after equal elements, not before them
