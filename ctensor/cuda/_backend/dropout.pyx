"""Launch dropout, which draws its mask from Philox in the same kernel."""

from libc.math cimport ceil

from ctensor._backend cimport Backend, OperandInfo, register_kernel
from ctensor._kernels.dropout cimport DropoutParams
from ctensor._shape cimport Index, ceil_div
from ctensor._thread_state cimport DEVICE_CUDA
from ctensor.cuda._backend.backend cimport get_context
from ctensor.cuda._backend.random cimport Philox, PhiloxState
from ctensor.cuda._jit.launcher cimport DeviceKernel, make_loop_config

from ctensor.cuda._jit.codegen import KernelTemplate

cdef extern from "dropout.cu":
    cdef struct DropoutArgs:
        void* out
        const void* input
        unsigned char* mask
        Index count
        double scale
        PhiloxState philox
        unsigned int keep_threshold

TEMPLATE = KernelTemplate("dropout.cu", "Element T")
cdef DeviceKernel APPLY_MASK = DeviceKernel(TEMPLATE, "apply_dropout_mask")
cdef DeviceKernel SAMPLE_MASK = DeviceKernel(TEMPLATE, "sample_dropout_mask")


cdef int run_dropout(DeviceKernel kernel, Backend backend, OperandInfo* operands, DropoutParams* params) except -1:
    cdef DropoutArgs args = DropoutArgs(operands[0].data, operands[1].data, <unsigned char*>operands[2].data,
                                        params.count, params.scale, PhiloxState(0, 0, NULL), 0)
    if kernel is SAMPLE_MASK:
        args.philox = (<Philox>params.engine).advance()
        args.keep_threshold = <unsigned int>ceil(<float>params.keep_probability * 2.0**24)
    return kernel.launch(get_context(backend), [operands[0].dtype_id, operands[0].dtype_id],
                         make_loop_config(ceil_div(params.count, 8)), &args)


cdef int launch_apply_mask(Backend backend, OperandInfo* operands, void* parameters) except -1:
    return run_dropout(APPLY_MASK, backend, operands, <DropoutParams*>parameters)


cdef int launch_sample_mask(Backend backend, OperandInfo* operands, void* parameters) except -1:
    return run_dropout(SAMPLE_MASK, backend, operands, <DropoutParams*>parameters)


register_kernel("dropout.apply_mask", DEVICE_CUDA, launch_apply_mask)
register_kernel("dropout.sample_mask", DEVICE_CUDA, launch_sample_mask)
