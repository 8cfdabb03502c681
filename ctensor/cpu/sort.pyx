"""Stable sorting and selection, and binary search.

Values are converted to integer keys. A radix pass scatters them into buckets by their highest differing bits, and
short ranges are finished by rank sort. Buckets outside the requested ranks are skipped, which makes selection linear.
The sort produces only indices, and the values are then gathered.
"""

from libc.stdint cimport int32_t, int64_t, uint64_t
from libc.string cimport memcpy, memmove, memset

from ctensor._backend cimport Backend, OperandInfo, register_kernel
from ctensor._dtype cimport INT64, check_arithmetic_dtype, itemsizes
from ctensor._kernels.sort cimport SearchParams
from ctensor._shape cimport Index, ceil_div
from ctensor._thread_state cimport DEVICE_CPU
from ctensor.cpu.allocator cimport allocate_block, free_block
from ctensor.cpu.kernel_table cimport KEY_PADDING, MAX_RANK_SORT_LENGTH, SELECT_ROW_COUNT, Tile, kernel_table
from ctensor.cpu.thread_pool cimport parallel_for
from ctensor.cpu.tiling cimport get_thread_local, make_tile

from ctensor.cpu.thread_pool import get_num_threads

cdef extern from * nogil:
    int count_leading_zeros "__builtin_clzl"(size_t value)

cdef enum:
    MAX_MERGED_BUCKET_KEYS = 32  # adjacent small buckets are rank-sorted together, up to this many keys
    TOPK_BLOCK_SIZE = 32 << 10  # keys that are filtered for top-k candidates at a time
    MAX_RADIX_LEVELS = 64 // MAX_RADIX_BITS + 1  # the number of full-width digits in a key
    MIN_SELECTION_RATIO = 8  # the ratio of keys to requested ranks that makes skipping a key predictable
    MAX_SELECTION_STEPS = 256  # the limit of row length times end rank for `select_ranks`

ctypedef fused Key:
    int32_t
    int64_t

cdef struct KeyBuffer:
    # Keys and their indices. A radix pass moves them from one buffer to the other.
    char* keys
    Index* indices

cdef struct RowBuffers:
    KeyBuffer buffers[2]  # the sorted indices end in buffer 0
    Index first_rank, end_rank  # the requested ranks
    Index readable_end  # another thread may be writing the keys from this offset on
    int key_size


cdef RadixDigit choose_radix_digit(Index low, Index high, Index count) noexcept nogil:
    cdef int bits = min(60 - count_leading_zeros(count), MAX_RADIX_BITS)
    cdef uint64_t key_range = <uint64_t>high - <uint64_t>low
    cdef int shift = max(64 - count_leading_zeros(key_range | 1) - bits, 0)
    return RadixDigit(low, shift, (key_range >> shift) + 1)


cdef inline void compute_histogram(const Key* keys, Index begin, Index end, RadixDigit digit,
                                   Index* counts) noexcept nogil:
    cdef Index i
    memset(counts, 0, digit.bucket_count * sizeof(Index))
    for i in range(begin, end):
        counts[<uint64_t>(keys[i] - digit.low) >> digit.shift] += 1


cdef inline void scatter_to_buckets(const Key* keys, const Index* indices, KeyBuffer target, Index begin, Index end,
                                    RadixDigit digit, Index* offsets) noexcept nogil:
    """Advance each bucket's offset to its end, and skip the keys for which `digit` has no bucket.

    If `indices` is NULL, a key's index is its offset in `keys`.
    """
    cdef Index i, offset
    cdef uint64_t bucket
    for i in range(begin, end):
        bucket = <uint64_t>(keys[i] - digit.low) >> digit.shift
        if bucket < <uint64_t>digit.bucket_count:
            offset, offsets[bucket] = offsets[bucket], offsets[bucket] + 1
            (<Key*>target.keys)[offset], target.indices[offset] = keys[i], indices[i] if indices else i


cdef Index drop_unrequested_buckets(const RowBuffers* row, Index begin, Index end, RadixDigit* digit,
                                    const Index* offsets) noexcept nogil:
    """Narrow `digit` to the buckets with requested ranks, if those are few. Return the index of the first."""
    cdef Index first_bucket = 0
    if (min(row.end_rank, end) - max(row.first_rank, begin)) * MIN_SELECTION_RATIO <= end - begin:
        while offsets[digit.bucket_count - 1] >= row.end_rank:
            digit.bucket_count -= 1
        while first_bucket + 1 < digit.bucket_count and offsets[first_bucket + 1] <= row.first_rank:
            first_bucket += 1
    digit.low += first_bucket << digit.shift
    digit.bucket_count -= first_bucket
    return first_bucket


