"""Sort and select in long rows without storing a key for each element.

Each pass converts the row to keys again, one block at a time. Histograms narrow the key range that holds the last
requested rank, and only the few remaining candidates go to `run_sort`. One histogram sorts a one-byte dtype completely.

Another thread may write the row between two passes, so no address depends on two passes agreeing.
"""

from libc.stdint cimport INT64_MAX, INT64_MIN, int32_t, int64_t, uint64_t
from libc.string cimport memset

from ctensor._backend cimport Backend, OperandInfo, register_kernel
from ctensor._dtype cimport INT64, check_arithmetic_dtype, itemsizes
from ctensor._kernels.sort cimport SortParams
from ctensor._shape cimport Index
from ctensor._thread_state cimport DEVICE_CPU
from ctensor.cpu.allocator cimport allocate_block, free_block
from ctensor.cpu.kernel_table cimport KEY_PADDING, Tile, kernel_table
from ctensor.cpu.sort cimport (
    LONG_ROW_LENGTH, MAX_BUCKETS, MAX_SMALL_TOPK, PART_COUNT, RadixDigit, SortProblem, choose_radix_digit, run_sort,
)
from ctensor.cpu.thread_pool cimport parallel_for
from ctensor.cpu.tiling cimport make_tile

from ctensor.cpu.thread_pool import get_num_threads

cdef enum:
    BLOCK_SIZE = 1024  # keys that are converted at a time
    MIN_STREAMED_LENGTH = 256 << 10  # shorter rows go to one thread each, if there are enough of them
    ROW_BYTES_PER_CANDIDATE = 64  # a candidate needs about 32 bytes of scratch memory

ctypedef fused Key:
    int32_t
    int64_t

cdef struct Part:
    # One thread's range of the row, and how its keys relate to the key range.
    Index begin, end
    Index min_key, max_key  # of the keys that the last pass read
    Index below_count, inside_count
    Index first_tie, end_tie  # the keys equal to `high` that are candidates, counted within the part
    Index first_candidate, end_candidate

cdef struct RowTask:
    SortProblem params  # of one row
    bint has_wide_keys
    Index low, high  # the key range
    bint filters_keys  # whether the row may have keys outside that range
    RadixDigit digit
    Part parts[PART_COUNT]
    Index* counts  # for each part and bucket
    Index* candidates  # indices into the row


cdef inline Index load_keys(const RowTask* task, void* keys, Index begin, Index end) noexcept nogil:
    """Convert the block that starts at `begin`, and return its size."""
    cdef Index size = min(end - begin, BLOCK_SIZE)
    kernel_table.compute_sort_keys[task.params.dtype_id](keys,
                                                         task.params.data + begin * itemsizes[task.params.dtype_id],
                                                         size, task.params.descending)
    return size


cdef inline void update_key_bounds(Part* part, const void* keys, Index count, bint has_wide_keys) noexcept nogil:
    cdef Index min_key, max_key
    if count:
        kernel_table.find_key_bounds[has_wide_keys](keys, count, &min_key, &max_key)
        part.min_key, part.max_key = min(part.min_key, min_key), max(part.max_key, max_key)


cdef void find_key_bounds(void* context, Index begin, Index end) noexcept nogil:
    cdef RowTask* task = <RowTask*>context
    cdef int64_t keys[BLOCK_SIZE]
    cdef Index part_index, start, count
    cdef Part part
    for part_index in range(begin, end):
        part = task.parts[part_index]
        part.min_key, part.max_key = INT64_MAX, INT64_MIN
        start = part.begin
        while count := load_keys(task, keys, start, part.end):
            update_key_bounds(&part, keys, count, task.has_wide_keys)
            start += count
        task.parts[part_index] = part


cdef inline Index compute_bucket(Index key, RadixDigit digit) noexcept nogil:
    return <uint64_t>(key - digit.low) >> digit.shift & (MAX_BUCKETS - 1)


