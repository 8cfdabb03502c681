"""Attention by row kernels if it is small, by a decoding kernel for a few queries, and else by cuDNN or cuBLAS."""

from libc.math cimport ceil
from libc.string cimport memset

from ctensor._backend cimport Backend, OperandInfo, TensorIterator, register_kernel
from ctensor._dtype cimport BOOL, get_dtype, itemsizes
from ctensor._kernels.attention cimport (
    ANY_SAMPLER, COLUMN_DIM, CUDNN_SAMPLER, FIRST_BATCH_DIM, GPU_STATISTIC_COUNT, GRAD_KEY, GRAD_QUERY, GRAD_RESULT,
    GRAD_VALUE, GROUP_DIM, KEEP_MASK, KEY, MASK, NATIVE_SAMPLER, QUERY, RESULT, ROW_DIM, STATISTICS, VALUE,
    AttentionParams,
)
from ctensor._kernels.matmul cimport GemmShape, MatmulParams
from ctensor._shape cimport Index, ceil_div, round_up
from ctensor._thread_state cimport DEVICE_CUDA
from ctensor.cuda._backend.attention_cudnn cimport try_cudnn_attention
from ctensor.cuda._backend.attention_kernels cimport (
    BATCH_DIMS, BOOL_MASK, ELEMENT_MASK, FLOAT32_MASK, GEMM_PRODUCER, GRAD_KEY_MATRIX, GRAD_QUERY_MATRIX,
    GRAD_RESULT_MATRIX, GRAD_VALUE_MATRIX, KEY_MATRIX, MASK_MATRIX, MAX_HEAD_GROUP_SIZE, QUERY_MATRIX, RESULT_MATRIX,
    VALUE_MATRIX, AttentionArgs, HeadMatrices, allocate_scratch, compute_block_weights, count_query_rows, decode,
    describe_scratch, finish_grads, finish_results, get_row_size, has_masking, sample_keep_mask, stage_inputs,
)
from ctensor.cuda._backend.backend cimport get_context
from ctensor.cuda._driver.driver cimport Context
from ctensor.cuda._libraries.cublas cimport try_gemm

MAX_BLOCK_SCORES = 1 << 26  # unless a single head needs more for MIN_BLOCK_ROWS
MIN_BLOCK_ROWS = 128

cdef enum:
    MAX_ROW_KERNEL_LENGTH = 32  # a thread of a row kernel visits the other sequence serially
    MAX_ROW_KERNEL_HEAD_SIZE = 8  # for longer sequences: a score takes less time to compute than to store and load
    MAX_SERIAL_LENGTH = 128  # a row kernel takes longer loops only if it has enough rows to hide their latency
    BUSY_ROWS_PER_MULTIPROCESSOR = 128
    MAX_DECODING_ROWS = 16  # for each key head, unless each query head has only one
    GEMM_ALIGNMENT = 8  # in elements; cuBLAS needs it for its fastest kernels

cdef struct GemmOperand:
    # A batch of matrices with contiguous rows. Strides are in bytes.
    char* data
    Index batch_stride, row_stride

# By MatrixId
cdef int[9] OPERAND_INDICES = [QUERY, KEY, VALUE, GRAD_RESULT, RESULT, GRAD_QUERY, GRAD_KEY, GRAD_VALUE, MASK]


# Blocks of scores

