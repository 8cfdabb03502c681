"""Launch the CTC loss and the multi-class margin losses, for float32 or float64 inputs, and record their gradients."""

from ctensor._backend cimport READ, WRITE, Kernel, OperandInfo, get_kernel
from ctensor._core cimport Tensor, make_alias
from ctensor._dtype cimport FLOAT32, FLOAT64, INT64, get_dtype
from ctensor._kernels.loss cimport CtcParams, MarginParams
from ctensor._ops.indexing.advanced cimport compute_index_offsets
from ctensor._ops.nn.allocation cimport allocate_matrix, allocate_vector
from ctensor._ops.nn.operands cimport make_flat_operand
from ctensor._runtime.autograd_graph cimport Derivative, should_record_grad
from ctensor._runtime.copy cimport ensure_on_device_no_grad, make_contiguous_no_grad
from ctensor._runtime.launch cimport launch, set_operand
from ctensor._shape cimport Index

from ctensor._ops.nn.higher_order import forbid_derivative

cdef Kernel CTC = get_kernel("loss.ctc"), CTC_BACKWARD = get_kernel("loss.ctc_backward")
cdef Kernel MARGIN = get_kernel("loss.margin")


cdef int check_kernel_dtype(Tensor tensor, str name) except -1:
    if tensor.dtype.id != FLOAT32 and tensor.dtype.id != FLOAT64:
        raise NotImplementedError(f"{name} must have a floating-point dtype of 16 bits or more, but got {tensor.dtype}")
    return 0


cdef int launch_ctc(Kernel kernel, Tensor out, Tensor log_alpha, Tensor log_probs, tuple sequences, Tensor losses,
                    Tensor grad) except -1:
    cdef OperandInfo operands[7]
    cdef CtcParams params
    labels, samples, params.state_count, params.blank = sequences
    if log_probs.strides[2] != 1:
        log_probs = make_contiguous_no_grad(log_probs, log_probs.dtype)
    params.time_count, params.batch_size = log_probs.sizes[0], log_probs.sizes[1]
    params.class_count = log_probs.sizes[2]
    params.time_stride, params.batch_stride = log_probs.strides[0], log_probs.strides[1]
    set_operand(&operands[0], out, WRITE)
    set_operand(&operands[1], log_alpha, WRITE if kernel is CTC else READ)
    set_operand(&operands[2], log_probs, READ)
    set_operand(&operands[3], labels, READ)
    set_operand(&operands[4], samples, READ)
    set_operand(&operands[5], losses, READ)
    set_operand(&operands[6], grad, READ)
    return launch(kernel, out.storage.backend, operands, 7, &params)


def ctc_backward(grad: Tensor, log_probs: Tensor, log_probs_shape: tuple, log_alpha: Tensor, losses: Tensor,
                 sequences: tuple) -> Tensor:
    if log_probs.shape != log_probs_shape or log_probs.dtype is not grad.dtype:
        raise RuntimeError(f"the saved log_probs must keep its shape and dtype, but got {list(log_probs.shape)} and "
                           f"{log_probs.dtype}")
    cdef Index batch_size = log_probs.sizes[1], state_count = sequences[2]
    cdef Tensor result = log_probs.new_empty(log_probs_shape)
    log_alpha = make_flat_operand(log_alpha, grad.dtype, batch_size * log_probs.sizes[0] * 2 * state_count)
    launch_ctc(CTC_BACKWARD, result, log_alpha, make_alias(log_probs), sequences,
               make_flat_operand(losses, grad.dtype, batch_size), make_flat_operand(grad, grad.dtype, batch_size))
    return forbid_derivative(result, grad, log_probs)


# `sequences` is a tuple, so that no hook can replace the checked labels and lengths in it.
cdef Derivative CTC_DERIVATIVE = Derivative("ctc_loss", "log_probs log_alpha losses sequences", log_probs=ctc_backward)


def compute_ctc_losses(log_probs: Tensor, labels: Tensor, samples: Tensor, Index max_target_length,
                       Index blank) -> Tensor:
    """Return each sample's loss, for a non-empty [T, N, C] `log_probs`. `samples` has a checked CtcSample in each row.

    Every element of `labels` must be a class, including those that no sample uses.
    """
    check_kernel_dtype(log_probs, "log_probs")
    cdef Tensor source = make_alias(log_probs)
    labels = compute_index_offsets(labels, 2, source.sizes[2], 1, False, "ctc_loss")
    sequences = ensure_on_device_no_grad(labels, source.storage.backend), samples, max_target_length + 1, blank
    cdef Tensor losses = allocate_vector(source, source.dtype, source.sizes[1])
    cdef Tensor log_alpha = allocate_matrix(
        source, source.dtype, source.sizes[1] * source.sizes[0], 2 * (max_target_length + 1))
    launch_ctc(CTC, losses, log_alpha, source, sequences, None, None)
    if not should_record_grad(log_probs):
        return losses
    return CTC_DERIVATIVE.record(losses.clone(), log_probs, log_alpha, losses, sequences)


cdef Derivative MARGIN_DERIVATIVE = Derivative(
    "margin_loss", "scores derivatives", scores=lambda grad, derivatives: grad.unsqueeze(1) * derivatives
)
cdef Derivative SQUARED_MARGIN_DERIVATIVE = Derivative(
    "margin_loss", "scores derivatives",
    scores=lambda grad, scores, derivatives: forbid_derivative(grad.detach().unsqueeze(1) * derivatives, grad, scores),
)


def sum_margin_violations(scores: Tensor, targets: Tensor, double margin, bint is_squared,
                          bint is_multilabel) -> Tensor:
    """Return each row's sum of margin violations, for the matrix `scores`, as MarginParams describes it."""
    cdef OperandInfo operands[4]
    cdef Tensor derivatives = None
    check_kernel_dtype(scores, "input")
    cdef Tensor source = make_alias(make_contiguous_no_grad(scores, scores.dtype))
    cdef MarginParams params = MarginParams(source.sizes[0], source.sizes[1], margin, is_squared, is_multilabel)
    cdef Tensor losses = allocate_vector(source, source.dtype, params.row_count)
    if should_record_grad(scores):
        derivatives = allocate_matrix(source, source.dtype, params.row_count, params.class_count)
    targets = make_flat_operand(targets, get_dtype(INT64), source.numel if is_multilabel else params.row_count)
    set_operand(&operands[0], losses, WRITE)
    set_operand(&operands[1], derivatives, WRITE)
    set_operand(&operands[2], source, READ)
    set_operand(&operands[3], targets, READ)
    if params.row_count:
        launch(MARGIN, source.storage.backend, operands, 4, &params)
    return (SQUARED_MARGIN_DERIVATIVE if is_squared else MARGIN_DERIVATIVE).record(losses, scores, derivatives)
