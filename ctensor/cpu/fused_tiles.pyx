"""Run the steps of a schedule (fused_schedule.py) tile by tile, through buffers that stay in the L1 cache."""

cimport cython

from ctensor._kernels.fused cimport MAX_INSTRUCTIONS
from ctensor._shape cimport ceil_div, round_up
from ctensor.cpu.kernel_table cimport CastKernel, PointwiseKernel, Tile, kernel_table
from ctensor.cpu.pointwise_loop cimport run_loop
from ctensor.cpu.scratch cimport ScratchBuffer
from ctensor.cpu.tiling cimport copy_tile, copy_tile_nontemporal, get_thread_local, make_tile

from ctensor._spec.dtypes import DTYPES

cdef enum:
    BUFFER_BUDGET_BYTES = 20 << 10  # the rest of the L1 cache is for the operands
    MAX_CAPACITY = 8192
    BUFFER_PADDING = 64  # elements between buffers, so that their addresses do not alias in the cache
    FILL_GRANULARITY = 64

cdef dict DTYPE_IDS = {dtype.name: dtype_id for dtype_id, dtype in enumerate(DTYPES)}
cdef uint64_t launch_count = 0


def has_loop(opcode: int, dtype: object) -> bool:
    return kernel_table.pointwise[<int>opcode][<int>DTYPE_IDS[dtype.name]].loop != NULL


@cython.final
cdef class NativeSchedule:
    """A `Schedule` as C structs. `function_addresses` has the function of each segment, then any column sum."""

    def __cinit__(self, schedule: object, function_addresses: list[int]):
        cdef Step step
        cdef Slot* slots
        self.uniform_bytes, self.bytes_per_element = schedule.uniform_bytes, schedule.bytes_per_element
        self.is_compiled = len(function_addresses) > 0
        if len(function_addresses) > len(schedule.segments):
            self.column_sum = <GeneratedFunction><size_t>function_addresses[len(schedule.segments)]
        self.slots.reserve(sum([len(description.slots) for description in schedule.steps]))
        for description in schedule.steps:
            slots = self.slots.data() + self.slots.size()
            for slot in description.slots:
                self.slots.push_back(
                    Slot(slot.operand, slot.shape, DTYPE_IDS[slot.dtype.name], slot.dtype.itemsize, slot.offset))
            step = Step(description.kind, description.code, description.shape, len(description.slots),
                        description.dependencies, NULL, slots)
            if step.kind == STEP_GENERATED:
                step.function = <void*><size_t>function_addresses[step.code]
            elif step.kind == STEP_CAST:
                step.function = <void*>kernel_table.cast[slots[0].dtype_id][slots[1].dtype_id]
            elif step.kind == STEP_LOOP:
                step.function = &kernel_table.pointwise[step.code][slots[1].dtype_id]
                if (<const PointwiseKernel*>step.function).loop == NULL:
                    raise NotImplementedError(
                        f"the operator {step.code} of a fused kernel has no loop for {description.slots[1].dtype.name}")
            self.steps.push_back(step)


cdef void init_evaluation(Evaluation* evaluation, NativeSchedule schedule, Index min_capacity,
                          Index max_capacity) noexcept:
    """Set every field but `nest` and `workspace_bytes`. The capacity is at most `max_capacity`, rounded up."""
    global launch_count
    cdef Index capacity = MAX_CAPACITY
    while capacity > min_capacity and capacity * schedule.bytes_per_element > BUFFER_BUDGET_BYTES:
        capacity //= 2
    launch_count += 1
    evaluation.steps, evaluation.step_count = schedule.steps.data(), schedule.steps.size()
    evaluation.column_sum, evaluation.launch_id, evaluation.is_out_of_memory = schedule.column_sum, launch_count, False
    evaluation.capacity = min(capacity, round_up(max_capacity, FILL_GRANULARITY))
    evaluation.uniform_bytes = round_up(schedule.uniform_bytes, 64)
    evaluation.buffer_bytes = schedule.bytes_per_element * (evaluation.capacity + BUFFER_PADDING)


cdef TileState* get_tile_state(Evaluation* evaluation) noexcept nogil:
    """Return this thread's state. If memory is exhausted, record that and return NULL."""
    cdef TileState* state = get_thread_local[TileState]()
    cdef ScratchBuffer* scratch
    if state.launch_id != evaluation.launch_id:
        scratch = get_thread_local[ScratchBuffer]()
        if not scratch.reserve(evaluation.uniform_bytes + evaluation.buffer_bytes + evaluation.workspace_bytes):
            evaluation.is_out_of_memory, state.launch_id = True, 0
            return NULL
        state.launch_id, state.changed_mask, state.sums_columns = evaluation.launch_id, ~<uint64_t>0, False
        state.uniforms, state.buffers = scratch.data, scratch.data + evaluation.uniform_bytes
        state.workspace = state.buffers + evaluation.buffer_bytes
    return state


