"""Separable resampling of planes, where each target pixel is a weighted sum of a rectangle of source pixels.

resample.planes(target, source, row_table, column_table) takes contiguous arrays of shape [plane_count, rows, columns,
channel_count]. They have one dtype, or one has the other's compute dtype. Neither is empty.

A table has a `TapSpan` for each target index, followed by `weight_stride` weights for each. The starts and the ends of
the spans do not decrease. An absent table leaves its axis unchanged. Weights have the compute dtype, except for uint8:
those are int16 fixed-point numbers, zero-padded to an even count, and the result is rounded after the columns and again
after the rows, as Pillow does.
"""

from ctensor._shape cimport Index

cdef enum:
    RESAMPLE_TARGET, RESAMPLE_SOURCE, RESAMPLE_ROW_TABLE, RESAMPLE_COLUMN_TABLE, RESAMPLE_OPERAND_COUNT

cdef struct TapSpan:
    Index start, count  # of the source indices

cdef struct ResampleAxis:
    Index source_size, target_size
    Index weight_stride  # at least the largest count
    int fraction_bits  # of fixed-point weights

cdef struct ResampleParams:
    Index plane_count, channel_count
    ResampleAxis rows, columns
