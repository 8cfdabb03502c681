"""Compute a convolution, or its input's gradient, as an indirect GEMM of a patch and packed weights.

A task takes one box and a block of target channels. For each chunk of source channels it loads the patch, and packs
one panel of weights at a time, which stays in the L1 cache while it is multiplied by every pixel. The SIMD lanes hold
target channels, or pixels if there are too few channels to fill them.
"""

from libc.string cimport memcmp, memset

from ctensor._dtype cimport itemsizes
from ctensor._shape cimport Index, ceil_div, round_up
from ctensor.cpu.convolution_geometry cimport (
    AXIS_COUNT, CHANNEL, CHANNELS_LAST, PLANAR, Axis, Box, Patch, PatchLayout, View, advance_indices, balance_blocks,
    clip_range, count_box_pixels, divide_among_threads, fill_offsets, get_block_channels, get_box, get_residue,
    get_shift, get_source_layout, get_tap_offset, get_target_view, get_valid_fraction, get_weight_view,
    is_planar_faster, limit_to_one_plane, make_dense_view, partition_grid, plan_patch,
)
from ctensor.cpu.convolution_staging cimport (
    check_scratch, clear_queue, copy_view, finish_panel, load_bias, load_patch, pack_weights, queue_source,
    queue_target, queue_weights, reserve_scratch, spread_queue,
)
from ctensor.cpu.convolution_table cimport IndirectGemm, OffsetPair, PrefetchQueue, convolution_table
from ctensor.cpu.thread_pool cimport parallel_for

cdef enum:
    CHUNK_TERMS = 288  # the rows of a panel that one pixel uses
    MAX_CHUNK_TERMS = 1536
    MAX_SEPARATE_CHANNELS = 64
    WEIGHT_PIXELS = 16  # packing weights takes as long as multiplying them by this many pixels
    BOX_PIXELS = 256
    PLANAR_BOX_PIXELS = 1024
    PLANAR_PATCH_BYTES = 128 << 10
    ACCUMULATOR_BYTES = 256 << 10
    MAX_SKIPPING_TAPS = 9  # along one axis
    MAX_TABLE_TERMS = 128 << 10  # in all the runs of a box

cdef enum:
    PATCH, PANEL, BIAS, ACCUMULATOR, SEGMENTS, RUNS, ROWS, TERMS, BUFFER_COUNT

cdef struct DirectJob:
    const Convolution* convolution
    PatchLayout layout
    bint skips_padding, is_planar, is_out_of_memory
    Index chunk_channels, panel_count, block_count
    Index max_run_count, max_segment_count

cdef struct Segment:
    # Consecutive grid indices of a box, and the taps of one phase that they use.
    Index phase, start, size, first_tap, tap_count

cdef struct Run:
    # Pixels that use the same taps: one segment for each axis.
    Index row_count, tap_count, phase
    const OffsetPair* rows
    const OffsetPair* terms  # by source channel, so that a short chunk uses the first ones

cdef struct Task:
    const DirectJob* job
    const Convolution* convolution
    Box box, next_box
    Patch patch
    View sums  # the accumulator of one panel and phase
    Index phase_bytes, run_count
    char* buffers[<int>BUFFER_COUNT]


cdef Index find_segments(Segment* segments, const Axis* axis, Index start, Index size) noexcept nogil:
    cdef Index phase, j, tap, tap_count, first_tap, count = 0
    for phase in range(axis.phase_count):
        if not axis.skips_padding:
            segments[count] = Segment(phase, 0, size, phase, ceil_div(axis.tap_count - phase, axis.phase_period))
            count += 1
            continue
        for j in range(size):
            tap, first_tap, tap_count = phase, phase, 0
            while tap < axis.tap_count:
                if 0 <= (start + j) * axis.source_step + get_shift(axis, tap) < axis.source_size:
                    first_tap, tap_count = first_tap if tap_count else tap, tap_count + 1
                tap += axis.phase_period
            if j and segments[count - 1].first_tap == first_tap and segments[count - 1].tap_count == tap_count:
                segments[count - 1].size += 1
            else:
                segments[count] = Segment(phase, j, 1, first_tap, tap_count)
                count += 1
    return count


