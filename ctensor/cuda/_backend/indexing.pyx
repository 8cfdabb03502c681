"""Launch the kernels that check indices, gather, scatter and count."""

from ctensor._backend cimport Backend, OperandInfo, TensorIterator, register_kernel
from ctensor._dtype cimport (
    BOOL, FLOAT32, FLOAT64, INT32, INT64, UINT16, UINT32, UINT8, DType, check_arithmetic_dtype, get_dtype, itemsizes,
)
from ctensor._kernels.indexing cimport (
    BincountParams, ConditionParams, GatherParams, HistcParams, IndexFormat, IndexOffsetsParams, NonzeroParams,
    ScatterParams, get_invalid_offset,
)
from ctensor._shape cimport Index, ceil_div
from ctensor._thread_state cimport DEVICE_CUDA
from ctensor.cuda._backend.backend cimport get_context
from ctensor.cuda._backend.pointwise cimport get_bitwise_dtype_id
from ctensor.cuda._backend.reduce cimport run_reduction
from ctensor.cuda._backend.sort cimport run_sort
from ctensor.cuda._driver.allocator cimport DeviceBlock, allocate_device_block
from ctensor.cuda._driver.deferred_errors cimport ErrorReporter, make_error_reporter
from ctensor.cuda._driver.driver cimport Context
from ctensor.cuda._jit.iterator cimport StridedIterator, fill_iterator
from ctensor.cuda._jit.launcher cimport (
    BLOCK_THREADS, WARP_SIZE, DeviceKernel, LaunchConfig, make_launch_config, make_loop_config,
)

from ctensor._runtime.determinism import are_deterministic_algorithms_enabled
from ctensor._spec.reductions import REDUCTION_IDS, SCAN_REDUCTIONS
from ctensor.cuda._jit.codegen import KernelTemplate

cdef extern from "index_offsets.cu":
    cdef struct IndexOffsetsArgs:
        Index* offsets
        const Index* indices
        Index count, size, stride, wrap_offset, invalid_offset
        ErrorReporter errors

    cdef struct ConditionArgs:
        const char* condition
        Index count
        ErrorReporter errors

cdef extern from "indexed_operand.cuh":
    const int BATCH_SIZE

    cdef struct IndexOperand:
        Index size, stride, wrap_offset
        int dim
        bint is_int32

    cdef cppclass IndexingArgs:
        IndexOperand* index_operands
        Index min_valid_offset
        int slot_count
        ErrorReporter errors
        StridedIterator iterator

cdef extern from "accumulator.cuh":
    const int ADD, MULTIPLY, ACCUMULATOR_BLOCKS, ACCUMULATOR_THREADS
    int get_slot_count(int word_bytes)

cdef extern from "ordered_scatter.cu":
    Index choose_tile_length(Index count)

    cdef cppclass UpdateKeysArgs:
        Index* keys
        Index* source_offsets
        Index invalid_key
        IndexingArgs indexing

    cdef cppclass OrderedScatterArgs:
        const Index* sorted_keys
        const Index* order
        const Index* source_offsets
        void* tile_results
        Index update_count, tile_length, invalid_key
        StridedIterator iterator

cdef extern from "histogram.cu":
    const int MAX_SHARED_BINS, HISTOGRAM_ITEMS

    cdef struct HistogramArgs:
        unsigned long long* bins
        const void* input
        Index count, bin_count, lowest
        double scale, low, high

