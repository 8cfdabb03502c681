"""Boxes, patches and offset tables. convolution_geometry.pxd documents the terms."""

from libc.math cimport INFINITY
from libc.string cimport memset

from ctensor._dtype cimport FLOAT32, FLOAT64, itemsizes
from ctensor._kernels.convolution cimport (
    CONVOLUTION_BIAS, CONVOLUTION_INPUT, CONVOLUTION_OUTPUT, CONVOLUTION_WEIGHT, ConvolutionShape,
)
from ctensor.cpu.convolution_table cimport PANEL_VECTORS, convolution_table

from ctensor.cpu.thread_pool import get_num_threads

cdef extern from "<numeric>" nogil:
    Index gcd "std::gcd"(Index a, Index b)

cdef enum:
    MIN_PLANE_PIXELS = 96  # a smaller plane shares its planar box with others


cdef View make_view(const OperandInfo* operand, const ConvolutionShape* shape) noexcept nogil:
    cdef View view
    cdef Index d, itemsize = itemsizes[operand.dtype_id]
    view.data, view.dtype_id = operand.data, operand.dtype_id
    view.strides[0], view.strides[<int>CHANNEL] = shape.batch_stride * itemsize, shape.channel_stride * itemsize
    for d in range(1, AXIS_COUNT):
        view.strides[d] = shape.strides[d - 1] * itemsize
    return view


cdef void init_axis(Axis* axis, Index input_size, Index output_size, Index tap_count, Index stride, Index dilation,
                    Index padding, bint is_transposed) noexcept nogil:
    stride = stride if output_size > 1 else 1
    axis.tap_count, axis.dilation, axis.padding = tap_count, dilation if tap_count > 1 else 1, padding
    axis.source_size, axis.target_size = (output_size, input_size) if is_transposed else (input_size, output_size)
    axis.source_step, axis.target_step = 1 if is_transposed else stride, stride if is_transposed else 1
    axis.grid_size = ceil_div(axis.target_size, axis.target_step)
    axis.phase_period = axis.target_step // gcd(axis.target_step, axis.dilation)
    axis.phase_count = min(axis.phase_period, tap_count)
    axis.is_transposed = is_transposed


cdef void merge_axes(Convolution* convolution) noexcept nogil:
    cdef View* source = &convolution.source
    cdef View* target = &convolution.target
    cdef Index d, size = convolution.axes[3].grid_size
    for d in range(AXIS_COUNT - 2, -1, -1):
        axis = &convolution.axes[d]
        if size == 1:
            source.strides[3], target.strides[3] = source.strides[d], target.strides[d]
        elif axis.grid_size > 1 and (source.strides[d] != size * source.strides[3]
                                     or target.strides[d] != size * target.strides[3]):
            break
        size *= axis.grid_size
        axis.grid_size = axis.source_size = axis.target_size = 1
    convolution.axes[3].grid_size = convolution.axes[3].source_size = convolution.axes[3].target_size = size


