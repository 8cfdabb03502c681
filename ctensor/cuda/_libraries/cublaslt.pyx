"""Matrix multiplication with cuBLASLt, which adds a bias or a separate matrix without a copy into the result."""

cimport cython
from cpython.bytes cimport PyBytes_FromStringAndSize
from libc.limits cimport INT_MAX
from libc.string cimport memset

from ctensor._backend cimport TensorIterator
from ctensor._dtype cimport itemsizes
from ctensor._kernels.matmul cimport GemmShape
from ctensor._shape cimport Index
from ctensor.cuda._driver.allocator cimport DeviceBlock, allocate_device_block
from ctensor.cuda._driver.driver cimport DriverCall, Handle
from ctensor.cuda._libraries.cublas cimport (
    GemmDescription, GemmScales, GemmTypes, MatrixLayout, get_alignment, try_describe_gemm,
)
from ctensor.cuda._libraries.loader cimport Library, get_cublas_workspace_bytes

import numpy as np

from ctensor.cuda._driver import bindings
from ctensor.cuda._libraries import loader

cdef enum:
    MAX_PLAN_COUNT = 1024
    MAX_ALIGNMENT = 256  # the most that an algorithm requires
    BIAS_ALIGNMENT = 16  # some algorithms assume this, and no preference excludes them
    MAX_BATCH_COUNT = 65535

ctypedef int (*SetAttributeFunction)(Handle descriptor, int attribute, const void* value, size_t nbytes) noexcept nogil
ctypedef int (*MatmulFunction)(
    Handle library, Handle descriptor, const void* alpha, const char* a, Handle a_layout, const char* b,
    Handle b_layout, const void* beta, const char* c, Handle c_layout, char* d, Handle d_layout, const void* algorithm,
    void* workspace, size_t workspace_bytes, Handle stream) noexcept nogil

cdef enum Operand:  # in the order of the iterator
    OUTPUT
    LEFT
    RIGHT
    ADDEND

cdef struct PlanKey:
    # Everything that the descriptors and the choice of an algorithm depend on. Strides are in elements.
    GemmTypes types
    MatrixLayout layouts[4]
    Index m, n, k, batch_count
    Index batch_strides[4]
    int alignments[4]
    int device_index
    bint is_bias

cdef Library CUBLASLT = loader.CUBLASLT
cdef SetAttributeFunction set_descriptor_attribute
cdef MatmulFunction matmul
cdef int bias_pointer_attribute
cdef dict plans = {}  # by the bytes of their key, least recently used first


cdef int set_attributes(object library, str kind, size_t target, object enum_type, dict values) except -1:
    """Set attributes by name. `kind` is the prefix of the bindings' functions, such as "matmul_desc"."""
    for name, value in values.items():
        attribute = enum_type[name]
        array = np.array(value, getattr(library, f"get_{kind}_attribute_dtype")(attribute))
        getattr(library, f"{kind}_set_attribute")(target, attribute, array.ctypes.data, array.nbytes)
    return 0


