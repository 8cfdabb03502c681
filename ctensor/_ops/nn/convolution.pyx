"""Check the arguments of convolutions, launch their kernels, and record their gradients.

A convolution relates three operands: input, weight and output. Each kernel computes one of them, the target, from the
other two. The gradient of an operand is the kernel that has that operand as its target, for any order of derivative.
"""

cimport cython

from ctensor._backend cimport READ, WRITE, Kernel, OperandInfo, get_kernel
from ctensor._core cimport Tensor, allocate_tensor
from ctensor._dtype cimport BOOL, FLOAT64, INT64, DType, check_arithmetic_dtype, get_dtype
from ctensor._kernels.convolution cimport (
    CONVOLUTION_BIAS, CONVOLUTION_INPUT, CONVOLUTION_OPERAND_COUNT, CONVOLUTION_OUTPUT, CONVOLUTION_WEIGHT,
    SPATIAL_DIMS, ConvolutionParams, ConvolutionShape,
)
from ctensor._kernels.depthwise cimport MAX_DEPTHWISE_MULTIPLIER, MAX_DEPTHWISE_STRIDE, MAX_DEPTHWISE_WINDOW
from ctensor._ops.nn.allocation cimport allocate_vector
from ctensor._ops.nn.spatial_parameters cimport read_spatial_parameter
from ctensor._ops.tensor.memory_format cimport make_dense_no_grad, set_dense_strides, suggests_channels_last
from ctensor._runtime.autograd_graph cimport Derivative, create_grad_node, get_grad_mode, needs_grad, set_history
from ctensor._runtime.copy cimport make_contiguous_no_grad
from ctensor._runtime.launch cimport launch, set_operand
from ctensor._shape cimport (
    Geometry, Index, add_with_overflow, as_list, as_tuple, have_same_sizes, have_same_strides, multiply_with_overflow,
)
from ctensor._thread_state cimport DEVICE_CPU
from ctensor._typing cimport Integer, Shape
from ctensor.cpu.kernel_table cimport kernel_table

from typing import Any

from ctensor._device import check_devices_match
from ctensor._ops.nn import composite_convolution

cdef enum:
    MAX_OPERAND_DIMS = SPATIAL_DIMS + 2
    MAX_SINGLE_GROUP_MULTIPLIER = 3  # with more outputs of a single channel, a matrix product is faster
    MAX_NATIVE_KERNEL_ROW_COUNT = 20480  # with more input rows, PyTorch uses oneDNN

KERNEL_NAMES = ("input_grad", "weight_grad", "forward")  # by target
cdef tuple DENSE_KERNELS = tuple([get_kernel(f"convolution.{name}") for name in KERNEL_NAMES])
cdef tuple DEPTHWISE_KERNELS = tuple([get_kernel(f"depthwise.{name}") for name in KERNEL_NAMES])
cdef tuple OPERAND_NAMES = ("input", "weight", "output")


@cython.final
@cython.freelist(16)
cdef class Convolution:
    """The geometry of a convolution. In a transposed one, the caller's input is `output` and the result is `input`."""

    cdef int ndim  # spatial
    cdef Index group_count
    cdef Index sizes[3][<int>MAX_OPERAND_DIMS]  # by operand
    cdef bint is_channels_last[3]  # by operand: the memory format in which it is allocated
    cdef bint is_depthwise  # whether it uses that family, which needs the input and the output in one format:
    cdef bint is_depthwise_channels_last
    cdef bint has_dense_products  # whether the other family still computes the input and the output
    cdef Index stride[<int>SPATIAL_DIMS]
    cdef Index padding[<int>SPATIAL_DIMS]
    cdef Index dilation[<int>SPATIAL_DIMS]


# Memory formats

cdef void set_dense_geometry(Geometry* geometry, int ndim, const Index* sizes, bint is_channels_last) noexcept:
    cdef int d
    geometry.ndim = ndim
    for d in range(ndim):
        geometry.sizes[d] = sizes[d]
    set_dense_strides(geometry, is_channels_last)


cdef void describe_operand(ConvolutionShape* shape, const Geometry* geometry) noexcept:
    cdef int d, dim
    shape.batch_stride, shape.channel_stride = geometry.strides[0], geometry.strides[1]
    for d in range(SPATIAL_DIMS):
        dim = d + geometry.ndim - SPATIAL_DIMS
        shape.size[d] = geometry.sizes[dim] if dim >= 2 else 1
        shape.strides[d] = geometry.strides[dim] if dim >= 2 else geometry.strides[2] * geometry.sizes[2]


