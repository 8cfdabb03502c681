"""Launch pointwise operators and copies."""

from ctensor._backend cimport MAX_OPERANDS, Backend, OperandInfo, register_kernel
from ctensor._dtype cimport BOOL, INTEGRAL, UINT16, UINT32, UINT64, UINT8, get_dtype, itemsizes
from ctensor._kernels.pointwise cimport PointwiseParams
from ctensor._thread_state cimport DEVICE_CUDA
from ctensor.cuda._backend.backend cimport get_context
from ctensor.cuda._backend.pointwise_plan cimport (
    MAX_ITEMS, PointwiseArgs, PointwiseLaunch, make_pointwise_config, plan_pointwise,
)
from ctensor.cuda._driver.deferred_errors cimport make_error_reporter
from ctensor.cuda._jit.iterator cimport OperandTypes, copy_iterator
from ctensor.cuda._jit.launcher cimport DeviceKernel

from ctensor._spec.pointwise import POINTWISE
from ctensor.cuda._jit.codegen import KernelTemplate
from ctensor.cuda._jit.spec_definitions import generate_pointwise_definitions

cdef struct PointwiseVariant:
    # The values of TEMPLATE.
    int dtype_ids[MAX_OPERANDS]
    int spec_id, compute_dtype_id, checks_divisor, item_count, rank

TEMPLATE = KernelTemplate(
    "pointwise.cu", "Element0 Element1 Element2 Element3 Element4",
    "SPEC_ID COMPUTE_DTYPE_ID CHECKS_DIVISOR ITEMS RANK", generate_definitions=generate_pointwise_definitions,
)
KERNEL_NAMES = "pointwise_vectors", "pointwise_elements", "pointwise_tiles"  # by PointwiseKernel
cdef list kernels = [DeviceKernel(TEMPLATE, name) for name in KERNEL_NAMES]
# By spec: the name under which it reports a zero divisor, or None if it does not check for one.
cdef list division_names = [
    spec.name.removeprefix("_").encode() if spec.checks_zero_divisor else None for spec in POINTWISE
]


cdef int get_bitwise_dtype_id(int dtype_id) noexcept:
    """Return the dtype to copy `dtype_id` as. Dtypes of equal size share their data movement kernels."""
    cdef int size = itemsizes[dtype_id]
    if get_dtype(dtype_id).is_complex:  # aligned only to the size of its real part
        return dtype_id
    return UINT8 if size == 1 else UINT16 if size == 2 else UINT32 if size == 4 else UINT64


cdef int run_pointwise(Context context, int spec_id, int compute_dtype_id, const TensorIterator* iterator) except -1:
    cdef PointwiseArgs args
    cdef PointwiseVariant variant
    cdef int k
    for k in range(MAX_OPERANDS):
        variant.dtype_ids[k] = iterator.operands[k].dtype_id if k < iterator.operand_count else -1
    variant.spec_id, variant.compute_dtype_id = spec_id, compute_dtype_id
    variant.checks_divisor = (
        spec_id >= 0 and division_names[spec_id] is not None and get_dtype(compute_dtype_id).category == INTEGRAL
    )
    if variant.checks_divisor:
        args.errors = make_error_reporter(context, <bytes>division_names[spec_id], 0)
    copy_iterator(&args.iterator, iterator)
    cdef OperandTypes types = OperandTypes(&variant.dtype_ids[0], 1, iterator.operand_count)
    cdef PointwiseLaunch launch = plan_pointwise(&args, &args.iterator, types, MAX_ITEMS)
    variant.item_count, variant.rank = launch.item_count, launch.rank
    return (<DeviceKernel>kernels[<int>launch.kernel]).launch(
        context, <const int*>&variant, make_pointwise_config(launch.block_count, args.iterator.numel), &args
    )


cdef int run_copy(Context context, TensorIterator* iterator) except -1:
    cdef int dtype_id
    if iterator.operands[0].dtype_id == iterator.operands[1].dtype_id:
        dtype_id = get_bitwise_dtype_id(iterator.operands[0].dtype_id)
        iterator.operands[0].dtype_id = iterator.operands[1].dtype_id = dtype_id
    return run_pointwise(context, -1, BOOL, iterator)


cdef int launch_pointwise(Backend backend, OperandInfo* operands, void* parameters) except -1:
    cdef PointwiseParams* params = <PointwiseParams*>parameters
    return run_pointwise(get_context(backend), params.op_id, params.compute_dtype_id, params.iterator)


register_kernel("pointwise.pointwise", DEVICE_CUDA, launch_pointwise)