@cython.final
@cython.no_gc
cdef class MatmulPlan:
    """The descriptors and the algorithm of one configuration. They are host memory, which no enqueued work refers to.

    cuBLASLt is column-major, so they describe the transposed product: right.T @ left.T.
    """

    cdef PlanKey key
    cdef object library, heuristic
    cdef size_t descriptor, algorithm, workspace_bytes  # `algorithm` is 0 if cuBLASLt has none
    cdef size_t layouts[4]

    def __dealloc__(self):
        if self.descriptor:
            self.library.matmul_desc_destroy(self.descriptor)
        for k in range(4):
            if self.layouts[k]:
                self.library.matrix_layout_destroy(self.layouts[k])

    cdef int create_layout(self, int operand, Index row_count, Index column_count) except -1:
        """Describe an operand whose shape, in row-major terms, is [`row_count`, `column_count`]."""
        cdef const PlanKey* key = &self.key
        if not key.layouts[operand].is_transposed:
            row_count, column_count = column_count, row_count
        data_type = key.types.operand_type if operand in (LEFT, RIGHT) else key.types.output_type
        self.layouts[operand] = self.library.matrix_layout_create(
            data_type, row_count, column_count, key.layouts[operand].leading_dim)
        if key.batch_count > 1:
            batch_stride = key.batch_strides[OUTPUT if key.is_bias and operand == ADDEND else operand]
            set_attributes(self.library, "matrix_layout", self.layouts[operand], self.library.MatrixLayoutAttribute,
                           {"BATCH_COUNT": key.batch_count, "STRIDED_BATCH_OFFSET": batch_stride})
        return 0

    def create_descriptors(self) -> None:
        cdef const PlanKey* key = &self.key
        library = self.library
        self.descriptor = library.matmul_desc_create(key.types.compute_type, key.types.scale_type)
        values = {"TRANSA": key.types.right_operation, "TRANSB": key.types.left_operation}
        if key.is_bias:  # the heuristic reads only the pointer's alignment
            values |= {"EPILOGUE": library.Epilogue.BIAS, "BIAS_POINTER": key.alignments[<int>ADDEND]}
            if key.batch_strides[<int>ADDEND]:
                values["BIAS_BATCH_STRIDE"] = key.batch_strides[<int>ADDEND]
        set_attributes(library, "matmul_desc", self.descriptor, library.MatmulDescAttribute, values)
        self.create_layout(LEFT, key.m, key.k)
        self.create_layout(RIGHT, key.k, key.n)
        self.create_layout(ADDEND, key.m, key.n)
        self.create_layout(OUTPUT, key.m, key.n)

    def select_algorithm(self, handle: int, max_workspace_bytes: int) -> None:
        cdef const int* alignments = self.key.alignments
        cdef int result_count = 0
        library = self.library
        self.heuristic, preference = library.MatmulHeuristicResult(1), library.matmul_preference_create()
        try:
            set_attributes(library, "matmul_preference", preference, library.MatmulPreferenceAttribute, {
                "MAX_WORKSPACE_BYTES": max_workspace_bytes,
                "REDUCTION_SCHEME_MASK": library.ReductionScheme.COMPUTE_TYPE,  # the others round partial sums
                "MIN_ALIGNMENT_A_BYTES": alignments[<int>RIGHT], "MIN_ALIGNMENT_B_BYTES": alignments[<int>LEFT],
                "MIN_ALIGNMENT_C_BYTES": alignments[<int>(OUTPUT if self.key.is_bias else ADDEND)],
                "MIN_ALIGNMENT_D_BYTES": alignments[<int>OUTPUT],
            })
            library.matmul_algo_get_heuristic(
                handle, self.descriptor, self.layouts[<int>RIGHT], self.layouts[<int>LEFT], self.layouts[<int>ADDEND],
                self.layouts[<int>OUTPUT], preference, 1, self.heuristic.ptr, <size_t>&result_count)
        finally:
            library.matmul_preference_destroy(preference)
        if result_count:  # the algorithm is the first member of the result
            self.algorithm, self.workspace_bytes = self.heuristic.ptr, self.heuristic.workspace_size


cdef MatmulPlan create_plan(Context context, object handle, const PlanKey* key):
    global set_descriptor_attribute, matmul, bias_pointer_attribute
    cdef MatmulPlan plan = MatmulPlan.__new__(MatmulPlan)
    with CUBLASLT.use(context):
        plan.key, plan.library = key[0], CUBLASLT.load()
        if matmul == NULL:
            bias_pointer_attribute = plan.library.MatmulDescAttribute.BIAS_POINTER
            set_descriptor_attribute = <SetAttributeFunction>CUBLASLT.get_function_pointer(
                "cublasLtMatmulDescSetAttribute")
            matmul = <MatmulFunction>CUBLASLT.get_function_pointer("cublasLtMatmul")
        CUBLASLT.call(context, plan.create_descriptors)
        try:
            CUBLASLT.call(context, plan.select_algorithm, handle, get_cublas_workspace_bytes(context))
        except bindings.AcceleratorError:
            pass  # the configuration is unsupported, and cuBLAS runs it
    return plan


cdef bint try_make_key(PlanKey* key, const GemmDescription* description, const MatmulParams* params) noexcept:
    """Fill `key` but for its device, and return whether cuBLASLt can read the addend."""
    cdef const TensorIterator* batch = params.batch
    cdef const GemmShape* shape = params.shape
    cdef Index itemsize = itemsizes[batch.operands[0].dtype_id], stride
    cdef int k
    memset(key, 0, sizeof(PlanKey))  # so that the padding compares equal
    key.types, key.m, key.n, key.k, key.batch_count = description.types, shape.m, shape.n, shape.k, batch.sizes[0]
    key.is_bias = params.beta == 1 and (shape.addend[0] == 0 or shape.m == 1)
    key.layouts[<int>LEFT].is_transposed = description.left.is_transposed
    key.layouts[<int>RIGHT].is_transposed = description.right.is_transposed
    key.layouts[<int>LEFT].leading_dim = description.left.leading_dim
    key.layouts[<int>RIGHT].leading_dim = description.right.leading_dim
    key.layouts[<int>OUTPUT].leading_dim = shape.n
    key.layouts[<int>ADDEND].leading_dim = shape.n if key.is_bias or shape.m == 1 else shape.addend[0] // itemsize
    for k in range(4):
        stride = batch.operands[k].strides[0] if key.batch_count > 1 else 0
        key.batch_strides[k] = stride // itemsize
        key.alignments[k] = get_alignment(<size_t>batch.operands[k].data | stride, MAX_ALIGNMENT)
        if stride < 0 or key.layouts[k].leading_dim >= INT_MAX:
            return False
    return (shape.addend[1] == itemsize and key.layouts[<int>ADDEND].leading_dim >= shape.n
            and key.alignments[<int>ADDEND] >= (BIAS_ALIGNMENT if key.is_bias else itemsize))