cdef bint has_dense_strides(Tensor tensor, bint is_channels_last, Geometry* geometry) noexcept:
    """Set `geometry` to the canonical strides of a memory format, and return whether `tensor` is stored with them."""
    set_dense_geometry(geometry, tensor.ndim, tensor.sizes, is_channels_last)
    return have_same_strides(tensor.ndim, tensor.sizes, tensor.strides, geometry.strides)


# Kernels and gradients

cdef inline int get_first_source(int target) noexcept:
    return CONVOLUTION_WEIGHT if target == CONVOLUTION_INPUT else CONVOLUTION_INPUT


cdef inline int get_second_source(int target) noexcept:
    return CONVOLUTION_WEIGHT if target == CONVOLUTION_OUTPUT else CONVOLUTION_OUTPUT


cdef int check_operand(Convolution call, int operand, Tensor tensor, Tensor like) except -1:
    """Check `tensor`, which a saved tensor hook or the caller of `nn.grad` may have supplied."""
    if tensor.ndim != call.ndim + 2 or not have_same_sizes(tensor.ndim, tensor.sizes, call.sizes[operand]):
        raise RuntimeError(
            f"the {OPERAND_NAMES[operand]} of the convolution must have shape "
            f"{as_list(call.ndim + 2, call.sizes[operand])}, but got {list(tensor.shape)}"
        )
    return check_dtype_and_device(tensor, OPERAND_NAMES[operand], like)


cdef int check_dtype_and_device(Tensor tensor, str name, Tensor like) except -1:
    if tensor.dtype is not like.dtype:
        raise RuntimeError(f"{name} must have the dtype of the other operands, {like.dtype}, but got {tensor.dtype}")
    if tensor.storage.backend is not like.storage.backend:
        check_devices_match(like.device, tensor.device, name)
    return 0


cdef void describe_convolution(ConvolutionParams* params, Convolution call, DType dtype) noexcept:
    """Set the fields of `params` other than the three shapes."""
    cdef int d, dim
    params.dtype_id = dtype.id
    params.epilogue = NULL
    params.batch_size, params.group_count = call.sizes[CONVOLUTION_INPUT][0], call.group_count
    params.in_channels = call.sizes[CONVOLUTION_WEIGHT][1]
    params.out_channels = call.sizes[CONVOLUTION_WEIGHT][0] // call.group_count
    for d in range(SPATIAL_DIMS):
        dim = d + call.ndim - SPATIAL_DIMS
        params.padding[d] = call.padding[dim] if dim >= 0 else 0
        params.stride[d] = call.stride[dim] if dim >= 0 else 1
        params.dilation[d] = call.dilation[dim] if dim >= 0 and call.sizes[CONVOLUTION_WEIGHT][dim + 2] > 1 else 1


cdef void select_family(Convolution call, Tensor input) noexcept:
    cdef Index* weight_sizes = call.sizes[CONVOLUTION_WEIGHT]
    cdef Index multiplier = weight_sizes[0] // call.group_count
    cdef Index half_vector = kernel_table.vector_bytes // 8, min_channels = min(weight_sizes[1], multiplier)
    cdef Index lane_count = half_vector * (1 if input.dtype.id == FLOAT64 else 2)
    cdef double window = weight_sizes[1]
    cdef int d
    cdef bint has_narrow_groups = (  # whose channels would leave lanes of a matrix product unused
        call.is_channels_last[CONVOLUTION_INPUT] and call.group_count > 1
        and weight_sizes[1] <= MAX_DEPTHWISE_MULTIPLIER and call.group_count * min_channels > half_vector
        and min_channels < lane_count
    )
    call.has_dense_products = has_narrow_groups and 4 * min_channels >= 3 * lane_count
    call.is_depthwise = (
        (weight_sizes[1] == 1 or has_narrow_groups) and input.storage.backend.device_type == DEVICE_CPU
        and multiplier <= (MAX_DEPTHWISE_MULTIPLIER if call.group_count > 1 else MAX_SINGLE_GROUP_MULTIPLIER)
    )
    for d in range(call.ndim):
        window *= (weight_sizes[d + 2] - 1.0) * call.dilation[d] + 1
        call.is_depthwise &= call.stride[d] <= MAX_DEPTHWISE_STRIDE and window <= MAX_DEPTHWISE_WINDOW
    # Vectors lie along the channels or along the rows. If the rows or planes are short, transposed copies are faster.
    cdef Index row_length = 1
    cdef double plane_numel = 1
    for d in range(call.ndim):
        plane_numel *= call.sizes[CONVOLUTION_OUTPUT][d + 2]
        if call.sizes[CONVOLUTION_OUTPUT][d + 2] > 1:
            row_length = call.sizes[CONVOLUTION_OUTPUT][d + 2]
    call.is_depthwise_channels_last = has_narrow_groups or (
        multiplier == 1 and call.group_count > half_vector
        and (call.is_channels_last[CONVOLUTION_INPUT] or row_length <= half_vector or plane_numel <= 6 * half_vector)
    )


