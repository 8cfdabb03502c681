"""Launch the fused attention kernels. These functions record no gradient.

The batch dimensions of the operands broadcast. If both `key` and `value` broadcast along the last one, the query heads
along it form a group, which the kernels compute as one matrix.
"""

cimport cython
from libc.string cimport memset

from ctensor._backend cimport READ, READ_WRITE, WRITE, Access, Kernel, OperandInfo, get_kernel
from ctensor._core cimport Tensor, Version, allocate_tensor, make_alias
from ctensor._dtype cimport BOOL, FLOAT32, INT64, DType, get_dtype
from ctensor._kernels.attention cimport (
    ANY_SAMPLER, ATTENTION_OPERAND_COUNT, COLUMN_DIM, CUDNN_SAMPLER, DROPOUT_SEED_LENGTH, FIRST_BATCH_DIM,
    GPU_STATISTIC_COUNT, GRAD_KEY, GRAD_QUERY, GRAD_RESULT, GRAD_VALUE, GROUP_DIM, KEEP_MASK, KEY, MASK,
    MAX_DECODING_ROWS, NATIVE_SAMPLER, QUERY, RESULT, ROW_DIM, SPLIT_DIM, STATISTICS, VALUE, AttentionParams,
    DropoutSampler,
)
from ctensor._ops.nn.allocation cimport allocate_vector
from ctensor._runtime.copy cimport make_contiguous_no_grad
from ctensor._runtime.launch cimport launch, set_operand
from ctensor._shape cimport (
    MAX_DIMS, Geometry, Index, append_dim, as_list, broadcast_with, ceil_div, set_contiguous_strides, set_strides_like,
)
from ctensor._thread_state cimport DEVICE_CUDA

from typing import Any

from ctensor._ops.matmul.precision import get_float32_matmul_precision

cdef Kernel FORWARD = get_kernel("attention.forward"), BACKWARD = get_kernel("attention.backward")
cdef Kernel SAMPLE_KEEP_MASK = get_kernel("attention.keep_mask")

cdef struct AttentionCall:
    AttentionParams params
    OperandInfo operands[<int>ATTENTION_OPERAND_COUNT]
    Geometry batch  # the broadcast batch shape, which includes the group
    bint is_on_gpu


@cython.final
cdef class DropoutSeed:
    """The seed from which a GPU's kernels generate the keep mask, so that no flag is stored for each weight."""

    cdef Tensor words
    cdef DropoutSampler sampler

    def __cinit__(self, like: Tensor):
        self.words, self.sampler = allocate_vector(like, get_dtype(INT64), DROPOUT_SEED_LENGTH), ANY_SAMPLER
        self.words.random_(1 << 62)

    def compute_keep_mask(self, shape: tuple, query: Tensor, key: Tensor, value: Tensor, options: tuple,
                          statistics: Tensor) -> Tensor:
        """Return the mask that the forward pass has drawn for weights of `shape`."""
        cdef AttentionParams params
        cdef OperandInfo operands[2]
        cdef Tensor keep_mask = self.words.new_empty(shape, dtype=get_dtype(BOOL))
        params.key_count, params.keep_scale = shape[-1], options[2]
        params.head_count = keep_mask.numel // params.key_count
        set_operand(&operands[0], self.words, READ)
        set_operand(&operands[1], keep_mask, WRITE)
        launch(SAMPLE_KEEP_MASK, keep_mask.storage.backend, operands, 2, &params)
        if self.sampler != CUDNN_SAMPLER:
            return keep_mask
        # cuDNN's generator is not documented, so read its mask by attending uniformly to blocks of an identity matrix.
        query, key = [tensor.new_zeros(tensor.size(-1)).expand(tensor.shape) for tensor in (query, key)]
        has_native_mask = statistics[:params.head_count].isnan().view(*shape[:-1], 1)  # see attention_args.h
        for start in range(0, params.key_count, value.size(-1)):
            identity = value.new_zeros(value.shape[-2:])
            identity.diagonal(-start).fill_(1)
            weights, _ = compute_fused_attention(query, key, identity.expand(value.shape), None, self, options, False,
                                                 False)
            block = keep_mask[..., start:start + value.size(-1)]
            block.copy_(block.where(has_native_mask, weights[..., :block.size(-1)] != 0))
        return keep_mask


