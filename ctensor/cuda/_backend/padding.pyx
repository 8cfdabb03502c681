"""Launch padding and its adjoint."""

from libc.string cimport memcpy

from ctensor._backend cimport Backend, OperandInfo, register_kernel
from ctensor._dtype cimport FLOAT32, UINT8
from ctensor._kernels.padding cimport PadDim, PadParams
from ctensor._shape cimport Index
from ctensor._thread_state cimport DEVICE_CUDA
from ctensor.cuda._backend.backend cimport get_context
from ctensor.cuda._backend.pointwise cimport get_bitwise_dtype_id
from ctensor.cuda._jit.launcher cimport DeviceKernel, make_loop_config

from ctensor.cuda._jit.codegen import KernelTemplate

cdef extern from "padding.cu":
    cdef struct PadArgs:
        void* out
        const void* input
        Index out_numel, channel_count
        double* fill_value
        void* dims

TEMPLATE = KernelTemplate("padding.cu", "Element T", "MODE NDIM")
cdef DeviceKernel PAD_ELEMENTS = DeviceKernel(TEMPLATE, "pad_elements")
cdef DeviceKernel FOLD_ELEMENTS = DeviceKernel(TEMPLATE, "fold_elements")


cdef int launch_padding(DeviceKernel kernel, Backend backend, OperandInfo* operands, const PadParams* params,
                        int element_dtype_id, int sum_dtype_id) except -1:
    cdef PadArgs args
    cdef int d
    args.out, args.input = operands[0].data, operands[1].data
    args.out_numel = args.channel_count = params.channel_count
    memcpy(args.fill_value, params.fill_value, sizeof(params.fill_value))
    memcpy(args.dims, params.dims, params.ndim * sizeof(PadDim))
    for d in range(params.ndim):
        args.out_numel *= params.dims[d].padded_size if kernel is PAD_ELEMENTS else params.dims[d].source_size
    return kernel.launch(get_context(backend), [element_dtype_id, sum_dtype_id, params.mode, params.ndim],
                         make_loop_config(args.out_numel), &args)


cdef int launch_forward(Backend backend, OperandInfo* operands, void* parameters) except -1:
    return launch_padding(PAD_ELEMENTS, backend, operands, <PadParams*>parameters,
                          get_bitwise_dtype_id(operands[0].dtype_id), FLOAT32)


cdef int launch_backward(Backend backend, OperandInfo* operands, void* parameters) except -1:
    return launch_padding(FOLD_ELEMENTS, backend, operands, <PadParams*>parameters, UINT8, operands[0].dtype_id)


register_kernel("padding.forward", DEVICE_CUDA, launch_forward)
register_kernel("padding.backward", DEVICE_CUDA, launch_backward)
