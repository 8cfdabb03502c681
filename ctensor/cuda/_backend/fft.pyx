"""Launch Fourier transforms, through cuFFT."""

from ctensor._backend cimport Backend, OperandInfo, register_kernel
from ctensor._dtype cimport FLOAT32, FLOATING, get_dtype
from ctensor._kernels.fft cimport FftParams
from ctensor._shape cimport Index
from ctensor._thread_state cimport DEVICE_CUDA
from ctensor.cuda._backend.backend cimport get_context
from ctensor.cuda._driver.deferred_errors cimport ErrorReporter, make_error_reporter
from ctensor.cuda._driver.driver cimport Context
from ctensor.cuda._jit.launcher cimport DeviceKernel, make_launch_config, make_loop_config

from ctensor.cuda._jit.codegen import KernelTemplate
from ctensor.cuda._libraries.cufft import PlanKey, run_transform

cdef extern from "fft.cu":
    cdef struct HermitianArgs:
        void* spectrum
        Index batch_count, plane_count, row_count, row_length
        int column_count

    cdef struct EnvelopeArgs:
        const char* is_too_small
        ErrorReporter errors

TEMPLATE = KernelTemplate("fft.cu", "T")
cdef DeviceKernel MAKE_HERMITIAN = DeviceKernel(TEMPLATE, "make_hermitian")
cdef DeviceKernel CHECK_ENVELOPE = DeviceKernel(TEMPLATE, "check_envelope")


cdef int make_hermitian(Context context, char* spectrum, int real_dtype_id, const FftParams* params) except -1:
    cdef Index last_size = params.sizes[params.ndim - 1]
    cdef HermitianArgs args = HermitianArgs(
        spectrum, params.batch_count, params.sizes[0] if params.ndim > 1 else 1,
        params.sizes[1] if params.ndim > 2 else 1, last_size // 2 + 1, 2 - last_size % 2)
    cdef Index item_count = args.batch_count * args.plane_count * args.row_count * args.column_count
    return MAKE_HERMITIAN.launch(context, &real_dtype_id, make_loop_config(item_count), &args)


cdef int launch_transform(Backend backend, OperandInfo* operands, void* parameters) except -1:
    cdef FftParams* params = <FftParams*>parameters
    cdef Context context = get_context(backend)
    if get_dtype(operands[0].dtype_id).category == FLOATING:
        make_hermitian(context, operands[1].data, operands[0].dtype_id, params)
    context.begin_blocking()
    try:
        sizes = tuple([params.sizes[d] for d in range(params.ndim)])
        key = PlanKey(sizes, params.batch_count, get_dtype(operands[1].dtype_id), get_dtype(operands[0].dtype_id))
        run_transform(context, key, <size_t>operands[1].data, <size_t>operands[0].data, params.exponent_sign)
    finally:
        context.end_blocking()
    return 0


cdef int launch_check_envelope(Backend backend, OperandInfo* operands, void* parameters) except -1:
    cdef Context context = get_context(backend)
    cdef EnvelopeArgs args = EnvelopeArgs(operands[0].data, make_error_reporter(
        context, b"istft", 0, b"the window overlap add min must be at least 1e-11, but got less"))
    return CHECK_ENVELOPE.launch(context, [<int>FLOAT32], make_launch_config(1, 1, 0), &args)


register_kernel("fft.check_envelope", DEVICE_CUDA, launch_check_envelope)
register_kernel("fft.transform", DEVICE_CUDA, launch_transform)
