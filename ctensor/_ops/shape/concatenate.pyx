"""Concatenation along an existing or a new dimension."""

from cpython.mem cimport PyMem_Free, PyMem_Malloc

from ctensor._backend cimport READ, WRITE, Kernel, OperandInfo, TensorIterator, get_kernel
from ctensor._core cimport Tensor, allocate_tensor
from ctensor._dtype cimport get_dtype, promote_dtype_ids
from ctensor._kernels.copy cimport MAX_BATCH_COPIES, CopyBatchParams, CopyShape
from ctensor._ops.tensor.metadata cimport has_memory_format
from ctensor._runtime.autograd_graph cimport Derivative, create_grad_node, set_history, should_record_grad
from ctensor._runtime.launch cimport launch, launch_iterator
from ctensor._runtime.ndarray cimport as_operand
from ctensor._runtime.tensor_iterator cimport (
    add_contiguous_operand, add_operand, add_tensor_operand, check_same_device, init_contiguous_iterator, init_iterator,
    reorder_and_coalesce_dims,
)
from ctensor._shape cimport (
    MAX_DIMS, Geometry, Index, add_with_overflow, append_dim, as_list, set_memory_format_strides, wrap_dim,
)
from ctensor._thread_state cimport DEVICE_CUDA
from ctensor._typing cimport Tensors

from ctensor._layout import channels_last, channels_last_3d
from ctensor._runtime.registry import op

cdef Kernel COPY = get_kernel("copy.copy"), COPY_BATCH = get_kernel("copy.copy_batch")


def _cat_backward(grad: Tensor, dim: Index, lengths: list, needs_input_grad: tuple) -> tuple:
    """Split `grad` along `dim` into `lengths`, in which -1 denotes an input of shape [0]."""
    cdef Index length, start = 0
    cdef list grads = []
    for i, length in enumerate(lengths):
        if not needs_input_grad[i]:
            grads.append(None)
        else:
            grads.append(grad.new_zeros(0) if length < 0 else grad.narrow(dim, start, length))
        start += max(length, 0)
    return tuple(grads)


def _stack_backward(grad: Tensor, dim: Index, needs_input_grad: tuple) -> tuple:
    return tuple([grad.select(dim, i) if is_needed else None for i, is_needed in enumerate(needs_input_grad)])


cdef Derivative CAT = Derivative("cat", "tensors dim lengths", backward=_cat_backward, inputs="*tensors")
cdef Derivative STACK = Derivative("stack", "tensors dim", backward=_stack_backward, inputs="*tensors")


cdef list parse_input_tensors(object tensors, object error_type):
    if not isinstance(tensors, (list, tuple)):
        raise TypeError(f"tensors must be a list or tuple of tensors, but got {type(tensors).__name__}")
    if not tensors:
        raise error_type(f"tensors must be non-empty, but got {tensors!r}")
    cdef list inputs = list(tensors)
    cdef Index i
    for i in range(len(inputs)):
        if not isinstance(inputs[i], Tensor):
            inputs[i] = as_operand(inputs[i])
    return inputs


cdef inline bint is_legacy_empty(Tensor tensor) noexcept:
    """Return whether `tensor` has shape [0], which PyTorch concatenates with tensors of any shape."""
    return tensor.ndim == 1 and tensor.numel == 0


cdef object infer_memory_format(list inputs, int ndim):
    if ndim not in (4, 5):
        return None
    memory_format = channels_last if ndim == 4 else channels_last_3d
    for tensor in inputs:
        if (<Tensor>tensor).contiguous or not has_memory_format(tensor, memory_format):
            return None
    return memory_format


cdef inline void init_copy(TensorIterator* iterator, Tensor result, Tensor tensor, int dim, bint is_stack,
                           Index start) noexcept:
    """Describe the copy of `tensor` to the index `start` of `result` along `dim`."""
    cdef Index strides[MAX_DIMS]  # the result's stride for each input dimension
    cdef int d
    if dim == 0 and tensor.contiguous and result.contiguous:
        init_contiguous_iterator(iterator, tensor.numel)
        add_contiguous_operand(iterator, result, WRITE)
        add_contiguous_operand(iterator, tensor, READ)
    else:
        for d in range(tensor.ndim):
            strides[d] = result.strides[d + (is_stack and d >= dim)]
        init_iterator(iterator, tensor.ndim, tensor.sizes)
        add_operand(iterator, result, WRITE, tensor.ndim, tensor.sizes, strides)
        add_tensor_operand(iterator, tensor, READ)
        reorder_and_coalesce_dims(iterator, 0)
    iterator.operands[0].byte_offset = start * result.strides[dim] * result.dtype.itemsize


cdef inline void append_copy(CopyBatchParams* batch, OperandInfo* operands, const TensorIterator* iterator) noexcept:
    cdef int d, i = batch.copy_count
    operands[2 * i], operands[2 * i + 1] = iterator.operands[0], iterator.operands[1]
    batch.shapes[i].ndim, batch.copy_count = iterator.ndim, i + 1
    for d in range(iterator.ndim):
        batch.shapes[i].sizes[d] = iterator.sizes[d]


