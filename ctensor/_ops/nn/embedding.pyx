"""The lookup of embedding rows, the reduction of bags of them, and their gradients."""

from ctensor._backend cimport READ, READ_WRITE, WRITE, Access, Kernel, OperandInfo, get_kernel
from ctensor._core cimport Tensor, allocate_tensor, get_geometry, make_alias
from ctensor._dtype cimport INT64, INTEGRAL, DType, check_arithmetic_dtype, get_dtype
from ctensor._kernels.embedding cimport BAG_MAX, BAG_MEAN, BagMode, EmbeddingBagParams, EmbeddingParams
from ctensor._ops.indexing.advanced cimport compute_index_offsets, index_tensor, make_selection, read_selection
from ctensor._ops.nn.allocation cimport allocate_matrix, allocate_vector
from ctensor._ops.nn.operands cimport make_flat_operand
from ctensor._runtime.autograd_graph cimport (
    Derivative, create_grad_node, get_grad_mode, set_history, should_record_grad,
)
from ctensor._runtime.copy cimport ensure_on_device_no_grad, make_contiguous_no_grad
from ctensor._runtime.launch cimport launch, set_operand
from ctensor._runtime.tensor_iterator cimport check_same_device, is_cpu_tensor
from ctensor._shape cimport Geometry, Index, append_dim, set_contiguous_strides

from ctensor._ops.pointwise.composite import upcast_reduced_float

cdef Kernel FORWARD = get_kernel("embedding.forward"), BACKWARD = get_kernel("embedding.backward")
cdef Kernel BAG = get_kernel("embedding.bag"), BAG_DOT = get_kernel("embedding.bag_dot")


cdef int launch_embedding(Kernel kernel, Tensor out, Access access, Tensor source, Tensor indices,
                          EmbeddingParams* params, Tensor bag_ids=None, Tensor factors=None) except -1:
    cdef OperandInfo operands[5]
    set_operand(&operands[0], out, access)
    set_operand(&operands[1], source, READ)
    set_operand(&operands[2], indices, READ)
    set_operand(&operands[3], bag_ids, READ)
    set_operand(&operands[4], factors, READ)
    return launch(kernel, out.storage.backend, operands, 5, params) if params.index_count and params.row_length else 0


def add_gradient_differentiably(grad_accumulator: Tensor, grad: Tensor, indices: Tensor, padding_index: Index,
                                scale_by_frequency: bool) -> None:
    """Add each row of `grad` to its row of `grad_accumulator`, with operators that autograd records."""
    if scale_by_frequency:
        counts = indices.new_zeros(len(grad_accumulator)).index_put_((indices,), indices.new_ones(()), accumulate=True)
        grad = upcast_reduced_float(grad) / counts[indices].unsqueeze(-1)
    if padding_index >= 0:
        grad = grad.masked_fill((indices == padding_index).unsqueeze(-1), 0)
    grad_accumulator.index_put_((indices,), grad, accumulate=True)


def embedding_backward(grad_accumulator: Tensor, grad: Tensor, indices: Tensor, padding_index: Index,
                       scale_by_frequency: bool) -> None:
    """Add each row of `grad` to the row of `grad_accumulator` at its index."""
    if should_record_grad(grad) or should_record_grad(grad_accumulator):
        return add_gradient_differentiably(grad_accumulator, grad, indices, padding_index, scale_by_frequency)
    check_arithmetic_dtype(grad.dtype.id)
    grad = make_contiguous_no_grad(grad, grad.dtype)
    if grad.dtype.is_complex:
        grad, grad_accumulator = grad._as_real(), grad_accumulator._as_real().flatten(1)
    cdef EmbeddingParams params = EmbeddingParams(
        indices.numel, grad_accumulator.sizes[0], grad_accumulator.sizes[1], 0, padding_index, scale_by_frequency)
    launch_embedding(BACKWARD, grad_accumulator, READ_WRITE, grad, indices, &params)


cdef Derivative EMBEDDING = Derivative(
    "embedding", "weight indices padding_index scale_by_frequency", weight=embedding_backward
)


