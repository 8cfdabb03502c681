"""Copy and prefetch the operands of a convolution, and hold the scratch memory that they are copied to."""

from libc.string cimport memset

from ctensor._shape cimport ceil_div, round_up
from ctensor.cpu.convolution_geometry cimport (
    AXIS_COUNT, CHANNEL, Axis, advance_indices, clip_range, get_dense_length, get_min_shift, get_shift,
    get_target_region, make_dense_view, set_weight_sizes,
)
from ctensor.cpu.convolution_table cimport MAX_PREFETCH_RANGES, ByteRange, CopyKernel, StridedCopy, convolution_table
from ctensor.cpu.epilogue cimport apply_epilogue_to_block
from ctensor.cpu.scratch cimport ScratchBuffer
from ctensor.cpu.tiling cimport get_thread_local

cdef enum:
    MAX_RETAINED_BYTES = 8 << 20  # a thread frees a larger scratch buffer as soon as it needs less
    # A smaller operand is usually in a cache already.
    MIN_PREFETCHED_WEIGHT_BYTES = 200 << 10
    MIN_PREFETCHED_PIXEL_BYTES = 2 << 20

cdef struct Loop:
    # Innermost dimension first, padded with dimensions of size 1.
    Index sizes[AXIS_COUNT + 1]
    Index out_strides[AXIS_COUNT + 1]
    Index strides[AXIS_COUNT + 1]


cdef bint coalesce_dims(Loop* loop, const View* out, const View* source, const Index* sizes) noexcept nogil:
    """Sort the dimensions by the strides of `out`, and merge those that both views allow. Return False if empty."""
    cdef int order[AXIS_COUNT + 1]
    cdef int d, position, last = -1, count = 0
    for d in range(AXIS_COUNT + 1):
        loop.sizes[d], loop.out_strides[d], loop.strides[d] = 1, 0, 0
        if sizes[d] <= 0:
            return False
        if sizes[d] > 1:
            position = count
            while position and out.strides[order[position - 1]] > out.strides[d]:
                order[position] = order[position - 1]
                position -= 1
            order[position], count = d, count + 1
    for position in range(count):
        d = order[position]
        if (position and out.strides[d] == loop.out_strides[last] * loop.sizes[last]
                and source.strides[d] == loop.strides[last] * loop.sizes[last]):
            loop.sizes[last] *= sizes[d]
        else:
            last += 1
            loop.sizes[last], loop.out_strides[last], loop.strides[last] = sizes[d], out.strides[d], source.strides[d]
    return True


cdef void run_copy_kernel(CopyKernel kernel, View out, View source, const Index* sizes) noexcept nogil:
    """Apply `kernel` to an array. Its first dimension is innermost in `out`, and its second may be so in `source`."""
    cdef Index i, j
    cdef int d
    cdef Loop loop
    cdef StridedCopy copy
    if not coalesce_dims(&loop, &out, &source, sizes):
        return
    for d in range(2, AXIS_COUNT + 1):
        if loop.sizes[d] > 1 and loop.strides[d] < min(loop.strides[0], loop.strides[1]):
            loop.sizes[1], loop.sizes[d] = loop.sizes[d], loop.sizes[1]
            loop.strides[1], loop.strides[d] = loop.strides[d], loop.strides[1]
            loop.out_strides[1], loop.out_strides[d] = loop.out_strides[d], loop.out_strides[1]
    for d in range(3):
        copy.sizes[d], copy.out_strides[d], copy.strides[d] = loop.sizes[d], loop.out_strides[d], loop.strides[d]
    for j in range(loop.sizes[4]):
        for i in range(loop.sizes[3]):
            copy.out = out.data + i * loop.out_strides[3] + j * loop.out_strides[4]
            copy.data = source.data + i * loop.strides[3] + j * loop.strides[4]
            kernel(&copy)


