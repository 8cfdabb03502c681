"""Launch the layer, RMS, group and batch normalization kernels, and record their gradients."""

cimport cython

from ctensor._backend cimport READ, READ_WRITE, WRITE, Kernel, OperandInfo, get_kernel
from ctensor._core cimport UNALLOCATED, Tensor, allocate_contiguous, get_version_counter, make_alias
from ctensor._dtype cimport DType, get_dtype
from ctensor._kernels.normalization cimport (
    BATCH_NORM, BATCH_NORM_EVAL, BIAS, GRAD_BIAS, GRAD_INPUT, GRAD_OUTPUT, GRAD_WEIGHT, GROUP_NORM, GROUP_RMS_NORM,
    INPUT, LAYER_NORM, NORM_OPERAND_COUNT, OUTPUT, RMS_NORM, RUNNING_MEAN, RUNNING_VAR, STATISTICS, WEIGHT, NormParams,
    count_statistics, is_batch_norm, subtracts_mean,
)
from ctensor._ops.nn.operands cimport make_flat_operand, match_layout
from ctensor._ops.tensor.memory_format cimport suggests_channels_last
from ctensor._runtime.autograd_graph cimport (
    Derivative, create_grad_node, get_grad_mode, set_history, should_record_grad,
)
from ctensor._runtime.copy cimport allocate_as, copy_elements, make_contiguous_no_grad
from ctensor._runtime.differentiable_copy cimport ensure_dtype
from ctensor._runtime.launch cimport launch, set_operand
from ctensor._shape cimport MAX_DIMS, Index, as_list, count_elements, have_same_sizes, read_int_list
from ctensor._typing cimport Integer, Shape

from ctensor._layout import channels_last, channels_last_3d
from ctensor._ops.nn import higher_order

cdef Kernel FORWARD = get_kernel("normalization.forward"), BACKWARD = get_kernel("normalization.backward")


@cython.final
@cython.freelist(16)
cdef class NormCall:
    """The parameters of a call, other than its tensors, that are saved for the backward pass."""

    cdef NormParams params
    cdef int first_parameter_dim, parameter_ndim  # the dimensions of the input that the weight and the bias have
    cdef DType weight_dtype, bias_dtype


cdef inline bint is_channels_last_batch(Tensor input) noexcept:
    return not input.contiguous and suggests_channels_last(input)


cdef Tensor make_dense(Tensor input, NormParams* params):
    """Return `input` in a memory format that the kernels accept, and describe that in `params`."""
    params.is_channels_last = params.kind != LAYER_NORM and params.kind != RMS_NORM and is_channels_last_batch(input)
    if params.is_channels_last:
        return (<object>input).contiguous(memory_format=channels_last if input.ndim == 4 else channels_last_3d)
    return input if input.contiguous else (<object>input).contiguous()


cdef inline Tensor allocate_parameter_grad(NormCall call, Tensor input, DType dtype):
    return allocate_contiguous(input, dtype, call.parameter_ndim, input.sizes + call.first_parameter_dim)


