"""Convolution by cuDNN, whose engines need all the operands in one memory format, and aligned to 16 bytes."""

from ctensor._backend cimport TensorIterator
from ctensor._dtype cimport FLOAT64, itemsizes
from ctensor._kernels.convolution cimport (
    CONVOLUTION_BIAS, CONVOLUTION_INPUT, CONVOLUTION_OUTPUT, SPATIAL_DIMS, ConvolutionShape,
)
from ctensor._shape cimport Index, ceil_div
from ctensor.cuda._backend.pointwise cimport run_copy
from ctensor.cuda._driver.allocator cimport DeviceBlock, allocate_device_block
from ctensor.cuda._jit.launcher cimport DeviceKernel, make_loop_config

from ctensor._runtime.backend_flags import cudnn_flags, requires_deterministic_cudnn
from ctensor.cuda._jit.codegen import KernelTemplate
from ctensor.cuda._libraries.cudnn import CUDNN, get_plan
from ctensor.cuda._libraries.cudnn_graphs import add_convolution

cdef extern from "channel_bias.cu":
    cdef struct ChannelBiasArgs:
        void* data
        const void* bias
        Index numel, channel_count, channel_stride

cdef enum:
    OPERAND_DIMS = SPATIAL_DIMS + 2
    MAX_CUDNN_SIZE = 0x7fffffff

cdef struct Operand:
    # Batch, channel and spatial dimensions, with strides in elements.
    char* data
    Index numel
    Index sizes[<int>OPERAND_DIMS]
    Index strides[<int>OPERAND_DIMS]

TEMPLATE = KernelTemplate("channel_bias.cu", "Element T")
cdef DeviceKernel ADD_CHANNEL_BIAS = DeviceKernel(TEMPLATE, "add_channel_bias")
cdef tuple OPERAND_NAMES = ("input", "weight", "output", "bias")


cdef Operand describe_operand(char* data, Index batch_size, Index channel_count,
                              const ConvolutionShape* shape) noexcept:
    cdef Operand operand
    operand.data, operand.numel = data, batch_size * channel_count
    operand.sizes[0], operand.strides[0] = batch_size, shape.batch_stride
    operand.sizes[1], operand.strides[1] = channel_count, shape.channel_stride
    for d in range(SPATIAL_DIMS):
        operand.sizes[d + 2], operand.strides[d + 2] = shape.size[d], shape.strides[d]
        operand.numel *= shape.size[d]
    return operand


cdef inline int get_dim(int rank, bint is_channels_last) noexcept:
    """Return the dimension with the stride of this rank, from the smallest."""
    if not is_channels_last:
        return OPERAND_DIMS - 1 - rank
    return 1 if rank == 0 else 0 if rank == OPERAND_DIMS - 1 else OPERAND_DIMS - rank


cdef Operand convert_layout(const Operand* operand, bint is_channels_last) noexcept:
    """Return `operand` with the strides of a memory format. Its `data` is NULL if cuDNN needs a copy."""
    cdef Operand result = operand[0]
    cdef Index stride = 1
    cdef int d, rank
    for rank in range(OPERAND_DIMS):
        d = get_dim(rank, is_channels_last)
        result.strides[d] = stride
        if (operand.sizes[d] > 1 and operand.strides[d] != stride) or <size_t>operand.data % 16:
            result.data = NULL
        stride *= operand.sizes[d]
    return result


cdef int copy_operand(Context context, int dtype_id, const Operand* target, const Operand* source) except -1:
    cdef bint is_channels_last = target.strides[1] < target.strides[OPERAND_DIMS - 1]
    cdef TensorIterator iterator
    cdef int d, k, rank, last = -1
    iterator.operand_count, iterator.operands[0].data, iterator.operands[1].data = 2, target.data, source.data
    for rank in range(OPERAND_DIMS):
        d = get_dim(rank, is_channels_last)
        if target.sizes[d] == 1 and (last >= 0 or rank < OPERAND_DIMS - 1):
            continue
        if last >= 0 and (source.strides[d] * itemsizes[dtype_id]
                          == iterator.operands[1].strides[last] * iterator.sizes[last]):
            iterator.sizes[last] *= target.sizes[d]
            continue
        last += 1
        iterator.sizes[last] = target.sizes[d]
        iterator.operands[0].strides[last] = target.strides[d] * itemsizes[dtype_id]
        iterator.operands[1].strides[last] = source.strides[d] * itemsizes[dtype_id]
    iterator.ndim = last + 1
    for k in range(2):
        iterator.operands[k].dtype_id, iterator.operands[k].is_cpu = dtype_id, False
    return run_copy(context, &iterator)


cdef tuple describe_tensor(int index, int dtype_id, const Operand* operand, int first_dim):
    """Describe the batch, the channels, and the spatial dimensions from `first_dim`."""
    cdef list dims = [0, 1, *range(2 + first_dim, OPERAND_DIMS)]
    layout = tuple([operand.sizes[<int>d] for d in dims]), tuple([operand.strides[<int>d] for d in dims])
    return OPERAND_NAMES[index], dtype_id, layout