cdef inline Index get_size(Tensor tensor, int dim) noexcept:
    """Return the size of `dim`, which is negative, or 1 if there is no such dimension."""
    return tensor.sizes[tensor.ndim + dim] if tensor.ndim + dim >= 0 else 1


cdef inline Index get_byte_stride(Tensor tensor, int dim) noexcept:
    return tensor.strides[tensor.ndim + dim] * tensor.dtype.itemsize if get_size(tensor, dim) != 1 else 0


def check_attention_inputs(query: Tensor, key: Tensor, value: Tensor, Tensor mask) -> None:
    """Raise unless the dtypes agree, and the last two dimensions of `query`, `key` and `value`."""
    if not query.dtype.is_floating_point or query.dtype.itemsize == 1:
        raise NotImplementedError(f"query must have a floating-point dtype of 16 bits or more, but got {query.dtype}")
    if key.dtype is not query.dtype or value.dtype is not query.dtype:
        raise RuntimeError(
            f"query, key and value must have one dtype, but got {query.dtype}, {key.dtype} and {value.dtype}"
        )
    if mask is not None and mask.dtype is not query.dtype and mask.dtype.name not in ("bool", "float32"):
        raise RuntimeError(f"attn_mask must have dtype bool, float32 or {query.dtype}, but got {mask.dtype}")
    if (min(query.ndim, key.ndim, value.ndim) < 2 or get_size(key, -1) != get_size(query, -1)
            or get_size(key, -2) != get_size(value, -2)):
        shapes = [list(tensor.shape) for tensor in (query, key, value)]
        raise RuntimeError(
            f"query, key and value must have shapes [..., L, E], [..., S, E] and [..., S, V], but got {shapes}"
        )


def should_preserve_query_strides(query: Tensor, key: Tensor, value: Tensor, Tensor mask, enable_gqa: bool) -> bool:
    """Return whether PyTorch orders the result's dimensions as the query's. Otherwise its result is contiguous.

    In the query's order, heads that were split from one dimension merge again without a copy.
    """
    return (
        query.ndim == key.ndim == value.ndim == 4 and key.numel > 0
        and query.sizes[0] == key.sizes[0] == value.sizes[0]
        and key.sizes[1] == value.sizes[1] and (enable_gqa or query.sizes[1] == key.sizes[1])
        and key.sizes[3] == value.sizes[3]
        and query.strides[3] == key.strides[3] == value.strides[3] == 1
        and (mask is None or (mask.ndim in (2, 4) and not mask.requires_grad))
    )


cdef inline bint has_contiguous_rows(Tensor tensor) noexcept:
    return get_size(tensor, -1) == 1 or get_byte_stride(tensor, -1) == tensor.dtype.itemsize


cdef Tensor ensure_contiguous_rows(Tensor tensor, DType dtype):
    return tensor if tensor.dtype is dtype and has_contiguous_rows(tensor) else make_contiguous_no_grad(tensor, dtype)


cdef int init_call(AttentionCall* call, Tensor query, Tensor key, Tensor value, tuple options) except -1:
    cdef AttentionParams* params = &call.params
    cdef int d
    params.is_causal, params.scale, params.keep_scale = options
    params.query_count, params.key_count = get_size(query, -2), get_size(key, -2)
    params.key_size, params.value_size = get_size(key, -1), get_size(value, -1)
    params.group_size = get_size(query, -3) if get_size(key, -3) == get_size(value, -3) == 1 else 1
    params.batch_ndim, params.head_count, params.query_split_count, params.key_split_count = 0, 1, 1, 1
    call.is_on_gpu = query.storage.backend.device_type == DEVICE_CUDA
    params.allows_tf32 = call.is_on_gpu and query.dtype.id == FLOAT32 and get_float32_matmul_precision() != "highest"
    params.dropout_sampler = NATIVE_SAMPLER
    call.batch.ndim = 0
    broadcast_with(&call.batch, query.ndim - 2, query.sizes)
    broadcast_with(&call.batch, key.ndim - 2, key.sizes)
    broadcast_with(&call.batch, value.ndim - 2, value.sizes)
    for d in range(call.batch.ndim - (params.group_size > 1)):
        if call.batch.sizes[d] > 1:
            params.batch_sizes[params.batch_ndim] = call.batch.sizes[d]
            params.batch_ndim += 1
            params.head_count *= call.batch.sizes[d]  # it overflows only if the result is too large to allocate
    return 0


