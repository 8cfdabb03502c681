"""Launch softmax, log-softmax and cross entropy, and their gradients."""

from libc.string cimport memset

from ctensor._backend cimport Backend, OperandInfo, register_kernel
from ctensor._kernels.softmax cimport REDUCTION_MEAN, REDUCTION_NONE, CrossEntropyParams, SoftmaxParams, SoftmaxShape
from ctensor._shape cimport Index, ceil_div
from ctensor._thread_state cimport DEVICE_CUDA
from ctensor.cuda._backend.backend cimport get_context
from ctensor.cuda._backend.rows cimport (
    MAX_BLOCK_THREADS, MIN_BLOCK_THREADS, RowVariant, get_vector_width, make_row_config, make_row_variant,
)
from ctensor.cuda._backend.thread_groups cimport get_group_size
from ctensor.cuda._driver.allocator cimport DeviceBlock, allocate_device_block
from ctensor.cuda._driver.deferred_errors cimport ErrorReporter, make_error_reporter
from ctensor.cuda._driver.driver cimport Context
from ctensor.cuda._jit.launcher cimport WARP_SIZE, DeviceKernel, LaunchConfig, make_launch_config

from ctensor.cuda._jit.codegen import KernelTemplate

cdef extern from "softmax.cu":
    cdef struct SoftmaxArgs:
        void* out
        const void* input
        const void* grad
        Index sample_count, length, inner
        int group_size
        void* statistics
        const Index* target
        const void* weight
        void* block_totals
        int block_count
        bint is_reduced, is_mean, loss_has_compute_dtype
        Index ignore_index
        double label_smoothing
        ErrorReporter errors

cdef enum:
    MIN_UNALIGNED_LENGTH = 128  # a shorter row that is not made of whole vectors would be mostly edges
    MAX_LOSS_BLOCKS = 8192  # each writes a partial sum of the losses
    MIN_BUSY_BLOCKS = 128  # with fewer blocks, strided groups grow at the expense of coalescing

TEMPLATE = KernelTemplate(
    "softmax.cu", "Element T", "WIDTH VECTOR_COUNT IS_STRIDED BLOCK_THREADS", fuse_multiply_add=True
)
SOFTMAX_KERNEL_NAMES = (  # by SoftmaxMode
    "softmax", "log_softmax", "softmax_backward", "log_softmax_backward", "log_softmax_backward_from_logits",
)
cdef tuple SOFTMAX_KERNELS = tuple([DeviceKernel(TEMPLATE, name) for name in SOFTMAX_KERNEL_NAMES])
cdef DeviceKernel CROSS_ENTROPY = DeviceKernel(TEMPLATE, "cross_entropy")
cdef DeviceKernel REDUCE_LOSSES = DeviceKernel(TEMPLATE, "reduce_losses")
cdef DeviceKernel CROSS_ENTROPY_BACKWARD = DeviceKernel(TEMPLATE, "cross_entropy_backward")


cdef RowVariant plan_samples(SoftmaxArgs* args, SoftmaxShape shape, int dtype_id, int width) noexcept:
    """Initialize `args` for `shape`, where `width` is the vector width that the operands' addresses allow."""
    cdef int max_group_size = MAX_BLOCK_THREADS
    memset(args, 0, sizeof(SoftmaxArgs))
    args.sample_count, args.length, args.inner = shape.outer * shape.inner, shape.length, shape.inner
    if shape.inner > 1:
        max_group_size //= get_group_size(min(shape.inner, args.sample_count // MIN_BUSY_BLOCKS), WARP_SIZE)
    if shape.inner > 1 or (shape.length % width and shape.length < MIN_UNALIGNED_LENGTH):
        width = 1
    cdef RowVariant variant = make_row_variant(dtype_id, width, shape.inner > 1)
    args.group_size = get_group_size(ceil_div(shape.length, width * variant.vector_count), max_group_size)
    return variant