cdef bint has_symmetric_padding(const ConvolutionParams* params) noexcept:
    """Return whether equal padding on both sides gives the output's size, and all sizes fit in 32 bits."""
    cdef Index span
    for d in range(SPATIAL_DIMS):
        if max(params.padding[d], params.stride[d], params.dilation[d], params.input.size[d]) > MAX_CUDNN_SIZE:
            return False
        span = params.input.size[d] + 2 * params.padding[d] - (params.weight.size[d] - 1) * params.dilation[d] - 1
        if span < 0 or span // params.stride[d] + 1 != params.output.size[d]:
            return False
    return True


cdef bint try_cudnn_convolution(Context context, int target, const OperandInfo* operands,
                                const ConvolutionParams* params, bint is_depthwise) except -1:
    """Enqueue the convolution, and return True, unless cuDNN is missing, disabled or does not support it."""
    if params.dtype_id == FLOAT64:  # through the frontend's graph API, cuDNN accepts it and computes wrong values
        return False
    if not (cudnn_flags.enabled and CUDNN.is_available() and has_symmetric_padding(params)):
        return False
    cdef int dtype_id = params.dtype_id, k
    cdef Index out_channels = params.group_count * params.out_channels
    cdef Operand[4] actual, staged
    actual[0] = describe_operand(operands[0].data, params.batch_size, params.group_count * params.in_channels,
                                 &params.input)
    actual[1] = describe_operand(operands[1].data, out_channels, params.in_channels, &params.weight)
    actual[2] = describe_operand(operands[2].data, params.batch_size, out_channels, &params.output)
    # Use the result's format, or the output's for a weight, unless a single channel or pixel makes that ambiguous.
    cdef const Operand* like = &actual[CONVOLUTION_INPUT if target == CONVOLUTION_INPUT else CONVOLUTION_OUTPUT]
    if like.sizes[1] == 1 or like.numel == like.sizes[0] * like.sizes[1]:
        like = &actual[CONVOLUTION_OUTPUT if target == CONVOLUTION_INPUT else CONVOLUTION_INPUT]
    cdef bint is_channels_last = like.strides[1] < like.strides[OPERAND_DIMS - 1]
    if is_depthwise and not is_channels_last:  # cuDNN has few fast kernels for that
        return False
    cdef int first_dim = params.input.size[0] == params.weight.size[0] == 1 and params.padding[0] == 0  # 2-D or 3-D
    cdef list tensors = []
    for k in range(3):
        staged[k] = convert_layout(&actual[k], is_channels_last)
        tensors.append(describe_tensor(k, dtype_id, &staged[k], first_dim))
    options = (
        OPERAND_NAMES[target],
        tuple([params.padding[k] for k in range(first_dim, SPATIAL_DIMS)]),
        tuple([params.stride[k] for k in range(first_dim, SPATIAL_DIMS)]),
        tuple([params.dilation[k] for k in range(first_dim, SPATIAL_DIMS)]),
        bool(cudnn_flags.allow_tf32), bool(requires_deterministic_cudnn()),
    )

    cdef char* bias = operands[CONVOLUTION_BIAS].data
    cdef Index channel_count = actual[target].sizes[1]
    plan = None
    # A fused bias avoids a second rounding to 16 bits. cuDNN's depthwise engines cannot fuse one.
    if (bias != NULL and <size_t>bias % 16 == 0 and target == CONVOLUTION_OUTPUT and itemsizes[dtype_id] == 2
            and not is_depthwise):
        actual[3] = Operand(bias, channel_count, [1, channel_count, 1, 1, 1], [1, 1, 1, 1, 1])
        staged[3] = convert_layout(&actual[3], is_channels_last)
        plan = get_plan(context, add_convolution, (*tensors, describe_tensor(3, dtype_id, &staged[3], first_dim)),
                        options, True)
    cdef bint fuses_bias = plan is not None
    if not fuses_bias and (plan := get_plan(context, add_convolution, tuple(tensors), options, True)) is None:
        return False

    cdef DeviceBlock block
    cdef list blocks = []
    for k in range(3):
        if staged[k].data == NULL:
            block = allocate_device_block(context, (actual[k].numel * itemsizes[dtype_id] + 15) & ~15)
            blocks.append(block)
            staged[k].data = block.data
            if k != target:
                copy_operand(context, dtype_id, &staged[k], &actual[k])
    plan.execute(context, [<size_t>staged[k].data for k in range(3 + fuses_bias)])
    cdef ChannelBiasArgs args = ChannelBiasArgs(staged[target].data, bias, staged[target].numel, channel_count,
                                                staged[target].strides[1])
    if bias != NULL and not fuses_bias:
        ADD_CHANNEL_BIAS.launch(context, [dtype_id, dtype_id],
                                make_loop_config(ceil_div(args.numel, 16 // itemsizes[dtype_id])), &args)
    if staged[target].data != actual[target].data:
        copy_operand(context, dtype_id, &actual[target], &staged[target])
    return True
