"""Attention by cuDNN's fused kernels.

cuDNN compiles a plan for each shape and strides. It reads the operands in place if their layout allows that, unless
their lengths keep changing. Otherwise it gets copies whose lengths are padded to a power of two, with the true lengths
in device memory. Its batch is the first two batch dimensions, and its heads are the last one and the group.
"""

from libcpp cimport bool as cpp_bool

from ctensor._dtype cimport FLOAT32, INT32, INT64, itemsizes
from ctensor._kernels.attention cimport ANY_SAMPLER, CUDNN_SAMPLER, NATIVE_SAMPLER
from ctensor._shape cimport Index, round_up
from ctensor.cuda._backend.attention_kernels cimport (
    BOOL_MASK, CUDNN_PRODUCER, ELEMENT_MASK, FLOAT32_MASK, GRAD_RESULT_MATRIX, GRAD_VALUE_MATRIX, LOG_SUM_MATRIX,
    MASK_MATRIX, MAX_HEAD_GROUP_SIZE, NO_MASK, NO_PRODUCER, RESULT_MATRIX, VALUE_MATRIX, HeadMatrices, allocate_scratch,
    count_query_rows, describe_scratch, finish_grads, finish_results, get_row_size, has_masking, is_key_matrix,
    stage_inputs, stage_log_sums, stage_mask,
)

from ctensor._runtime.backend_flags import allows_cudnn_attention, requires_deterministic_cudnn
from ctensor._runtime.determinism import report_nondeterminism
from ctensor.cuda._libraries.cudnn import CUDNN, get_plan
from ctensor.cuda._libraries.cudnn_graphs import add_attention

cdef enum:
    MAX_HEAD_SIZE = 256
    MIN_PADDED_LENGTH = 128
    MAX_EXACT_LENGTHS = 4  # the pairs of lengths for which one kind of layer gets plans without padding
    MAX_LAYER_KINDS = 1024
    MAX_EXPANDED_BIAS_BYTES = 1 << 28  # for a mask that has one row for all queries

# By MatrixId
cdef tuple TENSOR_NAMES = ("query", "key", "value", "grad_result", "result", "grad_query", "grad_key", "grad_value")
cdef dict exact_lengths = {}  # by kind of layer: a set of pairs of lengths


cdef Index pad_length(Index length) noexcept:
    cdef Index padded_length = MIN_PADDED_LENGTH
    while padded_length < length:
        padded_length *= 2
    return padded_length


cdef inline bint is_used(int matrix_id, bint is_backward) noexcept:
    return is_backward or matrix_id <= VALUE_MATRIX or matrix_id == RESULT_MATRIX


cdef Index merge_strides(Index outer_size, Index outer_stride, Index inner_size, Index inner_stride) noexcept:
    """Return the stride of two dimensions as one, or 0 if there is none."""
    if inner_size == 1:
        return outer_stride
    return inner_stride if outer_size == 1 or outer_stride == inner_size * inner_stride else 0


cdef tuple describe_matrices(const AttentionArgs* args, int matrix_id, const HeadMatrices* matrices, Index itemsize):
    """Return the sizes and the strides of [batch, head, position, column], or None if cuDNN cannot address them."""
    cdef bint is_key = is_key_matrix(matrix_id)
    cdef Index group_size = 1 if is_key else args.group_size, width = get_row_size(args, matrix_id), extent = width
    cdef const Index* batch_sizes = &args.batch_sizes[0]
    cdef Index[3] sizes = [batch_sizes[0] * batch_sizes[1], batch_sizes[2] * group_size,
                           args.staged_key_count if is_key else args.staged_query_count]
    cdef Index[3] strides = [
        merge_strides(batch_sizes[0], matrices.batch_strides[0], batch_sizes[1], matrices.batch_strides[1]),
        merge_strides(batch_sizes[2], matrices.batch_strides[2], group_size, matrices.group_stride),
        matrices.row_stride,
    ]
    cdef int d
    for d in range(3):
        strides[d] //= itemsize
        if sizes[d] > 1 and strides[d] < width:
            return None
        if sizes[d] > 1:
            extent = max(extent, sizes[d] * strides[d])
    for d in range(3):
        if sizes[d] == 1:  # cuDNN checks even these strides
            strides[d] = extent
    return (sizes[0], sizes[1], sizes[2], width), (strides[0], strides[1], strides[2], 1)


