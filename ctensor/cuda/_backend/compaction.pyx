"""Launch the kernels that move the elements which a mask selects."""

from ctensor._backend cimport Backend, OperandInfo, register_kernel
from ctensor._dtype cimport UINT32, UINT64, UINT8
from ctensor._kernels.compaction cimport CompactionParams
from ctensor._shape cimport Index, ceil_div
from ctensor._thread_state cimport DEVICE_CUDA
from ctensor.cuda._backend.backend cimport get_context
from ctensor.cuda._backend.pointwise cimport get_bitwise_dtype_id
from ctensor.cuda._driver.deferred_errors cimport ErrorReporter, make_error_reporter
from ctensor.cuda._jit.launcher cimport BLOCK_THREADS, DeviceKernel, make_launch_config

from ctensor.cuda._jit.codegen import KernelTemplate

cdef extern from "compaction.cu":
    cdef struct CompactionArgs:
        void* target
        Index* part_counts
        const unsigned char* mask
        const void* source
        Index count, part_length, capacity
        ErrorReporter errors
        Index rank_stride, dim_stride
        int ndim
        Index* sizes

TEMPLATE = KernelTemplate("compaction.cu", "Element")
cdef DeviceKernel COUNT_PARTS = DeviceKernel(TEMPLATE, "count_parts")
cdef DeviceKernel SELECT_ELEMENTS = DeviceKernel(TEMPLATE, "select_elements")
cdef DeviceKernel SCATTER_ELEMENTS = DeviceKernel(TEMPLATE, "scatter_elements")
cdef DeviceKernel WRITE_COORDINATES = DeviceKernel(TEMPLATE, "write_coordinates")
cdef const char* SHORT_SOURCE = "source must have at least the {index} elements that mask selects, but got {bound}"


cdef int launch_on_parts(DeviceKernel kernel, Backend backend, OperandInfo* operands, const CompactionParams* params,
                         int dtype_id) except -1:
    cdef CompactionArgs args
    cdef int d
    args.target, args.part_counts, args.source = operands[0].data, <Index*>operands[1].data, operands[3].data
    args.mask, args.count, args.part_length = <unsigned char*>operands[2].data, params.count, params.part_length
    args.capacity, args.ndim = params.capacity, params.ndim
    args.rank_stride, args.dim_stride = params.rank_stride, params.dim_stride
    for d in range(params.ndim):
        args.sizes[d] = params.sizes[d]
    if kernel is SCATTER_ELEMENTS:
        args.errors = make_error_reporter(get_context(backend), "masked_scatter", 0, SHORT_SOURCE)
    config = make_launch_config(ceil_div(params.count, params.part_length), BLOCK_THREADS, 0)
    return kernel.launch(get_context(backend), [dtype_id], config, &args)


cdef int launch_count(Backend backend, OperandInfo* operands, void* parameters) except -1:
    return launch_on_parts(COUNT_PARTS, backend, operands, <CompactionParams*>parameters, UINT8)


cdef int launch_select(Backend backend, OperandInfo* operands, void* parameters) except -1:
    return launch_on_parts(SELECT_ELEMENTS, backend, operands, <CompactionParams*>parameters,
                           get_bitwise_dtype_id(operands[0].dtype_id))


cdef int launch_scatter(Backend backend, OperandInfo* operands, void* parameters) except -1:
    return launch_on_parts(SCATTER_ELEMENTS, backend, operands, <CompactionParams*>parameters,
                           get_bitwise_dtype_id(operands[0].dtype_id))


cdef int launch_coordinates(Backend backend, OperandInfo* operands, void* parameters) except -1:
    cdef CompactionParams* params = <CompactionParams*>parameters
    return launch_on_parts(WRITE_COORDINATES, backend, operands, params, UINT64 if params.count >> 32 else UINT32)


register_kernel("compaction.count", DEVICE_CUDA, launch_count)
register_kernel("compaction.select", DEVICE_CUDA, launch_select)
register_kernel("compaction.scatter", DEVICE_CUDA, launch_scatter)
register_kernel("compaction.coordinates", DEVICE_CUDA, launch_coordinates)
