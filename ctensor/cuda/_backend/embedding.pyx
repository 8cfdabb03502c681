"""Launch the reduction of embedding bags, and the gradient of embeddings, which sorts the indices."""

from ctensor._backend cimport Backend, OperandInfo, register_kernel
from ctensor._dtype cimport itemsizes
from ctensor._kernels.embedding cimport BAG_MAX, BAG_MEAN, EmbeddingBagParams, EmbeddingParams
from ctensor._shape cimport Index, ceil_div
from ctensor._thread_state cimport DEVICE_CUDA
from ctensor.cuda._backend.backend cimport get_context
from ctensor.cuda._backend.sort cimport sort_bounded_indices
from ctensor.cuda._driver.allocator cimport DeviceBlock, allocate_device_block
from ctensor.cuda._driver.deferred_errors cimport ErrorReporter, make_error_reporter
from ctensor.cuda._driver.driver cimport Context
from ctensor.cuda._jit.launcher cimport WARP_SIZE, DeviceKernel, make_loop_config

from ctensor.cuda._jit.codegen import KernelTemplate

cdef extern from "embedding.cu":
    Index choose_tile_length(Index count)

    cdef struct EmbeddingGradientArgs:
        void* grad_weight
        const void* grad
        void* tile_sums
        const Index* sorted_indices
        const Index* order
        const Index* bag_ids
        const void* scales
        Index index_count, row_count, row_length, padding_index, tile_length
        bint scale_by_frequency

    cdef struct BagArgs:
        void* out
        Index* sizes
        Index* bag_ids
        Index* argmax
        const char* weight
        const Index* indices
        const Index* offsets
        const void* scales
        Index index_count, row_count, row_length, row_stride, padding_index, bag_count, offset_count
        bint is_mean, is_max
        ErrorReporter errors

    cdef struct BagDotArgs:
        void* out
        const void* grad
        const Index* indices
        const Index* bag_ids
        const char* weight
        Index index_count, row_length, row_stride

TEMPLATE = KernelTemplate("embedding.cu", "Element T Output", "WIDTH")
cdef DeviceKernel SUM_TILE_HEADS = DeviceKernel(TEMPLATE, "sum_tile_heads")
cdef DeviceKernel SUM_RUNS = DeviceKernel(TEMPLATE, "sum_runs")
cdef DeviceKernel REDUCE_BAGS = DeviceKernel(TEMPLATE, "reduce_bags")
cdef DeviceKernel COMPUTE_BAG_DOTS = DeviceKernel(TEMPLATE, "compute_bag_dots")
cdef const char* BAD_OFFSET = "offsets must start at 0 and not decrease or exceed {bound}, but got {index}"


cdef int launch_backward(Backend backend, OperandInfo* operands, void* parameters) except -1:
    cdef EmbeddingParams* params = <EmbeddingParams*>parameters
    cdef Context context = get_context(backend)
    cdef Index count = params.index_count, tile_length = choose_tile_length(count)
    cdef Index tile_count = ceil_div(count, tile_length)
    cdef int dtype_id = operands[1].dtype_id, width = 16 // itemsizes[dtype_id]
    if params.row_length % width or (<size_t>operands[0].data | <size_t>operands[1].data) % 16:
        width = 1
    cdef DeviceBlock sorted_indices = allocate_device_block(context, 2 * count * sizeof(Index))
    cdef DeviceBlock tile_sums = allocate_device_block(
        context, tile_count * params.row_length * max(itemsizes[dtype_id], 4))
    cdef Index* order = <Index*>sorted_indices.data + count
    sort_bounded_indices(context, <Index*>sorted_indices.data, order, <Index*>operands[2].data, count, params.row_count)
    cdef EmbeddingGradientArgs args = EmbeddingGradientArgs(
        operands[0].data, operands[1].data, tile_sums.data, <Index*>sorted_indices.data, order,
        <Index*>operands[3].data, operands[4].data, count, params.row_count, params.row_length, params.padding_index,
        tile_length, params.scale_by_frequency,
    )
    cdef int[4] values = [dtype_id, dtype_id, operands[0].dtype_id, width]
    SUM_TILE_HEADS.launch(context, values, make_loop_config((tile_count - 1) * params.row_length // width), &args)
    return SUM_RUNS.launch(context, values, make_loop_config(count * params.row_length // width), &args)


cdef int launch_bag(Backend backend, OperandInfo* operands, void* parameters) except -1:
    cdef EmbeddingBagParams* params = <EmbeddingBagParams*>parameters
    cdef EmbeddingParams table = params.table
    cdef Context context = get_context(backend)
    cdef int dtype_id = operands[0].dtype_id, width = 16 // itemsizes[dtype_id]
    if table.row_length % width or (<size_t>operands[0].data | <size_t>operands[4].data | table.row_stride) % 16:
        width = 1
    cdef BagArgs args = BagArgs(
        operands[0].data, <Index*>operands[1].data, <Index*>operands[2].data, <Index*>operands[3].data,
        operands[4].data, <Index*>operands[5].data, <Index*>operands[6].data, operands[7].data, table.index_count,
        table.row_count, table.row_length, table.row_stride, table.padding_index, params.bag_count,
        params.offset_count, params.mode == BAG_MEAN, params.mode == BAG_MAX,
        make_error_reporter(context, "embedding_bag", 0, BAD_OFFSET),
    )
    return REDUCE_BAGS.launch(context, [dtype_id, dtype_id, dtype_id, width],
                              make_loop_config(params.bag_count * table.row_length // width), &args)


cdef int launch_bag_dot(Backend backend, OperandInfo* operands, void* parameters) except -1:
    cdef EmbeddingParams* params = <EmbeddingParams*>parameters
    cdef int dtype_id = operands[1].dtype_id
    cdef BagDotArgs args = BagDotArgs(
        operands[0].data, operands[1].data, <Index*>operands[2].data, <Index*>operands[3].data, operands[4].data,
        params.index_count, params.row_length, params.row_stride,
    )
    return COMPUTE_BAG_DOTS.launch(get_context(backend), [dtype_id, dtype_id, dtype_id, 1],
                                   make_loop_config(params.index_count * WARP_SIZE), &args)


register_kernel("embedding.backward", DEVICE_CUDA, launch_backward)
register_kernel("embedding.bag", DEVICE_CUDA, launch_bag)
register_kernel("embedding.bag_dot", DEVICE_CUDA, launch_bag_dot)
