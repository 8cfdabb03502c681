"""Launch max and average pooling, and their gradients."""

from ctensor._backend cimport Backend, OperandInfo, register_kernel
from ctensor._dtype cimport FLOAT32, FLOAT64, INT32, INT64
from ctensor._kernels.pooling cimport (
    ADAPTIVE, AXIS_COUNT, INDICES, SAMPLES, SOURCE, TARGET, PoolingAxis, PoolingParams, get_input_plane_size,
    get_output_plane_size,
)
from ctensor._shape cimport Index
from ctensor._thread_state cimport DEVICE_CUDA
from ctensor.cuda._backend.backend cimport get_context
from ctensor.cuda._jit.launcher cimport DeviceKernel, make_loop_config

from ctensor.cuda._jit.codegen import KernelTemplate

cdef extern from "pooling.cu":
    cdef struct AxisArgs:
        Index input_size, output_size, kernel_size, stride, padding, dilation

    cdef struct PoolingArgs:
        void* target
        const void* source
        void* indices
        const void* samples
        Index target_count, inner_count, divisor
        AxisArgs axes[3]
        int sample_count
        bint count_include_pad

cdef double MAX_INT32_OFFSET = 1 << 29  # so that the sum of a few offsets fits too

TEMPLATE = KernelTemplate("pooling.cu", "Element T StoredIndex Offset")
cdef DeviceKernel MAX = DeviceKernel(TEMPLATE, "max_pool")
cdef DeviceKernel MAX_BACKWARD = DeviceKernel(TEMPLATE, "max_pool_backward")
cdef DeviceKernel AVERAGE = DeviceKernel(TEMPLATE, "average_pool")
cdef DeviceKernel AVERAGE_BACKWARD = DeviceKernel(TEMPLATE, "average_pool_backward")


cdef int launch_pooling(DeviceKernel kernel, Backend backend, OperandInfo* operands, PoolingParams* params) except -1:
    cdef PoolingArgs args
    cdef const PoolingAxis* axis
    cdef Index plane_count = params.outer_count * params.inner_count
    cdef Index input_count = plane_count * get_input_plane_size(params)
    cdef Index output_count = plane_count * get_output_plane_size(params)
    cdef double max_offset = max(input_count, output_count)
    cdef int dim, dtype_id = operands[SOURCE].dtype_id
    args.target, args.source = operands[TARGET].data, operands[SOURCE].data
    args.indices, args.samples = operands[INDICES].data, operands[SAMPLES].data
    args.target_count = output_count if kernel is MAX or kernel is AVERAGE else input_count
    args.inner_count, args.divisor = params.inner_count, params.divisor
    args.sample_count, args.count_include_pad = params.sample_count, params.count_include_pad
    for dim in range(AXIS_COUNT):
        axis = &params.axes[dim]
        args.axes[dim] = AxisArgs(axis.input_size, axis.output_size, axis.kernel_size, axis.stride, axis.padding,
                                  axis.dilation)
        max_offset = max(max_offset, axis.stride, <double>axis.input_size * axis.output_size
                         if axis.kernel_size == ADAPTIVE else <double>axis.kernel_size * axis.dilation)
    cdef int[4] values = [
        dtype_id, FLOAT64 if dtype_id == FLOAT64 else FLOAT32, INT64 if operands[INDICES].dtype_id == INT64 else INT32,
        INT32 if max_offset < MAX_INT32_OFFSET else INT64,
    ]
    return kernel.launch(get_context(backend), values, make_loop_config(args.target_count), &args)


cdef int launch_max(Backend backend, OperandInfo* operands, void* parameters) except -1:
    return launch_pooling(MAX, backend, operands, <PoolingParams*>parameters)


cdef int launch_max_backward(Backend backend, OperandInfo* operands, void* parameters) except -1:
    return launch_pooling(MAX_BACKWARD, backend, operands, <PoolingParams*>parameters)


cdef int launch_average(Backend backend, OperandInfo* operands, void* parameters) except -1:
    return launch_pooling(AVERAGE, backend, operands, <PoolingParams*>parameters)


cdef int launch_average_backward(Backend backend, OperandInfo* operands, void* parameters) except -1:
    return launch_pooling(AVERAGE_BACKWARD, backend, operands, <PoolingParams*>parameters)


register_kernel("pooling.max", DEVICE_CUDA, launch_max)
register_kernel("pooling.max_backward", DEVICE_CUDA, launch_max_backward)
register_kernel("pooling.average", DEVICE_CUDA, launch_average)
register_kernel("pooling.average_backward", DEVICE_CUDA, launch_average_backward)