cdef int set_call_operand(AttentionCall* call, int index, Tensor tensor, Access access, Index row_count,
                          Index column_count) except -1:
    """Describe `tensor`, which must broadcast to the batch shape, `row_count` and `column_count`."""
    cdef OperandInfo* operand = &call.operands[index]
    cdef bint is_mask = index == MASK or index == KEEP_MASK
    cdef int d, dim, batch_dim = FIRST_BATCH_DIM
    set_operand(operand, tensor, access)
    memset(operand.strides, 0, (FIRST_BATCH_DIM + call.params.batch_ndim) * sizeof(Index))
    if tensor is None:
        return 0
    cdef bint is_valid = (
        (tensor.ndim <= call.batch.ndim + 2 or access != READ) and get_size(tensor, -2) in (1, row_count)
        and (get_size(tensor, -1) in (1, column_count) if is_mask
             else get_size(tensor, -1) == column_count and has_contiguous_rows(tensor))
    )
    operand.strides[<int>ROW_DIM] = get_byte_stride(tensor, -2)
    operand.strides[<int>COLUMN_DIM] = get_byte_stride(tensor, -1)
    operand.strides[<int>SPLIT_DIM] = get_byte_stride(tensor, -3 - call.batch.ndim)
    for d in range(call.batch.ndim):
        dim = d - call.batch.ndim - 2
        is_valid &= get_size(tensor, dim) in (1, call.batch.sizes[d])
        if dim == -3 and call.params.group_size > 1:
            operand.strides[<int>GROUP_DIM] = get_byte_stride(tensor, dim)
        elif call.batch.sizes[d] > 1:
            operand.strides[batch_dim] = get_byte_stride(tensor, dim)
            batch_dim += 1
    if not is_valid:
        raise RuntimeError(
            f"{'attn_mask' if index == MASK else 'each operand'} must broadcast to the shape "
            f"{as_list(call.batch.ndim, call.batch.sizes) + [row_count, column_count]}, but got {list(tensor.shape)}"
        )
    return 0


cdef int set_call_inputs(AttentionCall* call, Tensor query, Tensor key, Tensor value, Tensor mask,
                         object keep_mask) except -1:
    cdef const AttentionParams* params = &call.params
    set_call_operand(call, QUERY, query, READ, params.query_count, params.key_size)
    set_call_operand(call, KEY, key, READ, params.key_count, params.key_size)
    set_call_operand(call, VALUE, value, READ, params.key_count, params.value_size)
    set_call_operand(call, MASK, mask, READ, params.query_count, params.key_count)
    if not isinstance(keep_mask, DropoutSeed):
        return set_call_operand(call, KEEP_MASK, keep_mask, READ, params.query_count, params.key_count)
    call.params.dropout_sampler = (<DropoutSeed>keep_mask).sampler
    set_operand(&call.operands[<int>KEEP_MASK], (<DropoutSeed>keep_mask).words, READ)
    return 0


cdef inline Index count_gpu_statistics(const AttentionParams* params) noexcept:
    return GPU_STATISTIC_COUNT * params.head_count * params.group_size * params.query_count


cdef int set_call_statistics(AttentionCall* call, Tensor statistics, Access access) except -1:
    if not call.is_on_gpu or statistics is None:
        return set_call_operand(call, STATISTICS, statistics, access, call.params.query_count, 2)
    if statistics.ndim != 1 or statistics.numel != count_gpu_statistics(&call.params):
        raise RuntimeError(
            f"the saved statistics must have shape [{count_gpu_statistics(&call.params)}], but got "
            f"{list(statistics.shape)}"
        )
    set_operand(&call.operands[<int>STATISTICS], statistics, access)
    return 0


