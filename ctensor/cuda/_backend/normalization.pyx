"""Launch layer, RMS, group and batch normalization, and their gradients. No partition depends on the GPU."""

from libc.string cimport memset

from ctensor._backend cimport Backend, OperandInfo, register_kernel
from ctensor._dtype cimport itemsizes
from ctensor._kernels.normalization cimport (
    BATCH_NORM_EVAL, BIAS, GRAD_BIAS, GRAD_OUTPUT, GRAD_WEIGHT, INPUT, LAYER_NORM, OUTPUT, RMS_NORM, RUNNING_MEAN,
    RUNNING_VAR, STATISTICS, WEIGHT, NormParams, count_elements_per_statistic, count_statistics, is_batch_norm,
    subtracts_mean,
)
from ctensor._shape cimport Index, ceil_div
from ctensor._thread_state cimport DEVICE_CUDA
from ctensor.cuda._backend.backend cimport get_context
from ctensor.cuda._backend.rows cimport (
    MAX_BLOCK_THREADS, MIN_BLOCK_THREADS, RowVariant, get_vector_width, make_row_config, make_row_variant,
)
from ctensor.cuda._backend.thread_groups cimport get_group_size
from ctensor.cuda._driver.allocator cimport DeviceBlock, allocate_device_block
from ctensor.cuda._driver.driver cimport Context
from ctensor.cuda._jit.launcher cimport DeviceKernel, LaunchConfig, make_loop_config

from ctensor.cuda._jit.codegen import KernelTemplate

cdef extern from "normalization.cu":
    cdef struct NormParameter:
        void* data
        bint has_compute_dtype

    cdef struct NormArgs:
        void* out
        void* statistics
        const void* input
        const void* grad
        NormParameter weight, bias, running_mean, running_var, grad_weight, grad_bias
        void* partial_sums
        void* grad_means
        Index matrix_count, height, width, chunk_count, chunk_length
        Index channel_count, channels_per_group, columns_per_channel
        Index statistic_count, statistic_size
        int group_size
        bint is_centered, is_batch_norm, uses_running_stats
        double eps, momentum

cdef enum:
    BUSY_THREADS = 1 << 17  # enough to saturate the memory of a large GPU
    BACKWARD_ELEMENTS_PER_THREAD = 16  # of a layer; each also needs two registers for the parameters' gradients
    MIN_PLANE_SIZE = 32  # batch norm treats smaller planes as columns
    PLANE_CHUNK_LENGTH = 16384
    MIN_UNALIGNED_PLANE_SIZE = 128  # a smaller plane that is not made of whole vectors would be mostly edges
    MIN_ROWS_PER_THREAD = 8  # in a chunk of columns
    MAX_ROWS_PER_THREAD = 128
    ADJACENT_STRIPS = 16  # of columns, in one block
    PARTIAL_SUMS_PER_THREAD = 8

TEMPLATE = KernelTemplate("normalization.cu", "Element T", "WIDTH VECTOR_COUNT IS_STRIDED BLOCK_THREADS")
cdef DeviceKernel LAYER_FORWARD = DeviceKernel(TEMPLATE, "layer_norm")
cdef DeviceKernel LAYER_BACKWARD = DeviceKernel(TEMPLATE, "layer_norm_backward")
cdef DeviceKernel SUM_MOMENTS = DeviceKernel(TEMPLATE, "sum_moments")
cdef DeviceKernel FINISH_MOMENTS = DeviceKernel(TEMPLATE, "finish_moments")
cdef DeviceKernel LOAD_RUNNING_STATS = DeviceKernel(TEMPLATE, "load_running_stats")
cdef DeviceKernel CHANNELS_FORWARD = DeviceKernel(TEMPLATE, "normalize_channels")
cdef DeviceKernel SUM_GRADS = DeviceKernel(TEMPLATE, "sum_grads")
cdef DeviceKernel FINISH_GRADS = DeviceKernel(TEMPLATE, "finish_grads")
cdef DeviceKernel CHANNELS_BACKWARD = DeviceKernel(TEMPLATE, "normalize_channels_backward")


cdef inline NormParameter describe_parameter(const OperandInfo* operands, int index) noexcept:
    cdef NormParameter parameter
    parameter.data = operands[index].data
    parameter.has_compute_dtype = operands[index].dtype_id == operands[STATISTICS].dtype_id
    return parameter


