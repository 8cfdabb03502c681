"""The CPU's random engine. It consumes the Mersenne Twister's words exactly as PyTorch does."""

cimport cython
from libc.math cimport M_PI, cos, log1p, pow, sin, sqrt
from libc.stdint cimport int64_t, uint32_t, uint64_t
from libc.string cimport memcpy

from ctensor._backend cimport Backend, OperandInfo, register_kernel
from ctensor._dtype cimport FLOAT32, FLOAT64, INT64, Scalar, itemsizes, read_scalar
from ctensor._kernels.random cimport RandomParams
from ctensor._thread_state cimport DEVICE_CPU
from ctensor.cpu.arange cimport run_arange
from ctensor.cpu.kernel_table cimport MT19937_WORD_COUNT, kernel_table
from ctensor.cpu.thread_pool cimport parallel_for

import struct

from ctensor.cpu.thread_pool import get_num_threads, wait_for_kernels

cdef extern from * nogil:
    void prefetch "__builtin_prefetch"(const void* address)

cdef enum:
    BATCH_SIZE = 1024  # values generated at a time
    PREFETCH_DISTANCE = 24  # swaps between a prefetch and its use
    MIN_PART_LENGTH = 16 << 10  # the values that justify another thread
    MAX_PART_COUNT = 6  # more parts would mostly skip words

cdef double PART_LENGTH_RATIO = 0.75  # of a part to the previous one: skipping a word costs about a quarter of using it

# PyTorch's state: seed, words left, seeded flag, next word index, the words, three doubles of which the second
# is the cached normal value, its validity flag, and an unused cached float with its flag.
cdef object STATE_FORMAT = struct.Struct(f"=QiiQ{8 * <int>MT19937_WORD_COUNT}sdddi4xf?3x")

cdef struct FillTask:
    EngineState* state
    char* out
    int dtype_id
    Index count
    double low_or_mean, high_or_std  # the distribution's parameters
    int64_t low
    uint64_t span
    bint use_word_pairs  # each integer takes two words

cdef struct PartitionedFill:
    TaskFunction function
    const FillTask* task
    EngineState initial_state
    Index words_per_value, part_count


cdef inline bint advance_batch(Index* start, Index* size, Index count) noexcept nogil:
    start[0] += size[0]
    size[0] = min(BATCH_SIZE, count - start[0])
    return size[0] > 0


cdef inline uint64_t combine_word_pair(const uint32_t* words, Index i) noexcept nogil:
    return <uint64_t>words[2 * i] << 32 | words[2 * i + 1]


cdef inline double generate_double(EngineState* state) noexcept nogil:
    cdef uint32_t words[2]
    cdef double value
    kernel_table.generate_words(&state.mt19937, words, 2)
    kernel_table.transform_uniform[FLOAT64](<char*>&value, words, 1, 0, 1)
    return value