cdef int run_gemm(Context context, int dtype_id, bint allows_tf32, Index batch_count, GemmOperand out,
                  GemmOperand left, bint transposes_left, GemmOperand right, bint transposes_right, Index m, Index n,
                  Index k, bint accumulates) except -1:
    """Store the [m, n] products in `out`, which has the compute dtype and dense matrices, or add them to it."""
    cdef GemmOperand* operands[3]
    cdef TensorIterator batch
    cdef GemmShape shape
    cdef MatmulParams params
    cdef int i
    operands[:] = [&out, &left, &right]
    batch.ndim, batch.operand_count, batch.sizes[0] = 1, 3, batch_count
    for i in range(3):
        batch.operands[i].data, batch.operands[i].strides[0] = operands[i].data, operands[i].batch_stride
        batch.operands[i].dtype_id = dtype_id if i else get_dtype(dtype_id).compute_id
    shape.m, shape.n, shape.k = m, n, k
    shape.left[transposes_left], shape.left[not transposes_left] = left.row_stride, itemsizes[dtype_id]
    shape.right[transposes_right], shape.right[not transposes_right] = right.row_stride, itemsizes[dtype_id]
    memset(&params, 0, sizeof(params))
    params.batch, params.shape, params.allows_tf32 = &batch, &shape, allows_tf32
    params.alpha, params.beta = 1, accumulates
    if not try_gemm(context, &params):
        raise AssertionError("cuBLAS must accept the staged operands of attention")
    return 0


cdef int stage_matrices(Context context, list blocks, AttentionArgs* args, int first_id, int second_id,
                        Index length, Index group_size, Index itemsize) except -1:
    """Allocate one staged operand, or two, as [head, operand, position, group, column]."""
    cdef Index row_bytes = args.staged_key_size * itemsize, matrix_bytes = length * group_size * row_bytes
    cdef Index head_bytes = matrix_bytes * (1 if second_id < 0 else 2)
    cdef char* data = allocate_scratch(context, blocks, args.head_count * head_bytes)
    args.staged[first_id] = describe_scratch(args, data, head_bytes, row_bytes, group_size * row_bytes)
    args.staged[first_id].has_compute_dtype = first_id >= RESULT_MATRIX
    if second_id >= 0:
        args.staged[second_id] = args.staged[first_id]
        args.staged[second_id].data += matrix_bytes
    return 0