cdef tuple describe_dense(Index batch_size, Index head_count, Index length, Index width, Index pitch):
    return (batch_size, head_count, length, width), (head_count * length * pitch, length * pitch, pitch, 1)


cdef bint can_run_in_place(AttentionArgs* args, int dtype_id, bint is_backward) except -1:
    cdef const HeadMatrices* matrices
    cdef int matrix_id
    # The dropout mask depends on the shape, which must therefore not depend on the layout of the result's gradient.
    if args.seed or args.query_count == 1 or args.key_count == 1:
        return False
    for matrix_id in range(GRAD_VALUE_MATRIX + 1):
        matrices = &args.operands[matrix_id]
        if is_used(matrix_id, is_backward) and not (
                matrices.data and matrices.is_aligned and not matrices.has_compute_dtype
                and describe_matrices(args, matrix_id, matrices, itemsizes[dtype_id]) is not None):
            return False
    if args.query_count == pad_length(args.query_count) and args.key_count == pad_length(args.key_count):
        return True
    if requires_deterministic_cudnn():  # the choice of a plan must not depend on earlier calls
        return False
    if len(exact_lengths) > MAX_LAYER_KINDS:
        exact_lengths.clear()
    cdef set known_lengths = exact_lengths.setdefault(
        (dtype_id, args.key_size, args.value_size, args.group_size, args.is_causal, args.mask_kind), set()
    )
    lengths = args.query_count, args.key_count
    if len(known_lengths) < MAX_EXACT_LENGTHS:
        known_lengths.add(lengths)
    return lengths in known_lengths


def forget_exact_lengths() -> None:
    exact_lengths.clear()


cdef void shrink_to_mask(AttentionArgs* args) noexcept:
    """Reduce cuDNN's batch, and its heads, to size 1 if the mask is the same along them."""
    cdef const HeadMatrices* mask = &args.operands[MASK_MATRIX]
    if mask.batch_strides[0] == mask.batch_strides[1] == 0:
        args.batch_sizes[0] = args.batch_sizes[1] = 1
    if mask.batch_strides[2] == mask.group_stride == 0:
        args.batch_sizes[2] = args.group_size = 1
    args.head_count = args.batch_sizes[0] * args.batch_sizes[1] * args.batch_sizes[2]


cdef tuple describe_tensors(const AttentionArgs* args, int dtype_id, bint is_backward, bint is_padded):
    """Return the name, the dtype id, the sizes and the strides of each tensor of the graph."""
    cdef Index batch_size = args.batch_sizes[0] * args.batch_sizes[1], head_count = args.batch_sizes[2], width
    cdef Index query_count = args.staged_query_count, key_count = args.staged_key_count
    cdef AttentionArgs mask_args
    cdef list tensors = []
    cdef int matrix_id
    for matrix_id in range(GRAD_VALUE_MATRIX + 1):
        if not is_used(matrix_id, is_backward):
            continue
        width = get_row_size(args, matrix_id)
        if not is_padded:
            layout = describe_matrices(args, matrix_id, &args.operands[matrix_id], itemsizes[dtype_id])
        elif is_key_matrix(matrix_id):
            layout = describe_dense(batch_size, head_count, key_count, width, width)
        else:
            layout = describe_dense(batch_size, head_count * args.group_size, query_count, width, width)
        tensors.append((TENSOR_NAMES[matrix_id], dtype_id, layout))
    if args.log_sums or args.mask_kind != NO_MASK or args.seed:
        layout = describe_dense(batch_size, head_count * args.group_size, query_count, 1, 1)
        tensors.append(("log_sums", <int>FLOAT32, layout))
    if args.mask_kind != NO_MASK:
        mask_args = args[0]
        shrink_to_mask(&mask_args)
        layout = describe_dense(mask_args.batch_sizes[0] * mask_args.batch_sizes[1],
                                mask_args.batch_sizes[2] * mask_args.group_size, query_count, key_count,
                                round_up(key_count, 8))
        tensors.append(("bias", dtype_id, layout))
    if is_padded:
        layout = describe_dense(batch_size, 1, 1, 1, 1)
        tensors += [("query_lengths", <int>INT32, layout), ("key_lengths", <int>INT32, layout)]
    if args.seed:
        layout = describe_dense(1, 1, 1, 1, 1)
        tensors += [("seed", <int>INT64, layout), ("offset", <int>INT64, layout)]
    return tuple(tensors)


