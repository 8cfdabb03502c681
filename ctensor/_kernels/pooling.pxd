"""Pooling in up to three spatial dimensions. Absent leading dimensions have size 1 and a window of one element.

Each kernel takes the operands `target`, `source`, `indices` and `samples`. The first three are contiguous, with the
shape [outer_count, *sizes, inner_count], and none is empty. `target` and `source` have one floating-point dtype.

pooling.max                 Writes the maximum of each window and, if `indices` is present, its flat spatial index: that
                            of the last NaN, or else of the first maximum. A window with no element gives -inf and -1.
pooling.max_backward        Writes the sums of the elements of `source` at their `indices`, and skips those out of range
pooling.average             Writes the sum of each window, divided by its divisor
pooling.average_backward    Applies the transpose of pooling.average

`indices` is int32 or int64; it is int64 if the dtype is float64. `samples` is present only in fractional max pooling,
where `inner_count` is 1. It has the dtype of `source`, and `sample_count` values in [0, 1) for each plane. With
step = (input_size - kernel_size) / (output_size - 1), window i starts at int((i + sample) * step) - int(sample * step),
clamped to the input, and the last window ends with the input.
"""

from ctensor._shape cimport Index

cdef enum:
    AXIS_COUNT = 3
    ADAPTIVE = 0  # the `kernel_size` of an axis whose windows divide the input as evenly as possible

cdef enum:
    TARGET, SOURCE, INDICES, SAMPLES, POOLING_OPERAND_COUNT

cdef struct PoolingAxis:
    Index input_size, output_size, kernel_size, stride, padding, dilation

cdef struct PoolingParams:
    Index outer_count, inner_count  # batch_size * channel_count and 1 or, for channels last, each of the two
    PoolingAxis axes[<int>AXIS_COUNT]
    int sample_count
    bint count_include_pad
    Index divisor  # of every window; 0 means its element count

cdef inline Index get_input_plane_size(const PoolingParams* params) noexcept nogil:
    return params.axes[0].input_size * params.axes[1].input_size * params.axes[2].input_size

cdef inline Index get_output_plane_size(const PoolingParams* params) noexcept nogil:
    return params.axes[0].output_size * params.axes[1].output_size * params.axes[2].output_size

cdef inline Index get_sample_index(const PoolingParams* params, Index plane, int dim) noexcept nogil:
    return plane * params.sample_count + (dim if params.sample_count == 3 else 2 - dim)  # PyTorch's order
