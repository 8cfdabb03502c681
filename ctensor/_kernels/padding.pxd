"""Padding of contiguous arrays.

padding.forward(padded, source) copies elements of any dtype. padding.backward(source, padded) is its adjoint, for
float32 or float64 and a mode other than PAD_CONSTANT. `padded` is not empty, and neither is `source`.
"""

from ctensor._shape cimport MAX_DIMS, Index

cdef enum:
    PAD_CONSTANT, PAD_REFLECT, PAD_REPLICATE, PAD_CIRCULAR

cdef struct PadDim:
    Index source_size, padded_size
    Index before  # the padded index of source index 0, which is negative if the dimension is cropped
    Index first, last  # the source indices at which the padding reflects, repeats or wraps, at most once

cdef struct PadParams:
    int mode
    int ndim  # at least 2, and dimension 0 has no padding
    Index channel_count  # the size of a further, innermost dimension without padding
    double fill_value[2]  # the bytes of one element
    PadDim dims[<int>MAX_DIMS + 1]