cdef HeadMatrices allocate_matrices(Context context, list blocks, const AttentionArgs* args, Index group_size,
                                    Index length, Index row_bytes) except *:
    cdef Index head_bytes = group_size * length * row_bytes
    cdef char* data = allocate_scratch(context, blocks, args.head_count * head_bytes)
    return describe_scratch(args, data, head_bytes, length * row_bytes, row_bytes)


cdef int run_plan(Context context, object plan, int dtype_id, AttentionArgs* args, bint is_backward,
                  bint is_padded) except -1:
    cdef Index itemsize = itemsizes[dtype_id], batch_size = args.batch_sizes[0] * args.batch_sizes[1]
    cdef AttentionArgs mask_args
    cdef list blocks = [], addresses = []  # in the order of `describe_tensors`
    cdef bint is_key
    cdef int matrix_id
    for matrix_id in range(GRAD_VALUE_MATRIX + 1):
        if not is_used(matrix_id, is_backward):
            continue
        is_key = is_key_matrix(matrix_id)
        args.staged[matrix_id] = args.operands[matrix_id]
        if is_padded:
            args.staged[matrix_id] = allocate_matrices(
                context, blocks, args, 1 if is_key else args.group_size,
                args.staged_key_count if is_key else args.staged_query_count, get_row_size(args, matrix_id) * itemsize,
            )
        addresses.append(<size_t>args.staged[matrix_id].data)
    cdef bint may_have_inexact_log_sums = is_backward and args.mask_kind == ELEMENT_MASK
    if args.log_sums and not (is_padded or may_have_inexact_log_sums):
        args.staged[LOG_SUM_MATRIX] = describe_scratch(
            args, <char*>args.log_sums, args.group_size * args.query_count * 4, args.query_count * 4, 4
        )
    elif args.log_sums or args.mask_kind != NO_MASK or args.seed:
        args.staged[LOG_SUM_MATRIX] = allocate_matrices(context, blocks, args, args.group_size,
                                                        args.staged_query_count, 4)
    if args.staged[LOG_SUM_MATRIX].data:
        addresses.append(<size_t>args.staged[LOG_SUM_MATRIX].data)
    if args.mask_kind != NO_MASK:
        mask_args = args[0]
        shrink_to_mask(&mask_args)
        mask_args.staged[MASK_MATRIX] = allocate_matrices(context, blocks, &mask_args, mask_args.group_size,
                                                          args.staged_query_count,
                                                          round_up(args.staged_key_count, 8) * itemsize)
        stage_mask(context, dtype_id, &mask_args)
        addresses.append(<size_t>mask_args.staged[MASK_MATRIX].data)
    if args.seed and has_masking(args) and not is_backward:
        args.uses_native_dropout = <cpp_bool*>allocate_scratch(context, blocks, args.head_count)
        context.zero_memory(<char*>args.uses_native_dropout, args.head_count)
    if is_padded:
        args.query_lengths = <int*>allocate_scratch(context, blocks, batch_size * sizeof(int))
        args.key_lengths = <int*>allocate_scratch(context, blocks, batch_size * sizeof(int))
        stage_inputs(context, dtype_id, args, RESULT_MATRIX + 1 if is_backward else GRAD_RESULT_MATRIX)
        addresses += [<size_t>args.query_lengths, <size_t>args.key_lengths]
    elif may_have_inexact_log_sums:
        stage_log_sums(context, dtype_id, args)
    if args.seed:
        addresses += [<size_t>args.seed, <size_t>(args.seed + 2)]
    plan.execute(context, addresses)
    args.producer, args.recomputes_non_finite = CUDNN_PRODUCER, has_masking(args)
    args.probes_heads = not is_padded and args.mask_kind == NO_MASK and (
        args.key_count == args.total_key_count or not is_backward)  # the gradients of hidden keys are yet to be zeroed
    if is_backward:
        return finish_grads(context, dtype_id, args) if is_padded or has_masking(args) else 0
    if is_padded or has_masking(args) or args.log_sums:
        finish_results(context, dtype_id, args)
    if args.uses_native_dropout:
        args.producer = NO_PRODUCER
        finish_results(context, dtype_id, args)
    return 0


