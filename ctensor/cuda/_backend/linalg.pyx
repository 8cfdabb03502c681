"""Launch the dense matrix routines."""

from ctensor._backend cimport Backend, OperandInfo, register_kernel
from ctensor._dtype cimport FLOAT32, get_dtype, itemsizes
from ctensor._kernels.linalg cimport LinalgParams
from ctensor._shape cimport Index, ceil_div
from ctensor._thread_state cimport DEVICE_CUDA
from ctensor.cuda._backend.backend cimport get_context
from ctensor.cuda._backend.thread_groups cimport get_group_size
from ctensor.cuda._driver.deferred_errors cimport ErrorReporter, make_error_reporter
from ctensor.cuda._driver.driver cimport Context
from ctensor.cuda._jit.launcher cimport WARP_SIZE, DeviceKernel, make_loop_config

from ctensor.cuda._jit.codegen import KernelTemplate
from ctensor.cuda._libraries import cusolver

cdef extern from "linalg.cu":
    cdef struct PointerArgs:
        char** out
        char* first
        Index stride, count

    cdef struct RowOrderArgs:
        Index* order
        const int* pivots
        Index batch_size, row_count, pivot_count
        ErrorReporter errors

    cdef struct ReflectionArgs:
        void* matrices
        const void* reflections
        const void* scales
        Index batch_size, row_count, column_count, reflection_count, reflection_stride
        int group_size

TEMPLATE = KernelTemplate("linalg.cu", "T", fuse_multiply_add=True)
cdef DeviceKernel FILL_POINTERS = DeviceKernel(TEMPLATE, "fill_pointers")
cdef DeviceKernel COMPUTE_ROW_ORDER = DeviceKernel(TEMPLATE, "compute_row_order")
cdef DeviceKernel APPLY_REFLECTIONS = DeviceKernel(TEMPLATE, "apply_reflections")


def _fill_pointers(Context context, size_t out, size_t first, Index stride, Index count) -> None:
    cdef PointerArgs args = PointerArgs(<char**>out, <char*>first, stride, count)
    FILL_POINTERS.launch(context, [FLOAT32], make_loop_config(count), &args)


cdef int launch_library_routine(Backend backend, OperandInfo* operands, void* parameters) except -1:
    cdef LinalgParams* params = <LinalgParams*>parameters
    batches = [(<size_t>operands[k].data, operands[k].strides[0]) for k in range(params.operand_count)]
    cusolver.run_routine(get_context(backend), <str>params.name, get_dtype(operands[0].dtype_id), params.batch_size,
                         batches, <dict>params.options, _fill_pointers)
    return 0


cdef int launch_row_order(Backend backend, OperandInfo* operands, void* parameters) except -1:
    cdef LinalgParams* params = <LinalgParams*>parameters
    cdef dict options = <dict>params.options
    cdef Context context = get_context(backend)
    cdef RowOrderArgs args
    args.order, args.pivots = <Index*>operands[0].data, <int*>operands[1].data
    args.batch_size, args.row_count, args.pivot_count = params.batch_size, options["row_count"], options["pivot_count"]
    args.errors = make_error_reporter(context, "linalg", 0, "pivots must be in [1, {bound}], but got {index}")
    return COMPUTE_ROW_ORDER.launch(context, [FLOAT32], make_loop_config(args.batch_size * args.row_count), &args)


cdef int launch_reflections(Backend backend, OperandInfo* operands, void* parameters) except -1:
    cdef LinalgParams* params = <LinalgParams*>parameters
    cdef dict options = <dict>params.options
    cdef ReflectionArgs args = ReflectionArgs(
        operands[0].data, operands[1].data, operands[2].data, params.batch_size, options["row_count"],
        options["column_count"], options["reflection_count"],
        operands[1].strides[0] // itemsizes[operands[1].dtype_id], 1,
    )
    args.group_size = get_group_size(ceil_div(args.row_count, 4), WARP_SIZE)
    return APPLY_REFLECTIONS.launch(get_context(backend), &operands[0].dtype_id,
                                    make_loop_config(args.batch_size * args.column_count * args.group_size), &args)


for name in cusolver.ROUTINES:
    register_kernel(f"linalg.{name}", DEVICE_CUDA, launch_library_routine)
register_kernel("linalg.compute_row_order", DEVICE_CUDA, launch_row_order)
register_kernel("linalg.apply_reflections", DEVICE_CUDA, launch_reflections)
