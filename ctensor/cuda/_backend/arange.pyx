"""Launch the kernel that fills a range."""

from ctensor._backend cimport Backend, OperandInfo, register_kernel
from ctensor._dtype cimport FLOAT64, INTEGRAL, UINT64, check_arithmetic_dtype
from ctensor._kernels.arange cimport ArangeParams
from ctensor._shape cimport Index
from ctensor._thread_state cimport DEVICE_CUDA
from ctensor.cuda._backend.backend cimport get_context
from ctensor.cuda._jit.launcher cimport DeviceKernel, make_loop_config

from ctensor.cuda._jit.codegen import KernelTemplate

cdef extern from "arange.cu":
    cdef struct ArangeArgs:
        void* out
        Index count, integer_start, integer_step
        double real_start, real_step

TEMPLATE = KernelTemplate("arange.cu", "Element T")
cdef DeviceKernel ARANGE = DeviceKernel(TEMPLATE, "arange")


cdef int launch_arange(Backend backend, OperandInfo* operands, void* parameters) except -1:
    cdef ArangeParams* params = <ArangeParams*>parameters
    cdef ArangeArgs args = ArangeArgs(
        operands[0].data, params.count, params.start.integer, params.step.integer, params.start.real, params.step.real
    )
    cdef int compute_dtype_id = UINT64 if max(params.start.category, params.step.category) <= INTEGRAL else FLOAT64
    check_arithmetic_dtype(operands[0].dtype_id)
    return ARANGE.launch(get_context(backend), [operands[0].dtype_id, compute_dtype_id], make_loop_config(params.count),
                         &args)


register_kernel("arange.arange", DEVICE_CUDA, launch_arange)
