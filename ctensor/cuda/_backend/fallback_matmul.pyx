"""Launch the matrix products that cuBLAS does not support: integer dtypes, and arbitrary strides."""

from ctensor._dtype cimport get_dtype, itemsizes
from ctensor._shape cimport Index, ceil_div
from ctensor.cuda._backend.reduce cimport run_reduction
from ctensor.cuda._backend.thread_groups cimport get_group_size
from ctensor.cuda._driver.allocator cimport DeviceBlock, allocate_device_block
from ctensor.cuda._jit.iterator cimport StridedIterator, add_dim, prepare_divisions
from ctensor.cuda._jit.launcher cimport BLOCK_THREADS, WARP_SIZE, DeviceKernel, LaunchConfig, make_launch_config

from ctensor._spec.reductions import REDUCTION_IDS
from ctensor.cuda._jit.codegen import KernelTemplate

cdef extern from "matmul.cu":
    const int TILE_SIZE

    cdef cppclass MatmulArgs:
        void* partial_sums
        Index k_size, left_stride, right_stride, split_count
        int group_size
        StridedIterator iterator

cdef enum:
    MIN_TILED_SIZE = 16  # of both sides of the result
    MIN_SPLIT_LENGTH = 64  # the minimum number of terms that one thread sums in a split-K product
    BUSY_BLOCKS = 8  # for each multiprocessor

TEMPLATE = KernelTemplate("matmul.cu", "Output Element T", "RANK", fuse_multiply_add=True)
cdef DeviceKernel MULTIPLY_VECTORS = DeviceKernel(TEMPLATE, "multiply_vectors")
cdef DeviceKernel MULTIPLY_TILES = DeviceKernel(TEMPLATE, "multiply_tiles")
cdef int SUM = REDUCTION_IDS["sum"]


cdef int fill_output_iterator(StridedIterator* iterator, const TensorIterator* batch, const GemmShape* shape) noexcept:
    """Iterate over the columns and rows of the result and then the batch, and return the kernel's RANK."""
    cdef Index itemsize = itemsizes[batch.operands[0].dtype_id]
    cdef int d, k
    iterator.ndim, iterator.numel = 2, shape.m * shape.n
    iterator.dims[0].size, iterator.dims[1].size = shape.n, shape.m
    iterator.dims[0].strides[:] = [itemsize, 0, shape.right[1], 0, 0]
    iterator.dims[1].strides[:] = [shape.n * itemsize, shape.left[0], 0, 0, 0]
    for k in range(3):
        iterator.data[k] = batch.operands[k].data
    for d in range(batch.ndim):
        add_dim(iterator, batch, d, [0, 1, 2, 0, 0])
    return prepare_divisions(iterator)


cdef int run_fallback_matmul(Context context, TensorIterator* batch, GemmShape* shape) except -1:
    """Store left @ right. With too few outputs to occupy the device, split k, and reduce the partial sums."""
    cdef MatmulArgs args
    cdef int dtype_id = batch.operands[0].dtype_id, compute_dtype_id = get_dtype(dtype_id).compute_id
    cdef int[4] values = [
        dtype_id, batch.operands[1].dtype_id, compute_dtype_id, fill_output_iterator(&args.iterator, batch, shape),
    ]
    cdef Index block_count, output_count = args.iterator.numel, itemsize = itemsizes[batch.operands[1].dtype_id]
    cdef bint is_tiled = min(shape.m, shape.n) >= MIN_TILED_SIZE
    args.k_size, args.left_stride, args.right_stride, args.group_size = shape.k, shape.left[1], shape.right[0], 1
    # Adjacent threads follow k if the larger operand is dense along it, or if there are few outputs.
    if not is_tiled and (output_count < WARP_SIZE
                         or (args.left_stride if shape.m > shape.n else args.right_stride) == itemsize):
        args.group_size = get_group_size(shape.k // 4, WARP_SIZE)
    if is_tiled:
        block_count = output_count // (shape.m * shape.n) * ceil_div(shape.m, TILE_SIZE) * ceil_div(shape.n, TILE_SIZE)
    else:
        block_count = ceil_div(output_count * args.group_size, BLOCK_THREADS)
    cdef Index busy_count = context.multiprocessor_count * BUSY_BLOCKS
    args.split_count = max(min(
        busy_count // block_count if is_tiled else busy_count * BLOCK_THREADS // (output_count * args.group_size),
        shape.k // (MIN_SPLIT_LENGTH * args.group_size),
    ), 1)
    cdef LaunchConfig config = make_launch_config(block_count, BLOCK_THREADS, 0)
    if is_tiled:
        config.grid[1] = args.split_count
    else:
        config.grid[0] = ceil_div(output_count * args.group_size * args.split_count, BLOCK_THREADS)
    cdef DeviceKernel kernel = MULTIPLY_TILES if is_tiled else MULTIPLY_VECTORS
    if args.split_count == 1:
        return kernel.launch(context, values, config, &args)

    cdef Index sum_bytes = itemsizes[compute_dtype_id]
    cdef DeviceBlock partial_sums = allocate_device_block(context, output_count * args.split_count * sum_bytes)
    args.partial_sums = partial_sums.data
    kernel.launch(context, values, config, &args)
    cdef TensorIterator sums
    sums.ndim, sums.operand_count, sums.sizes[0], sums.sizes[1] = 2, 2, args.split_count, output_count
    sums.operands[0].data, sums.operands[0].dtype_id = batch.operands[0].data, dtype_id
    sums.operands[0].strides[:2] = [0, itemsizes[dtype_id]]
    sums.operands[1].data, sums.operands[1].dtype_id = partial_sums.data, compute_dtype_id
    sums.operands[1].strides[:2] = [sum_bytes, args.split_count * sum_bytes]
    return run_reduction(context, SUM, compute_dtype_id, &sums, 1)