cdef int call_matmul(Context context, Handle handle, MatmulPlan plan, const GemmDescription* description,
                     const TensorIterator* batch) except -1:
    """Enqueue the product, and return the cuBLASLt status."""
    cdef const char* alpha = <const char*>&description.scales
    cdef char* addend = batch.operands[<int>ADDEND].data
    cdef char* output = batch.operands[<int>OUTPUT].data
    cdef GemmScales zero
    memset(&zero, 0, sizeof(zero))
    cdef DeviceBlock workspace = None
    cdef void* workspace_data = NULL
    cdef int status = 0
    if plan.workspace_bytes:
        workspace = allocate_device_block(context, (plan.workspace_bytes + MAX_ALIGNMENT - 1) & -MAX_ALIGNMENT)
        workspace_data = workspace.data
    cdef Handle stream = context.get_current_stream_handle()
    cdef DriverCall call
    context.begin_call(&call, True)  # the first call for a kernel may allocate
    if plan.key.is_bias:
        status = set_descriptor_attribute(<Handle>plan.descriptor, bias_pointer_attribute, &addend, sizeof(addend))
    if status == 0:
        status = matmul(
            handle, <Handle>plan.descriptor, alpha,
            batch.operands[<int>RIGHT].data, <Handle>plan.layouts[<int>RIGHT],
            batch.operands[<int>LEFT].data, <Handle>plan.layouts[<int>LEFT],
            <const char*>&zero if plan.key.is_bias else alpha + description.beta_offset,
            output if plan.key.is_bias else addend, <Handle>plan.layouts[<int>(OUTPUT if plan.key.is_bias else ADDEND)],
            output, <Handle>plan.layouts[<int>OUTPUT], <const void*>plan.algorithm, workspace_data,
            plan.workspace_bytes, stream)
    context.end_call(&call, 0)
    return status


cdef bint try_gemm_with_addend(Context context, const MatmulParams* params) except -1:
    """Enqueue a batch of matrix multiplications with its addend. Return False if cuBLASLt does not support it."""
    cdef const TensorIterator* batch = params.batch
    cdef GemmDescription description
    cdef PlanKey key
    if (batch.ndim > 1 or batch.sizes[0] > MAX_BATCH_COUNT or min(params.shape.n, params.shape.k) == 1
            or batch.operands[0].dtype_id != batch.operands[1].dtype_id
            or not try_describe_gemm(context, &description, params) or not try_make_key(&key, &description, params)):
        return False
    key.device_index = context.device_index
    key_bytes = PyBytes_FromStringAndSize(<char*>&key, sizeof(key))
    # The plan is out of the cache while it holds this call's bias pointer, so no other thread can use it.
    cdef MatmulPlan plan = plans.pop(key_bytes, None)
    handle = CUBLASLT.acquire_handle(context)
    try:
        if plan is None:
            plan = create_plan(context, handle, &key)
        # After a failure, cuBLAS takes over, which trims the pool, and reports the failure if it is not cuBLASLt's own.
        return plan.algorithm != 0 and call_matmul(context, <Handle><size_t>handle, plan, &description, batch) == 0
    finally:
        CUBLASLT.release_handle(context, handle)
        if plan is not None:
            cache_plan(context, key_bytes, plan)


cdef int cache_plan(Context context, bytes key_bytes, MatmulPlan plan) except -1:
    displaced_plan = plans.pop(key_bytes, None)  # another thread's
    if displaced_plan is None and len(plans) >= MAX_PLAN_COUNT:
        displaced_plan = plans.pop(next(iter(plans)))
    plans[key_bytes] = plan
    if displaced_plan is not None:
        with CUBLASLT.use(context):  # the destructor releases the GIL
            displaced_plan = None
    return 0
