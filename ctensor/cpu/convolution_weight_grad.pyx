"""Compute the gradients of a convolution's weight and bias.

A task sums a block of the weight over a range of boxes, as an indirect GEMM whose rows are source channels and taps,
and whose terms are pixels. If there are few blocks, the boxes are split into ranges, whose sums are added afterward.
The splits depend only on the shape, so the result has the same bits for any thread count.
"""

from libc.stdint cimport uint64_t
from libc.string cimport memset

from ctensor._dtype cimport FLOAT64
from ctensor._shape cimport Index, ceil_div, round_up
from ctensor.cpu.allocator cimport allocate_block, free_block
from ctensor.cpu.convolution_geometry cimport (
    AXIS_COUNT, CHANNEL, PLANAR, Axis, Box, Patch, PatchLayout, View, advance_indices, balance_blocks, clip_range,
    fill_offsets, get_box, get_shift, get_source_layout, get_tap_offset, get_target_view, get_valid_fraction,
    get_weight_view, is_planar_faster, limit_to_one_plane, make_dense_view, make_pixel_matrix, partition_grid,
    plan_patch, set_weight_sizes,
)
from ctensor.cpu.convolution_staging cimport check_scratch, copy_view, load_patch, reserve_scratch, spread_queue
from ctensor.cpu.convolution_table cimport WINOGRAD_TILE, IndirectGemm, OffsetPair, PrefetchQueue, convolution_table
from ctensor.cpu.gemm cimport gemm, transpose_tile
from ctensor.cpu.kernel_table cimport Tile
from ctensor.cpu.thread_pool cimport parallel_for
from ctensor.cpu.tiling cimport get_thread_local, make_tile
from ctensor.cpu.winograd cimport WeightBlock, queue_next_operands, should_use_winograd, sum_winograd_block

from ctensor.cpu.thread_pool import get_num_threads

cdef enum:
    BOX_PIXELS = 200
    GEMM_BOX_PIXELS = 1024
    WINOGRAD_BOX_PIXELS = 36 * WINOGRAD_TILE * WINOGRAD_TILE
    BLOCK_ROWS = 576  # source channels times taps
    MAX_BLOCK_SOURCE_CHANNELS = 128
    BLOCK_TARGET_BYTES = 512  # target channels times the element size
    MAX_BLOCK_PANELS = 16  # the narrowest panel has 32 bytes
    POINTWISE_ROW_BYTES = 1024
    SUMS_BYTES = 320 << 10
    MIN_POINTWISE_TASKS = 8
    MAX_SPLIT_TASKS = 32  # with fewer blocks than this, the boxes are split
    MIN_SPLIT_PIXELS = 512
    MAX_SKIPPING_TAPS = 64
    ADDITION_BYTES = 1024  # the part of the sums that one item adds across splits

cdef enum:
    PATCH, PANEL, ROWS, TERMS, BUFFER_COUNT

cdef struct ThreadSums:
    char bytes[SUMS_BYTES]

cdef enum Method:
    INDIRECT  # with a SIMD lane for each target channel
    WINOGRAD  # with INDIRECT for inaccurate sums
    # These call the plain GEMM. Their sums are one panel, which has the bias and then a row for each target channel.
    PLANAR_GEMM  # for each tap, inner products along the pixels of a planar patch; for few target channels
    POINTWISE_GEMM  # reads the operands in place

cdef struct WeightJob:
    const Convolution* convolution
    Method method
    bint skips_padding, is_out_of_memory
    Index source_channels, target_channels  # of a block
    Index source_block_count, target_block_count, block_count, split_count
    Index panel_width, panel_stride, bias_bytes, block_bytes
    char* partial_sums  # by split and block; NULL if each task stores its own block

cdef float FLOAT32_ONE = 1
cdef double FLOAT64_ONE = 1