cdef void copy_view(View out, View source, const Index* sizes) noexcept nogil:
    run_copy_kernel(convolution_table.copy[out.dtype_id][source.dtype_id], out, source, sizes)


cdef void add_view(View out, View source, const Index* sizes) noexcept nogil:
    run_copy_kernel(convolution_table.add[out.dtype_id], out, source, sizes)


cdef void load_patch(const Convolution* convolution, const Patch* patch, const Box* box, Index channel,
                     Index channel_count, bint should_clear) noexcept nogil:
    """Copy the source pixels of `box`. Without `should_clear`, the padding must still be zero from an earlier call."""
    cdef const Axis* axis
    cdef Index[AXIS_COUNT + 1] sizes, copy_counts, taps
    cdef Index start, step, begin, end
    cdef View out, source
    cdef int d
    for d in range(AXIS_COUNT):
        taps[d], copy_counts[d] = 0, convolution.axes[d].tap_count if patch.copy_strides[d] else 1
        axis = &convolution.axes[d]
        start = box.starts[d] * axis.source_step + get_min_shift(axis)
        if should_clear and (start < 0 or start + get_dense_length(axis, box.sizes[d]) > axis.source_size):
            memset(patch.view.data, 0, patch.nbytes)
            should_clear = False
    sizes[<int>CHANNEL] = channel_count
    while True:
        out, source = patch.view, convolution.source
        source.data += channel * source.strides[<int>CHANNEL]
        for d in range(AXIS_COUNT):
            axis = &convolution.axes[d]
            step = axis.source_step if patch.copy_strides[d] else 1
            start = box.starts[d] * axis.source_step + (
                get_shift(axis, taps[d]) if patch.copy_strides[d] else get_min_shift(axis))
            begin, end = clip_range(start, step, patch.lengths[d], axis.source_size)
            sizes[d] = end - begin
            out.data += taps[d] * patch.copy_strides[d] + begin * out.strides[d]
            source.data += (start + begin * step) * source.strides[d] if sizes[d] else 0
            source.strides[d] *= step
        copy_view(out, source, sizes)
        if not advance_indices(taps, copy_counts):
            return


cdef void pack_weights(const Convolution* convolution, char* panel, View weight, Index target_count,
                       Index source_count) noexcept nogil:
    """Fill a panel with a row for each source channel and tap, in that order, and a lane for each target channel."""
    cdef Index sizes[AXIS_COUNT + 1]
    set_weight_sizes(sizes, convolution, target_count, source_count)
    if target_count % convolution.lane_count:
        memset(panel, 0, source_count * convolution.tap_count * convolution.panel_bytes)
    copy_view(make_dense_view(convolution, panel, sizes, convolution.panel_bytes, convolution.itemsize), weight, sizes)


cdef void load_bias(const Convolution* convolution, char* panel, Index channel, Index count) noexcept nogil:
    """Fill one row of a panel with the bias, or with zeros."""
    cdef Index[AXIS_COUNT + 1] sizes = [1, 1, 1, 1, count]
    cdef View bias = convolution.bias
    memset(panel, 0, convolution.panel_bytes)
    if bias.data:
        bias.data += channel * bias.strides[<int>CHANNEL]
        copy_view(make_dense_view(convolution, panel, sizes, 0, convolution.itemsize), bias, sizes)


cdef void finish_panel(const Convolution* convolution, const Box* box, Index group, Index begin, Index end,
                       Index channel) noexcept nogil:
    """Apply the epilogue after storing the panel at `channel`, in a task for the channels from `begin` to `end`.

    One panel of a channels-last target has short runs, so the task's last panel passes on all of them.
    """
    cdef Index sizes[AXIS_COUNT + 1]
    cdef Index panel_end = min(channel + convolution.panel_width, end)
    if convolution.epilogue.epilogue == NULL:
        return
    if convolution.target.strides[<int>CHANNEL] == convolution.epilogue.itemsize:
        if panel_end < end:
            return
        channel = begin
    cdef View region = get_target_region(convolution, box, group * convolution.target_channels + channel,
                                         panel_end - channel, sizes)
    apply_epilogue_to_block(&convolution.epilogue, region.data, AXIS_COUNT + 1, sizes, region.strides)