cdef bint is_supported(Context context, int dtype_id, const AttentionArgs* args) noexcept:
    """Return False for what cuDNN is known to reject or to compute differently, or would need too much padding."""
    cdef AttentionArgs mask_args = args[0]
    if (itemsizes[dtype_id] != 2 or context.capability < 80 or (args.key_size | args.value_size) % 8
            or max(args.key_size, args.value_size) > MAX_HEAD_SIZE or args.mask_kind == FLOAT32_MASK
            or not 0 < args.scale < 1e30 or (args.seed and args.keep_scale == 0)):
        return False
    if args.group_size > MAX_HEAD_GROUP_SIZE and 4 * args.query_count <= MIN_PADDED_LENGTH:
        return False
    if args.mask_kind not in (BOOL_MASK, ELEMENT_MASK) or args.operands[MASK_MATRIX].row_stride:
        return True
    shrink_to_mask(&mask_args)
    return 2.0 * count_query_rows(&mask_args) * args.key_count <= MAX_EXPANDED_BIAS_BYTES


cdef bint try_cudnn_attention(Context context, int dtype_id, const AttentionArgs* call, bint is_backward,
                              DropoutSampler sampler) except -1:
    """Enqueue the attention, and return True, unless cuDNN is missing, disabled or does not support it."""
    if call.seed and sampler == CUDNN_SAMPLER:
        if is_backward:
            report_nondeterminism("the gradient of cuDNN's attention")
    elif ((call.seed and sampler == NATIVE_SAMPLER) or not is_supported(context, dtype_id, call)
          or not allows_cudnn_attention() or not CUDNN.is_available()
          or ((is_backward or call.seed != NULL) and requires_deterministic_cudnn())):
        return False
    cdef AttentionArgs args = call[0]
    args.staged_query_count, args.staged_key_count = args.query_count, args.key_count
    args.staged_key_size, args.staged_value_size = args.key_size, args.value_size
    cdef bint is_padded = <size_t>args.log_sums % 16 != 0 or not can_run_in_place(&args, dtype_id, is_backward)
    if is_padded:
        args.staged_query_count, args.staged_key_count = pad_length(args.query_count), pad_length(args.key_count)
    options = args.is_causal, args.scale, 1 - 1 / args.keep_scale if args.seed else 0.0
    # Only cuDNN's own backward pass can follow its dropout.
    if (args.seed and sampler == ANY_SAMPLER
            and get_plan(context, add_attention, describe_tensors(&args, dtype_id, True, True), options) is None):
        return False
    plan = get_plan(context, add_attention, describe_tensors(&args, dtype_id, is_backward, is_padded), options)
    if plan is not None:
        run_plan(context, plan, dtype_id, &args, is_backward, is_padded)
    elif args.seed and sampler == CUDNN_SAMPLER:
        raise RuntimeError("cuDNN drew the dropout mask of attention, but has no plan that draws it again")
    return plan is not None