cdef WeightBlock get_block(const WeightJob* job, Index index) noexcept nogil:
    cdef const Convolution* convolution = job.convolution
    cdef WeightBlock block
    cdef Index split = index // job.block_count
    if job.partial_sums:
        block.sums = job.partial_sums + index * job.block_bytes
    else:
        block.sums = get_thread_local[ThreadSums]().bytes
    block.source_start = index % job.source_block_count * job.source_channels
    index //= job.source_block_count
    block.target_start = index % job.target_block_count * job.target_channels
    block.group = index // job.target_block_count % convolution.group_count
    block.source_count = min(job.source_channels, convolution.source_channels - block.source_start)
    block.target_count = min(job.target_channels, convolution.target_channels - block.target_start)
    block.first_source = block.group * convolution.source_channels + block.source_start
    block.first_target = block.group * convolution.target_channels + block.target_start
    block.box_start = split * convolution.box_count // job.split_count
    block.box_end = (split + 1) * convolution.box_count // job.split_count
    block.panel_stride, block.sums_bias = job.panel_stride, convolution.bias.data and block.source_start == 0
    return block


cdef View get_sums_view(const WeightJob* job, char* panel, Index source_count) noexcept nogil:
    """Return the weight's part of a panel of sums, which follows the bias."""
    cdef const Convolution* convolution = job.convolution
    cdef Index sizes[AXIS_COUNT + 1]
    cdef Index row_bytes = source_count * convolution.itemsize
    set_weight_sizes(sizes, convolution, 0, source_count)
    panel += job.bias_bytes
    if job.method < PLANAR_GEMM:
        return make_dense_view(convolution, panel, sizes, convolution.panel_bytes, convolution.itemsize)
    cdef View view = make_dense_view(convolution, panel, sizes, row_bytes, row_bytes * convolution.tap_count)
    view.strides[0] = convolution.itemsize
    return view


cdef void add_product(const WeightJob* job, const WeightBlock* block, Tile target, Tile source, Index pixel_count,
                      Index tap, bint is_first) noexcept nogil:
    """Add `target` @ `source` to the sums of one tap. With the first tap, add the rows of `target` to the bias."""
    cdef const Convolution* convolution = job.convolution
    cdef View sums = get_sums_view(job, block.sums, block.source_count)
    cdef int dtype_id = convolution.dtype_id
    cdef Tile ones = make_tile(<char*>&FLOAT64_ONE if dtype_id == FLOAT64 else <char*>&FLOAT32_ONE, dtype_id, 0, 0)
    gemm(make_tile(sums.data + tap * sums.strides[3], dtype_id, convolution.itemsize, sums.strides[<int>CHANNEL]),
         target, source, block.target_count, block.source_count, pixel_count, 1, not is_first)
    if block.sums_bias and tap == 0:
        gemm(make_tile(block.sums, dtype_id, convolution.itemsize, 0), ones, transpose_tile(target), 1,
             block.target_count, pixel_count, 1, not is_first)


cdef void add_pointwise_box(const WeightJob* job, const WeightBlock* block, const Box* box,
                            bint is_first) noexcept nogil:
    cdef View source = job.convolution.source, target = get_target_view(job.convolution, box, block.first_target)
    cdef Index image
    source.data += (box.starts[0] * source.strides[0] + box.starts[3] * source.strides[3]
                    + block.first_source * source.strides[<int>CHANNEL])
    for image in range(box.sizes[0]):
        add_product(job, block, make_pixel_matrix(&target), transpose_tile(make_pixel_matrix(&source)), box.sizes[3], 0,
                    is_first and image == 0)
        source.data += source.strides[0]
        target.data += target.strides[0]