cdef tuple compose_backward(Tensor grad, Tensor input, Tensor weight, Tensor statistics, NormCall call):
    cdef NormParams* params = &call.params
    cdef Index group_count = params.channel_count if is_batch_norm(params) else params.group_count
    grad_input, grad_weight, grad_bias = higher_order.normalization_backward(
        grad, input, weight, statistics if params.kind == BATCH_NORM_EVAL and input.numel else None,
        (params.batch_size, group_count, params.channel_count // max(group_count, 1), params.spatial_size),
        is_batch_norm(params), subtracts_mean(params), params.eps,
    )
    parameter_shape = input.shape[call.first_parameter_dim:call.first_parameter_dim + call.parameter_ndim]
    return grad_input, grad_weight.reshape(parameter_shape), grad_bias.reshape(parameter_shape)


def _normalization_backward(grad: Tensor, input: Tensor, Tensor weight, statistics: Tensor, call: NormCall,
                            needs_input_grad: tuple, can_overwrite_grad: bool) -> tuple:
    if get_grad_mode() or input.numel == 0:
        return compose_backward(grad, input, weight, statistics, call)
    cdef NormParams params = call.params
    cdef OperandInfo operands[NORM_OPERAND_COUNT]
    cdef Tensor grad_input = None, grad_weight = None, grad_bias = None
    if input.numel != params.batch_size * params.channel_count * params.spatial_size:
        raise RuntimeError(f"the saved input must keep its shape, but got {list(input.shape)}")
    input = make_dense(input, &params)
    cdef Tensor dense_grad = match_layout(grad, input)
    statistics = make_flat_operand(statistics, get_dtype(input.dtype.compute_id), 2 * count_statistics(&params))
    if weight is not None:
        weight = make_flat_operand(weight, call.weight_dtype, params.channel_count)
    if needs_input_grad[0]:
        is_reusable = can_overwrite_grad or dense_grad is not grad
        grad_input = dense_grad if is_reusable else allocate_as(input, input.dtype, None)
    if needs_input_grad[1]:
        grad_weight = allocate_parameter_grad(call, input, call.weight_dtype)
    if needs_input_grad[2]:
        grad_bias = allocate_parameter_grad(call, input, call.bias_dtype)
    set_operand(&operands[GRAD_INPUT], grad_input, WRITE)
    set_operand(&operands[STATISTICS], statistics, READ)
    set_operand(&operands[INPUT], input, READ)
    set_operand(&operands[WEIGHT], weight, READ)
    set_operand(&operands[GRAD_OUTPUT], dense_grad, READ)
    set_operand(&operands[GRAD_WEIGHT], grad_weight, WRITE)
    set_operand(&operands[GRAD_BIAS], grad_bias, WRITE)
    launch(BACKWARD, input.storage.backend, operands, NORM_OPERAND_COUNT, &params)
    return grad_input, grad_weight, grad_bias


cdef tuple DERIVATIVES = tuple([  # by NormKind
    Derivative(name, "input weight bias statistics call", backward=_normalization_backward, inputs="input weight bias",
               frozen="input" if name in ("rms_norm", "native_group_norm") else "")
    for name in ("native_layer_norm", "rms_norm", "native_group_norm", "native_batch_norm", "native_batch_norm",
                 "weight_norm_interface")
])


cdef int check_parameter(NormCall call, Tensor input, Tensor parameter, str name) except -1:
    cdef const Index* sizes = input.sizes + call.first_parameter_dim
    if parameter is None:
        return 0
    if parameter.ndim != call.parameter_ndim or not have_same_sizes(parameter.ndim, parameter.sizes, sizes):
        raise RuntimeError(
            f"{name} must have shape {as_list(call.parameter_ndim, sizes)}, but got {list(parameter.shape)}"
        )
    if parameter.dtype is not input.dtype and parameter.dtype.id != input.dtype.compute_id:
        raise RuntimeError(f"{name} must have the dtype of input, {input.dtype}, but got {parameter.dtype}")
    return 0


cdef inline Tensor make_contiguous_parameter(Tensor parameter):
    return None if parameter is None else make_contiguous_no_grad(parameter, parameter.dtype)


cdef int finish_running_update(Tensor running, Tensor updated) except -1:
    if updated is running:
        get_version_counter(running)[0] += 1
    else:
        running.detach().copy_(updated)
    return 0


cdef int run_forward(NormParams params, Tensor result, Tensor statistics, Tensor input, Tensor weight, Tensor bias,
                     Tensor running_mean, Tensor running_var) except -1:
    cdef OperandInfo operands[NORM_OPERAND_COUNT]
    cdef Tensor means = make_contiguous_parameter(running_mean), variances = make_contiguous_parameter(running_var)
    cdef bint updates_running_stats = params.kind == BATCH_NORM and running_mean is not None
    weight, bias = make_contiguous_parameter(weight), make_contiguous_parameter(bias)
    set_operand(&operands[OUTPUT], result, WRITE)
    set_operand(&operands[STATISTICS], statistics, WRITE)
    set_operand(&operands[INPUT], input, READ)
    set_operand(&operands[WEIGHT], weight, READ)
    set_operand(&operands[BIAS], bias, READ)
    set_operand(&operands[RUNNING_MEAN], means, READ_WRITE if updates_running_stats else READ)
    set_operand(&operands[RUNNING_VAR], variances, READ_WRITE if updates_running_stats else READ)
    launch(FORWARD, input.storage.backend, operands, NORM_OPERAND_COUNT, &params)
    if updates_running_stats:
        finish_running_update(running_mean, means)
        finish_running_update(running_var, variances)
    return 0


cdef inline Tensor detach_as(Tensor tensor, DType dtype):
    return make_contiguous_no_grad(make_alias(tensor), dtype)


cdef int compose_batch_norm_eval(Tensor result, Tensor statistics, Tensor input, Tensor weight, Tensor bias,
                                 Tensor running_mean, Tensor running_var, double eps) except -1:
    """Write the kernel's results with pointwise operators, which a compiled function fuses with adjacent ones."""
    cdef DType dtype = statistics.dtype
    shape = (-1,) + (1,) * (input.ndim - 2)
    means, scales = detach_as(running_mean, dtype), (detach_as(running_var, dtype) + eps).rsqrt()
    if get_grad_mode():
        copy_elements(statistics[0], means)
        copy_elements(statistics[1], scales)
    if weight is not None:
        scales = scales * detach_as(weight, dtype)
    values = (make_alias(input) - means.view(shape)) * scales.view(shape)
    return copy_elements(result, values if bias is None else values + detach_as(bias, dtype).view(shape))


cdef Tensor normalize(NormCall call, Tensor input, Tensor weight, Tensor bias, Tensor running_mean=None,
                      Tensor running_var=None):
    if not input.dtype.is_floating_point:
        raise NotImplementedError(f"input must have a floating-point dtype, but got {input.dtype}")
    check_parameter(call, input, running_mean, "running_mean")
    check_parameter(call, input, running_var, "running_var")
    check_parameter(call, input, weight, "weight")
    check_parameter(call, input, bias, "bias")
    input = make_dense(input, &call.params)
    cdef Index[2] statistics_sizes = [2, count_statistics(&call.params) if input.numel else 0]
    cdef Tensor statistics = allocate_contiguous(input, get_dtype(input.dtype.compute_id), 2, statistics_sizes)
    cdef Tensor result = allocate_as(input, input.dtype, None)
    if call.params.kind == BATCH_NORM_EVAL and result.storage.fusion_state == UNALLOCATED and input.numel:
        compose_batch_norm_eval(result, statistics, input, weight, bias, running_mean, running_var, call.params.eps)
    elif input.numel:
        run_forward(call.params, result, statistics, input, weight, bias, running_mean, running_var)
    if not get_grad_mode():
        return result
    call.weight_dtype = None if weight is None else weight.dtype
    call.bias_dtype = None if bias is None else bias.dtype
    # The node is created last, because a hook may read `statistics` as soon as it is saved.
    return set_history(create_grad_node(DERIVATIVES[call.params.kind], (input, weight, bias, statistics, call)), result)


def normalize_trailing_dims(input: Tensor, normalized_shape: Shape, Tensor weight, Tensor bias, double eps,
                            bint is_centered) -> Tensor:
    """Return the layer norm of `input` if `is_centered`, and otherwise its RMS norm."""
    cdef NormCall call = NormCall.__new__(NormCall)
    cdef Index sizes[MAX_DIMS]
    cdef int ndim = read_int_list(normalized_shape, sizes), first_dim = input.ndim - ndim
    if ndim == 0 or first_dim < 0 or not have_same_sizes(ndim, sizes, input.sizes + first_dim):
        raise RuntimeError(
            f"input.shape must end with normalized_shape={as_list(ndim, sizes)}, but got {list(input.shape)}"
        )
    call.first_parameter_dim, call.parameter_ndim = first_dim, ndim
    call.params = NormParams(LAYER_NORM if is_centered else RMS_NORM, count_elements(first_dim, input.sizes),
                             count_elements(ndim, sizes), 1, 1, False, eps, 0)
    if is_centered:
        return normalize(call, input, weight, bias)
    if input.dtype.is_complex:
        check_parameter(call, input, weight, "weight")
        result = input * (input.square().mean(tuple(range(first_dim, input.ndim)), True) + eps).rsqrt()
        return result if weight is None else result * weight
    if weight is not None and weight.dtype is not input.dtype and weight.dtype.is_floating_point:
        weight = ensure_dtype(weight, get_dtype(input.dtype.compute_id))  # PyTorch accepts any mixture here
    result = normalize(call, input, weight, None)
    if is_channels_last_batch(input):
        return result.contiguous(memory_format=channels_last if input.ndim == 4 else channels_last_3d)
    return result


cdef NormCall describe_channels(Tensor input, double eps):
    cdef NormCall call = NormCall.__new__(NormCall)
    call.first_parameter_dim = call.parameter_ndim = 1
    call.params = NormParams(GROUP_NORM, input.sizes[0], input.sizes[1],
                             count_elements(input.ndim - 2, input.sizes + 2), 1, False, eps, 0)
    return call


def normalize_groups(input: Tensor, num_groups: Integer, Tensor weight, Tensor bias, double eps,
                     bint is_centered=True) -> Tensor:
    """Return the group norm of `input`. Unless `is_centered`, this divides each group by its root mean square."""
    cdef Index group_count = num_groups
    if input.ndim < 2:
        raise RuntimeError(f"input must have at least 2 dimensions, but got shape {list(input.shape)}")
    if group_count <= 0 or input.sizes[1] % group_count:
        raise RuntimeError(
            f"num_groups must be a positive divisor of the {input.sizes[1]} channels of input, but got {group_count}"
        )
    cdef NormCall call = describe_channels(input, eps)
    call.params.kind, call.params.group_count = GROUP_NORM if is_centered else GROUP_RMS_NORM, group_count
    return normalize(call, input, weight, bias)


cdef inline Tensor flatten_parameter(Tensor parameter, Tensor input):
    """Return a vector view of `parameter`, which batch norm accepts in any shape with one element for each channel."""
    if parameter is None or parameter.ndim == 1 or parameter.numel != input.sizes[1]:
        return parameter
    return (<object>parameter).view(-1)


def normalize_batch(input: Tensor, Tensor running_mean, Tensor running_var, Tensor weight, Tensor bias, bint training,
                    double momentum, double eps) -> Tensor:
    """Return the batch norm of `input`. With `training`, also update the running statistics."""
    if input.ndim < 2:
        raise IndexError(f"input must have at least 2 dimensions, but got shape {list(input.shape)}")
    cdef NormCall call = describe_channels(input, eps)
    call.params.kind, call.params.momentum = BATCH_NORM if training else BATCH_NORM_EVAL, momentum
    if (running_mean is None) != (running_var is None):
        raise ValueError("running_mean and running_var must both be tensors or both be None, but got only one")
    if eps < 0 or (training and eps == 0):
        raise ValueError(f"eps must be positive, but got {eps}")
    if running_mean is None and not training:
        raise RuntimeError("running_mean and running_var must be tensors when training=False, but got None")
    if running_mean is not None and (should_record_grad(running_mean) or should_record_grad(running_var)):
        raise RuntimeError("running_mean and running_var must not require grad; detach() them")
    if training and call.params.batch_size == 1 and call.params.spatial_size == 1:
        raise ValueError(
            f"input must have more than 1 value per channel when training, but got shape {list(input.shape)}"
        )
    return normalize(call, input, flatten_parameter(weight, input), flatten_parameter(bias, input),
                     flatten_parameter(running_mean, input), flatten_parameter(running_var, input))