cdef void compute_key_histogram(const RowBuffers* row, int buffer_index, Index begin, Index end, RadixDigit digit,
                                Index* counts) noexcept nogil:
    if row.key_size == 4:
        compute_histogram(<int32_t*>row.buffers[buffer_index].keys, begin, end, digit, counts)
    else:
        compute_histogram(<int64_t*>row.buffers[buffer_index].keys, begin, end, digit, counts)


cdef void scatter_keys(const RowBuffers* row, int buffer_index, const Index* indices, Index begin, Index end,
                       RadixDigit digit, Index* offsets) noexcept nogil:
    if row.key_size == 4:
        scatter_to_buckets(<int32_t*>row.buffers[buffer_index].keys, indices, row.buffers[1 - buffer_index], begin, end,
                           digit, offsets)
    else:
        scatter_to_buckets(<int64_t*>row.buffers[buffer_index].keys, indices, row.buffers[1 - buffer_index], begin, end,
                           digit, offsets)


cdef struct BucketStack:
    # The bucket offsets of every level of the recursion. Together the levels consume at most 64 bits of the keys.
    Index offsets[MAX_BUCKETS * MAX_RADIX_LEVELS]


cdef void sort_buckets(const RowBuffers* row, int buffer_index, Index begin, Index* ends,
                       Index bucket_count) noexcept nogil:
    cdef Index bucket
    for bucket in range(bucket_count):
        if bucket + 1 == bucket_count or ends[bucket + 1] - begin > MAX_MERGED_BUCKET_KEYS:
            sort_range(row, buffer_index, begin, ends[bucket], ends + bucket_count)
            begin = ends[bucket]


cdef void sort_range(const RowBuffers* row, int buffer_index, Index begin, Index end,
                     Index* offsets=NULL) noexcept nogil:
    """Sort the keys in [begin, end). In a recursive call, `offsets` is the unused part of the BucketStack."""
    cdef Index low, high, bucket, offset = begin, count = end - begin
    cdef char* keys = row.buffers[buffer_index].keys + begin * row.key_size
    cdef Index* indices = row.buffers[buffer_index].indices
    cdef int has_wide_keys = row.key_size == 8
    cdef int64_t padded_keys[MAX_RANK_SORT_LENGTH + KEY_PADDING]
    if count == 0 or end <= row.first_rank or begin >= row.end_rank:
        return
    if count <= MAX_RANK_SORT_LENGTH >> has_wide_keys:
        if end + KEY_PADDING > row.readable_end:
            keys = <char*>memcpy(padded_keys, keys, count * row.key_size)
        kernel_table.rank_sort[has_wide_keys](row.buffers[0].indices + begin, keys, indices + begin, count)
        return
    kernel_table.find_key_bounds[has_wide_keys](keys, count, &low, &high)
    if low == high:
        memmove(row.buffers[0].indices + begin, indices + begin, count * sizeof(Index))
        return
    cdef RadixDigit digit = choose_radix_digit(low, high, count)
    if offsets == NULL:
        offsets = get_thread_local[BucketStack]().offsets
    compute_key_histogram(row, buffer_index, begin, end, digit, offsets)
    for bucket in range(digit.bucket_count):
        offset, offsets[bucket] = offset + offsets[bucket], offset
    offsets += drop_unrequested_buckets(row, begin, end, &digit, offsets)
    offset = offsets[0]
    scatter_keys(row, buffer_index, indices, begin, end, digit, offsets)
    sort_buckets(row, 1 - buffer_index, offset, offsets, digit.bucket_count)


cdef struct SortTask:
    SortProblem* params
    char* scratch
    Index scratch_bytes_per_item, rows_per_item
    # For one long row:
    RowBuffers row
    Index row_index, part_length
    RadixDigit digit
    Index min_keys[PART_COUNT]
    Index max_keys[PART_COUNT]
    Index* offsets  # for each part and bucket
    Index first_bucket, first_offset  # of the buckets that `digit` keeps


cdef inline Index pad_key_count(Index length) noexcept nogil:
    return (length + KEY_PADDING + 7) & -8


cdef inline int get_key_size(const SortProblem* params) noexcept nogil:
    return max(itemsizes[params.dtype_id], 4)