cdef void queue_view(PrefetchQueue* queue, View view, const Index* sizes) noexcept nogil:
    """Add the rows of an array to `queue`, as far as they fit."""
    cdef Loop loop
    cdef Index i, j
    cdef const char* row
    if not coalesce_dims(&loop, &view, &view, sizes):
        return
    for j in range(loop.sizes[2]):
        for i in range(min(loop.sizes[1], MAX_PREFETCH_RANGES - queue.count)):
            row = view.data + i * loop.strides[1] + j * loop.strides[2]
            queue.ranges[queue.count] = ByteRange(row - <size_t>row % 64, row + loop.sizes[0] * loop.strides[0])
            queue.line_count += ceil_div(queue.ranges[queue.count].end - queue.ranges[queue.count].begin, 64)
            queue.count += 1


cdef void queue_source(PrefetchQueue* queue, const Convolution* convolution, const Box* box, Index channel,
                       Index channel_count) noexcept nogil:
    cdef View view = convolution.source
    cdef Index sizes[AXIS_COUNT + 1]
    cdef Index d, begin
    cdef const Axis* axis
    if view.strides[0] * convolution.axes[0].source_size < MIN_PREFETCHED_PIXEL_BYTES:
        return
    view.data += channel * view.strides[<int>CHANNEL]
    sizes[<int>CHANNEL] = channel_count
    for d in range(AXIS_COUNT):
        axis = &convolution.axes[d]
        begin = box.starts[d] * axis.source_step + get_min_shift(axis)
        sizes[d] = min(begin + get_dense_length(axis, box.sizes[d]), axis.source_size) - max(begin, 0)
        view.data += max(begin, 0) * view.strides[d]
        if axis.dilation > box.sizes[d] or axis.source_step > 2 * axis.tap_count:  # most of the range is not read
            return
    queue_view(queue, view, sizes)


cdef void queue_target(PrefetchQueue* queue, const Convolution* convolution, const Box* box, Index channel,
                       Index channel_count) noexcept nogil:
    cdef View view = convolution.target
    cdef Index sizes[AXIS_COUNT + 1]
    if view.strides[0] * convolution.axes[0].target_size >= MIN_PREFETCHED_PIXEL_BYTES:
        view = get_target_region(convolution, box, channel, channel_count, sizes)
        queue_view(queue, view, sizes)


cdef void queue_weights(PrefetchQueue* queue, const Convolution* convolution, View weight, Index target_count,
                        Index source_count) noexcept nogil:
    cdef Index sizes[AXIS_COUNT + 1]
    set_weight_sizes(sizes, convolution, target_count, source_count)
    if convolution.weight_group_stride * convolution.group_count >= MIN_PREFETCHED_WEIGHT_BYTES:
        queue_view(queue, weight, sizes)


cdef bint reserve_scratch(char** buffers, const Index* sizes, int count) noexcept nogil:
    """Point `buffers` at thread-local memory of `sizes` bytes, valid until the next call. Return False on failure."""
    cdef ScratchBuffer* scratch = get_thread_local[ScratchBuffer]()
    cdef Index nbytes = 0
    cdef int i
    for i in range(count):
        nbytes += round_up(sizes[i], 64)
    if scratch.nbytes > max(2 * nbytes, <Index>MAX_RETAINED_BYTES):
        scratch.release()
    if not scratch.reserve(nbytes):
        return False
    for i in range(count):
        buffers[i] = buffers[i - 1] + round_up(sizes[i - 1], 64) if i else scratch.data
    return True


cdef int check_scratch(bint is_out_of_memory) except -1:
    if is_out_of_memory:
        raise MemoryError("cannot allocate the scratch memory for a convolution")
    return 0