cdef Tensor allocate_output(const AttentionCall* call, Tensor like, DType dtype, Index row_count, Index column_count,
                            bint preserves_strides, bint has_group=True, Index split_count=1):
    """Allocate a matrix with contiguous rows for each head. More than one split adds a first dimension."""
    cdef Geometry geometry
    cdef Index like_strides[MAX_DIMS]
    cdef const Index* strides = like_strides
    cdef int d
    geometry.ndim = 0
    if split_count > 1:
        append_dim(&geometry, split_count, 0)
    for d in range(call.batch.ndim):
        append_dim(&geometry, call.batch.sizes[d], 0)
    if call.params.group_size > 1 and not has_group:
        geometry.sizes[geometry.ndim - 1] = 1
    append_dim(&geometry, row_count, 0)
    append_dim(&geometry, column_count, 0)
    if preserves_strides and like.ndim == geometry.ndim:
        for d in range(like.ndim - 1):
            like_strides[d] = 2 * like.strides[d]
        like_strides[like.ndim - 1] = 1  # the smallest, even if the rows of `like` overlap
        set_strides_like(&geometry, &strides, 1)
    else:
        set_contiguous_strides(&geometry)
    return allocate_tensor(dtype, &geometry, like.storage.backend)


def compute_fused_attention(query: Tensor, key: Tensor, value: Tensor, Tensor mask, keep_mask: Any, options: tuple,
                            preserves_strides: bool, needs_statistics: bool, is_recomputed: bool = False) -> Any:
    """Return the attention of tensors that are not empty, and the statistics that its gradients need, or None.

    `options` is `(is_causal, scale, keep_scale)`. `keep_mask` is None, a bool tensor or, on a GPU, a `DropoutSeed`.
    Even with `needs_statistics`, the CPU gives none if the gradients need a result with other roundings. The backward
    pass then obtains both with `is_recomputed`.
    """
    cdef AttentionCall call
    cdef const AttentionParams* params = &call.params
    cdef DType dtype = query.dtype, compute_dtype = get_dtype(dtype.compute_id)
    cdef Tensor statistics = None
    query, key = ensure_contiguous_rows(query, dtype), ensure_contiguous_rows(key, dtype)
    value = ensure_contiguous_rows(value, dtype)
    init_call(&call, query, key, value, options)
    cdef Tensor result = allocate_output(&call, query, compute_dtype if is_recomputed and not call.is_on_gpu else dtype,
                                         params.query_count, params.value_size, preserves_strides)
    if call.is_on_gpu:
        statistics = allocate_vector(query, compute_dtype, count_gpu_statistics(params)) if needs_statistics else None
    elif is_recomputed or (
        needs_statistics and dtype is compute_dtype and params.query_count * params.group_size > MAX_DECODING_ROWS
    ):
        statistics = allocate_output(&call, query, compute_dtype, params.query_count, 2, False)
    set_call_inputs(&call, query, key, value, mask, keep_mask)
    set_call_operand(&call, RESULT, result, WRITE, params.query_count, params.value_size)
    set_call_statistics(&call, statistics, WRITE)
    launch(FORWARD, query.storage.backend, call.operands, STATISTICS + 1, &call.params)
    if isinstance(keep_mask, DropoutSeed):
        (<DropoutSeed>keep_mask).sampler = params.dropout_sampler
    return result, statistics


cdef void choose_split_counts(AttentionParams* params) noexcept:
    """Divide a few heads into enough tasks for many threads, unless the tasks would be too small to be efficient."""
    cdef Index row_count = params.query_count * params.group_size, count = 1, long_count = 1
    cdef Index short_length = min(row_count, params.key_count), long_length = max(row_count, params.key_count)
    while params.head_count * count < 64 and short_length // count >= (256 if params.head_count * count < 8 else 512):
        count *= 2
    # Splitting only the long sequence takes partial gradients of the short one, which must not need more memory.
    while params.head_count * long_count < 64 and long_length // long_count >= 2 * max(short_length, 256):
        long_count *= 2
    params.query_split_count = params.key_split_count = count
    if long_count > count:
        params.query_split_count = long_count if row_count == long_length else 1
        params.key_split_count = 1 if row_count == long_length else long_count