cdef inline bint is_small_topk(const SortProblem* params) noexcept nogil:
    cdef Index end_rank = params.first_rank + params.rank_count
    return end_rank <= MAX_SMALL_TOPK and params.row_length >= (64 if end_rank <= 24 else 6 * end_rank)


cdef inline Index get_key_capacity(const SortProblem* params) noexcept nogil:
    return pad_key_count(min(params.row_length, 2 * TOPK_BLOCK_SIZE) if is_small_topk(params) else params.row_length)


cdef RowBuffers make_row_buffers(const SortProblem* params, char* scratch, Index row_index) noexcept nogil:
    """Partition `scratch` into buffers. If all ranks are requested, buffer 0 uses the output indices."""
    cdef RowBuffers row
    cdef Index capacity = get_key_capacity(params)
    row.first_rank, row.end_rank = params.first_rank, params.first_rank + params.rank_count
    row.key_size, row.readable_end = get_key_size(params), capacity
    row.buffers[0].keys, row.buffers[1].keys = scratch, scratch + capacity * row.key_size
    row.buffers[1].indices = <Index*>(scratch + 2 * capacity * row.key_size)
    row.buffers[0].indices = row.buffers[1].indices + capacity
    if params.rank_count == params.row_length:
        row.buffers[0].indices = params.indices + row_index * params.rank_count
    return row


cdef inline char* get_element_pointer(const SortProblem* params, Index row_index, Index column) noexcept nogil:
    return params.data + (row_index * params.row_length + column) * itemsizes[params.dtype_id]


cdef void gather_values(const SortProblem* params, Index row_index, Index row_count, Index begin,
                        Index end) noexcept nogil:
    cdef Tile tiles[3]
    cdef Index offset = row_index * params.rank_count + begin, itemsize = itemsizes[params.dtype_id]
    tiles[0] = make_tile(params.values + offset * itemsize, params.dtype_id, itemsize, params.rank_count * itemsize)
    tiles[1] = make_tile(get_element_pointer(params, row_index, 0), params.dtype_id, 0, params.row_length * itemsize)
    tiles[2] = make_tile(<char*>(params.indices + offset), INT64, sizeof(Index), params.rank_count * sizeof(Index))
    kernel_table.gather[params.dtype_id](tiles, end - begin, row_count)


cdef void write_results(const SortProblem* params, const RowBuffers* row, Index row_index, Index begin,
                        Index end) noexcept nogil:
    if params.rank_count < params.row_length:
        memcpy(params.indices + row_index * params.rank_count + begin, row.buffers[0].indices + row.first_rank + begin,
               (end - begin) * sizeof(Index))
    gather_values(params, row_index, 1, begin, end)


cdef void select_first_ranks(const SortProblem* params, RowBuffers row, Index row_index) noexcept nogil:
    """Sort the first ranks of a row, block by block. The best keys so far precede each block, so ties stay in order."""
    cdef Index best_indices[MAX_SMALL_TOPK]
    cdef Index* indices = row.buffers[0].indices
    cdef char* keys = row.buffers[0].keys
    cdef Index i, size, start = 0, best_count = 0
    if params.row_length > TOPK_BLOCK_SIZE:  # a later block may move any earlier rank up to `row.first_rank`
        row.first_rank = 0
    while start < params.row_length:
        size = params.row_length - start
        if best_count + size > 2 * TOPK_BLOCK_SIZE:  # so the last block is never too short to filter
            size = TOPK_BLOCK_SIZE
        for i in range(best_count):
            best_indices[i] = indices[i]
            kernel_table.compute_sort_keys[params.dtype_id](keys + i * row.key_size,
                                                            get_element_pointer(params, row_index, indices[i]), 1,
                                                            params.descending)
        kernel_table.compute_sort_keys[params.dtype_id](keys + best_count * row.key_size,
                                                        get_element_pointer(params, row_index, start), size,
                                                        params.descending)
        sort_range(
            &row, 0, 0,
            kernel_table.filter_topk_candidates[row.key_size == 8](keys, indices, best_count + size, row.end_rank))
        for i in range(best_count):
            indices[i] = best_indices[indices[i]] if indices[i] < best_count else start + indices[i] - best_count
        start, best_count = start + size, row.end_rank


