"""Configure and launch the device functions of attention."""

from ctensor._dtype cimport FLOAT32, get_dtype, itemsizes
from ctensor._shape cimport ceil_div, round_up
from ctensor.cuda._backend.thread_groups cimport get_group_size
from ctensor.cuda._driver.allocator cimport DeviceBlock, allocate_device_block
from ctensor.cuda._jit.launcher cimport (
    BLOCK_THREADS, WARP_SIZE, DeviceKernel, LaunchConfig, make_launch_config, make_loop_config,
)

from ctensor.cuda._jit.codegen import KernelTemplate

cdef enum:
    SCORES_PER_THREAD = 16
    MIN_SPLIT_KEYS = 256  # a shorter split saves less time than the launch that merges the splits takes
    MAX_SPLIT_COUNT = 128
    DECODING_BLOCKS_PER_MULTIPROCESSOR = 2

BLOCK_TEMPLATE = KernelTemplate("attention_blocks.cu", "Element T", fuse_multiply_add=True)
ROW_TEMPLATE = KernelTemplate("attention_rows.cu", "Element T", fuse_multiply_add=True)
DECODING_TEMPLATE = KernelTemplate("attention_decoding.cu", "Element T", "ROWS IS_SIMPLE", fuse_multiply_add=True)
cdef DeviceKernel STAGE_INPUTS = DeviceKernel(BLOCK_TEMPLATE, "stage_inputs")
cdef DeviceKernel STAGE_LOG_SUMS = DeviceKernel(BLOCK_TEMPLATE, "stage_log_sums")
cdef DeviceKernel STAGE_MASK = DeviceKernel(BLOCK_TEMPLATE, "stage_mask")
cdef DeviceKernel SAMPLE_KEEP_MASK = DeviceKernel(BLOCK_TEMPLATE, "sample_keep_mask")
cdef DeviceKernel COMPUTE_WEIGHTS = DeviceKernel(BLOCK_TEMPLATE, "compute_weights")
cdef DeviceKernel COMPUTE_SCORE_GRADS = DeviceKernel(BLOCK_TEMPLATE, "compute_score_grads")
cdef DeviceKernel FINISH_RESULTS = DeviceKernel(ROW_TEMPLATE, "finish_results")
cdef DeviceKernel FINISH_GRADS = DeviceKernel(ROW_TEMPLATE, "finish_grads")
cdef DeviceKernel DECODE = DeviceKernel(DECODING_TEMPLATE, "decode")
cdef DeviceKernel MERGE_SPLITS = DeviceKernel(DECODING_TEMPLATE, "merge_splits")


cdef char* allocate_scratch(Context context, list blocks, Index nbytes) except NULL:
    """Return device memory that stays allocated while `blocks` exists."""
    cdef DeviceBlock block = allocate_device_block(context, round_up(nbytes, 256))
    blocks.append(block)
    return block.data


cdef HeadMatrices describe_scratch(const AttentionArgs* args, char* data, Index head_stride, Index group_stride,
                                   Index row_stride) noexcept:
    """Describe aligned matrices whose heads are evenly spaced."""
    cdef HeadMatrices matrices
    matrices.data, matrices.group_stride, matrices.row_stride = data, group_stride, row_stride
    matrices.is_aligned, matrices.has_compute_dtype = True, False
    for d in reversed(range(BATCH_DIMS)):
        matrices.batch_strides[d] = head_stride
        head_stride *= args.batch_sizes[d]
    return matrices


cdef LaunchConfig configure_rows(int dtype_id, AttentionArgs* args, Index row_count) noexcept:
    """Give each chunk of 16 bytes of a row a lane, up to a warp."""
    args.lane_count = get_group_size(ceil_div(max(args.key_size, args.value_size) * itemsizes[dtype_id], 16), WARP_SIZE)
    return make_loop_config(args.head_count * BLOCK_THREADS if args.probes_heads else row_count * args.lane_count)


cdef int stage_inputs(Context context, int dtype_id, AttentionArgs* args, int input_count) except -1:
    """Copy the first `input_count` operands to their staged matrices."""
    cdef Index row_count = args.head_count * max(args.group_size * args.staged_query_count, args.staged_key_count)
    cdef LaunchConfig config = configure_rows(dtype_id, args, row_count)
    config.grid[1] = input_count
    return STAGE_INPUTS.launch(context, [dtype_id, dtype_id], config, args)


cdef int stage_log_sums(Context context, int dtype_id, AttentionArgs* args) except -1:
    return STAGE_LOG_SUMS.launch(context, [dtype_id, dtype_id], make_loop_config(count_query_rows(args)), args)


