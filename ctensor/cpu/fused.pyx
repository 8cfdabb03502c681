"""Run a fused program: as a loop nest of its own, with a reduction, or as the epilogue of another kernel.

The nest is partitioned into rectangles in its first two dimensions. A reduction evaluates each rectangle into a buffer,
reduces that with the loops of `reduce`, and merges the results pairwise. Its partition depends only on the program and
the operands' layouts, never on the thread count or on whether generated code is in use.
"""

cimport cython
from libc.string cimport memcpy

from ctensor._backend cimport Backend, OperandInfo, register_kernel
from ctensor._clock cimport get_monotonic_ns
from ctensor._dtype cimport get_dtype, itemsizes
from ctensor._kernels.epilogue cimport Epilogue
from ctensor._kernels.fused cimport MAX_FUSED_DIMS, FusedParams, FusedProgram, get_program_size
from ctensor._memory_guard cimport enter_nogil_section, exit_nogil_section
from ctensor._shape cimport Index, ceil_div, round_up
from ctensor._thread_state cimport DEVICE_CPU
from ctensor.cpu.allocator cimport allocate_block, free_block
from ctensor.cpu.fused_layout cimport (
    MIN_INNER_LENGTH, WIDE_ROW_LENGTH, NestInfo, create_plan_key, init_loop_nest, pack_broadcast_inputs,
)
from ctensor.cpu.fused_tiles cimport (
    Evaluation, LoopNest, NativeSchedule, Rectangle, TileState, evaluate_rectangle, get_tile_state, init_evaluation,
    locate_rectangle,
)
from ctensor.cpu.kernel_table cimport MAX_OUTPUTS, PartialResult, Reducer, kernel_table
from ctensor.cpu.thread_pool cimport PARALLEL_COST, parallel_for
from ctensor.cpu.tiling cimport BUFFER_BYTES, TRANSPOSED_TILE_WIDTH, copy_tile, make_tile

from ctensor._codegen import host_compiler
from ctensor.cpu.fused_plan import Plan

cdef enum:
    MIN_CAPACITY = 256
    NONTEMPORAL_CAPACITY = 512  # so that reads overlap the writes
    MIN_RECTANGLE_SIZE = 512
    MAX_RECTANGLE_SIZE = 8192
    ROW_VALUE_HEIGHT = 8  # the number of rows that share the values which vary along dimension 0 only
    OUTER_HEIGHT = 5  # `reduce_outer` copies one row, and then adds four at a time
    TARGET_TASK_COUNT = 64
    MIN_SPLIT_COST = 64 << 10
    MAX_PLAN_COUNT = 2048
    STEP_COST = 64  # of calling one loop
    POLL_NANOSECONDS = 5_000_000

cdef struct FusedTask:
    Evaluation evaluation
    Index extents[<int>MAX_FUSED_DIMS]  # of a rectangle
    Index counts[<int>MAX_FUSED_DIMS]  # the number of rectangles along each dimension
    unsigned reduced_mask  # a bit for each dimension
    Index tile_count, block_count  # the products of `counts` over the kept dimensions, and over the reduced ones
    # Only for a reduction:
    const Reducer* reducer
    double divisor
    char* out
    Index out_strides[<int>MAX_FUSED_DIMS]
    int kept_dim  # of a rectangle, or -1 if both are reduced
    Index value_bytes, partial_bytes  # for the values of a rectangle, and for its partial results
    Index split_count  # parallel work items for each tile
    char* partial_results  # for each tile and split


# ---- Plans

@cython.final
cdef class PlanEntry:
    cdef object plan
    cdef NativeSchedule schedule
    cdef bint is_final  # whether `schedule` will never change
    cdef double total_cost  # of all launches so far
    cdef Index next_poll_time


cdef dict plan_entries = {}
cdef PlanEntry last_entry = None
cdef bint last_launch_was_compiled = False
cdef double compile_threshold = 2e7  # about 2 ms


