"""Convolution by cuDNN, as cuBLAS products of bounded im2col buffers, or with direct depthwise kernels; and fold."""

from libc.string cimport memset

from ctensor._backend cimport Backend, OperandInfo, TensorIterator, register_kernel
from ctensor._dtype cimport check_arithmetic_dtype, get_dtype, itemsizes
from ctensor._kernels.convolution cimport (
    CONVOLUTION_BIAS, CONVOLUTION_INPUT, CONVOLUTION_OUTPUT, CONVOLUTION_WEIGHT, SPATIAL_DIMS, ConvolutionParams,
    ConvolutionShape,
)
from ctensor._kernels.fold cimport FoldParams
from ctensor._kernels.matmul cimport GemmShape, MatmulParams
from ctensor._shape cimport Index, ceil_div
from ctensor._thread_state cimport DEVICE_CUDA
from ctensor.cuda._backend.backend cimport get_context
from ctensor.cuda._backend.convolution_cudnn cimport try_cudnn_convolution
from ctensor.cuda._backend.pointwise cimport run_copy
from ctensor.cuda._backend.reduce cimport run_reduction
from ctensor.cuda._driver.allocator cimport DeviceBlock, allocate_device_block
from ctensor.cuda._driver.driver cimport Context
from ctensor.cuda._jit.launcher cimport BLOCK_THREADS, DeviceKernel, make_loop_config
from ctensor.cuda._libraries.cublas cimport try_gemm

from ctensor._spec.reductions import REDUCTION_IDS
from ctensor.cuda._jit.codegen import KernelTemplate

cdef extern from "convolution.cu":
    const int TAPS_PER_THREAD

    cdef struct WindowOperand:
        void* data
        Index size[3]
        Index strides[3]
        Index batch_stride, group_stride, channel_stride

    cdef struct WindowArgs:
        WindowOperand image, windows
        Index tap_stride
        void* weight
        const void* bias
        Index batch_size, group_count, channel_count, split_count
        Index kernel_size[3]
        Index stride[3]
        Index dilation[3]
        Index padding[3]
        bint is_channels_last

TEMPLATE = KernelTemplate("convolution.cu", "Element T Output", fuse_multiply_add=True)
cdef DeviceKernel UNFOLD = DeviceKernel(TEMPLATE, "unfold"), FOLD = DeviceKernel(TEMPLATE, "fold")
cdef DeviceKernel DEPTHWISE_FORWARD = DeviceKernel(TEMPLATE, "depthwise_forward")
cdef DeviceKernel DEPTHWISE_INPUT_GRAD = DeviceKernel(TEMPLATE, "depthwise_input_grad")
cdef DeviceKernel DEPTHWISE_WEIGHT_GRAD = DeviceKernel(TEMPLATE, "depthwise_weight_grad")

MAX_BUFFER_ELEMENTS = 1 << 25  # of the columns and the output together, for one part of a convolution

cdef enum:
    MAX_DEPTHWISE_MULTIPLIER = 8  # with more output channels in a group, a matrix product is faster
    MIN_SPLIT_LENGTH = 16  # the windows that a thread sums for the gradient of a depthwise weight
    MAX_SPLIT_LENGTH = 4096  # which bounds the rounding error

cdef struct Matrices:
    # One for each group, with strides in elements.
    char* data
    int dtype_id
    Index size[2]
    Index strides[2]

cdef struct Problem:
    # A convolution, or a part of it, whose padding may be negative.
    ConvolutionParams params
    int target
    char* input
    char* output
    const char* bias
    Matrices weight  # [out_channels, in_channels * taps]; as the target, it has the compute dtype


cdef inline Index multiply_sizes(const Index* sizes) noexcept:
    return sizes[0] * sizes[1] * sizes[2]


cdef int launch_points(Context context, DeviceKernel kernel, WindowArgs* args, const WindowOperand* target,
                       int dtype_id, int output_dtype_id) except -1:
    """Run `kernel` with a thread for each sample, channel and position of `target`."""
    cdef Index count = args.batch_size * args.group_count * multiply_sizes(&target.size[0])
    if kernel is not DEPTHWISE_INPUT_GRAD:
        count *= args.channel_count
    return kernel.launch(context, [dtype_id, dtype_id, output_dtype_id], make_loop_config(count), args)