cdef void add_planar_box(const WeightJob* job, const WeightBlock* block, const Box* box, const Patch* patch,
                         char* buffer, bint is_first) noexcept nogil:
    cdef const Convolution* convolution = job.convolution
    cdef Index d, tap, itemsize = convolution.itemsize, row_bytes = round_up(box.pixel_count * itemsize, 64) | 64
    cdef Index[AXIS_COUNT] taps, tap_counts
    copy_view(make_dense_view(convolution, buffer, box.sizes, itemsize, row_bytes),
              get_target_view(convolution, box, block.first_target), box.sizes)
    for d in range(AXIS_COUNT):
        taps[d], tap_counts[d] = 0, convolution.axes[d].tap_count
    for tap in range(convolution.tap_count):
        source = make_tile(patch.view.data, convolution.dtype_id, patch.view.strides[<int>CHANNEL], itemsize)
        for d in range(1, AXIS_COUNT):
            source.data += get_tap_offset(convolution, patch, d, taps[d])
        add_product(job, block, make_tile(buffer, convolution.dtype_id, itemsize, row_bytes), source, box.pixel_count,
                    tap, is_first)
        advance_indices(taps, tap_counts)


cdef Index build_runs(const WeightJob* job, const WeightBlock* block, const Box* box, const Patch* patch,
                      const View* panel, char** buffers, Index* term_counts) noexcept nogil:
    """Write the offset tables for one run of all the taps, or for a run for each tap. Return the number of runs."""
    cdef const Axis* axis
    cdef const Convolution* convolution = job.convolution
    cdef View sums = get_sums_view(job, NULL, block.source_count)
    cdef Index[AXIS_COUNT] taps, run_counts, row_sizes, tap_strides, sizes
    cdef Index d, begin, end, run_count = 0
    cdef OffsetPair* rows = <OffsetPair*>buffers[<int>ROWS]
    cdef OffsetPair* terms = <OffsetPair*>buffers[<int>TERMS]
    cdef OffsetPair row, term
    for d in range(AXIS_COUNT):
        taps[d], run_counts[d] = 0, convolution.axes[d].tap_count if job.skips_padding else 1
        row_sizes[d] = convolution.axes[d].tap_count // run_counts[d]
        tap_strides[d] = get_tap_offset(convolution, patch, d, 1)
    row_sizes[0], tap_strides[0] = block.source_count, patch.view.strides[<int>CHANNEL]
    if tap_strides[0] == convolution.itemsize and not job.skips_padding:  # the rows of a tile should share cache lines
        row_sizes[0], row_sizes[3] = row_sizes[3], row_sizes[0]
        tap_strides[0], tap_strides[3] = tap_strides[3], tap_strides[0]
        sums.strides[0], sums.strides[3] = sums.strides[3], sums.strides[0]
    while True:
        row, term = OffsetPair(0, convolution.panel_bytes), OffsetPair(0, 0)
        for d in range(AXIS_COUNT):
            axis = &convolution.axes[d]
            begin, end = 0, box.sizes[d]
            if job.skips_padding:
                begin, end = clip_range(box.starts[d] * axis.source_step + get_shift(axis, taps[d]), axis.source_step,
                                        box.sizes[d], axis.source_size)
            sizes[d] = end - begin
            row.first += taps[d] * tap_strides[d]
            row.second += taps[d] * sums.strides[d]
            term.first += begin * patch.pixel_strides[d]
            term.second += begin * panel.strides[d]
        rows += fill_offsets(rows, row, row_sizes, tap_strides, sums.strides)
        term_counts[run_count] = fill_offsets(terms, term, sizes, patch.pixel_strides, panel.strides)
        terms += term_counts[run_count]
        run_count += 1
        if not advance_indices(taps, run_counts):
            return run_count


