"""The index arithmetic that the convolution drivers share.

A driver computes `target` from `source`: the output from the input, or the input's gradient from the output's. It
divides the target's pixels into boxes, and copies the source pixels that a box needs, with their zero padding, into a
patch in scratch memory. There a pixel and a tap each contribute a fixed offset, so a GEMM can read the patch in place.
"""

from ctensor._backend cimport OperandInfo
from ctensor._kernels.convolution cimport ConvolutionParams
from ctensor._shape cimport Index, abs_index, ceil_div, round_up
from ctensor.cpu.convolution_table cimport OffsetPair
from ctensor.cpu.epilogue cimport BoundEpilogue
from ctensor.cpu.kernel_table cimport Tile

cdef enum:
    AXIS_COUNT = 4  # the batch, which has one tap, and the spatial dimensions
    CHANNEL = 4  # the index of the channel dimension, after the axes

cdef struct View:
    # For the weight, dimension 0 is the source channel, CHANNEL is the target channel, and the others are taps.
    char* data
    int dtype_id
    Index strides[AXIS_COUNT + 1]  # in bytes

cdef struct Axis:
    # At grid index j, tap k multiplies source[j * source_step + get_shift(k)], and adds to
    # target[j * target_step + get_residue(k)]. Taps that are `phase_period` apart have the same residue, and form a
    # phase, so a strided transposed convolution is one dense convolution for each phase.
    Index source_size, target_size, grid_size, source_step, target_step
    Index tap_count, dilation, padding, phase_period, phase_count
    bint is_transposed
    bint skips_padding  # whether products with the padding are left out
    Index box_count, box_unit  # boxes start at multiples of `box_unit`

cdef struct Convolution:
    Axis axes[AXIS_COUNT]
    View source, target, weight, bias
    Index group_count, source_channels, target_channels  # the channels of one group
    Index weight_group_stride
    Index tap_count, phase_count, grid_size, box_count  # products over the axes
    bint is_pointwise  # whether each pixel maps to itself; then the last axis spans as many axes as the strides allow
    int dtype_id  # the compute dtype
    Index itemsize, lane_count, panel_width, panel_bytes
    BoundEpilogue epilogue  # of the target

cdef struct Box:
    Index starts[AXIS_COUNT]
    Index sizes[AXIS_COUNT + 1]  # the last is free for a channel count
    Index pixel_count

cdef enum PatchLayout:
    CHANNELS_LAST
    DENSE_CHANNELS_LAST  # neighboring source pixels are adjacent
    CHANNELS_FIRST
    PLANAR  # channels first, for SIMD lanes over pixels: for each channel and tap, the box's pixels are contiguous

cdef struct Patch:
    # Along each axis, a patch holds either one dense range of the source, or the pixels of each tap separately.
    View view
    Index lengths[AXIS_COUNT]
    Index pixel_strides[AXIS_COUNT]  # from one grid index to the next
    Index copy_strides[AXIS_COUNT]  # from one tap's pixels to those of the next; 0 for a dense range
    Index nbytes

cdef void init_convolution(Convolution* convolution, const OperandInfo* operands, const ConvolutionParams* params,
                           bint is_transposed) noexcept nogil
cdef void partition_grid(Convolution* convolution, Index max_pixel_count, Index unit) noexcept nogil
cdef double get_valid_fraction(const Axis* axis) noexcept nogil
cdef Box get_box(const Convolution* convolution, Index index) noexcept nogil
cdef PatchLayout get_source_layout(const Convolution* convolution) noexcept nogil
cdef Patch plan_patch(const Convolution* convolution, const Box* box, Index channel_count,
                      PatchLayout layout) noexcept nogil
cdef Index get_tap_offset(const Convolution* convolution, const Patch* patch, int axis, Index tap) noexcept nogil
cdef View get_target_view(const Convolution* convolution, const Box* box, Index channel) noexcept nogil
cdef View get_target_region(const Convolution* convolution, const Box* box, Index channel, Index channel_count,
                            Index* sizes) noexcept nogil
