"""Compute 3x3 convolutions of stride 1 with Winograd's F(4x4, 3x3), which needs a quarter of the multiplications.

Each 4x4 tile of the target takes 36 independent products over the channels, one for each interpolation point. Weights
are transformed as they are needed, a panel at a time, and are never stored whole. In three dimensions, each tap along
the depth is one more two-dimensional convolution to add.

The transforms mix all the pixels of a tile, so a NaN, an infinity or the rounding error of a large value would reach
results that do not depend on it. The inverse transforms detect that, and those results are then summed directly.
"""

from libc.math cimport floorf
from libc.string cimport memset

from ctensor._dtype cimport FLOAT32, itemsizes
from ctensor._shape cimport ceil_div, round_up
from ctensor.cpu.convolution_geometry cimport (
    AXIS_COUNT, CHANNEL, DENSE_CHANNELS_LAST, Axis, Box, Patch, View, advance_indices, count_box_pixels,
    divide_among_threads, fill_offsets, get_block_channels, get_box, get_target_view, get_valid_fraction,
    get_weight_view, make_dense_view, partition_grid, plan_patch,
)
from ctensor.cpu.convolution_staging cimport (
    check_scratch, clear_queue, copy_view, finish_panel, load_bias, load_patch, pack_weights, queue_source,
    queue_target, queue_weights, reserve_scratch, spread_queue,
)
from ctensor.cpu.convolution_table cimport (
    PANEL_VECTORS, WINOGRAD_POINTS, WINOGRAD_TILE, IndirectGemm, OffsetPair, StridedCopy, WinogradTransform,
    convolution_table,
)
from ctensor.cpu.thread_pool cimport parallel_for

cdef enum:
    MAX_TILES = 56  # in a box
    CHUNK_CHANNELS = 64
    PACKED_CHANNELS = 16  # the source channels whose weights are packed and transformed together, in the L1 cache
    MAX_TRANSFORMED_NUMEL = 768 << 10  # for the source of a box
    MAX_SOURCE_CHANNELS = 2048
    WEIGHT_PIXELS = 96  # transforming weights takes as long as multiplying them by this many pixels
    SAMPLE_COUNT = 64

cdef enum:
    PATCH, PANEL, LEFT, RIGHT, PRODUCTS, ROWS, TERMS, BUFFER_COUNT

cdef struct Tiles:
    # The tiles of a box.
    Box box, padded_box  # the latter has whole tiles
    Index counts[AXIS_COUNT]
    Index count
    Patch patch
    View panel  # one panel of the target, for the pixels of `padded_box`

cdef struct Matrices:
    # One matrix for each interpolation point.
    char* data
    Index pitch, point_stride

cdef struct WinogradJob:
    const Convolution* convolution
    Index block_count
    bint is_out_of_memory

cdef double zeros[16]  # one row of a panel


cdef inline Matrices plan_matrices(Index row_count, Index pitch) noexcept nogil:
    return Matrices(NULL, pitch, round_up(row_count * pitch, 64) | 64)  # an odd number of lines avoids cache conflicts


cdef Convolution select_depth_tap(const Convolution* convolution, Index tap) noexcept nogil:
    """Return the two-dimensional convolution of one tap along the depth."""
    cdef Convolution selected = convolution[0]
    selected.tap_count, selected.axes[1].tap_count = 9, 1
    selected.axes[1].padding -= tap * selected.axes[1].dilation
    selected.weight.data += tap * selected.weight.strides[1]
    return selected


cdef void plan_tiles(Tiles* tiles, const Convolution* convolution, Index box_index, Index channel_count) noexcept nogil:
    cdef int d
    tiles.box = tiles.padded_box = get_box(convolution, box_index)
    tiles.count = 1
    for d in range(AXIS_COUNT):
        tiles.counts[d] = ceil_div(tiles.box.sizes[d], convolution.axes[d].box_unit)
        tiles.padded_box.sizes[d] = tiles.counts[d] * convolution.axes[d].box_unit
        tiles.count *= tiles.counts[d]
    tiles.padded_box.pixel_count = tiles.count * WINOGRAD_TILE * WINOGRAD_TILE
    tiles.patch = plan_patch(convolution, &tiles.padded_box, channel_count, DENSE_CHANNELS_LAST)
    tiles.panel = make_dense_view(convolution, NULL, tiles.padded_box.sizes, convolution.panel_bytes, sizeof(float))