cdef void build_runs(Task* task) noexcept nogil:
    """Write the offset tables of the box."""
    cdef const Axis* axis
    cdef const Convolution* convolution = task.convolution
    cdef Segment* segments = <Segment*>task.buffers[<int>SEGMENTS]
    cdef OffsetPair* rows = <OffsetPair*>task.buffers[<int>ROWS]
    cdef OffsetPair* terms = <OffsetPair*>task.buffers[<int>TERMS]
    cdef Index[AXIS_COUNT] counts, indices, sizes, tap_counts, patch_steps, panel_strides, panel_steps
    cdef Index d, stride = convolution.panel_bytes, segment_pitch = task.job.max_segment_count
    cdef OffsetPair row, term
    for d in range(AXIS_COUNT - 1, -1, -1):
        axis = &convolution.axes[d]
        counts[d] = find_segments(segments + d * segment_pitch, axis, task.box.starts[d], task.box.sizes[d])
        indices[d], panel_strides[d], panel_steps[d] = 0, stride, stride * axis.phase_period
        patch_steps[d] = (get_tap_offset(convolution, &task.patch, d, axis.phase_period)
                          - get_tap_offset(convolution, &task.patch, d, 0))
        stride *= axis.tap_count
    patch_steps[0] = task.patch.view.strides[<int>CHANNEL]  # in the terms, channels take the place of the batch
    task.run_count = 0
    while True:
        run = <Run*>task.buffers[<int>RUNS] + task.run_count
        run.rows, run.terms, run.phase, run.tap_count = rows, terms, 0, 1
        row = term = OffsetPair(0, 0)
        for d in range(AXIS_COUNT):
            segment = &segments[d * segment_pitch + indices[d]]
            sizes[d], tap_counts[d] = segment.size, segment.tap_count
            run.phase = run.phase * convolution.axes[d].phase_count + segment.phase
            run.tap_count *= segment.tap_count
            row.first += segment.start * task.patch.pixel_strides[d]
            row.second += segment.start * task.sums.strides[d]
            term.first += get_tap_offset(convolution, &task.patch, d, segment.first_tap)
            term.second += segment.first_tap * panel_strides[d]
        tap_counts[0] = task.job.chunk_channels
        if task.job.is_planar:  # the operands change sides, and the rows are the channels of a panel
            terms += fill_offsets(terms, OffsetPair(term.second, term.first), tap_counts, panel_steps, patch_steps)
            for d in range(convolution.panel_width):
                rows[d] = OffsetPair(d * convolution.itemsize, d * task.sums.strides[<int>CHANNEL])
        else:
            terms += fill_offsets(terms, term, tap_counts, patch_steps, panel_steps)
            run.row_count = fill_offsets(rows, row, sizes, task.patch.pixel_strides, task.sums.strides)
            rows += run.row_count
        task.run_count += 1
        if not advance_indices(indices, counts):
            return


cdef void multiply_panel(const Task* task, char* sums, Index width, Index depth, bint is_first,
                         PrefetchQueue* upcoming) noexcept nogil:
    """Add the products of `depth` source channels to the sums of `width` target channels. The first adds the bias."""
    cdef const Convolution* convolution = task.convolution
    cdef IndirectGemm gemm
    cdef Index i
    gemm.left, gemm.right, gemm.upcoming = task.patch.view.data, task.buffers[<int>PANEL], upcoming
    gemm.addend = task.buffers[<int>BIAS] if is_first else NULL
    gemm.vector_count = ceil_div(task.box.pixel_count if task.job.is_planar else width, convolution.lane_count)
    if task.job.is_planar:
        gemm.left, gemm.right = gemm.right, gemm.left
    for i in range(task.run_count):
        run = <Run*>task.buffers[<int>RUNS] + i
        gemm.out = sums + run.phase * task.phase_bytes
        gemm.rows, gemm.row_count = run.rows, width if task.job.is_planar else run.row_count
        gemm.terms, gemm.term_count = run.terms, depth * run.tap_count
        gemm.has_row_addends = task.job.is_planar
        convolution_table.multiply[convolution.dtype_id](&gemm)