cdef Tensor check_and_copy_indices(Tensor input, Tensor table, const char* operator_name):
    """Return a bounds-checked copy of `input` on the device of `table`, which later writes to `input` do not affect."""
    if input.dtype.category != INTEGRAL:
        raise RuntimeError(f"input must have an integer dtype, but got {input.dtype}")
    if not is_cpu_tensor(input):
        check_same_device(table, input)
    cdef Tensor indices = compute_index_offsets(input, 0, table.sizes[0], 1, False, operator_name)
    return ensure_on_device_no_grad(indices, table.storage.backend)


cdef EmbeddingParams describe_table(Tensor table, Tensor indices, Index padding_index) noexcept:
    return EmbeddingParams(indices.numel, table.sizes[0], table.sizes[1], table.strides[0] * table.dtype.itemsize,
                           padding_index, False)


def lookup_rows(input: Tensor, weight: Tensor, padding_index: Index, scale_by_frequency: bool) -> Tensor:
    """Return the rows of the matrix `weight` at the indices in `input`. A `padding_index` of -1 means none."""
    cdef Geometry geometry
    cdef EmbeddingParams params
    cdef Tensor result, table = make_alias(weight)
    cdef Tensor indices = None
    if is_cpu_tensor(input) or input.dtype.category != INTEGRAL or should_record_grad(weight):
        indices = check_and_copy_indices(input, table, "embedding")
    if not is_cpu_tensor(table) or indices is None:  # a GPU's gather checks the indices itself, and copies wide words
        selection = make_selection(table, (indices if is_cpu_tensor(input) else input,), False, "embedding")
        result = read_selection(selection, table)
    elif table.strides[1] == 1:
        get_geometry(indices, &geometry)
        append_dim(&geometry, table.sizes[1], 1)
        set_contiguous_strides(&geometry)
        result = allocate_tensor(table.dtype, &geometry, table.storage.backend)
        params = describe_table(table, indices, -1)
        launch_embedding(FORWARD, result, WRITE, table, indices, &params)
    else:
        result = index_tensor(table, (indices,))
    if not should_record_grad(weight):
        return result
    return set_history(create_grad_node(EMBEDDING, (weight, indices, padding_index, scale_by_frequency)), result)


# Bags. The gradients save the checked indices in a tuple, where no hook can replace them.

cdef Tensor make_rows_contiguous(Tensor weight):
    return make_alias(weight) if weight.strides[1] == 1 else make_contiguous_no_grad(weight, weight.dtype)


def bag_weight_backward(grad_accumulator: Tensor, grad: Tensor, Tensor scales, bags: tuple, options: tuple) -> None:
    cdef Tensor indices, bag_ids, sizes, argmax
    cdef EmbeddingParams params
    indices, bag_ids, sizes, argmax = bags
    mode, params.padding_index, params.scale_by_frequency = options
    if indices.numel == 0 or grad.numel == 0:
        return
    if mode == BAG_MAX:
        grad = grad.masked_fill((sizes == 0).unsqueeze(1), 0).to(grad_accumulator.dtype)
        grad_accumulator.scatter_add_(0, argmax, grad)
        return
    if mode == BAG_MEAN:
        grad = upcast_reduced_float(grad) / sizes.clamp_min(1).unsqueeze(1)
    if get_grad_mode():
        grad = upcast_reduced_float(grad)[bag_ids]
        grad = (grad if scales is None else grad * scales.unsqueeze(1)).masked_fill((bag_ids < 0).unsqueeze(1), 0)
        return add_gradient_differentiably(grad_accumulator, grad, indices, -1, params.scale_by_frequency)
    if scales is not None:
        scales = make_flat_operand(scales, get_dtype(grad.dtype.compute_id), indices.numel)
    params.index_count, params.row_count, params.row_length = indices.numel, grad_accumulator.sizes[0], grad.sizes[1]
    launch_embedding(BACKWARD, grad_accumulator, READ_WRITE, make_contiguous_no_grad(grad, grad.dtype), indices,
                     &params, bag_ids, scales)