cdef View get_weight_view(const Convolution* convolution, Index group, Index target_channel,
                          Index source_channel) noexcept nogil
cdef View make_dense_view(const Convolution* convolution, char* data, const Index* sizes, Index pixel_stride,
                          Index channel_stride) noexcept nogil
cdef Index fill_offsets(OffsetPair* out, OffsetPair start, const Index* sizes, const Index* first_strides,
                        const Index* second_strides) noexcept nogil
cdef Index count_box_pixels(const Convolution* convolution) noexcept nogil
cdef Index divide_among_threads(Convolution* convolution, Index min_block_count, double staging_panels,
                                Index weight_pixels) except -1
cdef bint is_planar_faster(const Convolution* convolution) noexcept nogil
cdef Index limit_to_one_plane(const Convolution* convolution, Index pixel_count) noexcept nogil


cdef inline Index floor_div(Index a, Index b) noexcept nogil:
    return a if b == 1 else a // b - (a % b < 0)


cdef inline Index balance_blocks(Index size, Index limit, Index unit) noexcept nogil:
    """Return a block size near `limit` that divides `size` evenly. Unless it is small, it is a multiple of `unit`."""
    cdef Index block_size = ceil_div(size, ceil_div(size, max(limit, 1)))
    return min(round_up(block_size, unit) if 2 * block_size > unit else block_size, size)


cdef inline Index get_shift(const Axis* axis, Index tap) noexcept nogil:
    cdef Index offset = tap * axis.dilation - axis.padding
    return -floor_div(offset, axis.target_step) if axis.is_transposed else offset


cdef inline Index get_residue(const Axis* axis, Index tap) noexcept nogil:
    return tap * axis.dilation - axis.padding + get_shift(axis, tap) * axis.target_step if axis.is_transposed else 0


cdef inline Index get_min_shift(const Axis* axis) noexcept nogil:
    return get_shift(axis, axis.tap_count - 1 if axis.is_transposed else 0)


cdef inline Index get_dense_length(const Axis* axis, Index size) noexcept nogil:
    """Return the extent of the source that `size` consecutive grid indices read."""
    return (size - 1) * axis.source_step + 1 + abs_index(get_shift(axis, axis.tap_count - 1) - get_shift(axis, 0))


cdef inline (Index, Index) clip_range(Index start, Index step, Index count, Index size) noexcept nogil:
    """Return the range of j in [0, count) for which start + j * step is in [0, size). It may be empty."""
    cdef Index begin = min(max(-floor_div(start, step), 0), count)
    return begin, max(min(floor_div(size - 1 - start, step) + 1, count), begin)


cdef inline void set_weight_sizes(Index* sizes, const Convolution* convolution, Index target_count,
                                  Index source_count) noexcept nogil:
    cdef int d
    sizes[0], sizes[<int>CHANNEL] = source_count, target_count
    for d in range(1, AXIS_COUNT):
        sizes[d] = convolution.axes[d].tap_count


cdef inline (Index, Index) get_block_channels(const Convolution* convolution, Index block,
                                              Index block_count) noexcept nogil:
    """Return the range of target channels in one of `block_count` blocks of whole panels."""
    cdef Index width = convolution.panel_width, panel_count = ceil_div(convolution.target_channels, width)
    return (block * panel_count // block_count * width,
            min((block + 1) * panel_count // block_count * width, convolution.target_channels))


cdef inline Tile make_pixel_matrix(const View* view) noexcept nogil:
    """Return a matrix with a row for each channel, and a column for each pixel of the last axis."""
    return Tile(view.data, view.dtype_id, view.strides[3], view.strides[<int>CHANNEL])


cdef inline bint advance_indices(Index* indices, const Index* sizes) noexcept nogil:
    """Step to the next combination of one index for each axis. Return False, with all zeros, after the last."""
    cdef int d
    for d in range(AXIS_COUNT - 1, -1, -1):
        indices[d] += 1
        if indices[d] < sizes[d]:
            return True
        indices[d] = 0
    return False