cdef WindowOperand describe_operand(char* data, const ConvolutionShape* shape, Index channel_count) noexcept:
    cdef WindowOperand operand
    operand.data, operand.batch_stride = data, shape.batch_stride
    operand.group_stride, operand.channel_stride = shape.channel_stride * channel_count, shape.channel_stride
    for d in range(SPATIAL_DIMS):
        operand.size[d], operand.strides[d] = shape.size[d], shape.strides[d]
    return operand


cdef WindowArgs describe_windows(const Problem* problem, int operand) noexcept:
    """Describe the windows of the input, or windows of one element of the output."""
    cdef const ConvolutionParams* params = &problem.params
    cdef bint is_input = operand == CONVOLUTION_INPUT
    cdef WindowArgs args
    memset(&args, 0, sizeof(args))
    args.batch_size, args.group_count = params.batch_size, params.group_count
    args.channel_count = params.in_channels if is_input else params.out_channels
    args.image = describe_operand(problem.input if is_input else problem.output,
                                  &params.input if is_input else &params.output, args.channel_count)
    args.is_channels_last = args.image.channel_stride == 1
    args.bias = problem.bias
    for d in range(SPATIAL_DIMS):
        args.windows.size[d] = params.output.size[d]
        args.kernel_size[d] = params.weight.size[d] if is_input else 1
        args.stride[d] = params.stride[d] if is_input else 1
        args.padding[d], args.dilation[d] = params.padding[d] if is_input else 0, params.dilation[d]
    return args


cdef Matrices attach_columns(WindowArgs* args, char* data, int dtype_id, bint is_tap_major) noexcept:
    """Lay out the columns at `data`, in the order of the threads, as a matrix [channel and tap, window] per group."""
    cdef Index tap_count = multiply_sizes(args.kernel_size), position_count = multiply_sizes(args.windows.size)
    cdef Index row_count = args.channel_count * tap_count, column_count = args.batch_size * position_count
    cdef Index pitch = 1 if args.is_channels_last else column_count, step = row_count if args.is_channels_last else 1
    cdef WindowOperand* columns = &args.windows
    columns.data, columns.group_stride, columns.batch_stride = data, row_count * column_count, position_count * step
    columns.strides[:] = [step * columns.size[2] * columns.size[1], step * columns.size[2], step]
    columns.channel_stride = pitch if is_tap_major else pitch * tap_count
    args.tap_stride = pitch * args.channel_count if is_tap_major else pitch
    return Matrices(data, dtype_id, [row_count, column_count], [pitch, step])


cdef inline Matrices transpose(Matrices a) noexcept:
    return Matrices(a.data, a.dtype_id, [a.size[1], a.size[0]], [a.strides[1], a.strides[0]])


cdef int run_gemm(Context context, Index group_count, Matrices out, Matrices left, Matrices right,
                  double beta) except -1:
    """Compute out = left @ right + beta * out, for dense matrices."""
    if out.strides[1] != 1:
        out, left, right = transpose(out), transpose(right), transpose(left)
    cdef Matrices matrices[3]
    matrices[0], matrices[1], matrices[2] = out, left, right
    cdef TensorIterator batch
    cdef GemmShape shape
    cdef Index itemsize, k
    batch.ndim, batch.operand_count, batch.sizes[0] = 1, 3, group_count
    for k in range(3):
        itemsize = itemsizes[matrices[k].dtype_id]
        batch.operands[k].data, batch.operands[k].dtype_id = matrices[k].data, matrices[k].dtype_id
        batch.operands[k].strides[0] = matrices[k].size[0] * matrices[k].size[1] * itemsize
        if matrices[k].strides[1] == 1:  # also for a single row, as cuBLAS requires
            matrices[k].strides[0] = matrices[k].size[1]
    shape.m, shape.n, shape.k = out.size[0], out.size[1], left.size[1]
    for k in range(2):
        shape.left[k], shape.right[k] = matrices[1].strides[k] * itemsize, matrices[2].strides[k] * itemsize
    cdef MatmulParams params = MatmulParams(&batch, &shape, 1, beta, False, NULL)
    if not try_gemm(context, &params):
        raise RuntimeError("the operands must be aligned to the size of their elements")
    return 0


