from ctensor._shape cimport Index

cdef enum:
    LOG_ADD_EXP = -1  # a `reduction_id` that only a GPU supports

cdef struct ScanParams:
    # scan.scan(out, input): the cumulative reduction along the middle dimension of contiguous operands.
    # scan.extremum(values, indices, input), only on the CPU: the cumulative amax or amin and the int64 index of its
    # last occurrence, for an `inner` of 1 and a dtype of uint8, int8, int32, int64, float32 or float64.
    int reduction_id
    Index outer, length, inner