cdef GemmOperand get_block(const AttentionArgs* args, int matrix_id, Index first_position,
                           Index matrices_per_head) noexcept:
    """Return the staged matrices of the block's heads. With two per head, they alternate with the next operand's."""
    cdef const HeadMatrices* matrices = &args.staged[matrix_id]
    cdef Index head_bytes = matrices.batch_strides[BATCH_DIMS - 1]
    return GemmOperand(matrices.data + args.block_first_head * head_bytes + first_position * matrices.row_stride,
                       head_bytes // matrices_per_head, matrices.group_stride)


cdef int run_block(Context context, int dtype_id, bint allows_tf32, AttentionArgs* args, bint is_backward,
                   bint accumulates) except -1:
    """Run one block of queries. In the backward pass, each product but the last handles two operands at once."""
    cdef Index pair = 2 if is_backward else 1, head_count = args.block_head_count, first = args.block_first_query
    cdef Index row_count = args.block_query_count * args.group_size, key_count = args.block_key_count
    cdef Index width = args.staged_key_size, score_bytes = key_count * itemsizes[get_dtype(dtype_id).compute_id]
    cdef Index weight_bytes = key_count * itemsizes[dtype_id]
    cdef GemmOperand scores = GemmOperand(<char*>args.scores, row_count * score_bytes, score_bytes)
    cdef GemmOperand weights = GemmOperand(<char*>args.weights, row_count * weight_bytes, weight_bytes)
    cdef GemmOperand queries = get_block(args, QUERY_MATRIX, first, pair)
    # query @ key.mT, and grad_result @ value.mT
    run_gemm(context, dtype_id, allows_tf32, pair * head_count, scores, queries, False,
             get_block(args, KEY_MATRIX, 0, pair), True, row_count, key_count, width, False)
    compute_block_weights(context, dtype_id, args, is_backward)
    if not is_backward:
        return run_gemm(context, dtype_id, allows_tf32, head_count, get_block(args, RESULT_MATRIX, first, 1), weights,
                        False, get_block(args, VALUE_MATRIX, 0, 1), False, row_count, width, key_count, False)
    if args.staged[GRAD_KEY_MATRIX].data:  # grad_scores.mT @ query, and weights.mT @ grad_result
        run_gemm(context, dtype_id, allows_tf32, 2 * head_count, get_block(args, GRAD_KEY_MATRIX, 0, 2), weights, True,
                 queries, False, key_count, width, row_count, accumulates)
    if args.staged[GRAD_QUERY_MATRIX].data:
        weights.batch_stride *= 2
        run_gemm(context, dtype_id, allows_tf32, head_count, get_block(args, GRAD_QUERY_MATRIX, first, 1), weights,
                 False, get_block(args, KEY_MATRIX, 0, 1), False, row_count, width, key_count, False)
    return 0


cdef int run_blocks(Context context, int dtype_id, bint allows_tf32, AttentionArgs* args, bint is_backward) except -1:
    """Compute the scores of a bounded block of queries at a time, with cuBLAS.

    The inputs are first copied, so that the heads are evenly spaced, as one batched product needs, and so that the
    queries of a group are the rows of one matrix.
    """
    cdef list blocks = []
    cdef Index itemsize = itemsizes[dtype_id], compute_itemsize = itemsizes[get_dtype(dtype_id).compute_id]
    cdef Index query_count = args.query_count, group_size = args.group_size, max_scores = MAX_BLOCK_SCORES
    cdef Index key_count = round_up(args.key_count, GEMM_ALIGNMENT), min_rows = MIN_BLOCK_ROWS, block, head_block
    args.producer, args.recomputes_non_finite = GEMM_PRODUCER, has_masking(args)
    args.staged_query_count, args.staged_key_count = query_count, key_count
    args.staged_key_size = args.staged_value_size = round_up(max(args.key_size, args.value_size), GEMM_ALIGNMENT)
    stage_matrices(context, blocks, args, QUERY_MATRIX, GRAD_RESULT_MATRIX if is_backward else -1, query_count,
                   group_size, itemsize)
    stage_matrices(context, blocks, args, KEY_MATRIX, VALUE_MATRIX, key_count, 1, itemsize)
    if not is_backward or args.operands[GRAD_QUERY_MATRIX].data:
        stage_matrices(context, blocks, args, GRAD_QUERY_MATRIX if is_backward else RESULT_MATRIX, -1, query_count,
                       group_size, compute_itemsize)
    if args.operands[GRAD_KEY_MATRIX].data or args.operands[GRAD_VALUE_MATRIX].data:
        stage_matrices(context, blocks, args, GRAD_KEY_MATRIX, GRAD_VALUE_MATRIX, key_count, 1, compute_itemsize)

    cdef Index max_queries = max(max_scores // (args.head_count * group_size * key_count),
                                 ceil_div(min_rows, group_size))
    cdef Index block_queries = min(round_up(ceil_div(query_count, ceil_div(query_count, max_queries)), GEMM_ALIGNMENT),
                                   query_count)
    cdef Index head_scores = block_queries * group_size * key_count
    cdef Index block_heads = args.head_count
    if max_queries * block_heads * group_size * key_count > max_scores:
        block_heads = ceil_div(block_heads, ceil_div(block_heads, max(max_scores // head_scores, 1)))
    cdef Index score_count = block_heads * head_scores * (2 if is_backward else 1)
    args.scores = allocate_scratch(context, blocks, score_count * compute_itemsize)
    # A thread reads each score for the last time before it writes the weight, so they can share their memory.
    args.weights = args.scores if itemsize == compute_itemsize else allocate_scratch(context, blocks,
                                                                                     score_count * itemsize)
    stage_inputs(context, dtype_id, args, GRAD_RESULT_MATRIX + is_backward)
    cdef Index block_count = ceil_div(query_count, block_queries)
    for head_block in range(ceil_div(args.head_count, block_heads)):
        args.block_first_head = head_block * block_heads
        args.block_head_count = min(block_heads, args.head_count - args.block_first_head)
        for block in reversed(range(block_count)):  # the last sees every key, so it initializes their gradients
            args.block_first_query = block * block_queries
            args.block_query_count = min(block_queries, query_count - args.block_first_query)
            args.block_key_count = key_count
            if args.is_causal:
                args.block_key_count = min(round_up((block + 1) * block_queries, GEMM_ALIGNMENT), key_count)
            run_block(context, dtype_id, allows_tf32, args, is_backward, block < block_count - 1)
    return finish_grads(context, dtype_id, args) if is_backward else finish_results(context, dtype_id, args)


# Arguments and dispatch

cdef void set_dropout(AttentionArgs* args, const OperandInfo* seed, double keep_scale) noexcept:
    args.seed, args.keep_scale = <unsigned long*>seed.data, keep_scale
    args.keep_threshold = <unsigned int>ceil(2.0**24 / keep_scale) if keep_scale else 0


cdef void set_statistics(AttentionArgs* args, char* data, Index nbytes_per_statistic) noexcept:
    args.log_sums, args.maxima, args.reciprocals = data, data + nbytes_per_statistic, data + 2 * nbytes_per_statistic


cdef void describe_call(AttentionArgs* args, const OperandInfo* operands, const AttentionParams* params,
                        bint is_backward, Index outer_index) noexcept:
    """Describe the heads of the last BATCH_DIMS batch dimensions, at `outer_index` of the other ones."""
    cdef int dtype_id = operands[<int>QUERY].dtype_id, outer_ndim = max(params.batch_ndim - BATCH_DIMS, 0)
    # cuDNN's heads are the last batch dimension and the group, whose strides rarely merge if that is the only one.
    cdef int shift = BATCH_DIMS - params.batch_ndim - (params.batch_ndim == 1 and params.group_size > 1)
    cdef const OperandInfo* operand
    cdef HeadMatrices* matrices
    cdef Index index, stride_bits
    cdef int d, matrix_id
    memset(args, 0, sizeof(AttentionArgs))
    args.batch_sizes[:] = [1, 1, 1]
    for d in range(outer_ndim, params.batch_ndim):
        args.batch_sizes[d + shift] = params.batch_sizes[d]
    args.head_count = args.batch_sizes[0] * args.batch_sizes[1] * args.batch_sizes[2]
    args.group_size, args.query_count, args.total_key_count = params.group_size, params.query_count, params.key_count
    args.key_count = min(params.key_count, params.query_count) if params.is_causal else params.key_count
    args.key_size, args.value_size = params.key_size, params.value_size
    args.first_row_id, args.is_causal, args.scale = outer_index * count_query_rows(args), params.is_causal, params.scale
    for matrix_id in range(MASK_MATRIX + 1):
        operand, matrices = &operands[OPERAND_INDICES[matrix_id]], &args.operands[matrix_id]
        if (OPERAND_INDICES[matrix_id] > STATISTICS and not is_backward) or operand.data == NULL:
            continue
        matrices.data, index = operand.data, outer_index
        for d in reversed(range(outer_ndim)):
            matrices.data += index % params.batch_sizes[d] * operand.strides[FIRST_BATCH_DIM + d]
            index //= params.batch_sizes[d]
        matrices.row_stride, matrices.group_stride = operand.strides[<int>ROW_DIM], operand.strides[<int>GROUP_DIM]
        stride_bits = <Index>matrices.data | matrices.row_stride | matrices.group_stride
        for d in range(outer_ndim, params.batch_ndim):
            matrices.batch_strides[d + shift] = operand.strides[FIRST_BATCH_DIM + d]
            stride_bits |= operand.strides[FIRST_BATCH_DIM + d]
        matrices.is_aligned = (stride_bits | get_row_size(args, matrix_id) * itemsizes[dtype_id]) & 15 == 0
        matrices.has_compute_dtype = operand.dtype_id != dtype_id
    operand = &operands[<int>MASK]
    if operand.data:
        args.mask_column_stride = operand.strides[<int>COLUMN_DIM]
        args.mask_kind = BOOL_MASK if operand.dtype_id == BOOL else (
            ELEMENT_MASK if operand.dtype_id == dtype_id else FLOAT32_MASK)
    set_dropout(args, &operands[<int>KEEP_MASK], params.keep_scale)


cdef bint should_use_row_kernels(Context context, const AttentionArgs* args, bint is_backward) noexcept:
    """Return True for a backward pass only if it does for the forward pass, in which cuDNN may have drawn a dropout."""
    cdef Index row_count = args.group_size * args.query_count, serial_length = args.key_count
    if (max(args.query_count, args.key_count) > MAX_ROW_KERNEL_LENGTH
            and max(args.key_size, args.value_size) > MAX_ROW_KERNEL_HEAD_SIZE):
        return False
    if is_backward:  # each key also visits every query of its group
        row_count, serial_length = min(row_count, serial_length), max(row_count, serial_length)
    return (serial_length <= MAX_SERIAL_LENGTH
            or args.head_count * row_count >= BUSY_ROWS_PER_MULTIPROCESSOR * context.multiprocessor_count)


cdef int run_attention(Context context, const OperandInfo* operands, AttentionParams* params,
                       bint is_backward) except -1:
    cdef int dtype_id = operands[<int>QUERY].dtype_id
    cdef Index statistic_bytes = (params.head_count * params.group_size * params.query_count
                                  * itemsizes[get_dtype(dtype_id).compute_id])
    cdef char* statistics = operands[<int>STATISTICS].data
    cdef char* grad_dots = NULL
    cdef list blocks = []
    cdef AttentionArgs args
    cdef Index outer_index = 0
    cdef bint is_small, is_decoding
    while outer_index == 0 or outer_index * args.head_count < params.head_count:
        describe_call(&args, operands, params, is_backward, outer_index)
        outer_index += 1
        if statistics:
            set_statistics(&args, statistics, statistic_bytes)
        is_decoding = args.key_count > MAX_ROW_KERNEL_LENGTH and (
            args.group_size * args.query_count <= (MAX_HEAD_GROUP_SIZE if args.query_count == 1 else MAX_DECODING_ROWS))
        is_small = should_use_row_kernels(context, &args, is_backward)
        if not (is_small or is_decoding) and args.head_count == params.head_count and try_cudnn_attention(
                context, dtype_id, &args, is_backward, params.dropout_sampler):
            params.dropout_sampler = CUDNN_SAMPLER
            return 0
        if params.dropout_sampler == ANY_SAMPLER:
            params.dropout_sampler = NATIVE_SAMPLER
        if is_backward:
            args.grad_dots = grad_dots = grad_dots if grad_dots else allocate_scratch(context, blocks, statistic_bytes)
        if is_decoding and not is_backward:
            decode(context, dtype_id, &args)
        elif is_small and is_backward:
            finish_grads(context, dtype_id, &args)
        elif is_small:
            finish_results(context, dtype_id, &args)
        else:
            if statistics == NULL:
                statistics = allocate_scratch(context, blocks, GPU_STATISTIC_COUNT * statistic_bytes)
                set_statistics(&args, statistics, statistic_bytes)
            run_blocks(context, dtype_id, params.allows_tf32, &args, is_backward)
    return 0


cdef int launch_forward(Backend backend, OperandInfo* operands, void* parameters) except -1:
    return run_attention(get_context(backend), operands, <AttentionParams*>parameters, False)


cdef int launch_backward(Backend backend, OperandInfo* operands, void* parameters) except -1:
    return run_attention(get_context(backend), operands, <AttentionParams*>parameters, True)


cdef int launch_keep_mask(Backend backend, OperandInfo* operands, void* parameters) except -1:
    cdef const AttentionParams* params = <AttentionParams*>parameters
    cdef AttentionArgs args
    memset(&args, 0, sizeof(args))
    set_dropout(&args, &operands[0], params.keep_scale)
    args.weights, args.head_count, args.key_count = operands[1].data, params.head_count, params.key_count
    return sample_keep_mask(get_context(backend), &args)


register_kernel("attention.forward", DEVICE_CUDA, launch_forward)
register_kernel("attention.backward", DEVICE_CUDA, launch_backward)
register_kernel("attention.keep_mask", DEVICE_CUDA, launch_keep_mask)
