"""Choose the deferred values that one kernel computes, and express each access over the kernel's loop nest.

Values are visited from the newest to the oldest, so all the uses of one are known when it is decided whether to inline
it. A value that is not inlined is loaded, and so must be computed first.
"""

cimport cython
from cpython.object cimport PyObject
from libc.string cimport memcmp, memset

from ctensor._dtype cimport BOOL, itemsizes
from ctensor._fusion.values cimport (
    NO_OPERATOR, PRODUCT, STORED, GraphSize, count_points, find_newest_deferred_value, is_inlinable, make_dense_map,
    measure_graph,
)
from ctensor._kernels.fused cimport MAX_FUSED_DIMS, MAX_FUSED_OPERANDS, MAX_FUSED_OUTPUTS, MAX_INSTRUCTIONS
from ctensor._runtime.pointwise cimport PointwiseOp, get_pointwise_op
from ctensor._shape cimport Index, abs_index
from ctensor._thread_state cimport DEVICE_CPU

from ctensor._spec.pointwise import POINTWISE

cdef enum:  # relative to the addition of one element
    CPU_STORE_COST = 8  # of storing an element and loading it again
    GPU_STORE_COST = 40
    CPU_LAUNCH_COST = 1 << 14
    GPU_LAUNCH_COST = 1 << 22

cdef enum:
    MIN_EVALUATION_COUNT = 1 << 12  # planning a kernel costs as much as computing this many elements

cdef enum Decomposition:
    DECOMPOSED, LOOP_WAS_SPLIT, NOT_AFFINE

cdef struct Coordinates:
    # For each dimension of a value, its index as an affine function of a kernel's loop indices.
    AccessMap dims[<int>MAX_FUSED_DIMS]

cdef tuple POINTWISE_OPS = tuple([get_pointwise_op(spec.name) for spec in POINTWISE])


cdef inline double get_store_cost(Value value) noexcept:
    return CPU_STORE_COST if value.backend.device_type == DEVICE_CPU else GPU_STORE_COST


cdef inline double get_launch_cost(Value value) noexcept:
    return CPU_LAUNCH_COST if value.backend.device_type == DEVICE_CPU else GPU_LAUNCH_COST


cdef bint should_store(Value value, double evaluation_count) noexcept:
    """Return whether storing `value` costs less than computing `evaluation_count` of its elements in one kernel."""
    return evaluation_count > value.numel and (evaluation_count - value.numel) * measure_graph(value).cost > (
        value.numel * get_store_cost(value) + get_launch_cost(value)
    )


cdef bint should_store_for_reuse(Value value, double evaluation_count, bint needs_launch) noexcept:
    """Return whether `value` is live, and computing it again costs more than storing it.

    The cost includes the earlier kernels, each of which has read its inputs from memory.
    """
    cdef double repeated_count = value.evaluation_count + evaluation_count - value.numel
    if value.target == NULL or value.evaluation_count == 0 or repeated_count <= 0:
        return False
    cdef GraphSize size = measure_graph(value)
    cdef double load_count = min(<double>size.input_bytes / value.byte_count, <double>size.operand_count)
    return repeated_count * (size.cost + load_count * get_store_cost(value) / 2) > (
        value.numel * get_store_cost(value) + needs_launch * get_launch_cost(value)
    )


cdef bint is_identity(const LoopNest* loops, const Use* use) noexcept:
    """Return whether the n-th point of `loops` accesses the n-th element of the value, and so each exactly once."""
    cdef AccessMap dense_map = make_dense_map(loops, itemsizes[use.input.dtype_id])
    return (count_points(loops) == (<Value>use.input.value).numel
            and use.input.dtype_id == (<Value>use.input.value).dtype_id
            and memcmp(&dense_map, &use.input.map, sizeof(AccessMap)) == 0)


cdef bint is_permutation(const LoopNest* loops, const Use* use) noexcept:
    """Return whether the points of `loops` access each element of the value exactly once, with positive strides."""
    cdef Index extent = itemsizes[use.input.dtype_id]
    cdef int d
    for _ in range(loops.ndim):
        for d in range(loops.ndim):
            if use.input.map.strides[d] == extent and loops.sizes[d] > 1:
                extent *= loops.sizes[d]
    return extent == (<Value>use.input.value).byte_count == count_points(loops) * itemsizes[use.input.dtype_id]


cdef inline void split_map(AccessMap* map, int dim, Index inner_size) noexcept:
    cdef int d
    for d in range(MAX_FUSED_DIMS - 1, dim + 1, -1):
        map.strides[d] = map.strides[d - 1]
    map.strides[dim + 1] = map.strides[dim] * inner_size


