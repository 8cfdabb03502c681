"""Launch update rules and norms, with as many tensors in each launch as its parameter struct holds."""

from libc.string cimport memset

from ctensor._backend cimport Backend, OperandInfo, register_kernel
from ctensor._dtype cimport FLOAT64, itemsizes
from ctensor._kernels.multi_tensor cimport (
    FIRST_TENSOR_OPERAND, FLAG_OPERAND, MAX_RULE_SCALARS, NormParams, UpdateParams,
)
from ctensor._shape cimport Index, ceil_div
from ctensor._thread_state cimport DEVICE_CUDA
from ctensor.cuda._backend.backend cimport get_context
from ctensor.cuda._driver.allocator cimport DeviceBlock, allocate_device_block
from ctensor.cuda._driver.driver cimport Context
from ctensor.cuda._jit.launcher cimport BLOCK_THREADS, DeviceKernel, make_launch_config

from ctensor._spec.update_rules import UPDATE_RULES, generate_rule_source
from ctensor.cuda._jit.codegen import KernelTemplate

cdef extern from "multi_tensor.cu":
    const int TABLE_BYTES, UPDATE_VECTORS_PER_THREAD, NORM_VECTORS_PER_THREAD

    cdef struct RowHeader:
        Index numel
        unsigned int first_block
        float step

    cdef struct TensorTable:
        int row_count
        char* rows

    cdef struct UpdateArgs:
        TensorTable table
        double* scalars
        const void** scalar_addresses
        unsigned int float64_mask
        float* flag

    cdef struct ChunkNormArgs:
        TensorTable table
        double* chunk_norms
        double order

    cdef struct TotalNormArgs:
        void* out
        const double* chunk_norms
        Index chunk_count
        double order

cdef struct RowCursor:
    # The rows that no launch has taken yet.
    const OperandInfo* operands
    const Index* numels
    const double* steps  # or NULL
    Index row_index, row_count, row_length


def _generate_rule_definitions(values: dict[str, int]) -> list[str]:
    rule = UPDATE_RULES[values["RULE_ID"]]
    return [
        "#define CT_UPDATE_RULE",
        generate_rule_source(rule),
        f"using Rule = {rule.name}_rule<T>;",
        f"constexpr int INPUT_COUNT = {len(rule.tensors)}, TENSOR_COUNT = {len(rule.tensors + rule.state)};",
        f"constexpr int SCALAR_COUNT = {len(rule.scalars)};",
        f"constexpr bool COUNTS_STEPS = {int(rule.counts_steps)}, CHECKS_FINITE = {int(rule.checks_finite)};",
    ]


UPDATE_TEMPLATE = KernelTemplate(
    "multi_tensor.cu", "Element T", "RULE_ID WIDTH", generate_definitions=_generate_rule_definitions
)
NORM_TEMPLATE = KernelTemplate("multi_tensor.cu", "Element T", fuse_multiply_add=True)
cdef DeviceKernel UPDATE = DeviceKernel(UPDATE_TEMPLATE, "update_tensors")
cdef DeviceKernel CHUNK_NORMS = DeviceKernel(NORM_TEMPLATE, "compute_chunk_norms")
cdef DeviceKernel TOTAL_NORM = DeviceKernel(NORM_TEMPLATE, "compute_total_norm")


cdef Index fill_table(TensorTable* table, RowCursor* cursor, Index chunk_length) noexcept:
    """Move the next nonempty rows to `table`, and return the number of their chunks, which is 0 after the last."""
    cdef Index column, index, block_count = 0, row_bytes = sizeof(RowHeader) + cursor.row_length * sizeof(char*)
    cdef RowHeader* header
    memset(table, 0, sizeof(TensorTable))
    while cursor.row_index < cursor.row_count and (table.row_count + 1) * row_bytes <= TABLE_BYTES:
        index = cursor.row_index
        cursor.row_index += 1
        if cursor.numels[index]:
            header = <RowHeader*>(table.rows + table.row_count * row_bytes)
            header[0] = RowHeader(cursor.numels[index], block_count, cursor.steps[index] if cursor.steps else 0)
            for column in range(cursor.row_length):
                (<char**>(header + 1))[column] = cursor.operands[index * cursor.row_length + column].data
            table.row_count += 1
            block_count += ceil_div(header.numel, chunk_length)
    return block_count


cdef int launch_update(Backend backend, OperandInfo* operands, void* parameters) except -1:
    cdef UpdateParams* params = <UpdateParams*>parameters
    cdef RowCursor cursor = RowCursor(operands + <int>FIRST_TENSOR_OPERAND, params.numels, params.steps, 0,
                                      params.row_count, params.row_length)
    cdef UpdateArgs args
    cdef Index block_count
    cdef int k, itemsize = itemsizes[params.dtype_id]
    cdef int width = 16 // (max(itemsize, 4) if UPDATE_RULES[params.rule_id].state else itemsize)  # of the widest dtype
    args.flag, args.float64_mask = <float*>operands[<int>FLAG_OPERAND].data, 0
    for k in range(MAX_RULE_SCALARS):
        args.scalars[k], args.scalar_addresses[k] = params.scalars[k], operands[k].data
        args.float64_mask |= (operands[k].dtype_id == FLOAT64) << k
    while block_count := fill_table(&args.table, &cursor, BLOCK_THREADS * width * UPDATE_VECTORS_PER_THREAD):
        UPDATE.launch(get_context(backend), [params.dtype_id, params.dtype_id, params.rule_id, width],
                      make_launch_config(block_count, BLOCK_THREADS, 0), &args)
    return 0


cdef int launch_norm(Backend backend, OperandInfo* operands, void* parameters) except -1:
    """Compute the norm of the chunks' norms."""
    cdef NormParams* params = <NormParams*>parameters
    cdef Context context = get_context(backend)
    cdef RowCursor cursor = RowCursor(operands + 1, params.numels, NULL, 0, params.tensor_count, 1)
    cdef Index index, block_count, chunk_count = 0
    cdef Index chunk_length = BLOCK_THREADS * NORM_VECTORS_PER_THREAD * 16 // itemsizes[params.dtype_id]
    for index in range(params.tensor_count):
        chunk_count += ceil_div(params.numels[index], chunk_length)
    cdef DeviceBlock chunk_norms = allocate_device_block(context, chunk_count * sizeof(double))
    cdef ChunkNormArgs args
    args.chunk_norms, args.order = <double*>chunk_norms.data, params.order
    while block_count := fill_table(&args.table, &cursor, chunk_length):
        CHUNK_NORMS.launch(context, [params.dtype_id, params.dtype_id],
                           make_launch_config(block_count, BLOCK_THREADS, 0), &args)
        args.chunk_norms += block_count
    cdef TotalNormArgs total_args = TotalNormArgs(operands[0].data, <double*>chunk_norms.data, chunk_count,
                                                  params.order)
    return TOTAL_NORM.launch(context, [operands[0].dtype_id, operands[0].dtype_id],
                             make_launch_config(1, BLOCK_THREADS, 0), &total_args)


register_kernel("multi_tensor.update", DEVICE_CUDA, launch_update)
register_kernel("multi_tensor.norm", DEVICE_CUDA, launch_norm)
