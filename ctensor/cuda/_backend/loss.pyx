"""Launch the CTC loss and the multi-class margin losses."""

from ctensor._backend cimport Backend, OperandInfo, register_kernel
from ctensor._dtype cimport itemsizes
from ctensor._kernels.loss cimport CtcParams, MarginParams
from ctensor._shape cimport Index, round_up
from ctensor._thread_state cimport DEVICE_CUDA
from ctensor.cuda._backend.backend cimport get_context
from ctensor.cuda._driver.allocator cimport DeviceBlock, allocate_device_block
from ctensor.cuda._driver.deferred_errors cimport ErrorReporter, make_error_reporter
from ctensor.cuda._driver.driver cimport Context
from ctensor.cuda._jit.launcher cimport (
    BLOCK_THREADS, WARP_SIZE, DeviceKernel, LaunchConfig, make_launch_config, make_loop_config,
)

from ctensor.cuda._jit.codegen import KernelTemplate

cdef extern from "loss.cu":
    cdef struct CtcArgs:
        void* losses
        void* log_alpha
        void* log_beta
        void* grad_input
        const void* log_probs
        const void* grad
        const Index* labels
        const Index* samples
        Index time_count, batch_size, class_count, blank, state_count, time_stride, batch_stride

    cdef struct MarginArgs:
        void* losses
        void* derivatives
        const void* scores
        const Index* targets
        Index row_count, class_count
        double margin
        bint is_squared, is_multilabel
        ErrorReporter errors

TEMPLATE = KernelTemplate("loss.cu", "T")
cdef DeviceKernel CTC_RECURSION = DeviceKernel(TEMPLATE, "run_ctc_recursion")
cdef DeviceKernel CTC_PROBABILITIES = DeviceKernel(TEMPLATE, "write_ctc_probabilities")
cdef DeviceKernel CTC_POSTERIORS = DeviceKernel(TEMPLATE, "subtract_ctc_posteriors")
cdef DeviceKernel MARGIN = DeviceKernel(TEMPLATE, "compute_margin_losses")


cdef LaunchConfig make_row_config(Index row_count, Index row_length) noexcept:
    """Give each row a block of whole warps."""
    return make_launch_config(row_count, min(round_up(row_length, WARP_SIZE), <Index>BLOCK_THREADS), 0)


cdef CtcArgs make_ctc_args(const OperandInfo* operands, const CtcParams* params, void* losses) noexcept:
    return CtcArgs(
        losses, operands[1].data, NULL, NULL, operands[2].data, NULL, <Index*>operands[3].data,
        <Index*>operands[4].data, params.time_count, params.batch_size, params.class_count, params.blank,
        params.state_count, params.time_stride, params.batch_stride,
    )


cdef int launch_ctc(Backend backend, OperandInfo* operands, void* parameters) except -1:
    cdef CtcArgs args = make_ctc_args(operands, <CtcParams*>parameters, operands[0].data)
    return CTC_RECURSION.launch(get_context(backend), &operands[0].dtype_id,
                                make_row_config(args.batch_size, args.state_count), &args)


cdef int launch_ctc_backward(Backend backend, OperandInfo* operands, void* parameters) except -1:
    cdef CtcArgs args = make_ctc_args(operands, <CtcParams*>parameters, operands[5].data)
    cdef Context context = get_context(backend)
    cdef int dtype_id = operands[0].dtype_id
    cdef Index frame_count = args.time_count * args.batch_size
    cdef DeviceBlock log_beta = allocate_device_block(context, frame_count * 2 * args.state_count * itemsizes[dtype_id])
    args.log_beta, args.grad_input, args.grad = log_beta.data, operands[0].data, operands[6].data
    CTC_RECURSION.launch(context, &dtype_id, make_row_config(args.batch_size, args.state_count), &args)
    CTC_PROBABILITIES.launch(context, &dtype_id, make_loop_config(frame_count * args.class_count), &args)
    return CTC_POSTERIORS.launch(context, &dtype_id, make_loop_config(frame_count), &args)


cdef int launch_margin(Backend backend, OperandInfo* operands, void* parameters) except -1:
    cdef MarginParams* params = <MarginParams*>parameters
    cdef Context context = get_context(backend)
    cdef int dtype_id = operands[0].dtype_id
    cdef DeviceBlock derivatives
    cdef const char* operator_name = "multi_margin_loss"
    if params.is_multilabel:
        operator_name = "multilabel_margin_loss"
    cdef MarginArgs args = MarginArgs(
        operands[0].data, operands[1].data, operands[2].data, <Index*>operands[3].data, params.row_count,
        params.class_count, params.margin, params.is_squared, params.is_multilabel,
        make_error_reporter(context, operator_name, 1),
    )
    if args.derivatives == NULL:
        derivatives = allocate_device_block(context, args.row_count * args.class_count * itemsizes[dtype_id])
        args.derivatives = derivatives.data
    return MARGIN.launch(context, &dtype_id, make_row_config(args.row_count, args.class_count), &args)


register_kernel("loss.ctc", DEVICE_CUDA, launch_ctc)
register_kernel("loss.ctc_backward", DEVICE_CUDA, launch_ctc_backward)
register_kernel("loss.margin", DEVICE_CUDA, launch_margin)