cdef inline bint get_kernel_format(Convolution call, int operand) noexcept:
    """Return whether the kernel should get `operand` as channels last."""
    if call.is_depthwise:
        return call.is_depthwise_channels_last and operand != CONVOLUTION_WEIGHT
    return call.is_channels_last[operand]


cdef Tensor prepare_source(Convolution call, int operand, Tensor tensor, Geometry* geometry):
    """Return `tensor`, or a copy, in a memory format that the kernel reads. Set `geometry` to its canonical strides."""
    cdef bint is_channels_last = get_kernel_format(call, operand)
    if has_dense_strides(tensor, is_channels_last, geometry) or (
            not call.is_depthwise and has_dense_strides(tensor, not is_channels_last, geometry)):
        return tensor
    set_dense_strides(geometry, is_channels_last)
    return make_dense_no_grad(tensor, tensor.dtype, is_channels_last)


cdef Tensor run_kernel(Convolution call, int target, Tensor first, Tensor second, Tensor bias):
    """Return the operand `target`, computed from the other two. If that is the weight, write its `bias` too."""
    cdef ConvolutionParams params
    cdef OperandInfo operands[CONVOLUTION_OPERAND_COUNT]
    cdef ConvolutionShape* shapes[3]
    cdef Geometry geometry
    cdef int first_index = get_first_source(target), second_index = get_second_source(target)
    shapes[:] = [&params.input, &params.weight, &params.output]
    set_dense_geometry(&geometry, call.ndim + 2, call.sizes[target], get_kernel_format(call, target))
    cdef Tensor result = allocate_tensor(first.dtype, &geometry, first.storage.backend)
    if result.numel == 0 or first.numel == 0 or second.numel == 0:
        result.zero_()
        if bias is not None and target != CONVOLUTION_WEIGHT:
            result.copy_(bias.detach().view(-1, *[1] * call.ndim))
        return result
    describe_convolution(&params, call, first.dtype)
    describe_operand(shapes[target], &geometry)
    first = prepare_source(call, first_index, first, &geometry)
    describe_operand(shapes[first_index], &geometry)
    second = prepare_source(call, second_index, second, &geometry)
    describe_operand(shapes[second_index], &geometry)
    if bias is not None:
        bias = make_contiguous_no_grad(bias, bias.dtype)
    set_operand(&operands[target], result, WRITE)
    set_operand(&operands[first_index], first, READ)
    set_operand(&operands[second_index], second, READ)
    set_operand(&operands[CONVOLUTION_BIAS], bias, WRITE if target == CONVOLUTION_WEIGHT else READ)
    cdef bint is_depthwise = call.is_depthwise and (target == CONVOLUTION_WEIGHT or not call.has_dense_products)
    cdef Kernel kernel = <Kernel>(DEPTHWISE_KERNELS if is_depthwise else DENSE_KERNELS)[target]
    launch(kernel, result.storage.backend, operands, CONVOLUTION_OPERAND_COUNT, &params)
    if get_kernel_format(call, target) == call.is_channels_last[target]:
        return result
    return make_dense_no_grad(result, result.dtype, call.is_channels_last[target])


cdef Tensor compute_source_grad(Convolution call, int source, int target, Tensor grad, Tensor other):
    """Return the gradient of the operand `source`, from that of `target` and from the third operand."""
    if target == get_first_source(source):
        return compute_operand(call, source, grad, other, None)
    return compute_operand(call, source, other, grad, None)