cdef void add_box(const WeightJob* job, const WeightBlock* block, Box* box, const Patch* patch, char** buffers,
                  Index box_index) noexcept nogil:
    cdef const Convolution* convolution = job.convolution
    cdef bint is_first = box_index == block.box_start
    cdef View panel = make_dense_view(convolution, buffers[<int>PANEL], box.sizes, convolution.panel_bytes,
                                      convolution.itemsize)
    cdef Index term_counts[MAX_SKIPPING_TAPS]
    cdef Index run, width, channel = 0, run_count = build_runs(job, block, box, patch, &panel, buffers, term_counts)
    cdef double zeros[16]
    cdef PrefetchQueue upcoming
    cdef IndirectGemm product
    memset(zeros, 0, sizeof(zeros))
    product.out, product.left, product.right, product.upcoming = block.sums, patch.view.data, panel.data, &upcoming
    product.addend, product.has_row_addends = <char*>zeros if is_first else NULL, False
    product.row_count = block.source_count * convolution.tap_count // run_count
    while channel < block.target_count:
        box.sizes[<int>CHANNEL] = width = min(convolution.panel_width, block.target_count - channel)
        if width % convolution.lane_count:
            memset(panel.data, 0, box.pixel_count * convolution.panel_bytes)
        copy_view(panel, get_target_view(convolution, box, block.first_target + channel), box.sizes)
        product.vector_count = ceil_div(width, convolution.lane_count)
        if is_first and block.sums_bias:
            memset(product.out, 0, convolution.panel_bytes)
        if block.sums_bias:
            convolution_table.add_rows[convolution.dtype_id](
                product.out, panel.data, box.pixel_count, convolution.panel_bytes,
                product.vector_count * convolution_table.vector_bytes)
        queue_next_operands(&upcoming, convolution, block, box_index, channel)
        spread_queue(&upcoming, product.row_count * run_count)
        product.rows, product.terms = <OffsetPair*>buffers[<int>ROWS], <OffsetPair*>buffers[<int>TERMS]
        for run in range(run_count):
            product.term_count = term_counts[run]
            convolution_table.multiply[convolution.dtype_id](&product)
            product.rows += product.row_count
            product.terms += product.term_count
        product.out += block.panel_stride
        channel += width


cdef bint sum_block(const WeightJob* job, const WeightBlock* block) noexcept nogil:
    """Write `block.sums`. Return False if memory is exhausted."""
    cdef const Convolution* convolution = job.convolution
    cdef char* buffers[<int>BUFFER_COUNT]
    cdef Index sizes[<int>BUFFER_COUNT]
    cdef Index index
    cdef PatchLayout layout = PLANAR if job.method == PLANAR_GEMM else get_source_layout(convolution)
    for index in range(block.box_start, block.box_end):
        box = get_box(convolution, index)
        if job.method == POINTWISE_GEMM:
            add_pointwise_box(job, block, &box, index == block.box_start)
            continue
        patch = plan_patch(convolution, &box, block.source_count, layout)
        sizes[<int>PATCH], sizes[<int>PANEL] = patch.nbytes, (box.pixel_count + 32) * convolution.panel_bytes
        sizes[<int>ROWS] = block.source_count * convolution.tap_count * sizeof(OffsetPair)
        sizes[<int>TERMS] = box.pixel_count * (convolution.tap_count if job.skips_padding else 1) * sizeof(OffsetPair)
        if not reserve_scratch(buffers, sizes, BUFFER_COUNT):
            return False
        patch.view.data, box.sizes[<int>CHANNEL] = buffers[<int>PATCH], block.target_count
        load_patch(convolution, &patch, &box, block.first_source, block.source_count, not job.skips_padding)
        if job.method == PLANAR_GEMM:
            add_planar_box(job, block, &box, &patch, buffers[<int>PANEL], index == block.box_start)
        else:
            add_box(job, block, &box, &patch, buffers, index)
    return True


