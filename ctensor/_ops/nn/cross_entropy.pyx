"""Launch the cross entropy kernels for class indices, and record their gradient."""

from libc.stdint cimport int64_t

from ctensor._backend cimport READ, WRITE, Kernel, OperandInfo, get_kernel
from ctensor._core cimport Tensor, allocate_tensor
from ctensor._dtype cimport INT64, INTEGRAL, DType, check_arithmetic_dtype, get_dtype
from ctensor._kernels.softmax cimport (
    REDUCTION_MEAN, REDUCTION_NONE, REDUCTION_SUM, CrossEntropyParams, LossReduction, SoftmaxShape,
)
from ctensor._ops.nn.allocation cimport allocate_vector
from ctensor._ops.nn.operands cimport make_flat_operand
from ctensor._runtime.autograd_graph cimport Derivative, create_grad_node, get_grad_mode, set_history
from ctensor._runtime.copy cimport allocate_as, make_contiguous_no_grad
from ctensor._runtime.launch cimport launch, set_operand
from ctensor._shape cimport Geometry, Index, as_list, have_same_sizes, set_contiguous_strides
from ctensor._thread_state cimport DEVICE_META, MODE_AUTOCAST_CPU, Mode, get_modes

from ctensor._ops.nn import higher_order

cdef Kernel FORWARD = get_kernel("softmax.cross_entropy"), BACKWARD = get_kernel("softmax.cross_entropy_backward")
cdef dict REDUCTIONS = {"none": REDUCTION_NONE, "mean": REDUCTION_MEAN, "sum": REDUCTION_SUM}


cdef void get_sample_geometry(Tensor input, Geometry* geometry) noexcept:
    """Describe a contiguous tensor with the sizes of `input`, apart from its class dimension."""
    cdef int d
    geometry.ndim = input.ndim - 1
    for d in range(geometry.ndim):
        geometry.sizes[d] = input.sizes[d + (d > 0)]
    set_contiguous_strides(geometry)


def check_class_scores(input: Tensor, Tensor weight) -> None:
    """Raise unless `input` has floating-point scores along a class dimension, and `weight` a value for each class."""
    if not input.dtype.is_floating_point:
        raise NotImplementedError(f"input must have a floating-point dtype, but got {input.dtype}")
    if input.ndim == 0:
        raise ValueError("input must have a class dimension, but got a 0-d tensor")
    cdef Index class_count = input.sizes[min(input.ndim - 1, 1)]
    if weight is not None and (weight.ndim != 1 or weight.numel != class_count):
        raise RuntimeError(f"weight must have shape [{class_count}], one value per class, but got {list(weight.shape)}")


def check_class_indices(input: Tensor, target: Tensor) -> None:
    """Raise unless `target` has one integer for each sample of `input`, which has passed `check_class_scores`."""
    cdef Geometry samples
    get_sample_geometry(input, &samples)
    if target.dtype.category != INTEGRAL:
        raise RuntimeError(f"target must have an integer dtype to hold class indices, but got {target.dtype}")
    if target.ndim == samples.ndim and have_same_sizes(samples.ndim, samples.sizes, target.sizes):
        return
    if input.ndim > 1 or target.ndim > 1 or target.numel != 1:
        shape = as_list(samples.ndim, samples.sizes)
        error_type = ValueError if list(target.shape[:1]) != shape[:1] else RuntimeError  # as in PyTorch
        raise error_type(f"target must have shape {shape}, but got {list(target.shape)}")


cdef bint has_contiguous_classes(Tensor logits) noexcept:
    """Return whether `logits` would be contiguous with its class dimension moved last."""
    cdef Index span = logits.sizes[1]
    cdef int d
    if span > 1 and logits.strides[1] != 1:
        return False
    for d in reversed(range(logits.ndim)):
        if d != 1 and logits.sizes[d] > 1:
            if logits.strides[d] != span:
                return False
            span *= logits.sizes[d]
    return True


cdef Tensor make_dense(Tensor logits, SoftmaxShape* shape):
    """Return `logits` in a layout that the kernels accept, and describe that in `shape`."""
    shape.length = logits.sizes[min(logits.ndim - 1, 1)]
    if logits.ndim > 2 and not has_contiguous_classes(logits):
        shape.outer, shape.inner = logits.sizes[0], logits.numel // (logits.sizes[0] * shape.length)
    else:
        shape.outer, shape.inner = logits.numel // shape.length, 1
        if logits.ndim > 2:
            return logits
    return make_contiguous_no_grad(logits, logits.dtype)