cdef void generate_uniforms(EngineState* state, char* out, int dtype_id, Index count, double low,
                            double high) noexcept nogil:
    cdef uint32_t words[2 * BATCH_SIZE]
    cdef Index start = 0, size = 0
    while advance_batch(&start, &size, count):
        kernel_table.generate_words(&state.mt19937, words, size * itemsizes[dtype_id] // 4)
        kernel_table.transform_uniform[dtype_id](out + start * itemsizes[dtype_id], words, size, low, high)


cdef void fill_uniform(void* context, Index begin, Index end) noexcept nogil:
    cdef const FillTask* task = <FillTask*>context
    generate_uniforms(task.state, task.out, task.dtype_id, task.count, task.low_or_mean, task.high_or_std)


cdef void transform_normal_blocks(void* context, Index begin, Index end) noexcept nogil:
    cdef const FillTask* task = <FillTask*>context
    kernel_table.transform_normal[task.dtype_id](task.out + 16 * begin * itemsizes[task.dtype_id], end - begin,
                                                 task.low_or_mean, task.high_or_std)


cdef void fill_normal_sequential(void* context, Index begin, Index end) noexcept nogil:
    cdef const FillTask* task = <FillTask*>context
    cdef EngineState* state = task.state
    cdef double value, angle, radius
    cdef Index i
    for i in range(task.count):
        value = state.cached_normal
        if not state.has_cached_normal:
            angle = 2 * M_PI * generate_double(state)
            radius = sqrt(-2 * log1p(-generate_double(state)))
            value, state.cached_normal = radius * cos(angle), radius * sin(angle)
        state.has_cached_normal = not state.has_cached_normal
        if task.dtype_id == FLOAT32:
            (<float*>task.out)[i] = value * task.high_or_std + task.low_or_mean
        else:
            (<double*>task.out)[i] = value * task.high_or_std + task.low_or_mean


cdef void fill_integers(void* context, Index begin, Index end) noexcept nogil:
    cdef const FillTask* task = <FillTask*>context
    cdef uint32_t words[2 * BATCH_SIZE]
    cdef uint64_t* out = <uint64_t*>task.out
    cdef uint64_t bits
    cdef Index i, start = 0, size = 0
    while advance_batch(&start, &size, task.count):
        kernel_table.generate_words(&task.state.mt19937, words, size << task.use_word_pairs)
        if not task.use_word_pairs and task.span < 1ULL << 32:
            kernel_table.compute_remainders(out + start, words, size, task.span, task.low)
        else:
            for i in range(size):
                bits = combine_word_pair(words, i) if task.use_word_pairs else words[i]
                out[start + i] = task.low + (bits % task.span if task.span else bits)


cdef void shuffle_values(void* context, Index begin, Index end) noexcept nogil:
    cdef const FillTask* task = <FillTask*>context
    cdef int64_t* values = <int64_t*>task.out
    cdef uint32_t words[2 * BATCH_SIZE]
    cdef Index swap_indices[BATCH_SIZE + PREFETCH_DISTANCE]
    cdef bint use_word_pairs = task.count >= 0xffffffffU // 20  # one word would be noticeably biased
    cdef Index i, start = 0, size = 0
    while advance_batch(&start, &size, task.count - 1):
        kernel_table.generate_words(&task.state.mt19937, words, size << use_word_pairs)
        if use_word_pairs:
            for i in range(size):
                swap_indices[i] = start + i + <Index>(combine_word_pair(words, i) % (task.count - start - i))
        else:
            kernel_table.compute_swap_indices(swap_indices, words, size, start, task.count)
        for i in range(PREFETCH_DISTANCE):
            swap_indices[size + i] = 0
        for i in range(size):
            prefetch(values + swap_indices[i + PREFETCH_DISTANCE])
            values[start + i], values[swap_indices[i]] = values[swap_indices[i]], values[start + i]


cdef inline Index get_part_start(const PartitionedFill* fill, Index part) noexcept nogil:
    cdef double fraction = (1 - pow(PART_LENGTH_RATIO, part)) / (1 - pow(PART_LENGTH_RATIO, fill.part_count))
    return fill.task.count if part == fill.part_count else <Index>(fraction * fill.task.count) & -BATCH_SIZE


cdef void fill_parts(void* context, Index begin, Index end) noexcept nogil:
    """Fill consecutive parts from a private state, which first skips the words of the earlier ones."""
    cdef const PartitionedFill* fill = <PartitionedFill*>context
    cdef EngineState state = fill.initial_state
    cdef FillTask task = fill.task[0]
    cdef Index start = get_part_start(fill, begin)
    task.state, task.count = &state, get_part_start(fill, end) - start
    task.out += start * itemsizes[task.dtype_id]
    kernel_table.generate_words(&state.mt19937, NULL, start * fill.words_per_value)
    fill.function(&task, 0, 1)
    if end == fill.part_count:
        fill.task.state[0] = state


@cython.final
cdef class MT19937Engine(RandomEngine):
    cdef EngineState state
    cdef bint is_generating  # guarded by the GIL; a lock would stay held forever in the child of a fork

    cdef int wait_until_idle(self) except -1:
        """Wait until no other thread is generating. The caller then owns the state until it releases the GIL."""
        if self.is_generating:
            wait_for_kernels()
            self.is_generating = False
        return 0

    cdef int run_exclusive(self, TaskFunction function, void* task, Index cost, Index part_count=1) except -1:
        """Run `function` on `part_count` items of `cost` each, while no other call uses the state."""
        self.wait_until_idle()
        self.is_generating = True
        parallel_for(function, task, part_count, cost)
        self.is_generating = False
        return 0

    cdef int run_fill(self, TaskFunction function, FillTask* task, Index words_per_value, Index value_cost) except -1:
        """Run a fill that takes a fixed number of words for each value, in parallel if it is long."""
        if task.count < 2 * MIN_PART_LENGTH:
            return self.run_exclusive(function, task, value_cost * task.count)
        cdef PartitionedFill fill
        fill.function, fill.task, fill.words_per_value = function, task, words_per_value
        fill.part_count = min(task.count // MIN_PART_LENGTH, <Index>get_num_threads(), MAX_PART_COUNT)
        self.wait_until_idle()
        fill.initial_state = self.state
        return self.run_exclusive(fill_parts, &fill, value_cost * task.count // fill.part_count, fill.part_count)

    cdef int set_seed(self, uint64_t seed) except -1:
        cdef EngineState state
        cdef uint32_t* words = state.mt19937.words
        cdef uint32_t i
        state.cached_normal, state.has_cached_normal = 0, False
        state.mt19937.next_index, words[0] = MT19937_WORD_COUNT, seed
        for i in range(1, <uint32_t>MT19937_WORD_COUNT):
            words[i] = 1812433253U * (words[i - 1] ^ words[i - 1] >> 30) + i
        self.wait_until_idle()
        self.state, self.seed = state, seed
        return 0

    cdef bytes get_state(self):
        self.wait_until_idle()
        cdef EngineState state = self.state
        cdef uint64_t words[MT19937_WORD_COUNT]
        cdef int i
        for i in range(MT19937_WORD_COUNT):
            words[i] = state.mt19937.words[i]
        return STATE_FORMAT.pack(self.seed, MT19937_WORD_COUNT + 1 - state.mt19937.next_index, 1,
                                 state.mt19937.next_index, (<char*>words)[:sizeof(words)], 0,
                                 state.cached_normal * state.has_cached_normal, 0, state.has_cached_normal, 0, False)

    cdef int set_state(self, bytes state) except -1:
        fields = STATE_FORMAT.unpack(state)
        seed, words_left, is_seeded, _, words, _, cached_normal, _, has_cached_normal, _, _ = fields
        if not (is_seeded and 1 <= words_left <= MT19937_WORD_COUNT):
            raise RuntimeError("set_state(): the bytes must be a valid MT19937 generator state, but got "
                               f"seeded={is_seeded} and left={words_left}")
        cdef EngineState new_state
        new_state.cached_normal, new_state.has_cached_normal = cached_normal, has_cached_normal != 0
        new_state.mt19937.words = [word & 0xffffffff for word in memoryview(words).cast("Q")]
        new_state.mt19937.next_index = MT19937_WORD_COUNT + 1 - words_left
        self.wait_until_idle()
        self.state, self.seed = new_state, seed
        return 0


cdef int run_with_engine(RandomEngine engine, TaskFunction function, void* task, MT19937State** state,
                         Index cost) except -1:
    """Set `state` to that of `engine`, and call `function` while no other thread uses it."""
    state[0] = &(<MT19937Engine>engine).state.mt19937
    return (<MT19937Engine>engine).run_exclusive(function, task, cost)


cdef inline FillTask make_fill_task(const OperandInfo* out, const RandomParams* params) noexcept:
    cdef FillTask task
    task.out, task.dtype_id, task.count = out.data, out.dtype_id, params.count
    task.state = &(<MT19937Engine>params.engine).state
    return task


cdef int launch_uniform(Backend backend, OperandInfo* operands, void* parameters) except -1:
    cdef RandomParams* params = <RandomParams*>parameters
    cdef FillTask task = make_fill_task(operands, params)
    task.low_or_mean, task.high_or_std = params.low, params.high
    return (<MT19937Engine>params.engine).run_fill(fill_uniform, &task, itemsizes[task.dtype_id] // 4, 4)


cdef int launch_normal(Backend backend, OperandInfo* operands, void* parameters) except -1:
    cdef RandomParams* params = <RandomParams*>parameters
    cdef MT19937Engine engine = <MT19937Engine>params.engine
    cdef FillTask task = make_fill_task(operands, params)
    cdef Index count = params.count, itemsize = itemsizes[task.dtype_id]
    cdef double last_block[16]
    task.low_or_mean, task.high_or_std = params.mean, params.std
    if not params.use_blocks:
        return engine.run_exclusive(fill_normal_sequential, &task, 300 * count)
    cdef FillTask uniform_task = task
    uniform_task.low_or_mean, uniform_task.high_or_std = 0, 1
    engine.run_fill(fill_uniform, &uniform_task, itemsize // 4, 4)
    if count % 16:  # generate these first, since another thread may use the engine during the transform
        generate_uniforms(&engine.state, <char*>last_block, task.dtype_id, 16, 0, 1)
        kernel_table.transform_normal[task.dtype_id](<char*>last_block, 1, params.mean, params.std)
    parallel_for(transform_normal_blocks, &task, count // 16, 40 * itemsize)
    if count % 16:
        memcpy(task.out + (count - 16) * itemsize, last_block, 16 * itemsize)
    return 0


cdef int launch_integers(Backend backend, OperandInfo* operands, void* parameters) except -1:
    cdef RandomParams* params = <RandomParams*>parameters
    cdef FillTask task = make_fill_task(operands, params)
    task.low, task.span, task.use_word_pairs = params.first, params.span, params.use_word_pairs
    return (<MT19937Engine>params.engine).run_fill(fill_integers, &task, 1 + task.use_word_pairs, 6)


cdef int launch_permutation(Backend backend, OperandInfo* operands, void* parameters) except -1:
    cdef RandomParams* params = <RandomParams*>parameters
    cdef FillTask task = make_fill_task(operands, params)
    cdef Scalar zero, one
    read_scalar(0, &zero)
    read_scalar(1, &one)
    run_arange(task.out, INT64, task.count, &zero, &one)
    return (<MT19937Engine>params.engine).run_exclusive(shuffle_values, &task, 30 * task.count)


register_kernel("random.uniform", DEVICE_CPU, launch_uniform)
register_kernel("random.normal", DEVICE_CPU, launch_normal)
register_kernel("random.integers", DEVICE_CPU, launch_integers)
register_kernel("random.permutation", DEVICE_CPU, launch_permutation)
