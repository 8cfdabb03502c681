"""Launch the distances between all pairs of rows, and their gradient."""

from ctensor._backend cimport Backend, OperandInfo, register_kernel
from ctensor._kernels.distance cimport PdistParams
from ctensor._shape cimport Index, ceil_div
from ctensor._thread_state cimport DEVICE_CUDA
from ctensor.cuda._backend.backend cimport get_context
from ctensor.cuda._backend.thread_groups cimport get_group_size
from ctensor.cuda._jit.launcher cimport WARP_SIZE, DeviceKernel, make_loop_config

from ctensor.cuda._jit.codegen import KernelTemplate

cdef extern from "distance.cu":
    cdef struct PdistArgs:
        void* out
        const void* points
        const void* distances
        const void* grad
        Index point_count, feature_count
        double p
        int group_size

TEMPLATE = KernelTemplate("distance.cu", "T")
cdef DeviceKernel FORWARD = DeviceKernel(TEMPLATE, "compute_pdist")
cdef DeviceKernel BACKWARD = DeviceKernel(TEMPLATE, "compute_pdist_gradient")


cdef PdistArgs make_args(const OperandInfo* operands, const PdistParams* params) noexcept:
    return PdistArgs(operands[0].data, operands[1].data, operands[2].data, operands[3].data, params.point_count,
                     params.feature_count, params.p, 1)


cdef int launch_pdist(Backend backend, OperandInfo* operands, void* parameters) except -1:
    cdef PdistArgs args = make_args(operands, <PdistParams*>parameters)
    args.group_size = get_group_size(ceil_div(args.feature_count, 4), WARP_SIZE)
    return FORWARD.launch(get_context(backend), &operands[0].dtype_id,
                          make_loop_config(args.point_count * args.point_count * args.group_size), &args)


cdef int launch_pdist_backward(Backend backend, OperandInfo* operands, void* parameters) except -1:
    cdef PdistArgs args = make_args(operands, <PdistParams*>parameters)
    return BACKWARD.launch(get_context(backend), &operands[0].dtype_id,
                           make_loop_config(args.point_count * args.feature_count), &args)


register_kernel("distance.pdist", DEVICE_CUDA, launch_pdist)
register_kernel("distance.pdist_backward", DEVICE_CUDA, launch_pdist_backward)