cdef inline Tile get_slot_tile(const Evaluation* evaluation, const TileState* state, const Slot* slot,
                               const Index* operand_pitches) noexcept nogil:
    if slot.operand >= 0:
        return make_tile(state.data[slot.operand], slot.dtype_id, evaluation.nest.strides[slot.operand][0],
                         operand_pitches[slot.operand])
    cdef char* data = state.buffers + slot.offset * (evaluation.capacity + BUFFER_PADDING)
    if slot.shape == FULL:
        return make_tile(data, slot.dtype_id, slot.itemsize, state.width * slot.itemsize)
    if slot.shape == UNIFORM:
        return make_tile(state.uniforms + slot.offset, slot.dtype_id, 0, 0)
    if slot.shape == ROW:
        return make_tile(data, slot.dtype_id, slot.itemsize, 0)
    return make_tile(data, slot.dtype_id, 0, slot.itemsize)


cdef inline void run_compute_step(const Evaluation* evaluation, const TileState* state, const Step* step,
                                  const Index* operand_pitches) noexcept nogil:
    """Call the step's function once if all its slots are dense, and otherwise for each row."""
    cdef char* data[<int>MAX_INSTRUCTIONS]
    cdef Index pitches[<int>MAX_INSTRUCTIONS]
    cdef Index width = state.width if step.shape & ROW else 1, height = state.height if step.shape & COLUMN else 1
    cdef bint is_dense = True
    cdef Tile tile
    cdef int k
    for k in range(step.slot_count):
        tile = get_slot_tile(evaluation, state, &step.slots[k], operand_pitches)
        data[k], pitches[k] = tile.data, tile.pitch
        is_dense &= tile.pitch == width * tile.step
    if state.sums_columns and step == &evaluation.steps[evaluation.step_count - 1]:
        evaluation.column_sum(width, height, data, pitches)
        return
    if is_dense or step.shape != FULL:
        width, height = width * height, 1
    if step.kind == STEP_GENERATED:
        (<GeneratedFunction>step.function)(width, height, data, pitches)
        return
    while True:
        if step.kind == STEP_LOOP:
            run_loop(<const PointwiseKernel*>step.function, step.slot_count, width, data)
        else:
            (<CastKernel>step.function)(width, data[0], data[1])
        height -= 1
        if height == 0:
            return
        for k in range(step.slot_count):
            data[k] += pitches[k]


cdef void run_copy_step(const Evaluation* evaluation, const TileState* state, const Step* step,
                        const Index* operand_pitches) noexcept nogil:
    cdef Tile out = get_slot_tile(evaluation, state, &step.slots[0], operand_pitches)
    if step.kind == STEP_CONSTANT:
        out.data[0] = step.code
        return
    cdef Tile source = get_slot_tile(evaluation, state, &step.slots[1], operand_pitches)
    if step.kind == STEP_FILL:
        copy_tile(out, source, evaluation.capacity, 1)
    elif step.kind == STEP_NONTEMPORAL:
        copy_tile_nontemporal(out, source, state.width, state.height)
    else:
        copy_tile(out, source, state.width if step.shape & ROW else 1, state.height if step.shape & COLUMN else 1)


cdef void evaluate_rectangle(const Evaluation* evaluation, TileState* state, const Rectangle* rectangle) noexcept nogil:
    """Visit the tiles column by column, so that values which vary only along the rows are computed once for each."""
    cdef const LoopNest* nest = &evaluation.nest
    cdef const Step* step
    cdef Index tile_width = rectangle.width, tile_height = rectangle.height, width, height, x = 0, y
    cdef uint64_t changed_mask
    cdef bint is_resized
    cdef char* data
    cdef int k
    if tile_width * tile_height > evaluation.capacity:
        if tile_width > evaluation.capacity:
            tile_width = round_up(ceil_div(tile_width, ceil_div(tile_width, evaluation.capacity)), FILL_GRANULARITY)
        tile_height = evaluation.capacity // tile_width
    while x < rectangle.width:
        width, y = min(tile_width, rectangle.width - x), 0
        while y < rectangle.height:
            height = min(tile_height, rectangle.height - y)
            is_resized = width != state.width or height != state.height
            changed_mask = state.changed_mask | <uint64_t>1 << EVERY_TILE_BIT
            for k in range(nest.operand_count):
                data = rectangle.data[k] + x * nest.strides[k][0] + y * rectangle.pitches[k]
                if data != state.data[k] or (is_resized and nest.strides[k][0] | rectangle.pitches[k]):
                    changed_mask |= <uint64_t>1 << k
                state.data[k] = data
            state.width, state.height, state.changed_mask = width, height, 0
            for k in range(evaluation.step_count):
                step = &evaluation.steps[k]
                if not step.dependencies & changed_mask:
                    continue
                if step.kind <= STEP_GENERATED:
                    run_compute_step(evaluation, state, step, rectangle.pitches)
                else:
                    run_copy_step(evaluation, state, step, rectangle.pitches)
            y += height
        x += width