cdef int copy_inputs(Tensor result, list inputs, int dim, bint is_stack) except -1:
    """Copy `inputs` to consecutive slices of `result`. On a GPU, one launch copies many."""
    cdef TensorIterator iterator
    cdef CopyBatchParams batch = CopyBatchParams(0, NULL)
    cdef OperandInfo* operands = NULL
    cdef Index start = 0, capacity = min(len(inputs), <Index>MAX_BATCH_COPIES)
    cdef Tensor tensor
    if result.numel == 0:
        return 0
    if result.storage.backend.device_type == DEVICE_CUDA:
        operands = <OperandInfo*>PyMem_Malloc(capacity * (2 * sizeof(OperandInfo) + sizeof(CopyShape)))
        if operands == NULL:
            raise MemoryError
        batch.shapes = <CopyShape*>(operands + 2 * capacity)
    try:
        for tensor in inputs:
            if tensor.numel == 0:
                continue
            init_copy(&iterator, result, tensor, dim, is_stack, start)
            start += 1 if is_stack else tensor.sizes[dim]
            if operands == NULL:
                launch_iterator(COPY, result.storage.backend, &iterator, &iterator)
                continue
            append_copy(&batch, operands, &iterator)
            if batch.copy_count == capacity or start == result.sizes[dim]:
                launch(COPY_BATCH, result.storage.backend, operands, 2 * batch.copy_count, &batch)
                batch.copy_count = 0
    finally:
        PyMem_Free(operands)
    return 0


cdef Tensor concatenate_tensors(list inputs, Tensor reference, int dim, bint is_stack):
    cdef Geometry geometry
    cdef Index i, total_size = 0
    cdef int d, dtype_id = reference.dtype.id
    cdef bint sizes_match, records_grad = False
    cdef Tensor tensor
    for i, tensor in enumerate(inputs):
        check_same_device(reference, tensor)
        dtype_id = promote_dtype_ids(dtype_id, tensor.dtype.id)
        records_grad |= should_record_grad(tensor)
        sizes_match = tensor.ndim == reference.ndim
        for d in range(tensor.ndim if sizes_match else 0):
            sizes_match &= tensor.sizes[d] == reference.sizes[d] or (d == dim and not is_stack)
        if not sizes_match and (is_stack or not is_legacy_empty(tensor)):
            raise RuntimeError(
                f"sizes must match{'' if is_stack else f' except in dimension {dim}'}, but tensor {i} has "
                f"{as_list(tensor.ndim, tensor.sizes)} where {as_list(reference.ndim, reference.sizes)} was expected"
            )
        if sizes_match and add_with_overflow(total_size, 1 if is_stack else tensor.sizes[dim], &total_size):
            raise RuntimeError(f"the sizes in dimension {dim} overflow 64 bits")
    geometry.ndim = 0
    for d in range(reference.ndim + is_stack):
        append_dim(&geometry, total_size if d == dim else reference.sizes[d - (is_stack and d > dim)], 0)
    set_memory_format_strides(&geometry, infer_memory_format(inputs, geometry.ndim))
    cdef Tensor result = allocate_tensor(get_dtype(dtype_id), &geometry, reference.storage.backend)
    copy_inputs(result, inputs, dim, is_stack)
    if not records_grad:
        return result
    if is_stack:
        return set_history(create_grad_node(STACK, (inputs, dim)), result)
    lengths = [-1 if is_legacy_empty(tensor) else tensor.sizes[dim] for tensor in inputs]
    return set_history(create_grad_node(CAT, (inputs, dim, lengths)), result)


@op(method=False, out=True, aliases=("concat", "concatenate"), autocast={"cpu": "promote"})
def cat(tensors: Tensors, dim: Index = 0) -> Tensor:
    """Concatenate `tensors` along the existing dimension `dim`. All other sizes must match.

    Example:
        >>> ctensor.cat([ctensor.tensor([1, 2]), ctensor.tensor([3])])
        tensor([1, 2, 3])
    """
    cdef list inputs = parse_input_tensors(tensors, ValueError)
    cdef Tensor reference
    for reference in inputs:
        if not is_legacy_empty(reference):
            break
    if reference.ndim == 0:
        raise RuntimeError("tensors must have at least 1 dimension, but got a 0-d tensor; use stack()")
    dim = 0 if is_legacy_empty(reference) else wrap_dim(dim, reference.ndim)
    return concatenate_tensors(inputs, reference, dim, False)


@op(method=False, out=True, autocast={"cpu": "promote"})
def stack(tensors: Tensors, dim: Index = 0) -> Tensor:
    """Concatenate `tensors`, which must have the same shape, along a new dimension `dim`.

    Example:
        >>> ctensor.stack([ctensor.zeros(3), ctensor.ones(3)], dim=1).shape
        ctensor.Size([3, 2])
    """
    cdef list inputs = parse_input_tensors(tensors, RuntimeError)
    return concatenate_tensors(inputs, inputs[0], wrap_dim(dim, (<Tensor>inputs[0]).ndim + 1), True)