def _convolution_backward(grad: Tensor, Tensor saved_first, Tensor saved_second, call: Convolution, int target,
                          needs_input_grad: tuple) -> tuple:
    cdef Tensor grad_first = None, grad_second = None, grad_bias = None
    cdef Geometry geometry
    cdef bint needs_first, needs_second, needs_bias
    needs_first, needs_second, needs_bias = needs_input_grad
    check_operand(call, target, grad, grad)
    if not get_grad_mode():
        grad = prepare_source(call, target, grad, &geometry)  # once for both kernels
    if (needs_second and needs_bias and target == CONVOLUTION_OUTPUT and not get_grad_mode() and saved_first.numel
            and grad.storage.backend.device_type == DEVICE_CPU):
        check_operand(call, CONVOLUTION_INPUT, saved_first, grad)
        grad_bias = allocate_vector(grad, grad.dtype, grad.sizes[1])
        grad_second = run_kernel(call, CONVOLUTION_WEIGHT, saved_first, grad, grad_bias)
    else:
        if needs_second:
            grad_second = compute_source_grad(call, get_second_source(target), target, grad, saved_first)
        if needs_bias:
            grad_bias = grad.sum((0, *range(2, grad.ndim)))
    if needs_first:
        grad_first = compute_source_grad(call, get_first_source(target), target, grad, saved_second)
    return grad_first, grad_second, grad_bias


cdef Derivative DERIVATIVE = Derivative(
    "convolution", "first second bias saved_first saved_second call target", backward=_convolution_backward,
    inputs="first second bias",
)


cdef Tensor compose_operand(Convolution call, int target, Tensor first, Tensor second):
    """Return the operand `target`, without a bias, in a dtype that has no kernel."""
    if first.dtype.is_complex:
        return composite_convolution.apply_to_complex(
            lambda a, b: compute_operand(call, target, a, b, None), first, second
        )
    if first.dtype.id == BOOL or target == CONVOLUTION_WEIGHT:
        raise NotImplementedError(f"input must have a floating-point or complex dtype, but got {first.dtype}")
    cdef Tensor weight = first if target == CONVOLUTION_INPUT else second
    if composite_convolution.can_convolve_in_float64(first, second, weight.numel):
        result = compute_operand(call, target, first.double(), second.double(), None)
        return make_contiguous_no_grad(make_contiguous_no_grad(result.round_(), get_dtype(INT64)), first.dtype)
    return composite_convolution.convolve_integers(
        second if target == CONVOLUTION_INPUT else first, weight,
        as_tuple(call.ndim + 2, call.sizes[target]), as_tuple(call.ndim, call.stride),
        as_tuple(call.ndim, call.padding), as_tuple(call.ndim, call.dilation), call.group_count,
        target == CONVOLUTION_INPUT,
    )


cdef Tensor compute_operand(Convolution call, int target, Tensor first, Tensor second, Tensor bias):
    """Return the operand `target`, plus `bias`, from the other two in their order. Record the gradient."""
    cdef Tensor like = second if target == CONVOLUTION_INPUT else first
    check_operand(call, get_first_source(target), first, like)
    check_operand(call, get_second_source(target), second, like)
    check_arithmetic_dtype(first.dtype.id)
    if not first.dtype.is_floating_point:
        result = compose_operand(call, target, first, second)
        return result if bias is None else result + bias.view(-1, *[1] * call.ndim)
    node = None
    if get_grad_mode():  # each factor is saved only for the gradient of the other
        node = create_grad_node(DERIVATIVE, (
            first, second, bias, first if needs_grad(second) else None, second if needs_grad(first) else None, call,
            target,
        ))
    return set_history(node, run_kernel(call, target, first, second, bias))


# Arguments

cdef Index multiply_add(Index a, Index b, Index addend) except? -1:
    cdef Index result = 0
    if multiply_with_overflow(a, b, &result) or add_with_overflow(result, addend, &result):
        raise RuntimeError(f"a spatial size must fit in 64 bits, but {a} * {b} + {addend} overflows")
    return result


cdef inline Index compute_kernel_extent(Convolution call, int d) except? -1:
    return multiply_add(call.sizes[CONVOLUTION_WEIGHT][d + 2] - 1, call.dilation[d], 1)