cdef void split_loop(Plan plan, int dim, Index inner_size) noexcept:
    cdef size_t i
    cdef int d
    for d in range(plan.loops.ndim, dim, -1):
        plan.loops.sizes[d] = plan.loops.sizes[d - 1]
    plan.loops.sizes[dim], plan.loops.sizes[dim + 1] = inner_size, plan.loops.sizes[dim] // inner_size
    plan.loops.ndim += 1
    for i in range(plan.uses.size()):
        split_map(&plan.uses[i].input.map, dim, inner_size)
    for i in range(plan.outputs.size()):
        split_map(&plan.outputs[i].map, dim, inner_size)


cdef Decomposition compute_coordinates(Plan plan, const Input* input, Coordinates* coordinates) noexcept:
    """Convert the byte offsets of `input` to indices in its value, by writing them in the mixed radix of its sizes.

    That is valid only if no index leaves its range. A loop that spans several dimensions is split at their boundary.
    """
    cdef const LoopNest* shape = &(<Value>input.value).loops
    cdef Index itemsize = itemsizes[input.dtype_id], size, step, low, high
    cdef AccessMap remainder = input.map
    cdef AccessMap* index
    cdef int value_dim, d
    remainder.offset //= itemsize
    for d in range(plan.loops.ndim):
        remainder.strides[d] //= itemsize
    for value_dim in range(shape.ndim - 1):
        index, size = &coordinates.dims[value_dim], shape.sizes[value_dim]
        index.offset, remainder.offset = remainder.offset % size, remainder.offset // size
        low = high = index.offset
        for d in range(plan.loops.ndim):  # C's division truncates, so a negative stride has negative digits
            index.strides[d], remainder.strides[d] = remainder.strides[d] % size, remainder.strides[d] // size
            low += min(index.strides[d], 0) * (plan.loops.sizes[d] - 1)
            high += max(index.strides[d], 0) * (plan.loops.sizes[d] - 1)
        if low >= 0 and high < size:
            continue
        for d in range(plan.loops.ndim if plan.loops.ndim < MAX_FUSED_DIMS else 0):
            step = abs_index(index.strides[d])
            if (step and size % step == 0 and plan.loops.sizes[d] > size // step
                    and plan.loops.sizes[d] % (size // step) == 0):
                split_loop(plan, d, size // step)
                return LOOP_WAS_SPLIT
        return NOT_AFFINE
    coordinates.dims[shape.ndim - 1] = remainder
    return DECOMPOSED


cdef int add_use(Plan plan, const Input* input, bint is_recomputed) except -1:
    """Return the index of the use that `input` describes. Equal scalars stay distinct, to keep the code general."""
    cdef Use use
    cdef size_t i
    cdef bint is_new_value = input.value != NULL
    for i in range(plan.uses.size() if is_new_value else 0):
        if plan.uses[i].input.value == input.value:
            is_new_value = False
            if (plan.uses[i].input.dtype_id == input.dtype_id
                    and memcmp(&plan.uses[i].input.map, &input.map, sizeof(AccessMap)) == 0):
                plan.uses[i].is_recomputed |= is_recomputed
                return i
    if is_new_value:
        plan.values.append(<Value>input.value)
    use.input, use.is_inlined, use.is_recomputed = input[0], False, is_recomputed
    plan.uses.push_back(use)
    plan.instruction_count += 1
    plan.operand_count += 1
    return plan.uses.size() - 1


cdef int add_identity_use(Plan plan, Value value) except -1:
    cdef Input input
    input.value, input.dtype_id = <PyObject*>value, value.dtype_id
    input.map = make_dense_map(&plan.loops, itemsizes[value.dtype_id])
    return add_use(plan, &input, False)


cdef int add_output(Plan plan, int use_index) except -1:
    cdef const Input* input = &plan.uses[use_index].input
    cdef Output output
    output.use_index, output.dtype_id, output.map = use_index, input.dtype_id, input.map
    plan.outputs.push_back(output)
    plan.output_values.append(<Value>input.value)
    plan.operand_count += 1
    return 0


cdef int count_casts(Value value) noexcept:
    """Return the number of conversions of the inputs and of the result of `value`. A copy is one instruction."""
    if value.op_id == NO_OPERATOR:
        return 0
    cdef PointwiseOp op = <PointwiseOp>POINTWISE_OPS[value.op_id]
    cdef int k, count = value.dtype_id != op.result_dtype_ids[value.compute_dtype_id]
    for k in range(value.input_count):
        count += value.inputs[k].dtype_id != (BOOL if k == op.condition else value.compute_dtype_id)
    return count


cdef int inline_use(Plan plan, int use_index, bint is_recomputed) except -1:
    """Replace a load by the operator of its value, and by uses of that operator's inputs."""
    cdef Value value = <Value>plan.uses[use_index].input.value
    cdef Coordinates coordinates
    cdef Input input
    cdef Index stride
    cdef int k, value_dim, d, input_use
    compute_coordinates(plan, &plan.uses[use_index].input, &coordinates)
    for k in range(value.input_count):
        input = value.inputs[k]
        memset(input.map.strides, 0, sizeof(input.map.strides))
        for value_dim in range(value.loops.ndim):
            stride = value.inputs[k].map.strides[value_dim]
            input.map.offset += stride * coordinates.dims[value_dim].offset
            for d in range(plan.loops.ndim):
                input.map.strides[d] += stride * coordinates.dims[value_dim].strides[d]
        input_use = add_use(plan, &input, is_recomputed)
        plan.uses[use_index].input_uses[k] = input_use
    plan.uses[use_index].is_inlined = True
    plan.instruction_count += count_casts(value)
    plan.operand_count -= 1
    plan.inlined_count += 1
    return 0


cdef bint can_inline(Plan plan, Value value, const vector[int]& use_indices) noexcept:
    cdef Coordinates coordinates
    cdef Decomposition decomposition
    cdef int use_count = use_indices.size()
    cdef size_t i = 0
    if (not is_inlinable(value) or plan.operand_count + use_count * (value.input_count - 1) > MAX_FUSED_OPERANDS
            or plan.instruction_count + use_count * (value.input_count + count_casts(value)) > MAX_INSTRUCTIONS):
        return False
    while i < use_indices.size():
        if plan.uses[use_indices[i]].input.dtype_id != value.dtype_id:
            return False
        decomposition = compute_coordinates(plan, &plan.uses[use_indices[i]].input, &coordinates)
        if decomposition == NOT_AFFINE:
            return False
        i = i + 1 if decomposition == DECOMPOSED else 0
    return True


cdef int find_side_output(Plan plan, Value value, const vector[int]& use_indices) noexcept:
    """Return the index of a use through which the kernel can store `value`, or -1."""
    cdef size_t i
    if (plan.allows_side_outputs and plan.outputs.size() < MAX_FUSED_OUTPUTS
            and plan.operand_count + <int>use_indices.size() * (value.input_count - 1) < MAX_FUSED_OPERANDS):
        for i in range(use_indices.size()):
            if is_permutation(&plan.loops, &plan.uses[use_indices[i]]):
                return use_indices[i]
    return -1


cdef int visit_value(Plan plan, Value value) except -1:
    """Decide whether the kernel inlines `value`, inlines and stores it, or loads it."""
    cdef vector[int] use_indices
    cdef bint is_recomputed = False, is_stored
    cdef int output_use
    cdef size_t i
    for i in range(plan.uses.size()):
        if plan.uses[i].input.value == <PyObject*>value:
            use_indices.push_back(i)
            is_recomputed |= plan.uses[i].is_recomputed
    cdef double evaluation_count = <double>use_indices.size() * count_points(&plan.loops)
    cdef bint is_inlined = value is plan.root or (
        not should_store(value, evaluation_count) and can_inline(plan, value, use_indices)
    )
    is_stored = value is plan.root and plan.destination is None
    if is_inlined and value is not plan.root and (value.must_store or is_recomputed and value.target != NULL):
        output_use = find_side_output(plan, value, use_indices)
        if value.must_store or should_store_for_reuse(value, evaluation_count, output_use < 0):
            is_inlined = is_stored = output_use >= 0
            if is_stored:
                add_output(plan, output_use)
    if is_inlined:
        value.evaluation_count += is_recomputed * max(evaluation_count, <double>min(value.numel, MIN_EVALUATION_COUNT))
        for i in range(use_indices.size()):
            inline_use(plan, use_indices[i], not is_stored and (is_recomputed or value is plan.root))
    elif (value.kind == PRODUCT and plan.product is None and plan.reduction_id < 0 and use_indices.size() == 1
          and is_identity(&plan.loops, &plan.uses[use_indices[0]])):
        plan.product = value
    else:
        plan.loaded_values.append(value)
    return 0


@cython.final
@cython.no_gc
cdef class Plan:
    """The operators, operands and loop nest of one fused kernel."""

    cdef int inline_values(self, list siblings) except -1:
        """Inline the root's graph. `siblings` have the root's number of elements, and are stored too if possible."""
        cdef Value value
        for value in siblings:
            add_identity_use(self, value)
        value = self.root if self.root.kind != STORED else find_newest_deferred_value(self.values, self.root)
        while value is not None:
            visit_value(self, value)
            value = find_newest_deferred_value(self.values, value)
        return 0


cdef Plan create_plan(Value root):
    """Start the plan of a kernel that stores `root`."""
    cdef Plan plan = Plan.__new__(Plan)
    plan.root, plan.loops, plan.reduction_id = root, root.loops, -1
    plan.values, plan.output_values, plan.loaded_values, plan.allows_side_outputs = [], [], [], True
    plan.uses.reserve(16)
    add_output(plan, add_identity_use(plan, root))
    return plan


cdef Plan create_plan_with_destination(Value root, Storage destination, const AccessMap* map, int dtype_id):
    """Start the plan of a kernel that writes or reduces `root` to elements of `dtype_id` in `destination`."""
    cdef Plan plan = create_plan(root)
    plan.destination, plan.outputs[0].dtype_id = destination, dtype_id
    plan.outputs[0].map = map[0]
    return plan
