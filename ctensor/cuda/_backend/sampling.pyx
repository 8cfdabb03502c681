"""Launch the gamma, Poisson and binomial samplers."""

from ctensor._backend cimport Backend, OperandInfo, register_kernel
from ctensor._kernels.sampling cimport SamplingParams
from ctensor._shape cimport Index
from ctensor._thread_state cimport DEVICE_CUDA
from ctensor.cuda._backend.backend cimport get_context
from ctensor.cuda._backend.random cimport Philox, PhiloxState
from ctensor.cuda._jit.launcher cimport DeviceKernel, make_loop_config

from ctensor.cuda._jit.codegen import KernelTemplate

cdef extern from "sampling.cu":
    cdef struct SamplingArgs:
        void* values
        const void* probabilities
        Index count
        PhiloxState philox

TEMPLATE = KernelTemplate("sampling.cu", "T")
cdef DeviceKernel GAMMA = DeviceKernel(TEMPLATE, "fill_gamma"), POISSON = DeviceKernel(TEMPLATE, "fill_poisson")
cdef DeviceKernel BINOMIAL = DeviceKernel(TEMPLATE, "fill_binomial")


cdef int run_sampler(DeviceKernel kernel, Backend backend, OperandInfo* operands, SamplingParams* params) except -1:
    cdef Philox engine = <Philox>params.engine
    cdef SamplingArgs args = SamplingArgs(operands[0].data, operands[1].data, params.count, engine.advance())
    return kernel.launch(get_context(backend), [operands[0].dtype_id], make_loop_config(params.count), &args)


cdef int launch_gamma(Backend backend, OperandInfo* operands, void* parameters) except -1:
    return run_sampler(GAMMA, backend, operands, <SamplingParams*>parameters)


cdef int launch_poisson(Backend backend, OperandInfo* operands, void* parameters) except -1:
    return run_sampler(POISSON, backend, operands, <SamplingParams*>parameters)


cdef int launch_binomial(Backend backend, OperandInfo* operands, void* parameters) except -1:
    return run_sampler(BINOMIAL, backend, operands, <SamplingParams*>parameters)


register_kernel("sampling.gamma", DEVICE_CUDA, launch_gamma)
register_kernel("sampling.poisson", DEVICE_CUDA, launch_poisson)
register_kernel("sampling.binomial", DEVICE_CUDA, launch_binomial)
