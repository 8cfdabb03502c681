"""Launch reductions. A long reduction is split across blocks, and a second kernel merges the partial results."""

from ctensor._backend cimport Backend, OperandInfo, register_kernel
from ctensor._dtype cimport get_dtype, itemsizes
from ctensor._kernels.reduce cimport ReduceParams
from ctensor._thread_state cimport DEVICE_CUDA
from ctensor.cuda._backend.backend cimport get_context
from ctensor.cuda._backend.reduce_plan cimport (
    MAX_LOADED_ITEMS, MAX_STATE_BYTES, ReduceArgs, ReduceVariant, VectorLoads, choose_vectors, launch_merge_kernel,
    launch_reduce_kernel, plan_blocks,
)
from ctensor.cuda._jit.iterator cimport OperandTypes, add_dim, prepare_divisions
from ctensor.cuda._jit.launcher cimport DeviceKernel

from ctensor._spec.reductions import REDUCTIONS
from ctensor.cuda._jit.codegen import KernelTemplate
from ctensor.cuda._jit.spec_definitions import generate_reduce_operator_definitions

TEMPLATE = KernelTemplate(
    "reduce.cu", "Element0 Element1 T", "SPEC_ID WIDTH LOADS SPANS_OUTPUTS RANK",
    generate_definitions=generate_reduce_operator_definitions,
)
MERGE_PARTIALS = DeviceKernel(TEMPLATE, "merge_partials")  # fused reductions use it too
cdef DeviceKernel REDUCE = DeviceKernel(TEMPLATE, "reduce")
cdef list has_value_state = [spec.algorithm == "reduce" for spec in REDUCTIONS]  # by spec


cdef int run_reduction(Context context, int reduction_id, int compute_dtype_id, TensorIterator* iterator,
                       double divisor) except -1:
    cdef ReduceArgs args
    cdef int operand_order[3]
    cdef int d
    operand_order[:] = [0, iterator.operand_count - 1, 1]
    for d in range(iterator.operand_count):
        args.iterator.data[d] = iterator.operands[operand_order[d]].data
    args.iterator.ndim, args.iterator.numel = 0, 1
    for d in range(iterator.ndim):
        if iterator.operands[0].strides[d] == 0:
            add_dim(&args.iterator, iterator, d, operand_order)
    args.reduced_ndim, args.length = args.iterator.ndim, args.iterator.numel
    for d in range(iterator.ndim):
        if iterator.operands[0].strides[d] != 0:
            add_dim(&args.iterator, iterator, d, operand_order)
    args.output_count, args.divisor = args.iterator.numel // args.length, divisor
    args.is_inner_reduction = iterator.operands[0].strides[0] == 0

    cdef int dtype_ids[2]
    dtype_ids[:] = [iterator.operands[0].dtype_id, iterator.operands[operand_order[1]].dtype_id]
    cdef int state_bytes = (
        itemsizes[get_dtype(compute_dtype_id).compute_id] if has_value_state[reduction_id] else MAX_STATE_BYTES
    )
    cdef VectorLoads loads = choose_vectors(
        &args, &args.iterator, OperandTypes(&dtype_ids[0], 1, 2), state_bytes, MAX_LOADED_ITEMS
    )
    plan_blocks(&args, loads, context.multiprocessor_count)
    cdef ReduceVariant variant = ReduceVariant(
        dtype_ids[0], dtype_ids[1], compute_dtype_id, reduction_id, loads.width, loads.count, loads.spans_outputs,
        prepare_divisions(&args.iterator),
    )
    partial_states = launch_reduce_kernel(context, REDUCE, <int*>&variant, &args, state_bytes)
    if partial_states is not None:
        launch_merge_kernel(context, MERGE_PARTIALS, &args, dtype_ids[0], compute_dtype_id, reduction_id, variant.rank)
    return 0


cdef int launch_reduce(Backend backend, OperandInfo* operands, void* parameters) except -1:
    cdef ReduceParams* params = <ReduceParams*>parameters
    return run_reduction(get_context(backend), params.reduction_id, params.compute_dtype_id, params.iterator,
                         params.divisor)


register_kernel("reduce.reduce", DEVICE_CUDA, launch_reduce)