cdef int update_entry(PlanEntry entry) except -1:
    entry.next_poll_time = get_monotonic_ns() + POLL_NANOSECONDS if entry.total_cost >= compile_threshold else 0
    entry.plan.update(entry.total_cost >= compile_threshold)
    entry.is_final, entry.schedule = entry.plan.is_final, entry.plan.schedule
    return 0


cdef PlanEntry get_plan_entry(bytes key, const FusedProgram* program, double cost):
    """Return the entry for `key`, which uses generated code if that is ready. Request it once `cost` adds up."""
    cdef PlanEntry entry = plan_entries.get(key)
    if entry is not None:
        entry.total_cost += cost
        if entry.is_final or entry.total_cost < compile_threshold or get_monotonic_ns() < entry.next_poll_time:
            return entry
    else:
        entry = PlanEntry()
        entry.total_cost, program_size = cost, get_program_size(program)
        entry.plan = Plan(key[:program_size], key[len(key) - 1], key[program_size:len(key) - 1])
    update_entry(entry)
    plan_entries[key] = entry
    if len(plan_entries) > MAX_PLAN_COUNT:
        del plan_entries[next(iter(plan_entries))]
    return entry


def get_last_launch() -> tuple[object, bool] | None:
    """Return the `Plan` of the launch that finished last, and whether it ran generated code."""
    return None if last_entry is None else (last_entry.plan, last_launch_was_compiled)


def set_compile_threshold(cost: float) -> float:
    """Set the work, in float32 additions, after which a program is compiled. Return the previous value."""
    global compile_threshold
    previous_threshold, compile_threshold = compile_threshold, cost
    return previous_threshold


def wait_for_compiles() -> None:
    """Wait for the requested kernels. Later launches use those that compiled."""
    cdef PlanEntry entry
    host_compiler.wait_for_requests()
    for entry in list(plan_entries.values()):
        entry.next_poll_time = 0


def clear_plans() -> None:
    plan_entries.clear()


# ---- Partitioning

