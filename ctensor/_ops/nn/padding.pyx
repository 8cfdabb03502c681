"""Padding, shared by `nn.functional.pad` and `stft`."""

from cpython.number cimport PyNumber_Index

from ctensor._backend cimport READ, WRITE, Kernel, OperandInfo, get_kernel
from ctensor._core cimport Tensor, get_geometry
from ctensor._dtype cimport DType, Scalar, check_arithmetic_dtype, check_storable, get_dtype, read_scalar, store_scalar
from ctensor._kernels.padding cimport PAD_CIRCULAR, PAD_CONSTANT, PAD_REFLECT, PAD_REPLICATE, PadDim, PadParams
from ctensor._ops.tensor.memory_format cimport (
    allocate_dense, get_dim_in_memory_order, make_dense_no_grad, suggests_channels_last,
)
from ctensor._runtime.autograd_graph cimport Derivative, create_grad_node, set_history, should_record_grad
from ctensor._runtime.copy cimport clone_no_grad, fill_elements
from ctensor._runtime.launch cimport launch, set_operand
from ctensor._shape cimport MAX_DIMS, Geometry, Index

from ctensor._runtime.registry import op

cdef Kernel FORWARD = get_kernel("padding.forward"), BACKWARD = get_kernel("padding.backward")
cdef Index MAX_COUNT = 2**61  # so that a sum of three does not overflow
cdef tuple MODE_NAMES = ("constant", "reflect", "replicate", "circular")  # in the order of the PAD_ constants


cdef int describe_dim(PadDim* dim, int mode, Index size, Index before, Index after) except -1:
    cdef Index cropped_size = size + min(before, 0) + min(after, 0), padded_size = size + before + after
    if max(size, before, after) >= MAX_COUNT or min(before, after) <= -MAX_COUNT:
        raise RuntimeError(f"pad and the size that it pads must be below 2**61, but got ({before}, {after}) and {size}")
    dim[0] = PadDim(size, padded_size, before, 0, size - 1)
    if (cropped_size if mode in (PAD_CONSTANT, PAD_CIRCULAR) else padded_size) < 0:
        raise RuntimeError(f"pad must crop at most the {size} elements of a dimension, but got ({before}, {after})")
    if mode == PAD_CIRCULAR:  # it crops before it wraps
        dim.first, dim.last = -min(before, 0), size - 1 + min(after, 0)
    cdef Index limit = cropped_size if mode == PAD_CIRCULAR else size - (mode == PAD_REFLECT)
    if max(before, after) > limit and mode != PAD_CONSTANT and not (mode == PAD_REPLICATE and size):
        raise RuntimeError(f"{MODE_NAMES[mode]} padding must be at most {limit} for a dimension of size {size}, "
                           f"but got ({before}, {after})")
    return 0


cdef inline bint has_padding(const PadDim* dim) noexcept:
    return dim.before != 0 or dim.source_size != dim.padded_size


cdef inline PadDim describe_unpadded_dim(Index size) noexcept:
    return PadDim(size, size, 0, 0, size - 1)


cdef int describe_dims(PadDim* dims, int ndim, const Index* sizes, tuple pad, int mode) except -1:
    cdef Index d, pair
    for d in range(ndim):
        if (pair := 2 * (ndim - 1 - d)) < len(pad):
            describe_dim(&dims[d], mode, sizes[d], pad[pair], pad[pair + 1])
        else:
            dims[d] = describe_unpadded_dim(sizes[d])
    return 0


cdef int launch_padding(Kernel kernel, Tensor out, Tensor input, const PadDim* dims, bint is_channels_last,
                        Index component_count, PadParams* params) except -1:
    """Launch on dense tensors. The dimensions are put in memory order, and adjacent ones without padding merge."""
    cdef OperandInfo operands[2]
    cdef const PadDim* dim
    cdef PadDim* previous = params.dims
    cdef int index
    previous[0] = describe_unpadded_dim(1)
    for index in range(input.ndim):
        dim = &dims[get_dim_in_memory_order(index, input.ndim, is_channels_last)]
        if has_padding(dim) or has_padding(previous):
            previous += 1
            previous[0] = dim[0]
        else:
            previous[0] = describe_unpadded_dim(previous.source_size * dim.source_size)
    params.ndim, params.channel_count = previous - params.dims + 1, component_count
    if params.ndim == 1:
        params.ndim, params.dims[1], params.dims[0] = 2, previous[0], describe_unpadded_dim(1)
    elif not has_padding(previous):
        params.ndim -= 1
        params.channel_count *= previous.source_size
    set_operand(&operands[0], out, WRITE)
    set_operand(&operands[1], input, READ)
    if component_count == 2:
        operands[0].dtype_id = operands[1].dtype_id = input.dtype.real.id
    return launch(kernel, out.storage.backend, operands, 2, params)


