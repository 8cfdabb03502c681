"""Sampling of images or volumes at given points, in float32 or float64.

Every kernel takes the operands below, none of which is empty. `grid` is contiguous, of shape [batch_size, point_count,
ndim], and so is `output`, of shape [batch_size, channel_count, point_count]. `input` is contiguous or channels last.

grid_sample.forward       Writes `output`
grid_sample.input_grad    Adds to `input`, with the gradient in `output`
grid_sample.grid_grad     Writes `grid_grad`, which the others lack, with the gradient in `output`

The last does not apply to GRID_NEAREST.
"""

from ctensor._shape cimport Index

cdef enum:
    GRID_INPUT, GRID_GRID, GRID_OUTPUT, GRID_GRID_GRAD, GRID_OPERAND_COUNT

cdef enum:  # PyTorch's numbering
    GRID_BILINEAR, GRID_NEAREST, GRID_BICUBIC

cdef enum:
    GRID_ZEROS, GRID_BORDER, GRID_REFLECTION

cdef enum:
    MAX_PIXEL_COUNT = 0x7fffff80  # the largest float32 that int32 can hold
    MIN_VECTOR_CHANNELS = 8  # on the CPU, a vector spans the channels of a pixel only if there are this many

cdef struct GridSampleParams:
    int ndim, mode, padding_mode
    bint align_corners
    int sizes[3]  # of `input`, in the order of the coordinates, which starts at the last dimension
    Index batch_size, channel_count, point_count
    Index pixel_count  # the product of `sizes`
    Index channel_stride, pixel_stride  # of `input`, in elements