cdef void store_panel(const Task* task, char* data, Index channel, Index width) noexcept nogil:
    cdef const Axis* axis
    cdef const Convolution* convolution = task.convolution
    cdef Index[AXIS_COUNT + 1] sizes, phases, phase_counts
    cdef View out, sums = task.sums
    cdef Index d, residue
    for d in range(AXIS_COUNT):
        phases[d], phase_counts[d] = 0, convolution.axes[d].phase_count
    sums.data, sizes[<int>CHANNEL] = data, width
    while True:
        out = get_target_view(convolution, &task.box, channel)
        for d in range(AXIS_COUNT):
            axis = &convolution.axes[d]
            residue = get_residue(axis, phases[d])
            out.data += residue * convolution.target.strides[d]
            sizes[d] = clip_range(task.box.starts[d] * axis.target_step + residue, axis.target_step, task.box.sizes[d],
                                  axis.target_size)[1]
        copy_view(out, sums, sizes)
        sums.data += task.phase_bytes
        if not advance_indices(phases, phase_counts):
            return


cdef bint prepare_task(Task* task, Index panel_count) noexcept nogil:
    """Lay out the scratch memory for `task.box`, and write its offset tables. Return False if memory is exhausted."""
    cdef const Convolution* convolution = task.convolution
    cdef const DirectJob* job = task.job
    cdef Index sizes[<int>BUFFER_COUNT]
    cdef Index row_bytes = round_up(task.box.pixel_count * convolution.itemsize, 64) | 64
    task.patch = plan_patch(convolution, &task.box, job.chunk_channels, job.layout)
    if job.is_planar:
        task.sums = make_dense_view(convolution, NULL, task.box.sizes, convolution.itemsize, row_bytes)
        task.phase_bytes = row_bytes * min(convolution.panel_width, convolution.target_channels)
    else:
        task.sums = make_dense_view(convolution, NULL, task.box.sizes, convolution.panel_bytes, convolution.itemsize)
        task.phase_bytes = task.box.pixel_count * convolution.panel_bytes
    sizes[<int>PATCH], sizes[<int>BIAS] = task.patch.nbytes, convolution.panel_bytes
    sizes[<int>PANEL] = job.chunk_channels * convolution.tap_count * convolution.panel_bytes
    sizes[<int>ACCUMULATOR] = panel_count * convolution.phase_count * task.phase_bytes
    sizes[<int>SEGMENTS] = AXIS_COUNT * job.max_segment_count * sizeof(Segment)
    sizes[<int>RUNS] = job.max_run_count * sizeof(Run)
    sizes[<int>ROWS] = sizeof(OffsetPair) * (
        convolution.panel_width if job.is_planar else convolution.phase_count * task.box.pixel_count)
    sizes[<int>TERMS] = (job.max_run_count // convolution.phase_count * job.chunk_channels * convolution.tap_count
                         * sizeof(OffsetPair))
    if not reserve_scratch(task.buffers, sizes, BUFFER_COUNT):
        return False
    task.patch.view.data = task.buffers[<int>PATCH]
    build_runs(task)
    return True