cdef void store_block(const WeightJob* job, const WeightBlock* block) noexcept nogil:
    cdef const Convolution* convolution = job.convolution
    cdef Index[AXIS_COUNT + 1] sizes, bias_sizes = [1, 1, 1, 1, 0]
    cdef Index channel = block.target_start, end = block.target_start + block.target_count
    cdef char* panel = block.sums
    while channel < end:
        bias_sizes[<int>CHANNEL] = min(job.panel_width, end - channel)
        set_weight_sizes(sizes, convolution, bias_sizes[<int>CHANNEL], block.source_count)
        copy_view(get_weight_view(convolution, block.group, channel, block.source_start),
                  get_sums_view(job, panel, block.source_count), sizes)
        if block.sums_bias:
            bias = convolution.bias
            bias.data += (block.group * convolution.target_channels + channel) * bias.strides[<int>CHANNEL]
            copy_view(bias, make_dense_view(convolution, panel, bias_sizes, 0, convolution.itemsize), bias_sizes)
        channel += job.panel_width
        panel += block.panel_stride


cdef bint sum_block_with_winograd(const WeightJob* job, const WeightBlock* block) noexcept nogil:
    """Do what `sum_block` does, and call it only for the source channels of each panel that are inaccurate."""
    cdef uint64_t inaccurate_channels[MAX_BLOCK_PANELS]
    cdef WeightBlock part = block[0]
    cdef Index panel, begin, end
    if not sum_winograd_block(job.convolution, block, inaccurate_channels):
        return False
    part.sums_bias = False
    for panel in range(ceil_div(block.target_count, job.panel_width)):
        part.first_target = block.first_target + panel * job.panel_width
        part.target_count, begin = min(job.panel_width, block.target_count - panel * job.panel_width), 0
        for end in range(block.source_count + 1):
            if end < block.source_count and inaccurate_channels[panel] >> end & 1:
                continue
            part.first_source, part.source_count = block.first_source + begin, end - begin
            part.sums = (block.sums + panel * block.panel_stride
                         + begin * job.convolution.tap_count * job.convolution.panel_bytes)
            if end > begin and not sum_block(job, &part):
                return False
            begin = end + 1
    return True


cdef void sum_blocks(void* context, Index begin, Index end) noexcept nogil:
    cdef WeightJob* job = <WeightJob*>context
    cdef Index index
    for index in range(begin, end):
        block = get_block(job, index)
        if not (sum_block_with_winograd(job, &block) if job.method == WINOGRAD else sum_block(job, &block)):
            job.is_out_of_memory = True
        elif job.split_count == 1:
            store_block(job, &block)


cdef void add_splits(void* context, Index begin, Index end) noexcept nogil:
    cdef const WeightJob* job = <WeightJob*>context
    cdef Index index, offset, pitch = job.block_count * job.block_bytes
    for index in range(begin, end):
        offset = index * ADDITION_BYTES
        convolution_table.add_rows[job.convolution.dtype_id](
            job.partial_sums + offset, job.partial_sums + offset + pitch, job.split_count - 1, pitch,
            min(<Index>ADDITION_BYTES, pitch - offset))


cdef void store_blocks(void* context, Index begin, Index end) noexcept nogil:
    cdef Index index
    for index in range(begin, end):
        block = get_block(<WeightJob*>context, index)
        store_block(<WeightJob*>context, &block)


cdef Method choose_method(const Convolution* convolution) noexcept:
    if should_use_winograd(convolution, True):
        return WINOGRAD
    if convolution.is_pointwise and (convolution.axes[3].grid_size >= 16 or convolution.axes[0].grid_size == 1):
        return POINTWISE_GEMM
    if 2 * convolution.target_channels <= convolution.lane_count and is_planar_faster(convolution):
        return PLANAR_GEMM
    return INDIRECT


