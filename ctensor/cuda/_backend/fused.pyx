"""Launch a fused program with the kernels of pointwise.cu or reduce.cu, compiled for it and for its layout."""

from cpython.bytes cimport PyBytes_FromStringAndSize
from libc.stdint cimport uint64_t
from libc.string cimport memcpy, memset

from ctensor._backend cimport Backend, OperandInfo, register_kernel
from ctensor._dtype cimport get_dtype, itemsizes
from ctensor._kernels.fused cimport MAX_FUSED_OPERANDS, MAX_INSTRUCTIONS, FusedParams, FusedProgram, get_program_size
from ctensor._shape cimport Index
from ctensor._thread_state cimport DEVICE_CUDA
from ctensor.cuda._backend.backend cimport get_context
from ctensor.cuda._backend.pointwise_plan cimport (
    POINTWISE_VECTORS, PointwiseLaunch, PointwisePlan, make_pointwise_config, plan_pointwise,
)
from ctensor.cuda._backend.reduce_plan cimport (
    MAX_LOADED_ITEMS, ReduceArgs, ReducePlan, VectorLoads, choose_vectors, launch_merge_kernel, launch_reduce_kernel,
    plan_blocks,
)
from ctensor.cuda._driver.driver cimport Context
from ctensor.cuda._jit.iterator cimport FusedDim, OperandTypes, ScalarValue, UnpackedIterator, prepare_divisions
from ctensor.cuda._jit.launcher cimport DeviceKernel

from ctensor.cuda._backend import pointwise, reduce
from ctensor.cuda._jit.fused_definitions import POINTWISE_TEMPLATE, REDUCE_TEMPLATE, program_ids, register_program

cdef enum:
    MAX_ITEM_REGISTERS = 64  # that hold the operands' elements in one thread
    MAX_UNROLLED_INSTRUCTIONS = 4 * MAX_INSTRUCTIONS  # bounds the compile time

cdef struct FusedVariant:
    # The values of both templates.
    int operand_count, ndim, reduced_ndim, rank, item_count, load_count, spans_outputs
    int program_id, output_dtype_id, compute_dtype_id
    uint64_t scalar_mask, vector_mask, broadcast_mask, transposed_mask

cdef struct FusedLaunch:
    FusedVariant variant
    PointwisePlan pointwise_plan
    Index block_count  # of a pointwise kernel
    ReducePlan reduce_plan
    VectorLoads loads
    int state_bytes
    UnpackedIterator iterator

cdef struct PointwiseBuffer:
    PointwisePlan plan
    UnpackedIterator iterator  # only provides the capacity and the alignment for `pack_iterator`

cdef struct ReduceBuffer:
    ReducePlan plan
    UnpackedIterator iterator

cdef list pointwise_kernels = [DeviceKernel(POINTWISE_TEMPLATE, name) for name in pointwise.KERNEL_NAMES]
cdef DeviceKernel REDUCE = DeviceKernel(REDUCE_TEMPLATE, "reduce")


cdef int get_program_id(const FusedProgram* program) except -1:
    key = PyBytes_FromStringAndSize(<const char*>program, get_program_size(program))
    program_id = (<dict>program_ids).get(key)
    return register_program(key) if program_id is None else program_id


cdef void append_dims(UnpackedIterator* iterator, const OperandInfo* operands, const FusedParams* params,
                      bint is_reduced) noexcept:
    """Append the dimensions that are reduced, or the others."""
    cdef FusedDim* dim
    cdef int d, k
    for d in range(params.ndim):
        if is_reduced == (params.program.reduction_id >= 0 and operands[0].strides[d] == 0):
            dim = &iterator.dims[iterator.ndim]
            iterator.ndim += 1
            iterator.numel *= params.sizes[d]
            dim.size, dim.magic = params.sizes[d], 0
            for k in range(iterator.operand_count):
                dim.strides[k] = operands[k].strides[d] if iterator.data[k] else 0


cdef void pack_iterator(void* buffer, const UnpackedIterator* iterator) noexcept:
    """Write the FusedIterator that has exactly the dimensions and operands of `iterator`."""
    cdef size_t count = iterator.operand_count, dim_bytes = (2 + count) * sizeof(Index)
    cdef char* target = <char*>memcpy(buffer, iterator.scalars, count * sizeof(ScalarValue))
    cdef int d
    target += count * sizeof(ScalarValue)
    memcpy(target, iterator.data, count * sizeof(char*))
    target += count * sizeof(char*)
    memcpy(target, &iterator.numel, sizeof(Index))
    target += sizeof(Index)
    for d in range(iterator.ndim):
        memcpy(target + d * dim_bytes, &iterator.dims[d], dim_bytes)


cdef int get_max_item_count(const FusedProgram* program, int register_count) noexcept:
    """Return how many points a thread may evaluate at once, if each takes `register_count` registers."""
    cdef int count = MAX_LOADED_ITEMS
    while count > 1 and (count * register_count > MAX_ITEM_REGISTERS
                         or count * program.instruction_count > MAX_UNROLLED_INSTRUCTIONS):
        count //= 2
    return count