cdef void compute_block(const Task* task, Index group, Index begin, Index end, bint is_new_box) noexcept nogil:
    """Compute the target channels from `begin` to `end` of one box."""
    cdef const Convolution* convolution = task.convolution
    cdef Index chunk = task.job.chunk_channels, panel_width = convolution.panel_width
    cdef Index source_count = convolution.source_channels, first_channel = group * convolution.target_channels
    cdef Index start = 0, depth, channel, width, next_start, next_depth
    cdef PrefetchQueue upcoming
    while start < source_count:
        depth = min(chunk, source_count - start)
        next_start = (start + depth) % source_count
        next_depth = min(chunk, source_count - next_start)
        load_patch(convolution, &task.patch, &task.box, group * source_count + start, depth, start == 0 and is_new_box)
        channel, sums = begin, task.buffers[<int>ACCUMULATOR]
        while channel < end:
            width = min(panel_width, end - channel)
            pack_weights(convolution, task.buffers[<int>PANEL], get_weight_view(convolution, group, channel, start),
                         width, depth)
            clear_queue(&upcoming)
            if next_start == 0:
                queue_target(&upcoming, convolution, &task.box, first_channel + channel, width)
            if channel + width < end:
                queue_weights(&upcoming, convolution, get_weight_view(convolution, group, channel + width, start),
                              min(panel_width, end - channel - width), depth)
            elif next_start:
                queue_weights(&upcoming, convolution, get_weight_view(convolution, group, begin, next_start),
                              min(panel_width, end - begin), next_depth)
            if channel + width == end and (next_start or convolution.group_count == 1):
                queue_source(&upcoming, convolution, &task.box if next_start else &task.next_box,
                             group * source_count + next_start, next_depth)
            spread_queue(&upcoming, task.box.pixel_count * convolution.phase_count // (
                convolution.lane_count // 2 if task.job.is_planar else 1))
            if start == 0:
                load_bias(convolution, task.buffers[<int>BIAS], first_channel + channel, width)
            multiply_panel(task, sums, width, depth, start == 0, &upcoming)
            if next_start == 0:
                store_panel(task, sums, first_channel + channel, width)
                finish_panel(convolution, &task.box, group, begin, end, channel)
            if depth < source_count:
                sums += convolution.phase_count * task.phase_bytes
            channel += width
        start += depth


cdef void run_tasks(void* context, Index begin, Index end) noexcept nogil:
    cdef DirectJob* job = <DirectJob*>context
    cdef const Convolution* convolution = job.convolution
    cdef Index index, block, group, box_index, first_channel, end_channel, last_box_index = -1
    cdef bint has_chunks = job.chunk_channels < convolution.source_channels, is_new_box, can_keep_tables
    cdef Task task
    task.job, task.convolution = job, convolution
    for index in range(begin, end):
        block, box_index = index % job.block_count, index // job.block_count
        group, box_index = box_index % convolution.group_count, box_index // convolution.group_count
        is_new_box = box_index != last_box_index
        if is_new_box:
            box = get_box(convolution, box_index)
            can_keep_tables = last_box_index >= 0 and not job.skips_padding and memcmp(
                box.sizes, task.box.sizes, AXIS_COUNT * sizeof(Index)) == 0
            task.box, task.next_box, last_box_index = box, get_box(convolution, box_index + 1), box_index
            if not can_keep_tables and not prepare_task(
                    &task, ceil_div(job.panel_count, job.block_count) if has_chunks else 1):
                job.is_out_of_memory = True
                return
        first_channel, end_channel = get_block_channels(convolution, block, job.block_count)
        compute_block(&task, group, first_channel, end_channel, is_new_box)


cdef void fill_with_bias(void* context, Index begin, Index end) noexcept nogil:
    """Initialize images of the target, for the pixels that no tap reaches."""
    cdef const Convolution* convolution = <Convolution*>context
    cdef View out = convolution.target
    cdef Index[AXIS_COUNT + 1] sizes = [
        end - begin, convolution.axes[1].target_size, convolution.axes[2].target_size, convolution.axes[3].target_size,
        convolution.group_count * convolution.target_channels]
    out.data += begin * out.strides[0]
    if convolution.bias.data == NULL:
        memset(out.data, 0, sizes[0] * sizes[1] * sizes[2] * sizes[3] * sizes[4] * itemsizes[out.dtype_id])
        return
    cdef double panel[16]
    cdef View bias = convolution.bias  # its axes have a stride of 0
    cdef Index channel = 0, channel_count = sizes[<int>CHANNEL]
    bias.data, bias.dtype_id, bias.strides[<int>CHANNEL] = <char*>panel, convolution.dtype_id, convolution.itemsize
    while channel < channel_count:
        sizes[<int>CHANNEL] = min(convolution.panel_width, channel_count - channel)
        load_bias(convolution, bias.data, channel, sizes[<int>CHANNEL])
        copy_view(out, bias, sizes)
        channel += convolution.panel_width
        out.data += convolution.panel_width * out.strides[<int>CHANNEL]


cdef void plan_runs(DirectJob* job, Convolution* convolution) noexcept:
    """Skip the padding along each axis where that saves more than the shorter runs and their tables cost."""
    cdef Index d, segment_count, term_count = job.chunk_channels * convolution.tap_count // convolution.phase_count
    cdef Index border_rows = convolution.grid_size  # in the shortest run
    cdef bint has_long_sums = convolution.source_channels * convolution.tap_count >= 128
    cdef double max_fraction
    job.max_run_count, job.max_segment_count, job.skips_padding = convolution.phase_count, 1, False
    for d in range(AXIS_COUNT):
        axis = &convolution.axes[d]
        segment_count = min(axis.grid_size, 2 * ceil_div(axis.tap_count, axis.phase_period) + 1)
        max_fraction = 0.95 if has_long_sums else 0.6
        if axis.grid_size < 6 and border_rows < 3 * axis.grid_size:  # most runs would be too short to hide the latency
            max_fraction = 0.4
        axis.skips_padding = (not job.is_planar and axis.tap_count <= MAX_SKIPPING_TAPS
                              and job.max_run_count * segment_count * (term_count + 8) <= MAX_TABLE_TERMS
                              and get_valid_fraction(axis) < max_fraction)
        job.skips_padding |= axis.skips_padding
        segment_count = segment_count if axis.skips_padding else 1
        border_rows //= axis.grid_size if axis.skips_padding else 1
        job.max_run_count *= segment_count
        job.max_segment_count = max(job.max_segment_count, segment_count * axis.phase_count)


cdef Index choose_chunk_channels(const DirectJob* job) noexcept:
    cdef const Convolution* convolution = job.convolution
    cdef Index limit = CHUNK_TERMS * min(convolution.phase_count, 4) // convolution.tap_count
    if job.layout != CHANNELS_LAST:  # each channel occupies its own cache lines
        limit = min(limit, <Index>MAX_SEPARATE_CHANNELS)
    else:  # fewer channels would be copied one element at a time
        limit = max(limit, min(convolution.lane_count, MAX_CHUNK_TERMS // convolution.tap_count))
    return balance_blocks(convolution.source_channels, limit, convolution.lane_count)


cdef Index choose_box_pixels(const DirectJob* job) noexcept:
    cdef const Convolution* convolution = job.convolution
    cdef Index shrink_factor = ceil_div(convolution.phase_count, 4)
    if not job.is_planar:
        return max(BOX_PIXELS // shrink_factor, 24)
    cdef Index pixel_bytes = job.chunk_channels * convolution.axes[3].tap_count * convolution.itemsize
    cdef Index pixel_count = min(PLANAR_PATCH_BYTES // pixel_bytes, PLANAR_BOX_PIXELS // shrink_factor)
    return limit_to_one_plane(convolution, max(pixel_count, 8 * convolution.lane_count))


cdef int run_direct(Convolution* convolution) except -1:
    cdef DirectJob job
    cdef Index d, sums_bytes, min_block_count = 1
    job.convolution, job.is_out_of_memory = convolution, False
    job.is_planar = is_planar_faster(convolution)
    job.layout = PLANAR if job.is_planar else get_source_layout(convolution)
    job.chunk_channels = choose_chunk_channels(&job)
    job.panel_count = ceil_div(convolution.target_channels, convolution.panel_width)
    partition_grid(convolution, choose_box_pixels(&job), 1)
    plan_runs(&job, convolution)  # this fixes the terms of each sum, whatever the boxes become
    if job.chunk_channels < convolution.source_channels:
        sums_bytes = count_box_pixels(convolution) * convolution.phase_count * convolution.panel_bytes
        min_block_count = ceil_div(job.panel_count, max(ACCUMULATOR_BYTES // sums_bytes, 1))
    job.block_count = divide_among_threads(convolution, min_block_count, 0.1 + 0.5 / convolution.tap_count,
                                           WEIGHT_PIXELS * (4 if job.is_planar else 1))
    for d in range(AXIS_COUNT):
        if convolution.axes[d].phase_count < convolution.axes[d].target_step:
            parallel_for(fill_with_bias, convolution, convolution.axes[0].target_size,
                         convolution.target.strides[0] // 4 + 1)
            break
    parallel_for(run_tasks, &job, convolution.group_count * convolution.box_count * job.block_count,
                 (count_box_pixels(convolution) + 8) * (convolution.source_channels * convolution.tap_count + 8)
                 * ceil_div(convolution.target_channels, job.block_count) // 6 + 1)
    return check_scratch(job.is_out_of_memory)