cdef int set_output_sizes(Convolution call, object padding) except -1:
    cdef const Index* input_sizes = call.sizes[CONVOLUTION_INPUT] + 2
    cdef Index* output_sizes = call.sizes[CONVOLUTION_OUTPUT] + 2
    cdef bint is_named = isinstance(padding, str)
    cdef Index extent, padded_size
    cdef int d
    if is_named and padding != "same" and padding != "valid":
        raise RuntimeError(f"padding must be 'same', 'valid' or ints, but got {padding!r}")
    read_spatial_parameter(0 if is_named else padding, "padding", call.ndim, 0, call.padding)
    for d in range(call.ndim):
        extent = compute_kernel_extent(call, d)
        if is_named and padding == "same":
            if call.stride[d] != 1:
                raise RuntimeError(f"stride must be 1 with padding='same', but got {as_list(call.ndim, call.stride)}")
            call.padding[d], output_sizes[d] = (extent - 1) // 2, input_sizes[d]
            continue
        padded_size = multiply_add(2, call.padding[d], input_sizes[d])
        if extent > padded_size:
            raise RuntimeError(
                f"Kernel size can't be greater than actual input size: got kernel size "
                f"{as_list(call.ndim, call.sizes[CONVOLUTION_WEIGHT] + 2)} with "
                f"dilation={as_list(call.ndim, call.dilation)}, and input size {as_list(call.ndim, input_sizes)} with "
                f"padding={as_list(call.ndim, call.padding)}"
            )
        output_sizes[d] = (padded_size - extent) // call.stride[d] + 1
    return 0


cdef int set_transposed_sizes(Convolution call, object padding, object output_padding) except -1:
    cdef const Index* source_sizes = call.sizes[CONVOLUTION_OUTPUT] + 2
    cdef Index* result_sizes = call.sizes[CONVOLUTION_INPUT] + 2
    cdef Index extra_sizes[<int>SPATIAL_DIMS]
    cdef int d
    read_spatial_parameter(padding, "padding", call.ndim, 0, call.padding)
    read_spatial_parameter(output_padding, "output_padding", call.ndim, 0, extra_sizes)
    for d in range(call.ndim):
        if extra_sizes[d] >= max(call.stride[d], call.dilation[d]):
            raise RuntimeError(
                f"output_padding must be smaller than either stride={as_list(call.ndim, call.stride)} or "
                f"dilation={as_list(call.ndim, call.dilation)}, but got {as_list(call.ndim, extra_sizes)}"
            )
        result_sizes[d] = multiply_add(
            source_sizes[d] - 1, call.stride[d],
            multiply_add(1, compute_kernel_extent(call, d), extra_sizes[d] - 2 * call.padding[d]),
        )
        if result_sizes[d] < 0:
            raise RuntimeError(
                f"padding={as_list(call.ndim, call.padding)} must leave a non-negative output size, but got "
                f"{result_sizes[d]} in dimension {d + 2} for input size {as_list(call.ndim, source_sizes)}"
            )
    return 0


cdef bint requires_contiguous_result(Tensor input, Tensor weight, Index groups) noexcept:
    """Return whether PyTorch uses its native 3-D CPU kernel, whose result is contiguous for every input format."""
    if input.ndim != 5 or input.storage.backend.device_type != DEVICE_CPU:
        return False
    return input.dtype.id == FLOAT64 or (
        groups == 1 and input.sizes[0] == 1 and min(weight.sizes[3], weight.sizes[4]) <= 3
        and input.sizes[1] * input.sizes[2] * input.sizes[3] <= MAX_NATIVE_KERNEL_ROW_COUNT
    )