OFFSETS_TEMPLATE = KernelTemplate("index_offsets.cu")
INDEXING_TEMPLATE = KernelTemplate("indexing.cu", "Element", "WIDTH INDEX_COUNT RANK")
SCATTER_REDUCE_TEMPLATE = KernelTemplate("scatter_reduce.cu", "Element Source", "OPERATION WIDTH INDEX_COUNT RANK")
ORDERED_SCATTER_TEMPLATE = KernelTemplate("ordered_scatter.cu", "Element Source", "OPERATION INDEX_COUNT RANK")
HISTOGRAM_TEMPLATE = KernelTemplate("histogram.cu", "Element T", "HAS_SHARED_BINS")
cdef DeviceKernel COMPUTE_OFFSETS = DeviceKernel(OFFSETS_TEMPLATE, "compute_index_offsets")
cdef DeviceKernel CHECK_CONDITION = DeviceKernel(OFFSETS_TEMPLATE, "check_condition")
cdef DeviceKernel GATHER = DeviceKernel(INDEXING_TEMPLATE, "gather")
cdef DeviceKernel SCATTER = DeviceKernel(INDEXING_TEMPLATE, "scatter")
cdef DeviceKernel SCATTER_REDUCE = DeviceKernel(SCATTER_REDUCE_TEMPLATE, "scatter_reduce")
cdef DeviceKernel COMPUTE_UPDATE_KEYS = DeviceKernel(ORDERED_SCATTER_TEMPLATE, "compute_update_keys")
cdef DeviceKernel ASSIGN_LAST_UPDATES = DeviceKernel(ORDERED_SCATTER_TEMPLATE, "assign_last_updates")
cdef DeviceKernel REDUCE_TILE_HEADS = DeviceKernel(ORDERED_SCATTER_TEMPLATE, "reduce_tile_heads")
cdef DeviceKernel REDUCE_RUNS = DeviceKernel(ORDERED_SCATTER_TEMPLATE, "reduce_runs")
cdef DeviceKernel BINCOUNT = DeviceKernel(HISTOGRAM_TEMPLATE, "bincount")
cdef DeviceKernel HISTC = DeviceKernel(HISTOGRAM_TEMPLATE, "histc")
cdef int SUM = REDUCTION_IDS["sum"]
cdef dict OPERATIONS = {REDUCTION_IDS[name]: operation for operation, name in enumerate(SCAN_REDUCTIONS)}

cdef enum:
    MIN_TABLE_UPDATES = 8 << 10  # fewer updates cannot collide for as long as an Accumulator's table takes


cdef int launch_compute_offsets(Backend backend, OperandInfo* operands, void* parameters) except -1:
    cdef IndexOffsetsParams* params = <IndexOffsetsParams*>parameters
    cdef Context context = get_context(backend)
    cdef IndexOffsetsArgs args = IndexOffsetsArgs(
        <Index*>operands[0].data, <Index*>operands[1].data, params.count, params.size, params.stride,
        params.size if params.wrap else 0, get_invalid_offset(),
        make_error_reporter(context, params.operator_name, params.dim),
    )
    return COMPUTE_OFFSETS.launch(context, NULL, make_loop_config(params.count), &args)


cdef int launch_check_condition(Backend backend, OperandInfo* operands, void* parameters) except -1:
    cdef ConditionParams* params = <ConditionParams*>parameters
    cdef Context context = get_context(backend)
    cdef ConditionArgs args = ConditionArgs(
        operands[0].data, params.count, make_error_reporter(context, params.operator_name, 0, params.message)
    )
    return CHECK_CONDITION.launch(context, NULL, make_loop_config(ceil_div(params.count, 8)), &args)


cdef int launch_count_nonzero(Backend backend, OperandInfo* operands, void* parameters) except -1:
    cdef TensorIterator iterator
    cdef int k
    iterator.ndim, iterator.operand_count, iterator.sizes[0] = 1, 2, (<NonzeroParams*>parameters).count
    for k in range(2):
        iterator.operands[k].data, iterator.operands[k].dtype_id = operands[k].data, BOOL if k else INT64
        iterator.operands[k].strides[0] = k
    return run_reduction(get_context(backend), SUM, INT64, &iterator, 1)


cdef bint has_constant_indices(const TensorIterator* iterator, int dim) noexcept:
    cdef int k
    for k in range(2, iterator.operand_count):
        if iterator.operands[k].strides[dim]:
            return False
    return True