cdef inline void add_to_histogram(const Key* keys, Index count, RadixDigit digit, Index* counts) noexcept nogil:
    cdef Index i
    for i in range(count):
        counts[compute_bucket(keys[i], digit)] += 1


cdef void compute_histograms(void* context, Index begin, Index end) noexcept nogil:
    cdef RowTask* task = <RowTask*>context
    cdef int64_t keys[BLOCK_SIZE + KEY_PADDING]
    cdef Index indices[BLOCK_SIZE]
    cdef Index part_index, start, count
    cdef Index* counts
    cdef Part part
    for part_index in range(begin, end):
        part, counts = task.parts[part_index], task.counts + part_index * MAX_BUCKETS
        memset(counts, 0, MAX_BUCKETS * sizeof(Index))
        if task.filters_keys:
            part.min_key, part.max_key = INT64_MAX, INT64_MIN
        start = part.begin
        while count := load_keys(task, keys, start, part.end):
            start += count
            if task.filters_keys:
                count = kernel_table.filter_key_range[task.has_wide_keys](keys, indices, count, task.low, task.high)
                update_key_bounds(&part, keys, count, task.has_wide_keys)
            if task.has_wide_keys:
                add_to_histogram(<int64_t*>keys, count, task.digit, counts)
            else:
                add_to_histogram(<int32_t*>keys, count, task.digit, counts)
        task.parts[part_index] = part


cdef void clip_range_to_keys(RowTask* task) noexcept:
    """Shrink the key range to the keys that the last pass read, which ends the search early among ties."""
    cdef Index part_index, min_key = INT64_MAX, max_key = INT64_MIN
    for part_index in range(PART_COUNT):
        min_key, max_key = min(min_key, task.parts[part_index].min_key), max(max_key, task.parts[part_index].max_key)
    task.low, task.high = max(task.low, min_key), min(task.high, max_key)


