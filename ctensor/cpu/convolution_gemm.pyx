"""Compute the convolutions that are a plain GEMM of operands in place.

A pointwise convolution is nothing more. A transposed convolution with too few target channels to fill a vector
multiplies each source pixel by the weights of every channel and tap, and then scatters the products to the target.
With very few pixels, packing the weights would cost more than using them, so the pixels are rearranged instead.
"""

from libc.string cimport memset

from ctensor._backend cimport TensorIterator
from ctensor._dtype cimport itemsizes
from ctensor._kernels.epilogue cimport Epilogue
from ctensor._shape cimport Index, ceil_div
from ctensor.cpu.allocator cimport allocate_block, free_block
from ctensor.cpu.convolution_geometry cimport (
    AXIS_COUNT, CHANNEL, Axis, Box, Patch, View, advance_indices, clip_range, get_weight_view, make_dense_view,
    make_pixel_matrix,
)
from ctensor.cpu.convolution_staging cimport add_view, check_scratch, copy_view, load_bias, load_patch, reserve_scratch
from ctensor.cpu.epilogue cimport apply_epilogue_to_block, apply_epilogue_to_result
from ctensor.cpu.gemm cimport GemmPlan, gemm, transpose_tile
from ctensor.cpu.matmul cimport multiply_batch
from ctensor.cpu.thread_pool cimport parallel_for
from ctensor.cpu.tiling cimport make_tile

cdef enum:
    MIN_GEMM_PIXELS = 128  # in an image that is channels first; fewer would leave too many lanes unused
    MAX_FEW_PIXELS = 12  # the GEMM reads its other operand once, in place
    MIN_STREAMED_WEIGHTS = 16 << 10
    PRODUCTS_BYTES = 192 << 10
    MAX_SLICE_BYTES = 2 << 20  # the products or the sums of one index along the split axis

cdef enum:
    SUMS, PRODUCTS, BIAS, BUFFER_COUNT

cdef struct ScatterJob:
    # Tasks divide the target along `split_axis`, the outermost spatial axis that is not trivial.
    const Convolution* convolution
    int split_axis
    Index slice_pixels, source_slices, part_count  # the source pixels at one index, and the indices of one part
    bint is_out_of_memory


cdef bint should_use_pointwise_gemm(const Convolution* convolution) noexcept:
    cdef Index pixel_count = convolution.axes[3].grid_size
    cdef bint is_channels_last = convolution.source.strides[<int>CHANNEL] <= convolution.source.strides[3]
    return convolution.is_pointwise and (pixel_count >= MIN_GEMM_PIXELS or pixel_count % convolution.panel_width == 0
                                         or (is_channels_last and convolution.axes[0].grid_size == 1))


cdef int multiply_matrices(const GemmPlan* plan, Index group_count, const Index* group_strides, Index image_count,
                           const Index* image_strides, const Epilogue* epilogue) except -1:
    """Repeat a product for each group and image. The strides are those of `out`, `left`, `right` and `addend`."""
    cdef char* matrices[4]
    cdef TensorIterator batch
    cdef int i
    matrices[:] = [plan.out.data, plan.left.data, plan.right.data, plan.addend.data]
    batch.ndim, batch.operand_count, batch.sizes[0], batch.sizes[1] = 2, 4, group_count, image_count
    for i in range(4):
        batch.operands[i].data, batch.operands[i].dtype_id = matrices[i], plan.out.dtype_id
        batch.operands[i].strides[0], batch.operands[i].strides[1] = group_strides[i], image_strides[i]
    return multiply_batch(plan, &batch, epilogue)


cdef int run_pointwise_gemm(const Convolution* convolution) except -1:
    cdef View source = convolution.source, target = convolution.target
    cdef View weight = convolution.weight, bias = convolution.bias
    cdef GemmPlan plan
    plan.m, plan.n, plan.k = convolution.target_channels, convolution.axes[3].grid_size, convolution.source_channels
    plan.out, plan.right, plan.addend = make_pixel_matrix(&target), make_pixel_matrix(&source), make_pixel_matrix(&bias)
    plan.left = make_tile(weight.data, weight.dtype_id, weight.strides[0], weight.strides[<int>CHANNEL])
    plan.alpha, plan.beta = 1, bias.data != NULL
    cdef Index[4] group_strides = [plan.m * plan.out.pitch, convolution.weight_group_stride, plan.k * plan.right.pitch,
                                   plan.m * plan.addend.pitch if bias.data else 0]
    cdef Index[4] image_strides = [target.strides[0], 0, source.strides[0], 0]
    return multiply_matrices(&plan, convolution.group_count, group_strides, convolution.axes[0].grid_size,
                             image_strides, convolution.epilogue.epilogue)