cdef DeviceKernel plan_launch(FusedLaunch* launch, const OperandInfo* operands, const FusedParams* params):
    """Choose the kernel and its variant, and fill the iterator."""
    cdef const FusedProgram* program = params.program
    cdef FusedVariant* variant = <FusedVariant*>memset(&launch.variant, 0, sizeof(FusedVariant))
    cdef UnpackedIterator* iterator = &launch.iterator
    cdef int dtype_ids[MAX_FUSED_OPERANDS]
    cdef int k, register_count = 0, operand_count = program.output_count + program.input_count
    variant.program_id, variant.operand_count, variant.ndim = get_program_id(program), operand_count, params.ndim
    iterator.ndim, iterator.numel, iterator.operand_count = 0, 1, operand_count
    for k in range(operand_count):
        dtype_ids[k], iterator.data[k] = operands[k].dtype_id, operands[k].data
        if operands[k].is_cpu:
            iterator.data[k] = NULL
            memcpy(&iterator.scalars[k], operands[k].data, itemsizes[dtype_ids[k]])
            variant.scalar_mask |= <uint64_t>1 << k
        elif k >= program.output_count:
            register_count += (itemsizes[dtype_ids[k]] + 3) // 4
    append_dims(iterator, operands, params, True)
    variant.reduced_ndim, launch.reduce_plan.length = iterator.ndim, iterator.numel
    append_dims(iterator, operands, params, False)

    cdef OperandTypes types = OperandTypes(&dtype_ids[0], program.output_count, operand_count)
    cdef int max_item_count = get_max_item_count(program, register_count)
    cdef PointwiseLaunch choice
    if program.reduction_id < 0:
        choice = plan_pointwise(&launch.pointwise_plan, iterator, types, max_item_count)
        variant.rank, variant.item_count, launch.block_count = choice.rank, choice.item_count, choice.block_count
        variant.vector_mask = launch.pointwise_plan.vector_mask
        variant.transposed_mask = launch.pointwise_plan.transposed_mask
        if choice.kernel == POINTWISE_VECTORS:
            variant.broadcast_mask = get_broadcast_mask(iterator, 0)
        return pointwise_kernels[<int>choice.kernel]

    cdef ReducePlan* plan = &launch.reduce_plan
    plan.reduced_ndim, plan.output_count = variant.reduced_ndim, iterator.numel // plan.length
    plan.divisor, plan.is_inner_reduction = params.divisor, operands[0].strides[0] == 0
    variant.output_dtype_id = dtype_ids[0]
    variant.compute_dtype_id = get_dtype(program.instructions[program.results[0]].dtype_id).compute_id
    launch.state_bytes = itemsizes[variant.compute_dtype_id]
    launch.loads = choose_vectors(plan, iterator, types, launch.state_bytes, max_item_count)
    variant.item_count, variant.load_count = launch.loads.width, launch.loads.count
    variant.spans_outputs, variant.vector_mask = launch.loads.spans_outputs, launch.loads.mask
    variant.rank = prepare_divisions(iterator)
    if variant.item_count > 1:
        variant.broadcast_mask = get_broadcast_mask(iterator, 0 if plan.is_inner_reduction else plan.reduced_ndim)
    return REDUCE


cdef uint64_t get_broadcast_mask(const UnpackedIterator* iterator, int dim) noexcept:
    cdef uint64_t mask = 0
    cdef int k
    for k in range(iterator.operand_count):
        mask |= <uint64_t>(iterator.dims[dim].strides[k] == 0) << k
    return mask


cdef int merge_partial_states(Context context, const FusedLaunch* launch, const ReducePlan* plan,
                              int reduction_id) except -1:
    """Launch the second kernel of an unfused reduction, whose iterator needs only the output."""
    cdef ReduceArgs args
    cdef int d
    (<ReducePlan*>&args)[0] = plan[0]
    args.reduced_ndim, args.iterator.ndim = 0, launch.iterator.ndim - plan.reduced_ndim
    args.iterator.data[0], args.iterator.numel = launch.iterator.data[0], plan.output_count
    memset(args.iterator.dims, 0, launch.iterator.ndim * sizeof(args.iterator.dims[0]))
    for d in range(args.iterator.ndim):
        args.iterator.dims[d].size = launch.iterator.dims[plan.reduced_ndim + d].size
        args.iterator.dims[d].strides[0] = launch.iterator.dims[plan.reduced_ndim + d].strides[0]
    return launch_merge_kernel(context, reduce.MERGE_PARTIALS, &args, launch.variant.output_dtype_id,
                               launch.variant.compute_dtype_id, reduction_id, prepare_divisions(&args.iterator))


cdef int launch_fused(Backend backend, OperandInfo* operands, void* parameters) except -1:
    cdef const FusedParams* params = <FusedParams*>parameters
    cdef Context context = get_context(backend)
    cdef FusedLaunch launch
    cdef DeviceKernel kernel = plan_launch(&launch, operands, params)
    cdef PointwiseBuffer pointwise_args
    if kernel is not REDUCE:
        pointwise_args.plan = launch.pointwise_plan
        pack_iterator(&pointwise_args.iterator, &launch.iterator)
        return kernel.launch(context, <int*>&launch.variant,
                             make_pointwise_config(launch.block_count, launch.iterator.numel), &pointwise_args)
    cdef ReduceBuffer args
    args.plan = launch.reduce_plan
    plan_blocks(&args.plan, launch.loads, context.multiprocessor_count)
    pack_iterator(&args.iterator, &launch.iterator)
    partial_states = launch_reduce_kernel(context, kernel, <int*>&launch.variant, &args.plan, launch.state_bytes)
    if partial_states is not None:
        merge_partial_states(context, &launch, &args.plan, params.program.reduction_id)
    return 0


register_kernel("fused.fused", DEVICE_CUDA, launch_fused)