cdef void init_convolution(Convolution* convolution, const OperandInfo* operands, const ConvolutionParams* params,
                           bint is_transposed) noexcept nogil:
    cdef View input = make_view(&operands[<int>CONVOLUTION_INPUT], &params.input)
    cdef View output = make_view(&operands[<int>CONVOLUTION_OUTPUT], &params.output)
    cdef View weight = make_view(&operands[<int>CONVOLUTION_WEIGHT], &params.weight)
    cdef int d
    memset(convolution, 0, sizeof(Convolution))
    convolution.group_count = params.group_count
    convolution.weight_group_stride = params.out_channels * weight.strides[0]
    if is_transposed:
        convolution.source, convolution.source_channels = output, params.out_channels
        convolution.target, convolution.target_channels = input, params.in_channels
    else:
        convolution.source, convolution.source_channels = input, params.in_channels
        convolution.target, convolution.target_channels = output, params.out_channels
        weight.strides[0], weight.strides[<int>CHANNEL] = weight.strides[<int>CHANNEL], weight.strides[0]
    convolution.weight = weight
    convolution.epilogue = BoundEpilogue(params.epilogue, convolution.target.data, itemsizes[weight.dtype_id])
    convolution.bias.data, convolution.bias.dtype_id = operands[<int>CONVOLUTION_BIAS].data, weight.dtype_id
    convolution.bias.strides[<int>CHANNEL] = itemsizes[weight.dtype_id]
    convolution.dtype_id = FLOAT64 if weight.dtype_id == FLOAT64 else FLOAT32
    convolution.itemsize = itemsizes[convolution.dtype_id]
    convolution.lane_count = convolution_table.vector_bytes // convolution.itemsize
    convolution.panel_width = PANEL_VECTORS * convolution.lane_count
    convolution.panel_bytes = PANEL_VECTORS * convolution_table.vector_bytes
    init_axis(&convolution.axes[0], params.batch_size, params.batch_size, 1, 1, 1, 0, is_transposed)
    convolution.tap_count, convolution.phase_count, convolution.grid_size = 1, 1, params.batch_size
    convolution.is_pointwise = True
    for d in range(AXIS_COUNT - 1):
        axis = &convolution.axes[d + 1]
        init_axis(axis, params.input.size[d], params.output.size[d], params.weight.size[d], params.stride[d],
                  params.dilation[d], params.padding[d], is_transposed)
        convolution.tap_count *= axis.tap_count
        convolution.phase_count *= axis.phase_count
        convolution.grid_size *= axis.grid_size
        convolution.is_pointwise &= (axis.tap_count == 1 and axis.padding == 0 and axis.source_size == axis.target_size
                                     and axis.source_step * axis.target_step == 1)
    if convolution.is_pointwise:
        merge_axes(convolution)


cdef void partition_grid(Convolution* convolution, Index max_pixel_count, Index unit) noexcept nogil:
    """Divide the grid into boxes of nearly equal size, whose rows and columns start at multiples of `unit`."""
    cdef Index unit_count, capacity = max_pixel_count // (unit * unit)
    cdef int d
    convolution.box_count = 1
    for d in range(AXIS_COUNT - 1, -1, -1):
        axis = &convolution.axes[d]
        axis.box_unit = unit if d >= AXIS_COUNT - 2 else 1
        unit_count = ceil_div(axis.grid_size, axis.box_unit)
        axis.box_count = ceil_div(unit_count, max(capacity, 1))
        capacity = capacity // unit_count if axis.box_count == 1 else 1
        convolution.box_count *= axis.box_count


cdef double get_valid_fraction(const Axis* axis) noexcept nogil:
    """Return the fraction of the products along `axis` that do not involve the padding."""
    cdef Index tap, begin, end
    cdef double count = 0
    for tap in range(axis.tap_count):
        begin, end = clip_range(get_shift(axis, tap), axis.source_step, axis.grid_size, axis.source_size)
        count += end - begin
    return count / axis.tap_count / axis.grid_size


