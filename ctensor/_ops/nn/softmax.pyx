"""The softmax, log_softmax and logsumexp operators."""

from ctensor._backend cimport READ, WRITE, Kernel, OperandInfo, get_kernel
from ctensor._core cimport Tensor, allocate_like
from ctensor._dtype cimport FLOATING, DType, get_default_dtype_id, get_dtype
from ctensor._kernels.softmax cimport (
    LOG_SOFTMAX, LOG_SOFTMAX_BACKWARD, LOG_SOFTMAX_BACKWARD_FROM_LOGITS, SOFTMAX, SOFTMAX_BACKWARD, SoftmaxMode,
    SoftmaxParams, SoftmaxShape,
)
from ctensor._ops.nn.operands cimport match_layout
from ctensor._runtime.autograd_graph cimport (
    Derivative, Node, create_grad_node, get_grad_mode, set_history, should_record_grad,
)
from ctensor._runtime.copy cimport make_contiguous_no_grad
from ctensor._runtime.differentiable_copy cimport ensure_dtype
from ctensor._runtime.launch cimport launch, set_operand
from ctensor._runtime.pointwise cimport PointwiseOp, get_pointwise_op, run_pointwise
from ctensor._shape cimport Index, count_elements, wrap_dim
from ctensor._typing cimport Dims

from functools import partial

from ctensor._ops.chunking import reduce_chunks, should_split
from ctensor._ops.nn import higher_order
from ctensor._runtime.registry import op

cdef Kernel KERNEL = get_kernel("softmax.softmax")
cdef PointwiseOp EXP_SUB = get_pointwise_op("_exp_sub")


cdef Tensor run_kernel(SoftmaxMode mode, Tensor input, int dim, Tensor grad=None, bint can_overwrite_grad=False):
    cdef OperandInfo operands[3]
    cdef SoftmaxParams params = SoftmaxParams(SoftmaxShape(1, 1, 1), mode)
    cdef Tensor source = make_contiguous_no_grad(input, input.dtype)
    cdef Tensor dense_grad = None if grad is None else match_layout(grad, source)
    cdef Tensor result = dense_grad if can_overwrite_grad or dense_grad is not grad else allocate_like(
        source, source.dtype)
    if source.numel == 0:
        return result
    if source.ndim:
        params.shape.outer, params.shape.length = count_elements(dim, source.sizes), source.sizes[dim]
        params.shape.inner = count_elements(source.ndim - dim - 1, source.sizes + dim + 1)
    set_operand(&operands[0], result, WRITE)
    set_operand(&operands[1], source, READ)
    set_operand(&operands[2], dense_grad, READ)
    launch(KERNEL, source.storage.backend, operands, 3, &params)
    return result


def _softmax_backward(grad: Tensor, result: Tensor, dim: Index, can_overwrite_grad: bool) -> Tensor:
    if get_grad_mode():
        return higher_order.softmax_backward(grad, result, dim)
    return run_kernel(SOFTMAX_BACKWARD, result, dim, grad, can_overwrite_grad)


def _log_softmax_backward(grad: Tensor, result: Tensor, dim: Index, can_overwrite_grad: bool) -> Tensor:
    if get_grad_mode():
        return higher_order.log_softmax_backward(grad, result, dim)
    return run_kernel(LOG_SOFTMAX_BACKWARD, result, dim, grad, can_overwrite_grad)


def _reduced_log_softmax_backward(grad: Tensor, input: Tensor, dim: Index, can_overwrite_grad: bool) -> Tensor:
    """Recompute the result in float32, since `exp` would amplify its rounding error by its magnitude."""
    if get_grad_mode():
        return higher_order.log_softmax_backward(grad, input.float().log_softmax(dim), dim)
    return run_kernel(LOG_SOFTMAX_BACKWARD_FROM_LOGITS, input, dim, grad, can_overwrite_grad)


cdef Derivative SOFTMAX_DERIVATIVE = Derivative("softmax", "input dim", input=_softmax_backward)
cdef Derivative LOG_SOFTMAX_DERIVATIVE = Derivative("log_softmax", "input dim", input=_log_softmax_backward)
cdef Derivative REDUCED_LOG_SOFTMAX_DERIVATIVE = Derivative(
    "log_softmax", "input dim", input=_reduced_log_softmax_backward
)


cdef Tensor compute_softmax(Tensor input, Index dim, DType dtype, bint is_log):
    cdef Node node = None
    dim, input = wrap_dim(dim, input.ndim), input if dtype is None else ensure_dtype(input, dtype)
    if not input.dtype.is_floating_point:
        raise NotImplementedError(f"input must have a floating-point dtype, but got {input.dtype}")
    if should_record_grad(input):
        if is_log and input.dtype.compute_id != input.dtype.id:
            # Passing `input` as the output makes the node save a copy of it.
            node = create_grad_node(REDUCED_LOG_SOFTMAX_DERIVATIVE, (input, dim), input)
        else:
            node = create_grad_node(LOG_SOFTMAX_DERIVATIVE if is_log else SOFTMAX_DERIVATIVE, (input, dim))
    return set_history(node, run_kernel(LOG_SOFTMAX if is_log else SOFTMAX, input, dim))


@op(out=True, autocast={"cuda": "float32"})
def softmax(input: Tensor, dim: Index, dtype: DType | None = None) -> Tensor:
    """Return `exp(input)`, normalized to sum to 1 along `dim`. If `dtype` is passed, cast `input` to it first.

    Example:
        >>> ctensor.tensor([1.0, 2.0]).softmax(dim=0)
        tensor([0.2689, 0.7311])
    """
    return compute_softmax(input, dim, dtype, False)


@op(out=True, autocast={"cuda": "float32"})
def log_softmax(input: Tensor, dim: Index, dtype: DType | None = None) -> Tensor:
    """Return `log(softmax(input, dim))`, computed without intermediate underflow."""
    return compute_softmax(input, dim, dtype, True)


def _compute_logsumexp(input: Tensor, dim: Dims, keepdim: bool, dtype: DType) -> Tensor:
    """Return the `logsumexp` of `input`, converted to `dtype`."""
    input = ensure_dtype(input, dtype)
    if input.numel == 0:
        return input.sum(dim, keepdim).log()
    largest = dtype.highest  # a finite shift, so that an infinite maximum gives no NaN
    shift = input.detach().real.amax(dim, keepdim=True)._nan_to_num(0, largest, -largest)
    sums = run_pointwise(EXP_SUB, None, input, shift).sum(dim, keepdim)
    return sums.log() + shift.reshape(sums.shape)


@op(out=True, autocast={"cuda": "float32"})
def logsumexp(input: Tensor, dim: Dims, keepdim: bool = False) -> Tensor:
    """Return `log(sum(exp(input)))` over `dim`, computed without intermediate overflow."""
    cdef DType dtype = input.dtype if input.dtype.category >= FLOATING else get_dtype(get_default_dtype_id(FLOATING))
    cdef DType compute_dtype = get_dtype(dtype.compute_id)
    if input.dtype is not compute_dtype and not should_record_grad(input) and should_split(input):
        reduce = partial(_compute_logsumexp, dim=dim, keepdim=True, dtype=compute_dtype)
        return ensure_dtype(reduce_chunks(reduce, input, dim, keepdim), dtype)
    return ensure_dtype(_compute_logsumexp(input, dim, keepdim, compute_dtype), dtype)