cdef int run_im2col(Context context, const Problem* problem, bint accumulates) except -1:
    """Unfold the sources, multiply them in the compute dtype, and fold the result unless it is the weight."""
    cdef const ConvolutionParams* params = &problem.params
    cdef int dtype_id = params.dtype_id, compute_id = get_dtype(dtype_id).compute_id, buffer_dtype_id, i
    cdef Index window_count = params.batch_size * params.group_count * multiply_sizes(&params.output.size[0])
    cdef int[2] operands = [CONVOLUTION_INPUT, CONVOLUTION_OUTPUT]
    cdef WindowArgs args[2]
    cdef Matrices columns[2]
    cdef DeviceBlock block
    cdef list blocks = []
    for i in range(2):
        args[i] = describe_windows(problem, operands[i])
        buffer_dtype_id = compute_id if operands[i] == problem.target else dtype_id
        block = allocate_device_block(context, window_count * problem.weight.size[1 - i] * itemsizes[buffer_dtype_id])
        blocks.append(block)
        columns[i] = attach_columns(&args[i], block.data, buffer_dtype_id, params.weight.channel_stride == 1)
        if operands[i] != problem.target and window_count:
            launch_points(context, UNFOLD, &args[i], &args[i].windows, dtype_id, dtype_id)
    if problem.target == CONVOLUTION_WEIGHT:
        return run_gemm(context, params.group_count, problem.weight, columns[1], transpose(columns[0]), accumulates)
    i = problem.target == CONVOLUTION_OUTPUT
    if window_count:
        run_gemm(context, params.group_count, columns[i], problem.weight if i else transpose(problem.weight),
                 columns[1 - i], 0)
    return launch_points(context, FOLD, &args[i], &args[i].image, compute_id, dtype_id)


cdef void narrow_batch(Problem* problem, Index begin, Index end) noexcept:
    cdef ConvolutionParams* params = &problem.params
    problem.input += begin * params.input.batch_stride * itemsizes[params.dtype_id]
    problem.output += begin * params.output.batch_stride * itemsizes[params.dtype_id]
    params.batch_size = end - begin


cdef void narrow_dim(Problem* problem, int d, Index begin, Index end) noexcept:
    """Keep a range of the input if that is the target, with the windows that cover it, or else of the windows."""
    cdef ConvolutionParams* params = &problem.params
    cdef Index extent = (params.weight.size[d] - 1) * params.dilation[d], itemsize = itemsizes[params.dtype_id]
    if problem.target == CONVOLUTION_INPUT:
        problem.input += begin * params.input.strides[d] * itemsize
        params.input.size[d], params.padding[d] = end - begin, params.padding[d] + begin
        end = min(ceil_div(max(params.input.size[d] + params.padding[d], 0), params.stride[d]), params.output.size[d])
        begin = min(ceil_div(max(params.padding[d] - extent, 0), params.stride[d]), end)
    problem.output += begin * params.output.strides[d] * itemsize
    params.output.size[d], params.padding[d] = end - begin, params.padding[d] - begin * params.stride[d]