def _cross_entropy_backward(grad: Tensor, logits: Tensor, target: Tensor, Tensor weight, statistics: Tensor,
                            options: tuple, can_overwrite_logits: bool) -> tuple:
    cdef CrossEntropyParams params
    cdef OperandInfo operands[6]
    cdef DType compute_dtype = get_dtype(logits.dtype.compute_id)
    params.reduction, params.ignore_index, params.label_smoothing = options
    if get_grad_mode():
        return (higher_order.cross_entropy_backward(grad, logits, target, weight, params.reduction == REDUCTION_MEAN,
                                                    params.ignore_index, params.label_smoothing),)
    cdef Tensor source = make_dense(logits, &params.shape)
    cdef Tensor result = source if can_overwrite_logits or source is not logits else allocate_as(
        source, source.dtype, None)
    cdef Index sample_count = params.shape.outer * params.shape.inner
    statistics = make_flat_operand(statistics, compute_dtype, 2 * sample_count + 1)
    target = make_flat_operand(target, get_dtype(INT64), sample_count)
    weight = None if weight is None else make_flat_operand(weight, compute_dtype, params.shape.length)
    grad = make_flat_operand(grad, logits.dtype if grad.dtype is logits.dtype else compute_dtype,
                             sample_count if params.reduction == REDUCTION_NONE else 1)
    set_operand(&operands[0], result, WRITE)
    set_operand(&operands[1], statistics, READ)
    set_operand(&operands[2], source, READ)
    set_operand(&operands[3], target, READ)
    set_operand(&operands[4], weight, READ)
    set_operand(&operands[5], grad, READ)
    launch(BACKWARD, source.storage.backend, operands, 6, &params)
    return (result,)


cdef Derivative DERIVATIVE = Derivative(
    "nll_loss", "logits target weight statistics options", backward=_cross_entropy_backward, inputs="logits",
    frozen="logits",
)


cdef inline bint is_autocast(Tensor tensor) noexcept:
    cdef int device_type = tensor.storage.backend.device_type
    return device_type != DEVICE_META and get_modes(<Mode>(MODE_AUTOCAST_CPU << device_type))


def compute_cross_entropy(logits: Tensor, target: Tensor, Tensor weight, reduction: str, int64_t ignore_index,
                          double label_smoothing) -> Tensor:
    """Return the cross entropy of `logits`, which must not be empty, for the class indices in `target`.

    Under autocast, reduced-precision logits give a float32 loss, without a float32 copy of them.
    """
    cdef CrossEntropyParams params
    cdef OperandInfo operands[5]
    cdef Geometry geometry
    cdef DType compute_dtype = get_dtype(logits.dtype.compute_id)
    check_class_scores(logits, weight)
    check_class_indices(logits, target)
    check_arithmetic_dtype(logits.dtype.id)  # the kernel reads `weight` as float32 or float64
    params.reduction = <LossReduction><int>REDUCTIONS[reduction]
    params.ignore_index, params.label_smoothing = ignore_index, label_smoothing
    cdef Tensor source = make_dense(logits, &params.shape)
    target = make_contiguous_no_grad(target, get_dtype(INT64))
    weight = None if weight is None else make_contiguous_no_grad(weight, compute_dtype)
    cdef Tensor statistics = allocate_vector(logits, compute_dtype, 2 * target.numel + 1)
    geometry.ndim = 0
    if params.reduction == REDUCTION_NONE:
        get_sample_geometry(logits, &geometry)
    cdef Tensor loss = allocate_tensor(compute_dtype if is_autocast(logits) else logits.dtype, &geometry,
                                       logits.storage.backend)
    set_operand(&operands[0], loss, WRITE)
    set_operand(&operands[1], statistics, WRITE)
    set_operand(&operands[2], source, READ)
    set_operand(&operands[3], target, READ)
    set_operand(&operands[4], weight, READ)
    launch(FORWARD, logits.storage.backend, operands, 5, &params)
    if not get_grad_mode():
        return loss
    options = REDUCTIONS[reduction], ignore_index, label_smoothing
    # The node is created last, because a hook may read `statistics` as soon as it is saved.
    return set_history(create_grad_node(DERIVATIVE, (logits, target, weight, statistics, options)), loss)