cdef void sort_rows(void* context, Index begin, Index end) noexcept nogil:
    cdef const SortTask* task = <SortTask*>context
    cdef const SortProblem* params = task.params
    cdef Index item, row_index, i
    cdef RowBuffers row
    for item in range(begin, end):
        for row_index in range(item * task.rows_per_item, min((item + 1) * task.rows_per_item, params.row_count)):
            row = make_row_buffers(params, task.scratch + item * task.scratch_bytes_per_item, row_index)
            if is_small_topk(params):
                select_first_ranks(params, row, row_index)
            else:
                kernel_table.compute_sort_keys[params.dtype_id](row.buffers[0].keys,
                                                                get_element_pointer(params, row_index, 0),
                                                                params.row_length, params.descending)
                for i in range(params.row_length):
                    row.buffers[0].indices[i] = i
                sort_range(&row, 0, 0, params.row_length)
            write_results(params, &row, row_index, 0, params.rank_count)


cdef void select_rows(void* context, Index begin, Index end) noexcept nogil:
    cdef const SortProblem* params = <SortProblem*>context
    cdef int64_t keys[SELECT_ROW_COUNT * MAX_RANK_SORT_LENGTH]
    cdef Index group, row_index, row_count
    for group in range(begin, end):
        row_index = group * SELECT_ROW_COUNT
        row_count = min(params.row_count - row_index, SELECT_ROW_COUNT)
        kernel_table.compute_sort_keys[params.dtype_id](keys, get_element_pointer(params, row_index, 0),
                                                        row_count * params.row_length, params.descending)
        kernel_table.select_ranks[get_key_size(params) == 8](params.indices + row_index * params.rank_count, keys,
                                                             row_count, params.row_length, params.first_rank,
                                                             params.first_rank + params.rank_count)
        gather_values(params, row_index, row_count, 0, params.rank_count)


# The first radix pass over a long row is parallelized over parts, and later passes over buckets.

cdef inline Index get_part_end(const SortTask* task, Index part) noexcept nogil:
    return min((part + 1) * task.part_length, task.params.row_length)


cdef void compute_part_keys(void* context, Index begin, Index end) noexcept nogil:
    cdef SortTask* task = <SortTask*>context
    cdef Index part, start
    cdef char* keys
    for part in range(begin, end):
        start = part * task.part_length
        keys = task.row.buffers[0].keys + start * task.row.key_size
        kernel_table.compute_sort_keys[task.params.dtype_id](keys,
                                                             get_element_pointer(task.params, task.row_index, start),
                                                             get_part_end(task, part) - start, task.params.descending)
        kernel_table.find_key_bounds[task.row.key_size == 8](keys, get_part_end(task, part) - start,
                                                             &task.min_keys[part], &task.max_keys[part])


cdef void compute_part_histograms(void* context, Index begin, Index end) noexcept nogil:
    cdef const SortTask* task = <SortTask*>context
    cdef Index part
    for part in range(begin, end):
        compute_key_histogram(&task.row, 0, part * task.part_length, get_part_end(task, part), task.digit,
                              task.offsets + part * MAX_BUCKETS)


cdef void scatter_part_keys(void* context, Index begin, Index end) noexcept nogil:
    cdef const SortTask* task = <SortTask*>context
    cdef Index part
    for part in range(begin, end):
        scatter_keys(&task.row, 0, NULL, part * task.part_length, get_part_end(task, part), task.digit,
                     task.offsets + part * MAX_BUCKETS + task.first_bucket)


cdef void sort_bucket_range(void* context, Index begin, Index end) noexcept nogil:
    """Sort the buckets that start in the ranks [begin, end), which balances the work for any key distribution."""
    cdef const SortTask* task = <SortTask*>context
    cdef const Index* ends = task.offsets + (PART_COUNT - 1) * MAX_BUCKETS + task.first_bucket
    cdef RowBuffers row = task.row
    cdef Index bucket, start
    for bucket in range(task.digit.bucket_count):
        start = ends[bucket - 1] if bucket else task.first_offset
        if begin <= start < end:
            row.readable_end = ends[bucket]
            sort_range(&row, 1, start, ends[bucket])


cdef void write_result_range(void* context, Index begin, Index end) noexcept nogil:
    cdef const SortTask* task = <SortTask*>context
    write_results(task.params, &task.row, task.row_index, begin, end)