cdef void fill_linear_offsets(OffsetPair* out, Index count, Index first_step, Index second_step) noexcept nogil:
    cdef Index i
    for i in range(count):
        out[i].first, out[i].second = i * first_step, i * second_step


cdef inline void read_matrices(WinogradTransform* transform, Matrices matrices) noexcept nogil:
    transform.data, transform.pitch, transform.step = matrices.data, 6 * matrices.point_stride, matrices.point_stride


cdef inline void write_matrices(WinogradTransform* transform, Matrices out) noexcept nogil:
    transform.out, transform.out_pitch, transform.out_step = out.data, 6 * out.point_stride, out.point_stride


cdef void describe_tiles(WinogradTransform* transform, OffsetPair* offsets, const Tiles* tiles, View pixels,
                         Matrices matrices, bint is_inverse) noexcept nogil:
    """Describe a transform from each tile of `pixels` to a row of `matrices`, or its inverse."""
    cdef Index[AXIS_COUNT] tile_strides, row_strides
    cdef Index d, stride = matrices.pitch
    for d in range(AXIS_COUNT - 1, -1, -1):
        tile_strides[d], row_strides[d] = pixels.strides[d] * (WINOGRAD_TILE if d >= 2 else 1), stride
        stride *= tiles.counts[d]
    transform.tiles, transform.tile_count = offsets, tiles.count
    if is_inverse:
        fill_offsets(offsets, OffsetPair(0, 0), tiles.counts, row_strides, tile_strides)
        read_matrices(transform, matrices)
        transform.out, transform.out_pitch, transform.out_step = pixels.data, pixels.strides[2], pixels.strides[3]
    else:
        fill_offsets(offsets, OffsetPair(0, 0), tiles.counts, tile_strides, row_strides)
        transform.data, transform.pitch, transform.step = pixels.data, pixels.strides[2], pixels.strides[3]
        write_matrices(transform, matrices)


cdef void transform_source(const Convolution* convolution, const Tiles* tiles, Matrices out, Index channel,
                           Index channel_count, bint is_first) noexcept nogil:
    cdef OffsetPair offsets[MAX_TILES]
    cdef WinogradTransform transform
    load_patch(convolution, &tiles.patch, &tiles.padded_box, channel, channel_count, is_first)
    describe_tiles(&transform, offsets, tiles, tiles.patch.view, out, False)
    transform.vector_count = ceil_div(channel_count, convolution.lane_count)
    convolution_table.transform_input(&transform)


cdef void transform_weights(const Convolution* convolution, Matrices out, View weight, Index target_count,
                            Index source_count) noexcept nogil:
    cdef float panel[PACKED_CHANNELS * 9 * PANEL_VECTORS * 16 + 16]
    cdef char* packed = <char*>round_up(<Index>panel, 64)
    cdef OffsetPair offsets[PACKED_CHANNELS]
    cdef WinogradTransform transform
    cdef Index step = convolution.panel_bytes
    fill_linear_offsets(offsets, PACKED_CHANNELS, 9 * step, out.pitch)
    transform.data, transform.tiles = packed, offsets
    transform.vector_count = ceil_div(target_count, convolution.lane_count)
    if convolution.axes[3].is_transposed:  # the taps are reversed
        transform.data, step = packed + 8 * step, -step
    transform.pitch, transform.step = 3 * step, step
    write_matrices(&transform, out)
    while source_count > 0:
        transform.tile_count = min(source_count, <Index>PACKED_CHANNELS)
        pack_weights(convolution, packed, weight, target_count, transform.tile_count)
        convolution_table.transform_weight(&transform)
        source_count -= PACKED_CHANNELS
        weight.data += PACKED_CHANNELS * weight.strides[0]
        transform.out += PACKED_CHANNELS * out.pitch