cdef void init_args(NormArgs* args, const OperandInfo* operands, const NormParams* params) noexcept:
    memset(args, 0, sizeof(NormArgs))
    args.out, args.statistics, args.input = operands[OUTPUT].data, operands[STATISTICS].data, operands[INPUT].data
    args.weight, args.eps, args.momentum = describe_parameter(operands, WEIGHT), params.eps, params.momentum
    args.is_centered, args.is_batch_norm = subtracts_mean(params), is_batch_norm(params)
    args.uses_running_stats = params.kind == BATCH_NORM_EVAL
    args.statistic_count, args.statistic_size = count_statistics(params), count_elements_per_statistic(params)
    args.channel_count = params.channel_count
    args.channels_per_group = 1 if args.is_batch_norm else params.channel_count // params.group_count
    args.matrix_count = args.chunk_count = args.columns_per_channel = 1
    args.height, args.width = params.batch_size, params.channel_count


cdef RowVariant plan_layer(NormArgs* args, const OperandInfo* operands, bint is_backward) noexcept:
    cdef int dtype_id = operands[INPUT].dtype_id, width = get_vector_width(dtype_id, operands, BIAS + 1)
    cdef RowVariant variant = make_row_variant(dtype_id, 1 if args.width % width else width, False)
    if is_backward:
        variant.vector_count = min(variant.vector_count, BACKWARD_ELEMENTS_PER_THREAD // variant.width)
    args.group_size = get_group_size(ceil_div(args.width, variant.width * variant.vector_count), MAX_BLOCK_THREADS)
    return variant


cdef RowVariant plan_channels(NormArgs* args, const OperandInfo* operands, const NormParams* params,
                              LaunchConfig* config) noexcept:
    cdef int dtype_id = operands[INPUT].dtype_id
    cdef int width = get_vector_width(dtype_id, operands, INPUT + 1) if <size_t>args.grad % 16 == 0 else 1
    cdef Index size = params.spatial_size, strips_per_chunk
    cdef RowVariant variant
    if params.is_channels_last or (args.is_batch_norm and size < MIN_PLANE_SIZE):
        if not params.is_channels_last:
            args.width, args.columns_per_channel = params.channel_count * size, size
        elif args.is_batch_norm:
            args.height *= size
        else:
            args.matrix_count, args.height = params.batch_size, size
        variant = make_row_variant(dtype_id, 1 if args.width % width else width, True)
        strips_per_chunk = args.width // variant.width
        args.group_size = get_group_size(ceil_div(args.height, MIN_ROWS_PER_THREAD),
                                         MIN_BLOCK_THREADS // get_group_size(strips_per_chunk, ADJACENT_STRIPS))
        args.chunk_length = args.group_size * min(max(
            args.matrix_count * args.height * strips_per_chunk // BUSY_THREADS, MIN_ROWS_PER_THREAD
        ), MAX_ROWS_PER_THREAD)
        args.chunk_count = ceil_div(args.height, args.chunk_length)
    else:
        args.matrix_count, args.height, args.width = params.batch_size, params.channel_count, size
        variant = make_row_variant(dtype_id, 1 if size % width and size < MIN_UNALIGNED_PLANE_SIZE else width, False)
        strips_per_chunk, args.chunk_length = args.height, PLANE_CHUNK_LENGTH
        args.group_size = get_group_size(ceil_div(size, variant.width * variant.vector_count), MIN_BLOCK_THREADS)
        args.chunk_count = ceil_div(size, PLANE_CHUNK_LENGTH)
    config[0] = make_row_config(args.matrix_count * args.chunk_count * strips_per_chunk, args.group_size)
    return variant


cdef inline Index count_partial_sums(const NormArgs* args) noexcept:
    return args.matrix_count * args.chunk_count * args.channel_count * args.columns_per_channel


cdef int finish_partial_sums(Context context, DeviceKernel kernel, RowVariant variant, NormArgs args, Index total_count,
                             Index smallest_count) except -1:
    """Launch `kernel` for `total_count` totals. Each adds at most 1 / `smallest_count` of the partial sums."""
    variant = make_row_variant(variant.element_dtype_id, 1, variant.is_strided)
    args.group_size = get_group_size(
        ceil_div(count_partial_sums(&args), smallest_count * PARTIAL_SUMS_PER_THREAD), MIN_BLOCK_THREADS
    )
    return kernel.launch(context, <int*>&variant, make_row_config(total_count, args.group_size), &args)


cdef int launch_forward(Backend backend, OperandInfo* operands, void* parameters) except -1:
    cdef const NormParams* params = <NormParams*>parameters
    cdef Context context = get_context(backend)
    cdef NormArgs args
    cdef RowVariant variant, scalar_variant
    cdef LaunchConfig config
    cdef DeviceBlock partial_sums
    init_args(&args, operands, params)
    args.bias = describe_parameter(operands, BIAS)
    if params.kind == LAYER_NORM or params.kind == RMS_NORM:
        variant = plan_layer(&args, operands, False)
        return LAYER_FORWARD.launch(context, <int*>&variant, make_row_config(args.height, args.group_size), &args)
    args.running_mean = describe_parameter(operands, RUNNING_MEAN)
    args.running_var = describe_parameter(operands, RUNNING_VAR)
    variant = plan_channels(&args, operands, params, &config)
    if args.uses_running_stats:
        scalar_variant = make_row_variant(variant.element_dtype_id, 1, False)
        LOAD_RUNNING_STATS.launch(context, <int*>&scalar_variant, make_loop_config(args.channel_count), &args)
    else:
        partial_sums = allocate_device_block(context, 2 * count_partial_sums(&args) * sizeof(double))
        args.partial_sums = partial_sums.data
        SUM_MOMENTS.launch(context, <int*>&variant, config, &args)
        finish_partial_sums(context, FINISH_MOMENTS, variant, args, args.statistic_count, args.statistic_count)
    return CHANNELS_FORWARD.launch(context, <int*>&variant, config, &args)


cdef int run_layer_backward(Context context, NormArgs* args, const OperandInfo* operands) except -1:
    cdef RowVariant variant = plan_layer(args, operands, True)
    cdef LaunchConfig config = make_row_config(args.height, args.group_size)
    if args.grad_weight.data == NULL and args.grad_bias.data == NULL:
        return LAYER_BACKWARD.launch(context, <int*>&variant, config, args)
    args.chunk_count = config.grid[0] = min(ceil_div(config.grid[0], 4), BUSY_THREADS // <Index>config.block[0])
    cdef DeviceBlock partial_sums = allocate_device_block(
        context, 2 * count_partial_sums(args) * itemsizes[operands[STATISTICS].dtype_id]
    )
    args.partial_sums = partial_sums.data
    LAYER_BACKWARD.launch(context, <int*>&variant, config, args)
    return finish_partial_sums(context, FINISH_GRADS, variant, args[0], args.channel_count, args.channel_count)


cdef int launch_backward(Backend backend, OperandInfo* operands, void* parameters) except -1:
    cdef const NormParams* params = <NormParams*>parameters
    cdef Context context = get_context(backend)
    cdef NormArgs args
    cdef LaunchConfig config
    cdef DeviceBlock workspace
    init_args(&args, operands, params)
    args.grad = operands[GRAD_OUTPUT].data
    args.grad_weight = describe_parameter(operands, GRAD_WEIGHT)
    args.grad_bias = describe_parameter(operands, GRAD_BIAS)
    if params.kind == LAYER_NORM or params.kind == RMS_NORM:
        return run_layer_backward(context, &args, operands)
    cdef RowVariant variant = plan_channels(&args, operands, params, &config)
    cdef Index pair_bytes = 2 * itemsizes[operands[STATISTICS].dtype_id], partial_count = count_partial_sums(&args)
    cdef Index mean_count = 0 if args.uses_running_stats or args.out == NULL else args.statistic_count
    if mean_count or args.grad_weight.data != NULL or args.grad_bias.data != NULL:
        workspace = allocate_device_block(context, (partial_count + mean_count) * pair_bytes)
        args.partial_sums = workspace.data
        args.grad_means = workspace.data + partial_count * pair_bytes if mean_count else NULL
        SUM_GRADS.launch(context, <int*>&variant, config, &args)
        finish_partial_sums(context, FINISH_GRADS, variant, args, args.channel_count + mean_count,
                            min(args.channel_count, args.statistic_count))
    return 0 if args.out == NULL else CHANNELS_BACKWARD.launch(context, <int*>&variant, config, &args)


register_kernel("normalization.forward", DEVICE_CUDA, launch_forward)
register_kernel("normalization.backward", DEVICE_CUDA, launch_backward)
