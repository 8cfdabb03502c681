"""The floating-point matrix products that the kernel in dot_products.cu serves better than cuBLAS."""

from libc.limits cimport INT_MAX

from ctensor._backend cimport TensorIterator
from ctensor._dtype cimport FLOATING, get_dtype, itemsizes
from ctensor._kernels.matmul cimport GemmShape
from ctensor._shape cimport Index
from ctensor.cuda._driver.allocator cimport DeviceBlock, allocate_device_block
from ctensor.cuda._jit.launcher cimport BLOCK_THREADS, WARP_SIZE, DeviceKernel, LaunchConfig, make_launch_config

from ctensor.cuda._jit.codegen import KernelTemplate

cdef extern from "dot_products.cu":
    const int MAX_OUTPUT_DIMS

    cdef struct DotProductArgs:
        char* data[4]
        void* partial_sums
        Index sizes[5]
        Index strides[5][4]
        Index left_step, right_step, output_count, vector_count, split_count
        double alpha, beta
        int ndim, group_shift

TEMPLATE = KernelTemplate("dot_products.cu", "Output Element T", "WIDTH", fuse_multiply_add=True)
cdef DeviceKernel COMPUTE = DeviceKernel(TEMPLATE, "compute_dot_products")
cdef DeviceKernel MERGE = DeviceKernel(TEMPLATE, "merge_dot_products")

cdef enum:
    VECTOR_BYTES = 16
    MAX_SMALL_TERMS = 1 << 18  # of a whole call, which then takes less time than cuBLAS takes to launch
    MAX_TINY_TERMS = 512  # of each matrix of a batch, which would leave most of a cuBLAS tile empty
    MIN_THREAD_VECTORS = 16  # a thread's share, below which more threads save no time
    THREADS_PER_MULTIPROCESSOR = 2048


cdef inline bint is_matrix_vector(const GemmShape* shape, Index itemsize) noexcept:
    """Return whether each output reads a contiguous row of a matrix that no other output reads."""
    return ((shape.m == 1 and (shape.n == 1 or shape.right[0] == itemsize))
            or (shape.n == 1 and shape.left[1] == itemsize))


cdef inline bint exceeds_int32(const GemmShape* shape, Index itemsize) noexcept:
    """Return whether a size or a leading dimension is beyond the range of cuBLAS's fastest kernels."""
    cdef Index largest_stride = max(shape.left[0], shape.left[1], shape.right[0], shape.right[1])
    return max(shape.m, shape.n, shape.k) >= INT_MAX or largest_stride >= INT_MAX * itemsize


cdef inline void add_output_dim(DotProductArgs* args, Index size, const Index* strides) noexcept:
    cdef int k
    if size > 1:
        args.sizes[args.ndim] = size
        for k in range(4):
            args.strides[args.ndim][k] = strides[k]
        args.ndim += 1
        args.output_count *= size


cdef void describe_operands(DotProductArgs* args, const MatmulParams* params) noexcept:
    cdef const TensorIterator* batch = params.batch
    cdef const GemmShape* shape = params.shape
    cdef Index output_itemsize = itemsizes[batch.operands[0].dtype_id]
    cdef bint has_addend = params.beta != 0
    cdef int d
    args.ndim, args.output_count, args.alpha, args.beta = 0, 1, params.alpha, params.beta
    for d in range(4):
        args.data[d] = batch.operands[d].data if d < 3 or has_addend else NULL
    add_output_dim(args, shape.n, [output_itemsize, 0, shape.right[1], shape.addend[1] if has_addend else 0])
    add_output_dim(args, shape.m, [shape.n * output_itemsize, shape.left[0], 0, shape.addend[0] if has_addend else 0])
    for d in range(batch.ndim):
        add_output_dim(args, batch.sizes[d], [
            batch.operands[0].strides[d], batch.operands[1].strides[d], batch.operands[2].strides[d],
            batch.operands[3].strides[d] if has_addend else 0,
        ])


cdef bint can_load_vectors(const DotProductArgs* args, const GemmShape* shape, Index itemsize) noexcept:
    cdef size_t bits = <size_t>args.data[1] | <size_t>args.data[2] | shape.k * itemsize
    cdef int d
    for d in range(args.ndim):
        bits |= args.strides[d][1] | args.strides[d][2]
    return shape.left[1] == shape.right[0] == itemsize and bits % VECTOR_BYTES == 0


cdef bint try_dot_products(Context context, const MatmulParams* params) except -1:
    """Enqueue a batch of matrix multiplications with its addend, and return True, unless cuBLAS is the better choice.

    The addend has the dtype of the operands, or is the output itself.
    """
    cdef const TensorIterator* batch = params.batch
    cdef const GemmShape* shape = params.shape
    cdef int dtype_id = batch.operands[1].dtype_id
    cdef Index itemsize = itemsizes[dtype_id]
    cdef DotProductArgs args
    if get_dtype(dtype_id).category != FLOATING or batch.ndim + 2 > MAX_OUTPUT_DIMS:
        return False
    describe_operands(&args, params)
    cdef bint is_streaming = is_matrix_vector(shape, itemsize)
    if (<size_t>args.data[1] | <size_t>args.data[2] | <size_t>args.data[3]) & (itemsize - 1) or not (
        is_streaming or exceeds_int32(shape, itemsize) or <double>args.output_count * shape.k <= MAX_SMALL_TERMS
        or <double>shape.m * shape.n * shape.k <= MAX_TINY_TERMS
    ):
        return False

    cdef int width = VECTOR_BYTES // itemsize if is_streaming and can_load_vectors(&args, shape, itemsize) else 1
    cdef Index group_size = 1, thread_capacity = context.multiprocessor_count * THREADS_PER_MULTIPROCESSOR
    args.vector_count, args.group_shift = shape.k // width, 0
    args.left_step, args.right_step = shape.left[1] * width, shape.right[0] * width
    # A warp that shares a row coalesces its loads. Wider groups, and then splits, occupy the device with few outputs.
    while group_size < BLOCK_THREADS and (
        (is_streaming and group_size < WARP_SIZE and args.vector_count > 2 * group_size)
        or (args.vector_count > MIN_THREAD_VECTORS * group_size and args.output_count * group_size < thread_capacity)
    ):
        group_size, args.group_shift = 2 * group_size, args.group_shift + 1
    args.split_count = 1 if group_size < BLOCK_THREADS else max(min(
        thread_capacity // (args.output_count * group_size), args.vector_count // (MIN_THREAD_VECTORS * group_size)), 1)

    cdef int block_threads = max(group_size, 2 * WARP_SIZE if args.output_count < 1 << 14 else BLOCK_THREADS)
    cdef int[4] values = [batch.operands[0].dtype_id, dtype_id, get_dtype(dtype_id).compute_id, width]
    cdef LaunchConfig config = make_launch_config(
        (args.output_count * group_size + block_threads - 1) // block_threads, block_threads, 0)
    if args.split_count == 1:
        COMPUTE.launch(context, values, config, &args)
        return True
    cdef DeviceBlock partial_sums = allocate_device_block(
        context, args.output_count * args.split_count * itemsizes[values[2]])
    args.partial_sums, config.grid[1] = partial_sums.data, args.split_count
    COMPUTE.launch(context, values, config, &args)
    values[3] = 1
    MERGE.launch(context, values, make_launch_config(args.output_count, BLOCK_THREADS, 0), &args)
    return True
