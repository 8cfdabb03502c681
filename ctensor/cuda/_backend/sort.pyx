"""Launch sorting, selection by rank, and binary search.

A block sorts short rows in one launch, and a radix sort takes long ones. A few ranks are found by radix selection.
"""

from ctensor._backend cimport Backend, OperandInfo, register_kernel
from ctensor._dtype cimport UINT16, UINT32, UINT64, check_arithmetic_dtype, get_dtype, itemsizes
from ctensor._kernels.selection cimport SelectionParams
from ctensor._kernels.sort cimport SearchParams, SortParams
from ctensor._shape cimport ceil_div, round_up
from ctensor._thread_state cimport DEVICE_CUDA
from ctensor.cuda._backend.backend cimport get_context
from ctensor.cuda._backend.pointwise cimport get_bitwise_dtype_id
from ctensor.cuda._backend.thread_groups cimport get_group_size
from ctensor.cuda._driver.allocator cimport DeviceBlock, allocate_device_block
from ctensor.cuda._jit.launcher cimport WARP_SIZE, DeviceKernel, make_launch_config, make_loop_config

from ctensor.cuda._jit.codegen import KernelTemplate

cdef extern from "sort_keys.cuh":
    cdef enum RankMode:
        GIVEN_RANKS, MEDIAN_RANK, NAN_MEDIAN_RANK

    cdef struct RankRequest:
        const Index* list
        Index first, count
        int mode

cdef extern from "block_sort.cu":
    const int NETWORK_ITEMS, MAX_NETWORK_THREADS

    cdef struct BlockSortArgs:
        void* values
        Index* indices
        const void* input
        const Index* source_indices
        Index row_count
        int length, length_bits
        RankRequest ranks
        bint descending

cdef extern from "radix_sort.cu":
    const int DIGIT_COUNT, MAX_UNSCANNED_TILES
    int get_tile_length(int itemsize)

    cdef struct RadixSortArgs:
        void* values
        void* scratch_values
        Index* indices
        unsigned* scratch_columns
        const void* input
        const Index* source_indices
        unsigned* counts
        unsigned* totals
        unsigned long long* key_bounds
        Index length
        unsigned tile_count
        int pass_index "pass"
        bint descending

cdef extern from "radix_select.cu":
    const int SELECT_BITS, HISTOGRAM_LENGTH, SELECT_ITEMS

    cdef struct Candidates:
        pass

    cdef struct RadixSelectArgs:
        void* values
        Index* indices
        const void* input
        Index length
        RankRequest ranks
        bint descending
        unsigned* histograms
        Candidates* candidates
        unsigned long long* part_counts
        Index part_length
        unsigned part_count
        int pass_index "pass"

cdef extern from "searchsorted.cu":
    cdef struct SearchArgs:
        Index* out
        const void* sorted_rows
        const void* values
        Index value_count, length, values_per_row
        bint include_equal

BLOCK_SORT_TEMPLATE = KernelTemplate("block_sort.cu", "Element Key")
RADIX_SORT_TEMPLATE = KernelTemplate("radix_sort.cu", "Element Key")
RADIX_SELECT_TEMPLATE = KernelTemplate("radix_select.cu", "Element Key")
SEARCH_TEMPLATE = KernelTemplate("searchsorted.cu", "Element T")
cdef DeviceKernel SORT_SHORT_ROWS = DeviceKernel(BLOCK_SORT_TEMPLATE, "sort_short_rows")
cdef DeviceKernel COUNT_DIGITS = DeviceKernel(RADIX_SORT_TEMPLATE, "count_digits")
cdef DeviceKernel SCAN_COUNTS = DeviceKernel(RADIX_SORT_TEMPLATE, "scan_counts")
cdef DeviceKernel MOVE_TILES = DeviceKernel(RADIX_SORT_TEMPLATE, "move_tiles")
cdef DeviceKernel SELECT_IN_BLOCK = DeviceKernel(RADIX_SELECT_TEMPLATE, "select_in_block")
cdef DeviceKernel COUNT_IN_PARTS = DeviceKernel(RADIX_SELECT_TEMPLATE, "count_in_parts")
cdef DeviceKernel WRITE_IN_PARTS = DeviceKernel(RADIX_SELECT_TEMPLATE, "write_in_parts")
cdef DeviceKernel SEARCHSORTED = DeviceKernel(SEARCH_TEMPLATE, "searchsorted")

cdef enum:
    MIN_SELECTED_LENGTH = 1025  # a shorter row is sorted whole
    MAX_UNDIVIDED_LENGTH = 1 << 16  # up to this length, one block selects faster than the launches of a divided row
    PART_THREADS = 512

cdef struct SortProblem:
    char* values
    Index* indices  # may be NULL if whole rows are sorted
    const char* input
    const Index* source_indices  # what to return in place of each element's column, or NULL
    Index row_count, length
    RankRequest ranks
    bint descending
    int dtype_ids[2]  # the templates' Element and Key


