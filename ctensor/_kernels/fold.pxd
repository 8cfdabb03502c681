"""Sliding windows of images. Element [k, o] of a plane of `columns` is element o * stride + k * dilation - padding of a
plane of `image`, in each of two dimensions.

fold.unfold   Writes `columns`, with zeros for the padding
fold.fold     Writes `image`, in the compute dtype, with the sum of the elements of `columns` that map to each

The operands are `image` and `columns`, in that order. Both are contiguous, floating-point and not empty.
"""

from ctensor._shape cimport Index

cdef struct FoldParams:
    Index plane_count
    Index image_size[2]
    Index kernel_size[2]
    Index window_counts[2]
    Index stride[2]
    Index padding[2]
    Index dilation[2]