cdef Convolution create_convolution(int ndim, Tensor input, Tensor weight, stride, padding, dilation, Index groups,
                                    bint is_transposed, output_padding):
    """Check the shapes and the parameters of a convolution of a batched `input`."""
    cdef Convolution call = Convolution.__new__(Convolution)
    cdef Index* source_sizes = call.sizes[CONVOLUTION_OUTPUT if is_transposed else CONVOLUTION_INPUT]
    cdef Index* result_sizes = call.sizes[CONVOLUTION_INPUT if is_transposed else CONVOLUTION_OUTPUT]
    cdef int d
    if weight.ndim != ndim + 2 or input.ndim != ndim + 2:
        raise RuntimeError(
            f"input and weight must have {ndim + 2} dimensions, but got shapes {list(input.shape)} and "
            f"{list(weight.shape)}"
        )
    if groups <= 0:
        raise RuntimeError(f"groups must be positive, but got {groups}")
    if weight.sizes[0] == 0 or weight.sizes[0] % groups:
        raise RuntimeError(
            f"weight.shape[0] must be a positive multiple of groups={groups}, but got shape {list(weight.shape)}"
        )
    cdef Index grouped_channels = weight.sizes[1] * groups
    cdef Index input_channels = weight.sizes[0] if is_transposed else grouped_channels
    if input.sizes[1] != input_channels:
        raise RuntimeError(
            f"given groups={groups} and weight of shape {list(weight.shape)}, expected input {list(input.shape)} to "
            f"have {input_channels} channels, but got {input.sizes[1]} channels"
        )
    for d in range(ndim + 2):
        source_sizes[d], call.sizes[CONVOLUTION_WEIGHT][d] = input.sizes[d], weight.sizes[d]
        if d >= 2 and weight.sizes[d] == 0:
            raise RuntimeError(f"weight must have a positive kernel size, but got shape {list(weight.shape)}")
    if input.numel == 0 and input.sizes[0] and input.sizes[1]:
        raise RuntimeError(f"input may be empty only in its batch or its channels, but got shape {list(input.shape)}")
    result_sizes[0], result_sizes[1] = input.sizes[0], grouped_channels if is_transposed else weight.sizes[0]
    call.ndim, call.group_count = ndim, groups
    read_spatial_parameter(stride, "stride", ndim, 1, call.stride)
    read_spatial_parameter(dilation, "dilation", ndim, 1, call.dilation)
    if is_transposed:
        set_transposed_sizes(call, padding, output_padding)
    else:
        set_output_sizes(call, padding)
    call.is_channels_last[CONVOLUTION_WEIGHT] = suggests_channels_last(weight)
    call.is_channels_last[CONVOLUTION_INPUT] = call.is_channels_last[CONVOLUTION_OUTPUT] = (
        (call.is_channels_last[CONVOLUTION_WEIGHT] or suggests_channels_last(input))
        and not requires_contiguous_result(input, weight, groups)
    )
    select_family(call, input)
    return call


cdef Tensor convolve(int ndim, Tensor input, Tensor weight, Tensor bias, stride, padding, dilation, groups,
                     bint is_transposed=False, output_padding=None):
    if input.ndim == ndim + 1:
        return convolve(ndim, input.unsqueeze(0), weight, bias, stride, padding, dilation, groups, is_transposed,
                        output_padding).squeeze(0)
    if input.ndim != ndim + 2:
        raise RuntimeError(
            f"input must have {ndim + 1} (unbatched) or {ndim + 2} (batched) dimensions, but got shape "
            f"{list(input.shape)}"
        )
    cdef Convolution call = create_convolution(
        ndim, input, weight, stride, padding, dilation, groups, is_transposed, output_padding
    )
    cdef Index channel_count = call.sizes[CONVOLUTION_INPUT if is_transposed else CONVOLUTION_OUTPUT][1]
    if bias is not None:
        if bias.ndim != 1 or bias.sizes[0] != channel_count:
            raise RuntimeError(
                f"bias must have shape [{channel_count}] for weight of shape {list(weight.shape)}, but got "
                f"{list(bias.shape)}"
            )
        check_dtype_and_device(bias, "bias", input)
    if is_transposed:
        return compute_operand(call, CONVOLUTION_INPUT, weight, input, bias)
    result = compute_operand(call, CONVOLUTION_OUTPUT, input, weight, bias)
    return result if input.sizes[1] else result[:, :0].clone()  # as in PyTorch, no channels give no channels


cdef int count_spatial_dims(Tensor weight) except -1:
    if not 3 <= weight.ndim <= MAX_OPERAND_DIMS:
        raise RuntimeError(f"weight must have 3, 4 or 5 dimensions, but got shape {list(weight.shape)}")
    return weight.ndim - 2


# Operators

def conv1d(input: Tensor, weight: Tensor, bias: Tensor | None = None, stride: Shape = 1, padding: Any = 0,
           dilation: Shape = 1, groups: Integer = 1) -> Tensor:
    """Cross-correlate `input`, of shape [N, C, L] or [C, L], with `weight`. `conv2d` describes the parameters."""
    return convolve(1, input, weight, bias, stride, padding, dilation, groups)