cdef int stage_mask(Context context, int dtype_id, AttentionArgs* args) except -1:
    cdef Index chunk_count = ceil_div(args.staged_key_count, 16 // itemsizes[dtype_id])
    cdef Index row_count = args.head_count * args.group_size * args.staged_query_count
    return STAGE_MASK.launch(context, [dtype_id, dtype_id], make_loop_config(row_count * chunk_count), args)


cdef int sample_keep_mask(Context context, AttentionArgs* args) except -1:
    cdef int dtype_id = FLOAT32
    cdef LaunchConfig config = make_loop_config(args.head_count * args.key_count)
    return SAMPLE_KEEP_MASK.launch(context, [dtype_id, dtype_id], config, args)


cdef int compute_block_weights(Context context, int dtype_id, AttentionArgs* args, bint is_backward) except -1:
    cdef DeviceKernel kernel = COMPUTE_SCORE_GRADS if is_backward else COMPUTE_WEIGHTS
    cdef Index row_count = args.block_head_count * args.block_query_count * args.group_size
    args.lane_count = get_group_size(ceil_div(args.block_key_count, SCORES_PER_THREAD), BLOCK_THREADS)
    return kernel.launch(context, [dtype_id, dtype_id], make_loop_config(row_count * args.lane_count), args)


cdef int finish_results(Context context, int dtype_id, AttentionArgs* args) except -1:
    cdef LaunchConfig config = configure_rows(dtype_id, args, count_query_rows(args))
    return FINISH_RESULTS.launch(context, [dtype_id, dtype_id], config, args)


cdef int finish_grads(Context context, int dtype_id, AttentionArgs* args) except -1:
    cdef Index query_row_count = count_query_rows(args), key_row_count = args.head_count * args.total_key_count
    cdef LaunchConfig config
    args.first_pass = 0
    if args.producer != NO_PRODUCER:
        config = configure_rows(dtype_id, args, max(query_row_count, key_row_count))
        config.grid[1] = 1 if args.probes_heads else 2
        return FINISH_GRADS.launch(context, [dtype_id, dtype_id], config, args)
    config = configure_rows(dtype_id, args, query_row_count)
    FINISH_GRADS.launch(context, [dtype_id, dtype_id], config, args)
    if not (args.operands[GRAD_KEY_MATRIX].data or args.operands[GRAD_VALUE_MATRIX].data):
        return 0
    args.first_pass, config = 1, configure_rows(dtype_id, args, key_row_count)
    return FINISH_GRADS.launch(context, [dtype_id, dtype_id], config, args)


cdef int decode(Context context, int dtype_id, AttentionArgs* args) except -1:
    """Compute the result of a few queries, and split the keys if the heads alone would leave the GPU idle."""
    cdef list blocks = []
    cdef Index row_count = args.group_size * args.query_count
    configure_rows(dtype_id, args, 0)
    cdef bint is_simple = (args.operands[KEY_MATRIX].is_aligned and args.operands[VALUE_MATRIX].is_aligned
                           and args.key_size * itemsizes[dtype_id] <= 16 * args.lane_count and args.seed == NULL)
    cdef int tile_rows = get_group_size(row_count, 4) if is_simple else 1
    cdef Index task_count = args.head_count * ceil_div(row_count, tile_rows)
    cdef Index split_count = min(DECODING_BLOCKS_PER_MULTIPROCESSOR * context.multiprocessor_count // task_count,
                                 args.key_count // MIN_SPLIT_KEYS, <Index>MAX_SPLIT_COUNT)
    args.split_key_count = round_up(ceil_div(args.key_count, max(split_count, 1)), 64)
    args.split_count = ceil_div(args.key_count, args.split_key_count)
    cdef Index partial_bytes = (args.value_size + 2) * itemsizes[get_dtype(dtype_id).compute_id]
    if args.split_count > 1:
        args.partial_results = allocate_scratch(context, blocks,
                                                count_query_rows(args) * args.split_count * partial_bytes)
    cdef LaunchConfig config = make_launch_config(task_count, BLOCK_THREADS, 0)
    config.grid[1] = args.split_count
    DECODE.launch(context, [dtype_id, dtype_id, tile_rows, is_simple], config, args)
    if args.split_count == 1:
        return 0
    config = make_loop_config(count_query_rows(args) * args.value_size)
    return MERGE_SPLITS.launch(context, [dtype_id, dtype_id, 1, 0], config, args)
