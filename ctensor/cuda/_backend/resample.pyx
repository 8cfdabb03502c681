"""Launch separable resampling."""

from ctensor._backend cimport Backend, OperandInfo, register_kernel
from ctensor._kernels.resample cimport (
    RESAMPLE_COLUMN_TABLE, RESAMPLE_ROW_TABLE, RESAMPLE_SOURCE, RESAMPLE_TARGET, ResampleAxis, ResampleParams,
)
from ctensor._shape cimport Index
from ctensor._thread_state cimport DEVICE_CUDA
from ctensor.cuda._backend.backend cimport get_context
from ctensor.cuda._jit.launcher cimport DeviceKernel, make_loop_config

from ctensor.cuda._jit.codegen import KernelTemplate

cdef extern from "resample.cu":
    cdef struct AxisTable:
        const Index* spans
        Index source_size, target_size, weight_stride
        int fraction_bits

    cdef struct ResampleArgs:
        void* target
        const void* source
        Index target_numel, channel_count
        AxisTable rows, columns

TEMPLATE = KernelTemplate("resample.cu", "Target Source T", fuse_multiply_add=True)
cdef DeviceKernel RESAMPLE_PLANES = DeviceKernel(TEMPLATE, "resample_planes")


cdef inline AxisTable describe_table(const OperandInfo* table, const ResampleAxis* axis) noexcept:
    return AxisTable(<Index*>table.data, axis.source_size, axis.target_size, axis.weight_stride, axis.fraction_bits)


cdef int launch_planes(Backend backend, OperandInfo* operands, void* parameters) except -1:
    cdef const ResampleParams* params = <ResampleParams*>parameters
    cdef const OperandInfo* target = &operands[<int>RESAMPLE_TARGET]
    cdef const OperandInfo* source = &operands[<int>RESAMPLE_SOURCE]
    cdef Index numel = params.plane_count * params.rows.target_size * params.columns.target_size * params.channel_count
    cdef ResampleArgs args = ResampleArgs(
        target.data, source.data, numel, params.channel_count,
        describe_table(&operands[<int>RESAMPLE_ROW_TABLE], &params.rows),
        describe_table(&operands[<int>RESAMPLE_COLUMN_TABLE], &params.columns),
    )
    return RESAMPLE_PLANES.launch(get_context(backend), [target.dtype_id, source.dtype_id, source.dtype_id],
                                  make_loop_config(numel), &args)


register_kernel("resample.planes", DEVICE_CUDA, launch_planes)
