"""Matrix multiplication with cuBLAS."""

from libc.stdint cimport int64_t

from ctensor._backend cimport TensorIterator
from ctensor._dtype cimport BFLOAT16, COMPLEX128, COMPLEX64, FLOAT16, FLOAT32, FLOAT64, FLOATING, get_dtype, itemsizes
from ctensor._kernels.matmul cimport GemmShape
from ctensor.cuda._driver.allocator cimport DeviceBlock
from ctensor.cuda._driver.driver cimport DriverCall, Handle
from ctensor.cuda._libraries.loader cimport Library, allocate_cublas_workspace, get_cublas_workspace_bytes

from ctensor.cuda._libraries import loader

cdef enum:
    MAX_BATCH_COUNT = 63 << 10  # below the grid size limit, and a multiple of 1024, so that later calls stay aligned
    VECTOR_BYTES = 16  # the widest load of cuBLAS's kernels

ctypedef int (*SetStreamFunction)(Handle blas, Handle stream) noexcept nogil
ctypedef int (*SetWorkspaceFunction)(Handle blas, void* workspace, size_t nbytes) noexcept nogil
ctypedef int (*GemmFunction)(
    Handle blas, int transa, int transb, int64_t m, int64_t n, int64_t k, const void* alpha,
    const char* a, int a_type, int64_t lda, const char* b, int b_type, int64_t ldb, const void* beta,
    char* c, int c_type, int64_t ldc, int compute_type, int algorithm) noexcept nogil
ctypedef int (*BatchedGemmFunction)(
    Handle blas, int transa, int transb, int64_t m, int64_t n, int64_t k, const void* alpha,
    const char* a, int a_type, int64_t lda, long long a_stride,
    const char* b, int b_type, int64_t ldb, long long b_stride, const void* beta,
    char* c, int c_type, int64_t ldc, long long c_stride,
    int64_t batch_count, int compute_type, int algorithm) noexcept nogil

cdef struct GemmBatch:
    char* data[3]  # the output, the left operand and the right one
    Index strides[3]  # in elements
    Index count

cdef Library CUBLAS = loader.CUBLAS
cdef SetStreamFunction set_stream
cdef SetWorkspaceFunction set_workspace
cdef BatchedGemmFunction batched_gemm
cdef GemmFunction gemm = NULL  # set last, so that it tells whether everything is loaded
cdef int[2] operations  # by whether the matrix is transposed
cdef int default_algorithm, compute_32f, compute_64f, compute_tf32
cdef dict data_types = {}  # by dtype id


cdef int load_api() except -1:
    global set_stream, set_workspace, batched_gemm, gemm, default_algorithm, compute_32f, compute_64f, compute_tf32
    cublas = CUBLAS.load()
    for dtype_id in (FLOAT16, BFLOAT16, FLOAT32, FLOAT64, COMPLEX64, COMPLEX128):
        data_types[dtype_id] = loader.get_data_type(get_dtype(dtype_id))
    operations[0], operations[1], default_algorithm = cublas.Operation.N, cublas.Operation.T, cublas.GemmAlgo.DEFAULT
    compute_32f, compute_64f = cublas.ComputeType.COMPUTE_32F, cublas.ComputeType.COMPUTE_64F
    compute_tf32 = cublas.ComputeType.COMPUTE_32F_FAST_TF32
    set_stream = <SetStreamFunction>CUBLAS.get_function_pointer("cublasSetStream")
    set_workspace = <SetWorkspaceFunction>CUBLAS.get_function_pointer("cublasSetWorkspace")
    batched_gemm = <BatchedGemmFunction>CUBLAS.get_function_pointer("cublasGemmStridedBatchedEx_64")
    gemm = <GemmFunction>CUBLAS.get_function_pointer("cublasGemmEx_64")
    return 0


cdef bint try_get_layout(MatrixLayout* layout, Index row_count, Index column_count, const Index* strides,
                         Index itemsize) noexcept:
    """Fill `layout`, and return whether cuBLAS can read the matrix without a copy."""
    layout.is_transposed = strides[1] != itemsize
    layout.leading_dim = strides[layout.is_transposed] // itemsize
    if layout.is_transposed:
        return (strides[0] == itemsize or row_count == 1) and layout.leading_dim >= row_count
    return layout.leading_dim >= column_count


cdef bint try_describe_gemm(Context context, GemmDescription* description, const MatmulParams* params) except -1:
    """Fill `description`, and return whether cuBLAS supports the dtype and the layout."""
    cdef const TensorIterator* batch = params.batch
    cdef const GemmShape* shape = params.shape
    cdef GemmTypes* types = &description.types
    cdef int dtype_id = batch.operands[1].dtype_id
    cdef Index itemsize = itemsizes[dtype_id]
    if not (get_dtype(dtype_id).category >= FLOATING
            and try_get_layout(&description.left, shape.m, shape.k, shape.left, itemsize)
            and try_get_layout(&description.right, shape.k, shape.n, shape.right, itemsize)
            and (<size_t>batch.operands[1].data | <size_t>batch.operands[2].data) % itemsize == 0):
        return False
    if gemm == NULL:
        with CUBLAS.use(context):
            load_api()
    types.operand_type, types.output_type = data_types[dtype_id], data_types[batch.operands[0].dtype_id]
    types.scale_type = data_types[get_dtype(dtype_id).compute_id]
    types.left_operation = operations[description.left.is_transposed]
    types.right_operation = operations[description.right.is_transposed]
    if dtype_id in (FLOAT64, COMPLEX128):
        types.compute_type, description.beta_offset = compute_64f, 2 * sizeof(double)
        description.scales.doubles[:] = [params.alpha, 0, params.beta, 0]
    else:
        uses_tf32 = params.allows_tf32 and dtype_id == FLOAT32 and min(shape.m, shape.n) > 1  # a GEMV gains no speed
        types.compute_type, description.beta_offset = compute_tf32 if uses_tf32 else compute_32f, 2 * sizeof(float)
        description.scales.singles[:] = [params.alpha, 0, params.beta, 0]
    return True