cdef void sort_long_row(SortTask* task) noexcept:
    cdef Index part, bucket, offset = 0
    cdef Index* count
    task.row = make_row_buffers(task.params, task.scratch, task.row_index)
    task.part_length = ceil_div(task.params.row_length, PART_COUNT)
    parallel_for(compute_part_keys, task, PART_COUNT, 3 * task.part_length)
    for part in range(PART_COUNT):
        task.min_keys[0] = min(task.min_keys[0], task.min_keys[part])
        task.max_keys[0] = max(task.max_keys[0], task.max_keys[part])
    task.digit = choose_radix_digit(task.min_keys[0], task.max_keys[0], task.params.row_length)
    parallel_for(compute_part_histograms, task, PART_COUNT, 8 * task.part_length)
    for bucket in range(task.digit.bucket_count):
        for part in range(PART_COUNT):
            count = &task.offsets[part * MAX_BUCKETS + bucket]
            offset, count[0] = offset + count[0], offset
    task.first_bucket = drop_unrequested_buckets(&task.row, 0, task.params.row_length, &task.digit, task.offsets)
    task.first_offset = task.offsets[task.first_bucket]
    parallel_for(scatter_part_keys, task, PART_COUNT, 20 * task.part_length)
    parallel_for(sort_bucket_range, task, task.params.row_length, 60)
    parallel_for(write_result_range, task, task.params.rank_count, 10)


cdef int run_sort(SortProblem* params) except -1:
    cdef Index end_rank = params.first_rank + params.rank_count, length = params.row_length
    if (length <= MAX_RANK_SORT_LENGTH and 0 < length * end_rank <= MAX_SELECTION_STEPS
            and params.row_count >= SELECT_ROW_COUNT // 2):
        parallel_for(select_rows, params, ceil_div(params.row_count, SELECT_ROW_COUNT),
                     SELECT_ROW_COUNT * length * (2 * end_rank + 10))
        return 0
    cdef SortTask task
    cdef Index row_index, thread_count = get_num_threads()
    cdef Index item_count = min(params.row_count,
                                4 * thread_count if params.row_length < LONG_ROW_LENGTH else thread_count)
    cdef bint is_long = (params.row_length >= LONG_ROW_LENGTH and params.row_count < 4 * thread_count
                         and not is_small_topk(params))
    cdef Index index_buffer_count = 1 if params.rank_count == params.row_length else 2
    cdef Index bytes_per_element = 2 * get_key_size(params) + sizeof(Index) * index_buffer_count
    task.params, task.scratch_bytes_per_item = params, get_key_capacity(params) * bytes_per_element
    task.rows_per_item = ceil_div(params.row_count, item_count)
    cdef Index nbytes = item_count * task.scratch_bytes_per_item
    if is_long:
        nbytes = task.scratch_bytes_per_item + PART_COUNT * MAX_BUCKETS * sizeof(Index)
    task.scratch = allocate_block(nbytes)
    if is_long:
        task.offsets = <Index*>(task.scratch + task.scratch_bytes_per_item)
        for row_index in range(params.row_count):
            task.row_index = row_index
            sort_long_row(&task)
    else:
        parallel_for(sort_rows, &task, item_count,
                     task.rows_per_item * (10 * params.row_length + 40 * params.rank_count))
    free_block(task.scratch, nbytes)
    return 0


cdef struct SearchTask:
    Index* out
    char* sorted
    char* values
    int dtype_id
    Index length, count
    bint right


cdef void search_values(void* context, Index begin, Index end) noexcept nogil:
    cdef const SearchTask* task = <SearchTask*>context
    cdef Index row, size, itemsize = itemsizes[task.dtype_id]
    while begin < end:
        row = begin // task.count
        size = min((row + 1) * task.count, end) - begin
        kernel_table.searchsorted[task.dtype_id](task.out + begin, task.sorted + row * task.length * itemsize,
                                                 task.length, task.values + begin * itemsize, size, task.right)
        begin += size


cdef int launch_searchsorted(Backend backend, OperandInfo* operands, void* parameters) except -1:
    cdef SearchParams* params = <SearchParams*>parameters
    cdef SearchTask task = SearchTask(<Index*>operands[0].data, operands[1].data, operands[2].data,
                                      operands[1].dtype_id, params.length, params.count, params.is_right)
    check_arithmetic_dtype(task.dtype_id)
    parallel_for(search_values, &task, params.row_count * params.count,
                 10 * (65 - count_leading_zeros(params.length | 1)))
    return 0


register_kernel("sort.searchsorted", DEVICE_CPU, launch_searchsorted)