cdef void partition_nest(FusedTask* task, Index size, Index min_height, Index max_width, Index max_height) noexcept:
    """Choose rectangles of at most `size` points, and count them."""
    cdef const LoopNest* nest = &task.evaluation.nest
    cdef Index width = nest.sizes[0]
    cdef int d
    max_width = max(min(max_width, size // min(min_height, nest.sizes[1])) & -16, 16)
    if width > max_width:
        width = round_up(ceil_div(width, ceil_div(width, max_width)), 16)
    task.tile_count = task.block_count = 1
    for d in range(nest.ndim):
        task.extents[d] = width if d == 0 else min(nest.sizes[1], max_height, size // width) if d == 1 else 1
        task.counts[d] = ceil_div(nest.sizes[d], task.extents[d])
        if task.reduced_mask >> d & 1:
            task.block_count *= task.counts[d]
        else:
            task.tile_count *= task.counts[d]


cdef inline void seek_indices(const FusedTask* task, Index* indices, Index index, unsigned dim_mask) noexcept nogil:
    """Set the indices in the dimensions of `dim_mask` to those of their rectangle number `index`."""
    cdef int d
    for d in range(task.evaluation.nest.ndim):
        if dim_mask >> d & 1:
            if index < task.counts[d]:
                indices[d], index = index * task.extents[d], 0
            else:
                indices[d], index = index % task.counts[d] * task.extents[d], index // task.counts[d]


cdef inline Index get_extent(const FusedTask* task, const Index* indices, int d) noexcept nogil:
    return min(task.extents[d], task.evaluation.nest.sizes[d] - indices[d])


cdef inline void select_rectangle(const FusedTask* task, Rectangle* rectangle, const Index* indices) noexcept nogil:
    rectangle.width, rectangle.height = get_extent(task, indices, 0), get_extent(task, indices, 1)
    locate_rectangle(rectangle, &task.evaluation.nest, indices)


cdef inline Index get_min_height(const NestInfo* info) noexcept:
    return TRANSPOSED_TILE_WIDTH if info.is_transposed else ROW_VALUE_HEIGHT if info.has_row_values else 1


cdef void init_task_evaluation(FusedTask* task, const NestInfo* info, NativeSchedule schedule) noexcept:
    cdef Index size = task.extents[0] * task.extents[1]
    if info.is_transposed:
        init_evaluation(&task.evaluation, schedule, size, size)
    else:
        init_evaluation(&task.evaluation, schedule, MIN_CAPACITY,
                        min(size, NONTEMPORAL_CAPACITY) if info.is_nontemporal else size)


# ---- Without a reduction

cdef void run_rectangles(void* context, Index begin, Index end) noexcept nogil:
    cdef FusedTask* task = <FusedTask*>context
    cdef TileState* state = get_tile_state(&task.evaluation)
    cdef Index indices[<int>MAX_FUSED_DIMS]
    cdef Rectangle rectangle
    cdef Index index
    for index in range(begin, end if state != NULL else begin):
        seek_indices(task, indices, index, ~0)
        select_rectangle(task, &rectangle, indices)
        evaluate_rectangle(&task.evaluation, state, &rectangle)


cdef void run_pointwise(FusedTask* task, const NestInfo* info, NativeSchedule schedule) noexcept:
    cdef Index size = MAX_RECTANGLE_SIZE
    if info.is_transposed:
        size = TRANSPOSED_TILE_WIDTH * TRANSPOSED_TILE_WIDTH
    elif info.numel > PARALLEL_COST // info.cost:
        size = min(max(info.numel // TARGET_TASK_COUNT * 4, MIN_RECTANGLE_SIZE), size)
    partition_nest(task, size, get_min_height(info), size, size)
    init_task_evaluation(task, info, schedule)
    parallel_for(run_rectangles, task, task.tile_count, task.extents[0] * task.extents[1] * info.cost)


cdef void apply_epilogue(const void* context, Index start, Index length, Index row_count, Index pitch) noexcept nogil:
    cdef FusedTask* task = <FusedTask*>context
    cdef const LoopNest* nest = &task.evaluation.nest
    cdef TileState* state = get_tile_state(&task.evaluation)
    cdef Index indices[<int>MAX_FUSED_DIMS]
    cdef Index width = nest.sizes[0], done = 0  # the number of elements of the current run that are done
    cdef Rectangle rectangle
    cdef int k
    if pitch == length:
        length, row_count = length * row_count, 1
    while state != NULL and row_count > 0 and length > 0:
        seek_indices(task, indices, start + done, ~0)
        locate_rectangle(&rectangle, nest, indices)
        if nest.sizes[1] == 1:  # one dimension, so the runs can be the rows
            rectangle.width, rectangle.height = length, row_count
            for k in range(nest.operand_count):
                rectangle.pitches[k] = pitch * nest.strides[k][0]
            row_count = 0
        elif pitch == width and done == 0 and indices[0] + length <= width:  # each run is a part of the next row
            rectangle.width, rectangle.height = length, min(row_count, nest.sizes[1] - indices[1])
            start, row_count = start + rectangle.height * pitch, row_count - rectangle.height
        else:
            rectangle.width, rectangle.height = min(width - indices[0], length - done), 1
            if rectangle.width == width:
                rectangle.height = min((length - done) // width, nest.sizes[1] - indices[1])
            done += rectangle.width * rectangle.height
            if done == length:
                start, done, row_count = start + pitch, 0, row_count - 1
        evaluate_rectangle(&task.evaluation, state, &rectangle)


cdef int run_as_epilogue(FusedTask* task, const NestInfo* info, NativeSchedule schedule,
                         const FusedParams* params) except -1:
    cdef Epilogue epilogue = Epilogue(apply_epilogue, task)
    cdef int d
    for d in range(task.evaluation.nest.ndim):
        task.extents[d], task.counts[d] = 1, task.evaluation.nest.sizes[d]
    init_evaluation(&task.evaluation, schedule, MIN_CAPACITY, info.numel)
    return params.producer(params.producer_context, &epilogue)


# ---- With a reduction

cdef inline PartialResult make_partial(char* values) noexcept nogil:
    return PartialResult(values, NULL)


cdef void reduce_columns(const Reducer* reducer, char* out, char* values, char* buffer, Index width,
                         Index height) noexcept nogil:
    """Treat several narrow rows as one wide row to fill the SIMD registers, then merge. This overwrites `values`."""
    cdef Index group_size = 1, pitch = width * itemsizes[reducer.dtype_id]
    while 2 * group_size * width <= WIDE_ROW_LENGTH and 8 * group_size <= height:
        group_size *= 2
    cdef Index group_count = height // group_size, tail_length = height % group_size * width
    cdef PartialResult totals = make_partial(buffer if group_size > 1 else out)
    reducer.reduce_outer(totals, values, group_size * width, group_count, group_size * pitch, 0)
    if tail_length:
        reducer.reduce_outer(make_partial(values), values + group_count * group_size * pitch, tail_length, 1, 0, 0)
        reducer.merge(totals, make_partial(values), tail_length, 0, 0)
    if group_size > 1:
        while group_size := group_size // 2:
            reducer.merge(totals, make_partial(buffer + group_size * pitch), group_size * width, 0, 0)
        memcpy(out, buffer, pitch)


cdef void reduce_rectangle(const FusedTask* task, TileState* state, const Index* indices, char* out) noexcept nogil:
    """The workspace starts with two buffers: one for the values, and one for their transpose or partial results."""
    cdef int dtype_id = task.reducer.dtype_id
    cdef Index itemsize = itemsizes[dtype_id]
    cdef char* values = state.workspace
    cdef char* buffer = values + task.value_bytes
    cdef Rectangle rectangle
    select_rectangle(task, &rectangle, indices)
    cdef Index width = rectangle.width, height = rectangle.height
    state.sums_columns = (task.evaluation.column_sum != NULL and 2 * width > WIDE_ROW_LENGTH
                          and width * height <= task.evaluation.capacity)
    rectangle.data[0], rectangle.pitches[0] = out if state.sums_columns else values, width * itemsize
    evaluate_rectangle(&task.evaluation, state, &rectangle)
    if state.sums_columns:
        return
    if task.kept_dim < 0:
        task.reducer.reduce_inner(make_partial(out), values, 1, width * height, 0, 0)
    elif task.kept_dim == 0:
        reduce_columns(task.reducer, out, values, buffer, width, height)
    elif width < min(height, MIN_INNER_LENGTH):
        copy_tile(make_tile(buffer, dtype_id, itemsize, height * itemsize),
                  make_tile(values, dtype_id, width * itemsize, itemsize), height, width)
        task.reducer.reduce_outer(make_partial(out), buffer, height, width, height * itemsize, 0)
    else:
        task.reducer.reduce_inner(make_partial(out), values, height, width, width * itemsize, 0)


cdef inline Index count_outputs(const FusedTask* task, const Index* indices) noexcept nogil:
    return 1 if task.kept_dim < 0 else get_extent(task, indices, task.kept_dim)


cdef void reduce_blocks(const FusedTask* task, TileState* state, Index* indices, char* out, char* temporaries,
                        Index begin, Index end) noexcept nogil:
    """`temporaries` has space for one partial result at each deeper level of the recursion."""
    cdef Index middle = (begin + end) // 2
    if end - begin == 1:
        seek_indices(task, indices, begin, task.reduced_mask)
        reduce_rectangle(task, state, indices, out)
        return
    reduce_blocks(task, state, indices, out, temporaries, begin, middle)
    reduce_blocks(task, state, indices, temporaries, temporaries + task.partial_bytes, middle, end)
    task.reducer.merge(make_partial(out), make_partial(temporaries), count_outputs(task, indices), 0, 0)


cdef void write_results(const FusedTask* task, const Index* indices, char* values) noexcept nogil:
    cdef const LoopNest* nest = &task.evaluation.nest
    cdef Index output_count = count_outputs(task, indices)
    cdef char* out = task.out
    cdef int d, dtype_id = task.reducer.dtype_id
    for d in range(nest.ndim):
        if not task.reduced_mask >> d & 1:
            out += indices[d] * task.out_strides[d]
    task.reducer.finalize(values, output_count, task.divisor)
    copy_tile(make_tile(out, nest.dtype_ids[0], task.out_strides[max(task.kept_dim, 0)], 0),
              make_tile(values, dtype_id, itemsizes[dtype_id], 0), output_count, 1)


cdef inline Index get_first_block(const FusedTask* task, Index split) noexcept nogil:
    return task.block_count // task.split_count * split + min(split, task.block_count % task.split_count)


cdef inline char* get_split_result(const FusedTask* task, Index tile, Index split) noexcept nogil:
    return task.partial_results + (tile * task.split_count + split) * task.partial_bytes


cdef void reduce_tiles(void* context, Index begin, Index end) noexcept nogil:
    cdef FusedTask* task = <FusedTask*>context
    cdef TileState* state = get_tile_state(&task.evaluation)
    cdef Index indices[<int>MAX_FUSED_DIMS]
    cdef Index item, tile, split
    if state == NULL:
        return
    cdef char* temporaries = state.workspace + 2 * task.value_bytes
    for item in range(begin, end):
        if task.split_count == 1:
            seek_indices(task, indices, item, ~task.reduced_mask)
            reduce_blocks(task, state, indices, temporaries, temporaries + task.partial_bytes, 0, task.block_count)
            write_results(task, indices, temporaries)
        else:
            tile, split = item % task.tile_count, item // task.tile_count
            seek_indices(task, indices, tile, ~task.reduced_mask)
            reduce_blocks(task, state, indices, get_split_result(task, tile, split), temporaries,
                          get_first_block(task, split), get_first_block(task, split + 1))


cdef void merge_splits(const FusedTask* task, Index tile, Index output_count, Index begin, Index end) noexcept:
    cdef Index middle = (begin + end) // 2
    if end - begin > 1:
        merge_splits(task, tile, output_count, begin, middle)
        merge_splits(task, tile, output_count, middle, end)
        task.reducer.merge(make_partial(get_split_result(task, tile, begin)),
                           make_partial(get_split_result(task, tile, middle)), output_count, 0, 0)


cdef void partition_reduction(FusedTask* task, const NestInfo* info) noexcept:
    """Also redirect operand 0 to the buffer of values, whose address and pitch `reduce_rectangle` sets."""
    cdef LoopNest* nest = &task.evaluation.nest
    cdef Index itemsize = itemsizes[task.reducer.dtype_id], size = BUFFER_BYTES // max(itemsize, 4)
    cdef Index min_height = get_min_height(info), depth = 2
    cdef int d
    task.out = nest.data[0]
    for d in range(nest.ndim):
        task.out_strides[d], nest.strides[0][d] = nest.strides[0][d], itemsize if d == 0 else 0
        task.reduced_mask |= (task.out_strides[d] == 0) << d
    task.kept_dim = 0 if task.out_strides[0] else 1 if task.out_strides[1] else -1
    if task.out_strides[0] and task.out_strides[1]:  # all reduced dimensions have size 1
        partition_nest(task, size, 1, MAX_OUTPUTS, 1)
    elif task.kept_dim == 0:
        size = size // 4 * OUTER_HEIGHT
        partition_nest(task, size, max(min_height, OUTER_HEIGHT), MAX_OUTPUTS, size)
        if 2 * task.extents[0] > WIDE_ROW_LENGTH and OUTER_HEIGHT < task.extents[1] < nest.sizes[1]:
            partition_nest(task, size, OUTER_HEIGHT, round_up(task.extents[0], 16), ((task.extents[1] - 1) & -4) + 1)
    else:
        partition_nest(task, size, min_height, size, size if task.kept_dim < 0 else MAX_OUTPUTS)
    while task.block_count >> (depth - 2):
        depth += 1
    task.value_bytes = round_up(task.extents[0] * task.extents[1] * itemsize, 64)
    task.partial_bytes = round_up((1 if task.kept_dim < 0 else task.extents[task.kept_dim]) * itemsize, 64)
    task.evaluation.workspace_bytes = 2 * task.value_bytes + depth * task.partial_bytes


cdef int run_reduction(FusedTask* task, const NestInfo* info, NativeSchedule schedule,
                       const FusedParams* params) except -1:
    cdef int dtype_id = params.program.instructions[params.program.results[0]].dtype_id
    cdef Index indices[<int>MAX_FUSED_DIMS]
    task.reducer, task.divisor = &kernel_table.reducers[params.program.reduction_id][dtype_id], params.divisor
    if task.reducer.reduce_inner == NULL:
        raise NotImplementedError(
            f"input must have a dtype that this reduction supports, but got {get_dtype(dtype_id)}")
    partition_reduction(task, info)
    init_task_evaluation(task, info, schedule)
    cdef Index tile, tile_cost = task.extents[0] * task.extents[1] * task.block_count * info.cost
    task.split_count = max(min(task.block_count, ceil_div(TARGET_TASK_COUNT, task.tile_count),
                               tile_cost // MIN_SPLIT_COST), 1)
    if task.split_count == 1:
        parallel_for(reduce_tiles, task, task.tile_count, tile_cost)
        return 0
    cdef Index nbytes = task.tile_count * task.split_count * task.partial_bytes
    task.partial_results = allocate_block(nbytes)
    parallel_for(reduce_tiles, task, task.tile_count * task.split_count, tile_cost // task.split_count)
    for tile in range(0 if task.evaluation.is_out_of_memory else task.tile_count):
        seek_indices(task, indices, tile, ~task.reduced_mask)
        merge_splits(task, tile, count_outputs(task, indices), 0, task.split_count)
        write_results(task, indices, get_split_result(task, tile, 0))
    free_block(task.partial_results, nbytes)
    return 0


cdef NativeSchedule run_fused(PlanEntry entry, FusedTask* task, const NestInfo* info, const FusedParams* params):
    """Return the schedule that ran. Another thread may have replaced the entry's."""
    cdef NativeSchedule schedule = entry.schedule
    task.reduced_mask = task.evaluation.workspace_bytes = 0
    if params.producer != NULL:
        run_as_epilogue(task, info, schedule, params)
    elif params.program.reduction_id >= 0:
        run_reduction(task, info, schedule, params)
    else:
        run_pointwise(task, info, schedule)
    if task.evaluation.is_out_of_memory:
        raise MemoryError("cannot allocate the buffers of a fused kernel")
    return schedule


cdef int launch_fused(Backend backend, OperandInfo* operands, void* parameters) except -1:
    global last_entry, last_launch_was_compiled
    cdef const FusedParams* params = <FusedParams*>parameters
    cdef const FusedProgram* program = params.program
    cdef FusedTask task
    cdef LoopNest* nest = &task.evaluation.nest
    cdef NestInfo info
    # Planning runs Python, and so other threads and finalizers. Memory that they detach must stay valid.
    enter_nogil_section()
    try:
        init_loop_nest(nest, &info, operands, params)
        _packed_inputs = pack_broadcast_inputs(nest, &info, program.output_count)
        entry = get_plan_entry(create_plan_key(nest, &info, params), program,
                               <double>info.numel * info.cost + STEP_COST * program.instruction_count)
        schedule = run_fused(entry, &task, &info, params)
    finally:
        exit_nogil_section()
    last_entry, last_launch_was_compiled = entry, schedule.is_compiled
    return 0


register_kernel("fused.fused", DEVICE_CPU, launch_fused)