cdef Tensor allocate_grad(const AttentionCall* call, Tensor input, bint is_query, Index split_count):
    """Allocate the gradient of `input` for every head. It has the compute dtype if it is yet to be summed."""
    cdef Index matrix_count = call.params.head_count * (call.params.group_size if is_query else 1)
    cdef Index row_count = get_size(input, -2), column_count = get_size(input, -1)
    cdef bint is_final = call.is_on_gpu and input.numel == matrix_count * row_count * column_count
    return allocate_output(call, input, input.dtype if is_final else get_dtype(input.dtype.compute_id), row_count,
                           column_count, True, is_query, split_count)


def compute_fused_attention_grads(grad: Tensor, query: Tensor, key: Tensor, value: Tensor, Tensor mask,
                                  keep_mask: Any, options: tuple, result: Tensor, statistics: Tensor,
                                  needs_input_grad: tuple) -> Any:
    """Return the gradients of `query`, `key` and `value`, not yet summed to their shapes or rounded."""
    cdef AttentionCall call
    cdef AttentionParams* params = &call.params
    cdef DType dtype = query.dtype, compute_dtype = get_dtype(dtype.compute_id)
    cdef Tensor grad_query = None, grad_key = None, grad_value = None
    check_attention_inputs(query, key, value, mask)  # an unpack hook may have returned any tensor
    query, key = ensure_contiguous_rows(query, dtype), ensure_contiguous_rows(key, dtype)
    value, grad = ensure_contiguous_rows(value, dtype), ensure_contiguous_rows(grad, dtype)
    statistics = ensure_contiguous_rows(statistics, compute_dtype)
    init_call(&call, query, key, value, options)
    result = ensure_contiguous_rows(result, dtype if call.is_on_gpu else compute_dtype)
    if not call.is_on_gpu:
        choose_split_counts(params)
    cdef Index query_partial_count = ceil_div(params.key_split_count, params.query_split_count)
    cdef Index key_partial_count = ceil_div(params.query_split_count, params.key_split_count)
    if needs_input_grad[0]:
        grad_query = allocate_grad(&call, query, True, query_partial_count)
    if needs_input_grad[1]:
        grad_key = allocate_grad(&call, key, False, key_partial_count)
    if needs_input_grad[2]:
        grad_value = allocate_grad(&call, value, False, key_partial_count)
    set_call_inputs(&call, query, key, value, mask, keep_mask)
    set_call_operand(&call, RESULT, result, READ, params.query_count, params.value_size)
    set_call_statistics(&call, statistics, READ)
    set_call_operand(&call, GRAD_RESULT, grad, READ, params.query_count, params.value_size)
    set_call_operand(&call, GRAD_QUERY, grad_query, READ_WRITE, params.query_count, params.key_size)
    set_call_operand(&call, GRAD_KEY, grad_key, READ_WRITE, params.key_count, params.key_size)
    set_call_operand(&call, GRAD_VALUE, grad_value, READ_WRITE, params.key_count, params.value_size)
    launch(BACKWARD, query.storage.backend, call.operands, ATTENTION_OPERAND_COUNT, params)
    return grad_query, grad_key, grad_value


def make_unversioned_alias(result: Tensor) -> Tensor:
    """Return an alias of a new tensor that can be saved without making a later write to that tensor an error.

    The version counter of `result` is reset, so that `is_storage_modified` reports only later ones.
    """
    cdef Tensor alias = make_alias(result)
    alias.own_version, result.storage.version = Version(), 0
    return alias


def is_storage_modified(alias: Tensor) -> bool:
    """Return whether an in-place operation has written to the storage of `alias` since `make_unversioned_alias`."""
    return alias.storage.version != 0
