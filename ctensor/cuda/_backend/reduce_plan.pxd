"""Configure the kernels of reduce.cu, for one operator or for a fused program."""

from libc.stdint cimport uint64_t

from ctensor._dtype cimport itemsizes
from ctensor._shape cimport Index, ceil_div
from ctensor.cuda._backend.thread_groups cimport get_group_size
from ctensor.cuda._driver.allocator cimport DeviceBlock, allocate_device_block
from ctensor.cuda._driver.driver cimport Context
from ctensor.cuda._jit.iterator cimport AnyIterator, OperandTypes, StridedIterator, has_aligned_vectors
from ctensor.cuda._jit.launcher cimport BLOCK_THREADS, WARP_SIZE, DeviceKernel, make_launch_config

cdef extern from "reduce.cu":
    const int MAX_STATE_BYTES

    cdef cppclass ReducePlan:
        void* partial_states
        Index output_count, length, tile_count, split_count
        double divisor
        int split_length, reduced_ndim, group_size
        bint is_inner_reduction

    cdef cppclass ReduceArgs(ReducePlan):
        StridedIterator iterator

cdef struct ReduceVariant:
    # The values of the TEMPLATE of reduce.pyx.
    int output_dtype_id, input_dtype_id, compute_dtype_id, reduction_id, width, load_count, spans_outputs, rank

cdef struct VectorLoads:
    int width, count  # a thread has `count` vectors of `width` elements in flight
    int vector_bytes  # of the widest operand
    bint spans_outputs
    uint64_t mask  # a bit for each operand that is accessed in vectors

cdef enum:
    MIN_VECTORIZED_NUMEL = 4096  # a smaller input is not worth compiling a specialized kernel
    MIN_UNALIGNED_VECTORS = 8  # a shorter row that is not made of whole vectors would be mostly edges
    MAX_LOADED_ITEMS = 64
    MIN_SEGMENT_BYTES = 64  # that the adjacent threads of a block read
    BUSY_BLOCKS = 4  # for each multiprocessor, which keep enough loads in flight
    SPLIT_BLOCKS = 16  # for each multiprocessor, so that it has work until the kernel ends
    MAX_BLOCK_COUNT = 1 << 30
    # A thread's loop has a batch of loads in each iteration. This many iterations...
    GROUP_ITERATIONS = 4  # amortize the exchange within a group,
    UNSPLIT_ITERATIONS = 8  # take less time than a second launch,
    MAX_ITERATIONS = 128  # and bound the rounding error.


