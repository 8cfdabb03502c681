"""Launch grid sampling and its gradients."""

from ctensor._backend cimport Backend, OperandInfo, register_kernel
from ctensor._kernels.grid_sample cimport GRID_GRID, GRID_GRID_GRAD, GRID_INPUT, GRID_OUTPUT, GridSampleParams
from ctensor._shape cimport Index
from ctensor._thread_state cimport DEVICE_CUDA
from ctensor.cuda._backend.backend cimport get_context
from ctensor.cuda._jit.launcher cimport DeviceKernel, make_loop_config

from ctensor._runtime.determinism import report_nondeterminism
from ctensor.cuda._jit.codegen import KernelTemplate

cdef extern from "grid_sample.cu":
    cdef struct GridSampleArgs:
        void* input
        const void* grid
        void* output
        void* grid_grad
        Index batch_size, channel_count, point_count, pixel_count, channel_stride, pixel_stride
        int sizes[3]
        bint align_corners

TEMPLATE = KernelTemplate("grid_sample.cu", "T", "NDIM MODE PADDING", fuse_multiply_add=True)
cdef DeviceKernel SAMPLE_POINTS = DeviceKernel(TEMPLATE, "sample_points")
cdef DeviceKernel SCATTER_POINTS = DeviceKernel(TEMPLATE, "scatter_points")
cdef DeviceKernel DIFFERENTIATE_POINTS = DeviceKernel(TEMPLATE, "differentiate_points")


cdef int launch_points(DeviceKernel kernel, Backend backend, OperandInfo* operands, void* parameters) except -1:
    cdef GridSampleParams* params = <GridSampleParams*>parameters
    cdef GridSampleArgs args
    args.input, args.grid = operands[<int>GRID_INPUT].data, operands[<int>GRID_GRID].data
    args.output, args.grid_grad = operands[<int>GRID_OUTPUT].data, operands[<int>GRID_GRID_GRAD].data
    args.batch_size, args.channel_count, args.point_count = params.batch_size, params.channel_count, params.point_count
    args.pixel_count, args.sizes, args.align_corners = params.pixel_count, params.sizes, params.align_corners
    args.channel_stride, args.pixel_stride = params.channel_stride, params.pixel_stride
    return kernel.launch(get_context(backend), [operands[0].dtype_id, params.ndim, params.mode, params.padding_mode],
                         make_loop_config(params.batch_size * params.point_count), &args)


cdef int launch_forward(Backend backend, OperandInfo* operands, void* parameters) except -1:
    return launch_points(SAMPLE_POINTS, backend, operands, parameters)


cdef int launch_input_grad(Backend backend, OperandInfo* operands, void* parameters) except -1:
    report_nondeterminism("the input gradient of grid_sample, on CUDA,")
    return launch_points(SCATTER_POINTS, backend, operands, parameters)


cdef int launch_grid_grad(Backend backend, OperandInfo* operands, void* parameters) except -1:
    return launch_points(DIFFERENTIATE_POINTS, backend, operands, parameters)


register_kernel("grid_sample.forward", DEVICE_CUDA, launch_forward)
register_kernel("grid_sample.input_grad", DEVICE_CUDA, launch_input_grad)
register_kernel("grid_sample.grid_grad", DEVICE_CUDA, launch_grid_grad)