cdef int run_in_parts(Context context, const Problem* problem, bint accumulates) except -1:
    """Halve the batch, and then the spatial dimensions, until the buffers are small enough."""
    cdef const ConvolutionParams* params = &problem.params
    cdef Index window_count = params.batch_size * params.group_count * multiply_sizes(&params.output.size[0])
    cdef Index overlap, size = params.batch_size
    cdef int d = -1, half
    cdef Problem part
    if <double>window_count * (problem.weight.size[0] + problem.weight.size[1]) <= <double>MAX_BUFFER_ELEMENTS:
        return run_im2col(context, problem, accumulates)
    while size == 1 and (d := d + 1) < SPATIAL_DIMS:
        size = params.output.size[d]
        if problem.target == CONVOLUTION_INPUT:  # both halves compute the windows that they share
            overlap = (params.weight.size[d] - 1) * params.dilation[d] // params.stride[d] + 1
            size = params.input.size[d] if size > 2 * overlap else 1
    if size == 1:
        return run_im2col(context, problem, accumulates)
    for half in range(2):
        part = problem[0]
        if d < 0:
            narrow_batch(&part, size * half // 2, size * (half + 1) // 2)
        else:
            narrow_dim(&part, d, size * half // 2, size * (half + 1) // 2)
        run_in_parts(context, &part, accumulates or half)
    return 0


cdef int store_weight(Context context, const OperandInfo* weight, char* sums, Index numel, Index split_count) except -1:
    """Add each `split_count` consecutive `sums`, which have the compute dtype, into an element of `weight`."""
    cdef int compute_id = get_dtype(weight.dtype_id).compute_id
    cdef TensorIterator iterator
    iterator.operand_count, iterator.operands[0], iterator.operands[1] = 2, weight[0], weight[0]
    iterator.operands[1].data, iterator.operands[1].dtype_id = sums, compute_id
    iterator.ndim = 1 if split_count == 1 else 2
    iterator.sizes[0], iterator.operands[0].strides[0], iterator.operands[1].strides[0] = (
        split_count, 0, itemsizes[compute_id]
    )
    iterator.sizes[iterator.ndim - 1] = numel
    iterator.operands[0].strides[iterator.ndim - 1] = itemsizes[weight.dtype_id]
    iterator.operands[1].strides[iterator.ndim - 1] = split_count * itemsizes[compute_id]
    if split_count == 1:
        return run_copy(context, &iterator)
    return run_reduction(context, REDUCTION_IDS["sum"], compute_id, &iterator, 1)


cdef int run_depthwise(Context context, const Problem* problem, const OperandInfo* weight) except -1:
    cdef const ConvolutionParams* params = &problem.params
    cdef int dtype_id = params.dtype_id
    cdef WindowArgs args = describe_windows(problem, CONVOLUTION_INPUT)
    args.windows = describe_operand(problem.output, &params.output, params.out_channels)
    args.image.channel_stride, args.channel_count, args.weight = 0, params.out_channels, weight.data
    if problem.target == CONVOLUTION_INPUT:
        return launch_points(context, DEPTHWISE_INPUT_GRAD, &args, &args.image, dtype_id, dtype_id)
    if problem.target == CONVOLUTION_OUTPUT:
        return launch_points(context, DEPTHWISE_FORWARD, &args, &args.windows, dtype_id, dtype_id)
    cdef Index numel = args.group_count * args.channel_count * multiply_sizes(args.kernel_size)
    cdef Index threads_per_split = numel // args.kernel_size[2] * ceil_div(args.kernel_size[2], TAPS_PER_THREAD)
    cdef Index window_count = args.batch_size * multiply_sizes(args.windows.size)
    cdef Index target_thread_count = context.multiprocessor_count * 8 * BLOCK_THREADS
    args.split_count = max(min(target_thread_count // threads_per_split, window_count // MIN_SPLIT_LENGTH),
                           ceil_div(window_count, MAX_SPLIT_LENGTH))
    cdef DeviceBlock sums = allocate_device_block(context, numel * args.split_count * max(itemsizes[dtype_id], 4))
    args.weight = sums.data
    DEPTHWISE_WEIGHT_GRAD.launch(context, [dtype_id, dtype_id, dtype_id],
                                 make_loop_config(threads_per_split * args.split_count), &args)
    return store_weight(context, weight, sums.data, numel, args.split_count)


cdef int run_convolution(Context context, int target, const OperandInfo* operands,
                         const ConvolutionParams* params) except -1:
    check_arithmetic_dtype(params.dtype_id)
    cdef bint is_depthwise = params.in_channels == 1 and params.out_channels <= MAX_DEPTHWISE_MULTIPLIER
    if try_cudnn_convolution(context, target, operands, params, is_depthwise):
        return 0
    cdef const OperandInfo* weight = &operands[CONVOLUTION_WEIGHT]
    cdef Index row_length = params.weight.batch_stride, numel = params.group_count * params.out_channels * row_length
    cdef Problem problem
    problem.params, problem.target, problem.bias = params[0], target, operands[CONVOLUTION_BIAS].data
    problem.input, problem.output = operands[CONVOLUTION_INPUT].data, operands[CONVOLUTION_OUTPUT].data
    problem.weight = Matrices(weight.data, params.dtype_id, [params.out_channels, row_length], [row_length, 1])
    cdef int compute_id = get_dtype(params.dtype_id).compute_id
    if is_depthwise:
        return run_depthwise(context, &problem, weight)
    if target != CONVOLUTION_WEIGHT or compute_id == params.dtype_id:
        return run_in_parts(context, &problem, False)
    cdef DeviceBlock sums = allocate_device_block(context, numel * itemsizes[compute_id])
    problem.weight.data, problem.weight.dtype_id = sums.data, compute_id
    run_in_parts(context, &problem, False)
    return store_weight(context, weight, sums.data, numel, 1)


cdef int launch_forward(Backend backend, OperandInfo* operands, void* parameters) except -1:
    return run_convolution(get_context(backend), CONVOLUTION_OUTPUT, operands, <ConvolutionParams*>parameters)


cdef int launch_input_grad(Backend backend, OperandInfo* operands, void* parameters) except -1:
    return run_convolution(get_context(backend), CONVOLUTION_INPUT, operands, <ConvolutionParams*>parameters)


cdef int launch_weight_grad(Backend backend, OperandInfo* operands, void* parameters) except -1:
    return run_convolution(get_context(backend), CONVOLUTION_WEIGHT, operands, <ConvolutionParams*>parameters)


cdef WindowArgs describe_planes(const OperandInfo* operands, const FoldParams* params) noexcept:
    """Describe each plane as a group of one channel."""
    cdef WindowArgs args
    memset(&args, 0, sizeof(args))
    args.batch_size, args.group_count, args.channel_count = 1, params.plane_count, 1
    args.image.size[0] = args.windows.size[0] = args.kernel_size[0] = args.stride[0] = 1
    for d in range(2):
        args.image.size[d + 1], args.windows.size[d + 1] = params.image_size[d], params.window_counts[d]
        args.kernel_size[d + 1], args.stride[d + 1] = params.kernel_size[d], params.stride[d]
        args.padding[d + 1], args.dilation[d + 1] = params.padding[d], params.dilation[d]
    args.image.data, args.image.group_stride = operands[0].data, multiply_sizes(args.image.size)
    args.image.strides[:] = [0, params.image_size[1], 1]
    attach_columns(&args, operands[1].data, operands[1].dtype_id, False)
    return args


cdef int launch_unfold(Backend backend, OperandInfo* operands, void* parameters) except -1:
    cdef WindowArgs args = describe_planes(operands, <FoldParams*>parameters)
    return launch_points(get_context(backend), UNFOLD, &args, &args.windows, operands[1].dtype_id, operands[0].dtype_id)


cdef int launch_fold(Backend backend, OperandInfo* operands, void* parameters) except -1:
    cdef WindowArgs args = describe_planes(operands, <FoldParams*>parameters)
    return launch_points(get_context(backend), FOLD, &args, &args.image, operands[1].dtype_id, operands[0].dtype_id)


register_kernel("convolution.forward", DEVICE_CUDA, launch_forward)
register_kernel("convolution.input_grad", DEVICE_CUDA, launch_input_grad)
register_kernel("convolution.weight_grad", DEVICE_CUDA, launch_weight_grad)
register_kernel("fold.unfold", DEVICE_CUDA, launch_unfold)
register_kernel("fold.fold", DEVICE_CUDA, launch_fold)