def conv2d(input: Tensor, weight: Tensor, bias: Tensor | None = None, stride: Shape = 1, padding: Any = 0,
           dilation: Shape = 1, groups: Integer = 1) -> Tensor:
    """Cross-correlate `input`, of shape [N, C, H, W] or [C, H, W], with `weight`, and add `bias` to each channel.

    `weight` has the shape [out_channels, C / groups, kernel_height, kernel_width]. Each of the `groups` groups of
    output channels reads one group of input channels. `stride`, `padding` and `dilation` are an int, or one for each
    spatial dimension. `padding` adds zeros on both sides; it may also be "valid" for none, or "same" to keep the
    input's size. The result is channels last if `input` or `weight` is.
    """
    return convolve(2, input, weight, bias, stride, padding, dilation, groups)


def conv3d(input: Tensor, weight: Tensor, bias: Tensor | None = None, stride: Shape = 1, padding: Any = 0,
           dilation: Shape = 1, groups: Integer = 1) -> Tensor:
    """Cross-correlate `input`, of shape [N, C, D, H, W] or [C, D, H, W], with `weight`, as `conv2d` does."""
    return convolve(3, input, weight, bias, stride, padding, dilation, groups)


def conv_transpose1d(input: Tensor, weight: Tensor, bias: Tensor | None = None, stride: Shape = 1, padding: Shape = 0,
                     output_padding: Shape = 0, groups: Integer = 1, dilation: Shape = 1) -> Tensor:
    """Apply the transpose of `conv1d` to `input`. `conv_transpose2d` describes the parameters."""
    return convolve(1, input, weight, bias, stride, padding, dilation, groups, True, output_padding)


def conv_transpose2d(input: Tensor, weight: Tensor, bias: Tensor | None = None, stride: Shape = 1, padding: Shape = 0,
                     output_padding: Shape = 0, groups: Integer = 1, dilation: Shape = 1) -> Tensor:
    """Apply the transpose of `conv2d` to `input`, and add `bias` to each channel.

    `weight` has the shape [C, out_channels / groups, kernel_height, kernel_width]. Each spatial size of the result is
    `(size - 1) * stride - 2 * padding + dilation * (kernel_size - 1) + output_padding + 1`.
    """
    return convolve(2, input, weight, bias, stride, padding, dilation, groups, True, output_padding)


def conv_transpose3d(input: Tensor, weight: Tensor, bias: Tensor | None = None, stride: Shape = 1, padding: Shape = 0,
                     output_padding: Shape = 0, groups: Integer = 1, dilation: Shape = 1) -> Tensor:
    """Apply the transpose of `conv3d` to `input`. `conv_transpose2d` describes the parameters."""
    return convolve(3, input, weight, bias, stride, padding, dilation, groups, True, output_padding)


def convolution(input: Tensor, weight: Tensor, bias: Tensor | None, stride: Shape, padding: Shape, dilation: Shape,
                bint transposed, output_padding: Shape, groups: Integer) -> Tensor:
    """Apply a convolution, or its transpose, to a batched `input`, in as many dimensions as `weight` has."""
    if input.ndim != weight.ndim:
        raise RuntimeError(f"input must have {weight.ndim} dimensions, as weight has, but got {list(input.shape)}")
    return convolve(count_spatial_dims(weight), input, weight, bias, stride, padding, dilation, groups, transposed,
                    output_padding)


def compute_input_grad(input: Tensor, weight: Tensor, grad_output: Tensor, stride: Shape, padding: Shape,
                       dilation: Shape, groups: Integer) -> Tensor:
    """Return the gradient of a convolution's `input`, whose values are not read."""
    call = create_convolution(count_spatial_dims(weight), input, weight, stride, padding, dilation, groups, False, None)
    return compute_operand(call, CONVOLUTION_INPUT, weight.conj(), grad_output, None)


def compute_weight_grad(input: Tensor, weight: Tensor, grad_output: Tensor, stride: Shape, padding: Shape,
                        dilation: Shape, groups: Integer) -> Tensor:
    """Return the gradient of a convolution's `weight`, whose values are not read."""
    call = create_convolution(count_spatial_dims(weight), input, weight, stride, padding, dilation, groups, False, None)
    return compute_operand(call, CONVOLUTION_WEIGHT, input.conj(), grad_output, None)