cdef void multiply_points(IndirectGemm* gemm, Matrices out, Matrices left, Matrices right,
                          bint is_first) noexcept nogil:
    cdef int point
    gemm.addend, gemm.has_row_addends = <char*>zeros if is_first else NULL, False
    for point in range(WINOGRAD_POINTS):
        gemm.out, gemm.left = out.data + point * out.point_stride, left.data + point * left.point_stride
        gemm.right = right.data + point * right.point_stride
        convolution_table.multiply[<int>FLOAT32](gemm)


cdef Index find_inaccurate_pixels(OffsetPair* rows, const Tiles* tiles, const int* masks) noexcept nogil:
    """Write the offsets in the patch and the panel of each pixel that `masks` flags. Return their count."""
    cdef Index[AXIS_COUNT] indices = [0, 0, 0, 0]
    cdef Index tile, pixel, d, index, count = 0
    cdef bint is_inside
    for tile in range(tiles.count):
        for pixel in range(WINOGRAD_TILE * WINOGRAD_TILE if masks[tile] else 0):
            if not masks[tile] >> pixel & 1:
                continue
            rows[count], is_inside = OffsetPair(0, 0), True
            for d in range(AXIS_COUNT):
                index = indices[d]
                if d >= 2:
                    index = index * WINOGRAD_TILE + (pixel // WINOGRAD_TILE if d == 2 else pixel % WINOGRAD_TILE)
                is_inside &= index < tiles.box.sizes[d]
                rows[count].first += index * tiles.patch.view.strides[d]
                rows[count].second += index * tiles.panel.strides[d]
            count += is_inside
        advance_indices(indices, tiles.counts)
    return count


cdef void recompute_pixels(const Convolution* whole, const Tiles* tiles, IndirectGemm* gemm, Index chunk, Index group,
                           Index channel, Index width) noexcept nogil:
    """Sum directly the pixels that are the rows of `gemm`. Its `right` and its `terms` are scratch memory."""
    cdef Index step = whole.panel_bytes, sign = -1 if whole.axes[3].is_transposed else 1
    cdef Index[AXIS_COUNT] sizes = [1, chunk, 3, 3], panel_steps = [0, 9 * step, sign * 3 * step, sign * step]
    cdef Index[AXIS_COUNT] patch_steps = [0, sizeof(float), tiles.patch.view.strides[2], tiles.patch.view.strides[3]]
    cdef Index i, start, depth, source_count = whole.source_channels, tap_chunks = ceil_div(source_count, chunk)
    fill_offsets(<OffsetPair*>gemm.terms, OffsetPair(0, 8 * step if sign < 0 else 0), sizes, patch_steps, panel_steps)
    for i in range(tap_chunks * whole.axes[1].tap_count):
        convolution, start = select_depth_tap(whole, i // tap_chunks), i % tap_chunks * chunk
        depth = min(chunk, source_count - start)
        if tap_chunks * whole.axes[1].tap_count > 1:  # otherwise the patch is still loaded
            load_patch(&convolution, &tiles.patch, &tiles.padded_box, group * source_count + start, depth, start == 0)
        weight = get_weight_view(&convolution, group, channel, start)
        pack_weights(&convolution, <char*>gemm.right, weight, width, depth)
        gemm.term_count = 9 * depth
        convolution_table.multiply[<int>FLOAT32](gemm)
        gemm.addend = NULL


cdef void store_products(const Convolution* convolution, Tiles* tiles, Matrices products, char** buffers, Index chunk,
                         Index group, Index channel, Index width) noexcept nogil:
    """Transform one panel of products, correct the inaccurate pixels, and write it to the target."""
    cdef Index target_channel = group * convolution.target_channels + channel
    cdef OffsetPair offsets[MAX_TILES]
    cdef int masks[MAX_TILES]
    cdef double bias[16]
    cdef WinogradTransform transform
    cdef PrefetchQueue upcoming
    cdef IndirectGemm gemm
    load_bias(convolution, <char*>bias, target_channel, width)
    describe_tiles(&transform, offsets, tiles, tiles.panel, products, True)
    gemm.vector_count = transform.vector_count = ceil_div(width, convolution.lane_count)
    transform.addend, transform.inaccurate_masks = <char*>bias, masks
    convolution_table.inverse_transform_output(&transform)
    gemm.row_count = find_inaccurate_pixels(<OffsetPair*>buffers[<int>ROWS], tiles, masks)
    if gemm.row_count:
        clear_queue(&upcoming)
        gemm.out, gemm.left, gemm.right = tiles.panel.data, tiles.patch.view.data, buffers[<int>RIGHT]
        gemm.rows, gemm.terms = <OffsetPair*>buffers[<int>ROWS], <OffsetPair*>buffers[<int>TERMS]
        gemm.addend, gemm.has_row_addends, gemm.upcoming = <char*>bias, False, &upcoming
        recompute_pixels(convolution, tiles, &gemm, chunk, group, channel, width)
    tiles.box.sizes[<int>CHANNEL] = width
    copy_view(get_target_view(convolution, &tiles.box, target_channel), tiles.panel, tiles.box.sizes)


cdef bint compute_block(const Convolution* whole, Index box_index, Index group, Index begin, Index end) noexcept nogil:
    """Compute the target channels from `begin` to `end` of one box. Return False if memory is exhausted."""
    cdef Convolution convolution = select_depth_tap(whole, 0)
    cdef Index source_count = whole.source_channels, tap_chunks = ceil_div(source_count, CHUNK_CHANNELS)
    cdef Index chunk = round_up(ceil_div(source_count, tap_chunks), whole.lane_count)
    cdef Index chunk_count = tap_chunks * whole.axes[1].tap_count  # by depth tap, then source channel
    cdef Index i, start, width, next_channel, channel = begin
    cdef Index sizes[<int>BUFFER_COUNT]
    cdef char* buffers[<int>BUFFER_COUNT]
    cdef OffsetPair rows[MAX_TILES]
    cdef OffsetPair terms[CHUNK_CHANNELS]
    cdef PrefetchQueue upcoming
    cdef IndirectGemm gemm
    cdef Tiles tiles
    plan_tiles(&tiles, &convolution, box_index, chunk)
    cdef Matrices left = plan_matrices(tiles.count, chunk * sizeof(float))
    cdef Matrices right = plan_matrices(chunk, whole.panel_bytes)
    cdef Matrices products = plan_matrices(tiles.count, whole.panel_bytes)
    cdef Index chunk_bytes = WINOGRAD_POINTS * left.point_stride
    sizes[:] = [tiles.patch.nbytes, tiles.padded_box.pixel_count * whole.panel_bytes, chunk_count * chunk_bytes,
                WINOGRAD_POINTS * right.point_stride, WINOGRAD_POINTS * products.point_stride,
                tiles.padded_box.pixel_count * sizeof(OffsetPair), 9 * chunk * sizeof(OffsetPair)]
    if not reserve_scratch(buffers, sizes, BUFFER_COUNT):
        return False
    tiles.patch.view.data, tiles.panel.data = buffers[<int>PATCH], buffers[<int>PANEL]
    right.data, products.data = buffers[<int>RIGHT], buffers[<int>PRODUCTS]
    for i in range(chunk_count):
        convolution, start = select_depth_tap(whole, i // tap_chunks), i % tap_chunks * chunk
        left.data = buffers[<int>LEFT] + i * chunk_bytes
        transform_source(&convolution, &tiles, left, group * source_count + start, min(chunk, source_count - start),
                         start == 0)
    fill_linear_offsets(rows, tiles.count, left.pitch, products.pitch)
    fill_linear_offsets(terms, chunk, sizeof(float), right.pitch)
    gemm.rows, gemm.row_count, gemm.terms, gemm.upcoming = rows, tiles.count, terms, &upcoming
    while channel < end:
        width = min(whole.panel_width, end - channel)
        gemm.vector_count = ceil_div(width, whole.lane_count)
        for i in range(chunk_count):
            convolution, start = select_depth_tap(whole, i // tap_chunks), i % tap_chunks * chunk
            left.data, gemm.term_count = buffers[<int>LEFT] + i * chunk_bytes, min(chunk, source_count - start)
            transform_weights(&convolution, right, get_weight_view(&convolution, group, channel, start), width,
                              gemm.term_count)
            clear_queue(&upcoming)
            if i + 1 == chunk_count:
                queue_target(&upcoming, whole, &tiles.box, group * whole.target_channels + channel, width)
            if channel + width == end and whole.box_count > 1 and whole.group_count == 1:
                next_box = get_box(whole, box_index + 1)
                queue_source(&upcoming, &convolution, &next_box, start, gemm.term_count)
            next_channel, start = channel + (i + 1 == chunk_count) * width, (i + 1) % tap_chunks * chunk
            if i + 1 < tap_chunks or i + 1 == chunk_count:  # the depth taps share cache lines
                queue_weights(&upcoming, whole, get_weight_view(whole, group, next_channel, start),
                              min(whole.panel_width, end - next_channel), min(chunk, source_count - start))
            spread_queue(&upcoming, WINOGRAD_POINTS * round_up(tiles.count, 8))
            multiply_points(&gemm, products, left, right, i == 0)
        store_products(whole, &tiles, products, buffers, chunk, group, channel, width)
        finish_panel(whole, &tiles.box, group, begin, end, channel)
        channel += width
    return True


cdef void run_tasks(void* context, Index begin, Index end) noexcept nogil:
    cdef WinogradJob* job = <WinogradJob*>context
    cdef const Convolution* convolution = job.convolution
    cdef Index index, part, first_channel, end_channel
    for index in range(begin, end):
        first_channel, end_channel = get_block_channels(convolution, index % job.block_count, job.block_count)
        part = index // job.block_count
        if not compute_block(convolution, part // convolution.group_count, part % convolution.group_count,
                             first_channel, end_channel):
            job.is_out_of_memory = True


cdef int run_winograd(Convolution* convolution) except -1:
    cdef Index term_count = convolution.tap_count * convolution.source_channels
    cdef Index tile_count = min(MAX_TRANSFORMED_NUMEL // (4 * term_count), <Index>MAX_TILES)
    partition_grid(convolution, tile_count * WINOGRAD_TILE * WINOGRAD_TILE, WINOGRAD_TILE)
    cdef WinogradJob job = WinogradJob(convolution, divide_among_threads(convolution, 1, 0.7, WEIGHT_PIXELS), False)
    parallel_for(run_tasks, &job, convolution.box_count * convolution.group_count * job.block_count,
                 (count_box_pixels(convolution) + WEIGHT_PIXELS) * term_count
                 * ceil_div(convolution.target_channels, job.block_count) // 18)
    return check_scratch(job.is_out_of_memory)


cdef void queue_next_operands(PrefetchQueue* queue, const Convolution* convolution, const WeightBlock* block,
                              Index box_index, Index channel) noexcept nogil:
    """Fill `queue` with what follows the panel at `channel` of a block: its store, the next panel or the next box."""
    cdef Index width = convolution.panel_width, next_channel = channel + width
    cdef bint is_last_box = box_index + 1 == block.box_end
    clear_queue(queue)
    if is_last_box:
        queue_weights(queue, convolution, get_weight_view(convolution, block.group, block.target_start + channel,
                                                          block.source_start),
                      min(width, block.target_count - channel), block.source_count)
    if next_channel >= block.target_count:
        if is_last_box:
            return
        box_index, next_channel = box_index + 1, 0
    cdef Box box = get_box(convolution, box_index)
    queue_target(queue, convolution, &box, block.first_target + next_channel,
                 min(width, block.target_count - next_channel))
    if next_channel == 0:
        queue_source(queue, convolution, &box, block.first_source, block.source_count)


cdef bint sum_depth_tap(const Convolution* whole, const WeightBlock* block, Index depth_tap,
                        uint64_t* inaccurate_channels) noexcept nogil:
    cdef Convolution selected = select_depth_tap(whole, depth_tap)
    cdef const Convolution* convolution = &selected
    cdef Index panel_bytes = convolution.panel_bytes
    cdef Index panel_count = ceil_div(block.target_count, convolution.panel_width)
    cdef Index i, index, panel, width, chunk = round_up(block.source_count, convolution.lane_count)
    cdef int masks[CHUNK_CHANNELS]
    cdef bint has_one_box = block.box_end - block.box_start == 1
    cdef Index sizes[<int>BUFFER_COUNT]
    cdef char* buffers[<int>BUFFER_COUNT]
    cdef OffsetPair[CHUNK_CHANNELS] rows, terms, offsets
    cdef WinogradTransform transform
    cdef PrefetchQueue upcoming
    cdef IndirectGemm gemm
    cdef Tiles tiles
    plan_tiles(&tiles, convolution, 0, chunk)  # the first box is the largest
    cdef Matrices left = plan_matrices(tiles.count, chunk * sizeof(float))
    cdef Matrices right = plan_matrices(tiles.count, panel_bytes)
    cdef Matrices products = plan_matrices(block.source_count, panel_bytes)
    cdef Index products_bytes = WINOGRAD_POINTS * products.point_stride
    sizes[:] = [tiles.patch.nbytes, tiles.padded_box.pixel_count * panel_bytes, WINOGRAD_POINTS * left.point_stride,
                WINOGRAD_POINTS * right.point_stride, (1 if has_one_box else panel_count) * products_bytes, 0, 0]
    if not reserve_scratch(buffers, sizes, BUFFER_COUNT):
        return False
    left.data, right.data = buffers[<int>LEFT], buffers[<int>RIGHT]
    fill_linear_offsets(rows, block.source_count, sizeof(float), products.pitch)
    fill_linear_offsets(terms, tiles.count, left.pitch, right.pitch)
    gemm.rows, gemm.row_count, gemm.terms, gemm.upcoming = rows, block.source_count, terms, &upcoming
    for index in range(block.box_start, block.box_end):
        plan_tiles(&tiles, convolution, index, chunk)
        tiles.patch.view.data, tiles.panel.data, gemm.term_count = buffers[<int>PATCH], buffers[<int>PANEL], tiles.count
        transform_source(convolution, &tiles, left, block.first_source, block.source_count, True)
        for panel in range(panel_count):
            sums = block.sums + panel * block.panel_stride
            products.data = buffers[<int>PRODUCTS] + (0 if has_one_box else panel * products_bytes)
            width = min(convolution.panel_width, block.target_count - panel * convolution.panel_width)
            tiles.box.sizes[<int>CHANNEL] = width
            gemm.vector_count = transform.vector_count = ceil_div(width, convolution.lane_count)
            if width % convolution.lane_count or tiles.box.pixel_count < tiles.padded_box.pixel_count:
                memset(tiles.panel.data, 0, tiles.padded_box.pixel_count * panel_bytes)
            target = get_target_view(convolution, &tiles.box, block.first_target + panel * convolution.panel_width)
            copy_view(tiles.panel, target, tiles.box.sizes)
            if index == block.box_start and depth_tap == 0:
                memset(sums, 0, panel_bytes)
            if block.sums_bias and depth_tap == 0:
                convolution_table.add_rows[<int>FLOAT32](
                    sums, tiles.panel.data, tiles.padded_box.pixel_count, panel_bytes,
                    gemm.vector_count * convolution_table.vector_bytes)
            describe_tiles(&transform, offsets, &tiles, tiles.panel, right, False)
            convolution_table.transform_output(&transform)
            queue_next_operands(&upcoming, convolution, block, index, panel * convolution.panel_width)
            spread_queue(&upcoming, WINOGRAD_POINTS * block.source_count)
            multiply_points(&gemm, products, left, right, index == block.box_start)
            if index + 1 < block.box_end:
                continue
            fill_linear_offsets(offsets, block.source_count, products.pitch, whole.tap_count * panel_bytes)
            transform.tile_count, transform.addend, transform.inaccurate_masks = block.source_count, <char*>zeros, masks
            read_matrices(&transform, products)
            transform.out = sums + (1 + 9 * depth_tap) * panel_bytes
            transform.out_pitch, transform.out_step = 3 * panel_bytes, panel_bytes
            convolution_table.inverse_transform_weight(&transform)
            for i in range(block.source_count):
                inaccurate_channels[panel] |= <uint64_t>(masks[i] != 0) << i
    return True


cdef bint sum_winograd_block(const Convolution* convolution, const WeightBlock* block,
                             uint64_t* inaccurate_channels) noexcept nogil:
    cdef Index depth_tap
    memset(inaccurate_channels, 0, ceil_div(block.target_count, convolution.panel_width) * sizeof(uint64_t))
    for depth_tap in range(convolution.axes[1].tap_count):
        if not sum_depth_tap(convolution, block, depth_tap, inaccurate_channels):
            return False
    return True


cdef bint has_short_fractions(View view, Index numel) noexcept:
    """Return whether evenly spaced samples of a dense array are all multiples of 1/256, as integers are."""
    cdef float samples[SAMPLE_COUNT]
    cdef StridedCopy copy
    cdef Index i, step = (numel // SAMPLE_COUNT - 1) | 1
    copy.out, copy.data = <char*>samples, view.data
    copy.sizes[:] = [SAMPLE_COUNT, 1, 1]
    copy.out_strides[:] = [sizeof(float), 0, 0]
    copy.strides[:] = [step * itemsizes[view.dtype_id], 0, 0]
    convolution_table.copy[<int>FLOAT32][view.dtype_id](&copy)
    for i in range(SAMPLE_COUNT):
        if samples[i] * 256 != floorf(samples[i] * 256):
            return False
    return True


cdef bint should_use_winograd(const Convolution* convolution, bint is_weight_grad) noexcept:
    """Return whether Winograd's method applies and is faster. Integers get the direct method, which is exact."""
    cdef Index source_count = convolution.source_channels, target_count = convolution.target_channels
    cdef Index d, tile_count = 1, source_pixel_count = 1
    cdef const Axis* axis
    cdef double product_count = 9 * convolution.grid_size
    if (convolution.dtype_id != FLOAT32 or source_count * convolution.axes[1].tap_count > MAX_SOURCE_CHANNELS
            or min(source_count, target_count) < max(convolution.lane_count, 8)):
        return False
    for d in range(AXIS_COUNT):
        axis = &convolution.axes[d]
        if axis.source_step * axis.target_step != 1 or (
                axis.tap_count != 3 or axis.dilation != 1 if d >= 2 else axis.tap_count > 3):
            return False
        tile_count *= ceil_div(axis.grid_size, WINOGRAD_TILE if d >= 2 else 1)
        source_pixel_count *= axis.source_size
        product_count *= get_valid_fraction(axis)
    # In multiplications for each pair of channels, with the transforms of the pixels and then those of the weights.
    if (WINOGRAD_POINTS * tile_count * (1.15 + 10.0 / source_count + 10.0 / target_count)
            + (300 if is_weight_grad else 150) > product_count):
        return False
    if is_weight_grad:
        return not (has_short_fractions(convolution.source, source_pixel_count * source_count)
                    and has_short_fractions(convolution.target, convolution.grid_size * target_count))
    return not has_short_fractions(convolution.weight,
                                   convolution.group_count * source_count * target_count * convolution.tap_count)