cdef inline Index get_box_start(const Axis* axis, Index index) noexcept nogil:
    cdef Index unit_count = ceil_div(axis.grid_size, axis.box_unit)
    return min((index * (unit_count // axis.box_count) + min(index, unit_count % axis.box_count)) * axis.box_unit,
               axis.grid_size)


cdef Box get_box(const Convolution* convolution, Index index) noexcept nogil:
    cdef const Axis* axis
    cdef Box box
    cdef int d
    box.pixel_count = 1
    for d in range(AXIS_COUNT - 1, -1, -1):
        axis = &convolution.axes[d]
        box.starts[d], box.sizes[d] = 0, axis.grid_size
        if axis.box_count > 1:
            box.starts[d] = get_box_start(axis, index % axis.box_count)
            box.sizes[d] = get_box_start(axis, index % axis.box_count + 1) - box.starts[d]
            index //= axis.box_count
        box.pixel_count *= box.sizes[d]
    return box


cdef inline Index avoid_cache_conflicts(Index stride) noexcept nogil:
    return stride + 64 if stride % 128 == 0 else stride


cdef inline bint is_source_channels_last(const Convolution* convolution) noexcept nogil:
    return convolution.source_channels > 1 and convolution.source.strides[<int>CHANNEL] < convolution.source.strides[3]


cdef PatchLayout get_source_layout(const Convolution* convolution) noexcept nogil:
    """Return the layout that the source can be copied to fastest."""
    cdef const Axis* axis = &convolution.axes[AXIS_COUNT - 1]
    cdef bint has_short_rows = axis.grid_size < convolution.lane_count and (
        axis.tap_count > 1 or axis.source_step > 1 or axis.source_size == 1)  # otherwise they merge
    if is_source_channels_last(convolution) or (has_short_rows and convolution.source_channels >= 4):
        return CHANNELS_LAST
    return CHANNELS_FIRST


cdef Patch plan_patch(const Convolution* convolution, const Box* box, Index channel_count,
                      PatchLayout layout) noexcept nogil:
    """Choose the smallest patch that has `layout`. The caller sets its `view.data`."""
    cdef const Axis* axis
    cdef Patch patch
    cdef Index dense_length, outer_count = box.pixel_count
    cdef Index stride = convolution.itemsize
    cdef bint is_dense
    cdef int d
    patch.view.dtype_id, patch.view.strides[<int>CHANNEL] = convolution.dtype_id, stride
    if layout < CHANNELS_FIRST:
        stride = avoid_cache_conflicts(channel_count * stride)
    for d in range(AXIS_COUNT - 1, -1, -1):
        axis = &convolution.axes[d]
        outer_count //= box.sizes[d]
        dense_length = get_dense_length(axis, box.sizes[d])
        is_dense = layout == DENSE_CHANNELS_LAST or dense_length <= box.sizes[d] * axis.tap_count
        if layout == PLANAR and (outer_count > 1 or (axis.source_step > 1 and box.sizes[d] > 1)):
            is_dense = False
        patch.lengths[d], patch.copy_strides[d] = dense_length if is_dense else box.sizes[d], not is_dense
        patch.view.strides[d], patch.pixel_strides[d] = stride, stride * (axis.source_step if is_dense else 1)
        stride *= patch.lengths[d]
    for d in range(AXIS_COUNT - 1, -1, -1):
        if patch.copy_strides[d]:
            patch.copy_strides[d] = stride
            stride *= convolution.axes[d].tap_count
    if layout >= CHANNELS_FIRST:
        patch.view.strides[<int>CHANNEL] = avoid_cache_conflicts(round_up(stride, 64))
        stride = patch.view.strides[<int>CHANNEL] * channel_count
    patch.nbytes = stride + 64  # the last vector may extend past the last pixel
    return patch


cdef Index get_tap_offset(const Convolution* convolution, const Patch* patch, int axis, Index tap) noexcept nogil:
    if patch.copy_strides[axis]:
        return tap * patch.copy_strides[axis]
    return (get_shift(&convolution.axes[axis], tap) - get_min_shift(&convolution.axes[axis])) * patch.view.strides[axis]


cdef View get_target_view(const Convolution* convolution, const Box* box, Index channel) noexcept nogil:
    """Return the target from the first pixel of `box`, with the strides of the grid."""
    cdef View view = convolution.target
    cdef int d
    view.data += channel * view.strides[<int>CHANNEL]
    for d in range(AXIS_COUNT):
        view.strides[d] *= convolution.axes[d].target_step
        view.data += box.starts[d] * view.strides[d]
    return view


cdef View get_target_region(const Convolution* convolution, const Box* box, Index channel, Index channel_count,
                            Index* sizes) noexcept nogil:
    """Return the target's pixels for all phases of `box`, and write their `sizes`."""
    cdef View view = convolution.target
    cdef Index d, step
    view.data, sizes[<int>CHANNEL] = get_target_view(convolution, box, channel).data, channel_count
    for d in range(AXIS_COUNT):
        step = convolution.axes[d].target_step
        sizes[d] = min(box.sizes[d] * step, convolution.axes[d].target_size - box.starts[d] * step)
    return view


cdef View get_weight_view(const Convolution* convolution, Index group, Index target_channel,
                          Index source_channel) noexcept nogil:
    cdef View view = convolution.weight
    view.data += (group * convolution.weight_group_stride + target_channel * view.strides[<int>CHANNEL]
                  + source_channel * view.strides[0])
    return view


cdef View make_dense_view(const Convolution* convolution, char* data, const Index* sizes, Index pixel_stride,
                          Index channel_stride) noexcept nogil:
    """Return a view of scratch memory whose axes, of `sizes`, are in row-major order."""
    cdef View view
    cdef int d
    view.data, view.dtype_id, view.strides[<int>CHANNEL] = data, convolution.dtype_id, channel_stride
    for d in range(AXIS_COUNT - 1, -1, -1):
        view.strides[d] = pixel_stride
        pixel_stride *= sizes[d]
    return view


cdef Index fill_offsets(OffsetPair* out, OffsetPair start, const Index* sizes, const Index* first_strides,
                        const Index* second_strides) noexcept nogil:
    """Write the offsets of every element of two arrays of AXIS_COUNT dimensions. Return their count."""
    cdef Index i, count = 1
    cdef OffsetPair step
    cdef int d
    if sizes[0] == 0 or sizes[1] == 0 or sizes[2] == 0 or sizes[3] == 0:
        return 0
    out[0] = start
    for d in range(AXIS_COUNT - 1, -1, -1):
        step.first, step.second = first_strides[d], second_strides[d]
        for i in range(count, count * sizes[d]):
            out[i].first, out[i].second = out[i - count].first + step.first, out[i - count].second + step.second
        count *= sizes[d]
    return count


cdef Index count_box_pixels(const Convolution* convolution) noexcept nogil:
    """Return an upper bound of the pixels in a box."""
    cdef Index d, unit, count = 1
    for d in range(AXIS_COUNT):
        unit = convolution.axes[d].box_unit
        count *= ceil_div(ceil_div(convolution.axes[d].grid_size, unit), convolution.axes[d].box_count) * unit
    return count


cdef Index divide_among_threads(Convolution* convolution, Index min_block_count, double staging_panels,
                                Index weight_pixels) except -1:
    """Return the number of blocks of target channels, and shrink the boxes, so that the threads finish soonest.

    Each block stages the source again, which takes as long as multiplying `staging_panels` more panels. Each box packs
    the weights again, which takes as long as `weight_pixels` more pixels.
    """
    cdef Index thread_count = get_num_threads(), unit = convolution.axes[3].box_unit
    cdef Index panel_count = ceil_div(convolution.target_channels, convolution.panel_width)
    cdef Index count, pixel_count, task_count, best_count = min_block_count
    cdef double duration, best_duration = INFINITY
    cdef Convolution trial = convolution[0]
    while thread_count > 1:
        pixel_count, task_count = count_box_pixels(&trial), trial.group_count * trial.box_count
        for count in range(min_block_count, min(panel_count, min_block_count + 4 * thread_count // task_count) + 1):
            # The fraction favors small tasks, which can be stolen from a thread that is delayed.
            duration = (ceil_div(task_count * count, thread_count) + 0.2) * (
                ceil_div(panel_count, count) * (pixel_count + weight_pixels) + staging_panels * pixel_count)
            if duration < best_duration:
                best_duration, best_count, convolution[0] = duration, count, trial
        if pixel_count < 4 * weight_pixels // unit or task_count >= 4 * thread_count:
            break
        partition_grid(&trial, pixel_count * 2 // 3, unit)
    return best_count


cdef bint is_planar_faster(const Convolution* convolution) noexcept nogil:
    """Return whether SIMD lanes should hold pixels. That wastes no lanes, but copies the source for several taps."""
    cdef const Axis* rows = &convolution.axes[2]
    cdef const Axis* columns = &convolution.axes[3]
    cdef double lane_count = convolution.lane_count, copy_count = convolution.tap_count
    if convolution.target_channels >= convolution.lane_count:
        return False
    if rows.source_step == 1 and rows.grid_size * columns.grid_size >= MIN_PLANE_PIXELS:
        copy_count = columns.tap_count if rows.grid_size > 1 or columns.source_step > 1 else 1
    # The costs are in cycles for each pixel and source channel.
    cdef double copy_cost = 1.5 * columns.source_step / lane_count if columns.source_step <= 2 else 1
    if is_source_channels_last(convolution):
        copy_cost = 0.5 if convolution.source_channels >= 4 else 1
    cdef double planar_cost = (0.6 * convolution.tap_count * max(convolution.target_channels, 2) / lane_count
                               + copy_count * (copy_cost + 8.0 / columns.grid_size))
    return planar_cost < 0.7 * convolution.tap_count + 0.4 + (
        <double>convolution.target_channels / convolution.source_channels)


cdef Index limit_to_one_plane(const Convolution* convolution, Index pixel_count) noexcept nogil:
    """Return a size for planar boxes. A box of several planes needs a copy for each tap along the height too."""
    cdef Index plane_size = convolution.axes[2].grid_size * convolution.axes[3].grid_size
    return min(pixel_count, plane_size) if plane_size >= MIN_PLANE_PIXELS else pixel_count