cdef Tensor pad_dims(Tensor input, tuple pad, int mode, object value):
    cdef PadDim dims[<int>MAX_DIMS]
    cdef PadParams params
    cdef Geometry geometry
    cdef Scalar scalar
    cdef int d
    if not read_scalar(value, &scalar):
        raise TypeError(f"value must be a number or None, but got {type(value).__name__}")
    check_storable(input.dtype, &scalar, value)
    describe_dims(dims, input.ndim, input.sizes, pad, mode)
    get_geometry(input, &geometry)
    for d in range(input.ndim):
        geometry.sizes[d] = dims[d].padded_size
    cdef bint is_channels_last = mode != PAD_CIRCULAR and suggests_channels_last(input)  # as in PyTorch
    cdef Tensor result = allocate_dense(input, &geometry, input.dtype, is_channels_last)
    if input.numel == 0:
        fill_elements(result, &scalar)
    elif result.numel:
        params.mode = mode
        store_scalar(&scalar, input.dtype.id, <char*>params.fill_value)
        launch_padding(FORWARD, result, make_dense_no_grad(input, input.dtype, is_channels_last), dims,
                       is_channels_last, 1, &params)
    if not should_record_grad(input):
        return result
    return set_history(create_grad_node(CONSTANT_PAD if mode == PAD_CONSTANT else PAD, (input, pad, mode)), result)


def constant_pad_backward(grad: Tensor, pad: tuple) -> Tensor:
    return pad_dims(grad, tuple([-count for count in pad]), PAD_CONSTANT, 0)


def fold_padding(grad: Tensor, pad: tuple, mode: int) -> Tensor:
    """Apply the adjoint of padding: add each element of `grad` to the element that it is a copy of."""
    cdef PadDim dims[<int>MAX_DIMS]
    cdef PadParams params
    cdef Geometry geometry
    cdef Index pair
    check_arithmetic_dtype(grad.dtype.id)
    get_geometry(grad, &geometry)
    for pair in range(len(pad) // 2):
        geometry.sizes[grad.ndim - 1 - pair] -= <Index>pad[2 * pair] + <Index>pad[2 * pair + 1]
    describe_dims(dims, grad.ndim, geometry.sizes, pad, mode)
    cdef DType compute_dtype = get_dtype(grad.dtype.compute_id)
    cdef bint is_channels_last = suggests_channels_last(grad)
    cdef Tensor result = allocate_dense(grad, &geometry, compute_dtype, is_channels_last)
    if grad.numel:
        params.mode = mode
        launch_padding(BACKWARD, result, make_dense_no_grad(grad, compute_dtype, is_channels_last), dims,
                       is_channels_last, 1 + grad.dtype.is_complex, &params)
    else:
        result.zero_()
    if compute_dtype is not grad.dtype:
        result = clone_no_grad(result, grad.dtype)
    return set_history(create_grad_node(FOLD, (grad, pad, mode)), result) if should_record_grad(grad) else result


def fold_padding_backward(grad: Tensor, pad: tuple, mode: int) -> Tensor:
    return pad_dims(grad, pad, mode, 0)


cdef Derivative CONSTANT_PAD = Derivative("constant_pad_nd", "input pad mode", input=constant_pad_backward)
cdef Derivative PAD = Derivative("pad", "input pad mode", input=fold_padding)
cdef Derivative FOLD = Derivative("fold_padding", "input pad mode", input=fold_padding_backward)


def pad_tensor(input: Tensor, pad: object, mode: object = "constant", value: object = None) -> Tensor:
    """Pad the trailing dimensions of `input`. The parameters are those of `nn.functional.pad`."""
    cdef tuple counts = tuple([PyNumber_Index(count) for count in pad])
    if len(counts) % 2 or len(counts) > 2 * input.ndim:
        raise RuntimeError(f"pad must have an even length of at most {2 * input.ndim}, but got {list(counts)}")
    if mode not in MODE_NAMES:
        raise NotImplementedError(f"mode must be 'constant', 'reflect', 'replicate' or 'circular', but got {mode!r}")
    if mode != "constant" and value:
        raise RuntimeError(f"value must be None with mode={mode!r}, but got {value}")
    return pad_dims(input, counts, MODE_NAMES.index(mode),
                    0 if value is None else value.item() if isinstance(value, Tensor) else value)


cdef object pad_in_float32 = op("pad", function=False, method=False, autocast={"cpu": "float32"})(pad_tensor)


def pad_with_autocast(input: Tensor, pad: object, mode: object, value: object) -> Tensor:
    """Call `pad_tensor`, in float32 for the modes that PyTorch's CPU autocast converts."""
    has_rule = mode == "replicate" or (mode == "reflect" and len(pad) < 6)
    return (pad_in_float32 if has_rule else pad_tensor)(input, pad, mode, value)
