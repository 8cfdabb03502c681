"""Launch scans. Rows take one kernel. Long columns are split into chunks, whose totals are scanned as rows."""

from ctensor._backend cimport Backend, OperandInfo, register_kernel
from ctensor._dtype cimport COMPLEX128, FLOAT64, FLOATING, check_arithmetic_dtype, get_dtype, itemsizes
from ctensor._kernels.scan cimport ScanParams
from ctensor._shape cimport ceil_div
from ctensor._thread_state cimport DEVICE_CUDA
from ctensor.cuda._backend.backend cimport get_context
from ctensor.cuda._backend.thread_groups cimport get_group_size
from ctensor.cuda._driver.allocator cimport DeviceBlock, allocate_device_block
from ctensor.cuda._jit.launcher cimport BLOCK_THREADS, DeviceKernel, make_launch_config, make_loop_config

from ctensor._spec.reductions import REDUCTION_IDS
from ctensor.cuda._jit.codegen import KernelTemplate
from ctensor.cuda._jit.spec_definitions import generate_scan_definitions

cdef extern from "scan.cu":
    const int SCAN_VECTORS, BATCH_LENGTH

    cdef struct RowScanArgs:
        void* out
        const void* input
        unsigned long* workspace
        Index row_count, length, tiles_per_row
        int group_size
        bint is_aligned

    cdef struct ColumnScanArgs:
        void* out
        const void* input
        void* totals
        Index length, inner, chunk_length, chunks_per_column, chunk_count

cdef struct ScanVariant:
    # The values of TEMPLATE.
    int out_dtype_id, dtype_id, accumulator_dtype_id, reduction_id, width

cdef enum:
    BUSY_BLOCKS_PER_MULTIPROCESSOR = 4  # that keep enough loads in flight
    MAX_SEQUENTIAL_TILES = 4  # that take less time than clearing a workspace
    MAX_SEQUENTIAL_LENGTH = 128  # of a column that takes less time than two more launches

TEMPLATE = KernelTemplate("scan.cu", "Output Input T", "SPEC_ID WIDTH", generate_definitions=generate_scan_definitions)
cdef DeviceKernel SCAN_ROWS = DeviceKernel(TEMPLATE, "scan_rows"), SCAN_COLUMNS = DeviceKernel(TEMPLATE, "scan_columns")
cdef DeviceKernel COMPUTE_CHUNK_TOTALS = DeviceKernel(TEMPLATE, "compute_chunk_totals")
cdef int AMAX = REDUCTION_IDS["amax"], AMIN = REDUCTION_IDS["amin"]


cdef ScanVariant make_variant(int reduction_id, int out_dtype_id, int dtype_id) except *:
    """Floating-point values accumulate in double precision, as on the CPU."""
    cdef int accumulator_dtype_id = out_dtype_id
    if get_dtype(out_dtype_id).category >= FLOATING and reduction_id != AMAX and reduction_id != AMIN:
        check_arithmetic_dtype(out_dtype_id)
        accumulator_dtype_id = COMPLEX128 if get_dtype(out_dtype_id).is_complex else FLOAT64
    return ScanVariant(out_dtype_id, dtype_id, accumulator_dtype_id, reduction_id,
                       16 // max(itemsizes[out_dtype_id], itemsizes[dtype_id], 2))


cdef int scan_rows(Context context, ScanVariant variant, char* out, char* data, Index row_count,
                   Index length) except -1:
    cdef RowScanArgs args
    args.out, args.input, args.row_count, args.length = out, data, row_count, length
    args.workspace = NULL
    args.is_aligned = not (<size_t>out & (variant.width * itemsizes[variant.out_dtype_id] - 1)
                           or <size_t>data & (variant.width * itemsizes[variant.dtype_id] - 1))
    cdef Index max_skew = variant.width - 1 if row_count > 1 and length % variant.width else 0
    cdef Index vector_count = ceil_div(length + max_skew, variant.width)
    # Two adjacent threads store a whole sector.
    args.group_size = get_group_size(max(ceil_div(vector_count, SCAN_VECTORS), min(vector_count, 2)), BLOCK_THREADS)
    args.tiles_per_row = ceil_div(vector_count, args.group_size * SCAN_VECTORS)
    if (args.tiles_per_row <= MAX_SEQUENTIAL_TILES
            or row_count >= context.multiprocessor_count * BUSY_BLOCKS_PER_MULTIPROCESSOR):
        return SCAN_ROWS.launch(context, <int*>&variant, make_loop_config(row_count * args.group_size), &args)
    cdef Index tile_count = row_count * args.tiles_per_row
    cdef Index nbytes = (1 + 2 * tile_count * max(itemsizes[variant.accumulator_dtype_id] // 4, 1)) * sizeof(long)
    cdef DeviceBlock workspace = allocate_device_block(context, nbytes)
    context.zero_memory(workspace.data, nbytes)
    args.workspace = <unsigned long*>workspace.data
    return SCAN_ROWS.launch(context, <int*>&variant, make_launch_config(tile_count, BLOCK_THREADS, 0), &args)


cdef int run_scan(Context context, int reduction_id, char* out, int out_dtype_id, char* data, int dtype_id,
                  Index outer, Index length, Index inner) except -1:
    """Scan the middle dimension."""
    cdef ScanVariant variant = make_variant(reduction_id, out_dtype_id, dtype_id)
    if inner == 1:
        return scan_rows(context, variant, out, data, outer, length)
    cdef Index busy_thread_count = context.multiprocessor_count * BUSY_BLOCKS_PER_MULTIPROCESSOR * BLOCK_THREADS
    cdef Index column_count = outer * inner, chunk_length = length
    if length > MAX_SEQUENTIAL_LENGTH and column_count < busy_thread_count:
        chunk_length = BATCH_LENGTH * max(ceil_div(length, 2 * busy_thread_count // column_count * BATCH_LENGTH), 2)
    cdef Index chunks_per_column = ceil_div(length, chunk_length), chunk_count = chunks_per_column * column_count
    cdef ColumnScanArgs args = ColumnScanArgs(out, data, NULL, length, inner, chunk_length, chunks_per_column,
                                              chunk_count)
    cdef int total_dtype_id = get_dtype(variant.accumulator_dtype_id).compute_id
    cdef DeviceBlock totals
    if chunks_per_column > 1:
        totals = allocate_device_block(context, chunk_count * itemsizes[total_dtype_id])
        args.totals = totals.data
        COMPUTE_CHUNK_TOTALS.launch(context, <int*>&variant, make_loop_config(chunk_count), &args)
        scan_rows(context, make_variant(reduction_id, total_dtype_id, total_dtype_id), totals.data, totals.data,
                  column_count, chunks_per_column)
    return SCAN_COLUMNS.launch(context, <int*>&variant, make_loop_config(chunk_count), &args)


cdef int launch_scan(Backend backend, OperandInfo* operands, void* parameters) except -1:
    cdef ScanParams* params = <ScanParams*>parameters
    return run_scan(get_context(backend), params.reduction_id, operands[0].data, operands[0].dtype_id,
                    operands[1].data, operands[1].dtype_id, params.outer, params.length, params.inner)


register_kernel("scan.scan", DEVICE_CUDA, launch_scan)