cdef void init_row_task(RowTask* task) noexcept:
    """Partition the row, and set the key range to all its keys."""
    cdef Index part_index, length = task.params.row_length
    cdef Part* part
    for part_index in range(PART_COUNT):
        part = &task.parts[part_index]
        part.begin, part.end = length * part_index // PART_COUNT, length * (part_index + 1) // PART_COUNT
        part.below_count, part.inside_count = 0, part.end - part.begin
    task.low, task.high, task.filters_keys = INT64_MIN, INT64_MAX, False
    parallel_for(find_key_bounds, task, PART_COUNT, 2 * length // PART_COUNT)
    clip_range_to_keys(task)


cdef void count_buckets(RowTask* task) noexcept:
    task.digit = choose_radix_digit(task.low, task.high, task.params.row_length)
    parallel_for(compute_histograms, task, PART_COUNT, 8 * task.params.row_length // PART_COUNT)


cdef void narrow_key_range(RowTask* task, Index rank, Index* below_count, Index* inside_count) noexcept:
    """Narrow the key range to the bucket that holds `rank`, and update the numbers of keys below and inside it."""
    cdef Index bucket = 0, part_index
    count_buckets(task)
    while True:
        inside_count[0] = 0
        for part_index in range(PART_COUNT):
            task.parts[part_index].inside_count = task.counts[part_index * MAX_BUCKETS + bucket]
            inside_count[0] += task.parts[part_index].inside_count
        if below_count[0] + inside_count[0] > rank or bucket + 1 == task.digit.bucket_count:
            break
        below_count[0] += inside_count[0]
        for part_index in range(PART_COUNT):
            task.parts[part_index].below_count += task.parts[part_index].inside_count
        bucket += 1
    task.low += <uint64_t>bucket << task.digit.shift
    task.high = task.low + min(<uint64_t>(task.high - task.low), (<uint64_t>1 << task.digit.shift) - 1)
    task.filters_keys = True
    clip_range_to_keys(task)


cdef void collect_candidates(void* context, Index begin, Index end) noexcept nogil:
    """Write, in order, the indices of the keys in the range. Among ties at its end, take only the requested ones."""
    cdef const RowTask* task = <RowTask*>context
    cdef int64_t keys[BLOCK_SIZE + KEY_PADDING]
    cdef Index indices[BLOCK_SIZE]
    cdef Index part_index, start, i, count, key, tie_count, offset
    cdef Part part
    cdef bint is_tie
    for part_index in range(begin, end):
        part = task.parts[part_index]
        start, offset, tie_count = part.begin, part.first_candidate, 0
        while start < part.end and offset < part.end_candidate:
            count = kernel_table.filter_key_range[task.has_wide_keys](keys, indices,
                                                                      load_keys(task, keys, start, part.end), task.low,
                                                                      task.high - (tie_count >= part.end_tie))
            for i in range(count):
                key = keys[i] if task.has_wide_keys else (<int32_t*>keys)[i]
                is_tie = key == task.high
                if offset < part.end_candidate and (not is_tie or part.first_tie <= tie_count < part.end_tie):
                    task.candidates[offset] = start + indices[i]
                    offset += 1
                tie_count += is_tie
            start += BLOCK_SIZE
        memset(task.candidates + offset, 0, (part.end_candidate - offset) * sizeof(Index))


cdef void gather_elements(char* out, char* data, int dtype_id, Index* indices, Index count) noexcept:
    cdef Tile tiles[3]
    tiles[0] = make_tile(out, dtype_id, itemsizes[dtype_id], 0)
    tiles[1] = make_tile(data, dtype_id, 0, 0)
    tiles[2] = make_tile(<char*>indices, INT64, sizeof(Index), 0)
    kernel_table.gather[dtype_id](tiles, count, 1)


cdef int sort_candidates(RowTask* task, Index candidate_count, Index skipped_count) except -1:
    """Write the results. `skipped_count` elements rank before all the candidates."""
    cdef SortProblem params = task.params
    params.row_length = max(candidate_count, params.rank_count)
    params.first_rank = min(max(params.first_rank - skipped_count, 0), params.row_length - params.rank_count)
    cdef Index index_bytes = params.row_length * sizeof(Index)
    cdef Index nbytes = index_bytes + params.row_length * itemsizes[params.dtype_id]
    cdef char* scratch = allocate_block(nbytes)
    task.candidates, params.data = <Index*>scratch, scratch + index_bytes
    task.parts[PART_COUNT - 1].end_candidate = params.row_length
    try:
        parallel_for(collect_candidates, task, PART_COUNT, 6 * task.params.row_length // PART_COUNT)
        gather_elements(params.data, task.params.data, params.dtype_id, task.candidates, params.row_length)
        run_sort(&params)
        gather_elements(<char*>params.indices, scratch, INT64, params.indices, params.rank_count)
    finally:
        free_block(scratch, nbytes)
    return 0


cdef int select_ranks(RowTask* task) except -1:
    cdef Index first_rank = task.params.first_rank, end_rank = first_rank + task.params.rank_count
    cdef Index min_key = task.low, below_count = 0, inside_count = task.params.row_length
    cdef Index max_inside_count = task.params.row_length * itemsizes[task.params.dtype_id] // ROW_BYTES_PER_CANDIDATE
    while inside_count > max_inside_count and task.low < task.high:
        narrow_key_range(task, end_rank - 1, &below_count, &inside_count)
    cdef bint has_only_ties = task.low == task.high, takes_lower_keys = first_rank < below_count
    cdef Index part_index, candidate_count = 0, rank = below_count
    cdef Part* part
    for part_index in range(PART_COUNT):
        part = &task.parts[part_index]
        part.first_tie, part.end_tie = 0, part.inside_count
        if has_only_ties:  # their ranks follow their indices
            part.first_tie = min(max(first_rank - rank, 0), part.inside_count)
            part.end_tie = min(max(end_rank - rank, 0), part.inside_count)
            rank += part.inside_count
        part.first_candidate = candidate_count
        candidate_count += part.end_tie - part.first_tie + (part.below_count if takes_lower_keys else 0)
        part.end_candidate = candidate_count
    if takes_lower_keys:
        task.low = min_key
    return sort_candidates(task, candidate_count,
                           0 if takes_lower_keys else first_rank if has_only_ties else below_count)


cdef void scatter_bytes_by_rank(void* context, Index begin, Index end) noexcept nogil:
    """Each bucket holds one key, and its entry in `counts` is the output offset of its next element."""
    cdef const RowTask* task = <RowTask*>context
    cdef SortProblem params = task.params
    cdef RadixDigit digit = task.digit
    cdef int32_t keys[BLOCK_SIZE]
    cdef Index part_index, start, count, i, bucket, offset
    cdef Index* offsets
    for part_index in range(begin, end):
        start, offsets = task.parts[part_index].begin, task.counts + part_index * MAX_BUCKETS
        while count := load_keys(task, keys, start, task.parts[part_index].end):
            for i in range(count):
                bucket = compute_bucket(keys[i], digit)
                offset = offsets[bucket]
                offsets[bucket] = offset + 1
                if <size_t>offset < <size_t>params.rank_count:
                    params.values[offset], params.indices[offset] = params.data[start + i], start + i
            start += count


cdef void run_counting_sort(RowTask* task) noexcept:
    cdef Index bucket, part_index, offset = -task.params.first_rank
    cdef Index* count
    count_buckets(task)
    for bucket in range(task.digit.bucket_count):
        for part_index in range(PART_COUNT):
            count = &task.counts[part_index * MAX_BUCKETS + bucket]
            offset, count[0] = offset + count[0], offset
    parallel_for(scatter_bytes_by_rank, task, PART_COUNT, 20 * task.params.row_length // PART_COUNT)


cdef inline bint has_few_ranks(const SortProblem* params) noexcept:
    return params.rank_count <= params.row_length // 4


cdef bint can_stream_sort(const SortProblem* params) except -1:
    """Return whether `run_streaming_sort` applies, and needs less scratch memory than `run_sort`."""
    if params.row_length < LONG_ROW_LENGTH or params.first_rank + params.rank_count <= MAX_SMALL_TOPK:
        return False
    if not (has_few_ranks(params) or itemsizes[params.dtype_id] == 1):
        return False
    return params.row_length >= MIN_STREAMED_LENGTH or params.row_count < 4 * get_num_threads()


cdef int run_streaming_sort(const SortProblem* params) except -1:
    cdef RowTask task
    cdef Index row, itemsize = itemsizes[params.dtype_id], nbytes = PART_COUNT * MAX_BUCKETS * sizeof(Index)
    task.params, task.has_wide_keys, task.counts = params[0], itemsize == 8, <Index*>allocate_block(nbytes)
    task.params.row_count = 1
    try:
        for row in range(params.row_count):
            task.params.data = params.data + row * params.row_length * itemsize
            task.params.values = params.values + row * params.rank_count * itemsize
            task.params.indices = params.indices + row * params.rank_count
            init_row_task(&task)
            if has_few_ranks(params):
                select_ranks(&task)
            else:
                run_counting_sort(&task)
    finally:
        free_block(<char*>task.counts, nbytes)
    return 0


cdef int launch_sort(Backend backend, OperandInfo* operands, void* parameters) except -1:
    cdef SortParams* params = <SortParams*>parameters
    cdef SortProblem problem = SortProblem(
        operands[0].data, <Index*>operands[1].data, operands[2].data, operands[2].dtype_id, params.row_count,
        params.row_length, params.first_rank, params.rank_count, params.descending,
    )
    check_arithmetic_dtype(problem.dtype_id)
    return run_streaming_sort(&problem) if can_stream_sort(&problem) else run_sort(&problem)


register_kernel("sort.sort", DEVICE_CPU, launch_sort)
