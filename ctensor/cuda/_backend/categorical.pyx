"""Launch the kernel that samples one category from each row of weights."""

from ctensor._backend cimport Backend, OperandInfo, register_kernel
from ctensor._kernels.categorical cimport CategoricalParams
from ctensor._shape cimport Index, ceil_div
from ctensor._thread_state cimport DEVICE_CUDA
from ctensor.cuda._backend.backend cimport get_context
from ctensor.cuda._backend.thread_groups cimport get_group_size
from ctensor.cuda._driver.deferred_errors cimport ErrorReporter, make_error_reporter
from ctensor.cuda._jit.launcher cimport WARP_SIZE, DeviceKernel, make_launch_config

from ctensor.cuda._jit.codegen import KernelTemplate

cdef extern from "categorical.cu":
    cdef struct CategoricalArgs:
        Index* samples
        const void* weights
        const double* uniforms
        Index row_count, category_count
        ErrorReporter errors

TEMPLATE = KernelTemplate("categorical.cu", "Element T")
cdef DeviceKernel SAMPLE_CATEGORIES = DeviceKernel(TEMPLATE, "sample_categories")
cdef const char* BAD_WEIGHTS = (
    "input must contain finite, non-negative weights with a positive sum in each row, but row {index} does not"
)


cdef int launch_sample(Backend backend, OperandInfo* operands, void* parameters) except -1:
    cdef CategoricalParams* params = <CategoricalParams*>parameters
    cdef int thread_count = max(get_group_size(ceil_div(params.category_count, 16), 1024), WARP_SIZE)
    cdef CategoricalArgs args = CategoricalArgs(
        <Index*>operands[0].data, operands[1].data, <double*>operands[2].data, params.row_count, params.category_count,
        make_error_reporter(get_context(backend), "multinomial", 0, BAD_WEIGHTS),
    )
    return SAMPLE_CATEGORIES.launch(get_context(backend), [operands[1].dtype_id, operands[1].dtype_id],
                                    make_launch_config(params.row_count, thread_count, 0), &args)


register_kernel("categorical.sample", DEVICE_CUDA, launch_sample)