cdef int call_gemm(Context context, Handle blas, const GemmDescription* description, const GemmShape* shape,
                   const GemmBatch* batch) except -1:
    """Enqueue one call, and return the cuBLAS status."""
    cdef const GemmTypes* types = &description.types
    cdef const char* alpha = <const char*>&description.scales
    cdef DeviceBlock workspace = allocate_cublas_workspace(context)
    cdef void* workspace_data = NULL if workspace is None else workspace.data
    cdef size_t workspace_bytes = get_cublas_workspace_bytes(context)
    cdef Handle stream = context.get_current_stream_handle()
    cdef DriverCall call
    context.begin_call(&call, True)  # the first call for a kernel may allocate
    cdef int status = set_stream(blas, stream)
    if status == 0 and workspace_data != NULL:
        status = set_workspace(blas, workspace_data, workspace_bytes)
    # cuBLAS is column-major, so compute the transposed result: right.T @ left.T.
    if status == 0 and batch.count == 1:
        status = gemm(blas, types.right_operation, types.left_operation, shape.n, shape.m, shape.k, alpha,
                      batch.data[2], types.operand_type, description.right.leading_dim,
                      batch.data[1], types.operand_type, description.left.leading_dim, alpha + description.beta_offset,
                      batch.data[0], types.output_type, shape.n, types.compute_type, default_algorithm)
    elif status == 0:
        status = batched_gemm(blas, types.right_operation, types.left_operation, shape.n, shape.m, shape.k, alpha,
                              batch.data[2], types.operand_type, description.right.leading_dim, batch.strides[2],
                              batch.data[1], types.operand_type, description.left.leading_dim, batch.strides[1],
                              alpha + description.beta_offset, batch.data[0], types.output_type, shape.n,
                              batch.strides[0], batch.count, types.compute_type, default_algorithm)
    context.end_call(&call, 0)
    return status


cdef int run_batch(Context context, const GemmDescription* description, const GemmShape* shape,
                   const GemmBatch* batch) except -1:
    handle = CUBLAS.acquire_handle(context)
    try:
        # Loading a kernel allocates outside the pool, and that failure has no distinct status, so retry any failure.
        if call_gemm(context, <Handle><size_t>handle, description, shape, batch):
            context.trim_pool()
            CUBLAS.check_status(call_gemm(context, <Handle><size_t>handle, description, shape, batch))
    finally:
        CUBLAS.release_handle(context, handle)
    return 0


cdef Index get_interleave_count(const GemmDescription* description, const TensorIterator* batch) noexcept:
    """Return the least n for which every n-th matrix has the same alignment, as far as a kernel could rely on it."""
    cdef Index count = 1, itemsize = itemsizes[batch.operands[1].dtype_id], leading_dim
    cdef int k
    for k in range(1, 3):
        leading_dim = description.left.leading_dim if k == 1 else description.right.leading_dim
        count = max(count, get_alignment(leading_dim * itemsize, VECTOR_BYTES)
                    // get_alignment(batch.operands[k].strides[0], VECTOR_BYTES))
    return count


cdef bint try_gemm(Context context, const MatmulParams* params) except -1:
    """Enqueue a batch of matrix multiplications. Return False if cuBLAS does not support the dtype or layout.

    Unless `params.beta` is 0, the result must already hold the addend.
    """
    cdef const TensorIterator* iterator = params.batch
    cdef GemmDescription description
    cdef GemmBatch batch
    cdef int d, k
    if not try_describe_gemm(context, &description, params):
        return False
    cdef Index inner_count = iterator.sizes[0], outer_count = 1, outer_index, linear_index, phase, start
    cdef Index step = min(get_interleave_count(&description, iterator), inner_count)
    cdef bint has_forward_strides = iterator.operands[1].strides[0] >= 0 and iterator.operands[2].strides[0] >= 0
    cdef Index max_count = MAX_BATCH_COUNT if has_forward_strides else 1
    for k in range(3):
        batch.strides[k] = step * iterator.operands[k].strides[0] // itemsizes[iterator.operands[k].dtype_id]
    for d in range(1, iterator.ndim):
        outer_count *= iterator.sizes[d]
    for outer_index in range(outer_count):
        for phase in range(step):
            start = phase
            while start < inner_count:
                linear_index = outer_index * inner_count + start
                for k in range(3):
                    batch.data[k] = iterator.operands[k].data
                for d in range(iterator.ndim):
                    for k in range(3):
                        batch.data[k] += linear_index % iterator.sizes[d] * iterator.operands[k].strides[d]
                    linear_index //= iterator.sizes[d]
                batch.count = min((inner_count - start + step - 1) // step, max_count)
                run_batch(context, &description, params.shape, &batch)
                start += batch.count * step
    return True