cdef int init_problem(SortProblem* problem, char* values, Index* indices, const char* data, int dtype_id,
                      Index row_count, Index length, bint descending) except -1:
    """Describe a sort of whole rows."""
    check_arithmetic_dtype(dtype_id)
    if length >> 32:
        raise RuntimeError(f"on CUDA, the sorted dimension must have fewer than 2**32 elements, but got {length}")
    problem.values, problem.indices, problem.input = values, indices, data
    problem.source_indices = NULL
    problem.row_count, problem.length, problem.descending = row_count, length, descending
    problem.ranks = RankRequest(NULL, 0, length, GIVEN_RANKS)
    problem.dtype_ids[:] = [dtype_id, get_bitwise_dtype_id(dtype_id)]
    return 0


cdef inline bint fits_in_block(Index length) noexcept:
    return length <= NETWORK_ITEMS * MAX_NETWORK_THREADS


cdef inline int round_to_warps(Index thread_count, int max_thread_count) noexcept:
    return min(round_up(thread_count, WARP_SIZE), max_thread_count)


cdef int sort_short_rows(Context context, const SortProblem* problem) except -1:
    cdef int length_bits = 0
    while 1 << length_bits < problem.length:
        length_bits += 1
    cdef Index slot_count = problem.row_count << length_bits
    cdef int thread_count = round_to_warps(ceil_div(slot_count, NETWORK_ITEMS),
                                           max((1 << length_bits) // NETWORK_ITEMS, 128))
    cdef BlockSortArgs args = BlockSortArgs(
        problem.values, problem.indices, problem.input, problem.source_indices, problem.row_count, problem.length,
        length_bits, problem.ranks, problem.descending,
    )
    config = make_launch_config(ceil_div(slot_count, thread_count * NETWORK_ITEMS), thread_count,
                                thread_count * (NETWORK_ITEMS + 1) * sizeof(unsigned))
    return SORT_SHORT_ROWS.launch(context, problem.dtype_ids, config, &args)


cdef int sort_rows(Context context, const SortProblem* problem) except -1:
    """Sort whole rows."""
    if fits_in_block(problem.length):
        return sort_short_rows(context, problem)
    cdef int itemsize = itemsizes[problem.dtype_ids[0]], pass_count = itemsizes[problem.dtype_ids[1]], pass_index
    cdef Index tile_count = ceil_div(problem.length, get_tile_length(itemsize))
    cdef Index total_count = problem.row_count * DIGIT_COUNT
    cdef Index scratch_count = problem.row_count * problem.length if pass_count > 1 else 0
    cdef DeviceBlock scratch_values = allocate_device_block(context, scratch_count * itemsize), scratch_columns
    cdef DeviceBlock counts = allocate_device_block(context, 16 + total_count * (tile_count + 1) * sizeof(unsigned))
    cdef unsigned* totals = <unsigned*>(counts.data + 16)
    cdef RadixSortArgs args = RadixSortArgs(
        problem.values, scratch_values.data, problem.indices, NULL, problem.input, problem.source_indices,
        totals + total_count, totals, NULL, problem.length, tile_count, 0, problem.descending,
    )
    if problem.indices != NULL:
        scratch_columns = allocate_device_block(context, scratch_count * sizeof(unsigned))
        args.scratch_columns = <unsigned*>scratch_columns.data
    if pass_count >= 4 and not get_dtype(problem.dtype_ids[0]).is_floating_point:
        args.key_bounds = <unsigned long long*>counts.data
        context.zero_memory(counts.data, 16)
    tile_config = make_launch_config(problem.row_count * tile_count, DIGIT_COUNT, 0)
    scan_config = make_launch_config(total_count, round_to_warps(ceil_div(tile_count, 4), DIGIT_COUNT), 0)
    for pass_index in range(pass_count):
        args.pass_index = pass_index
        COUNT_DIGITS.launch(context, problem.dtype_ids, tile_config, &args)
        if tile_count > MAX_UNSCANNED_TILES:
            SCAN_COUNTS.launch(context, problem.dtype_ids, scan_config, &args)
        MOVE_TILES.launch(context, problem.dtype_ids, tile_config, &args)
    return 0


cdef int select_ranks(Context context, const SortProblem* problem) except -1:
    """Write the requested elements. If those are the first few ranks, they are not yet sorted."""
    cdef Index length = problem.length
    cdef Index task_count = problem.row_count * (1 if problem.ranks.list == NULL else problem.ranks.count)
    cdef RadixSelectArgs args = RadixSelectArgs(
        problem.values, problem.indices, problem.input, length, problem.ranks, problem.descending, NULL, NULL, NULL,
        length, 1, 0,
    )
    cdef int pass_count = ceil_div(8 * itemsizes[problem.dtype_ids[1]], SELECT_BITS), pass_index
    if length <= MAX_UNDIVIDED_LENGTH or task_count >= context.multiprocessor_count:
        config = make_launch_config(task_count, max(get_group_size(ceil_div(length, 2 * SELECT_ITEMS), 1024), 128), 0)
        return SELECT_IN_BLOCK.launch(context, problem.dtype_ids, config, &args)

    cdef Index chunk_length = PART_THREADS * SELECT_ITEMS
    cdef Index max_part_count = 4 * context.multiprocessor_count // task_count
    args.part_length = ceil_div(length, max_part_count * chunk_length) * chunk_length
    args.part_count = ceil_div(length, args.part_length)
    cdef Index block_count = task_count * args.part_count, state_count = task_count * (pass_count + 1)
    cdef Index histogram_bytes = round_up(task_count * pass_count * HISTOGRAM_LENGTH * sizeof(unsigned), 8)
    cdef DeviceBlock scratch = allocate_device_block(
        context, state_count * sizeof(Candidates) + block_count * sizeof(unsigned long long) + histogram_bytes)
    args.candidates = <Candidates*>scratch.data
    args.part_counts = <unsigned long long*>(args.candidates + state_count)
    args.histograms = <unsigned*>(args.part_counts + block_count)
    context.zero_memory(<char*>args.histograms, histogram_bytes)
    config = make_launch_config(block_count, PART_THREADS, 0)
    for pass_index in range(pass_count + 1):
        args.pass_index = pass_index
        COUNT_IN_PARTS.launch(context, problem.dtype_ids, config, &args)
    return WRITE_IN_PARTS.launch(context, problem.dtype_ids, config, &args)


cdef int write_ranks(Context context, const SortProblem* problem) except -1:
    """Write the requested ranks in order. Without a list, those are one rank or the first few."""
    cdef Index length = problem.length, rank_count = problem.ranks.count
    if length < MIN_SELECTED_LENGTH or (fits_in_block(length) and 2 * rank_count > length):
        return sort_short_rows(context, problem)
    if rank_count == 1 or problem.ranks.list != NULL:
        return select_ranks(context, problem)
    if rank_count == length:
        return sort_rows(context, problem)
    cdef Index count = problem.row_count * rank_count
    cdef DeviceBlock values = allocate_device_block(context, count * itemsizes[problem.dtype_ids[0]])
    cdef DeviceBlock indices = allocate_device_block(context, count * sizeof(Index))
    cdef SortProblem selection = problem[0], ordering = problem[0]
    selection.indices, selection.values = <Index*>indices.data, values.data
    select_ranks(context, &selection)
    ordering.input, ordering.source_indices, ordering.length = selection.values, selection.indices, rank_count
    return sort_rows(context, &ordering)


cdef int run_sort(Context context, char* values, Index* indices, char* data, int dtype_id, Index row_count,
                  Index length, bint descending) except -1:
    """Sort contiguous rows stably. `values` must not overlap `data`."""
    cdef SortProblem problem
    init_problem(&problem, values, indices, data, dtype_id, row_count, length, descending)
    return sort_rows(context, &problem) if row_count and length else 0


cdef int sort_bounded_indices(Context context, Index* sorted_indices, Index* order, Index* indices, Index count,
                              Index bound) except -1:
    """Sort `indices` stably, with keys no wider than `bound` needs. Those outside [0, bound) do not split a run."""
    cdef SortProblem problem
    init_problem(&problem, <char*>sorted_indices, order, <char*>indices, UINT64, 1, count, False)
    problem.dtype_ids[1] = UINT16 if bound >> 16 == 0 else UINT32 if bound >> 32 == 0 else UINT64
    return sort_rows(context, &problem)


cdef int launch_sort(Backend backend, OperandInfo* operands, void* parameters) except -1:
    cdef SortParams* params = <SortParams*>parameters
    cdef SortProblem problem
    init_problem(&problem, operands[0].data, <Index*>operands[1].data, operands[2].data, operands[2].dtype_id,
                 params.row_count, params.row_length, params.descending)
    problem.ranks.first, problem.ranks.count = params.first_rank, params.rank_count
    return write_ranks(get_context(backend), &problem)


cdef int launch_selection(Backend backend, OperandInfo* operands, void* parameters) except -1:
    cdef SelectionParams* params = <SelectionParams*>parameters
    cdef SortProblem problem
    init_problem(&problem, operands[0].data, <Index*>operands[1].data, operands[2].data, operands[2].dtype_id,
                 params.row_count, params.row_length, False)
    problem.ranks.list, problem.ranks.count = <Index*>operands[3].data, params.rank_count
    if problem.ranks.list == NULL:
        problem.ranks.mode = NAN_MEDIAN_RANK if params.skips_nan else MEDIAN_RANK
    return write_ranks(get_context(backend), &problem)


cdef int launch_searchsorted(Backend backend, OperandInfo* operands, void* parameters) except -1:
    cdef SearchParams* params = <SearchParams*>parameters
    cdef SearchArgs args = SearchArgs(
        <Index*>operands[0].data, operands[1].data, operands[2].data, params.row_count * params.count, params.length,
        params.count, params.is_right,
    )
    return SEARCHSORTED.launch(get_context(backend), [operands[1].dtype_id, operands[1].dtype_id],
                               make_loop_config(args.value_count), &args)


register_kernel("sort.sort", DEVICE_CUDA, launch_sort)
register_kernel("sort.select", DEVICE_CUDA, launch_selection)
register_kernel("sort.searchsorted", DEVICE_CUDA, launch_searchsorted)