cdef ScatterJob plan_scatter(const Convolution* convolution) noexcept:
    cdef ScatterJob job = ScatterJob(convolution, 1, 1, 1, 1, False)
    cdef const Axis* axis = &convolution.axes[1]
    cdef int d
    while job.split_axis < AXIS_COUNT - 1 and axis.source_size == 1 and axis.target_size == 1:
        job.split_axis += 1
        axis += 1
    for d in range(job.split_axis + 1, AXIS_COUNT):
        job.slice_pixels *= convolution.axes[d].source_size
    # Neighboring parts both multiply the source pixels that reach across their boundary.
    cdef Index overlap = (axis.tap_count - 1) * axis.dilation // axis.target_step
    cdef Index min_pixels = max((1 << 16) // (convolution.source_channels * convolution.target_channels), 48)
    job.part_count = max(axis.source_size // max(6 * overlap, ceil_div(min_pixels, job.slice_pixels)), 1)
    job.source_slices = ceil_div(axis.source_size, job.part_count)
    job.part_count = ceil_div(axis.source_size, job.source_slices)
    return job


cdef bint should_use_scatter(const Convolution* convolution) noexcept:
    cdef Index channel_count = convolution.target_channels
    if (not convolution.axes[0].is_transposed or channel_count >= convolution.panel_width
            or convolution.source_channels < (16 if channel_count < convolution.lane_count else 64)):
        return False
    cdef ScatterJob job = plan_scatter(convolution)
    cdef Index d, slice_size = convolution.axes[job.split_axis].target_step
    for d in range(job.split_axis + 1, AXIS_COUNT):
        slice_size *= convolution.axes[d].target_size
    slice_size = max(slice_size, job.slice_pixels * convolution.tap_count)
    return slice_size * channel_count * convolution.itemsize <= MAX_SLICE_BYTES


cdef void scatter_products(const Convolution* convolution, View sums, const Index* target_starts,
                           const Index* target_sizes, View products, const Index* source_starts,
                           const Index* source_sizes) noexcept nogil:
    """Add the products of a range of source pixels to `sums`. Their channels and taps are in the weight's order."""
    cdef Index[AXIS_COUNT + 1] taps, tap_counts, sizes
    cdef Index d, start, begin, end
    cdef Index tap_scale = products.strides[<int>CHANNEL] // convolution.weight.strides[<int>CHANNEL]
    cdef const Axis* axis
    for d in range(AXIS_COUNT):
        taps[d], tap_counts[d] = 0, convolution.axes[d].tap_count
    sizes[0], sizes[<int>CHANNEL] = source_sizes[0], convolution.target_channels
    while True:
        out, terms = sums, products
        for d in range(1, AXIS_COUNT):
            axis = &convolution.axes[d]
            start = source_starts[d] * axis.target_step + taps[d] * axis.dilation - axis.padding - target_starts[d]
            begin, end = clip_range(start, axis.target_step, source_sizes[d], target_sizes[d])
            sizes[d] = end - begin
            out.data += (start + begin * axis.target_step) * sums.strides[d]
            out.strides[d] *= axis.target_step
            terms.data += begin * terms.strides[d] + taps[d] * convolution.weight.strides[d] * tap_scale
        add_view(out, terms, sizes)
        if not advance_indices(taps, tap_counts):
            return


cdef bint scatter_part(const ScatterJob* job, Index image, Index group, Index part) noexcept nogil:
    """Compute one part of the target. Return False if memory is exhausted."""
    cdef const Convolution* convolution = job.convolution
    cdef const Axis* axis = &convolution.axes[job.split_axis]
    cdef Index[AXIS_COUNT + 1] target_starts, target_sizes, source_starts, source_sizes
    cdef Index d, itemsize = convolution.itemsize, channel_count = convolution.target_channels
    cdef Index row_count = channel_count * convolution.tap_count, part_size = job.source_slices * axis.target_step
    cdef Index begin = min(max(part * part_size - axis.padding, 0), axis.target_size), end = axis.target_size
    cdef char* buffers[<int>BUFFER_COUNT]
    if part + 1 < job.part_count:
        end = min(max((part + 1) * part_size - axis.padding, 0), end)
    for d in range(1, AXIS_COUNT):
        target_starts[d] = source_starts[d] = 0
        target_sizes[d], source_sizes[d] = convolution.axes[d].target_size, convolution.axes[d].source_size
    target_sizes[0], source_sizes[0], target_sizes[<int>CHANNEL] = 1, 1, channel_count
    target_starts[job.split_axis], target_sizes[job.split_axis] = begin, end - begin
    cdef Index reach = (axis.tap_count - 1) * axis.dilation, source_start, source_end
    source_start, source_end = clip_range(reach - axis.padding - begin, axis.target_step, axis.source_size,
                                          end - begin + reach)
    cdef Index step = max(PRODUCTS_BYTES // (row_count * itemsize), 64) // job.slice_pixels + 1
    step = ceil_div(source_end - source_start, max(ceil_div(source_end - source_start, step), 1))
    cdef Index plane_bytes = target_sizes[1] * target_sizes[2] * target_sizes[3] * itemsize
    cdef Index row_bytes = ceil_div(step * job.slice_pixels * itemsize, 64) * 64 | 64
    cdef Index[<int>BUFFER_COUNT] sizes = [channel_count * plane_bytes, row_count * row_bytes, convolution.panel_bytes]
    if not reserve_scratch(buffers, sizes, BUFFER_COUNT):
        return False
    cdef View sums = make_dense_view(convolution, buffers[<int>SUMS], target_sizes, itemsize, plane_bytes)
    load_bias(convolution, buffers[<int>BIAS], group * channel_count, channel_count)
    copy_view(sums, make_dense_view(convolution, buffers[<int>BIAS], target_sizes, 0, itemsize), target_sizes)
    cdef View weight = get_weight_view(convolution, group, 0, 0), source = convolution.source, out = convolution.target
    cdef Index weight_itemsize = itemsizes[weight.dtype_id]
    source.data += image * source.strides[0] + group * convolution.source_channels * source.strides[<int>CHANNEL]
    while source_start < source_end:
        source_starts[job.split_axis], source_sizes[job.split_axis] = source_start, min(step, source_end - source_start)
        pixels = make_pixel_matrix(&source)
        pixels.data += source_start * source.strides[job.split_axis]
        gemm(make_tile(buffers[<int>PRODUCTS], convolution.dtype_id, itemsize, row_bytes),
             make_tile(weight.data, weight.dtype_id, weight.strides[0], weight_itemsize), pixels, row_count,
             source_sizes[job.split_axis] * job.slice_pixels, convolution.source_channels, 1, 0)
        products = make_dense_view(convolution, buffers[<int>PRODUCTS], source_sizes, itemsize,
                                   weight.strides[<int>CHANNEL] // weight_itemsize * row_bytes)
        scatter_products(convolution, sums, target_starts, target_sizes, products, source_starts, source_sizes)
        source_start += step
    out.data += (image * out.strides[0] + group * channel_count * out.strides[<int>CHANNEL]
                 + begin * out.strides[job.split_axis])
    copy_view(out, sums, target_sizes)
    apply_epilogue_to_block(&convolution.epilogue, out.data, AXIS_COUNT + 1, target_sizes, out.strides)
    return True


cdef void scatter_parts(void* context, Index begin, Index end) noexcept nogil:
    cdef ScatterJob* job = <ScatterJob*>context
    cdef Index index, group_count = job.convolution.group_count
    for index in range(begin, end):
        if not scatter_part(job, index // job.part_count // group_count, index // job.part_count % group_count,
                            index % job.part_count):
            job.is_out_of_memory = True


cdef int run_scatter(const Convolution* convolution) except -1:
    cdef ScatterJob job = plan_scatter(convolution)
    parallel_for(scatter_parts, &job, convolution.axes[0].grid_size * convolution.group_count * job.part_count,
                 job.source_slices * job.slice_pixels * convolution.tap_count * convolution.target_channels
                 * (convolution.source_channels // 4 + 3))
    return check_scratch(job.is_out_of_memory)


cdef bint has_few_pixels(const Convolution* convolution) noexcept:
    """Return whether the convolution's output has so few pixels that reading the weights takes most of the time."""
    cdef Index d, pixel_count = 1
    for d in range(AXIS_COUNT):
        pixel_count *= convolution.axes[d].source_size if convolution.axes[d].is_transposed else (
            convolution.axes[d].target_size)
    return pixel_count <= MAX_FEW_PIXELS and min(convolution.source_channels, convolution.target_channels) >= 4 and (
        convolution.source_channels * convolution.target_channels * convolution.tap_count >= MIN_STREAMED_WEIGHTS)


cdef int multiply_few_pixels(const Convolution* convolution, Index group, char* buffer, Index* output_sizes,
                             Index* target_sizes) except -1:
    """Compute one group through two matrices in `buffer`, which have a row for each pixel of the output.

    The columns of `outputs` are output channels. Those of `inputs` are input channels and taps, in the weight's order.
    """
    cdef bint is_transposed = convolution.axes[0].is_transposed
    cdef View weight = get_weight_view(convolution, group, 0, 0), bias = convolution.bias
    cdef View source = convolution.source, target = convolution.target
    cdef Index d, itemsize = convolution.itemsize, weight_itemsize = itemsizes[weight.dtype_id]
    cdef Index weight_pitch = weight.strides[0 if is_transposed else <int>CHANNEL], scale = itemsize // weight_itemsize
    cdef Index pixel_count = output_sizes[0] * output_sizes[1] * output_sizes[2] * output_sizes[3]
    cdef Index output_pitch = output_sizes[<int>CHANNEL] * itemsize, input_pitch = weight_pitch * scale
    cdef Index[AXIS_COUNT] zeros = [0, 0, 0, 0]
    cdef View outputs = make_dense_view(convolution, buffer, output_sizes, output_pitch, itemsize)
    cdef View inputs = make_dense_view(convolution, buffer + pixel_count * output_pitch, output_sizes, input_pitch,
                                       weight.strides[<int>CHANNEL if is_transposed else 0] * scale)
    cdef View sums = outputs
    cdef GemmPlan plan
    cdef Patch patch
    cdef Box box
    source.data += group * convolution.source_channels * source.strides[<int>CHANNEL]
    target.data += group * convolution.target_channels * target.strides[<int>CHANNEL]
    bias.data += group * convolution.target_channels * weight_itemsize if bias.data else 0
    plan.m, plan.n, plan.k = pixel_count, output_sizes[<int>CHANNEL], input_pitch // itemsize
    plan.out = make_tile(outputs.data, outputs.dtype_id, itemsize, output_pitch)
    plan.left = make_tile(inputs.data, inputs.dtype_id, itemsize, input_pitch)
    plan.right = make_tile(weight.data, weight.dtype_id, weight_pitch, weight_itemsize)
    plan.addend = make_tile(bias.data, bias.dtype_id, weight_itemsize, 0)
    plan.alpha, plan.beta = 1, bias.data != NULL and not is_transposed
    if is_transposed:
        plan.n, plan.k, plan.out, plan.left = plan.k, plan.n, plan.left, plan.out
        plan.right = transpose_tile(plan.right)
        copy_view(outputs, source, output_sizes)
    else:
        patch.view, patch.nbytes = inputs, pixel_count * input_pitch
        for d in range(AXIS_COUNT):
            box.starts[d], box.sizes[d] = 0, output_sizes[d]
            patch.lengths[d], patch.copy_strides[d] = output_sizes[d], weight.strides[d] * scale
        load_patch(convolution, &patch, &box, group * convolution.source_channels, convolution.source_channels, True)
    multiply_matrices(&plan, 1, zeros, 1, zeros, NULL)
    if is_transposed:
        sums = make_dense_view(convolution, inputs.data + pixel_count * input_pitch, target_sizes,
                               convolution.target_channels * itemsize, itemsize)
        if bias.data:
            copy_view(sums, bias, target_sizes)
        else:
            memset(sums.data, 0, target_sizes[0] * sums.strides[0])
        scatter_products(convolution, sums, zeros, target_sizes, inputs, zeros, output_sizes)
    copy_view(target, sums, target_sizes)
    return 0


cdef int run_few_pixels(const Convolution* convolution) except -1:
    cdef Index[AXIS_COUNT + 1] source_sizes, target_sizes
    cdef Index d, group, source_numel = convolution.source_channels, target_numel = convolution.target_channels
    source_sizes[<int>CHANNEL], target_sizes[<int>CHANNEL] = source_numel, target_numel
    for d in range(AXIS_COUNT):
        source_sizes[d], target_sizes[d] = convolution.axes[d].source_size, convolution.axes[d].target_size
        source_numel *= source_sizes[d]
        target_numel *= target_sizes[d]
    cdef bint is_transposed = convolution.axes[0].is_transposed
    cdef Index input_channels = convolution.target_channels if is_transposed else convolution.source_channels
    cdef Index nbytes = convolution.itemsize * (
        target_numel + is_transposed * source_numel + MAX_FEW_PIXELS * input_channels * convolution.tap_count)
    cdef char* buffer = allocate_block(nbytes)
    try:
        for group in range(convolution.group_count):
            multiply_few_pixels(convolution, group, buffer, &source_sizes[0] if is_transposed else &target_sizes[0],
                                target_sizes)
    finally:
        free_block(buffer, nbytes)
    apply_epilogue_to_result(convolution.epilogue.epilogue, target_numel * convolution.group_count)
    return 0