cdef int find_word_bytes(const TensorIterator* iterator, const IndexFormat* formats) noexcept:
    """Return the size, up to 16 bytes, of the widest aligned words that operand 0 divides into, and operand 1 likewise.

    It is less than the size of an element only for complex elements with the alignment of their parts.
    """
    cdef int itemsize = itemsizes[iterator.operands[0].dtype_id], k, d
    cdef size_t address_bits = 16, element_bits = iterator.sizes[0] if has_constant_indices(iterator, 0) else 1
    cdef size_t operand_bits
    cdef const OperandInfo* operand
    for k in range(iterator.operand_count - 2):
        element_bits |= formats[k].stride or 1
    for k in range(2):
        operand = &iterator.operands[k]
        element_bits |= operand.strides[0] != itemsizes[operand.dtype_id]
        operand_bits = 0 if operand.is_cpu else <size_t>operand.data
        for d in range(1, iterator.ndim):
            operand_bits |= operand.strides[d]
        address_bits |= operand_bits * max(itemsize // itemsizes[operand.dtype_id], 1)
    address_bits |= element_bits * itemsize
    return address_bits & (0 - address_bits)


cdef int fill_indexing_args(IndexingArgs* args, Context context, TensorIterator* iterator, const IndexFormat* formats,
                            int elements_per_word) except -1:
    """Merge the elements of `iterator` into words, and return the kernel's RANK."""
    cdef int itemsize = itemsizes[iterator.operands[0].dtype_id], k
    cdef const IndexFormat* format
    if elements_per_word > 1:
        iterator.sizes[0] //= elements_per_word
        for k in range(2):
            iterator.operands[k].strides[0] *= elements_per_word
    args.min_valid_offset, args.slot_count = get_invalid_offset() // 2, 0
    if not formats[0].holds_indices:
        args.index_operands[0] = IndexOperand(-1, itemsize, 0, 0, False)
        return fill_iterator(&args.iterator, iterator)
    args.errors = make_error_reporter(context, formats[0].operator_name, 0)
    for k in range(iterator.operand_count - 2):
        format = &formats[k]
        args.index_operands[k] = IndexOperand(format.size, format.stride * itemsize, format.size if format.wrap else 0,
                                              format.dim, iterator.operands[2 + k].dtype_id == INT32)
    return fill_iterator(&args.iterator, iterator)


cdef int copy_words(DeviceKernel kernel, Context context, TensorIterator* iterator, const IndexFormat* formats,
                    int word_bytes) except -1:
    cdef IndexingArgs args
    cdef int dtype_id = iterator.operands[0].dtype_id, width = 1
    cdef int rank = fill_indexing_args(&args, context, iterator, formats, word_bytes // itemsizes[dtype_id])
    if word_bytes >= itemsizes[dtype_id]:
        dtype_id, width = UINT8 if word_bytes == 1 else UINT16 if word_bytes == 2 else UINT32, max(word_bytes // 4, 1)
    config = make_launch_config(ceil_div(args.iterator.numel, BLOCK_THREADS * BATCH_SIZE),
                                min(ceil_div(args.iterator.numel, WARP_SIZE) * WARP_SIZE, BLOCK_THREADS), 0)
    return kernel.launch(context, [dtype_id, width, iterator.operand_count - 2, rank], config, &args)


cdef int launch_gather_indices(Backend backend, OperandInfo* operands, void* parameters) except -1:
    cdef GatherParams* params = <GatherParams*>parameters
    return copy_words(GATHER, get_context(backend), params.iterator, params.formats,
                      find_word_bytes(params.iterator, params.formats))


cdef int launch_gather(Backend backend, OperandInfo* operands, void* parameters) except -1:
    cdef GatherParams params
    params.iterator, params.formats[0].holds_indices, params.formats[0].stride = <TensorIterator*>parameters, False, 0
    return launch_gather_indices(backend, operands, &params)


cdef inline LaunchConfig make_resident_config(Context context, Index item_count, int items_per_thread,
                                              Index shared_bytes) noexcept:
    """Return few enough blocks that each has many items for the table or the bins that it must clear and flush."""
    cdef Index block_count = min(ceil_div(item_count, ACCUMULATOR_THREADS * items_per_thread),
                                 ACCUMULATOR_BLOCKS * context.multiprocessor_count)
    return make_launch_config(block_count, ACCUMULATOR_THREADS, shared_bytes)


cdef int reduce_atomically(Context context, ScatterParams* params, int operation, int word_bytes) except -1:
    cdef IndexingArgs args
    cdef int dtype_id = params.iterator.operands[0].dtype_id, width = 1
    if dtype_id == FLOAT32 and operation == ADD and word_bytes == 16 and context.capability >= 90:
        width = 4  # older GPUs lack vector atomics, and are fastest when adjacent lanes update adjacent elements
    word_bytes = width * itemsizes[dtype_id]
    cdef int rank = fill_indexing_args(&args, context, params.iterator, params.formats, width)
    config = make_launch_config(ceil_div(args.iterator.numel, BLOCK_THREADS * BATCH_SIZE), BLOCK_THREADS, 0)
    if (operation == ADD or operation == MULTIPLY) and args.iterator.numel >= MIN_TABLE_UPDATES:
        args.slot_count = get_slot_count(word_bytes)
        config = make_resident_config(context, args.iterator.numel, BATCH_SIZE, args.slot_count * (8 + word_bytes))
    cdef int source_dtype_id = params.iterator.operands[1].dtype_id, index_count = params.iterator.operand_count - 2
    return SCATTER_REDUCE.launch(context, [dtype_id, source_dtype_id, operation, width, index_count, rank], config,
                                 &args)


cdef void extract_dims(TensorIterator* result, const ScatterParams* params, bint takes_slice_dims) noexcept:
    """Copy the dimensions within a slice, along which only the target's address moves, or else the others."""
    cdef const TensorIterator* iterator = params.iterator
    cdef bint is_slice_dim
    cdef int k, d
    result[0] = iterator[0]
    result.ndim, result.sizes[0] = 0, 1
    for d in range(iterator.ndim):
        is_slice_dim = iterator.operands[0].strides[d] != 0 and has_constant_indices(iterator, d)
        if (is_slice_dim and not params.may_overlap_itself) == takes_slice_dims:
            result.sizes[result.ndim] = iterator.sizes[d]
            for k in range(iterator.operand_count):
                result.operands[k].strides[result.ndim] = iterator.operands[k].strides[d]
            result.ndim += 1
    result.ndim = max(result.ndim, 1)


cdef int scatter_in_order(Context context, ScatterParams* params, int operation) except -1:
    """Sort the updates by their target, and apply them without atomics. An `operation` of -1 assigns."""
    cdef TensorIterator iterator
    cdef UpdateKeysArgs key_args
    cdef OrderedScatterArgs args
    cdef int dtype_id = params.iterator.operands[0].dtype_id, bitwise_dtype_id = get_bitwise_dtype_id(dtype_id)
    extract_dims(&iterator, params, False)
    cdef int rank = fill_indexing_args(&key_args.indexing, context, &iterator, params.formats, 1)
    cdef Index count = key_args.indexing.iterator.numel
    cdef DeviceBlock vectors = allocate_device_block(context, 4 * count * sizeof(Index))
    cdef Index* keys = <Index*>vectors.data
    key_args.keys, key_args.source_offsets, key_args.invalid_key = keys, keys + count, get_invalid_offset()
    COMPUTE_UPDATE_KEYS.launch(context, [bitwise_dtype_id, bitwise_dtype_id, ADD, iterator.operand_count - 2, rank],
                               make_loop_config(count), &key_args)
    run_sort(context, <char*>(keys + 2 * count), keys + 3 * count, <char*>keys, INT64, 1, count, False)

    extract_dims(&iterator, params, True)
    rank = fill_iterator(&args.iterator, &iterator)
    args.source_offsets, args.sorted_keys, args.order = keys + count, keys + 2 * count, keys + 3 * count
    args.update_count, args.tile_length, args.invalid_key = count, choose_tile_length(count), get_invalid_offset()
    config = make_loop_config(count * args.iterator.numel)
    if operation < 0:
        return ASSIGN_LAST_UPDATES.launch(context, [bitwise_dtype_id, bitwise_dtype_id, ADD, 1, rank], config, &args)
    cdef Index tile_result_count = ceil_div(count, args.tile_length) * args.iterator.numel
    cdef DeviceBlock tile_results = allocate_device_block(context, tile_result_count * max(itemsizes[dtype_id], 4))
    cdef int[5] values = [dtype_id, iterator.operands[1].dtype_id, operation, 1, rank]
    args.tile_results = tile_results.data
    if count > args.tile_length:
        REDUCE_TILE_HEADS.launch(context, values, make_loop_config(tile_result_count), &args)
    return REDUCE_RUNS.launch(context, values, config, &args)


cdef bint has_uniform_source(const TensorIterator* iterator) noexcept:
    cdef int d
    for d in range(iterator.ndim):
        if iterator.operands[1].strides[d]:
            return False
    return True


cdef int launch_scatter(Backend backend, OperandInfo* operands, void* parameters) except -1:
    cdef ScatterParams* params = <ScatterParams*>parameters
    cdef Context context = get_context(backend)
    cdef DType dtype = get_dtype(operands[0].dtype_id)
    cdef int word_bytes = find_word_bytes(params.iterator, params.formats)
    if params.reduction_id < 0:
        # Two stores of one complex element could mix the parts of two values.
        if not has_uniform_source(params.iterator) and (
            word_bytes < dtype.itemsize or are_deterministic_algorithms_enabled()
        ):
            return scatter_in_order(context, params, -1)
        return copy_words(SCATTER, context, params.iterator, params.formats, word_bytes)
    check_arithmetic_dtype(dtype.id)
    cdef int operation = OPERATIONS[params.reduction_id]
    cdef bint has_atomics = dtype.compute_id == dtype.id and (operation == ADD or not dtype.is_complex)
    if not has_atomics or (dtype.kind in "fc" and are_deterministic_algorithms_enabled()):
        return scatter_in_order(context, params, operation)
    return reduce_atomically(context, params, operation, word_bytes)


cdef int count_in_bins(DeviceKernel kernel, Context context, HistogramArgs* args, int dtype_id,
                       int compute_dtype_id) except -1:
    cdef bint has_shared_bins = args.bin_count <= MAX_SHARED_BINS
    cdef Index shared_bytes = 4 * args.bin_count if has_shared_bins else get_slot_count(8) * 16
    return kernel.launch(context, [dtype_id, compute_dtype_id, has_shared_bins],
                         make_resident_config(context, args.count, HISTOGRAM_ITEMS, shared_bytes), args)


cdef int launch_bincount(Backend backend, OperandInfo* operands, void* parameters) except -1:
    cdef BincountParams* params = <BincountParams*>parameters
    cdef HistogramArgs args = HistogramArgs(
        <unsigned long long*>operands[0].data, operands[1].data, params.count, params.bin_count, params.lowest, 0, 0, 0
    )
    return count_in_bins(BINCOUNT, get_context(backend), &args, operands[1].dtype_id, FLOAT32)


cdef int launch_histc(Backend backend, OperandInfo* operands, void* parameters) except -1:
    cdef HistcParams* params = <HistcParams*>parameters
    cdef HistogramArgs args = HistogramArgs(
        <unsigned long long*>operands[0].data, operands[1].data, params.count, params.bin_count, 0, params.scale,
        params.low, params.high,
    )
    return count_in_bins(HISTC, get_context(backend), &args, operands[1].dtype_id,
                         FLOAT64 if params.uses_float64 else FLOAT32)


register_kernel("indexing.compute_offsets", DEVICE_CUDA, launch_compute_offsets)
register_kernel("indexing.check_condition", DEVICE_CUDA, launch_check_condition)
register_kernel("indexing.count_nonzero", DEVICE_CUDA, launch_count_nonzero)
register_kernel("indexing.gather", DEVICE_CUDA, launch_gather)
register_kernel("indexing.gather_indices", DEVICE_CUDA, launch_gather_indices)
register_kernel("indexing.scatter", DEVICE_CUDA, launch_scatter)
register_kernel("indexing.bincount", DEVICE_CUDA, launch_bincount)
register_kernel("indexing.histc", DEVICE_CUDA, launch_histc)