def bag_scales_backward(grad: Tensor, weight: Tensor, weight_shape: tuple, bags: tuple) -> Tensor:
    cdef Tensor indices = bags[0], bag_ids = bags[1]
    if weight.shape != weight_shape:
        raise RuntimeError(f"the saved weight must have shape {list(weight_shape)}, but got {list(weight.shape)}")
    if grad.numel == 0:
        return grad.new_zeros(indices.numel)
    if get_grad_mode():
        return (upcast_reduced_float(grad)[bag_ids] * weight[indices]).sum(1).masked_fill(bag_ids < 0, 0)
    cdef Tensor table = make_rows_contiguous(weight)
    cdef Tensor dots = allocate_vector(table, get_dtype(table.dtype.compute_id), indices.numel)
    cdef EmbeddingParams params = describe_table(table, indices, -1)
    launch_embedding(BAG_DOT, dots, WRITE, make_contiguous_no_grad(grad, table.dtype), indices, &params, bag_ids, table)
    return dots


cdef Derivative EMBEDDING_BAG = Derivative(
    "embedding_bag", "weight scales bags options", weight=bag_weight_backward, scales=bag_scales_backward
)


def reduce_bags(input: Tensor, weight: Tensor, offsets: Tensor, Tensor scales, int mode, Index padding_index,
                bint scale_by_frequency, bint includes_last_offset, bint returns_indices) -> tuple:
    """Reduce the rows of the floating-point matrix `weight` at each range of the vector `input`.

    `mode` is a BagMode, and `scales` has a factor for each index. Return the result, each index's bag or -1, each bag's
    size, and the row of each maximum. The second and the last are None unless the gradient or the caller needs them.
    """
    cdef OperandInfo operands[8]
    cdef DType int64 = get_dtype(INT64)
    cdef Tensor table = make_rows_contiguous(weight), indices, bag_ids = None, argmax = None, factors = None
    check_arithmetic_dtype(table.dtype.id)
    try:
        indices = check_and_copy_indices(input, table, "embedding_bag")
    except IndexError as error:
        if hasattr(error, "is_deferred"):
            raise
        raise RuntimeError(*error.args) from None  # as in PyTorch
    if not is_cpu_tensor(offsets):
        check_same_device(table, offsets)
    offsets = ensure_on_device_no_grad(make_alias(make_contiguous_no_grad(offsets, int64)), table.storage.backend)
    if scales is not None:
        factors = make_flat_operand(scales, get_dtype(table.dtype.compute_id), indices.numel)
    cdef EmbeddingBagParams params
    params.table = describe_table(table, indices, padding_index)
    params.mode, params.offset_count = <BagMode>mode, offsets.numel
    params.bag_count = offsets.numel - includes_last_offset
    if params.bag_count < 0:
        raise RuntimeError("offsets must have at least 1 element if include_last_offset is True, but got 0")
    cdef bint should_record = should_record_grad(weight) or scales is not None and should_record_grad(scales)
    if returns_indices or should_record and mode != BAG_MAX:
        bag_ids = indices.new_full((indices.numel,), -1)
    if (returns_indices or should_record) and mode == BAG_MAX:
        argmax = allocate_matrix(table, int64, params.bag_count, table.sizes[1])
    cdef Tensor result = allocate_matrix(table, table.dtype, params.bag_count, table.sizes[1])
    cdef Tensor sizes = allocate_vector(table, int64, params.bag_count)
    set_operand(&operands[0], result, WRITE)
    set_operand(&operands[1], sizes, WRITE)
    set_operand(&operands[2], bag_ids, READ_WRITE)
    set_operand(&operands[3], argmax, WRITE)
    set_operand(&operands[4], table, READ)
    set_operand(&operands[5], indices, READ)
    set_operand(&operands[6], offsets, READ)
    set_operand(&operands[7], factors, READ)
    if result.numel:
        launch(BAG, table.storage.backend, operands, 8, &params)
    else:
        sizes.zero_()
    if should_record:
        bags, options = (indices, bag_ids, sizes, argmax), (mode, padding_index, scale_by_frequency)
        set_history(create_grad_node(EMBEDDING_BAG, (weight, scales, bags, options)), result)
    return result, bag_ids, sizes, argmax