cdef void plan_blocks(WeightJob* job, Index target_limit) noexcept:
    cdef const Convolution* convolution = job.convolution
    cdef Index source_limit = min(BLOCK_ROWS // convolution.tap_count, <Index>MAX_BLOCK_SOURCE_CHANNELS)
    if job.method == POINTWISE_GEMM:
        source_limit = POINTWISE_ROW_BYTES // convolution.itemsize
    elif job.method == WINOGRAD:
        source_limit = max(source_limit, 32)
    if job.method == PLANAR_GEMM:
        job.source_channels = balance_blocks(convolution.source_channels, source_limit // 4, 4)
    else:
        job.source_channels = balance_blocks(convolution.source_channels, source_limit, convolution.lane_count)
    job.target_channels = balance_blocks(convolution.target_channels, target_limit, 1)
    job.panel_width = job.target_channels if job.method >= PLANAR_GEMM else convolution.panel_width
    job.target_channels = ceil_div(job.target_channels, job.panel_width) * job.panel_width
    job.source_block_count = ceil_div(convolution.source_channels, job.source_channels)
    job.target_block_count = ceil_div(convolution.target_channels, job.target_channels)
    job.block_count = convolution.group_count * job.source_block_count * job.target_block_count
    job.bias_bytes = round_up(job.panel_width * convolution.itemsize, convolution.panel_bytes)
    job.panel_stride = job.bias_bytes + round_up(
        job.source_channels * convolution.tap_count * job.panel_width * convolution.itemsize, convolution.panel_bytes)
    job.block_bytes = job.target_channels // job.panel_width * job.panel_stride


cdef int plan_job(WeightJob* job, Convolution* convolution) except -1:
    cdef Index d, target_limit = BLOCK_TARGET_BYTES // convolution.itemsize, min_task_count = 2 * get_num_threads() - 1
    cdef double valid_fraction = 1
    if job.method == INDIRECT:
        partition_grid(convolution, BOX_PIXELS, 1)
    elif job.method == WINOGRAD:
        partition_grid(convolution, WINOGRAD_BOX_PIXELS, WINOGRAD_TILE)
        target_limit //= 1 + (convolution.box_count > 1)  # the sums are four times as large, and kept between boxes
    elif job.method == PLANAR_GEMM:
        partition_grid(convolution, limit_to_one_plane(convolution, GEMM_BOX_PIXELS), 1)
    else:  # the GEMM's order of summation depends on the sizes of a block
        partition_grid(convolution, GEMM_BOX_PIXELS, 1)
        target_limit, min_task_count = 2 * target_limit, MIN_POINTWISE_TASKS
    plan_blocks(job, target_limit)
    job.split_count = max(min(MAX_SPLIT_TASKS // job.block_count, convolution.grid_size // MIN_SPLIT_PIXELS,
                              convolution.box_count), 1)
    while job.split_count * job.block_count < min_task_count and target_limit > (
            64 if job.method >= PLANAR_GEMM else convolution.panel_width):
        target_limit //= 2
        plan_blocks(job, target_limit)
    if job.method < PLANAR_GEMM and convolution.tap_count <= MAX_SKIPPING_TAPS and job.source_channels >= 16:
        for d in range(1, AXIS_COUNT):
            valid_fraction *= get_valid_fraction(&convolution.axes[d])
    job.skips_padding = valid_fraction < 0.93
    return 0


cdef int run_weight_grad(Convolution* convolution) except -1:
    cdef WeightJob job
    memset(&job, 0, sizeof(job))
    job.convolution, job.method = convolution, choose_method(convolution)
    plan_job(&job, convolution)
    cdef Index split_bytes = job.block_count * job.block_bytes
    if job.split_count > 1 or job.block_bytes > SUMS_BYTES:
        job.partial_sums = allocate_block(job.split_count * split_bytes)
    parallel_for(sum_blocks, &job, job.split_count * job.block_count,
                 (convolution.grid_size // job.split_count + 8) * (job.block_bytes // 16))
    if job.split_count > 1 and not job.is_out_of_memory:
        parallel_for(add_splits, &job, ceil_div(split_bytes, ADDITION_BYTES), job.split_count * ADDITION_BYTES // 4)
        parallel_for(store_blocks, &job, job.block_count, job.block_bytes // 2)
    if job.partial_sums:
        free_block(job.partial_sums, job.split_count * split_bytes)
    return check_scratch(job.is_out_of_memory)
