from ctensor._shape cimport Index

cdef struct SelectionParams:
    # sort.select(values, indices, input, ranks), only on a GPU: write the elements of each contiguous row that have its
    # `rank_count` int64 `ranks` in the stable ascending order, and their indices. Ranks are clamped to the row.
    # If `ranks` is absent, `rank_count` is 1, and the element is the row's lower median, or its first NaN.
    Index row_count, row_length, rank_count
    bint skips_nan  # the median is that of the other elements, if there are any