cdef int launch_softmax(Backend backend, OperandInfo* operands, void* parameters) except -1:
    cdef SoftmaxParams* params = <SoftmaxParams*>parameters
    cdef SoftmaxArgs args
    cdef int dtype_id = operands[1].dtype_id
    cdef RowVariant variant = plan_samples(&args, params.shape, dtype_id, get_vector_width(dtype_id, operands, 3))
    args.out, args.input, args.grad = operands[0].data, operands[1].data, operands[2].data
    return (<DeviceKernel>SOFTMAX_KERNELS[params.mode]).launch(
        get_context(backend), <int*>&variant, make_row_config(args.sample_count, args.group_size), &args
    )


cdef RowVariant plan_cross_entropy(SoftmaxArgs* args, OperandInfo* operands, CrossEntropyParams* params) noexcept:
    cdef int dtype_id = operands[2].dtype_id
    cdef int width = min(get_vector_width(dtype_id, operands, 1), get_vector_width(dtype_id, operands + 2, 1))
    cdef RowVariant variant = plan_samples(args, params.shape, dtype_id, width)
    args.out, args.statistics, args.input = operands[0].data, operands[1].data, operands[2].data
    args.target, args.weight = <Index*>operands[3].data, operands[4].data
    args.is_reduced, args.is_mean = params.reduction != REDUCTION_NONE, params.reduction == REDUCTION_MEAN
    args.ignore_index, args.label_smoothing = params.ignore_index, params.label_smoothing
    return variant


cdef int launch_cross_entropy(Backend backend, OperandInfo* operands, void* parameters) except -1:
    cdef Context context = get_context(backend)
    cdef SoftmaxArgs args
    cdef RowVariant variant = plan_cross_entropy(&args, operands, <CrossEntropyParams*>parameters)
    if not variant.is_strided:  # one pass keeps no row in registers, and more of the smaller blocks are resident
        args.group_size, variant.block_threads = min(args.group_size, <int>MIN_BLOCK_THREADS), MIN_BLOCK_THREADS
    cdef LaunchConfig config = make_row_config(args.sample_count, args.group_size)
    args.loss_has_compute_dtype = operands[0].dtype_id == operands[1].dtype_id
    args.errors = make_error_reporter(
        context, "cross_entropy", 1, "target {index} is out of bounds for {bound} classes"
    )
    if not args.is_reduced:
        return CROSS_ENTROPY.launch(context, <int*>&variant, config, &args)
    args.block_count = config.grid[0] = min(config.grid[0], <unsigned int>MAX_LOSS_BLOCKS)
    cdef DeviceBlock block_totals = allocate_device_block(context, 2 * args.block_count * sizeof(double))
    args.block_totals = block_totals.data
    CROSS_ENTROPY.launch(context, <int*>&variant, config, &args)
    variant = make_row_variant(variant.element_dtype_id, 1, False)
    return REDUCE_LOSSES.launch(context, <int*>&variant, make_launch_config(1, MIN_BLOCK_THREADS, 0), &args)


cdef int launch_cross_entropy_backward(Backend backend, OperandInfo* operands, void* parameters) except -1:
    cdef SoftmaxArgs args
    cdef RowVariant variant = plan_cross_entropy(&args, operands, <CrossEntropyParams*>parameters)
    args.grad, args.loss_has_compute_dtype = operands[5].data, operands[5].dtype_id == operands[1].dtype_id
    return CROSS_ENTROPY_BACKWARD.launch(
        get_context(backend), <int*>&variant, make_row_config(args.sample_count, args.group_size), &args
    )


register_kernel("softmax.softmax", DEVICE_CUDA, launch_softmax)
register_kernel("softmax.cross_entropy", DEVICE_CUDA, launch_cross_entropy)
register_kernel("softmax.cross_entropy_backward", DEVICE_CUDA, launch_cross_entropy_backward)
