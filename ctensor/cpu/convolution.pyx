"""Choose a method for each of the three convolution kernels. kernels/convolution.pyx.tp imports this module."""

from ctensor cimport _backend
from ctensor._backend cimport Backend, OperandInfo, register_kernel
from ctensor._kernels.convolution cimport ConvolutionParams
from ctensor._thread_state cimport DEVICE_CPU
from ctensor.cpu.convolution_direct cimport run_direct
from ctensor.cpu.convolution_gemm cimport (
    has_few_pixels, run_few_pixels, run_pointwise_gemm, run_scatter, should_use_pointwise_gemm, should_use_scatter,
)
from ctensor.cpu.convolution_geometry cimport Convolution, init_convolution
from ctensor.cpu.convolution_weight_grad cimport run_weight_grad
from ctensor.cpu.winograd cimport run_winograd, should_use_winograd


cdef int compute_target(const OperandInfo* operands, const ConvolutionParams* params, bint is_transposed) except -1:
    cdef Convolution convolution
    init_convolution(&convolution, operands, params, is_transposed)
    if should_use_pointwise_gemm(&convolution):
        return run_pointwise_gemm(&convolution)
    if has_few_pixels(&convolution):
        return run_few_pixels(&convolution)
    if should_use_winograd(&convolution, False):
        return run_winograd(&convolution)
    if should_use_scatter(&convolution):
        return run_scatter(&convolution)
    return run_direct(&convolution)


cdef int launch_forward(Backend backend, OperandInfo* operands, void* parameters) except -1:
    return compute_target(operands, <ConvolutionParams*>parameters, False)


cdef int launch_input_grad(Backend backend, OperandInfo* operands, void* parameters) except -1:
    return compute_target(operands, <ConvolutionParams*>parameters, True)


cdef int launch_weight_grad(Backend backend, OperandInfo* operands, void* parameters) except -1:
    cdef Convolution convolution
    init_convolution(&convolution, operands, <ConvolutionParams*>parameters, False)
    return run_weight_grad(&convolution)


_backend.cpu_backend.load_kernels("convolution")  # a tool that imports every module may reach this one first
register_kernel("convolution.forward", DEVICE_CPU, launch_forward)
register_kernel("convolution.input_grad", DEVICE_CPU, launch_input_grad)
register_kernel("convolution.weight_grad", DEVICE_CPU, launch_weight_grad)