cdef inline VectorLoads choose_vectors(const ReducePlan* plan, const AnyIterator* iterator, OperandTypes types,
                                       int state_bytes, int max_item_count) noexcept:
    """Choose vectors along the densest dimension, if each operand from 1 on that is dense there has them."""
    cdef int k, itemsize, max_itemsize = 1, dim = 0 if plan.is_inner_reduction else plan.reduced_ndim
    for k in range(1, types.operand_count):
        max_itemsize = max(max_itemsize, itemsizes[types.dtype_ids[k]] if iterator.data[k] else 0)
    cdef int width = min(16 // max_itemsize, max_item_count), aligned_width
    if not plan.is_inner_reduction:
        width = min(width, 8 if state_bytes <= 4 else 4)  # each output has a state in registers
    cdef bint allows_edges = (plan.is_inner_reduction and plan.reduced_ndim == 1
                              and iterator.dims[dim].size >= MIN_UNALIGNED_VECTORS * width)
    aligned_width = width
    if AnyIterator is StridedIterator:  # the row of a single input may also start within a vector
        aligned_width = 1 if allows_edges else width
    cdef uint64_t mask = 0
    if width > 1 and iterator.numel >= MIN_VECTORIZED_NUMEL and (allows_edges or iterator.dims[dim].size % width == 0):
        for k in range(1, types.operand_count):
            itemsize = itemsizes[types.dtype_ids[k]]
            if has_aligned_vectors(iterator, k, itemsize, dim, aligned_width):
                mask |= <uint64_t>1 << k
            elif iterator.dims[dim].strides[k] == itemsize:
                mask = 0
                break
    if mask == 0:
        width = 1
    cdef int load_count = min(4 if width * max_itemsize >= 16 else 8, max_item_count // width)
    return VectorLoads(width, load_count, width * max_itemsize, width > 1 and not plan.is_inner_reduction, mask)


cdef inline void plan_blocks(ReducePlan* plan, VectorLoads loads, int multiprocessor_count) noexcept:
    """Choose how many threads of a block, and how many blocks, share an output."""
    cdef Index group_count = plan.output_count // loads.width if loads.spans_outputs else plan.output_count
    cdef Index vector_count = plan.length if loads.spans_outputs else ceil_div(plan.length, loads.width)
    cdef Index batch_count = ceil_div(vector_count, loads.count)
    cdef Index busy_block_count = multiprocessor_count * BUSY_BLOCKS
    cdef int segment_threads = min(MIN_SEGMENT_BYTES // loads.vector_bytes, WARP_SIZE)
    cdef int group_size = 1, max_group_size = BLOCK_THREADS, narrow_group_size
    if plan.is_inner_reduction:
        group_size = get_group_size(batch_count, WARP_SIZE)
    else:
        # A warp reads adjacent columns, unless fewer columns for each block save the second launch.
        max_group_size //= get_group_size(group_count, WARP_SIZE)
        narrow_group_size = BLOCK_THREADS // get_group_size(group_count, segment_threads)
        if (group_count * max_group_size < busy_block_count * BLOCK_THREADS
                and batch_count <= narrow_group_size * UNSPLIT_ITERATIONS):
            max_group_size = narrow_group_size
    while group_size < max_group_size and batch_count > group_size * (
        GROUP_ITERATIONS if group_count * group_size >= busy_block_count * BLOCK_THREADS else 1
    ):
        group_size *= 2
    plan.group_size, plan.tile_count = group_size, ceil_div(group_count * group_size, BLOCK_THREADS)
    cdef Index target_split_count, iteration_count = ceil_div(batch_count, group_size)
    plan.split_count = 1
    if iteration_count > (UNSPLIT_ITERATIONS if plan.tile_count < busy_block_count else MAX_ITERATIONS):
        target_split_count = ceil_div(multiprocessor_count * SPLIT_BLOCKS, plan.tile_count)
        iteration_count = min(max(ceil_div(iteration_count, target_split_count), 2), MAX_ITERATIONS)
        plan.split_count = ceil_div(batch_count, iteration_count * group_size)
    plan.split_length = iteration_count * group_size * loads.count


cdef inline DeviceBlock launch_reduce_kernel(Context context, DeviceKernel kernel, const int* values, ReducePlan* args,
                                             int state_bytes):
    """Return the partial states if the reduction is split, and otherwise None. The iterator must follow `args`."""
    cdef DeviceBlock partial_states = None
    if args.tile_count * args.split_count > MAX_BLOCK_COUNT:  # only an expanded input is this large
        raise RuntimeError(f"input has too many elements to reduce on a GPU: {args.output_count * args.length}")
    if args.split_count > 1:
        partial_states = allocate_device_block(context, args.output_count * args.split_count * state_bytes)
        args.partial_states = partial_states.data
    kernel.launch(context, values, make_launch_config(args.tile_count * args.split_count), args)
    return partial_states


cdef inline int launch_merge_kernel(Context context, DeviceKernel kernel, ReduceArgs* args, int output_dtype_id,
                                    int compute_dtype_id, int reduction_id, int rank) except -1:
    cdef ReduceVariant variant = ReduceVariant(
        output_dtype_id, compute_dtype_id, compute_dtype_id, reduction_id, 1, 1, False, rank
    )
    cdef int adjacent_outputs = 1 if args.is_inner_reduction else get_group_size(args.output_count, 8)
    args.group_size = get_group_size(ceil_div(args.split_count, 4), BLOCK_THREADS // adjacent_outputs)
    cdef Index block_count = ceil_div(args.output_count * args.group_size, BLOCK_THREADS)
    return kernel.launch(context, <int*>&variant, make_launch_config(block_count), args)
