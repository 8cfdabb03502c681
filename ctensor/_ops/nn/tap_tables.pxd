cimport cython

from ctensor._core cimport Tensor
from ctensor._kernels.resample cimport ResampleAxis

cdef enum:  # how an axis is interpolated
    NEAREST, NEAREST_EXACT, LINEAR, CUBIC, LANCZOS
    FILTER_MASK = 7
    ALIGN_CORNERS = 8
    ANTIALIAS = 16
    FLOAT32_INDICES = 32  # the index arithmetic of PyTorch's channels-last kernel for the nearest filters


@cython.final
cdef class TapTable:
    cdef ResampleAxis axis
    cdef Tensor data


cdef TapTable get_tap_table(tuple axis, bint is_transposed, Tensor like)
